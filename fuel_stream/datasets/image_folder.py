"""A dataset over a folder of pictures."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.spec import SourceSpec
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.files import composed, entries_of, files_under
from fuel_stream.transformers.image.loading import load_picture

logger = logging.getLogger(__name__)

# Those that Pillow needs a plugin for are listed too: an error is better than a silent gap.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
}


class ImageFolder(IndexableDataset):
    """The pictures under a folder, with a class for each folder directly in it.

    The source ``features`` holds each file's bytes, for `ImagesFromBytes` to decode. ``targets``
    holds the index of its class, and is absent when the pictures are not in folders. Hidden
    files and folders, ``Thumbs.db`` and ``__MACOSX`` are ignored.

    Parameters
    ----------
    root
        The folder. A class's folder may have folders of its own.
    **kwargs
        As for `IndexableDataset`.

    Attributes
    ----------
    classes : list of str
        The names of the class folders, sorted. They are the `categories` of ``targets``.
    skipped : list of str
        The paths of the files whose suffix is not that of a picture.
    """

    # The codes as they were made. Any that are put in their place may mean something else.
    _targets: Any = None

    def __init__(self, root: str | os.PathLike[str], **kwargs: Any) -> None:
        self.root = os.path.abspath(root)
        self.skipped: list[str] = []
        entries = entries_of(self.root)
        loose = self._pictures([entry.path for entry in entries if not entry.is_dir()])
        above = frozenset({os.path.realpath(self.root)})
        folders = [entry for entry in entries if entry.is_dir()]
        groups = [self._pictures(list(files_under(folder.path, above))) for folder in folders]
        filed = [path for group in groups for path in group]
        if loose and filed:
            raise ValueError(
                f"{self.root} has pictures in class folders, such as {filed[0]}, but also "
                f"{len(loose)} with no class, such as {loose[0]}. Move those into a class folder, "
                "or out of this one."
            )
        if not loose and not filed:
            raise ValueError(
                f"There are no pictures under {self.root}. {len(self.skipped)} files have none "
                f"of the suffixes {' '.join(sorted(_SUFFIXES))}."
            )
        if self.skipped:
            logger.warning(
                "ImageFolder skipped %d files that are not named as pictures, such as %s.",
                len(self.skipped),
                self.skipped[0],
            )
        self.classes = [composed(folder.name) for folder in folders] if filed else []
        sources: dict[str, Any] = {"features": FileContents(loose or filed)}
        if filed:
            sizes = list(map(len, groups))
            sources["targets"] = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)
            if empty := [name for name, size in zip(self.classes, sizes, strict=True) if not size]:
                logger.warning("The classes %s under %s have no pictures.", empty, self.root)
        super().__init__(sources, **kwargs)
        self._targets = self._indexables.get("targets")

    def _fingerprint(self) -> dict[str, Any]:
        return {**super()._fingerprint(), **left_out("root"), "classes": self.classes}

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        spec = dict(super().stated_spec())
        if "targets" in spec and self._indexables["targets"] is self._targets:
            spec["targets"] = spec["targets"].named(self.classes)
        return spec

    def _pictures(self, paths: list[str]) -> list[str]:
        pictures: list[str] = []
        for path in paths:
            is_picture = os.path.splitext(path)[1].lower() in _SUFFIXES
            (pictures if is_picture else self.skipped).append(path)
        return pictures

    @property
    def paths(self) -> tuple[str, ...]:
        """The file of each example."""
        contents: FileContents = self._indexables["features"]
        return contents.paths

    def describe_origin(self, key: Any) -> str:
        # A subclass may have put other features in place of the files.
        features = self._indexables["features"]
        has_files = isinstance(features, FileContents)
        return str(features.paths[key]) if has_files else super().describe_origin(key)

    def find_broken(self) -> list[str]:
        """Decode every picture, and return the paths of those that cannot be read."""
        contents, broken = self._indexables["features"], []
        for row, path in enumerate(self.paths):
            try:
                load_picture(contents[row], "features")
            except OSError:
                broken.append(path)
        return broken
