"""Nested values as MessagePack, with no pickle. docs/format.md is the reference.

A value of a type that MessagePack lacks is a list: an extension that names it, then its parts.
"""

import datetime as dt
import importlib
import uuid
import zoneinfo
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import msgpack
import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.tensors import array_of
from fuel_stream.core.values import Array, object_array
from fuel_stream.storage.dtypes import dtype_from_json, dtype_to_json, is_storable


def encode(values: Iterable[Any]) -> list[bytes]:
    """Encode each value. Raise TypeError or ValueError if one would not come back equal."""
    packer = msgpack.Packer(default=_simplified, strict_types=True, unicode_errors="surrogatepass")
    return list(map(packer.pack, values))


def decode(data: bytes, count: int) -> list[Any]:
    """Decode values that lie end to end. Raise ValueError if `encode` did not write them."""
    # As one list they take one call. A first item of None keeps it from passing for a tagged value.
    data = b"".join([b"\xdd", (count + 1).to_bytes(4), b"\xc0", data])
    try:
        values: list[Any] = msgpack.unpackb(
            data, list_hook=_restored, strict_map_key=False, unicode_errors="surrogatepass"
        )
        return values[1:]
    except zoneinfo.ZoneInfoNotFoundError as error:
        error.add_note("This machine does not know that time zone. Run: pip install -U tzdata")
        raise
    except (TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _tagged(name: str, *parts: Any) -> list[Any]:
    return [msgpack.ExtType(0, name.encode()), *parts]


def _simplified(value: Any) -> Any:
    kind = type(value)
    if kind is tuple:
        return _tagged("tuple", *value)
    if kind is np.str_:
        return str.__str__(value)
    if kind is np.bytes_:
        return bytes.__bytes__(value)
    if isinstance(value, np.generic):
        return _array("scalar", np.asarray(value))
    if kind in (np.ndarray, np.memmap):
        return _array("array", value)
    if isinstance(value, dict):
        return dict(value)
    if kind is int:
        return _tagged("int", hex(value))
    if kind is complex:
        return _tagged("complex", value.real, value.imag)
    # A time of day in a named zone has no offset, so its text would lose the zone.
    if kind in (Decimal, uuid.UUID, dt.date) or (kind is dt.time and not _zone_name(value)):
        return _tagged(kind.__name__.lower(), str(value))
    if kind is dt.datetime:
        return _tagged("datetime", value.isoformat(), value.fold, _zone_name(value))
    if kind is dt.timedelta:
        return _tagged("timedelta", value.days, value.seconds, value.microseconds)
    if kind.__name__ in ("NAType", "NaTType") and kind.__module__.startswith("pandas"):
        return _tagged(f"pandas.{kind.__name__.removesuffix('Type')}")
    if is_instance(value, "pandas", "Timestamp"):
        return _tagged("pandas.Timestamp", value.asm8, value.utcoffset(), _zone_name(value))
    if is_instance(value, "pandas", "Timedelta"):
        return _tagged("pandas.Timedelta", value.asm8)
    if (array := array_of(value)) is not None:
        return _array("array", array)
    raise TypeError(f"a {kind.__name__} is neither an array nor a plain value")


def _array(name: str, array: Array) -> list[Any]:
    dtype = array.dtype
    if dtype.kind in "OT" and not hasattr(dtype, "na_object"):
        name = "objects" if dtype.kind == "O" else "strings"
        return _tagged(name, list(array.shape), array.ravel().tolist())
    if not is_storable(dtype):
        raise TypeError(f"the dtype {dtype} cannot be stored")
    return _tagged(name, list(array.shape), dtype_to_json(dtype), array.tobytes())


def _zone_name(moment: Any) -> str | None:
    # zoneinfo calls it the key, and pytz the zone.
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _restored(parts: list[Any]) -> Any:
    if not parts or type(parts[0]) is not msgpack.ExtType:
        return parts
    return _MAKERS[parts[0].data.decode()](*parts[1:])


def _make_array(shape: list[int], dtype: Any, data: bytes) -> Array:
    return np.frombuffer(bytearray(data), dtype_from_json(dtype)).reshape(shape)


def _make_datetime(text: str, fold: int, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return moment
    # pytz tells the two readings of a repeated hour apart by their offsets, not by `fold`.
    readings = (
        moment.replace(tzinfo=zoneinfo.ZoneInfo(zone), fold=own) for own in (fold, 1 - fold)
    )
    # If the zone's rules have changed since, the saved offset keeps the instant right.
    return next((own for own in readings if own.utcoffset() == moment.utcoffset()), moment)


def _make_timestamp(utc: np.datetime64, offset: dt.timedelta | None, zone: str | None) -> Any:
    moment = _pandas().Timestamp(utc)
    if offset is None:
        return moment
    tzinfo = dt.timezone(offset) if zone is None else zoneinfo.ZoneInfo(zone)
    return moment.tz_localize("UTC").tz_convert(tzinfo)


def _pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError("This store holds pandas values. Run: pip install pandas") from error


_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "int": lambda text: int(text, 16),
    "complex": complex,
    "decimal": Decimal,
    "uuid": uuid.UUID,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "datetime": _make_datetime,
    "timedelta": dt.timedelta,
    "array": _make_array,
    "scalar": lambda *parts: _make_array(*parts)[()],
    "objects": lambda shape, values: object_array(values).reshape(shape),
    "strings": lambda shape, values: np.array(values, "T").reshape(shape),
    "pandas.NA": lambda: _pandas().NA,
    "pandas.NaT": lambda: _pandas().NaT,
    "pandas.Timestamp": _make_timestamp,
    "pandas.Timedelta": lambda value: _pandas().Timedelta(value),
}
