"""Writes one source's rows by copying their arrays.

Rows are copied for as long as they fit the writer's layout. One that does not is decoded and
added as usual, so the layout changes, and errors arise, just where they would item by item.
"""

from functools import partial

import numpy as np

from fuel_stream.core.spec import Shape, fits
from fuel_stream.core.values import Array
from fuel_stream.storage.writing.checks import Mismatch
from fuel_stream.storage.writing.pieces import Piece
from fuel_stream.storage.writing.rows import SourceRows
from fuel_stream.storage.writing.source import SourceWriter

ROWS_AT_ONCE = 1 << 16


class Inexact(Exception):
    """A segment's rows must be stored as objects, and their flat form has lost what they were."""

    def __str__(self) -> str:
        return f"source {self.args[0]!r} now needs its values as the pipeline gave them"


def leading(flags: Array) -> int:
    """Count the true values at the start."""
    return len(flags) if flags.all() else int(flags.argmin())


def _is_same_type(writer: SourceWriter, rows: SourceRows) -> bool:
    kind = "array" if rows.kind in ("dense", "ragged") else rows.kind
    dtype = rows.dtype if isinstance(rows.dtype, np.dtype) else None
    return writer.is_same_type(Piece(kind, None, 0, dtype, rows.shape))  # type: ignore[arg-type]


def is_lossy(writer: SourceWriter, rows: SourceRows, start: int, stop: int) -> bool:
    """Check whether some of these rows would be written as objects that they never were."""
    rows, _ = rows.at(start, stop)
    if rows.exact or start == stop:
        return False
    is_other_type = writer.info.kind is not None and not _is_same_type(writer, rows)
    return rows.kind == "object" or is_other_type or writer.must_be_exact


def fitting(writer: SourceWriter, rows: SourceRows, start: int, stop: int) -> int:
    """Count the rows from `start` on that the writer takes with no change of layout."""
    rows, stop = rows.at(start, stop)
    if writer.dtype is object:
        return stop - start if rows.kind == writer.info.kind and writer.takes_anything else 0
    if not writer.has_admitted or not _is_same_type(writer, rows):
        return 0
    if (writer.dtype is None and rows.dtype is not None) or (
        writer.must_be_exact and not rows.exact
    ):
        return 0
    for shape in {writer.shape, writer.declared.shape}:
        if shape is not None:
            stop = start + _fitting_shape(rows, start, stop, shape)
    return stop - start


def _fitting_shape(rows: SourceRows, start: int, stop: int, shape: Shape) -> int:
    if rows.kind != "ragged":
        return stop - start if fits(rows.shape, shape) else 0
    if rows.info.rank == len(shape) and set(shape) <= {None}:
        return stop - start
    axes, bounds = rows.axes(start, stop)
    count = leading(np.diff(bounds) == len(shape))
    shapes = axes[: bounds[count]].reshape(count, len(shape))
    fixed = [axis for axis, size in enumerate(shape) if size is not None]
    return leading((shapes[:, fixed] == [shape[axis] for axis in fixed]).all(axis=1))


def copy_sizes(writer: SourceWriter, rows: SourceRows, start: int, offsets: Array) -> None:
    """Write the sizes and shapes of the rows that have these offsets, and update the counts."""
    info, count = writer.info, len(offsets) - 1
    if info.kind != "nested":
        writer.note_origin(rows.python, rows.exact)
    if info.kind != "dense":
        role = "nested_offsets" if info.kind == "nested" else "offsets"
        writer.array(role).append(offsets[1:] + (info.size - offsets[0]))
        info.size += int(offsets[-1] - offsets[0])
    if info.kind == "ragged":
        axes, bounds = rows.axes(start, start + count)
        writer.array("shapes").append(axes)
        if info.rank is None:
            writer.array("shape_offsets").append(bounds[1:] + info.axes)
        info.axes += len(axes)
    info.rows += count


def copy_rows(writer: SourceWriter, rows: SourceRows, start: int, stop: int) -> None:
    """Copy rows that fit, into HDF5 or zarr."""
    rows, _ = rows.at(start, stop)
    offsets = rows.offsets(start, stop)
    if (first := int(offsets[0])) < (last := int(offsets[-1])):
        for role, size in rows.item_sizes.items():
            read = partial(rows.read, rows.info.key(role))
            writer.array(role).copy_from(read, first * size, last * size)
    copy_sizes(writer, rows, start, offsets)


def write_rows(writer: SourceWriter, rows: SourceRows, start: int, stop: int) -> None:
    """Write rows as examples, into HDF5 or zarr."""
    before, step = writer.info.rows, 1
    while start < stop:
        end = min(stop, start + ROWS_AT_ONCE)
        if rows.records is None and (count := fitting(writer, rows, start, end)):
            copy_rows(writer, rows, start, start + count)
            step = 1
        else:
            # The longer the layouts have differed, the more rows are decoded at once.
            count, step = min(step, stop - start), min(8 * step, rows.decoded_at_once)
            try:
                writer.add_examples(rows.examples(start, start + count))
            except Mismatch as mismatch:
                mismatch.item = writer.info.rows - before
                raise
        start += count
