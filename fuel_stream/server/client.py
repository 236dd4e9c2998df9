"""The stream that receives a server's items."""

import logging
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.randomness import CarriedState
from fuel_stream.core.spec import SourceSpec, checked_spec
from fuel_stream.core.values import Item, as_tuple, whole_number
from fuel_stream.server import wire
from fuel_stream.streams import AbstractDataStream

logger = logging.getLogger(__name__)


class ServerDataStream(AbstractDataStream):
    """Receive the items that `start_server` sends. It connects on first use.

    The server sets the pace: an epoch ends when the server's does, and one that is left early
    goes on where it stopped. An error in the server's stream raises `RuntimeError`.

    Parameters
    ----------
    sources
        A name for each of the server's sources, in its order.
    produces_examples
        Whether the server sends examples rather than batches.
    host, port
        Where the server listens.
    hwm
        About how many items may wait to be read.
    axis_labels
        As for `AbstractDataStream`.
    spec
        A `SourceSpec` for any source. The others are unknown.
    timeout
        Raise `TimeoutError` after waiting this many seconds for an item. None waits for ever.
    """

    # The process that opened the socket, and the socket.
    _connection: tuple[int, Any] | None = None
    _next_position = 0
    _has_warned = _is_spent = False

    def __init__(
        self,
        sources: Sequence[str],
        produces_examples: bool,
        host: str = "localhost",
        port: int = 5557,
        hwm: int = 10,
        axis_labels: Mapping[str, Any] | None = None,
        *,
        spec: Mapping[str, SourceSpec] | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(axis_labels=axis_labels)
        wire.zeromq()
        wire.endpoint(host, port)
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be above 0 seconds, or None, not {timeout}.")
        self.sources = as_tuple(sources)
        self.produces_examples = produces_examples
        self.host, self.port, self.timeout = host, port, timeout
        self.hwm = whole_number(hwm, "hwm", 0)
        self._given_spec = checked_spec(spec, self.sources)

    @property
    def connected(self) -> bool:
        """Whether this process has opened its socket."""
        return self._connection is not None and self._connection[0] == os.getpid()

    def connect(self) -> None:
        """Open the socket now, so that items arrive before the first is asked for."""
        if self.connected:
            return
        zmq = wire.zeromq()
        socket = zmq.Context.instance().socket(zmq.PULL)
        weakref.finalize(self, socket.close)
        socket.linger, socket.hwm = 0, self.hwm
        socket.connect(wire.endpoint(self.host, self.port))
        self._connection = os.getpid(), socket

    def close(self) -> None:
        """Close the socket. Items that have arrived but were not read are lost."""
        if self._connection is not None and self.connected:
            self._connection[1].close()
        self._connection = None

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            raise ValueError("ServerDataStream takes no requests.")
        # A stage such as Batch asks again after the end, and must not get the next epoch.
        if self.stage_progress is not None and self.stage_progress.ended:
            raise StopIteration
        header, item = wire.decode(self._receive())
        self._is_spent = True
        if "error" in header:
            raise RuntimeError(f"The server at {self._address} failed:\n{header['error']}")
        self._check_position(header["position"])
        self._next_position = 0 if "end" in header else header["position"] + 1
        if "end" in header:
            raise StopIteration
        self._check_sources(tuple(header["sources"]))
        return item

    @property
    def _address(self) -> str:
        return f"{self.host}:{self.port}"

    def _receive(self) -> list[Any]:
        self.connect()
        assert self._connection is not None
        socket = self._connection[1]
        if self.timeout is not None and not socket.poll(self.timeout * 1000):
            raise TimeoutError(
                f"Nothing came from {self._address} in {self.timeout} seconds. Check that "
                "start_server is running there, with host= if it is another machine."
            )
        return [frame.buffer for frame in socket.recv_multipart(copy=False)]

    def _check_position(self, position: int) -> None:
        if position != self._next_position and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The server at %s sent item %d of its epoch where %d was due. Another client, "
                "or an earlier connection, has taken some items, or the server was restarted.",
                *(self._address, position, self._next_position),
            )

    def _check_sources(self, sent: tuple[str, ...]) -> None:
        # The client may rename the sources, but the same names in another order are a mistake.
        is_reordered = sent != self.sources and set(sent) == set(self.sources)
        if len(sent) != len(self.sources) or is_reordered:
            raise ValueError(
                f"The server at {self._address} sends the sources {sent}, not {self.sources}. "
                "Name one for each, in the server's order."
            )

    def carried_state(self) -> CarriedState:
        return CarriedState(is_spent=self._is_spent)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return self._given_spec

    def _fingerprint(self) -> dict[str, Any]:
        # What the server runs cannot be seen from here, so it counts as a one-shot iterator.
        return {
            **super()._fingerprint(),
            **left_out("host", "port", "hwm", "timeout"),
            "the server's items": (item for item in self.sources),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connection": None}
