"""Keeping the items for which a predicate is true."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from fuel_stream.core.failures import locate, never_skip
from fuel_stream.core.values import Item
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import failure_place, leak_error
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Step
from fuel_stream.transformers.base import checked_stream
from fuel_stream.transformers.buffering import KeepsExamples
from fuel_stream.transformers.mapping import CallsFunction

_TRUTHS = frozenset({bool, int, float, type(None), np.bool_, np.int64, np.int32, np.uint8})


class Filter(KeepsExamples, CallsFunction):
    """Keep the items, examples or whole batches, for which a predicate is true.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    predicate
        Takes a tuple in source order, and returns one truth value for the whole item.
    stateful
        As for `Mapping`; a filter that drops repeats is one example.
    """

    stateless = CallsFunction.stateless

    def __init__(
        self,
        data_stream: AbstractDataStream,
        predicate: Callable[[Item], Any],
        *,
        stateful: bool | None = None,
        **kwargs: Any,
    ) -> None:
        checked_stream(data_stream, type(self).__name__)
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)
        self.predicate, self.stateful = predicate, stateful
        self._check_function()

    @property
    def _user_function(self) -> Callable[..., Any]:
        return self.predicate

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        child = self.child_epoch_iterator
        for data in child:
            try:
                try:
                    if self._if_kept(data) is not None:
                        return data
                except StopIteration as error:
                    raise leak_error(self, error) from error
            except Exception as error:
                # The position that helps is the input's, not that among the items kept.
                locate(error, failure_place(error, self, child.position - 1, child.origins))
                raise
        raise StopIteration

    def example_step(self) -> Step | None:
        return self._if_kept if self.iteration_scheme is None and self.produces_examples else None

    def stated_counts(self) -> Counts:
        return None, None

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins

    def _if_kept(self, data: Item) -> Item | None:
        verdict = self.predicate(data)
        return data if verdict is True or self._is_true(verdict) else None

    def _is_true(self, verdict: Any) -> bool:
        if type(verdict) not in _TRUTHS and _is_several(verdict, self.stage_is_batched):
            mistake = TypeError(
                f"{self.stage_title} must return one truth value for each item, not "
                f"{verdict!r:.80}. To drop single examples, put Filter before Batch, or after "
                "Unpack. To judge a whole item, use any() or all()."
            )
            never_skip(mistake)
            raise mistake
        return bool(verdict)


def _is_several(verdict: Any, is_batch: bool) -> bool:
    """Tell a collection of verdicts, whose own truth says nothing of theirs."""
    if isinstance(verdict, Iterator):
        return True
    if isinstance(verdict, str | bytes) or not isinstance(verdict, Sized):
        return False
    if hasattr(verdict, "shape"):
        return math.prod(verdict.shape) > 1
    if is_batch or not isinstance(verdict, list | tuple):
        return is_batch and len(verdict) > 0
    return len(verdict) > 0 and all(isinstance(each, bool | np.bool_) for each in verdict)
