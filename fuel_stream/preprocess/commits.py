"""When a save commits, and what the journal then says."""

from collections.abc import Callable
from time import monotonic
from typing import Any, TypeAlias

from fuel_stream.storage.partitioned.draft import PartitionedWriter
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.writer import StoreWriter

# A save that fails sooner than this leaves no commit, which would block the corrected script.
_SECONDS_WORTH_KEEPING = 1.0
# Spend at most 1% of the time on checking the input files that rows are not traced to.
_WORK_PER_CHECK = 100


Writer: TypeAlias = StoreWriter | PartitionedWriter


class Committer:
    """Commits what a writer has, together with `state`, the job's own account of its place."""

    def __init__(
        self, writer: Writer, staging: BaseStaging, state: dict[str, Any], interval: float
    ) -> None:
        self.writer, self.state = writer, state
        self.staging, self._interval = staging, interval
        self._started = monotonic()
        self.due = self._started + interval
        # Brings the manifest's record of the files that have been read up to date.
        self.before_commit: Callable[[], object] = lambda: None

    @property
    def is_due(self) -> bool:
        return monotonic() >= self.due

    @property
    def is_worth_keeping(self) -> bool:
        return self.staging.has_commit or monotonic() - self._started >= _SECONDS_WORTH_KEEPING

    def commit(self, check_files: Callable[[], object] = lambda: None) -> None:
        # The check comes first, so that a save that is killed has kept no rows of other content.
        started = monotonic()
        check_files()
        pause = max(self._interval, _WORK_PER_CHECK * min(monotonic() - started, self._interval))
        self.before_commit()
        self.staging.commit(self.writer.commit(self.state))
        self.due = monotonic() + pause
