"""The errors that fuel_stream raises."""

import errno
import os

__all__ = [
    "AxisLabelsMismatchError",
    "ConfigurationError",
    "CorruptStoreError",
    "FuelStreamError",
    "IncompleteStoreError",
    "SpecError",
    "StaleStoreError",
    "StoreBusyError",
    "StoreError",
    "WorkerError",
]


class FuelStreamError(Exception):
    """The base of all of the library's own errors."""


class SpecError(FuelStreamError, ValueError):
    """Data contradicts its spec, or does not fit the chosen format."""


class AxisLabelsMismatchError(FuelStreamError, ValueError):
    """A source's axis labels are not the ones that a transformer needs."""


class ConfigurationError(FuelStreamError):
    """A setting is unknown, missing or malformed."""


class WorkerError(FuelStreamError, RuntimeError):
    """A worker process died before it finished its task."""


class StoreError(FuelStreamError):
    """A store cannot be read or written as asked."""


class IncompleteStoreError(StoreError):
    """The save that makes this store has not finished."""


class CorruptStoreError(StoreError):
    """The store's files are not as they were written."""


class StaleStoreError(StoreError):
    """The store was made by another pipeline, or by one that cannot be compared."""


class StoreBusyError(StoreError):
    """Another writer is saving to the same path."""


def no_such_file(path: str) -> FileNotFoundError:
    """Make the error that opening `path` would raise."""
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
