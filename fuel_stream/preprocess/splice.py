"""The stream that an update saves: a rebuild's items, of kept rows and newly computed ones."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import Spec
from fuel_stream.core.values import Item
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.partial_run import PartialRun, Slot
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.preprocess.spot_check import Form, spot_check, stack_python
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.origins import Origin, RowOrigins
from fuel_stream.streams.stage import Kind, Stage


class SplicedStream(AbstractDataStream):
    """One epoch of a chain's items, computing only the parts that a plan does not keep.

    The key of an example's origin is the number of its part. A seek computes its part again.
    """

    stage_kind = Kind.SPLIT

    def __init__(self, job: Job, plan: SplitPlan, spec: Spec) -> None:
        super().__init__()
        self.sources, self.produces_examples = tuple(spec), not plan.chain.is_batched
        self._job, self._plan, self._chain, self._spec = job, plan, plan.chain, spec
        self._forms: list[Form] = []
        self._run: PartialRun | None = None
        self._slots: Iterator[Slot] | None = None
        self._parts_of_item: list[int] = []
        # The present part, the slots that have been taken of it, and those of all parts.
        self._part = self._taken = self._total = 0
        self._earlier_failures: list[Skipped] = []
        # The sources whose type is open, and so would be laid out otherwise as NumPy's numbers.
        self._to_python: list[int] = []

    def get_data(self, request: Any = None) -> Item:
        slots = self._slots = self._slots or self._start()
        while True:
            self._parts_of_item, examples, before = [], [], self._total
            for part, example in itertools.islice(slots, self._next_size()):
                self._taken = self._taken + 1 if part == self._part else 1
                self._part, self._total = part, self._total + 1
                if example is not None:
                    self._parts_of_item.append(part)
                    examples.append(example)
            if examples:
                break
            if self._total == before:
                raise StopIteration
        if not self._chain.is_batched:
            return examples[0]
        columns = zip(self._forms, zip(*examples, strict=True), strict=True)
        return tuple([form.join(values) for form, values in columns])

    def stacks_python(self, number: int) -> bool:
        """Answer for a source as the chain's last `Batch` would."""
        return any(form.join is stack_python for form in self._forms[number : number + 1])

    def _next_size(self) -> int:
        if not self._chain.is_batched:
            return 1
        if (ends := self._chain.batch_ends) is None:
            return self._chain.batch_size or 1
        later = ends[ends.searchsorted(self._total, "right") :]
        return int(later[0]) - self._total if len(later) else 1

    def _start(self) -> Iterator[Slot]:
        plan, first = self._plan, self._part
        self._forms = spot_check(self._job, plan)
        self._to_python = [
            number
            for number, (form, spec) in enumerate(
                zip(self._forms, self._spec.values(), strict=True)
            )
            if form.is_python
            and not isinstance(spec.dtype, np.dtype)
            and not plan.holds_objects(number)
        ]
        self._run = PartialRun(self._job, self._chain, plan.computed[plan.computed >= first])
        return itertools.islice(self._merged(self._run, first), self._taken, None)

    def _merged(self, run: PartialRun, first: int) -> Iterator[Slot]:
        for slot in run.slots:
            if slot[0] >= first:
                yield from self._kept(first, slot[0])
                first = slot[0] + 1
            yield slot
        yield from self._kept(first, len(self._plan.sizes))

    def _kept(self, first: int, stop: int) -> Iterator[Slot]:
        """Give the stored rows of some parts, reading neighbouring ones together."""
        plan = self._plan
        numbers = first + np.flatnonzero(plan.sizes[first:stop])
        starts, sizes = plan.starts[numbers], plan.sizes[numbers]
        cuts = np.flatnonzero(starts[1:] != (starts + sizes)[:-1]) + 1
        for low, high in itertools.pairwise(
            [0, *cuts.tolist(), len(numbers)] if len(numbers) else []
        ):
            ends, step = starts[low:high] + sizes[low:high], plan.rows_at_once
            for start in range(starts[low], ends[-1], step):
                rows = range(start, min(start + step, int(ends[-1])))
                parts = numbers[low + ends.searchsorted(rows, "right")].tolist()
                examples = plan.stored_rows(rows)
                yield from zip(
                    parts,
                    map(self._as_computed, examples) if self._to_python else examples,
                    strict=True,
                )

    def _as_computed(self, example: Item) -> Item:
        values = list(example)
        for number in self._to_python:
            values[number] = values[number].tolist()
        return tuple(values)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return RowOrigins(self._chain.root.dataset, self._parts_of_item)

    def stage_skips(self) -> list[Skipped]:
        return self._earlier_failures + ([] if self._run is None else self._run.failures)

    def stage_inputs(self) -> Sequence[Stage]:
        return []

    def get_stage_state(self) -> Any:
        place = [self._part, self._taken, self._total]
        return {"place": place, "skipped": list(map(list, self.stage_skips()))}

    def set_stage_state(self, state: Any) -> None:
        self.close()
        self._part, self._taken, self._total = state["place"]
        failures, find = [Skipped(*each) for each in state["skipped"]], self._chain.parts.find
        self._earlier_failures = [each for each in failures if (find(each.where) or 0) < self._part]

    def close(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = self._slots = None
