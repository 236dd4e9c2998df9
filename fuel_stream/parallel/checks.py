"""Whether what workers make of a section is what a serial run would make."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fuel_stream.core.failures import Failure, is_general_fault, place_of
from fuel_stream.exceptions import WorkerError
from fuel_stream.parallel.tasks import TaskArgument, TaskResult
from fuel_stream.parallel.workers import WorkerConfig
from fuel_stream.streams import placement
from fuel_stream.streams.delegation import handlers
from fuel_stream.streams.sections import Section
from fuel_stream.streams.stage import Stage, stages, watch_of, watches

# As many as `SkipErrors` drops by default. A broken file may fail as one does that only needs a
# plugin, so the first failure of a kind does not speak for the rest.
_FAILURES_TRIED = 100


class Retries:
    """Which of the examples that fail in workers are tried here before they are skipped."""

    def __init__(self) -> None:
        self._tried: Counter[Any] = Counter()

    def is_due(self, error: str, stage: str | None) -> bool:
        if self._tried[error, stage] and self._tried.total() >= _FAILURES_TRIED:
            return False
        self._tried[error, stage] += 1
        return True

    def error(self, name: str) -> WorkerError:
        return WorkerError(
            f"An example failed in a worker with {name}, but not in this process, so skipping it "
            "would lose it. Workers do not get a library's settings or plugins, such as Pillow's "
            "LOAD_TRUNCATED_IMAGES: set them inside your function, or pass workers=0."
        )


class SectionChecks:
    """Decides which of a section's stages workers may run, and which of their results stand.

    Parameters
    ----------
    members
        The section's stages.
    config
        Its workers.
    root
        The last stage of the chain that they serve.
    """

    def __init__(self, members: Sequence[Stage], config: WorkerConfig, root: Stage) -> None:
        self._members, self._config, self._root = members, config, root
        self._earlier = stages(members[0])[:-1]
        self.follows_watched_stages = any(map(watch_of, self._earlier))
        # The draws of a first item do not count, so a worker's first task needs a second.
        self.first_task_size = 2 if any(map(watch_of, members)) else 1
        # The task whose first item set something that the stages here have yet to see.
        self._first: TaskArgument | None = None
        self._retries = Retries()

    @property
    def is_on_trial(self) -> bool:
        """Whether the next item must be computed here, as a worker's could not be taken back."""
        # Threads change the caller's own variables, and reading ahead would use up shared draws.
        watched = self._members if self._config.shares_memory else []
        if any(stage.carried_state().draws_globally for stage in self._earlier):
            first = self._members[0]
            watched = [s for s in stages(self._root) if any(each is first for each in stages(s))]
        return any(watch.is_on_trial for watch in filter(None, map(watch_of, watched)))

    def movable(self) -> list[int]:
        """List the numbers of the stages that may still go to the workers."""
        if not any(watch.is_stateful for watch in watches(self._root)):
            return list(range(len(self._members)))
        for stage in self._members:
            placement.warn_of_outside_generators(stage, "workers")
        return [
            number
            for number, stage in enumerate(self._members)
            if not placement.why_kept(stage) and not placement.reorders_state(self._root, stage)
        ]

    def must_repeat(self, findings: list[Any]) -> bool:
        """Tell a task in which a worker took a later item for the first, and has set the same."""
        return any(
            watch
            and report
            and report.get("is_new")
            and report["is_data"]
            and watch.findings.get("sets") == report["sets"]
            and "remembers" not in report
            for watch, report in zip(map(watch_of, self._members), findings, strict=True)
        )

    def accepts(self, result: TaskResult) -> bool:
        """Tell whether a task's items stand. If not, the stages here are ready to go on."""
        pairs = zip(map(watch_of, self._members), result.findings, strict=True)
        reports = [(watch, report) for watch, report in pairs if watch is not None]
        # One that was only told what had been set, as by a checkpoint, cannot set it again.
        missing = [watch for watch, _ in reports if "sets" in watch.findings and not watch.changes]
        if not (refused := [watch for watch, report in reports if not watch.agrees_with(report)]):
            if self._first is None and any(report and "sets" in report for _, report in reports):
                self._first = result.argument
            return True
        if self._config.shares_memory:
            raise refused[0].missed_items_error()
        if behind := [watch for watch in refused if watch in missing]:
            if self._first is None:
                raise behind[0].missed_items_error()
            # No other task that has been delivered changed anything.
            with Section.here(self._members) as section:
                section.outcomes(*self._first[1:])
        return False

    def try_here(
        self, failure: Failure, task_for: Callable[..., TaskArgument], *input: Any
    ) -> None:
        """Raise if an example that is about to be skipped fails only in a worker process."""
        config, error = self._config, failure.error
        if config.shares_memory or not handlers.get():
            return
        name, place = type(error).__name__, place_of(error)
        if is_general_fault(error) or not self._retries.is_due(name, place and place.stage):
            return
        with Section.here(self._members) as section:
            outcomes = section.outcomes(*task_for(*input)[1:])
        if not any(isinstance(outcome, Failure) for _, outcome, _ in outcomes):
            raise self._retries.error(name) from error
