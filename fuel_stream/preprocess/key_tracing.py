"""Finds the keys of the examples that a chain has given, from their origins."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from fuel_stream.core.keys import KEY, NO_KEY, set_apart, shifted
from fuel_stream.core.values import Array, checked_rows
from fuel_stream.datasets.rows import first_alike
from fuel_stream.streams.origins import Origin, RowOrigins
from fuel_stream.streams.stage import stages


def datasets_of(stream: Any) -> list[Any]:
    found = (vars(stage).get("dataset") for stage in stages(stream) if not stage.stage_inputs())
    return [dataset for dataset in found if hasattr(dataset, "row_keys")]


@dataclass
class KeyTracing:
    """Keeps apart keys that are row numbers: those of several datasets, and those of an append."""

    # The number of each dataset's data, by the dataset's id.
    numbers: dict[int, int] = field(default_factory=dict)
    earlier_rows: int = 0

    @classmethod
    def of(cls, stream: Any, earlier_rows: int) -> "KeyTracing":
        datasets = datasets_of(stream)
        return cls(dict(zip(map(id, datasets), first_alike(datasets), strict=True)), earlier_rows)

    def keys_of(self, origins: Sequence[Origin]) -> Array:
        if isinstance(origins, RowOrigins):
            return self._keys_in(origins.dataset, origins.rows)
        if len(self.numbers) == 1 and origins[0][0] is origins[-1][0]:
            return self._keys_in(origins[0][0], list(map(itemgetter(1), origins)))
        keys, places = np.empty(len(origins), KEY), dict[int, list[int]]()
        for place, (dataset, _) in enumerate(origins):
            places.setdefault(id(dataset), []).append(place)
        for own in places.values():
            keys[own] = self._keys_in(origins[own[0]][0], [origins[place][1] for place in own])
        return keys

    def _keys_in(self, dataset: Any, rows: Any) -> Array:
        # A dataset of the user's own may take requests that are not row numbers.
        with contextlib.suppress(LookupError, OverflowError, TypeError, ValueError):
            if hasattr(dataset, "row_keys"):
                length = getattr(dataset, "length_if_known", None)
                if length is not None and type(rows[0]) is not tuple:
                    rows = checked_rows(rows, length)
                if (keys := dataset.row_keys(rows)).shape == (len(rows),):
                    keys = set_apart(keys, self.numbers.get(id(dataset), 0))
                    return shifted(keys, self.earlier_rows)
        return np.full(len(rows), NO_KEY)
