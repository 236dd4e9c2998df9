"""Where a chain's time goes. A copy of the chain is timed, so the chain itself pays nothing."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fuel_stream.core.declarations import is_own_hook
from fuel_stream.core.tables import Rows, html_table, printable, text_table
from fuel_stream.core.values import batch_length, bytes_in, whole_number
from fuel_stream.samplers.rows import RowSampler
from fuel_stream.streams import placement
from fuel_stream.streams.cloning import dataset_of
from fuel_stream.streams.delegation import ReadAheadStage
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.peeking import peeking
from fuel_stream.streams.stage import Kind, Stage, stages

# Below this, a stage's time for an example goes to Python's calls rather than to the data.
_OVERHEAD_SECONDS = 50e-6


@dataclass(frozen=True)
class StageTime:
    """What one stage did while it was timed.

    Attributes
    ----------
    stage : str
        Its name.
    seconds : float
        Its own time, without that of the stages before it.
    examples, bytes : int
        What it gave out in that time. The bytes are an estimate for anything but arrays.
    share : float
        Its part of an epoch's time. It leaves out work on items that a buffer still held.
    """

    stage: str
    seconds: float
    examples: int
    bytes: int
    share: float = 0.0

    @property
    def rate(self) -> float:
        """The examples a second that the stage would give if its input took no time."""
        return self.examples / self.seconds if self.seconds else float("inf")


class Profile(list[StageTime]):
    """A `StageTime` for each stage, upstream first. It shows as a table.

    Attributes
    ----------
    advice : str
        A sentence on the slowest stage, with what may speed it up.
    """

    advice = ""

    def _cells(self) -> Rows:
        return [("stage", "seconds", "share", "examples/s", "bytes/example")] + [
            (
                row.stage,
                f"{row.seconds:.4f}",
                f"{row.share:.0%}",
                f"{row.rate:,.0f}" if row.examples and row.seconds else "",
                f"{row.bytes / row.examples:,.0f}" if row.examples else "",
            )
            for row in self
        ]

    def __repr__(self) -> str:
        return f"{text_table(self._cells())}\n{printable(self.advice)}"

    def _repr_html_(self) -> str:
        return html_table(self._cells(), self.advice)


class _Timer:
    """Times the methods of a stage's clone, less the time of the timed calls that they make."""

    def __init__(self, stage: Stage, clone: Any, calls: list[list[Any]]) -> None:
        self.stage, self.clone = stage, clone
        # The calls under way in the whole chain: each one's timer, and the time of those within.
        self._calls = calls
        self._seconds, self._examples, self._bytes = 0.0, 0, 0
        clone.get_data = self._timed(clone.get_data, clone.stage_is_batched)
        if clone.is_rowwise and not clone.stage_is_batched:
            # A later Batch runs it on many examples at once.
            clone.transform_batch = self._timed(clone.transform_batch, True)
        if not is_own_hook(type(clone).get_epoch_iterator):
            clone.get_epoch_iterator = partial(self._epoch, clone.get_epoch_iterator)

    def _epoch(self, start: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any) -> Any:
        items = start(*args, **kwargs)
        if isinstance(items, DataIterator) and items.data_stream is self.clone:
            return items
        return iter(self._timed(iter(items).__next__, self.clone.stage_is_batched), object())

    def _timed(self, method: Callable[..., Any], gives_batches: bool) -> Callable[..., Any]:
        timer, calls = self, self._calls

        # Files that are read count for the `self` of each get_data on the stack. A function may
        # load one only once, so it must count for the stage that will be saved.
        def get_data(self: Stage, *args: Any, **kwargs: Any) -> Any:
            if calls and calls[-1][0] is timer:
                return method(*args, **kwargs)
            calls.append([timer, 0.0])
            item, began = None, time.perf_counter()
            try:
                item = method(*args, **kwargs)
                return item
            finally:
                timer._seconds += time.perf_counter() - began - calls.pop()[1]
                if item is not None:
                    is_block = bool(args) and isinstance(args[0], range | np.ndarray)
                    timer._count(item, gives_batches or is_block)
                if calls:
                    calls[-1][1] += time.perf_counter() - began

        return partial(get_data, self.stage)

    def _count(self, item: Any, is_batch: bool) -> None:
        examples = 1
        # A function of batches may give anything, such as their mean.
        with contextlib.suppress(TypeError, LookupError):
            examples = batch_length(item[0]) if is_batch else 1
        self._examples += examples
        self._bytes += bytes_in(item)

    def take(self) -> StageTime:
        """Give the figures so far, and start again."""
        row = StageTime(self.stage.stage_title, self._seconds, self._examples, self._bytes)
        self._seconds, self._examples, self._bytes = 0.0, 0, 0
        return row


def profile(stream: Stage, items: int) -> Profile:
    items, chain = whole_number(items, "items"), stages(stream)
    stream.stage_prepare()
    with peeking(stream) as clones:
        calls: list[list[Any]] = []
        timed = [stage for stage in chain if stage.stage_kind is not Kind.PASS_THROUGH]
        timers = [_Timer(stage, clones[id(stage)], calls) for stage in timed]
        epoch = start_epoch(clones[id(stream)])
        # The first item pays for imports, so it counts only for a stage that has no later work.
        next(epoch, None)
        first = [timer.take() for timer in timers]
        for _ in itertools.islice(epoch, items):
            pass
        later = [timer.take() for timer in timers]
    rows = [row if row.examples else early for early, row in zip(first, later, strict=True)]
    result = Profile(_with_shares([timer.clone for timer in timers], rows))
    stage, row = max(zip(timed, result, strict=True), key=lambda pair: pair[1].share)
    remedy = _remedy(stream, stage, row)
    result.advice = f"{row.stage} takes {row.share:.0%} of the time: {remedy}."
    return result


def _with_shares(chain: Sequence[Stage], rows: Sequence[StageTime]) -> list[StageTime]:
    examples = {id(stage): row.examples for stage, row in zip(chain, rows, strict=True)}
    # The part of each stage's work that has reached the end of the chain.
    used = dict.fromkeys(examples, 1.0)
    for stage in reversed(chain):
        inputs = [id(upstream) for upstream in stage.stage_inputs()]
        if len(inputs) == 1 and stage.stage_kind in (Kind.BUFFER, Kind.SPLIT):
            used[id(stage)] *= min(1.0, examples[id(stage)] / (examples[inputs[0]] or 1))
        used.update(dict.fromkeys(inputs, used[id(stage)]))
    costs = [row.seconds * used[id(stage)] for stage, row in zip(chain, rows, strict=True)]
    total = sum(costs) or 1.0
    return [replace(row, share=cost / total) for row, cost in zip(rows, costs, strict=True)]


def _remedy(stream: Stage, stage: Any, row: StageTime) -> str:
    dataset, chain = dataset_of(stage), stages(stage)
    is_blocked = dataset is not None and (dataset.stored_block_rows or 1) > 1
    is_overhead = is_blocked or row.seconds < _OVERHEAD_SECONDS * row.examples
    if stage.stage_kind is Kind.BATCH or (is_overhead and not stage.stage_is_batched):
        if chain[0].iteration_scheme is not None:
            return "it handles one example at a time, so use dataset.stream(batch_size)"
        if dataset is None and stage.stage_kind is not Kind.BATCH:
            return "it handles one example at a time, so put Batch before it"
        return "the data comes one example at a time, so save it with preprocess_dataset"
    sampler = getattr(stage.iteration_scheme, "sampler", stage.iteration_scheme)
    if is_blocked and isinstance(sampler, RowSampler) and sampler.shuffle:
        return (
            'it reads scattered rows, so use shuffle="chunks" if the data is compressed, remote '
            "or larger than memory"
        )
    is_fixed = not any(each.stage_seed is not None or _draws(each) for each in chain)
    saving = ", or compute it once with preprocess_dataset" if is_fixed else ""
    if dataset is not None and stage.iteration_scheme is not None:
        saving = ""  # A store would be read in the same way.
    owners = [each for each in stages(stream) if isinstance(each, ReadAheadStage)]
    places = [owner.placements().get(id(stage), "in this process") for owner in owners]
    if not all(place.startswith("in this process") for place in places):
        return f"it already runs outside this thread, so give Parallel more workers{saving}"
    if reason := placement.why_kept(stage):
        if stage.carried_state().outside and not stage.carried_state().remembers:
            return f"workers cannot take it, as {reason}. {placement.advice_on_generators(stage)}"
        return f"workers cannot take it, as {reason}, so read ahead with Prefetch{saving}"
    return f"spread it over workers with Parallel{saving}"


def _draws(stage: Stage) -> bool:
    carried = stage.carried_state()
    return bool(carried.generators or carried.outside)
