"""A view that adds the contents of the files that each row names."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.keys import name_keys
from fuel_stream.core.remote_file import remote_among
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.values import Array, as_tuple, examples_of, row_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.files import FileDataset
from fuel_stream.datasets.image_folder import ImageFolder
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.datasets.rows import DatasetRows
from fuel_stream.datasets.views import DatasetView, MergedDataset, SelectedDataset, indexable_length
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.remote.server import Server, Servers, refuse_unused_options
from fuel_stream.storage.remote.urls import is_url

Files: TypeAlias = Mapping[str, str | Callable[[Mapping[str, Any]], Any]]


class DatasetWithFiles(DatasetView):
    """What `Dataset.with_files` gives: a dataset's sources, and then the bytes of some files.

    Attributes
    ----------
    dataset
        The dataset whose rows name the files.
    """

    _public_name = "Dataset.with_files"

    def __init__(
        self,
        dataset: Dataset,
        files: Files,
        root: Any,
        optional: str | Iterable[str],
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        length, optional = indexable_length(dataset), as_tuple(optional)
        _check_names(dataset, files, optional)
        folder, self._own_names = _own_files(dataset)
        servers = Servers(storage_options, () if storage_options else _own_servers(dataset))
        if root is not None:
            root = os.fspath(root)
            folder = (
                servers.file(root) if is_url(root) else os.path.abspath(os.path.expanduser(root))
            )
        self._prefix = f"{folder}/" if is_url(folder) else os.path.join(folder, "")
        columns = _Columns(dataset, self._own_names)
        contents: dict[str, FileContents] = {}
        for name, way in files.items():
            given = columns[way] if isinstance(way, str) else map(way, columns.rows())
            texts = [_path_text(value, name, row) for row, value in enumerate(given)]
            paths = [self._absolute(text, servers) for text in texts]
            if not contents:
                # Without a root, keys must not depend on the working directory.
                below = (path.removeprefix(self._prefix) for path in paths)
                self._key_names = texts if root is None else list(below)
            contents[name] = FileContents(paths, is_optional=name in optional)
        refuse_unused_options(storage_options, (p for c in contents.values() for p in c.paths))
        self.dataset = dataset
        kept = [name for name in dataset.sources if name not in contents]
        if len(kept) == len(dataset.sources):
            datasets = [dataset]
        else:
            datasets = [MergedDataset([dataset], strict=False, sources=kept)] if kept else []
        super().__init__((*datasets, IndexableDataset(contents)), length)
        self.provides_sources = tuple(dict.fromkeys([*dataset.sources, *contents]))

    def _fingerprint(self) -> dict[str, Any]:
        # The paths that they have led to are in the last of the datasets.
        return super()._fingerprint() | left_out(
            "dataset", "files", "root", "optional", "storage_options"
        )

    def _absolute(self, path: str, servers: Servers) -> str:
        if not path or os.path.isabs(path):
            return path
        whole = path if is_url(path) else self._prefix + path
        return servers.file(whole) if is_url(whole) else os.path.normpath(whole)

    def row_keys(self, rows: RowNumbers) -> Array:
        beneath = self.dataset.row_keys(rows)
        if self._own_names is not None or isinstance(self.dataset, DatasetWithFiles):
            return beneath
        names = [self._key_names[row].replace(os.sep, "/") for row in row_array(rows).tolist()]
        return np.where(list(map(bool, names)), name_keys(names), beneath)

    def describe_origin(self, key: Any) -> str:
        if not -len(self) <= key < len(self):
            return super().describe_origin(key)
        row = row_number(int(key), len(self))
        paths = filter(None, (contents.paths[row] for contents in file_sources(self).values()))
        return ", ".join([*dict.fromkeys(paths), f"row {row}"])


def _path_text(value: Any, source: str, row: int) -> str:
    """Give a path as text. "" stands for a row that names no file."""
    if type(value) is not str:
        if isinstance(value, str | os.PathLike):
            value = os.fsdecode(value)
        elif value is None or str(value) in ("nan", "<NA>"):
            value = ""
        else:
            raise TypeError(
                f"Row {row} gives {value!r:.80} as the path for {source!r}. Give text or a "
                "Path, or make the path in a function of the row."
            )
    return str(value) if not value or is_url(value) else os.path.normpath(value)


def _check_names(dataset: Dataset, files: Any, optional: tuple[str, ...]) -> None:
    if not isinstance(files, Mapping) or not files:
        raise TypeError(
            f"with_files needs a dict such as {{'image': 'path'}}, from each new source to a "
            f"source of paths or a function of the row, not {files!r:.80}."
        )
    for name, way in files.items():
        if name in dataset.sources and way != name:
            raise ValueError(
                f"The dataset has a source {name!r} already. Choose another name: files replace "
                "only the source that holds their paths."
            )
        if not (callable(way) or (isinstance(way, str) and way in dataset.sources)):
            raise ValueError(
                f"The paths for {name!r} must be one of the sources {dataset.sources} or a "
                f"function of the row, not {way!r:.80}."
            )
    if unknown := [name for name in optional if name not in files]:
        raise ValueError(f"optional names {unknown}, but the new sources are {tuple(files)}.")


def _own_files(dataset: Dataset) -> tuple[str, list[str] | None]:
    """Give the folder that a dataset's paths start from, and its own files' paths below that."""
    if isinstance(dataset, FileDataset | ImageFolder):
        return dataset.root, list(dataset._names)
    if isinstance(dataset, DatasetWithFiles):
        return os.path.dirname(dataset._prefix), dataset._own_names
    if isinstance(dataset, SelectedDataset):
        folder, names = _own_files(dataset.dataset)
        return folder, None if names is None else [names[row] for row in dataset.rows]
    return os.getcwd(), None


def _own_servers(dataset: Dataset) -> list[Server]:
    """Give the servers of a dataset's own files, whose settings also serve those beside them."""
    firsts = (path for each in file_sources(dataset).values() for path in each.paths[:1])
    return [file.server for file in remote_among(firsts)]


def file_sources(dataset: Any) -> dict[str, FileContents]:
    """Give those of a dataset's sources that are the contents of files."""
    found: dict[str, FileContents] = {}
    if isinstance(dataset, IndexableDataset):
        found = {n: v for n, v in dataset._indexables.items() if isinstance(v, FileContents)}
    elif isinstance(dataset, SelectedDataset):
        found = {n: v.select(dataset.rows) for n, v in file_sources(dataset.dataset).items()}
    elif isinstance(dataset, MergedDataset | DatasetWithFiles):
        found = {n: v for each in dataset.datasets for n, v in file_sources(each).items()}
    return {name: found[name] for name in dataset.sources if name in found}


class _Columns(dict[str, Any]):
    """A dataset's sources, each read when it is first asked for. Files are read one by one."""

    def __init__(self, dataset: Dataset, own_names: list[str] | None) -> None:
        super().__init__(file_sources(dataset))
        if own_names is not None and "path" not in dataset.sources:
            self["path"] = own_names
        self._dataset, self.names = dataset, tuple(dict.fromkeys([*dataset.sources, *self]))

    def __missing__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(f"The row has no source {name!r}, only {self.names}.")
        (values,) = DatasetRows(self._dataset, (name,)).take(range(len(self._dataset)))
        return self.setdefault(name, examples_of(values))

    def rows(self) -> Iterator["_Row"]:
        return (_Row(self, row) for row in range(len(self._dataset)))


class _Row(Mapping[str, Any]):
    def __init__(self, columns: _Columns, row: int) -> None:
        self._columns, self._row = columns, row

    def __getitem__(self, name: str) -> Any:
        return self._columns[name][self._row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns.names)

    def __len__(self) -> int:
        return len(self._columns.names)
