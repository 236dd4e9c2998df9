"""Data streams: a dataset and an iteration scheme, read one epoch at a time."""

import importlib
from typing import Any

from fuel_stream.streams.base import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator as DataIterator
from fuel_stream.streams.reading import DataStream

__all__ = ["AbstractDataStream", "DataStream"]


def __getattr__(name: str) -> Any:
    # Fuel defines the client here. It builds on this module, so it loads only when asked for.
    if name == "ServerDataStream":
        return importlib.import_module("fuel_stream.server").ServerDataStream
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
