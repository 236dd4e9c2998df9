"""Preprocess handwritten digits once, then train a classifier from the store."""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Flatten, Normalize

TRAINING_EXAMPLES = 1500


def preprocess(path: Path) -> dict[str, PreprocessedDataset]:
    digits = load_digits()
    sources = {"features": digits.images.astype("uint8"), "targets": digits.target}
    train = IndexableDataset(sources, stop=TRAINING_EXAMPLES)
    test = IndexableDataset(sources, start=TRAINING_EXAMPLES)
    # From the training split alone, so that nothing of the test split leaks in.
    scaling = {"mean": train.features.mean(), "std": train.features.std()}
    pixels = {"which_sources": "features"}
    transformers = [(Normalize, [], scaling | pixels), (Flatten, [], pixels)]
    splits = {"train": train.stream(256), "test": test.stream(256)}
    return preprocess_dataset(splits, transformers, path, attrs=scaling)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="build/digits", help="where to keep the store")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    saved = preprocess(options.out / "digits.h5")
    print(saved["train"].spec)

    model = MLPClassifier(learning_rate_init=0.005, random_state=0)
    batches = saved["train"].stream(50, shuffle=True, seed=0)
    for _ in range(options.epochs):
        for features, targets in batches:
            model.partial_fit(features, targets, classes=range(10))

    features, targets = saved["test"][:]
    print(f"Test accuracy on {len(targets)} digits: {model.score(features, targets):.1%}")


if __name__ == "__main__":
    main()
