"""What every dataset can do."""

import importlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from fuel_stream.core.attributes import unless_source
from fuel_stream.core.categories import categories_of, var_names_of
from fuel_stream.core.declarations import assignable, is_own_code, safe_default
from fuel_stream.core.labels import Labels, LabelView, labels_of, with_labels
from fuel_stream.core.spec import UNKNOWN, SourceSpec, Spec, checked_spec, declared_spec, is_fixed
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import Array, Item, as_tuple, examples_of, whole_number
from fuel_stream.datasets.spans import (
    checked_lengths,
    no_source,
    read_lengths,
    read_spans,
    whole_source,
)
from fuel_stream.datasets.summaries import Stats, first_rows, stats
from fuel_stream.samplers.distributed import shared_between_ranks
from fuel_stream.samplers.rows import scheme_for
from fuel_stream.schemes import ConstantScheme, IterationScheme, SequentialExampleScheme
from fuel_stream.streams import AbstractDataStream, DataStream, display
from fuel_stream.streams.methods import RowMethods
from fuel_stream.streams.source import DataSource
from fuel_stream.transformers.batching import Batch


class Dataset(RowMethods, DataSource):
    """Where data comes from. A subclass sets `provides_sources` and writes `get_data`.

    Parameters
    ----------
    sources
        The sources to return, in this order. By default, all that the dataset provides.
    axis_labels
        Labels for each source's axes, with ``'batch'`` first.
    spec
        A `SourceSpec` for any source that the dataset cannot describe by itself.

    Attributes
    ----------
    default_transformers : sequence of (class, args, kwargs)
        What `DataStream.default_stream` applies.
    stateless : bool
        A subclass sets this when reading changes nothing but the `state` that `open` returned.
        Workers can then read it, and a checkpoint need not replay earlier epochs.
    """

    default_transformers: Sequence[tuple[Any, Sequence[Any], Mapping[str, Any]]] = ()

    # Whether it may be too long to hold a shuffled order. Seeded orders differ by this.
    _shuffles_lazily = False
    _provides_sources: tuple[str, ...] | None = None
    _sources: tuple[str, ...] | None = None
    _axis_labels: Labels | None = None
    _given_spec: Mapping[str, SourceSpec] = {}
    _example_iteration_scheme: IterationScheme | None

    def __init__(
        self,
        sources: Sequence[str] | None = None,
        axis_labels: Mapping[str, Any] | None = None,
        *,
        spec: Mapping[str, SourceSpec] | None = None,
    ) -> None:
        provided = self.provides_sources
        if not provided:
            raise ValueError(f"{type(self).__name__} provides no sources.")
        if sources is not None:
            self.sources = sources
        if axis_labels is not None:
            self.axis_labels = axis_labels
        if spec is not None:
            self._given_spec = checked_spec(spec, provided)

    def _fingerprint(self) -> dict[str, Any]:
        # Only what was given or assigned, since working out a spec may read the data.
        own = vars(self)
        return {
            "provides_sources": own.get("_provides_sources"),
            "sources": own.get("_sources"),
            "spec": self._given_spec or None,
            "axis_labels": self._axis_labels,
            "num_examples": own.get("num_examples"),
            "example_iteration_scheme": own.get("_example_iteration_scheme"),
        }

    @property
    def provides_sources(self) -> tuple[str, ...]:
        """The names of all the sources that the dataset has."""
        if self._provides_sources is None:
            raise ValueError(
                f"{type(self).__name__} must set provides_sources before Dataset.__init__ runs."
            )
        return self._provides_sources

    @provides_sources.setter
    def provides_sources(self, names: Sequence[str]) -> None:
        self._provides_sources = tuple(names)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the sources that `get_data` returns, in order."""
        return self._sources or tuple(self.provides_sources)

    @sources.setter
    def sources(self, names: Sequence[str]) -> None:
        names = as_tuple(names)
        # A subclass may choose its sources before it says which it provides.
        is_early = self._provides_sources is None and (
            type(self).provides_sources is Dataset.provides_sources
        )
        if not is_early and (not names or not set(names) <= set(self.provides_sources)):
            raise ValueError(
                f"{type(self).__name__} cannot give the sources {names}: "
                f"choose one or more of {tuple(self.provides_sources)}."
                f"{did_you_mean(names, self.provides_sources)}"
            )
        self._sources = names

    @assignable
    def spec(self) -> Spec:
        """A `SourceSpec` for each source."""
        return self.derived_spec()

    def derived_spec(self) -> Spec:
        known = {**self.stated_spec(), **self._given_spec}
        spec = {name: known.get(name, UNKNOWN) for name in self.sources}
        # A subclass may have set axis_labels as a class attribute, in place of the property.
        is_property = type(self).axis_labels is Dataset.axis_labels
        return with_labels(spec, self._axis_labels if is_property else self.axis_labels, True)

    @property
    def axis_labels(self) -> Labels | None:
        """The spec's labels as Fuel gives them, with ``'batch'`` first; None if there are none."""
        if self._axis_labels is not None:
            return self._axis_labels
        labels = labels_of({**self.stated_spec(), **self._given_spec}, True)
        return LabelView(self, labels) if labels else None

    @axis_labels.setter
    def axis_labels(self, labels: Mapping[str, Any] | None) -> None:
        self._axis_labels = None if labels is None else dict(labels)

    @unless_source
    @assignable
    def categories(self) -> Mapping[str, Any]:
        """For each source of integer codes whose names are known, the list of those."""
        return categories_of(declared_spec(self))

    @unless_source
    @assignable
    def var_names(self) -> Array:
        """The names of the columns, such as genes. Without any, there is no such attribute."""
        return var_names_of(declared_spec(self))

    @property
    def example_iteration_scheme(self) -> IterationScheme | None:
        """The scheme that gives each example once; None if the dataset takes no requests."""
        if not hasattr(self, "_example_iteration_scheme"):
            raise AttributeError(f"{type(self).__name__} has no example_iteration_scheme.")
        return self._example_iteration_scheme

    @example_iteration_scheme.setter
    def example_iteration_scheme(self, scheme: IterationScheme | None) -> None:
        self._example_iteration_scheme = scheme

    def filter_sources(self, data: Sequence[Any]) -> Item:
        """Pick `sources` from a tuple that has a value for each of `provides_sources`."""
        by_name = dict(zip(self.provides_sources, data, strict=True))
        return tuple(by_name[name] for name in self.sources)

    def apply_default_transformers(self, stream: AbstractDataStream) -> AbstractDataStream:
        """Return `stream` with `default_transformers` applied in order."""
        for transformer, args, kwargs in self.default_transformers:
            stream = transformer(stream, *args, **kwargs)
        return stream

    def get_example_stream(self) -> DataStream:
        """Return a stream of single examples."""
        if self.takes_rows and not hasattr(self, "example_iteration_scheme"):
            return DataStream(self, SequentialExampleScheme(len(self)))
        return DataStream(self, self.example_iteration_scheme)

    def stream(
        self,
        batch_size: int | IterationScheme | None = None,
        *,
        shuffle: bool | Literal["chunks"] = False,
        seed: int | None = None,
        drop_last: bool = False,
        rank: int | None = 0,
        world_size: int | None = 1,
        examples: bool = False,
    ) -> AbstractDataStream:
        """Return a stream over the dataset, without its default transformers.

        Parameters
        ----------
        batch_size
            The examples in a batch, on each rank. None gives single examples. A sampler or an
            iteration scheme chooses the rows itself, and goes only with `rank` and `world_size`.
        shuffle
            True shuffles uniformly, afresh each epoch. ``"chunks"`` reads random runs of rows
            and mixes them in memory, which is far faster on compressed or remote data. A run is
            one stored block, or else 64 rows. It mixes 32 runs at a time, or 4 batches if that is
            more, but no more than 256 MiB unless two runs are larger.
        seed
            Fixes the order of every epoch. None means ``config.default_seed``, and that a new
            stream goes on after the epochs that this dataset's earlier such streams have finished.
        drop_last
            Leave out a short last batch.
        rank, world_size
            Give this process its share, out of so many, as `DistributedSampler` does. With
            None for both, ask ``torch.distributed`` and then the environment.
        examples
            Give single examples, also from a store that was saved in batches.
        """
        if isinstance(batch_size, IterationScheme):
            name = type(batch_size).__name__
            given = {"shuffle": shuffle, "seed": seed is not None, "drop_last": drop_last}
            if clashing := [
                option for option, on in (given | {"examples": examples}).items() if on
            ]:
                raise ValueError(
                    f"{name} settles the order and the batches, so stream() cannot also take "
                    f"{' or '.join(clashing)}. Set that where you build the {name}."
                )
            if not self.takes_rows:
                raise ValueError(
                    f"{type(self).__name__} can only be read in order, so {name} cannot pick its "
                    "rows. Give a batch size, or save it and stream the result."
                )
            return DataStream(self, shared_between_ranks(batch_size, rank, world_size))
        if examples and batch_size is not None:
            raise ValueError("examples=True gives single examples, so leave out batch_size.")
        if self.takes_rows:
            size = 0
            if shuffle == "chunks":
                size = self.usual_row_bytes() or row_bytes(declared_spec(self))
            scheme = scheme_for(
                len(self),
                batch_size,
                shuffle=shuffle,
                seed=seed,
                drop_last=drop_last,
                rank=rank,
                world_size=world_size,
                lists=not self.takes_arrays,
                block_rows=self.stored_block_rows,
                row_bytes=size,
                lazily=self._shuffles_lazily,
                dataset=self,
            )
            return DataStream(self, scheme)
        if shuffle or (rank, world_size) != (0, 1):
            raise ValueError(
                f"{type(self).__name__} can only be read in order, so it cannot be shuffled or "
                "shared between ranks. Save it with preprocess_dataset and stream the result, "
                "or pipe its stream through Shuffle."
            )
        singles = DataStream(self, getattr(self, "example_iteration_scheme", None))
        if batch_size is None:
            return singles
        return Batch(singles, ConstantScheme(batch_size), strictness=int(drop_last))

    @unless_source
    def batch(self, size: int, *, drop_last: bool = False) -> AbstractDataStream:
        """Return a stream of batches of so many examples, in order. To shuffle, use `stream`."""
        return self.stream(whole_number(size, "size"), drop_last=drop_last)

    def _as_stream(self, sources: tuple[str, ...] = ()) -> AbstractDataStream:
        dataset = self
        if sources and set(sources) <= set(self.sources):
            dataset = self._narrowed(tuple(dict.fromkeys(sources)))
        stream = dataset.stream()
        return dataset.stream(examples=True) if stream.stage_is_batched else stream

    def _narrowed(self, sources: Sequence[str]) -> "Dataset":
        """Give a copy that reads only those sources, or this dataset if it may ignore `sources`."""
        can_narrow = self.takes_arrays and self.stateless and type(self).sources is Dataset.sources
        if not can_narrow or set(sources) == set(self.sources):
            return self
        # `copy.copy` would open a store again.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin.sources = sources
        return twin

    @unless_source
    def select(self, rows: Any) -> "Dataset":
        """Return a view of some rows, which is an indexable dataset. Nothing is read or copied.

        Parameters
        ----------
        rows
            Row numbers in any order, a slice, or a boolean mask with a value for each example.
        """
        from fuel_stream.datasets.views import SelectedDataset

        return SelectedDataset(self, rows)

    @unless_source
    def split(
        self,
        shares: Mapping[str, float],
        *,
        seed: int | None = None,
        stratify: str | None = None,
        groups: str | None = None,
        exact: bool = False,
    ) -> "dict[str, Dataset]":
        """Divide the rows at random, and return a view for each split, in the dataset's order.

        A row is assigned by a hash of the example that it came from, such as its file. So it stays
        in its split when other rows come, go or move, and the sizes are approximate. A split
        that would be empty takes the row whose hash is nearest. A split can be split again.

        Parameters
        ----------
        shares
            Each split's fraction of the rows, such as ``{"train": 0.9, "valid": 0.1}``.
        seed
            None means ``config.default_seed``.
        stratify
            A source of classes. Each split gets its share of each class, which implies `exact`.
        groups
            A source, such as a patient's id, of which no value may be in two splits. The shares
            are then those of the groups, and approximate. Missing values form one group.
        exact
            Give exact sizes, by drawing positions. Adding a row then moves others between splits.
        """
        from fuel_stream.datasets.splitting import split

        return split(self, shares, seed, stratify, groups, exact)

    @unless_source
    def with_files(
        self,
        files: Mapping[str, str | Callable[[Mapping[str, Any]], Any]],
        *,
        root: str | os.PathLike[str] | None = None,
        optional: str | Iterable[str] = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> "Dataset":
        """Return a view that adds the bytes of the files that each row names, as new sources.

        An update of a store that was saved from it computes only the rows whose values or files
        have changed.

        Parameters
        ----------
        files
            For each new source, the name of a source of paths, or a function that takes the row
            as a dict and returns the path. A folder's rows have their own file's path as "path".
            Giving a source of paths its own name replaces the paths with the bytes.
        root
            Where relative paths start. By default the dataset's own folder, if it is a
            `FileDataset` or an `ImageFolder`, and otherwise the working directory.
        optional
            The new sources that are None where the file is missing. In any other, reading that
            row raises `FileNotFoundError`, which `SkipErrors` can skip.
        storage_options
            The settings for a `root` or paths that are URLs. By default the dataset's own.
        """
        from fuel_stream.datasets.with_files import DatasetWithFiles

        return DatasetWithFiles(self, files, root, optional, storage_options)

    @unless_source
    def unique(self, source: str) -> "Dataset":
        """Return a view of the first row with each value of a source, in the dataset's order.

        Values are compared by a 128-bit digest, which is all that is held of a row. Numbers count
        by value, whatever their dtype, NaN equals NaN, and the order of a dict's keys is ignored.
        """
        from fuel_stream.datasets.views import SelectedDataset, indexable_length

        indexable_length(self)
        return SelectedDataset(self, first_rows(self, source))

    @unless_source
    def stats(self, source: str, axis: str | int | None = None) -> Stats:
        """Return a source's ``count``, ``mean``, ``std``, ``min`` and ``max``, from one pass.

        NaN, None and masked values are left out. The zeros of sparse rows count.

        Parameters
        ----------
        source
            A source of numbers or arrays.
        axis
            The label or number of an example's axis, for each of whose entries there is a figure.
            By default it is ``"channel"``, if there is one, and otherwise all values count as one.
        """
        return stats(self, source, axis)

    @unless_source
    def to_arrow(self) -> Any:
        """Return all the rows as a ``pyarrow.Table``, with a typed column for each source.

        Codes with `categories` become a dictionary of their names, and arrays become lists, with
        sparse rows made dense. NaT, a negative code and a NaN outside an array become null. A list
        of 2-tuples is taken for a map, and becomes structs of ``key`` and ``value``. A source with
        no spec costs an extra pass to find its type, for which a dataset that is read in order is
        copied to a temporary file.

        Raises
        ------
        SpecError
            For complex numbers, mixed types, and objects that Arrow cannot hold.
        """
        from fuel_stream.datasets.to_arrow import arrow_reader

        return arrow_reader(self).read_all()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Give the rows to Polars, pandas or DuckDB, a batch at a time."""
        from fuel_stream.datasets.to_arrow import arrow_reader

        return arrow_reader(self).__arrow_c_stream__(requested_schema)

    @unless_source
    def lengths(self, source: str) -> Array:
        """Return each example's size along the first axis that varies, or else along its first.

        Where that is the first axis of a store's array, no value is read.
        """
        return checked_lengths(self, source)

    @safe_default
    def lengths_in_source(self, source: str) -> Array:
        return read_lengths(self, source)

    @safe_default
    def get_spans(self, sources: Sequence[str], rows: Array, starts: Array, stops: Array) -> Item:
        # A part of each of some 1-D examples, end to end, for each source.
        return read_spans(self, sources, rows, starts, stops)

    @property
    def length_if_known(self) -> int | None:
        has_own_len = type(self).__len__ is not Dataset.__len__
        count = getattr(self, "num_examples", None)
        if count is None and has_own_len:
            count = len(self)
        return int(count) if isinstance(count, int | np.integer) else None

    @property
    def takes_rows(self) -> bool:
        if self.length_if_known is None:
            return False
        if hasattr(self, "example_iteration_scheme"):
            return self.example_iteration_scheme is not None
        return type(self).open is Dataset.open

    def __repr__(self) -> str:
        # Grain compares this between runs, so it holds no address.
        return display.dataset_line(self)

    def _repr_html_(self) -> str:
        return display.dataset_table(self)

    def __len__(self) -> int:
        if self.length_if_known is None:
            raise TypeError(f"The length of this {type(self).__name__} is unknown.")
        return self.length_if_known

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Item]:
        return iter(self.stream())

    @overload
    def __getitem__(self, request: str) -> Any: ...
    @overload
    def __getitem__(self, request: Any) -> Item: ...
    def __getitem__(self, request: Any) -> Any:
        """Read some rows, with a value for each source; or, given its name, one whole source."""
        if not isinstance(request, str):
            return self._read_request(request)
        if request in self.sources:
            return whole_source(self, request)
        owner = next(cls for cls in type(self).__mro__ if "get_data" in vars(cls))
        if self.takes_rows and not is_own_code(owner):
            # The user's own get_data may take text requests.
            try:
                return self._read_request(request)
            except Exception:
                if not did_you_mean([request], self.sources):
                    raise
        raise KeyError(no_source(self, request))

    def _read_request(self, request: Any) -> Item:
        if not self.takes_rows:
            raise TypeError(
                f"{type(self).__name__} can only be read in order: use its stream(), or save it "
                "with preprocess_dataset and index the result."
            )
        state = self.open()
        try:
            return self.get_data(state, request)
        finally:
            self.close(state)

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Read several examples with one request. PyTorch's ``DataLoader`` calls this."""
        batches = (map(_in_native_order, examples_of(batch)) for batch in self[list(indices)])
        return list(zip(*batches, strict=True))


def _in_native_order(value: Any) -> Any:
    """Give the same numbers in this machine's byte order, the only one that torch takes."""
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        return value.astype(value.dtype.newbyteorder("="))
    return value


def row_bytes(spec: Mapping[str, SourceSpec]) -> int:
    """Add up the size of an example, over the sources that have a known one."""
    return sum(
        own.dtype.itemsize * math.prod(size or 0 for size in own.shape or ())
        for own in spec.values()
        if isinstance(own.dtype, np.dtype) and is_fixed(own.shape) and not own.sparse
    )


def __getattr__(name: str) -> Any:
    # Fuel defines these here. They import this module, so they cannot be imported at its top.
    if name in ("IndexableDataset", "IterableDataset"):
        return getattr(importlib.import_module("fuel_stream.datasets"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
