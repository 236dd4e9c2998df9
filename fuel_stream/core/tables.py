"""Tables for a terminal and a notebook. Their cells may come from a file, so all are escaped."""

import html
from collections.abc import Sequence
from typing import TypeAlias

Rows: TypeAlias = Sequence[Sequence[str]]


class Html(str):
    """A cell that we have made, and that is not to be escaped."""


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey or hide, such as ESC and bidirectional marks."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def text_table(rows: Rows) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(rows: Rows, caption: str | None = None) -> str:
    """Make a table whose first row is its heading."""

    def element(tag: str, text: str) -> str:
        inner = text if type(text) is Html else html.escape(printable(text))
        return f'<{tag} style="text-align: left">{inner}</{tag}>'

    def line(tag: str, row: Sequence[str]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in row)}</tr>"

    # Without these classes, a notebook typesets whatever stands between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"{'' if caption is None else element('caption', caption)}"
        f"<thead>{line('th', rows[0])}</thead>"
        f"<tbody>{''.join(line('td', row) for row in rows[1:])}</tbody></table>"
    )
