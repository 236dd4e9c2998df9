"""A dataset over lines of text."""

import codecs
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from types import MethodDescriptorType
from typing import Any, Literal

from fuel_stream.core.declarations import assignable, left_out
from fuel_stream.core.keys import record_keys
from fuel_stream.core.randomness import CarriedState
from fuel_stream.core.spec import UNKNOWN, SourceSpec, spec_of_examples
from fuel_stream.core.values import Array, Item, whole_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.fingerprint import InputFile
from fuel_stream.readers.files import Files, find_files
from fuel_stream.readers.lines import MAX_LINE_LENGTH, LineReader

__all__ = ["TextFile"]


class TextFile(Dataset):
    """Lines of text as lists of ids, in the one source ``'features'``.

    Lines may end in LF, CRLF or CR, and files may be compressed with gzip, bzip2, xz or zstd.
    A blank line is an example too.

    Parameters
    ----------
    files
        A path or URL of a file or a folder of ``.txt`` files, a glob pattern, or a list of these.
    dictionary
        Maps each token to its id.
    bos_token, eos_token
        The tokens that begin and end each line, or None for none.
    unk_token
        Stands for a token that the dictionary lacks. With None, that raises `KeyError`.
    level
        ``'word'`` splits a line on white space; ``'character'`` takes the stripped line's.
    preprocess
        A function from line to line, such as ``str.lower``. The line ends in a newline.
    encoding
        That of the files with no byte-order mark. UTF-8 by default, whatever the locale.
    max_line_length
        A line of more characters raises `ValueError`.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `Dataset`.
    """

    _provides_sources = ("features",)
    example_iteration_scheme = None
    gives_copies = True
    max_line_length: int = MAX_LINE_LENGTH

    def __init__(
        self,
        files: Files,
        dictionary: Mapping[str, Any],
        bos_token: str | None = "<S>",
        eos_token: str | None = "</S>",
        unk_token: str | None = "<UNK>",
        level: Literal["word", "character"] = "word",
        preprocess: Callable[[str], str] | None = None,
        encoding: str | None = None,
        *,
        max_line_length: int = MAX_LINE_LENGTH,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        tokens = {"bos_token": bos_token, "eos_token": eos_token, "unk_token": unk_token}
        for argument, token in tokens.items():
            if token is not None and token not in dictionary:
                raise ValueError(
                    f"The dictionary lacks the {argument} {token!r}. Add it, or pass "
                    f"{argument}=None."
                )
        if level not in ("word", "character"):
            raise ValueError(f"level must be 'word' or 'character', not {level!r}.")
        if encoding is not None:
            codecs.lookup(encoding)
        found = find_files(files, (".txt",), storage_options)
        self.files, self._folders = found.paths, set(found.folders)
        self.dictionary, self.level = dictionary, level
        self.bos_token, self.eos_token, self.unk_token = bos_token, eos_token, unk_token
        self.preprocess, self.encoding = preprocess, encoding
        self.max_line_length = whole_number(max_line_length, "max_line_length")
        super().__init__(**kwargs)

    @assignable
    def stateless(self) -> bool:
        # A function of the user's may draw random numbers; a method of str does not.
        return self.preprocess is None or isinstance(self.preprocess, MethodDescriptorType)

    def open(self) -> LineReader:
        return LineReader(self.files, self.encoding, self.max_line_length)

    def close(self, state: Any) -> None:
        # A subclass may open any iterator of lines.
        if hasattr(state, "close"):
            state.close()

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is None or request is not None:
            raise ValueError(
                "TextFile needs the state from open() and takes no requests. For batches use "
                "dataset.stream(batch_size)."
            )
        line = next(state)
        if self.preprocess is not None:
            try:
                line = self.preprocess(line)
            except StopIteration as error:
                name = getattr(self.preprocess, "__qualname__", repr(self.preprocess))
                raise RuntimeError(f"The function {name} raised StopIteration.") from error
        ids, missing = self._look_up(line)
        if missing and not unicodedata.is_normalized("NFC", line):
            # Some programs save an accent as a character of its own.
            composed = self._look_up(unicodedata.normalize("NFC", line))
            if len(composed[1]) < len(missing):
                ids, missing = composed
        if missing:
            if self.unk_token is None:
                raise KeyError(
                    f"{getattr(state, 'where', 'TextFile')}: the dictionary lacks "
                    f"{missing[0]!r}. Add it, or pass an unk_token."
                )
            unknown = self.dictionary[self.unk_token]
            ids = [unknown if known is None else known for known in ids]
        if self.bos_token is not None:
            ids.insert(0, self.dictionary[self.bos_token])
        if self.eos_token is not None:
            ids.append(self.dictionary[self.eos_token])
        return (ids,)

    def _look_up(self, line: str) -> tuple[list[Any], list[str]]:
        """Give each token's id or None, and the tokens that have none."""
        tokens = line.split() if self.level == "word" else line.strip()
        ids = list(map(self.dictionary.get, tokens))
        return ids, [token for token, known in zip(tokens, ids, strict=True) if known is None]

    @cached_property
    def _ids_spec(self) -> SourceSpec:
        values = list(self.dictionary.values()) if isinstance(self.dictionary, Mapping) else []
        one = spec_of_examples(values)
        if one.shape is None or isinstance(one.dtype, type):
            return UNKNOWN
        return SourceSpec(one.dtype, (None, *one.shape))

    def carried_state(self) -> CarriedState:
        own = super().carried_state()
        return replace(own, code=[*own.code, *filter(None, [self.preprocess])])

    def row_keys(self, rows: Any) -> Array:
        return record_keys(rows, self.files, self._folders)

    def describe_origin(self, key: Any) -> str:
        return f"{self.files[key[0]]}, line {key[1]}"

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return {"features": self._ids_spec}

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            **left_out("max_line_length", "storage_options"),
            "files": [InputFile(path) for path in self.files],
        }
