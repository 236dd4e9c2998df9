"""Torch tensors and Pillow images as NumPy arrays. Neither library is imported here."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuel_stream.core.compat import is_instance, require


def is_tensor(value: Any) -> bool:
    """Tell an ordinary dense tensor, on any device."""
    if not is_instance(value, "torch", "Tensor"):
        return False
    is_special = value.is_nested or value.is_quantized or value.is_meta
    return value.layout is sys.modules["torch"].strided and not is_special


def is_image(value: Any) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def array_of(value: Any) -> NDArray[Any] | None:
    """Give a tensor's or an image's array, which may share its memory; None for any other value.

    A palette image raises ValueError, since its array would hold indices without their colours.
    """
    if is_tensor(value):
        return _tensor_array(value)
    if not is_image(value):
        return None
    if value.mode in ("P", "PA"):
        raise ValueError(
            "a palette image's array would lose its colours. Call its convert('RGB') for those, "
            "or numpy.asarray(image) for the indices"
        )
    array: NDArray[Any] = np.asarray(value)
    # Pillow fills a bool array with bytes of 255, which other libraries do not take for true.
    if array.dtype == bool:
        array = array.view(np.uint8).astype(bool)
    return array


def _tensor_array(tensor: Any) -> NDArray[Any]:
    name = str(tensor.dtype).removeprefix("torch.")
    if name != "bfloat16" and not name.startswith("float8"):
        return np.asarray(tensor.numpy(force=True))
    dtype = getattr(require("ml_dtypes", "ml-dtypes", f"A tensor of {name}"), name)
    bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
    return np.asarray(tensor.detach().resolve_neg().view(bits).numpy(force=True).view(dtype))


def with_arrays(value: Any) -> Any:
    """Replace tensors and images by arrays, also in lists. Without any, give `value` itself."""
    is_array = isinstance(value, np.ndarray) and value.dtype.kind == "O" and value.ndim == 1
    if type(value) not in (list, tuple) and not is_array:
        return value if (array := array_of(value)) is None else array
    parts = [with_arrays(part) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)):
        return value
    return np.fromiter(parts, object, len(parts)) if is_array else type(value)(parts)
