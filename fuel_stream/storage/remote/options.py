"""The settings for a URL, whose credentials reach workers but no other pickle."""

import pickle
from collections.abc import Iterator, Mapping
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from fuel_stream.storage.remote.urls import has_secret

# The credentials that this process was last given for each URL and its other settings.
_known: dict[tuple[str, str], dict[str, Any]] = {}


class StorageOptions(Mapping[str, Any]):
    """`storage_options`, for an object that may be pickled."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        secret = {name: value for name, value in options.items() if has_secret(name, value)}
        self._public = {name: options[name] for name in sorted(options) if name not in secret}
        if secret:
            _known[url, repr(self._public)] = secret

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def reduce_for_worker(self) -> tuple[Any, ...]:
        """Pickle with the credentials."""
        return StorageOptions, (self._url, self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self._public) == len(self) or get_spawning_popen() is not None:
            return self.reduce_for_worker()
        return _with_known_credentials, (self._url, self._public)


def _with_known_credentials(url: str, public: dict[str, Any]) -> StorageOptions:
    if (secret := _known.get((url, repr(public)))) is None:
        raise pickle.UnpicklingError(
            f"A pickle does not hold the credentials for {url}. Before loading it, open that URL "
            "in this process with the same storage_options. Or give credentials in the environment "
            "and leave them out of storage_options."
        )
    return StorageOptions(url, public | secret)


# This is what multiprocessing's pools and queues pickle with.
ForkingPickler.register(StorageOptions, StorageOptions.reduce_for_worker)
