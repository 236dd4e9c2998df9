"""Other libraries' tokenizers, as functions from texts to ids."""

import copy
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import xxhash

from fuel_stream.core.compat import is_instance
from fuel_stream.fingerprint.libraries import is_tokenizer

Encoder: TypeAlias = Callable[[list[str]], list[list[int]]]

# A transformers tokenizer that has one of these of its own does more than call its backend.
_STEPS = ("__call__", "_encode_plus", "_batch_encode_plus", "_switch_to_input_mode")


def encoder_for(tokenizer: Any) -> Encoder:
    if is_instance(tokenizer, "tokenizers", "CompiledTokenizer"):
        return _Compiled(tokenizer)
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        if hasattr(tokenizer, "compile"):
            return _Compiled(tokenizer.compile())
        return _Tokenizers(tokenizer, tokenizer.encode_special_tokens, truncates=True)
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
            return _Tokenizers(backend, tokenizer.split_special_tokens, truncates=False)
    return _Transformers(tokenizer)


class _Tokenizers:
    """A copy of a ``tokenizers.Tokenizer``. It finds no offsets, and workers import little."""

    _public_name = "tokenizer"

    def __init__(self, tokenizer: Any, splits_special_tokens: bool, truncates: bool) -> None:
        self.tokenizer, self.splits_special_tokens = copy.copy(tokenizer), splits_special_tokens
        # Padding would make a text's ids depend on the texts beside it.
        self.tokenizer.no_padding()
        if not truncates:
            self.tokenizer.no_truncation()
        self.definition = xxhash.xxh3_128_hexdigest(self.tokenizer.to_str().encode())

    def _fingerprint(self) -> dict[str, Any]:
        return {"tokenizers": self.definition, "split_special_tokens": self.splits_special_tokens}

    def __call__(self, texts: list[str]) -> list[list[int]]:
        # A pickle leaves this setting out.
        if self.tokenizer.encode_special_tokens != self.splits_special_tokens:
            self.tokenizer.encode_special_tokens = self.splits_special_tokens
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]


class _Compiled:
    """The only kind that encodes in tokenizers 1.0 and later. It cannot be changed."""

    _public_name = "tokenizer"

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.definition = xxhash.xxh3_128_hexdigest(pickle.dumps(tokenizer, protocol=5))

    def _fingerprint(self) -> dict[str, Any]:
        return {"compiled": self.definition}

    def __call__(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch(texts, padding=None)]


class _Transformers:
    _public_name = "tokenizer"

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def _fingerprint(self) -> dict[str, Any]:
        return {"transformers": self.tokenizer}

    def __call__(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, return_attention_mask=False, verbose=False)["input_ids"]


class _Tiktoken:
    _public_name = "tokenizer"

    def __init__(self, encoding: Any) -> None:
        self.encoding = encoding
        # It has no public way to tell its pattern. Its name says nothing of a handmade one.
        ranks = sorted(encoding._mergeable_ranks.items())
        self.definition = xxhash.xxh3_128_hexdigest(repr((encoding._pat_str, ranks)).encode())

    def _fingerprint(self) -> dict[str, Any]:
        return {"tiktoken": self.definition}

    def __call__(self, texts: list[str]) -> Any:
        # The batch method starts threads, which one text is not worth.
        if len(texts) == 1:
            return [self.encoding.encode_ordinary(texts[0])]
        return self.encoding.encode_ordinary_batch(texts)
