"""Iteration schemes: which examples to ask a dataset for, and in what order."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.config_parser import config
from fuel_stream.core.compat import chain, repeat
from fuel_stream.core.declarations import Declaring, SafeDefault, left_out, open_hook, safe_default
from fuel_stream.core.randomness import generators_in, get_states, set_states
from fuel_stream.core.values import Array, ceil_div, whole_number

__all__ = [
    "BatchScheme",
    "BatchSizeScheme",
    "ConcatenatedScheme",
    "ConstantScheme",
    "IndexScheme",
    "IterationScheme",
    "SequentialExampleScheme",
    "SequentialScheme",
    "ShuffledExampleScheme",
    "ShuffledScheme",
    "cross_validation",
]

Counts = tuple[int | None, int | None]


class IterationScheme(Declaring, ABC):
    """Makes the requests of each epoch.

    Attributes
    ----------
    requests_examples : bool
        Whether a request asks for one example rather than a batch.
    """

    requests_examples: bool

    # Whether `get_epoch_state()`, taken before an epoch, settles all of that epoch's requests.
    can_seek: SafeDefault[bool] = False

    @abstractmethod
    @open_hook
    def get_request_iterator(self) -> Iterator[Any]:
        """Start an epoch and return its requests."""

    @safe_default
    def stated_counts(self) -> Counts:
        # The examples and the batches in an epoch, where known.
        return None, None

    @property
    def requests_sizes(self) -> bool:
        # Whether requests say how many examples to read next, rather than which.
        return False

    @property
    def reads_windows(self) -> bool:
        # Whether the rows of many requests are read at once, ahead of their turn.
        return False

    def get_epoch_state(self) -> Any:
        return get_states(generators_in(self))

    def set_epoch_state(self, state: Any) -> None:
        set_states(generators_in(self), state)

    def _fingerprint(self) -> dict[str, Any]:
        return {"requests_examples": vars(self).get("requests_examples")}


class _Undeclared(IterationScheme):
    def get_request_iterator(self) -> Iterator[Any]:
        raise NotImplementedError

    def get_epoch_state(self) -> None:
        return None

    def set_epoch_state(self, state: Any) -> None:
        pass


_UNDECLARED = _Undeclared()


def declared(scheme: Any) -> IterationScheme:
    """Give a scheme to ask about `scheme`, which may be None or, as in Fuel, of any class."""
    return scheme if isinstance(scheme, IterationScheme) else _UNDECLARED


class SeekableRequests(Iterator[Any]):
    """An epoch's requests that can say where they stand, as JSON, and go there at once."""

    @abstractmethod
    def tell(self) -> Any: ...

    @abstractmethod
    def seek(self, where: Any) -> None: ...

    def take(self, count: int) -> Sequence[Any]:
        """Give the next `count` requests, or all that are left."""
        return list(itertools.islice(self, count))


def tell_requests(requests: Any) -> Any:
    return requests.tell() if isinstance(requests, SeekableRequests) else None


class BatchSizeScheme(IterationScheme):
    """A scheme whose requests are batch sizes."""

    requests_examples = False
    requests_sizes = True


def _as_indices(examples: int | Iterable[Any]) -> Any:
    if not isinstance(examples, Iterable):
        return range(whole_number(examples, "examples", 0))
    return examples if isinstance(examples, Sequence | np.ndarray) else list(examples)


def _described_indices(scheme: IterationScheme) -> dict[str, Any]:
    return {**left_out("examples"), "indices": vars(scheme).get("indices")}


class BatchScheme(IterationScheme):
    """A scheme whose requests are lists of indices.

    Parameters
    ----------
    examples
        A number of examples, or the indices to use. Kept as `indices`.
    batch_size
        The length of each request; an epoch's last may be shorter.
    """

    requests_examples = False

    def __init__(self, examples: int | Iterable[Any], batch_size: int) -> None:
        self.indices = _as_indices(examples)
        self.batch_size = whole_number(batch_size, "batch_size")

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | _described_indices(self)


class IndexScheme(IterationScheme):
    """A scheme whose requests are single indices.

    Parameters
    ----------
    examples
        A number of examples, or the indices to use. Kept as `indices`.
    """

    requests_examples = True

    def __init__(self, examples: int | Iterable[Any]) -> None:
        self.indices = _as_indices(examples)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | _described_indices(self)


def batch_counts(examples: int, batch_size: int, drop_last: bool = False) -> tuple[int, int]:
    """Count the examples and the batches that come of cutting `examples` into batches."""
    if drop_last:
        examples -= examples % batch_size
    return examples, ceil_div(examples, batch_size)


class _Requests(SeekableRequests):
    """Cuts indices into lists, or gives them one by one; seeks at no cost."""

    def __init__(self, indices: Any, batch_size: int | None, sort: bool = False) -> None:
        self.indices, self.batch_size, self.sort = indices, batch_size, sort
        self.start = 0

    def __next__(self) -> Any:
        stop = self.start + (self.batch_size or 1)
        part = self.indices[self.start : stop]
        if not len(part):
            raise StopIteration
        self.start = stop
        request = part.tolist() if isinstance(part, np.ndarray) else list(part)
        if self.batch_size is None:
            return request[0]
        return sorted(request) if self.sort else request

    def tell(self) -> int:
        return self.start

    def seek(self, where: int) -> None:
        self.start = where


def _shuffled(indices: Any, rng: "np.random.RandomState") -> Array | list[Any]:
    # An array is shuffled by the same draws as a list, in a fraction of the memory.
    is_range = isinstance(indices, range)
    copy = np.arange(indices.start, indices.stop, indices.step) if is_range else list(indices)
    rng.shuffle(copy)
    return copy


def _default_rng(rng: "np.random.RandomState | None") -> "np.random.RandomState":
    return np.random.RandomState(config.default_seed) if rng is None else rng


class ConstantScheme(BatchSizeScheme):
    """Request the same batch size again and again.

    Parameters
    ----------
    batch_size
        The size to request.
    num_examples
        Stop after this many examples, with a short last request if need be.
    times
        Stop after this many requests. With neither limit, the scheme never stops.
    """

    can_seek = True

    def __init__(
        self, batch_size: int, num_examples: int | None = None, times: int | None = None
    ) -> None:
        if num_examples is not None and times is not None:
            raise ValueError("ConstantScheme takes num_examples or times, not both.")
        self.batch_size = whole_number(batch_size, "batch_size")
        self.num_examples = num_examples and whole_number(num_examples, "num_examples")
        self.times = times and whole_number(times, "times")

    def get_request_iterator(self) -> Iterator[int]:
        if self.num_examples is not None:
            full, rest = divmod(self.num_examples, self.batch_size)
            return chain(repeat(self.batch_size, full), [rest] if rest else [])
        return repeat(self.batch_size, self.times)

    def stated_counts(self) -> Counts:
        if self.num_examples is not None:
            return batch_counts(self.num_examples, self.batch_size)
        return (None, None) if self.times is None else (self.times * self.batch_size, self.times)


class SequentialScheme(BatchScheme):
    """Request batches of the indices in order."""

    can_seek = True

    def get_request_iterator(self) -> Iterator[list[int]]:
        return _Requests(self.indices, self.batch_size)

    def stated_counts(self) -> Counts:
        return batch_counts(len(self.indices), self.batch_size)


class ShuffledScheme(BatchScheme):
    """Request batches of the indices in a new random order each epoch.

    Parameters
    ----------
    examples, batch_size
        As for `BatchScheme`.
    rng
        The generator; by default ``RandomState(config.default_seed)``.
    sorted_indices
        Sort the indices within each batch.
    """

    can_seek = True

    def __init__(
        self,
        examples: int | Iterable[Any],
        batch_size: int,
        rng: "np.random.RandomState | None" = None,
        sorted_indices: bool = False,
    ) -> None:
        super().__init__(examples, batch_size)
        self.rng = _default_rng(rng)
        self.sorted_indices = sorted_indices

    def get_request_iterator(self) -> Iterator[list[int]]:
        return _Requests(_shuffled(self.indices, self.rng), self.batch_size, self.sorted_indices)

    def stated_counts(self) -> Counts:
        return batch_counts(len(self.indices), self.batch_size)


class SequentialExampleScheme(IndexScheme):
    """Request the indices one by one, in order."""

    can_seek = True

    def get_request_iterator(self) -> Iterator[int]:
        return _Requests(self.indices, None)

    def stated_counts(self) -> Counts:
        return len(self.indices), None


class ShuffledExampleScheme(IndexScheme):
    """Request the indices one by one, in a new random order each epoch.

    Parameters
    ----------
    examples
        As for `IndexScheme`.
    rng
        The generator; by default ``RandomState(config.default_seed)``.
    """

    can_seek = True

    def __init__(
        self, examples: int | Iterable[Any], rng: "np.random.RandomState | None" = None
    ) -> None:
        super().__init__(examples)
        self.rng = _default_rng(rng)

    def get_request_iterator(self) -> Iterator[int]:
        return _Requests(_shuffled(self.indices, self.rng), None)

    def stated_counts(self) -> Counts:
        return len(self.indices), None


def total(counts: Iterable[int | None]) -> int | None:
    """Add counts up, unless one is unknown."""
    known = list(counts)
    return None if None in known else sum(count or 0 for count in known)


class ConcatenatedScheme(IterationScheme):
    """Run several schemes of one kind, one after another, as one epoch."""

    def __init__(self, schemes: Iterable[IterationScheme]) -> None:
        self.schemes = list(schemes)
        if others := [s for s in self.schemes if not isinstance(s, IterationScheme)]:
            raise TypeError(f"ConcatenatedScheme needs IterationSchemes, not {others[0]!r:.80}.")
        if len({scheme.requests_examples for scheme in self.schemes}) != 1:
            raise ValueError(
                "ConcatenatedScheme needs one or more schemes that all request examples, "
                "or that all request batches."
            )
        self.requests_examples = self.schemes[0].requests_examples

    def get_request_iterator(self) -> Iterator[Any]:
        return chain(*[scheme.get_request_iterator() for scheme in self.schemes])

    @property
    def can_seek(self) -> bool:  # type: ignore[override]
        return all(scheme.can_seek for scheme in self.schemes)

    @property
    def requests_sizes(self) -> bool:
        return any(scheme.requests_sizes for scheme in self.schemes)

    def stated_counts(self) -> Counts:
        examples, batches = zip(*(scheme.stated_counts() for scheme in self.schemes), strict=True)
        return total(examples), total(batches)

    def get_epoch_state(self) -> Any:
        return [scheme.get_epoch_state() for scheme in self.schemes]

    def set_epoch_state(self, state: Any) -> None:
        for scheme, own in zip(self.schemes, state, strict=True):
            scheme.set_epoch_state(own)


def cross_validation(
    scheme_class: type[IterationScheme],
    num_examples: int,
    num_folds: int,
    strict: bool = True,
    **kwargs: Any,
) -> Iterator[tuple[Any, ...]]:
    """Yield a ``(train, valid)`` pair of schemes for each fold.

    Parameters
    ----------
    scheme_class
        Called with the indices and `kwargs`.
    num_examples, num_folds
        Fold ``i`` is the rows from ``n * i // k`` up to ``n * (i + 1) // k``.
    strict
        Refuse folds of unequal size. If false, each fold's size is yielded third.
    """
    if num_examples % whole_number(num_folds, "num_folds") and strict:
        raise ValueError(
            f"{num_examples} examples do not make {num_folds} equal folds. "
            "Pass strict=False to allow unequal ones."
        )
    make: Any = scheme_class
    for fold in range(num_folds):
        start, stop = num_examples * fold // num_folds, num_examples * (fold + 1) // num_folds
        train = make([*range(start), *range(stop, num_examples)], **kwargs)
        valid = make(range(start, stop), **kwargs)
        yield (train, valid) if strict else (train, valid, stop - start)
