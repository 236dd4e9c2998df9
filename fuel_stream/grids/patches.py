"""A dataset whose examples are the patches of large arrays."""

import copy
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.declarations import left_out
from fuel_stream.core.keys import KEY
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import (
    Array,
    Item,
    ceil_div,
    object_array,
    row_number,
    row_numbers,
    whole_number,
)
from fuel_stream.datasets.base import Dataset
from fuel_stream.grids.blending import Blend
from fuel_stream.grids.grid import Edge, Grid, check_choice
from fuel_stream.grids.layout import POSITION, Layout, open_images
from fuel_stream.grids.padding import PadMode
from fuel_stream.grids.reader import PatchReader
from fuel_stream.grids.resampled import ResampledPatches
from fuel_stream.grids.scales import ScaleArgument
from fuel_stream.grids.selection import RandomBoxes, union_volume
from fuel_stream.grids.stitching import stitch
from fuel_stream.schemes import SequentialExampleScheme

_RUN_BYTES = 32 << 20
_RUNS_AHEAD = 3


class PatchDataset(Dataset):
    """Patches of one or more aligned arrays, read on demand. Example `i` is patch `i`.

    Each array is a source. The last source, ``"position"``, holds ``[start, stop]`` for each
    axis in `size`, without halo or padding. Patches that start in one storage chunk have
    consecutive numbers; which patches there are never depends on the chunks.

    Parameters
    ----------
    arrays
        A dict from source name to a NumPy, zarr, h5py or xarray array; or one array, which is
        named ``"data"``. They must agree on the axes in `size`, and may differ on the others.
        In place of an array, give the path or URL of a zarr array or an OME-Zarr image, such an
        image's group, or the path of a TIFF or OME-TIFF file.
    size
        A patch's length on each axis that is cut, by label. The other axes stay whole.
    axis_labels
        For each source, a name for each axis. By default, the array's own names, which are in
        lower case for the path of a TIFF file. The key ``"mask"`` names the mask's axes.
    overlap
        How far neighbouring patches overlap on each axis.
    halo
        Context to add at both ends of each axis, beyond `size`. `stitch` trims it.
    edge
        What to do where a whole patch no longer fits: ``"shift"`` it back until it does,
        ``"pad"`` it, leave it ``"partial"``, or ``"drop"`` it. Batches of partial patches are
        object arrays. A patch that is larger than the array needs ``"pad"`` or ``"partial"``.
    pad_mode
        What lies beyond the edge, as in `numpy.pad`: ``"reflect"``, ``"symmetric"``,
        ``"edge"``, ``"wrap"``, or ``"constant"`` for zeros.
    mask
        Keep only patches in which this array is somewhere true. It has the axes that are cut, in
        the first array's order unless it has names, and is stretched to fit if it is coarser.
        Every patch is tested when the dataset is made, and each kept one takes 16 bytes per axis.
    min_coverage
        The share of a patch, without its halo, in which the mask must be true.
    level
        Which resolution of each pyramid to read, from 0 for the finest; or a dict with one for
        some sources and for ``"mask"``.
    scale
        A dict from source to its length over that of the others: a whole number, one over a
        whole number, or a dict of these by axis. By default, what the pyramids' pixel sizes
        state. `size`, `overlap`, `halo` and positions count the pixels of the first array
        that is not named here, and the first three must be multiples of every coarser array's
        factor. Scaled lengths may be off by less than a coarse pixel, which is padded.
    storage_options
        For arrays at URLs, as for `PreprocessedDataset`.
    cache_bytes
        The most memory to keep decoded chunks in, for all the arrays together. By default they
        share ``config.cache_bytes`` with other datasets. Chunks that are being read ahead take
        up to a quarter as much again, for each array.
    sources
        As for `Dataset`.
    """

    stateless = True
    takes_arrays = gives_copies = True

    def __init__(
        self,
        arrays: Any,
        size: Mapping[str, int],
        axis_labels: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
        overlap: Mapping[str, int] | None = None,
        halo: Mapping[str, int] | None = None,
        edge: Edge = "shift",
        pad_mode: PadMode = "reflect",
        mask: Any = None,
        min_coverage: float = 0.0,
        *,
        level: int | Mapping[str, int] = 0,
        scale: Mapping[str, ScaleArgument] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache_bytes: int | None = None,
        sources: Sequence[str] | None = None,
    ) -> None:
        check_choice(edge, Edge, "edge")
        check_choice(pad_mode, PadMode, "pad_mode")
        images, mask = open_images(arrays, mask, level, storage_options)
        self._layout = layout = Layout(images, size, halo, axis_labels, scale)
        self.provides_sources = (*layout.arrays, POSITION)
        super().__init__(sources)

        self._axes = layout.axes(overlap, edge)
        self._halo = tuple(layout.halo.values())
        extents = [axis.size + 2 * n for axis, n in zip(self._axes, self._halo, strict=True)]
        if cache_bytes is not None:
            cache_bytes = whole_number(cache_bytes, "cache_bytes", 0)
        cache = BlockCache(cache_bytes)
        self._readers = {}
        for name, array in layout.arrays.items():
            dims = layout.cut_dims(layout.labels[name])
            own = self._in_pixels_of(name, np.array(extents)).tolist()
            self._readers[name] = PatchReader(array, dims, own, pad_mode, cache, name)
        self._tiles = self._largest_tile()
        pairs = zip(self._axes, self._halo, strict=True)
        self._overlaps = any(a.count > 1 and (halo or a.step < a.size) for a, halo in pairs)

        grid, wanted = Grid(self._axes, self._tiles), layout.mask(mask, min_coverage)
        self._set_boxes(grid if wanted is None else wanted.select(grid))

    def _fingerprint(self) -> dict[str, Any]:
        layout, axes = self._layout, self._axes
        return {
            **super()._fingerprint(),
            # The arrays stand for the level, and the positions for the mask.
            **left_out("level", "mask", "min_coverage", "storage_options", "cache_bytes"),
            "arrays": {name: array.data for name, array in layout.arrays.items()},
            "positions": None if isinstance(self._boxes, Grid) else self._boxes,
            "lengths": layout.lengths,
            "chunks": self._tiles,  # They decide the order of the patches.
            "size": layout.size,
            "axis_labels": layout.labels,
            "assigned axis_labels": self._axis_labels,
            "overlap": tuple(axis.size - axis.step for axis in axes),
            "halo": self._halo,
            "edge": axes[0].edge,
            "pad_mode": next(iter(self._readers.values())).pad_mode,
            "scale": {name: tuple(map(float, own)) for name, own in layout.scales.items()} or None,
        }

    def _largest_tile(self) -> tuple[int, ...] | None:
        """Give the tile shape of the largest chunked array, in the grid's pixels."""
        chunked = {name: r for name, r in self._readers.items() if r.array.chunks}
        if not chunked:
            return None
        name = max(chunked, key=lambda name: chunked[name].array.nbytes)
        sides = zip(chunked[name].tile_shape, self._layout.scales_of(name), strict=True)
        return tuple(side * scale.down // scale.up for side, scale in sides)

    def _in_pixels_of(self, source: str, values: Array) -> Array:
        """Scale positions or lengths, whose last axis has one for each cut axis, to a source."""
        if (scales := self._layout.scales.get(source)) is None:
            return values
        return np.stack([scale(values[..., k]) for k, scale in enumerate(scales)], axis=-1)

    @classmethod
    def random(
        cls,
        arrays: Any,
        size: Mapping[str, int],
        num_patches: int,
        *,
        seed: int | None = None,
        mask: Any = None,
        min_coverage: float = 0.0,
        resample: bool = False,
        **kwargs: Any,
    ) -> Self | ResampledPatches:
        """Make a dataset of patches at random positions.

        Positions are drawn uniformly, with replacement, from all where a patch fits and passes
        the mask. They are then numbered by storage chunk, so shuffle the stream for training.

        Parameters
        ----------
        num_patches
            How many to draw.
        seed
            Fixes the positions. None means ``config.default_seed``.
        resample
            Draw new positions for each epoch of a stream. The result's ``for_epoch(n)`` gives
            one epoch's `PatchDataset`, and indexing it reads epoch 0. Through a view or your own
            scheme, the patches are read in the main process and a checkpoint replays them.
        arrays, size, mask, min_coverage, **kwargs
            As for `PatchDataset`, except that there is no `overlap` and no `edge`.
        """
        if unused := sorted(kwargs.keys() & {"overlap", "edge"}):
            raise TypeError(f"Random patches lie on no grid, so leave out {' and '.join(unused)}.")
        count = whole_number(num_patches, "num_patches")
        level, options = kwargs.pop("level", 0), kwargs.pop("storage_options", None)
        images, mask = open_images(arrays, mask, level, options)
        patches = cls(images, size, **kwargs)
        wanted = patches._layout.mask(mask, min_coverage)
        boxes = RandomBoxes(patches._axes, count, wanted, resolve_seed(seed), patches._tiles)
        patches._set_boxes(boxes.draw(epoch=0))
        patches._overlaps = True
        return ResampledPatches(patches, boxes) if resample else patches

    def _with_boxes(self, boxes: Array) -> Self:
        other = copy.copy(self)
        vars(other).pop("coverage", None)
        other._set_boxes(boxes)
        return other

    def _set_boxes(self, boxes: Grid | Array) -> None:
        self._boxes, self.num_examples = boxes, len(boxes)
        self.example_iteration_scheme = SequentialExampleScheme(len(boxes))

    @cached_property
    def coverage(self) -> float:
        """The share of the array that lies in at least one patch, not counting halos."""
        if isinstance(self._boxes, Grid):
            reached: float = math.prod(axis.end for axis in self._axes)
        else:
            reached = union_volume(self._boxes)
        total = math.prod(axis.length for axis in self._axes)
        return reached / total if total else 1.0

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if isinstance(request, int | np.integer):
            row, boxes = row_number(int(request), self.num_examples), self._boxes
            box = boxes.box(row) if isinstance(boxes, Grid) else boxes[row].tolist()
            return tuple([self._example(name, box) for name in self.sources])
        boxes = self._boxes[row_numbers(request, self.num_examples)]
        batch = tuple([self._batch(name, boxes) for name in self.sources])
        if isinstance(request, range) and request.step == 1 and request.start > 0:
            self._read_ahead(request)
        return batch

    def row_keys(self, rows: Any) -> Array:
        # Patches that share pixels share a key, so that a split keeps them together.
        if self._overlaps:
            return np.zeros(len(rows), KEY)
        if not any(axis.last_overlaps for axis in self._axes):
            return super().row_keys(rows)
        counts = [axis.count - axis.last_overlaps for axis in self._axes]
        cells = self._boxes[row_numbers(rows, len(self))][..., 0] // [a.size for a in self._axes]
        return super().row_keys(np.ravel_multi_index(tuple(cells.T), counts, mode="clip"))

    def _read_ahead(self, rows: range) -> None:
        """Each time a stream in order reaches another chunk, start to decode the next ones."""
        run = self.stored_block_rows
        if run and rows.start // run != rows.stop // run:
            stop = min(rows.stop + _RUNS_AHEAD * run, self.num_examples)
            starts = self._boxes[np.arange(rows.stop, stop)][..., 0] - self._halo
            for name in self._readers.keys() & set(self.sources):
                self._readers[name].read_ahead(self._in_pixels_of(name, starts))

    def _example(self, source: str, box: Sequence[Sequence[int]]) -> Array:
        if source == POSITION:
            return np.array(box, np.int64)
        spans = [
            (start - halo, start + axis.extent(start, stop) + halo)
            for (start, stop), axis, halo in zip(box, self._axes, self._halo, strict=True)
        ]
        if source in self._layout.scales:
            spans = self._in_pixels_of(source, np.transpose(spans)).T.tolist()
        return self._readers[source].read_one(spans)

    def _batch(self, source: str, boxes: Array) -> Array:
        if source == POSITION:
            return boxes
        if any(axis.is_ragged for axis in self._axes):
            return object_array([self._example(source, box) for box in boxes.tolist()])
        return self._readers[source].read(self._in_pixels_of(source, boxes[..., 0] - self._halo))

    def stitch(
        self,
        stream: Iterable[Any] | str | os.PathLike[str],
        source: str,
        out: Any = None,
        *,
        blend: Blend | None = None,
        axis_labels: Sequence[str] | None = None,
        scale: ScaleArgument | None = None,
    ) -> Any:
        """Put patches, or what a model made of them, back into one array.

        Halo and padding are trimmed. A warning tells how much no patch covered; those places
        keep what `out` held, or are zero. Without `out`, a patch that is missing from the stream
        raises `ValueError`. Nothing is written until the stream has ended, so `out` may be the
        input. Floats are rounded to the precision of `out`; any other change of value raises.

        Parameters
        ----------
        stream
            A stream, a dataset, the path of a saved store, or any iterable of dicts. It has the
            sources `source` and ``"position"``, as examples or batches, in any order.
        source
            What to stitch. On the axes that are cut it is as long as the patch, with or without
            the halo. Its other axes may differ from the input's.
        out
            A NumPy, zarr or h5py array to write into. For one on disk, large sums are kept in
            a temporary file, so it may be larger than memory.
        blend
            Where patches overlap: their ``"mean"``, a ``"gaussian"`` mean that trusts centres
            over borders, or the ``"last"`` to arrive. The gaussian's sigma is an eighth of the
            size, and a mean of integers is float64. By default floats get their mean, and other
            values, which may be class ids, must agree.
        axis_labels
            The names of the axes of `source`, needed only if neither the stream nor `out` names
            them and their lengths do not tell.
        scale
            The length of `source` over the patch's: a whole number, one over a whole number, or
            a dict of these by axis. By default, that of the array of that name, or else 1.
            A smaller output needs patches that start on its pixels, so on an odd length use
            ``edge="pad"``.

        Returns
        -------
        `out`, or a new NumPy array.
        """
        return stitch(
            self._layout, self._axes, stream, source, out, blend, axis_labels, scale, len(self)
        )

    @property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        if self._tiles is None:
            return None
        tiles = math.prod(
            ceil_div(a.length, n) for a, n in zip(self._axes, self._tiles, strict=True)
        )
        # With much overlap, the patches of one chunk are far more than memory should hold.
        affordable = _RUN_BYTES // max(1, sum(r.patch_bytes for r in self._readers.values()))
        return max(1, min(int(ceil_div(self.num_examples, max(1, tiles))), affordable))

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        spec = {}
        for name, reader in self._readers.items():
            extents = zip(self._axes, reader.extents, strict=True)
            shape = reader.on_cut_axes(
                [None if a.is_ragged else n for a, n in extents], reader.shape
            )
            spec[name] = SourceSpec(reader.array.dtype, shape, self._layout.labels[name])
        return spec | {POSITION: SourceSpec(np.int64, (len(self._axes), 2), ("axis", "bound"))}
