"""Transformers that name and pick sources, leaving their values alone."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from fuel_stream.core.declarations import left_out
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.base import AgnosticTransformer, checked_names

logger = logging.getLogger(__name__)


class Rename(AgnosticTransformer):
    """Give sources other names.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    names
        A dict from old name to new.
    on_non_existent
        What to do about an old name that the stream lacks.
    """

    stateless = True
    _keeps_examples = True
    is_rowwise = True

    def __init__(
        self,
        data_stream: AbstractDataStream,
        names: Mapping[str, str],
        on_non_existent: Literal["raise", "warn", "ignore"] = "raise",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        if on_non_existent not in ("raise", "warn", "ignore"):
            raise ValueError(
                f"on_non_existent must be 'raise', 'warn' or 'ignore', not {on_non_existent!r}."
            )
        if missing := [name for name in names if name not in data_stream.sources]:
            message = f"Rename cannot find {missing}: the sources are {data_stream.sources}."
            if on_non_existent == "raise":
                raise KeyError(message)
            logger.log(logging.WARNING if on_non_existent == "warn" else logging.DEBUG, message)
        self.names = {old: new for old, new in names.items() if old not in missing}
        self.sources = tuple(self.names.get(name, name) for name in data_stream.sources)
        if len(set(self.sources)) < len(self.sources):
            raise KeyError(f"Rename would give two sources one name: {self.sources}.")

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("on_non_existent")

    def transform_any(self, data: Item) -> Item:
        return data

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return {self.names.get(name, name): own for name, own in spec.items()}

    def _passed_labels(self, labels: Labels) -> Labels:
        return {self.names.get(name, name): axes for name, axes in labels.items()}


class FilterSources(AgnosticTransformer):
    """Keep only some sources, in the order that the stream has them.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    sources
        The sources to keep.
    """

    stateless = True
    _keeps_examples = True
    is_rowwise = True

    def __init__(
        self, data_stream: AbstractDataStream, sources: str | Iterable[str], **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        wanted = checked_names(sources, data_stream, "FilterSources")
        self._kept = [index for index, name in enumerate(data_stream.sources) if name in wanted]
        self.sources = [data_stream.sources[index] for index in self._kept]

    def _fingerprint(self) -> dict[str, Any]:
        # `sources` alone would not tell, as assigning to it renames them.
        return super()._fingerprint() | {"kept columns": self._kept}

    def transform_any(self, data: Item) -> Item:
        return tuple([data[index] for index in self._kept])

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return {name: own for i, (name, own) in enumerate(spec.items()) if i in self._kept}

    def _passed_labels(self, labels: Labels) -> Labels:
        return {name: axes for name, axes in labels.items() if name in self.sources}
