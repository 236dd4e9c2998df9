"""What Lightning and accelerate are doing with a stream.

Lightning does not tell a dataset the epoch, and accelerate does not tell it that it shards the
items. So this module looks for both on the call stack.
"""

import sys
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from fuel_stream.samplers.distributed import job_size, trainers_job
from fuel_stream.streams.delegation import call_with
from fuel_stream.streams.ranks import world_size_of
from fuel_stream.streams.stage import Stage

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LIGHTNING = [f"{package}.trainer.trainer" for package in _PACKAGES]
_FIT_LOOPS = [f"{package}.loops.fit_loop" for package in _PACKAGES]
_CONNECTORS = [f"{package}.trainer.connectors.data_connector" for package in _PACKAGES]
_SHARERS = ("DataLoaderDispatcher.", "IterableDatasetShard.")

# For each dataset, its epoch when Lightning first met it, and the loaders that it was last among.
_first_epochs: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
_resumed: "weakref.WeakKeyDictionary[Any, weakref.ref[Any]]" = weakref.WeakKeyDictionary()


def _callers(*modules: str) -> Iterator[FrameType]:
    if any(module in sys.modules for module in modules):
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_globals.get("__name__") in modules:
                yield frame


def _calling_object(*modules: str) -> Any:
    owners = (frame.f_locals.get("self") for frame in _callers(*modules))
    return next((owner for owner in owners if owner is not None), None)


def items_per_step() -> int:
    """Count the items that the calling DataLoader makes one batch of."""
    loader = _calling_object("torch.utils.data.dataloader")
    return getattr(getattr(loader, "_index_sampler", None), "batch_size", 1)


def count_ranks(stream: Stage) -> int:
    """Give the stream's world size. This also resolves ``rank=None`` and ``world_size=None``."""
    trainer = _calling_object(*_LIGHTNING)
    job = trainer and {"rank": trainer.global_rank, "world_size": trainer.world_size}
    return int(call_with(trainers_job, job, world_size_of, stream))


def is_accelerate_starting() -> bool:
    """Tell whether a loader of accelerate's is starting a pass."""
    return any(frame.f_code.co_name == "__iter__" for frame in _callers("accelerate.data_loader"))


def is_shared_by_accelerate(stream: Stage) -> bool:
    """Tell whether accelerate shares out the items, and refuse a stream that does so itself."""
    names = (frame.f_code.co_qualname for frame in _callers("accelerate.data_loader"))
    if not any(name.startswith(_SHARERS) for name in names) or job_size() == 1:
        return False
    if (ranks := count_ranks(stream)) > 1:
        raise ValueError(
            f"The stream gives each of {ranks} ranks its share, and accelerate would share that "
            "out again, so examples would be lost. Keep this loader out of accelerator.prepare, "
            "or build the stream without rank= and world_size=, as the transformers Trainer needs."
        )
    return True


def is_lightning_probing() -> bool:
    """Tell whether Lightning only tries whether its loader can be iterated over."""
    names = (frame.f_code.co_name for frame in _callers(*_CONNECTORS))
    return "_check_dataloader_iterable" in names


def is_lightning_evaluating() -> bool:
    trainer = _calling_object(*_LIGHTNING)
    return trainer is not None and not trainer.training


class ResumePoint(NamedTuple):
    """Where a Lightning fit resumes."""

    epoch: int
    # The items of that epoch that have been trained on.
    items: int
    in_workers: bool
    # Whether workers will start the epoch twice, in no certain order, and one pass be dropped.
    starts_twice: bool = False


def _steps_done(trainer: Any) -> int:
    progress = trainer.fit_loop.epoch_loop.batch_progress
    is_within = trainer.fit_loop.restarting and not progress.is_last_batch
    return progress.current.processed if is_within else 0


def _training_loaders(trainer: Any) -> list[Any]:
    loaders = trainer.fit_loop._combined_loader
    return loaders.flattened if loaders is not None and trainer.training else []


def _is_resuming(trainer: Any) -> bool:
    return bool(trainer.ckpt_path) and getattr(trainer.fit_loop, "is_resuming", True)


def _is_setting_up() -> bool:
    return any(frame.f_code.co_name == "setup_data" for frame in _callers(*_FIT_LOOPS))


def lightning_epoch() -> int | None:
    """Give the epoch that Lightning is about to train: 0 if it evaluates, None if it is absent."""
    if (trainer := _calling_object(*_LIGHTNING)) is None:
        return None
    if not trainer.training:
        return 0
    if _is_resuming(trainer) and _is_setting_up():
        # The trainer has not yet moved on from an epoch that the checkpoint ended.
        return int(trainer.fit_loop.epoch_progress.total.started - bool(_steps_done(trainer)))
    return int(trainer.current_epoch)


def lightning_steps_done(dataset: Any) -> int | None:
    """Count the steps done in the epoch that Lightning resumes, if `dataset` is its one loader."""
    if (trainer := _calling_object(*_LIGHTNING)) is None or not _is_resuming(trainer):
        return None
    loaders = _training_loaders(trainer)
    return _steps_done(trainer) if len(loaders) == 1 and loaders[0] is dataset else None


def lightning_resume_point(dataset: Any, next_epoch: int, is_set: bool) -> ResumePoint | None:
    """Say, once, where a fit goes on in `dataset` when Lightning resumes or reloads its loaders."""
    if (trainer := _calling_object(*_LIGHTNING)) is None:
        return None
    first = _first_epochs.setdefault(dataset, next_epoch)
    loaders = _training_loaders(trainer)
    loader = next((each for each in loaders if getattr(each, "dataset", each) is dataset), None)
    if loader is None:
        return None
    # A weak reference is equal to another if their objects are the same.
    current = weakref.ref(trainer.fit_loop._combined_loader)
    if _resumed.get(dataset) == current:
        return None
    _resumed[dataset] = current
    if is_set:
        first = next_epoch - trainer.current_epoch
    epoch, workers = first + (lightning_epoch() or 0), getattr(loader, "num_workers", 0)
    if not _is_resuming(trainer):
        if not (trainer.current_epoch and _is_setting_up()):
            return None
        # Lightning starts a pass over a new loader and drops it, which costs an epoch if it reads.
        is_read = not workers and dataset._length is None
        return ResumePoint(max(epoch - is_read, 0), 0, bool(workers), starts_twice=bool(workers))
    steps = _steps_done(trainer)
    size = getattr(loader, "batch_size", None)
    # A stateful loader restores its own position. Workers that collate take items out of order,
    # so no single position describes them, and Lightning warns that it cannot resume those.
    if hasattr(loader, "load_state_dict") or (size and workers > 1):
        steps = 0
    return ResumePoint(epoch, steps * (size or 1), bool(workers))
