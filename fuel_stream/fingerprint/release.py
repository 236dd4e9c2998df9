"""The files of stores that release 0.1 saved, which it recorded by path, size and time."""

import itertools
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fuel_stream.fingerprint.description import Description, differences
from fuel_stream.fingerprint.files import is_under
from fuel_stream.fingerprint.nodes import digest

_ONE, _MANY = "file ", "files under "
_MOST_GROUPS = 10


def release_differences(old: Mapping[str, str], new: Description) -> list[str]:
    """Compare the facts that the release recorded with a description made in its manner."""
    recorded = {label: text for label, text in old.items() if label.startswith((_ONE, _MANY))}
    found = differences({k: v for k, v in old.items() if k not in recorded}, new.facts)
    if not recorded:
        return found
    declared = {path for group in new.files for path in group}
    named = set(map(os.path.abspath, new.mentions.spelled_files())) | declared
    names = set(map(os.path.basename, named))
    for label, text in recorded.items():
        if label.startswith(_MANY):
            sets = _possible_sets(label.removeprefix(_MANY), declared, named, new)
            count = int(text.partition(" ")[0])
            if not any(len(paths) == count and _stamp_of_many(paths) == text for paths in sets):
                found.append(f"{label} changed")
        elif (path := label.removeprefix(_ONE)) not in named and os.path.basename(path) in names:
            found.append(f"{label} is not the one that this run would read")
        elif (now := _stamp(path)) != text:
            found.append(f"{label} changed from {text} to {now}")
    return found


def _possible_sets(
    folder: str, declared: set[str], named: set[str], new: Description
) -> Iterator[set[str]]:
    """Yield the sets of files that one digest may stand for: their names were not kept."""
    held = set(map(os.path.abspath, new.mentions.held_files))
    groups = defaultdict(set)
    for path in named - declared:
        if is_under(path, folder):
            groups[path in held, os.path.splitext(path)[1]].add(path)
    largest = sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]
    for size in range(len(largest) + 1):
        for chosen in itertools.combinations(largest, size):
            yield declared.union(*chosen)


def _stamp_of_many(paths: set[str]) -> str:
    lines = [f"{path}\0{_stamp(path)}\n" for path in sorted(paths)]
    return f"{len(lines)} files, {digest(lines)}"


def _stamp(path: str) -> str:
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
        lines += [f"{file}\0{_stamp(file)}\n" for file in files]
    return f"{len(lines)} files, {digest(lines)}"
