"""Drawing rows by weight, or by class."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fuel_stream.core.declarations import LEFT_OUT
from fuel_stream.core.values import Array, ceil_div, whole_number
from fuel_stream.samplers.base import EvenSampler
from fuel_stream.samplers.plans import Plan, RowPlan, RunPlan
from fuel_stream.samplers.runs import Runs


class WeightedSampler(EvenSampler):
    """Draw rows at random, each in proportion to its weight.

    Parameters
    ----------
    weights
        A number for each row: finite, not negative and not all zero. They need not add up to 1.
    batch_size
        The rows in a batch; an epoch's last may be short. None gives single examples.
    num_samples
        The rows in an epoch. By default as many as there are weights or, without replacement,
        as there are weights above zero.
    replacement
        Whether an epoch may draw a row again. If not, each draw is from the rows that are left.
    seed
        Fixes the draws of every epoch. None means ``config.default_seed``.
    """

    _classes: "_ClassRuns | None" = None

    def __init__(
        self,
        weights: ArrayLike,
        batch_size: int | None,
        *,
        num_samples: int | None = None,
        replacement: bool = True,
        seed: int | None = None,
    ) -> None:
        self._weights, self.replacement = checked_weights(weights, "weights"), bool(replacement)
        available = len(self._weights) if replacement else int(np.count_nonzero(self._weights))
        total = available if num_samples is None else whole_number(num_samples, "num_samples", 0)
        if not replacement and total > available:
            raise ValueError(
                f"num_samples is {total}, but only {available} rows have a weight above zero. "
                "Draw fewer, or pass replacement=True."
            )
        super().__init__(total, batch_size, False, seed)
        self._rows_needed = len(self._weights)

    def _fingerprint(self) -> dict[str, Any]:
        found = {"examples": LEFT_OUT, "weights": self._weights, "num_samples": self._total}
        if runs := self._classes:
            found["labels"] = runs.members, runs.counts
            found.update(chunk_size=runs.chunk_size, preload_nchunks=runs.preload_nchunks)
        return super()._fingerprint() | found

    @classmethod
    def by_class(
        cls,
        labels: ArrayLike,
        batch_size: int | None,
        *,
        class_weights: Mapping[Any, float] | ArrayLike | None = None,
        num_samples: int | None = None,
        chunk_size: int = 1,
        preload_nchunks: int = 64,
        seed: int | None = None,
        ignore: Any = (),
    ) -> Self:
        """Draw classes in set proportions, and the rows of a class evenly, with replacement.

        Parameters
        ----------
        labels
            Each row's class, as a number or a string; of shape ``(n,)`` or ``(n, 1)``.
        batch_size, num_samples, seed
            As for `WeightedSampler`.
        class_weights
            Each class's share of the draws, however many rows it has: a dict by label, or a
            sequence in the order of the sorted labels. By default the classes are balanced.
        chunk_size
            Draw so many successive rows of a class at a time, which makes for long reads when
            the data is grouped by class. Each row keeps its chance.
        preload_nchunks
            The draws that are read together and mixed, when `chunk_size` is above 1.
        ignore
            A label, or several, whose rows are never drawn, such as -1, NaN or None for
            "missing". They are no classes, so `class_weights` leaves them out. Without
            `class_weights`, a negative or empty label raises `ValueError` unless it is named
            here, or this is ``[]``, which says that every label is a class.
        """
        chunk_size = whole_number(chunk_size, "chunk_size")
        preload_nchunks = whole_number(preload_nchunks, "preload_nchunks")
        classes, codes = _classes_of(labels, ignore)
        counts = np.bincount(codes)
        if class_weights is None and not (isinstance(ignore, list) and not ignore):
            _refuse_missing_labels(classes, counts)
        chances = _class_shares(class_weights, classes) / counts[: len(classes)]
        weights = np.append(chances, 0)[codes]
        sampler = cls(weights, batch_size, num_samples=num_samples, seed=seed)
        if chunk_size > 1:
            sampler._classes = _ClassRuns(codes, counts, chunk_size, preload_nchunks)
        return sampler

    @property
    def reads_windows(self) -> bool:
        return self._classes is not None

    def _arrange(self, rng: "np.random.Generator") -> Plan:
        classes = self._classes
        if classes is None:
            return RowPlan(self._draw(rng, self._total), self.batch_size, lists=True)
        firsts = self._draw(rng, ceil_div(self._total, classes.chunk_size))
        runs = Runs.of(classes.continued(firsts)[: self._total])
        window = classes.chunk_size, classes.preload_nchunks
        return RunPlan(runs, self.batch_size, *window, int(rng.integers(2**63)), self.sampler_name)

    def _draw(self, rng: "np.random.Generator", count: int) -> Array:
        if self.replacement:
            scaled = self._weights / self._weights.max()
            return rng.choice(len(scaled), count, p=scaled / scaled.sum())
        # Sorting by log weight plus Gumbel noise equals drawing one row after another.
        rows = np.flatnonzero(self._weights)
        scores = np.log(self._weights[rows]) + rng.gumbel(size=len(rows))
        return rows[np.argsort(-scores)[:count]]


class _ClassRuns:
    """Continues a drawn row with the next rows of its class."""

    def __init__(self, codes: Array, counts: Array, chunk_size: int, preload_nchunks: int) -> None:
        self.chunk_size, self.preload_nchunks = chunk_size, preload_nchunks
        self.stops = np.cumsum(counts)
        self.counts = counts
        self.members = np.argsort(codes, kind="stable")
        self.places = np.empty_like(self.members)
        self.places[self.members] = np.arange(len(codes))

    def continued(self, firsts: Array) -> Array:
        # Runs wrap around within their class, or its first rows would be drawn less often.
        places = self.places[firsts, None]
        classes = self.stops.searchsorted(places, "right")
        counts = self.counts[classes]
        starts = self.stops[classes] - counts
        places = starts + (places - starts + np.arange(self.chunk_size)) % counts
        rows: Array = self.members[places.ravel()]
        return rows


def _unmasked(given: Any, name: str, remedy: str) -> Array:
    if isinstance(given, np.ma.MaskedArray) and given.mask.any():
        raise ValueError(f"Some {name} are masked. {remedy}")
    return np.asarray(given)


def checked_weights(given: Any, name: str) -> Array:
    weights = _unmasked(given, name, "Give them the weight 0.")
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a flat sequence of numbers, not {weights.dtype} of shape "
            f"{weights.shape}."
        )
    weights = weights.astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"{name} must be finite and not negative, but number {bad[0]} is {weights[bad[0]]}."
        )
    if not weights.any():
        raise ValueError(f"{name} are all zero, or there are none, so nothing can be drawn.")
    return weights


def _classes_of(given: ArrayLike, ignore: Any) -> tuple[list[Any], Array]:
    """Give the sorted classes and each row's code. Ignored rows get the code after the last."""
    labels = _unmasked(given, "labels", "Give such rows a class.")
    ignored = _as_set(ignore)
    if labels.dtype.kind in "SU" and not isinstance(given, np.ndarray):
        # In a list of strings, NumPy has turned a NaN or a -1 into text, which would hide it.
        labels = np.asarray(given, object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"labels must hold one class for each row, not the shape {labels.shape}.")
    try:
        is_kept = ~_is_among(labels, ignored)
        if not is_kept.any():
            raise ValueError("ignore covers every label, so nothing can be drawn.")
        kept = labels[is_kept]
        if len(missing := np.flatnonzero(is_kept)[kept != kept]):
            raise ValueError(
                f"The label of row {missing[0]} is NaN. Give such rows a class, or pass "
                "ignore=[numpy.nan]."
            )
        classes, kept_codes = np.unique(kept, return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"labels must be all numbers or all strings ({error}). Give every row a class, or "
            "name the label that means missing in ignore=."
        ) from None
    codes = np.full(len(labels), len(classes), kept_codes.dtype)
    codes[is_kept] = kept_codes
    return classes.tolist(), codes


def _as_set(labels: Any) -> set[Any]:
    is_several = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    return set(labels) if is_several else {labels}


def _is_among(labels: Array, values: set[Any]) -> Array:
    if not values:
        return np.zeros(len(labels), bool)
    has_nan = any(map(_is_nan, values))
    found = (label in values or (has_nan and _is_nan(label)) for label in labels.tolist())
    return np.fromiter(found, bool, len(labels))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value != value)


def _refuse_missing_labels(classes: list[Any], counts: Array) -> None:
    # The lowest label comes first. -1 and 1 alone are the usual names of two real classes.
    label = classes[0]
    is_negative = isinstance(label, int | float) and label < 0 and classes != [-1, 1]
    if is_negative or label in ("", b""):
        raise ValueError(
            f"The label {label!r} often means 'missing'. As a class, its {counts[0]} row(s) would "
            f"get {1 / len(classes):.0%} of the draws. Pass ignore=[{label!r}] to leave them out, "
            "or ignore=[] if it is a class."
        )


def _class_shares(given: Any, classes: list[Any]) -> Array:
    if given is None:
        return np.ones(len(classes))
    # A pandas Series has keys too, and seldom in sorted order.
    if hasattr(given, "keys"):
        given = dict(given)
        if missing := [label for label in classes if label not in given]:
            raise ValueError(f"class_weights lacks {missing!s:.200}. To leave a class out, give 0.")
        if unknown := [label for label in given.keys() - set(classes) if given[label] != 0]:
            raise ValueError(f"class_weights names {unknown!s:.200}, which no row has as label.")
        given = [given[label] for label in classes]
    shares = checked_weights(given, "class_weights")
    if len(shares) != len(classes):
        raise ValueError(
            f"class_weights has {len(shares)} numbers, but there are {len(classes)} classes: "
            f"{classes!s:.200}."
        )
    return shares
