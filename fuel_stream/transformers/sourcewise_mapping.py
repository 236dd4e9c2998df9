"""A function that changes each chosen source by itself."""

import functools
from collections.abc import Callable, Iterable
from collections.abc import Mapping as MappingType
from typing import Any

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.spec import (
    UNKNOWN,
    SourceSpec,
    checked_spec,
)
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.mapping import CallsFunction
from fuel_stream.transformers.sourcewise import AgnosticSourcewiseTransformer
from fuel_stream.watching.calls import PathProbe, probe_for


class SourcewiseMapping(CallsFunction, AgnosticSourcewiseTransformer):
    """Apply a function to each chosen source of each item; the others keep their spec.

    Parameters
    ----------
    data_stream, which_sources, **kwargs
        As for `SourcewiseTransformer`.
    mapping
        Takes one source's value, an example or a whole batch, and returns the new one.
    spec, stateful
        As for `Mapping`.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[[Any], Any],
        which_sources: str | Iterable[str] | None = None,
        *,
        spec: MappingType[str, SourceSpec] | None = None,
        stateful: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, which_sources=which_sources, **kwargs)
        self.mapping, self.stateful = mapping, stateful
        self._check_function()
        self._given_spec = checked_spec(spec, self.which_sources)

    @property
    def _user_function(self) -> Callable[..., Any]:
        return self.mapping

    @functools.cached_property
    def _probe(self) -> EpochState[PathProbe | None]:
        return probe_for(self.mapping)

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        if self._probe is not None:
            # No code of the user's hands the value to this library's function, so we report it.
            self._probe.__contains__([source_data])
        return self.mapping(source_data)

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return self._given_spec.get(name, UNKNOWN)

    @property
    def _keeps_examples(self) -> bool:  # type: ignore[override]
        return set(self.which_sources) != set(self.sources)
