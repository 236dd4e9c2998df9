"""The process that runs a stream and sends its items."""

import contextlib
import logging
import traceback
from typing import Any, NoReturn

from fuel_stream.core.values import whole_number
from fuel_stream.server import wire
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.base import checked_stream

logger = logging.getLogger(__name__)

_ERROR_TIMEOUT_MS = 5000


def start_server(
    data_stream: AbstractDataStream, port: int = 5557, hwm: int = 10, *, host: str = "127.0.0.1"
) -> NoReturn:
    """Send a stream's items to a `ServerDataStream`, epoch after epoch, until interrupted.

    An error in the stream is reported to the client, and then raised here.

    Parameters
    ----------
    data_stream
        The stream to run.
    port
        The TCP port to listen on.
    hwm
        About how many items may wait to be sent; the stream then pauses.
    host
        The address to listen on; ``'*'`` means all. There is no authentication or encryption:
        whoever can reach the port can take the data.
    """
    checked_stream(data_stream, "start_server")
    zmq, address = wire.zeromq(), wire.endpoint("127.0.0.1" if host == "localhost" else host, port)
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger, socket.hwm = 0, whole_number(hwm, "hwm", 0)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise OSError(
                error.errno,
                f"Cannot listen on {address}: {error.strerror}. Choose another port or host.",
            ) from error
        logger.info("Serving %s on %s.", data_stream.sources, address)
        try:
            while True:
                _send_epoch(data_stream, socket)
        except Exception as error:
            # Without this, the client would wait for ever.
            socket.linger = socket.sndtimeo = _ERROR_TIMEOUT_MS
            report = "".join(traceback.format_exception(error))
            with contextlib.suppress(zmq.ZMQError):
                socket.send_multipart(wire.signal(error=report))
            raise


def _send_epoch(stream: AbstractDataStream, socket: Any) -> None:
    sources, position = stream.sources, 0
    for item in stream:
        socket.send_multipart(wire.encode(item, sources, position=position), copy=False)
        position += 1
    socket.send_multipart(wire.signal(position=position, end=True))
