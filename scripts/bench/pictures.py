"""Decoding and augmenting pictures, on one core and on all of them."""

import contextlib
import io
import itertools
import os
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ImageFolder, IndexableDataset
from fuel_stream.transformers import Parallel, image
from scripts.bench.harness import BATCH, LIMIT, OURS, Result, best_of, prepared, read_rate

SIDE = 224
_PICTURES = {"which_sources": "features"}
_TORCHVISION = "torchvision"
_OPENCV = "with resample='opencv'"


@cache
def _jpeg(width: int, height: int, seed: int) -> bytes:
    """Make noise with detail at every scale: 2.7 bits a pixel, like a sharp photograph."""
    from PIL import Image

    rng, total = np.random.default_rng(seed), np.full((height, width, 3), 128, np.float32)
    for cell in (2, 8, 32, 128):
        grey = rng.normal(size=(height // cell + 2, width // cell + 2, 1))
        noise = (grey + 0.3 * rng.normal(size=(*grey.shape[:2], 3))) * 12 * cell**0.2
        layer = Image.fromarray((noise + 128).clip(0, 255).astype(np.uint8))
        total += np.asarray(layer.resize((width, height), Image.BICUBIC), np.float32) - 128
    file = io.BytesIO()
    Image.fromarray(total.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def jpeg_folder(parent: Path, count: int, width: int = 500, height: int = 375) -> Path:
    root = parent / f"{width}x{height}"
    (root / "class").mkdir(parents=True)
    for row in range(count):
        path = root / "class" / f"{row:06}.jpg"
        if row < 4:
            path.write_bytes(_jpeg(width, height, row))
        else:
            os.link(path.with_name(f"{row % 4:06}.jpg"), path)
    return root


def _for_validation(root: Path, batch_size: int):
    stream = ImageFolder(root).stream(batch_size).pipe(image.ImagesFromBytes, **_PICTURES)
    return stream.pipe(image.Resize, 256, **_PICTURES).pipe(image.CenterCrop, SIDE, **_PICTURES)


def _for_training(root: Path, batch_size: int, resample: str = "bilinear"):
    if resample == "opencv":
        import cv2  # noqa: F401
    return (
        ImageFolder(root)
        .stream(batch_size, shuffle=True)
        .pipe(image.ImagesFromBytes, min_size=SIDE, **_PICTURES)
        .pipe(image.RandomResizedCrop, SIDE, resample=resample, **_PICTURES)
        .pipe(image.RandomFlip, **_PICTURES)
    )


def _loader(root: Path, batch_size: int, training: bool, workers: int = 0):
    import torch
    from torchvision import datasets
    from torchvision import transforms as t

    torch.set_num_threads(1)
    steps = [t.Resize(256), t.CenterCrop(SIDE)]
    if training:
        steps = [t.RandomResizedCrop(SIDE), t.RandomHorizontalFlip()]
    dataset = datasets.ImageFolder(root, t.Compose([*steps, t.PILToTensor()]))
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return torch.utils.data.DataLoader(
        dataset, batch_size, shuffle=training, num_workers=workers, **options
    )


def _pillow_by_hand(root: Path, batch_size: int):
    """Give the shortest loop that decodes at a reduced size and resizes a random window."""
    from PIL import Image
    from torchvision.transforms import RandomResizedCrop

    def cut(path):
        with Image.open(path) as picture:
            picture.draft(None, (SIDE, SIDE))
            top, left, height, width = RandomResizedCrop.get_params(
                picture, (0.08, 1), (0.75, 4 / 3)
            )
            box = left, top, left + width, top + height
            return np.asarray(picture.resize((SIDE, SIDE), Image.BILINEAR, box))

    paths = itertools.cycle(ImageFolder(root).paths)
    return iter(
        lambda: [np.stack([cut(next(paths)) for _ in range(batch_size)]), range(batch_size)], None
    )


def _rates(makers, rounds: int, seconds: float) -> dict[str, float | None]:
    loaders = prepared(makers)
    turns = {
        name: None if loader is None else partial(read_rate, loader.__iter__, seconds)
        for name, loader in loaders.items()
    }
    return best_of(turns, rounds)


def _check_same_pixels(root: Path) -> None:
    from PIL import Image

    ours = next(iter(_for_validation(root, 1)))[0][0]
    with Image.open(ImageFolder(root).paths[0]) as picture:
        theirs = picture.resize((341, 256), Image.BILINEAR).crop((58, 16, 58 + SIDE, 16 + SIDE))
    if not np.array_equal(ours.transpose(1, 2, 0), theirs):
        raise AssertionError("Resize and CenterCrop do not give Pillow's pixels.")


def decoding(folder: Path, scale: float) -> Iterator[Result]:
    for width, height, batch_size in ((500, 375, 32), (2000, 1500, 8)):
        root = jpeg_folder(folder, max(int(1024 * scale), 2), width, height)
        _check_same_pixels(root)
        makers = {
            _TORCHVISION: partial(_loader, root, batch_size, training=False),
            OURS: partial(_for_validation, root, batch_size),
        }
        title = f"{width} × {height} JPEGs on one core"
        rates = _rates(makers, 8, 0.4)
        yield Result(f"{title}: resize and centre crop", rates)
        makers = {
            _TORCHVISION: partial(_loader, root, batch_size, training=True),
            f"{LIMIT}Pillow by hand": partial(_pillow_by_hand, root, batch_size),
            OURS: partial(_for_training, root, batch_size),
            f"{OURS}, {_OPENCV}": partial(_for_training, root, batch_size, "opencv"),
        }
        rates = _rates(makers, 8, 0.4)
        yield Result(f"{title}: random resized crop and flip", rates)


def _loop(batch, tops, lefts, flips, side):
    result = np.empty((*batch.shape[:2], side, side), batch.dtype)
    for row, (top, left, flip) in enumerate(zip(tops, lefts, flips, strict=True)):
        window = batch[row, :, top : top + side, left : left + side]
        result[row] = window[..., ::-1] if flip else window
    return result


def _vectorised(batch, tops, lefts, flips, side):
    windows = sliding_window_view(batch, (side, side), axis=(2, 3))
    result = windows[np.arange(len(batch)), :, tops, lefts]
    result[flips] = result[flips, :, :, ::-1]
    return result


def _by_hand(store, cut, side):
    rng = np.random.default_rng(0)
    for batch, labels in store.stream(BATCH, shuffle=True):
        tops, lefts = rng.integers(0, batch.shape[-1] - side + 1, (2, len(batch)))
        yield cut(batch, tops, lefts, rng.random(len(batch)) < 0.5, side), labels


def crops(folder: Path, scale: float) -> Iterator[Result]:
    for stored, side, count, name, cut in (
        (256, SIDE, 2048, "a NumPy loop that copies once", _loop),
        (40, 32, 50_000, "vectorised NumPy", _vectorised),
    ):
        count = max(int(count * scale), 2)
        pixels = np.random.default_rng(0).integers(0, 256, (count, 3, stored, stored), np.uint8)
        dataset = IndexableDataset(
            {"features": pixels, "targets": np.arange(count)},
            axis_labels={"features": ("batch", "channel", "height", "width")},
        )
        store = preprocess_dataset(dataset.stream(BATCH), folder / f"{side}.h5", progress=False)
        stream = store.stream(BATCH, shuffle=True)
        stream = stream.pipe(image.RandomFixedSizeCrop, side, seed=0, **_PICTURES)
        stream = stream.pipe(image.RandomFlip, **_PICTURES)
        epochs = {f"{LIMIT}{name}": partial(_by_hand, store, cut, side), OURS: stream.__iter__}
        rates = best_of({name: partial(read_rate, epoch) for name, epoch in epochs.items()})
        yield Result(f"Crop to {side} × {side} and flip, from a store", rates)


def _steady_rate(make, warm_up: int, seconds: float) -> float:
    """Time a loader by itself, from when its workers have started and its queue has run dry."""
    loader = make()
    with contextlib.closing(loader) if hasattr(loader, "close") else contextlib.nullcontext():
        batches = (batch for _ in itertools.count() for batch in loader)
        for _ in itertools.islice(batches, warm_up):
            pass
        end = time.perf_counter() + seconds / 3
        while time.perf_counter() < end:
            next(batches)
        return read_rate(lambda: batches, seconds)


def _in_workers(root: Path, workers: int, backend: str):
    return Parallel(_for_training(root, 32), workers, backend=backend)


def picture_workers(folder: Path, scale: float) -> Iterator[Result]:
    cores = len(os.sched_getaffinity(0))
    root = jpeg_folder(folder, max(int(4000 * cores * scale), 2))
    makers = {
        "no workers": partial(_for_training, root, 32),
        f"{_TORCHVISION}'s DataLoader": partial(_loader, root, 32, training=True, workers=cores),
        f"{OURS}, processes": partial(_in_workers, root, cores, "process"),
        f"{OURS}, threads": partial(_in_workers, root, cores, "thread"),
    }
    seconds = 2 * min(scale, 1)
    turns = {
        name: partial(_steady_rate, make, 1 if name == "no workers" else 3 * cores, seconds)
        for name, make in makers.items()
    }
    rates = best_of({name: rate and turns[name] for name, rate in prepared(turns).items()}, 2)
    rates[f"{LIMIT}{cores} × the rate with no workers"] = cores * rates.pop("no workers")
    yield Result(f"500 × 375 JPEGs on {cores} cores: random resized crop and flip", rates)
