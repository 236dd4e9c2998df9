"""Whether the workers' copies of some stages still do what the stages here would."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fuel_stream.fingerprint import describe, differences
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.streams.stage import Stage

_MOST_SHOWN = 5


def facts_of(stages: Iterable[Stage]) -> dict[str, str]:
    """Describe the code and settings of stages; not datasets' contents, nor the files read."""
    facts = {}
    for number, stage in enumerate(stages):
        subject = stage if stage.stage_inputs() else type(getattr(stage, "dataset", stage))
        description = describe(subject, files=False)
        facts.update({f"{number}: {label}": text for label, text in description.facts.items()})
        facts[f"{number}: files"] = repr(description.files)
    return facts


def _imported(facts: Mapping[str, str]) -> dict[str, str]:
    """Keep the functions and constants that a worker gets by importing, not from a pickle."""
    found = {}
    for label, text in facts.items():
        kind, _, name = label.rpartition(": ")[2].partition(" ")
        is_pickled = name.startswith("__main__.") or "<" in name
        if kind in ("function", "constant") and not is_pickled:
            found[f"{kind} {name}"] = text
    return found


class Doubted(NamedTuple):
    """The first result of a worker whose modules differ from the coordinator's."""

    result: Any
    changes: list[str]

    def warn(self) -> None:
        warnings.warn(
            "A worker has imported your modules afresh, and may not compute what this process "
            f"would: for it, {'; '.join(self.changes[:_MOST_SHOWN])}. Reload a module that you "
            "have edited, and pass a value that you set at run time as an argument.",
            stacklevel=2,
        )


class Checked(WorkerJob):
    """A job for other processes, each of which compares what it has imported before it starts."""

    def __init__(self, job: WorkerJob) -> None:
        self._job, self._expected = job, _imported(facts_of(job.stages))

    def __call__(self, argument: Any) -> Any:
        expected, self._expected = self._expected, {}
        actual = _imported(facts_of(self._job.stages)) if expected else {}
        shared = [label for label in expected if label in actual]
        changes = differences({k: expected[k] for k in shared}, {k: actual[k] for k in shared})
        result = self._job(argument)
        return Doubted(result, changes) if changes else result

    def close(self) -> None:
        self._job.close()
