"""Packing a value's tensors into one buffer, to send it from a loader worker to the main process.

PyTorch sends each buffer as a file descriptor, and a process may hold only so many.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fuel_stream.pytorch.tensors import map_leaves, torch


def pack_tensors(value: Any) -> Any:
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
    """Apply a function to every plain CPU tensor, and to the parts of every CSR tensor."""

    def apply(leaf: Any) -> Any:
        if type(leaf) is not torch.Tensor or not leaf.is_cpu or leaf.requires_grad:
            return leaf
        if leaf.layout is torch.sparse_csr:
            parts = map(function, (leaf.crow_indices(), leaf.col_indices(), leaf.values()))
            return torch.sparse_csr_tensor(*parts, size=leaf.shape, check_invariants=False)
        return function(leaf) if leaf.layout is torch.strided else leaf

    return map_leaves(apply, value)
