"""Cutting large batches into batches of another size."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item, examples_of, is_plain, stack
from fuel_stream.schemes import BatchSizeScheme, ConstantScheme, Counts, batch_counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.buffering import Buffering


class _Held(NamedTuple):
    before: Cursor
    columns: list[Sequence[Any]]
    length: int
    origins: Sequence[Origin] = ()


class Cache(Buffering):
    """Read batches of any size, and give out batches of the sizes that a scheme requests.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    iteration_scheme
        A scheme of batch sizes, such as ``ConstantScheme(32)``. An epoch's last may be short.
    """

    stage_kind = Kind.SPLIT
    _held: EpochState[deque[_Held]]
    _taken: EpochState[int]
    _waiting: EpochState[int]

    def __init__(
        self, data_stream: AbstractDataStream, iteration_scheme: BatchSizeScheme, **kwargs: Any
    ) -> None:
        if not isinstance(iteration_scheme, BatchSizeScheme):
            raise ValueError("Cache needs a scheme of batch sizes, such as ConstantScheme(32).")
        super().__init__(data_stream, iteration_scheme=iteration_scheme, **kwargs)
        self._empty()

    def _empty(self) -> None:
        self._held = deque()
        # The examples given out of the oldest batch, and those left in all of them.
        self._taken = self._waiting = 0

    @property
    def cache(self) -> list[list[Any]]:
        """For each source, the examples that have been read but not yet given out."""
        return [
            [example for batch in self._held for example in batch.columns[index]][self._taken :]
            for index in range(len(self.sources))
        ]

    def get_data(self, request: Any = None) -> Item:
        if not isinstance(request, int | np.integer) or request < 1:
            raise ValueError(f"Cache needs a batch size as its request, not {request!r:.80}.")
        self._fill(int(request))
        if not self._waiting:
            raise StopIteration
        parts = self._take(min(int(request), self._waiting))
        return tuple([_joined(source) for source in zip(*parts, strict=True)])

    def _fill(self, wanted: int) -> None:
        while self._waiting < wanted:
            before = self.child_epoch_iterator.tell()
            if (batch := next(self.child_epoch_iterator, None)) is None:
                return
            columns = [examples_of(value) for value in self._keep(batch)]
            lengths = [len(column) for column in columns]
            if len(set(lengths)) > 1:
                raise ValueError(
                    "Cache cannot cut a batch whose sources differ in length: "
                    f"{dict(zip(self.sources, lengths, strict=True))}."
                )
            if lengths[0]:
                origins = self.child_epoch_iterator.origins
                known = origins if len(origins) == lengths[0] else ()
                self._held.append(_Held(before, columns, lengths[0], known))
                self._waiting += lengths[0]

    def _take(self, count: int) -> list[list[Sequence[Any]]]:
        """Remove examples from the front, as a part of each batch that they lie in."""
        parts, origins, wanted = [], list[Origin](), count
        self._waiting -= count
        while count:
            oldest = self._held[0]
            start, stop = self._taken, min(self._taken + count, oldest.length)
            parts.append([column[start:stop] for column in oldest.columns])
            origins += oldest.origins[start:stop]
            count -= stop - start
            self._taken = stop % oldest.length
            if not self._taken:
                self._held.popleft()
        self._origins = origins if len(origins) == wanted else ()
        return parts

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        # Fuel also cuts a stream whose "examples" are in truth batches.
        return spec if self.data_stream.stage_is_batched else {}

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels if self.data_stream.stage_is_batched else {}

    def stated_counts(self) -> Counts:
        scheme, upstream = self.iteration_scheme, self.data_stream
        available = upstream.num_examples if upstream.stage_is_batched else None
        if type(scheme) is not ConstantScheme or available is None:
            return None, None
        asked = scheme.stated_counts()[0]
        return batch_counts(
            available if asked is None else min(asked, available), scheme.batch_size
        )

    def _contents(self) -> tuple[Cursor | None, dict[str, Any]]:
        before = self._held[0].before if self._held else None
        return before, {"taken": self._taken, "waiting": self._waiting}

    def _refill(self, counts: Mapping[str, Any]) -> None:
        self._fill(needed := counts["taken"] + counts["waiting"])
        if self._waiting < needed:
            raise StopIteration
        self._take(counts["taken"])


def _joined(parts: Sequence[Any]) -> Any:
    forms = {(part.dtype, part.shape[1:]) if type(part) is np.ndarray else None for part in parts}
    if len(forms) == 1 and None not in forms and is_plain(parts[0].dtype):
        return np.concatenate(parts, dtype=parts[0].dtype)
    return stack([example for part in parts for example in part])
