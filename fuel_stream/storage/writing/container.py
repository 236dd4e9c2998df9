"""The staged arrays of one store, and the interface of the container that assembles them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage.block_layout import BlockLayout, new_array, usual_block_rows
from fuel_stream.storage.codecs import PAGE_ENTRIES, table_page_crcs
from fuel_stream.storage.manifest import BODY, ArrayInfo, Manifest, pages_key, run_key, sums_key
from fuel_stream.storage.writing.array_writer import ArrayWriter

# A smaller array is soon in memory as a whole.
_LEAST_SUMMED_BYTES = 16 << 20
# A shorter block table is checked as a whole in a few milliseconds.
_LEAST_PAGED_BLOCKS = 1 << 17


def _holds_examples(key: str) -> bool:
    return key.split(".")[-1] in (BODY, "values", "indices", "nested")


class ArrayWriters(Mapping[str, ArrayWriter]):
    """An `ArrayWriter` for each array of a manifest, by key."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        layout: BlockLayout,
        make: Callable[[Path, ArrayInfo], ArrayWriter],
    ) -> None:
        self.folder, self.manifest, self.layout = folder, manifest, layout
        self._make = make
        self._arrays = {key: make(folder / key, info) for key, info in manifest.arrays.items()}
        if manifest.format == "records" and BODY not in self:
            self.create(BODY, np.dtype(np.uint8))

    @property
    def body(self) -> ArrayWriter | None:
        """The records, in the one format that has them."""
        return self._arrays.get(BODY)

    def create(
        self,
        key: str,
        dtype: np.dtype[Any],
        row_shape: tuple[int, ...] = (),
        compressed: bool = False,
    ) -> ArrayWriter:
        codec = self.manifest.compression if compressed else None
        codec = self.layout.gzip_codec if codec == "gzip" else codec
        asked = self.manifest.block_bytes if _holds_examples(key) else None
        info = self.manifest.arrays[key] = new_array(dtype, row_shape, codec, self.layout, asked)
        staged = self._arrays[key] = self._make(self.folder / key, info)
        staged.run_rows = usual_block_rows(info)
        return staged

    def discard(self, key: str) -> None:
        """Leave an array out of the store. Its files stay, as the last commit may need them."""
        self._arrays.pop(key, None)
        self.manifest.arrays.pop(key, None)

    def seal(self) -> None:
        """Seal every array, and add those that serve shuffled reads of the others."""
        # The order in which the arrays were started depends on how the items were grouped.
        self._arrays = dict(sorted(self._arrays.items()))
        self.manifest.arrays = {key: staged.info for key, staged in self._arrays.items()}
        for key, staged in list(self.items()):
            pieces = staged.pieces
            staged.seal()
            if key != BODY and staged.run_rows != staged.info.block_rows:
                self._add_sealed(run_key(key), np.empty((0, staged.run_rows), np.uint8))
            is_large = staged.nbytes >= _LEAST_SUMMED_BYTES and staged.blocks > 1
            if is_large and pieces > 1 and _holds_examples(key):
                self._add_sealed(sums_key(key), staged.sums)
            if staged.info.codec is not None and staged.blocks >= _LEAST_PAGED_BLOCKS:
                crcs = table_page_crcs(staged.table, range(-(-staged.blocks // PAGE_ENTRIES)))
                self._add_sealed(pages_key(key), np.array(crcs, "<u4"))

    def _add_sealed(self, key: str, values: Array) -> None:
        staged = self.create(key, values.dtype, values.shape[1:])
        staged.append(values)
        staged.seal()

    def __getitem__(self, key: str) -> ArrayWriter:
        return self._arrays[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class Container(ABC):
    """Builds one format around the staged blocks."""

    layout: BlockLayout

    def array_writer(self, stem: Path, info: ArrayInfo) -> ArrayWriter:
        return ArrayWriter(stem, info, self.layout)

    def check(self, manifest: Manifest) -> None:  # noqa: B027
        """Raise now, before any work is done, if the store could not be assembled."""

    def check_sealed(self, arrays: ArrayWriters) -> None:
        """Raise OSError unless `assemble`, which may have been cut short, can be run again."""
        for staged in arrays.values():
            staged.check_blocks()

    @abstractmethod
    def assemble(self, manifest: Manifest, arrays: ArrayWriters) -> Path:
        """Build the store from sealed arrays, make it durable, and give its place."""
