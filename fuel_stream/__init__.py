"""Turn files into training data once, keep it current, and read it at memory-map speed."""

import importlib
from typing import TYPE_CHECKING, Any

from fuel_stream.config_parser import config
from fuel_stream.core import compat as _compat  # noqa: F401
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.version import VERSION as _VERSION

if TYPE_CHECKING:
    from fuel_stream.datasets import PreprocessedDataset
    from fuel_stream.preprocess import preprocess_dataset
    from fuel_stream.preprocess.preshuffle import preshuffle

__version__ = _VERSION

__all__ = ["PreprocessedDataset", "SourceSpec", "config", "preprocess_dataset", "preshuffle"]

# Loaded on first use: a worker process, for one, never needs the code that saves.
_HOMES = {
    "PreprocessedDataset": "datasets",
    "preprocess_dataset": "preprocess",
    "preshuffle": "preprocess",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
