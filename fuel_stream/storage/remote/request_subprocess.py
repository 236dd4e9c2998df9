"""Makes a forked process's requests from a fresh process.

obstore's threads do not survive a fork, and a request in the child would wait for them for ever.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from fuel_stream.storage.remote.client import Client, ServiceError

_MOST_CLIENTS = 64
_MOST_PROCESSES = 8
# Ctrl-C reaches the whole process group, but this process ends when its pipe does.
_PROGRAM = f"""
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import serve
serve()
"""

_is_needed = False
_slots = threading.Semaphore(_MOST_PROCESSES)
_idle: list["_RequestSubprocess"] = []
# A parent's subprocesses are kept, since dropping one would warn that it is still running.
_inherited: list["_RequestSubprocess"] = []


class _RequestSubprocess:
    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._greeting = pickle.dumps(sys.path)

    def ask(self, request: bytes) -> Any:
        self._process.stdin.write(self._greeting + request)
        self._greeting = b""
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


def is_needed() -> bool:
    return _is_needed


def run(settings: tuple[Any, ...], method: str, calls: Any) -> list[Any]:
    """Do what `Client(*settings).run` does, in a process that no other thread is using."""
    import cloudpickle

    request = pickle.dumps((cloudpickle.dumps(settings), method, calls))
    with _slots:
        reply = _ask(request, settings[0])
    if isinstance(reply, Exception):
        raise reply
    return list(reply)


def _ask(request: bytes, url: str) -> Any:
    try:
        process = _idle.pop()
    except IndexError:
        process = _RequestSubprocess()
    try:
        reply = process.ask(request)
    except BaseException as error:
        process.close()
        if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            message = f"The process that makes requests to {url} has died."
            raise ServiceError(message) from error
        raise
    _idle.append(process)
    return reply


def serve() -> None:
    """Answer requests until the process that sends them has gone."""
    clients: dict[bytes, Client] = {}
    # Whatever a credential provider prints must stay out of the replies.
    replies = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.suppress(EOFError, BrokenPipeError), open(replies, "wb") as pipe:
        while True:
            settings, method, calls = pickle.load(sys.stdin.buffer)
            reply: Any
            try:
                if settings not in clients:
                    clients[settings] = Client(*pickle.loads(settings))
                reply = clients[settings].run(method, calls)
            except Exception as error:
                reply = error
            if len(clients) > _MOST_CLIENTS:
                del clients[next(iter(clients))]
            pickle.dump(reply, pipe, protocol=5)
            pipe.flush()


def _after_fork() -> None:
    global _is_needed, _slots
    _is_needed, _slots = "obstore" in sys.modules, threading.Semaphore(_MOST_PROCESSES)
    _inherited.extend(_idle)
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
