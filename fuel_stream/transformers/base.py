"""The base classes of all transformers."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream import checkpoint
from fuel_stream.declarations import open_hook
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.iterator import DataIterator, start_epoch
from fuel_stream.labels import Labels, rebatch
from fuel_stream.randomness import keyed_rng
from fuel_stream.schemes import Counts
from fuel_stream.spec import UNKNOWN, SourceSpec
from fuel_stream.streams import AbstractDataStream
from fuel_stream.values import Item, map_arrays

logger = logging.getLogger(__name__)


def checked_stream(stream: Any, user: str) -> AbstractDataStream:
    if not isinstance(stream, AbstractDataStream):
        hint = " Call its stream() method first." if hasattr(stream, "stream") else ""
        raise TypeError(f"{user} needs a data stream, not {type(stream).__name__}.{hint}")
    return stream


def checked_names(names: str | Iterable[str], stream: AbstractDataStream, what: str) -> Any:
    """Turn one name or several into a tuple, refusing those that the stream lacks."""
    names = (names,) if isinstance(names, str) else tuple(names)
    if unknown := [name for name in names if name not in stream.sources]:
        raise ValueError(f"{what} names {unknown}, but the stream's sources are {stream.sources}.")
    return names


def stage_rng(stage: AbstractDataStream, seed: int, position: int) -> "np.random.Generator":
    """Make the generator for one position in the current epoch of a stage that `_is_keyed`."""
    # Counting only keyed stages keeps the draws the same when a plain stage is put in.
    if "_stage_number" not in vars(stage):
        vars(stage)["_stage_number"] = sum(s._is_keyed for s in checkpoint.stages(stage))
    number = vars(stage)["_stage_number"]
    return keyed_rng(seed, number, checkpoint.progress_of(stage).epoch, position)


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

    child_epoch_iterator: DataIterator

    _data_hooks = (
        *AbstractDataStream._data_hooks,
        "transform_example",
        "transform_batch",
        "transform_any",
        "transform_source_example",
        "transform_source_batch",
        "transform_any_source",
    )
    _declarations = (
        "stateless",
        "_seeks",
        "_is_transparent",
        "transform_spec",
        "_source_spec",
        "_passed_labels",
        "_keeps_examples",
        "_is_rowwise",
        "_counts",
    )
    _transient: tuple[str, ...] = (
        "data_stream",
        "child_epoch_iterator",
        "_hook",
        "_stage_number",
        "_verified",
    )
    _upstream = ("data_stream",)
    _sources: tuple[str, ...] | None = None
    # Whether a batch comes out with as many examples as it went in with.
    _keeps_examples = False
    # Whether `transform_batch` of stacked examples equals the stack of each `transform_example`.
    _is_rowwise = False
    # The name of the hook for this epoch's items: looking it up once keeps get_data cheap.
    _hook: str | None = None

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

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        """Return the spec of this stage's output, given that of its input.

        A source that is left out is unknown, and by default all are.
        """
        return {}

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self.child_epoch_iterator = start_epoch(self.data_stream)
        self._hook = None
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        hook = self._hook or self._choose_hook()
        data = next(self.child_epoch_iterator)
        try:
            return getattr(self, hook)(data)
        except StopIteration as error:
            # A hook may read further items by itself, and so meet the epoch's true end.
            if (upstream := self.data_stream._progress) and upstream.ended:
                raise
            raise self._leak_error() from error

    @open_hook
    def transform_example(self, example: Item) -> Item:
        """Return what one example becomes."""
        raise NotImplementedError(f"{self._name} does not take examples: put Batch before it.")

    @open_hook
    def transform_batch(self, batch: Item) -> Item:
        """Return what one batch becomes."""
        raise NotImplementedError(f"{self._name} does not take batches: put Unpack before it.")

    @property
    def _reads_one_item(self) -> bool:
        return type(self).get_data is Transformer.get_data

    def _choose_hook(self) -> str:
        if self.produces_examples != self.data_stream.produces_examples:
            raise NotImplementedError(
                f"{self._name} turns examples into batches or the reverse, so it needs its own "
                "get_data."
            )
        self._hook = "transform_example" if self.produces_examples else "transform_batch"
        return self._hook

    def _refuse_request(self) -> None:
        raise ValueError(f"{self._name} takes no requests, so give it no iteration scheme.")

    def _leak_error(self) -> RuntimeError:
        return RuntimeError(
            f"{self._name} raised StopIteration, which would have ended the epoch early. "
            "Look for a next() on an exhausted iterator."
        )

    def _item_rng(self, seed: int) -> "np.random.Generator":
        """Make the generator for the item that was last read from upstream."""
        return stage_rng(self, seed, self.child_epoch_iterator._progress.position - 1)

    def _upstreams(self) -> Sequence[AbstractDataStream]:
        # A subclass may keep its upstream under a second name.
        return list({id(stream): stream for stream in super()._upstreams()}.values())

    def _own_spec(self) -> Mapping[str, SourceSpec]:
        return self.transform_spec(self.data_stream.spec)

    def _own_labels(self) -> Labels:
        upstream = self.data_stream
        labels = self._passed_labels(dict(upstream.axis_labels or {}))
        return rebatch(labels, upstream._is_batched, self._is_batched)

    def _passed_labels(self, labels: Labels) -> Labels:
        """Pick the upstream's Fuel-style labels that this stage leaves as they are."""
        return {}

    def _counts(self) -> Counts:
        upstream = self.data_stream
        if not upstream._is_batched:
            return upstream.num_examples, None
        return upstream.num_examples if self._keeps_examples else None, upstream.num_batches

    def _tell(self) -> Any:
        return checkpoint.tell(self.child_epoch_iterator)

    def _seek(self, where: Any) -> None:
        checkpoint.seek(self.child_epoch_iterator, where)


class AgnosticTransformer(Transformer):
    """A transformer that treats examples and batches alike, in `transform_any`."""

    @abstractmethod
    def transform_any(self, data: Item) -> Item:
        """Return what one example or batch becomes."""

    def transform_example(self, example: Item) -> Item:
        return self.transform_any(example)

    def transform_batch(self, batch: Item) -> Item:
        return self.transform_any(batch)


class SourcewiseTransformer(Transformer):
    """A transformer that changes each chosen source by itself; the others keep their spec.

    Parameters
    ----------
    data_stream, produces_examples, **kwargs
        As for `Transformer`.
    which_sources
        The sources to change. By default, all.
    """

    _transient: tuple[str, ...] = ("_chosen",)
    _chosen: list[tuple[int, str]] | None = None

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
        self._which_sources = (names,) if isinstance(names, str) else tuple(names or ())
        self._chosen = None

    @property
    def _keeps_examples(self) -> bool:  # type: ignore[override]
        is_described = type(self)._source_spec is not SourcewiseTransformer._source_spec
        return is_described or set(self.which_sources) != set(self.data_stream.sources)

    @open_hook
    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        """Return what one source of an example becomes."""
        raise NotImplementedError(f"{self._name} does not take examples: put Batch before it.")

    @open_hook
    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        """Return what one source of a batch becomes."""
        raise NotImplementedError(f"{self._name} does not take batches: put Unpack before it.")

    def transform_example(self, example: Item) -> Item:
        return self._apply_sourcewise(example, self.transform_source_example)

    def transform_batch(self, batch: Item) -> Item:
        return self._apply_sourcewise(batch, self.transform_source_batch)

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        if self._chosen is None:
            names = enumerate(self.data_stream.sources)
            self._chosen = [(index, name) for index, name in names if name in self.which_sources]
        values = list(data)
        for index, name in self._chosen:
            values[index] = hook(values[index], name)
        return tuple(values)

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return {
            name: self._source_spec(own, name) if name in self.which_sources else own
            for name, own in spec.items()
        }

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        """Give what the spec of one chosen source becomes."""
        return UNKNOWN

    def _passed_labels(self, labels: Labels) -> Labels:
        return {name: axes for name, axes in labels.items() if name not in self.which_sources}


class AgnosticSourcewiseTransformer(AgnosticTransformer, SourcewiseTransformer):
    """A sourcewise transformer that treats examples and batches alike."""

    @abstractmethod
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
    _counts = Transformer._counts

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return SourceSpec(None, spec.shape, spec.axis_labels, sparse=spec.sparse)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


class ExpectsAxisLabels:
    """A mixin for transformers that need their input's axes in a certain order."""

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
                f"are {actual}. Put Transpose before it, or correct the labels."
            )
        verified.add(source_name)
