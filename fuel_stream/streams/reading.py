"""The stream at the start of a chain: a dataset, read as an iteration scheme says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import EpochState, assignable, data_hook
from fuel_stream.core.labels import Labels, rebatch
from fuel_stream.core.randomness import CarriedState, generators_in
from fuel_stream.core.reader import Reader
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.samplers.base import EpochRequests, Sampler
from fuel_stream.samplers.gathering import LEAST_CALLS, Gathering
from fuel_stream.samplers.windows import WindowReader, WindowRequest
from fuel_stream.schemes import Counts, IterationScheme, declared
from fuel_stream.streams.base import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin, Position, origins_of_request
from fuel_stream.streams.source import DataSource
from fuel_stream.streams.stage import Kind, with_findings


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

    data_state: EpochState[Any]
    _fresh_state: EpochState[bool]
    _window_reader: EpochState[WindowReader]
    _gathering: EpochState[Gathering | None] = None
    _sources: tuple[str, ...] | None = None

    def __init__(
        self,
        dataset: DataSource,
        iteration_scheme: IterationScheme | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(dataset, DataSource):
            raise TypeError(
                f"DataStream needs a Dataset, not {type(dataset).__name__}. "
                "Wrap arrays in IndexableDataset and iterables in IterableDataset, or subclass it."
            )
        super().__init__(iteration_scheme, axis_labels)
        if iteration_scheme is None:
            self.produces_examples = True
        if axis_labels is not None:
            self.axis_labels = rebatch(axis_labels, True, self.stage_is_batched)
        self.dataset = dataset
        self.data_state = dataset.open()
        self._fresh_state = True
        self._window_reader = WindowReader()

    @classmethod
    def default_stream(cls, dataset: DataSource, **kwargs: Any) -> "Self | AbstractDataStream":
        """Make a stream with the dataset's default transformers applied."""
        stream: AbstractDataStream = dataset.apply_default_transformers(cls(dataset, **kwargs))
        return stream

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of an item's values; the dataset's, unless assigned."""
        return self.dataset.sources if self._sources is None else self._sources

    @sources.setter
    def sources(self, names: Sequence[str]) -> None:
        self._sources = tuple(names)

    def get_data(self, request: Any = None) -> Any:
        dataset = self.dataset
        gathering = self._gathering if type(request) is np.ndarray else None
        if gathering is not None:
            request = gathering.in_window(request) or request
        if isinstance(request, WindowRequest):
            data = self._window_reader.read(request, dataset, self.data_state)
        else:
            data = dataset.get_data(self.data_state, request)
            if gathering is not None:
                gathering.measure(data, len(request))
        if dataset.gives_copies and type(request) is not slice:
            return data
        # A later stage may edit its input in place, which must not reach the dataset.
        return copied(data, shares=True)

    @data_hook
    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        scheme, name = self.iteration_scheme, type(self.dataset).__name__
        if isinstance(scheme, Sampler):
            scheme.check_rows_exist(self.dataset.length_if_known, name)
        elif declared(scheme).requests_sizes and self.dataset.takes_arrays:
            raise ValueError(
                f"{name} would take the batch sizes of {type(scheme).__name__} for indices, and "
                "give one example over and over. Use SequentialScheme, ShuffledScheme or "
                "dataset.stream(batch_size)."
            )
        if not self._fresh_state:
            self.next_epoch()
        self._fresh_state = False
        return super().get_epoch_iterator(as_dict)

    def start_prefetch(self, requests: Any) -> None:
        if isinstance(requests, EpochRequests):
            requests.prefetch, calls = self.dataset.prefetch_rows, self.dataset.calls_per_request
            is_costly = calls >= LEAST_CALLS
            self._gathering = Gathering(requests, calls, requests.prefetch) if is_costly else None

    def close(self) -> None:
        self._window_reader.clear()
        self.dataset.close(self.data_state)

    def reset(self) -> None:
        self.data_state = self.dataset.reset(self.data_state)
        self._fresh_state = True

    def next_epoch(self) -> None:
        self.data_state = self.dataset.next_epoch(self.data_state)

    @property
    def stage_title(self) -> str:
        return f"{type(self).__name__}({type(self.dataset).__name__})"

    @property
    def stage_kind(self) -> Kind:
        dataset, scheme = self.dataset, declared(self.iteration_scheme)
        if self.stage_watch is not None and self.stage_watch.is_stateful:
            return Kind.OPAQUE
        if self.iteration_scheme is None:
            if not dataset.stateless:
                return Kind.OPAQUE
            return Kind.MAP if isinstance(self.data_state, Reader) else Kind.SEQUENCE
        if scheme.requests_sizes:
            return Kind.OPAQUE
        if getattr(dataset, "stateful", None) is True:
            return Kind.OPAQUE
        # A request by index says all that there is to know about where the stream stands.
        if dataset.stateless and self.stage_watch is None:
            return Kind.MAP
        # Reading a window again would make the dataset's random draws again.
        draws_ahead = scheme.reads_windows and self.carried_state().generators
        has_own_state = self.data_state is not None or dataset.has_own_epochs
        has_state = draws_ahead or (has_own_state and not dataset.stateless)
        return Kind.OPAQUE if has_state else Kind.MAP

    @assignable
    def stateless(self) -> bool:
        scheme = self.iteration_scheme
        by_index = scheme is not None and not declared(scheme).requests_sizes
        return by_index and self.dataset.stateless

    def item_origins(self, request: Any) -> Sequence[Origin]:
        scheme, reader = self.iteration_scheme, self.data_state
        if scheme is None:
            if isinstance(reader, Reader):
                return ((self.dataset, (reader.part, reader.label)),)
            if self.stage_is_batched or not (progress := self.stage_progress):
                return ()
            return ((self.dataset, Position(progress.position - 1)),)
        if type(request) is int:
            # On a batch stream, it is a size.
            return ((self.dataset, request),) if scheme.requests_examples else ()
        return origins_of_request(self.dataset, request)

    def carried_state(self) -> CarriedState:
        own = self.dataset.carried_state()
        return with_findings(self, replace(own, generators=generators_in(self) + own.generators))

    def users_code(self) -> Sequence[Any]:
        return self.dataset.carried_state().code

    def claims_stateless(self) -> bool:
        return bool(self.dataset.stateless)

    def get_stage_state(self) -> Any:
        return self.data_state.tell() if self.iteration_scheme is None else None

    def set_stage_state(self, state: Any) -> None:
        if self.iteration_scheme is None:
            self.data_state.seek(state)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        if self.iteration_scheme is None and self.stage_is_batched:
            # What the dataset calls an example has been declared to be a batch.
            return {}
        return dict(zip(self.sources, declared_spec(self.dataset).values(), strict=False))

    def stage_axis_labels(self) -> Labels:
        return rebatch(self.dataset.axis_labels or {}, True, self.stage_is_batched)

    def stated_counts(self) -> Counts:
        scheme = self.iteration_scheme
        if scheme is None:
            length = self.dataset.length_if_known
            return (None, length) if self.stage_is_batched else (length, None)
        # A scheme of sizes cannot know when the dataset runs out.
        return (None, None) if declared(scheme).requests_sizes else declared(scheme).stated_counts()
