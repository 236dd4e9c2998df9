"""What the containers share: names for arrays, and the block table."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.manifest import RESERVED, Manifest

TABLE_PATH = f"{RESERVED}/blocks"
MANIFEST_PATH = f"{RESERVED}/manifest"

_MOST_NAME_BYTES = 200


def _is_ordinary(name: str) -> bool:
    return (
        name.isprintable()
        and 0 < len(name.encode()) <= _MOST_NAME_BYTES
        and not any(character in name for character in '/\\:*?"<>|')
        and not name.startswith((".", "__", RESERVED))
        and not name.endswith((".", " "))
        and name.lower() != "zarr.json"
    )


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to one that is safe in HDF5, zarr and any file system."""
    result: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        safe = name
        while not _is_ordinary(safe) or safe.casefold() in taken:
            kept = "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:40])
            digest = hashlib.sha256(safe.encode("utf-8", "surrogatepass")).hexdigest()[:8]
            safe = f"{kept.strip('_') or 'source'}-{digest}"
        result[name] = safe
        taken.add(safe.casefold())
    return result


def assign_paths(manifest: Manifest) -> dict[str, str]:
    """Name every array for outside tools. Return the key of each dense source's, by source."""
    sources, splits = safe_names(manifest.sources), safe_names(manifest.splits)
    owners = {f"s{info.number}": sources[name] for name, info in manifest.sources.items()}
    for name, split in manifest.splits.items():
        owners[f"p{split.number}"] = f"{RESERVED}/splits/{splits[name]}"
    dense = {name: s.key("values") for name, s in manifest.sources.items() if s.kind == "dense"}
    dense_keys = set(dense.values())
    for key, array in manifest.arrays.items():
        owner, role = key.split(".")
        array.path = owners[owner] if key in dense_keys else f"{owners[owner]}/{role}"
    return dense


def axis_labels(manifest: Manifest, source: str) -> tuple[str, ...] | None:
    """Return a source's labels from the first split that has any."""
    splits = [name for name, split in manifest.splits.items() if source in split.parts]
    known = (manifest.spec(split, source).axis_labels for split in splits)
    return next((labels for labels in known if labels is not None), None)


def block_table(manifest: Manifest, tables: Mapping[str, Array]) -> Array:
    """Join the arrays' block tables, and note in the manifest where each one is."""
    first = 0
    for key, array in manifest.arrays.items():
        array.first_block, array.table_crc = first, crc32c(tables[key].astype("<u8").tobytes())
        first += len(tables[key])
    parts = [np.empty((0, 3), "<u8"), *(tables[key] for key in manifest.arrays)]
    return np.concatenate(parts).astype("<u8")
