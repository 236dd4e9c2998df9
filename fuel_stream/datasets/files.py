"""A dataset with an example for each file."""

import os
from collections.abc import Mapping
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.keys import name_keys
from fuel_stream.core.rows import row_array
from fuel_stream.core.values import Array, object_array
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.files import Files, common_root, find_files, parent_of


class FileDataset(IndexableDataset):
    """An example for each file, with the sources ``path`` and ``data``, which is its bytes.

    ``path`` has forward slashes, and starts below the folder that was given, or the part of a
    pattern before any wildcard. For a list, it starts at least one folder higher. Hidden files are
    left out.

    Parameters
    ----------
    files
        A path or URL of a file or a folder, a glob pattern, or a list of these.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `IndexableDataset`.

    Attributes
    ----------
    root : str
        The folder that ``path`` starts from.
    """

    def __init__(
        self, files: Files, *, storage_options: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        found = find_files(files, (), storage_options)
        # A list's paths name their folder, and so stay the same when one beside it is added.
        is_list = not isinstance(files, str | os.PathLike)
        self.root = common_root(map(parent_of, found.folders) if is_list else found.folders)
        start = len(os.path.join(self.root, ""))
        names = object_array([path[start:].replace(os.sep, "/") for path in found.paths])
        super().__init__({"path": names, "data": FileContents(found.paths)}, **kwargs)
        self._names = names[self.start : self.stop]

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("files", "storage_options")

    def row_keys(self, rows: Any) -> Array:
        return name_keys(self._names[row_array(rows)])

    def describe_origin(self, key: Any) -> str:
        contents: FileContents = self._indexables["data"]
        return str(contents.paths[key])
