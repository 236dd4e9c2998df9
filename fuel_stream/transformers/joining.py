"""Streams that read several others at once."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.failures import place_of
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.values import Item
from fuel_stream.samplers.rows import shuffle_orders
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.delegation import ErrorHandler
from fuel_stream.streams.epochs import set_first_orders, unseeded_samplers
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind, stages
from fuel_stream.transformers.base import checked_stream

logger = logging.getLogger(__name__)


class JoinedStream(AbstractDataStream):
    """A stream made of several, all of examples or all of batches, which start together."""

    child_epoch_iterators: EpochState[list[DataIterator]]
    data_streams: list[AbstractDataStream]

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(axis_labels=axis_labels)
        if isinstance(data_streams, AbstractDataStream):
            raise TypeError(f"{self.stage_title} needs a list of streams, not a single one.")
        self.data_streams = [checked_stream(stream, self.stage_title) for stream in data_streams]
        if len({stream.produces_examples for stream in self.data_streams}) != 1:
            raise ValueError(
                f"{self.stage_title} needs one or more streams that all give examples, or that all "
                "give batches. Use Batch or Unpack to make them alike."
            )
        self.produces_examples = self.data_streams[0].produces_examples

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self.child_epoch_iterators = [start_epoch(stream) for stream in self.data_streams]
        return super().get_epoch_iterator(as_dict)

    def _shares_a_stage(self) -> bool:
        found = [id(stage) for stream in self.data_streams for stage in stages(stream)]
        return len(set(found)) < len(found)

    def get_stage_state(self) -> Any:
        return [child.tell() for child in self.child_epoch_iterators]

    def set_stage_state(self, state: Any) -> None:
        for child, cursor in zip(self.child_epoch_iterators, state, strict=True):
            child.seek(cursor)


class Merge(JoinedStream):
    """Put the sources of several streams side by side, until one of them ends.

    Parameters
    ----------
    data_streams
        Streams that all give examples, or that all give batches.
    sources
        A name for each source of each stream, in order.
    axis_labels
        Labels to use in place of the streams' own.

    Raises
    ------
    ValueError
        If two streams shuffle equally many rows with one seed, but into different orders.
    """

    stage_kind = Kind.BUFFER

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        sources: Iterable[str],
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(data_streams, axis_labels)
        self.sources = tuple(sources)
        count = sum(len(stream.sources) for stream in self.data_streams)
        if not count == len(self.sources) == len(set(self.sources)):
            raise ValueError(f"Merge needs {count} different source names, not {self.sources}.")
        if self._shares_a_stage():
            logger.warning(
                "The streams given to Merge share a stage, and each reads it by itself, so their "
                "items may not line up. Build each from its own dataset.stream()."
            )
        if any(isinstance(stage, ErrorHandler) for stage in stages(self)):
            logger.warning(
                "SkipErrors drops an example from only one stream of a Merge, so the items after "
                "it will not line up. Put SkipErrors after Merge, if the rows belong together."
            )
        # Rows are paired by position, so the streams must go on from the same epoch.
        orders = [each._succession.first_alone for _, each in unseeded_samplers(self)]
        if len(set(orders)) > 1:
            set_first_orders(self, [max(orders)] * len(orders))
        self._check_orders()

    def _check_orders(self) -> None:
        orders = [
            shuffle_orders(stage.iteration_scheme for stage in stages(stream))
            for stream in self.data_streams
        ]
        for (first, ours), (second, theirs) in itertools.combinations(enumerate(orders), 2):
            for rows, seed in ours.keys() & theirs.keys():
                if ours[rows, seed] != theirs[rows, seed]:
                    raise ValueError(
                        f"Merge would pair the wrong rows: streams {first} and {second} shuffle "
                        f"{rows} rows with seed {seed}, but into different orders, since the order "
                        "of shuffle='chunks' depends on each dataset's block and row sizes. Use "
                        "shuffle=True for all, or give each DataStream a ChunkSampler with the "
                        "same arguments. If the rows need not pair up, use different seeds."
                    )

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            raise ValueError("Merge takes no requests.")
        values: list[Any] = []
        children = iter(self.child_epoch_iterators)
        try:
            for child in children:
                values.extend(next(child))
        except Exception as error:
            if (place := place_of(error)) is not None and place.uses_item:
                # The other streams give up their parts of the failed item, and so stay in line.
                for child in children:
                    with contextlib.suppress(Exception):
                        next(child)
            raise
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


def warn_of_uneven_merges(stream: AbstractDataStream) -> None:
    """Warn of each `Merge` in a chain whose streams are known to differ in length."""
    for stage in stages(stream):
        if not isinstance(stage, Merge):
            continue
        for unit in ("examples", "batches"):
            counts = [getattr(upstream, f"num_{unit}") for upstream in stage.data_streams]
            if len(set(counts) - {None}) > 1:
                shown = " and ".join("?" if count is None else str(count) for count in counts)
                warnings.warn(
                    f"The streams of a Merge hold {shown} {unit}. It ends with the shortest, so "
                    "the rest is not saved, and the rows may not belong together. If that is "
                    "meant, cut the longer streams with Take.",
                    stacklevel=2,
                )
                break
