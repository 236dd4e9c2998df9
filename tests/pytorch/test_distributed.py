import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

RANK = """
import datetime, json, sys
import numpy as np, torch, torch.distributed as dist
from fuel_stream.datasets import IndexableDataset
from fuel_stream.pytorch import TorchStream
from fuel_stream.samplers import ChunkSampler, DistributedSampler
from fuel_stream.streams import DataStream

dist.init_process_group(
    "gloo", sys.argv[1], datetime.timedelta(seconds=120), world_size=2, rank=int(sys.argv[2])
)
sampler = DistributedSampler(ChunkSampler(41, 4, chunk_size=3, preload_nchunks=3))
dataset = TorchStream(DataStream(IndexableDataset(np.arange(41)), sampler))
epochs = []
for _ in range(2):
    own, everyone = [], torch.zeros(41, dtype=torch.int64)
    for (rows,) in torch.utils.data.DataLoader(dataset, batch_size=None):
        # As a gradient would be, so ranks with unequal steps would not finish.
        counts = torch.bincount(rows, minlength=41)
        dist.all_reduce(counts)
        everyone += counts
        own.append(rows.tolist())
    epochs.append({"own": own, "everyone": everyone.tolist()})
dist.destroy_process_group()
print(json.dumps(epochs))
"""


def test_two_gloo_ranks_keep_in_step_and_see_every_row_once(tmp_path):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    # The process group must win over variables that say otherwise.
    env = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "RANK": "4", "WORLD_SIZE": "5"}
    command = [sys.executable, "-c", RANK, (tmp_path / "meeting").as_uri()]
    ranks = [subprocess.Popen([*command, r], stdout=subprocess.PIPE, env=env) for r in "01"]
    try:
        outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert [epoch["everyone"] for epoch in first + second] == [[1] * 41] * 4
    assert [len(epoch["own"]) for epoch in first + second] == [6] * 4
    shares = [{row for rows in epoch["own"] for row in rows} for epoch in first]
    assert shares[0] != shares[1]
