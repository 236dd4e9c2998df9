"""Transformers that change when and where items are computed, and nothing else."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import whole_number
from fuel_stream.parallel.background import Background
from fuel_stream.parallel.bookmarks import Part, Tracer, own_parts, parts_of
from fuel_stream.parallel.copies import facts_of
from fuel_stream.parallel.parcels import pickling_problem
from fuel_stream.parallel.prefetching import Prefetcher, halt
from fuel_stream.parallel.runs import Run
from fuel_stream.parallel.segments import Segments, why_unsendable
from fuel_stream.parallel.workers import Staff, Workers
from fuel_stream.streams import AbstractDataStream, checkpoint, placement
from fuel_stream.streams.epochs import stages
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.transformers.base import Transformer, checked_stream

_Result = TypeVar("_Result")


class _Transparent(Transformer):
    """A stage that passes its input on as it is, and may own threads or processes."""

    _is_transparent = _seeks = _keeps_examples = True
    epoch_counts = Transformer.epoch_counts

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        checked_stream(data_stream, type(self).__name__)
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            self._refuse_request()
        try:
            return self._next()
        except KeyboardInterrupt:
            halt(self)
            raise

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._settle()
        self._begin()
        return AbstractDataStream.get_epoch_iterator(self, as_dict)

    def reset(self) -> None:
        self._settle()
        super().reset()

    def next_epoch(self) -> None:
        self._settle()
        super().next_epoch()

    def close(self) -> None:
        halt(self)
        super().close()

    def __del__(self) -> None:
        # The constructor may have failed, and at exit modules may be gone.
        with contextlib.suppress(AttributeError, TypeError):
            self._halt()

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

    def _settle(self) -> None:
        """Undo any reading ahead."""
        raise NotImplementedError

    def _halt(self) -> None:
        """End this stage's threads and processes, but keep its place."""
        raise NotImplementedError


class Parallel(_Transparent):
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

    _transient = ("_staff", "_workers", "_runs", "_stand_ins", "_chain_parts", "_sent")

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
        self._staff = Staff(workers, backend, executor)
        self._workers = Workers(Segments(), self._staff)
        self._runs: list[Run] = []
        self._chain_parts: list[Part] | None = None
        self._stand_ins: dict[int, Run] | None = None
        # What the stages were like when the workers' copies were made.
        self._sent: dict[str, str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stand_ins": None}

    def __del__(self) -> None:
        if "_workers" in vars(self):
            self._workers.are_retired = True
        super().__del__()

    def _plan(self) -> placement.Plan:
        if not self._staff:
            return placement.Plan()
        if self._staff.shares_memory:
            return placement.plan(self.data_stream)
        return placement.plan(self.data_stream, why_unsendable)

    def _placements(self) -> dict[int, str]:
        """Say where each stage runs, and why."""
        plan = self._plan()
        places = {id(stage): f"in this process: {reason}" for stage, reason in plan.kept}
        for run in plan.runs:
            places.update({id(stage): f"in {self._staff}: it is stateless" for stage in run})
        duty = "it hands out the work and puts the results in order"
        places[id(self)] = f"in this process: {duty if self._staff else 'it has no workers'}"
        return places

    def _prepare(self) -> list[Part]:
        if self._chain_parts is None:
            plan = self._plan()
            _warn_about(plan)
            self._runs = [Run(run, number, self._workers) for number, run in enumerate(plan.runs)]
            self._stand_ins = None
            for run in self._runs:
                run.parts = own_parts(run.members[-1], self._placed())
            self._chain_parts = parts_of(self.data_stream, self._placed())
        return self._chain_parts

    def _placed(self) -> dict[int, Run]:
        if self._stand_ins is None:
            self._stand_ins = {id(run.members[-1]): run for run in self._runs}
        return self._stand_ins

    def _with_workers(self, action: Callable[..., _Result], *args: Any) -> _Result:
        """Call `action` such that each epoch that it starts upstream is computed by workers."""
        token = placement.stand_ins.set(self._placed())
        try:
            return action(*args)
        finally:
            placement.stand_ins.reset(token)

    def _parts(self, stand_ins: Mapping[int, Part]) -> list[Part]:
        return [*self._prepare(), Tracer(self)]

    def _begin(self) -> None:
        self._prepare()
        self._renew_copies()
        self.child_epoch_iterator = self._with_workers(iter, self.data_stream)

    def _renew_copies(self) -> None:
        """Give the workers the stages anew if these have changed, or the chain starts over."""
        runs = [run.members for run in self._runs]
        facts = facts_of(stage for members in runs for stage in members)
        if self._epoch_progress is None or facts != self._sent:
            self._workers.close()
            self._workers.job, self._sent = Segments(runs), facts

    def _next(self) -> Any:
        return self._with_workers(next, self.child_epoch_iterator)

    def set_stage_state(self, where: Any) -> None:
        self._with_workers(checkpoint.seek, self.child_epoch_iterator, where)

    def _settle(self) -> None:
        for part in self._chain_parts or ():
            part.settle()

    def _halt(self) -> None:
        self._workers.close()


def _warn_about(plan: placement.Plan) -> None:
    for stage, reason in plan.kept:
        stage._explain_state("workers")
        # A dataset that holds an open file is common, and reading it is seldom the slow part.
        if "pickled" in reason and stage.stage_inputs():
            warnings.warn(
                f"{stage.stage_name} cannot run in worker processes: {reason}. Let the function "
                'make that object itself, or use backend="thread".',
                stacklevel=2,
            )


class Prefetch(_Transparent):
    """Read a stream ahead in a background thread, while the caller works on earlier items.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    size
        The most items to hold ready.
    """

    _transient: tuple[str, ...] = ("_prefetcher", "size")

    def __init__(self, data_stream: AbstractDataStream, size: int = 4, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.size = whole_number(size, "size")
        self._prefetcher: Prefetcher | Background = Prefetcher(self.size)

    def __getstate__(self) -> dict[str, Any]:
        # The upstream is pickled first, and must hold still for it.
        self._prefetcher.pause()
        return vars(self)

    def _parts(self, stand_ins: Mapping[int, Part]) -> list[Part]:
        if isinstance(self._prefetcher, Prefetcher) and self._prefetcher.source is None:
            self._prefetcher.parts = parts_of(self.data_stream, stand_ins)
        return [self._prefetcher, Tracer(self)]

    def _begin(self) -> None:
        self._prefetcher.begin(self.data_stream)

    def _next(self) -> Any:
        return self._prefetcher.next()

    def get_stage_state(self) -> Any:
        return self._prefetcher.cursor()

    def set_stage_state(self, where: Any) -> None:
        self._prefetcher.seek(where)

    def _settle(self) -> None:
        self._prefetcher.settle()

    def _halt(self) -> None:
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

    _transient = ("max_store",)

    def __init__(
        self, data_stream: AbstractDataStream, max_store: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, whole_number(max_store, "max_store"), **kwargs)
        self.max_store = self.size

    def reset(self) -> None:
        self._move("reset")
        super().reset()

    def next_epoch(self) -> None:
        self._move("next_epoch")
        super().next_epoch()

    def _move(self, method: str) -> None:
        if isinstance(self._prefetcher, Background):
            self._prefetcher.move(method)

    def _placements(self) -> dict[int, str]:
        place = "in a background process: MultiProcessing follows it"
        if problem := pickling_problem(self.data_stream):
            place = f"in this process: the chain cannot be pickled ({problem})"
        return {id(stage): place for stage in stages(self.data_stream)}

    def _begin(self) -> None:
        # The first epoch, or the first after a rewind: it starts from the chain as it is here.
        if self._epoch_progress is None:
            self._halt()
            if problem := pickling_problem(self.data_stream):
                warnings.warn(
                    f"MultiProcessing reads in a thread, not a process, because its stream cannot "
                    f"be pickled ({problem}). Use Prefetch, which is meant for that.",
                    stacklevel=2,
                )
            else:
                self._prefetcher = Background(self.data_stream, self.size)
        super()._begin()
