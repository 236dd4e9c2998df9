"""Stages that tokenise, repeat and pad."""

from functools import partial

import tokenizers

from fuel_stream import transformers as t
from fuel_stream.datasets import IterableDataset
from fuel_stream.transformers.sequences import Tokenize
from tests.transformers.catalogue import Entry, dense, ragged, text
from tests.transformers.catalogue.basic import on_both, shuffled


def letters():
    """Make a tokenizer that gives each character's code, or 0 past Latin-1."""
    vocabulary = {chr(code): code for code in range(256)}
    return tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="\0"))


ENTRIES = {
    **on_both("Tokenize", lambda stream: Tokenize(stream, letters(), eos=1), [text]),
    **on_both("Repeat", partial(t.Repeat, epochs=2), [dense]),
    "Repeat-iterable": Entry(lambda: t.Repeat(IterableDataset(range(3)).stream(), 3)),
    "Repeat-endless": Entry(lambda: t.Take(t.Repeat(t.Shuffle(shuffled(text), 2)), 10)),
    "Padding-options": Entry(
        lambda: t.Padding(ragged(3), "tokens", value=-1, side="left", multiple=2)
    ),
}
