"""Single npy and pickle records."""

import functools
import math
import pickle
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from fuel_stream.exceptions import StoreError

ALIGNMENT = 64
# numpy.load refuses a longer header unless it is told otherwise.
_MOST_HEADER_BYTES = 9000

_NUMPY_CORE = {
    "multiarray": {"_reconstruct", "scalar"},
    "numeric": {"_frombuffer"},
    "_internal": {"_convert_to_stringdtype_kwargs"},
}
_ALLOWED = {
    "builtins": {"bytearray", "bytes", "complex", "Ellipsis", "frozenset", "range", "set", "slice"},
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
    "numpy": {"dtype", "ndarray"},
    "numpy.ma": {"MaskedArray"},
    "numpy.ma.core": {"MaskedArray", "_mareconstruct"},
    **{f"numpy._core.{module}": names for module, names in _NUMPY_CORE.items()},
}


class PickleRefusedError(StoreError, ValueError):
    """A record holds more than builtin containers and NumPy values."""


@functools.lru_cache(maxsize=256)
def _descr(dtype: np.dtype[Any]) -> str | None:
    try:
        if dtype.metadata or dtype.hasobject:
            return None
        descr: Any = dtype.descr if dtype.names is not None else dtype.str
        text = repr(descr)
        is_exact = npy_format.descr_to_dtype(descr) == dtype
    except (TypeError, ValueError):
        return None
    return text if is_exact and text.isascii() and len(text) < _MOST_HEADER_BYTES else None


@functools.lru_cache(maxsize=4096)
def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...], misalignment: int) -> bytes | None:
    """Make a header that aligns the data after it; None for a dtype that npy would change."""
    if (descr := _descr(dtype)) is None:
        return None
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(misalignment + 10 + len(text) + 1) % ALIGNMENT) + "\n"
    return npy_format.magic(1, 0) + len(text).to_bytes(2, "little") + text.encode()


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Older NumPy and older protocols use other names for the same things.
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        name = "range" if name == "xrange" else name
        if name not in _ALLOWED.get(module, ()):
            raise PickleRefusedError(
                f"A record holds a {module}.{name}, and unpickling that can run any code. "
                "If you trust the file, open it with allow_pickle=True."
            )
        return super().find_class(module, name)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]] | None:
    """Read shape, Fortran order and dtype; or stay put and give None if a pickle comes next."""
    start = file.tell()
    is_npy = file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX
    file.seek(start)
    if not is_npy:
        return None
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def load_record(file: IO[bytes], end: int, allow_pickle: bool) -> Any:
    """Read the record that starts here, in a file of `end` bytes. No value is left 0-d."""
    start = file.tell()
    header = read_npy_header(file)
    if header is None or header[2].hasobject:
        value = (pickle.Unpickler if allow_pickle else _RestrictedUnpickler)(file).load()
    elif file.tell() + math.prod(header[0]) * header[2].itemsize > end:
        raise ValueError("it is cut short")
    else:
        file.seek(start)
        value = np.load(file, allow_pickle=False)
    return value[()] if header is not None and value.ndim == 0 else value
