"""Blending overlapping patches into one array, before it is written."""

import functools
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import SpecError
from fuel_stream.grids.arrays import GridArray, cast_exactly, slab
from fuel_stream.grids.chunks import Regions
from fuel_stream.grids.grid import Region

Blend: TypeAlias = Literal["mean", "gaussian", "last"]

_MEMORY_BYTES = 64 << 20
_SIGMAS_PER_PATCH = 8


class Blender:
    """A running weighted mean of patches, or the last of them.

    With no `blend`, floats are averaged, and other values must agree where patches overlap.

    Parameters
    ----------
    shape, dtype
        The shape of the stitched array, and the dtype of the patches.
    sizes
        The full length of a patch on each axis that is cut, by the axis's index in `shape`.
    spill
        Keep large arrays in temporary files.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        sizes: dict[int, int],
        blend: Blend | None,
        spill: bool,
    ) -> None:
        self._must_agree = blend is None and dtype.kind not in "fc"
        blend = blend or ("last" if self._must_agree else "mean")
        if blend != "last" and dtype.kind not in "biufc":
            raise SpecError(f'Patches of {dtype} have no mean. Stitch them with blend="last".')
        self.shape, self._sizes, self._spill = tuple(shape), sizes, spill
        self.dtype = dtype if blend == "last" or dtype.kind in "fc" else np.dtype(np.float64)
        self._maps: list[mmap.mmap] = []
        self._touched = 0
        self._kernel = None if blend == "last" else _kernel(len(shape), sizes, blend)
        across = [n if axis in sizes else 1 for axis, n in enumerate(shape)]
        self._weights = self._zeros(across, np.dtype(bool if blend == "last" else np.float64))
        self._values = self._zeros(shape, dtype if blend == "last" else np.result_type(dtype, "f8"))

    def add(self, region: Region, patch: Array) -> None:
        values, weights = self._values[region], self._weights[self._weights_region(region)]
        self._release_pages(values)
        if self._must_agree and (weights & (values != patch)).any():
            raise ValueError(
                f"Patches of {patch.dtype} disagree where they overlap, within "
                f"{[[s.start, s.stop] for s in region if s.stop is not None]}, and a mean of class "
                'ids would be another class. Stitch the scores instead, or pass blend="last" for '
                'classes or blend="mean" for intensities.'
            )
        if self._kernel is None:
            values[...], weights[...] = patch, True
            return
        if patch.dtype.kind in "iu" and patch.itemsize == 8:
            cast_exactly(patch, values.dtype, "A patch", 'Stitch it with blend="last".')
        kernel = self._kernel[tuple(map(slice, weights.shape))]
        weights += kernel
        share = kernel / weights
        # Unlike a sum that is divided at the end, this leaves equal values exactly as they are.
        with np.errstate(invalid="ignore"):
            np.copyto(values, values * (1 - share) + patch * share, where=values != patch)

    def uncovered(self) -> float:
        """Give the share of the array that no patch reached."""
        weights, covered = self._weights, 0
        for region in Regions(weights.shape, slab(weights.shape, weights.itemsize)):
            covered += int(np.count_nonzero(weights[region]))
            self._release_pages(weights[region])
        return (weights.size - covered) / max(1, weights.size)

    def result(self) -> Array:
        return self._values.astype(self.dtype, copy=False)

    def write(self, out: GridArray) -> None:
        """Write each of the output's files once, and only if all of the values fit its dtype."""
        regions = Regions(out.shape, out.block(shards=True))
        if out.dtype != self.dtype:
            for region in regions:
                self._cast_region(region, out.dtype)
        for region in regions:
            is_covered = self._weights[self._weights_region(region)] != 0
            if is_covered.all():
                out.write(region, self._cast_region(region, out.dtype))
            elif is_covered.any():
                merged = out.read(region)
                np.copyto(merged, self._cast_region(region, out.dtype), where=is_covered)
                out.write(region, merged)

    def _cast_region(self, region: Region, dtype: Any) -> Array:
        values = self._values[region]
        self._release_pages(values)
        remedy = 'Nothing was written. Give a wider out, or stitch labels with blend="last".'
        return cast_exactly(values, dtype, "The stitched array", remedy)

    def _weights_region(self, region: Region) -> Region:
        return tuple(s if axis in self._sizes else slice(None) for axis, s in enumerate(region))

    def _zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not self._spill or size <= _MEMORY_BYTES or dtype.hasobject:
            return np.zeros(shape, dtype)
        with tempfile.TemporaryFile(prefix="fuel_stream-stitch-") as file:
            try:
                file.truncate(size)
                # A full disk would otherwise kill the process when a mapped page is written.
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                error.add_note(
                    f"Stitching needs {size:,} bytes in {tempfile.gettempdir()}. "
                    "Set TMPDIR to a folder with more room."
                )
                raise
            self._maps.append(mmap.mmap(file.fileno(), size))
        return np.ndarray(shape, dtype, self._maps[-1])

    def _release_pages(self, part: Array) -> None:
        """Hand mapped pages back to the system now and then; the file keeps what they hold."""
        self._touched += part.nbytes
        if self._touched > _MEMORY_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self._touched = 0
            for mapping in self._maps:
                mapping.madvise(mmap.MADV_DONTNEED)


def _kernel(ndim: int, sizes: dict[int, int], blend: Blend) -> Array:
    """Give the weight of each place in a full patch."""
    profiles = []
    for axis in range(ndim):
        size = sizes.get(axis, 1)
        sigmas = (np.arange(size) - (size - 1) / 2) * _SIGMAS_PER_PATCH / size
        profiles.append(np.exp(-(sigmas**2) / 2) if blend == "gaussian" else np.ones(size))
    return functools.reduce(np.multiply.outer, profiles)
