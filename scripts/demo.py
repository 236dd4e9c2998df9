"""Save text with a broken record in it, add a file, notice an edit, and resume an epoch."""

import gzip
import json
import logging
import re
import tempfile
import textwrap
import zlib
from contextlib import chdir
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import fuel_stream as fs
from fuel_stream.exceptions import StaleStoreError

PARAGRAPHS = [paragraph for page in topics.values() for paragraph in page.split("\n\n")]


def write_shard(number: int, broken_line: int | None = None) -> None:
    lines = [json.dumps({"text": text}) for text in PARAGRAPHS[number::5]]
    if broken_line:
        lines[broken_line - 1] = '{"text": "a download that was cut sh'
    Path(f"{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def tokens(vocabulary: int = 50_000) -> fs.AbstractDataStream:
    def tokenize(row: dict[str, Any]) -> dict[str, Any]:
        words = re.findall(r"\w+", row["text"].lower())
        ids = [zlib.crc32(word.encode()) % vocabulary for word in words]
        return {"ids": np.array(ids, "int32")}

    return (
        fs.JSONLinesDataset("*.jsonl.gz")
        .map(tokenize)
        .filter(lambda row: len(row["ids"]) >= 5)
        .pipe(fs.SkipErrors)
    )


def save() -> fs.PreprocessedDataset:
    saved = tokens().save("tokens.zarr", if_exists="update")
    kept, computed, _ = saved.last_update
    print(f"   {len(saved)} paragraphs. Files computed: {computed}. Files kept: {kept}.")
    for where, _, _ in saved.failures:
        print(f"   Skipped {Path(where).name}.")
    return saved


def resume() -> None:
    packed = fs.PackedDataset(fs.PreprocessedDataset("tokens.zarr"), 256, sources="ids")
    batches = packed.stream(8, shuffle=True).dicts()
    print(f"   A batch has {next(batches)['ids'].shape} tokens.")
    state = json.dumps(batches.state_dict())

    resumed = packed.stream(8, shuffle=True).dicts()
    resumed.load_state_dict(json.loads(state))
    same = [np.array_equal(a["ids"], b["ids"]) for a, b in zip(batches, resumed, strict=True)]
    print(
        f"   From a state of {len(state)} bytes, {sum(same)} of {len(same)} batches are the same."
    )


def main() -> None:
    print("1. Tokenise Python's help pages from four JSON Lines files. One line is broken.")
    for number in range(4):
        write_shard(number, broken_line=7 if number == 2 else None)
    print(textwrap.indent(str(save().head(3)), "   "))

    print("\n2. Fix that file, add a fifth, and make the same call.")
    write_shard(2)
    write_shard(4)
    save()

    print("\n3. Change the tokenizer, and ask for the old store.")
    try:
        tokens(vocabulary=30_000).save("tokens.zarr")
    except StaleStoreError as error:
        print("   StaleStoreError:", str(error).replace("\n", "\n   "))

    print("\n4. Read the store packed and shuffled. Stop after one batch, and resume.")
    resume()


if __name__ == "__main__":
    # The demo prints the failures itself.
    logging.getLogger("fuel_stream").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
