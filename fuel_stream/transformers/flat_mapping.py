"""A function that makes any number of items of each."""

from collections.abc import Callable, Iterable
from collections.abc import Mapping as MappingType
from typing import Any

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import EpochState
from fuel_stream.core.failures import locate
from fuel_stream.core.spec import SourceSpec, checked_spec
from fuel_stream.core.values import Item
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import failure_place, leak_error
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import checked_stream
from fuel_stream.transformers.buffering import Splitting
from fuel_stream.transformers.mapping import MapsItems


class FlatMapping(Splitting, MapsItems):
    """Apply a function that yields any number of items for each, such as a text's paragraphs.

    What one input becomes is held in memory at once.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    mapping
        Takes an item, and yields tuples or dicts, or returns a list of them.
    sources, mapping_accepts, spec, stateful
        As for `Mapping`.
    """

    stateless = MapsItems.stateless
    _items: EpochState[list[Item]] = []  # noqa: RUF012

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[..., Iterable[Any]],
        *,
        sources: str | Iterable[str] | None = None,
        mapping_accepts: type = list,
        spec: MappingType[str, SourceSpec] | None = None,
        stateful: bool | None = None,
        **kwargs: Any,
    ) -> None:
        checked_stream(data_stream, type(self).__name__)
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)
        self._set_mapping(mapping, mapping_accepts, stateful)
        self._name_sources(data_stream.sources if sources is None else sources)
        self._given_spec = checked_spec(spec, self.sources)

    @property
    def stage_kind(self) -> Kind:  # type: ignore[override]
        return Kind.SPLIT if self.stateless else Kind.OPAQUE

    def _read_pieces(self) -> int:
        child = self.child_epoch_iterator
        data = next(child)
        try:
            self._items = self._items_of(data)
        except Exception as error:
            # The position that helps is the input's, not that among the items made.
            locate(error, failure_place(error, self, child.position - 1, child.origins))
            raise
        return len(self._items)

    def _items_of(self, data: Item) -> list[Item]:
        try:
            results = self.mapping(self._argument(data))
        except StopIteration as error:
            raise leak_error(self, error) from error
        if not isinstance(results, Iterable) or isinstance(results, str | bytes | MappingType):
            raise TypeError(
                f"{self.stage_title} must yield its items or return a list of them, not return "
                f"{type(results).__name__}."
            )
        # A generator may refill what it yields, and the items share what passes through.
        return [copied(self._named_item(result, data)) for result in results]

    def _piece(self, index: int) -> Item:
        return self._items[index]

    def transform_spec(self, spec: MappingType[str, SourceSpec]) -> MappingType[str, SourceSpec]:
        return self._given_spec

    def stated_counts(self) -> Counts:
        return None, None
