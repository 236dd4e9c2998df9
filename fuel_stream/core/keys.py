"""A row's key: 64 bits that say which example it came from, wherever the row is now.

A row that is known only by its number has that number as its key. All other keys are hashes, with
the highest bit set. The records of a file have the file's key plus their own number.
"""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from fuel_stream.core.rows import by_block
from fuel_stream.core.values import Array

KEY = np.dtype("<u8")
_NAMED = np.uint64(1 << 63)
# What a store holds for a row whose key is its number, or is not known.
NO_KEY = _NAMED - np.uint64(1)
# Marks the key of a part that a store has no name for. It stays when the file is renamed.
_PINNED = np.uint64(3 << 62)
# The bits between leave room to add a record's number.
_HASH_BITS = np.uint64((1 << 61) - 1)


def scrambled(keys: Array, salt: int = 0) -> Array:
    """Hash each key with the finaliser of SplitMix64."""
    bits: Array = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def as_named(hashes: Array) -> Array:
    named: Array = hashes & _HASH_BITS | _NAMED
    return named


def as_pinned(hashes: Array) -> Array:
    pinned: Array = hashes & _HASH_BITS | _PINNED
    return pinned


def are_pinned(keys: Array) -> Array:
    return keys >= _PINNED


def are_numbers(keys: Array) -> Array:
    return keys < NO_KEY


def number_keys(rows: Any) -> Array:
    if type(rows) is range:
        return np.arange(rows.start, rows.stop, rows.step).astype(KEY)
    return np.asarray(rows, np.int64).astype(KEY)


def text_digests(texts: Sequence[str]) -> Array:
    """Give 64 bits for each text."""
    import xxhash

    encoded = map(str.encode, texts, repeat("utf-8"), repeat("surrogatepass"))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), KEY, len(texts))


def name_keys(names: Iterable[str]) -> Array:
    # Some file systems save an accent as a character of its own.
    composed = [n if n.isascii() else unicodedata.normalize("NFC", n) for n in names]
    return as_named(text_digests(composed))


def file_keys(paths: Iterable[str], folders: Collection[str]) -> Array:
    """Know each file by its path below the nearest folder in which files were looked for."""

    def name_of(path: str) -> str:
        folder = os.path.dirname(path)
        while folder not in folders and folder != (above := os.path.dirname(folder)):
            folder = above
        return path[len(os.path.join(folder, "")) :].replace(os.sep, "/")

    return name_keys(map(name_of, paths))


def record_keys(origins: Sequence[Any], paths: Sequence[str], folders: Collection[str]) -> Array:
    """Give the keys of records, each of which is a file's number and a label in that file."""
    parts, labels = set(map(itemgetter(0), origins)), map(itemgetter(1), origins)
    if isinstance(origins[0][1], str):
        own = name_keys(labels) & np.uint64(2**32 - 1)
    else:
        own = np.fromiter(labels, np.int64, len(origins)).view(KEY)
    numbers = sorted(parts)
    places = np.searchsorted(numbers, [part for part, _ in origins]) if len(parts) > 1 else 0
    keys: Array = file_keys([paths[n] for n in numbers], folders)[places] + own
    return keys


def joined_keys(rows: Array, edges: Array, read: Callable[[int, Array], Array]) -> Array:
    """Give the keys of rows in pieces that lie between `edges`. `read` gives those of one piece."""
    keys = np.empty(len(rows), KEY)
    for piece, places, own in by_block(edges, rows) if len(rows) else ():
        keys[places] = read(piece, own)
    return keys


def set_apart(keys: Array, dataset: int) -> Array:
    """Tell the row numbers of one dataset from those of the first, and of all others."""
    if not dataset:
        return keys
    return np.where(are_numbers(keys), as_named(scrambled(keys, dataset)), keys)


def shifted(keys: Array, rows: int) -> Array:
    """Number on from so many earlier rows, where keys are row numbers."""
    return np.where(are_numbers(keys), keys + np.uint64(rows), keys) if rows else keys
