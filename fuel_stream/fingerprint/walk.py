"""The traversal: visits each object once, without recursion, and keeps what all parts share."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from fuel_stream.fingerprint.arrays import Indescribable
from fuel_stream.fingerprint.drift import Drift
from fuel_stream.fingerprint.generators import module_of_draw
from fuel_stream.fingerprint.hooks import NoPublicDescription
from fuel_stream.fingerprint.mentions import Mentions, may_be_path
from fuel_stream.fingerprint.moves import Move
from fuel_stream.fingerprint.nodes import Node, Note, Steps, unknown
from fuel_stream.fingerprint.origins import class_name, origin, version
from fuel_stream.fingerprint.usage import Usage

_DEEPEST = 20_000
# Code that uses one of these may read any attribute without naming it.
_REFLECTION = {"vars", "getattr", "attrgetter", "asdict", "astuple", "__dict__", "dumps", "repr"}
_DOCSTRING_READERS = {"__doc__", "getdoc", "render_doc"}

# The first two describe a value. A survey goes as far as a check for staleness, but looks only at
# code and variables. "files" is a survey that also finds all the declared files.
Purpose = Literal["staleness", "checkpoint", "survey", "files"]
# Whose variables are being visited. Nobody's are those that a model or a library keeps to itself.
Owner = Literal["user", "library", "nobody"]


class Reached(NamedTuple):
    """A variable, or with no `key` a value, that a survey came across."""

    holder: Any
    key: str | None
    label: str
    owner: Owner
    is_nested: bool  # Within a container.


class Walk:
    """The state of one description in the making."""

    def __init__(
        self,
        describer: Callable[["Walk", Any], Node | Steps],
        purpose: Purpose,
        drift: Drift | None = None,
        survey: "Walk | None" = None,
        move: Move | None = None,
    ) -> None:
        self.deep = purpose != "checkpoint"
        self.reads_content = purpose == "staleness"
        self.finds_files = purpose in ("staleness", "files")
        self.is_survey = purpose in ("survey", "files")
        self.move = move  # Paths are described as they were before it.
        # The names of the attributes that the code reached only adds to, and of those that it
        # reads: None if it may read any.
        self.tallies: frozenset[str] = frozenset()
        self.names: set[str] | None = None
        if survey is not None and not survey._read & _REFLECTION:
            self.tallies, self.names = frozenset(survey._tallied - survey._read), survey._read
        self.reads_docstrings = survey is not None and bool(survey._read & _DOCSTRING_READERS)
        self.mentions = Mentions()
        self.owner: Owner = "user"
        self.reached: dict[tuple[int, str | None], Reached] = {}
        self.in_data = False  # Within a container, whose items other stages may read.
        self.in_setup = False  # Within code that may run only once, such as a model's loader.
        self.place = ""  # The variable that is being described.
        self.generators: dict[object, tuple[str, object | None]] = {}
        self._describer, self._drift = describer, drift
        # Each value is held so that its id is not used again.
        self._done: dict[tuple[int, bool], tuple[object, Node]] = {}
        self._tallied: set[str] = set()
        self._read: set[str] = set()

    def run(self, steps: Steps) -> Node:
        """Drive a describer, and those of all the parts that it yields."""
        stack: list[tuple[Steps, object]] = [(steps, steps)]
        depths: dict[int, int] = {}
        node: Any = None
        while stack:
            steps, value = stack[-1]
            try:
                part = steps.send(node)
            except StopIteration as stop:
                node = stop.value
            except Exception as error:
                node = self._failure(value, error)
            else:
                found = self._begin(part, depths)
                if isinstance(found, Node):
                    node = found
                else:
                    depths[id(part)], node = len(depths), None
                    stack.append((found, part))
                continue
            stack.pop()
            depths.pop(id(value), None)
            self._done[id(value), self.in_data] = value, node
        assert isinstance(node, Node)
        return node

    def _begin(self, value: object, depths: dict[int, int]) -> Node | Steps:
        self.reach(value, None, self.place)
        if done := self._done.get((id(value), self.in_data)):
            return done[1]
        if id(value) in depths:
            return Node(f"<{len(depths) - depths[id(value)]} up>")
        if len(depths) >= _DEEPEST:
            return unknown(f"a value nested more than {_DEEPEST} deep")
        try:
            return self._describer(self, value)
        except Exception as error:
            return self._failure(value, error)

    @staticmethod
    def _failure(value: object, error: Exception) -> Node:
        if isinstance(error, Indescribable):
            return unknown(str(error))
        if isinstance(error, NoPublicDescription):
            return unknown(f"a {class_name(type(value))} object")
        return unknown(f"a {class_name(type(value))} object ({type(error).__name__} on inspection)")

    def variable(
        self, holder: object, name: str, value: object, place: str = ""
    ) -> Generator[Any, Node, Node | None]:
        """Describe the value of a variable or attribute; None if only a run put it there."""
        outer, self.place = self.place, place or name
        self.reach(holder, name, self.place)
        node = yield value
        self.place = outer
        return self._drift.settle(holder, name, value, node) if self._drift else node

    def hold(self, values: Iterable[object]) -> None:
        """Note the strings among some values, as they may be paths."""
        texts = [str(value) for value in values if issubclass(type(value), (str, PurePath))]
        held = dict.fromkeys(filter(may_be_path, texts))
        self.mentions.held |= held
        if self.owner == "library":
            self.mentions.held_by_libraries |= held

    def note_draw(self, name: str) -> None:
        """Note a draw that the code names. Whether one in a loader counts, only watching shows."""
        if self.in_setup and module_of_draw(name):
            self.mentions.may_draw = True
        else:
            self.generators[name] = name, None

    @contextmanager
    def setting_up(self, is_setup: bool) -> Iterator[None]:
        outer, self.in_setup = self.in_setup, self.in_setup or is_setup
        try:
            yield
        finally:
            self.in_setup = outer

    def reach(self, holder: object, key: str | None, label: str) -> None:
        if self.is_survey and self.owner != "nobody":
            found = Reached(holder, key, label, self.owner, self.in_data)
            self.reached.setdefault((id(holder), key), found)

    def reach_cached(self, value: object, label: str) -> None:
        """Note a container in a cache. It is not visited, as it is no part of a description."""
        if isinstance(value, dict | list | set | deque):
            with self.within(data=True):
                self.reach(value, None, label)

    @contextmanager
    def within(self, *, data: bool | None = None, owner: Owner | None = None) -> Iterator[None]:
        outer = self.in_data, self.owner
        self.in_data, self.owner = self.in_data if data is None else data, owner or self.owner
        try:
            yield
        finally:
            self.in_data, self.owner = outer

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """Leave no trace of what is visited, so that the order of visits cannot matter."""
        size = len(self._done)
        yield
        while len(self._done) > size:
            self._done.popitem()

    def library(self, module: object, name: str) -> Node:
        """Describe something that is not the user's: by name, and by version if installed."""
        kind, package = origin(module)
        if kind != "installed" or not self.reads_content:
            return Node(name)
        note = Note("fact", f"package {package}", version(package))
        return Node(f"{name}@{note.detail}", frozenset([note]))

    def observe(self, found: Usage, *, constructor: bool) -> None:
        """Take in how one of the user's functions treats attributes."""
        for use in found.attributes:
            if not use.tally:
                self._read.add(use.value)
            elif not constructor:
                self._tallied.add(use.value)
        self._read |= found.strings
        self._read |= (_REFLECTION | _DOCSTRING_READERS) & {load.value for load in found.loads}
        if not constructor:
            self.mentions.changed |= found.changed_names
            self.mentions.lent |= found.lent_names
        self.mentions.literals |= found.strings | found.strings_in_tuples
        self.mentions.names.update(use.value for use in found.attributes)
        self.mentions.names.update(load.value for load in found.loads if load.kind == "global")

    def may_read(self, name: object) -> bool:
        return self.names is None or name in self.names
