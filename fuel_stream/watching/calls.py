"""The paths that the user's code hands to libraries, which may open them in C, unseen by Python."""

import builtins
import collections
import contextlib
import functools
import importlib.util
import inspect
import os
import re
import shlex
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.files import is_store_folder, is_under
from fuel_stream.fingerprint.mentions import LONGEST_PATH, Mentions
from fuel_stream.fingerprint.origins import origin
from fuel_stream.fingerprint.scopes import LibraryName, Scope
from fuel_stream.fingerprint.usage import Expression
from fuel_stream.watching import accesses, environment
from fuel_stream.watching.rewriting import PROBES, with_probes

# These open files through Python or not at all, so their calls are left as fast as they are.
_PLAIN_PACKAGES = {"numpy", "PIL", "yaml", "tqdm", "regex", "orjson", "ujson", "msgspec"}
_STARTS_OTHERS = {"subprocess", "threading", "concurrent", "multiprocessing", "ctypes", "dbm"}
_COMMANDS = {"system", "popen", "Popen", "run", "call", "check_call", "check_output", "getoutput"}
# Their first argument is what the others are given to, perhaps in another thread.
_APPLIERS = ("map", "filter", "submit")
_TESTS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "stat", "lstat", "access"}
_TESTS |= {"getsize", "getmtime"}
_READING = re.compile(r"read|load|scan|dataset|decode_|from_(file|pretrained)", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^\n]*\.\w{1,12}")
# Part of a pattern, such as "frames/%04d.png" or "table/*.parquet".
_WILDCARD = re.compile(r"%\d*d|\*")
_BUILT_IN_TYPES = (str, bytes, list, dict, set, collections.deque, collections.Counter, np.ndarray)
_PLAIN_METHODS = {name for cls in (*_BUILT_IN_TYPES, re.Pattern, re.Match) for name in dir(cls)}
_PLAIN_METHODS |= {"debug", "info", "warning", "write", "with_suffix", "with_name", "relative_to"}
_CONTAINERS = (list, tuple, dict)
_SHORT = 32

# It is re-entrant because the garbage collector may end one watch as another begins.
_lock = threading.RLock()
_users: collections.Counter[FunctionType] = collections.Counter()


class PathProbe:
    """Receives the arguments of calls to one function, and reports the paths among them."""

    def __init__(self, name: str) -> None:
        self._tests, self._is_command = name in _TESTS, name in _COMMANDS
        self._expands = not self._tests and "glob" not in name and "match" not in name
        self._reads = self._tests or bool(_READING.search(name))

    def __contains__(self, arguments: Any) -> bool:
        if "torch._dynamo" in sys.modules and _is_compiled():
            return False
        if self._is_command:
            arguments = _words_of_command(arguments)
        for value in arguments:
            if (cls := type(value)) is str:
                if self._reads or self._is_command or "." in value[-13:-1] or os.sep in value:
                    self._see(value, sys._getframe(1))
            elif (
                cls in _CONTAINERS or cls is bytes or issubclass(cls, (str, PurePath, os.DirEntry))
            ):
                for path in _paths_in(value):
                    self._see(path, sys._getframe(1))
        return False

    def _see(self, given: str | os.PathLike[str], frame: FrameType) -> None:
        text = os.fspath(given)
        if 0 < len(text) < LONGEST_PATH and "\0" not in text:
            # Let the user's call raise its own error for a bad path.
            with contextlib.suppress(OSError, ValueError):
                self._report(text, isinstance(given, str), frame)

    def _report(self, path: str, may_be_words: bool, frame: FrameType) -> None:
        if not os.access(path, os.F_OK):
            if self._expands and _WILDCARD.search(path) and _FILE_NAME.fullmatch(path):
                if os.sep in path:
                    accesses.observe_glob(frame, None, pattern := _WILDCARD.sub("*", path))
                    for match in accesses.matches("", pattern):
                        self._report(match, False, frame)
            elif self._tests or _could_be_a_file(path, may_be_words):
                accesses.observe("read" if self._reads else "create", path, frame)
        elif not os.path.isdir(path):
            # A file that another kind of call changes is that call's output.
            accesses.observe("read" if self._reads else "update", path, frame)
        elif self._tests:
            accesses.observe_folder(path, frame)
        elif is_store_folder(path) or (
            self._reads and not is_under(os.getcwd(), os.path.abspath(path))
        ):
            accesses.observe("folder", path, frame)


def _is_compiled() -> bool:
    """Check whether ``torch.compile`` is tracing this call, and so must skip the probe."""
    return bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def _words_of_command(arguments: Any) -> list[str]:
    """List what may be a path: "sh -c 'dd if=a.bin'" names a.bin, perhaps in the ``cwd=``."""
    words = list(map(os.fspath, _paths_in(list(arguments), levels=3)))
    for word in words[:]:
        with contextlib.suppress(ValueError):
            words += [w for part in shlex.split(word) for w in (part, *re.split("[=|;&<>]", part))]
    words = list(dict.fromkeys(words))
    return words + [os.path.join(f, word) for f in filter(os.path.isdir, words) for word in words]


def _paths_in(value: Any, levels: int = 2) -> Iterator[Any]:
    if type(value) is bytes:
        yield from [os.fsdecode(value)] if len(value) < LONGEST_PATH else ()
    elif issubclass(type(value), (str, PurePath, os.DirEntry)):
        yield value
    elif type(value) in _CONTAINERS and levels and _may_hold_paths(value):
        for part in value.values() if type(value) is dict else value:
            yield from _paths_in(part, levels - 1)


def _may_hold_paths(values: Any) -> bool:
    # A long list is data, unless it ends with a path.
    return len(values) <= _SHORT or (type(values) is not dict and _is_a_file(values[-1]))


def _is_a_file(value: Any) -> bool:
    return issubclass(type(value), (str, PurePath)) and os.path.isfile(value)


def _could_be_a_file(path: str, may_be_words: bool) -> bool:
    has_folder = os.path.isdir(os.path.dirname(path) or os.curdir)
    return not may_be_words or (has_folder and bool(_FILE_NAME.fullmatch(path)))


class _HashProbe:
    """Receives the arguments of ``hash``. Only numbers have the same hash in every run."""

    def __contains__(self, arguments: Any) -> bool:
        if not ("torch._dynamo" in sys.modules and _is_compiled()) and not _is_numbers(arguments):
            environment.observe_hash(sys._getframe(1))
        return False


class _ImportProbe:
    """Receives the name of a dynamic import. A module of the user's becomes an input file."""

    def __contains__(self, arguments: Any) -> bool:
        if type(name := arguments[0]) is str and origin(name).kind == "user":
            with contextlib.suppress(ImportError, ValueError):
                if (spec := importlib.util.find_spec(name)) and spec.origin:
                    accesses.observe("read", spec.origin, sys._getframe(1))
        return False


class _Probes:
    """Has each probe as an attribute, which for a call is named after what is called."""

    hash_probe, import_probe = _HashProbe(), _ImportProbe()

    def __getattr__(self, key: str) -> PathProbe:
        if not key.endswith("()"):
            raise AttributeError(key)
        setattr(self, key, probe := PathProbe(key[:-2]))
        return probe

    def __reduce__(self) -> str:
        return "_PROBES"


_PROBES = _Probes()


def _is_numbers(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | complex | np.number | np.bool_)


def probe_for(function: Any) -> PathProbe | None:
    """Return the probe for calls of a value, unless it is sure not to open files unseen."""
    key = _key_for(function)
    return key and getattr(_PROBES, key)  # type: ignore[return-value]


def _key_for(function: Any) -> str | None:
    module, name = _home(function)
    kind, package = origin(module)
    # What is written in C or Rust need not say where it is from.
    if module is None or (module == "builtins" and _is_extension_class(function)):
        may_open = True
    elif kind == "standard":
        may_open = package in _STARTS_OTHERS or name in (*_TESTS, "system", "popen")
    elif kind == "installed":
        may_open = package not in _PLAIN_PACKAGES
    else:
        may_open = isinstance(function, BuiltinFunctionType)
    return f"{name}()" if may_open else None


def _is_extension_class(value: Any) -> bool:
    return isinstance(value, type) and vars(builtins).get(value.__name__) is not value


def _home(function: Any) -> tuple[str | None, str]:
    """Return the module and the name of something that can be called."""
    while isinstance(function, functools.partial):
        function = function.func
    if type(function) is LibraryName:
        package, _, name = function.dotted.rpartition(".")
        return package, name
    if not inspect.isroutine(function) and not isinstance(function, type):
        return type(function).__module__, ""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None)
    if module is None and owner is not None:
        module = owner.__name__ if isinstance(owner, ModuleType) else _home(owner)[0]
    return module, str(getattr(function, "__name__", ""))


def _probe_for_call(scope: Scope, call: Expression, methods: Collection[str]) -> str | None:
    callee, *arguments = call.operands
    values = scope.values(callee)
    if any(value is hash for value in values):
        return None if scope.function.__name__ == "__hash__" else "hash_probe"
    if callee.value in ("import_module", "__import__"):
        return "import_probe"
    if callee.value in _APPLIERS:
        given = next(filter(None, map(_key_for, scope.values(arguments[0]))), None)
        return given or ("()" if callee.kind == "attribute" else None)
    if known := next(filter(None, map(_key_for, values)), None):
        return known
    name = str(callee.value)
    # A parameter may be given another value than its default.
    if values and callee.kind != "local":
        return None
    if callee.kind == "attribute":
        code, (owner,) = scope.function.__code__, callee.operands
        cls = code.co_qualname.rpartition(".")[0]
        if cls in methods and owner.kind == "local" and owner.value in code.co_varnames[:1]:
            # Another method of the class has probes of its own, but `self.decode` may be anything.
            return None if f"{cls}.{name}" in methods else f"{name}()"
        if _is_plain_method(name):
            return None
    return f"{name}()"


def _is_plain_method(name: str) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return name in _PLAIN_METHODS or (tensor is not None and hasattr(tensor, name))


def _with_probes(function: FunctionType, methods: Collection[str] = ()) -> CodeType:
    scope, for_yield = Scope(function), None
    probes: dict[tuple[CodeType, int], str] = {}
    for code, calls in scope.usage.calls.items():
        for number, call in enumerate(calls):
            if len(call.operands) > 1 and (key := _probe_for_call(scope, call, methods)):
                probes[code, number] = key
                for_yield = key if call.operands[0].value in _APPLIERS else for_yield
    tests = {use.value: f"{use.value}()" for use in scope.usage.attributes if use.value in _TESTS}
    if not probes and not tests:
        return code_of(function)
    for key in (*probes.values(), *tests.values()):
        getattr(_PROBES, key)  # Make it now, since torch.compile cannot make it as it traces.
    # This global stays, as a generator may run this code after the save.
    function.__globals__[PROBES] = _PROBES
    return with_probes(code_of(function), lambda *call: probes.get(call), tests.get, for_yield)


def has_probes(function: FunctionType) -> bool:
    return _with_probes(function) is not code_of(function)


@contextlib.contextmanager
def watched(mentions: Mentions) -> Iterator[None]:
    """Have the user's functions that were mentioned report paths and reads of the environment."""
    names = {function.__code__.co_qualname for function in mentions.functions}
    # A method's class is listed too, which tells it from a function inside a function.
    methods = names | {
        n.rpartition(".")[0] for n in names if "." in n and n.split(".")[-2][-1] != ">"
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.watched())
        with _lock:
            for function in mentions.functions.keys() - mentions.compiled:
                _users[function] += 1
                stack.callback(_release, function)
                if function.__code__ is code_of(function):
                    function.__code__ = _with_probes(function, methods)
        yield


def _release(function: FunctionType) -> None:
    with _lock:
        _users[function] -= 1
        if not _users[function]:
            del _users[function]
            function.__code__ = code_of(function)
