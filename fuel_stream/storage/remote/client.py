"""The requests that we make of obstore. All that goes in or comes out can be pickled."""

import contextlib
import itertools
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fuel_stream.core.compat import require
from fuel_stream.core.remote_file import MISSING, ObjectStatus
from fuel_stream.core.threads import submit
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.remote.urls import is_web, without_secrets

# What tells one upload of an object from the next. It is empty if the server does not say.
Version: TypeAlias = dict[str, str]

# The seconds that each try of a request may go unanswered. A stall is soon retried, yet a shard
# still gets through a slow line, where the answer comes only once all of it has been sent.
TIMEOUTS = (20.0, 60.0, 300.0)
_LONGEST_REQUEST_SECONDS = 300.0
# Within a try, obstore repeats a request that fails. All three together wait three minutes.
_LONGEST_RETRY_SECONDS = 100.0
_REQUESTS_AT_ONCE = 16
_MOST_MESSAGE_CHARACTERS = 600
# The objects in one page of a listing.
_PAGE = 1000

_ENVIRONMENT_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = """
    allow_http allow_invalid_certificates connect_timeout default_content_type http1_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle
    http2_max_frame_size http2_only pool_idle_timeout pool_max_idle_per_host proxy_ca_certificate
    proxy_excludes proxy_url randomize_addresses read_timeout timeout user_agent
"""


class ServiceError(StoreError):
    """A request failed. It is no OSError, which a save would take for damage and start again."""


class DeniedError(ServiceError):
    """The service answered 403. To those who may not list a bucket, S3 says so of absent keys."""


class Conflict(Exception):
    """A conditional put was refused."""


class Fetched(NamedTuple):
    data: bytes
    version: Version
    status: ObjectStatus = MISSING


class Listing(NamedTuple):
    objects: dict[str, ObjectStatus]
    folders: list[str]
    is_complete: bool = True


class Client:
    """An obstore store for the objects under one URL."""

    def __init__(
        self,
        url: str,
        options: Mapping[str, Any],
        timeouts: Sequence[float],
        has_answered: bool = False,
    ) -> None:
        self._url, self._options, self._timeouts = url, options, timeouts
        self._stores: dict[tuple[float, bool], Any] = {}
        self._connecting = threading.Lock()
        # A mistyped endpoint should fail soon, but a service that has answered is waited for.
        self._has_answered = has_answered
        # How long the last shard took, so that a slow line does not time out for each one anew.
        self._upload_seconds = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._url, self._options, self._timeouts, self._has_answered)

    def run(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Make requests side by side. A missing object or a conflict is given, not raised."""
        request = getattr(self, f"_{method}")
        queue, results = deque(enumerate(calls)), [None] * len(calls)

        def work() -> None:
            try:
                while numbered := _next_of(queue):
                    results[numbered[0]] = self._make(request, *numbered[1])
            finally:
                queue.clear()

        try:
            # The main thread must stay free for Ctrl-C. A lease must not wait for the pool.
            if len(calls) == 1 and threading.current_thread() is not threading.main_thread():
                work()
            else:
                for task in [submit(work) for _ in calls[:_REQUESTS_AT_ONCE]]:
                    task.result()
        finally:
            queue.clear()
        self._has_answered = True
        return results

    def _make(self, request: Callable[..., Any], name: str, *arguments: Any) -> Any:
        exceptions = _obstore().exceptions
        is_shard = any(isinstance(argument, Path) for argument in arguments)
        least = min(2 * self._upload_seconds, self._timeouts[-1]) if is_shard else 0
        timeouts = [seconds for seconds in self._timeouts if seconds >= least]
        for timeout in timeouts if self._has_answered else timeouts[:2]:
            store, started = self._store(timeout), time.monotonic()
            try:
                result = request(store, name, *arguments)
            except FileNotFoundError as error:
                return FileNotFoundError(self._describe(error))
            except (exceptions.BaseError, OSError, ValueError) as error:
                conflicts = exceptions.AlreadyExistsError, exceptions.PreconditionError
                # To a read, 409 and 412 mean that the object is there but cannot be had.
                if request is self._put and isinstance(error, conflicts):
                    return Conflict()
                problem = self._describe(error)
                is_denied = isinstance(error, exceptions.PermissionDeniedError)
                if time.monotonic() - started < timeout:
                    break
            else:
                if is_shard:
                    self._upload_seconds = time.monotonic() - started
                return result
        # Raised out here, the error keeps no link to the one that may hold a secret.
        raise (DeniedError if is_denied else ServiceError)(
            f"A request to {self._url} failed: {problem}\nCheck the URL, storage_options and the "
            "service, then make the same call again. A save goes on from its last commit."
        )

    def _describe(self, error: Exception) -> str:
        text = without_secrets(str(error).partition("\n\nDebug source")[0], self._options)
        # The rest of an XML reply may echo credentials that came from the environment.
        text, *reply = re.split(r"<\?xml|<Error>", text, maxsplit=1)
        text += ": ".join(re.findall(r"<(?:Code|Message)>([^<]*)", "".join(reply)))
        return " ".join(text.split())[:_MOST_MESSAGE_CHARACTERS]

    def _store(self, timeout: float) -> Any:
        key = timeout, self._has_answered
        with self._connecting:
            if key not in self._stores:
                self._stores[key] = self._connect(*key)
            return self._stores[key]

    def _connect(self, timeout: float, is_patient: bool) -> Any:
        obstore = _obstore()
        # Given a cloud's https:// address, from_url would go looking for that cloud's credentials.
        make = obstore.store.HTTPStore.from_url if is_web(self._url) else obstore.store.from_url
        retries = {
            "max_retries": 100 if is_patient else 10,
            "retry_timeout": timedelta(seconds=min(timeout, _LONGEST_RETRY_SECONDS)),
        }
        options = {"retry_config": retries, **self._options}
        try:
            options["client_options"] = _client_options(self._url, options, timeout)
            return make(self._url, **options)
        except (obstore.exceptions.BaseError, TypeError, ValueError) as error:
            problem = self._describe(error)
        raise ValueError(f"obstore refuses the storage_options for {self._url}: {problem}")

    @staticmethod
    def _get(store: Any, name: str, span: tuple[int, int] | None) -> Fetched:
        if (reply := _reply(store, name, span)) is None:
            return Fetched(b"", {})
        meta = reply.meta
        return Fetched(bytes(reply.bytes()), _version(meta), _status(meta))

    def _look_up(self, store: Any, name: str) -> ObjectStatus:
        # Some web servers refuse HEAD, and some have no byte ranges.
        if is_web(self._url):
            with contextlib.suppress(_obstore().exceptions.NotSupportedError):
                return _status((_reply(store, name, (0, 1)) or _reply(store, name, None)).meta)
        return _status(store.head(name))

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
    def _list(store: Any, folder: str, is_deep: bool, most_pages: int | None) -> Listing:
        if not is_deep:
            found = store.list_with_delimiter(folder or None)
            objects = {meta["path"]: _status(meta) for meta in found["objects"]}
            return Listing(objects, list(found["common_prefixes"]))
        pages = list(itertools.islice(store.list(folder or None, chunk_size=_PAGE), most_pages))
        objects = {meta["path"]: _status(meta) for page in pages for meta in page}
        return Listing(objects, [], most_pages is None or len(objects) < most_pages * _PAGE)

    @staticmethod
    def _entries(store: Any, folder: str) -> list[str]:
        found = store.list_with_delimiter(folder or None)
        # Some services go on listing a folder for a while after its last object has gone.
        folders = [f for f in found["common_prefixes"] if any(store.list(f, chunk_size=1))]
        paths = [*folders, *(meta["path"] for meta in found["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != folder]


def _obstore() -> Any:
    return require("obstore", "cloud", "A URL")


def _next_of(queue: deque[Any]) -> Any:
    try:
        return queue.popleft()
    except IndexError:
        return None


def _client_options(url: str, options: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    """Join our defaults, the environment's settings and the user's, in rising order of rank."""
    settings = {**options, **(options.get("config") or {})}
    result: dict[str, Any] = {"timeout": timedelta(seconds=_LONGEST_REQUEST_SECONDS)}
    if timeout < _LONGEST_REQUEST_SECONDS:
        result["read_timeout"] = timedelta(seconds=timeout)
    places = [url, *settings.values()]
    if any(isinstance(place, str) and place.startswith("http://") for place in places):
        result["allow_http"] = True
    # obstore forgets what it has read of these from the environment once it is given any.
    if prefix := _ENVIRONMENT_PREFIXES.get(url.partition("://")[0]):
        for name in _CLIENT_OPTIONS.split():
            if value := os.environ.get(prefix + name.upper()):
                result[name] = value
    return {**result, **(options.get("client_options") or {})}


def _reply(store: Any, name: str, span: tuple[int, int] | None) -> Any:
    """Start to fetch an object, or a span of it. Give None if it ends before the span starts."""
    try:
        return store.get(name, options=None if span is None else {"range": span})
    except _obstore().exceptions.GenericError as error:
        # obstore has no error of its own for this.
        if "status code: 416" not in str(error):
            raise
        return None


def _status(meta: Mapping[str, Any]) -> ObjectStatus:
    # Azure quotes an ETag in a reply, but not in a listing.
    etag = (meta.get("e_tag") or "").strip('"')
    return ObjectStatus(meta["size"], etag, "" if etag else str(meta["last_modified"]))


def _version(meta: Mapping[str, Any]) -> Version:
    return {key: meta[key] for key in ("e_tag", "version") if meta.get(key)}
