"""Reading from S3: SeaweedFS on loopback, behind a proxy that delays every request."""

import contextlib
import multiprocessing
import os
import re
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from scripts.bench import data, peers
from scripts.bench.harness import BATCH, LIMIT, OURS, Result, best_of, race, read_rate

HOST = "127.0.0.1"
DELAY_SECONDS = 0.02
_DATA_REQUEST = re.compile(rb"GET \S*/(features/c/|targets/c/|chunk-)")


def _pass_replies(server: socket.socket, client: socket.socket) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with contextlib.suppress(OSError):
        while size := server.recv_into(buffer):
            client.sendall(buffer[:size])
        client.shutdown(socket.SHUT_RDWR)


def _pass_requests(client: socket.socket, port: int, count) -> None:
    """Serve one connection. Readers' requests have no body, so each ends at an empty line."""
    with contextlib.suppress(OSError), client, socket.create_connection((HOST, port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_pass_replies, args=(server, client)).start()
        request = b""
        for line in client.makefile("rb"):
            request += line
            if line == b"\r\n":
                with count.get_lock():
                    count.value += bool(_DATA_REQUEST.match(request))
                time.sleep(DELAY_SECONDS)
                server.sendall(request)
                request = b""
        server.shutdown(socket.SHUT_RDWR)


def _serve(listener: socket.socket, port: int, count) -> None:
    while True:
        threading.Thread(target=_pass_requests, args=(listener.accept()[0], port, count)).start()


@contextlib.contextmanager
def slow_proxy(endpoint: str):
    """Give the proxy's endpoint and its count of requests for data. It has its own process."""
    context, port = multiprocessing.get_context("spawn"), int(endpoint.rpartition(":")[2])
    count = context.Value("q")
    with socket.create_server((HOST, 0)) as listener:
        process = context.Process(target=_serve, args=(listener, port, count))
        process.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}", count
        finally:
            process.kill()
            process.join()


def ours(url: str, options: dict, shuffle: bool, cache_dir: str | None):
    saved = PreprocessedDataset(url, storage_options=options, cache_dir=cache_dir)
    return saved.stream(BATCH, shuffle=shuffle and "chunks").__iter__


def litdata(url: str, options: dict, source, shuffle: bool, cache_dir: str):
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    boto = {
        "endpoint_url": options["endpoint"],
        "aws_access_key_id": options["access_key_id"],
        "aws_secret_access_key": options["secret_access_key"],
        "region_name": options["region"],
    }
    # Whatever client it makes, it must find this server and these keys, and look no further.
    os.environ.update({f"AWS_{k.removeprefix('aws_').upper()}": v for k, v in boto.items()})
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # The server has no TLS, and LitData has no argument for this option of obstore's.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    dataset = StreamingDataset(url, cache_dir, shuffle=shuffle, storage_options=boto)
    return partial(peers.litdata_batches, dataset, source)


def first_epoch(folder: Path, open_reader) -> float:
    """Time a whole epoch with an empty cache, from opening the store."""
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        return read_rate(lambda: open_reader(cache)(), float("inf"))


def _compare(folder: Path, source, readers: dict, shuffle: bool, count) -> Iterator[Result]:
    order = "by chunks" if shuffle else "in order"
    readers = {name: read and partial(read, shuffle) for name, read in readers.items()}
    turns = {name: read and partial(first_epoch, folder, read) for name, read in readers.items()}
    yield Result(f"From S3 at 20 ms, {order}, first epoch", best_of(turns, rounds=2))
    if not shuffle:
        return

    epochs = {name: read and read(tempfile.mkdtemp(dir=folder)) for name, read in readers.items()}
    read_rate(epochs[OURS], float("inf"))
    before = count.value
    read_rate(epochs[OURS], float("inf"))
    if count.value != before:
        raise AssertionError("The second epoch did not come from the cache.")
    local = PreprocessedDataset(folder / "local.zarr").stream(BATCH, shuffle=shuffle and "chunks")
    epochs[f"{LIMIT}a local store"] = local.__iter__
    rates = race(epochs, lambda batch, rows: np.array_equal(batch, source[rows]), len(source))
    yield Result(f"From S3 at 20 ms, {order}, second epoch", rates)


def remote(folder: Path, scale: float) -> Iterator[Result]:
    if (weed := shutil.which("weed")) is None or find_spec("obstore") is None:
        yield Result("From S3, which needs SeaweedFS's `weed` and obstore", {OURS: None})
        return
    from tests.storage.remote.servers import BUCKET, Seaweed

    (folder / "server").mkdir()
    with contextlib.closing(Seaweed(weed, folder / "server")) as server:
        server.start()
        source, url = data.images(int(80_000 * scale)), f"s3://{BUCKET}/ours.zarr"
        preprocess_dataset(data.labelled(source), folder / "local.zarr")
        preprocess_dataset(data.labelled(source), url, storage_options=server.options)
        if has_litdata := find_spec("litdata"):
            peers.write_litdata(folder / "litdata", zip(source, range(len(source)), strict=True))
            for file in (folder / "litdata").iterdir():
                server.client("litdata").put(file.name, file, use_multipart=False)
        with slow_proxy(server.options["endpoint"]) as (endpoint, count):
            options = {**server.options, "endpoint": endpoint}
            theirs = partial(litdata, f"s3://{BUCKET}/litdata", options, source)
            readers = {OURS: partial(ours, url, options), "LitData": has_litdata and theirs}
            for shuffle in (False, True):
                yield from _compare(folder, source, readers, shuffle, count)
