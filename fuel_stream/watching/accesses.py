"""The files and folders that pipelines open and list, as Python's audit hook reports them.

Probes in the user's code report, in the same way, what libraries may open in C.

An access is credited, by the call stack, to the streams and datasets that are being read, to the
user's innermost functions, and to the `Accesses` that is recording. The first two let a save count
what filled a cache before it began. An item that opens no file costs nothing.
"""

import contextlib
import glob
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import unquote, urlsplit

from fuel_stream.core.tables import printable
from fuel_stream.fingerprint.bytecode import code_of, original_of
from fuel_stream.fingerprint.origins import INSTALL_FOLDERS
from fuel_stream.fingerprint.usage import usage

_MOST_PER_STREAM = 1 << 20
_MOST_PER_FUNCTION = 1024
_INNERMOST_FUNCTIONS = 4
_STREAM_METHODS = {"open", "reset", "next_epoch", "get_epoch_iterator", "get_data"}
# A tight loop calls these without `get_data`.
_STREAM_METHODS |= {"transform_any", "transform_example", "_if_kept"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SYSTEM = ("/proc/", "/sys/", "/dev/", _STANDARD_LIBRARY)
# Its files come and go, and hold only what a store's own fingerprint covers.
_DISK_CACHE = "fuel_stream.storage.remote.disk_cache"
_CHECKS = ("fuel_stream.fingerprint.", "fuel_stream.watching.inputs", _DISK_CACHE)
# These read code, which counts by what it does and not by its text.
_CODE_READERS = (
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata"),
    *("zipimport", "pkgutil", "linecache", "coverage."),
)


class Access(NamedTuple):
    """One use of a path.

    To "update" is to read or to write, and to "create" is to write or to do nothing: only the file
    can tell. A "folder" is read with all that is in it.
    """

    kind: Literal["read", "update", "create", "write", "list", "folder", "variable"]
    path: str
    was_relative: bool = False
    pattern: str = ""  # What a listing matches, under the folder `path`.


# A file's size and time when it was opened; None if there was none.
Stamp: TypeAlias = tuple[int, int] | None
# For a listing by a stage, the names that it matched stand in place of a stamp.
# For a variable of the environment, a digest does, or None if the code has set it.
Log: TypeAlias = dict[Access, Any]

_recording: ContextVar["Accesses | None"] = ContextVar("recording", default=None)
_logs: dict[int, Log] = {}
_roles: dict[object, str] = {}
# All that are recording, for the threads that the user's code starts, which have no context.
_active: list["Accesses"] = []
# The files of the item that each stream is computing, with that stream's place.
_own_files: "weakref.WeakKeyDictionary[Any, tuple[Any, set[str]]]" = weakref.WeakKeyDictionary()


class Accesses:
    """Collects what stages open and list, for a save or for a worker."""

    def __init__(self, functions: Iterable[FunctionType] = ()) -> None:
        self._log: Log = {}
        self._places = {_place(code) for each in functions for code in usage(code_of(each)).calls}
        self._variables: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Accesses, ()

    def owns(self, code: CodeType) -> bool:
        """Check whether code is one of the pipeline's functions, or is defined inside one."""
        return _place(code) in self._places

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Collect in this thread, and in those that run in a copy of its context."""
        outer = _recording.get()
        token = _recording.set(self)
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            _recording.reset(token)
            if outer is not None:  # A stage may itself save a stream.
                outer._log.update(self._log)

    def take(self) -> Log:
        """Return what has been collected since the last call. It can be pickled."""
        taken: Log = {}
        with contextlib.suppress(KeyError):  # Other threads may add and take meanwhile.
            while True:
                taken.update([self._log.popitem()])
        return dict(reversed(taken.items()))


def _place(code: CodeType) -> tuple[str, str, int]:
    """Identify some code, whether or not it has been given probes."""
    return code.co_filename, code.co_qualname, code.co_firstlineno


def is_recording() -> bool:
    return _recording.get() is not None


def is_in_saved_function() -> bool:
    """Check whether the caller was called by the user's code, which a save is running."""
    return is_recording() and _callers(sys._getframe(1)).is_in_stage


def _recorder(codes: Iterable[CodeType]) -> Accesses | None:
    """Return what is recording in this thread, or for the code that this thread runs."""
    return _recording.get() or next((a for a in _active[:] if any(map(a.owns, codes))), None)


def report(log: Log) -> None:
    """Count what a worker has collected as if this thread had done it."""
    if log:
        _credit(log, _callers(sys._getframe(1), is_in_stage=True))


def earlier_accesses(owner: object) -> Log:
    """Return what has been credited to a stream, a dataset or a function's code."""
    return dict(_logs.get(id(owner), ()))


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def matches(folder: str, pattern: str) -> tuple[str, ...]:
    """List what a glob pattern matches under a folder, leaving out hidden names."""
    names = glob.iglob(pattern, root_dir=folder or os.curdir, recursive=True)
    return tuple(sorted(name for name in names if "__pycache__" not in name))


class _Callers(NamedTuple):
    streams: list[object]
    functions: list[CodeType]
    # Whether we called other people's code, as against opening a store or a declared file.
    is_in_stage: bool


def _role(frame: FrameType) -> str:
    """Say whose code a frame runs. Of ours, a "stage" may hand a path to a library's function."""
    module, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
    if (role := _roles.get(module)) is None:
        if str(module).startswith(_CODE_READERS):
            role = "import"
        elif str(module).startswith(("fuel_stream.transformers.", "fuel_stream.datasets.")):
            role = "stage"
        elif str(module).startswith("fuel_stream."):
            role = "check" if str(module).startswith(_CHECKS) else "own"
        else:
            role = "library" if isinstance(file, str) and _is_installed(file) else "user"
        _roles[module] = role
    return role


def is_users(frame: FrameType) -> bool:
    return _role(frame) == "user"


def _is_installed(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or not INSTALL_FOLDERS.isdisjoint(path.split(os.sep))


def _callers(innermost: FrameType, *, is_in_stage: bool = False) -> _Callers:
    streams: list[object] = []
    functions: list[CodeType] = []
    is_ours = False
    frame: FrameType | None = innermost
    while frame is not None:
        role = _roles.get(frame.f_globals.get("__name__")) or _role(frame)
        # The user may have wrapped a function that our own listing calls.
        if frame.f_code is matches.__code__:
            return _Callers([], [], False)
        if role == "import" or (role == "check" and not functions):
            # A script's own module may be what is being imported.
            return _Callers(streams, functions if is_in_stage else [], is_in_stage)
        if role == "user":
            functions.append(frame.f_code)
        elif role != "library":
            is_in_stage = is_in_stage or bool(functions) or (role == "stage" and not is_ours)
            is_ours = True
        is_watched = role == "user" or (is_in_stage and role != "library")
        if is_watched and frame.f_code.co_name in _STREAM_METHODS:
            owner = frame.f_locals.get("self")
            if hasattr(type(owner), "get_data"):
                streams.append(owner)
        frame = frame.f_back
    return _Callers(streams, functions if is_in_stage or not is_ours else [], is_in_stage)


def _credit(log: Log, callers: _Callers) -> None:
    if (accesses := _recording.get()) is not None:
        for access, stamp in log.items():
            accesses._log.setdefault(access, stamp)
    for stream in callers.streams:
        _remember(stream, log, _MOST_PER_STREAM)


def _remember(owner: object, news: Log, most: int) -> None:
    if (log := _logs.get(id(owner))) is None:
        weakref.finalize(owner, _logs.pop, id(owner), None).atexit = False
        log = _logs[id(owner)] = {}
    if len(log) < most or news.keys() <= log.keys():
        log.update(news)


def observe_variable(name: str, digest: Callable[[str], str | None], frame: FrameType) -> bool:
    """Note the first use of a variable of the environment. Return whether anyone is recording."""
    if (accesses := _recorder([frame.f_code])) is not None and name not in accesses._variables:
        accesses._variables.add(name)
        accesses._log[Access("variable", name)] = digest(name)
    return accesses is not None


def observe_folder(path: str, frame: FrameType) -> None:
    """Note that a folder exists, whatever is in it."""
    parent, name = os.path.split(os.path.normpath(path))
    if name not in ("", os.curdir, os.pardir):
        observe("list", parent or None, frame, glob.escape(name))


def _is_own_file(path: str, stream: Any) -> bool:
    """Check whether the stage's current item came from this file, which counts only for it."""
    feed = vars(stream).get("child_epoch_iterator")
    place = id(feed), getattr(feed, "position", None)
    if (known := _own_files.get(stream)) is None or known[0] != place:
        origins = getattr(feed, "origins", ())
        known = _own_files[stream] = place, {data.describe_origin(key) for data, key in origins}
    return printable(path) in known[1]


def observe(kind: Any, given: Any, frame: FrameType, pattern: str = "") -> None:
    """Note a use of a path by the code in a frame."""
    # Our own readers open a file for each example. Only in a save is it worth asking who called.
    if isinstance(given, int) or (_recording.get() is None and _role(frame) in ("own", "check")):
        return
    if not (callers := _callers(frame)).is_in_stage and not callers.functions:
        return
    name = os.fsdecode(os.curdir if given is None else given)
    path = os.path.abspath(name)
    if (path + os.sep).startswith(_SYSTEM) and not path.startswith("/dev/shm/"):
        return
    if _is_installed(path) or (callers.streams and _is_own_file(path, callers.streams[0])):
        return
    access = Access(kind, path, not os.path.isabs(name), pattern)
    log: Log = {access: None if pattern else stamp_of(path)}
    if callers.is_in_stage:
        if pattern:
            log[access] = matches(path, pattern)
        _credit(log, callers)
    elif not is_recording() and (accesses := _recorder(callers.functions)):
        accesses._log.setdefault(access, log[access])
    for code in callers.functions[:_INNERMOST_FUNCTIONS]:
        _remember(original_of(code), log, _MOST_PER_FUNCTION)


def _opened(frame: FrameType, path: Any, mode: Any, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        observe("write", path, frame)
    else:
        observe("update" if flags & os.O_RDWR else "read", path, frame)


def _listed(frame: FrameType, folder: Any) -> None:
    outer: FrameType | None = frame
    while outer is not None and _role(outer) == "library":
        # A glob has been noted by its pattern, so that files which it does not match do not count.
        if outer.f_globals["__name__"] == "glob" or outer.f_code.co_name in ("glob", "rglob"):
            return
        outer = outer.f_back
    observe("list", folder, frame, "*")


def observe_glob(frame: FrameType, root: Any, pattern: Any, is_recursive: bool = True) -> None:
    """Note a listing by a pattern."""
    pattern = os.fsdecode(pattern) if is_recursive else os.fsdecode(pattern).replace("**", "*")
    parts = pattern.split(os.sep)
    fixed = next((i for i, part in enumerate(parts) if set("*?[") & set(part)), len(parts) - 1)
    folder = os.path.join(os.fsdecode(root or ""), os.sep.join([*parts[:fixed], ""]))
    observe("list", folder or None, frame, os.sep.join(parts[fixed:]) or "*")


def _made_folder(frame: FrameType, path: Any, *_: Any) -> None:
    if not os.path.exists(path):
        observe("write", path, frame)


def _connected(frame: FrameType, database: Any) -> None:
    name = os.fsdecode(database)
    observe("update", unquote(urlsplit(name).path) if name.startswith("file:") else name, frame)


_HANDLERS: dict[str, Any] = {
    "open": _opened,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "glob.glob/2": lambda frame, pattern, deep, root, _: observe_glob(frame, root, pattern, deep),
    "pathlib.Path.glob": observe_glob,
    "pathlib.Path.rglob": lambda frame, root, pattern: observe_glob(frame, root, f"**/{pattern}"),
    "os.mkdir": _made_folder,
    "os.rename": lambda frame, old, new, *_: observe("write", new, frame),
    "sqlite3.connect": _connected,
}


def _hook(event: str, arguments: tuple[Any, ...], handlers: dict[str, Any] = _HANDLERS) -> None:
    if event in handlers:
        # An error here would fail the caller's open, which reports a bad path by itself.
        with contextlib.suppress(Exception):
            handlers[event](sys._getframe(1), *arguments)


sys.addaudithook(_hook)
