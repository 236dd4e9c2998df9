"""Tokenise text, bucket it by length, pad it, save the batches and replay them."""

import argparse
import re
from collections import Counter
from pathlib import Path

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import TextFile
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers import Bucket, Cast, Filter, Padding

MANUAL = sorted(Path(__file__).parents[1].glob("docs/*.md"))
# Padding fills with 0, so that id stands for no word.
MARKS = ["<PAD>", "<S>", "</S>", "<UNK>"]
BATCH_SIZE = 16


def spaced(line: str) -> str:
    return " ".join(re.findall(r"\w+|[^\w\s]", line.lower()))


def vocabulary_of(files: list[Path], size: int) -> list[str]:
    counts = Counter(word for file in files for word in spaced(file.read_text("utf-8")).split())
    return MARKS + [word for word, _ in counts.most_common(size)]


def has_words(example: tuple[list[int]]) -> bool:
    return len(example[0]) > 2


def padding_in(batches: AbstractDataStream) -> float:
    masks = [mask for _, mask in batches]
    return 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", default=MANUAL, help="default: the manual")
    parser.add_argument("--out", type=Path, default="build/text", help="where to keep the store")
    parser.add_argument("--words", type=int, default=2000, help="the size of the vocabulary")
    options = parser.parse_args()

    words = vocabulary_of(options.files, options.words)
    corpus = TextFile(options.files, {word: n for n, word in enumerate(words)}, preprocess=spaced)
    lines = corpus.stream().pipe(Filter, has_words).pipe(Cast, "int32")
    batches = lines.pipe(Bucket, BATCH_SIZE, seed=0).pipe(Padding, mask_dtype="bool")
    # "refresh" builds the store again if the files or the code above have changed.
    path = options.out / "lines.zarr"
    preprocess_dataset(batches, path, attrs={"words": words}, if_exists="refresh")

    # From here on, only the store is needed.
    saved = PreprocessedDataset(path)
    replay = saved.stream(shuffle=True, seed=0)  # Whole batches move, so each keeps its width.
    print(saved.spec)
    print(f"{len(saved)} lines in {replay.num_batches} batches, {padding_in(replay):.1%} padding")
    words = saved.attrs["words"]
    for _, (ids, mask) in zip(range(3), replay, strict=False):
        print(ids.shape, ascii(" ".join(words[n] for n in ids[0][mask[0]])))


if __name__ == "__main__":
    main()
