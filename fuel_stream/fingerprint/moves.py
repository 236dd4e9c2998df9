"""Where this run would find what an earlier run read, if the project has been moved or copied."""

import contextlib
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from fuel_stream.fingerprint.files import common_folder, is_under
from fuel_stream.fingerprint.mentions import Mentions

_USES_WORKING_FOLDER = {"abspath", "absolute", "cwd", "getcwd", "realpath", "resolve"}


class Move(NamedTuple):
    """All that was under one folder is now under another."""

    old: str
    new: str

    def forward(self, path: str) -> str:
        return self.new + path[len(self.old) :] if is_under(path, self.old) else path

    def back(self, text: str) -> str:
        return Move(self.new, self.old).forward(text)


def landmarks(store: str, mentions: Mentions) -> dict[str, str]:
    """Give the folders from which a later run can tell how the project has moved."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    found = {
        "store": os.path.dirname(store),
        "script": os.path.dirname(os.path.abspath(script)) if script else "",
        "files": common_folder(filter(os.path.isabs, mentions.held_files)),
    }
    with contextlib.suppress(FileNotFoundError):  # The working folder may have been removed.
        found["working"] = os.getcwd()
    return {name: folder for name, folder in found.items() if os.path.isabs(folder)}


def may_move(landmarks: Mapping[str, str], mentions: Mentions) -> bool:
    """Tell whether a pipeline holds an absolute path that would change if its project moved."""
    tops = tuple({str(PurePath(*PurePath(folder).parts[:2])) for folder in landmarks.values()})
    return any(text.startswith(tops) for text in (*mentions.held, *mentions.held_by_libraries))


def possible_moves(old: Mapping[str, str], new: Mapping[str, str]) -> list[Move]:
    """List the moves that would explain why the paths that a pipeline holds have changed."""
    moves = []
    for name in ("store", "script", "files"):
        if name in old and name in new and old[name] != new[name]:
            before, now = PurePath(old[name]), PurePath(new[name])
            moves.append(Move(str(before), str(now)))
            while before.name == now.name and min(len(before.parts), len(now.parts)) > 2:
                before, now = before.parent, now.parent
                moves.append(Move(str(before), str(now)))
    # The widest first: a project's paths are seldom all under the folder of its store.
    return sorted(dict.fromkeys(moves), key=lambda move: len(move.old))


def likely_move(old: Mapping[str, str], new: Mapping[str, str], mentions: Mentions) -> Move | None:
    """Tell how a project has moved by the paths that it holds, where no descriptions can tell."""
    moves = possible_moves(old, new)
    return next((m for m in moves if any(is_under(text, m.new) for text in mentions.held)), None)


class Locator:
    """Finds recorded paths again. `move` is the one under which the descriptions agree, if any."""

    def __init__(
        self, old: Mapping[str, str], new: Mapping[str, str], move: Move | None, mentions: Mentions
    ) -> None:
        self._old, self._new, self._move, self._mentions = old, new, move, mentions

    def __call__(self, path: str) -> list[str]:
        """Give the path that this run would use, or each that it might."""
        if not os.path.isabs(path):
            return [path]
        if self._move and (moved := self._move.forward(path)) != path:
            if path.startswith(self._absolute_strings):
                return [moved, path]
            homes = [self._old[name] for name in ("store", "script") if name in self._old]
            is_inside = any(is_under(path, home) for home in homes)
            if is_inside or moved.startswith(self._absolute_strings) or os.path.exists(moved):
                return [moved]
        if path in self._absolute_strings or (
            path.startswith(self._absolute_strings)
            and self._mentions.names.isdisjoint(_USES_WORKING_FOLDER)
        ):
            return [path]
        options = [path] + [
            os.path.normpath(os.path.join(self._new[name], os.path.relpath(path, self._old[name])))
            for name in ("working", "script")
            if name in self._old and name in self._new
        ]
        return list(dict.fromkeys(filter(os.path.exists, options))) or [path]

    @functools.cached_property
    def _absolute_strings(self) -> tuple[str, ...]:
        """The starts of paths that this run holds, or names in the environment."""
        literals = self._mentions.literals
        texts = [*self._mentions.held, *literals, *(os.environ.get(t, "") for t in literals)]
        texts += map(os.path.expanduser, [text for text in texts if text.startswith("~")])
        if "home" in self._mentions.names:
            texts.append(os.path.expanduser("~"))
        return tuple(
            os.path.dirname(text) if text.endswith(".py") else text
            for text in texts
            if len(text) > 1 and os.path.isabs(text)
        )
