"""The traversal: visits each object once, without recursion, and keeps what all parts share."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from fuel_stream.fingerprint.arrays import Indescribable
from fuel_stream.fingerprint.drift import Drift
from fuel_stream.fingerprint.mentions import Mentions
from fuel_stream.fingerprint.moves import Move
from fuel_stream.fingerprint.nodes import Node, Note, Steps, unknown
from fuel_stream.fingerprint.origins import class_name, origin, version
from fuel_stream.fingerprint.usage import Usage

_DEEPEST = 20_000
# Code that uses one of these may read any attribute without naming it.
_REFLECTION = {"vars", "getattr", "attrgetter", "asdict", "astuple", "__dict__", "dumps", "repr"}

# A survey goes as far as a check for staleness, but looks at code only, not at data or files.
# "release" is a check for staleness in the manner of release 0.1, for the stores that it saved.
Purpose = Literal["staleness", "release", "checkpoint", "survey"]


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
        self.reads_content = purpose in ("staleness", "release")
        self.as_released = purpose in ("release", "checkpoint")
        self.move = move  # Paths are described as they were before it.
        # The names of the attributes that the code reached only adds to, and of those that it
        # reads: None if it may read any.
        self.tallies: frozenset[str] = frozenset()
        self.names: set[str] | None = None
        if survey is not None and not survey._read & _REFLECTION:
            self.tallies, self.names = frozenset(survey._tallied - survey._read), survey._read
        self.mentions = Mentions()
        self.in_data = False  # Within a container, whose items other stages may read.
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
        return unknown(f"a {class_name(type(value))} object ({type(error).__name__} on inspection)")

    def variable(
        self, holder: object, name: str, value: object, place: str = ""
    ) -> Generator[Any, Node, Node | None]:
        """Describe the value of a variable or attribute; None if only a run put it there."""
        outer, self.place = self.place, place or name
        node = yield value
        self.place = outer
        return self._drift.settle(holder, name, value, node) if self._drift else node

    @contextmanager
    def within(self, *, data: bool) -> Iterator[None]:
        outer, self.in_data = self.in_data, data
        try:
            yield
        finally:
            self.in_data = outer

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
        self.mentions.packages.add((kind, package))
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
        self._read |= found.strings | _REFLECTION.intersection(load.value for load in found.loads)
        self.mentions.literals |= found.strings | found.strings_in_tuples
        self.mentions.names.update(use.value for use in found.attributes)
        self.mentions.names.update(load.value for load in found.loads if load.kind == "global")

    def may_read(self, name: object) -> bool:
        return self.names is None or name in self.names
