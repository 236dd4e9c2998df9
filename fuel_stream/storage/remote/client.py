"""The requests that we make of obstore. All that goes in or comes out can be pickled."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fuel_stream.core.compat import require
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.remote.urls import is_web, without_secrets

# What tells one upload of an object from the next. It is empty if the server does not say.
Version: TypeAlias = dict[str, str]

_REQUESTS_AT_ONCE = 16
# A whole shard goes up in one request, which obstore's 30 seconds would cut off on a slow line.
_TIMEOUT = timedelta(minutes=5)
# Enough tries that it is the time that runs out.
_PATIENT_RETRIES = {"max_retries": 100, "retry_timeout": timedelta(minutes=3)}
_MOST_MESSAGE_CHARACTERS = 600


class ServiceError(StoreError):
    """A request failed. It is no OSError, which a save would take for damage and start again."""


class Conflict(Exception):
    """A conditional put was refused."""


class Fetched(NamedTuple):
    data: bytes
    version: Version


class Client:
    """An obstore store for the objects under one URL."""

    def __init__(self, url: str, options: Mapping[str, Any], has_answered: bool = False) -> None:
        self._url, self._options = url, options
        self._stores: dict[bool, Any] = {}
        # A mistyped endpoint should fail soon, but a service that has answered is waited for.
        self._has_answered = has_answered

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._url, self._options, self._has_answered)

    def run(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Make requests side by side. A missing object or a conflict is given, not raised."""
        store = self._store()
        request = getattr(self, f"_{method}")
        # Even one request gets a thread, so that Ctrl-C need not wait for its retries.
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            results = list(pool.map(lambda call: self._guarded(request, store, *call), calls))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            raise
        pool.shutdown()
        self._has_answered = True
        return results

    def _guarded(self, request: Callable[..., Any], *arguments: Any) -> Any:
        from obstore import exceptions

        try:
            return request(*arguments)
        except FileNotFoundError:
            return FileNotFoundError(f"{self._url}/{arguments[1]}")
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            return Conflict()
        except (exceptions.BaseError, OSError, ValueError) as error:
            problem = self._describe(error)
        # Raised out here, the error keeps no link to the one that may hold a secret.
        raise ServiceError(
            f"A request to {self._url} failed: {problem}\nCheck the URL, storage_options and the "
            "service, then make the same call again. A save goes on from its last commit."
        )

    def _describe(self, error: Exception) -> str:
        text = without_secrets(str(error).partition("\n\nDebug source")[0], self._options)
        # The rest of an XML reply may echo credentials that came from the environment.
        text, *reply = re.split(r"<\?xml|<Error>", text, maxsplit=1)
        text += ": ".join(re.findall(r"<(?:Code|Message)>([^<]*)", "".join(reply)))
        return " ".join(text.split())[:_MOST_MESSAGE_CHARACTERS]

    def _store(self) -> Any:
        is_patient = self._has_answered and "retry_config" not in self._options
        if is_patient not in self._stores:
            self._stores[is_patient] = self._connect(_PATIENT_RETRIES if is_patient else None)
        return self._stores[is_patient]

    def _connect(self, retries: Mapping[str, Any] | None) -> Any:
        obstore = require("obstore", "cloud", "A store at a URL")
        # Given a cloud's https:// address, from_url would go looking for that cloud's credentials.
        make = obstore.store.HTTPStore.from_url if is_web(self._url) else obstore.store.from_url
        options = {"retry_config": retries, **self._options}
        try:
            settings = {**options, **(options.get("config") or {})}
            places = [self._url, *settings.values()]
            defaults: dict[str, Any] = {"timeout": _TIMEOUT}
            if any(isinstance(place, str) and place.startswith("http://") for place in places):
                defaults["allow_http"] = True
            options["client_options"] = {**defaults, **(options.get("client_options") or {})}
            return make(self._url, **options)
        except (obstore.exceptions.BaseError, TypeError, ValueError) as error:
            problem = self._describe(error)
        raise ValueError(f"obstore refuses the storage_options for {self._url}: {problem}")

    @staticmethod
    def _get(store: Any, name: str, span: tuple[int, int] | None) -> Fetched:
        from obstore.exceptions import GenericError

        try:
            reply = store.get(name, options=None if span is None else {"range": span})
        except GenericError as error:
            if "status code: 416" not in str(error):
                raise
            # The object ends before the span starts.
            return Fetched(b"", {})
        version = _version(reply.meta)
        return Fetched(bytes(reply.bytes()), version)

    @staticmethod
    def _size(store: Any, name: str) -> int:
        return int(store.head(name)["size"])

    @staticmethod
    def _put(store: Any, name: str, data: bytes | Path, mode: str | Version) -> Version:
        # A multipart upload that is cut short leaves parts that are paid for but never listed.
        return _version(store.put(name, data, mode=mode, use_multipart=False))

    @staticmethod
    def _copy(store: Any, name: str, target: str) -> None:
        store.copy(name, target)

    @staticmethod
    def _delete(store: Any, name: str) -> None:
        store.delete(name)

    @staticmethod
    def _list(store: Any, folder: str) -> dict[str, int]:
        return {meta["path"]: meta["size"] for page in store.list(folder or None) for meta in page}

    @staticmethod
    def _entries(store: Any, folder: str) -> list[str]:
        found = store.list_with_delimiter(folder or None)
        # Some services go on listing a folder for a while after its last object has gone.
        folders = [f for f in found["common_prefixes"] if any(store.list(f, chunk_size=1))]
        paths = [*folders, *(meta["path"] for meta in found["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != folder]


def _version(meta: Mapping[str, Any]) -> Version:
    return {key: meta[key] for key in ("e_tag", "version") if meta.get(key)}
