"""What the index records of one partition."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuel_stream.storage.manifest import Kind, SourceInfo, SplitSource

# The folder of partitions, within the store.
PARTITIONS = "partitions"
# The name of a partition's only split.
SPLIT = "train"
SUFFIX_OF_FORMAT = {"hdf5": ".h5", "zarr": ".zarr", "records": ".records"}

_NAME = re.compile(r"[0-9a-f]{32}\.(h5|zarr|records)")


def is_partition_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


class SourceLayout(NamedTuple):
    """How a partition stores one source. The fields are those of `SourceInfo`."""

    kind: Kind | None
    dtype: Any
    # Of an example, with None for an axis that varies; None if the rank varies.
    shape: list[int | None] | None
    matrix: bool
    python: bool
    # If true, the other fields describe only the examples before the first nested value.
    nested: bool

    @classmethod
    def of(cls, info: SourceInfo, part: SplitSource) -> "SourceLayout":
        own = info.head or info
        return cls(own.kind, own.dtype, part.shape, own.matrix, own.python, info.kind == "nested")

    @property
    def is_nested(self) -> bool:
        return self.nested or self.kind == "object"

    @property
    def may_hold_sequences(self) -> bool:
        """Whether some of its examples may have been lists or tuples."""
        return self.is_nested or (
            self.kind in ("dense", "ragged") and self.python and self.shape != []
        )


@dataclass
class Partition:
    """A finished partition.

    Attributes
    ----------
    name
        Its file or folder within ``partitions``: its store's id, and the format's suffix.
    rows, nbytes
        The number of its examples, and the size of its files.
    sources
        The layout of each source, in the split's order.
    files
        Its bytes by file, on the way from a worker that cannot reach the `PartitionFolder`.
    inexact
        In a new partition, the sources whose arrays have lost their values' types, such as tuples.
    """

    name: str
    rows: int
    nbytes: int
    sources: list[SourceLayout]
    files: dict[str, bytes] | None = field(default=None, repr=False, compare=False)
    inexact: list[str] = field(default_factory=list, repr=False, compare=False)

    @property
    def id(self) -> str:
        return self.name.partition(".")[0]

    def to_json(self) -> list[Any]:
        sources = [list(source) for source in self.sources]
        return [self.name, self.rows, self.nbytes, sources]

    @classmethod
    def from_json(cls, data: list[Any]) -> "Partition":
        name, rows, nbytes, sources = data
        return cls(name, rows, nbytes, [SourceLayout(*source) for source in sources])
