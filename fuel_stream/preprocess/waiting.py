"""``wait=``: how long a save waits for another writer."""

import logging
import math
import os
import time
from typing import Any

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0


def seconds_to_wait(wait: Any) -> float:
    if wait is None:
        ranks = os.environ.get("WORLD_SIZE", "").strip()
        wait = ranks.isdecimal() and int(ranks) > 1
    if not isinstance(wait, int | float) or not wait >= 0:
        raise ValueError(f"wait must be True, False, None or 0 or more seconds, not {wait!r:.80}.")
    return math.inf if wait is True else float(wait)


class LockWaiter:
    """Pauses between tries for a lock, a little longer each time."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause = seconds, _FIRST_PAUSE
        self._deadline: float | None = None

    def pause_or_raise(self, error: Exception, location: str) -> None:
        if self._deadline is None and self._seconds:
            logger.info("Waiting for another writer of %s.", location)
            self._deadline = time.monotonic() + self._seconds
        if self._deadline is None or (left := self._deadline - time.monotonic()) <= 0:
            error.add_note("To wait for it and then reuse its store, pass wait=True.")
            raise error
        time.sleep(min(self._pause, left))
        self._pause = min(1.25 * self._pause, _LONGEST_PAUSE)
