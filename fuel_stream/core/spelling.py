"""What a misspelt name may have meant."""

import difflib
from collections.abc import Iterable


def did_you_mean(given: Iterable[object], names: Iterable[str]) -> str:
    """Give a sentence, after a space, on the name nearest to an unknown one; or ""."""
    names = list(map(str, names))
    for name in map(str, given):
        if name not in names and (nearest := difflib.get_close_matches(name, names, 1)):
            return f" Did you mean {nearest[0]!r}?"
    return ""
