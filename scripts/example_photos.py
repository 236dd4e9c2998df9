"""Decode, resize and save photographs once, then train from the store with checkpoints.

Stop it at any point and run it again: it goes on from its last checkpoint, and ends with the
weights of a run that was never stopped. With no folder, it takes its photographs from scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import ImageFolder
from fuel_stream.pytorch import TorchStream
from fuel_stream.transformers import Normalize
from fuel_stream.transformers.image import (
    CenterCrop,
    ImagesFromBytes,
    RandomFixedSizeCrop,
    RandomFlip,
    Resize,
)

PICTURES = {"which_sources": "features"}
STEPS_BETWEEN_CHECKPOINTS = 10


def write_sample_photos(folder: Path, per_class: int) -> None:
    """Cut pieces of many sizes out of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_image

    rng, unfinished = np.random.default_rng(0), folder.with_suffix(".new")
    for name in ("china", "flower"):
        photo = load_sample_image(f"{name}.jpg")
        (unfinished / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            height, width = size = rng.integers(60, 300, 2)
            top, left = rng.integers(photo.shape[:2] - size)
            piece = Image.fromarray(photo[top : top + height, left : left + width])
            piece.save(unfinished / name / f"{number}.jpg")
    unfinished.rename(folder)


def preprocess(folder: Path, path: Path) -> PreprocessedDataset:
    """Do the costly work that is the same in every epoch. Bytes are a quarter of floats' size."""
    photos = ImageFolder(folder)
    stream = (
        photos.stream()
        .pipe(ImagesFromBytes, **PICTURES)
        .pipe(Resize, 36, **PICTURES)
        .pipe(CenterCrop, 36, **PICTURES)
    )
    return preprocess_dataset(stream, path, attrs={"classes": photos.classes})


def training_batches(saved: PreprocessedDataset, device: str) -> TorchStream:
    """Do the random work at replay, so that each epoch differs.

    Threads read ahead, the bytes go to the device, and the last three stages run there.
    """
    return TorchStream(
        saved.stream(16, shuffle=True, seed=0)
        .pipe(RandomFixedSizeCrop, (32, 32), seed=0, **PICTURES)
        .pipe(RandomFlip, seed=0, **PICTURES)
        .pipe(Normalize, 128, 64, **PICTURES),
        device=device,
    )


def train(saved: PreprocessedDataset, checkpoint: Path, steps: int, device: str) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.ReLU(),
        nn.AvgPool2d(7),
        nn.Flatten(),
        nn.Linear(64, len(saved.attrs["classes"])),
    ).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    batches = training_batches(saved, device)
    # The data's place is saved and restored just as the weights are.
    parts, step = {"model": model, "optimiser": optimiser, "batches": batches}, 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        step = state["step"]
        print(f"Resuming after step {step}")

    while step < steps:
        for features, targets in batches:
            loss = nn.functional.cross_entropy(model(features), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            if step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == steps:
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**state, "step": step}, new := checkpoint.with_suffix(".new"))
                new.replace(checkpoint)  # A kill never leaves half a checkpoint.
                print(f"Step {step}: loss {loss.item():.4f}")
            if step == steps:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="has a folder for each class")
    parser.add_argument("--out", type=Path, default="build/photos", help="for store and checkpoint")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--samples", type=int, default=100, help="per class, if no folder is given")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    folder = options.folder or options.out / "samples"
    if options.folder is None and not folder.exists():
        write_sample_photos(folder, options.samples)
    saved = preprocess(folder, options.out / "photos.h5")
    print(saved.spec)
    train(saved, options.out / "checkpoint.pt", options.steps, options.device)


if __name__ == "__main__":
    main()
