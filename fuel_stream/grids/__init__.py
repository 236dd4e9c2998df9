"""Chunks, patches and windows of large N-D arrays."""

from fuel_stream.grids.batches import BatchGenerator
from fuel_stream.grids.chunks import chunk_regions, get_chunk, iter_chunks, map_chunks
from fuel_stream.grids.patches import PatchDataset

__all__ = [
    "BatchGenerator",
    "PatchDataset",
    "chunk_regions",
    "get_chunk",
    "iter_chunks",
    "map_chunks",
]
