import inspect
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import fuel_stream
from fuel_stream import SourceSpec, streams
from fuel_stream.datasets import IndexableDataset
from fuel_stream.fingerprint import describe
from fuel_stream.server import ServerDataStream, start_server
from fuel_stream.streams.epochs import check_unspent
from fuel_stream.transformers import Unpack

HOST = "127.0.0.1"
SERVER = """
import sys
import numpy as np
from fuel_stream.datasets import IndexableDataset
from fuel_stream.server import start_server
from fuel_stream.transformers import Mapping

host, port, failing_row = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
buffer = np.empty((2, 20_000), np.int64)

def refill(batch):
    if failing_row in batch[0]:
        raise KeyError("no such word")
    buffer[:] = batch[0][:, np.newaxis]
    return buffer, batch[1]

dataset = IndexableDataset({"rows": np.arange(6), "words": list("abcdef")})
start_server(Mapping(dataset.stream(2), refill), port, 2, host=host)
"""
EPOCH = [([0, 1], ["a", "b"]), ([2, 3], ["c", "d"]), ([4, 5], ["e", "f"])]


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@pytest.fixture
def serve(port):
    processes = []

    def serve(failing_row=-1):
        command = [sys.executable, "-c", SERVER, HOST, str(port), str(failing_row)]
        root = Path(fuel_stream.__file__).parents[1]
        processes.append(subprocess.Popen(command, cwd=root, stderr=subprocess.DEVNULL))
        return processes[-1]

    yield serve
    for process in processes:
        process.kill()
        process.wait()


def client(port, sources=("rows", "words"), timeout=60, **options):
    return ServerDataStream(sources, False, HOST, port, timeout=timeout, **options)


def summary(batches):
    return [(rows[:, -1].tolist(), words) for rows, words in batches]


def test_epochs_arrive_whole_one_after_another(serve, port, caplog):
    stream = client(port)
    serve()
    iterator = stream.get_epoch_iterator()
    assert summary(list(iterator)) == EPOCH
    assert list(iterator) == []
    assert summary(stream) == EPOCH
    assert [word for _, word in Unpack(stream)] == list("abcdef")
    assert list(next(stream.get_epoch_iterator(as_dict=True))) == ["rows", "words"]
    assert not caplog.records
    with pytest.raises(ValueError, match="already been read"):
        check_unspent(stream)


def test_iterator_pickles_mid_epoch_and_connects_again(serve, port, caplog):
    first_server, iterator = serve(), iter(client(port))
    next(iterator)
    copy = pickle.loads(pickle.dumps(iterator))
    assert iterator.data_stream.connected
    assert not copy.data_stream.connected
    iterator.data_stream.close()
    first_server.kill()
    first_server.wait()
    serve()
    assert summary(copy) == EPOCH
    assert "sent item 0 of its epoch where 1 was due" in caplog.text


def test_error_in_the_stream_reaches_the_client_and_ends_the_server(serve, port):
    server, iterator = serve(failing_row=2), iter(client(port))
    assert summary([next(iterator)]) == EPOCH[:1]
    with pytest.raises(RuntimeError, match=r"(?s)KeyError: 'no such word'.*Mapping\(refill\)"):
        next(iterator)
    assert server.wait() == 1


def test_sources_may_be_renamed_but_not_miscounted_or_swapped(serve, port):
    serve()
    stream = client(port, ("x", "y"))
    iterator = iter(stream)
    assert summary([next(iterator)]) == EPOCH[:1]
    for sources in [("words", "rows"), ("rows",)]:
        stream.sources = sources
        with pytest.raises(ValueError, match=r"sends the sources \('rows', 'words'\)"):
            next(iterator)


def test_silent_server_times_out(port):
    with socket.create_server((HOST, port)):
        stream = client(port, timeout=0.05)
        with pytest.raises(TimeoutError, match=f"{HOST}:{port}"):
            next(iter(stream))
        stream.close()


def test_busy_port_raises(port):
    with socket.create_server((HOST, port)), pytest.raises(OSError, match="another port"):
        start_server(IndexableDataset([1]).stream(), port, host=HOST)


def test_describing_a_client_opens_no_socket(port):
    stream = client(port, axis_labels={"rows": ("batch", "n")}, spec={"rows": SourceSpec("i8")})
    assert stream.spec == {"rows": SourceSpec("i8", None, ("n",)), "words": SourceSpec()}
    assert describe(stream).unknown
    iter(stream).state_dict()
    assert not stream.connected


def test_bad_arguments_say_what_is_wrong(port, monkeypatch):
    with pytest.raises(TypeError, match=r"stream\(\)"):
        start_server(IndexableDataset([1]), port, host=HOST)
    with pytest.raises(ValueError, match="port must be"):
        client(port + 2**16)
    with pytest.raises(ValueError, match="no requests"):
        client(port).get_data(3)
    monkeypatch.setitem(sys.modules, "zmq", None)
    with pytest.raises(ImportError, match=r"\[server\]"):
        client(port)


def test_server_defaults_to_loopback_and_client_is_where_fuel_has_it():
    assert inspect.signature(start_server).parameters["host"].default == HOST
    assert streams.ServerDataStream is ServerDataStream
