"""Transformers between examples and batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.values import Item, examples_of, stack
from fuel_stream.schemes import ConstantScheme, Counts, IterationScheme, batch_counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.loop import Loop
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Transformer
from fuel_stream.transformers.buffering import KeepsExamples, Splitting


class Batch(KeepsExamples, Transformer):
    """Group examples into batches.

    Examples of one shape are stacked; ragged ones, text and other objects become a 1-D object
    array.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    iteration_scheme
        A scheme of batch sizes, such as ``ConstantScheme(32)``.
    strictness
        A short last batch is kept (0), dropped (1) or an error (2).
    """

    stage_kind = Kind.BATCH
    _loop: EpochState[Loop | None] = None
    _origins: EpochState[Sequence[Origin]] = ()

    def __init__(
        self,
        data_stream: AbstractDataStream,
        iteration_scheme: IterationScheme,
        strictness: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, iteration_scheme=iteration_scheme, **kwargs)
        if not data_stream.produces_examples:
            raise ValueError("Batch needs a stream of examples: put Unpack before it.")
        if iteration_scheme is None or iteration_scheme.requests_examples:
            raise ValueError("Batch needs a scheme of batch sizes, such as ConstantScheme(32).")
        if strictness not in (0, 1, 2):
            raise ValueError(f"strictness must be 0, 1 or 2, not {strictness!r}.")
        self.strictness = strictness

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loop": None}

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._loop = None
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Item:
        if not isinstance(request, int | np.integer) or request < 1:
            raise ValueError(
                f"Batch needs a batch size as its request, not {request!r:.80}. "
                "Use a scheme such as ConstantScheme(32)."
            )
        if self._loop is None or self._loop.iterator is not self.child_epoch_iterator:
            self._loop = Loop(self.child_epoch_iterator)
        if (block := self._loop.read_columns(int(request))) is not None:
            self._origins = block.origins
            return block.columns or ()
        examples, self._origins = self._loop.read_all(int(request))
        if len(examples) < request:
            if examples and self.strictness == 2:
                raise short_batch_error(len(examples), int(request))
            if not examples or self.strictness == 1:
                raise StopIteration
        return tuple([stack(values) for values in zip(*examples, strict=True)])

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self._origins

    def stated_counts(self) -> Counts:
        scheme, available = self.iteration_scheme, self.data_stream.num_examples
        if type(scheme) is not ConstantScheme or available is None:
            return None, None
        asked, batches = scheme.stated_counts()
        if asked is not None and asked <= available:
            return asked, batches
        return batch_counts(available, scheme.batch_size, drop_last=self.strictness == 1)


def short_batch_error(examples: int, size: int) -> ValueError:
    return ValueError(
        f"The last batch has {examples} examples, not {size}. "
        "Pass strictness=0 to keep it, or strictness=1 to drop it."
    )


def split_batch(batch: Item, sources: Sequence[str]) -> list[Item]:
    """Turn a batch into its examples."""
    columns = [examples_of(value) for value in batch]
    if len({len(column) for column in columns}) > 1:
        lengths = {name: len(column) for name, column in zip(sources, columns, strict=True)}
        raise ValueError(f"A batch cannot be split while its sources differ in length: {lengths}.")
    return list(zip(*columns, strict=True))


class Unpack(KeepsExamples, Splitting):
    """Turn a stream of batches into a stream of their examples.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    """

    _examples: EpochState[list[Item]]

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, produces_examples=True, **kwargs)
        if data_stream.produces_examples:
            raise ValueError("Unpack needs a stream of batches, and this one gives examples.")

    def _read_pieces(self) -> int:
        self._examples = split_batch(next(self.child_epoch_iterator), self.sources)
        return len(self._examples)

    def _piece(self, index: int) -> Item:
        return self._examples[index]

    def item_origins(self, request: Any) -> Sequence[Origin]:
        origins = self.child_epoch_iterator.origins
        if self._taken and len(origins) == self._pieces:
            return origins[self._taken - 1 : self._taken]
        return ()

    def stated_counts(self) -> Counts:
        return self.data_stream.num_examples, None
