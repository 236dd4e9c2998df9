"""The dataset protocol: all that the engine asks of a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from fuel_stream.core.declarations import (
    Declaring,
    SafeDefault,
    data_hook,
    is_own_code,
    open_hook,
    safe_default,
)
from fuel_stream.core.keys import number_keys
from fuel_stream.core.randomness import CarriedState, generators_in
from fuel_stream.core.spec import UNKNOWN, SourceSpec, is_dense
from fuel_stream.core.values import Array, Item

# Reads many examples as a column for each source, whose elements are just what single reads give.
# It takes a state and rows. For a `Reader` it takes the most to give, and does not move the reader.
BlockReader: TypeAlias = Callable[[Any, Any], Item | None]


class DataSource(Declaring, ABC):
    """A dataset, as the engine sees it. Every declaration has a default that is safe."""

    # Whether reading changes nothing but the state that `open` returned.
    stateless: SafeDefault[bool] = False
    # Whether a batch may be requested as a range or an array, not only as Fuel's list.
    takes_arrays: SafeDefault[bool] = False
    # Whether `get_data` gives values that are the caller's own. If not, a stream copies them.
    gives_copies: SafeDefault[bool] = False
    # What a request costs besides its bytes, in calls that gather one source from one store.
    calls_per_request: SafeDefault[int] = 1
    # The rows that are read or decoded together, where storage has such blocks.
    stored_block_rows: int | None = None

    @property
    @abstractmethod
    def sources(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def axis_labels(self) -> Mapping[str, Any] | None: ...

    @property
    @abstractmethod
    def length_if_known(self) -> int | None: ...

    @abstractmethod
    def apply_default_transformers(self, stream: Any) -> Any: ...

    @abstractmethod
    @open_hook
    def get_data(self, state: Any = None, request: Any = None) -> Item:
        """Return a tuple with one value for each source.

        Parameters
        ----------
        state
            What `open` returned.
        request
            What the iteration scheme asks for, if there is one.
        """

    def open(self) -> Any:
        """Return the state that one reader needs, such as an open file."""
        return None

    def close(self, state: Any) -> None:
        """Release a state."""

    @data_hook
    def reset(self, state: Any) -> Any:
        """Return a state at the start of the data."""
        self.close(state)
        return self.open()

    @data_hook
    def next_epoch(self, state: Any) -> Any:
        """Return the state for the next epoch."""
        return self.reset(state)

    @property
    def has_own_epochs(self) -> bool:
        # Whether a subclass does something of its own between epochs.
        cls = type(self)
        return cls.next_epoch is not DataSource.next_epoch or cls.reset is not DataSource.reset

    @safe_default
    def stated_spec(self) -> Mapping[str, SourceSpec]:
        # The sources that the dataset can describe by itself.
        return {}

    def carried_state(self) -> CarriedState:
        return CarriedState(generators_in(self), code=[] if is_own_code(type(self)) else [self])

    def describe_origin(self, key: Any) -> str:
        # Where a row, or a reader's record, came from.
        return f"row {key}"

    def row_keys(self, rows: Any) -> Array:
        # The key of each row, or of each of a reader's records. See `core/keys.py`.
        return number_keys(rows)

    def prefetch_rows(self, rows: Array | range) -> None:
        # A hint that these rows will be requested soon. It changes no result.
        return None

    @safe_default
    def usual_row_bytes(self) -> int | None:
        # An example's usual size, where the spec does not tell it.
        return None

    @safe_default
    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        # If `packed`, text and bytes may come as `PackedStrings`, which suit a store.
        own = self.stated_spec() if self.takes_arrays and self.stateless else {}
        is_stacked = all(is_dense(own.get(name, UNKNOWN)) for name in self.sources)
        return self.get_data if is_stacked else None

    @safe_default
    def get_padded(self, sources: Sequence[str], rows: Array | range) -> Item | None:
        # A batch with those sources as `PaddedRows`, if the dataset can pad as it reads.
        return None
