"""Writes rows into a segment: in memory or in plain files, with no checksums and no sync."""

import uuid
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout
from fuel_stream.storage.manifest import ArrayInfo, Manifest
from fuel_stream.storage.writing.array_writer import ArrayWriter, as_bytes
from fuel_stream.storage.writing.container import ArrayWriters
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.split import open_split

_MOST_BYTES_IN_MEMORY = 4 << 20


class _PlainArray(ArrayWriter):
    """An array's bytes end to end: in memory, or once they are many, in the file `stem`."""

    def __init__(self, stem: Path, info: ArrayInfo, may_spill: bool) -> None:
        super().__init__(stem, info, BlockLayout())
        self._may_spill, self._flush_bytes = may_spill, _MOST_BYTES_IN_MEMORY

    def append(self, values: Array) -> None:
        if self._may_spill and values.nbytes >= self._flush_bytes // (
            8 if self._written_bytes else 1
        ):
            self._flush()
            self._write(as_bytes(values).data)
        else:
            self.append_bytes(as_bytes(values).data if values.nbytes > 4096 else values.tobytes())

    def _flush(self) -> None:
        if self._may_spill and self.pending:
            data, self.pending = self.pending, bytearray()
            self._write(memoryview(data))

    def _write(self, data: memoryview) -> None:
        self.stem.parent.mkdir(exist_ok=True)
        with disk.open_to_write(self.stem) as file:
            disk.write(file, self._written_bytes, data)
        self._written_bytes += len(data)

    def finish(self) -> Array | Path:
        self.info.rows = self.nbytes // self.info.row_bytes
        if not self._written_bytes:
            return np.frombuffer(self.pending, np.uint8)
        self._flush()
        return self.stem


def _read(arrays: dict[str, Array | Path], key: str, start: int, stop: int) -> Array:
    if not isinstance(array := arrays[key], Path):
        return array[start:stop]
    data = np.empty(stop - start, np.uint8)
    with open(array, "rb") as file:
        file.seek(start)
        if file.readinto(data.data) < len(data):
            raise OSError(f"{array} ends before byte {stop}.")
    return data


class SegmentWriter:
    """Makes a picklable `Segment` of what is written to `split`.

    Parameters
    ----------
    format, spec, batched
        Those of the split that the segment is for.
    nested
        The sources that hold nested values or objects from the start.
    folder
        An existing folder. If given, arrays over 4 MiB go to files in a new subfolder of it.
    """

    def __init__(
        self,
        format: str,
        spec: Mapping[str, SourceSpec],
        batched: bool,
        nested: Collection[str] = (),
        folder: str | Path | None = None,
    ) -> None:
        self._folder = (
            None if folder is None else Path(folder).absolute() / f"segment-{uuid.uuid4().hex}"
        )
        make = partial(_PlainArray, may_spill=folder is not None)
        self._arrays = ArrayWriters(
            self._folder or Path(), Manifest("", format), BlockLayout(), make
        )
        self.split = open_split(self._arrays, "train", spec, batched)
        for source in self.split.sources:
            if source.name in nested:
                source.hold_objects()

    def finish(self) -> Segment:
        """Return the segment. Nothing can be added afterwards."""
        arrays = {k: a.finish() for k, a in self._arrays.items() if isinstance(a, _PlainArray)}
        sources = self.split.sources
        python = [source.name for source in sources if source.info.python]
        inexact = [source.name for source in sources if not source.is_exact]
        segment = Segment(self._arrays.manifest, "train", partial(_read, arrays), python, inexact)
        segment.folder = self._folder
        for source in sources:
            segment.sources[source.name].batch_type = source.batch_type
        return segment
