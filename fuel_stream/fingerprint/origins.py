"""Whose code a module is: ours, the standard library's, an installed package's or the user's."""

import functools
import importlib.util
import os
import sys
import sysconfig
from typing import Literal, NamedTuple

_OWN_PACKAGE = __name__.partition(".")[0]
INSTALL_FOLDERS = {"site-packages", "dist-packages"}


class Origin(NamedTuple):
    kind: Literal["own", "standard", "installed", "user"]
    package: str


def origin(module: object) -> Origin:
    """Classify a module by its name, without importing it."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package == _OWN_PACKAGE:
        return Origin("own", package)
    return _classify(package, _location(package))


def is_users(cls: type) -> bool:
    if cls.__module__ in ("abc", "types"):  # A class made by a call is credited to these.
        return getattr(sys.modules[cls.__module__], cls.__name__, None) is not cls
    return origin(cls.__module__).kind == "user"


def is_foreign(cls: type) -> bool:
    return not is_users(cls) and origin(cls.__module__).kind != "own"


def qualified(module: object, name: str) -> str:
    """Give the name that a class or function goes by in a description."""
    if origin(module).kind == "own" or module == "builtins":
        return name.rpartition(".")[2]
    if origin(module).kind == "standard":
        # Pythons differ in which private module holds a name, as with pathlib._local and _io.
        package, *inner = str(module).lstrip("_").split(".")
        return ".".join([package, *(part for part in inner if part[0] != "_"), name])
    # A spawned process knows the main script under another name.
    return f"{'__main__' if module == '__mp_main__' else module}.{name}"


def class_name(cls: type) -> str:
    return qualified(cls.__module__, cls.__qualname__)


@functools.cache
def version(package: str) -> str:
    """Give the version of what provides an import name, or "" if no installer put it there."""
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ", ".join(sorted(map(metadata.version, set(_providers().get(package, ())))))


@functools.cache
def _providers() -> dict[str, list[str]]:
    from importlib import metadata

    return dict(metadata.packages_distributions())


def _location(package: str) -> str | None:
    """Find the file or folder of a top-level module: "" if it is built in, None if unknown."""
    module = sys.modules.get(package)
    if file := getattr(module, "__dict__", {}).get("__file__"):
        return str(file)
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if spec.has_location:
        return spec.origin
    return next(iter(spec.submodule_search_locations or ()), "")


@functools.cache
def _classify(package: str, location: str | None) -> Origin:
    if package in ("__main__", "__mp_main__"):
        return Origin("user", package)
    if location and INSTALL_FOLDERS.intersection(location.split(os.sep)):
        return Origin("installed" if version(package) else "user", package)
    if package in sys.stdlib_module_names:
        # A script's neighbour may shadow a standard module.
        homes = (os.path.dirname(os.__file__), sysconfig.get_path("platstdlib"))
        if not location or not location.endswith(".py") or location.startswith(homes):
            return Origin("standard", package)
    return Origin("user", package)
