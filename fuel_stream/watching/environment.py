"""The variables of the environment that the user's code reads by name, and the seed of `hash`."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from fuel_stream.core.failures import never_skip
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.watching import accesses

# Stands among the variables' names for the seed with which Python hashes text.
HASH = "hash()"
# These say where and with whose permission a job runs, not what it computes.
_NOT_INPUTS = re.compile(
    r"(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|\w+_VISIBLE_DEVICES"
    r"|(TORCHELASTIC|SLURM|OMPI|PMIX?|ACCELERATE|CUDA|NVIDIA|NCCL)_\w+|\w+_NUM_THREADS"
    r"|\w+_(KEY|TOKEN|SECRET)"
)
_BY_NAME = {"getenv", "get", "__contains__", "setdefault", "pop", "expandvars", "repl"}
_MODULES_BETWEEN = {"os", "collections.abc", "_collections_abc", "posixpath", "ntpath"}

_environ: Any = os.environ
_Plain: Any = type(_environ)
# It is re-entrant because the garbage collector may end one watch as another begins.
_lock = threading.RLock()
_users = 0


def value_of(name: str) -> str:
    """Return a digest of a variable, as it may be a secret."""
    value = str(hash("a word")) if name == HASH else _Plain.get(_environ, name)
    return "unset" if value is None else digest([value])


def is_input(name: str) -> bool:
    return not _NOT_INPUTS.fullmatch(name)


def changes(recorded: Mapping[str, str | None]) -> list[str]:
    """Say which variables no longer have the values that were read."""
    return [
        "the seed of hash() changed" if name == HASH else f"the environment variable {name} changed"
        for name, value in recorded.items()
        if value not in (None, value_of(name))
    ]


def check_hash_seed() -> None:
    if not os.environ.get("PYTHONHASHSEED", "").isdigit():
        error = ValueError(
            "The pipeline calls hash(), which gives text and bytes other values in every run of "
            "Python, so the saved rows would not match a later run's. Use "
            "zlib.crc32(word.encode()), or set PYTHONHASHSEED=0 before Python starts."
        )
        never_skip(error)
        raise error


def observe_hash(frame: FrameType) -> None:
    if accesses.observe_variable(HASH, value_of, frame):
        check_hash_seed()


class _Watched(_Plain):  # type: ignore[misc]
    """What ``os.environ`` is during a save. Python has no audit event for reading it."""

    # No method uses super(), which fails if another thread has ended the watch meanwhile.

    # The instruction that last asked for all names, as ``dict(os.environ)`` does.
    _lister: tuple[Any, int] | None = None

    def __getitem__(self, name: Any) -> Any:
        frame = _caller() if isinstance(name, str) else None
        if frame and _Watched._lister != (frame.f_code, frame.f_lasti) and is_input(name):
            accesses.observe_variable(name, value_of, frame)
        return _Plain.__getitem__(self, name)

    def __setitem__(self, name: Any, value: Any) -> None:
        _Plain.__setitem__(self, name, value)
        if frame := _caller():
            # From here on it is no input.
            accesses.observe_variable(name, lambda _: None, frame)

    def keys(self) -> Any:
        _Watched._lister = (frame := sys._getframe(1)).f_code, frame.f_lasti
        _observe_named_variables(frame)
        return _Plain.keys(self)

    def copy(self) -> Any:
        _observe_named_variables(sys._getframe(1))
        return _Plain.copy(self)


def _observe_named_variables(frame: FrameType) -> None:
    """When the user's function copies the environment, record the variables that it names."""
    for name in frame.f_code.co_consts if accesses.is_users(frame) else ():
        if type(name) is str and name.isidentifier() and name.isupper() and is_input(name):
            accesses.observe_variable(name, value_of, frame)


def _caller() -> FrameType | None:
    """Return the frame that has asked for one variable, if it is the user's."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") in _MODULES_BETWEEN:
        frame = frame.f_back if frame.f_code.co_name in _BY_NAME else None
    return frame if frame and accesses.is_users(frame) else None


@contextlib.contextmanager
def watched() -> Iterator[None]:
    _add_users(1)
    try:
        yield
    finally:
        _add_users(-1)


def _add_users(count: int) -> None:
    global _users
    with _lock:
        _users += count
        _environ.__class__ = _Watched if _users else _Plain
