"""Integer codes that stand for names, and their translation from one numbering to another."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import Names, SourceSpec
from fuel_stream.core.values import Array, is_object_array, object_array
from fuel_stream.exceptions import SpecError


def categories_of(spec: Mapping[str, SourceSpec]) -> dict[str, list[Any]]:
    return {name: list(s.categories) for name, s in spec.items() if s.categories is not None}


def var_names_of(spec: Mapping[str, SourceSpec]) -> Array:
    """Give those of the first source that has any, or raise AttributeError."""
    for own in spec.values():
        if own.var_names is not None:
            return object_array(own.var_names)
    raise AttributeError(f"None of the sources {tuple(spec)} has var_names.")


def united(numberings: Iterable[Sequence[Any]]) -> tuple[Names, list[Array | None]]:
    """Give all the names, the first numbering's first, and a table of each one's new codes.

    A table is None if no code changes. Its last entry is for -1, which marks a missing value.
    """
    names: list[Any] = []
    codes: dict[Any, int] = {}
    tables: list[Array | None] = []
    for own in numberings:
        is_same = list(own[: len(names)]) == names[: len(own)]
        for name in own[len(names) :] if is_same else own:
            if is_same or name not in codes:
                codes.setdefault(name, len(names))
                names.append(name)
        tables.append(None if is_same else np.array([*map(codes.__getitem__, own), -1]))
    return tuple(names), tables


def shared_numbering(
    source: str, specs: Sequence[SourceSpec]
) -> tuple[Names | None, Sequence[Array | None]]:
    """Unite the categories of data that is joined. If some has none, no code may change."""
    known = [spec.categories for spec in specs if spec.categories is not None]
    names, tables = united(known)
    if len(known) == len(specs):
        return names, tables
    if any(table is not None for table in tables):
        raise SpecError(
            f"Source {source!r} has different categories in some of the data that is joined, and "
            "none in the rest, so it cannot be translated. Declare those too, with "
            "SourceSpec(categories=...)."
        )
    return None, [None] * len(specs)


def can_hold(dtype: Any, count: int) -> bool:
    """Tell whether a dtype has an exact value for each of so many codes."""
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf":
        return False
    return count - 1 <= (2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max)


def recoded(codes: Any, table: Array, source: str) -> Any:
    """Translate an example or a batch, keeping its type. Negative codes stay as they are."""
    if type(codes) in (list, tuple) or is_object_array(codes):
        parts = [recoded(part, table, source) for part in codes]
        return object_array(parts) if is_object_array(codes) else type(codes)(parts)
    old, count = np.asarray(codes), len(table) - 1
    if not can_hold(old.dtype, int(table.max()) + 1):
        raise SpecError(
            f"Source {source!r} is {old.dtype}, which cannot hold the codes of {table.max() + 1} "
            "categories. Cast it to a wider integer, in all the data that is joined."
        )
    if (strange := ~(old < count) | (old != np.floor(old))).any():
        raise SpecError(
            f"Source {source!r} holds {old[strange][0]}, which is not the code of one of its "
            f"{count} categories, so it cannot be translated. Mark a missing value with -1."
        )
    new = np.where(old < 0, old, table[np.maximum(old, 0).astype(np.intp)]).astype(old.dtype)
    if type(codes) in (int, float):
        return new.item()
    return new[()] if isinstance(codes, np.generic) else new


def agreed_var_names(source: str, specs: Mapping[str, SourceSpec]) -> Names | None:
    """Give the column names of those specs that have any. The keys say whose the specs are."""
    known = [(owner, s.var_names) for owner, s in specs.items() if s.var_names is not None]
    for owner, names in known[1:]:
        if names != known[0][1]:
            raise SpecError(
                f"Source {source!r} has different var_names in {known[0][0]} and {owner}, so the "
                "same column would mean different things. Give them the same, in the same order."
            )
    return known[0][1] if known else None
