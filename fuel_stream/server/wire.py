"""Items as messages: a JSON header, then a frame of raw bytes for each array. Never a pickle."""

import ast
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from fuel_stream.core.compat import require
from fuel_stream.core.values import Item, as_array, is_object_array, is_sparse, object_array

_VERSION = 1
_MARK = "fuel_stream"


def zeromq() -> Any:
    return require("zmq", "server", "The data server")


def endpoint(host: str, port: int) -> str:
    if not isinstance(port, int | np.integer) or not 0 < port < 2**16:
        raise ValueError(f"port must be a whole number from 1 to 65535, not {port!r}.")
    return f"tcp://{host}:{port}"


def signal(**header: Any) -> list[bytes]:
    """Make a message that holds no data."""
    return [json.dumps({_MARK: _VERSION, **header}).encode()]


def encode(item: Item, sources: Sequence[str], **header: Any) -> list[bytes]:
    """Make the message for an item. The frames are copies, so the item may then change."""
    frames: list[bytes] = []
    values = []
    for name, value in zip(sources, item, strict=True):
        try:
            values.append(_encode(value, frames))
        except TypeError as error:
            raise TypeError(
                f"Source {name!r} holds {error}, which the server cannot send. It sends arrays, "
                "numbers, text, bytes, CSR matrices, and lists and dicts of them: convert the "
                "source with a Mapping."
            ) from None
    return signal(sources=list(sources), values=values, **header) + frames


def _encode(value: Any, frames: list[bytes]) -> list[Any]:
    if value is None or isinstance(value, str):
        return ["json", value]
    if isinstance(value, bytes):
        frames.append(value)
        return ["bytes", len(frames)]
    if is_sparse(value) and value.format == "csr":
        parts = [_encode(part, frames) for part in (value.data, value.indices, value.indptr)]
        is_matrix = sys.modules["scipy.sparse"].isspmatrix(value)
        return ["csr", parts, [int(size) for size in value.shape], is_matrix]
    if isinstance(value, dict):
        return ["dict", [[_key(key), _encode(part, frames)] for key, part in value.items()]]
    if is_object_array(value):
        return ["objects", [_encode(part, frames) for part in value.flat], value.shape]
    if np.ma.isMaskedArray(value):
        return ["masked", [_encode(part, frames) for part in (value.data, np.ma.getmask(value))]]
    # Numbers and rectangular lists of them arrive as arrays, as in Fuel.
    array = np.asarray(value) if hasattr(value, "__array__") else as_array(value)
    if array is None:
        if isinstance(value, list | tuple):
            return ["list", [_encode(part, frames) for part in value]]
        raise TypeError(f"a {type(value).__name__}")
    if array.dtype.kind in "OT":
        return _encode(array.astype(object), frames)
    descr = dtype_to_descr(array.dtype)
    if array.dtype.hasobject or descr_to_dtype(descr) != array.dtype:
        raise TypeError(f"the dtype {array.dtype}")
    frames.append(array.tobytes())
    return ["array", len(frames), repr(descr), array.shape]


def _key(key: Any) -> Any:
    if not isinstance(key, str | int):
        raise TypeError(f"a dict with the key {key!r}")
    return key


def decode(frames: Sequence[Any]) -> tuple[dict[str, Any], Item]:
    """Give a message's header and its item, which is empty if it holds no data."""
    try:
        header = json.loads(bytes(frames[0]))
        if header[_MARK] != _VERSION:
            raise ValueError(f"it is of version {header[_MARK]}, not {_VERSION}")
        return header, tuple(_decode(value, frames) for value in header.get("values", ()))
    except (ValueError, TypeError, LookupError, SyntaxError) as error:
        raise ValueError(
            f"A message could not be read ({error}). Check that the port is that of a server "
            "started by this version of fuel_stream."
        ) from error


def _decode(value: list[Any], frames: Sequence[Any]) -> Any:
    match value:
        case ["json", plain]:
            return plain
        case ["bytes", frame]:
            return bytes(frames[frame])
        case ["array", frame, descr, shape]:
            dtype = descr_to_dtype(ast.literal_eval(descr))
            return np.frombuffer(frames[frame], dtype).reshape(shape).copy()
        case ["list", parts]:
            return [_decode(part, frames) for part in parts]
        case ["dict", pairs]:
            return {key: _decode(part, frames) for key, part in pairs}
        case ["objects", parts, shape]:
            return object_array([_decode(part, frames) for part in parts]).reshape(shape)
        case ["masked", [data, mask]]:
            return np.ma.MaskedArray(_decode(data, frames), _decode(mask, frames))
        case ["csr", parts, shape, is_matrix]:
            sparse = require("scipy.sparse", "sparse", "A sparse source")
            kind = sparse.csr_matrix if is_matrix else sparse.csr_array
            return kind(tuple(_decode(part, frames) for part in parts), shape=tuple(shape))
    raise ValueError(f"{value!r:.80} is no known kind of value")
