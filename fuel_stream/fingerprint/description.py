"""Descriptions as flat, readable facts, and what can be done with them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fuel_stream.fingerprint import drift, files, objects
from fuel_stream.fingerprint.hooks import InputFile
from fuel_stream.fingerprint.nodes import DIGEST_MARK, Node, Steps, combine, shorten
from fuel_stream.fingerprint.origins import class_name
from fuel_stream.fingerprint.values import describe_value
from fuel_stream.fingerprint.walk import Purpose, Walk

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
    """

    facts: dict[str, str]
    unknown: tuple[str, ...] = ()


def describe(value: object, *, deep: bool = True) -> Description:
    """Describe a value, with the code, data and files that it reaches.

    Parameters
    ----------
    value : object
        Anything. The attributes of an instance, or the entries of a dict, become the labels.
    deep : bool
        If false, give only a cheap identity that does not change while a pipeline runs, nor
        when its data is copied to another machine.
    """
    parts = _parts(value, "staleness", drift.Drift()) if deep else _parts(value, "checkpoint")
    facts: dict[str, str] = {}
    unknown = []
    for label, node in parts.items():
        facts[label] = node.text
        prefix = "" if label == "value" else f"{label}: "
        details = defaultdict(list)
        for kind, subject, detail in sorted(n for n in node.notes if n.kind in ("fact", "unknown")):
            if kind == "fact":
                details[prefix + subject].append(detail)
            elif deep:
                unknown.append(f"{prefix}{detail} is {subject}" if detail else prefix + subject)
        # The text of the node covers them all; they only help to name a change.
        if len(details) <= _MOST_DETAILS:
            facts.update({key: shorten(" and ".join(texts)) for key, texts in details.items()})
    inputs, mentioned = _paths(parts.values())
    stamps = {path: stamp for path in mentioned if (stamp := drift.settled_stamp(path))}
    stamps.update({path: files.stamp(path) for path in inputs})
    return Description({**facts, **files.file_facts(stamps)}, tuple(unknown))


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
def running(values: Iterable[object]) -> Iterator[None]:
    """Keep what happens to `values` within the block from looking like an edit.

    Counters, caches and random generators change as a pipeline runs. For as long as one stays as
    the block left it, this process describes it as it was before, even if the block failed.

    Parameters
    ----------
    values : iterable
        The values that are given to `describe`.
    """
    values = list(values)

    def mentioned(memory: drift.Drift) -> set[str]:
        return set().union(*(_paths(_parts(v, "staleness", memory).values())[1] for v in values))

    before = drift.Before()
    stamps = {path: drift.settled_stamp(path) for path in mentioned(before)}
    try:
        yield
    finally:
        drift.remember_files(stamps, mentioned(drift.After(before)))


def reached_generators(function: Callable[..., Any]) -> list[tuple[str, object | None]]:
    """List the random generators that a callable draws from.

    Returns
    -------
    list of (str, object or None)
        A readable name with the captured generator, or with None for a global generator or fresh
        entropy. One that is made from a seed inside the function, or passed to it, is not listed.
    """
    walk = Walk(describe_value, "survey")
    walk.run(_split(walk, function, {}))
    return list(walk.generators.values())


def _parts(value: object, purpose: Purpose, memory: drift.Drift | None = None) -> dict[str, Node]:
    parts: dict[str, Node] = {}
    tallies: frozenset[str] = frozenset()
    if purpose == "staleness":
        # Which attributes are never read is known only once all the code has been seen.
        survey = Walk(describe_value, "survey")
        survey.run(_split(survey, value, {}))
        tallies = survey.found_tallies()
    walk = Walk(describe_value, purpose, memory, tallies)
    whole = walk.run(_split(walk, value, parts))
    return parts if 0 < len(parts) <= _MOST_PARTS else {"value": whole}


def _split(walk: Walk, value: Any, parts: dict[str, Node]) -> Steps:
    """Describe a value, and put its main parts, if it has any, in `parts`."""
    found: dict[str, Node] = {}
    if type(value) is dict and len(value) < _MOST_PARTS and {*map(type, value)} == {str}:
        for key, item in value.items():
            if node := (yield from walk.variable(value, key, item)):
                found[key] = node
        own = {"(keys)": Node(shorten(repr(list(found))))}
    elif objects.has_attributes_only(value) and type(value) is not InputFile:
        own = {"class": (yield type(value)).noting(objects.method_notes(walk, value))}
        found = yield from objects.describe_attributes(walk, value)
    else:
        return (yield from walk.variable(value, "", value, "the callable")) or Node("")
    parts.update({**own, **{str(label): node for label, node in found.items()}})
    return combine(class_name(type(value)), [Node(repr(list(parts))), *parts.values()])


def _paths(nodes: Iterable[Node]) -> tuple[set[str], set[str]]:
    """Give the files that are surely inputs, and those that are unless a run changes them."""
    paths = defaultdict(set)
    for node in nodes:
        for note in node.notes:
            paths[note.kind].add(note.subject)
    inputs = paths["input"] | (paths["read"] - paths["output"])
    return inputs, ((paths["mention"] - paths["output"]) | paths["read"]) - inputs


def _shown(template: str, *texts: str) -> str:
    """Fill in a phrase, unless digests would make it unreadable."""
    return "" if any(_DIGEST.search(text) for text in texts) else template.format(*texts)


def _is_detail(label: str, of: str) -> bool:
    if of == "value":
        return label.startswith(("function ", "constant ", "argument ", "package "))
    return label.startswith(f"{of}: ")
