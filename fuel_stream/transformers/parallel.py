"""Transformers that change when and where items are computed, and nothing else."""

import _thread
import contextlib
import inspect
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from fuel_stream.core.declarations import left_out
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import whole_number
from fuel_stream.parallel.background import Background
from fuel_stream.parallel.copies import version_of
from fuel_stream.parallel.dispatch import Dispatcher, why_unsendable
from fuel_stream.parallel.payloads import pickling_problem
from fuel_stream.parallel.prefetching import PATIENCE_SECONDS, Prefetcher
from fuel_stream.parallel.tasks import SectionsJob
from fuel_stream.parallel.workers import WorkerConfig, Workers
from fuel_stream.streams import AbstractDataStream, placement
from fuel_stream.streams.delegation import (
    ReadAheadStage,
    call_with,
    delegates,
    discard_read_ahead,
    stop_workers,
)
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind, stages
from fuel_stream.transformers.base import Transformer, checked_stream


class _PassThrough(Transformer, ReadAheadStage):
    """What the stages that read ahead have in common."""

    stage_kind = Kind.PASS_THROUGH
    _keeps_examples = True
    stated_counts = Transformer.stated_counts

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        checked_stream(data_stream, type(self).__name__)
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        try:
            return self._next()
        except KeyboardInterrupt:
            stop_workers(self)
            raise

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        if self.first_epoch_state is None and not self.runs_stages_elsewhere:
            placement.warn_of_seeding_in_thread(self.data_stream)
        self.discard_read_ahead()
        self._begin()
        return AbstractDataStream.get_epoch_iterator(self, as_dict)

    def reset(self) -> None:
        self.discard_read_ahead()
        super().reset()

    def next_epoch(self) -> None:
        self.discard_read_ahead()
        super().next_epoch()

    def close(self) -> None:
        stop_workers(self)
        super().close()

    def __del__(self) -> None:
        # The constructor may have failed, and at exit modules may be gone.
        with contextlib.suppress(AttributeError, TypeError, RuntimeError):
            callers = traceback.walk_stack(inspect.currentframe())
            if sys.is_finalizing():
                self.stop_workers()
            elif any(frame.f_globals is vars(threading) for frame, _ in callers):
                # Garbage collection may have started under a lock that joining a thread needs.
                _thread.start_new_thread(self._stop_quietly, ())
            else:
                # Or under any lock that a worker needs, so this thread must be able to give up.
                (stopper := threading.Thread(target=self._stop_quietly, daemon=True)).start()
                stopper.join(PATIENCE_SECONDS)

    def _stop_quietly(self) -> None:
        with contextlib.suppress(AttributeError):
            self.stop_workers()

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return spec

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels

    def stage_inputs(self) -> Sequence[AbstractDataStream]:
        return [self.data_stream]

    def _begin(self) -> None:
        """Start an epoch of the upstream."""
        raise NotImplementedError

    def _next(self) -> Any:
        raise NotImplementedError

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins


class Parallel(_PassThrough):
    """Run the stateless stages of a chain in workers. The items and their order do not change.

    The dataset's reads, mappings, filters and most built-in stages go to the workers, wherever
    they stand before this one; the rest stay in this process. `explain` shows which are which.
    Workers start with the first item and last until `close`, or until the stream is dropped.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    workers
        How many to start. With 0 and no `executor`, everything runs in this process.
    backend
        ``"thread"`` suits stages that release the GIL or wait for I/O.
    executor
        A ``concurrent.futures.Executor`` or a ``dask.distributed.Client`` whose workers to use.
        It is never shut down.
    """

    runs_stages_elsewhere = True
    _dispatchers: list[Dispatcher]
    # The dispatchers by the id of their last stage.
    _delegates: dict[int, Dispatcher] | None = None
    # What the stages were like when the workers' copies were made.
    _sent_version: list[str] | None = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        workers: int = 2,
        *,
        backend: Literal["process", "thread"] = "process",
        executor: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self._config = WorkerConfig(workers, backend, executor)
        self._workers = Workers(SectionsJob(), self._config)
        self._dispatchers = []

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("workers", "backend", "executor")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_delegates": None}

    def __del__(self) -> None:
        if "_workers" in vars(self):
            self._workers.are_retired = True
        super().__del__()
        # Each forms a cycle with its iterator, which would keep earlier stages' workers alive.
        for dispatcher in vars(self).get("_dispatchers", ()):
            dispatcher.detach()
        # So would the context of an earlier stage's thread.
        if self._delegates:
            self._delegates.clear()

    def _placement(self) -> placement.Placement:
        if not self._config:
            return placement.Placement()
        if self._config.shares_memory:
            return placement.place(self.data_stream, placement.why_not_in_threads)
        return placement.place(self.data_stream, why_unsendable)

    def placements(self) -> dict[int, str]:
        found = self._placement()
        places = {id(stage): f"in this process: {reason}" for stage, reason in found.kept}
        for section in found.sections:
            places.update({id(stage): f"in {self._config}: it is stateless" for stage in section})
        duty = "it hands out the work and puts the results in order"
        places[id(self)] = f"in this process: {duty if self._config else 'it has no workers'}"
        return places

    def _with_workers(self, action: Any, *args: Any) -> Any:
        if self._delegates is None:
            self._delegates = {id(each.members[-1]): each for each in self._dispatchers}
        return call_with(delegates, self._delegates, action, *args)

    def _begin(self) -> None:
        sections = [dispatcher.members for dispatcher in self._dispatchers]
        if self.first_epoch_state is None:
            found = self._placement()
            _warn_about(found)
            sections = list(found.sections)
        shares_memory = self._config.shares_memory
        version = version_of(itertools.chain(*sections), shares_memory=shares_memory)
        # The workers get the stages anew if these have changed, or the chain starts over.
        if self.stage_progress is None or version != self._sent_version:
            self._workers.close()
            self._workers.job, self._sent_version = SectionsJob(sections, shares_memory), version
            self._dispatchers = [
                Dispatcher(members, (number, 0, len(members)), self._workers, self.data_stream)
                for number, members in enumerate(sections)
            ]
            self._delegates = None
        self.child_epoch_iterator = self._with_workers(iter, self.data_stream)

    def _next(self) -> Any:
        return self._with_workers(next, self.child_epoch_iterator)

    def set_stage_state(self, state: Any) -> None:
        self._with_workers(self.child_epoch_iterator.seek, state)

    def discard_read_ahead(self) -> None:
        self._with_workers(discard_read_ahead, self.data_stream)

    def stop_workers(self) -> None:
        self._workers.close()


def _warn_about(found: placement.Placement) -> None:
    for stage, reason in found.kept:
        placement.warn_of_outside_generators(stage, "workers")
        if reason == placement.why_not_in_threads(stage):
            warnings.warn(
                f"{stage.stage_title} cannot run in threads: {reason}. Use processes.", stacklevel=2
            )
        # A dataset that holds an open file is common, and reading it is seldom the slow part.
        elif stage.stage_inputs() and id(stage) in found.obstructed:
            warnings.warn(
                f"{stage.stage_title} cannot run in worker processes: {reason}. Let the function "
                'make that object itself, or use backend="thread".',
                stacklevel=2,
            )


class Prefetch(_PassThrough):
    """Read a stream ahead in a background thread, while the caller works on earlier items.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    size
        The most items to hold ready.
    """

    _prefetcher: Prefetcher | Background | None

    def __init__(self, data_stream: AbstractDataStream, size: int = 4, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.size = whole_number(size, "size")
        self._prefetcher = None

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("size")

    def __getstate__(self) -> dict[str, Any]:
        # The upstream is pickled first, and must hold still for it.
        if self._prefetcher is not None:
            self._prefetcher.pause()
        return vars(self)

    @property
    def _reader(self) -> Prefetcher | Background:
        assert self._prefetcher is not None
        return self._prefetcher

    def _begin(self) -> None:
        self._prefetcher = Prefetcher(iter(self.data_stream), self.size)

    def _next(self) -> Any:
        return next(self._reader)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self._reader.origins

    def get_stage_state(self) -> Any:
        return self._reader.tell()

    def set_stage_state(self, state: Any) -> None:
        self._reader.seek(state)

    def discard_read_ahead(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher.discard()

    def stop_workers(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher.pause(urgently=True)


class MultiProcessing(Prefetch):
    """Run a whole stream in one background process, which reads ahead.

    Unlike `Parallel`, this moves stateful stages too. They change in that process, not in this
    one. A chain that cannot be pickled is read in a thread, with a warning.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    max_store
        The most items to hold ready.
    """

    runs_stages_elsewhere = True

    def __init__(
        self, data_stream: AbstractDataStream, max_store: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, whole_number(max_store, "max_store"), **kwargs)
        self.max_store = self.size

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("max_store")

    def reset(self) -> None:
        self._move("reset")
        super().reset()

    def next_epoch(self) -> None:
        self._move("next_epoch")
        super().next_epoch()

    def stage_failures(self) -> list[Any]:
        if isinstance(self._prefetcher, Background):
            return list(self._prefetcher.skipped)
        return super().stage_failures()

    def _move(self, method: str) -> None:
        if isinstance(self._prefetcher, Background):
            self._prefetcher.move(method)

    def placements(self) -> dict[int, str]:
        place = "in a background process: MultiProcessing follows it"
        if problem := pickling_problem(self.data_stream):
            place = f"in this process: the chain cannot be pickled ({problem})"
        return {id(stage): place for stage in stages(self.data_stream)}

    def _begin(self) -> None:
        # The first epoch, or the first after a rewind: it starts from the chain as it is here.
        if self.stage_progress is None:
            self.stop_workers()
            if problem := pickling_problem(self.data_stream):
                warnings.warn(
                    f"MultiProcessing reads in a thread, not a process, because its stream cannot "
                    f"be pickled ({problem}). Use Prefetch, which is meant for that.",
                    stacklevel=2,
                )
            else:
                self._prefetcher = Background(self.data_stream, self.size)
        if isinstance(self._prefetcher, Background):
            self._prefetcher.begin()
        else:
            super()._begin()
