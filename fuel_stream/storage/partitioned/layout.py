"""Works out the layout that an ordinary save of all the partitions' rows would have."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuel_stream.core.spec import SourceSpec, dtype_name, widen
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.containers import container_for
from fuel_stream.storage.manifest import Manifest, SourceInfo, SplitInfo, SplitSource
from fuel_stream.storage.partitioned.partition import Partition, SourceLayout
from fuel_stream.storage.writing.writer import StoreWriter

_ARRAYS = ("dense", "ragged")


class JoinedLayout:
    """The layout of one split, as its partitions are added in order.

    Parameters
    ----------
    manifest
        Gives the format, and the sources of earlier splits. It is not changed.
    name, spec
        The split's name and declared spec.
    """

    def __init__(self, manifest: Manifest, name: str, spec: Mapping[str, SourceSpec]) -> None:
        self._name, self._spec, self._is_records = name, spec, manifest.format == "records"
        self.sources = {source: replace(info) for source, info in manifest.sources.items()}
        declared = _empty_store(manifest.format, name, spec)
        self.split = SplitInfo(len(manifest.splits), False, declared.splits[name].parts)
        for source, part in self.split.parts.items():
            part.start = self.sources.setdefault(source, SourceInfo(len(self.sources))).rows
            self._join(source, SourceLayout.of(declared.sources[source], part))

    def add(self, partition: Partition) -> None:
        """Add the next partition, or raise `SpecError` if no store could hold it with the rest."""
        for source, layout in zip(self.split.parts, partition.sources, strict=True):
            self._join(source, layout)
            info = self.sources[source]
            info.python = (info.python or not info.rows) and layout.python
            info.rows += partition.rows
        self.split.items = self.split.examples = self.split.items + partition.rows

    def _join(self, source: str, new: SourceLayout) -> None:
        info, part = self.sources[source], self.split.parts[source]
        if new.kind is None:
            return
        if info.kind is not None and not _is_same_type(info, new):
            self._check_may_mix(source, new)
        elif new.kind not in ("nested", "object") and not new.nested:
            _widen(info, part, new)
            return
        info.kind = "object" if self._is_records else "nested"
        info.dtype = info.shape = info.rank = None

    def _check_may_mix(self, source: str, new: SourceLayout) -> None:
        """Refuse what an ordinary save does: sparse rows among others, and two NumPy dtypes."""
        info = self.sources[source]
        is_python = (info.python or not info.rows) and new.python
        may_differ = is_python or self._spec[source].dtype is object
        dtypes_clash = info.kind in _ARRAYS and new.kind in _ARRAYS and not may_differ
        if self._is_records or not (dtypes_clash or "sparse" in (info.kind, new.kind)):
            return
        where = f" of split {self._name!r}" if self._name != "train" else ""
        raise SpecError(
            f"source {source!r}, item {self.split.items}{where}: expected {_describe(info)}, got "
            f"{_describe(new)}.\nCast the source before saving, or save to a .records file, which "
            "allows mixed types."
        )


def _empty_store(format: str, split: str, spec: Mapping[str, SourceSpec]) -> Manifest:
    """Ask a writer which layout the declared spec gives before there are any rows."""
    manifest = Manifest("", format)
    with tempfile.TemporaryDirectory(prefix="fuel_stream-") as folder:
        StoreWriter(Path(folder), manifest, container_for(format)).open_split(split, spec, False)
    return manifest


def _is_same_type(info: SourceInfo, new: SourceLayout) -> bool:
    if info.kind in _ARRAYS and new.kind in _ARRAYS:
        # Empty lists have no dtype, and fit any.
        return None in (info.dtype, new.dtype) or info.dtype == new.dtype
    has_same_width = info.kind != "sparse" or info.shape == new.shape
    return (info.kind, info.dtype) == (new.kind, new.dtype) and has_same_width


def _widen(info: SourceInfo, part: SplitSource, new: SourceLayout) -> None:
    """Make a source's layout and its split's shape fit more examples of the same type."""
    shape: Any = new.shape
    if part.shaped and part.shape != shape:
        shape = None if None in (part.shape, shape) else widen(tuple(part.shape or ()), shape)
    part.shape, part.shaped = None if shape is None else list(shape), True
    rank = None if shape is None else len(shape)
    if info.kind is None:
        info.kind, info.matrix = new.kind, new.matrix
        info.shape = list(shape) if new.kind in ("dense", "sparse") else None
        info.rank = rank if new.kind == "ragged" else None
    elif info.kind == "dense" and info.shape != part.shape:
        info.kind, info.shape, info.rank = "ragged", None, len(info.shape or ())
    if info.rank != rank:
        info.rank = None
    info.dtype = info.dtype or new.dtype


def _describe(layout: SourceInfo | SourceLayout) -> str:
    dtype = SourceInfo(0, layout.kind, layout.dtype).spec_dtype
    name = "an empty list" if dtype is None else dtype_name(dtype)
    if layout.kind == "sparse" and layout.shape:
        return f"sparse {name} with {layout.shape[0]} columns"
    return name
