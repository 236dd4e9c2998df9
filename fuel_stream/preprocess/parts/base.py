"""What all parts have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import declared_spec
from fuel_stream.core.values import Array, bytes_in
from fuel_stream.fingerprint import content_digests
from fuel_stream.fingerprint.hooks import described
from fuel_stream.storage.reading.provenance import (
    IDENTITY,
)

# What follows from the files in a dataset's description, and so changes with them.
_FROM_FILES = {
    *("files", "indexables", "store id", "classes", "partitions"),
    *("num_examples", "example_iteration_scheme"),
}
ROWS_AT_ONCE = 4096
_ROWS_MEASURED = 64


class Parts(ABC):
    """The parts of a dataset. Nothing is read until `table` is asked for."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def ends(self) -> Array | None:
        """The dataset's row at which each part ends; None if it is not read by row."""

    @property
    @abstractmethod
    def table(self) -> Array:
        """A row for each part, with the columns that a store keeps."""

    @abstractmethod
    def find(self, where: str) -> int | None:
        """Give the number of the part that a failure's place names."""

    def files(self, numbers: Iterable[int]) -> list[str]:
        """List the files that some parts are read from; none for a store."""
        return []

    @property
    @abstractmethod
    def sizes(self) -> Array:
        """The bytes of each part."""

    def first_keys(self) -> Array:
        """Give the key of each part's first row, from which those of its other rows count on."""
        assert self.ends is not None
        starts = np.append(0, self.ends[:-1]).clip(max=len(self.dataset) - 1)
        return self.dataset.row_keys(starts)  # type: ignore[no-any-return]

    def arguments(self) -> dict[str, Any]:
        """Give all that decides the dataset's examples, other than its parts."""
        dataset = self.dataset
        own = {n: v for n, v in sorted(described(dataset).items()) if n not in _FROM_FILES}
        return {"(class)": type(dataset), "(sources)": dataset.sources, **own}

    def digest(self, count: int | None = None) -> str:
        """Digest the identities of the first so many parts, or of all."""
        import xxhash

        return xxhash.xxh3_128_hexdigest(self.table[:count, IDENTITY].tobytes())


def file_digests(paths: Sequence[str]) -> Array:
    return content_digests(paths).view("<u8").reshape(-1, 2)


def with_dtypes(arguments: dict[str, Any], dataset: Any) -> dict[str, Any]:
    # One file with a null changes the dtype of a Parquet column in all the others.
    return {**arguments, "dtypes": [str(spec.dtype) for spec in declared_spec(dataset).values()]}


def usual_row_bytes(dataset: Any) -> int:
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS_MEASURED).astype(np.int64)).tolist()
    return rounded_size(sum(bytes_in(dataset[row]) for row in rows) / len(rows))


def rounded_size(size: float) -> int:
    """Round a size to a power of two, which seldom changes as a dataset grows."""
    return 1 << round(math.log2(max(size, 1)))
