"""Transformers that make sequences of text, and slide windows over sequences."""

import operator
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import UNKNOWN, SourceSpec, declared_spec
from fuel_stream.core.values import Item, whole_number
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream, epochs
from fuel_stream.transformers.buffering import Splitting
from fuel_stream.transformers.tokenizing import Tokenize

__all__ = ["NGrams", "Tokenize", "Window"]


class Window(Splitting):
    """Slide a source window and a target window over each example, one step at a time.

    Only the pairs that fit whole are given, and none spans two examples.

    Parameters
    ----------
    offset
        Where the target starts, from the source's end; it may be negative.
    source_window, target_window
        The lengths of the two windows.
    overlapping
        Count `offset` from the source's start instead.
    data_stream, **kwargs
        As for `Transformer`: a stream of examples, with one source.
    target_source
        The name of the added source.
    """

    _sequence: EpochState[Any]

    def __init__(
        self,
        offset: int,
        source_window: int,
        target_window: int,
        overlapping: bool,
        data_stream: AbstractDataStream,
        target_source: str = "targets",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples=True, **kwargs)
        if not data_stream.produces_examples:
            raise ValueError(
                f"{self.stage_title} needs a stream of examples: put Unpack before it."
            )
        if len(data_stream.sources) != 1:
            raise ValueError(
                f"{self.stage_title} needs a stream with one source, not {data_stream.sources}: "
                "put FilterSources before it."
            )
        if target_source in data_stream.sources:
            raise ValueError(f"The source is called {target_source!r}: pass another target_source.")
        self.sources = (*data_stream.sources, target_source)
        self.offset, self.overlapping = operator.index(offset), overlapping
        self.source_window = whole_number(source_window, "source_window")
        self.target_window = whole_number(target_window, "target_window")

    def _fingerprint(self) -> dict[str, Any]:
        # It is the last of `sources`.
        return super()._fingerprint() | left_out("target_source")

    def _starts(self) -> tuple[int, int]:
        """Give where the first pair's source and target start."""
        lead = self.offset + (0 if self.overlapping else self.source_window)
        return max(-lead, 0), max(lead, 0)

    def _span(self) -> int:
        """Give the length of the shortest sequence that holds a pair."""
        source, target = self._starts()
        return max(source + self.source_window, target + self.target_window)

    def _pairs_in(self, length: int) -> int:
        return max(length - self._span() + 1, 0)

    def _warn_if_empty(self) -> None:
        read = self.child_epoch_iterator.position
        if read and not epochs.progress_of(self).position:
            warnings.warn(
                f"{self.stage_title} gave nothing: all {read} examples of source "
                f"{self.sources[0]!r} are shorter than the {self._span()} items that it needs. "
                "It slides along each example's first axis, so a long series must be one example.",
                stacklevel=2,
            )

    def _read_pieces(self) -> int:
        try:
            (self._sequence,) = self._keep(next(self.child_epoch_iterator))
        except StopIteration:
            self._warn_if_empty()
            raise
        try:
            return self._pairs_in(len(self._sequence))
        except TypeError:
            raise TypeError(
                f"{self.stage_title} needs sequences, but source {self.sources[0]!r} holds "
                f"{self._sequence!r:.80}."
            ) from None

    def _piece(self, index: int) -> Item:
        source, target = self._starts()
        # Copies, since windows overlap and a later stage may write to one.
        windows: Item = copied(
            (
                self._sequence[index + source : index + source + self.source_window],
                self._sequence[index + target : index + target + self.target_window],
            )
        )
        return windows

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        (own,) = spec.values()
        windows = _cut(own, self.source_window), self._target_spec(own)
        return dict(zip(self.sources, windows, strict=True))

    def _target_spec(self, spec: SourceSpec) -> SourceSpec:
        return _cut(spec, self.target_window)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels

    def stated_counts(self) -> Counts:
        (spec,) = declared_spec(self.data_stream).values()
        sequences, length = self.data_stream.num_examples, spec.shape[0] if spec.shape else None
        if sequences is None or length is None:
            return None, None
        return sequences * self._pairs_in(length), None


def _cut(spec: SourceSpec, length: int) -> SourceSpec:
    if spec.shape:
        return replace(spec, shape=(length, *spec.shape[1:])).with_names(spec.categories)
    # A part of a list of mixed objects may be all numbers.
    return replace(spec, dtype=None) if spec.dtype is object else spec


class NGrams(Window):
    """Give each run of `ngram_order` items in an example, and the one item that follows it.

    Parameters
    ----------
    ngram_order
        The length of a run.
    data_stream, target_source, **kwargs
        As for `Window`.
    """

    def __init__(
        self,
        ngram_order: int,
        data_stream: AbstractDataStream,
        target_source: str = "targets",
        **kwargs: Any,
    ) -> None:
        order = whole_number(ngram_order, "ngram_order")
        super().__init__(0, order, 1, False, data_stream, target_source, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        # It is `source_window`.
        return super()._fingerprint() | left_out("ngram_order")

    def _piece(self, index: int) -> Item:
        source, target = super()._piece(index)
        return source, target[0]

    def _target_spec(self, spec: SourceSpec) -> SourceSpec:
        if spec.dtype is str and spec.shape == ():
            return spec
        if isinstance(spec.dtype, type):
            return UNKNOWN
        labels = spec.axis_labels[1:] if spec.axis_labels else None
        shape = spec.shape[1:] if spec.shape else None
        return SourceSpec(spec.dtype, shape, labels, categories=spec.categories)
