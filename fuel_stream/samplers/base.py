"""What all samplers have in common: seeded epochs, and requests that can be restored."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.declarations import EpochState, open_hook, safe_default
from fuel_stream.core.randomness import SCHEME_STAGE, keyed_rng, resolve_seed
from fuel_stream.core.values import Array, ceil_div, whole_number
from fuel_stream.samplers.loads import BatchPlan, LoadRequest, batches_of, loads_of
from fuel_stream.samplers.plans import BatchBounds, Plan, RankShare, UnevenSharesError
from fuel_stream.samplers.windows import check_rows_exist
from fuel_stream.schemes import Counts, IterationScheme, SeekableRequests

# The rows in a hint: enough to keep a disk busy, and to make hints rare.
_HINTED_ROWS = 2048


class Sampler(IterationScheme):
    """An iteration scheme that also says which rows to read at once.

    A subclass writes `sample`, and gets merged reads, checkpoints and ranks.

    Parameters
    ----------
    seed
        Fixes the generator of every epoch. None means ``config.default_seed``.

    Attributes
    ----------
    epoch : int
        The number of the epoch that is being sampled, from 0.
    """

    requests_examples = False
    seed: int | None = None
    epoch: EpochState[int] = 0

    can_seek = True
    _next_epoch: int = 0
    # The number of rows that a dataset must have, as far as is known before sampling.
    _rows_needed = 0
    # What ``dataset.stream`` has wrapped it in, by rank and world size.
    _wrappers: dict[tuple[int | None, int | None], Any]

    def __init__(self, seed: int | None = None) -> None:
        self.seed = resolve_seed(seed)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"seed": self.seed}

    @abstractmethod
    @open_hook
    def sample(self, rng: "np.random.Generator") -> Iterator[LoadRequest]:
        """Yield one epoch's requests.

        They must follow from `rng`, `epoch` and attributes that stay as they are: each rank,
        and a run that is restored, calls this method and needs the same answer.
        """

    def get_request_iterator(self) -> Iterator[Any]:
        self._next_epoch += 1
        return EpochRequests(self, self._next_epoch - 1)

    @property
    def sampler_name(self) -> str:
        return type(self).__name__

    def check_rows_exist(self, length: int | None, dataset: str) -> None:
        check_rows_exist(self.sampler_name, self._rows_needed, length, dataset)

    @property
    def reads_windows(self) -> bool:
        return True

    @safe_default
    def _plan(self, rng: "np.random.Generator") -> Plan:
        def loads() -> Iterator[LoadRequest]:
            # A generator turns a stray StopIteration into an error, so it cannot end the epoch.
            given = self.sample(rng)
            if not isinstance(given, Iterable):
                raise TypeError(
                    f"{self.sampler_name}.sample must yield requests, but gave {given!r:.80}."
                )
            yield from given

        return BatchPlan(batches_of(loads(), self.sampler_name))

    @safe_default
    def _share(self) -> RankShare:
        return RankShare()

    @safe_default
    def _counts_of(self, share: RankShare) -> Counts:
        return None, None

    @safe_default
    def _batch_options(self) -> dict[str, int]:
        """Give the attributes that only cut an epoch up, and so may change when it is restored.

        The sampler's plans have fields of the same names.
        """
        return {}

    def _first_order(self) -> int:
        """Give the epoch whose order this sampler's first epoch takes."""
        return 0

    def _note_finished(self, epochs: int) -> None:
        """Record that this many epochs have been read to their end."""

    def stated_counts(self) -> Counts:
        return self._counts_of(self._share())

    def get_epoch_state(self) -> int:
        return self._next_epoch

    def set_epoch_state(self, state: int) -> None:
        self._next_epoch = state


class EvenSampler(Sampler):
    """A sampler that puts a known number of rows in order, to be cut into batches of one size."""

    def __init__(
        self, total: int, batch_size: int | None, drop_last: bool, seed: int | None
    ) -> None:
        super().__init__(seed)
        self._total, self.drop_last = total, bool(drop_last)
        self.batch_size = None if batch_size is None else whole_number(batch_size, "batch_size")
        self.requests_examples = batch_size is None

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            "examples": self._total,
            "batch_size": self.batch_size,
            "drop_last": self.drop_last,
        }

    @abstractmethod
    def _arrange(self, rng: "np.random.Generator") -> Plan:
        """Put one epoch's rows in order."""

    def sample(self, rng: "np.random.Generator") -> Iterator[LoadRequest]:
        return loads_of(self._arrange(rng).requests(RankShare(drop_last=self.drop_last), 0))

    def _plan(self, rng: "np.random.Generator") -> Plan:
        return self._arrange(rng)

    def _share(self) -> RankShare:
        return RankShare(drop_last=self.drop_last)

    def _batch_options(self) -> dict[str, int]:
        return {} if self.batch_size is None else {"batch_size": self.batch_size}

    def _counts_of(self, share: RankShare) -> Counts:
        batching = BatchBounds(self._total, self.batch_size, share)
        return batching.used, None if self.batch_size is None else batching.steps


class EpochRequests(SeekableRequests):
    """One rank's requests in one epoch. Its position can be restored on any rank."""

    # The checksum of the plan, once the epoch has begun.
    checksum: int | None = None
    # Called with rows some steps before they are requested.
    prefetch: Callable[[Array], None] | None = None
    _scattered: tuple[Any, int] | None = None
    _range: range | None = None
    # The step at which to give the next hint, and the rows that have been hinted.
    _hint_step = _hinted = 0
    _last_step: int | None = None

    def __init__(self, sampler: Sampler, epoch: int) -> None:
        self.sampler, self.epoch, self.share = sampler, epoch, sampler._share()
        # [world size, steps taken, batch options] for each earlier run of this epoch that was cut
        # up in another way. Release 0.1 gave no options, as they could not change.
        self.earlier: list[list[Any]] = []
        self.step = 0
        self._source: Iterator[Any] | None = None

    def __next__(self) -> Any:
        try:
            request = next(self._source or self._start())
        except StopIteration:
            raise
        except BaseException:
            # A generator that has raised looks finished, so the next call makes a new one.
            self._source = None
            raise
        if self._scattered and self.step >= self._hint_step:
            self._hint(*self._scattered)
        self.step += 1
        # A loop that knows the length, or a zip, never asks for more.
        if self.step == self._last_step:
            self.sampler._note_finished(self.epoch + 1)
        return request

    def take(self, count: int) -> Sequence[Any]:
        if self._source is None:
            self._start()
        if self._range is None:
            return super().take(count)
        rows = self._range[self.step : self.step + count]
        self.step += len(rows)
        self._source = iter(self._range[self.step :])
        return rows

    def scattered_rows(self, step: int, count: int) -> Array:
        """Give the rows of so many full steps from one on; none unless they are shuffled."""
        rows, size = self._scattered or (np.zeros(0, np.int64), 1)
        return np.asarray(rows[step * size : (step + count) * size])

    def _hint(self, rows: Any, step_rows: int) -> None:
        """Name the rows of the next two groups of steps, so that one group is always under way."""
        steps = ceil_div(_HINTED_ROWS, step_rows)
        self._hint_step = self.step + steps
        start = max(self._hinted, self.step * step_rows)
        self._hinted = (self._hint_step + steps) * step_rows
        if self.prefetch is not None and start < len(rows):
            # A bad row raises its error later, when it is requested.
            with suppress(Exception):
                self.prefetch(np.asarray(rows[start : self._hinted]))

    def _start(self) -> Iterator[Any]:
        sampler = self.sampler
        sampler.epoch = self.epoch
        order = sampler._first_order() + self.epoch
        plan = sampler._plan(keyed_rng(resolve_seed(sampler.seed), SCHEME_STAGE, order))
        if self.checksum not in (None, plan.checksum):
            raise ValueError(
                f"{sampler.sampler_name} does not repeat epoch {self.epoch} as it was first "
                "sampled, so that epoch cannot be continued. Build the sampler as it was, and let "
                "sample() depend on nothing but its rng, self.epoch and attributes that do "
                "not change."
            )
        self.checksum = plan.checksum
        for world_size, steps, options in self._completed(self.earlier):
            share = replace(self.share, rank=0, world_size=world_size)
            plan = _with_options(plan, options).remaining(share, steps)
        plan = _with_options(plan, sampler._batch_options())
        try:
            self._source = plan.requests(self.share, self.step)
        except UnevenSharesError:
            if not self.earlier:
                raise
            # The usual advice, drop_last=True, would make the state that of another pipeline.
            raise UnevenSharesError(
                f"What the state leaves of epoch {self.epoch} cannot be shared so that "
                f"{self.share.world_size} ranks take equally many steps. Restore it with the "
                "number of ranks and the batch size that it had, or take it between epochs."
            ) from None
        self._scattered, self._hint_step, self._hinted = plan.scattered_rows(self.share), 0, 0
        self._range = plan.requests_as_range(self.share)
        examples, batches = sampler.stated_counts()
        self._last_step = examples if sampler.requests_examples else batches
        return self._source

    def _completed(self, runs: list[list[Any]]) -> list[list[Any]]:
        return [[*run, self.sampler._batch_options()][:3] for run in runs]

    def tell(self) -> dict[str, Any]:
        if self.checksum is None:
            self._start()
        runs = [*self.earlier, [self.share.world_size, self.step]]
        return {"mark": self.checksum, "steps": self._completed(runs)}

    def seek(self, where: dict[str, Any]) -> None:
        self.checksum = where["mark"]
        self.earlier, self.step = [run for run in self._completed(where["steps"]) if run[1]], 0
        present = [self.share.world_size, self.sampler._batch_options()]
        if self.earlier and self.earlier[-1][::2] == present:
            self.step = self.earlier.pop()[1]
        self._source = None
        self._start()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_source": None, "_scattered": None, "_range": None}


def _with_options(plan: Any, options: dict[str, int]) -> Plan:
    changed: Plan = replace(plan, **options) if options else plan
    return changed
