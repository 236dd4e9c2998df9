"""Whether another library's open array still shows what its file holds.

The user may have opened it long before we met it, so no record of ours can tell.
"""

import contextlib
import itertools
import json
import math
import mmap
import os
import sys
import time
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.fingerprint.snapshot import stamps

_BLOCK_BYTES, _MOST_BLOCKS = 1 << 24, 64
# A value of variable length may be a whole picture.
_OBJECT_BYTES = 1 << 16
# A file server's clock may be behind ours.
_CLOCK_SKEW = 60


def _process_start() -> float:
    """Give a time before which this process had nothing open; 0 if the system does not tell."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as file:
            since_boot = int(file.read().rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
            return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot - _CLOCK_SKEW
    return 0


_STARTED = _process_start()
# The open HDF5 objects that have been found to match their files, which takes a read of both.
_compared: set[tuple[object, ...]] = set()


def map_is_current(root: Any, path: str) -> bool:
    """Tell whether a `numpy.memmap` is of the file at a path. It then shows any edit."""
    if os.path.getsize(path) < root.offset + root.nbytes:
        return False
    held = np.frombuffer(root.base, np.uint8)
    start = held.ctypes.data
    try:
        stop = start + len(held) + -len(held) % mmap.PAGESIZE
        mapped = os.readlink(f"/proc/self/map_files/{start:x}-{stop:x}")
    except OSError:
        offset = root.offset - root.offset % mmap.ALLOCATIONGRANULARITY
        return _have_equal_values(held, np.memmap(path, np.uint8, "r", offset, held.shape))
    return os.path.exists(mapped) and os.path.samefile(mapped, path)


def hdf5_is_current(node: Any, paths: list[str]) -> bool:
    """Tell whether an h5py dataset or group gives what its file, the first of `paths`, holds."""
    import h5py

    file = node.file
    has_descriptor = file.driver == "sec2" and sys.platform != "win32"
    if has_descriptor and not os.path.samestat(
        os.stat(file.id.get_vfd_handle()), os.stat(paths[0])
    ):
        return False
    # libhdf5 caches chunks and metadata, which a copy over the file leaves as they were.
    changed = max(os.stat(path).st_ctime for path in paths if os.path.exists(path))
    key = (file.id.fileno, node.name, *stamps(paths))
    if file.mode != "r" or (has_descriptor and changed < _STARTED) or key in _compared:
        return True
    # With the same driver, libhdf5 would answer from the same caches.
    driver = "sec2" if file.driver == "stdio" else "stdio"
    with h5py.File(paths[0], "r", driver=driver, locking=False) as fresh:
        if not _have_equal_nodes(node, fresh[node.name]):
            return False
    _compared.add(key)
    return True


def zarr_is_current(node: Any, path: str) -> bool:
    """Tell whether a zarr array or group would read its folder or zip file as a new one would."""
    import zarr

    # The store has no public way to tell the index that it has read.
    if (archive := getattr(node.store, "_zf", None)) is not None:
        with zipfile.ZipFile(path) as fresh:
            if _members(archive) != _members(fresh):
                return False
    if not isinstance(node, zarr.Array):
        return True
    format = node.metadata.zarr_format
    return _layout(node) == _layout(
        zarr.open_array(node.store, path=node.path, mode="r", zarr_format=format)
    )


def _members(archive: zipfile.ZipFile) -> list[tuple[object, ...]]:
    return [(m.filename, m.header_offset, m.file_size, m.CRC) for m in archive.infolist()]


def _layout(array: Any) -> str:
    return json.dumps({**array.metadata.to_dict(), "attributes": None}, sort_keys=True, default=str)


def _have_equal_nodes(held: Any, fresh: Any) -> bool:
    def tree(node: Any) -> list[Any]:
        members = [node]
        if is_instance(node, "h5py", "Group"):
            node.visititems(lambda _, member: members.append(member))
        return members

    olds, news = tree(held), tree(fresh)
    return [node.name for node in olds] == [node.name for node in news] and all(
        list(old.attrs) == list(new.attrs)
        and all(_are_equal(_read(old.attrs, name), _read(new.attrs, name)) for name in old.attrs)
        and (not is_instance(old, "h5py", "Dataset") or _have_equal_values(old, new))
        for old, new in zip(olds, news, strict=True)
    )


def _have_equal_values(held: Any, fresh: Any) -> bool:
    if (held.shape, held.dtype) != (fresh.shape, fresh.dtype):
        return False
    return all(_are_equal(_read(held, region), _read(fresh, region)) for region in _regions(held))


def _regions(array: Any) -> Iterator[tuple[slice, ...]]:
    """Cut an array into blocks of whole chunks. Of many, give some that are spread over it."""
    shape, itemsize = (
        array.shape or (),
        _OBJECT_BYTES if array.dtype.hasobject else array.dtype.itemsize,
    )
    block = list(getattr(array, "chunks", None) or [1] * len(shape))
    for axis, size in reversed(list(enumerate(shape))):
        times = max(1, _BLOCK_BYTES // (itemsize * math.prod(block)))
        block[axis] = min(size, block[axis] * times) or 1
    axes = [[slice(i, i + b) for i in range(0, n, b)] for n, b in zip(shape, block, strict=True)]
    step = 1 + math.prod(map(len, axes)) // _MOST_BLOCKS
    return itertools.islice(itertools.product(*axes), 0, None, step)


def _read(values: Any, key: Any) -> Any:
    # Damage, or a filter that is not loaded, is for the save to report where it meets it.
    with contextlib.suppress(OSError, TypeError):
        return values[key]
    return None


def _are_equal(old: Any, new: Any) -> bool:
    if not isinstance(old, np.ndarray | np.generic):
        return repr(old) == repr(new)
    if (old.shape, old.dtype) != (getattr(new, "shape", None), getattr(new, "dtype", None)):
        return False
    if names := old.dtype.names:  # The padding between fields holds anything.
        return all(_are_equal(_read(old, name), _read(new, name)) for name in names)
    if old.dtype.hasobject:
        return all(map(_are_equal, old.flat, new.flat))
    return bool(old.tobytes() == new.tobytes())
