"""Settings, taken from code, the environment, a YAML file or their defaults, in that order."""

import contextlib
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fuel_stream.exceptions import ConfigurationError

__all__ = ["Configuration", "config"]

_UNSET: Any = object()
# These change no result, so they make no store stale.
_SPEED_SETTINGS = ("cache_bytes", "num_threads")


@dataclass
class _Setting:
    convert: Callable[[Any], Any]
    default: Any
    env_var: str | None
    assigned: Any = _UNSET
    from_file: Any = _UNSET


class Configuration:
    """A set of named settings, read and assigned as attributes. Assigning may add one."""

    _settings: dict[str, _Setting]

    def __init__(self) -> None:
        object.__setattr__(self, "_settings", {})

    def add_config(
        self,
        key: str,
        type_: Callable[[Any], Any],
        default: Any = _UNSET,
        env_var: str | None = None,
    ) -> None:
        """Define a setting.

        Parameters
        ----------
        key
            The setting's name.
        type_
            Converts the value, wherever it came from.
        default
            Without one, reading the setting while it is unset raises `ConfigurationError`.
        env_var
            An environment variable that sets it.
        """
        self._settings[key] = _Setting(type_, default, env_var)

    def load_yaml(self) -> None:
        """Read the file that ``FUEL_CONFIG`` names, or ``~/.fuelrc``, if it exists."""
        named = os.environ.get("FUEL_CONFIG")
        path = os.path.expanduser(named or "~/.fuelrc")
        if not os.path.isfile(path):
            if named and named != os.devnull:
                warnings.warn(
                    f"FUEL_CONFIG names {named!r}, which is not a file, so no settings are read "
                    "from it. Correct the variable, or unset it.",
                    stacklevel=2,
                )
            return
        import yaml

        with open(path, "rb") as file:
            try:
                values = yaml.safe_load(file) or {}
            except yaml.YAMLError as error:
                raise ConfigurationError(f"{path} is not valid YAML: {error}") from error
        if not isinstance(values, dict):
            raise ConfigurationError(f"{path} must hold lines of the form 'key: value'.")
        for key, value in values.items():
            if key not in self._settings:
                raise _UnknownKeyError(f"{path}: {self._unknown(key)}")
            self._settings[key].from_file = _UNSET if value is None else value

    def _values(self) -> dict[str, Any]:
        """Give the settings that have a value, wherever it came from."""
        values = {}
        for key in self._settings:
            with contextlib.suppress(ConfigurationError):
                values[key] = getattr(self, key)
        return values

    def _fingerprint(self) -> dict[str, Any]:
        return {key: value for key, value in self._values().items() if key not in _SPEED_SETTINGS}

    def _unknown(self, key: object) -> str:
        return f"unknown setting {key!r}. The settings are: {', '.join(self._settings)}."

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        if key not in self._settings:
            raise AttributeError(self._unknown(key))
        setting = self._settings[key]
        from_env = os.environ.get(setting.env_var, _UNSET) if setting.env_var else _UNSET
        written = [from_env, setting.from_file]
        if setting.default is not _UNSET:
            written = [value for value in written if value != ""]
        for value in (setting.assigned, *written, setting.default):
            if value is not _UNSET:
                try:
                    return setting.convert(value)
                except (TypeError, ValueError) as error:
                    raise ConfigurationError(f"{key} cannot be {value!r}: {error}") from error
        variable = f", set {setting.env_var}" if setting.env_var else ""
        raise ConfigurationError(
            f"{key} is not set. Assign config.{key}{variable} or add it to ~/.fuelrc."
        )

    def __setattr__(self, key: str, value: Any) -> None:
        if key not in self._settings:
            if key.startswith("_") or hasattr(type(self), key):
                return object.__setattr__(self, key, value)
            self._warn_if_misspelt(key)
        self._assign(key, value)

    def _assign(self, key: str, value: Any) -> None:
        # A new key becomes a setting, so that fingerprints and workers see it too.
        self._settings.setdefault(key, _Setting(_unchanged, _UNSET, None)).assigned = value

    def _warn_if_misspelt(self, key: str) -> None:
        import difflib

        defined = {k.lower(): k for k, s in self._settings.items() if s.convert is not _unchanged}
        for match in difflib.get_close_matches(key.lower(), defined, 1, cutoff=0.75):
            warnings.warn(
                f"config.{key} is a new setting. Did you mean config.{defined[match]}? If not, "
                "define it with config.add_config first.",
                stacklevel=3,
            )


class _UnknownKeyError(ConfigurationError, ValueError):
    """Fuel raises ValueError for an unknown key."""


def _unchanged(value: Any) -> Any:
    return value


def _path_list(value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike):
        return [path for path in os.fspath(value).split(os.pathsep) if path]
    return [os.fspath(path) for path in value]


def _word_list(value: Any) -> list[str]:
    return value.split() if isinstance(value, str) else list(value)


def _count(value: Any) -> int:
    if (count := int(value)) < 0:
        raise ValueError("it must be 0 or more")
    return count


config = Configuration()
"""The settings: `data_path`, `floatX`, `default_seed`, `cache_bytes` and `num_threads`."""
config.add_config("data_path", _path_list, env_var="FUEL_DATA_PATH")
config.add_config("floatX", str, default="float32", env_var="FUEL_FLOATX")
DEFAULT_SEED = 1
config.add_config("default_seed", int, default=DEFAULT_SEED)
config.add_config("cache_bytes", _count, default=512 << 20, env_var="FUEL_CACHE_BYTES")
config.add_config("num_threads", _count, default=32, env_var="FUEL_NUM_THREADS")
# Unused, but a file written for Fuel may hold them.
config.add_config("local_data_path", str, default="", env_var="FUEL_LOCAL_DATA_PATH")
config.add_config("extra_downloaders", _word_list, default=(), env_var="FUEL_EXTRA_DOWNLOADERS")
config.add_config("extra_converters", _word_list, default=(), env_var="FUEL_EXTRA_CONVERTERS")
config.load_yaml()
