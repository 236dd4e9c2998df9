"""Measure how busy a store keeps a GPU, and print a table. Needs CUDA and torchvision."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch.utils.data import DataLoader

from fuel_stream import PreprocessedDataset, preprocess_dataset, transformers
from fuel_stream.datasets import IndexableDataset
from fuel_stream.pytorch import TorchStream
from fuel_stream.transformers.image import RandomFixedSizeCrop, RandomFlip

BATCH = 256
SHAPE = (3, 256, 256)
PICTURES: dict[str, Any] = {"which_sources": "features"}
MEAN, STD = (124, 116, 104), (58, 57, 57)
# A slow way is timed on this many batches, not on a whole epoch.
FEW = 12

# Does one turn's work, and gives the number of examples in it, or those of a part and its time.
Turn = Callable[[], int | tuple[int, float]]
Job = tuple[str, Mapping[str, Turn]]


def make_stores(folder: Path, count: int) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    sources = {
        "features": rng.integers(256, size=(count, *SHAPE), dtype=np.uint8),
        "targets": rng.integers(1000, size=count),
    }
    labels = {"features": ("batch", "channel", "height", "width")}
    dataset = IndexableDataset(sources, axis_labels=labels)
    paths = {"HDF5": folder / "a.h5", "zarr": folder / "a.zarr", "records": folder / "a.records"}
    for path in paths.values():
        preprocess_dataset(dataset.stream(BATCH), path, fingerprint="random", progress=False)
    return paths


def shuffled(path: Path) -> Any:
    return PreprocessedDataset(path).stream(BATCH, shuffle=True, seed=0)


def augmented(path: Path) -> Any:
    return (
        shuffled(path)
        .pipe(RandomFixedSizeCrop, 224, seed=0, **PICTURES)
        .pipe(RandomFlip, seed=0, **PICTURES)
        .pipe(transformers.Normalize, MEAN, STD, **PICTURES)
    )


def moved(batches: Iterable[Any]) -> Iterator[Any]:
    return ([value.cuda(non_blocking=True) for value in batch] for batch in batches)


def count(batches: Iterable[Any]) -> int:
    return sum(len(batch[0]) for batch in batches)


def check(make: Callable[[], Any]) -> None:
    pairs = zip(TorchStream(make(), device="cuda"), TorchStream(make()), strict=True)
    for found, expected in islice(pairs, FEW):
        torch.testing.assert_close(found, expected, check_device=False)


def copying(paths: Mapping[str, Path], batches: int) -> Iterator[Job]:
    pinned = torch.randint(256, (BATCH, *SHAPE), dtype=torch.uint8).pin_memory()
    turns: dict[str, Turn] = {"a pinned copy": lambda: count(moved(repeat([pinned], batches)))}
    for name, path in paths.items():
        check(partial(shuffled, path))
        turns[f"`device=`, {name}"] = partial(count, TorchStream(shuffled(path), device="cuda"))
    turns["`device=`, HDF5, first epoch"] = lambda: count(
        TorchStream(shuffled(paths["HDF5"]), device="cuda")
    )
    plain = TorchStream(shuffled(paths["HDF5"]))
    turns["`.cuda()` in the loop"] = lambda: count(moved(plain))
    yield "Shuffled store to GPU", turns


def training(paths: Mapping[str, Path], batches: int) -> Iterator[Job]:
    model = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def train(epoch: Iterable[Any]) -> int:
        seen = 0
        for features, targets in epoch:
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(features), targets)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            seen += len(features)
        return seen

    make = partial(augmented, paths["HDF5"])
    check(make)
    plain = TorchStream(make())
    resident = next(moved(TorchStream(make())))
    loader = DataLoader(
        TorchStream(make()), None, num_workers=8, pin_memory=True, persistent_workers=True
    )
    turns: dict[str, Turn] = {
        "a batch that is there": lambda: train(repeat(resident, batches)),
        "`device=`": partial(train, TorchStream(make(), device="cuda")),
        "`device=`, first epoch": lambda: train(TorchStream(make(), device="cuda")),
        "8 loader workers": lambda: train(moved(loader)),
        "`.cuda()` in the loop": lambda: train(moved(islice(plain, FEW))),
    }
    yield "Training ResNet-18 with crop, flip and `Normalize`", turns


def embedding_turns(path: Path, dtype: torch.dtype) -> dict[str, Turn]:
    model = torchvision.models.resnet50()
    model.fc = torch.nn.Identity()
    model.to("cuda", dtype, memory_format=torch.channels_last).eval()

    def forward(pictures: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            result: torch.Tensor = model(pictures.to(dtype) / 255).float()
        return result

    def simple(item: Any) -> Any:
        return forward(torch.from_numpy(item[0]).cuda()).cpu().numpy(), item[1]

    def queued(item: Any) -> Any:
        pictures = torch.from_numpy(item[0]).pin_memory().cuda(non_blocking=True)
        return forward(pictures), item[1]

    def save(embed: Callable[[Any], Any], is_whole: bool = False) -> Any:
        times = []

        def timed(item: Any) -> Any:
            times.append(time.perf_counter())
            return embed(item)

        stream = PreprocessedDataset(path).stream(BATCH).pipe(transformers.Mapping, timed)
        target = path.with_name("embeddings.h5")
        saved = preprocess_dataset(stream, target, if_exists="overwrite", progress=False)
        # The first calls return before the GPU has done their work, and would flatter the rate.
        return len(saved) if is_whole else ((len(times) - 4) * BATCH, times[-1] - times[3])

    item = next(iter(shuffled(path)))
    resident = torch.from_numpy(item[0]).cuda()
    return {
        "the model alone": lambda: sum(len(forward(resident)) for _ in range(2 * FEW)),
        "a save, with a function that does not wait": partial(save, queued),
        "the same, from start to end": partial(save, queued, is_whole=True),
        "a function with `.cuda()` and `.cpu()`, alone": lambda: count(
            map(simple, repeat(item, 2 * FEW))
        ),
        "a save, with that function": partial(save, simple),
    }


def embedding(paths: Mapping[str, Path], batches: int) -> Iterator[Job]:
    for name in "float32", "bfloat16":
        turns = embedding_turns(paths["HDF5"], getattr(torch, name))
        yield f"Saving ResNet-50's embeddings, {name}", turns


def rates(turns: Mapping[str, Turn], rounds: int) -> dict[str, list[float]]:
    """Take turns, so that a slow spell hits all alike. The first round only warms up."""
    found: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(1 + rounds):
        for name, turn in turns.items():
            began = time.perf_counter()
            done = turn()
            torch.cuda.synchronize()
            examples, seconds = (
                (done, time.perf_counter() - began) if isinstance(done, int) else done
            )
            found[name].append(examples / seconds)
    return {name: own[1:] for name, own in found.items()}


def main() -> None:
    jobs = {job.__name__: job for job in (copying, training, embedding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--batches", type=int, default=100, help="in an epoch; 50 MB each")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.batches < FEW:
        parser.error(f"--batches must be {FEW} or more.")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device.")
    torch.backends.cudnn.benchmark = True

    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    print("| Job | Way | Pictures/s | Least and most | Of the first way |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths = make_stores(Path(folder), options.batches * BATCH)
        for job in options.jobs:
            for title, turns in jobs[job](paths, options.batches):
                found = rates(turns, options.rounds)
                limit = statistics.median(next(iter(found.values())))
                for number, (name, own) in enumerate(found.items()):
                    rate, spread = statistics.median(own), f"{min(own):,.0f} to {max(own):,.0f}"
                    cells = "" if number else title, name, f"{rate:,.0f}", spread
                    print(f"| {' | '.join(cells)} | {rate / limit:.2f} |", flush=True)


if __name__ == "__main__":
    main()
