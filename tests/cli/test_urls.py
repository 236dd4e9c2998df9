import json
from pathlib import Path

import pytest

from tests.cli.test_convert import assert_same_store
from tests.cli.test_info import interrupt_a_save
from tests.storage.remote.servers import BUCKET, Website


@pytest.fixture
def website(tmp_path):
    site = Website(tmp_path)
    yield site
    site.close()


def test_every_command_reads_a_url(run, refusal, store, website):
    run("convert", store, "a.zarr")
    url = f"{website.url}/a.zarr"
    remote, local = (json.loads(run("info", path, "--json").out) for path in (url, "a.zarr"))
    assert remote["splits"] == local["splits"]
    assert 27 * 12 < remote["bytes"] < local["bytes"]
    assert run("show", url).out == run("show", store).out
    assert run("verify", url).out == f"{url}: every checksum holds.\n"
    run("convert", url, "b.records")
    assert_same_store("b.records", store)
    assert "no zarr store" in refusal("info", f"{website.url}/b.zarr")
    assert "can only be read" in refusal("convert", store, url)


@pytest.mark.xdist_group("s3")
def test_a_bucket_is_written_and_read_with_settings_from_a_file(run, store, s3_server):
    Path("s3.json").write_text(json.dumps(s3_server.options))
    url, stopped = f"s3://{BUCKET}/a.zarr", f"s3://{BUCKET}/b.zarr"
    run("convert", store, url, "--destination-options", "s3.json")
    run("convert", url, "back.h5", "--storage-options", "s3.json")
    assert_same_store("back.h5", store)
    interrupt_a_save(stopped, storage_options=s3_server.options)
    assert "3 of 5 batches" in run("info", stopped, "--storage-options", "s3.json").out


def test_settings_that_cannot_be_used_are_not_repeated(refusal, store):
    Path("bad.json").write_text('{"key": "secret"')
    Path("good.json").write_text('{"key": "secret"}')
    for given, status in [("bad.json", 2), ('{"key": "secret"}', 2), ("good.json", 1)]:
        assert "secret" not in refusal("info", store, "--storage-options", given, status=status)
