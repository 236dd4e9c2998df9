"""Where examples came from: a dataset, and a key that it can put into words."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.tables import printable

# The key is a row of a dataset that is read by index, or else a file's number and a record's label.
Origin: TypeAlias = tuple[Any, Any]

_MOST_NAMED = 8


class Position(int):
    """The key of an example that is known only by how many came before it, as a generator's is."""

    __slots__ = ()


class RowOrigins(Sequence[Origin]):
    """The origins of a request for a batch. Few are ever asked for, so none is made before."""

    def __init__(self, dataset: Any, rows: Any) -> None:
        self.dataset, self.rows = dataset, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Origin]:
        return zip(itertools.repeat(self.dataset), self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return RowOrigins(self.dataset, self.rows[index])
        return self.dataset, self.rows[index]


def origins_of_request(dataset: Any, request: Any) -> Sequence[Origin]:
    if isinstance(request, int | np.integer):
        return ((dataset, request),)
    if isinstance(request, slice) and dataset.length_if_known is not None:
        request = range(dataset.length_if_known)[request]
    if hasattr(request, "rows_in"):  # It names a batch, whose rows only the dataset knows.
        request = request.rows_in(dataset)
    is_rows = isinstance(request, Sequence | np.ndarray) and not isinstance(request, str | tuple)
    return RowOrigins(dataset, request) if is_rows else ()


def in_words(origins: Sequence[Origin]) -> str | None:
    """Name an example's origin, or those of a batch's first few."""
    # Messages give the item's number by themselves.
    if any(type(key) is Position for _, key in origins[:_MOST_NAMED]):
        return None
    names = [printable(dataset.describe_origin(key)) for dataset, key in origins[:_MOST_NAMED]]
    if len(origins) < 2:
        return names[0] if names else None
    more = f" and {len(origins) - _MOST_NAMED} more" * (len(origins) > _MOST_NAMED)
    return f"a batch of {'; '.join(names)}{more}"
