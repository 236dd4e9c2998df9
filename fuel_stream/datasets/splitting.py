"""Dividing a dataset's rows among named splits."""

import hashlib
import math
import numbers
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fuel_stream.core.keys import scrambled
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.spec import Names, declared_spec
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import Array, is_plain
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.concatenated import ConcatenatedDataset
from fuel_stream.datasets.pairing import keys_in_runs
from fuel_stream.datasets.spans import source_batches
from fuel_stream.datasets.views import DatasetView, SelectedDataset, indexable_length

# Classes are numbered batch by batch, so seeded stratified splits depend on this.
_ROWS_AT_ONCE = 1024
_TOLERANCE = 1e-6


def split(
    dataset: Dataset,
    shares: Mapping[str, float],
    seed: int | None,
    stratify: str | None,
    groups: str | None,
    exact: bool,
) -> dict[str, Dataset]:
    """Do what `Dataset.split` describes."""
    length, fractions, seed = indexable_length(dataset), _fractions(shares), resolve_seed(seed)
    if groups is not None and (stratify is not None or exact):
        other = "exact" if stratify is None else "stratify"
        raise ValueError(f"Give {other} or groups, not both: a whole group goes to one split.")
    drawn_by, few = None, f"{length} examples"
    if groups is not None:
        owners, count = _by_group(dataset, fractions, seed, groups)
        drawn_by, few = "groups", f"{count} groups"
    elif exact or stratify is not None:
        owners = _by_position(dataset, fractions, seed, stratify, is_by_row=exact)
    else:
        owners, drawn_by = _by_key(dataset, fractions, seed), "keys"
    # Rows stay in the dataset's order, so that neighbours are still read together.
    views: dict[str, Dataset] = {}
    for number, name in enumerate(shares):
        view = views[name] = SelectedDataset(dataset, owners == number)
        view._drawn_by = drawn_by
    if empty := [name for name, view in views.items() if shares[name] and not len(view)]:
        if groups is None and not exact and (count := len(np.unique(_keys(dataset)))) < length:
            raise ValueError(
                f"The splits {empty} would be empty: the {length} rows come from only {count} "
                f"example{'s' * (count > 1)}, as overlapping patches or windows of one array do, "
                "and such rows in two splits would leak. Split by region instead: cut the array "
                "or the series first, and take patches or windows of each piece. Likewise, split "
                "before you mix or pack. If the rows share no data, pass exact=True."
            )
        warnings.warn(f"The splits {empty} are empty: there are only {few}.", stacklevel=3)
    return views


def earlier_splits(dataset: Any) -> Counter[str]:
    """Count the splits by "keys" and by "groups" that a dataset's rows have come through.

    The rows in one split all drew alike, so dividing them again takes new draws.
    """
    if store := getattr(vars(dataset).get("_selection"), "store", None):
        return Counter(store.manifest.pipelines[0].get("earlier_splits", {}))
    found = Counter[str]()
    for inner in dataset.datasets if isinstance(dataset, DatasetView | ConcatenatedDataset) else ():
        found |= earlier_splits(inner)
    if isinstance(dataset, SelectedDataset) and dataset._drawn_by:
        found[dataset._drawn_by] += 1
    return found


def _keys(dataset: Dataset) -> Array:
    return dataset.row_keys(range(len(dataset)))


def _by_key(dataset: Dataset, fractions: Array, seed: int) -> Array:
    """Give each row's split, in a byte or two, holding few keys at a time."""
    entropy = np.random.SeedSequence([seed, earlier_splits(dataset)["keys"]])
    salt, edges = int(entropy.generate_state(1, np.uint64)[0]), np.cumsum([0, *fractions])
    owners = np.empty(len(dataset), np.min_scalar_type(len(fractions)))
    # The draws that have been given to a split which would have been empty.
    moved: dict[float, int] = {}
    while True:
        lows, highs = np.full((2, len(fractions)), [[np.inf], [-np.inf]])
        for rows, keys in keys_in_runs(dataset):
            draws = (scrambled(keys, salt) >> np.uint64(11)) / 2**53
            own = np.minimum(edges.searchsorted(draws, "right") - 1, np.flatnonzero(fractions)[-1])
            for draw, number in moved.items():
                own[draws == draw] = number
            owners[rows.start : rows.stop] = own
            np.minimum.at(lows, own, draws)
            np.maximum.at(highs, own, draws)
        empty = np.flatnonzero((lows > highs) & (fractions > 0))
        # A split with two or more draws can spare its lowest or its highest.
        spare = np.concatenate([lows[lows < highs], highs[lows < highs]])
        if not (len(empty) and len(spare)):
            return owners
        middle = edges[empty[0] : empty[0] + 2].mean()
        moved[spare[np.abs(spare - middle).argmin()]] = empty[0]


def _by_group(dataset: Dataset, fractions: Array, seed: int, source: str) -> tuple[Array, int]:
    codes, values = _coded(dataset, source, "groups")
    if (names := declared_spec(dataset)[source].categories) is not None:
        # A new category may renumber the others.
        values = [_name_of(value, names) for value in values]
    depth = earlier_splits(dataset)["groups"]
    draws = np.array([_draw(value, (seed, depth) if depth else seed) for value in values])
    return np.cumsum(fractions)[:-1].searchsorted(draws, "right")[codes], len(values)


def _by_position(
    dataset: Dataset, fractions: Array, seed: int, stratify: str | None, *, is_by_row: bool
) -> Array:
    """Draw exact shares. Unless `is_by_row`, rows of one example are drawn as one."""
    firsts: Any = slice(None)
    places: Any = slice(None)
    if not is_by_row:
        _, own, inverse = np.unique(_keys(dataset), return_index=True, return_inverse=True)
        firsts, places = np.sort(own), np.sort(own).searchsorted(own[inverse])
    rng, length = np.random.default_rng(seed), len(dataset) if is_by_row else len(firsts)
    order = rng.permutation(length)
    if stratify is not None:
        codes, values = _coded(dataset, stratify, "stratify")
        order = order[rng.permutation(len(values))[codes[firsts][order]].argsort(kind="stable")]
    owners = np.empty(length, np.int64)
    owners[order] = _interleaved(apportioned(fractions, length))
    return owners[places]  # type: ignore[no-any-return]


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
            f"MergedDataset can add a source.{did_you_mean([source], dataset.sources)}"
        )
    codes, found = np.empty(len(dataset), np.int64), dict[Hashable, int]()
    for number, values in enumerate(source_batches(dataset, source, _ROWS_AT_ONCE)):
        rows, places = codes[number * _ROWS_AT_ONCE :][:_ROWS_AT_ONCE], slice(None)
        if type(values) is np.ndarray and values.size == len(rows) and is_plain(values.dtype):
            values, places = np.unique(values.ravel(), return_inverse=True)  # type: ignore[assignment]
        own = [found.setdefault(_key(value, source), len(found)) for value in values]
        rows[:] = np.array(own)[places]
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
