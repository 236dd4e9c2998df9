"""What every stream can do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fuel_stream.core.categories import categories_of, var_names_of
from fuel_stream.core.declarations import assignable, data_hook, open_hook
from fuel_stream.core.labels import Labels, LabelView, labels_of, with_labels
from fuel_stream.core.spec import UNKNOWN, Spec, declared_spec
from fuel_stream.core.values import Array
from fuel_stream.schemes import ConstantScheme, IterationScheme
from fuel_stream.streams import display, epochs, placement
from fuel_stream.streams.delegation import delegate_for
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.methods import RowMethods
from fuel_stream.streams.stage import Stage, too_deep

if TYPE_CHECKING:
    from fuel_stream.streams.profiling import Profile


class _OnlyOnDatasets:
    """An attribute that a stream lacks, whose error says how to get a dataset."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, stream: Any, owner: Any = None) -> Any:
        # A user's mixin may have an attribute of this name.
        others = super(AbstractDataStream, owner if stream is None else stream)
        if any(self._name in vars(cls) for cls in owner.__mro__ if cls is not AbstractDataStream):
            return getattr(others, self._name)
        batches = ", or use batch(size) on this stream" if self._name == "stream" else ""
        raise AttributeError(
            f"This is a stream, and only a dataset has {self._name}(). Call save(path) first, "
            f"which returns a dataset{batches}."
        )


class AbstractDataStream(RowMethods, Stage):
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

    _axis_labels: Labels | None = None
    _produces_examples: bool | None = None

    # Not `__getattr__`, which would slow every lookup and hide the errors of properties. There is
    # no such advice for `len` and indexing, as other code would then take a stream for a sequence.
    if not TYPE_CHECKING:
        stream, select, split, unique, stats, lengths, with_files, to_arrow = (
            _OnlyOnDatasets() for _ in range(8)
        )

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
                f"{self.stage_title} does not say whether it produces examples or batches. "
                "Set produces_examples, or give it an iteration scheme."
            )
        return self._produces_examples

    @produces_examples.setter
    def produces_examples(self, value: bool) -> None:
        if self.iteration_scheme is not None:
            raise ValueError(
                f"{self.stage_title} has an iteration scheme, which decides produces_examples."
            )
        self._produces_examples = value

    @property
    def stage_is_batched(self) -> bool:
        # A subclass may have put an attribute or property of its own in the place of ours.
        is_ours = type(self).produces_examples is AbstractDataStream.produces_examples
        is_unset = is_ours and self.iteration_scheme is None and self._produces_examples is None
        return not is_unset and not self.produces_examples

    @assignable
    def spec(self) -> Spec:
        """A `SourceSpec` for each source, worked out without reading an item."""
        try:
            return self.derived_spec()
        except RecursionError as error:
            raise too_deep(self, error) from None

    def derived_spec(self) -> Spec:
        own, sources = self.stated_spec(), self.sources
        if len(own) == len(sources) and set(own) != set(sources):
            # Assigning to `sources` renames them.
            own = dict(zip(sources, own.values(), strict=True))
        spec = {name: own.get(name, UNKNOWN) for name in sources}
        return with_labels(spec, self._axis_labels, self.stage_is_batched)

    @property
    def axis_labels(self) -> Labels | None:
        """The spec's labels as Fuel gives them: with ``'batch'`` first on a batch stream."""
        if self._axis_labels is not None:
            return self._axis_labels
        declared = self.stated_spec() and declared_spec(self)
        labels = {**labels_of(declared, self.stage_is_batched), **self.stage_axis_labels()}
        return LabelView(self, labels) if labels else None

    @axis_labels.setter
    def axis_labels(self, labels: Mapping[str, Any] | None) -> None:
        self._axis_labels = None if labels is None else dict(labels)

    @assignable
    def categories(self) -> Mapping[str, Any]:
        """For each source of integer codes whose names are known, the list of those."""
        return categories_of(declared_spec(self))

    @assignable
    def var_names(self) -> Array:
        """The names of the columns, such as genes. Without any, there is no such attribute."""
        return var_names_of(declared_spec(self))

    @assignable
    def num_examples(self) -> int | None:
        """The examples in an epoch, or None when unknown."""
        return self.stated_counts()[0]

    @assignable
    def num_batches(self) -> int | None:
        """The batches in an epoch; None when unknown, and on an example stream."""
        return self.stated_counts()[1]

    @assignable
    def failures(self) -> Sequence[Any]:
        """The examples that `SkipErrors` has dropped in this epoch, as (where, stage, error)."""
        return self.stage_failures()

    @open_hook
    def get_data(self, request: Any = None) -> Any:
        """Return the next item, or raise `StopIteration` at the end of the epoch."""
        raise NotImplementedError(f"{self.stage_title} must define get_data or get_epoch_iterator.")

    @data_hook
    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        """Start an epoch and return its iterator, of dicts if `as_dict`, else of tuples."""
        epochs.begin_epoch(self)
        scheme = self.iteration_scheme
        requests = None if scheme is None else iter(scheme.get_request_iterator())
        self.start_prefetch(requests)
        iterator = DataIterator(self, requests, as_dict)
        if (delegate := delegate_for(self)) is not None:
            delegate.attach(iterator)
        return iterator

    def iterate_epochs(self, as_dict: bool = False) -> Iterator[DataIterator]:
        """Yield one epoch iterator after another, without end."""
        while True:
            yield self.get_epoch_iterator(as_dict=as_dict)

    def __iter__(self) -> DataIterator:
        return start_epoch(self, is_outermost=True)

    def __repr__(self) -> str:
        return display.stream_line(self)

    def _repr_html_(self) -> str:
        return display.stream_table(self)

    def _as_stream(self, sources: tuple[str, ...] = ()) -> "AbstractDataStream":
        return self

    def batch(self, size: int, *, drop_last: bool = False) -> "AbstractDataStream":
        """Return a stream of batches of so many examples. `drop_last` leaves out a short one."""
        from fuel_stream.transformers.batching import Batch

        return Batch(self, ConstantScheme(size), strictness=int(drop_last))

    def take(self, count: int) -> "AbstractDataStream":
        """Return a stream of each epoch's first so many items."""
        from fuel_stream.transformers.combining import Take

        return Take(self, count)

    def explain(self) -> None:
        """Print each stage with its spec and, in a chain with `Parallel`, where it runs and why."""
        print(placement.explanation(self))

    def profile(self, items: int = 50) -> "Profile":
        """Time each stage, on a copy of the chain that is read in this thread.

        Parameters
        ----------
        items
            The examples or batches to time, after one that warms up.

        Returns
        -------
        Profile
            Rows with ``stage``, ``seconds``, ``rate`` and ``bytes``, which show as a table with
            advice on the slowest stage.
        """
        from fuel_stream.streams.profiling import profile

        return profile(self, items)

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
