"""The everyday methods of streams and datasets. Each builds a stage, or calls a function."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from fuel_stream.core.attributes import unless_source
from fuel_stream.core.spec import SourceSpec
from fuel_stream.streams.head import Head, head
from fuel_stream.streams.iterator import DataIterator, start_epoch

if TYPE_CHECKING:
    from fuel_stream.datasets.preprocessed import PreprocessedDataset
    from fuel_stream.streams.base import AbstractDataStream

Row: TypeAlias = dict[str, Any]
_Result = TypeVar("_Result")


class RowMethods:
    """A row is a dict from source name to value. A dataset gives its examples, in order.

    A source or attribute with a method's name hides it: write ``Dataset.map(dataset, ...)``.
    """

    def _as_stream(self, sources: tuple[str, ...] = ()) -> "AbstractDataStream":
        """Give a stream that has at least these sources, or all."""
        raise NotImplementedError

    @unless_source
    def map(
        self,
        function: Callable[[Row], Mapping[str, Any]],
        *,
        drop: str | Iterable[str] = (),
        spec: Mapping[str, SourceSpec] | None = None,
        seed: int | None = None,
        stateful: bool | None = None,
    ) -> "AbstractDataStream":
        """Return a stream in which what a function returns is merged into each row.

        To learn the new sources, the function is first tried on one row, of a copy of the stream.
        If it draws from the global random generators, as torchvision's transforms do, they are
        seeded for each row and epoch, so that workers and checkpoints change nothing.

        Parameters
        ----------
        function
            Takes a dict, of examples or after `batch` of batches, and returns a dict, always with
            the same keys. New keys become sources.
        drop
            Sources to leave out of the result. Deleting a key from the row does not remove it.
        spec
            A `SourceSpec` for any source that the function returns or edits. One that it leaves
            unchanged in the first row keeps its spec and categories, and a later row that would
            make those untrue raises `SpecError`.
        seed
            Of the draws; None means ``config.default_seed``. Giving one also seeds the generators
            that the function holds, as albumentations' transforms do.
        stateful
            Whether the function remembers something between rows, and so must see them all, in
            order. By default it is watched as it runs. False says that it keeps only a cache.
        """
        from fuel_stream.transformers.by_name import RowMapping

        options: Any = {"drop": drop, "spec": spec, "seed": seed, "stateful": stateful}
        return RowMapping(self._as_stream(), function, **options)

    @unless_source
    def flat_map(
        self,
        function: Callable[[Row], Iterable[Mapping[str, Any]]],
        *,
        drop: str | Iterable[str] = (),
        spec: Mapping[str, SourceSpec] | None = None,
        stateful: bool | None = None,
    ) -> "AbstractDataStream":
        """Return a stream with a row for each dict that a function yields, merged as by `map`."""
        from fuel_stream.transformers.by_name import RowFlatMapping

        return RowFlatMapping(self._as_stream(), function, drop=drop, spec=spec, stateful=stateful)

    @unless_source
    def filter(
        self, predicate: Callable[[Row], Any], *, stateful: bool | None = None
    ) -> "AbstractDataStream":
        """Return a stream of the rows for which a function of a dict is true."""
        from fuel_stream.transformers.by_name import RowFilter

        return RowFilter(self._as_stream(), predicate, stateful=stateful)

    @unless_source
    def keep(self, *sources: str) -> "AbstractDataStream":
        """Return a stream of only these sources, in this order."""
        from fuel_stream.transformers.by_name import Keep

        if not all(isinstance(name, str) for name in sources):
            raise TypeError(f'keep takes names, as in keep("a", "b"), not {sources!r:.80}.')
        return Keep(self._as_stream(sources), sources)

    @unless_source
    def pipe(self, transformer: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Return ``transformer(stream, *args, **kwargs)``, so that a chain reads left to right.

        The stream is this one, or that of a dataset's examples.
        """
        return transformer(self._as_stream(), *args, **kwargs)

    @unless_source
    def dicts(self) -> DataIterator:
        """Start an epoch, and return an iterator that gives each item as a dict."""
        iterator = start_epoch(self._as_stream(), is_outermost=True)
        iterator.as_dict = True
        return iterator

    @unless_source
    def head(self, count: int = 5) -> Head:
        """Return the first examples as a list of dicts, which shows as a table. Nothing moves."""
        return head(self._as_stream(), count)

    @unless_source
    def save(self, path: str | os.PathLike[str], **options: Any) -> "PreprocessedDataset":
        """Save one epoch and return the store. The options are those of `preprocess_dataset`."""
        from fuel_stream.preprocess import preprocess_dataset

        source: Any = self
        saved: PreprocessedDataset = preprocess_dataset(source, path, **options)
        return saved
