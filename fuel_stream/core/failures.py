"""Errors in items: where they arose, and how they wait their turn and cross between processes."""

import contextlib
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

_PLACE = "_fuel_stream_place"


class Place(NamedTuple):
    """Where in a chain an error was raised."""

    stage: str
    position: int
    # False if the item is still to come, as when a worker has died.
    uses_item: bool = True

    @property
    def note(self) -> str:
        return f"Raised in the stage {self.stage}, at item {self.position}."


def place_of(error: BaseException) -> Place | None:
    place: Place | None = vars(error).get(_PLACE)
    return place


def locate(error: BaseException, place: Place) -> Place:
    """Note an error's place, unless an earlier stage has done so; give the one that stands."""
    if (known := place_of(error)) is not None:
        return known
    vars(error)[_PLACE] = place
    error.add_note(place.note)
    return place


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
        return _arrived, (_portable(self.error), text, place_of(self.error))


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


def _arrived(portable: Any, text: str, place: Place | None = None) -> Failure:
    error, notes = portable
    if isinstance(error, tuple):
        kind, args, attributes = error
        error = kind.__new__(kind, *args)
        error.args = args
        vars(error).update(attributes)
    if notes:
        error.__notes__ = list(notes)
    vars(error)[_PLACE] = place
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return Failure(error)
