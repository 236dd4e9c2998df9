"""An HDF5 file that each process opens for itself."""

import io
import mmap
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

from fuel_stream.core.open_files import make_room, note_closed, note_opening
from fuel_stream.exceptions import no_such_file
from fuel_stream.fingerprint.arrays import hdf5_paths
from fuel_stream.fingerprint.open_arrays import hdf5_is_current


class Handle:
    """One process's open file. It closes when the last reader lets go of it."""

    def __init__(self, file: Any, path: str | None) -> None:
        self.file, self.path, self.pid = file, path, os.getpid()
        self.datasets: dict[str, Any] = {}

    @cached_property
    def mapping(self) -> mmap.mmap | None:
        """The file's bytes, if nothing that libhdf5 holds in memory can differ from them."""
        file = self.file
        if self.path is None or file.mode != "r" or file.swmr_mode or file.driver != "sec2":
            return None
        make_room()
        try:
            # A map of libhdf5's own descriptor would keep its lock alive.
            with open(self.path, "rb") as raw:
                if not os.path.sameopenfile(raw.fileno(), file.id.get_vfd_handle()):
                    return None
                return mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:
            return None


class HDF5File:
    """Opens a path, or borrows an open `h5py.File` for as long as its owner keeps it open.

    It pickles as its path. A file that has none, being in memory, pickles as its content.
    """

    def __init__(self, file_or_path: Any, driver: str | None = None) -> None:
        self.path: str | None = None
        self._driver = driver
        self._handle: Handle | None = None
        self._image: bytes | None = None
        self._is_borrowed = not isinstance(file_or_path, str | bytes | os.PathLike)
        self.has_writer = False
        self._relied_on: dict[Callable[[Any], object], object] = {}
        if not self._is_borrowed:
            self.path = os.path.abspath(os.fsdecode(file_or_path))
            return
        file = file_or_path
        if not file:
            raise ValueError("The HDF5 file is closed. Pass an open file, or its path.")
        self.has_writer = file.mode != "r"
        is_in_memory = file.driver == "fileobj" or (file.driver == "core" and self.has_writer)
        if not is_in_memory and os.path.isfile(file.filename):
            self.path = os.path.abspath(file.filename)
        self._handle = Handle(file, self.path)

    @property
    def name(self) -> str:
        return self.path or "an HDF5 file in memory"

    @property
    def handle(self) -> Handle:
        handle = self._handle
        if handle is not None:
            is_ours = handle.pid == os.getpid() or self.path is None
            if is_ours and (not self._is_borrowed or handle.file.id.valid):
                return handle
        note_opening(self, None if self.has_writer else self.path)
        handle = self._handle = Handle(self._open(), self.path)
        self._is_borrowed = False
        return handle

    def release(self) -> None:
        """Let go of a file that this object opened. The next read opens it again."""
        if not self._is_borrowed:
            self._handle = None
            note_closed(self)

    def rely_on(self, read: Callable[[Any], object]) -> None:
        """Note a fact of the open file that a dataset keeps, and so cannot follow a change in."""
        self._relied_on[read] = read(self.handle.file)

    def is_current(self, name: str, fits: Callable[[Any], bool]) -> bool:
        """Tell whether reading a dataset now gives what is in the file, and whether it `fits`."""
        import h5py

        self.release()
        try:
            file = self.handle.file
            # libhdf5 keeps one cache for all who have a file open.
            is_fresh = not self._is_borrowed and h5py.h5f.get_obj_count(file.id) == 1
            paths = hdf5_paths(dataset := file[name])
            return (
                (is_fresh or not paths or hdf5_is_current(dataset, paths))
                and fits(dataset)
                and all(read(file) == fact for read, fact in self._relied_on.items())
            )
        finally:
            # A store that is reused reads nothing, and must not leave the file locked.
            self.release()

    def _open(self) -> Any:
        import h5py

        if self._image is not None:
            return h5py.File(io.BytesIO(self._image), "r")
        if self.path is None:
            raise ValueError("The HDF5 file has been closed, and has no path to open it by.")
        if not os.path.exists(self.path) and self._driver not in ("family", "split"):
            raise no_such_file(self.path)
        try:
            return h5py.File(self.path, "r", driver=self._driver)
        except OSError as error:
            if isinstance(error, BlockingIOError) and self.has_writer:
                # The lock is that of the process that lent the file, which has flushed it.
                return h5py.File(self.path, "r", locking=False)
            error.add_note(f"While opening {self.path} as an HDF5 file.")
            raise

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_handle": None, "_is_borrowed": False}
        if self.has_writer and self._handle is not None and self._handle.file:
            self._handle.file.flush()
        if self.path is None and self._image is None:
            state["_image"] = self.handle.file.id.get_file_image()
        return state
