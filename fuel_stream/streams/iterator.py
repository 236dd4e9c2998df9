"""The iterator over one epoch of a stream. Only an iterator moves its own position.

A *cursor* is the JSON form of one iterator's place, with its upstream's cursor inside. A stage
that seeks is put straight there, and any other is replayed.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fuel_stream.core.failures import Place, blamed, locate, may_skip, never_skip, place_of
from fuel_stream.core.pickles import OneVersion
from fuel_stream.core.randomness import get_states, set_states
from fuel_stream.schemes import tell_requests
from fuel_stream.streams import checkpoint, epochs, replay
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.delegation import (
    Delegate,
    ErrorHandler,
    delegate_for,
    handlers,
    retrier_of,
    stop_workers,
)
from fuel_stream.streams.origins import Origin, in_words
from fuel_stream.streams.stage import Kind, Progress, Stage, stages, too_deep, watch_of
from fuel_stream.watching.undoing import Undoing
from fuel_stream.watching.watch import Watch

# How often to note a fallback cursor. Restoring after an error recomputes the items since then.
_BATCHES_PER_FALLBACK, _EXAMPLES_PER_FALLBACK = 64, 1024


class DataIterator(OneVersion, Iterator[Any]):
    """One epoch of a stream. It can be pickled or checkpointed at any point.

    Parameters
    ----------
    data_stream
        The stream whose ``get_data`` gives the items.
    request_iterator
        The requests to pass to it, if it takes any.
    as_dict
        Yield dicts from source name to value, not tuples.
    """

    stage_progress: Progress
    # Computes the items in place of the stream, as workers do.
    delegate: Delegate | None = None
    # Replaces the stream's `get_data`, when the next stage has a faster way to read it.
    get_data_override: Callable[[Any], Any] | None = None

    watch: Watch | None = None

    # The request that gave the last item.
    request: Any = None
    # The request that met the data's end. Asking again repeats it, so the scheme draws no more.
    _unmet: tuple[Any, ...] = ()
    # The position just after the last error or interruption, and the item that it hit.
    _interrupted: tuple[int, int] | None = None
    # An error may leave the stages halfway through an item, so a state then counts from this
    # earlier position and cursor. An iterator that a later stage reads needs none.
    _fallback: tuple[int, Cursor] | None = None
    _fallback_due = 0
    _is_outermost = True

    def __init__(
        self,
        data_stream: Stage,
        request_iterator: Iterator[Any] | None = None,
        as_dict: bool = False,
    ) -> None:
        self.data_stream: Any = data_stream
        self.request_iterator = request_iterator
        self.as_dict = as_dict
        self.get_data_override = None
        if not isinstance(data_stream, Stage):  # Fuel takes any object, even None.
            self.stage_progress, self._is_outermost = Progress(), False
            return
        progress = data_stream.stage_progress
        # A subclass may make its iterator by hand, without noting that an epoch has begun.
        if progress is None or progress.is_used:
            progress = epochs.begin_epoch(data_stream)
        self.stage_progress = progress
        self.watch = watch_of(data_stream)
        if self.watch is not None:
            self.watch.begin_epoch(progress)

    def __next__(self) -> Any:
        while True:
            if self._is_outermost and self.stage_progress.position >= self._fallback_due:
                self._note_fallback()
            try:
                if self.delegate is not None:
                    data = self.delegate.next_item()
                elif self.request_iterator is not None or self.get_data_override is not None:
                    data = self.compute_item()
                elif (watch := self.watch) is None:
                    data = self.data_stream.get_data()
                else:  # As `compute_item` does, without the cost of calling it.
                    watch.calls += 1
                    get_data = self.data_stream.get_data
                    data = get_data() if watch.calls < watch.due else watch.run(get_data)
            except BaseException as error:
                if not self._handle_error(error):
                    raise
            else:
                self.stage_progress.position += 1
                return self._named(data) if self.as_dict else data

    def _note_fallback(self) -> None:
        stream = self.data_stream
        step = _BATCHES_PER_FALLBACK if stream.stage_is_batched else _EXAMPLES_PER_FALLBACK
        self._fallback, self._fallback_due = None, self.position + step
        # Whatever is wrong is raised when the item is read, with its place.
        with contextlib.suppress(Exception):
            self._fallback = self.position, self.tell()

    def compute_item(self, is_watched: bool = False) -> Any:
        """Compute the next item in this process, without counting it."""
        if (watch := self.watch) is not None and not is_watched:
            watch.calls += 1
            if watch.calls >= watch.due:
                return watch.run(functools.partial(self.compute_item, True))
        if self.request_iterator is None:
            override = self.get_data_override
            return self.data_stream.get_data() if override is None else override(None)
        request, self._unmet = self._unmet, ()
        try:
            request = request or (next(self.request_iterator),)
            self.request = request[0]
            return (self.get_data_override or self.data_stream.get_data)(request[0])
        except StopIteration:
            self._unmet = request
            raise
        except Exception as error:
            if not request:
                locate(error, Place(self.data_stream.stage_title, self.position, uses_item=False))
            elif not self.data_stream.stage_inputs() and (handler := retrier_of(self.data_stream)):
                return self._without_failing_rows(handler, error)
            raise

    def _without_failing_rows(self, handler: ErrorHandler, error: Exception) -> Any:
        stream, rows = self.data_stream, [int(row) for _, row in self.origins]
        kept = handler.rows_that_succeed(
            stream, error, self.origins, len(rows), lambda index: stream.get_data([rows[index]])
        )
        self.request = [rows[index] for index in kept]
        return stream.get_data(self.request)

    def _named(self, data: Any) -> dict[str, Any]:
        sources, values = self.data_stream.sources, tuple(data)
        if len(values) != len(sources):
            raise ValueError(
                f"{self.data_stream.stage_title} gave {len(values)} values for the sources "
                f"{sources}. Set its sources to name them all."
            )
        return dict(zip(sources, values, strict=True))

    def _handle_error(self, error: BaseException) -> bool:
        """Record an error or the end of the epoch. Return True to skip to the next item."""
        progress, item = self.stage_progress, self.position
        if not isinstance(self.data_stream, Stage):
            return False
        if isinstance(error, StopIteration):
            progress.ended = True
            if self._is_outermost:
                epochs.note_finished(self.data_stream)
            return False
        self._interrupted, self._fallback_due = (item, item), 0
        if not isinstance(error, Exception):
            return False
        if (place := place_of(error)) is None:
            locate(error, place := failure_place(error, self.data_stream, item, self.origins))
        if not place.uses_item:
            return False
        # An item that fails uses up its position, so that it shifts no other's random draws.
        progress.position += 1
        progress.failed += 1
        self._interrupted = item + 1, item
        if any(handler.should_skip(self, error) for handler in handlers.get()):
            self._interrupted = None
            return True
        return False

    @property
    def origins(self) -> Sequence[Origin]:
        """Where each example of the last item came from, if that is known."""
        origins: Sequence[Origin] = self.data_stream.item_origins(self.request)
        return origins

    @property
    def position(self) -> int:
        """The items of this epoch that have been delivered, have failed or were skipped."""
        return self.stage_progress.position

    def skip(self, count: int, depth: int, *, is_counted: bool = True) -> list[Any]:
        """Pass over items without computing them, and give what they would be made from.

        Those are the inputs at the start of the last `depth` stages. The epoch may have fewer.
        Unless `is_counted`, the caller goes on to deliver the items through this iterator.
        """
        own, requests = vars(self.data_stream), self.request_iterator
        if depth > 1:
            size = count if requests is None else sum(itertools.islice(requests, count))
            inputs: list[Any] = own["child_epoch_iterator"].skip(size, depth - 1)
        else:
            feed: Any = requests or own.get("child_epoch_iterator") or own["data_state"]
            inputs = list(itertools.islice(feed, count))
            self.request = inputs[-1] if inputs else self.request
        self.stage_progress.position += min(count, len(inputs)) if is_counted else 0
        return inputs

    def restart(self, position: int) -> None:
        """Count on from a position, as a worker's copy of a stage does for each task."""
        self.stage_progress.position, self.stage_progress.ended, self._unmet = position, False, ()

    def tell(self) -> Cursor:
        """Give the cursor of the next item."""
        if self.delegate is not None and (known := self.delegate.cursor()) is not None:
            return known
        stream, progress = self.data_stream, self.stage_progress
        if self.watch is not None:
            self.watch.check()
        kind, first = stream.stage_kind, stream.first_epoch_state
        if first is None:
            return {}  # A worker's copy of a stage has no epochs of its own.
        if kind is Kind.PASS_THROUGH:
            return stream.get_stage_state()  # type: ignore[no-any-return]
        cursor: Cursor = {
            "epoch": progress.epoch,
            "position": progress.position,
            "ended": progress.ended,
        }
        if progress.failed:
            cursor["failed"] = progress.failed
        if self.watch is not None and self.watch.findings:
            cursor["watched"] = dict(self.watch.findings)
        # Going back for the first item would use up an input that cannot seek.
        needs_replay = cursor.get("watched", {}).get("is_data") and not self._input_seeks
        if first.shares_state or not kind.seeks or needs_replay:
            roots = [first.root_epochs, epochs.root_epochs(stream)]
            return {**cursor, "history": list(progress.history), "roots": roots}
        own: Cursor = {}
        if not epochs.scheme_seeks(stream):
            own["history"] = list(progress.history)
        elif stream.iteration_scheme is not None:
            own = {
                "scheme": progress.scheme_state,
                "requests": tell_requests(self.request_iterator),
            }
        if first.generators:
            own["generators"] = get_states(first.generators)
        return {**cursor, **own, "stage": stream.get_stage_state()}

    def seek(self, cursor: Cursor) -> None:
        """Move this iterator, and every one upstream of it, to a cursor."""
        stream, skip = self.data_stream, cursor.get("skip", 0)
        if self.delegate is not None:
            self.delegate.discard_read_ahead()
        if stream.stage_kind is Kind.PASS_THROUGH:
            self._set_progress({**cursor, "position": cursor["position"] + skip})
            stream.set_stage_state(cursor)
            return
        if self.watch is not None:
            self._prepare_memory(self.watch, cursor)
            if self.delegate is not None:
                self.delegate.discard_read_ahead()  # That may have read the first item.
        if "stage" in cursor:
            if stream.iteration_scheme is not None:
                self.request_iterator = replay.requests_at(
                    stream, self.request_iterator, cursor, self._has_run
                )
            self._set_progress(cursor)
            stream.set_stage_state(cursor["stage"])
            if "generators" in cursor:
                set_states(stream.first_epoch_state.generators, cursor["generators"])
        else:
            twin = replay.replayed(stream, None if self._has_run else self, cursor, start_epoch)
            self.request_iterator, unmet = twin.request_iterator, twin._unmet
            self._set_progress(cursor)
            self._unmet = unmet
        replay.discard(self, skip)

    def _prepare_memory(self, watch: Watch, cursor: Cursor) -> None:
        """Have the stage's code remember what it did at a cursor, unless a replay will do that."""
        findings = cursor.get("watched", {})
        if "stage" not in cursor:
            watch.learn({key: findings[key] for key in findings.keys() & {"remembers", "draws"}})
        elif not findings or not (cursor["position"] or cursor["epoch"]):
            if watch.is_judged and watch.changes:
                Undoing([watch]).undo().confirm()
        elif not watch.has_begun and (watch.is_stateful or not watch.findings):
            if self._input_seeks:
                # What the first item has set may depend on that item.
                unread = None if self._has_run else self
                errors = cursor.get("failed", 0)
                replay.run_first_item(self.data_stream, unread, errors, start_epoch)
            else:
                watch.learn(findings)

    @property
    def _input_seeks(self) -> bool:
        return all(map(epochs.can_seek, stages(self.data_stream)[:-1]))

    def _set_progress(self, cursor: Cursor) -> None:
        self._unmet, self._interrupted, self._fallback, self._fallback_due = (), None, None, 0
        self.stage_progress = self.data_stream.stage_progress = Progress(
            cursor["epoch"],
            cursor["position"],
            cursor["ended"],
            cursor.get("scheme"),
            tuple(cursor.get("history", ())),
            cursor.get("failed", 0),
        )

    @property
    def _has_run(self) -> bool:
        progress = self.data_stream.stage_progress
        return progress is not self.stage_progress or bool(progress.epoch or progress.is_used)

    def state_dict(self) -> dict[str, Any]:
        """Return a small state, fit for JSON, from which the next item can be reached again.

        After an error or Ctrl-C inside `next`, that is the item that was being read.
        """
        checkpoint.check_place(self.data_stream, self.stage_progress)
        if self._interrupted and self._interrupted[0] == self.position and self._fallback:
            position, cursor = self._fallback
            cursor = checkpoint.advanced(cursor, self._interrupted[1] - position)
        else:
            cursor = self.tell()
        return checkpoint.state_of(self.data_stream, copy.deepcopy(cursor))

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Move to where `state` was taken, for the rest of this epoch and all later ones.

        Parameters
        ----------
        state
            What `state_dict` returned.
        strict
            Refuse a state that was taken with other data, arguments or seeds.

        Raises
        ------
        ValueError
            If the state comes from another pipeline, seed or data.
        """
        checkpoint.check_state(self.data_stream, state, strict)
        if self._has_run:
            checkpoint.warn_of_memory(self.data_stream)
        if epochs.set_first_orders(self.data_stream, state.get("first_orders")):
            # What has been sampled so far is of another order.
            stop_workers(self.data_stream)
            epochs.rewind(self.data_stream)
            start_epoch(self.data_stream)
        self.seek(copy.deepcopy(state["cursor"]))


def failure_place(
    error: Exception, stage: Stage, position: int, origins: Sequence[Origin]
) -> Place:
    """Give the place of an error that a stage has raised for the item with these origins."""
    if (index := blamed(error)) is not None and index < len(origins):
        origins = origins[index : index + 1]
    return Place(stage.stage_title, position, origin=in_words(origins) if may_skip(error) else None)


def leak_error(stage: Stage, cause: StopIteration) -> RuntimeError:
    error = RuntimeError(
        f"{stage.stage_title} raised StopIteration, which would have ended the epoch early. "
        "Look for a next() on an exhausted iterator."
    )
    error.__cause__ = cause
    return error


class _ForeignIterator(DataIterator):
    """Counts the items of an iterator that a user's ``get_epoch_iterator`` made by itself."""

    request_iterator: Iterator[Any]

    def compute_item(self, is_watched: bool = False) -> Any:
        current = self.data_stream.stage_progress
        try:
            return next(self.request_iterator)
        except Exception as error:
            # It may be a generator, which an error ends.
            never_skip(error)
            raise
        finally:
            # A generator calls the base class's get_epoch_iterator only now; it is the same epoch.
            self.data_stream.stage_progress = current


def start_epoch(stream: Stage, *, is_outermost: bool = False) -> DataIterator:
    """Start an epoch of any stream, with an iterator that counts what it delivers."""
    if (delegate := delegate_for(stream)) is not None:
        delegate.discard_read_ahead()
    before = stream.stage_progress
    try:
        iterator = stream.get_epoch_iterator()
    except RecursionError as error:
        raise too_deep(stream, error) from None
    if stream.stage_progress is before:
        epochs.begin_epoch(stream)
    elif isinstance(iterator, DataIterator) and iterator.data_stream is stream:
        iterator._is_outermost = is_outermost
        return iterator
    # A wrapped iterator of ours counts by itself, so the wrapper needs a count of its own.
    stream.stage_progress = epochs.following(before, epochs.progress_of(stream).scheme_state)
    wrapper = _ForeignIterator(stream, iter(iterator))
    wrapper._is_outermost = is_outermost
    return wrapper
