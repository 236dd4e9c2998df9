"""What a `Parallel` or `Prefetch` that release 0.1 pickled mid-epoch needs to finish that epoch.

Its stages stood at the last item that had been handed to workers. Those items are computed here,
in this process, and the rest of the epoch is serial. The next epoch has workers again.
"""

from collections import deque
from typing import Any

from fuel_stream.core.failures import Failure
from fuel_stream.parallel.lookahead import Lookahead
from fuel_stream.streams.segments import NoItem, Segment


class Unused:
    """Takes the place of an object that only has to be unpickled."""

    def __init__(self, *args: Any) -> None:
        pass

    def close(self) -> None:
        pass


class Run(Lookahead):
    """Turns into a lookahead of the last stage's items when it is first used."""

    members: list[Any]
    _ready: Any
    _tasks: Any

    def __getattr__(self, name: str) -> Any:
        if name != "_buffer":
            raise AttributeError(name)
        entries, segment = self._ready, Segment(self.members)
        epochs = [stage.stage_progress.epoch for stage in self.members if self._tasks]
        for task in self._tasks:
            computed = () if task.outcomes else segment.outcomes(epochs, task.start, task.inputs)
            found = {reached: outcome for reached, outcome, _ in computed}
            positions = range(task.start + 1, task.start + 1 + len(task.bookmarks))
            outcomes = task.outcomes or [found.get(p, NoItem.DROPPED) for p in positions]
            entries.extend(zip(outcomes, task.bookmarks, strict=True))
        segment.close()
        self._buffer = deque(
            (Failure(StopIteration()) if outcome is NoItem.END else outcome, bookmark)
            for outcome, bookmark in entries
            if outcome is not NoItem.DROPPED
        )
        self._ready = self._tasks = ()
        return self._buffer

    def attach(self, iterator: Any = None) -> None:
        pass

    detach = attach

    def discard_read_ahead(self) -> None:
        if self.delivered is not None:
            self._buffer = deque()
            self.discard()


class DeliveryIterator(Lookahead):
    """What the stage after a `Run` reads."""

    data_stream: Any
    _epoch_progress: Any
    as_dict: bool
    delivered = None

    def __next__(self) -> Any:
        try:
            item = next(self.data_stream._run)
        finally:
            self._epoch_progress.position += 1
        return dict(zip(self.data_stream.sources, item, strict=True)) if self.as_dict else item

    @property
    def position(self) -> int:
        return int(self._epoch_progress.position)

    def tell(self) -> Any:
        # The stage counted every input, also those that a filter dropped.
        return {**self.data_stream._run.tell(), "position": self.position}

    def seek(self, cursor: Any) -> None:
        self.data_stream._run.seek(cursor)
        self._epoch_progress.position = cursor["position"] + cursor.get("skip", 0)
