from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

from fuel_stream.pytorch import TorchStream
from tests.pytorch.trainers.common import (
    assert_each_once,
    epochs,
    logged,
    on_two_ranks,
    recipe,
    rows,
)


def train(folder, step=0):
    seen, model = [], torch.nn.Linear(1, 1)

    def train_on(batch, model, optimizer):
        seen.append(batch[0].tolist())
        model(batch[0].float()[:, None]).sum().backward()
        optimizer.step()

    names = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}
    recipe("accelerate", dataset=rows(45), train_on=train_on, step=step, folder=folder, **names)
    return seen


def resumed_runs(folder):
    with logged() as messages:
        whole = train(folder)
        steps = len(whole) // 3
        for done in (steps + 1, 2 * steps):
            assert train(folder, done) == whole[done:], done
    assert not messages
    return whole


def prepared(dataset, dispatch=None, **options):
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    return accelerator.prepare(DataLoader(dataset, **options))


def ranked_and_prepared():
    runs = [resumed_runs(Path("two"))]
    for dispatch in (True, False):
        for workers in (0, 1):
            ranked = TorchStream(rows(96).stream(shuffle=True, rank=None, world_size=None))
            with pytest.raises(ValueError, match="accelerate would share that out again"):
                list(prepared(ranked, dispatch, batch_size=8, num_workers=workers))
        with logged() as messages:
            examples = TorchStream(rows(96).stream(shuffle=True))
            runs.append(epochs(prepared(examples, dispatch, batch_size=8)))
        assert not messages
    return runs


def check_that_a_prepared_loader_keeps_the_streams_count():
    def build():
        return TorchStream(rows(12).stream(4, shuffle=True))

    whole, dataset = epochs(build(), 4), build()
    loader = prepared(dataset, batch_size=None)
    next(iter(loader))
    assert epochs(loader, 1) == whole[3:6]
    next(iter(dataset))
    again = build()
    again.load_state_dict(dataset.state_dict())
    loader = prepared(again, batch_size=None)
    assert epochs(loader, 2) == whole[7:]
    loader.set_epoch(1)
    assert epochs(loader, 2) == whole[3:9]


if __name__ == "__main__":
    for first, second, count in zip(*on_two_ranks(ranked_and_prepared), (45, 96, 96), strict=True):
        assert_each_once(first, second, count)
    assert resumed_runs(Path("one")) == epochs(rows(45).stream(8, shuffle=True))
    check_that_a_prepared_loader_keeps_the_streams_count()
