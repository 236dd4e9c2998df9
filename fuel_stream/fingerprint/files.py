"""Files by size and time."""

import os
import stat
from collections.abc import Iterable, Mapping

from fuel_stream.fingerprint.nodes import Note, digest

_MOST_NAMED = 16
_LONGEST_PATH = 4096
_LISTING_PAYS_FROM = 64
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def mentions(strings: Iterable[str]) -> list[Note]:
    """Note which strings name a file, with few system calls when they are words or prose."""
    candidates = {text for text in strings if 0 < len(text) < _LONGEST_PATH}
    if len(candidates) >= _LISTING_PAYS_FROM:
        try:
            here = {name.lower() for name in os.listdir()} | {"", ".", ".."}
        except OSError:
            pass
        else:
            candidates = {t for t in candidates if t.partition("/")[0].lower() in here or "\\" in t}
    return [Note("mention", os.path.abspath(text)) for text in candidates if is_data(text)]


def is_data(path: str) -> bool:
    """Tell whether a path is a regular file or a zarr store; another folder may hold anything."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    return is_zarr_folder(path) if stat.S_ISDIR(mode) else stat.S_ISREG(mode)


def is_zarr_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, mark)) for mark in _ZARR_MARKS)


def stamp(path: str) -> str:
    """Describe the state of a file, or of all the files under a folder."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "missing"
    if not stat.S_ISDIR(status.st_mode):
        return f"{status.st_size} bytes, modified at {status.st_mtime_ns} ns"
    lines, seen = [], set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders.sort()
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            lines.append(f"{folder}\0{real}\n")
            continue
        seen.add(real)
        files = [os.path.join(folder, name) for name in sorted(names)]
        lines += [f"{file}\0{stamp(file)}\n" for file in files]
    return f"{len(lines)} files, {digest(lines)}"


def file_facts(stamps: Mapping[str, str]) -> dict[str, str]:
    """Give a fact for each file, or a single one when they are many."""
    paths = sorted(stamps)
    if len(paths) <= _MOST_NAMED:
        return {f"file {path}": stamps[path] for path in paths}
    folder = os.path.commonpath([paths[0], paths[-1]])
    whole = digest(f"{path}\0{stamps[path]}\n" for path in paths)
    return {f"files under {folder}": f"{len(paths)} files, {whole}"}
