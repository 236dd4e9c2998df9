"""Ordering examples by a key, so that a batch needs little padding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Item, is_sparse, stack, whole_number
from fuel_stream.schemes import Counts, batch_counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import leak_error
from fuel_stream.streams.loop import Loop
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.ranks import stage_rng
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Seeded
from fuel_stream.transformers.batching import split_batch
from fuel_stream.transformers.buffering import KeepsExamples, Splitting
from fuel_stream.transformers.mapping import CallsFunction, Reordering

_BATCHES_IN_WINDOW = 100


class SortMapping(Reordering):
    """A function for `Mapping` that sorts the examples of a batch.

    Arrays stay arrays, and any other source becomes a list.

    Parameters
    ----------
    key
        Takes one example, a tuple in source order, and returns what to sort by.
    reverse
        Put the largest first. Equal examples keep their order either way.
    """

    def __init__(self, key: Callable[[Item], Any], reverse: bool = False) -> None:
        self.key, self.reverse = key, reverse

    def _fingerprint(self) -> dict[str, Any]:
        return {"key": self.key, "reverse": self.reverse}

    @property
    def _only_reorders(self) -> bool:
        return type(self).__call__ is SortMapping.__call__

    def __call__(self, batch: Sequence[Any]) -> Item:
        examples = split_batch(tuple(batch), [f"source {index}" for index in range(len(batch))])
        keys = [self.key(example) for example in examples]
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=self.reverse)
        return tuple(
            values[order]
            if isinstance(values, np.ndarray) or is_sparse(values)
            else [examples[row][index] for row in order]
            for index, values in enumerate(batch)
        )


def _first_length(example: Item) -> int:
    try:
        return len(example[0])
    except TypeError:
        raise TypeError(
            f"Bucket sorts by the length of the first source, but {example[0]!r:.80} has none. "
            "Pass key=, a function of the example."
        ) from None


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple):
        return (len(value), *(_shape(value[0]) if value else ()))
    return tuple(getattr(value, "shape", ()))


def _varying_sizes(examples: list[Item]) -> list[int]:
    """Give the first source's sizes along the first axis on which they differ."""
    sizes = [_first_length(example) for example in examples]
    if len(set(sizes)) > 1:
        return sizes
    axes = zip(*(_shape(example[0]) for example in examples), strict=False)
    return next((list(axis) for axis in axes if len(set(axis)) > 1), sizes)


class Bucket(Seeded, KeepsExamples, Splitting, CallsFunction):
    """Make batches of examples of similar length.

    It reads a window of examples, sorts it, cuts it into batches and gives those out in random
    order. Only an epoch's last batch may be short.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`: a stream of examples.
    batch_size
        The examples in a batch.
    key
        Takes an example, a tuple in source order, and returns what to sort by. By default, the
        size of its first source along the first axis that varies.
    window
        The examples that are sorted together, rounded down to whole batches. By default, 100
        batches' worth.
    seed
        Fixes the order of every epoch. None means ``config.default_seed``.
    """

    stateless = False
    _batches: EpochState[list[list[Any]]]

    def __init__(
        self,
        data_stream: AbstractDataStream,
        batch_size: int,
        key: Callable[[Item], Any] | None = None,
        window: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples=False, **kwargs)
        if not data_stream.produces_examples:
            raise ValueError("Bucket needs a stream of examples: put Unpack before it.")
        self.batch_size = size = whole_number(batch_size, "batch_size")
        window = size * _BATCHES_IN_WINDOW if window is None else window
        self.window = whole_number(window, "window, which counts examples,", size) // size * size
        self.key = _first_length if key is None else key
        self._check_function()
        self.seed = resolve_seed(seed)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"key": None if self.key is _first_length else self.key}

    @property
    def _user_function(self) -> Callable[..., Any]:
        return self.key

    @property
    def stage_title(self) -> str:
        return type(self).__name__ if self.key is _first_length else super().stage_title

    @property
    def stage_kind(self) -> Kind:  # type: ignore[override]
        # Sorting a window again would draw from the key's generator a second time.
        return Kind.OPAQUE if self._outside_generators() else Kind.BUFFER

    def _read_pieces(self) -> int:
        upstream, size = self.child_epoch_iterator, self.batch_size
        rng = stage_rng(self, upstream.position, by_rank=False)
        examples, origins = Loop(upstream).read_all(self.window)
        if not examples:
            raise StopIteration
        try:
            is_default = self.key is _first_length
            keys = _varying_sizes(examples) if is_default else [self.key(e) for e in examples]
        except StopIteration as error:
            raise leak_error(self, error) from error
        # Ties fall at random, so that examples of one length meet others in each epoch.
        order = sorted(rng.permutation(len(examples)).tolist(), key=keys.__getitem__)
        full, rest = divmod(len(order), size)
        starts = [*(rng.permutation(full) * size).tolist(), *([full * size] if rest else [])]
        self._batches = [[examples[row] for row in order[s : s + size]] for s in starts]
        self._origins = [origins[row] for s in starts for row in order[s : s + size] if origins]
        return len(starts)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        stop = self._taken * self.batch_size
        return self._origins[max(stop - self.batch_size, 0) : stop]

    def _piece(self, index: int) -> Item:
        return tuple([stack(values) for values in zip(*self._batches[index], strict=True)])

    def stated_counts(self) -> Counts:
        examples = self.data_stream.num_examples
        return (None, None) if examples is None else batch_counts(examples, self.batch_size)
