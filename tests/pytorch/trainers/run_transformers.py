import pytest
import torch
from transformers import Trainer, TrainingArguments

from fuel_stream.pytorch import TorchStream
from tests.pytorch.trainers.common import (
    assert_each_once,
    epochs,
    logged,
    on_two_ranks,
    recipe,
    rows,
)

HEADING = "The transformers `Trainer`"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, rows):
        self.batches.append(rows.tolist())
        return {"loss": (self.weight * rows).sum()}


def arguments(folder, **more):
    more |= {"num_train_epochs": 3, "per_device_train_batch_size": 8, "save_steps": 1}
    return TrainingArguments(folder, use_cpu=True, report_to="none", disable_tqdm=True, **more)


def resumed_runs(name, index, count, **more):
    """Train by a recipe, and again from within the second epoch and from its end."""

    def train(folder, checkpoint=None):
        names = {"model": Model(), "arguments": arguments(folder, **more), "Trainer": Trainer}
        return recipe(HEADING, index, dataset=rows(count), checkpoint=checkpoint, **names)

    with logged() as messages:
        whole = train(name)["model"].batches
        steps = len(whole) // 3
        for done in (steps + 1, 2 * steps):
            found = train(f"{name}-{done}", f"{name}/checkpoint-{done}")["model"].batches
            assert found == whole[done:], (name, done)
    assert not messages
    return whole


def examples_and_batches():
    runs = [resumed_runs("examples", 0, 48), resumed_runs("batches", 1, 45)]
    ranked = rows(48).stream(shuffle=True, rank=None, world_size=None)
    trainer = Trainer(Model(), arguments("ranked"), train_dataset=TorchStream(ranked, as_dict=True))
    with pytest.raises(ValueError, match="accelerate would share that out again"):
        trainer.train()
    return runs


if __name__ == "__main__":
    first, second = on_two_ranks(examples_and_batches)
    assert_each_once(first[0], second[0], 48)
    assert_each_once(first[1], second[1], 45)
    for index in range(2):
        assert resumed_runs(f"alone{index}", index, 21) == epochs(rows(21).stream(8, shuffle=True))
    workers = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
    whole = resumed_runs("workers", 0, 32, **workers)
    assert whole[:4] != whole[4:8]
