"""Lays one source out in flat arrays, and changes the layout as the data demands."""

import functools
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from fuel_stream.core.spec import Shape, SourceSpec, is_fixed, same_dtype, widen
from fuel_stream.core.values import (
    Array,
    is_plain,
    is_python,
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
    is_exact,
)

_INT64 = np.dtype("<i8")
_BYTE = np.dtype(np.uint8)
_ROLES = ("values", "indices", "values_at", "indices_at", "offsets", "shapes", "shape_offsets")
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
        self.array = functools.cache(lambda role: arrays[info.key(role)])
        self.takes_anything = declared.dtype is object or (
            declared.dtype is None and declared.shape is None
        )
        self.dtype = info.spec_dtype
        self.shape: Shape | None = None if part.shape is None else tuple(part.shape)
        # The kind, dtype and shape of the last piece. Another like it needs no checks.
        self._admitted: tuple[Any, ...] = ()
        self.has_admitted = False
        # Declared objects are nested from the start, unless the first is a tensor or an image.
        self.may_begin_flat = declared.dtype is not object
        # Whether the flat rows decode to what was written, and the type of batches that are lists.
        self.is_exact = True
        # Set if an earlier partition has nested this source. A list or tuple is then nested too.
        self.must_be_exact = False
        self.batch_type: type | None = None
        try:
            self._admit_declared()
        except Mismatch as mismatch:
            raise SpecError(f"source {name!r}: {mismatch}") from None

    def add_example(self, value: Any) -> None:
        self._add(value, False)

    def add_examples(self, examples: Sequence[Any]) -> None:
        """Write examples one by one, or all at once from where the source is nested."""
        for number, example in enumerate(examples):
            if self.info.kind == "nested" and self.takes_anything:
                try:
                    self._write_nested(examples[number:], True)
                except Mismatch:
                    # Write those before the one at fault, so that the count of rows names it.
                    for each in examples[number:]:
                        self._write_nested(each, False)
                return
            self._add(example, False)

    def add_batch(self, value: Any, python: bool = False) -> bool:
        """Write a batch, and return whether it is to replay as one array.

        `python` says that the batch is an array only because Python's numbers have been stacked.
        """
        return self._add(value, True, python)

    def note_origin(self, python: bool, exact: bool) -> None:
        """Note what the next flat rows were made of."""
        info = self.info
        self.is_exact = self.is_exact and exact and (python == info.python or not info.rows)
        info.python = python and (info.python or not info.rows)

    def hold_objects(self) -> None:
        """Stop using flat arrays. Records then pickle each value, and other formats nest it."""
        info = self.info
        if info.spec_dtype is object:
            return
        head = replace(info) if info.rows and self._body is None else None
        if head is None:
            for role in _ROLES:
                self._arrays.discard(info.key(role))
        info.kind, info.dtype, self.dtype = "object", None, object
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
            self._admit(Piece("text" if spec.dtype is str else "bytes", None, 0, shape=()), True)
        elif spec.shape is not None and not spec.sparse and is_storable(spec.dtype):
            self._admit(Piece("array", None, 0, spec.dtype, spec.shape), False)

    def _piece(self, value: Any, is_batch: bool) -> Piece:
        if not is_batch:
            return example_piece(value, self.declared)
        return batch_piece(value, self.declared, self.part.shaped and not is_fixed(self.shape))

    def _add(self, value: Any, is_batch: bool, python: bool = False) -> bool:
        """Write a value, and return whether it is to replay as one array."""
        info, declared = self.info, self.declared
        if info.kind == "nested" and not is_batch and self.takes_anything:
            return self._write_nested(value, False)
        piece = checked = self._piece(value, is_batch)
        # Records keep a tensor or an image as it is, and need its array only to check it.
        needs_array = self._body is None or isinstance(declared.dtype, np.dtype)
        arrays = converted(value, is_batch) if piece.kind == "object" and needs_array else value
        if arrays is not value:
            checked = self._piece(arrays, is_batch)
            if self._body is None:
                piece, value = checked, arrays
        elif (info.kind is None and not self.may_begin_flat) or (
            self.must_be_exact and type(value) in (list, tuple)
        ):
            self.hold_objects()
        # NumPy takes None for float64 when it compares dtypes.
        form = piece.kind, piece.dtype is None, piece.dtype, piece.shape
        # The shape of a ragged batch does not tell each example's, and objects have none.
        is_checked = piece.stacked is not None or piece.kind in ("text", "bytes")
        if piece.kind != "empty" and not (is_checked and form == self._admitted):
            check_declared(checked, declared)
            self._admit(piece, python or is_python(value))
            self._admitted, self.has_admitted = form if is_checked else (), True
        if is_batch and type(value) in (list, tuple) and value:
            self.batch_type = type(value)
        if info.kind == "nested":
            is_stacked = python and type(value) is np.ndarray
            return self._write_nested(value, is_batch, is_stacked)
        if info.kind != "object":
            exact = self.is_exact and is_exact(piece, value, is_batch, self._body is not None)
            self.note_origin(python or is_python(value), exact)
        if self._body is None:
            self._write_values(piece)
        else:
            self._write_record(self._body, piece, value)
        if info.kind not in ("dense", "object") and piece.count:
            self._write_sizes(piece)
        info.rows += piece.count
        return piece.stacked is not None

    def _set_shape(self, shape: Shape | None) -> None:
        self.shape = shape
        self.part.shape, self.part.shaped = None if shape is None else list(shape), True

    def _admit(self, piece: Piece, python: bool) -> None:
        """Widen the layout, if necessary, so that it can hold `piece` too."""
        info = self.info
        if self.dtype is object:
            return
        if piece.kind == "object" or (info.kind is not None and not self.is_same_type(piece)):
            if self._body is None:
                check_may_nest(info, piece, python, self.declared)
            self.hold_objects()
            return
        if not self.part.shaped:
            self._set_shape(piece.shape)
        elif piece.shape != self.shape:
            self._set_shape(widen(self.shape, piece.shape))
        if info.kind is None:
            self._begin(piece)
        elif info.kind == "dense" and self.shape != tuple(info.shape or ()):
            self._become_ragged()
        if info.kind == "ragged" and info.rank is not None and self._rank != info.rank:
            self._let_rank_vary()
        if self.dtype is None and piece.spec_dtype is not None:
            self._begin_values(piece)

    @property
    def _rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def is_same_type(self, piece: Piece) -> bool:
        kind = "array" if self.info.kind in ("dense", "ragged") else self.info.kind
        if kind != piece.kind or (kind == "sparse" and piece.shape != tuple(self.info.shape or ())):
            return False
        return piece.dtype is None or self.dtype is None or same_dtype(piece.dtype, self.dtype)

    def _begin(self, piece: Piece) -> None:
        info, sizes = self.info, list(self.shape or ())
        if piece.kind != "array":
            info.kind = piece.kind  # type: ignore[assignment]
        elif is_fixed(self.shape) and piece.dtype is not None and all(sizes):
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
        self.dtype = piece.spec_dtype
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
            self.array("values").flatten()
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
        values = self.array("values")
        if piece.kind == "sparse":
            values.append(piece.value.data)
            self.array("indices").append(piece.value.indices)
        elif piece.stacked is not None:
            values.append(piece.stacked)
        elif piece.kind == "array":
            for example in piece.examples:
                values.append(example)
        else:
            values.append_bytes(b"".join(piece.examples))

    def _write_nested(self, value: Any, is_batch: bool, as_python: bool = False) -> bool:
        examples = encoded_examples(value.tolist() if as_python else value, is_batch)
        data, sizes = b"".join(examples), np.fromiter(map(len, examples), _INT64, len(examples))
        self.array("nested").append_bytes(data)
        self.array("nested_offsets").append(sizes.cumsum() + self.info.size)
        self.info.size += len(data)
        self.info.rows += len(examples)
        return isinstance(value, np.ndarray) and (value.ndim > 1 or is_plain(value.dtype))

    def _write_record(self, staged: ArrayWriter, piece: Piece, original: Any) -> None:
        if self.info.kind != "object" and piece.kind != "empty":
            starts = body.write_piece(staged, piece)
            self.array("values_at").append_ints(starts[0])
            if piece.kind == "sparse":
                self.array("indices_at").append_ints(starts[1])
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
            self.array("shapes").append_ints(axes)
            if info.rank is None:
                ends = list(accumulate(map(len, shapes), initial=info.axes))
                self.array("shape_offsets").append_ints(ends[1:])
            info.axes += len(axes)
        ends = list(accumulate(sizes, initial=info.size))
        self.array("offsets").append_ints(ends[1:])
        info.size = ends[-1]
