"""Computes a few kept rows again, to see that they depend on nothing but their own inputs."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.tables import printable
from fuel_stream.core.tensors import is_tensor, with_arrays
from fuel_stream.core.values import (
    Array,
    Item,
    as_array,
    is_object_array,
    is_python,
    is_sparse,
    leaf_types,
    object_array,
    stack,
)
from fuel_stream.preprocess.comparison import is_same
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.partial_run import MustRebuild, PartialRun
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.storage.writing.rows import Join
from fuel_stream.streams.stage import watch_of
from fuel_stream.watching.accesses import Accesses

_MOST_PARTS = 4
# The inputs that are read of each part. More are needed only if a filter drops the first.
_INPUTS = (1, 8, 64, 512, None)


class Forms(NamedTuple):
    """How the pipeline gives its sources, which a store does not wholly keep."""

    # Those that are Python's numbers and lists, which a store gives back as NumPy's.
    python: list[str]
    # Those that it would not give back as they were, if they had to become nested values.
    lossy: list[str]
    # What makes each source's batches, if a function does.
    joins: dict[str, Join]


def spot_check(job: Job, plan: SplitPlan) -> Forms:
    """Compare the first rows of a few kept parts with the stored ones."""
    kept, chain = np.flatnonzero(plan.sizes), plan.chain
    # No two are neighbours, so that each is in another batch than it was.
    count = min(_MOST_PARTS, (len(kept) + 1) // 2)
    checked = kept[np.linspace(len(kept) - 1, 0, count).astype(np.int64)[::-1]]
    # Add a second file, so that a single checked row lands in a different batch.
    company = np.append(plan.computed, kept)[: int(count == 1 and chain.has_functions_of_batches)]
    # Starting workers would take longer than these few rows do.
    job = replace(job, workers=0)
    # A function that sets a value once must meet the example that a rebuild begins with.
    sets = any("sets" in watch.findings for watch in filter(None, map(watch_of, chain.later)))
    if sets and not is_same(_first_example(job, plan), _first_example(job, plan)):
        raise MustRebuild("a function treats its first example otherwise than the rest")
    numbers = np.union1d(checked, company)
    # A function that sorts its batch may leave the rows in place in one order, but not in both.
    if chain.has_functions_of_batches and len(numbers) > 1:
        _recompute(job, plan, numbers[::-1], checked)
    run, found = _recompute(job, plan, numbers, checked)
    joins = []
    if (batch := run.first_batch) is not None:
        joins = [_join_for(value, plan.holds_objects(n)) for n, value in enumerate(batch)]
        if any(map(_may_have_been_stacked, batch)):
            joins = _joins_by_one_example(job, plan, np.array([found[0][0]]), run.most, joins)
    columns = dict(zip(plan.sources, zip(*(row for _, row in found), strict=True), strict=True))
    if plan.counts.dropped and chain.ends_with_batch:
        for name, values in columns.items():
            if int in leaf_types(list(filter(_is_python, values))):
                _check_ints(plan, name)
    return Forms(
        [name for name, values in columns.items() if any(map(_is_python, values))],
        [name for name, values in columns.items() if any(map(_is_lossy, values))],
        dict(zip(plan.sources, joins, strict=False)),
    )


def _recompute(
    job: Job, plan: SplitPlan, numbers: Array, checked: Array
) -> tuple[PartialRun, list[tuple[int, Item]]]:
    """Run the start of some parts, and compare the `checked` ones. Return their rows, by part."""
    chain, accesses = plan.chain, Accesses()
    for most in _INPUTS:
        run = PartialRun(job, chain, numbers, most)
        with accesses.recording():
            found = [(part, row) for part, row in run.examples() if part in checked]
        if found:
            break
    if not found or any(chain.parts.find(each.where) in checked for each in run.failures):
        raise MustRebuild("a kept row does not come out when it is computed again")
    for access in accesses.take():
        # The dataset's files count only for their own rows, so an edit of this one would be missed.
        if chain.parts.find(printable(access.path)) not in (None, *numbers):
            raise MustRebuild(f"a function reads {access.path} for another file's rows")
    for part in checked.tolist():
        _compare(plan, part, [row for own, row in found if own == part])
    return run, found


def _check_ints(plan: SplitPlan, source: str) -> None:
    """Rebuild if a source's only kept floats may be ints that shared a batch with a dropped one."""
    has_floats = False
    for values in plan.kept_values(source):
        for value in values.tolist() if values.dtype == object else [values]:
            array = as_array(value) if type(value) is not int else None
            if array is not None and array.dtype.kind == "f" and array.size:
                if (array != array.round()).any():
                    return
                has_floats = True
    if has_floats:
        raise MustRebuild(f"the floats that are left in source {source!r} may have been ints")


def _first_example(job: Job, plan: SplitPlan) -> Any:
    run = PartialRun(job, plan.chain, np.arange(len(plan.sizes)), 1)
    with contextlib.closing(run.chunks()) as chunks:
        return next((chunk.items()[0] for chunk in chunks if chunk.rows), None)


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


def _is_lossy(value: Any) -> bool:
    """Check for a sequence that an array would change. A list of floats may have held ints."""
    if type(value) is list:
        return any(type(each) not in (int, bool, list) or _is_lossy(each) for each in value)
    return type(value) is tuple


def _join_for(batch: Any, holds_objects: bool) -> Join:
    if type(batch) in (list, tuple):
        return type(batch)
    if is_object_array(batch) and batch.ndim == 1:
        return object_array
    if is_tensor(batch):
        return _stack_tensors if holds_objects else _stack_as_arrays
    if holds_objects and not isinstance(batch, np.ndarray) and not is_sparse(batch):
        raise MustRebuild(f"a batch that is a {type(batch).__name__} cannot be made of its rows")
    return stack


def _stack_tensors(examples: Sequence[Any]) -> Any:
    return sys.modules["torch"].stack([example.detach().cpu() for example in examples])


def _stack_as_arrays(examples: Sequence[Any]) -> Any:
    return stack(with_arrays(list(examples)))


def _may_have_been_stacked(batch: Any) -> bool:
    return is_object_array(batch) and not isinstance(batch[0], str | bytes | Mapping)


def _joins_by_one_example(
    job: Job, plan: SplitPlan, parts: Array, most: int | None, joins: list[Any]
) -> list[Any]:
    """Run a batch of one, to see which sources are always object arrays and not just ragged."""
    run = PartialRun(job, plan.chain, parts, most, size=1)
    with contextlib.closing(run.examples()) as examples:
        next(examples, None)
    pairs = zip(joins, run.first_batch or [object_array([])] * len(joins), strict=True)
    return [stack if j is object_array and not is_object_array(v) else j for j, v in pairs]
