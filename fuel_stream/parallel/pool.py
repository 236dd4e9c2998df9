"""Our own process pool: loky, with everything but tiny messages passed in shared memory."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import loky
import psutil
from loky.backend import resource_tracker

from fuel_stream.config_parser import config
from fuel_stream.parallel.backends import Backend, WorkerJob, serve
from fuel_stream.parallel.payloads import Payload

_SHARED_MEMORY = "/dev/shm"
_WATCH_SECONDS = 0.2
_FEEDER_SECONDS = 5.0


class _Worker:
    """What a process of the pool knows."""

    payload: Payload
    folders: Sequence[str] = ()
    job: WorkerJob | None = None

    @classmethod
    def start(
        cls, parent: int, job: Payload, folders: list[str], settings: dict[str, Any], method: str
    ) -> None:
        # Ctrl-C reaches the whole process group, and it is for the parent to act on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # Under loky's start method, the locks that tqdm and numcodecs make are named semaphores,
        # which a killed worker leaks.
        multiprocessing.set_start_method(method, force=True)
        cls.payload, cls.folders = job, folders
        for key, value in settings.items():
            config._assign(key, value)
        threading.Thread(target=cls.follow, args=(parent,), daemon=True).start()

    @classmethod
    def follow(cls, parent: int) -> None:
        """Clear up and exit once the parent is gone."""
        with contextlib.suppress(psutil.NoSuchProcess):
            # On Windows the parent's id never changes, and elsewhere a zombie counts as running.
            process = psutil.Process(parent)
            while os.getppid() == parent and process.is_running():
                time.sleep(_WATCH_SECONDS)
        _remove(cls.folders)
        os._exit(1)

    @classmethod
    def load(cls) -> WorkerJob:
        # Not done in `start`, where a failed import would look like a dead worker.
        if cls.job is None:
            cls.job = cls.payload.share()
        return cls.job

    @classmethod
    def serve(cls, payload: Payload) -> Payload:
        result = serve(cls.load, payload, cls.folders)
        # Workers end by being killed, which would lose what a function has printed.
        for output in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                output.flush()
        return result


def _start_method() -> str:
    """Give the start method of `multiprocessing`, and leave the user free to choose one later."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _hash_seed() -> str:
    given = os.environ.get("PYTHONHASHSEED", "")
    return given if given.isdigit() else str(hash(__name__) % 2**32)


def _make_folders() -> list[str]:
    """Make a private folder in shared memory, and one on disk for when that is full or absent."""
    # A pool inside a worker uses that worker's folders, which go when the worker is killed.
    *fast, last = _Worker.folders or (_SHARED_MEMORY, tempfile.gettempdir())
    prefix, folders = f"fuel_stream-{os.getpid()}-", []
    for parent in fast:
        with contextlib.suppress(OSError):
            folders.append(tempfile.mkdtemp(prefix=prefix, dir=parent))
    folders.append(tempfile.mkdtemp(prefix=prefix, dir=last))
    # The tracker clears up if this process is killed while it has no worker to do that.
    for folder in _tracked(folders):
        resource_tracker.register(folder, "folder")
    return folders


def _tracked(folders: list[str]) -> list[str]:
    return [] if _Worker.folders else folders


def _remove(folders: Sequence[str]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _end(owner: int, executors: list[Any], folders: list[str]) -> None:
    if os.getpid() != owner:
        return
    for executor in executors:
        # The garbage collector may call this in loky's thread, which cannot wait for itself.
        with contextlib.suppress(RuntimeError):
            _shut_down(executor)
    _remove(folders)
    for folder in _tracked(folders):
        resource_tracker.unregister(folder, "folder")


def _shut_down(executor: Any) -> None:
    # loky does not wait for the daemon thread that feeds its queue. Left as the last holder of two
    # semaphores, that thread may be cut off at exit while it frees them, which looks like a leak.
    queue: Any = getattr(executor, "_call_queue", None)
    executor.shutdown(kill_workers=True)
    with contextlib.suppress(AttributeError):
        # With many workers the pipe may be full, and the thread stuck until it has no reader.
        queue._reader.close()
        queue._thread.join(_FEEDER_SECONDS)


def _discard_result(future: "Future[Payload]") -> None:
    if future.exception() is None:
        future.result().discard()


class Pool(Backend):
    """Fresh interpreters, which need no ``__main__`` guard and take lambdas."""

    def __init__(self, job: WorkerJob, slots: int) -> None:
        if multiprocessing.current_process().daemon:
            raise RuntimeError(
                "A daemonic process, such as a worker of a DataLoader or a multiprocessing.Pool, "
                'cannot start worker processes. Use workers=0, backend="thread" or Prefetch here.'
            )
        self.slots, self._folders = slots, _make_folders()
        executors: list[Any] = []
        self._end = weakref.finalize(self, _end, os.getpid(), executors, self._folders)
        payload = Payload.of(job, self._folders, is_job=True)
        self._executor = loky.ProcessPoolExecutor(
            slots,
            initializer=_Worker.start,
            initargs=(os.getpid(), payload, self._folders, config._values(), _start_method()),
            env={
                # loky would take the pages of a mapped dataset for a leak, and restart the worker.
                "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62),
                # hash(word) must not depend on which worker is asked.
                "PYTHONHASHSEED": _hash_seed(),
            },
        )
        executors.append(self._executor)
        self._executor.submit(os.getpid)
        # At exit loky waits for all submitted work. This hook, added after its own, runs first.
        getattr(threading, "_register_atexit", lambda hook: None)(self._end)

    def submit(self, argument: Any) -> Any:
        return self._executor.submit(_Worker.serve, Payload.of(argument, self._folders))

    def result(self, future: Any, argument: Any) -> Any:
        return future.result().take()

    def discard(self, future: Any) -> None:
        # It is left to run, which frees its argument: loky cannot kill a pool with cancelled tasks.
        future.add_done_callback(_discard_result)

    def close(self) -> None:
        self._end()
