"""All the staged arrays of one store."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fuel_stream.storage.manifest import BODY, Manifest
from fuel_stream.storage.writing.spool import Spool, new_array

if TYPE_CHECKING:
    from fuel_stream.storage.containers import Container


class Spools(Mapping[str, Spool]):
    """A `Spool` for each array of a manifest, by key."""

    def __init__(self, folder: Path, manifest: Manifest, container: "Container") -> None:
        self.folder, self.manifest, self.layout = folder, manifest, container.layout
        self.container = container
        self._spools = {
            key: container.spool(folder / key, info) for key, info in manifest.arrays.items()
        }
        if manifest.format == "records" and BODY not in self:
            self.create(BODY, np.dtype(np.uint8))

    @property
    def body(self) -> Spool | None:
        """The records, in the one format that has them."""
        return self._spools.get(BODY)

    def create(
        self,
        key: str,
        dtype: np.dtype[Any],
        row_shape: tuple[int, ...] = (),
        compressed: bool = False,
    ) -> Spool:
        codec = self.manifest.compression if compressed else None
        codec = self.layout.gzip_codec if codec == "gzip" else codec
        info = self.manifest.arrays[key] = new_array(dtype, row_shape, codec, self.layout)
        spool = self._spools[key] = self.container.spool(self.folder / key, info)
        # An earlier run may have got further than its last commit.
        for leftover in self.folder.glob(f"{key}.*"):
            leftover.unlink()
        return spool

    def discard(self, key: str) -> None:
        """Leave an array out of the store. Its files stay, as the last commit may need them."""
        self._spools.pop(key, None)
        self.manifest.arrays.pop(key, None)

    def __getitem__(self, key: str) -> Spool:
        return self._spools[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spools)

    def __len__(self) -> int:
        return len(self._spools)
