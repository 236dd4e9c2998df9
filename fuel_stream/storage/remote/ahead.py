"""Chooses the pages of an array to download before they are read."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from fuel_stream.config_parser import config
from fuel_stream.core.values import Array
from fuel_stream.storage.remote.pages import Pages, lock

_AHEAD_BYTES = 64 << 20
# A hint's rows should all have been read by the time that this many more have come.
_OPEN_HINTS = 3


class PagesAhead:
    """Follows a sampler's hints, and a reader that moves straight on.

    Only reads start downloads, since a process may hear hints for rows that its workers read.
    """

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._hints: deque[Callable[[], Array]] = deque(maxlen=_OPEN_HINTS)
        # For each open hint: how many pages it named, and those that have not been read.
        self._unread: deque[tuple[int, set[int]]] = deque()
        # The unread pages whose downloads have not been started, in order.
        self._waiting: dict[int, None] = {}
        self._reads_all = True
        # The last page read, the pages read in a row, and the end of those started after them.
        self._last, self._streak, self._stop = -2, 0, 0

    def hint(self, find_pages: Callable[[], Array]) -> None:
        self._hints.append(find_pages)

    def note_read(self, pages: Array) -> None:
        """Hear of the pages, in ascending order, that are about to be read. Start what follows."""
        hinted = self._take_hints()
        with lock:
            for each in hinted:
                self._open(each)
            self._follow_hints(pages)
            self._follow_streak(int(pages[0]), int(pages[-1]))

    @property
    def _most_pages(self) -> int:
        # Pages wait in the shared cache, and must not push one another out of it.
        return int(min(_AHEAD_BYTES, config.cache_bytes // 4) // self._pages.page_bytes)

    def _take_hints(self) -> list[Array]:
        hinted = []
        while self._hints:
            try:
                hinted.append(self._hints.popleft()())
            except Exception:
                # Whatever is wrong with a row is for its own request to report.
                continue
        return hinted

    def _open(self, hinted: Array) -> None:
        if len(self._unread) == _OPEN_HINTS:
            count, unread = self._unread.popleft()
            # One of several workers hears of all rows, and would download the others' too.
            self._reads_all = 4 * len(unread) <= count
            for page in unread:
                self._waiting.pop(page, None)
        if (file := self._pages.file) is not None:
            hinted = hinted[file.has[hinted] == 0]
        pages = dict.fromkeys(filter(self._pages.lacks, dict.fromkeys(hinted.tolist())))
        self._unread.append((len(pages), set(pages)))
        self._waiting.update(pages)

    def _follow_hints(self, pages: Array) -> None:
        if not any(unread for _, unread in self._unread):
            return
        read, waiting = set(pages.tolist()), self._waiting
        for _, unread in self._unread:
            unread -= read
        for page in read:
            waiting.pop(page, None)
        most = self._most_pages
        room = most + len(waiting) - len(set().union(*(unread for _, unread in self._unread)))
        # Waiting for room for many pages lets neighbours share requests.
        if self._reads_all and room >= min(len(waiting), most // 2):
            self._pages.start(chosen := list(islice(waiting, room)))
            for page in chosen:
                del waiting[page]

    def _follow_streak(self, first: int, last: int) -> None:
        before, self._last = self._last, last
        if first not in (before, before + 1):
            self._streak = self._stop = 0
        elif last > before:
            self._streak += last - before
            reach, start = min(4 * self._streak, self._most_pages), max(self._stop, last + 1)
            if start - last <= reach // 2 + 1:
                self._stop = min(last + 1 + reach, len(self._pages))
                self._pages.start(range(start, self._stop))
