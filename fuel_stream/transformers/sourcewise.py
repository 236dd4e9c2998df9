"""The base classes of transformers that change each source by itself."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fuel_stream.core.declarations import EpochState, is_own_code, open_hook, safe_default
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import UNKNOWN, SourceSpec, declared_spec
from fuel_stream.core.values import Item, as_tuple, map_arrays
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.base import AgnosticTransformer, Transformer, checked_names

logger = logging.getLogger(__name__)


def default_sources(stage: Transformer, skips: Callable[[SourceSpec], bool]) -> tuple[str, ...]:
    """Choose the input's sources, less those whose spec shows that the stage cannot take them."""
    spec = declared_spec(stage.data_stream)
    fitting = tuple(name for name in spec if not skips(spec[name]))
    # A user's subclass may take more. If none fits, the first item's error says what is needed.
    return fitting if fitting and is_own_code(type(stage)) else tuple(spec)


class SourcewiseTransformer(Transformer):
    """A transformer that changes each chosen source by itself; the others keep their spec.

    Parameters
    ----------
    data_stream, produces_examples, **kwargs
        As for `Transformer`.
    which_sources
        The sources to change. By default, all.
    """

    _chosen_sources: EpochState[list[tuple[int, str]] | None] = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        produces_examples: bool | None = None,
        which_sources: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if self.iteration_scheme is None:
            self.produces_examples = (
                data_stream.produces_examples if produces_examples is None else produces_examples
            )
        self.which_sources = which_sources

    @property
    def which_sources(self) -> tuple[str, ...]:
        """The sources that this stage changes."""
        return self._which_sources

    @which_sources.setter
    def which_sources(self, names: str | Iterable[str] | None) -> None:
        # A subclass may assign this before it has a stream to check the names against.
        if (upstream := getattr(self, "data_stream", None)) is not None:
            names = upstream.sources if names is None else names
            names = checked_names(names, upstream, "which_sources")
        self._which_sources = as_tuple(() if names is None else names)
        self._chosen_sources = None

    @property
    def _keeps_examples(self) -> bool:  # type: ignore[override]
        is_described = type(self)._source_spec is not SourcewiseTransformer._source_spec
        return is_described or set(self.which_sources) != set(self.data_stream.sources)

    @open_hook
    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        """Return what one source of an example becomes."""
        raise NotImplementedError(
            f"{self.stage_title} does not take examples: put Batch before it."
        )

    @open_hook
    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        """Return what one source of a batch becomes."""
        raise NotImplementedError(
            f"{self.stage_title} does not take batches: put Unpack before it."
        )

    def transform_example(self, example: Item) -> Item:
        return self._apply_sourcewise(example, self.transform_source_example)

    def transform_batch(self, batch: Item) -> Item:
        return self._apply_sourcewise(batch, self.transform_source_batch)

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        if self._chosen_sources is None:
            names = enumerate(self.data_stream.sources)
            self._chosen_sources = [
                (index, name) for index, name in names if name in self.which_sources
            ]
        values = list(data)
        for index, name in self._chosen_sources:
            values[index] = hook(values[index], name)
        return tuple(values)

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return {
            name: self._source_spec(own, name) if name in self.which_sources else own
            for name, own in spec.items()
        }

    @safe_default
    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        """Give what the spec of one chosen source becomes."""
        return UNKNOWN

    def _passed_labels(self, labels: Labels) -> Labels:
        return {name: axes for name, axes in labels.items() if name not in self.which_sources}


class AgnosticSourcewiseTransformer(AgnosticTransformer, SourcewiseTransformer):
    """A sourcewise transformer that treats examples and batches alike."""

    @abstractmethod
    @open_hook
    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        """Return what one source of an example or batch becomes."""

    def transform_any(self, data: Item) -> Item:
        return self._apply_sourcewise(data, self.transform_any_source)


class ElementwiseTransformer(AgnosticSourcewiseTransformer):
    """A stateless transformer that changes values but not shapes or labels.

    A subclass writes `transform_any_source`, which receives a whole batch if that is one
    array, and each example of a ragged one.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`.
    """

    stateless = True

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)

    def transform_example(self, example: Item) -> Item:
        return self._apply_sourcewise(example, self.transform_any_source)

    def transform_batch(self, batch: Item) -> Item:
        return self._apply_sourcewise(batch, self._transform_arrays)

    def _transform_arrays(self, batch: Any, name: str) -> Any:
        return map_arrays(lambda array: self.transform_any_source(array, name), batch)

    transform_spec = SourcewiseTransformer.transform_spec
    _keeps_examples = True
    stated_counts = Transformer.stated_counts

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return replace(spec, dtype=None).with_names(var_names=spec.var_names)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


class ExpectsAxisLabels:
    """A mixin for transformers that need their input's axes in a certain order."""

    _verified: EpochState[set[str]]

    def verify_axis_labels(
        self, expected: Sequence[str], actual: Sequence[str] | None, source_name: str
    ) -> None:
        """Check a source's labels, the first time that it is seen.

        Raises
        ------
        AxisLabelsMismatchError
            If they differ from `expected`. Missing labels only log a warning.
        """
        verified = vars(self).setdefault("_verified", set())
        if source_name in verified:
            return
        name = type(self).__name__
        if actual is None:
            logger.warning(
                "Source %r has no axis labels; %s assumes %s.", source_name, name, tuple(expected)
            )
        elif tuple(actual) != tuple(expected):
            raise AxisLabelsMismatchError(
                f"{name} needs source {source_name!r} with the axes {tuple(expected)}, but they "
                f"are {actual}. Put Transpose before it, correct the labels, or leave it out with "
                "which_sources."
            )
        verified.add(source_name)
