"""Dividing a dataset's rows among named splits."""

import hashlib
import math
import numbers
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.spec import Names, declared_spec
from fuel_stream.core.values import Array, is_plain
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.concatenated import ConcatenatedDataset
from fuel_stream.datasets.rows import DatasetRows
from fuel_stream.datasets.views import DatasetView, SelectedDataset, indexable_length

_ROWS_AT_ONCE = 1024
_TOLERANCE = 1e-6


def split(
    dataset: Dataset,
    shares: Mapping[str, float],
    seed: int | None,
    stratify: str | None,
    groups: str | None,
) -> dict[str, Dataset]:
    """Do what `Dataset.split` describes."""
    length, fractions, seed = indexable_length(dataset), _fractions(shares), resolve_seed(seed)
    if groups is not None and stratify is not None:
        raise ValueError("Give stratify or groups, not both: a whole group may hold any classes.")
    if groups is not None:
        codes, keys = _coded(dataset, groups, "groups")
        if (names := declared_spec(dataset)[groups].categories) is not None:
            # A new category may renumber the others.
            keys = [_name_of(key, names) for key in keys]
        # The groups in one split all drew alike, so dividing them again takes new draws.
        depth = _splits_by_group(dataset)
        draws = np.array([_draw(key, (seed, depth) if depth else seed) for key in keys])
        owners = np.cumsum(fractions)[:-1].searchsorted(draws, "right")[codes]
    else:
        rng = np.random.default_rng(seed)
        order = rng.permutation(length)
        if stratify is not None:
            codes, keys = _coded(dataset, stratify, "stratify")
            order = order[rng.permutation(len(keys))[codes[order]].argsort(kind="stable")]
        owners = np.empty(length, np.int64)
        owners[order] = _interleaved(apportioned(fractions, length))
    # Rows stay in the dataset's order, so that neighbours are still read together.
    views: dict[str, Dataset] = {}
    for number, name in enumerate(shares):
        view = views[name] = SelectedDataset(dataset, owners == number)
        view.is_split_by_group = groups is not None
    if empty := [name for name, view in views.items() if shares[name] and not len(view)]:
        few = f"{length} examples" if groups is None else f"{len(keys)} groups"
        hint = " If an earlier split chose these groups, pass another seed." * (groups is not None)
        warnings.warn(f"The splits {empty} are empty: there are only {few}.{hint}", stacklevel=3)
    return views


def _splits_by_group(dataset: Dataset) -> int:
    """Count the splits by group that a dataset's rows have come through."""
    if not isinstance(dataset, DatasetView | ConcatenatedDataset):
        return 0
    own = isinstance(dataset, SelectedDataset) and dataset.is_split_by_group
    return own + max(map(_splits_by_group, dataset.datasets))


def _fractions(shares: Mapping[str, float]) -> Array:
    if not isinstance(shares, Mapping) or not all(
        isinstance(share, numbers.Real) for share in shares.values()
    ):
        raise TypeError(
            f"split needs a dict such as {{'train': 0.9, 'valid': 0.1}}, not {shares!r:.80}."
        )
    fractions = np.array(list(shares.values()), np.float64)
    if (fractions < 0).any() or not math.isclose(fractions.sum(), 1, abs_tol=_TOLERANCE):
        raise ValueError(
            f"The shares of a split must be fractions that add up to 1, not {dict(shares)}. "
            "Give any rows that you do not want a split of their own."
        )
    return fractions / fractions.sum()  # type: ignore[no-any-return]


def apportioned(fractions: Array, total: int) -> Array:
    """Give whole numbers that add up to `total`, each within 1 of its fraction of it."""
    exact = fractions * total
    sizes: Array = exact.astype(np.int64)
    sizes[(sizes - exact).argsort(kind="stable")[: total - sizes.sum()]] += 1
    return sizes


def _interleaved(sizes: Array) -> Array:
    """Repeat each split's number so often, spread so that any stretch has each in proportion."""
    places = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    return np.repeat(np.arange(len(sizes)), sizes)[places.argsort(kind="stable")]


def _draw(key: Hashable, seed: Hashable) -> float:
    """Give a number in [0, 1) that depends on nothing but the group and the seed."""
    digest = hashlib.blake2b(ascii((seed, key)).encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48


def _name_of(code: Any, names: Names) -> Any:
    if type(code) is not int or code >= len(names):
        return code
    return None if code < 0 else _key(names[code], "")


def _coded(dataset: Dataset, source: str, argument: str) -> tuple[Array, list[Any]]:
    """Read one source: give its distinct values, and which of them each row has."""
    if not isinstance(source, str) or source not in dataset.sources:
        raise ValueError(
            f"{argument} must name one of the sources {dataset.sources}, not {source!r:.80}. "
            "MergedDataset can add a source."
        )
    reader, found = DatasetRows(dataset, (source,)), dict[Hashable, int]()
    codes = np.empty(len(reader), np.int64)
    for start in range(0, len(codes), _ROWS_AT_ONCE):
        rows = range(start, min(start + _ROWS_AT_ONCE, len(codes)))
        (values,), places = reader.take(rows), slice(None)
        if type(values) is np.ndarray and values.size == len(rows) and is_plain(values.dtype):
            values, places = np.unique(values.ravel(), return_inverse=True)  # type: ignore[assignment]
        own = [found.setdefault(_key(value, source), len(found)) for value in values]
        codes[start : rows.stop] = np.array(own)[places]
    return codes, list(found)


def _key(value: Any, source: str) -> Any:
    """Give a value in one form, whichever dtype or container it was stored in."""
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(np.datetime_as_string(value, "auto"))
    plain = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(plain, list | tuple):
        keys = tuple([_key(part, source) for part in plain])
        return keys[0] if len(keys) == 1 else keys
    if isinstance(plain, float) and not math.isinf(plain):
        return None if math.isnan(plain) else int(plain) if plain.is_integer() else plain
    if plain is None or isinstance(plain, int | float | str | bytes):
        return plain
    # Any other object's text might hold its address, which differs between runs.
    if isinstance(plain, Hashable) and type(plain).__repr__ is not object.__repr__:
        return str(plain)
    raise TypeError(
        f"Source {source!r} holds a {type(value).__name__}, which cannot be a class or a group. "
        "Use a source of numbers or text."
    )
