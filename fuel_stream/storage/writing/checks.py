"""What a save refuses: values that contradict their spec, or that the format cannot hold."""

from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.spec import SourceSpec, dtype_name, fits, same_dtype
from fuel_stream.core.tensors import with_arrays
from fuel_stream.core.values import examples_of
from fuel_stream.storage import nested
from fuel_stream.storage.manifest import SourceInfo
from fuel_stream.storage.writing.pieces import Piece

TOO_DEEP = "it is nested too deeply, or holds itself.\nFlatten it before saving."


class Mismatch(Exception):
    """What is wrong with a value; the writer adds where it is."""

    # Its place among the items that were being written together.
    item = 0


def _not_storable(reason: object) -> Mismatch:
    return Mismatch(
        f"HDF5 and zarr cannot hold it, as {reason}.\nConvert it before saving, or save to a "
        ".records file, which holds any object."
    )


def check_may_nest(info: SourceInfo, piece: Piece, is_python: bool, declared: SourceSpec) -> None:
    """Refuse to nest sparse rows, and NumPy dtypes that differ, which are most often a mistake."""
    sparse = info.kind == "sparse"
    if not sparse:
        are_numbers = piece.mixed or (piece.kind == "array" and info.kind in ("dense", "ragged"))
        if not are_numbers or declared.dtype is object:
            return
        if (info.python or not info.rows) and is_python:
            return
    width = f" with {info.shape[0]} columns" if sparse and info.shape else ""
    expected = "one dtype" if info.spec_dtype is None else dtype_name(info.spec_dtype)
    raise Mismatch(
        f"expected {'sparse ' * sparse}{expected}{width}, got {piece.description}.\nCast the "
        "source before saving, or save to a .records file, which allows mixed types."
    )


def check_declared(piece: Piece, spec: SourceSpec) -> None:
    """Raise unless a piece meets the spec that was declared for its source."""
    if spec.dtype is object:
        return
    if piece.masked and (piece.dtype is None or same_dtype(piece.dtype, spec.dtype)):
        return
    if spec.dtype is not None and not (
        same_dtype(piece.spec_dtype, spec.dtype) and spec.sparse == (piece.kind == "sparse")
    ):
        raise Mismatch(
            f"expected {'sparse ' * spec.sparse}{dtype_name(spec.dtype)}, got "
            f"{piece.description}.\nCast the source before saving, or correct its spec."
        )
    if spec.shape is not None and piece.kind != "object":
        shapes = [e.shape for e in piece.examples] if piece.kind == "array" else []
        for shape in shapes or [piece.shape]:
            if not fits(shape, spec.shape):
                raise Mismatch(
                    f"expected shape {spec.shape}, got {shape}.\nReshape or transpose the "
                    "source before saving, or correct its spec: None lets an axis vary."
                )


def converted(value: Any, is_batch: bool) -> Any:
    """Return a value with tensors, images and columns as NumPy has them; itself if it has none."""
    if is_batch and is_instance(value, "pandas", "Series"):
        value = value.to_numpy() if isinstance(value.dtype, np.dtype) else list(value)
    try:
        return with_arrays(value)
    except RecursionError:
        raise Mismatch(TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise _not_storable(error) from None


def encoded_examples(value: Any, is_batch: bool) -> list[bytes]:
    """Encode an example, or each one of a batch, as a nested value."""
    if is_batch and type(value) not in (list, tuple, np.ndarray, np.memmap):
        raise _not_storable(f"a batch that is a {type(value).__name__} is no array or list")
    try:
        return nested.encode(examples_of(value) if is_batch else [value])
    except (TypeError, ValueError) as error:
        if "recursion limit" in str(error):
            raise Mismatch(TOO_DEEP) from None
        raise _not_storable(error) from None
