"""Laying a value's tensors side by side, for the way from a loader's worker to the loop.

PyTorch sends each piece of memory as a file descriptor, and a process may hold only so many.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fuel_stream.pytorch.tensors import torch


def in_one_piece(value: Any) -> Any:
    """Give an equal value whose tensors of one dtype are views of the same memory."""
    if torch.is_tensor(value):
        return value
    groups: dict[Any, list[Any]] = defaultdict(list)

    def gather(tensor: Any) -> Any:
        groups[tensor.dtype].append(tensor.reshape(-1))
        return tensor

    _map_tensors(gather, value)
    views = {
        dtype: iter(torch.cat(parts).split([len(part) for part in parts]))
        for dtype, parts in groups.items()
    }
    return _map_tensors(lambda tensor: next(views[tensor.dtype]).view(tensor.shape), value)


def _map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: _map_tensors(function, part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(function, part) for part in value)
    if type(value) is not torch.Tensor or not value.is_cpu or value.requires_grad:
        return value
    if value.layout is torch.sparse_csr:
        parts = map(function, (value.crow_indices(), value.col_indices(), value.values()))
        return torch.sparse_csr_tensor(*parts, size=value.shape, check_invariants=False)
    return function(value) if value.layout is torch.strided else value
