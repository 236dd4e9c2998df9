"""Which stages run nothing but this library's code.

Those may run on any thread, and never refill a buffer that they have handed out.
"""

import itertools
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.rows import MemoryRows, Rows
from fuel_stream.core.values import is_sparse
from fuel_stream.streams.delegation import ErrorHandler
from fuel_stream.streams.source import DataSource
from fuel_stream.streams.stage import Kind, Stage, stages

_PLAIN = (int, float, complex, str, bytes, type(None), range, slice, PurePath, np.generic, np.dtype)
# A container that is longer holds data, which is taken to be like its start.
_PARTS_CHECKED = 64
_MOST_LEVELS = 12


def _parts(value: Any) -> list[Any] | None:
    """List what a value holds that might be the user's code; None if it might itself be."""
    kind: type = type(value)
    if kind in (np.ndarray, np.memmap) or is_sparse(value):
        return []
    if kind.__module__.startswith("numpy.random") or any(value is cls for cls in (str, bytes)):
        return []
    if not (is_own_code(kind) or kind.__module__ in ("builtins", "collections")):
        return None
    if isinstance(value, list | tuple | set | frozenset | Mapping):
        held = value.values() if isinstance(value, Mapping) else value
        return list(itertools.islice(held, _PARTS_CHECKED))
    # Reading an error handler ahead would report failures that its consumer has not reached.
    if not is_own_code(kind) or isinstance(value, ErrorHandler):
        return None
    if isinstance(value, MemoryRows):
        return [value.native]
    if isinstance(value, Rows):  # Describing one may open its file.
        return [part for part in vars(value).values() if isinstance(part, Rows | DataSource)]
    from fuel_stream.fingerprint.hooks import InputFile, NoPublicDescription, described

    try:
        values = () if kind is InputFile else described(value).values()
    except NoPublicDescription:
        return None
    return [part for part in values if not isinstance(part, Stage)]


def _runs_only_our_code(value: Any, levels: int) -> bool:
    parts = _parts(value) if levels else None
    return parts is not None and all(
        isinstance(part, _PLAIN) or _runs_only_our_code(part, levels - 1) for part in parts
    )


def is_built_in(stage: Stage) -> bool:
    """Tell a stage of ours that holds no function, dataset, scheme or object of the user's."""
    return _runs_only_our_code(stage, _MOST_LEVELS)


def may_refill(stage: Stage) -> bool:
    """Tell a stage that might hand out one buffer again and again, with new contents each time."""
    if is_own_code(type(stage)):
        if not stage.stage_inputs() and "dataset" in vars(stage):
            return not vars(stage)["dataset"].stateless
        if stage.stage_kind in (Kind.FILTER, Kind.PASS_THROUGH):
            return False
    return not is_built_in(stage)


def is_all_built_in(stream: Stage) -> bool:
    return all(map(is_built_in, stages(stream)))
