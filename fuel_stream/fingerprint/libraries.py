"""Other libraries' settings and tokenizers, whose pickles do not say what they will do."""

import contextlib
import json
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

from fuel_stream.core.compat import is_instance
from fuel_stream.fingerprint.origins import origin

_PLAIN = (bool, int, float, str, list, tuple, dict)
# Where a tokenizer came from, and what its calls leave behind.
_TOKENIZER_TRACES = {"name_or_path", "is_local", "local_files_only", "files_loaded", "cache"}
_TOKENIZER_TRACES |= {"deprecation_warnings", "_in_target_context_manager"}


def is_flags(value: object) -> bool:
    return is_instance(value, "absl.flags", "FlagValues")


def flag_values(flags: Any, names: Collection[str] | None) -> dict[str, Any]:
    """Give the flags that code names; with None, all that the user's modules define."""
    if names is None:
        names = {
            flag.name
            for module, own in flags.flags_by_module_dict().items()
            if origin(module).kind == "user"
            for flag in own
        }
    return {name: flags[name].value for name in sorted(flags) if name in names}


def setting(dotted: str) -> object | None:
    """Give what a name such as ``wandb.config.size`` holds, if an object in a package has it."""
    package, *names = dotted.split(".")
    value: Any = sys.modules.get(package)
    while names and isinstance(value, ModuleType):
        value = vars(value).get(names.pop(0))
    if is_flags(value):
        return value  # type: ignore[no-any-return]
    if names and value is not None and not callable(value):
        with contextlib.suppress(Exception):
            for name in names:
                value = getattr(value, name)
            return value if type(value) in _PLAIN else None
    return None


def is_tokenizer(value: object) -> bool:
    return is_instance(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase")


def tokenizer_state(tokenizer: Any, names: Collection[str] | None) -> dict[str, Any]:
    state = _without_traces(vars(tokenizer))
    state["init_kwargs"] = _without_traces(state.get("init_kwargs", {}))
    if not is_instance(backend := state.get("_tokenizer"), "tokenizers", "Tokenizer"):
        return state
    head, mark, rest = backend.to_str().partition('"added_tokens":')  # type: ignore[union-attr]
    settings = json.loads(head + mark + "0}" if mark else head)
    if names is None or {"backend_tokenizer", "_tokenizer"}.isdisjoint(names):
        # Each call sets these from its arguments.
        settings.update(truncation=None, padding=None)
    # The vocabulary and the merges are all in the text, which is far quicker to hash.
    copies = dict.fromkeys(("_vocab", "_merges", "vocab", "merges"))
    state["init_kwargs"].update(copies)
    return {**state, **copies, "_tokenizer": (settings, rest.encode())}


def _without_traces(state: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in sorted(state.items())
        if name not in _TOKENIZER_TRACES and not name.endswith("_file")
    }
