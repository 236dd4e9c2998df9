"""Computes a few kept rows again, to see that they depend on nothing but their own inputs."""

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.tables import printable
from fuel_stream.core.tensors import is_tensor, with_arrays
from fuel_stream.core.values import (
    Array,
    Item,
    is_object_array,
    is_python,
    is_sparse,
    object_array,
    stack,
)
from fuel_stream.preprocess.comparison import is_same
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.partial_run import MustRebuild, PartialRun
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.streams.stage import watch_of
from fuel_stream.watching.accesses import Accesses

_MOST_PARTS = 4
# The inputs that are read of each part. More are needed only if a filter drops the first.
_INPUTS = (1, 8, 64, 512, None)
_LIKE_PYTHONS = (np.bool_, np.int64, np.float64)


class Form(NamedTuple):
    """How the pipeline gives one source, which a store does not wholly keep."""

    # Whether examples are Python's numbers and lists, which a store gives back as NumPy's.
    is_python: bool
    # Makes a batch of examples.
    join: Callable[[Sequence[Any]], Any]


def spot_check(job: Job, plan: SplitPlan) -> list[Form]:
    """Compare the first rows of a few kept parts with the stored ones. Give each source's form."""
    kept = np.flatnonzero(plan.sizes)
    # No two are neighbours, so that each is in another batch than it was.
    count = min(_MOST_PARTS, (len(kept) + 1) // 2)
    checked = kept[np.linspace(len(kept) - 1, 0, count).astype(np.int64)[::-1]]
    # One that is alone may have been alone before.
    company = plan.computed[: int(count == 1 and plan.chain.has_batches)]
    # Starting workers would take longer than these few rows do.
    job = replace(job, workers=0)
    # A function that sets a value once must meet the example that a rebuild begins with.
    sets = any("sets" in watch.findings for watch in filter(None, map(watch_of, plan.chain.later)))
    if sets and not is_same(_first_slot(job, plan), _first_slot(job, plan)):
        raise MustRebuild("a function treats its first example otherwise than the rest")
    numbers, accesses = np.union1d(checked, company), Accesses()
    for most in _INPUTS:
        run = PartialRun(job, plan.chain, numbers, most)
        with accesses.recording(), contextlib.closing(run):
            slots = list(run.slots)
        if found := [(part, row) for part, row in slots if part in checked and row is not None]:
            break
    if not found or any(plan.chain.parts.find(each.where) in checked for each in run.failures):
        raise MustRebuild("a kept row does not come out when it is computed again")
    for access in accesses.take():
        # The dataset's files count only for their own rows, so an edit of this one would be missed.
        if plan.chain.parts.find(printable(access.path)) not in (None, *numbers):
            raise MustRebuild(f"a function reads {access.path} for another file's rows")
    for part in checked.tolist():
        _compare(plan, part, [row for own, row in found if own == part])
    assert run.first_item is not None
    batch = run.first_item if plan.chain.is_batched else [[value] for value in found[0][1]]
    joins = [_join_for(value, plan.holds_objects(n)) for n, value in enumerate(batch)]
    if any(map(_may_have_been_stacked, batch)):
        joins = _joins_by_one_example(job, plan, np.array([found[0][0]]), most, joins)
    for n, join in enumerate(joins):
        if run.stacks_python(n) and (join is stack or _stores_pythons(plan, n)):
            joins[n] = stack_python
    return [Form(_is_python(value), join) for value, join in zip(found[0][1], joins, strict=True)]


def _first_slot(job: Job, plan: SplitPlan) -> Any:
    with contextlib.closing(PartialRun(job, plan.chain, np.arange(len(plan.sizes)), 1)) as run:
        return next(run.slots, None)


def _compare(plan: SplitPlan, part: int, rows: list[Item]) -> None:
    start, size = int(plan.starts[part]), int(plan.sizes[part])
    stored = plan.stored_rows(range(start, start + min(size, len(rows))))
    for number, row in enumerate(rows):
        if number >= size or not is_same(row, stored[number]):
            raise MustRebuild(
                f"row {start + number} comes out differently when it is computed again, so a "
                "function depends on its batch, on earlier rows or on something unseen"
            )


def _is_python(value: Any) -> bool:
    return type(value) in (bool, int, float, complex, list, tuple) and is_python(value)


def _stores_pythons(plan: SplitPlan, source: int) -> bool:
    """Tell Python's numbers by the stored rows, since those computed again may all be None."""
    if not plan.holds_objects(source):
        return False
    rows = range(min(plan.rows_at_once, int((plan.starts + plan.sizes).max())))
    values = [row[source] for row in plan.stored_rows(rows) if row[source] is not None]
    return bool(values) and all(map(_is_python, values))


def _join_for(batch: Any, holds_objects: bool) -> Callable[[Sequence[Any]], Any]:
    if type(batch) in (list, tuple):
        return type(batch)
    if is_object_array(batch) and batch.ndim == 1:
        return object_array
    if is_tensor(batch):
        return _stack_tensors if holds_objects else _stack_as_arrays
    if holds_objects and not isinstance(batch, np.ndarray) and not is_sparse(batch):
        raise MustRebuild(f"a batch that is a {type(batch).__name__} cannot be made of its rows")
    return stack


def stack_python(examples: Sequence[Any]) -> Any:
    """Stack what were Python's numbers, and give them back as such if they do not fit together."""
    if not is_object_array(batch := stack(examples)):
        return batch
    return object_array([e.item() if type(e) in _LIKE_PYTHONS else e for e in batch])


def _stack_tensors(examples: Sequence[Any]) -> Any:
    return sys.modules["torch"].stack([example.detach().cpu() for example in examples])


def _stack_as_arrays(examples: Sequence[Any]) -> Any:
    return stack(with_arrays(list(examples)))


def _may_have_been_stacked(batch: Any) -> bool:
    return is_object_array(batch) and not isinstance(batch[0], str | bytes | Mapping)


def _joins_by_one_example(
    job: Job, plan: SplitPlan, parts: Array, most: int | None, joins: list[Any]
) -> list[Any]:
    """Tell object arrays that are so by intent from those whose examples happen to differ."""
    with contextlib.closing(PartialRun(job, plan.chain, parts, most, size=1)) as run:
        next(run.slots, None)
    pairs = zip(joins, run.first_item or [object_array([])] * len(joins), strict=True)
    return [stack if j is object_array and not is_object_array(v) else j for j, v in pairs]
