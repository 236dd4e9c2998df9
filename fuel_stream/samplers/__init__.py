"""Iteration schemes that also say what to read at once."""

from fuel_stream.samplers.base import Sampler
from fuel_stream.samplers.chunks import ChunkSampler
from fuel_stream.samplers.distributed import DistributedSampler
from fuel_stream.samplers.lengths import LengthSampler
from fuel_stream.samplers.loads import LoadRequest
from fuel_stream.samplers.weighted import WeightedSampler

__all__ = [
    "ChunkSampler",
    "DistributedSampler",
    "LengthSampler",
    "LoadRequest",
    "Sampler",
    "WeightedSampler",
]
