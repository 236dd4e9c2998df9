"""Any number of paths, as a few short entries for a manifest."""

import base64
import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fuel_stream.fingerprint.files import common_folder, is_under
from fuel_stream.watching.accesses import matches

MOST_NAMED = 64
_MOST_SETS = 16
_MOST_PACKED_BYTES = 32 << 10
_MOST_PACKED_NAMES = 20_000
_MOST_SUFFIXES = 16


@dataclass(frozen=True)
class FileSet:
    """One path; or some `names` under a folder; or all under it that has one of the `suffixes`."""

    path: str
    names: str = ""  # Compressed.
    suffixes: Collection[str] = ()

    def members(self) -> list[str]:
        if self.names:
            packed = base64.b85decode(self.names)
            text = zlib.decompressobj().decompress(packed, _MOST_PACKED_NAMES * 4096)
            return [os.path.join(self.path, name) for name in os.fsdecode(text).split("\0")]
        if self.suffixes:
            found = (name for name in matches(self.path, "**") if name.endswith((*self.suffixes,)))
            return list(filter(os.path.isfile, (os.path.join(self.path, name) for name in found)))
        return [self.path]

    def covers(self, path: str) -> bool:
        """Check whether a path is a member by its suffix."""
        return path.endswith((*self.suffixes,)) and (is_under(path, self.path) or not self.path)


def file_sets(paths: Collection[str]) -> Iterator[FileSet]:
    """Cover some paths: exactly, unless their names are too many to keep."""
    if len(paths) <= MOST_NAMED:
        yield from map(FileSet, sorted(paths))
        return
    for is_absolute in (True, False):
        alike = sorted(path for path in paths if os.path.isabs(path) == is_absolute)
        for cluster in _clusters(alike, _MOST_SETS) if alike else ():
            yield from _packed(cluster) if len(cluster) > 4 else map(FileSet, cluster)


def _clusters(paths: list[str], most: int) -> Iterator[list[str]]:
    """Separate paths that lie far apart, so that no set covers much more than its members."""
    start = len(os.path.join(common_folder(paths), ""))
    children = defaultdict(list)
    for path in paths:
        children[path[start : path.find(os.sep, start) + 1]].append(path)
    if 1 < len(children) <= most:
        for child in children.values():
            yield from _clusters(child, most // len(children))
    else:
        yield paths


def _packed(paths: list[str]) -> Iterator[FileSet]:
    folder = common_folder(paths)
    start = len(os.path.join(folder, ""))
    if len(paths) <= _MOST_PACKED_NAMES:
        packed = zlib.compress(os.fsencode("\0".join(path[start:] for path in paths)))
        if len(packed) <= _MOST_PACKED_BYTES:
            yield FileSet(folder, base64.b85encode(packed).decode())
            return
    suffixes = sorted({os.path.splitext(path)[1] for path in paths})
    whole = FileSet(folder, suffixes=suffixes if len(suffixes) <= _MOST_SUFFIXES else [""])
    yield whole
    # A listing leaves out hidden names.
    if hidden := [path for path in paths if f"{os.sep}." in os.sep + path[start:]]:
        yield from file_sets(hidden) if len(hidden) < len(paths) else ()
