"""Other libraries' tokenizers, as functions from texts to ids."""

import copy
import json
import pickle
import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import xxhash

from fuel_stream.core.compat import is_instance
from fuel_stream.fingerprint.libraries import is_tokenizer

# A transformers tokenizer that has one of these of its own does more than call its backend.
_STEPS = ("__call__", "_encode_plus", "_batch_encode_plus", "_switch_to_input_mode")


class Truncation(NamedTuple):
    """The most ids that a text may have, and the side on which it is cut."""

    length: int
    side: str = "right"


class Encoder(ABC):
    """Encodes texts in full, with no padding."""

    _public_name = "tokenizer"
    # What the tokenizer itself is set to do to every text.
    truncation: Truncation | None = None

    @abstractmethod
    def __call__(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]: ...


def encoder_for(tokenizer: Any) -> Encoder:
    if is_instance(tokenizer, "tokenizers", "CompiledTokenizer"):
        return _Compiled(tokenizer)
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        if hasattr(tokenizer, "compile"):
            return _Compiled(tokenizer.compile())
        encoder = _Tokenizers(tokenizer, tokenizer.encode_special_tokens)
        if setting := tokenizer.truncation:
            encoder.truncation = Truncation(setting["max_length"], setting["direction"])
        return encoder
    if is_instance(tokenizer, "tiktoken", "Encoding"):
        return _Tiktoken(tokenizer)
    if not is_tokenizer(tokenizer):
        raise TypeError(
            "Tokenize needs a tokenizer of tokenizers, transformers or tiktoken, not "
            f"{tokenizer!r:.80}. Load it first, or apply a function with SourcewiseMapping."
        )
    plain, own = sys.modules["transformers"].PreTrainedTokenizerFast, type(tokenizer)
    if all(getattr(own, name, None) is getattr(plain, name, None) for name in _STEPS):
        backend = tokenizer.backend_tokenizer
        if hasattr(backend, "encode_batch_fast"):
            return _Tokenizers(backend, tokenizer.split_special_tokens)
    return _Transformers(tokenizer)


class _Tokenizers(Encoder):
    """A copy of a ``tokenizers.Tokenizer``. It finds no offsets, and workers import little."""

    def __init__(self, tokenizer: Any, splits_special_tokens: bool) -> None:
        self.tokenizer, self.splits_special_tokens = copy.copy(tokenizer), splits_special_tokens
        # Padding would make a text's ids depend on the texts beside it.
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.definition = xxhash.xxh3_128_hexdigest(self.tokenizer.to_str().encode())

    def _fingerprint(self) -> dict[str, Any]:
        return {"tokenizers": self.definition, "split_special_tokens": self.splits_special_tokens}

    def __call__(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        # A pickle leaves this setting out.
        if self.tokenizer.encode_special_tokens != self.splits_special_tokens:
            self.tokenizer.encode_special_tokens = self.splits_special_tokens
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        return [encoding.ids for encoding in encodings]


class _Compiled(Encoder):
    """The only kind that encodes in tokenizers 1.0 and later. It cannot be changed."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.definition = xxhash.xxh3_128_hexdigest(pickle.dumps(tokenizer, protocol=5))
        # It shows its settings only in its pickle, which holds its tokenizer.json.
        if setting := json.loads(tokenizer.__reduce__()[1][0]).get("truncation"):
            self.truncation = Truncation(setting["max_length"], setting["direction"].lower())

    def _fingerprint(self) -> dict[str, Any]:
        return {"compiled": self.definition}

    def __call__(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch(
            texts, add_special_tokens=add_special_tokens, padding=None, truncation=None
        )
        return [encoding.ids for encoding in encodings]


class _Transformers(Encoder):
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def _fingerprint(self) -> dict[str, Any]:
        return {"transformers": self.tokenizer}

    def __call__(self, texts: list[str], add_special_tokens: bool) -> Any:
        options = {"return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, add_special_tokens=add_special_tokens, **options)["input_ids"]


class _Tiktoken(Encoder):
    def __init__(self, encoding: Any) -> None:
        self.encoding = encoding
        # It has no public way to tell its pattern. Its name says nothing of a handmade one.
        ranks = sorted(encoding._mergeable_ranks.items())
        self.definition = xxhash.xxh3_128_hexdigest(repr((encoding._pat_str, ranks)).encode())

    def _fingerprint(self) -> dict[str, Any]:
        return {"tiktoken": self.definition}

    def __call__(self, texts: list[str], add_special_tokens: bool) -> Any:
        # The batch method starts threads, which one text is not worth.
        if len(texts) == 1:
            return [self.encoding.encode_ordinary(texts[0])]
        return self.encoding.encode_ordinary_batch(texts)
