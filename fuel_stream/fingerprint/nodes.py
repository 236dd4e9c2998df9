"""The description of one value: a short text that covers all of it, and notes for people."""

from collections.abc import Generator, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

_LONGEST_TEXT = 72
DIGEST_MARK = "#"


class Note(NamedTuple):
    """Something found inside a value, which travels up to the description of the whole.

    A ``fact`` names a part that may change, and an ``unknown`` one that cannot be described.
    """

    kind: Literal["fact", "unknown"]
    subject: str
    detail: str = ""


class Node(NamedTuple):
    """A described value. The text changes with anything but the files that it declares."""

    text: str
    notes: frozenset[Note] = frozenset()
    files: tuple[tuple[str, ...], ...] = ()  # Each list of declared files, in order.

    def noting(self, notes: Iterable[Note]) -> "Node":
        return self._replace(notes=self.notes.union(notes))


# A describer yields each part of its value and is sent that part's node, so nothing recurses.
Steps: TypeAlias = Generator[Any, Node, Node]


def digest(pieces: Iterable[Any]) -> str:
    """Hash a run of strings or buffers."""
    import xxhash

    state = xxhash.xxh3_128()
    for piece in pieces:
        state.update(piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece)
    return DIGEST_MARK + state.hexdigest()


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else digest([text])


def concealed(node: Node) -> Node:
    """Hide any string in a node's text: it may be a password, and descriptions are stored."""
    return node._replace(text=digest([node.text])) if {"'", '"'} & set(node.text) else node


def combine(name: str, parts: Iterable[Node], brackets: str = "()") -> Node:
    """Describe a whole by its name and its parts, in order."""
    parts = list(parts)
    text = f"{name}{brackets[0]}{', '.join([part.text for part in parts])}{brackets[1]}"
    distinct = {part.notes for part in parts}
    notes = distinct.pop() if len(distinct) == 1 else frozenset().union(*distinct)
    return Node(shorten(text), notes, tuple([files for part in parts for files in part.files]))


def named(name: str, node: Node) -> Node:
    return node._replace(text=f"{name}={node.text}")


def unknown(what: str) -> Node:
    return Node("?", frozenset([Note("unknown", what)]))
