"""A dataset over anything that can be iterated."""

import copy
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import LEFT_OUT, assignable, data_hook
from fuel_stream.core.failures import never_skip
from fuel_stream.core.randomness import CarriedState, generators_in
from fuel_stream.core.spec import SourceSpec, spec_of_examples
from fuel_stream.core.values import Item, is_table
from fuel_stream.datasets.base import Dataset
from fuel_stream.readers.files import refuse_path

_END: Any = object()
# By source, the values that have been taken from a one-shot iterator only to be looked at.
_Peeked: TypeAlias = dict[str, deque[Any]]


def _is_unstarted(iterable: Any) -> bool:
    return inspect.isgenerator(iterable) and inspect.getgeneratorstate(iterable) == "GEN_CREATED"


class _SourcesIterator(Iterator[Item]):
    """Reads the sources in step. Fuel's subclasses expect `next` of the state to give an item."""

    # Whether an earlier epoch had read from a one-shot source. None until the first read.
    is_late: bool | None = None
    has_items = False

    def __init__(self, iterables: Iterable[Any], sources: Sequence[str], peeked: _Peeked) -> None:
        self.iterators, self.sources = [iter(iterable) for iterable in iterables], sources
        self._peeked = peeked

    def _next_of(self, name: str, iterator: Iterator[Any]) -> Any:
        return waiting.popleft() if (waiting := self._peeked.get(name)) else next(iterator, _END)

    def __next__(self) -> Item:
        if self._peeked:
            item = tuple(map(self._next_of, self.sources, self.iterators))
        else:
            item = tuple([next(iterator, _END) for iterator in self.iterators])
        for value in item:
            if value is _END:
                ended = [n for n, v in zip(self.sources, item, strict=True) if v is _END]
                if len(ended) == len(item):
                    self._check_whole()
                    raise StopIteration
                raise ValueError(f"The sources must have one length, but {ended} ended early.")
        self.has_items = True
        return item

    def _check_whole(self) -> None:
        # An iterator whose class is written in Python may have started over by itself.
        may_restart = all(inspect.isfunction(type(it).__iter__) for it in self.iterators)
        if self.is_late and not (may_restart and self.has_items):
            raise ValueError(
                "IterableDataset holds a one-shot iterator, and this epoch lacks the items that "
                "were read from it before. Give it an object whose __iter__ starts again, such "
                "as a list, or save it with preprocess_dataset and stream the result."
            )


class IterableDataset(Dataset):
    """Examples from iterables, read in order.

    Parameters
    ----------
    iterables
        A dict from source name to iterable, or one iterable, which is named ``'data'``.
        A DataFrame gives a source for each column. A generator lasts for one epoch only: a later
        one raises ValueError on reaching its end.
    **kwargs
        As for `Dataset`.
    """

    example_iteration_scheme = None
    _scanned: dict[str, SourceSpec]

    # For subclasses that make their own data and never call __init__.
    _iterables: Mapping[str, Any] = {}
    _unstarted: Sequence[str] = ()
    _was_read: bool = False
    _peeked: _Peeked

    def __init__(self, iterables: Mapping[str, Any] | Iterable[Any], **kwargs: Any) -> None:
        are_named = isinstance(iterables, Mapping) or is_table(iterables)
        given: dict[str, Any] = dict(iterables) if are_named else {"data": iterables}
        self.provides_sources = tuple(given)
        super().__init__(**kwargs)
        self._hold(given)

    def _fingerprint(self) -> dict[str, Any]:
        peeked = {name: list(own) for name, own in vars(self).get("_peeked", {}).items() if own}
        return super()._fingerprint() | {"iterables": self._iterables, "peeked": peeked or LEFT_OUT}

    def _hold(self, iterables: Mapping[str, Any]) -> None:
        self._iterables, self._peeked = iterables, {}
        for name, iterable in iterables.items():
            refuse_path(iterable, self)
            if not isinstance(iterable, Iterable):
                hint = " Call it to get one." if callable(iterable) else ""
                raise ValueError(
                    f"Source {name!r} is a {type(iterable).__name__}, not an iterable.{hint}"
                )
            if is_table(iterable):
                raise ValueError(
                    f"Source {name!r} is a DataFrame, which would give only its column names. "
                    "Pass its to_numpy(), or make each column a source."
                )
        lengths = self._source_lengths()
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The sources must have one length, but they have {lengths}.")
        self._was_read = False
        self._unstarted = [name for name in self.sources if _is_unstarted(self._iterables[name])]
        self._scanned = {}

    @property
    def iterables(self) -> list[Any]:
        """The iterable of each of `sources`."""
        return [self._iterables[name] for name in self.sources if name in self._iterables]

    @iterables.setter
    def iterables(self, values: Sequence[Any]) -> None:
        given = dict(zip(self.sources, values, strict=True))
        self._hold({**vars(self).get("_iterables", {}), **given})

    @assignable
    def num_examples(self) -> int | float:
        """The number of examples, or NaN when no source has a length."""
        return next(iter(self._source_lengths().values()), float("nan"))

    def _source_lengths(self) -> dict[str, int]:
        pairs = zip(self.sources, self.iterables, strict=False)
        return {name: len(iterable) for name, iterable in pairs if isinstance(iterable, Sized)}

    @data_hook
    def open(self) -> Iterator[Item]:
        return _SourcesIterator(self.iterables, self.sources, vars(self).get("_peeked", {}))

    def _peeking_copy(self) -> "IterableDataset | None":
        """Give a copy that leaves what it takes from one-shot iterators for this dataset."""
        once = {n: it for n, it in self._iterables.items() if isinstance(it, Iterator)}
        # An iterator whose class is written in Python may start over by itself.
        may_restart = any(inspect.isfunction(type(it).__iter__) for it in once.values())
        if not once or may_restart or type(self).open is not IterableDataset.open:
            return None
        twin = copy.copy(self)
        twin._hold({**self._iterables, **{n: self._peek(n, it) for n, it in once.items()}})
        twin._was_read = self._is_spent
        self._was_read, self._unstarted = twin._was_read, ()
        return twin

    def _peek(self, name: str, iterator: Iterator[Any]) -> Iterator[Any]:
        waiting = self._peeked.setdefault(name, deque())
        yield from map(copied, list(waiting))
        try:
            for value in iterator:
                waiting.append(copied(value))
                yield value
        except Exception:
            self._was_read = True  # The error has ended it, so a later epoch lacks the rest.
            raise

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is None or request is not None:
            raise ValueError(
                "IterableDataset needs the state from open() and takes no requests. For batches "
                "use dataset.stream(batch_size), and for indices an IndexableDataset."
            )
        if isinstance(state, _SourcesIterator) and state.is_late is None:
            state.is_late = self._is_spent
        self._was_read = True
        try:
            item: Item = next(state)
        except Exception as error:
            # An error ends a generator, and the rest of its items would be lost in silence.
            never_skip(error)
            raise
        return item

    @assignable
    def stateless(self) -> bool:
        return all(type(it) in (list, tuple, range, np.ndarray, np.memmap) for it in self.iterables)

    @property
    def _is_spent(self) -> bool:
        if any(not _is_unstarted(self._iterables[name]) for name in self._unstarted):
            return True
        return self._was_read and any(isinstance(it, Iterator) for it in self.iterables)

    def carried_state(self) -> CarriedState:
        return CarriedState(generators_in(self), is_spent=self._is_spent)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        for name in set(self.sources) - set(self._scanned):
            self._scanned[name] = spec_of_examples(self._iterables[name])
        return self._scanned
