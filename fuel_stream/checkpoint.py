"""Where a chain of streams stands, and how to get there again.

A *cursor* is the JSON form of one iterator's place, with its upstream's cursor inside. A stage
that declares `_seeks` is put straight there; any other is replayed from its first epoch.
"""

import copy
import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from fuel_stream.randomness import get_states, set_states

if TYPE_CHECKING:
    from fuel_stream.iterator import DataIterator
    from fuel_stream.streams import AbstractDataStream

logger = logging.getLogger(__name__)

Cursor: TypeAlias = dict[str, Any]

_STATE_VERSION = 1
_origin_order = itertools.count()


@dataclass(slots=True)
class Progress:
    """How far one epoch has come. The iterator and its stream share it."""

    epoch: int = 0
    position: int = 0
    ended: bool = False
    scheme_state: Any = None
    # Earlier epochs, as runs of [items delivered, whether it ended, number of such epochs].
    history: tuple[Any, ...] = ()

    def copy(self) -> "Progress":
        return replace(self)

    def next_history(self) -> tuple[Any, ...]:
        if self.history and self.history[-1][:2] == [self.position, self.ended]:
            return (*self.history[:-1], [self.position, self.ended, self.history[-1][2] + 1])
        return (*self.history, [self.position, self.ended, 1])


@dataclass
class Origin:
    """The random state of a stage before its first epoch."""

    order: int
    generators: list[Any]
    generator_states: list[Any]
    scheme_state: Any


def begin_epoch(stream: "AbstractDataStream") -> Progress:
    """Note that an epoch starts, before its scheme draws anything."""
    last = stream._progress
    if last is None:
        stream._origin = _present_origin(stream)
        stream._progress = Progress(scheme_state=stream._origin.scheme_state)
    else:
        history = last.next_history()
        stream._progress = Progress(last.epoch + 1, 0, False, _scheme_state(stream), history)
    return stream._progress


def _scheme_state(stream: "AbstractDataStream") -> Any:
    scheme: Any = stream.iteration_scheme
    return scheme._get_state() if hasattr(scheme, "_get_state") else None


def _present_origin(stream: "AbstractDataStream") -> Origin:
    generators = stream._generators()
    return Origin(next(_origin_order), generators, get_states(generators), _scheme_state(stream))


def progress_of(stream: "AbstractDataStream") -> Progress:
    if stream._progress is None:
        raise ValueError(f"{stream._name} has no epoch under way: call get_epoch_iterator() first.")
    return stream._progress


def _origin_of(stream: "AbstractDataStream") -> Origin:
    assert stream._origin is not None
    return stream._origin


def stages(stream: "AbstractDataStream") -> list["AbstractDataStream"]:
    """List a chain's streams once each, every one after those that it reads from."""
    found = {id(stage): stage for upstream in stream._upstreams() for stage in stages(upstream)}
    return [*found.values(), stream]


def rewind(stream: "AbstractDataStream") -> None:
    """Make the chain's next epoch its first, as far as its stages allow."""
    begun = [stage for stage in stages(stream) if stage._progress is not None]
    if not begun:
        return
    stream.reset()
    # Stages may share a generator, whose earliest state must be the one that stays.
    for stage in sorted(begun, key=lambda stage: _origin_of(stage).order, reverse=True):
        origin = _origin_of(stage)
        set_states(origin.generators, origin.generator_states)
        if stage.iteration_scheme is not None and origin.scheme_state is not None:
            stage.iteration_scheme._set_state(origin.scheme_state)
        stage._progress = None


def check_unspent(stream: "AbstractDataStream") -> None:
    """Refuse a rewound chain whose first items are gone for good."""
    for stage in stages(stream):
        if stage._is_spent:
            raise ValueError(
                f"{stage._name} reads a one-shot iterator that has already been read from, so its "
                "first items are gone. Build the dataset again from a fresh iterator."
            )


def tell(iterator: "DataIterator") -> Cursor:
    """Give the cursor of the item that `iterator` will deliver next."""
    stream, progress = iterator.data_stream, iterator._progress
    if stream._is_transparent:
        cursor: Cursor = stream._tell()
        return cursor
    cursor = {"epoch": progress.epoch, "position": progress.position, "ended": progress.ended}
    scheme_seeks = getattr(stream.iteration_scheme, "_seeks", stream.iteration_scheme is None)
    if not (stream._seeks and scheme_seeks):
        cursor["history"] = list(progress.history)
    if not stream._seeks:
        return cursor
    if stream.iteration_scheme is not None and scheme_seeks:
        requests: Any = iterator.request_iterator
        cursor["scheme"] = progress.scheme_state
        cursor["requests"] = requests.tell() if hasattr(requests, "tell") else None
    if generators := _origin_of(stream).generators:
        cursor["generators"] = get_states(generators)
    cursor["stage"] = stream._tell()
    return cursor


def advanced(cursor: Cursor, items: int) -> Cursor:
    """Give a cursor `items` further on, which is reached by reading and discarding them."""
    return {**cursor, "skip": cursor.get("skip", 0) + items} if items else cursor


def seek(iterator: "DataIterator", cursor: Cursor) -> None:
    """Move `iterator`, and every iterator upstream of it, to `cursor`."""
    stream, skip = iterator.data_stream, cursor.get("skip", 0)
    if stream._is_transparent:
        _set_progress(iterator, {**cursor, "position": cursor["position"] + skip})
        stream._seek(cursor)
        return
    if "stage" in cursor:
        if stream.iteration_scheme is not None:
            iterator.request_iterator = _seek_requests(iterator, cursor)
        _set_progress(iterator, cursor)
        stream._seek(cursor["stage"])
        set_states(_origin_of(stream).generators, cursor.get("generators", ()))
    else:
        _replay(iterator, cursor)
    _discard(iterator, skip)


def _set_progress(iterator: "DataIterator", cursor: Cursor) -> None:
    iterator._progress = iterator.data_stream._progress = Progress(
        cursor["epoch"],
        cursor["position"],
        cursor["ended"],
        cursor.get("scheme"),
        tuple(cursor.get("history", ())),
    )


def _earlier_epochs(cursor: Cursor) -> list[tuple[int, bool]]:
    return [(count, ended) for count, ended, times in cursor["history"] for _ in range(times)]


def _discard(items: Iterator[Any], count: int, ended: bool = False) -> None:
    found = sum(1 for _ in itertools.islice(items, count + ended))
    if found != count:
        raise ValueError(
            f"The state was taken after {count} items, but the stream now has "
            f"{'more' if found > count else f'only {found}'}: its data has changed."
        )


def _seek_requests(iterator: "DataIterator", cursor: Cursor) -> Iterator[Any]:
    stream = iterator.data_stream
    scheme: Any = stream.iteration_scheme
    requests: Any = iterator.request_iterator
    if "scheme" in cursor:
        scheme._set_state(cursor["scheme"])
        requests = scheme.get_request_iterator()
    else:
        if iterator._progress.epoch or iterator._progress.position:
            if (start := _origin_of(stream).scheme_state) is not None:
                scheme._set_state(start)
            requests = scheme.get_request_iterator()
        for count, ended in _earlier_epochs(cursor):
            for _ in itertools.islice(requests, count + ended):
                pass
            requests = scheme.get_request_iterator()
    if cursor.get("requests") is not None:
        requests.seek(cursor["requests"])
    else:
        _discard(requests, cursor["position"])
    result: Iterator[Any] = requests
    return result


def _replay(iterator: "DataIterator", cursor: Cursor) -> None:
    stream = iterator.data_stream
    earlier = [] if stream._epochs_are_alike else _earlier_epochs(cursor)
    if items := cursor["position"] + sum(count for count, _ in earlier):
        logger.warning(
            "%s cannot seek: replaying and discarding %d items to restore it.", stream._name, items
        )
        stream._explain_state("seeking")
    current = iterator
    if any(s._progress and (s._progress.epoch or s._progress.position) for s in stages(stream)):
        rewind(stream)
        check_unspent(stream)
        current = stream._start_epoch()
    for count, ended in earlier:
        _discard(current, count, ended)
        current = stream._start_epoch()
    _discard(current, cursor["position"], cursor["ended"])
    iterator.request_iterator = current.request_iterator
    _set_progress(iterator, cursor)


def _signature(stream: "AbstractDataStream") -> list[list[str]]:
    """Identify a chain by its stages, their arguments and their seeds: [name, digest] each."""
    from fuel_stream.fingerprint import describe

    signature = []
    for stage in stages(stream):
        if stage._is_transparent:
            continue
        if stage._digest is None:
            origin = stage._origin or _present_origin(stage)
            seeds = [origin.generator_states, origin.scheme_state]
            facts = json.dumps([describe(stage, deep=False).facts, seeds], sort_keys=True)
            stage._digest = hashlib.sha256(facts.encode()).hexdigest()[:16]
        signature.append([stage._name, stage._digest])
    return signature


def state_of(iterator: "DataIterator") -> dict[str, Any]:
    return {
        "version": _STATE_VERSION,
        "pipeline": _signature(iterator.data_stream),
        "cursor": copy.deepcopy(tell(iterator)),
    }


def restore(iterator: "DataIterator", state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping) or not {"version", "pipeline", "cursor"} <= set(state):
        raise ValueError("load_state_dict needs what an epoch iterator's state_dict() returned.")
    if state["version"] != _STATE_VERSION:
        raise ValueError("The state comes from a newer fuel_stream: upgrade to load it.")
    theirs, ours = state["pipeline"], _signature(iterator.data_stream)
    their_names, our_names = [name for name, _ in theirs], [name for name, _ in ours]
    if their_names != our_names:
        raise ValueError(
            f"The state comes from another pipeline, {' > '.join(their_names)}; this one is "
            f"{' > '.join(our_names)}. Build the stream as it was when the state was taken."
        )
    for (name, their_digest), (_, our_digest) in zip(theirs, ours, strict=True):
        if their_digest != our_digest:
            raise ValueError(
                f"The state comes from another pipeline: {name} had another seed, or other "
                "arguments or data. Build the stream as it was when the state was taken."
            )
    seek(iterator, copy.deepcopy(state["cursor"]))
