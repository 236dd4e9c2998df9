"""Tokenising JSON Lines, and packing the tokens."""

import importlib.util
import itertools
import json
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, PackedDataset
from scripts.bench.harness import (
    BATCH,
    LIMIT,
    OURS,
    Result,
    best_of,
    prepared,
    read_rate,
    remove,
)

LENGTH = 2048
_START = """
import sys, tokenizers
corpus, definition, out = sys.argv[1:]
tokenizer = tokenizers.Tokenizer.from_file(definition)
"""
# Both use every core through the tokenizer's own threads, and its fastest method.
SCRIPTS = {
    "datasets": """
import datasets
def encode(batch):
    return {"ids": [encoding.ids for encoding in tokenizer.encode_batch_fast(batch["text"])]}
texts = datasets.load_dataset("json", data_files=corpus, split="train", cache_dir=out)
print(sum(map(len, texts.map(encode, batched=True, remove_columns="text")[-100:]["ids"])))
""",
    OURS: """
from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset
from fuel_stream.transformers.sequences import Tokenize
saved = preprocess_dataset(JSONLinesDataset(corpus).stream().pipe(Tokenize, tokenizer), out)
print(sum(map(len, saved[-100:][0])))
""",
}


def documents(size: int) -> list[str]:
    """Cut so many characters of Python's standard library into documents of 60 lines."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for path in paths for line in path.read_text("utf-8").splitlines(True)]
    texts = ["".join(lines[start : start + 60]) for start in range(0, len(lines), 60)]
    count = max(100, size * len(texts) // sum(map(len, texts)))
    return list(itertools.islice(itertools.cycle(texts), count))


def tokenising(folder: Path, scale: float) -> Iterator[Result]:
    import tokenizers

    texts, corpus, out = documents(int(20e6 * scale)), folder / "texts.jsonl", folder / "out.zarr"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts[:2000], show_progress=False)
    tokenizer.save(definition := str(folder / "tokenizer.json"))
    expected = sum(map(len, tokenizer.encode_batch(texts[-100:])))
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(folder)}
    environment = {**os.environ, **offline, "TOKENIZERS_PARALLELISM": "true"}

    def turn(name: str) -> float:
        remove(out)
        start = time.perf_counter()
        command = [sys.executable, "-c", _START + SCRIPTS[name], corpus, definition, out]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode or int(done.stdout) != expected:
            raise AssertionError(f"{name} gives wrong tokens: {done.stderr}")
        return len(texts) / (time.perf_counter() - start)

    turns = {name: lambda name=name: turn(name) for name in SCRIPTS}
    if importlib.util.find_spec("datasets") is None:
        turns["datasets"] = None
    title = "JSON Lines to saved tokens, as a whole script"
    yield Result(title, best_of(turns, rounds=2))


def web_lengths(count: int) -> np.ndarray:
    """Draw the lengths of documents: a median of 490 tokens, and a long tail."""
    return np.random.default_rng(0).lognormal(6.2, 1.0, count).astype(np.int64) + 1


def packing(folder: Path, scale: float) -> Iterator[Result]:
    ends = web_lengths(max(1000, int(100_000 * scale))).cumsum()
    flat = np.random.default_rng(0).integers(1, 50_000, ends[-1], np.int32)
    sequences = np.split(flat, ends[:-1])
    preprocess_dataset(IndexableDataset({"tokens": sequences}).stream(BATCH), folder / "a.zarr")
    saved = PreprocessedDataset(folder / "a.zarr")
    np.save(folder / "flat.npy", flat)
    mapped = np.asarray(np.load(folder / "flat.npy", mmap_mode="r"))

    def by_hand():
        starts = np.random.default_rng(0).permutation(len(flat) // LENGTH) * LENGTH
        for first in range(0, len(starts), BATCH):
            yield (np.stack([mapped[s : s + LENGTH] for s in starts[first:][:BATCH].tolist()]),)

    def ours(**options):
        stream = PackedDataset(saved, LENGTH, **options).stream(BATCH, shuffle=True)
        if sum(batch[0].sum() for batch in stream) != flat.sum():
            raise AssertionError("The packed rows hold other tokens.")
        return stream.__iter__

    def grain_epoch():
        import grain

        examples = grain.MapDataset.source([{"tokens": tokens} for tokens in sequences])
        one_thread = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        rows = grain.experimental.ConcatThenSplitIterDataset(
            examples.shuffle(seed=0).to_iter_dataset(one_thread), length_struct={"tokens": LENGTH}
        )
        return lambda: (tuple(batch.values()) for batch in rows.batch(BATCH))

    def rates(epochs):
        return best_of({name: e and (lambda e=e: read_rate(e)) for name, e in epochs.items()}, 5)

    epochs = {
        f"{LIMIT}slices of one memory map": by_hand,
        OURS: ours(sources="tokens"),
        f"{OURS}, documents shuffled too": ours(sources="tokens", shuffle=True),
    }
    title = f"Shuffled rows of {LENGTH} packed tokens"
    yield Result(title, rates(epochs), "rows/s")
    epochs = prepared({"Grain": grain_epoch})
    epochs |= {f"{OURS}, {m}": ours(method=m, shuffle=True) for m in ("concat", "best_fit")}
    yield Result(f"{title}, with positions and segments", rates(epochs), "rows/s")
