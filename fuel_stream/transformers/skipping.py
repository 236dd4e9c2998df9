"""Going on past the few examples that cannot be read or transformed."""

import inspect
import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.failures import Skipped, blame, is_general_fault, never_skip, place_of
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Item, whole_number
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.delegation import ErrorHandler, call_with, handlers
from fuel_stream.streams.epochs import progress_of
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin, in_words
from fuel_stream.streams.stage import Kind, Stage, Step, stages
from fuel_stream.transformers.base import Transformer
from fuel_stream.transformers.buffering import KeepsExamples
from fuel_stream.transformers.combining import Take
from fuel_stream.transformers.filtering import Filter
from fuel_stream.transformers.joined_stream import JoinedStream
from fuel_stream.transformers.joining import Merge
from fuel_stream.transformers.parallel import MultiProcessing

logger = logging.getLogger(__name__)

_MOST_CHARACTERS = 500
_DEFAULT_LIMIT = 100
_PAGE_ENTRIES = 256
# What may be a credential: a value in a URL's query, its user and password, or a bearer token.
_SECRET = re.compile(
    r"""([?&][\w.%\[\]-]{1,80}=)[^\s&'"<>]+|(://)[^/\s]+(?=@)|(\bBearer )[\w.~+/=-]+"""
)


def _masked(text: str) -> str:
    return _SECRET.sub(r"\1\2\3***", text)


class _Failures:
    """One epoch's failures, in pages that states share, so that a state need not copy them all.

    The key is a stage's epoch, position and number, and the row, which a restored run finds again.
    """

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.by_key: dict[tuple[int, ...], Skipped] = {}
        self.pages: list[list[Any]] = [[]]
        for key, each in entries:
            self.add(tuple(key), Skipped(*each))

    def add(self, key: tuple[int, ...], skipped: Skipped) -> None:
        if key not in self.by_key:
            self.by_key[key] = skipped
            *full, last = self.pages + [[]] * (len(self.pages[-1]) == _PAGE_ENTRIES)
            self.pages = [*full, [*last, [list(key), list(skipped)]]]


@dataclass
class Dropped:
    """What a worker's copy of `SkipErrors` has dropped in one task."""

    # Says where the dataset stands, which lets an example be tried again.
    place: Callable[[], Any] | None
    # The key of each failure, the failure, and that place.
    entries: list[tuple[tuple[int, ...], Skipped, Any]] = field(default_factory=list)
    batch_size: int = 1

    @classmethod
    def collect(cls, stage: "SkipErrors", place: Callable[[], Any]) -> "Dropped":
        """Start a task in a worker's copy of the stage."""
        stage._skipped, stage._dropped = _Failures(), cls(place)
        return stage._dropped

    def fits(self, stage: "SkipErrors") -> bool:
        return len(stage._skipped.by_key) + len(self.entries) <= stage._most

    def add_to(self, stage: "SkipErrors") -> None:
        stage._batch_size = max(stage._batch_size, self.batch_size)
        for key, skipped, _ in self.entries:
            stage._list(key, skipped)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "place": None}

    def shift(self, offsets: Sequence[int]) -> None:
        """Add an offset to the positions in each stage of a chain."""
        self.entries = [
            ((epoch, position + offsets[number - 1], number, *row), *rest)  # type: ignore[misc]
            for (epoch, position, number, *row), *rest in self.entries
        ]


class SkipErrors(KeepsExamples, Transformer, ErrorHandler):
    """Drop, log and list each example that fails in a stage before this one.

    A batch that fails is tried example by example, and comes out shorter. If none fails alone,
    the error is raised. So is one that is not an example's fault, such as a full disk, a lost
    connection, a broken compressed stream or a damaged store. `failures` lists what was dropped,
    with passwords, query values and bearer tokens masked.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    errors
        The kinds of error to skip.
    limit
        The most examples to drop in an epoch. The error of the next is raised. By default it is
        100, and an epoch in which most examples fail raises RuntimeError at its end. One in which
        all fail does so with any limit.
    """

    stage_kind = Kind.FILTER
    is_rowwise = True
    _catchers: EpochState[set[int]]
    _retried: EpochState[set[int]]
    _skipped: EpochState[_Failures] = _Failures()
    # The size of the largest batch that has been tried example by example.
    _batch_size: EpochState[int] = 1
    # False in a copy that reads only a part of the input, as an update's does.
    _reads_all: EpochState[bool] = False
    # The number of each stage before this one, by id.
    _numbers: EpochState[dict[int, int] | None] = None
    _is_restoring: EpochState[bool] = False
    _dropped: EpochState[Dropped | None] = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        errors: type[Exception] | Sequence[type[Exception]] = (OSError, ValueError),
        *,
        limit: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        self.errors = tuple(errors) if isinstance(errors, Sequence) else (errors,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in self.errors):
            raise TypeError(f"errors must be classes such as (OSError, KeyError), not {errors!r}.")
        self.limit = None if limit is None else whole_number(limit, "limit", 0)
        self._reads_all = True
        _check_coverable(data_stream)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("limit")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_numbers": None}

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._skipped, self._batch_size = _Failures(), 1
        iterator: DataIterator = self._call_as_handler(super().get_epoch_iterator, as_dict)
        return iterator

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        try:
            return self._call_as_handler(next, self.child_epoch_iterator)
        except StopIteration:
            if self._skipped.by_key and self._reads_all:
                self._check_failure_rate()
            raise

    def _check_failure_rate(self) -> None:
        """Refuse an epoch in which so many examples have failed that a bug is the likely cause."""
        skipped = self._skipped.by_key.values()
        failed, (title, _) = len(skipped), Counter(each.stage for each in skipped).most_common(1)[0]
        # A filter, a split or a repeat changes the count, so take the largest from the stage in
        # which most failed onwards.
        started = [stage for stage in stages(self)[:-1] if stage.stage_progress is not None]
        first = next((n for n, stage in enumerate(started) if stage.stage_title == title), 0)
        seen = max(
            progress_of(stage).position * (self._batch_size if stage.stage_is_batched else 1)
            for stage in started[first:]
        )
        is_empty = not progress_of(self).position
        if 2 * failed > seen and (self.limit is None or is_empty):
            where, stage, error = self._skipped.by_key[min(self._skipped.by_key)]
            advice = "" if is_empty else ", or pass limit= to allow so many"
            problem = RuntimeError(
                f"SkipErrors has dropped {failed} examples, which is most of the epoch. The first, "
                f"{where}, failed in {stage} with {error}\nFix the cause{advice}."
            )
            never_skip(problem)
            raise problem from None

    def example_step(self) -> Step | None:
        if self._numbers is None:
            self._index_stages()
        return _unchanged if self.iteration_scheme is None else None

    def _call_as_handler(self, action: Callable[..., Any], argument: Any) -> Any:
        if self._numbers is None:
            self._index_stages()
        return call_with(handlers, (self, *handlers.get()), action, argument)

    def _index_stages(self) -> None:
        chain: list[Any] = stages(self)
        # An error passes through the stages that lose nothing by it, and so keeps its position
        # in each. It is caught before one that holds items.
        self._catchers = {
            id(upstream)
            for stage in chain
            if stage is self or not _lets_errors_through(stage)
            for upstream in stage.stage_inputs()
        }
        self._retried = {id(s) for s in chain[:-1] if s.stage_is_batched and _is_one_to_one(s)}
        # A stage that only reads ahead shares its input's number, since states leave it out.
        counts = itertools.accumulate(stage.stage_kind is not Kind.PASS_THROUGH for stage in chain)
        self._numbers = dict(zip(map(id, chain[:-1]), counts, strict=False))

    def _is_skippable(self, error: BaseException) -> bool:
        return isinstance(error, self.errors) and not is_general_fault(error)

    def should_skip(self, iterator: Any, error: Exception) -> bool:
        stage = iterator.data_stream
        if (number := (self._numbers or {}).get(id(stage))) is None:
            return False
        if isinstance(error, _NothingLeft):
            return id(stage) in self._catchers
        # A whole batch is not one example, and an error is the end of a generator.
        is_batch = any(each.stage_is_batched for each in (stage, *stage.stage_inputs()))
        if is_batch or inspect.isgenerator(vars(stage).get("data_state")):
            never_skip(error)
        if id(stage) not in self._catchers or not self._is_skippable(error):
            return False
        place = place_of(error)
        assert place is not None
        where = place.origin or f"item {place.position}"
        key = iterator.stage_progress.epoch, iterator.position - 1, number
        return self._record(key, where, place.stage, error)

    def retries_batches_of(self, stage: Stage) -> bool:
        return id(stage) in self._retried

    def rows_that_succeed(
        self, stage: Stage, error: Exception, origins: Any, size: int, attempt: Callable[[int], Any]
    ) -> list[int]:
        if not self._is_skippable(error):
            raise error
        assert self._numbers is not None
        progress, kept = progress_of(stage), []
        self._batch_size = max(self._batch_size, size)
        key = progress.epoch, progress.position, self._numbers[id(stage)]
        for row in range(size):
            try:
                attempt(row)
                kept.append(row)
            except Exception as own:
                known = in_words(origins[row : row + 1]) if len(origins) == size else None
                where = known or f"item {progress.position}, row {row}"
                own.__context__ = None
                is_covered = self._is_skippable(own)
                if not (is_covered and self._record((*key, row), where, stage.stage_title, own)):
                    blame(own, row)
                    raise
        if len(kept) == size:
            error.add_note("SkipErrors tried each example of the batch alone, and none failed.")
            raise error
        if not kept:
            raise _NothingLeft
        return kept

    def _record(self, key: tuple[int, ...], where: str, stage: str, error: Exception) -> bool:
        """List a failure, unless it is past the limit."""
        if key in self._skipped.by_key:
            return True
        if len(self._skipped.by_key) >= self._most and not self._is_restoring:
            error.add_note(
                f"SkipErrors has dropped its limit of {self._most} examples in this epoch. See "
                "the stream's failures for the cause, or pass a higher limit."
            )
            never_skip(error)
            return False
        text = printable(_masked(f"{type(error).__name__}: {error}")[:_MOST_CHARACTERS])
        self._list(key, Skipped(_masked(where), stage, text))
        return True

    @property
    def _most(self) -> int:
        return _DEFAULT_LIMIT if self.limit is None else self.limit

    def _list(self, key: tuple[int, ...], skipped: Skipped) -> None:
        self._skipped.add(key, skipped)
        if (dropped := self._dropped) is None or dropped.place is None:
            logger.warning("Skipping %s, which failed in %s with %s", *skipped)
        else:
            dropped.entries.append((key, skipped, dropped.place()))
            dropped.batch_size = self._batch_size

    def stage_failures(self) -> list[Any]:
        # A copy, since a thread that reads ahead may add to it.
        own = self._skipped.by_key.copy()
        return super().stage_failures() + [own[key] for key in sorted(own)]

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins

    def stated_counts(self) -> Counts:
        return None, None

    def get_stage_state(self) -> Any:
        *full, last = self._skipped.pages
        state = {"upstream": super().get_stage_state(), "skipped": last}
        return state | {"pages": full, "batch_size": self._batch_size} if last else state

    def set_stage_state(self, state: Any) -> None:
        known = list(itertools.chain(*state.get("pages", ()), state["skipped"]))
        # A replay may pass through earlier epochs, whose failures are not this one's.
        self._skipped, self._is_restoring = _Failures(known), True
        # Without a recorded size, the highest row that has failed tells the least that it was.
        rows = [key[3] + 1 for key, _ in known if key[3:]]
        self._batch_size = max([state.get("batch_size", 1), *rows])
        try:
            self._call_as_handler(self.child_epoch_iterator.seek, state["upstream"])
        finally:
            del self._is_restoring
        # A stage that reads ahead may already have met failures that come after the state.
        numbers, chain = self._numbers or {}, stages(self)[:-1]
        epochs = {numbers[id(s)]: s.stage_progress.epoch for s in chain if s.stage_progress}
        found = self._skipped.by_key.copy()
        met = [(key, each) for key, each in found.items() if key[0] >= epochs[key[2]]]
        self._skipped = _Failures(known + met)


def _unchanged(item: Item) -> Item:
    return item


class _NothingLeft(Exception):
    """Every example of a batch has been dropped."""


def _is_one_to_one(stage: Any) -> bool:
    if isinstance(stage, Transformer):
        return type(stage).get_data is Transformer.get_data
    return not stage.stage_inputs() and stage.stage_kind is Kind.MAP


def _lets_errors_through(stage: Any) -> bool:
    holds_nothing = isinstance(stage, Take | Filter | JoinedStream) or _is_one_to_one(stage)
    return holds_nothing or stage.stateless or stage.stage_kind is Kind.PASS_THROUGH


def _check_coverable(stream: Stage) -> None:
    chain: list[Any] = stages(stream)
    for stage in chain:
        if isinstance(stage, MultiProcessing):
            raise ValueError("SkipErrors cannot reach into MultiProcessing: put it before that.")
        inside: list[Any] = stages(stage)[:-1] if isinstance(stage, Merge) else []
        if any(each.stage_is_batched or not _keeps_in_line(each) for each in inside):
            raise ValueError(
                "SkipErrors cannot drop an example from one stream of a Merge and keep the others "
                "in line. Merge streams of single examples first, and batch or shuffle after that."
            )


def _keeps_in_line(stage: Any) -> bool:
    return not stage.stage_inputs() or _lets_errors_through(stage)
