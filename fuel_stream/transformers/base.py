"""The base class of all transformers, and the checks that they share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.batches import take
from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import (
    EpochState,
    SafeDefault,
    data_hook,
    is_own_code,
    open_hook,
    safe_default,
)
from fuel_stream.core.labels import Labels, rebatch
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import Item, as_tuple, batch_length
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.delegation import ErrorHandler, handlers, retrier_of
from fuel_stream.streams.epochs import progress_of
from fuel_stream.streams.iterator import DataIterator, leak_error, start_epoch
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.ranks import stage_rng
from fuel_stream.streams.stage import Kind, Stage, Step, is_stateless


def checked_stream(stream: Any, user: str) -> AbstractDataStream:
    if not isinstance(stream, AbstractDataStream):
        hint = " Call its stream() method first." if hasattr(stream, "stream") else ""
        raise TypeError(f"{user} needs a data stream, not {type(stream).__name__}.{hint}")
    return stream


def checked_names(names: str | Iterable[str], stream: AbstractDataStream, what: str) -> Any:
    """Turn one name or several into a tuple, refusing those that the stream lacks."""
    names = as_tuple(names)
    if unknown := [name for name in names if name not in stream.sources]:
        raise ValueError(
            f"{what} names {unknown}, but the stream's sources are {stream.sources}."
            f"{did_you_mean(unknown, stream.sources)}"
        )
    return names


def _rows(batch: Item, rows: list[int]) -> Item:
    return tuple([copied(take(values, np.array(rows))) for values in batch])


class Seeded:
    """A mixin for stages that draw from `stage_rng`, unless their `seed` is None."""

    seed: int | None

    @property
    def stage_seed(self) -> int | None:
        return self.seed


class Transformer(AbstractDataStream):
    """A stream that changes the items of another.

    A subclass writes `transform_example` or `transform_batch`, or else `get_data`, which
    reads from `child_epoch_iterator`.

    Parameters
    ----------
    data_stream
        The stream to read.
    produces_examples
        Whether the result is a stream of examples rather than batches.
    **kwargs
        ``iteration_scheme`` and ``axis_labels``, as for `AbstractDataStream`.
    """

    data_stream: AbstractDataStream
    child_epoch_iterator: EpochState[DataIterator]
    _sources: tuple[str, ...] | None = None
    # Whether a batch comes out with as many examples as it went in with.
    _keeps_examples: SafeDefault[bool] = False
    # The name of the hook for this epoch's items: looking it up once keeps get_data cheap.
    _hook_name: EpochState[str | None] = None
    # The position of the last batch that has lost examples to `SkipErrors`, and the rows left.
    _kept_rows: EpochState[tuple[int, list[int]] | None] = None

    def __init__(
        self, data_stream: AbstractDataStream, produces_examples: bool | None = None, **kwargs: Any
    ) -> None:
        self.data_stream = checked_stream(data_stream, type(self).__name__)
        super().__init__(**kwargs)
        if produces_examples is not None:
            self.produces_examples = produces_examples

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of an item's values; those of `data_stream`, unless assigned."""
        return tuple(self.data_stream.sources) if self._sources is None else self._sources

    @sources.setter
    def sources(self, names: Sequence[str]) -> None:
        self._sources = tuple(names)

    @safe_default
    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        """Return the spec of this stage's output, given that of its input.

        A source that is left out is unknown, and by default all are.
        """
        return {}

    @data_hook
    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self.stage_prepare()
        self.child_epoch_iterator = start_epoch(self.data_stream)
        self._hook_name = self._kept_rows = None
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        hook = self._hook_name or self._choose_hook()
        data = next(self.child_epoch_iterator)
        try:
            if hook == "transform_batch" and handlers.get() and (handler := retrier_of(self)):
                return self._transform_what_succeeds(handler, data)
            return getattr(self, hook)(data)
        except StopIteration as error:
            # A hook may read further items by itself, and so meet the epoch's true end.
            if (upstream := self.data_stream.stage_progress) and upstream.ended:
                raise
            raise leak_error(self, error) from error

    @open_hook
    def transform_example(self, example: Item) -> Item:
        """Return what one example becomes."""
        raise NotImplementedError(
            f"{self.stage_title} does not take examples: put Batch before it."
        )

    @open_hook
    def transform_batch(self, batch: Item) -> Item:
        """Return what one batch becomes."""
        raise NotImplementedError(
            f"{self.stage_title} does not take batches: put Unpack before it."
        )

    @safe_default
    def example_step(self) -> Step | None:
        # The hooks of a user's class may read further items by themselves.
        is_plain = is_own_code(type(self)) and type(self).get_data is Transformer.get_data
        is_ready = self._hook_name == "transform_example" and self.iteration_scheme is None
        return self.transform_example if is_plain and is_ready else None

    @property
    @safe_default
    def stage_kind(self) -> Kind:
        if not is_stateless(self):
            return Kind.OPAQUE
        return Kind.MAP if type(self).get_data is Transformer.get_data else Kind.FILTER

    def _choose_hook(self) -> str:
        if self.produces_examples != self.data_stream.produces_examples:
            raise NotImplementedError(
                f"{self.stage_title} turns examples into batches or the reverse, so it needs its "
                "own get_data."
            )
        self._hook_name = "transform_example" if self.produces_examples else "transform_batch"
        return self._hook_name

    def _transform_what_succeeds(self, handler: ErrorHandler, batch: Item) -> Item:
        """Transform a batch, less any examples that fail by themselves."""
        try:
            # The hook may edit the batch before it fails.
            return self.transform_batch(copied(batch))
        except StopIteration:
            raise
        except Exception as error:
            origins, size = self.child_epoch_iterator.origins, batch_length(batch[0])
            kept = handler.rows_that_succeed(
                self, error, origins, size, lambda row: self.transform_batch(_rows(batch, [row]))
            )
        self._kept_rows = self.child_epoch_iterator.position, kept
        return self.transform_batch(_rows(batch, kept))

    @safe_default
    def item_origins(self, request: Any) -> Sequence[Origin]:
        # A subclass may have put an iterator of its own in the place of ours.
        child: Any = self.__dict__.get("child_epoch_iterator")
        origins: Sequence[Origin] = getattr(child, "origins", ())
        if not origins:
            return ()
        if type(self).get_data is not Transformer.get_data and not self.stateless:
            # Nothing is known of such a stage, but it holds no items if it has kept in step.
            lead = child.position - progress_of(self).position
            is_in_step = lead in (0, 1) and not progress_of(self.data_stream).ended
            if not is_in_step or self.stage_is_batched != self.data_stream.stage_is_batched:
                return ()
        if self._kept_rows and self._kept_rows[0] == child.position:
            return [origins[row] for row in self._kept_rows[1]]
        return origins

    def _refuse_request(self) -> None:
        raise ValueError(f"{self.stage_title} takes no requests, so give it no iteration scheme.")

    def _item_rng(self) -> "np.random.Generator":
        """Make the generator for the item that was last read from upstream."""
        return stage_rng(self, self.child_epoch_iterator.position - 1)

    def stage_inputs(self) -> Sequence[Stage]:
        # A subclass may keep its upstream under a second name.
        return list({id(stream): stream for stream in super().stage_inputs()}.values())

    @safe_default
    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return self.transform_spec(declared_spec(self.data_stream))

    @safe_default
    def stage_axis_labels(self) -> Labels:
        upstream = self.data_stream
        labels = self._passed_labels(dict(upstream.axis_labels or {}))
        return rebatch(labels, upstream.stage_is_batched, self.stage_is_batched)

    @safe_default
    def _passed_labels(self, labels: Labels) -> Labels:
        """Pick the upstream's Fuel-style labels that this stage leaves as they are."""
        return {}

    def stated_counts(self) -> Counts:
        upstream = self.data_stream
        if not upstream.stage_is_batched:
            return upstream.num_examples, None
        return upstream.num_examples if self._keeps_examples else None, upstream.num_batches

    def get_stage_state(self) -> Any:
        return self.child_epoch_iterator.tell()

    def set_stage_state(self, state: Any) -> None:
        self.child_epoch_iterator.seek(state)


class AgnosticTransformer(Transformer):
    """A transformer that treats examples and batches alike, in `transform_any`."""

    @abstractmethod
    @open_hook
    def transform_any(self, data: Item) -> Item:
        """Return what one example or batch becomes."""

    def transform_example(self, example: Item) -> Item:
        return self.transform_any(example)

    def transform_batch(self, batch: Item) -> Item:
        return self.transform_any(batch)
