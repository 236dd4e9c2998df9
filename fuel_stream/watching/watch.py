"""What one stage's code is seen to remember and to draw, as it computes items.

A change counts only if it happens while the stage computes, since the user's own loop may edit a
variable or draw a number between two items. Every item gets a *glance*, a cheap check of the sizes
and variables that are most likely to change. The first items, and then ever fewer, get a full
check of every *spot* (a variable, or an object's contents).
"""

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fuel_stream.core.borrowing import global_states
from fuel_stream.core.failures import never_skip
from fuel_stream.fingerprint import survey
from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.description import present_digest, present_node
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.fingerprint.seeding import seeded_modules
from fuel_stream.watching.draws import Draws
from fuel_stream.watching.memory import Memory, Spot, changed_spots
from fuel_stream.watching.undoing import Changes

logger = logging.getLogger("fuel_stream.watching")

_Item = TypeVar("_Item")

_FIRST_ITEMS = 4
_TRIAL_ITEMS = 32
# Compare at most this many values per item on average, which bounds the cost of full checks.
_VALUES_PER_ITEM = 16
# Memory of up to so many values is read in full after each of a worker's tasks.
_VALUES_PER_TASK = 20_000


class OutOfOrderError(ValueError):
    """Code that remembers has missed some items, or has seen others than those before this one."""


class Watch:
    """Watches the user's code in one stage, which says what that is with ``users_code()``.

    Attributes
    ----------
    findings
        JSON, which cursors, stores and workers' results carry. "remembers" names a variable that
        the code changes, and "draws" a global generator. What the first item does is no memory, as
        it may load a model: "sets" is a digest of what it left in a "variable", and "drew" says
        that it drew. If that "is_data", as a flag is, the first item may differ from later ones.
    calls, due
        The items so far, and the next one that has to go through `run`.
    """

    def __init__(self, stage: Any, *, is_judged: bool, is_in_worker: bool = False) -> None:
        self._stage, self._is_in_worker = weakref.ref(stage), is_in_worker
        # Whether the stage passes for stateless. If not, only its changes are of use, to undo them.
        self.is_judged = is_judged
        self.findings: dict[str, Any] = {}
        self.sees_draws = True
        # Whether other threads run the same code, and whether nothing but the pipeline runs.
        self.shares_memory = self._is_alone = False
        self._generators: list[tuple[str, Any]] | None = None
        self._items_that_drew = 0
        self._start(has_left_overs=False)

    def _start(self, *, has_left_overs: bool) -> None:
        self.calls = self.due = self._next_full_check = 0
        # Whether an item has been computed here, and whether a worker has reported on one.
        self.has_begun = self._has_worker_report = self._has_failed = False
        self.changes, self._has_left_overs = Changes(), has_left_overs
        self._memory: Memory | None = None
        # What the spots held at the last full check, and at the last glance.
        self._base: list[Any] = []
        self._last: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        kept = ("is_judged", "findings", "calls", "has_begun")
        return {"stage": self._stage(), **{name: getattr(self, name) for name in kept}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Watch.__init__(self, state.pop("stage"), is_judged=True)
        vars(self).update(state)

    @property
    def stage(self) -> Any:
        return self._stage()

    @property
    def generators(self) -> list[tuple[str, Any]]:
        """The generators that the code names or holds, as a survey lists them."""
        if self._generators is None:
            self._survey()
        return self._generators or []

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            self._survey()
        assert self._memory is not None
        return self._memory

    def _survey(self) -> None:
        walk = survey(*self.stage.users_code())
        self._memory, self._base = Memory(walk, self.stage), []
        self.changes.code = frozenset(map(code_of, walk.mentions.functions))
        self._has_caches = bool(walk.mentions.caches)
        # Its draws then follow from the item, and not from earlier ones.
        self._seeds_by_hand = any(seeded_modules(f, levels=1) for f in walk.mentions.functions)
        self._names_generator = walk.mentions.may_draw and hasattr(self.stage, "stateful")
        self.due = self._next_full_check = 0
        if self._generators is None:
            self._generators = list(walk.generators.values())

    def data_digest(self) -> str | None:
        """Identify the datasets before the stage."""
        stages = list(self.stage.stage_inputs())
        for stage in stages:
            stages += stage.stage_inputs()
        datasets = [stage.dataset for stage in stages if hasattr(stage, "dataset")]
        return present_digest(datasets) if datasets else None

    @property
    def is_stateful(self) -> bool:
        return "remembers" in self.findings or "draws" in self.findings

    @property
    def is_on_trial(self) -> bool:
        """Whether too few items have been watched here to hand the rest to workers."""
        needed = _FIRST_ITEMS if "drew" in self.findings else 2
        if self.changes and not self.changes.holds_library_object:
            needed = _TRIAL_ITEMS  # The next few items may only have repeated the first.
        return self.is_judged and not self.is_stateful and self.calls < needed

    def begin_epoch(self, progress: Any) -> None:
        self.changes.progress = progress
        if self._memory is not None and self._memory.is_outdated and not self._is_alone:
            self._memory, self.due = None, 0

    def run(self, compute: Callable[[], _Item]) -> _Item:
        """Compute an item, and see what that changes."""
        memory = self.memory
        if self.calls >= self._next_full_check or not self.has_begun:
            with self.looking():
                return compute()
        before = None if self._is_alone else memory.glance()
        try:
            # A later stage must not be blamed for this one's draws.
            is_nested = self._items_that_drew and getattr(Draws.open, "draws", None)
            if not (is_nested or self._may_draw):
                return compute()
            with Draws(is_in_server=self._is_in_server) as draws:
                item = compute()
            self._record_draws(draws.names, is_first=False)
            return item
        finally:
            if before is not None:
                self._compare_glance(before)

    @contextlib.contextmanager
    def looking(self) -> Iterator[None]:
        """Run a block, and then check all spots and generators for changes."""
        memory, is_first = self.memory, not self.has_begun
        if not (self._is_alone and self._base):
            self._base = memory.read()
        draws, has_failed = Draws(is_in_server=self._is_in_server and not is_first), True
        try:
            with draws:
                yield
            # A first item that fails may not have reached the code.
            self.has_begun, has_failed = True, False
        finally:
            # If the failure ends a save, it must not be undone: see `alone`.
            if is_first or not (has_failed and self._is_alone):
                self._compare_in_full(is_first)
            self._has_failed = has_failed
            self._record_draws(draws.names, is_first)
            self._plan()

    @property
    def _may_draw(self) -> bool:
        """Whether a function names a generator that it has not been seen to draw from."""
        return self._names_generator and self.is_judged and not self.is_stateful

    def _plan(self) -> None:
        pause = max(self.calls, self.memory.cost // _VALUES_PER_ITEM)
        is_early = self.calls < (_FIRST_ITEMS if self.memory.cost <= _VALUES_PER_TASK else 2)
        self._next_full_check = self.calls + (1 if is_early else pause)
        sees_each = (
            self._items_that_drew or self._may_draw or (self.memory.glanced and not self._is_alone)
        )
        self.due = 0 if sees_each or not self.has_begun else self._next_full_check

    def _compare_glance(self, before: list[Any]) -> None:
        self._last = now = self.memory.glance()
        if changed := changed_spots(self.memory.glanced, before, now):
            self._record_changes(changed, is_first=not self.has_begun)
        self.changes.glance = self.memory.glanced, now

    def _compare_in_full(self, is_first: bool = False) -> None:
        memory = self.memory
        now = memory.read()
        changed = self._record_changes(changed_spots(memory.spots, self._base, now), is_first)
        if changed and is_first:
            self._note_first(changed)
        if is_first and (changed or self._has_caches):
            # What has been set or cached may hold memory of its own.
            self._survey()
            now = self.memory.read()
        self._note_reading(now)

    def _note_reading(self, values: list[Any]) -> None:
        self._base, self._last = values, self.memory.glance()
        self.changes.glance = self.memory.glanced, self._last
        self.changes.reading = self.memory.spots, self._base

    def _record_changes(self, changed: list[Spot], is_first: bool) -> list[Spot]:
        if self._is_concurrent and not is_first:
            changed = [s for s in changed if s.is_written or s.is_lent or s in self.changes]
        if changed and not self.changes and not (self._is_alone or self._is_in_worker):
            self.changes.data = self.data_digest()
        self.changes.add(changed, self.memory.spots, self._base)
        is_known = "remembers" in self.findings or getattr(self.stage, "stateful", None) is True
        if changed and (is_known or not is_first):
            self.changes.is_memory = True
            self.learn({"remembers": changed[0].label})
            if self._has_left_overs and self.is_judged:
                raise self.left_over_error(changed[0].label)
        return changed

    @property
    def _is_in_server(self) -> bool:
        """Whether this is another program's worker process, which has threads of its own."""
        return self._is_in_worker and not (_is_main_thread() or self.shares_memory)

    @property
    def _is_concurrent(self) -> bool:
        """Whether the user's loop may be running meanwhile, in another thread."""
        return self.shares_memory or not (_is_main_thread() or self._is_alone)

    def _note_first(self, changed: list[Spot]) -> None:
        if self.is_stateful or not self.is_judged:
            return
        node, label = present_node([s.value() for s in changed if s.value]), changed[0].label
        packages = {note.subject for note in node.notes if note.subject.startswith("package ")}
        is_unknown = any(note.kind == "unknown" for note in node.notes)
        self.changes.holds_library_object = bool(
            packages - {"package numpy"} or is_unknown or node.files
        )
        value = digest([node.text, repr(node.files)])
        if self.findings.get("sets", value) != value and not self._has_failed:
            self._record_changes(changed, is_first=False)
            raise self.missed_items_error()
        is_data = not self.changes.holds_library_object
        self.findings |= {"sets": value, "variable": label, "is_data": is_data}

    def _record_draws(self, names: list[str], is_first: bool) -> None:
        if is_first and self._is_in_server:
            # Tracing would slow down the loading of a model, so such a draw may be the server's.
            names = [name for name in names if name != "random"]
        self._items_that_drew += bool(names)
        if not names or self._seeds_by_hand or not self.sees_draws or self.shares_memory:
            return
        if is_first:
            self.findings |= {"drew": True} if self.is_judged else {}
        # Beside a loop that draws too, only the first item is computed while that loop waits.
        elif not self._is_concurrent or (
            "drew" in self.findings and self._items_that_drew >= _FIRST_ITEMS
        ):
            self.learn({"draws": _generator_of(names[0])})

    @contextlib.contextmanager
    def alone(self, saves: Collection[str] = ()) -> Iterator[None]:
        """Declare that only the pipeline runs within a block, so that items need no glance.

        The block is a part of what `saves` identify, or without them a worker's task.
        """
        is_task, was_alone, self._is_alone = not saves, self._is_alone, True
        if not (is_task and self._base):
            self._base, self._last = self.memory.read(), self.memory.glance()
            self.due = self._next_full_check = 0
        try:
            yield
            self.check(in_full=not is_task or self.memory.cost <= _VALUES_PER_TASK)
        except BaseException:
            # What changes only as a save fails, such as a count of attempts, is not to be undone.
            self._note_reading(self.memory.read())
            raise
        finally:
            self._is_alone = was_alone
            self.changes.saves.update(saves)
            self.due = self.due if is_task else 0

    def check(self, *, in_full: bool = False) -> None:
        """Bring the findings up to date with items that have had no glance."""
        if self._is_alone and self.has_begun and self._base:
            self._compare_in_full() if in_full else self._compare_glance(self._last)

    def learn(self, findings: Mapping[str, Any]) -> None:
        """Merge in findings from this process, a worker or an earlier run."""
        if not self.is_judged:
            return
        if "remembers" in findings.keys() - self.findings.keys() and not self._is_in_worker:
            logger.warning(
                "%s changes %s as it runs, so it is treated as stateful=True: it runs in order in "
                "one process, a restore replays it, and an update rebuilds. If that is only a "
                "cache, pass stateful=False.",
                *(self.stage.stage_title, findings["remembers"]),
            )
        self.findings = {**findings, **self.findings}

    def agrees_with(self, report: Mapping[str, Any] | None) -> bool:
        """Merge in a worker's findings. Return whether its items match those of a serial run."""
        if report is None or not self.is_judged:
            return True
        if not (self._has_worker_report or "sets" in self.findings) or {"remembers", "draws"} & {
            *report
        }:
            self.learn({key: value for key, value in report.items() if key != "is_new"})
        self._has_worker_report, ours, theirs = True, self.findings.get("sets"), report.get("sets")
        # A worker has nothing to set if it has been sent what was set here.
        if theirs != ours and not (theirs is None and self.changes):
            self.learn({"remembers": report.get("variable") or self.findings["variable"]})
        return not self.is_stateful

    def restart(self, *, has_left_overs: bool) -> None:
        """Treat the next item as the first again, because the function's state has been reset."""
        if self.changes or self.findings or has_left_overs:
            self.findings = {k: v for k, v in self.findings.items() if k in ("remembers", "draws")}
            self._start(has_left_overs=has_left_overs)

    def missed_items_error(self) -> OutOfOrderError:
        variable = self.findings.get("remembers", "a variable")
        return self._error(
            f"keeps in {variable} what it has seen of earlier items, but has not been given them "
            "all in order. Pass stateful=True"
        )

    def left_over_error(self, variable: str) -> OutOfOrderError:
        return self._error(
            f"still has in {variable} what it saw in an earlier read, which cannot be put back. "
            "Define that and the function anew to start with an empty memory, or build a new "
            "stream after a whole epoch to go on with this one"
        )

    def _error(self, problem: str) -> OutOfOrderError:
        error = OutOfOrderError(
            f"{self.stage.stage_title} {problem}. If that is only a cache, pass stateful=False."
        )
        never_skip(error)
        return error


@contextlib.contextmanager
def task_of(watches: Sequence[Watch]) -> Iterator[None]:
    """Compare state before and after a worker's whole task, which catches even a rare change."""
    if not watches or watches[0].shares_memory:
        yield
        return
    had_begun, before = all(watch.has_begun for watch in watches), global_states()
    with contextlib.ExitStack() as stack:
        for watch in watches:
            stack.enter_context(watch.alone())
        yield
    after = global_states()
    names = [name for name, old in before.items() if old != after[name]]
    names = [name for name in names if name != "random" or not watches[0]._is_in_server]
    is_explained = any(
        "draws" in watch.findings
        or watch._seeds_by_hand
        or (watch._items_that_drew and not had_begun)
        for watch in watches
    )
    for watch in watches if names and not is_explained else ():
        watch.learn({"draws": _generator_of(names[0])})


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _generator_of(module: str) -> str:
    return f"the global generator of {module}"
