"""Descriptions as flat, readable facts, and what can be done with them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fuel_stream.fingerprint import drift, objects
from fuel_stream.fingerprint.files import file_facts
from fuel_stream.fingerprint.hooks import InputFile
from fuel_stream.fingerprint.mentions import Mentions
from fuel_stream.fingerprint.moves import Move
from fuel_stream.fingerprint.nodes import DIGEST_MARK, Node, Steps, combine, digest, shorten
from fuel_stream.fingerprint.origins import class_name
from fuel_stream.fingerprint.values import describe_value
from fuel_stream.fingerprint.walk import Walk

_DIGEST = re.compile(DIGEST_MARK + "[0-9a-f]{32}")
_MOST_PARTS = 100
_MOST_DETAILS = 200


@dataclass(frozen=True)
class Description:
    """What a value is made of, in terms that are the same in every process.

    Attributes
    ----------
    facts : dict of str to str
        Maps a readable label to a short repr or a digest.
    unknown : tuple of str
        A line for each part that cannot be described, and so may have changed.
    files : tuple of tuple of str
        Each list of `InputFile` that it holds.
    mentions : Mentions
        The strings, names and packages that were met.
    """

    facts: dict[str, str]
    unknown: tuple[str, ...] = ()
    files: tuple[tuple[str, ...], ...] = ()
    mentions: Mentions = field(default_factory=Mentions, compare=False, repr=False)


def describe(
    value: object,
    *,
    deep: bool = True,
    files: bool = True,
    move: Move | None = None,
    before: drift.Before | None = None,
) -> Description:
    """Describe a value, with the code, data and declared files that it reaches.

    Parameters
    ----------
    value : object
        Anything. The attributes of an instance, or the entries of a dict, become the labels.
    deep : bool
        If false, give only a cheap identity that does not change while a pipeline runs, nor
        when its data is copied to another machine.
    files : bool
        If false, the facts say nothing of the declared files, not even how many there are.
    move : Move
        Describe the paths that it holds as they were before this move.
    before : Before
        Takes note of each variable, which spares `running` a pass.
    """
    if deep:
        walk = _deep_walk(value, before or drift.Drift(), move)
    else:
        walk = Walk(describe_value, "checkpoint")
    parts: dict[str, Node] = {}
    whole = walk.run(_split(walk, value, parts))
    facts: dict[str, str] = {}
    unknown = []
    for label, node in (parts if 0 < len(parts) <= _MOST_PARTS else {"value": whole}).items():
        facts[label] = node.text
        prefix = "" if label == "value" else f"{label}: "
        details = defaultdict(list)
        for kind, subject, detail in sorted(node.notes):
            if kind == "fact":
                details[prefix + subject].append(detail)
            elif deep:
                unknown.append(f"{prefix}{detail} is {subject}" if detail else prefix + subject)
        # The text of the node covers them all; they only help to name a change.
        if len(details) <= _MOST_DETAILS:
            facts.update({key: shorten(" and ".join(texts)) for key, texts in details.items()})
    if files:
        facts |= file_facts(whole.files)
    return Description(facts, tuple(unknown), whole.files, walk.mentions)


def present_node(value: object) -> Node:
    """Describe a value as it is now, also if a save has changed it. Its files are not read."""
    walk = _deep_walk(value, None)
    return walk.run(_split(walk, value, {}))


def present_digest(value: object) -> str:
    node = present_node(value)
    return digest([node.text, repr(node.files)])


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Say what changed between two sets of facts; the list is empty only if they are equal."""
    changed = [label for label in {**old, **new} if old.get(label) != new.get(label)]
    lines = []
    for label in changed:
        before, after = old.get(label), new.get(label)
        if before is None:
            lines.append(f"{label} was added" + _shown(" as {}", new[label]))
        elif after is None:
            lines.append(f"{label} was removed")
        elif values := _shown(" from {} to {}", before, after):
            lines.append(f"{label} changed{values}")
        elif not any(_is_detail(other, label) for other in changed):
            lines.append(f"{label} changed")
    return lines


@contextmanager
def running(values: Iterable[object], before: drift.Before | None = None) -> Iterator[None]:
    """Keep what happens to `values` within the block from looking like an edit.

    Counters, caches and random generators change as a pipeline runs. For as long as one stays as
    the block left it, this process describes it as it was before, even if the block failed.

    Parameters
    ----------
    values : iterable
        The values that are given to `describe`.
    before : Before
        What `describe` has noted of them all, if it has.
    """
    values = list(values)

    def visit(memory: drift.Drift) -> None:
        for value in values:
            walk = _deep_walk(value, memory)
            walk.run(_split(walk, value, {}))

    if before is None:
        visit(before := drift.Before())
    try:
        yield
    finally:
        visit(drift.After(before))


def survey(*values: object) -> Walk:
    """Find the code, variables and random generators that some values reach. No data is read.

    The walk's `generators` pair a readable name with a captured generator, or with None for a
    global generator or fresh entropy. One that is made from a seed, or is passed in, is not listed.
    """
    # Which attributes are tallies is known only once all the code has been seen.
    first = _visited(Walk(describe_value, "survey"), values)
    second = Walk(describe_value, "survey", survey=first)
    if second.tallies:
        return _visited(second, values)
    first.names = second.names
    return first


def describe_files(value: object) -> Description:
    """Find the files that a value declares, without describing its code or its data in memory."""
    walk = Walk(describe_value, "files")
    return Description({}, (), walk.run(_split(walk, value, {})).files, walk.mentions)


def _visited(walk: Walk, values: Iterable[object]) -> Walk:
    for value in values:
        walk.run(_split(walk, value, {}))
    return walk


def _deep_walk(value: object, memory: drift.Drift | None, move: Move | None = None) -> Walk:
    first = _visited(Walk(describe_value, "survey"), [value])
    return Walk(describe_value, "staleness", memory, first, move)


def _split(walk: Walk, value: Any, parts: dict[str, Node]) -> Steps:
    """Describe a value, and put its main parts, if it has any, in `parts`."""
    found: dict[str, Node] = {}
    if type(value) is dict and len(value) < _MOST_PARTS and {*map(type, value)} == {str}:
        for key, item in value.items():
            if node := (yield from walk.variable(value, key, item)):
                found[key] = node
        own = {"(keys)": Node(shorten(repr(list(found))))}
    elif objects.has_attributes_only(value) and type(value) is not InputFile:
        own = {"class": (yield type(value))}
        found = yield from objects.describe_attributes(walk, value)
    else:
        return (yield from walk.variable(value, "", value, "the callable")) or Node("")
    parts.update({**own, **{str(label): node for label, node in found.items()}})
    return combine(class_name(type(value)), [Node(repr(list(parts))), *parts.values()])


def _shown(template: str, *texts: str) -> str:
    """Fill in a phrase, unless digests would make it unreadable."""
    return "" if any(_DIGEST.search(text) for text in texts) else template.format(*texts)


def _is_detail(label: str, of: str) -> bool:
    if of == "value":
        return label.startswith(("function ", "constant ", "argument ", "package ", "docstring "))
    return label.startswith(f"{of}: ")
