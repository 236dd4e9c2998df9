"""Turn files into training data once, keep it current, and read it at memory-map speed."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from fuel_stream.config_parser import config
from fuel_stream.core import compat as _compat  # noqa: F401
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.version import VERSION as _VERSION

if TYPE_CHECKING:
    from fuel_stream.datasets import *  # noqa: F403
    from fuel_stream.datasets import PreprocessedDataset
    from fuel_stream.grids import *  # noqa: F403
    from fuel_stream.preprocess import preprocess_dataset
    from fuel_stream.preprocess.preshuffle import preshuffle
    from fuel_stream.pytorch import *  # noqa: F403
    from fuel_stream.samplers import *  # noqa: F403
    from fuel_stream.streams import *  # noqa: F403
    from fuel_stream.transformers import *  # noqa: F403
    from fuel_stream.transformers import image as image
    from fuel_stream.transformers.sequences import *  # noqa: F403

__version__ = _VERSION

# A star import leaves out the rest, since such names as Mapping and Dataset are in common use.
__all__ = ["PreprocessedDataset", "SourceSpec", "config", "preprocess_dataset", "preshuffle"]

# Loaded on first use: a worker process, for one, never needs the code that saves.
_HOMES = {"preprocess_dataset": "preprocess", "preshuffle": "preprocess", "TorchStream": "pytorch"}
# Their public names are this module's too.
_MODULES = ("datasets", "transformers", "samplers", "streams", "transformers.sequences", "grids")


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(_module(_HOMES[name]), name)
    if name == "image":
        return _module("transformers.image")
    # Python asks for each submodule before it imports it, and tools ask for special names.
    if name.isidentifier() and not (
        name[0] == "_" or importlib.util.find_spec(f"{__name__}.{name}")
    ):
        for module in map(_module, _MODULES):
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    names = {name for module in map(_module, _MODULES) for name in module.__all__}
    # Tools read all that is listed, and TorchStream may lack its library.
    return sorted({*globals(), *__all__, *names, "image"})
