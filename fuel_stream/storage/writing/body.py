"""The body of a records file: each value as one record, with its examples' bytes located."""

import io
import pickle
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.values import Array
from fuel_stream.storage.npy import ALIGNMENT, npy_header
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.pieces import Piece


def write_npy(body: ArrayWriter, array: Array) -> int | None:
    """Append an npy record and give where its data starts; None if npy would change it."""
    position = body.nbytes
    header = npy_header(array.dtype, array.shape, position % ALIGNMENT)
    if header is None:
        return None
    body.pending += header
    body.append(array)
    return position + len(header)


class _TensorPickler(pickle.Pickler):
    """Pickles a tensor at the size of its own data. torch would write all that it is a view of."""

    def reducer_override(self, value: Any) -> Any:
        if is_tensor(value) and value.untyped_storage().nbytes() > value.nbytes:
            return value.detach().clone().requires_grad_(value.requires_grad).__reduce_ex__(5)
        return NotImplemented


def _pickled(value: Any) -> bytes:
    if "torch" not in sys.modules:
        return pickle.dumps(value, protocol=5)
    _TensorPickler(record := io.BytesIO(), protocol=5).dump(value)
    return record.getvalue()


def _write_pickle(body: ArrayWriter, value: Any, wanted: Iterable[bytes]) -> list[int]:
    """Append a pickle record and give where each of `wanted` lies in it."""
    position, record = body.nbytes, pickle.dumps(value, protocol=5)
    starts, cursor = [], 0
    # A pickle holds arrays and strings verbatim, and any place with the same bytes will do.
    for data in wanted:
        found = record.find(data, cursor)
        if found < 0:
            found = record.index(data)
        else:
            cursor = found + len(data)
        starts.append(position + found)
    body.append(np.frombuffer(record, np.uint8))
    return starts


def write_object(body: ArrayWriter, value: Any) -> None:
    is_array = type(value) is np.ndarray and value.ndim and value.dtype.kind != "T"
    if not is_array or write_npy(body, value) is None:
        body.append_bytes(_pickled(value))


def write_piece(body: ArrayWriter, piece: Piece) -> list[Sequence[int]]:
    """Append a record. Return where each example's values start, and its indices if sparse."""
    value = piece.value
    if piece.kind == "sparse":
        parts = (value.data, value.indices)
        starts = _write_pickle(body, value, [part.tobytes() for part in parts])
        rows = value.indptr[:-1].astype(np.int64)
        return [
            (at + rows * part.itemsize).tolist() for at, part in zip(starts, parts, strict=True)
        ]
    if piece.stacked is None:
        wanted = (e if isinstance(e, bytes) else e.tobytes() for e in piece.examples)
        return [_write_pickle(body, value, wanted)]
    if piece.dtype is None:
        return [_write_pickle(body, value, [b""] * piece.count)]
    if (start := write_npy(body, value)) is None:
        value = np.require(value, requirements=["C", "W"])
        start = _write_pickle(body, value, [value.tobytes()])[0]
    size = piece.stacked.nbytes // max(piece.count, 1)
    return [range(start, start + piece.count * size, size) if size else [start] * piece.count]
