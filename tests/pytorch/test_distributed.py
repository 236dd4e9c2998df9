import datetime
import json
import multiprocessing
import sys

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset
from fuel_stream.samplers import ChunkSampler, DistributedSampler
from fuel_stream.streams import DataStream

torch = pytest.importorskip("torch")
TorchStream = pytest.importorskip("fuel_stream.pytorch").TorchStream


def train(folder, rank):
    dist, patience = torch.distributed, datetime.timedelta(seconds=120)
    # As in a loader's workers: the parent's thread pool does not survive a fork.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), patience, 2, rank)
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
    (folder / f"{rank}.json").write_text(json.dumps(epochs))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_two_gloo_ranks_keep_in_step_and_see_every_row_once(tmp_path, monkeypatch):
    is_linux = sys.platform == "linux"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if is_linux else "lo0")
    # The process group must win over variables that say otherwise.
    monkeypatch.setenv("RANK", "4")
    monkeypatch.setenv("WORLD_SIZE", "5")
    context = multiprocessing.get_context("fork" if is_linux else "spawn")
    ranks = [context.Process(target=train, args=(tmp_path, rank)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(150)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert [epoch["everyone"] for epoch in first + second] == [[1] * 41] * 4
    assert [len(epoch["own"]) for epoch in first + second] == [6] * 4
    shares = [{row for rows in epoch["own"] for row in rows} for epoch in first]
    assert shares[0] != shares[1]
