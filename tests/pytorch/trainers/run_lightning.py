import json
import logging
import time
import traceback
from pathlib import Path

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, IterableDataset

from fuel_stream.pytorch import TorchStream
from fuel_stream.transformers import Filter
from tests.pytorch.trainers import common
from tests.pytorch.trainers.common import assert_each_once, epochs, logged, recipe, rows


class Model(lightning.LightningModule):
    """Saves a checkpoint after every step and every epoch, named by the steps taken."""

    def __init__(self, name):
        super().__init__()
        self.weight, self.name, self.batches = torch.nn.Parameter(torch.ones(())), name, []

    def training_step(self, batch, index):
        self.batches.append(batch[0].tolist())
        return self.weight * batch[0].sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_batch_end(self, *_):
        self.trainer.save_checkpoint(f"{self.name}/step{self.global_step}")

    def on_train_epoch_end(self):
        self.trainer.save_checkpoint(f"{self.name}/end{self.global_step}")

    def on_train_end(self):
        Path(f"{self.name}.{self.global_rank}").write_text(json.dumps(self.batches))

    def seen(self, rank=0):
        return json.loads(Path(f"{self.name}.{rank}").read_text())


class Forked(DDPStrategy):
    def setup_distributed(self):
        common.join_group(self.local_rank, f"{self.lightning_module.name}.meeting")
        super().setup_distributed()


def options(**more):
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return {"accelerator": "cpu", **dict.fromkeys(off, False), **more}


def fit(loader, name="resumed", checkpoint=None, **more):
    model = Model(name)
    lightning.Trainer(max_epochs=3, **options(**more)).fit(model, loader, ckpt_path=checkpoint)
    return model.batches


def by_recipe(name, checkpoint=None, ranks=1):
    model = Model(name)
    more = {"devices": 2, "strategy": Forked(start_method="fork")} if ranks > 1 else {}
    recipe(
        "Lightning", dataset=rows(60), model=model, options=options(**more), checkpoint=checkpoint
    )
    return [model.seen(rank) for rank in range(ranks)]


def shuffled(batch_size=4):
    return rows(14).stream(batch_size, shuffle=True)


def of_unknown_length():
    return Filter(shuffled(), lambda item: True)


def peeked_at():
    loader = DataLoader(TorchStream(shuffled()), batch_size=None)
    next(iter(loader))
    return loader


def check_the_recipe():
    (whole,) = by_recipe("one")
    assert whole == epochs(rows(60).stream(8, shuffle=True))
    for name, done in [("step11", 11), ("end16", 16)]:
        assert by_recipe("resumed", f"one/{name}") == [whole[done:]], name
    first, second = by_recipe("two", ranks=2)
    assert_each_once(first, second, 60)
    for name, done in [("step6", 6), ("end8", 8)]:
        assert by_recipe(name, f"two/{name}", ranks=2) == [first[done:], second[done:]], name


def check_every_kind_of_loader_and_checkpoint():
    loaders = {
        "plain": lambda: DataLoader(TorchStream(shuffled()), batch_size=None),
        "collating": lambda: DataLoader(TorchStream(shuffled(None)), batch_size=4),
        "direct": lambda: TorchStream(shuffled()),
        "device": lambda: TorchStream(shuffled(), device="cpu"),
        "unknown": lambda: DataLoader(TorchStream(of_unknown_length()), batch_size=None),
        "direct, unknown": lambda: TorchStream(of_unknown_length()),
        "peeked": peeked_at,
    }
    for kind, build in loaders.items():
        for limit in ({}, {"max_steps": 12}):
            whole = fit(build(), "whole", **limit)
            assert whole == epochs(shuffled(), 4)[4 if kind == "peeked" else 0 :][:12], kind
            stops = [("step7", 7), ("step8", 8), ("step2", 2) if limit else ("end4", 4)]
            for name, done in stops:
                found = fit(build(), checkpoint=f"whole/{name}", **limit)
                assert found == whole[done:], (kind, limit, name, found, whole)


def check_that_lightning_cuts_any_loader_short_after_an_epochs_end_with_max_steps():
    """The manual states this limit, which holds without a stream too."""
    loader = DataLoader(torch.utils.data.TensorDataset(torch.arange(4)))
    fit(loader, "whole", max_steps=12)
    assert fit(loader, checkpoint="whole/end4", max_steps=12) == [[0], [0], [1], [2], [3]]


def check_short_epochs_a_second_resume_and_a_loader_that_is_used_again():
    for loader in (TorchStream(shuffled()), DataLoader(TorchStream(shuffled()), batch_size=None)):
        whole = fit(loader, "whole", limit_train_batches=3)
        assert fit(loader, "again", "whole/step2", limit_train_batches=3) == whole[2:]
        for name, done in [("step4", 4), ("step6", 6), ("end6", 6)]:
            assert fit(loader, checkpoint=f"again/{name}", limit_train_batches=3) == whole[done:]


def check_loaders_that_are_reloaded():
    class Data(lightning.LightningDataModule):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.rows = kind, rows(14)

        def train_dataloader(self):
            stream = self.rows.stream(4, shuffle=True)
            batches = TorchStream(of_unknown_length() if self.kind == "unknown" else stream)
            if self.kind == "told":
                batches.set_epoch(self.trainer.current_epoch)
            workers = int(self.kind == "workers")
            return DataLoader(batches, None, num_workers=workers, worker_init_fn=start_late)

    def start_late(_):
        """Let the pass that Lightning drops begin after the one that it keeps."""
        if any(frame.name == "setup_data" for frame in traceback.extract_stack()):
            time.sleep(0.3)

    reload = {"reload_dataloaders_every_n_epochs": 1}
    for kind in ("plain", "told", "workers", "unknown"):
        with logged() as messages:
            whole = fit(Data(kind), "whole", **reload)
            assert whole == epochs(shuffled()), (kind, whole, epochs(shuffled()))
            for name, done in [("step6", 6), ("end4", 4)]:
                found = fit(Data(kind), checkpoint=f"whole/{name}", **reload)
                assert found == whole[done:], (kind, name, found, whole)
        assert not messages


def check_a_stream_inside_the_users_dataset():
    class Wrapper(IterableDataset):
        def __init__(self):
            self.batches = TorchStream(shuffled())

        def __iter__(self):
            yield from self.batches

    for workers in (0, 1):
        whole = fit(DataLoader(Wrapper(), None, num_workers=workers), "whole")
        assert whole == epochs(shuffled())
        loader = DataLoader(Wrapper(), None, num_workers=workers)
        assert fit(loader, checkpoint="whole/end4") == whole[4:], workers


if __name__ == "__main__":
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    check_loaders_that_are_reloaded()
    check_a_stream_inside_the_users_dataset()
    check_the_recipe()
    check_every_kind_of_loader_and_checkpoint()
    check_short_epochs_a_second_resume_and_a_loader_that_is_used_again()
    check_that_lightning_cuts_any_loader_short_after_an_epochs_end_with_max_steps()
