"""The record of a save's last commit."""

import json
from dataclasses import dataclass
from typing import Any

from fuel_stream.storage.codecs import has_crc, with_crc
from fuel_stream.storage.manifest import VERSION, Manifest


@dataclass
class Journal:
    """What a save needs in order to resume, apart from its staged files."""

    manifest: Manifest
    # The saver's own state: which pipeline, and how far it has come.
    job: dict[str, Any]
    arrays: dict[str, dict[str, int]]
    # Each array's unfinished last block.
    pending: dict[str, bytes]

    def to_bytes(self) -> bytes:
        sizes = {key: len(data) for key, data in self.pending.items()}
        line = json.dumps([self.manifest.to_json(), self.job, self.arrays, sizes])
        return with_crc(b"".join([line.encode(), b"\n", *self.pending.values()]))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Journal":
        """Raise ValueError if it is damaged, or from a newer version of the format."""
        if not has_crc(data):
            raise ValueError("its journal fails its checksum")
        line, _, rest = data.partition(b"\n")
        manifest, job, arrays, sizes = json.loads(line)
        if manifest["version"] > VERSION:
            raise ValueError("it was started by a newer version of fuel_stream")
        pending, start = {}, 0
        for key, size in sizes.items():
            pending[key], start = rest[start : start + size], start + size
        return cls(Manifest.from_json(manifest), job, arrays, pending)

    @property
    def progress(self) -> str:
        """Say how far the save has come."""
        counts = []
        for name, split in self.manifest.splits.items():
            expected = self.job.get("expected", {}).get(name)
            total = "" if expected is None else f" of {expected}"
            unit = "batches" if split.batched else "examples"
            counts.append(f"{split.items}{total} {unit} of split {name!r}")
        return ", ".join(counts) or "0 items"
