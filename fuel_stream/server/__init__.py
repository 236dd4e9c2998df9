"""Run a stream in one process and read it in another, over ZeroMQ."""

from fuel_stream.server.client import ServerDataStream
from fuel_stream.server.serving import start_server

__all__ = ["ServerDataStream", "start_server"]
