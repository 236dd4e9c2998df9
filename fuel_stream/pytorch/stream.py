"""A stream as an ``IterableDataset``."""

import contextlib
import copy
import functools
import logging
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from fuel_stream.core.values import whole_number
from fuel_stream.pytorch import epochs, ranks, trainers
from fuel_stream.pytorch.device import DeviceStream
from fuel_stream.pytorch.epoch_counter import PassLength, SharedEpochCounter
from fuel_stream.pytorch.ragged import as_rows, ragged_specs
from fuel_stream.pytorch.sharing import pack_tensors
from fuel_stream.pytorch.tensors import to_tensors, torch
from fuel_stream.pytorch.turns import Turns, skip_to, why_not_shared
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.epochs import can_seek, leave_succession, unseeded_samplers
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.ranks import world_size_of
from fuel_stream.streams.stage import stages
from fuel_stream.transformers.base import checked_stream

logger = logging.getLogger(__name__)

_IterableDataset: Any = torch.utils.data.IterableDataset


class TorchStream(_IterableDataset):  # type: ignore[misc]
    """A ``torch.utils.data.IterableDataset`` that yields a stream's items as tensors.

    Each pass is the stream's next epoch. The workers of a ``DataLoader`` take turns at the items,
    so none is repeated, and they arrive in the stream's order. For a stream of batches, give the
    loader ``batch_size=None``.

    Numbers keep their dtype, and sparse rows become CSR tensors. A source with a None in its spec's
    shape is a list of tensors in every batch, unless `Padding` has padded it. What a tensor cannot
    hold, such as text, stays as it is. In a store's saved batches, a source counts as padded if it
    was saved with its ``_mask``. The rows of a ragged batch from a worker share their memory.

    If a stage might give different items in each worker, or every worker would have to run the
    whole stream, one worker reads it all and logs why.

    Parameters
    ----------
    stream
        The stream to read.
    as_dict
        Yield dicts from source name to value, not tuples.
    device
        Yield tensors that are on this device already, such as ``"cuda"``. Threads read ahead,
        and any `Cast`, `ScaleAndShift`, `Normalize`, crop or flip at the chain's end runs there.
        Iterate over the `TorchStream` itself, not through a loader's workers.
    uneven
        Allow a `Filter`, `FlatMapping` or `SkipErrors` to leave the ranks with different numbers
        of steps. By default that raises ValueError, since it would hang most training loops.
    replicated
        Allow every process of a job to read the whole of a shuffled stream. By default that
        raises ValueError, unless accelerate shares the items out.
    """

    # Whether the caller counts the epochs, through `set_epoch`.
    _uses_set_epoch = False
    _is_shared_by_accelerate = False
    # The epoch at which a trainer stood when it asked for the first pass.
    _trainers_epoch = 0
    # Where the last pass began, so that it can be rewound if only one step is taken.
    _peek_start: Cursor | None = None

    def __init__(
        self,
        stream: AbstractDataStream,
        *,
        as_dict: bool = False,
        device: Any = None,
        uneven: bool = False,
        replicated: bool = False,
    ) -> None:
        self.stream, self.as_dict = checked_stream(stream, "TorchStream"), as_dict
        self.uneven, self.replicated = uneven, replicated
        if device is not None:
            self.stream = DeviceStream(stream, device)
        self._counter = SharedEpochCounter()
        self._loads = 0
        # The latest epoch that this process has started, and where the pass over it begins.
        self._iterator: DataIterator | None = None
        self._first_position = 0
        # Whether that iterator has been started or restored, but no pass has begun on it.
        self._is_unread = False
        self._is_reseeded = False
        for _, sampler in unseeded_samplers(stream):
            sampler._succession.follow(functools.partial(_note_finished, sampler, self._counter))

    def __len__(self) -> int:
        # This is the one call that Lightning makes in its own process before workers start.
        self._resume_with_lightning()
        if (length := self._length) is None:
            raise TypeError(f"The length of {self.stream.stage_title} is unknown.")
        return length

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a worker that is never asked for an item must still join the pass.
        if self._loads != self._counter.loads:
            return _failing_pass(
                RuntimeError(
                    "A state was loaded after the DataLoader had started its persistent workers, "
                    "which cannot see it. Load the state first, or make a new DataLoader."
                )
            )
        if trainers.is_lightning_probing():
            return iter(())
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 0)
        is_shared = self._is_shared_by_accelerate or trainers.is_shared_by_accelerate(self.stream)
        self._take_lightning_epoch()
        try:
            if not (is_shared or self.replicated):
                ranks.check_shared(self.stream, not worker and not self._counter.last_pass())
            if not self.uneven:
                ranks.check_even(self.stream)
        except ValueError as error:
            if info is None:
                raise
            return _failing_pass(error)
        iterator = None if info or self._counter.is_set else self._unfinished_iterator
        # Loaders make iterators that they never read, and those must not use up an epoch.
        if iterator is None or iterator.position != self._first_position:
            iterator = self._begin_pass(info.seed - worker if info else 0, workers)
        items = self._items(iterator, worker, max(workers, 1))
        if trainers.count_ranks(self.stream) == 1:
            return items
        step = trainers.items_per_step()
        return ranks.track_length(items, iterator, self._counter, self._length, step)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch of the stream, counted from 0. Later passes follow it.

        It reaches persistent workers too. If a state from within that epoch has just been
        loaded, the pass goes on from there.

        If the stream has its own random generator, cannot seek or repeats endlessly, the earlier
        epochs are read first. That is not done if their length is unknown, so the draws then differ
        from those of an uninterrupted run.
        """
        epoch = whole_number(epoch, "epoch", 0)
        self._is_shared_by_accelerate |= trainers.is_shared_by_accelerate(self.stream)
        if trainers.is_accelerate_starting():
            # accelerate repeats our epoch or passes its own count, which is 0 after a restore.
            return
        self._count_from_zero()
        if self._is_restored and epoch < (restored := self._next_epoch):
            logger.warning("set_epoch(%d) discards a loaded state of epoch %d.", epoch, restored)
        last, iterator = self._counter.last_pass(), self._iterator
        if last and last.workers and iterator and iterator.stage_progress.epoch <= last.epoch:
            self._iterator = None
        if last and last.length is not PassLength.PEEK:
            self._peek_start = None
        self._uses_set_epoch = True
        self._counter.set_next(epoch)

    def state_dict(self, delivered: int | Literal["all"] | None = None) -> dict[str, Any]:
        """Return a small state, fit for JSON, from which the next item can be reached again.

        Parameters
        ----------
        delivered
            The items that the training loop has taken in the present pass, or ``"all"`` once it
            has left the pass. It is needed with loader workers, which read ahead of the loop.
        """
        iterator = self._iterator_for_state(delivered)
        seeks = all(map(can_seek, stages(self.stream)))
        if self._is_reseeded and iterator.position and not seeks:
            raise RuntimeError(
                "The stream cannot seek, and has a generator or a Repeat that loader workers have "
                "used, so it can be saved only between passes. Or use num_workers=0."
            )
        return {**iterator.state_dict(), "first": self._first_position}

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Make the next pass go on from where `state` was taken, with any number of workers.

        The arguments are those of an epoch iterator's ``load_state_dict``.

        Raises
        ------
        ValueError
            If the state comes from another pipeline, seed or data.
        """
        iterator = iter(self.stream)
        iterator.load_state_dict(state, strict=strict)
        progress = iterator.stage_progress
        self._iterator, self._peek_start = iterator, None
        self._is_reseeded = self._uses_set_epoch = False
        if torch.utils.data.get_worker_info():
            # Each worker is given its own state, and they keep the turns that they had.
            self._first_position, self._is_unread = state.get("first", 0), True
        else:
            self._first_position, self._is_unread = progress.position, not progress.ended
            self._counter.restart(self._earliest_epoch)
            self._loads = self._counter.loads
            # Lightning takes a state before it has seen an epoch's end, and may have read ahead.
            steps = trainers.lightning_steps_done(self)
            if steps not in (None, progress.position):
                self._go_to(progress.epoch + (not steps), steps or 0)

    @property
    def _length(self) -> int | None:
        stream = self.stream
        return stream.num_examples if stream.produces_examples else stream.num_batches

    @property
    def _earliest_epoch(self) -> int:
        if self._uses_set_epoch or (
            self._iterator is None and ranks.is_only_peeked_at(self.stream)
        ):
            return 0
        return epochs.next_epoch_of(self.stream) - self._is_unread

    @property
    def _next_epoch(self) -> int:
        return self._counter.next_epoch(self._earliest_epoch)

    @property
    def _is_restored(self) -> bool:
        """Whether a state has been loaded, and nothing has happened since."""
        return bool(self._loads) and not (self._uses_set_epoch or self._counter.last_pass())

    @property
    def _unfinished_iterator(self) -> DataIterator | None:
        """The iterator of the present pass, if it is unfinished and has no workers."""
        last, iterator = self._counter.last_pass(), self._iterator
        if last is None or last.workers or last.is_finished or iterator is None:
            return None
        return iterator if iterator.stage_progress.epoch == last.epoch else None

    def _count_from_zero(self) -> None:
        """Leave the count of epochs to the caller, whatever the dataset's other streams read."""
        if not (self._loads or self._iterator or self._counter.last_pass()):
            leave_succession(self.stream)

    def _take_lightning_epoch(self) -> None:
        """Start at the trainer's epoch, even if another dataset wraps this one."""
        if (epoch := trainers.lightning_epoch()) is not None:
            self._count_from_zero()
            if not (self._loads or self._counter.last_pass()):
                self._trainers_epoch = epoch

    def _resume_with_lightning(self) -> None:
        trainers.count_ranks(self.stream)
        self._take_lightning_epoch()
        if not self._is_restored and (
            place := trainers.lightning_resume_point(self, self._next_epoch, self._counter.is_set)
        ):
            self._go_to(*place)

    def _go_to(
        self, epoch: int, position: int = 0, in_workers: bool = False, starts_twice: bool = False
    ) -> None:
        self.set_epoch(epoch)
        if starts_twice:
            self._counter.set_next(epoch, passes=2)
        self._peek_start = None
        if position:
            self._iterator = None
            skip_to(iterator := self._open(epoch, in_workers), position)
            self._first_position = iterator.position

    def _begin_pass(self, seed: int, workers: int) -> DataIterator:
        """Begin a pass, or join the one that other workers have begun."""
        length = ranks.initial_length(self.stream, self._counter, bool(workers))
        earliest = max(self._earliest_epoch, self._trainers_epoch)
        start = self._counter.begin(seed, workers, earliest, length)
        if start.follows_brief_pass:
            ranks.warn_of_brief_pass(start.epoch)
        iterator = self._open_unread(start.epoch, bool(workers))
        self._is_unread = False
        self._peek_start = copy.deepcopy(iterator.tell()) if length is PassLength.PEEK else None
        return iterator

    def _open_unread(self, epoch: int, in_workers: bool = False) -> DataIterator:
        """Give the iterator for a new pass, rewinding it if this epoch has been read from."""
        iterator = self._iterator
        if iterator and iterator.stage_progress.epoch == epoch and not self._is_unread:
            if self._peek_start is not None:
                iterator.seek(copy.deepcopy(self._peek_start))
                self._is_unread = True
            elif iterator.position != self._first_position or iterator.stage_progress.ended:
                self._iterator = None
        return self._open(epoch, in_workers)

    def _open(self, epoch: int, in_workers: bool = False) -> DataIterator:
        """Give the iterator of an epoch, and start it unless that has been done."""
        iterator, has_gap = self._iterator, False
        if iterator is None or iterator.stage_progress.epoch != epoch:
            # Only the workers of the last pass know how far they have read an endless Repeat.
            repeats = self._counter.repeats(epoch - 1)
            epochs.rewind_if_past(self.stream, epoch, repeats)
            is_needed = not in_workers or epochs.repeated_inputs(self.stream)
            # An epoch of unknown length may never end.
            if self._uses_set_epoch and is_needed and not repeats and self._length is not None:
                epochs.catch_up(self.stream, epoch)
            has_gap = epochs.next_epoch_of(self.stream) < epoch
            iterator = self._iterator = epochs.start_at(self.stream, epoch, repeats)
            self._first_position, self._is_unread = 0, True
        if epoch and (in_workers or has_gap) and not iterator.position:
            is_repeated = bool(epochs.repeated_inputs(self.stream))
            self._is_reseeded = epochs.reseed(self.stream, epoch) or is_repeated
        return iterator

    def _iterator_for_state(self, delivered: int | Literal["all"] | None) -> DataIterator:
        """Give an iterator whose next item is the one that the training loop gets next."""
        if torch.utils.data.get_worker_info() and self._iterator:
            return self._iterator
        last = self._counter.last_pass()
        if last is not None and delivered != "all":
            if last.workers:
                return self._advance_to(last.epoch, delivered)
            if delivered is not None:
                self._check_taken(delivered)
            if own := self._unfinished_iterator:
                return own
        return self._open_unread(self._next_epoch)

    def _check_taken(self, delivered: int) -> None:
        taken = self._iterator.position - self._first_position if self._iterator else 0
        if whole_number(delivered, "delivered", 0) != taken:
            raise ValueError(
                f"delivered is {delivered}, but {taken} items of this pass have been read. Count "
                "the stream's items, and let nothing but loader workers read ahead of the loop."
            )

    def _advance_to(self, epoch: int, delivered: int | None) -> DataIterator:
        """Bring this process's copy of the stream to where the training loop stands."""
        # Workers may not have begun the loop's pass yet, so 0 could mean either of two.
        if not delivered:
            raise RuntimeError(
                "Loader workers read ahead, so only the training loop knows how far it has come. "
                "Call state_dict(delivered=items taken in this pass, from 1) within a pass, and "
                'state_dict(delivered="all") after one.'
            )
        if epoch + 1 < epochs.next_epoch_of(self.stream):
            raise ValueError("A state has been taken after this pass, so it cannot take one in it.")
        iterator = self._open(epoch, in_workers=True)
        self._is_unread = False
        taken = iterator.position - self._first_position
        skip_to(iterator, self._first_position + whole_number(delivered, "delivered", taken))
        if (taken := iterator.position - self._first_position) < delivered:
            raise ValueError(f"delivered is {delivered}, but the pass has {taken} items.")
        return iterator

    def _items(self, iterator: DataIterator, worker: int, workers: int) -> Iterator[Any]:
        if workers > 1 and (reason := why_not_shared(self.stream)):
            workers = 1
            if not worker:
                logger.warning("Only one loader worker reads the stream, because %s.", reason)
        take: Callable[[], Any] = iterator.__next__
        skip = take
        if workers > 1:
            take, skip = (turns := Turns(iterator)).take, turns.skip
        progress, first, sources = (
            iterator.stage_progress,
            self._first_position,
            self.stream.sources,
        )
        in_worker = torch.utils.data.get_worker_info() is not None
        repeated, repeats = epochs.repeated_inputs(self.stream) if in_worker else [], 0
        ragged, stream = ragged_specs(self.stream), self.stream
        uploader = stream.data_stream.uploader if isinstance(stream, DeviceStream) else None
        while worker < workers:
            try:
                while (progress.position - first) % workers != worker:
                    skip()
                item = take()
            except StopIteration:
                if not self.uneven:
                    ranks.check_even(self.stream, has_ended=True)
                self._counter.record_end(progress.epoch)
                break
            if repeated and repeats != (repeats := epochs.count_repeats(repeated)):
                self._counter.record_repeats(progress.epoch, repeats)
            tensors = list(map(to_tensors, item))
            for index, spec in ragged.items():
                tensors[index] = as_rows(tensors[index], spec, uploader and uploader.device)
            values = tuple(map(pack_tensors, tensors) if in_worker else tensors)
            yield dict(zip(sources, values, strict=True)) if self.as_dict else values
        self._counter.finish(progress.epoch)

    def __getstate__(self) -> tuple[SharedEpochCounter, bytes]:
        # cloudpickle, so that lambdas repeats workers that are spawned and not forked.
        import cloudpickle

        # A spawned worker has no process group to ask. A rank that is yet to be spawned will.
        with contextlib.suppress(ValueError):
            world_size_of(self.stream)
        self._take_lightning_epoch()
        return self._counter, cloudpickle.dumps({**vars(self), "_counter": None})

    def __setstate__(self, state: tuple[SharedEpochCounter, bytes]) -> None:
        self.__dict__.update(pickle.loads(state[1]), _counter=state[0])


def _note_finished(sampler: Any, counter: SharedEpochCounter) -> None:
    if count := counter.ended_epochs:
        sampler._note_finished(count)


def _failing_pass(error: Exception) -> Iterator[Any]:
    # A generator, because an error from __iter__ itself kills a persistent worker silently.
    yield from ()
    raise error
