"""dtypes as JSON."""

from typing import Any

import numpy as np

from fuel_stream.core.compat import require


def _is_extension(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__.split(".")[0] == "ml_dtypes"


def dtype_to_json(dtype: np.dtype[Any]) -> Any:
    """Describe a dtype exactly: byte order, field offsets and all."""
    if _is_extension(dtype):
        return {"ml_dtypes": dtype.name}
    if dtype.subdtype is not None:
        return {"base": dtype_to_json(dtype.base), "shape": list(dtype.shape)}
    if dtype.fields is None or dtype.names is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [dtype_to_json(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
    }


def dtype_from_json(data: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any]
    if isinstance(data, str):
        dtype = np.dtype(data)
    elif "ml_dtypes" in data:
        module = require("ml_dtypes", "ml-dtypes", f"Reading {data['ml_dtypes']} values")
        dtype = np.dtype(getattr(module, data["ml_dtypes"]))
    elif "base" in data:
        dtype = np.dtype((dtype_from_json(data["base"]), tuple(data["shape"])))
    else:
        fields: Any = {**data, "formats": [dtype_from_json(f) for f in data["formats"]]}
        dtype = np.dtype(fields)
    if dtype.hasobject:
        raise ValueError("a stored dtype cannot hold objects")
    return dtype


def is_storable(dtype: np.dtype[Any]) -> bool:
    """Check whether a dtype survives the round trip through JSON."""
    try:
        return bool(dtype_from_json(dtype_to_json(dtype)) == dtype)
    except (TypeError, ValueError):
        return False


def is_number(dtype: np.dtype[Any]) -> bool:
    """Check for a bool, integer, float or complex dtype that every format supports."""
    is_standard = dtype.kind in "biufc" and not _is_extension(dtype)
    return is_standard and dtype.type not in (np.longdouble, np.clongdouble)


def index_dtype(columns: int) -> np.dtype[Any]:
    """Return the dtype of a sparse source's column numbers."""
    return np.dtype("<i4" if columns < 2**31 else "<i8")
