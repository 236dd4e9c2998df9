"""What a split records of its inputs."""

import json

from fuel_stream.core.failures import Skipped
from fuel_stream.storage.reading.store import Store


def read_failures(store: Store, split: str) -> list[Skipped]:
    """List the examples that were skipped while a split was saved."""
    key = store.manifest.splits[split].key("failures")
    if key not in store.manifest.arrays:
        return []
    column = store.column(key)
    lines = column.read(0, column.nbytes).tobytes().splitlines()
    try:
        return [Skipped(*map(str, json.loads(line))) for line in lines]
    except (ValueError, TypeError, RecursionError) as error:
        raise store.damage("", f"the failures of split {split!r} are malformed") from error
