"""Tokenise JSON Lines, add a shard, pack and mix, train on two ranks, and go on with one."""

import argparse
import gzip
import json
import re
from collections import Counter
from pathlib import Path

import tokenizers
import torch
from torch import distributed, nn

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, MixedDataset, PackedDataset
from fuel_stream.pytorch import TorchStream
from fuel_stream.transformers import SkipErrors
from fuel_stream.transformers.sequences import Tokenize

ROOT = Path(__file__).parents[1]
CORPORA = {"prose": "docs/*.md", "code": "fuel_stream/core/*.py"}
SHARES = [0.7, 0.3]
VOCABULARY, LENGTH, BATCH_SIZE, WIDTH = 512, 64, 16, 64


def paragraphs(pattern: str) -> list[str]:
    texts = (path.read_text("utf-8") for path in sorted(ROOT.glob(pattern)))
    return [paragraph for text in texts for paragraph in re.split(r"\n\n+", text)]


def write_shard(path: Path, texts: list[str], last_line: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts) + last_line
    path.write_bytes(gzip.compress(lines.encode(), mtime=0))


def save_tokens(folder: Path, tokenizer: tokenizers.Tokenizer) -> None:
    texts = JSONLinesDataset(folder / "*.jsonl.gz").stream()
    tokens = texts.pipe(Tokenize, tokenizer, eos=0).pipe(SkipErrors)
    saved = preprocess_dataset(tokens, folder.with_suffix(".zarr"), if_exists="update")
    print(f"{folder.name}: {len(saved)} documents, {len(saved.failures)} skipped")
    if saved.last_update:
        print(f"  {saved.last_update}")


def prepare(out: Path) -> None:
    prose, code = map(paragraphs, CORPORA.values())
    counts = Counter(re.findall(r"\w+|[^\w\s]+", " ".join(prose + code)))
    words = ["<eos>", "<unk>", *(word for word, _ in counts.most_common(VOCABULARY - 2))]
    ids = {word: number for number, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    write_shard(out / "code/0.jsonl.gz", code, last_line='{"text": "a download that was cut sh')
    save_tokens(out / "code", tokenizer)
    # The second shard comes later, and only it is tokenised then.
    for number in range(2):
        write_shard(out / f"prose/{number}.jsonl.gz", prose[number::2])
        save_tokens(out / "prose", tokenizer)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, text, position_ids, segment_ids):
        """Give the loss. A token attends to, and predicts, only tokens of its own document."""
        is_same = segment_ids[:, :, None] == segment_ids[:, None, :]
        hidden = self.layer(self.tokens(text) + self.positions(position_ids), ~is_same.tril())
        # Position 0 is a document's first token, or padding.
        targets = text[:, 1:].long().masked_fill(position_ids[:, 1:] == 0, -100)
        logits = self.head(hidden[:, :-1]).transpose(1, 2)
        # Every position counts, so the loss does not depend on how ranks share the batch.
        return nn.functional.cross_entropy(logits, targets, reduction="none").mean()


def train(rank: int, world_size: int, out: Path, steps: int, stop: int) -> None:
    stores = [PreprocessedDataset(out / f"{name}.zarr") for name in CORPORA]
    packed = [PackedDataset(store, LENGTH, shuffle=True) for store in stores]
    mix = MixedDataset(packed, SHARES, num_examples=steps * BATCH_SIZE)
    stream = mix.stream(BATCH_SIZE // world_size, shuffle=True, rank=rank, world_size=world_size)
    batches = TorchStream(stream, as_dict=True, device="cpu")

    torch.manual_seed(0)
    model = shared = Model()
    optimizer, done = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9), 0
    if (out / "checkpoint.pt").exists():
        checkpoint = torch.load(out / "checkpoint.pt")
        for name, part in {"model": model, "optimizer": optimizer, "data": batches}.items():
            part.load_state_dict(checkpoint[name])
        done = checkpoint["step"]
    if world_size > 1:
        meeting = (out / "ranks").resolve().as_uri()
        distributed.init_process_group("gloo", meeting, rank=rank, world_size=world_size)
        shared = nn.parallel.DistributedDataParallel(model)

    for step, batch in zip(range(done + 1, stop + 1), batches, strict=False):
        optimizer.zero_grad()
        (loss := shared(**batch)).backward()
        optimizer.step()
        if rank == 0 and (step in (done + 1, stop) or step % 20 == 0):
            print(f"step {step} on {world_size} rank(s): loss {loss.item():.3f}", flush=True)
    if rank == 0:
        parts = {"model": model, "optimizer": optimizer, "data": batches}
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**states, "step": stop}, out / "checkpoint.pt")
    if world_size > 1:
        # If the wrapper outlives its group, gloo can deadlock when the wrapper is freed.
        del shared
        distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="build/language_model", help="for all files")
    parser.add_argument("--steps", type=int, default=120, help="half of them on two ranks")
    options = parser.parse_args()
    out, steps = options.out, options.steps

    prepare(out)
    for name in ("checkpoint.pt", "ranks"):
        (out / name).unlink(missing_ok=True)
    torch.multiprocessing.spawn(train, (2, out, steps, steps // 2), nprocs=2)
    train(0, 1, out, steps, steps)


if __name__ == "__main__":
    main()
