"""Overlapping patches from a compressed zarr array, against decoding it once and xbatcher."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from fuel_stream.grids import PatchDataset
from scripts.bench.harness import LIMIT, OURS, Result, best_of, prepared, read_rate

CHUNK, SIZE, STEP, BATCH = 512, 64, 32, 64
PEER_PATCHES = 300

# A reader yields batches of patches, each with the (y, x) at which they start.
Batches = Iterable[tuple[np.ndarray, np.ndarray]]


def decode_once(path: Path) -> Batches:
    """The limit: hold the whole array in memory, and copy slices of it into batches."""
    image = zarr.open_array(path, mode="r")[...]
    starts = list(itertools.product(range(0, image.shape[1] - SIZE + 1, STEP), repeat=2))
    for first in range(0, len(starts), BATCH):
        some = starts[first : first + BATCH]
        yield np.stack([image[:, y : y + SIZE, x : x + SIZE] for y, x in some]), np.array(some)


def ours(store: Path, shuffle: bool | str) -> Batches:
    array = zarr.open_array(store, mode="r")
    dataset = PatchDataset(
        {"image": array},
        size={"y": SIZE, "x": SIZE},
        overlap={"y": SIZE - STEP, "x": SIZE - STEP},
        cache_bytes=max(array.nbytes // 4, 4 * 3 * CHUNK**2 * array.dtype.itemsize),
    )
    for batch, positions in dataset.stream(BATCH, shuffle=shuffle):
        yield batch, positions[..., 0]


def windows(generator_class: type, path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The first few windows of a lazily opened array. Without Dask, which only slows this."""
    image = xr.open_zarr(path.parent, chunks=None, consolidated=False)[path.name]
    labelled = image.assign_coords(y=np.arange(image.shape[1]), x=np.arange(image.shape[2]))
    overlap = {"y": SIZE - STEP, "x": SIZE - STEP}
    generator = generator_class(labelled, {"y": SIZE, "x": SIZE}, overlap)
    for window in itertools.islice(generator, PEER_PATCHES):
        yield window.values[None], np.array([[window.y.values[0], window.x.values[0]]])


def check(label: str, batches: Batches, image: np.ndarray, count: int) -> None:
    seen = []
    for batch, starts in batches:
        for patch, (y, x) in zip(batch, starts.tolist(), strict=True):
            if not np.array_equal(patch, image[:, y : y + SIZE, x : x + SIZE]):
                raise AssertionError(f"{label}: the patch at {(y, x)} is wrong.")
            seen.append((y, x))
    if not len(seen) == len(set(seen)) == count:
        raise AssertionError(f"{label}: {len(set(seen))} of {len(seen)} are distinct, not {count}.")


def patches(folder: Path, scale: float) -> Iterator[Result]:
    """Every turn starts with nothing decoded."""
    side = CHUNK * max(1, round(8 * scale**0.5))
    image = np.random.default_rng(0).random((3, side, side), np.float32)
    root = folder / "patches.zarr"
    zarr.create_group(root, overwrite=True).create_array(
        "image",
        data=image,
        chunks=(3, CHUNK, CHUNK),
        compressors=zarr.codecs.ZstdCodec(),
        dimension_names=("c", "y", "x"),
    )
    path, total = root / "image", ((side - SIZE) // STEP + 1) ** 2
    few = min(total, PEER_PATCHES)
    readers = {
        f"{LIMIT}decode once and slice": lambda: decode_once(path),
        f"{OURS} PatchDataset": lambda: ours(path, False),
        **prepared(
            {"xbatcher": lambda: partial(windows, import_module("xbatcher").BatchGenerator, path)}
        ),
    }
    others = {OURS: lambda: ours(path, "chunks")}
    turns = dict.fromkeys({**readers, **others})
    for label, read in {**readers, **others}.items():
        if read is not None:
            check(label, read(), image, few if label == "xbatcher" else total)
            turns[label] = partial(read_rate, read, seconds=3)
    rates = best_of(turns, rounds=3)
    title = "Patches from compressed zarr"
    yield Result(f"{title}, in order", {name: rates[name] for name in readers}, "patches/s")
    figures = {"xbatcher, in order": rates["xbatcher"], OURS: rates[OURS]}
    yield Result(f"{title}, shuffled by chunks", figures, "patches/s")
