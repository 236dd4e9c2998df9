"""Arrays: those in memory by content, those on disk by their file."""

import json
import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import mapped_root
from fuel_stream.fingerprint.hooks import InputFile
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.open_arrays import hdf5_is_current, map_is_current, zarr_is_current
from fuel_stream.fingerprint.snapshot import check_before_saving, refresh_before_saving

_BLOCK_BYTES = 1 << 24


class Indescribable(Exception):
    """Raised with a phrase that says what a value is."""


def content_digest(array: Any) -> str:
    """Hash the elements of an array that holds no objects, whatever its layout in memory."""
    return digest(_blocks(array))


def _blocks(array: Any) -> Iterator[Any]:
    if array.dtype.names:  # The padding between fields holds anything.
        for name in array.dtype.names:
            yield from _blocks(array[name])
    elif not array.shape:
        yield np.asarray(array[()], array.dtype).tobytes()
    elif row_bytes := array.dtype.itemsize * math.prod(array.shape[1:]):
        rows = max(1, _BLOCK_BYTES // row_bytes)
        for start in range(0, array.shape[0], rows):
            yield np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data


def mapped_region(array: np.ndarray) -> tuple[object, ...] | None:
    """Say which part of which file an array views, if it is a read-only memory map."""
    root = mapped_root(array)
    if root is None or not os.path.isfile(path := str(root.filename)):
        return None
    # A writable map counts by its values, but workers still open it by its path.
    check_before_saving(root, [path], partial(map_is_current, root))
    if root.mode != "r":
        return None
    start = root.offset + array.ctypes.data - root.ctypes.data
    return InputFile(path), start, array.strides


def stand_in(value: Any) -> object | None:
    """Give plain values that determine another library's array, or None if it is not one.

    Their pickles would not do: they hold caches and addresses, or a path but not its state.
    """
    if is_instance(value, "numpy.ma", "MaskedArray"):
        return np.asarray(value.data), np.ma.getmaskarray(value), _fill_value(value)
    if is_instance(value, "torch", "Tensor"):
        return _tensor(value)
    if is_instance(value, "scipy.sparse", "sparray", "spmatrix"):
        entries = value.tocoo()
        return value.shape, entries.coords, entries.data
    if is_instance(value, "pandas", "DataFrame"):
        return value.columns, value.index, [_column(c) for _, c in value.items()], value.attrs
    if is_instance(value, "pandas", "Series"):
        return value.name, value.index, _column(value), value.attrs
    if is_instance(value, "pandas", "Index"):
        return list(value.names), _column(value), getattr(value, "freqstr", None)
    if is_instance(value, "xarray", "Variable"):
        # Its public `data` would load a lazy variable.
        return value.dims, value.attrs, value.encoding, value._data
    if is_instance(value, "xarray.backends", "CachingFileManager"):
        # The next read opens the file by its path.
        refresh_before_saving(value, value.close)
    if is_instance(value, "h5py", "Dataset", "Group"):
        return _hdf5(value)
    if is_instance(value, "zarr", "Array", "Group"):
        return _zarr(value)
    return None


def _fill_value(array: Any) -> object:
    # Reading the property stores the default, so ask a view.
    return None if array is np.ma.masked else array.view().fill_value


def _tensor(tensor: Any) -> object:
    torch = sys.modules["torch"]
    plain = tensor.detach().cpu()
    if plain.layout != torch.strided:
        entries = plain.to_sparse().coalesce()
        return str(plain.layout), tuple(plain.shape), entries.indices(), entries.values()
    if plain.is_quantized:
        plain = plain.dequantize()
    flat = plain.resolve_conj().resolve_neg().contiguous().reshape(-1)
    data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return str(tensor.dtype), tuple(tensor.shape), data


def _column(column: Any) -> object:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.name == "category":
        return column.dtype.categories, column.dtype.ordered, column.array.codes
    return str(column.dtype), column.to_numpy(dtype=object)


def hdf5_paths(node: Any) -> list[str]:
    """List the file of an h5py dataset or group, and then any others that hold its values."""
    file, others = node.file, []
    if file.driver == "fileobj" or not os.path.isfile(file.filename):
        return []
    if is_instance(node, "h5py", "Dataset"):
        others = [name for name, _, _ in node.external or ()]
        if node.is_virtual:
            folder = os.path.dirname(file.filename)
            sources = [source.file_name for source in node.virtual_sources()]
            others = [os.path.join(folder, name) for name in sources if name != "."]
    return [os.path.abspath(path) for path in (file.filename, *others)]


def _hdf5(node: Any) -> object:
    if not node:
        raise Indescribable("a closed HDF5 file")
    paths, is_dataset = hdf5_paths(node), is_instance(node, "h5py", "Dataset")
    check_before_saving(node, paths[:1], lambda _: hdf5_is_current(node, paths))
    if paths and node.file.mode == "r":
        return [InputFile(path) for path in paths], node.name
    # A file that is open for writing may hold changes that its time does not show yet.
    return dict(node.attrs), _stored_content(node) if is_dataset else dict(node)


def _zarr(node: Any) -> object:
    store = node.store
    if is_instance(store, "zarr.storage", "LocalStore"):
        return _zarr_on_disk(node, os.path.join(store.root, node.path))
    if is_instance(store, "zarr.storage", "ZipStore") and store.read_only:
        return _zarr_on_disk(node, store.path), node.path
    if not is_instance(store, "zarr.storage", "MemoryStore"):
        raise Indescribable(f"a zarr store that is not on local disk ({type(store).__name__})")
    if is_instance(node, "zarr", "Group"):
        return dict(node.attrs), dict(sorted(node.members()))
    return dict(node.attrs), node.chunks, _stored_content(node)


def _zarr_on_disk(node: Any, path: str) -> object:
    check_before_saving(node, [os.path.abspath(path)], partial(zarr_is_current, node))
    # These may be a copy in a parent's consolidated metadata, which opening again would not renew.
    held = node.metadata.to_dict() if is_instance(node, "zarr", "Group") else dict(node.attrs)
    return InputFile(path), digest([json.dumps(held, sort_keys=True, default=str)])


def _stored_content(array: Any) -> object:
    if array.dtype.hasobject or array.dtype.kind in "UT":
        return array[...]
    return array.dtype, array.shape, content_digest(array)
