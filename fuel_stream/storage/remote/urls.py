"""Which URLs we can use, and how to speak of them without giving a secret away."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX

BUCKET_SCHEMES = ("s3", "gs", "az")
WEB_SCHEMES = ("https", "http")

# Any setting that is not known to be harmless counts as a secret.
_PUBLIC_SETTING = re.compile(
    r"(endpoint|base_url|endpoint_url|region|bucket|timeout|allow_http|skip_signature)$", re.I
)
_SHORTEST_SECRET = 4


def is_url(text: str) -> bool:
    return "://" in text


def is_web(url: str) -> bool:
    return url.partition("://")[0] in WEB_SCHEMES


def checked_origin(text: str) -> str:
    """Give a URL with its scheme in lower case, unless we cannot use it or it may hold a secret."""
    scheme, _, rest = text.partition("://")
    if (scheme := scheme.lower()) not in BUCKET_SCHEMES + WEB_SCHEMES:
        raise ValueError(
            "Expected a path on this machine, or a URL that starts with s3://, gs://, az://, "
            f"https:// or http://, not with {scheme}://."
        )
    if re.search(r"^[^/]*@|[?#]", rest) or (scheme in BUCKET_SCHEMES and re.match("[^/]*:", rest)):
        raise ValueError(
            f"A {scheme}:// URL may name only a place: no user, password, endpoint, "
            "query or fragment. Give those in storage_options, which is never shown or saved."
        )
    return f"{scheme}://{rest}"


def checked_url(text: str) -> str:
    """Give a store's URL in its one spelling, or say why it cannot be one."""
    scheme, _, rest = checked_origin(text).partition("://")
    url = f"{scheme}://{(rest := rest.rstrip('/'))}"
    if {"", ".", ".."} & set(rest.split("/")):
        raise ValueError(f"Expected a URL such as {scheme}://place/train.zarr, not {url!r}.")
    suffix = PurePosixPath(rest.partition("/")[2]).suffix.lower()
    if FORMAT_OF_SUFFIX.get(suffix, "zarr") != "zarr":
        raise only_zarr_error(url)
    return url


def check_not_mangled(path: str) -> None:
    """Refuse a URL that `pathlib` has turned into the name of a local folder."""
    if match := re.match(rf"({'|'.join(BUCKET_SCHEMES + WEB_SCHEMES)}):[/\\]", path):
        raise ValueError(
            f"This path starts with {match[0]!r}, as a URL does once pathlib has dropped one of "
            "its slashes. Give a URL as a string."
        )


def only_zarr_error(url: str) -> ValueError:
    return ValueError(
        f"{url} would be an HDF5 or records file, but only zarr stores can be saved to or read "
        "from a URL. Use a URL that ends in .zarr, or keep the file on a local disk and copy it."
    )


def _secrets(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _secrets(child, str(key))
    elif isinstance(value, list | tuple):
        for child in value:
            yield from _secrets(child, name)
    elif isinstance(value, str | bytes) and not _PUBLIC_SETTING.search(name):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        yield from (text, quote(text, safe=""))


def has_secret(name: str, value: Any) -> bool:
    """Tell a setting that may hold a credential. A provider of credentials may, too."""
    return callable(value) or any(_secrets(value, name))


def without_secrets(message: str, options: Mapping[str, Any]) -> str:
    """Hide what a message from a client or a server repeats of the settings."""
    for secret in sorted(_secrets(options), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    # Signed URLs carry their credentials before the host or in the query.
    return re.sub(r"(://)(?:[^/\s]*@)?([^?\s]*)\S*", r"\1\2", message)
