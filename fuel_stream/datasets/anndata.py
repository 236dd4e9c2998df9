"""Annotated matrices, as the anndata package stores them."""

import contextlib
import os
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.open_files import make_room
from fuel_stream.core.rows import RowNumbers
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, as_tuple
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.exceptions import no_such_file
from fuel_stream.fingerprint.snapshot import check_before_saving
from fuel_stream.readers import ForeignArray, HDF5Array, HDF5File
from fuel_stream.readers.columns import SelectedColumns, StackedColumns
from fuel_stream.readers.csr import CSRArray
from fuel_stream.readers.zarr import ZarrArray


class AnnDataDataset(IndexableDataset):
    """The rows of an ``.h5ad`` file or an AnnData zarr store, read on demand.

    The sources are ``'X'``, dense or SciPy CSR as it is stored, then the chosen columns of
    ``obs``, then the chosen entries of ``obsm``. The anndata package is not needed. A single
    sparse example is a matrix of one row. CSC matrices, nullable columns with missing values and
    files from before anndata 0.8 raise `ValueError`.

    Parameters
    ----------
    path
        The file, or the zarr folder or zip file.
    obs
        The columns of ``obs`` to give. A categorical one comes as int64 codes, -1 where missing.
    layer
        The layer to give as ``'X'``, in place of the main matrix.
    obsm
        The entries of ``obsm`` to give, such as ``'X_pca'``. A data frame comes as a matrix,
        whose columns are named by the ``var_names`` of its spec.
    var
        The names of the genes to keep in ``'X'``, in this order. Files with different genes can
        be concatenated once they have the same `var`.
    missing
        What a gene of `var` that the file lacks leads to: ``'raise'``, or a column of ``'zeros'``.
    **kwargs
        As for `IndexableDataset`.

    Attributes
    ----------
    categories : dict of str to array
        For each categorical column, what its codes stand for.
    """

    _frame_columns: Mapping[str, list[str]] = MappingProxyType({})

    def __init__(
        self,
        path: str | os.PathLike[str],
        obs: Sequence[str] = (),
        layer: str | None = None,
        *,
        obsm: Sequence[str] = (),
        var: Iterable[str] | None = None,
        missing: str = "raise",
        **kwargs: Any,
    ) -> None:
        columns, entries = as_tuple(obs), as_tuple(obsm)
        if len({"X", *columns, *entries}) <= len(columns + entries):
            raise ValueError(
                f"obs and obsm must name each column once, and none 'X': {columns + entries}."
            )
        if missing not in ("raise", "zeros"):
            raise ValueError(f"missing must be 'raise' or 'zeros', not {missing!r}.")
        self._store = store = _AnnDataFile(path)
        self.layer = layer
        self.categories: dict[str, Array] = {}
        arrays = {"X": _matrix(store, "X" if layer is None else store.member("layers", layer))}
        if var is not None:
            genes, own = _gene_list(var), self.var_names.tolist()
            if genes != own:
                positions = _gene_positions(genes, own, missing, store.path)
                arrays["X"] = SelectedColumns(arrays["X"], positions)
                # `var_names` is otherwise read on first use, so it cannot describe the dataset.
                self._genes = self.var_names = np.array(genes, object)
        for name in columns:
            key = store.member("obs", name)
            if store.encoding(key) == "categorical":
                self.categories[name] = store.names(f"{key}/categories")
                arrays[name] = _Widened(store.array(f"{key}/codes"), np.int64)
            else:
                arrays[name] = _column(store, key)
        self._frame_columns = frame_columns = {}
        for name in entries:
            key = store.member("obsm", name)
            arrays[name] = _matrix(store, key)
            if store.encoding(key) == "dataframe":
                frame_columns[name] = list(store.root[key].attrs["column-order"])
        store.forget_root()
        super().__init__(arrays, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        check_before_saving(self._store, [self._store.path], self._store.has_same_names)
        return {
            **super()._fingerprint(),
            **left_out("path", "obs", "obsm", "missing"),
            "var": vars(self).get("_genes"),
            "categories": self.categories,
        }

    @cached_property
    def var_names(self) -> Array:
        """The names of the columns of ``'X'``."""
        index = self._store.root["var"].attrs["_index"]
        names = self._store.names(f"var/{index}")
        self._store.forget_root()
        return names

    def stated_spec(self) -> dict[str, SourceSpec]:
        spec = {
            name: own.with_names(self.categories.get(name), self._frame_columns.get(name))
            for name, own in super().stated_spec().items()
        }
        # The rows can be read even if the names cannot.
        with contextlib.suppress(KeyError, ValueError):
            spec["X"] = spec["X"].with_names(var_names=self.var_names)
        return spec


class _AnnDataFile:
    """The same view of an HDF5 file and of a zarr store. It pickles as its path."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import h5py

        self.path = os.path.abspath(path)
        self._names: dict[str, list[Any]] = {}
        if not os.path.exists(self.path):
            raise no_such_file(self.path)
        self._file = HDF5File(self.path) if h5py.is_hdf5(self.path) else None
        is_zarr = os.path.isdir(self.path) or zipfile.is_zipfile(self.path)
        if not ((self._file or is_zarr) and "obs" in self.root and self.encoding("obs")):
            raise self._not_anndata()

    @property
    def root(self) -> Any:
        return self._file.handle.file if self._file else self._zarr_root

    @cached_property
    def _zarr_root(self) -> Any:
        import zarr

        make_room()
        store = (
            self.path if os.path.isdir(self.path) else zarr.storage.ZipStore(self.path, mode="r")
        )
        try:
            # Consolidated metadata goes stale when a part is rewritten.
            return zarr.open_group(store, mode="r", use_consolidated=False)
        except (FileNotFoundError, ValueError) as error:
            raise self._not_anndata() from error

    def forget_root(self) -> None:
        """Close the zip file, if there is one, that the arrays were found in."""
        vars(self).pop("_zarr_root", None)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_file": self._file, "_names": self._names}

    def names(self, key: str) -> Array:
        """Read categories or genes, which the dataset keeps."""
        names: Array = _column(self, key)[:]
        self._names[key] = names.tolist()
        return names

    def has_same_names(self, path: str) -> bool:
        now = _AnnDataFile(path)
        return all(now.names(key).tolist() == names for key, names in self._names.items())

    def _not_anndata(self) -> ValueError:
        return ValueError(
            f"{self.path} is not an .h5ad file or an AnnData zarr store, or is older than "
            "anndata 0.8. An old one can be read and written again with anndata."
        )

    def member(self, group: str, name: str) -> str:
        """Give the key of a column or a layer, which must be there."""
        if group not in self.root or name not in self.root[group]:
            known = sorted(self.root[group].keys()) if group in self.root else []
            raise ValueError(f"{self.path} has no {name!r} in {group}, only {known!s:.500}.")
        return f"{group}/{name}"

    def encoding(self, key: str) -> str | None:
        encoding: str | None = self.root[key].attrs.get("encoding-type")
        return encoding

    def array(self, key: str) -> ForeignArray:
        array: ForeignArray
        if self._file:
            array = HDF5Array(self._file, key)
        else:
            array = ZarrArray(self.root[key])
            # A zip file that the array opens for itself can be closed when too many are open.
            array.release()
        return _Widened(array, object) if array.dtype.kind in "UT" else array


class _Widened(ForeignArray):
    """An array in a dtype that does not depend on which file or format it came from."""

    def __init__(self, array: ForeignArray, dtype: type) -> None:
        self.array, self.shape, self.dtype = array, array.shape, np.dtype(dtype)

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.array, "dtype": self.dtype}

    @property
    def native(self) -> Any:
        return self.array.native

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return self.array.take(rows).astype(self.dtype)

    def example_spec(self) -> SourceSpec:
        return self.array.example_spec() if self.dtype.hasobject else super().example_spec()


def _matrix(store: _AnnDataFile, key: str) -> ForeignArray:
    encoding = store.encoding(key) if key in store.root else "null"
    if encoding == "null":
        raise ValueError(f"{store.path} has no X. Choose one of its layers with layer=.")
    if encoding in ("array", None) and hasattr(store.root[key], "shape"):
        return store.array(key)
    if encoding == "dataframe":
        return _data_frame(store, key)
    if encoding != "csr_matrix":
        remedy = "with tocsr()" if encoding == "csc_matrix" else "to an array of numbers"
        raise ValueError(
            f"{key} in {store.path} is stored as {encoding}, which cannot be read by row. "
            f"Convert it {remedy}, and write the file again."
        )
    data, indices, indptr = (store.array(f"{key}/{part}") for part in ("data", "indices", "indptr"))
    rows, columns = map(int, store.root[key].attrs["shape"])
    return CSRArray(data, indices, indptr, (rows, columns), f"{key} in {store.path}")


def _data_frame(store: _AnnDataFile, key: str) -> ForeignArray:
    keys = [f"{key}/{name}" for name in store.root[key].attrs["column-order"]]
    columns = [_column(store, k) for k in keys if store.encoding(k) != "categorical"]
    kinds = {"text" if column.dtype.hasobject else str(column.dtype) for column in columns}
    if len(columns) < len(keys):
        kinds.add("categorical")
    if len(kinds) != 1 or kinds & {"text", "categorical"}:
        raise ValueError(
            f"{key} in {store.path} is a data frame with columns of {sorted(kinds)}, but a source "
            "needs numbers of one dtype. Convert it with astype(), or move its columns to obs, "
            "and write the file again."
        )
    return StackedColumns(columns)


def _column(store: _AnnDataFile, key: str) -> ForeignArray:
    encoding = store.encoding(key)
    if encoding in ("array", "string-array"):
        return store.array(key)
    if not str(encoding).startswith("nullable-"):
        raise ValueError(
            f"{key} in {store.path} has an unknown or outdated encoding, {encoding}. "
            "Read the file with anndata, and write it again with a plain or categorical column."
        )
    if len(missing := np.flatnonzero(store.array(f"{key}/mask")[:])):
        raise ValueError(
            f"{key} in {store.path} has {len(missing)} missing values, the first in row "
            f"{missing[0]}. Fill them in, or store the column as floats or as a categorical."
        )
    return store.array(f"{key}/values")


def _gene_list(var: Iterable[str]) -> list[str]:
    if isinstance(var, set | frozenset):
        raise TypeError("var is a set, whose order differs from run to run. Pass sorted(var).")
    genes = [var] if isinstance(var, str) else list(var)
    if not genes or not all(isinstance(gene, str) for gene in genes):
        raise ValueError(
            f"var must be the names of one or more genes, not {genes[:5]}. "
            "For a mask or positions, pass var_names[mask]."
        )
    return [*map(str, genes)]


def _gene_positions(genes: list[str], own: list[str], missing: str, path: str) -> Array:
    """Find each gene among a file's own, with -1 for one that is not there."""
    if repeated := [gene for gene, count in Counter(genes).items() if count > 1]:
        raise ValueError(f"var names {_some(repeated)} more than once. Name each gene once.")
    counts = Counter(own)
    if ambiguous := [gene for gene in genes if counts[gene] > 1]:
        raise ValueError(
            f"{path} has several columns for {_some(ambiguous)}. Leave such genes out of var, or "
            "call var_names_make_unique() in anndata and write the file again."
        )
    absent = [gene for gene in genes if not counts[gene]]
    if len(absent) == len(genes):
        raise ValueError(
            f"{path} has none of the genes in var, {_some(genes)}. Its var_names are "
            f"{_some(own)}. Use names of that kind."
        )
    if absent and missing == "raise":
        raise ValueError(
            f"{path} lacks {_some(absent)} of the genes in var. Leave such genes out, or pass "
            "missing='zeros'."
        )
    positions = {gene: position for position, gene in enumerate(own)}
    return np.array([positions.get(gene, -1) for gene in genes], np.int64)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
