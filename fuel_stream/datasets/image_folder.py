"""A dataset over a folder of pictures."""

import errno
import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.keys import name_keys
from fuel_stream.core.rows import row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, as_tuple, object_array
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.files import folders_of, parent_of
from fuel_stream.readers.folders import DISK, Entry, Folders, composed
from fuel_stream.readers.formats import binary_format
from fuel_stream.readers.lines import head_of
from fuel_stream.readers.remote.server import Servers, refuse_unused_options
from fuel_stream.storage.remote.urls import is_url
from fuel_stream.transformers.image.loading import load_picture

logger = logging.getLogger(__name__)

# Those that Pillow needs a plugin for are listed too: an error is better than a silent gap.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
}
_TRAINING_NAMES = ("train", "training")
SPLIT_NAMES = (*_TRAINING_NAMES, "val", "valid", "validation", "dev", "eval", "test", "testing")


class ImageFolder(IndexableDataset):
    """The pictures under a folder, with a class for each folder directly in it.

    The source ``features`` holds each file's bytes, for `ImagesFromBytes` to decode. ``targets``
    holds the index of its class, and is absent when the pictures are not in folders. Hidden
    files, saved stores and leftovers such as ``Thumbs.db`` are ignored. An empty folder is a class.

    Parameters
    ----------
    root
        The path or URL of the folder. A class's folder may have folders of its own.
    classes
        The names of the classes, in the order of their codes. By default the folders' names,
        sorted; for a `root` such as ``val``, those of the ``train`` beside it come first.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `IndexableDataset`.

    Attributes
    ----------
    classes : list of str
        The names of the classes. They are the `categories` of ``targets``.
    skipped : list of str
        The paths of the files whose suffix is not that of a picture.
    """

    # The codes as they were made. Any that are put in their place may mean something else.
    _targets: Any = None

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        place, name = folders_of(os.fspath(root), Servers(storage_options))
        refuse_unused_options(storage_options, [name])
        self.root = place.absolute(name)
        if not place.is_folder(self.root):
            if not place.exists(self.root):
                raise FileNotFoundError(errno.ENOENT, "Found no folder; check the path", self.root)
            head = head_of(place.file(self.root))
            what = binary_format(head) or "a file. For single files use FileDataset"
            raise ValueError(f"ImageFolder needs a folder, but {self.root} is {what}.")
        self.skipped: list[str] = []
        loose = self._pictures([e.path for e in place.entries(self.root) if not e.is_dir()])
        above = frozenset({place.real(self.root)})
        folders = class_folders(self.root, place)
        groups = [self._pictures(list(place.files_under(folder.path, above))) for folder in folders]
        self.skipped = place.without_stores(self.skipped)
        filed = [path for group in groups for path in group]
        self._check_pictures(loose, filed)
        self.skipped = list(map(str, self.skipped))
        self.classes: list[str] = []
        sources: dict[str, Any] = {"features": FileContents(loose or filed)}
        if filed:
            names = [composed(folder.name) for folder in folders]
            filled = [name for name, group in zip(names, groups, strict=True) if group]
            if classes is None:
                self.classes = self._default_classes(names, filled, place)
            else:
                self.classes = self._chosen_classes(classes, filled)
            code_of = {name: code for code, name in enumerate(self.classes)}
            codes = np.array([code_of[name] for name in filled], np.int64)
            sources["targets"] = codes.repeat([len(group) for group in groups if group])
        super().__init__(sources, **kwargs)
        self._targets = self._indexables.get("targets")

    def _check_pictures(self, loose: list[str], filed: list[str]) -> None:
        if loose and filed:
            raise ValueError(
                f"{self.root} has pictures in class folders, such as {filed[0]}, but also "
                f"{len(loose)} with no class, such as {loose[0]}. Move those into a class folder, "
                "or out of this one."
            )
        if not loose and not filed:
            what = self.skipped and binary_format(head_of(self.skipped[0]))
            raise ValueError(
                f"There are no pictures under {self.root}. {len(self.skipped)} files have none "
                f"of the suffixes {' '.join(sorted(_SUFFIXES))}."
                + (f" {self.skipped[0]} is {what}." if what else "")
            )
        if self.skipped:
            logger.warning(
                "ImageFolder skipped %d files that are not named as pictures, such as %s.",
                len(self.skipped),
                self.skipped[0],
            )

    def _default_classes(self, names: list[str], filled: list[str], place: Folders) -> list[str]:
        if all(name.lower() in SPLIT_NAMES for name in filled):
            raise ValueError(
                f"The folders {filled} in {self.root} are named as splits, not classes. Use "
                f"ImageFolder({os.path.join(self.root, filled[0])!r}) for one split, or pass "
                f"classes={filled} if they are the classes."
            )
        if empty := sorted(set(names) - set(filled)):
            logger.warning("The classes %s under %s have no pictures.", empty, self.root)
        trained = _training_classes(self.root, place)
        # Splits with no class in common, as in few-shot learning, are numbered apart.
        return names if set(trained).isdisjoint(names) else list(dict.fromkeys(trained + names))

    def _chosen_classes(self, classes: Sequence[str], filled: list[str]) -> list[str]:
        chosen = list(map(composed, as_tuple(classes)))
        if isinstance(classes, set | frozenset) or len(set(chosen)) < len(chosen):
            raise ValueError(f"classes must be a list of distinct names, not {classes!r:.200}.")
        if others := sorted(set(filled) - set(chosen)):
            raise ValueError(
                f"{self.root} has pictures in {others!r:.200}, which classes= lacks. Add those "
                "names, and leave out any rows that you do not want with select."
            )
        return chosen

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            **left_out("root", "storage_options"),
            "classes": self.classes,
        }

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        spec = dict(super().stated_spec())
        if "targets" in spec and self._indexables["targets"] is self._targets:
            spec["targets"] = spec["targets"].with_names(self.classes)
        return spec

    def _pictures(self, paths: list[str]) -> list[str]:
        pictures: list[str] = []
        for path in paths:
            (pictures if is_picture(path) else self.skipped).append(path)
        return pictures

    @property
    def paths(self) -> tuple[str, ...]:
        """The file of each example."""
        contents: FileContents = self._indexables["features"]
        return self._urls if is_url(self.root) else contents.paths

    @cached_property
    def _urls(self) -> tuple[str, ...]:
        # As plain strings, which users can save, and which hold no credentials.
        return tuple(map(str, self._indexables["features"].paths))

    @cached_property
    def _names(self) -> Array:
        start = len(os.path.join(self.root, ""))
        return object_array([path[start:].replace(os.sep, "/") for path in self.paths])

    def row_keys(self, rows: Any) -> Array:
        has_files = isinstance(self._indexables["features"], FileContents)
        return name_keys(self._names[row_array(rows)]) if has_files else super().row_keys(rows)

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


def is_picture(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _SUFFIXES


def class_folders(root: str, place: Folders = DISK) -> list[Entry]:
    return [e for e in place.entries(root) if e.is_dir() and not place.holds_only_stores(e.path)]


def _training_classes(root: str, place: Folders) -> list[str]:
    """Name the classes of the training folder beside another split's folder, if there is one."""
    parent, own = parent_of(root), os.path.basename(root).lower()
    if parent != root and own in SPLIT_NAMES and own not in _TRAINING_NAMES:
        for entry in sorted(place.scan(parent), key=lambda entry: entry.name):
            if entry.name.lower() in _TRAINING_NAMES and (entry.is_dir() or entry.is_symlink()):
                return [composed(each.name) for each in class_folders(entry.path, place)]
    return []
