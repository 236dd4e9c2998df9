"""Calls to the C library, for what Python does not offer."""

import ctypes
import functools
import sys
from typing import Any


@functools.cache
def linux_function(name: str, *argument_types: Any) -> Any:
    """Give a function of the C library that only Linux has, or None."""
    if sys.platform != "linux":
        return None
    if (function := getattr(ctypes.CDLL(None), name, None)) is not None:
        function.argtypes, function.restype = argument_types, ctypes.c_int
    return function
