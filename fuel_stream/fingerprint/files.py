"""Files by content. Digests are remembered in the user's cache folder, so each is read once."""

import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core import remote_file
from fuel_stream.core.keys import text_digests
from fuel_stream.core.remote_file import RemoteFile, status_of
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.snapshot import files_in, snapshot, statuses

MISSING = bytes(16)
ALL_FILES = "the declared files"
# A larger file or folder counts by size and time: a save may read only a small part of it.
LARGEST_HASHED = 32 << 30

# The files that mark a zarr store, and a partitioned store of any format.
_STORE_MARKS = ("zarr.json", ".zarray", ".zgroup", "_fuel_stream/index")
_MOST_NAMED = 16
_TABLES = 16
_MOST_ROWS = 500_000
_ROW = np.dtype([("key", "<u8"), ("status", "<u8", 4), ("digest", "V16"), ("added", "<u8")])
_CLOCK_TICK = 0.02
_COARSE_CLOCK_TICK = 2.0


def content_digests(paths: Sequence[str]) -> "np.ndarray[Any, np.dtype[np.void]]":
    """Digest the content of files, at the cost of one ``stat`` for each that is unchanged.

    Parameters
    ----------
    paths : sequence of str
        Absolute paths. A folder counts by the names and contents of all the files under it.

    Returns
    -------
    numpy.ndarray
        16 bytes (``V16``) for each path, all zero if it is missing or cannot be read.
    """
    rows = np.zeros(len(paths), _ROW)
    found = statuses(paths)
    snapshot().note(paths, found)
    rows["status"], kinds = found[:, 1:], found[:, 0] & 0o170000
    rows["key"] = text_digests(paths)
    is_hashed = (kinds == stat.S_IFREG) & (found[:, 2] <= LARGEST_HASHED)
    for index in np.flatnonzero(~is_hashed & (kinds != 0)).tolist():
        is_folder = kinds[index] == stat.S_IFDIR
        rows["digest"][index] = (_folder_digest if is_folder else _stamp_digest)(paths[index])
    for index in np.flatnonzero(kinds == 0).tolist():
        if type(path := paths[index]) is RemoteFile:
            rows["digest"][index] = _remote_digest(path)

    numbers = (rows["key"] % _TABLES).astype(np.uint8)
    is_new = is_hashed.copy()
    for number in np.flatnonzero(np.bincount(numbers[is_hashed])):
        chosen, table = np.flatnonzero(is_hashed & (numbers == number)), _load(number)
        if len(table):
            places = np.searchsorted(table["key"].copy(), rows["key"][chosen])
            known = table.take(places, mode="clip")
            is_same = (known["status"] == rows["status"][chosen]).all(axis=1)
            is_same &= known["key"] == rows["key"][chosen]
            rows["digest"][chosen[is_same]] = known["digest"][is_same]
            is_new[chosen[is_same]] = False
    if is_new.any():
        is_kept = is_new & _have_settled(found[:, 4])
        for index in np.flatnonzero(is_new).tolist():
            rows["digest"][index] = _file_digest(paths[index])
        is_kept &= rows["digest"] != np.void(MISSING)
        rows["added"] = time.time()
        for number in np.unique(numbers[is_kept]):
            _store(number, rows[is_kept & (numbers == number)])
    return rows["digest"].copy()


def file_facts(lists: Sequence[Sequence[str]]) -> dict[str, str]:
    """Give one fact for the contents of lists of files, in order, and one each if they are few."""
    if not (paths := [path for paths in lists for path in paths]):
        return {}
    digests = content_digests(paths)
    whole = digest([repr(list(map(len, lists))), digests.tobytes()])
    facts = {ALL_FILES: f"{len(paths)} files, {whole}"}
    if len(paths) <= _MOST_NAMED:
        facts |= {f"file {p}": digest([d]) for p, d in zip(paths, digests.tolist(), strict=True)}
    return facts


def is_store_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, mark)) for mark in _STORE_MARKS)


def is_data(path: str) -> bool:
    """Tell whether a path is a regular file or a store; another folder may hold anything."""
    return os.path.isfile(path) or is_store_folder(path)


def is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def common_folder(paths: Iterable[str]) -> str:
    """Give the deepest folder above all the paths; "" if there is none."""
    return os.path.dirname(os.path.commonprefix(list(paths)))  # noqa: RUF071


def _have_settled(changed_ns: Any) -> Any:
    """Tell the files whose next edit will show in their times, after waiting a tick if need be."""
    age = time.time() - changed_ns / 1e9
    if ((age > -_CLOCK_TICK) & (age < _CLOCK_TICK)).any():
        time.sleep(_CLOCK_TICK)
    return (changed_ns % 10**9 != 0) | (np.abs(age) > _COARSE_CLOCK_TICK)


def _file_digest(path: str) -> bytes:
    import xxhash

    try:
        state = xxhash.xxh3_128()
        with open(path, "rb", buffering=0) as file:
            while block := file.read(1 << 16):
                state.update(block)
        return state.digest()
    except (FileNotFoundError, PermissionError):
        return MISSING


def _remote_digest(file: RemoteFile) -> bytes:
    if (status := status_of(file)) == remote_file.MISSING:
        return MISSING
    # The URL counts too: a web server gives one ETag to all files of the same size and age.
    return bytes.fromhex(digest([f"{file}\0{status.size} ", status.etag or snapshot().nonce])[1:])


def _stamp_digest(path: str) -> bytes:
    ((_, _, size, modified, _),) = statuses([path])
    return bytes.fromhex(digest([f"{size} {modified}"])[1:])


def _folder_digest(root: str) -> bytes:
    files = files_in(root)
    found = statuses(files)
    snapshot().note_folder(root, files)
    snapshot().note(files, found)
    is_large = found[:, 2].sum() > LARGEST_HASHED
    contents = b"".join(map(_stamp_digest, files)) if is_large else content_digests(files).tobytes()
    return bytes.fromhex(digest([*(f"{file[len(root) :]}\0" for file in files), contents])[1:])


def _table_path(number: int) -> Path:
    import platformdirs

    return platformdirs.user_cache_path("fuel_stream") / f"digests-{number}.npy"


def _load(number: Any) -> Any:
    """Give one of the cache's tables, sorted by key. A lost one only costs time."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        table = np.load(_table_path(number), mmap_mode="r")
        if table.dtype == _ROW:
            return np.asarray(table)
    return np.zeros(0, _ROW)


def _store(number: int, rows: Any) -> None:
    table = np.concatenate([rows, _load(number)])
    if len(table) > _MOST_ROWS:
        table = table[np.argsort(~table["added"], kind="stable")[: max(_MOST_ROWS, len(rows))]]
    table = table[np.unique(table["key"], return_index=True)[1]]
    path = _table_path(number)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            np.save(new := os.path.join(folder, path.name), table)
            os.replace(new, path)
