"""Imports that need care: optional extras, and picklable-itertools."""

import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

__all__ = ["chain", "is_instance", "repeat", "require"]


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional module, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the module '{module}', which could not be imported. "
            f'In your copy of fuel_stream, run: pip install ".[{extra}]"'
        ) from error


def is_instance(value: object, module: str, *names: str) -> bool:
    """Test against a library's classes without importing it."""
    loaded = sys.modules.get(module)
    return loaded is not None and issubclass(
        type(value), tuple(getattr(loaded, name, ()) for name in names)
    )


def _import_picklable_itertools() -> Any:
    # It imports pkg_resources, which setuptools no longer ships, only to learn its own version.
    if "pkg_resources" in sys.modules:
        return importlib.import_module("picklable_itertools")

    def get_distribution(name: str) -> None:
        raise LookupError(name)

    stand_in = ModuleType("pkg_resources")
    vars(stand_in).update(DistributionNotFound=LookupError, get_distribution=get_distribution)
    sys.modules["pkg_resources"] = stand_in
    try:
        return importlib.import_module("picklable_itertools")
    finally:
        del sys.modules["pkg_resources"]


# Python 3.14 cannot pickle the itertools versions. Only these two are used: the package's
# islice and file iterators give wrong results, and the builtin iterators pickle as they are.
_itertools = _import_picklable_itertools()
chain: Callable[..., Iterator[Any]] = _itertools.chain
repeat: Callable[..., Iterator[Any]] = _itertools.repeat
