"""Save text with a broken record in it, add a file, notice an edit, and replay."""

import gzip
import json
import logging
import re
import tempfile
import zlib
from contextlib import chdir
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, PackedDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers import SkipErrors, SourcewiseMapping

PARAGRAPHS = [paragraph for page in topics.values() for paragraph in page.split("\n\n")]


def write_shard(number: int, broken_line: int | None = None) -> None:
    lines = [json.dumps({"text": text}) for text in PARAGRAPHS[number::5]]
    if broken_line:
        lines[broken_line - 1] = '{"text": "a download that was cut sh'
    Path(f"{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def tokens(vocabulary: int = 50_000) -> AbstractDataStream:
    def tokenize(text: str) -> np.ndarray:
        words = re.findall(r"\w+", text.lower())
        return np.array([zlib.crc32(word.encode()) % vocabulary for word in words], "int32")

    texts = JSONLinesDataset("*.jsonl.gz").stream()
    return texts.pipe(SourcewiseMapping, tokenize).pipe(SkipErrors)


def save() -> None:
    saved = preprocess_dataset(tokens(), "tokens.zarr", if_exists="update")
    kept, computed, _ = saved.last_update
    print(f"   {len(saved)} paragraphs. Files computed: {computed}. Files kept: {kept}.")
    for where, _, _ in saved.failures:
        print(f"   Skipped {Path(where).name}.")


def replay() -> None:
    packed = PackedDataset(PreprocessedDataset("tokens.zarr"), 256)
    batches = iter(packed.stream(8, shuffle=True))
    print(f"   A batch has {next(batches)[0].shape} tokens.")
    state = json.dumps(batches.state_dict())

    resumed = iter(packed.stream(8, shuffle=True))
    resumed.load_state_dict(json.loads(state))
    same = [np.array_equal(a[0], b[0]) for a, b in zip(batches, resumed, strict=True)]
    print(
        f"   From a state of {len(state)} bytes, {sum(same)} of {len(same)} batches are the same."
    )


def main() -> None:
    print("1. Tokenise Python's help pages from four JSON Lines files. One line is broken.")
    for number in range(4):
        write_shard(number, broken_line=7 if number == 2 else None)
    save()

    print("\n2. Mend that file, add a fifth, and make the same call.")
    write_shard(2)
    write_shard(4)
    save()

    print("\n3. Change the tokenizer, and ask for the old store.")
    try:
        preprocess_dataset(tokens(vocabulary=30_000), "tokens.zarr")
    except StaleStoreError as error:
        print("   StaleStoreError:", str(error).replace("\n", "\n   "))

    print("\n4. Replay the store packed and shuffled. Stop after one batch, and resume.")
    replay()


if __name__ == "__main__":
    # The demo prints the failures itself.
    logging.getLogger("fuel_stream").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
