"""What every stream can do."""

from abc import ABC
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fuel_stream.core.declarations import Declaring, assignable, open_hook
from fuel_stream.core.labels import Labels, LabelView, labels_of, with_labels
from fuel_stream.core.randomness import generators_in
from fuel_stream.core.spec import UNKNOWN, SourceSpec, Spec, declared_spec
from fuel_stream.schemes import Counts, IterationScheme
from fuel_stream.streams import display, epochs, placement
from fuel_stream.streams.iterator import DataIterator, start_epoch

_Result = TypeVar("_Result")


class AbstractDataStream(Declaring, ABC):
    """A source of epochs, each a sequence of examples or batches.

    An item is a tuple with one value for each of `sources`.

    Parameters
    ----------
    iteration_scheme
        Makes the requests that `get_data` receives.
    axis_labels
        Labels for each source's axes, with ``'batch'`` first on a batch stream.

    Attributes
    ----------
    stateless : bool
        A subclass sets this when each item depends on nothing but the one input or request that
        it is made from. Such a stage can run in workers, and checkpoints seek through it.
    """

    sources: tuple[str, ...]
    iteration_scheme: IterationScheme | None = None
    stateless = False

    _data_hooks: tuple[str, ...] = ("get_data", "get_epoch_iterator")
    _declarations: tuple[str, ...] = (
        "stateless",
        "_seeks",
        "_epochs_are_alike",
        "_is_transparent",
        "output_spec",
        "output_labels",
        "epoch_counts",
    )
    # Attributes that change as the stream runs, and so do not identify the pipeline.
    _transient: tuple[str, ...] = ("_epoch_progress", "_epoch_origin", "_stage_digest")

    _epoch_progress: epochs.Progress | None = None
    _epoch_origin: epochs.Origin | None = None
    _stage_digest: str | None = None
    _axis_labels: Labels | None = None
    _produces_examples: bool | None = None
    # Whether the stage changes only when items arrive, so that states need not mention it.
    _is_transparent = False
    # Whether every rank has read equally many items, and holds none, after each that it delivers.
    _reads_in_step = False
    # Whether every rank has read equally far after each item, given that all make the same draws.
    _reads_alike = False
    # Whether a replay may skip the earlier epochs.
    _epochs_are_alike = False
    # Whether the stage reads a one-shot iterator that has been read from.
    _is_spent = False
    # Whether the stage draws from keyed generators, and so needs a stage number.
    _is_keyed = False

    def __init__(
        self,
        iteration_scheme: IterationScheme | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        if iteration_scheme is not None and not hasattr(iteration_scheme, "get_request_iterator"):
            raise TypeError(
                f"Expected an iteration scheme, such as ConstantScheme(32) or "
                f"SequentialScheme(n, 32), not {iteration_scheme!r}."
            )
        self.iteration_scheme = iteration_scheme
        self.axis_labels = axis_labels

    @property
    def produces_examples(self) -> bool:
        """Whether items are single examples rather than batches."""
        if self.iteration_scheme is not None:
            return self.iteration_scheme.requests_examples
        if self._produces_examples is None:
            raise ValueError(
                f"{self.stage_name} does not say whether it produces examples or batches. "
                "Set produces_examples, or give it an iteration scheme."
            )
        return self._produces_examples

    @produces_examples.setter
    def produces_examples(self, value: bool) -> None:
        if self.iteration_scheme is not None:
            raise ValueError(
                f"{self.stage_name} has an iteration scheme, which decides produces_examples."
            )
        self._produces_examples = value

    @property
    def produces_batches(self) -> bool:
        # A subclass may have put an attribute or property of its own in the place of ours.
        is_ours = type(self).produces_examples is AbstractDataStream.produces_examples
        is_unset = is_ours and self.iteration_scheme is None and self._produces_examples is None
        return not is_unset and not self.produces_examples

    @assignable
    def spec(self) -> Spec:
        """A `SourceSpec` for each source, worked out without reading an item."""
        return self.derived_spec()

    def derived_spec(self) -> Spec:
        own, sources = self.output_spec(), self.sources
        if len(own) == len(sources) and set(own) != set(sources):
            # Assigning to `sources` renames them.
            own = dict(zip(sources, own.values(), strict=True))
        spec = {name: own.get(name, UNKNOWN) for name in sources}
        return with_labels(spec, self._axis_labels, self.produces_batches)

    @property
    def axis_labels(self) -> Labels | None:
        """The spec's labels as Fuel gives them: with ``'batch'`` first on a batch stream."""
        if self._axis_labels is not None:
            return self._axis_labels
        declared = self.output_spec() and declared_spec(self)
        labels = {**labels_of(declared, self.produces_batches), **self.output_labels()}
        return LabelView(self, labels) if labels else None

    @axis_labels.setter
    def axis_labels(self, labels: Mapping[str, Any] | None) -> None:
        self._axis_labels = None if labels is None else dict(labels)

    @assignable
    def num_examples(self) -> int | None:
        """The examples in an epoch, or None when unknown."""
        return self.epoch_counts()[0]

    @assignable
    def num_batches(self) -> int | None:
        """The batches in an epoch; None when unknown, and on an example stream."""
        return self.epoch_counts()[1]

    @open_hook
    def get_data(self, request: Any = None) -> Any:
        """Return the next item, or raise `StopIteration` at the end of the epoch."""
        raise NotImplementedError(f"{self.stage_name} must define get_data or get_epoch_iterator.")

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        """Start an epoch and return its iterator, of dicts if `as_dict`, else of tuples."""
        epochs.begin_epoch(self)
        scheme = self.iteration_scheme
        requests = None if scheme is None else iter(scheme.get_request_iterator())
        iterator = DataIterator(self, requests, as_dict)
        in_workers = placement.stand_in(self)
        return iterator if in_workers is None else in_workers.adopt(iterator)

    def iterate_epochs(self, as_dict: bool = False) -> Iterator[DataIterator]:
        """Yield one epoch iterator after another, without end."""
        while True:
            yield self.get_epoch_iterator(as_dict=as_dict)

    def __iter__(self) -> DataIterator:
        return start_epoch(self)

    def __repr__(self) -> str:
        return display.stream_line(self)

    def _repr_html_(self) -> str:
        return display.stream_table(self)

    def pipe(self, transformer: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Return ``transformer(self, *args, **kwargs)``, so that a chain reads left to right."""
        return transformer(self, *args, **kwargs)

    def explain(self) -> None:
        """Print each stage with its spec and, in a chain with `Parallel`, where it runs and why."""
        print(placement.explanation(self))

    def reset(self) -> None:
        """Go back to the start of the data."""
        for upstream in self.stage_inputs():
            upstream.reset()

    def close(self) -> None:
        """Release whatever the stream holds open."""
        for upstream in self.stage_inputs():
            upstream.close()

    def next_epoch(self) -> None:
        """Move the underlying data on to its next epoch."""
        for upstream in self.stage_inputs():
            upstream.next_epoch()

    @property
    def stage_name(self) -> str:
        return type(self).__name__

    def stage_inputs(self) -> Sequence["AbstractDataStream"]:
        """List the streams that this one reads: those that it holds, alone or in a list."""
        found: list[AbstractDataStream] = []
        for value in vars(self).values():
            group = value if isinstance(value, list | tuple) else (value,)
            if group and isinstance(group[0], AbstractDataStream):
                found.extend(stream for stream in group if isinstance(stream, AbstractDataStream))
        return found

    @property
    def _reads_one_item(self) -> bool:
        """Whether the stage gives exactly one item for each item or request that it takes."""
        return not self.stage_inputs()

    def output_spec(self) -> Mapping[str, SourceSpec]:
        return {}

    def output_labels(self) -> Labels:
        """Give the labels that pass through this stage as they were given, however loose."""
        return {}

    def epoch_counts(self) -> Counts:
        return None, None

    def _start_epoch(self) -> DataIterator:
        return start_epoch(self)

    def _failing_position(self, delivered: int) -> int:
        return delivered

    def _held_generators(self) -> list[Any]:
        """List the generators whose state is part of this stage's."""
        return generators_in(self)

    def _explain_state(self, cost: str) -> None:
        """Warn, if the stage is stateful by accident, that this rules out `cost`."""

    @property
    def _seeks(self) -> bool:
        """Whether `get_stage_state` and `_held_generators` cover all of the stage's state."""
        return self.stateless

    def get_stage_state(self) -> Any:
        """Give, for JSON, the stage's own state and its upstream's cursor."""
        return None

    def set_stage_state(self, where: Any) -> None:
        """Go to what `get_stage_state` gave."""
