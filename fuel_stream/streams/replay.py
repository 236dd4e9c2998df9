"""Reaching a cursor by running forward, for the stages and schemes that cannot seek."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from fuel_stream.core.failures import place_of
from fuel_stream.schemes import declared
from fuel_stream.streams import epochs
from fuel_stream.streams.checkpoint import Cursor, logger
from fuel_stream.streams.placement import warn_of_outside_generators
from fuel_stream.streams.stage import Kind, Stage, stages


def discard(items: Iterator[Any], count: int) -> None:
    """Pass over so many items, which must be there."""
    _check_count(sum(1 for _ in itertools.islice(items, count)), count)


def _run_to(iterator: Any, position: int, ended: bool, errors: int) -> int:
    """Read an epoch up to a position, past up to `errors` errors. Return how many more may come."""
    # An example that `SkipErrors` drops takes a position too, so the items cannot be counted.
    while iterator.position < position + ended:
        try:
            next(iterator)
        except StopIteration:
            break
        except Exception as error:
            if not (errors and (place := place_of(error)) and place.uses_item):
                raise
            errors -= 1
    _check_count(iterator.position, position)
    return errors


def _check_count(found: int, count: int) -> None:
    if found != count:
        raise ValueError(
            f"The state was taken after {count} items, but the stream now has "
            f"{'more' if found > count else f'only {found}'}: its data has changed."
        )


def _earlier_epochs(cursor: Cursor) -> list[tuple[int, bool]]:
    return [(count, ended) for count, ended, times in cursor["history"] for _ in range(times)]


def requests_at(stream: Stage, requests: Any, cursor: Cursor, has_run: bool) -> Iterator[Any]:
    """Give a stream's requests from a cursor on."""
    scheme: Any = stream.iteration_scheme
    if "scheme" in cursor:
        scheme.set_epoch_state(cursor["scheme"])
        requests = scheme.get_request_iterator()
    else:
        if has_run:
            declared(scheme).set_epoch_state(epochs.first_epoch_of(stream).scheme_state)
            requests = scheme.get_request_iterator()
        for count, ended in _earlier_epochs(cursor):
            for _ in itertools.islice(requests, count + ended):
                pass
            requests = scheme.get_request_iterator()
    if cursor.get("requests") is not None:
        requests.seek(cursor["requests"])
    else:
        discard(requests, cursor["position"])
        if cursor["ended"]:
            # The request that found the end may have moved the scheme on, but only that one.
            next(requests, None)
            requests = iter(())
    stream.start_prefetch(requests)
    result: Iterator[Any] = requests
    return result


def replayed(stream: Stage, unread: Any, cursor: Cursor, start: Callable[[Stage], Any]) -> Any:
    """Run a stream up to a cursor, and give the iterator that stands there.

    `unread` is the iterator of the stream's first epoch, if that is still at its start.
    """
    if items := cursor["position"] + sum(count for count, _ in _to_replay(stream, cursor)):
        logger.warning(
            "%s cannot seek: replaying and discarding %d items to restore it.",
            stream.stage_title,
            items,
        )
        warn_of_outside_generators(stream, "seeking")
    return _run_up_to(stream, unread, cursor, start)


def _to_replay(stream: Stage, cursor: Cursor) -> list[tuple[int, bool]]:
    return [] if stream.stage_kind is Kind.SEQUENCE else _earlier_epochs(cursor)


def _run_up_to(stream: Stage, unread: Any, cursor: Cursor, start: Callable[[Stage], Any]) -> Any:
    """Do what `replayed` does, without its warning."""
    iterator, (first_roots, roots), errors = unread, cursor["roots"], cursor.get("failed", 0)
    if iterator is None or _differ(first_roots, epochs.first_epoch_of(stream).root_epochs):
        epochs.rewind(stream)
        epochs.check_unspent(stream)
        iterator = start(stream)
    for count, ended in _to_replay(stream, cursor):
        errors = _run_to(iterator, count, ended, errors)
        iterator = start(stream)
    _run_to(iterator, cursor["position"], cursor["ended"], errors)
    if _differ(roots, epochs.root_epochs(stream)) and any(map(_is_random, stages(stream))):
        raise ValueError(
            f"What {stream.stage_title} reads had also been read from elsewhere when the state "
            "was taken, and a replay would shuffle or draw differently. Read it in the same way "
            "before loading the state, or give each reader a stream of its own."
        )
    return iterator


def run_first_item(stream: Stage, unread: Any, errors: int, start: Callable[[Stage], Any]) -> None:
    """Compute the first item of a stream's first epoch that does not fail, past so many that do."""
    beginning = {"position": 0, "ended": False, "history": [], "roots": [[], []]}
    iterator = _run_up_to(stream, unread, beginning, start)
    for _ in range(errors):
        with contextlib.suppress(Exception):
            next(iterator, None)
            return
    next(iterator, None)


def _is_random(stage: Stage) -> bool:
    draws = stage.stage_seed is not None or stage.carried_state().generators
    return bool(draws) or epochs.shuffles(stage.iteration_scheme)


def _differ(numbers: list[int | None], others: list[int | None]) -> bool:
    return any(a != b for a, b in zip(numbers, others, strict=False) if None not in (a, b))
