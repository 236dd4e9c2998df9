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
    "labels": "core.labels",
    "placement": "streams.placement",
    "randomness": "core.randomness",
    "spec": "core.spec",
    "storage.cache": "core.cache",
    "storage.foreign": "readers",
    "storage.lines": "readers.lines",
    "values": "core.values",
}
# Single names of such modules that went elsewhere, or are now called otherwise.
RENAMED: dict[str, str] = {}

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
