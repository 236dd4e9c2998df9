"""Sharing any sampler's epochs between the processes of a training job."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.values import whole_number
from fuel_stream.samplers.base import Sampler
from fuel_stream.samplers.loads import LoadRequest, loads_of
from fuel_stream.samplers.plans import Plan, RankShare
from fuel_stream.samplers.succession import Succession
from fuel_stream.schemes import Counts, IterationScheme

# A trainer's rank and world size. On one device it starts no process group and sets no variables.
trainers_job: ContextVar[Mapping[str, int] | None] = ContextVar("trainers_job", default=None)


class DistributedSampler(Sampler):
    """Give one rank its share of another sampler's epochs.

    All ranks take the same number of steps, and together see each of the epoch's examples exactly
    once. Nothing is padded: the last batches shrink. A checkpoint from any rank restores on every
    rank, and on another number of ranks or with another batch size.

    Parameters
    ----------
    sampler
        Built in the same way, with the same seed, on every rank. Its batch size is per rank.
    rank, world_size
        By default those of ``torch.distributed``, if it is initialised, and else the environment
        variables ``RANK`` and ``WORLD_SIZE``. If the job has not started yet, they are found when
        they are first needed.
    drop_last
        Leave out a last step that not every rank can fill. The sampler's own `drop_last` has
        the same effect.

    Raises
    ------
    ValueError
        If there are too few examples to give every rank one at every step.
    """

    # Set by ``dataset.stream``, for a shuffle with no seed.
    _succession: Succession | None = None

    def __init__(
        self,
        sampler: Sampler,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        if isinstance(sampler, DistributedSampler):
            raise TypeError("The sampler is a DistributedSampler already: do not wrap it again.")
        if not isinstance(sampler, Sampler):
            raise TypeError(
                f"DistributedSampler wraps a Sampler, not a {type(sampler).__name__}. For rows in "
                "order or shuffled, use dataset.stream(..., rank=, world_size=)."
            )
        super().__init__(sampler.seed)
        self.sampler, self.requests_examples = sampler, sampler.requests_examples
        self.drop_last = bool(drop_last or getattr(sampler, "drop_last", False))
        if rank is not None:
            self.rank = whole_number(rank, "rank", 0)
        if world_size is not None:
            self.world_size = whole_number(world_size, "world_size")
        # Counting raises now if the examples cannot be shared between the ranks.
        is_empty = self._find_job() and self.stated_counts()[0] == 0
        if is_empty and (total := sampler._counts_of(RankShare())[0]):
            raise ValueError(
                f"drop_last=True leaves nothing of {total} examples on {self.world_size} rank(s), "
                "so every epoch would be empty. Use smaller batches, or leave drop_last out."
            )

    @cached_property
    def rank(self) -> int:
        return _from_job("rank")

    @cached_property
    def world_size(self) -> int:
        return whole_number(_from_job("world_size"), "world_size")

    def _find_job(self) -> bool:
        """Fix the rank and the world size if both can be known by now, and tell if they can."""
        if any(
            name not in vars(self) and _setting(name) is None for name in ("rank", "world_size")
        ):
            return False
        DistributedSampler._share(self)
        return True

    def _fingerprint(self) -> dict[str, Any]:
        # The rank must be in the description, or one rank would reuse another's store.
        self._find_job()
        return super()._fingerprint() | {n: vars(self).get(n) for n in ("rank", "world_size")}

    def sample(self, rng: "np.random.Generator") -> Iterator[LoadRequest]:
        # A subclass that overrides this method has the default `_plan` and `_share`, so use ours.
        plan, share = DistributedSampler._plan(self, rng), DistributedSampler._share(self)
        return loads_of(plan.requests(share, 0))

    @property
    def sampler_name(self) -> str:
        return self.sampler.sampler_name

    def check_rows_exist(self, length: int | None, dataset: str) -> None:
        self.sampler.check_rows_exist(length, dataset)

    @property
    def reads_windows(self) -> bool:
        return self.sampler.reads_windows

    def _plan(self, rng: "np.random.Generator") -> Plan:
        self.sampler.epoch = self.epoch
        return self.sampler._plan(rng)

    def _share(self) -> RankShare:
        if self.rank >= self.world_size:
            raise ValueError(
                f"rank must be below world_size, but they are {self.rank} and {self.world_size}."
            )
        return RankShare(self.rank, self.world_size, self.drop_last)

    def _first_order(self) -> int:
        return self._succession.first_order(self.rank, self.world_size) if self._succession else 0

    def _note_finished(self, epochs: int) -> None:
        if self._succession is not None:
            self._succession.note_finished(self.rank, self.world_size, epochs)

    def _batch_options(self) -> dict[str, int]:
        return self.sampler._batch_options()

    def _counts_of(self, share: RankShare) -> Counts:
        return self.sampler._counts_of(share)


def shared_between_ranks(
    scheme: IterationScheme, rank: int | None, world_size: int | None
) -> IterationScheme:
    """Give the scheme that ``dataset.stream(scheme, rank=, world_size=)`` reads by."""
    has_plan = type(scheme).get_request_iterator is Sampler.get_request_iterator
    if isinstance(scheme, Sampler) and has_plan and not isinstance(scheme, DistributedSampler):
        # One rank is wrapped too, so that its checkpoints can be restored on several. The wrapper
        # counts the epochs, so it is kept: a stream built anew must not repeat the first order.
        wrappers, job = vars(scheme).setdefault("_wrappers", {}), (rank, world_size)
        if job not in wrappers or wrappers[job].sampler is not scheme:
            wrappers[job] = DistributedSampler(scheme, rank=rank, world_size=world_size)
        wrapper: IterationScheme = wrappers[job]
        return wrapper
    if (rank, world_size) == (0, 1):
        return scheme
    if isinstance(scheme, DistributedSampler):
        raise ValueError("A DistributedSampler has its own rank and world_size: leave them out.")
    raise ValueError(
        f"{type(scheme).__name__} cannot be shared between ranks. Give rank and world_size with "
        "a batch size, or with a Sampler that makes its requests in sample()."
    )


def _setting(name: str) -> str | None:
    """Ask the training job, if there is one, for its ``rank`` or its ``world_size``."""
    # A process group can exist only if torch has been imported, so it is never imported here.
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return str(getattr(group, f"get_{name}")())
    job = trainers_job.get()
    return str(job[name]) if job else os.environ.get(name.upper())


def job_size() -> int:
    """Count the processes of the training job. Outside of one, that is 1."""
    text = (_setting("world_size") or "").strip()
    return int(text) if text.isdecimal() else 1


def _from_job(name: str) -> int:
    text = _setting(name)
    if text is None or not text.strip().isdecimal():
        raise ValueError(
            f"The {name} is unknown: torch.distributed is not initialised, and the environment "
            f"variable {name.upper()} is {'not set' if text is None else repr(text)}. "
            "Pass rank= and world_size=."
        )
    return int(text)
