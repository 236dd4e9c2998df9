"""Text to token ids."""

import contextlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import EpochState
from fuel_stream.core.failures import Failure, blame, never_skip
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec, dtype_name
from fuel_stream.core.values import Array, Item, object_array, whole_number
from fuel_stream.parallel.lookahead import Lookahead
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.delegation import delegates
from fuel_stream.streams.epochs import repeats_itself
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Stage, stages
from fuel_stream.transformers.base import Transformer, checked_names
from fuel_stream.transformers.encoders import Truncation, encoder_for

_MOST_EXAMPLES = 512
_MOST_CHARACTERS = 2**21


class Tokenize(Transformer):
    """Turn each text into an array of token ids. A batch of them is ragged.

    The ids are those of ``tokenizer.encode(text)``, with any special tokens that it adds, but
    never padded. One that the text already has in that place is not added again. For tiktoken
    the ids are those of ``encode_ordinary``. On a stream of examples it reads ahead, to encode
    many texts in one call. A value that is not text raises ValueError.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    tokenizer
        A ``tokenizers.Tokenizer``, a ``transformers`` tokenizer or a ``tiktoken.Encoding``.
        Finish setting it up first, as the stage may work with a copy.
    which_sources
        The sources to encode. By default, all but those that the spec knows not to be text.
    eos
        An id to end each text's with, unless they end with it already.
    dtype
        An integer dtype that holds every id.
    add_special_tokens
        False leaves out those that the tokenizer would add.
    truncate
        The most ids for a text, with its special tokens and `eos`, which are kept. False keeps
        all, and True cuts as a ``tokenizers.Tokenizer`` is set to. By default, a text that
        such a setting would cut raises ValueError.
    """

    _revision = 2
    stateless = True
    _keeps_examples = True
    # The examples that have been read ahead, each with its result unless that failed.
    _ready: EpochState[deque[tuple[Item, Item | None]] | None] = None
    # How many were asked for last time, and the input's position after the last example.
    _ahead: EpochState[int] = 0
    _position: EpochState[int] = 0

    def __init__(
        self,
        data_stream: AbstractDataStream,
        tokenizer: Any,
        *,
        which_sources: str | Iterable[str] | None = None,
        eos: int | None = None,
        dtype: Any = "int32",
        add_special_tokens: bool = True,
        truncate: int | bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        self.which_sources = _text_sources(data_stream, which_sources)
        self._columns = [n for n, name in enumerate(self.sources) if name in self.which_sources]
        self.eos = None if eos is None else whole_number(eos, "eos", 0)
        self._encoder = encoder_for(tokenizer)
        if np.dtype(dtype).kind not in "iu":
            raise ValueError(f"dtype must be one of integers, not {dtype!r}.")
        self.dtype, self.add_special_tokens = np.dtype(dtype).name, bool(add_special_tokens)
        # The special tokens that the tokenizer puts around every text.
        self._added: list[int] = list(self._encoder([""], True)[0]) if add_special_tokens else []
        self.truncate, self._truncation = truncate, self._truncation_for(truncate)

    def _truncation_for(self, truncate: int | bool | None) -> Truncation | None:
        if truncate is True and self._encoder.truncation is None:
            raise ValueError("The tokenizer is not set to truncate, so give truncate= a length.")
        if truncate is None or isinstance(truncate, bool):
            return None if truncate is False else self._encoder.truncation
        least = len(self._added) + (self.eos is not None) + 1
        return Truncation(whole_number(truncate, "truncate", least))

    def _fingerprint(self) -> dict[str, Any]:
        cut = self._truncation and list(self._truncation)
        return super()._fingerprint() | {"tokenizer": self._encoder, "truncation": cut}

    def transform_batch(self, batch: Item) -> Item:
        values = list(batch)
        for column in self._columns:
            values[column] = object_array(self._ids(batch[column], column))
        return tuple(values)

    def transform_example(self, example: Item) -> Item:
        if (ready := self._ready) is None:
            return self._encoded([example])[0]
        if not ready or ready[0][0] is not example:
            examples = self._with_next(example)
            ready = self._ready = deque((each, None) for each in examples)
            # An error is raised again when it is that example's turn.
            with contextlib.suppress(Exception):
                ready = self._ready = deque(zip(examples, self._encoded(examples), strict=True))
        self._position = self.child_epoch_iterator.position
        example, result = ready.popleft()
        return result or self._encoded([example])[0]

    def example_step(self) -> None:
        return None  # It reads examples ahead by itself, to encode them together.

    def _choose_hook(self) -> str:
        # This runs before an epoch's first item. A worker is given one example at a time.
        is_serial = self.first_epoch_state is not None and not delegates.get(None)
        may_peek = is_serial and all(map(_may_be_read_ahead, stages(self.data_stream)))
        self._ready, self._ahead, self._position = deque() if may_peek else None, 0, -1
        return super()._choose_hook()

    def _with_next(self, first: Item) -> list[Item]:
        """Give an example and those that come next, twice as many as last time."""
        child: Any = self.child_epoch_iterator
        # Loader workers pass over one another's examples, which must not be encoded here.
        is_in_a_row = self._ahead or child.position == self._position + 1
        # A save may have put a reader of its own in between.
        may_peek = is_in_a_row and (isinstance(child, DataIterator) or type(child) is Lookahead)
        self._ahead = min(2 * self._ahead + 1, _MOST_EXAMPLES) if may_peek else 0
        if self._ahead and isinstance(child, DataIterator):
            # Reading on may refill it. The lookahead copies the later ones.
            first = copied(first)
            child = self.child_epoch_iterator = Lookahead(child)  # type: ignore[assignment]
        examples: list[Item] = []
        characters = 0
        while len(examples) < self._ahead and characters < _MOST_CHARACTERS:
            if isinstance(example := child.peek(len(examples)), Failure):
                break
            examples.append(example)
            characters += sum(len(value) for value in example if isinstance(value, str | bytes))
        return [first, *examples]

    def _encoded(self, examples: list[Item]) -> list[Item]:
        columns: list[Sequence[Any]] = list(zip(*examples, strict=True))
        for column in self._columns:
            columns[column] = self._ids(columns[column], column)
        return list(zip(*columns, strict=True))

    def _ids(self, values: Iterable[Any], column: int) -> list[Array]:
        name, texts = self.data_stream.sources[column], list(values)
        for row, text in enumerate(texts):
            if problem := _problem_with(text):
                error = ValueError(f"Tokenize needs text, but source {name!r} holds {problem}.")
                blame(error, row)
                raise error
        try:
            encoded = self._encoder(texts, self.add_special_tokens) if texts else []
        except BaseException as error:
            # SkipErrors would take neither tokenizers' plain Exceptions nor a panic in Rust.
            if type(error) is not Exception and type(error).__name__ != "PanicException":
                raise
            raise ValueError(f"Source {name!r} cannot be tokenized: {error}") from error
        return [self._array(ids, name, row) for row, ids in enumerate(encoded)]

    def _array(self, ids: list[int], name: str, row: int) -> Array:
        head, body, tail = _without_repeats(ids, self._added)
        if self.eos is not None and tail[-1:] != [self.eos]:
            body = body[:-1] if not tail and body[-1:] == [self.eos] else body
            tail = [*tail, self.eos]
        if (cut := self._truncation) is not None:
            if self.truncate is None and len(ids) > cut.length:
                _refuse(
                    f"Source {name!r} has a text of {len(ids)} tokens, which the tokenizer is set "
                    f"to cut to {cut.length}. Pass truncate=False to keep them all, or "
                    "truncate=True to cut it.",
                    row,
                )
            if self.truncate and (extra := len(head) + len(body) + len(tail) - cut.length) > 0:
                body = body[extra:] if cut.side == "left" else body[:-extra]
        try:
            return np.array(head + body + tail if head or tail else body, self.dtype)
        except OverflowError as error:
            _refuse(f"Source {name!r} has too large an id ({error}). Pass a wider dtype=.", row)

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        ids = SourceSpec(np.dtype(self.dtype), (None,))
        return {**spec, **dict.fromkeys(self.which_sources, ids)}

    def _passed_labels(self, labels: Labels) -> Labels:
        return {name: axes for name, axes in labels.items() if name not in self.which_sources}


def _refuse(message: str, row: int) -> NoReturn:
    """Raise for a setting that does not suit the texts. Skipping those would bias the data."""
    error = ValueError(message)
    blame(error, row)
    never_skip(error)
    raise error from None


def _without_repeats(ids: list[int], added: list[int]) -> tuple[list[int], list[int], list[int]]:
    """Split ids into the added tokens before the text, its own less any repeat, and those after."""
    if ids == added:
        return ids[:-1], [], ids[-1:]
    for count in range(len(added), -1, -1) if added else ():
        head, tail = added[:count], added[count:]
        stop = len(ids) - len(tail)
        if ids[:count] == head and ids[stop:] == tail and count <= stop:
            body = ids[count:stop]
            body = body[count:] if body[:count] == head else body
            return head, body[: -len(tail)] if tail and body[-len(tail) :] == tail else body, tail
    return [], ids, []


def _text_sources(stream: AbstractDataStream, given: Any) -> tuple[str, ...]:
    spec = declared_spec(stream)
    texts = [name for name, own in spec.items() if any(own.dtype is t for t in (None, str, object))]
    names: tuple[str, ...] = checked_names(
        texts or stream.sources if given is None else given, stream, "which_sources"
    )
    if others := [name for name in names if name not in texts]:
        raise ValueError(
            f"Tokenize needs text, but source {others[0]!r} holds "
            f"{dtype_name(spec[others[0]].dtype)}. Choose the sources with which_sources, and "
            "decode any bytes first."
        )
    return names


def _problem_with(text: Any) -> str | None:
    if not isinstance(text, str):
        return f"{text!r:.80}. Choose the sources with which_sources, or Filter such examples out"
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"half of a surrogate pair at character {error.start}. Mend or drop that text"
    return None


def _may_be_read_ahead(stage: Stage) -> bool:
    """Tell a stage that leaves no trace of having been read further than was used."""
    carried = stage.carried_state()
    moves_on = carried.generators or carried.draws_globally or carried.is_endless
    return not moves_on and (repeats_itself(stage) or not stage.stage_inputs())
