"""An open partitioned store: its index, and the partitions that have been read lately."""

import contextlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fuel_stream.core.open_files import has_spare_descriptors
from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.manifest import RESERVED
from fuel_stream.storage.partitioned.partition import (
    PARTITIONS,
    SPLIT,
    Partition,
    is_partition_name,
)
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.reading.sources import SourceReader
from fuel_stream.storage.reading.store import REMEDY, Store
from fuel_stream.storage.reading.verification import verify_store

INDEX_FILE = f"{RESERVED}/index"

_MOST_OPEN = 2048
# This many stay open even when the process is short of file descriptors.
_LEAST_OPEN = 8


class Place(Protocol):
    """What is needed of a store's path or URL."""

    name: str

    def open(self, verify: bool = True) -> Store: ...

    def read_index(self) -> Array | None: ...

    def open_partition(self, name: str, verify: bool = True) -> Store: ...


class IndexFile(Files):
    """The index as it was when it was opened, which an update does not disturb."""

    is_index = True

    def __init__(self, location: str, read: Callable[[], Array | None]) -> None:
        self.location, self._read, self._data = location, read, read()

    def map(self, name: str) -> Array:
        if self._data is None:
            raise FileNotFoundError(self.path_of(name))
        return self._data

    def size(self, name: str) -> int:
        return len(self.map(name))

    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[Array]:
        return [self.map(name)[offset : offset + length] for offset, length in spans]

    def reopened(self) -> "IndexFile":
        return IndexFile(self.location, self._read)

    def path_of(self, name: str) -> str:
        return f"{self.location}/{INDEX_FILE}"


def read_partitions(index: Store, split: str) -> list[Partition]:
    """List a split's partitions, in the order of their rows."""
    info = index.manifest.splits[split]
    column = index.column(info.key("partitions"))
    text = column.read(0, column.nbytes).tobytes()
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        found = list(map(Partition.from_json, json.loads(text)))
        are_valid = all(
            is_partition_name(each.name)
            and type(each.rows) is type(each.nbytes) is int
            and each.rows > 0
            and len(each.sources) == len(info.parts)
            for each in found
        )
        if are_valid and sum(each.rows for each in found) == info.examples:
            return found
    raise index.damage("", f"the partitions of split {split!r} are malformed")


class PartitionedStore(Store):
    """The index, as a store whose manifest describes the joined rows but has no arrays for them."""

    def __init__(self, place: Place, verify: bool = True) -> None:
        super().__init__(IndexFile(place.name, place.read_index), is_folder=False, verify=verify)
        self._place = place
        self._partitions: dict[str, list[Partition]] = {}
        # The oldest first. Each step on it is atomic, so threads and fork need no lock.
        self._open: OrderedDict[str, tuple[Store, dict[Any, SourceReader]]] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_partitions": {}, "_open": OrderedDict()}

    def partitions(self, split: str) -> list[Partition]:
        """List a split's partitions in order. They are shared, so copy one to change it."""
        if split not in self._partitions:
            self._partitions[split] = read_partitions(self, split)
        return list(self._partitions[split])

    def is_open(self, partition: Partition) -> bool:
        return partition.name in self._open

    def opened(self, partition: Partition, split: str) -> tuple[Store, dict[Any, SourceReader]]:
        """Return a partition's store, and a dict in which to keep readers while it stays open."""
        if (found := self._open.get(partition.name)) is None:
            # Another thread may empty it meanwhile.
            with contextlib.suppress(KeyError):
                while len(self._open) >= (_MOST_OPEN if has_spare_descriptors() else _LEAST_OPEN):
                    self._open.popitem(last=False)
            found = self._open[partition.name] = self._open_partition(partition, split), {}
        return found

    def _open_partition(self, partition: Partition, split: str) -> Store:
        try:
            store = self._place.open_partition(partition.name, self.verify)
        except FileNotFoundError:
            self._check_not_replaced()
            raise self._partition_damage(partition, "it is missing") from None
        own, sources = store.manifest.splits.get(SPLIT), list(self.manifest.splits[split].parts)
        found = own and (store.manifest.id, own.examples, list(own.parts))
        if found != (partition.id, partition.rows, sources):
            raise self._partition_damage(partition, "it is not the store that the index names")
        return store

    def _partition_damage(self, partition: Partition, problem: str) -> CorruptStoreError:
        path = f"{self.files.location}/{PARTITIONS}/{partition.name}"
        return CorruptStoreError(f"{path} is damaged: {problem}. {REMEDY}")

    def _check_not_replaced(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._place.open().manifest.id == self.manifest.id:
                return
        raise StoreError(
            f"{self.files.location} was replaced or removed after it was opened. Open it again."
        )

    def verify_all(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        """Check the index and every partition, and list all damage. Progress is in partitions."""
        self._check_not_replaced()
        verify_store(self)
        every = [(each, split) for split in self.manifest.splits for each in self.partitions(split)]
        problems = []
        starts = dict.fromkeys(self.manifest.splits, 0)
        for done, (partition, split) in enumerate(every, 1):
            try:
                verify_store(self._open_partition(partition, split))
            except CorruptStoreError as error:
                text = str(error).removesuffix(REMEDY).strip().replace("\n", "\n  ")
                problems.append(f"- From row {starts[split]} of split {split!r}, {text}")
            starts[split] += partition.rows
            if on_progress is not None:
                on_progress(done, len(every))
        if problems:
            raise CorruptStoreError(
                "\n".join([f"{self.files.location} is damaged:", *problems, REMEDY])
            )
