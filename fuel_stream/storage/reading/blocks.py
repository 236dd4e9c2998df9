"""The blocks of one array: where they are, and whether they are whole."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.manifest import ArrayInfo
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.reading.table_pages import TablePages


class Blocks:
    """Fetches an array's stored blocks, and checks them if `verify`.

    Parameters
    ----------
    table
        An offset, a length and a checksum for each block.
    name_rows
        Says which of the user's data lies in a range of the array's rows.
    table_pages
        For a table that has not been checked yet. `entries` checks it as it is used.
    """

    def __init__(
        self,
        files: Files,
        info: ArrayInfo,
        table: Array,
        verify: bool,
        name_rows: Callable[[int, int], str],
        table_pages: TablePages | None = None,
    ) -> None:
        self.files, self.info, self.table = files, info, table
        self.verify, self.table_pages = verify, table_pages
        self.shard_blocks = info.shard_blocks or max(len(table), 1)
        self._name_rows = name_rows

    def entries(self, blocks: Array | Sequence[int]) -> Array:
        blocks = np.asarray(blocks)
        return self.table[blocks] if self.table_pages is None else self.table_pages.entries(blocks)

    def problem(self, first: int, stop: int, problem: str) -> str:
        """Say what is wrong with a run of blocks in one file."""
        size = self.info.block_rows
        rows = self._name_rows(first * size, min(stop * size, self.info.rows))
        path = self.files.path_of(self.info.file_of(first // self.shard_blocks))
        return f"{rows}: {problem} in {path}."

    def damage(self, block: int, problem: str) -> CorruptStoreError:
        return CorruptStoreError(
            f"{self.problem(block, block + 1, problem)} "
            "Restore the store from a copy, or save it again with if_exists='overwrite'."
        )

    def check(self, block: int, data: Array) -> None:
        """Refuse what `fetch` gave for a block, unless it is whole."""
        _, length, crc = self.table[block].tolist()
        if len(data) != length:
            raise self.damage(block, "the data is cut short")
        if self.verify and crc32c(data) != crc:
            raise self.damage(block, "the data fails its checksum")

    def fetch(self, blocks: Sequence[int]) -> list[Array]:
        """Read blocks, which are in ascending order, as they are stored. `check` each."""
        result = []
        groups = {shard: list(g) for shard, g in groupby(blocks, lambda b: b // self.shard_blocks)}
        requests = [
            (self.info.file_of(s), self.entries(g)[:, :2].tolist()) for s, g in groups.items()
        ]
        replies = self.files.read_many(requests)
        for numbers in groups.values():
            try:
                result.extend(next(replies))
            except FileNotFoundError:
                raise self.damage(numbers[0], "the data is missing") from None
        return result
