"""Lines of text, however the files were saved."""

import codecs
import contextlib
import io
import re
from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any, TypeVar

from fuel_stream.core.reader import Reader
from fuel_stream.core.remote_file import RemoteFile
from fuel_stream.readers.formats import HEAD_BYTES, refuse_binary_format
from fuel_stream.readers.remote.downloads import MOST_AHEAD, Downloads, InOrderReader

_Record = TypeVar("_Record")

MAX_LINE_LENGTH = 64 * 2**20

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NUL_BYTES = 16

# Text is decoded many lines ahead. Bad bytes are carried along as lone surrogates, so that the
# error comes at their own line.
_ESCAPE, _FIRST_ESCAPE = "fuel_stream.escape", 0xDC00
_ESCAPED = re.compile("[\udc00-\udcff]+")


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return "".join(chr(_FIRST_ESCAPE + byte) for byte in bad), error.end


codecs.register_error(_ESCAPE, _escape)


@contextlib.contextmanager
def open_binary(
    path: str, downloads: Downloads | None = None, later: Sequence[str] = ()
) -> Iterator[IO[bytes]]:
    """Open a file, on a disk or at a URL, that may be compressed with gzip, bzip2, xz or zstd."""
    from xopen import xopen

    source: Any = path
    if type(path) is RemoteFile:
        source = io.BufferedReader(InOrderReader(path, downloads or Downloads(), later), 1 << 16)
    # With no threads it starts no other program, and the file can seek.
    with xopen(source, "rb", threads=0) as file:
        yield file


class FileReader(Reader[_Record]):
    """A reader that downloads ahead, from one file into the next, where files are at URLs."""

    def __init__(self, parts: Sequence[str]) -> None:
        super().__init__(parts)
        self._downloads = Downloads()

    def open_file(self, path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        last = self.part + MOST_AHEAD if self._stop is None else self._stop[0]
        later = self.parts[self.part + 1 : min(last, self.part + MOST_AHEAD) + 1]
        return open_binary(path, self._downloads, later if path is self.parts[self.part] else ())


def head_of(path: str) -> bytes:
    """Give a file's first bytes, decompressed; none if it cannot be read."""
    with contextlib.suppress(Exception), open_binary(path) as file:
        return file.read(HEAD_BYTES)
    return b""


def go_to(file: IO[bytes], offset: int) -> None:
    """Move an open file to where an earlier read of it stood."""
    file.seek(max(offset - 1, 0))
    if offset and not file.read(1):
        raise ValueError(f"Cannot go on from byte {offset}: the file is now shorter.")


def line_too_long(path: str, number: int, limit: int) -> ValueError:
    return ValueError(
        f"{path}, line {number} is longer than the limit of {limit:,}. Check that the file is "
        "text with one record on each line, or pass a larger max_line_length."
    )


class LineReader(FileReader[str]):
    """The lines of one file after another, each ending in LF."""

    unit = "line"
    _max_length = MAX_LINE_LENGTH

    def __init__(self, paths: Sequence[str], encoding: str | None, max_length: int) -> None:
        super().__init__(paths)
        self._encoding, self._max_length = encoding, max_length

    def __next__(self) -> str:
        line: Any = super().__next__()
        if isinstance(line, UnicodeDecodeError):
            raise line
        return str(line)

    def read_part(self, path: str, resume: Any) -> Generator[tuple[Any, int, Any], None, None]:
        with self.open_file(path) as binary:
            if resume is None:
                resume = [self._encoding_of(path, binary.read(HEAD_BYTES)), 0, 0]
            encoding, offset, number = resume
            go_to(binary, offset)
            is_utf8 = codecs.lookup(encoding).name == "utf-8"
            text = io.TextIOWrapper(binary, encoding, _ESCAPE, newline="")
            while whole := text.readline(self._max_length + 1):
                number += 1
                if len(whole) > self._max_length:
                    raise line_too_long(path, number, self._max_length)
                # Only in UTF-8 is a line's size in the file sure to follow from its text.
                if is_utf8:
                    is_ascii = whole.isascii()
                    offset += len(whole if is_ascii else whole.encode(errors="surrogateescape"))
                # A byte-order mark also starts a later line where files have been joined.
                if line := whole.lstrip("\ufeff"):
                    record: Any = line.removesuffix("\n").removesuffix("\r") + "\n"
                    if not line.isascii() and (bad := _ESCAPED.search(line)):
                        record = _undecodable(bad, encoding, f"{path}, line {number}")
                    yield record, number, [encoding, offset, number] if is_utf8 else None

    def _encoding_of(self, path: str, head: bytes) -> str:
        refuse_binary_format(path, head)
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        if self._encoding is None and b"\0" in head[:_NUL_BYTES]:
            raise ValueError(
                f"{path}, line 1 has NUL bytes, so it is not UTF-8 text. If it is UTF-16 with no "
                "byte-order mark, pass encoding='utf-16-le' or 'utf-16-be'."
            )
        return self._encoding or "utf-8"


def _undecodable(bad: re.Match[str], encoding: str, where: str) -> UnicodeDecodeError:
    before = bad.string[: bad.start()].encode(encoding, "replace")
    data = before + bytes(ord(char) - _FIRST_ESCAPE for char in bad.group())
    advice = "Pass the file's encoding as encoding=, such as encoding='cp1252'."
    return UnicodeDecodeError(encoding, data, len(before), len(data), f"{where}. {advice}")
