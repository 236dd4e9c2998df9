"""What an entry is, and the streams that entries start from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fuel_stream.datasets import IndexableDataset

ROWS = 7


@dataclass(frozen=True)
class Entry:
    """One pipeline. It must pickle, so its functions are module-level ones."""

    build: Callable
    # Sources whose declared spec may say less than the items show. It must still be true.
    vague: tuple[str, ...] = ()
    # Whether num_examples, and num_batches on a batch stream, must be known.
    counted: bool = True


def dense(batch_size=None, **options):
    """Stream uint8 `features` of shape (3, 4, 5) and int64 `targets` that number the rows."""
    features = np.random.default_rng(0).integers(0, 256, (ROWS, 3, 4, 5), np.uint8)
    labels = {"features": ("batch", "channel", "height", "width"), "targets": ("batch",)}
    sources = {"features": features, "targets": np.arange(ROWS)}
    return IndexableDataset(sources, axis_labels=labels).stream(batch_size, **options)


def ragged(batch_size=None, **options):
    """Stream int32 `tokens` of many lengths, one of them 0, and `targets`."""
    tokens = [
        np.arange(row, row + n, dtype=np.int32) for row, n in enumerate([3, 1, 0, 5, 2, 2, 4])
    ]
    sources = {"tokens": tokens, "targets": np.arange(ROWS)}
    labels = {"tokens": ("batch", "time"), "targets": ("batch",)}
    return IndexableDataset(sources, axis_labels=labels).stream(batch_size, **options)


def text(batch_size=None, **options):
    """Stream `words` as str, `raw` as bytes, and `targets`."""
    words = ["one", "", "thrée", "four\0", "five", "six", "seven"]
    sources = {"words": words, "raw": [w.encode() for w in words], "targets": np.arange(ROWS)}
    return IndexableDataset(sources).stream(batch_size, **options)
