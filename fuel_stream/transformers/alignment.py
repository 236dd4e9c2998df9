"""Whether the streams of a strict `Merge` give the same examples at the same time."""

import itertools
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import Any, NoReturn

from fuel_stream.core.failures import never_skip
from fuel_stream.samplers import DistributedSampler, Sampler
from fuel_stream.samplers.rows import shuffle_orders
from fuel_stream.streams.delegation import ErrorHandler, delegates
from fuel_stream.streams.epochs import first_epoch_of, has_one_place, progress_of, shuffles
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin, in_words
from fuel_stream.streams.stage import Kind, Stage, stages
from fuel_stream.transformers.combining import Take
from fuel_stream.transformers.filtering import Filter
from fuel_stream.transformers.flat_mapping import FlatMapping

_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)
_CUT = "Cut the longer with Take, or make it endless with Repeat."
_MOVE = "Put Filter and SkipErrors after Merge, and use one batch size."


def _refuse(problem: str) -> NoReturn:
    error = ValueError(f"Merge would {problem} To zip the streams as they are, pass strict=False.")
    never_skip(error)
    raise error from None


def check_streams(streams: Sequence[Any]) -> None:
    """Refuse what is known to go wrong before any item is read."""
    for (first, ours), (second, theirs) in itertools.combinations(enumerate(streams), 2):
        both = f"streams {first} and {second}"
        if _moving_parts(ours) & _moving_parts(theirs):
            _refuse(
                f"pair the wrong rows: {both} share a stage or an iterator, so each would get "
                "other items of it. Build each from its own dataset.stream()."
            )
        schemes = [[stage.iteration_scheme for stage in stages(each)] for each in (ours, theirs)]
        left, right = map(shuffle_orders, schemes)
        for rows, seed in left.keys() & right.keys():
            if left[rows, seed] != right[rows, seed]:
                _refuse(
                    f"pair the wrong rows: {both} shuffle {rows} rows with seed {seed}, but into "
                    "different orders, since the order of shuffle='chunks' depends on each "
                    "dataset's block and row sizes. Use shuffle=True for all, or give each "
                    "DataStream a ChunkSampler with the same arguments. If the rows need not pair "
                    "up, use different seeds."
                )
        # Asking for a length would settle the ranks of a job that has not started yet.
        if all(map(_knows_ranks, itertools.chain(*schemes))):
            for unit in ("examples", "batches"):
                counts = [getattr(each, f"num_{unit}") for each in (ours, theirs)]
                if None not in counts and counts[0] != counts[1]:
                    _refuse(f"lose rows: {both} hold {counts[0]} and {counts[1]} {unit}. {_CUT}")


def _knows_ranks(scheme: Any) -> bool:
    return not isinstance(scheme, DistributedSampler) or "world_size" in vars(scheme)


def _iterables(stage: Stage) -> list[Any]:
    return list(getattr(vars(stage).get("dataset"), "_iterables", {}).values())


def _moving_parts(stream: Stage) -> set[int]:
    """Identify what cannot give the same items to two readers."""
    chain = stages(stream)
    own = [s for s in chain if has_one_place(s) or shuffles(s.iteration_scheme)]
    held = [each for stage in chain for each in _iterables(stage) if isinstance(each, Iterator)]
    return set(map(id, own + held))


class _Side:
    """What one stream's stages do to the order and the number of its examples."""

    def __init__(self, stream: Any) -> None:
        chain = stages(stream)
        self.root, self.is_endless = chain[0], _never_ends(stream)
        self.may_drop = any(
            isinstance(stage, Filter | FlatMapping | ErrorHandler)
            or stage.stage_kind is Kind.FILTER
            for stage in chain
        )
        self.order = [seed for stage in chain if (seed := _order_seed(stage)) is not None]
        # Whether its dataset has been read exactly as far as the last example that it gave.
        self.is_direct = not self.root.stage_is_batched and all(
            isinstance(stage, Filter) or stage.stage_kind in (Kind.MAP, Kind.FILTER, Kind.BATCH)
            for stage in chain[1:]
        )


def _never_ends(stage: Stage) -> bool:
    if stage.stage_kind is Kind.BUFFER and stage.carried_state().is_endless:
        return True
    if isinstance(stage, Take):
        return False
    if not (inputs := stage.stage_inputs()):
        held = _iterables(stage)
        return bool(held) and all(type(it) in _ENDLESS and length_hint(it, -1) < 0 for it in held)
    return any(map(_never_ends, inputs)) and stage.stated_counts() == (None, None)


def _order_seed(stage: Stage) -> Any:
    scheme: Any = stage.iteration_scheme
    if not shuffles(scheme):
        return vars(stage).get("seed") if stage.stage_kind is Kind.BUFFER else None
    sampler = getattr(scheme, "sampler", scheme)
    if isinstance(sampler, Sampler):
        return sampler.seed, getattr(sampler, "_total", None)
    return stage.first_epoch_state and first_epoch_of(stage).scheme_state


class Alignment:
    """The checks of one epoch. Single examples that no stage can drop need none until the end."""

    def __init__(self, streams: Sequence[Any]) -> None:
        self._sides = sides = list(map(_Side, streams))
        # Streams that are shuffled apart, or of which only one ends, are not meant to pair up.
        self.pairs = [
            (first, second)
            for (first, ours), (second, theirs) in itertools.combinations(enumerate(sides), 2)
            if (ours.order, ours.is_endless) == (theirs.order, theirs.is_endless)
            and (ours.may_drop or theirs.may_drop or streams[0].stage_is_batched)
        ]

    def check_item(self, children: Sequence[DataIterator]) -> None:
        origins = [child.origins for child in children]
        for first, second in self.pairs:
            ours, theirs = origins[first], origins[second]
            if not _in_line(self._sides[first], self._sides[second], ours, theirs):
                left, right = (in_words(each) or "an example" for each in (ours, theirs))
                _refuse(
                    f"pair the wrong rows: stream {first} gave {left}, but stream {second} gave "
                    f"{right} from another place in its data. {_MOVE}"
                )

    def check_end(self, children: Sequence[DataIterator], ended: DataIterator) -> None:
        short = children.index(ended)
        for number, (child, side) in enumerate(zip(children, self._sides, strict=True)):
            # The earlier streams have given their next item already.
            if number != short and not side.is_endless and (number < short or next(child, None)):
                _refuse(
                    f"lose rows: stream {short} has ended after {ended.position} items, but "
                    f"stream {number} has more. {_CUT}"
                )


def _in_line(left: _Side, right: _Side, ours: Sequence[Origin], theirs: Sequence[Origin]) -> bool:
    may_drop = left.may_drop or right.may_drop
    if ours and theirs:
        if len(ours) != len(theirs):
            return False
        if not may_drop:
            return True
        if not isinstance(ours[0][1], tuple) and not isinstance(theirs[0][1], tuple):
            return all(map(_same_row, ours, theirs))
    # Records have no row numbers, so count them, unless workers may have read further.
    if left.is_direct and right.is_direct and not delegates.get(None):
        roots: list[Any] = [left.root, right.root]
        return _same_row(*((vars(r).get("dataset"), progress_of(r).position) for r in roots))
    pairs = zip(ours, theirs, strict=False)
    return all(a == b for (one, a), (other, b) in pairs if type(one) is type(other))


def _same_row(ours: Origin, theirs: Origin) -> bool:
    if ours[1] == theirs[1]:
        return True
    # A shorter dataset may have been saved after the same filter, which renumbers its rows.
    behind, ahead = (ours, theirs) if ours[1] < theirs[1] else (theirs, ours)
    lengths = [getattr(dataset, "length_if_known", None) for dataset, _ in (behind, ahead)]
    return None not in lengths and lengths[0] < lengths[1]  # type: ignore[operator]
