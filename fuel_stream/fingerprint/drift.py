"""What running a pipeline changed in this process, so that it is not taken for an edit.

A value is put back to its earlier description only while it is the very object (or lies in the
very variable) that the run changed, and is exactly as the run left it.
"""

import weakref
from collections.abc import Callable
from typing import NamedTuple

from fuel_stream.fingerprint.nodes import Node, digest

_MOST_KEPT_ALIVE = 1024


class _Change(NamedTuple):
    anchor: Callable[[], object]  # An id is used again once its object is gone.
    after: str
    before: Node | None


_changes: dict[tuple[int, str], _Change] = {}
_kept_alive: dict[tuple[int, str], None] = {}


class Drift:
    """Undoes, in descriptions, the changes that earlier runs made."""

    def settle(self, holder: object, name: str, value: object, node: Node) -> Node | None:
        """Give the node that a variable had before any run; None if it did not exist."""
        for anchor, key in ((holder, name), (value, "")):
            change = _changes.get((id(anchor), key))
            if change and change.anchor() is anchor and change.after == _identity(node):
                return change.before
        return node


class Before(Drift):
    """Notes every variable as a run starts."""

    def __init__(self) -> None:
        self.variables: dict[tuple[int, str], tuple[object, Node | None]] = {}
        self.holders: dict[int, object] = {}

    def settle(self, holder: object, name: str, value: object, node: Node) -> Node | None:
        settled = super().settle(holder, name, value, node)
        self.holders[id(holder)] = holder
        self.variables.setdefault((id(holder), name), (value, settled))
        return settled


class After(Drift):
    """Remembers the variables that differ as the run ends."""

    def __init__(self, before: Before) -> None:
        self._before = before

    def settle(self, holder: object, name: str, value: object, node: Node) -> Node | None:
        if id(holder) not in self._before.holders:
            return super().settle(holder, name, value, node)
        old_value, old = self._before.variables.get((id(holder), name), (None, None))
        if old is None or old.text != node.text:
            if old is not None and old_value is value:
                _remember(value, "", node, old)
            else:
                _remember(holder, name, node, old)
            return old
        return node


def _remember(anchor: object, name: str, after: Node, before: Node | None) -> None:
    key = id(anchor), name
    reference: Callable[[], object]
    try:
        reference = weakref.ref(anchor, lambda _: _changes.pop(key, None))
    except TypeError:  # Lists, dicts and closure cells take no weak reference.
        reference = lambda: anchor  # noqa: E731
        _kept_alive[key] = None
        if len(_kept_alive) > _MOST_KEPT_ALIVE:
            oldest = next(iter(_kept_alive))
            del _kept_alive[oldest]
            _changes.pop(oldest, None)
    _changes[key] = _Change(reference, _identity(after), before)


def _identity(node: Node) -> str:
    return digest([node.text, repr(node.files)])
