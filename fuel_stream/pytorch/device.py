"""The stages that `TorchStream` puts at a chain's end to deliver its items on a device.

A few threads read into pinned memory. One more copies each item to the device, runs the last
stages there, and holds the result ready for the loop.
"""

import os
from typing import Any

from fuel_stream.core.buffers import current_pool
from fuel_stream.core.values import Item
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.parallel.prefetching import Prefetcher
from fuel_stream.pytorch.operations import OnDevice, device_stages
from fuel_stream.pytorch.tensors import map_leaves, torch
from fuel_stream.pytorch.uploading import Uploader
from fuel_stream.streams import AbstractDataStream, placement
from fuel_stream.streams.built_in import is_all_built_in, is_built_in
from fuel_stream.streams.delegation import call_with
from fuel_stream.transformers.parallel import Parallel, Prefetch

# Each thread keeps two batches in memory, and competes with the training loop for the GIL.
_MOST_THREADS = 4
_ITEMS_READY = 2


class _PooledJob(WorkerJob):
    """A job whose large batches are read into the uploader's memory."""

    def __init__(self, job: WorkerJob, uploader: Uploader) -> None:
        self._job, self._uploader, self.stages = job, uploader, job.stages

    def __call__(self, argument: Any) -> Any:
        return call_with(current_pool, self._uploader.pool, self._job, argument)

    def close(self) -> None:
        self._job.close()


class _Upload(Parallel):
    """Gives a stream's items as tensors on the device, with all work on them finished."""

    def __init__(self, stream: AbstractDataStream, device: Any) -> None:
        super().__init__(stream, min(_MOST_THREADS, os.cpu_count() or 1), backend="thread")
        self.uploader = Uploader(device, is_all_built_in(stream))
        self._on_device = device_stages(stream, device)

    def _why_not_on_threads(self, stage: Any) -> str | None:
        if any(stage is moved for moved in self._on_device):
            return "it runs on the device"
        if not is_built_in(stage):
            return "its code may not be safe on several threads"
        return None if stage.stage_is_batched else "a thread costs more than one example"

    def _placement(self) -> placement.Placement:
        # Drop the warnings about stages that stay serial, since the user did not ask for workers.
        found = placement.place(self.data_stream, self._why_not_on_threads)
        return placement.Placement(found.sections)

    def _with_workers(self, action: Any, *args: Any) -> Any:
        if self._delegates is None:
            delegates: dict[int, Any] = {id(each.members[-1]): each for each in self._dispatchers}
            for stage in self._on_device:
                delegates[id(stage)] = OnDevice(stage, self.uploader)
            self._delegates = delegates
        if not isinstance(self._workers.job, _PooledJob):
            self._workers.job = _PooledJob(self._workers.job, self.uploader)
        return super()._with_workers(action, *args)

    def _next(self) -> Item:
        return self.uploader.item_from(super()._next)


class DeviceStream(Prefetch):
    """A stream's items as tensors on a device. Its states are those of the stream itself."""

    data_stream: _Upload

    def __init__(self, stream: AbstractDataStream, device: Any) -> None:
        super().__init__(_Upload(stream, device), _ITEMS_READY)

    def _begin(self) -> None:
        self._prefetcher = Prefetcher(iter(self.data_stream), self.size)
        self._prefetcher.must_copy = False

    def _next(self) -> Any:
        if torch.utils.data.get_worker_info():
            raise RuntimeError(
                "A TorchStream with a device cannot be read by a DataLoader's workers. It reads "
                "ahead by itself: iterate over it directly, and put Parallel after slow stages."
            )
        uploader = self.data_stream.uploader
        _ = uploader.device  # Resolve "cuda" to this thread's current device.
        return map_leaves(uploader.hand_over, super()._next())
