"""Everything that the commands print goes through here, since it may quote a file."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fuel_stream.core.tables import Rows, printable, text_table

PROGRAM = "fuel-stream"


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def say_table(rows: Rows, indent: str = "") -> None:
    for line in text_table(rows).split("\n"):
        say(indent + line)


def complain(message: str, kind: str = "error") -> None:
    """Print a message as one line of standard error."""
    line = " ".join(part.strip() for part in message.split("\n") if part.strip())
    print(printable(f"{PROGRAM}: {kind}: {line}"), file=sys.stderr)


class _WarningLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage(), "warning")


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    logger, handler = logging.getLogger("fuel_stream"), _WarningLines(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(str(message), "warning")
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress_bar(unit: str, is_wanted: bool | None) -> Iterator[Callable[[int, int], None]]:
    """Return a function of the work done and the total. With None, only a terminal gets a bar."""
    from tqdm import tqdm

    with tqdm(unit=f" {unit}", disable=None if is_wanted is None else not is_wanted) as bar:

        def move(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield move


def size_in_words(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
