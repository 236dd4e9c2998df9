"""Reading a copy of a chain, which uses up none of its items, draws or functions' memory."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from fuel_stream.core.borrowing import global_generators, put_back
from fuel_stream.streams.cloning import cloned
from fuel_stream.streams.delegation import ReadAheadStage
from fuel_stream.streams.stage import Stage, stages, watches
from fuel_stream.watching.undoing import undone

# False while a stream is being shown, which must not run the user's code.
may_peek = ContextVar("may_peek", default=True)


@contextlib.contextmanager
def peeking(stream: Stage) -> Iterator[dict[int, Any]]:
    """Give each stage's clone, as `cloned` does, and afterwards put back what they share."""
    if not may_peek.get():
        raise RuntimeError("That is not known without reading an item.")
    chain, generators = stages(stream), list(global_generators().values())
    for stage in chain[:-1]:
        stage.stage_prepare()
    for stage in chain:
        if isinstance(stage, ReadAheadStage) and not stage.runs_stages_elsewhere:
            stage.stop_workers()  # Its thread must not draw from a generator that is put back.
        carried = stage.carried_state()
        generators += [*carried.generators, *(held for _, held in carried.outside if held)]
    with put_back(generators), cloned(stream) as clones, undone(watches(clones[id(stream)])):
        yield clones


def check_put_back(clone: Stage, remedy: str) -> None:
    """Raise if a peek that has ended has left a trace in what a function remembers."""
    for watch in watches(clone):
        if not (watch.changes.is_undone or watch.changes.holds_library_object):
            raise ValueError(
                f"{watch.stage.stage_title} has been tried on the first rows, but what that did to "
                f"{watch.changes.label} cannot be put back, so define that anew. {remedy}. If it "
                "is only a cache, pass stateful=False."
            )
