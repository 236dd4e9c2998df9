import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fuel_stream.storage import block_layout
from fuel_stream.storage.reading import files, mapped
from fuel_stream.storage.remote import pages
from fuel_stream.storage.writing import array_writer, write_buffer
from tests.storage.remote.servers import Azurite, Seaweed

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hugging Face's libraries read it once, when they are imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A client with no keys asks its cloud's metadata address. If a test forgets them, it fails here.
os.environ["AWS_METADATA_ENDPOINT"] = "http://127.0.0.1:1"


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder():
    """Keep the digests of the tests' files out of the user's cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", folder)
        yield


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few kilobytes fill many blocks and shards, and be mapped like a large store."""
    monkeypatch.setattr(block_layout, "BLOCK_BYTES", 256)
    monkeypatch.setattr(block_layout, "SHARD_BYTES", 1024)
    monkeypatch.setattr(array_writer, "_FLUSH_BYTES", 512)
    monkeypatch.setattr(array_writer, "_COMPRESSED_FLUSH_BYTES", 4096)
    monkeypatch.setattr(write_buffer, "PAGE_BYTES", 700)
    monkeypatch.setattr(mapped, "_MOST_JOINED_BYTES", 600)
    monkeypatch.setattr(pages, "PAGE_BYTES", 512)
    monkeypatch.setattr(files, "_READ_WHOLE_BYTES", 0)


@pytest.fixture
def quick_path():
    """A temporary folder, in memory where there is such a place, for tests that save often."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def path(quick_path, suffix):
    return quick_path / f"saved{suffix}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """One server for all, as it is slow to start. Its users join the xdist group "s3"."""
    if (program := shutil.which("weed")) is None:
        pytest.skip("SeaweedFS is not installed")
    with contextlib.closing(Seaweed(program, tmp_path_factory.mktemp("seaweed"))) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    if (program := shutil.which("azurite-blob")) is None:
        pytest.skip("Azurite is not installed")
    with contextlib.closing(Azurite(program, tmp_path_factory.mktemp("azurite"))) as server:
        server.start()
        yield server
