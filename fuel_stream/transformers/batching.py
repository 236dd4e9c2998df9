"""Transformers between examples and batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.values import Item, examples_of, is_python, stack
from fuel_stream.schemes import ConstantScheme, Counts, IterationScheme, batch_counts
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.segments import BlockReader
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Transformer
from fuel_stream.transformers.buffering import KeepsExamples, Splitting, keeper, read_examples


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
    _blocks: EpochState[BlockReader | None] = None
    _origins: EpochState[Sequence[Origin]] = ()
    _keep: EpochState[Callable[[Item], Item] | None] = None
    # For each source, whether its batches have so far been made of Python's own values.
    _are_python: EpochState[Sequence[bool]] = ()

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

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._blocks = self._keep = None
        self._are_python = ()
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Item:
        if not isinstance(request, int | np.integer) or request < 1:
            raise ValueError(
                f"Batch needs a batch size as its request, not {request!r:.80}. "
                "Use a scheme such as ConstantScheme(32)."
            )
        child, size = self.child_epoch_iterator, int(request)
        if self._keep is None:
            self._blocks, self._keep = BlockReader.of(child), keeper(self.data_stream)
        if self._blocks is not None:
            if (batch := self._blocks.read(size)) is not None:
                self._origins = child.origins
                return batch
            self._blocks = None
        examples, self._origins = read_examples(child, size, self._keep)
        if len(examples) < request:
            if examples and self.strictness == 2:
                raise ValueError(
                    f"The last batch has {len(examples)} examples, not {request}. "
                    "Pass strictness=0 to keep it, or strictness=1 to drop it."
                )
            if not examples or self.strictness == 1:
                raise StopIteration
        pairs = zip(self._are_python or itertools.repeat(True), examples[0], strict=False)
        self._are_python = [so_far and is_python(value) for so_far, value in pairs]
        return tuple([stack(values) for values in zip(*examples, strict=True)])

    def stacks_python(self, number: int) -> bool:
        # A store lets Python's ints and floats mix, but not NumPy's dtypes.
        return any(self._are_python[number : number + 1])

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
