"""The folder ``PATH.partial``, where a store is built until it is whole."""

import contextlib
import errno
import logging
import os
import shutil
import stat
import uuid
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from fuel_stream.exceptions import IncompleteStoreError, StoreBusyError, StoreError
from fuel_stream.storage import disk
from fuel_stream.storage.containers import container_for
from fuel_stream.storage.writing.container import Container
from fuel_stream.storage.writing.journal import Journal

logger = logging.getLogger(__name__)

SUFFIX = ".partial"
_LOCK = "fuel_stream.lock"
_SOFT_LOCK = "fuel_stream.softlock"
# What is being deleted. NFS keeps it until its last reader has closed it.
_TRASH = "fuel_stream.trash-"


def _entries(folder: Path) -> set[str]:
    """List a staging folder, without what is only waiting to be removed."""
    # NFS gives such a name to a file that is removed while it is open, as the lock is.
    return {name for name in os.listdir(folder) if not name.startswith((_TRASH, ".nfs"))}


def _copy_access(old: Path, new: Path, extra_bits: int = 0) -> None:
    """Copy the mode and group of `old` to `new`, if `old` exists."""
    if os.name != "posix" or not old.exists():
        return
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode) | extra_bits
    if old.is_dir() != new.is_dir():
        # Whoever may read a folder must be able to enter it.
        mode = mode | (mode & 0o444) >> 2 if new.is_dir() else mode & 0o666
    try:
        if new.stat().st_gid != status.st_gid:
            os.chown(new, -1, status.st_gid)
    except OSError:
        # Our own group gets only what everyone had.
        mode = mode & ~0o070 | (mode & 0o007) << 3
    # Some file systems give all files one mode, and refuse to set it.
    if stat.S_IMODE(new.stat().st_mode) != mode:
        new.chmod(mode)


class BaseStaging(ABC):
    """Where a store is built until it is whole. As a context manager, it holds the lock."""

    # The store's place and the staging's own, for messages.
    path: Path | str
    folder: Path | str
    # The folder on this machine that a writer is given.
    work: Path

    @property
    @abstractmethod
    def has_commit(self) -> bool: ...

    @property
    def commits_sealed(self) -> bool:
        """Whether a sealed writer must commit before its store is assembled."""
        # Assembling moves the staged files about, so an earlier commit would no longer hold.
        return self.has_commit

    def container(self, format: str) -> Container:
        return container_for(format)

    @abstractmethod
    def read_journal(self) -> Journal | None: ...

    def incomplete_error(self) -> IncompleteStoreError:
        try:
            journal = self.read_journal()
            progress = f"it has committed {journal.progress if journal else '0 items'}"
        except ValueError as error:
            progress = str(error)
        return IncompleteStoreError(
            f"The save of {self.path} has not finished: {progress}. If it is not still running, "
            "make the same preprocess_dataset call again, which resumes it."
        )

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def commit(self, journal: Journal) -> None: ...

    @abstractmethod
    def publish(self, store: Path) -> None:
        """Move a finished store to its place, over whatever is there. The journal stays."""

    @abstractmethod
    def finish(self) -> None:
        """Remove the journal of a save that has been published."""


class Staging(BaseStaging):
    """The staging folder of one path. As a context manager, it holds the writer's lock."""

    path: Path
    folder: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.with_name(path.name + SUFFIX)
        # The staged arrays, and the store that is assembled from them.
        # Its name marks the folder as ours, so it is not one that a user would choose.
        self.work = self.folder / "work.fuel_stream"
        self._journal = self.folder / "journal"
        self._replaced = self.folder / "replaced"
        self._lock: Any = None

    @property
    def exists(self) -> bool:
        return (self.folder / _LOCK).exists() or self.work.is_dir()

    @property
    def has_commit(self) -> bool:
        return self._journal.exists()

    def read_journal(self) -> Journal | None:
        """Return the last commit, if there is one; raise ValueError if it is damaged."""
        try:
            return Journal.from_bytes(self._journal.read_bytes())
        except FileNotFoundError:
            return None

    def incomplete_error(self) -> IncompleteStoreError:
        error = super().incomplete_error()
        if self._replaced.exists():
            error.add_note(f"The store that it replaces is whole, at {self._replaced}.")
        return error

    def _is_foreign(self) -> bool:
        # One listing decides, since another writer may come or go between two looks.
        try:
            names = _entries(self.folder)
        except FileNotFoundError:
            return self.folder.is_symlink()
        except NotADirectoryError:
            return True
        return bool(names) and names.isdisjoint({_LOCK, _SOFT_LOCK, self.work.name})

    def __enter__(self) -> Self:
        import filelock

        self.folder.parent.mkdir(parents=True, exist_ok=True)
        if self._is_foreign():
            raise StoreError(
                f"{self.path} would be staged at {self.folder}, which holds something "
                "else. Move that away, or save to another path."
            )
        try:
            self.folder.mkdir(exist_ok=True)
            self._acquire_lock()
        # The last two mean that a writer which is leaving has just removed the folder.
        except (filelock.Timeout, FileNotFoundError, FileExistsError):
            soft_lock, remedy = self.folder / _SOFT_LOCK, "the lock goes when its process does"
            if soft_lock.exists():
                remedy = f"if it has died on another machine, remove {soft_lock}"
            raise StoreBusyError(
                f"Another writer is saving to {self.path}. Wait for it to finish, or stop it; "
                f"{remedy}."
            ) from None
        try:
            self.work.mkdir(exist_ok=True)
            self._put_back()
            # The unfinished save holds the same data. Another user's folder stays as it is.
            with contextlib.suppress(OSError):
                _copy_access(self.path, self.folder, stat.S_IRWXU)
        except BaseException:
            self._lock.release()
            raise
        return self

    def _acquire_lock(self) -> None:
        import filelock

        try:
            self._lock = filelock.FileLock(self.folder / _LOCK, timeout=0, thread_local=False)
            self._lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOLCK, *disk.UNSUPPORTED):
                raise
            path = self.folder / _SOFT_LOCK
            warnings.warn(
                f"{self.folder} cannot be locked with flock ({error.strerror}), so the file "
                f"{path.name} keeps other writers out. After a kill, a save from another machine "
                "needs it removed by hand.",
                stacklevel=5,
            )
            self._lock = filelock.SoftFileLock(path, timeout=0, thread_local=False)
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        try:
            if not self.has_commit and (self.path.exists() or not self._replaced.exists()):
                self._empty()
                # It is removed while held, so that no one else locks a file that is about to go.
                with contextlib.suppress(OSError):
                    (self.folder / _LOCK).unlink(missing_ok=True)
        finally:
            self._lock.release()
        if not self.work.exists():
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _put_back(self) -> None:
        """Undo the first of the two renames that replace a folder, if the second never came."""
        if self._replaced.exists() and not self.path.exists():
            disk.rename(self._replaced, self.path)

    def delete(self, *paths: Path) -> None:
        """Rename files first, so that one that cannot be removed yet is in no save's way."""
        for path in filter(os.path.lexists, paths):
            os.replace(path, self.folder / f"{_TRASH}{uuid.uuid4().hex}")
        for path in self._trash():
            with contextlib.suppress(OSError):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()

    def _trash(self) -> list[Path]:
        return list(self.folder.glob(f"{_TRASH}*"))

    def _empty(self) -> None:
        # The journal goes first, since it refers to the rest.
        self._journal.unlink(missing_ok=True)
        names = _entries(self.folder) - {_LOCK, _SOFT_LOCK}
        self.delete(*(self.folder / name for name in names))

    def clear(self) -> None:
        """Forget the unfinished save, if any."""
        self._empty()
        self.work.mkdir()

    def commit(self, journal: Journal) -> None:
        """Replace the last commit, atomically. The staged files must be durable already."""
        if not self.has_commit:
            disk.sync(self.path.parent)
        new = self.folder / "journal.new"
        disk.write_file(new, journal.to_bytes())
        disk.sync(new)
        disk.sync(self.work)
        disk.rename(new, self._journal)
        disk.sync(self.folder)

    def publish(self, store: Path) -> None:
        try:
            _copy_access(self.path, store)
            self._move_into_place(store)
        except PermissionError as error:
            error.add_note(
                f"If a dataset or another program has {self.path} open, which on Windows keeps it "
                "from being replaced, close that and make the same call again."
            )
            raise
        disk.sync(self.path.parent)

    def _move_into_place(self, store: Path) -> None:
        # One rename replaces a file by a file, but not where either is a folder.
        if self.path.is_dir() or (store.is_dir() and self.path.exists()):
            if disk.exchange(store, self.path):
                return
            self.delete(self._replaced)
            disk.rename(self.path, self._replaced)
        try:
            disk.rename(store, self.path)
        finally:
            self._put_back()

    def finish(self) -> None:
        self.delete(self._replaced, self.work)
        for trash in self._trash():
            logger.warning("%s is still in use. The next save removes it, or you can.", trash)
        self._journal.unlink(missing_ok=True)

    def tidy(self, store_id: str, leftovers: Callable[[], list[Path]]) -> None:
        """Remove what a dead writer left, unless it has commits that are yet to be published."""
        if not self.exists and not self._trash():
            return
        with contextlib.suppress(StoreError, OSError, ValueError), self:
            journal = self.read_journal()
            if journal is None or journal.manifest.id == store_id:
                self.delete(*leftovers())
                self.clear()
