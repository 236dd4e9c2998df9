"""The record of the files that a save read and listed, and its check in a later run."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.files import MISSING, content_digests, is_under
from fuel_stream.fingerprint.mentions import Mentions, existing_files
from fuel_stream.fingerprint.moves import Locator
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.usage import usage
from fuel_stream.watching import calls, environment
from fuel_stream.watching.accesses import Access, Log, Stamp, earlier_accesses, matches, stamp_of
from fuel_stream.watching.file_sets import MOST_NAMED, FileSet, file_sets

# A listing is kept as one path: its folder, then this and its quoted pattern.
_LISTING = "?list="
_MOST_JOINED = 256


class Inputs:
    """The files that a pipeline depends on, beyond those that its datasets declare.

    A path that the pipeline gave as relative stays so here, since a later run may start elsewhere.

    Parameters
    ----------
    mentions
        What the descriptions of the pipeline's stages came across.
    declared
        The files that count already, for every row.
    targets
        The paths of this save.
    is_store
        Tells the paths of any save of ours.
    """

    def __init__(
        self,
        mentions: Mentions,
        declared: Collection[str],
        targets: Collection[str],
        is_store: Callable[[str], bool],
    ) -> None:
        self._mentions, self._targets, self._is_store = mentions, targets, is_store
        self._declared = declared
        self._stamps: dict[str, Stamp] = {}  # Of each input, when it was first read.
        self._digests: dict[str, bytes] = {}
        self._listings: dict[str, Any] = {}  # What each matched.
        self._outputs: set[str] = set()
        self._absolute_outputs: set[str] = set()
        self._read: set[str] = set()  # Seen to be read by this save.
        self._verified: set[str] = set()  # Found to be as an unfinished save read them.
        self._maybe_written: dict[str, Stamp] = {}  # Those that change are outputs.
        self._variables: dict[str, str | None] = {}
        self._changed: set[str] = set()  # Since they were read.
        self._record: dict[str, Any] | None = None
        self._output_sets: list[FileSet] = []
        # Long lists of paths need no record of their own: the next run holds them as well.
        held = self._counted(mentions.held_files)
        self._held = held if len(held) > MOST_NAMED else []

    def begin(self, streams: Iterable[object]) -> None:
        """Count the files that libraries hold, and those that may have filled a cache already."""
        mentions, named = self._mentions, self._named()
        for path in (*self._held, *named):
            self._stamps.setdefault(path, stamp_of(path))
        if len(named) <= MOST_NAMED:
            self._maybe_written.update({path: self._stamps[path] for path in named})
        for stream in (*streams, *mentions.streams):
            self.add(earlier_accesses(stream), is_earlier=True)
        for code in map(code_of, mentions.caches):
            log = earlier_accesses(code)
            if log and (code.co_argcount or code.co_freevars):
                # Other pipelines may have called it too, with files that have changed since.
                own = set(map(os.path.abspath, self._files_in_strings()))
                log = {a: s for a, s in log.items() if a.path in own or s == stamp_of(a.path)}
            self.add(log, is_earlier=True)
            if {"environ", "getenv"}.intersection(code.co_names) - usage(code).changed_names:
                # The name may also be a constant or an argument.
                passed = os.environ.keys() & {*mentions.literals, *mentions.held}
                for name in filter(environment.is_input, usage(code).strings | passed):
                    self._variables.setdefault(name, environment.value_of(name))
        if mentions.hands_on_hash:
            self.add({Access("variable", environment.HASH): environment.value_of(environment.HASH)})

    def add(self, log: Log, *, is_earlier: bool = False) -> None:
        for access, stamp in log.items():
            if access.kind == "variable":
                self._add_variable(access.path, stamp, is_earlier)
                continue
            if access.path in self._declared or self._is_target(access.path):
                continue
            path = os.path.relpath(access.path) if access.was_relative else access.path
            if is_earlier and path in self._verified:
                continue
            if access.kind == "create":
                self._maybe_written[path] = None
                continue
            if access.kind == "write":
                self._add_output(path)
            elif access.kind == "list":
                key = os.path.join(path, _LISTING + quote(access.pattern, safe="*"))
                if key not in self._read and not (is_earlier and key in self._listings):
                    self._listings[key] = _matched(key) if stamp is None else stamp
                    self._record = None
                path = key
            elif path not in self._read and self._is_readable(access):
                if self._stamps.get(path, ()) != stamp:
                    self._stamps[path], self._record = stamp, None
                    self._digests.pop(path, None)
                if access.kind != "read":
                    self._maybe_written.setdefault(path, stamp)
                elif self._maybe_written.get(path):
                    del self._maybe_written[path]
            if not is_earlier:
                self._read.add(path)

    def _add_variable(self, name: str, value: str | None, is_earlier: bool) -> None:
        if name == environment.HASH:
            environment.check_hash_seed()
        if not is_earlier and name not in self._variables:
            self._variables[name], self._record = value, None

    def _is_readable(self, access: Access) -> bool:
        if access.kind == "folder":
            return not any(is_under(target, access.path) for target in self._targets)
        return not os.path.isdir(access.path)

    def _is_target(self, path: str) -> bool:
        return any(is_under(path, target) for target in self._targets)

    def record(self, *, is_final: bool = False) -> dict[str, Any]:
        """Return what has been seen so far, as JSON. Only a final record looks at it all again."""
        for path in self._maybe_written.keys() - self._outputs:
            if stamp_of(path) != self._maybe_written[path]:
                self._add_output(path)
        if self._record is None or is_final:
            self._record = self._make_record(is_final)
        return self._record

    def changes(self, record: Mapping[str, Any], locate: Locator) -> list[str]:
        """Compare a record with the files as they are. A resumed save goes on from here."""
        found = [f"file {path} changed after it had been read" for path in record["changed"]]
        for entry in record["outputs"]:
            for files in _located(FileSet(**entry), locate):
                for path in files.members():
                    self._add_output(path)
        known: list[str] = []
        for entry in record["files"]:
            for files in _located(FileSet(**entry["set"]), locate):
                known += (members := self._members(files))
                if _set_digest(files, members, _fresh_digests(members)) != entry["digest"]:
                    found.append(_file_change(files, members, entry["digest"]))
        self._stamps = {path: stamp_of(path) for path in (*known, *self._held)}
        listings = {}
        for entry in record["listings"]:
            for files in _located(FileSet(**entry["set"]), locate):
                listings.update(now := {key: _matched(key) for key in files.members()})
                if self._listing_digest(now, entry["has_stores"]) != entry["digest"]:
                    found.append(f"a file was added to or removed from {_shown(files)}")
        held = self._kept(self._held)
        if digest(_fresh_digests(held)) != record["held"]:
            found.append("the files whose paths it holds changed" + likeliest_change(held))
        self._variables = dict(record.get("variables", {}))
        found += environment.changes(self._variables)
        self._listings, self._verified = listings, set(known)
        return found

    def _named(self) -> list[str]:
        """List the files that may be read where no probe sees it: in a library, or before now."""
        mentions = self._mentions
        was_unseen = mentions.has_filled_cache and any(map(calls.has_probes, mentions.functions))
        named = existing_files(mentions.held_by_libraries)
        return self._counted(
            dict.fromkeys([*named, *(self._files_in_strings() if was_unseen else ())])
        )

    def _files_in_strings(self) -> list[str]:
        """List the files that a string names, alone or below a folder that another names."""
        mentions = self._mentions
        texts = [*mentions.literals, *itertools.islice(mentions.held, _MOST_JOINED)]
        folders = [os.path.dirname(t) if t.endswith(".py") else t for t in texts]
        paths = [
            os.path.join(f, t.lstrip("/")) for f in filter(os.path.isdir, folders) for t in texts
        ]
        return sorted({*mentions.held_files, *existing_files([*texts, *paths])})

    def _counted(self, paths: Iterable[str]) -> list[str]:
        pairs = ((path, os.path.abspath(path)) for path in paths)
        return [p for p, full in pairs if full not in self._declared and not self._is_target(full)]

    def _add_output(self, path: str) -> None:
        if path not in self._outputs:
            self._outputs.add(path)
            self._absolute_outputs.add(os.path.abspath(path))
            if path in self._stamps or not any(s.covers(path) for s in self._output_sets):
                self._record = None

    def _kept(self, paths: Iterable[str]) -> list[str]:
        """Leave out what the pipeline wrote, and all in the folders that it made."""
        if not self._outputs:
            return list(paths)
        outputs = self._absolute_outputs
        return [path for path in paths if outputs.isdisjoint(_ancestors(os.path.abspath(path)))]

    def _members(self, files: FileSet) -> list[str]:
        members = files.members()
        return self._kept(self._counted(members)) if files.suffixes else members

    def _make_record(self, is_final: bool) -> dict[str, Any]:
        inputs = self._kept(self._stamps)
        for path in inputs if is_final else [p for p in inputs if p not in self._digests]:
            now = stamp_of(path)
            # A file that is gone was a temporary one, or a worker's own.
            is_changed = now is not None and now != self._stamps[path]
            self._changed.add(path) if is_changed else self._changed.discard(path)
            if now is None:
                self._digests[path] = MISSING
        files = []
        for file_set in file_sets(set(inputs).difference(self._held)):
            members = self._members(file_set)
            whole = _set_digest(file_set, members, self._known_digests(members))
            files.append({"set": _as_json(file_set), "digest": whole})
        self._output_sets = list(file_sets(list(filter(os.path.lexists, self._outputs))))
        return {
            "files": files,
            "held": digest(self._known_digests(self._kept(self._held))),
            "listings": list(self._listing_entries()),
            "outputs": list(map(_as_json, self._output_sets)),
            "variables": {name: value for name, value in self._variables.items() if value},
            "changed": sorted(self._kept(self._changed))[:MOST_NAMED],
        }

    def _known_digests(self, paths: list[str]) -> list[bytes]:
        if new := [path for path in paths if path not in self._digests]:
            self._digests.update(zip(new, _fresh_digests(new), strict=True))
            self._stamps.update({p: stamp_of(p) for p in new if p not in self._stamps})
        return [self._digests[path] for path in paths]

    def _is_listed(self, key: str, path: str) -> bool:
        """Check whether a path counts. A store counts only if the pattern names its suffix."""
        return key.endswith(os.path.splitext(path)[1] or "/") or not self._is_store(path)

    def _listing_entries(self) -> Iterator[dict[str, Any]]:
        for files in file_sets(self._kept(self._listings)):
            if files.suffixes:  # Too many to name: one listing of the whole tree stands for them.
                files = FileSet(os.path.join(files.path, _LISTING + "**"))
                self._listings.setdefault(files.path, _matched(files.path))
            listings = {key: self._listings[key] for key in files.members()}
            # Stores count in a listing only if the pipeline reads them from it.
            listed = ((k, path) for k, names in listings.items() for path in _paths(k, names))
            stores = {path for key, path in listed if not self._is_listed(key, path)}
            has_stores = bool(stores) and any(
                stores.intersection(_ancestors(p)) for p in self._stamps
            )
            whole = self._listing_digest(listings, has_stores)
            yield {"set": _as_json(files), "digest": whole, "has_stores": has_stores}

    def _listing_digest(self, listings: Mapping[str, Any], has_stores: bool) -> str:
        lines = []
        for key, names in listings.items():
            paths = dict(zip(_paths(key, names), names, strict=True))
            lines += [
                f"{paths[path]}\0"
                for path in self._kept(paths)
                if not self._is_target(os.path.abspath(path))
                and (has_stores or self._is_listed(key, path))
            ]
            lines.append("\n")
        return digest(lines)


def _fresh_digests(paths: list[str]) -> list[bytes]:
    return list(content_digests(list(map(os.path.abspath, paths))).tolist())


def _set_digest(files: FileSet, members: list[str], digests: list[bytes]) -> str:
    if digests == [MISSING]:
        return "missing"
    start = len(os.path.join(files.path, ""))
    return digest(["\0".join(member[start:] for member in members), b"".join(digests)])


def _ancestors(path: str) -> Iterator[str]:
    while path.strip(os.sep):
        yield path
        path = path.rpartition(os.sep)[0]


def _matched(key: str) -> tuple[str, ...]:
    folder, name = os.path.split(key)
    return matches(folder, unquote(name.removeprefix(_LISTING)))


def _paths(key: str, names: Iterable[str]) -> list[str]:
    return [os.path.normpath(os.path.join(os.path.dirname(key), name)) for name in names]


def _as_json(files: FileSet) -> dict[str, Any]:
    return {name: value for name, value in vars(files).items() if value or name == "path"}


def _located(files: FileSet, locate: Locator) -> list[FileSet]:
    """Return a set as this run would find it, judging by one path that should exist."""
    sample = files.path if files.suffixes else files.members()[0]
    if os.path.basename(sample).startswith(_LISTING):
        sample = os.path.dirname(sample)
    if not os.path.isabs(sample):
        return [files]
    way = os.path.relpath(files.path, sample)
    return [replace(files, path=os.path.normpath(os.path.join(p, way))) for p in locate(sample)]


def _shown(files: FileSet) -> str:
    return os.path.abspath(files.path.partition(_LISTING)[0])


def _file_change(files: FileSet, members: list[str], old: str) -> str:
    if members != [files.path]:
        return f"files under {_shown(files)} changed{likeliest_change(members)}"
    if old == "missing":
        return f"file {_shown(files)} was added"
    return f"file {_shown(files)} " + ("changed" if os.path.exists(files.path) else "was removed")


def likeliest_change(paths: Collection[str]) -> str:
    """Point to the likeliest cause, as one digest covers many files."""
    stamps = {path: stamp_of(path) for path in paths if "://" not in path}
    if gone := [path for path, stamp in stamps.items() if stamp is None]:
        return f"; {gone[0]} is missing"
    latest = max(stamps, key=lambda path: (stamps[path] or (0, 0))[1], default=None)
    return f"; the last to be modified is {latest}" if latest else ""
