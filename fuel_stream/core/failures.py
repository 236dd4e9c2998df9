"""Errors in items: where they arose, and how they wait their turn and cross between processes."""

import contextlib
import errno
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from fuel_stream.exceptions import SpecError, StoreError, WorkerError

_PLACE, _IS_FATAL = "_fuel_stream_place", "_fuel_stream_is_fatal"
_GENERAL = (StoreError, SpecError, WorkerError, ConnectionError, TimeoutError, MemoryError)
_GENERAL_CODES = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH),
}


class Place(NamedTuple):
    """Where in a chain an error was raised."""

    stage: str
    position: int
    # False if the item is still to come, as when a worker has died.
    uses_item: bool = True
    # Where the item came from, such as a file and a line.
    origin: str | None = None

    @property
    def notes(self) -> list[str]:
        origin = [f"It came from {self.origin}."] if self.origin else []
        return [f"Raised in the stage {self.stage}, at item {self.position}.", *origin]


class Skipped(NamedTuple):
    """An example that `SkipErrors` has dropped: its origin, the stage, and the error."""

    where: str
    stage: str
    error: str


def place_of(error: BaseException) -> Place | None:
    place: Place | None = vars(error).get(_PLACE)
    return place


def locate(error: BaseException, place: Place | None) -> None:
    """Note an error's place, in exchange for any that it had."""
    old = place_of(error)
    notes = [n for n in getattr(error, "__notes__", ()) if not old or n not in old.notes]
    error.__notes__, vars(error)[_PLACE] = notes + (place.notes if place else []), place


def never_skip(error: BaseException) -> None:
    """Mark an error that is not one example's fault."""
    vars(error)[_IS_FATAL] = True


def may_skip(error: BaseException) -> bool:
    return not vars(error).get(_IS_FATAL)


def is_general_fault(error: BaseException) -> bool:
    """Tell an error whose cause, in the machine, network or pipeline, would hit any example."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        code = cause.errno if isinstance(cause, OSError) else None
        if isinstance(cause, _GENERAL) or code in _GENERAL_CODES or not may_skip(cause):
            return True
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return False


def blame(error: BaseException, index: int) -> None:
    """Say which example of a batch an error is about, so that only its origin is named."""
    vars(error)["_fuel_stream_example"] = index


def blamed(error: BaseException) -> int | None:
    index: int | None = vars(error).pop("_fuel_stream_example", None)
    return index


class WorkerTraceback(Exception):
    """The cause of an error that was raised in another process: its traceback there."""


class Interrupted(BaseException):
    """The workers were stopped by another thread while this one was waiting for them."""


class Failure:
    """An error, held until the caller reaches the item that it replaces."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def throw(self) -> NoReturn:
        # Letting go of the error spares a cycle through its traceback, which would keep a
        # dropped stream's workers alive until the next garbage collection.
        raise vars(self).pop("error")

    def __reduce__(self) -> tuple[Callable[..., "Failure"], tuple[Any, ...]]:
        text = "".join(traceback.format_exception(self.error))
        marks, is_general = _own_marks(self.error), is_general_fault(self.error)
        return _arrived, (_portable(self.error), text, marks, is_general)


def _own_marks(error: BaseException) -> dict[str, Any]:
    # Some errors pickle without their attributes.
    return {name: value for name, value in vars(error).items() if name in (_PLACE, _IS_FATAL)}


def _repickled(value: Any) -> Any:
    import cloudpickle

    return pickle.loads(cloudpickle.dumps(value))


def _survives(value: Any) -> bool:
    try:
        _repickled(value)
    except Exception:
        return False
    return True


def _portable(error: BaseException) -> Any:
    """Give the error itself if pickle rebuilds it faithfully, else the parts to do that from."""
    notes = getattr(error, "__notes__", [])
    with contextlib.suppress(Exception):
        twin = _repickled(error)
        if type(twin) is type(error) and str(twin) == str(error):
            return error, notes
    # Pickle calls the class with `args`, which fails for most classes that have an __init__.
    kind = next(base for base in type(error).__mro__ if _survives(base))
    args = error.args if _survives(error.args) else (str(error),)
    attributes = {name: value for name, value in vars(error).items() if _survives(value)}
    return (kind, args, attributes), notes


def _arrived(portable: Any, text: str, marks: Any = (), is_general: bool = False) -> Failure:
    error, notes = portable
    if isinstance(error, tuple):
        kind, args, attributes = error
        error = kind.__new__(kind, *args)
        error.args = args
        vars(error).update(attributes)
    if notes:
        error.__notes__ = list(notes)
    vars(error).update(marks)
    error.__cause__ = WorkerTraceback(f"\n{text}")
    if is_general:
        # The true causes stay in the worker, so the one that stands for them must say so.
        never_skip(error.__cause__)
    return Failure(error)
