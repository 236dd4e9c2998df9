"""The description of a store: its sources, splits and arrays. docs/format.md is the reference."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fuel_stream.core.spec import Shape, SourceSpec
from fuel_stream.storage.dtypes import dtype_from_json

# The newest version of the format. A store has the lowest that it can: 2 if a source is nested,
# 3 if it is partitioned, and otherwise 1.
VERSION = 3
PARTITIONED_VERSION = 3
FORMATS = ("hdf5", "zarr", "records")
FORMAT_OF_SUFFIX = {
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".zarr": "zarr",
    ".records": "records",
    ".npy": "records",
    ".pkl": "records",
}
RESERVED = "_fuel_stream"
# The key of the array that holds a records file's items, as bytes.
BODY = "body"
NAME_KINDS = ("categories", "var_names")

MAX_MANIFEST_BYTES = 64 << 20
MAX_NESTING = 64
MAX_SHARD_BLOCKS = 2**20
MAX_COMPRESSED_BLOCK_BYTES = 2**31 - 1024
# Twice what zstd, the best of the codecs, makes of zeros.
MAX_COMPRESSION_RATIO = 2**16

Kind = Literal["dense", "ragged", "text", "bytes", "sparse", "object", "nested"]


# These three belong to the first split, where readers that do not know them pass them over.
def sums_key(key: str) -> str:
    """Name the array with the running checksums of the pieces of another's blocks."""
    return f"p0.{key.replace('.', '_')}_sums"


def pages_key(key: str) -> str:
    """Name the array with the checksums of the pages of another's block table."""
    return f"p0.{key.replace('.', '_')}_pages"


def run_key(key: str) -> str:
    """Name the empty array whose width is the rows of another that are shuffled as one run."""
    return f"p0.{key.replace('.', '_')}_run"


@dataclass
class ArrayInfo:
    """A flat array, cut into blocks of `block_rows` rows."""

    dtype: Any
    row_shape: list[int]
    block_rows: int
    codec: str | None = None
    # Blocks to a file, where the array has files of its own.
    shard_blocks: int | None = None
    rows: int = 0
    # Where outside tools find it.
    path: str = ""
    # The axes that outside tools see beyond the first, which a dtype stored as bytes adds to.
    stored_rank: int = 0
    # Where its entries start in the block table, and their checksum.
    first_block: int = 0
    table_crc: int = 0

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return dtype_from_json(self.dtype)

    @property
    def row_bytes(self) -> int:
        return self.numpy_dtype.itemsize * math.prod(self.row_shape)

    @property
    def block_bytes(self) -> int:
        return self.block_rows * self.row_bytes

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.block_rows)

    def least_stored(self, nbytes: int) -> int:
        """Return the fewest bytes that a file needs to hold so many of this array's."""
        return nbytes if self.codec is None else -(-nbytes // MAX_COMPRESSION_RATIO)

    def file_of(self, shard: int) -> str:
        """Name the file of a shard, within the store; a single-file store's is ''."""
        if self.shard_blocks is None:
            return ""
        return "/".join([self.path, "c", str(shard), *["0"] * self.stored_rank])


@dataclass
class SourceInfo:
    """How one source's examples, of all splits, are laid out in arrays."""

    # The source's arrays have the keys "s<number>.<role>".
    number: int
    # None until the first example says.
    kind: Kind | None = None
    dtype: Any = None
    # The shape of every example if dense, and (columns,) if sparse.
    shape: list[int] | None = None
    # The number of axes if ragged, or None if that varies too.
    rank: int | None = None
    # Whether sparse rows are csr_matrix, not csr_array.
    matrix: bool = False
    rows: int = 0
    # The elements so far, and the entries in "shapes".
    size: int = 0
    axes: int = 0
    # Whether every example so far was made of Python's own numbers and lists.
    python: bool = False
    # If nested, the layout of the examples that came before it had to be.
    head: "SourceInfo | None" = None

    @property
    def head_rows(self) -> int:
        return 0 if self.head is None else self.head.rows

    def key(self, role: str) -> str:
        return f"s{self.number}.{role}"

    @property
    def spec_dtype(self) -> Any:
        types = {"text": str, "bytes": bytes, "object": object, "nested": object}
        if self.kind in types:
            return types[self.kind]
        return None if self.dtype is None else dtype_from_json(self.dtype)


@dataclass
class SplitSource:
    """One source within one split."""

    start: int
    shape: list[int | None] | None = None
    axis_labels: list[str] | None = None
    # Whether `shape` says anything yet: None also stands for a rank that varies.
    shaped: bool = False


@dataclass
class SplitInfo:
    # The split's arrays have the keys "p<number>.<role>".
    number: int
    batched: bool
    parts: dict[str, SplitSource]
    items: int = 0
    # None once a batch's sources have differed in length.
    examples: int | None = 0

    @property
    def rows(self) -> int:
        """The number of examples, or of batches if those cannot be cut into examples."""
        return self.items if self.examples is None else self.examples

    def key(self, role: str) -> str:
        return f"p{self.number}.{role}"


@dataclass
class Manifest:
    id: str
    format: str
    compression: str | None = None
    version: int = 1
    complete: bool = False
    sources: dict[str, SourceInfo] = field(default_factory=dict)
    splits: dict[str, SplitInfo] = field(default_factory=dict)
    arrays: dict[str, ArrayInfo] = field(default_factory=dict)
    # Where the block table starts in its file.
    table_offset: int = 0
    # The checksum of each file of a zarr store that holds no blocks.
    files: dict[str, int] = field(default_factory=dict)
    # What made the store: the first save, and then the appends.
    pipelines: list[dict[str, Any]] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    # Whether the examples are in other stores, which the arrays of this one list.
    partitioned: bool = False

    @property
    def block_bytes(self) -> int | None:
        """The size of block that the first save asked for, if it did."""
        asked = self.pipelines[0]["settings"].get("block_bytes") if self.pipelines else None
        return None if asked is None else int(asked)

    @property
    def partition_bytes(self) -> int | None:
        return self.pipelines[0].get("partition_bytes") if self.pipelines else None

    @property
    def names(self) -> dict[str, dict[str, Any]]:
        """By source: its categories or var_names, and the splits that they are true of."""
        # A reader of version 1 refuses fields that it does not know, but not within a pipeline.
        return self.pipelines[0].get("names", {}) if self.pipelines else {}

    def spec(self, split: str, source: str) -> SourceSpec:
        spec, names = self.stored_spec(split, source), self.names.get(source)
        for trait in ("role", "timezone"):
            if names is not None and trait in names:
                spec = replace(spec, **{trait: names[trait][0]})
        if names is None or split not in names["splits"]:
            return spec
        return spec.with_names(*map(names.get, NAME_KINDS))

    def stored_spec(self, split: str, source: str) -> SourceSpec:
        info, part = self.sources[source], self.splits[split].parts[source]
        if info.spec_dtype is object:
            return SourceSpec(object)
        shape: Shape | None = None if part.shape is None else tuple(part.shape)
        labels = part.axis_labels
        # Labels that old scripts give loosely need not fit the data.
        fitting = labels is not None and (shape is None or len(shape) == len(labels))
        axis_labels = tuple(labels or ()) if fitting else None
        return SourceSpec(info.spec_dtype, shape, axis_labels, sparse=info.kind == "sparse")

    def to_json(self) -> dict[str, Any]:
        # The attrs and pipelines are JSON already, and may be too large to copy at each commit.
        own = asdict(replace(self, pipelines=[], attrs={}))
        for source in own["sources"].values():
            # A reader of version 1 refuses fields that it does not know.
            if self.complete and source["kind"] != "nested":
                del source["python"], source["head"]
        if self.partitioned:
            own["version"] = PARTITIONED_VERSION
        else:
            del own["partitioned"]
        return {**own, "pipelines": self.pipelines, "attrs": self.attrs}

    def to_bytes(self) -> bytes:
        data = json.dumps(self.to_json(), separators=(",", ":")).encode()
        if len(data) > MAX_MANIFEST_BYTES:
            raise ValueError("The manifest would pass 64 MiB: keep large values out of attrs.")
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Manifest":
        def source(info: dict[str, Any]) -> SourceInfo:
            return SourceInfo(**{**info, "head": (head := info.get("head")) and source(head)})

        def split(info: dict[str, Any]) -> SplitInfo:
            parts = {name: SplitSource(**part) for name, part in info["parts"].items()}
            return SplitInfo(**{**info, "parts": parts})

        return cls(
            **{
                **data,
                "sources": {name: source(s) for name, s in data["sources"].items()},
                "splits": {name: split(s) for name, s in data["splits"].items()},
                "arrays": {key: ArrayInfo(**a) for key, a in data["arrays"].items()},
            }
        )


def nesting(value: Any) -> int:
    """Count the levels of lists and dicts in parsed JSON."""
    depth, level = 0, [value]
    while level := [v for v in level if isinstance(v, dict | list)]:
        depth += 1
        level = [child for v in level for child in (v.values() if isinstance(v, dict) else v)]
    return depth
