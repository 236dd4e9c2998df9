"""The benchmark's data. Every example's label is its row number, so that readers can be checked."""

from functools import cache

import numpy as np

from fuel_stream.datasets import IndexableDataset


@cache
def images(count: int, side: int = 32) -> np.ndarray:
    """Cut (3, side, side) pieces at random from the photographs that scikit-image ships."""
    from skimage import data

    photographs = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    rng = np.random.default_rng(0)
    pieces = np.empty((count, 3, side, side), np.uint8)
    for row in range(count):
        photograph = photographs[row % len(photographs)]
        y, x = (rng.integers(size - side) for size in photograph.shape[:2])
        pieces[row] = photograph[y : y + side, x : x + side].transpose(2, 0, 1)
    return pieces


def tokens(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the values and offsets of rows of 16 to 240 ids."""
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(16, 241, count).cumsum())
    return rng.integers(1, 50_000, offsets[-1], np.int32), offsets


def cells(count: int, genes: int = 20_000, per_cell: int = 500):
    """Make a CSR matrix of small counts, like a single-cell experiment's."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    stride = genes // per_cell
    columns = np.arange(0, genes, stride) + rng.integers(stride, size=(count, per_cell))
    values = rng.geometric(0.5, columns.size).astype(np.float32)
    pointers = np.arange(count + 1, dtype=np.int32) * per_cell
    return sparse.csr_matrix((values, columns.ravel().astype(np.int32), pointers), (count, genes))


def labelled(features) -> IndexableDataset:
    count = features.shape[0]
    return IndexableDataset({"features": features, "targets": np.arange(count)})
