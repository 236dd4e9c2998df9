"""Lets pickles from earlier releases find the classes that have since moved."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# Modules that are gone, and where their contents are now. Names are relative to the package.
MOVED = {
    "_compat": "core.compat",
    "batches": "core.batches",
    "checkpoint": "streams.checkpoint",
    "declarations": "core.declarations",
    "epochs": "streams.epochs",
    "grids.batch_loader": "grids.xarray_reader",
    "labels": "core.labels",
    "placement": "streams.placement",
    "randomness": "core.randomness",
    "spec": "core.spec",
    "storage.cache": "core.cache",
    "storage.foreign": "readers",
    "storage.foreign.stored": "datasets.hdf5_store",
    "storage.lines": "readers.lines",
    "values": "core.values",
}
# Single names of such modules that went elsewhere, or are now called otherwise.
RENAMED: dict[str, str] = {
    "grids.batch_loader.Loader": "grids.xarray_reader.XarrayReader",
    "storage.foreign.base.RowView": "core.rows.RowView",
}

_PREFIX = "fuel_stream."


def _new_home(module: str) -> str | None:
    package, _, name = module.rpartition(".")
    return MOVED.get(module) or (f"{MOVED[package]}.{name}" if package in MOVED else None)


class _OldModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves each module that is gone as a stand-in that forwards to the new one."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(_PREFIX) or _new_home(name.removeprefix(_PREFIX)) is None:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PREFIX)

        def forward(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            target = RENAMED.get(f"{old}.{name}", f"{_new_home(old)}.{name}")
            home, _, name = target.rpartition(".")
            return getattr(importlib.import_module(_PREFIX + home), name)

        vars(module)["__getattr__"] = forward


sys.meta_path.append(_OldModules())


def _stand_in(name: str) -> Any:
    def method() -> None:
        pass

    method.__code__ = method.__code__.replace(co_qualname=name)
    return method


def _flags_and_methods(flags: str, methods: str) -> dict[str, Any]:
    return dict.fromkeys(flags.split(), False) | {name: _stand_in(name) for name in methods.split()}


# Release 0.1 put these private defaults into a user's class that overrode a data hook, and its
# fingerprints count them as members of that class. The first base that is listed applies.
_SEEKS = {"_seeks": property(_stand_in("_seeks"))}
_TRANSFORMER = _SEEKS | _flags_and_methods(
    "_is_transparent _keeps_examples _is_rowwise _takes_padded", "_passed_labels _epoch_counts"
)
_DEFAULTS_BY_BASE = {
    "SourcewiseTransformer": _TRANSFORMER | _flags_and_methods("", "_source_spec"),
    "Transformer": _TRANSFORMER,
    "AbstractDataStream": _SEEKS
    | _flags_and_methods(
        "_epochs_are_alike _is_transparent", "_own_spec _own_labels _epoch_counts"
    ),
    "Dataset": {"_get_padded": None} | _flags_and_methods("_takes_arrays", "_own_spec"),
    "Sampler": _flags_and_methods("_seeks", "_epoch_counts _plan _share _counts_of"),
    "IterationScheme": _flags_and_methods("_seeks", "_epoch_counts"),
}


def fingerprinted_members(owner: Any) -> dict[str, Any]:
    """Give the attributes of a class or function, with our own defaults as release 0.1 had them."""
    members = dict(vars(owner))
    if (reset := members.pop("_reset_declarations", None)) is None:
        return members
    for name in set(reset) - {"stateless", "transform_spec"}:
        del members[name]
    ours = {base.__name__ for base in owner.__mro__ if base.__module__.startswith(_PREFIX)}
    return next(old for base, old in _DEFAULTS_BY_BASE.items() if base in ours) | members
