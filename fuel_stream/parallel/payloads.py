"""Values on their way to or from a worker: pickled, and put in shared memory."""

import contextlib
import functools
import io
import mmap
import os
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from fuel_stream.core.values import Array

# A pipe takes a message this small in one piece, so a worker that dies cannot leave half of one.
_INLINE_BYTES = 2048
# Smaller arrays are cheaper inside the pickle than beside it.
_BUFFER_BYTES = 32 * 1024
_ALIGNMENT = 64
_CACHED = type(functools.cache(int))


def _mapped_again(path: str, start: int, shape: Any, dtype: Any, strides: Any) -> Array:
    whole = np.memmap(path, np.uint8, "r")
    return np.ndarray(shape, dtype, whole, start, strides)


def _cached_again(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _is_still_at(path: str) -> bool:
    """Tell whether a path still leads to the file that was mapped from it, as far as is known."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        if b" %s (deleted)\n" % os.fsencode(os.path.realpath(path)) in maps.read():
            return False
    return os.path.exists(path)


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends an array that maps a file as its path, since it may not fit in memory."""

    def reducer_override(self, value: Any) -> Any:
        # Credentials go to workers, but into no other pickle.
        if hasattr(type(value), "reduce_for_worker"):
            return value.reduce_for_worker()
        # These would be looked up by name, which a script's are not, or hold a lock.
        if type(value) is _CACHED and (value.__module__ == "__main__" or "<" in value.__qualname__):
            return _cached_again, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        # Another subclass has more to it than its memory, such as a mask.
        if type(value) in (np.ndarray, np.memmap) and value.size:
            root: Any = value
            while isinstance(root.base, np.ndarray):
                root = root.base
            is_mapped = isinstance(root, np.memmap) and root.mode != "c" and root.filename
            if is_mapped and _is_still_at(root.filename):
                start = root.offset + value.ctypes.data - root.ctypes.data
                layout = (value.shape, value.dtype, value.strides)
                return _mapped_again, (os.fspath(root.filename), start, *layout)
        return super().reducer_override(value)


def pieces_of(value: Any, *, is_job: bool = False) -> list[Any]:
    """Pickle a value: the pickle, then the memory of each large array, which is not copied."""
    buffers = []

    def set_aside(buffer: pickle.PickleBuffer) -> bool:
        if is_small := (raw := buffer.raw()).nbytes < _BUFFER_BYTES:
            return is_small
        buffers.append(raw)
        return False

    file = io.BytesIO()
    pickler = _JobPickler if is_job else cloudpickle.Pickler
    pickler(file, protocol=5, buffer_callback=set_aside).dump(value)
    return [memoryview(file.getvalue()), *buffers]


def pickling_problem(job: Any) -> str | None:
    """Say why a job cannot go to another process, if it cannot."""
    try:
        pieces_of(job, is_job=True)
    except Exception as error:
        return str(error)
    return None


@dataclass
class Payload:
    """A pickled value: its pieces themselves, or the shared file that holds them."""

    sizes: list[int]
    pieces: list[bytearray] | None = None
    path: str | None = None

    @classmethod
    def of(cls, value: Any, folders: Sequence[str] = (), *, is_job: bool = False) -> "Payload":
        """Pack a value; if it is not tiny, into the first of `folders` that has room."""
        pieces = pieces_of(value, is_job=is_job)
        sizes = [piece.nbytes for piece in pieces]
        if not folders or sum(sizes) <= _INLINE_BYTES:
            return cls(sizes, [bytearray(piece) for piece in pieces])
        for folder in folders[:-1]:
            with contextlib.suppress(OSError):
                return cls(sizes, path=_write(pieces, folder))
        return cls(sizes, path=_write(pieces, folders[-1]))

    def take(self) -> Any:
        """Unpack into memory of the caller's own, and free the shared file."""
        if self.path is None:
            # An executor may run a task again in the same process, on the same payload.
            return _load([bytearray(piece) for piece in self.pieces or ()])
        pieces = [np.empty(size, np.uint8) for size in self.sizes]
        try:
            with open(self.path, "rb") as file:
                for piece in pieces:
                    file.seek(_aligned(file.tell()))
                    if file.readinto(piece.data) != piece.size:
                        raise OSError(f"The shared file {self.path} has been cut short.")
        finally:
            self.discard()
        return _load(pieces)

    def share(self) -> Any:
        """Unpack with the large arrays mapped, so that all workers use one copy of them."""
        if self.path is None:
            return _load(self.pieces or ())
        with open(self.path, "rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pieces, start = [], 0
        for size in self.sizes:
            pieces.append(whole[start : start + size])
            start = _aligned(start + size)
        return _load(pieces)

    def discard(self) -> None:
        if self.path is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def _load(pieces: Sequence[Any]) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])


def _write(pieces: Sequence[Any], folder: str) -> str:
    # Written, not mapped: full shared memory is then an error that we can handle, not a SIGBUS.
    descriptor, path = tempfile.mkstemp(dir=folder)
    try:
        with open(descriptor, "wb") as file:
            for piece in pieces:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                file.write(piece)
    except OSError:
        os.unlink(path)
        raise
    return path
