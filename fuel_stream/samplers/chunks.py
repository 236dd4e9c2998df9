"""Shuffling by runs of rows, for data on which single rows cost too much."""

from typing import Any

import numpy as np

from fuel_stream.core.values import ceil_div, whole_number
from fuel_stream.samplers.base import EvenSampler
from fuel_stream.samplers.plans import Plan, RunPlan
from fuel_stream.samplers.runs import Runs


class ChunkSampler(EvenSampler):
    """Read random runs of rows, several at once, and mix them in memory.

    An epoch has each row exactly once, and only its last batch may be short. No size needs to
    divide another. Memory is one window of rows, plus an entry for each run.

    Parameters
    ----------
    examples
        The number of rows, or a range of them.
    batch_size
        The rows in a batch. None gives single examples.
    chunk_size
        The rows in a run. A multiple of the rows that are stored together reads fastest.
    preload_nchunks
        The runs in a window. More of them mix better. A window holds whole batches, so its
        ``chunk_size * preload_nchunks`` rows are rounded down, though never below one batch.
    shuffle
        If false, read the windows and their rows in order.
    drop_last
        Leave out a short last batch. With `shuffle`, it holds other rows in each epoch.
    seed
        Fixes the order of every epoch. None means ``config.default_seed``.
    """

    def __init__(
        self,
        examples: int | range,
        batch_size: int | None,
        *,
        chunk_size: int,
        preload_nchunks: int,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if not isinstance(examples, range):
            examples = range(whole_number(examples, "examples, if not a range,", 0))
        if examples.step != 1 or examples.start < 0:
            raise ValueError(f"examples must be neighbouring rows, from 0 up, not {examples}.")
        super().__init__(len(examples), batch_size, drop_last, seed)
        self.examples, self.shuffle = examples, bool(shuffle)
        self.chunk_size = whole_number(chunk_size, "chunk_size")
        self.preload_nchunks = whole_number(preload_nchunks, "preload_nchunks")
        self._rows_needed = examples.stop if examples else 0

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"examples": self.examples}

    def _order_key(self, world_size: int) -> tuple[int, ...]:
        """Give what decides the shuffled order, apart from the seed and the number of rows."""
        batch_size = self.batch_size or 1
        window_steps = max(1, self.chunk_size * self.preload_nchunks // batch_size)
        run_rows = min(self.chunk_size, self._total)
        if window_steps * batch_size >= ceil_div(self._total, world_size):
            return (run_rows,)
        return run_rows, window_steps, batch_size

    def _arrange(self, rng: "np.random.Generator") -> Plan:
        # Only the order of the runs changes, so that they stay aligned with stored blocks.
        starts = np.arange(self.examples.start, self.examples.stop, self.chunk_size)
        seed = None
        if self.shuffle:
            rng.shuffle(starts)
            seed = int(rng.integers(2**63))
        runs = Runs(starts, np.minimum(self.chunk_size, self.examples.stop - starts))
        window = self.chunk_size, self.preload_nchunks
        return RunPlan(runs, self.batch_size, *window, seed, self.sampler_name)

    def _batch_options(self) -> dict[str, int]:
        # Dataset.stream chooses the window by the batch size.
        options = super()._batch_options()
        return options and {**options, "preload_nchunks": self.preload_nchunks}
