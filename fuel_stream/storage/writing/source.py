"""Lays one source out in flat arrays, and changes the layout as the data demands."""

import contextlib
import functools
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from fuel_stream.core.spec import UNKNOWN, Shape, SourceSpec, is_fixed, same_dtype, widen
from fuel_stream.core.values import (
    Array,
    PackedStrings,
    examples_of,
    is_object_array,
    is_plain,
    is_python,
    is_sparse,
    object_array,
)
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.dtypes import dtype_to_json, index_dtype, is_storable
from fuel_stream.storage.manifest import SourceInfo, SplitSource
from fuel_stream.storage.writing import body
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.checks import (
    TOO_DEEP,
    Mismatch,
    check_declared,
    check_may_nest,
    converted,
    encoded_examples,
)
from fuel_stream.storage.writing.container import ArrayWriters
from fuel_stream.storage.writing.pieces import (
    Piece,
    batch_piece,
    example_piece,
)

_INT64 = np.dtype("<i8")
_BYTE = np.dtype(np.uint8)
_ROLES = ("values", "indices", "values_at", "indices_at", "offsets", "shapes", "shape_offsets")
_STRING_TYPES: dict[Any, type] = {"text": str, "bytes": bytes}
_ROWS_AT_ONCE = 1 << 16


def _runs(rows: int) -> Iterator[Array]:
    for start in range(0, rows, _ROWS_AT_ONCE):
        yield np.arange(start, min(start + _ROWS_AT_ONCE, rows))


class SourceWriter:
    """Writes one source of one split."""

    def __init__(
        self,
        name: str,
        info: SourceInfo,
        part: SplitSource,
        declared: SourceSpec,
        arrays: ArrayWriters,
    ) -> None:
        self.name, self.info, self.part, self.declared = name, info, part, declared
        self._arrays, self._body = arrays, arrays.body
        self._array = functools.cache(lambda role: arrays[info.key(role)])
        self._takes_anything = declared.dtype is object or declared == UNKNOWN
        # Tells whether the batches are arrays only because Python's numbers have been stacked.
        self.stacks_python: Callable[[], bool] = bool
        self._dtype = info.spec_dtype
        self._shape: Shape | None = None if part.shape is None else tuple(part.shape)
        # The kind, dtype and shape of the last piece. Another like it needs no checks.
        self._admitted: tuple[Any, ...] = ()
        try:
            self._admit_declared()
        except Mismatch as mismatch:
            raise SpecError(f"source {name!r}: {mismatch}") from None

    def add_example(self, value: Any) -> None:
        self._add(value, False)

    def add_examples(self, batch: Any) -> None:
        """Write a batch as `add_example` would write each of its examples; not into records."""
        kind = self.info.kind
        is_list = type(batch) is list or is_object_array(batch)
        if is_list and kind in _STRING_TYPES and set(map(type, batch)) == {_STRING_TYPES[kind]}:
            batch = PackedStrings.of(batch, kind == "text")
        if type(batch) is PackedStrings and kind == ("bytes", "text")[batch.is_text]:
            for part in batch.parts:
                self._array("values").append(part)
            self._array("offsets").append((batch.offsets[1:] + self.info.size).astype(_INT64))
            self.info.size += int(batch.offsets[-1])
            self.info.rows += len(batch)
            return
        is_array = is_sparse(batch) or (type(batch) is np.ndarray and is_plain(batch.dtype))
        if (joined := batch if is_array else self._as_one(batch)) is not None:
            # A block of Python's numbers is an array too, so this says nothing of the examples.
            python = self.info.python
            self.add_batch(joined)
            self.info.python = python and (is_array or type(batch[0]) is not np.ndarray)
        else:
            for example in examples_of(batch):
                self.add_example(example)

    def _as_one(self, batch: Any) -> Any:
        """Give a batch that fits the layout as it is, if all the examples are sure to."""
        kind = self.info.kind
        if type(batch) is not list and not is_object_array(batch):
            return None
        types = set(map(type, batch))
        if kind == "ragged" and types == {np.ndarray} and self._shape == (None,):
            forms = {(example.dtype, example.ndim) for example in batch}
            return object_array(batch) if forms == {(self._dtype, 1)} else None
        if kind == "dense" and self.info.python and types in ({int}, {float}, {bool}):
            with contextlib.suppress(OverflowError):
                array: Array = np.array(batch, types.pop())
                if self.is_dense_like(array):
                    return array
        return None

    def is_dense_like(self, batch: Any) -> bool:
        """Tell whether the source is dense, and a batch has its dtype and shape."""
        if self.info.kind != "dense" or type(batch) is not np.ndarray or not len(batch):
            return False
        return bool(batch.dtype == self._dtype and list(batch.shape[1:]) == self.info.shape)

    def note_records(self, starts: Array) -> None:
        """Count dense examples whose records have been written already."""
        self._array("values_at").append(starts)
        self.info.rows += len(starts)

    def add_batch(self, value: Any) -> bool:
        """Write a batch, and tell whether it is to replay as one array."""
        return self._add(value, True)

    def foresee(self, value: Any, is_batch: bool) -> None:
        """Choose the layout as adding `value` would, but write nothing."""
        piece = self._piece(value, is_batch)
        if self.info.kind is None and piece.kind == "array" and self.declared.dtype is not object:
            check_declared(piece, self.declared)
            self._admit(piece, value)

    def hold_objects(self) -> None:
        """Give up on flat arrays. Records then pickle each value, and other formats nest it."""
        info = self.info
        if info.spec_dtype is object:
            return
        head = replace(info) if info.rows and self._body is None else None
        if head is None:
            for role in _ROLES:
                self._arrays.discard(info.key(role))
        info.kind, info.dtype, self._dtype = "object", None, object
        if self._body is None:
            # What has been written stays as it is, so this costs the same however late it comes.
            info.kind, info.head, info.shape, info.rank = "nested", head, None, None
            info.size = info.axes = 0
            self._arrays.manifest.version = 2
            self._arrays.create(info.key("nested"), _BYTE, compressed=True)
            self._new("nested_offsets").append_ints([0])

    def _admit_declared(self) -> None:
        """Choose the layout from the declared spec, which is all that an empty stream has."""
        spec = self.declared
        if not self.part.shaped and spec.shape is not None:
            self._set_shape(spec.shape)
        if spec.dtype is None:
            return
        if spec.dtype is object:
            # In HDF5 and zarr, the objects may yet turn out to be tensors or images.
            if self._body is not None:
                self.hold_objects()
        elif isinstance(spec.dtype, type):
            self._admit(Piece("text" if spec.dtype is str else "bytes", None, 0, shape=()), None)
        elif spec.shape is not None and not spec.sparse and is_storable(spec.dtype):
            self._admit(Piece("array", None, 0, spec.dtype, spec.shape), np.empty(0))

    def _piece(self, value: Any, is_batch: bool) -> Piece:
        if not is_batch:
            return example_piece(value, self.declared)
        return batch_piece(value, self.declared, self.part.shaped and not is_fixed(self._shape))

    def _add(self, value: Any, is_batch: bool) -> bool:
        """Write a value, and tell whether it is to replay as one array."""
        info, declared = self.info, self.declared
        if info.kind == "nested" and not is_batch and self._takes_anything:
            return self._write_nested(value, False)
        piece = checked = self._piece(value, is_batch)
        # Records keep a tensor or an image as it is, and need its array only to check it.
        needs_array = self._body is None or isinstance(declared.dtype, np.dtype)
        arrays = converted(value, is_batch) if piece.kind == "object" and needs_array else value
        if arrays is not value:
            checked = self._piece(arrays, is_batch)
            if self._body is None:
                piece, value = checked, arrays
        elif info.kind is None and declared.dtype is object:
            self.hold_objects()
        # NumPy takes None for float64 when it compares dtypes.
        form = piece.kind, piece.dtype is None, piece.dtype, piece.shape
        # The shape of a ragged batch does not tell each example's, and objects have none.
        is_exact = piece.stacked is not None or piece.kind in ("text", "bytes")
        if piece.kind != "empty" and not (is_exact and form == self._admitted):
            check_declared(checked, declared)
            self._admit(piece, value)
            self._admitted = form if is_exact else ()
        if info.kind == "nested":
            return self._write_nested(value, is_batch)
        if self._body is None:
            self._write_values(piece)
            info.python = (info.python or not info.rows) and self._is_python(value)
        else:
            self._write_record(self._body, piece, value)
        if info.kind not in ("dense", "object") and piece.count:
            self._write_sizes(piece)
        info.rows += piece.count
        return piece.stacked is not None

    def _is_python(self, value: Any) -> bool:
        return is_python(value) or self.stacks_python()

    def _set_shape(self, shape: Shape | None) -> None:
        self._shape = shape
        self.part.shape, self.part.shaped = None if shape is None else list(shape), True

    def _admit(self, piece: Piece, value: Any) -> None:
        """Change the layout, if need be, so that it holds `piece` too."""
        info = self.info
        if self._dtype is object:
            return
        if piece.kind == "object" or (info.kind is not None and not self._is_same_type(piece)):
            if self._body is None:
                check_may_nest(info, piece, self._is_python(value), self.declared)
            self.hold_objects()
            return
        if not self.part.shaped:
            self._set_shape(piece.shape)
        elif piece.shape != self._shape:
            self._set_shape(widen(self._shape, piece.shape))
        if info.kind is None:
            self._begin(piece)
        elif info.kind == "dense" and self._shape != tuple(info.shape or ()):
            self._become_ragged()
        if info.kind == "ragged" and info.rank is not None and self._rank != info.rank:
            self._let_rank_vary()
        if self._dtype is None and piece.spec_dtype is not None:
            self._begin_values(piece)

    @property
    def _rank(self) -> int | None:
        return None if self._shape is None else len(self._shape)

    def _is_same_type(self, piece: Piece) -> bool:
        kind = "array" if self.info.kind in ("dense", "ragged") else self.info.kind
        if kind != piece.kind or (kind == "sparse" and piece.shape != tuple(self.info.shape or ())):
            return False
        return piece.dtype is None or self._dtype is None or same_dtype(piece.dtype, self._dtype)

    def _begin(self, piece: Piece) -> None:
        info, sizes = self.info, list(self._shape or ())
        if piece.kind != "array":
            info.kind = piece.kind  # type: ignore[assignment]
        elif is_fixed(self._shape) and piece.dtype is not None and all(sizes):
            info.kind = "dense"
        else:
            info.kind, info.rank = "ragged", 0
        if info.kind in ("dense", "sparse"):
            info.shape = sizes  # type: ignore[assignment]
        if info.kind == "sparse":
            info.matrix = type(piece.value).__name__ == "csr_matrix"
        if info.kind != "dense":
            self._new("offsets").append_ints([0])
        if info.kind == "ragged":
            info.rank = self._rank or 0
            self._new("shapes")
        if self._body is not None:
            for role in self._value_roles:
                self._new(f"{role}_at")

    @property
    def _value_roles(self) -> tuple[str, ...]:
        return ("values", "indices") if self.info.kind == "sparse" else ("values",)

    def _begin_values(self, piece: Piece) -> None:
        info = self.info
        self._dtype = piece.spec_dtype
        info.dtype = None if piece.dtype is None else dtype_to_json(piece.dtype)
        if self._body is None:
            dtype = _BYTE if piece.dtype is None else piece.dtype
            row_shape = tuple(info.shape or ()) if info.kind == "dense" else ()
            self._arrays.create(info.key("values"), dtype, row_shape, compressed=True)
            if info.kind == "sparse" and info.shape:
                self._arrays.create(info.key("indices"), index_dtype(info.shape[0]), (), True)

    def _new(self, role: str) -> ArrayWriter:
        return self._arrays.create(self.info.key(role), _INT64)

    def _become_ragged(self) -> None:
        """Add the sizes that a ragged source needs. The values can stay as they were written."""
        info, shape = self.info, np.array(self.info.shape, _INT64)
        size = math.prod(shape.tolist())
        if self._body is None:
            self._array("values").flatten()
        offsets, shapes = self._new("offsets"), self._new("shapes")
        offsets.append_ints([0])
        for rows in _runs(info.rows):
            offsets.append((rows + 1) * size)
            shapes.append(np.tile(shape, len(rows)))
        info.kind, info.shape, info.rank = "ragged", None, len(shape)
        info.size, info.axes = info.rows * size, info.rows * len(shape)

    def _let_rank_vary(self) -> None:
        offsets = self._new("shape_offsets")
        for rows in _runs(self.info.rows + 1):
            offsets.append(rows * (self.info.rank or 0))
        self.info.rank = None

    def _write_values(self, piece: Piece) -> None:
        if not piece.count or piece.spec_dtype is None:
            return
        values = self._array("values")
        if piece.kind == "sparse":
            values.append(piece.value.data)
            self._array("indices").append(piece.value.indices)
        elif piece.stacked is not None:
            values.append(piece.stacked)
        elif piece.kind == "array":
            for example in piece.examples:
                values.append(example)
        else:
            values.append_bytes(b"".join(piece.examples))

    def _write_nested(self, value: Any, is_batch: bool) -> bool:
        as_given = value.tolist() if type(value) is np.ndarray and self.stacks_python() else value
        examples = encoded_examples(as_given, is_batch)
        ends = list(accumulate(map(len, examples), initial=self.info.size))
        self._array("nested").append_bytes(b"".join(examples))
        self._array("nested_offsets").append_ints(ends[1:])
        self.info.size = ends[-1]
        self.info.rows += len(examples)
        return isinstance(value, np.ndarray) and (value.ndim > 1 or is_plain(value.dtype))

    def _write_record(self, staged: ArrayWriter, piece: Piece, original: Any) -> None:
        if self.info.kind != "object" and piece.kind != "empty":
            starts = body.write_piece(staged, piece)
            self._array("values_at").append_ints(starts[0])
            if piece.kind == "sparse":
                self._array("indices_at").append_ints(starts[1])
            return
        try:
            body.write_object(staged, original)
        except RecursionError:
            raise Mismatch(TOO_DEEP) from None
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise Mismatch(
                f"it cannot be pickled ({error}).\nTurn it into plain data before saving."
            ) from error

    def _write_sizes(self, piece: Piece) -> None:
        info = self.info
        if piece.kind == "sparse":
            sizes = np.diff(piece.value.indptr).tolist()
        elif piece.kind != "array":
            sizes = map(len, piece.examples)
        else:
            if piece.stacked is None:
                shapes = [example.shape for example in piece.examples]
            else:
                shapes = [piece.stacked.shape[1:]] * piece.count
            sizes, axes = map(math.prod, shapes), list(chain.from_iterable(shapes))
            self._array("shapes").append_ints(axes)
            if info.rank is None:
                ends = list(accumulate(map(len, shapes), initial=info.axes))
                self._array("shape_offsets").append_ints(ends[1:])
            info.axes += len(axes)
        ends = list(accumulate(sizes, initial=info.size))
        self._array("offsets").append_ints(ends[1:])
        info.size = ends[-1]
