"""Copies of stages, which can be read without moving the stages themselves."""

import contextlib
import copy
import random
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from fuel_stream.core.declarations import epoch_state_names
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Kind, Stage, stages


def unstarted(stage: Stage) -> Any:
    """Copy a stage, without its place in an epoch."""
    twin: Any = copy.copy(stage)
    for name in epoch_state_names(type(stage)):
        # State with no default is set by the constructor, or when an epoch starts.
        if hasattr(type(stage), name) or name == "child_epoch_iterator":
            vars(twin).pop(name, None)
    return twin


def dataset_of(stage: Stage) -> Any:
    """Give the dataset that a `DataStream` reads, and None for any other stage."""
    return vars(stage).get("dataset") if "data_state" in vars(stage) else None


@contextlib.contextmanager
def cloned(stream: Stage) -> Iterator[dict[int, Any]]:
    """Give each stage's clone, by the stage's id. Stages that only read ahead are left out.

    Data and functions are shared, and so are the variables and generators that functions reach.
    """
    # As `copy.deepcopy` keeps it, so that what refers to a stage comes to refer to its clone.
    memo: dict[int, Any] = {id(random): random, id(np.random): np.random}
    with contextlib.ExitStack() as opened:
        for stage in stages(stream):
            if stage.stage_kind is Kind.PASS_THROUGH:
                memo[id(stage)] = memo[id(stage.stage_inputs()[0])]
                continue
            clone = memo[id(stage)] = unstarted(stage)
            if (dataset := dataset_of(stage)) is not None:
                memo[id(dataset)] = _own_dataset(stage, dataset)
                clone.data_state = None
            vars(clone).update({n: _own(stage, n, v, memo) for n, v in vars(clone).items()})
            if dataset is not None:
                clone.data_state = clone.dataset.open()
                opened.callback(clone.close)
        yield memo


def _own_dataset(stage: Stage, dataset: Any) -> Any:
    if stage.iteration_scheme is None:
        if hasattr(dataset, "_peeking_copy") and (twin := dataset._peeking_copy()) is not None:
            return twin
        for value in vars(dataset).values():
            parts = value.values() if isinstance(value, dict) else [value]
            if any(isinstance(part, Iterator) for part in parts):
                raise _one_shot(stage)
    return dataset if dataset.stateless else copy.copy(dataset)


def _one_shot(stage: Stage) -> ValueError:
    return ValueError(
        f"{stage.stage_title} reads a one-shot iterator, whose items would be lost by a look at "
        "them. Give IterableDataset a generator of them, or a list."
    )


def _is_link(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first.__self__ if type(first) is MethodType else first, Stage)


def _own(stage: Stage, name: str, value: Any, memo: dict[int, Any]) -> Any:
    """Give the clone's value for one attribute."""
    if _is_link(value) or name in ("iteration_scheme", "dataset"):
        return _copied(value, memo)
    if isinstance(value, DataIterator):
        return None
    if name in epoch_state_names(type(stage)):
        return copy.copy(value)
    if stage.stateless:
        return value
    own = _copied(value, memo)
    if own is value and isinstance(value, Iterator):
        raise _one_shot(stage)
    return own


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    try:
        # A copy that fails half way must leave none of its parts in the memo.
        trial = dict(memo)
        result = copy.deepcopy(value, trial)
    except Exception:  # Such as a lock or a connection.
        return value
    memo.update(trial)
    return result
