"""A digest of a dataset's data that is cheap at any size, and the same for a copy elsewhere.

It reads evenly spread samples, and runs none of the user's code. The cache of whole files' digests
is not used, since another machine's may be empty.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.remote_file import RemoteFile, look_up, remote_among, status_of
from fuel_stream.core.values import is_sparse
from fuel_stream.fingerprint.arrays import content_digest
from fuel_stream.fingerprint.hooks import InputFile, InputFiles, public_values
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.origins import is_users
from fuel_stream.fingerprint.ownership import ownership

# The elements to read of one source. Its rows, and their parts, share them.
_BUDGET = 1 << 16
_ROWS, _RUN, _CHUNKS, _BYTES = 1024, 256, 4, 4096


def sampled_digest(dataset: object) -> str:
    return digest(_samples(dataset, _BUDGET, False))[1:17]


def _spread(length: int, most: int) -> list[int]:
    count = min(length, max(most, 1))
    return [number * (length - 1) // max(count - 1, 1) for number in range(count)]


def _samples(value: Any, budget: int, is_data: bool) -> Iterator[Any]:
    """Yield texts and bytes. A scalar counts only within data: any other is an argument."""
    cls: type = type(value)
    if issubclass(cls, str | PurePath):
        text = str(value) if is_data else ""
        is_path = os.path.isabs(text) or " " not in text
        yield ascii((os.path.basename(text) if is_path else text)[:_BYTES])
    elif cls in (bytes, bytearray):
        yield from (str(len(value)), bytes(value[:_BYTES]))
    elif cls in (bool, int, float):
        yield repr(value) if is_data else ""
    elif cls in (InputFile, InputFiles):
        yield from _files([value.path] if cls is InputFile else value.paths, budget)
    elif cls in (list, tuple) and value and type(value[0]) is InputFile:
        yield from _files([file.path for file in value], budget)
    elif cls in (list, tuple):
        rows = _spread(len(value), min(budget, _ROWS))
        for row in rows:
            yield from _samples(value[row], budget // len(rows), True)
    elif cls is dict:
        for key in sorted(key for key in value if type(key) is str)[:_ROWS]:
            yield from _samples(value[key], budget // len(value) if is_data else budget, is_data)
    else:
        # Data that cannot be read is reported by the stream, with its row.
        with contextlib.suppress(Exception):
            yield from _instance(value, budget)


def _instance(value: Any, budget: int) -> Iterator[Any]:
    cls: type = type(value)
    if not ownership(cls).our_hook:
        yield from () if is_users(cls) else _array(value, budget)
    # A user's dataset with a state of its own may change its data as it is read.
    elif is_own_code(cls) or value.stateless:
        yield from _samples(public_values(value), budget, False)


def _array(array: Any, budget: int) -> Iterator[Any]:
    if isinstance(array, np.ndarray | np.generic):
        array = np.asarray(array)
        if array.dtype.hasobject or array.dtype.kind in "UT":
            yield from _samples(array.flat[_spread(array.size, _ROWS)].tolist(), budget, True)
        elif run := min(array.size, _RUN, max(budget, 1)):
            starts = _spread(array.size - run + 1, min(budget, array.size + run - 1) // run)
            yield content_digest(array.flat[np.add.outer(starts, np.arange(run))])
    elif is_sparse(array):
        yield from _samples([array.data, array.indices, array.indptr], budget, True)
    elif is_instance(array, "pandas", "Series", "DataFrame"):
        yield from _array(array.iloc[_spread(len(array), _ROWS)].to_numpy(), budget)
    elif is_instance(array, "pyarrow", "Array", "ChunkedArray"):
        yield from _samples([array[row].as_py() for row in _spread(len(array), _RUN)], budget, True)
    elif is_instance(array, "torch", "Tensor"):
        yield from _array(array.numpy(), budget)
    elif (
        is_instance(array, "h5py", "Dataset")
        or is_instance(array, "zarr", "Array")
        # A Dask array, which has chunks, may run the user's functions.
        or (is_instance(array, "xarray", "Variable") and array.chunks is None)
    ):
        side = int(_BYTES ** (1 / array.ndim))
        for step in range(min(_CHUNKS, 1 + budget // _BYTES)):
            starts = [max(size - side, 0) * step // (_CHUNKS - 1) for size in array.shape]
            yield from _array(np.asarray(array[tuple(slice(n, n + side) for n in starts)]), budget)


def _files(paths: Sequence[Any], budget: int) -> Iterator[Any]:
    chosen = [paths[number] for number in _spread(len(paths), budget // 16)]
    opened = set(_spread(len(chosen), budget // _RUN))
    look_up(file for file in remote_among(chosen[n] for n in opened) if file.status is None)
    for number, path in enumerate(chosen):
        # A file that is alone is the root, whose name may change with its place.
        yield ascii(os.path.basename(path)) if len(paths) > 1 else ""
        if type(path) is RemoteFile:
            yield repr(status_of(path)[:2]) if number in opened else ""
            continue
        with contextlib.suppress(OSError):
            if not os.path.isfile(path):
                continue
            yield str(size := os.path.getsize(path))
            if number in opened:
                with open(path, "rb", buffering=0) as file:
                    pieces = min(size // _BYTES + 1, max(budget // _RUN // len(opened), 3))
                    for start in _spread(max(size - _BYTES, 0) + 1, pieces):
                        file.seek(start)
                        yield file.read(_BYTES)
