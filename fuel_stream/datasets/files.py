"""A dataset with an example for each file."""

import os
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.values import object_array
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.files import Files, find_files


class FileDataset(IndexableDataset):
    """An example for each file, with the sources ``path`` and ``data``, which is its bytes.

    ``path`` has forward slashes, and starts below the folder that `files` have in common: the one
    that was given, or the part of a pattern before any wildcard. Hidden files are left out.

    Parameters
    ----------
    files
        A path, a folder, a glob pattern, or a list of these.
    **kwargs
        As for `IndexableDataset`.
    """

    def __init__(self, files: Files, **kwargs: Any) -> None:
        found = find_files(files)
        start = len(os.path.join(found.root, ""))
        names = object_array([path[start:].replace(os.sep, "/") for path in found.paths])
        super().__init__({"path": names, "data": FileContents(found.paths)}, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("files")

    def describe_origin(self, key: Any) -> str:
        contents: FileContents = self._indexables["data"]
        return contents.paths[key]  # type: ignore[no-any-return]
