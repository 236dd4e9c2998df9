"""What the runs of each trainer share. They work in the current folder."""

import datetime
import json
import logging
import multiprocessing
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from fuel_stream.datasets import IndexableDataset
from fuel_stream.pytorch import TorchStream

PAGE = Path(__file__).parents[3] / "docs" / "frameworks.md"


def rows(count):
    return IndexableDataset({"rows": np.arange(count)})


def epochs(stream, count=3):
    return [batch.tolist() for _ in range(count) for (batch,) in stream]


def recipe(heading, index=0, **names):
    """Run a block of the manual, and return its variables."""
    section = PAGE.read_text(encoding="utf-8").split(f"\n### {heading}\n")[1]
    names |= {"DataLoader": torch.utils.data.DataLoader, "TorchStream": TorchStream}
    exec(section.split("```python\n")[1 + index].split("```")[0], names)
    return names


@contextmanager
def logged():
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("fuel_stream").addHandler(handler)
    yield messages
    logging.getLogger("fuel_stream").removeHandler(handler)


def join_group(rank, name):
    # Through a file, since PyTorch's own meeting point listens on every interface.
    patience = datetime.timedelta(seconds=120)
    torch.distributed.init_process_group("gloo", Path(name).absolute().as_uri(), patience, 2, rank)


def on_two_ranks(function):
    """Call a function in each process of a job, and list what it returns."""
    name = function.__name__

    def run(rank):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        os.environ.update(LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
        join_group(rank, f"{name}.meeting")
        Path(f"{name}.{rank}").write_text(json.dumps(function()))
        torch.distributed.barrier()

    ranks = [multiprocessing.get_context("fork").Process(target=run, args=(r,)) for r in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    return [json.loads(Path(f"{name}.{rank}").read_text()) for rank in range(2)]


def assert_each_once(first, second, count):
    """Check three epochs of two ranks' batches."""
    steps = len(first) // 3
    assert len(first) == len(second) == 3 * steps
    orders = [
        [row for batch in first[at : at + steps] + second[at : at + steps] for row in batch]
        for at in range(0, len(first), steps)
    ]
    assert [sorted(order) for order in orders] == [list(range(count))] * 3
    assert orders[0] != orders[1] != orders[2]
