"""Transformers that cut a stream short, repeat it, or join several with the same sources."""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fuel_stream.core.categories import agreed_var_names, recoded, shared_numbering
from fuel_stream.core.declarations import EpochState
from fuel_stream.core.failures import never_skip
from fuel_stream.core.labels import Labels
from fuel_stream.core.randomness import CarriedState, resolve_seed
from fuel_stream.core.spec import SourceSpec, common_spec, declared_spec
from fuel_stream.core.values import Array, Item, whole_number
from fuel_stream.schemes import Counts, declared, total
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import progress_of
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Seeded, Transformer
from fuel_stream.transformers.buffering import KeepsExamples
from fuel_stream.transformers.joined_stream import JoinedStream
from fuel_stream.transformers.lost_names import check_lost_names
from fuel_stream.transformers.shuffling import Uniforms


class Take(KeepsExamples, Transformer):
    """End each epoch after its first items, examples or whole batches. No more are read.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    count
        The most items in an epoch.
    """

    stage_kind = Kind.BUFFER
    _counts_steps = True

    def __init__(self, data_stream: AbstractDataStream, count: int, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        self.count = whole_number(count, "count", 0)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        if self.child_epoch_iterator.position >= self.count:
            raise StopIteration
        return next(self.child_epoch_iterator)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins

    def stated_counts(self) -> Counts:
        examples, batches = self.data_stream.num_examples, self.data_stream.num_batches
        if _is_endless(self.data_stream):
            return (self.count, None) if self.produces_examples else (None, self.count)
        if self.produces_examples:
            return None if examples is None else min(examples, self.count), None
        if batches is None:
            return None, None
        return (examples, batches) if batches <= self.count else (None, self.count)


class Repeat(KeepsExamples, Transformer):
    """Give several epochs of a stream, or endless ones, as one epoch.

    Each is shuffled anew, if the stream shuffles. Follow it with `Take` for a set number of steps.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    epochs
        How many to give. None means without end.
    """

    stage_kind = Kind.BUFFER
    _counts_steps = True
    # The upstream's epoch with which this stage's first ends. Later ones are counted from it, so
    # that an epoch that was only read ahead leaves no trace.
    _first_end: EpochState[int | None] = None

    def __init__(
        self, data_stream: AbstractDataStream, epochs: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        self.epochs = None if epochs is None else whole_number(epochs, "epochs")

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        # Unless it is endless, an epoch does not depend on how much of the one before was read.
        if self.stage_progress is not None:
            for _ in range(self._epochs_left() or 0):
                start_epoch(self.data_stream)
        iterator = super().get_epoch_iterator(as_dict)
        self._end_after(self.epochs and self.epochs - 1)
        return iterator

    def _epochs_left(self) -> int | None:
        return None if self._first_end is None else max(self._first_end - self._lead(), 0)

    def _end_after(self, epochs: int | None) -> None:
        self._first_end = None if epochs is None else self._lead() + epochs

    def _lead(self) -> int:
        """Give the upstream's epoch, less those that this stage's earlier epochs have taken."""
        return progress_of(self.data_stream).epoch - progress_of(self).epoch * (self.epochs or 0)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        while (item := next(self.child_epoch_iterator, None)) is None:
            if self._epochs_left() == 0:
                raise StopIteration
            if self.epochs is None and not self.child_epoch_iterator.position:
                error = ValueError(
                    f"An epoch of {self.data_stream.stage_title} is empty, so Repeat might never "
                    "give another item. Check its filters and drop_last, or pass epochs=."
                )
                never_skip(error)
                raise error
            self.child_epoch_iterator = start_epoch(self.data_stream)
        return item

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins

    def stated_counts(self) -> Counts:
        counts = self.data_stream.num_examples, self.data_stream.num_batches
        examples, batches = (self.epochs and count and self.epochs * count for count in counts)
        return examples, batches

    def carried_state(self) -> CarriedState:
        return replace(super().carried_state(), is_endless=self.epochs is None)

    def get_stage_state(self) -> Any:
        return {"upstream": super().get_stage_state(), "left": self._epochs_left()}

    def set_stage_state(self, state: Any) -> None:
        super().set_stage_state(state["upstream"])
        self._end_after(state["left"])


def _is_endless(stream: Any) -> bool:
    while stream.stage_kind in (Kind.MAP, Kind.BATCH, Kind.PASS_THROUGH) and stream.stage_inputs():
        if any(declared(stream.iteration_scheme).stated_counts()):
            return False
        stream = stream.stage_inputs()[0]
    return isinstance(stream, Repeat) and stream.epochs is None


class _Interleaved(JoinedStream):
    """Takes each item from one of several streams, whose sources are matched by name."""

    stage_kind = Kind.BUFFER
    _open: EpochState[list[int]]
    _chosen: EpochState[int] = 0
    # What codes become, by stream and source.
    _recodings: dict[int, dict[str, Array]]

    def __init__(
        self, data_streams: Iterable[AbstractDataStream], axis_labels: Mapping[str, Any] | None
    ) -> None:
        super().__init__(data_streams, axis_labels)
        self.sources = tuple(self.data_streams[0].sources)
        for number, stream in enumerate(self.data_streams):
            if sorted(stream.sources) != sorted(self.sources):
                raise ValueError(
                    f"{self.stage_title} needs streams with the same sources, but stream 0 has "
                    f"{self.sources} and stream {number} has {stream.sources}. Use Rename or "
                    "FilterSources to make them alike."
                )
        if self._shares_a_stage():
            raise ValueError(
                f"The streams given to {self.stage_title} share a stage, so they would take each "
                "other's items. Build each from its own dataset.stream()."
            )
        self._columns = [
            [list(stream.sources).index(name) for name in self.sources]
            for stream in self.data_streams
        ]
        check_lost_names(self.data_streams)
        self._recodings = {}
        for name, specs in self._specs().items():
            agreed_var_names(name, {f"stream {number}": s for number, s in enumerate(specs)})
            for number, table in enumerate(shared_numbering(name, specs)[1]):
                if table is not None:
                    self._recodings.setdefault(number, {})[name] = table

    def _specs(self) -> dict[str, list[SourceSpec]]:
        specs = [declared_spec(stream) for stream in self.data_streams]
        return {name: [spec[name] for spec in specs] for name in specs[0]}

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        # The numbers of the streams that may still give an item.
        self._open = self._used()
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            raise ValueError(f"{self.stage_title} takes no requests.")
        while self._open:
            number = self._chosen = self._choose()
            if (item := next(self.child_epoch_iterators[number], None)) is not None:
                values = [item[column] for column in self._columns[number]]
                for name, table in self._recodings.get(number, {}).items():
                    place = list(self.data_streams[0].sources).index(name)
                    values[place] = recoded(values[place], table, name)
                return tuple(values)
            self._open = self._open_after(number)
        raise StopIteration

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterators[self._chosen].origins

    def _used(self) -> list[int]:
        return list(range(len(self.data_streams)))

    def _choose(self) -> int:
        return self._open[0]

    def _open_after(self, ended: int) -> list[int]:
        return [number for number in self._open if number != ended]

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return {
            name: common_spec(specs).with_names(shared_numbering(name, specs)[0])
            for name, specs in self._specs().items()
        }

    def stage_axis_labels(self) -> Labels:
        first, *others = [stream.axis_labels or {} for stream in self.data_streams]
        return {n: axes for n, axes in first.items() if all(o.get(n) == axes for o in others)}

    def stated_counts(self) -> Counts:
        streams = [self.data_streams[number] for number in self._used()]
        return total(s.num_examples for s in streams), total(s.num_batches for s in streams)

    def get_stage_state(self) -> Any:
        return {"upstreams": super().get_stage_state(), "open": self._open}

    def set_stage_state(self, state: Any) -> None:
        super().set_stage_state(state["upstreams"])
        self._open = state["open"]


class Concatenate(_Interleaved):
    """Give all the items of one stream, then all of the next.

    Codes are translated by name, where the streams' `categories` differ.

    Parameters
    ----------
    data_streams
        Streams with the same sources, which all give examples or all give batches.
    axis_labels
        Labels to use in place of those that the streams agree on.
    """

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(data_streams, axis_labels)


class Mix(Seeded, _Interleaved):
    """Take each item from one of several streams, chosen at random. Each keeps its order.

    Parameters
    ----------
    data_streams, axis_labels
        As for `Concatenate`.
    weights
        Each stream's share, on any scale. By default, equal. A stream of weight 0 is not read.
    seed
        Fixes the choices in every epoch. None means ``config.default_seed``.
    until
        ``'first'`` ends the epoch when a chosen stream has run out, so the shares hold
        throughout. ``'all'`` goes on with the others, so every item comes once.
    """

    _uniforms: EpochState[Uniforms]

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        weights: Iterable[float] | None = None,
        seed: int | None = None,
        *,
        until: Literal["first", "all"] = "first",
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(data_streams, axis_labels)
        count = len(self.data_streams)
        self.weights = [1.0] * count if weights is None else [float(w) for w in weights]
        if len(self.weights) != count:
            raise ValueError(f"Mix has {count} streams but {len(self.weights)} weights.")
        if not (np.isfinite(sum(self.weights)) and min(self.weights) >= 0 and any(self.weights)):
            raise ValueError(
                f"The weights must be finite, not negative and not all 0: {self.weights}."
            )
        if until not in ("first", "all"):
            raise ValueError(f"until must be 'first' or 'all', not {until!r}.")
        self.seed, self.until = resolve_seed(seed), until
        self._uniforms = Uniforms()

    def _used(self) -> list[int]:
        return [number for number, weight in enumerate(self.weights) if weight]

    def _choose(self) -> int:
        # Counting the ends too gives a new draw after a stream has run out.
        read = sum(child.position for child in self.child_epoch_iterators)
        step = read + len(self.weights) - len(self._open)
        bounds = list(itertools.accumulate(self.weights[number] for number in self._open))
        point = self._uniforms.at(self, step) * bounds[-1]
        return self._open[bisect.bisect_right(bounds, point, hi=len(bounds) - 1)]

    def _open_after(self, ended: int) -> list[int]:
        return super()._open_after(ended) if self.until == "all" else []

    def stated_counts(self) -> Counts:
        return super().stated_counts() if self.until == "all" else (None, None)
