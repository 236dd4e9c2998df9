"""Stages that change only when and where items are computed."""

from fuel_stream import transformers as t
from fuel_stream.schemes import ConstantScheme
from tests.transformers.catalogue import Entry, dense, ragged


def is_even(item):
    return item[-1] % 2 == 0


def filtered_and_padded():
    batches = ragged(shuffle=True).pipe(t.Filter, is_even).pipe(t.Batch, ConstantScheme(3))
    return batches.pipe(t.Padding, "tokens").pipe(t.Parallel, 2, backend="thread")


ENTRIES = {
    "Parallel": Entry(
        lambda: dense(3, shuffle=True).pipe(t.Cast, "float32").pipe(t.Parallel, backend="thread")
    ),
    "Parallel over Filter and Batch": Entry(filtered_and_padded, counted=False),
    "Prefetch": Entry(lambda: dense(shuffle=True).pipe(t.Prefetch, 3)),
    "MultiProcessing": Entry(lambda: dense(3, shuffle=True).pipe(t.MultiProcessing)),
}
