"""What one example of a source looks like: dtype, shape and axis labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fuel_stream.core.tables import html_table, text_table
from fuel_stream.core.values import as_array, as_tuple, is_sparse, is_untyped, whole_number
from fuel_stream.exceptions import SpecError

__all__ = ["SourceSpec"]

Shape: TypeAlias = tuple[int | None, ...]
Names: TypeAlias = tuple[str | int | float, ...]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class SourceSpec:
    """Describes one example of a source, with no batch axis.

    Parameters
    ----------
    dtype
        A NumPy dtype, or `str`, `bytes` or `object`. None means unknown.
    shape
        None means unknown; None in place of a size means that the axis varies.
    axis_labels
        A name for each axis, or None.
    sparse
        The examples are rows of a SciPy CSR matrix, and `shape` is ``(columns,)``.
    categories
        The name of each integer code, from 0 on. A negative code stands for none.
    var_names
        The name of each column, which is a place along the last axis.
    role
        ``"mask"`` for a picture of class ids, which the picture stages never interpolate or
        recolour.
    timezone
        The zone, such as ``"Europe/Paris"``, of a ``datetime64`` whose values are in UTC. Any
        other dtype has none.

    Notes
    -----
    The role and the two lists of names do not count in equality. `dataclasses.replace` leaves the
    names out, since a stage that changes a spec has usually changed what its numbers mean.
    """

    dtype: Any = None
    shape: Shape | None = None
    axis_labels: tuple[str, ...] | None = None
    sparse: bool = field(default=False, kw_only=True)
    role: str | None = field(default=None, kw_only=True)
    timezone: str | None = field(default=None, kw_only=True)

    if TYPE_CHECKING:
        categories: Names | None = None
        var_names: Names | None = None
    else:
        categories = var_names = None

    def __init__(
        self,
        dtype: Any = None,
        shape: Shape | None = None,
        axis_labels: tuple[str, ...] | None = None,
        *,
        sparse: bool = False,
        categories: Iterable[Any] | None = None,
        var_names: Iterable[Any] | None = None,
        role: str | None = None,
        timezone: str | None = None,
    ) -> None:
        if role not in (None, "mask"):
            raise ValueError(f"role must be 'mask' or None, not {role!r}.")
        if role is not None:
            vars(self)["role"] = role
        if not isinstance(timezone, str | None):
            raise TypeError(f"timezone must be a name such as 'Europe/Paris', not {timezone!r}.")
        labels = axis_labels
        if shape is not None:
            if not isinstance(shape, Iterable):
                raise TypeError(f"shape must be a tuple such as ({shape},), not {shape!r}.")
            shape = tuple(n if n is None else whole_number(n, "A size", 0) for n in shape)
        if labels is not None:
            labels = as_tuple(labels)
        if shape is not None and labels is not None and len(shape) != len(labels):
            raise SpecError(
                f"Shape {shape} has {len(shape)} axes, but there are {len(labels)} labels: "
                f"{labels}. A spec describes one example, so leave out the batch axis."
            )
        vars(self).update(
            dtype=_normal_dtype(dtype), shape=shape, axis_labels=labels, sparse=sparse
        )
        if timezone and is_time(self):
            vars(self)["timezone"] = timezone
        for kind, names in (("categories", categories), ("var_names", var_names)):
            if names is not None:
                vars(self)[kind] = _checked_names(names, kind)

    def _fingerprint(self) -> dict[str, Any]:
        return {name: tuple(v) if type(v) is _CheckedNames else v for name, v in vars(self).items()}

    def with_names(
        self, categories: Iterable[Any] | None = None, var_names: Iterable[Any] | None = None
    ) -> "SourceSpec":
        """Return a copy that has the names that are given, and otherwise this one's."""
        return replace(
            self,
            categories=self.categories if categories is None else categories,  # type: ignore[arg-type]
            var_names=self.var_names if var_names is None else var_names,  # type: ignore[arg-type]
        )

    def _key(self) -> tuple[Any, ...]:
        # The type comes first because NumPy holds float64 equal to None.
        dtype = type(self.dtype), self.dtype, self.timezone
        return (*dtype, self.shape, self.axis_labels, self.sparse)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SourceSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        sparse = ", sparse=True" if self.sparse else ""
        role = f", role={self.role!r}" if self.role else ""
        zone = f", timezone={self.timezone!r}" if self.timezone else ""
        return (
            f"SourceSpec(dtype={dtype_name(self.dtype)}, shape={self.shape}, "
            f"axis_labels={self.axis_labels}{sparse}{role}{zone})"
        )


class _CheckedNames(tuple[Any, ...]):
    """Names that need no second look: there may be many, and each stage copies its specs."""


def _checked_names(names: Any, kind: str) -> Names:
    if type(names) is _CheckedNames:
        return names
    if isinstance(names, str | bytes | Mapping | set) or not isinstance(names, Iterable):
        raise TypeError(f"{kind} must be a list of names in order, not {names!r:.80}.")
    plain = (name.item() if isinstance(name, np.generic) else name for name in names)
    return _CheckedNames(n if type(n) in (str, int, float, bool) else str(n) for n in plain)


def _normal_dtype(dtype: Any) -> Any:
    if dtype is None:
        return None
    dtype = np.dtype(dtype)
    return {"U": str, "T": str, "S": bytes, "O": object}.get(dtype.kind, dtype)


UNKNOWN = SourceSpec()


def dtype_name(dtype: Any) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def same_dtype(first: Any, second: Any) -> bool:
    # A dtype equals a Python type that it can be made from, as dtype('O') does `object`.
    return isinstance(first, np.dtype) == isinstance(second, np.dtype) and bool(first == second)


def is_fixed(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


def is_dense(spec: SourceSpec) -> bool:
    """Tell numbers of one shape, in the machine's byte order."""
    is_numeric = isinstance(spec.dtype, np.dtype) and spec.dtype.isnative
    return is_numeric and is_fixed(spec.shape) and not spec.sparse


def is_time(spec: SourceSpec) -> bool:
    return isinstance(spec.dtype, np.dtype) and spec.dtype.kind == "M"


def common_timezone(specs: Iterable[SourceSpec], what: str = "A source") -> str | None:
    """Give the zone of times that come from any of `specs`, which is UTC if they have several."""
    zones = {spec.timezone for spec in specs if is_time(spec)}
    if None in zones and len(zones) > 1:
        raise SpecError(
            f"{what} would mix times in the zone {min(filter(None, zones))} with times that have "
            "no zone. If those are in UTC, say so with spec= and SourceSpec(timezone='UTC')."
        )
    return "UTC" if len(zones) > 1 else next(iter(zones), None)


def masks_in(spec: Mapping[str, SourceSpec]) -> frozenset[str]:
    """Name the sources that hold class ids: by their role, or because the ids have names."""
    return frozenset(n for n, s in spec.items() if s.role == "mask" or s.categories is not None)


def widen(first: Shape | None, second: Shape | None) -> Shape | None:
    """Give the narrowest shape that both shapes fit."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def fits(shape: Shape, declared: Shape | None) -> bool:
    return declared is None or widen(shape, declared) == declared


def common_spec(specs: Sequence[SourceSpec]) -> SourceSpec:
    """Give what is true of an example that may come from any of `specs`."""
    first = specs[0]
    if any(spec.sparse != first.sparse for spec in specs):
        return UNKNOWN
    shape = first.shape
    for spec in specs:
        shape = widen(shape, spec.shape)
    return SourceSpec(
        first.dtype if all(same_dtype(spec.dtype, first.dtype) for spec in specs) else None,
        shape,
        first.axis_labels if all(s.axis_labels == first.axis_labels for s in specs) else None,
        sparse=first.sparse,
        categories=_agreed([spec.categories for spec in specs]),
        var_names=_agreed([spec.var_names for spec in specs]),
        role=next((spec.role for spec in specs if spec.role), None),
        timezone=common_timezone(specs),
    )


def _agreed(names: Sequence[Names | None]) -> Names | None:
    return names[0] if names.count(names[0]) == len(names) else None


class Spec(dict[str, SourceSpec]):
    """A dict from source to `SourceSpec` that prints as a table."""

    def table_rows(self) -> list[tuple[str, str, str, str]]:
        """Give the table's cells, the heading first."""
        return [("source", "dtype", "shape", "axis labels")] + [
            (
                str(name),
                ("?" if spec.dtype is None else dtype_name(spec.dtype))
                + (f" {spec.timezone}" if spec.timezone else " CSR" * spec.sparse),
                "?" if spec.shape is None else str(spec.shape),
                ", ".join(map(str, spec.axis_labels or ())),
            )
            for name, spec in self.items()
        ]

    def __repr__(self) -> str:
        return text_table(self.table_rows())

    def _repr_html_(self) -> str:
        return html_table(self.table_rows())


def _is_spec(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(s, SourceSpec) for s in value.values())


def declared_spec(owner: Any) -> Spec:
    """Give the spec of a dataset or stream, whose subclass may mean something else by ``spec``."""
    given = owner.spec
    if type(given) is Spec and tuple(given) == tuple(owner.sources):
        return given
    spec: Spec = owner.derived_spec()
    if _is_spec(given):
        spec.update({name: given[name] for name in spec if name in given})
    return spec


def checked_spec(
    spec: Mapping[str, SourceSpec] | None, sources: Sequence[str]
) -> dict[str, SourceSpec]:
    """Check a user's ``spec=`` argument."""
    if spec is None:
        return {}
    if not _is_spec(spec):
        raise TypeError(f"spec must be a dict from source name to SourceSpec, not {spec!r}.")
    if unknown := [name for name in spec if name not in sources]:
        raise SpecError(f"spec names {unknown}, but it can only describe {tuple(sources)}.")
    return dict(spec)


def spec_of_value(value: Any) -> SourceSpec:
    """Describe one example."""
    if isinstance(value, str | bytes):
        is_exact = type(value) in (str, bytes, np.str_, np.bytes_)
        return SourceSpec(type(value), ()) if is_exact else SourceSpec(object)
    if is_sparse(value):
        if value.format != "csr" or value.shape[:-1] != (1,):
            return SourceSpec(object)
        return SourceSpec(value.dtype, value.shape[1:], sparse=True)
    array = as_array(value)
    if array is None:
        return SourceSpec(object)
    return SourceSpec(None if is_untyped(value) else array.dtype, array.shape)


def spec_of_examples(examples: Any) -> SourceSpec:
    """Describe the examples in an array or list. One that is not in memory is not read."""
    if is_sparse(examples):
        return SourceSpec(examples.dtype, examples.shape[1:], sparse=True)
    if isinstance(examples, range):
        return _scan([examples[0], examples[-1]] if examples else [0])
    if type(examples) in (list, tuple):
        return _scan(examples)
    if type(examples) not in (np.ndarray, np.memmap):
        return UNKNOWN
    if examples.dtype.kind == "O" and examples.ndim == 1:
        spec = _scan(examples)
        # An object array of arrays is ragged by intent, even if all have one length so far.
        return replace(spec, shape=(None, *spec.shape[1:])) if spec.shape else spec
    spec = SourceSpec(examples.dtype, examples.shape[1:])
    is_text_array = isinstance(spec.dtype, type) and examples.ndim > 1
    has_objects = examples.dtype.hasobject and examples.dtype.kind != "T"
    return SourceSpec(object) if is_text_array or has_objects else spec


def _scan(examples: Iterable[Any]) -> SourceSpec:
    # One value of each kind is enough, and looking at all the others is much cheaper this way.
    kinds: dict[Any, Any] = {}
    for value in examples:
        if type(value) in (str, bytes, float, bool):
            kinds[type(value)] = value
        elif type(value) is int:
            kinds[int, value >> 63] = value
        elif (array := as_array(value)) is not None:
            kinds[array.dtype, array.shape, array.size or is_untyped(value)] = value
        elif type(value) in (list, tuple, dict):
            kinds[object] = value
        else:
            kinds[spec_of_value(value)] = value
    specs = [spec_of_value(value) for value in kinds.values()]
    if not specs:
        return UNKNOWN
    # An empty list agrees with any dtype of numbers.
    typed = next((s.dtype for s in specs if isinstance(s.dtype, np.dtype)), None)
    return common_spec([replace(s, dtype=typed) if s.dtype is None else s for s in specs])
