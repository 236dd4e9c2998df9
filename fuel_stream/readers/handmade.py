"""Files that people make by hand: a pickled dict of arrays, or a bare run of records."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from fuel_stream.core.rows import MemoryRows, RowNumbers, Rows, row_array, shape_and_dtype
from fuel_stream.core.spec import SourceSpec, common_spec, spec_of_value
from fuel_stream.core.values import Array, as_array, object_array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.fingerprint import InputFile
from fuel_stream.readers.formats import binary_format
from fuel_stream.readers.lines import head_of
from fuel_stream.storage.npy import PickleRefusedError, load_record, read_npy_header
from fuel_stream.storage.reading.selection import Selection, chosen_splits


def _other_format(path: Path, head: bytes) -> str | None:
    content = head_of(str(path))
    if what := binary_format(content):
        return what
    if content.startswith(b"{"):
        return "JSON. If it has a record on each line, read it with JSONLinesDataset"
    return "compressed with gzip. Decompress it first" if head.startswith(b"\x1f\x8b") else None


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


class _InMemorySource(MemoryRows):
    """An array from the dict. As a store does, it gives copies, and text as objects."""

    @property
    def native(self) -> Any:
        return self

    def example_spec(self) -> SourceSpec:
        return self._spec

    @cached_property
    def _spec(self) -> SourceSpec:
        return super().example_spec()

    def example(self, row: int) -> Any:
        return self.take(range(row, row + 1))[0]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        batch = self._values[row_array(rows)]
        return batch.astype(object) if batch.dtype.kind in "UST" and batch.ndim == 1 else batch

    def _fingerprint(self) -> dict[str, Any]:
        return {"values": self._values}


class _Records(Rows):
    def __init__(self, path: Path, starts: list[int], spec: SourceSpec, allow_pickle: bool) -> None:
        self._path, self._starts, self._allow_pickle = path, starts, allow_pickle
        self._stamp, self._spec = _stamp(path), spec
        self.shape, self.dtype = shape_and_dtype(len(starts) - 1, spec)

    def example_spec(self) -> SourceSpec:
        return self._spec

    def _load(self, rows: RowNumbers) -> list[Any]:
        # A handle of its own for each read, since one shared across a fork shares its offset.
        with open(self._path, "rb") as file:
            if _stamp(self._path) != self._stamp:
                raise StoreError(f"{self._path} changed after it was opened. Open it again.")
            examples = []
            for row in rows:
                file.seek(self._starts[row])
                examples.append(load_record(file, self._starts[-1], self._allow_pickle))
        return examples

    def example(self, row: int) -> Any:
        return self._load(range(row, row + 1))[0]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        examples = self._load(rows)
        if self.dtype == object:
            return object_array(examples)
        return np.array(examples, self.dtype).reshape(len(examples), *self.shape[1:])

    def _fingerprint(self) -> dict[str, Any]:
        return {"file": InputFile(self._path)}


def _columns(record: Any) -> dict[str, Any] | None:
    """Give a dict's values as arrays, if it is a table and not one example."""
    if not isinstance(record, dict) or not record or not all(type(key) is str for key in record):
        return None
    if not all(isinstance(v, list) or getattr(v, "ndim", 0) for v in record.values()):
        return None
    arrays = {name: as_array(v) if isinstance(v, list) else v for name, v in record.items()}
    return {n: object_array(record[n]) if a is None else a for n, a in arrays.items()}


class HandmadeSelection(Selection):
    """Finds each record in one pass over the file. There are no checksums to rely on."""

    splits = ("train",)

    def __init__(self, path: Path, which_sets: Sequence[str] | None, allow_pickle: bool) -> None:
        self._path, self._allow_pickle = path, allow_pickle
        self.attrs = {}
        if path.is_dir():
            raise StoreError(
                f"{path} is a folder that preprocess_dataset did not write, or one that has lost "
                "its manifest. For zarr arrays that others wrote, use IndexableDataset."
            )
        chosen_splits(which_sets, self.splits, str(path))
        self.identity = _stamp(path)
        starts, spec, first = self._scan()
        columns = _columns(first) if len(starts) == 2 else None
        if columns is None:
            self.views = {"data": _Records(path, starts, spec, allow_pickle)}
        else:
            self.views = {name: _InMemorySource(values) for name, values in columns.items()}
        lengths = {name: len(view) for name, view in self.views.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The arrays in {path} must have one length, but have {lengths}.")
        self.examples = next(iter(lengths.values()))

    def _scan(self) -> tuple[list[int], SourceSpec, Any]:
        starts, specs, first = [0], set(), None
        with open(self._path, "rb") as file:
            head, end = file.read(8), file.seek(0, 2)
            if what := _other_format(self._path, head):
                raise StoreError(f"{self._path} is {what}.")
            if not end:
                raise CorruptStoreError(f"{self._path} is empty. Save it again.")
            file.seek(0)
            while starts[-1] < end:
                spec, value = self._pass_record(file, end, len(starts) - 1)
                first = value if len(starts) == 1 else None
                specs.add(spec)
                starts.append(file.tell())
        return starts, common_spec(list(specs)), first

    def _pass_record(self, file: IO[bytes], end: int, number: int) -> tuple[SourceSpec, Any]:
        """Move past a record, and give its spec and, if it had to be loaded, its value."""
        start = file.tell()
        try:
            header = read_npy_header(file)
            if header is not None and header[2].kind not in "OUSV":
                shape, _, dtype = header
                if file.seek(math.prod(shape) * dtype.itemsize, 1) > end:
                    raise ValueError("it is cut short")
                return SourceSpec(dtype, shape), None
            file.seek(start)
            value = load_record(file, end, self._allow_pickle)
        except PickleRefusedError as error:
            raise PickleRefusedError(f"{self._path}, record {number}: {error}") from None
        except ImportError:
            raise
        except Exception as error:
            raise CorruptStoreError(
                f"{self._path}, record {number}, at byte {start}: not a whole npy or pickle "
                f"record ({error}). The file is damaged, or is not a store."
            ) from error
        return spec_of_value(value), value

    def verify(self) -> None:
        self._scan()
