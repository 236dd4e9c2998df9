"""The stream at the start of a chain: a dataset, read as an iteration scheme says."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from fuel_stream.core.declarations import assignable
from fuel_stream.core.labels import Labels, rebatch
from fuel_stream.core.randomness import generators_in
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.samplers.base import Sampler
from fuel_stream.samplers.windows import WindowReader, WindowRequest, check_reach
from fuel_stream.schemes import Counts, IterationScheme
from fuel_stream.streams.base import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator

if TYPE_CHECKING:
    from fuel_stream.datasets.base import Dataset


class DataStream(AbstractDataStream):
    """Read a dataset, in the order that an iteration scheme gives.

    Parameters
    ----------
    dataset
        The dataset, which is opened at once.
    iteration_scheme
        Leave it out for a dataset that takes no requests, such as an `IterableDataset`.
    axis_labels
        Labels to use in place of the dataset's.
    """

    _transient = ("data_state", "_fresh_state", "_window_reader")
    _sources: tuple[str, ...] | None = None

    def __init__(
        self,
        dataset: "Dataset",
        iteration_scheme: IterationScheme | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        if not hasattr(type(dataset), "get_example_stream"):
            raise TypeError(
                f"DataStream needs a Dataset, not {type(dataset).__name__}. "
                "Wrap arrays in IndexableDataset and iterables in IterableDataset, or subclass it."
            )
        super().__init__(iteration_scheme, axis_labels)
        if iteration_scheme is None:
            self.produces_examples = True
        if axis_labels is not None:
            self.axis_labels = rebatch(axis_labels, True, self.produces_batches)
        self.dataset = dataset
        self.data_state = dataset.open()
        self._fresh_state = True
        self._window_reader = WindowReader()

    @classmethod
    def default_stream(cls, dataset: "Dataset", **kwargs: Any) -> "Self | AbstractDataStream":
        """Make a stream with the dataset's default transformers applied."""
        return dataset.apply_default_transformers(cls(dataset, **kwargs))

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of an item's values; the dataset's, unless assigned."""
        return self.dataset.sources if self._sources is None else self._sources

    @sources.setter
    def sources(self, names: Sequence[str]) -> None:
        self._sources = tuple(names)

    def get_data(self, request: Any = None) -> Any:
        if isinstance(request, WindowRequest):
            return request.cut(
                self._window_reader.read(request.window, self.dataset, self.data_state)
            )
        return self.dataset.get_data(self.data_state, request)

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        if isinstance(scheme := self.iteration_scheme, Sampler):
            check_reach(scheme.sampler_name, scheme._reach, self.dataset)
        elif getattr(scheme, "requests_sizes", False) and self.dataset.takes_arrays:
            raise ValueError(
                f"{type(self.dataset).__name__} would take the batch sizes of "
                f"{type(scheme).__name__} for indices, and give one example over and over. Use "
                "SequentialScheme, ShuffledScheme or dataset.stream(batch_size)."
            )
        if not self._fresh_state:
            self.next_epoch()
        self._fresh_state = False
        return super().get_epoch_iterator(as_dict)

    def close(self) -> None:
        self._window_reader.clear()
        self.dataset.close(self.data_state)

    def reset(self) -> None:
        self.data_state = self.dataset.reset(self.data_state)
        self._fresh_state = True

    def next_epoch(self) -> None:
        self.data_state = self.dataset.next_epoch(self.data_state)

    @property
    def stage_name(self) -> str:
        return f"{type(self).__name__}({type(self.dataset).__name__})"

    @property
    def _seeks(self) -> bool:
        # A request by index says all that there is to know about where the stream stands.
        scheme = self.iteration_scheme
        if scheme is None or getattr(scheme, "requests_sizes", False):
            return False
        dataset = self.dataset
        if dataset.stateless:
            return True
        # Reading a window again would make the dataset's random draws again.
        draws_ahead = getattr(scheme, "reads_windows", False) and dataset._held_generators()
        return self.data_state is None and not (dataset._has_own_epochs or draws_ahead)

    @assignable
    def stateless(self) -> bool:
        return self._seeks and self.dataset.stateless

    @property
    def _epochs_are_alike(self) -> bool:  # type: ignore[override]
        return self.iteration_scheme is None and self.dataset.stateless

    @property
    def _is_spent(self) -> bool:  # type: ignore[override]
        return self.dataset._is_spent

    def _held_generators(self) -> list[Any]:
        return generators_in(self) + self.dataset._held_generators()

    def output_spec(self) -> Mapping[str, SourceSpec]:
        if self.iteration_scheme is None and self.produces_batches:
            # What the dataset calls an example has been declared to be a batch.
            return {}
        return dict(zip(self.sources, declared_spec(self.dataset).values(), strict=False))

    def output_labels(self) -> Labels:
        return rebatch(self.dataset.axis_labels or {}, True, self.produces_batches)

    def epoch_counts(self) -> Counts:
        scheme = self.iteration_scheme
        if scheme is None:
            length = self.dataset.known_length
            return (None, length) if self.produces_batches else (length, None)
        # A scheme of sizes cannot know when the dataset runs out.
        return (None, None) if getattr(scheme, "requests_sizes", True) else scheme.epoch_counts()
