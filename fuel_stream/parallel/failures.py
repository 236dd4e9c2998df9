"""Errors that wait their turn among the items, and cross from one process to another."""

import contextlib
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import cloudpickle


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
        return _arrived, (_portable(self.error), text)


def _survives(value: Any) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


def _portable(error: BaseException) -> Any:
    """Give the error itself if pickle rebuilds it faithfully, else the parts to do that from."""
    notes = getattr(error, "__notes__", [])
    with contextlib.suppress(Exception):
        twin = pickle.loads(cloudpickle.dumps(error))
        if type(twin) is type(error) and str(twin) == str(error):
            return error, notes
    # Pickle calls the class with `args`, which fails for most classes that have an __init__.
    kind = next(base for base in type(error).__mro__ if _survives(base))
    args = error.args if _survives(error.args) else (str(error),)
    attributes = {name: value for name, value in vars(error).items() if _survives(value)}
    return (kind, args, attributes), notes


def _arrived(portable: Any, text: str) -> Failure:
    error, notes = portable
    if isinstance(error, tuple):
        kind, args, attributes = error
        error = kind.__new__(kind, *args)
        error.args = args
        vars(error).update(attributes)
    if notes:
        error.__notes__ = list(notes)
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return Failure(error)
