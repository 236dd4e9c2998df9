"""Keeps what release 0.1 stored readable: its pickles, and the fingerprints in its stores."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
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
    "grids.cells": "grids.tiles",
    "labels": "core.labels",
    "parallel.bookmarks": "parallel.lookahead",
    "parallel.failures": "core.failures",
    "parallel.runs": "_migration.workers",
    "parallel.segments": "streams.segments",
    "pytorch.ledger": "pytorch.epoch_counter",
    "placement": "streams.placement",
    "randomness": "core.randomness",
    "spec": "core.spec",
    "storage.cache": "core.cache",
    "storage.foreign": "readers",
    "storage.foreign.stored": "datasets.hdf5_store",
    "storage.lines": "readers.lines",
    "values": "core.values",
}
# Single names that went elsewhere, or are now called otherwise. If the module is still there, it
# sets `__getattr__ = renamed_in(__name__)`.
RENAMED: dict[str, str] = {
    "datasets.anndata._Store": "datasets.anndata._AnnDataFile",
    "datasets.iterable._Examples": "datasets.iterable._SourcesIterator",
    "epochs.Origin": "streams.stage.FirstEpoch",
    "epochs.Progress": "streams.stage.Progress",
    "parallel.runs._Delivery": "_migration.workers.Unused",
    "parallel.runs._DeliveryIterator": "_migration.workers.DeliveryIterator",
    "parallel.runs._Task": "_migration.workers.Unused",
    "parallel.segments.Segment": "_migration.workers.Unused",
    "parallel.segments.Segments": "_migration.workers.Unused",
    "parallel.workers.Staff": "parallel.workers.WorkerConfig",
    "parallel.workers.Ticket": "parallel.workers.WorkerTask",
    "pytorch.ledger.Ledger": "pytorch.epoch_counter.SharedEpochCounter",
    "grids.batch_loader.Loader": "grids.xarray_reader.XarrayReader",
    "grids.batch_store.SavedBatches": "grids.batch_store.BatchStore",
    "grids.cells.Cells": "grids.tiles.TileCache",
    "samplers.plans.Share": "samplers.plans.RankShare",
    "samplers.windows.Window": "samplers.windows.RowWindow",
    "storage.foreign.base.RowView": "core.rows.RowView",
    "storage.remote.bucket.Bucket": "storage.remote.bucket.BucketClient",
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
        vars(module)["__getattr__"] = renamed_in(module.__name__)


def renamed_in(module: str) -> Callable[[str], Any]:
    """Make the ``__getattr__`` with which a module forwards the names that it has lost."""
    old = module.removeprefix(_PREFIX)

    def forward(name: str) -> Any:
        target = RENAMED.get(f"{old}.{name}", _new_home(old) and f"{_new_home(old)}.{name}")
        if target is None or name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, name = target.rpartition(".")
        return getattr(importlib.import_module(_PREFIX + home), name)

    return forward


class _Renamed:
    def __init__(self, old: str) -> None:
        self._old = old

    def __set_name__(self, owner: Any, name: str) -> None:
        self._name = name
        setattr(owner, self._old, None)
        owner._transient = (*vars(owner).get("_transient", ()), self._old)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or self._old not in vars(instance):
            return None
        return vars(instance).setdefault(self._name, vars(instance).pop(self._old))


def formerly(old: str) -> Any:
    """Declare an attribute that is None until it is set, and that old pickles hold as `old`."""
    return _Renamed(old)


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
