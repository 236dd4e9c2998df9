"""Streams side by side."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.failures import place_of
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.values import Item
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import set_first_orders, unseeded_samplers
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.alignment import Alignment, check_streams
from fuel_stream.transformers.joined_stream import JoinedStream


class Merge(JoinedStream):
    """Put the sources of several streams side by side.

    Parameters
    ----------
    data_streams
        Streams that all give examples, or that all give batches.
    sources
        A name for each source of each stream, in order.
    axis_labels
        Labels to use in place of the streams' own.
    strict
        Raise ValueError, and not pair the wrong examples or lose any: if the streams differ in
        length, drop different examples, share a stage, or shuffle with one seed into different
        orders. An endless stream may go beside any other. False zips them until one ends.
        A Python generator is not known to be endless, so cut one with `Take`.
    """

    stage_kind = Kind.BUFFER
    _alignment: EpochState[Alignment | None] = None

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        sources: Iterable[str],
        axis_labels: Mapping[str, Any] | None = None,
        *,
        strict: bool = True,
    ) -> None:
        super().__init__(data_streams, axis_labels)
        self.sources = tuple(sources)
        count = sum(len(stream.sources) for stream in self.data_streams)
        if not count == len(self.sources) == len(set(self.sources)):
            raise ValueError(f"Merge needs {count} different source names, not {self.sources}.")
        self._strict = strict
        # Rows are paired by position, so the streams must go on from the same epoch.
        orders = [each._succession.first_alone for _, each in unseeded_samplers(self)]
        if len(set(orders)) > 1:
            set_first_orders(self, [max(orders)] * len(orders))
        if strict:
            check_streams(self.data_streams)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("strict")

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        iterator = super().get_epoch_iterator(as_dict)
        self._alignment = Alignment(self.data_streams) if self._strict else None
        return iterator

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            raise ValueError("Merge takes no requests.")
        values: list[Any] = []
        children = iter(self.child_epoch_iterators)
        try:
            for child in children:
                values.extend(next(child))
        except StopIteration:
            if self._alignment:
                self._alignment.check_end(self.child_epoch_iterators, child)
            raise
        except Exception as error:
            if (place := place_of(error)) is not None and place.uses_item:
                # The other streams give up their parts of the failed item, and so stay in line.
                for child in children:
                    with contextlib.suppress(Exception):
                        next(child)
            raise
        if self._alignment and self._alignment.pairs:
            self._alignment.check_item(self.child_epoch_iterators)
        return tuple(values)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterators[0].origins

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        specs = (own for stream in self.data_streams for own in declared_spec(stream).values())
        return dict(zip(self.sources, specs, strict=True))

    def stage_axis_labels(self) -> Labels:
        given = [(s.axis_labels or {}, name) for s in self.data_streams for name in s.sources]
        pairs = zip(self.sources, given, strict=True)
        return {new: labels[old] for new, (labels, old) in pairs if old in labels}

    def stated_counts(self) -> Counts:
        examples: list[Any] = [stream.num_examples for stream in self.data_streams]
        batches: list[Any] = [stream.num_batches for stream in self.data_streams]
        if self.produces_examples:
            return None if None in examples else min(examples), None
        are_alike = len(set(examples)) == len(set(batches)) == 1
        return examples[0] if are_alike else None, None if None in batches else min(batches)
