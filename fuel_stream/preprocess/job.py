"""One call of `preprocess_dataset`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from fuel_stream.streams import AbstractDataStream

IfExists: TypeAlias = Literal["reuse", "refresh", "update", "adopt", "overwrite", "append"]
PARTITION_BYTES = 256 << 20


@dataclass
class Job:
    streams: dict[str, AbstractDataStream]
    # Whether the caller named the splits, rather than giving a lone stream.
    names_splits: bool
    location: str
    format: str | None
    default_format: str
    compression: str | None
    block_bytes: int | None
    # None keeps the form of the store that is there.
    partitioned: bool | None
    partition_bytes: int | None
    if_exists: IfExists
    fingerprint: str | None
    # The seconds to wait for another writer.
    wait: float
    commit_interval: float
    workers: int
    executor: Any
    attrs: dict[str, Any]
    progress: bool | None
    storage_options: Mapping[str, Any] | None = field(repr=False)
