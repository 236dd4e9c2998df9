"""Lines of text, however the files were saved."""

import codecs
import contextlib
import importlib
import io
import itertools
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)", "lzma": rb"\xfd7zXZ\0"}
_HEAD_BYTES = 16

# Text is decoded many lines ahead. Bad bytes are carried along as lone surrogates, so that the
# error comes at their own line.
_ESCAPE, _FIRST_ESCAPE = "fuel_stream.escape", 0xDC00
_ESCAPED = re.compile("[\udc00-\udcff]+")


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return "".join(chr(_FIRST_ESCAPE + byte) for byte in bad), error.end


codecs.register_error(_ESCAPE, _escape)


class LineReader(Iterator[str]):
    """The lines of one file after another, each ending in LF. Pickles and forks mid-file."""

    def __init__(self, paths: Sequence[str], encoding: str | None) -> None:
        self._paths, self._encoding = paths, encoding
        self._index = self._lines_read = 0
        self._file: io.TextIOWrapper | None = None

    @property
    def where(self) -> str:
        """The place of the line that was read last."""
        return f"{self._paths[self._index]}, line {self._lines_read}"

    def __next__(self) -> str:
        while self._index < len(self._paths):
            # A byte-order mark also starts a later line where files have been joined.
            if line := self._read().lstrip("\ufeff"):
                self._lines_read += 1
                if not line.isascii() and (bad := _ESCAPED.search(line)):
                    raise self._undecodable(bad)
                return line if line[-1] == "\n" else line + "\n"
            self.close()
            self._index, self._lines_read = self._index + 1, 0
        raise StopIteration

    def _read(self) -> str:
        try:
            # A forked child would share the file's offset with its parent.
            if self._file is None or self._pid != os.getpid():
                self._file = self._open()
            return self._file.readline()
        except Exception as error:
            self.close()
            error.add_note(f"While reading {self._paths[self._index]}.")
            raise

    def _open(self) -> io.TextIOWrapper:
        self.close()
        with contextlib.ExitStack() as stack:
            binary: Any = stack.enter_context(open(self._paths[self._index], "rb"))
            for module, signature in _COMPRESSIONS.items():
                if re.match(signature, binary.peek(_HEAD_BYTES)):
                    binary = stack.enter_context(importlib.import_module(module).open(binary))
                    break
            encoding = self._encoding_of(binary.peek(_HEAD_BYTES)[:_HEAD_BYTES])
            file = stack.enter_context(io.TextIOWrapper(binary, encoding, _ESCAPE))
            if sum(1 for _ in itertools.islice(file, self._lines_read)) < self._lines_read:
                raise ValueError(f"Cannot go on from {self.where}: the file is now shorter.")
            self._close_file = weakref.finalize(self, stack.pop_all().close)
        self._pid = os.getpid()
        return file

    def _encoding_of(self, head: bytes) -> str:
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        if self._encoding is None and b"\0" in head:
            raise ValueError(
                f"{self._paths[self._index]}, line 1 has NUL bytes, so it is not UTF-8 text. If "
                "it is UTF-16 with no byte-order mark, pass encoding='utf-16-le' or 'utf-16-be'."
            )
        return self._encoding or "utf-8"

    def _undecodable(self, bad: re.Match[str]) -> UnicodeDecodeError:
        assert self._file is not None
        encoding = self._file.encoding
        before = bad.string[: bad.start()].encode(encoding, "replace")
        data = before + bytes(ord(char) - _FIRST_ESCAPE for char in bad.group())
        advice = "Pass the file's encoding as encoding=, such as encoding='cp1252'."
        return UnicodeDecodeError(encoding, data, len(before), len(data), f"{self.where}. {advice}")

    def close(self) -> None:
        """Close the file. Reading goes on from the same line."""
        if self._file is not None:
            self._file = None
            self._close_file()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": None, "_close_file": None}
