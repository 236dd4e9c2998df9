"""Pickles of pipelines hold private attributes, so they load only in the version that made them."""

import pickle
from collections.abc import Callable
from typing import Any, SupportsIndex

from fuel_stream.core.version import VERSION


class OneVersion:
    """A mixin for objects whose pickles another version of the library refuses."""

    _has_our_version: bool

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        recipe = super().__reduce_ex__(protocol)
        if isinstance(recipe, str):
            return recipe
        # The check is the first argument, so it runs before any private name is looked up.
        return _rebuilt, (_VersionCheck(), *recipe[:2]), *recipe[2:]

    def __setstate__(self, state: Any) -> None:
        # Pickles from before the check was added have not been through `_rebuilt`.
        if not vars(self).pop("_has_our_version", False):
            _check_version("0.1")
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        vars(self).update(attributes or {})
        for name, value in (slots or {}).items():
            setattr(self, name, value)


class _VersionCheck:
    def __reduce__(self) -> tuple[Any, ...]:
        return _check_version, (VERSION,)


# Pickles name these two functions, so later versions must keep them here.
def _check_version(version: str) -> None:
    if version != VERSION:
        raise pickle.UnpicklingError(
            f"This pickle was made by fuel_stream {version}, and loads only there, not in "
            f"{VERSION}. Load it there and take the iterator's state_dict(). Then "
            "build the pipeline here, and give that state to load_state_dict()."
        )


def _rebuilt(_: object, build: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    instance = build(*arguments)
    if getattr(type(instance), "__setstate__", None) is OneVersion.__setstate__:
        vars(instance)["_has_our_version"] = True
    return instance
