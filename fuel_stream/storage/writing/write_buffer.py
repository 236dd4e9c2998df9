"""A buffer that writes a file in whole, aligned huge pages."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.storage import disk

# Linux caches a file in the pieces that it was written in. Whole, aligned huge pages are mapped
# with fewer faults and read with fewer TLB misses, which the epochs after a save gain from.
PAGE_BYTES = 2 << 20
_EARLY_SYNC_BYTES = 8 << 20


class AlignedWriteBuffer:
    """Holds the bytes that follow `offset` in the file `path`, until a page is full or `flush`."""

    def __init__(self, path: Path, offset: int) -> None:
        self._path, self._offset = path, offset
        self._buffer, self._held = np.empty(PAGE_BYTES, np.uint8).data, 0

    def extend(self, pieces: Iterable[Any]) -> None:
        for data in pieces:
            piece = memoryview(data)
            while piece:
                room = PAGE_BYTES - (self._offset + self._held) % PAGE_BYTES
                part, piece = piece[:room], piece[room:]
                self._buffer[self._held : self._held + len(part)] = part
                self._held += len(part)
                if len(part) == room:
                    self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        stop = self._offset + self._held
        with disk.open_to_write(self._path) as file:
            disk.write(file, self._offset, self._buffer[: self._held])
            if stop % _EARLY_SYNC_BYTES == 0:
                disk.start_sync(file)
        self._offset, self._held = stop, 0
