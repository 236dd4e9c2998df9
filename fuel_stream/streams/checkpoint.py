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
from typing import TYPE_CHECKING, Any, TypeAlias

from fuel_stream.core.randomness import get_states, set_states
from fuel_stream.streams.epochs import (
    Progress,
    check_unspent,
    origin_of,
    present_origin,
    rewind,
    root_epochs,
    scheme_seeks,
    stages,
)
from fuel_stream.streams.ranks import check_ranks, ranks_state

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream
    from fuel_stream.streams.iterator import DataIterator

logger = logging.getLogger(__name__)

Cursor: TypeAlias = dict[str, Any]

_STATE_VERSION = 1


def tell(iterator: "DataIterator") -> Cursor:
    """Give the cursor of the item that `iterator` will deliver next."""
    stream, progress = iterator.data_stream, iterator._epoch_progress
    if stream._is_transparent:
        cursor: Cursor = stream.get_stage_state()
        return cursor
    cursor = {"epoch": progress.epoch, "position": progress.position, "ended": progress.ended}
    origin = origin_of(stream)
    if origin.is_tangled or not stream._seeks:
        roots = [origin.root_epochs, root_epochs(stream)]
        return {**cursor, "history": list(progress.history), "roots": roots}
    if not scheme_seeks(stream):
        cursor["history"] = list(progress.history)
    elif stream.iteration_scheme is not None:
        requests: Any = iterator.request_iterator
        cursor["scheme"] = progress.scheme_state
        cursor["requests"] = requests.tell() if hasattr(requests, "tell") else None
    if origin.generators:
        cursor["generators"] = get_states(origin.generators)
    cursor["stage"] = stream.get_stage_state()
    return cursor


def advanced(cursor: Cursor, items: int) -> Cursor:
    """Give a cursor `items` further on, which is reached by reading and discarding them."""
    return {**cursor, "skip": cursor.get("skip", 0) + items} if items else cursor


def seek(iterator: "DataIterator", cursor: Cursor) -> None:
    """Move `iterator`, and every iterator upstream of it, to `cursor`."""
    stream, skip = iterator.data_stream, cursor.get("skip", 0)
    if stream._is_transparent:
        _set_progress(iterator, {**cursor, "position": cursor["position"] + skip})
        stream.set_stage_state(cursor)
        return
    if "stage" in cursor:
        if stream.iteration_scheme is not None:
            iterator.request_iterator = _seek_requests(iterator, cursor)
        _set_progress(iterator, cursor)
        stream.set_stage_state(cursor["stage"])
        set_states(origin_of(stream).generators, cursor.get("generators", ()))
    else:
        _replay(iterator, cursor)
    _discard(iterator, skip)


def _set_progress(iterator: "DataIterator", cursor: Cursor) -> None:
    iterator._unmet, iterator._failed_at = (), None
    iterator._epoch_progress = iterator.data_stream._epoch_progress = Progress(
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


def _has_run(iterator: "DataIterator") -> bool:
    progress = iterator.data_stream._epoch_progress
    return progress is not iterator._epoch_progress or bool(progress.epoch or progress.is_used)


def _seek_requests(iterator: "DataIterator", cursor: Cursor) -> Iterator[Any]:
    stream = iterator.data_stream
    scheme: Any = stream.iteration_scheme
    requests: Any = iterator.request_iterator
    if "scheme" in cursor:
        scheme.set_epoch_state(cursor["scheme"])
        requests = scheme.get_request_iterator()
    else:
        if _has_run(iterator):
            if (start := origin_of(stream).scheme_state) is not None:
                scheme.set_epoch_state(start)
            requests = scheme.get_request_iterator()
        for count, ended in _earlier_epochs(cursor):
            for _ in itertools.islice(requests, count + ended):
                pass
            requests = scheme.get_request_iterator()
    if cursor.get("requests") is not None:
        requests.seek(cursor["requests"])
    else:
        _discard(requests, cursor["position"])
        if cursor["ended"]:
            # The request that found the end may have moved the scheme on, but only that one.
            next(requests, None)
            requests = iter(())
    result: Iterator[Any] = requests
    return result


def _replay(iterator: "DataIterator", cursor: Cursor) -> None:
    stream = iterator.data_stream
    earlier = [] if stream._epochs_are_alike else _earlier_epochs(cursor)
    if items := cursor["position"] + sum(count for count, _ in earlier):
        logger.warning(
            "%s cannot seek: replaying and discarding %d items to restore it.",
            stream.stage_name,
            items,
        )
        stream._explain_state("seeking")
    current, (first_roots, roots) = iterator, cursor["roots"]
    if _has_run(iterator) or _differ(first_roots, origin_of(stream).root_epochs):
        rewind(stream)
        check_unspent(stream)
        current = stream._start_epoch()
    for count, ended in earlier:
        _discard(current, count, ended)
        current = stream._start_epoch()
    _discard(current, cursor["position"], cursor["ended"])
    iterator.request_iterator, unmet = current.request_iterator, current._unmet
    _set_progress(iterator, cursor)
    iterator._unmet = unmet
    if _differ(roots, root_epochs(stream)):
        logger.warning(
            "What %s reads had also been read from elsewhere when the state was taken. A replay "
            "cannot repeat that, so any shuffling or random draws now differ from that run's.",
            stream.stage_name,
        )


def _differ(epochs: list[int | None], others: list[int | None]) -> bool:
    return any(a != b for a, b in zip(epochs, others, strict=False) if None not in (a, b))


def _signature(stream: "AbstractDataStream") -> list[list[str]]:
    """Identify a chain by its stages, their arguments and their seeds: [name, digest] each."""
    from fuel_stream.fingerprint import describe

    signature = []
    for stage in stages(stream):
        if stage._is_transparent:
            continue
        if stage._stage_digest is None:
            origin = stage._epoch_origin or present_origin(stage)
            seeds = [origin.generator_states, origin.scheme_state]
            facts = json.dumps([describe(stage, deep=False).facts, seeds], sort_keys=True)
            stage._stage_digest = hashlib.sha256(facts.encode()).hexdigest()[:16]
        signature.append([stage.stage_name, stage._stage_digest])
    return signature


def state_of(iterator: "DataIterator") -> dict[str, Any]:
    stream = iterator.data_stream
    # Only a stream that reads by index can have several epochs under way.
    if stream._epoch_progress is not iterator._epoch_progress and (
        stream.stage_inputs() or not stream._seeks
    ):
        raise ValueError(
            f"{stream.stage_name} has been started again since this iterator was made, so the "
            "iterator's place is lost. Take the state first, or build a second stream."
        )
    if iterator._failed_at == iterator._epoch_progress.position:
        logger.warning(
            "This state is taken after reading item %d failed or was interrupted, so restoring "
            "it may skip that item. Take states between items to lose none.",
            iterator._failed_at,
        )
    return {
        "version": _STATE_VERSION,
        "pipeline": _signature(iterator.data_stream),
        **ranks_state(stream),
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
    check_ranks(iterator.data_stream, state)
    if _has_run(iterator):
        _warn_of_memory(iterator.data_stream)
    seek(iterator, copy.deepcopy(state["cursor"]))


def _warn_of_memory(stream: "AbstractDataStream") -> None:
    names = [
        stage.stage_name
        for stage in stages(stream)
        if not (stage._seeks or stage._is_transparent or stage._epochs_are_alike)
        or not scheme_seeks(stage)
    ]
    if names:
        logger.warning(
            "The stream has already run, and only random generators can be put back in %s. If "
            "anything else is remembered between epochs, load the state into a newly built stream.",
            ", ".join(names),
        )
