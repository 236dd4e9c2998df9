"""Arrays that show one region at resolutions a whole factor apart."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from fuel_stream.core.values import ceil_div

# One number for all the axes that are cut, or a number for some of them.
ScaleArgument: TypeAlias = float | Mapping[str, float]


@dataclass(frozen=True)
class Scale:
    """`up` pixels of an array span `down` pixels of the grid. One of the two is 1."""

    up: int = 1
    down: int = 1

    @classmethod
    def nearest(cls, ratio: float) -> "Scale":
        return cls(round(ratio), 1) if ratio >= 1 else cls(1, round(1 / ratio))

    def __float__(self) -> float:
        return self.up / self.down

    def __call__(self, pixels: Any) -> Any:
        """Convert a length or a position on the grid, rounding up."""
        return ceil_div(pixels * self.up, self.down)

    def fits(self, grid_length: int, length: int) -> bool:
        """Tell whether the lengths agree, to less than one of the coarser pixels."""
        return abs(grid_length * self.up - length * self.down) < max(self.up, self.down)


Scales: TypeAlias = tuple[Scale, ...]


def checked_scales(given: ScaleArgument, name: str, labels: Iterable[str]) -> Scales:
    """Give a scale for each of `labels`."""
    ratios = dict.fromkeys(labels, 1 if isinstance(given, Mapping) else given)
    if isinstance(given, Mapping):
        if unknown := [label for label in given if label not in ratios]:
            raise ValueError(f"{name} names {unknown}, but the axes in size are {tuple(ratios)}.")
        ratios.update(given)
    for ratio in ratios.values():
        is_positive = isinstance(ratio, Real) and 0 < float(ratio) < math.inf
        if not is_positive or not math.isclose(Scale.nearest(ratio), ratio, rel_tol=1e-6):
            raise ValueError(
                f"{name} must be a whole number or one over a whole number, such as 2 or 1 / 4, "
                f"not {ratio!r}."
            )
    return tuple(Scale.nearest(float(ratio)) for ratio in ratios.values())


def scale_by_spacing(
    grid_length: int, grid_spacing: float, length: int, spacing: float
) -> Scale | None:
    """Give the whole factor that pixel sizes state, if it holds to a pixel across the array."""
    if not (0 < grid_spacing < math.inf and 0 < spacing < math.inf):
        return None
    # A pyramid of odd size states a ratio such as 2.001.
    scale = Scale.nearest(grid_spacing / spacing)
    drift = abs(grid_spacing / spacing - float(scale)) * grid_length
    return scale if drift < scale.up and scale.fits(grid_length, length) else None
