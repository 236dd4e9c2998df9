"""Digests of runs of rows, which depend on their values and not on how they are stored."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.values import Array, examples_of, is_plain, is_sparse
from fuel_stream.storage import nested

Encode: TypeAlias = Callable[[Any], bytes]


def row_digests(
    read: Callable[[range], Any], ends: Array, rows_at_once: int, of_object: Encode = pickle.dumps
) -> Array:
    """Digest one source's rows up to each end, as two uint64.

    `read` gives a batch, and `of_object` the bytes of a value that is not plain data. Equal objects
    may pickle differently, which only makes their part be computed again.
    """
    import xxhash

    if (np.diff(ends, prepend=0) == 1).all():
        runs = (range(len(ends))[n : n + rows_at_once] for n in range(0, len(ends), rows_at_once))
        rows = (row for run in runs for row in _whole_rows(read(run), of_object))
        found = map(xxhash.xxh3_128_digest, rows, itertools.repeat(1))
        return np.fromiter(found, "V16", len(ends)).view("<u8").reshape(-1, 2)
    digests, start, held, block = bytearray(), 0, range(0), ()
    for end in ends.tolist():
        hasher, form = xxhash.xxh3_128(seed=end - start), None
        while start < end:
            if start == held.stop:
                held = range(start, min(start + rows_at_once, int(ends[-1])))
                block = read(held)
            stop = min(end, held.stop)
            for own, data in _contents(block[start - held.start : stop - held.start], of_object):
                if own != form:
                    hasher.update(repr(form := own).encode())
                hasher.update(data)
            start = stop
        digests += hasher.digest()
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def joined_digests(*columns: Array) -> Array:
    """Make one digest of each row of several arrays of digests."""
    import xxhash

    table = np.hstack(columns)
    rows = table.view(f"V{table.itemsize * table.shape[1]}").ravel().tolist()
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, rows)), "<u8").reshape(-1, 2)


def _is_plain_array(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and is_plain(value.dtype)


def _whole_rows(batch: Any, of_object: Encode) -> Iterator[bytes]:
    """Return each example's form and bytes, as they are hashed when it is a part by itself."""
    count = len(batch) if _is_plain_array(batch) else 1
    for form, data in _contents(batch, of_object):
        head = repr(form).encode()
        is_cut = count > 1 and data
        pieces = (
            np.frombuffer(data, f"V{len(data) // count}").tolist() if is_cut else [data] * count
        )
        yield from map(head.__add__, pieces)


def _contents(batch: Any, of_object: Encode) -> Iterator[tuple[Any, bytes]]:
    """Return the bytes of a batch's examples, each after a form that fixes an example's size."""
    if _is_plain_array(batch):
        yield (_dtype_text(batch.dtype), batch.shape[1:]), batch.tobytes()
        return
    for example in examples_of(batch):
        if _is_plain_array(example):
            yield (_dtype_text(example.dtype), example.shape), example.tobytes()
        else:
            data = _encoded(example, of_object)
            yield len(data), data


def _dtype_text(dtype: np.dtype[Any]) -> str:
    return dtype.str if dtype.kind != "V" else str(dtype)


def _encoded(value: Any, of_object: Encode) -> bytes:
    if is_sparse(value):
        rows = value.tocsr()
        # Stores have the digests of single CSR rows, for which the first three say all.
        rest = [] if rows is value and len(rows.indptr) == 2 else [rows.indptr, value.format]
        value = [rows.shape, rows.indices, rows.data, *rest]
    try:
        return nested.encode([value])[0]
    except (TypeError, ValueError):
        return of_object(value)
