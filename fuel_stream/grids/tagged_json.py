"""xarray's names, attributes and object arrays as JSON, and back with the types that they had."""

import base64
import datetime
import math
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from fuel_stream.core.compat import is_instance, require
from fuel_stream.core.values import object_array
from fuel_stream.exceptions import SpecError

_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_CLOCK = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def encode(value: Any, where: str) -> Any:
    """Give JSON's own values as they are, and any other as ``{tag: content}``."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(part, where) for part in value]
    if kind is tuple:
        return {"tuple": encode(list(value), where)}
    if isinstance(value, dict):
        return {"dict": encode(list(map(list, value.items())), where)}
    if kind in (float, complex):
        return {kind.__name__: repr(value)}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if kind in _TIMES.values():
        return {kind.__name__: value.isoformat()}
    if isinstance(value, np.generic):
        return {"scalar": encode(np.asarray(value), where)}
    if kind is np.ndarray and value.dtype.kind in "OT":
        return {"objects": encode([value.dtype.kind, value.shape, value.ravel().tolist()], where)}
    if kind is np.ndarray and not value.dtype.hasobject:
        return {"array": encode([dtype_to_descr(value.dtype), value.shape, value.tobytes()], where)}
    if is_instance(value, "cftime", "datetime"):
        clock = [getattr(value, part) for part in _CLOCK]
        return {"cftime": [kind.__name__, value.calendar, value.has_year_zero, *clock]}
    raise SpecError(
        f"{where} holds a value of type {kind.__name__}, which cannot be saved to zarr. "
        "Convert it to numbers, text or NumPy values, or drop it."
    )


def decode(value: Any) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(part) for part in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    content = decode(content)
    if tag in _TIMES:
        return _TIMES[tag].fromisoformat(content)
    return _DECODERS[tag](content)


def _array(content: list[Any]) -> Any:
    descr, shape, data = content
    return np.frombuffer(data, descr_to_dtype(descr)).reshape(shape).copy()


def _objects(content: list[Any]) -> Any:
    kind, shape, values = content
    return object_array(values).astype(kind).reshape(shape)


def _cftime(content: list[Any]) -> Any:
    cftime = require("cftime", "xarray", "Reading dates in a climate model's calendar")
    name, calendar, has_year_zero, *clock = content
    # xarray uses the subclass for each calendar, such as DatetimeNoLeap.
    kinds = {kind.__name__: kind for kind in cftime.datetime.__subclasses__()}
    kind = kinds.get(name, cftime.datetime)
    return kind(*clock, calendar=calendar, has_year_zero=has_year_zero)


_DECODERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "float": float,
    "complex": complex,
    "bytes": base64.b64decode,
    "scalar": lambda array: array[()],
    "array": _array,
    "objects": _objects,
    "cftime": _cftime,
}
