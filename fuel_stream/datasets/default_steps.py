"""The `default_transformers` of a dataset that is made of others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import as_tuple
from fuel_stream.datasets.base import Dataset
from fuel_stream.transformers.sourcewise import SourcewiseTransformer

_REMEDY = "Assign default_transformers to the dataset that joins them."


def agreed_steps(datasets: Sequence[Dataset]) -> Any:
    """Give the steps for rows that may come from any of the datasets."""
    steps = datasets[0].default_transformers
    for number, dataset in enumerate(datasets):
        if not _are_equal(dataset.default_transformers, steps):
            raise ValueError(
                f"Datasets 0 and {number} have different default_transformers. {_REMEDY}"
            )
    return steps


def merged_steps(datasets: Sequence[Dataset], sources: Sequence[str]) -> Any:
    """Give the steps of datasets that lie side by side, each kept to its own dataset's sources."""
    steps = []
    for number, dataset in enumerate(datasets):
        given = [name for name in dataset.sources if name in sources]
        for step, args, kwargs in dataset.default_transformers if given else ():
            if not (isinstance(step, type) and issubclass(step, SourcewiseTransformer)):
                raise ValueError(
                    f"Dataset {number} has {step!r} among its default_transformers, which would "
                    f"get the other datasets' sources too. {_REMEDY}"
                )
            wanted = as_tuple(kwargs.get("which_sources") or given)
            if own := tuple(name for name in wanted if name in given):
                steps.append((step, args, {**kwargs, "which_sources": own}))
    return tuple(steps)


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_are_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return first is second or np.array_equal(first, second)
