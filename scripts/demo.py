"""The main job on real data: compose a stream, save it in each format, replay it."""

import re
import tempfile
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from sklearn.datasets import load_digits

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers import Cast, Flatten, Mapping, Padding, ScaleAndShift


def digits() -> AbstractDataStream:
    data = load_digits()
    dataset = IndexableDataset(
        {"features": data.images.astype("uint8"), "targets": data.target},
        axis_labels={"features": ("batch", "height", "width")},
    )
    return (
        dataset.stream(256)
        .pipe(Cast, "float32", which_sources=("features",))
        .pipe(ScaleAndShift, 1 / 16, 0, which_sources=("features",))
        .pipe(Flatten, which_sources=("features",))
    )


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def paragraphs() -> AbstractDataStream:
    texts = [" ".join(part.split()) for page in topics.values() for part in page.split("\n\n")]
    counts = Counter(word for text in texts for word in words(text))
    ids = {word: number for number, (word, _) in enumerate(counts.most_common(), 1)}

    def tokenise(example: tuple[str]) -> tuple[np.ndarray]:
        return (np.array([ids[word] for word in words(example[0])], "int32"),)

    spec = {"tokens": SourceSpec("int32", (None,), ("time",))}
    stream = IndexableDataset({"text": texts}).stream()
    return stream.pipe(Mapping, tokenise, add_sources=("tokens",), spec=spec)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def save_and_replay(title: str, stream: AbstractDataStream, stem: Path) -> PreprocessedDataset:
    print(f"\n== {title} ==\n")
    stream.explain()
    print()
    for suffix in (".h5", ".zarr", ".records"):
        path = stem.with_suffix(suffix)
        preprocess_dataset(stream, path)
        saved = PreprocessedDataset(path)
        for replayed, original in zip(saved.stream(), stream, strict=True):
            if not all(map(np.array_equal, replayed, original)):
                raise SystemExit(f"{path.name} does not replay what was saved.")
        size = size_of(path) / 1000
        print(f"{path.name:<19}{len(saved)} examples, {size:.0f} kB, replayed equal")
    return saved


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        saved = save_and_replay("Handwritten digits", digits(), Path(folder, "digits"))
        features, targets = next(iter(saved.stream(8, shuffle=True)))
        print(f"\nA shuffled batch: {features.dtype} {features.shape}, targets {targets}")

        saved = save_and_replay("English text", paragraphs(), Path(folder, "paragraphs"))
        text, tokens, mask = next(iter(saved.stream(4, shuffle=True).pipe(Padding, "tokens")))
        print(f"\nA shuffled, padded batch: {tokens.dtype} {tokens.shape}")
        for paragraph, length in zip(text, mask.sum(axis=1), strict=True):
            print(f"{length:5.0f} tokens: {paragraph[:60]!a}")


if __name__ == "__main__":
    main()
