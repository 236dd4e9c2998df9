"""Keeps the workers' copies of some stages doing what the stages here would."""

import contextlib
import io
import os
import pickle
from collections.abc import Iterable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from fuel_stream.exceptions import WorkerError
from fuel_stream.fingerprint import survey
from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.description import present_digest
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.scopes import MISSING, cell_value
from fuel_stream.fingerprint.syntax import code_digest
from fuel_stream.fingerprint.walk import Reached
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.parallel.payloads import pieces_of
from fuel_stream.streams.stage import Stage

_MOST_SHOWN = 5
# A module's variable that is larger is most likely a model, which a worker loads by itself.
_MOST_SENT_BYTES = 16 << 20


def version_of(stages: Iterable[Stage], *, shares_memory: bool) -> list[str]:
    """Digest all that workers are given of some stages, to tell when they need new copies."""
    found = [] if shares_memory else [digest([repr(sorted(os.environ.items()))])]
    for stage in stages:
        if stage.stage_inputs():
            found.append(present_digest(stage))
        elif not shares_memory:
            dataset = getattr(stage, "dataset", stage)
            found.append(digest(pieces_of(dataset, is_job=True)))
            found += _Imported([stage]).digests().values()
    return found


class _Imported:
    """The functions and variables that a worker gets by importing, and not from a pickle."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        walk = survey(*(code for stage in stages for code in stage.users_code()))
        self.changed_by_code = walk.mentions.changed
        self.variables = {
            each.label: each
            for each in walk.reached.values()
            if each.key and _is_imported(each.label) and _value(each) is not MISSING
        }
        self._functions = {
            name: function
            for function in walk.mentions.functions
            if _is_imported(name := f"{function.__module__}.{function.__qualname__}")
            and code_of(function).co_qualname == function.__qualname__
        }

    def digests(self) -> dict[str, str]:
        found = {label: _digest(_value(each)) for label, each in self.variables.items()}
        codes = {f"function {name}": code_digest(code_of(f)) for name, f in self._functions.items()}
        return found | codes


def _is_imported(label: str) -> bool:
    return not label.startswith(("__main__.", "import ")) and "<" not in label


def _value(variable: Reached) -> Any:
    holder, key = variable.holder, variable.key or ""
    if type(holder) is CellType:
        return cell_value(holder)
    if type(holder) is dict:
        return holder.get(key, MISSING) if "__name__" in holder else MISSING
    return vars(holder).get(key, MISSING) if isinstance(holder, type | FunctionType) else MISSING


def _assign(variable: Reached, value: Any) -> None:
    holder, key = variable.holder, variable.key or ""
    if type(holder) is dict:
        holder[key] = value
    else:
        setattr(holder, "cell_contents" if type(holder) is CellType else key, value)


def _digest(value: Any) -> str:
    # The variables that code reaches are listed by themselves.
    is_code = isinstance(value, FunctionType | type | ModuleType)
    return str(getattr(value, "__qualname__", value.__name__)) if is_code else present_digest(value)


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_SENT_BYTES:
            raise OverflowError
        return super().write(data)


def _pickled(value: Any) -> bytes | None:
    with contextlib.suppress(Exception):
        cloudpickle.dump(value, file := _Limited())
        return file.getvalue()
    return None


class Checked(WorkerJob):
    """A job for other processes. Each first gives its modules the settings that ours have."""

    def __init__(self, job: WorkerJob) -> None:
        self._job, imported = job, _Imported(job.stages)
        self._expected = imported.digests()
        self._values: dict[str, bytes] = {}
        for label, variable in imported.variables.items():
            if (data := _pickled(_value(variable))) is not None:
                self._values[label] = data
            elif variable.key in imported.changed_by_code:
                del self._expected[label]  # The code loads it when it needs it.

    def __call__(self, argument: Any) -> Any:
        if self._expected:
            self._take_settings()
            self._expected, self._values = {}, {}
        return self._job(argument)

    def _take_settings(self) -> None:
        assigned = set[str]()
        while True:
            imported = _Imported(self._job.stages)
            digests = imported.digests().items()
            others = [name for name, own in digests if self._expected.get(name, own) != own]
            # A new value may lead to more variables.
            if not (new := (self._values.keys() & others) - assigned):
                break
            for label in new:
                _assign(imported.variables[label], pickle.loads(self._values[label]))
            assigned |= new
        # A value that has been sent is ours, even if its copy is described otherwise.
        if others := [name for name in others if name not in assigned]:
            raise WorkerError(
                "A worker has imported your modules afresh, and would not compute what this "
                f"process does: it has another {', '.join(others[:_MOST_SHOWN])}. Reload a module "
                "that you have edited, and pass a large value that you set at run time as an "
                "argument."
            )

    def close(self) -> None:
        self._job.close()
