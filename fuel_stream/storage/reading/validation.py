"""Refuses a manifest that contradicts itself or has impossible sizes, before any data is read."""

import json
import math
from typing import Any, get_args

from fuel_stream.storage.codecs import CODECS, COMPRESSIONS
from fuel_stream.storage.dtypes import dtype_from_json, index_dtype
from fuel_stream.storage.manifest import (
    BODY,
    FORMATS,
    MAX_COMPRESSED_BLOCK_BYTES,
    MAX_NESTING,
    MAX_SHARD_BLOCKS,
    PARTITIONED_VERSION,
    VERSION,
    ArrayInfo,
    Kind,
    Manifest,
    SourceInfo,
    SplitInfo,
    nesting,
    pages_key,
    run_key,
    sums_key,
)

MAX_BYTES = 2**56
MAX_AXES = 64


class NewerVersion(Exception):
    """The manifest is of a format version that this release does not know."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _are_counts(*values: Any) -> bool:
    return all(type(value) is int and 0 <= value < MAX_BYTES for value in values)


def _is_inside(name: Any) -> bool:
    parts = name.replace("\\", "/").split("/")
    return ":" not in name and "\0" not in name and not {"", ".", ".."} & set(parts)


def _is_pipeline(pipeline: Any) -> bool:
    is_outlined = {"settings", "fingerprint", "splits"} <= pipeline.keys()
    return is_outlined and type(pipeline["settings"]) is type(pipeline["splits"]) is dict


def parse_manifest(text: bytes) -> Manifest:
    """Raise ValueError, saying what is wrong, unless this is the manifest of a whole store."""
    try:
        data = json.loads(text)
        _require(nesting(data) <= MAX_NESTING, f"it nests deeper than {MAX_NESTING} levels")
        if data["version"] > VERSION:
            raise NewerVersion(data["version"])
        manifest = Manifest.from_json(data)
        _check(manifest)
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels") from None
    except (TypeError, LookupError, AttributeError, OverflowError, SyntaxError) as error:
        raise ValueError(f"it is malformed ({type(error).__name__}: {error})") from None
    return manifest


def _check(manifest: Manifest) -> None:
    _require(manifest.complete is True and manifest.format in FORMATS, "it is not of a whole store")
    _require(_are_counts(manifest.table_offset) and manifest.splits, "it is malformed")
    _require(
        type(manifest.id) is str and manifest.version in range(1, VERSION + 1), "it is malformed"
    )
    _require(manifest.partitioned is (manifest.version == PARTITIONED_VERSION), "it is malformed")
    _require(manifest.compression in (None, *COMPRESSIONS), "it has an unknown compression")
    _require(
        manifest.pipelines and all(map(_is_pipeline, manifest.pipelines)), "it has no pipeline"
    )
    _require(_are_counts(*manifest.files.values()), "its list of files is malformed")
    _require(all(map(_is_inside, manifest.files)), "it names a file outside the store")
    _require(isinstance(manifest.attrs, dict), "its attrs are malformed")
    for names in manifest.names.values():
        are_lists = all(type(value) is list for value in names.values())
        _require(are_lists and "splits" in names, "its names are malformed")
    for key, array in manifest.arrays.items():
        _require(key != BODY or manifest.format == "records", "it has records in another format")
        _check_array(key, array, manifest.format == "zarr" and not manifest.partitioned)
    for key, array in manifest.arrays.items():
        if (sums := manifest.arrays.get(sums_key(key))) is not None:
            _expect(manifest, sums_key(key), "<u4", sums.rows, sums.row_shape[:1])
            _require(array.block_bytes % sums.row_shape[0] == 0, f"array {key} has absurd pieces")
        if (pages := manifest.arrays.get(pages_key(key))) is not None:
            _expect(manifest, pages_key(key), "<u4", pages.rows)
        if (run := manifest.arrays.get(run_key(key))) is not None:
            _expect(manifest, run_key(key), "|u1", 0, [run.row_shape[0]])
    for name, source in manifest.sources.items():
        _check_source(manifest, name, source)
    for name, split in manifest.splits.items():
        _check_split(manifest, name, split)


def _check_array(key: str, array: ArrayInfo, is_sharded: bool) -> None:
    sizes = (array.rows, array.block_rows, array.first_block, array.stored_rank, *array.row_shape)
    absurd = f"array {key} claims an absurd size"
    _require(
        _are_counts(*sizes) and max(len(array.row_shape), array.stored_rank) < MAX_AXES, absurd
    )
    _require(array.block_bytes > 0, absurd)
    _require(max(array.blocks, 1) * array.block_bytes < MAX_BYTES, absurd)
    _require(array.codec is None or array.block_bytes <= MAX_COMPRESSED_BLOCK_BYTES, absurd)
    _require(array.codec in (None, *CODECS), f"array {key} has an unknown codec")
    _require(not array.numpy_dtype.shape, f"array {key} has a malformed dtype")
    if is_sharded:
        _require(_are_counts(array.shard_blocks), absurd)
        _require(0 < (array.shard_blocks or 0) <= MAX_SHARD_BLOCKS, absurd)
        _require(_is_inside(array.path), f"array {key} lies outside the store")
    else:
        _require(array.shard_blocks is None, absurd)


def _expect(manifest: Manifest, key: str, dtype: Any, rows: int, row_shape: Any = ()) -> None:
    array = manifest.arrays[key]
    _require(
        (array.dtype, array.rows, array.row_shape) == (dtype, rows, list(row_shape)),
        f"array {key} does not have the size or dtype that its owner claims",
    )


def _check_source(manifest: Manifest, name: str, source: SourceInfo) -> None:
    kind, rows, shape = source.kind, source.rows, source.shape or []
    absurd = f"source {name!r} claims an absurd size"
    _require(_are_counts(rows, source.size, source.axes, source.rank or 0, *shape), absurd)
    _require(max(len(shape), source.rank or 0) < MAX_AXES, absurd)
    _require(kind in get_args(Kind) or (kind is None and not rows), f"{name!r} has no kind")
    has_body = manifest.format == "records"
    _require(has_body or kind != "object", f"source {name!r} cannot hold objects")
    if kind == "nested" and not manifest.partitioned:
        _check_nested(manifest, name, source)
    if kind in (None, "object", "nested"):
        return
    _require(source.dtype is not None or kind not in ("dense", "sparse"), f"{name!r} has no dtype")
    if source.dtype is not None:
        dtype = dtype_from_json(source.dtype)
        _require(dtype.itemsize and not dtype.shape, f"source {name!r} has a malformed dtype")
    if manifest.partitioned:
        return
    if kind != "dense":
        _expect(manifest, source.key("offsets"), "<i8", rows + 1)
    if kind == "ragged":
        axes = source.axes if source.rank is None else rows * source.rank
        _expect(manifest, source.key("shapes"), "<i8", axes)
        if source.rank is None:
            _expect(manifest, source.key("shape_offsets"), "<i8", rows + 1)
    values = {"values": "|u1" if kind in ("text", "bytes") else source.dtype}
    if kind == "sparse":
        values["indices"] = index_dtype(shape[0]).str
    for role, stored in values.items():
        if has_body:
            _expect(manifest, source.key(f"{role}_at"), "<i8", rows)
        elif kind == "dense":
            _expect(manifest, source.key(role), stored, rows, shape)
        elif stored is not None:
            _expect(manifest, source.key(role), stored, source.size)
    if has_body and kind == "dense":
        row_bytes = math.prod(shape) * source.spec_dtype.itemsize
        _require(row_bytes > 0 and rows * row_bytes <= manifest.arrays[BODY].rows, absurd)


def _check_nested(manifest: Manifest, name: str, source: SourceInfo) -> None:
    malformed = f"source {name!r} is malformed"
    _require(manifest.version >= 2 and manifest.format != "records", malformed)
    if (head := source.head) is not None:
        _require(head.kind in ("dense", "ragged", "text", "bytes"), malformed)
        _check_source(manifest, name, head)
        _require(head.rows <= source.rows, malformed)
    _expect(manifest, source.key("nested"), "|u1", source.size)
    _expect(manifest, source.key("nested_offsets"), "<i8", source.rows - source.head_rows + 1)


def _check_split(manifest: Manifest, name: str, split: SplitInfo) -> None:
    absurd = f"split {name!r} claims an absurd size"
    examples = split.examples or 0
    _require(split.parts and _are_counts(split.items, examples), absurd)
    _require(split.batched or split.examples == split.items, absurd)
    for source, part in split.parts.items():
        _require(_are_counts(part.start), absurd)
        _require(part.start + examples <= manifest.sources[source].rows, absurd)
        is_whole = manifest.sources[source].kind == "object"
        _require(split.examples is not None or is_whole, f"split {name!r} has no examples")
        manifest.stored_spec(name, source)
    if split.batched:
        _expect(manifest, split.key("batches"), "<i8", split.items, [1 + len(split.parts)])
    if manifest.partitioned:
        key = split.key("partitions")
        _expect(manifest, key, "|u1", manifest.arrays[key].rows)
    elif manifest.format == "records":
        _expect(manifest, split.key("records"), "<i8", split.items * len(split.parts) + 1)
        _expect(manifest, BODY, "|u1", manifest.arrays[BODY].rows)
