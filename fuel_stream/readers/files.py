"""The files that a path, a URL, a folder, a pattern or a list of these stands for."""

import errno
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from braceexpand import braceexpand

from fuel_stream.core.remote_file import MISSING, RemoteFile, look_up
from fuel_stream.core.tables import counted
from fuel_stream.readers.folders import DISK, Folders, sort_key
from fuel_stream.readers.remote.folders import RemoteFolders
from fuel_stream.readers.remote.server import Servers, refuse_unused_options
from fuel_stream.storage.remote.urls import check_not_mangled, is_url, is_web

logger = logging.getLogger(__name__)

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Tables whose folders keep the Parquet files of deleted rows, by a pattern that marks each.
_VERSIONED_TABLES = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zstd)$")
_WILDCARD = re.compile(r"[*?[]")


class FoundFiles(NamedTuple):
    """Absolute paths or URLs, and the folders that were searched for them."""

    paths: list[str]
    folders: list[str]


def find_files(
    files: Files, suffixes: tuple[str, ...] = (), storage_options: Mapping[str, Any] | None = None
) -> FoundFiles:
    """List files in the order given. A set, and what a folder or a pattern matches, are sorted.

    A folder gives only the files with one of `suffixes`, if there are any, compressed or not.
    A file comes twice only if the same path or pattern is given twice.
    """
    given = [files] if isinstance(files, str | os.PathLike) else files
    names = [str(os.fspath(name)) for name in given]
    if isinstance(files, set | frozenset):
        names.sort(key=_path_key)
    if "" in names:
        raise FileNotFoundError(errno.ENOENT, "Found no file; the path is empty", "")
    if not names:
        raise ValueError("The list of files is empty. If it comes from a pattern, check that.")
    refuse_unused_options(storage_options, names)
    servers = Servers(storage_options)
    named = _named_objects(filter(is_url, names), servers)
    found = FoundFiles([], [])
    first_found_by: dict[str, str] = {}
    for name in names:
        groups: Iterable[tuple[str, str, list[str]]]
        if name in named:
            groups = [(file.rpartition("/")[0], file, [file]) for file in named[name]]
        else:
            groups = _searched(*folders_of(name, servers), suffixes)
        for folder, whole, paths in groups:
            found.paths.extend(p for p in paths if first_found_by.setdefault(p, whole) == whole)
            found.folders.append(folder)
    return found


def folders_of(name: str, servers: Servers) -> tuple[Folders, str]:
    """Give the folders among which a path or URL lies, and its spelling there."""
    if not is_url(name):
        check_not_mangled(name)
        return DISK, os.path.expanduser(name)
    url = servers.file(name)
    if is_web(url):
        raise ValueError(
            f"A web server cannot list its files, so {url} can be no folder or pattern. Give the "
            "files' URLs in a list, or with braces as in 'shard-{000..099}.tar'."
        )
    return RemoteFolders(url.server), url + "/" * name.endswith("/")


def common_root(folders: Iterable[str]) -> str:
    """Give the deepest folder that holds all of some; "" if they are on different servers."""
    if not any(map(is_url, distinct := set(folders))):
        return os.path.commonpath(list(distinct))
    root = "/".join(os.path.commonprefix([folder.split("/") for folder in distinct]))  # noqa: RUF071
    return root if is_url(root) else ""


def parent_of(folder: str) -> str:
    """Give the folder above. Nothing is above a bucket."""
    parent = os.path.dirname(folder)
    return parent if is_url(parent) == is_url(folder) else folder


def _named_objects(urls: Iterable[str], servers: Servers) -> dict[str, list[RemoteFile]]:
    """Look up, side by side, the URLs that name objects. That needs no right to list them."""
    named = {
        url: [servers.file(choice) for choice in dict.fromkeys(_brace_choices(url))]
        for url in urls
        if not (url.endswith("/") or "*" in url or (_WILDCARD.search(url) and not is_web(url)))
    }
    named = {url: own for url, own in named.items() if all(f != f.server.url for f in own)}
    look_up(itertools.chain.from_iterable(named.values()))
    for file in itertools.chain.from_iterable(named.values()):
        if file.status == MISSING and is_web(file):
            raise FileNotFoundError(errno.ENOENT, "Found no file; check the URL", str(file))
    return {url: own for url, own in named.items() if all(f.status != MISSING for f in own)}


def _searched(
    place: Folders, name: str, suffixes: tuple[str, ...]
) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each folder that a name leads to, the path or pattern in full, and the files."""
    for folder, patterns in _expanded(place, name):
        whole = place.absolute(place.path.join(folder, patterns[0]))
        if len(patterns) == 1 and not place.is_folder(whole) and place.exists(whole):
            place.check_link(whole)
            paths = [place.file(whole)]
        else:
            paths = _search(place, folder, patterns, suffixes)
        if not paths:
            kind = f"{' or '.join(suffixes)} file" if suffixes and whole == folder else "file"
            advice = "check the path or the pattern"
            raise FileNotFoundError(errno.ENOENT, f"Found no {kind}; {advice}", whole)
        yield folder, whole, paths


def _brace_choices(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # The braces do not pair up.
        return [pattern]


def _expanded(place: Folders, name: str) -> list[tuple[str, list[str]]]:
    """Expand braces. Give folders, each with patterns below it of which one must match."""
    folder, rest = _split_at_folder(place, name)
    if place.exists(name):
        return [(folder, [rest])]
    # Each of "shard-{0..9}*" must exist, but "*.{jpg,png}" may find only one of the two.
    groups: dict[tuple[str, str], list[str]] = {}
    for choice in _brace_choices(rest):
        below, pattern = _split_at_folder(place, place.path.join(folder, choice))
        groups.setdefault((below, _WILDCARD.split(pattern)[0]), []).append(pattern)
    return [(below, patterns) for (below, _), patterns in groups.items()]


def _split_at_folder(place: Folders, name: str) -> tuple[str, str]:
    """Cut a path after the deepest folder that exists, whatever characters its name has."""
    folder, rest, sep = place.absolute(name), [], place.path.sep
    while not place.is_folder(folder) and place.path.basename(folder):
        folder, last = place.path.split(folder)
        rest.append(last)
    # A last slash makes a pattern match only folders.
    return folder, sep.join(reversed(rest)) + sep * (bool(rest) and name.endswith(sep))


def _search(
    place: Folders, folder: str, patterns: list[str], suffixes: tuple[str, ...]
) -> list[str]:
    parts = (pattern.split(place.path.sep) for pattern in patterns)
    matches = {path for each in parts for path in _matches(place, folder, each)}
    paths: list[str] = []
    in_folders: list[str] = []
    searched: set[str] = set()
    for match in sorted(matches):
        if not place.is_folder(match):
            paths.append(match)
        elif searched.isdisjoint(_folders_above(match)):
            searched.add(match)
            in_folders += place.files_under(match)
    in_folders = place.without_stores([path for path in in_folders if path not in matches])
    paths = place.without_stores(paths)
    paths += _of_format(in_folders, suffixes) if suffixes else in_folders
    _refuse_versioned_tables(place, paths)
    return paths if matches == {folder} else sorted(paths, key=_path_key)


def _matches(
    place: Folders, path: str, parts: Sequence[str], above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """Match as `glob` does, but a name that exists stands for itself, and leftovers never match."""
    if not parts:
        yield path
    elif not place.is_folder(path):
        return
    elif not parts[0]:
        yield path
    elif parts[0] == "**":
        if (real := place.real(path)) not in above:
            yield from _matches(place, path, parts[1:] or ["*"])
            for entry in place.entries(path):
                if entry.is_dir():
                    yield from _matches(place, entry.path, parts, above | {real})
    elif place.exists(named := place.path.join(path, parts[0])):
        place.check_link(named)
        yield from _matches(place, place.file(named), parts[1:])
    else:
        for entry in place.entries(path, parts[0]):
            yield from _matches(place, entry.path, parts[1:])


def _of_format(paths: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Keep the files with one of the suffixes, and raise for any other that looks like a shard."""
    wanted = {path: None for path in paths if _COMPRESSED.sub("", path.lower()).endswith(suffixes)}
    others, kinds = [path for path in paths if path not in wanted], " or ".join(suffixes)
    for path in others:
        name, (stem, last) = os.path.basename(path).lower(), os.path.splitext(path)
        # An index or a checksum is named after its file, and so is a rotated log.
        is_sidecar = stem in wanted and not last[1:].isdigit()
        has_suffix = any(f"{suffix}." in name for suffix in suffixes)
        # Notes and checksums, such as SHA256, are named in capitals.
        is_numbered = not last and name[-1].isdigit() and not os.path.basename(path).isupper()
        if (has_suffix and not is_sidecar) or is_numbered:
            raise ValueError(
                f"{path} may be part of the data, but is not named as {kinds}. Choose the files "
                f"with a pattern, such as '*{suffixes[0]}' to leave it out or '*' to read it."
            )
    if others:
        message = "Leaving out %s not named as %s, such as %r. A pattern can match any name."
        logger.warning(message, counted(len(others), "file"), kinds, others[0])
    return list(wanted)


def _folders_above(path: str) -> Iterator[str]:
    while path != (path := parent_of(path)):
        yield path


def _refuse_versioned_tables(place: Folders, paths: list[str]) -> None:
    in_each = {os.path.dirname(path): path for path in paths if path.endswith(".parquet")}
    above = {folder for path in in_each.values() for folder in _folders_above(path)}
    for folder, (mark, kind) in itertools.product(sorted(above), _VERSIONED_TABLES.items()):
        if place.has_match(folder, mark):
            raise ValueError(
                f"{folder} is {kind} table, whose files also hold deleted and replaced rows. Read "
                "it with its own library, and pass the Arrow table to IndexableDataset or write "
                "it to plain Parquet files."
            )


def _path_key(path: str) -> list[tuple[str, str]]:
    return list(map(sort_key, path.replace(os.sep, "/").split("/")))


def refuse_path(value: Any, dataset: object) -> None:
    """Raise if a dataset of values is given a path, which would give a row for each letter."""
    if isinstance(value, str):
        is_line = "\n" not in value
        is_path = is_line and (re.search(r"^\S*[/\\]\S*$|\.\w+$", value) or os.path.exists(value))
    else:
        is_path = isinstance(value, os.PathLike) and not hasattr(value, "__len__")
    if is_path:
        raise TypeError(
            f"{type(dataset).__name__} takes the data itself, but {value!r:.200} is a path. Use "
            "JSONLinesDataset, ParquetDataset, TarDataset, TextFile, FileDataset, ImageFolder or "
            "PreprocessedDataset, or load the file first. For a row for each letter, pass a list."
        )
