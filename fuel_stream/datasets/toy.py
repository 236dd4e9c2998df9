"""Small generated datasets, with the values that Fuel gives for the same seed."""

from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Array, whole_number
from fuel_stream.datasets.indexable import IndexableDataset

__all__ = ["Spiral", "SwissRoll"]


def _points(axes: list[Array], noise: float, rng: np.random.RandomState) -> Array:
    exact = np.stack(axes, axis=1).astype(np.float32)
    return (exact + noise * rng.normal(size=exact.shape)).astype(np.float32)


class Spiral(IndexableDataset):
    """Points on the arms of a spiral in the plane.

    The sources are ``features`` (x and y), ``position`` (turns along the arm) and ``label``
    (which arm).

    Parameters
    ----------
    num_examples, classes, cycles
        The numbers of points, of arms and of turns in each arm.
    noise
        The standard deviation of the Gaussian noise on the features.
    seed
        None means ``config.default_seed``.
    **kwargs
        As for `IndexableDataset`.
    """

    def __init__(
        self,
        num_examples: int = 1000,
        classes: int = 1,
        cycles: float = 1.0,
        noise: float = 0.0,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        rng = np.random.RandomState(resolve_seed(seed))
        turns = rng.uniform(0, cycles, whole_number(num_examples, "num_examples", 0))
        arms = rng.randint(0, whole_number(classes, "classes"), num_examples)
        angle, radius = 2 * np.pi * turns + arms * (2 * np.pi) / classes, (2 * turns + 1) / 3
        features = _points([radius * np.sin(angle), radius * np.cos(angle)], noise, rng)
        super().__init__({"features": features, "position": turns, "label": arms}, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("classes", "cycles", "noise", "seed")


class SwissRoll(IndexableDataset):
    """Points on a sheet that is rolled up in space.

    The sources are ``features`` (x, y and z) and ``position`` (the place on the flat sheet).

    Parameters
    ----------
    num_examples
        The number of points.
    noise
        The standard deviation of the Gaussian noise on the features.
    seed
        None means ``config.default_seed``.
    **kwargs
        As for `IndexableDataset`.
    """

    def __init__(
        self,
        num_examples: int = 1000,
        noise: float = 0.0,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        rng = np.random.RandomState(resolve_seed(seed))
        along = rng.uniform(0, 1, whole_number(num_examples, "num_examples", 0))
        across = rng.uniform(-1, 1, num_examples)
        angle, radius = 1.5 * np.pi * (1 + 2 * along), (1 + 2 * along) / 3
        features = _points([radius * np.cos(angle), radius * np.sin(angle), across], noise, rng)
        position = np.stack([along, across], axis=1).astype(np.float32)
        super().__init__({"features": features, "position": position}, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("noise", "seed")
