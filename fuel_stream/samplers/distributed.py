"""Sharing any sampler's epochs between the processes of a training job."""

import logging
import os
import sys
from collections.abc import Iterator

import numpy as np

from fuel_stream.core.values import whole_number
from fuel_stream.samplers.base import Sampler
from fuel_stream.samplers.loads import LoadRequest, loads_of
from fuel_stream.samplers.plans import Plan, Share
from fuel_stream.schemes import Counts

logger = logging.getLogger(__name__)


class DistributedSampler(Sampler):
    """Give one rank its share of another sampler's epochs.

    All ranks take the same number of steps, and together see each of the epoch's examples exactly
    once. Nothing is padded: the last batches shrink. A checkpoint from any rank restores on every
    rank, and on another number of ranks.

    Parameters
    ----------
    sampler
        Built in the same way, with the same seed, on every rank. Its batch size is per rank.
    rank, world_size
        By default those of ``torch.distributed``, if it is initialised, and else the environment
        variables ``RANK`` and ``WORLD_SIZE``.
    drop_last
        Leave out a last step that not every rank can fill. The sampler's own `drop_last` has
        the same effect.

    Raises
    ------
    ValueError
        If there are too few examples to give every rank one at every step.
    """

    _not_in_checkpoints = ("rank", "world_size")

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
        self.rank = whole_number(_from_job("rank") if rank is None else rank, "rank", 0)
        self.world_size = whole_number(
            _from_job("world_size") if world_size is None else world_size, "world_size"
        )
        if self.rank >= self.world_size:
            raise ValueError(
                f"rank must be below world_size, but they are {self.rank} and {self.world_size}."
            )
        self._reach = sampler._reach
        # Counting refuses an impossible share now, where the sizes are known.
        if self.epoch_counts()[0] == 0 and (total := sampler._counts_of(Share())[0]):
            logger.warning(
                "drop_last=True leaves nothing of %d examples on %d rank(s): every epoch is empty.",
                total,
                self.world_size,
            )

    def sample(self, rng: "np.random.Generator") -> Iterator[LoadRequest]:
        # Not through self: a subclass that wraps this method shares nothing out by itself.
        plan, share = DistributedSampler._plan(self, rng), DistributedSampler._share(self)
        return loads_of(plan.requests(share, 0))

    @property
    def sampler_name(self) -> str:
        return self.sampler.sampler_name

    @property
    def reads_windows(self) -> bool:
        return self.sampler.reads_windows

    def _plan(self, rng: "np.random.Generator") -> Plan:
        self.sampler.epoch = self.epoch
        return self.sampler._plan(rng)

    def _share(self) -> Share:
        return Share(self.rank, self.world_size, self.drop_last)

    def _counts_of(self, share: Share) -> Counts:
        return self.sampler._counts_of(share)


def _from_job(name: str) -> int:
    """Ask the training job for its ``rank`` or its ``world_size``."""
    # A process group can exist only if torch has been imported, so it is never imported here.
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return int(getattr(group, f"get_{name}")())
    text = os.environ.get(name.upper())
    if text is None or not text.strip().isdecimal():
        raise ValueError(
            f"The {name} is unknown: torch.distributed is not initialised, and the environment "
            f"variable {name.upper()} is {'not set' if text is None else repr(text)}. "
            "Pass rank= and world_size=."
        )
    return int(text)
