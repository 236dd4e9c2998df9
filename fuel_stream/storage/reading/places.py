"""Says which of the user's rows a damaged block holds."""

from bisect import bisect_left, bisect_right
from contextlib import suppress
from typing import Protocol

from fuel_stream.exceptions import StoreError
from fuel_stream.storage.manifest import BODY, Manifest
from fuel_stream.storage.reading.column import Column


class Columns(Protocol):
    """What is needed of an open store."""

    manifest: Manifest

    def column(self, key: str) -> Column: ...


def _entries_over(store: Columns, key: str, start: int, stop: int) -> tuple[int, int]:
    """Find the entries of an array of offsets that overlap a range of what it indexes."""
    column, entries = store.column(key), range(store.manifest.arrays[key].rows)

    def offset(entry: int) -> int:
        return int(column.between(entry, entry + 1)[0])

    first = max(bisect_right(entries, start, key=offset) - 1, 0)
    return first, min(bisect_left(entries, stop, key=offset), len(entries) - 1)


def _name_records(store: Columns, start: int, stop: int) -> str:
    places = []
    for name, split in store.manifest.splits.items():
        first, last = _entries_over(store, split.key("records"), start, stop)
        if first >= last:
            continue
        sources = list(split.parts)
        touched = {sources[record % len(sources)] for record in range(first, last)[: len(sources)]}
        first, last = first // len(sources), (last - 1) // len(sources)
        unit = "batches" if split.batched else "rows"
        if split.batched and split.examples is not None:
            with suppress(StoreError):
                ends = store.column(split.key("batches")).between(max(first - 1, 0), last + 1)[:, 0]
                first, last, unit = int(ends[0]) if first else 0, int(ends[-1]) - 1, "rows"
        names = ", ".join(repr(source) for source in sources if source in touched)
        places.append(f"source {names}, {unit} {first} to {last} of split {name!r}")
    return "; ".join(places)


def _name_source_rows(manifest: Manifest, source: str, start: int, stop: int) -> str:
    places = []
    for name, split in manifest.splits.items():
        if (part := split.parts.get(source)) is not None:
            first, last = max(start - part.start, 0), min(stop - part.start, split.examples or 0)
            if first < last:
                places.append(f"rows {first} to {last - 1} of split {name!r}")
    return ", ".join([f"source {source!r}", *places])


def name_rows(store: Columns, key: str, start: int, stop: int) -> str:
    """Name the source and rows that depend on some rows of an array, as closely as possible."""
    manifest = store.manifest
    owner, _, role = key.partition(".")
    for name, split in manifest.splits.items():
        if owner == f"p{split.number}":
            return f"The index of split {name!r}"
    source = next((n for n, s in manifest.sources.items() if owner == f"s{s.number}"), None)
    try:
        if key == BODY or source is None:
            return _name_records(store, start, stop)
        info = manifest.sources[source]
        if role.startswith("nested"):
            if role == "nested":
                start, stop = _entries_over(store, info.key("nested_offsets"), start, stop)
            start -= role == "nested_offsets"
            first = info.head_rows
            return _name_source_rows(manifest, source, first + max(start, 0), first + stop)
        info = info.head or info
        if role in ("values", "indices") and info.kind != "dense":
            start, stop = _entries_over(store, info.key("offsets"), start, stop)
        elif role == "shapes" and info.rank is None:
            start, stop = _entries_over(store, info.key("shape_offsets"), start, stop)
        elif role == "shapes" and info.rank:
            start, stop = start // info.rank, -(-stop // info.rank)
        elif role.endswith("offsets"):
            start -= 1
        return _name_source_rows(manifest, source, start, stop)
    except StoreError:
        # The index that would say is damaged too.
        return "Some records" if source is None else f"source {source!r}"
