"""Reading from a web server, which shows every request and can fail on demand."""

import pickle
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.fingerprint import describe
from fuel_stream.storage.remote import files
from tests.storage.remote.servers import retries
from tests.stores import assert_same, examples

ROWS = np.arange(400 * 16, dtype=np.float32).reshape(400, 16)


def publish(website, rows=ROWS, **options):
    path = website.folder / "a.zarr"
    preprocess_dataset(IndexableDataset({"x": rows}), path, if_exists="overwrite", **options)
    return f"{website.url}/a.zarr"


def data_requests(website):
    return [path for _, path in website.requests if "/x/c/" in path]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_any_request_reads_as_it_does_from_disk(website, small_blocks, compression):
    saved = PreprocessedDataset(publish(website, compression=compression) + "/")
    for request in (7, slice(3, 90), [399, 5, 1, 5, 200], slice(0, 0), slice(None)):
        assert_same(saved[request], (ROWS[request],))
    assert_same(pickle.loads(pickle.dumps(saved))[9], (ROWS[9],))
    saved.verify()


def test_names_that_a_url_must_escape_are_read(website):
    data = {"50% é #1+[a]": ROWS, "text": [str(row) for row in range(400)]}
    preprocess_dataset(IndexableDataset(data), website.folder / "a b.zarr")
    saved = PreprocessedDataset(f"{website.url}/a b.zarr")
    assert_same(saved[12], (ROWS[12], "12"))
    saved.verify()


def test_neighbouring_blocks_share_a_request_and_distant_ones_do_not(website):
    rows = np.arange(64 << 15, dtype=np.int32).reshape(64, -1)
    saved = PreprocessedDataset(publish(website, rows))
    assert_same(saved[[3, 0, 1, 40, 41]], (rows[[3, 0, 1, 40, 41]],))
    assert len(data_requests(website)) == 2


def test_a_reader_that_goes_straight_on_needs_few_requests(website):
    rows = np.arange(64 << 15, dtype=np.int32).reshape(64, -1)
    saved = PreprocessedDataset(publish(website, rows))
    assert_same(np.stack([row for (row,) in saved.stream()]), rows)
    assert len(data_requests(website)) <= 8


def test_ranges_of_any_size_hold_their_spans(website, small_blocks, monkeypatch):
    for name, size in [("_GAP_BYTES", 10), ("_REQUEST_BYTES", 600)]:
        monkeypatch.setattr(files, name, size)
    saved = PreprocessedDataset(publish(website, ROWS[:100]))
    for batch_size in (4, 12, 100):
        assert_same(np.concatenate([x for (x,) in saved.stream(batch_size)]), ROWS[:100])


def test_shards_are_fetched_side_by_side(website, small_blocks):
    saved, together = PreprocessedDataset(publish(website)), threading.Barrier(4)

    def wait_for_the_others(request):
        if "/x/c/" in request.path:
            together.wait(20)

    website.intercept = wait_for_the_others
    assert_same(saved[[0, 100, 200, 300]], (ROWS[::100],))
    assert not together.broken


def test_a_server_that_stumbles_is_asked_again(website):
    saved, failures = PreprocessedDataset(publish(website)), [503, 500]
    website.intercept = lambda _: failures and failures.pop()
    assert_same(saved[5], (ROWS[5],))
    assert not failures


def test_an_outage_is_not_called_damage_and_the_dataset_outlives_it(website):
    saved = PreprocessedDataset(publish(website), storage_options={"retry_config": retries(1)})
    website.intercept = lambda _: 503
    with pytest.raises(StoreError, match=r"a\.zarr failed.*503") as caught:
        saved[5]
    assert not isinstance(caught.value, CorruptStoreError)
    website.intercept = lambda _: None
    assert_same(saved[5], (ROWS[5],))


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda path: path.write_bytes(b"\1" + path.read_bytes()[1:]), "fails its checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "is cut short"),
        (lambda path: path.write_bytes(b""), "is cut short"),
        (Path.unlink, "is missing"),
    ],
)
def test_damage_is_named_by_source_and_rows(website, small_blocks, spoil, problem):
    saved = PreprocessedDataset(publish(website, ROWS[:64]))
    spoil(website.folder / "a.zarr/x/c/2/0")
    with pytest.raises(CorruptStoreError, match=rf"'x', rows 32 to 35 .*{problem} in http.*x/c/2"):
        saved[[0, 33, 60]]
    assert_same(saved[60], (ROWS[60],))
    with pytest.raises(CorruptStoreError, match="rows 32 to"):
        saved.verify()


@pytest.mark.parametrize("gives_tags", [True, False])
@pytest.mark.parametrize("row", [15, 60], ids=["shard read before", "shard not read before"])
def test_a_replaced_store_is_noticed_even_without_checksums(website, small_blocks, gives_tags, row):
    website.gives_tags = gives_tags
    saved = PreprocessedDataset(publish(website, ROWS[:64]), verify=False)
    assert_same(saved[0], (ROWS[0],))
    publish(website, -ROWS[:64])
    with pytest.raises(StoreError, match="replaced or removed"):
        saved[row]


def test_a_missing_store_is_told_from_one_that_has_lost_its_manifest(website):
    url = publish(website)
    with pytest.raises(FileNotFoundError, match=r"b\.zarr"):
        PreprocessedDataset(f"{website.url}/b.zarr")
    (website.folder / "a.zarr/_fuel_stream/manifest/c/0").unlink()
    with pytest.raises(CorruptStoreError, match="manifest/c/0 is damaged: it is missing"):
        PreprocessedDataset(url)


@pytest.mark.parametrize("status", [403, 405, 501])
def test_a_server_that_refuses_head_requests_is_read_and_verified(website, status):
    website.intercept = lambda request: request.command == "HEAD" and status
    saved = PreprocessedDataset(publish(website))
    assert_same(saved[5], (ROWS[5],))
    saved.verify()
    (website.folder / "a.zarr/zarr.json").write_bytes(b"")
    with pytest.raises(CorruptStoreError, match=r"zarr\.json has changed"):
        saved.verify()


def test_a_server_without_byte_ranges_is_refused(website):
    url, website.takes_ranges = publish(website), False
    with pytest.raises(StoreError, match="Range request not supported"):
        PreprocessedDataset(url)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_other_clouds_get_their_settings_and_are_read_by_ranges(website, scheme):
    preprocess_dataset(IndexableDataset({"x": ROWS}), website.folder / "box" / "a.zarr")
    options = {
        "gs": {"base_url": website.url, "bearer_token": "test-token"},
        "az": {"endpoint": website.url, "account_name": "test", "account_key": "dGVzdC1rZXk="},
    }[scheme]
    website.intercept = lambda request: None if "Authorization" in request.headers else 403
    assert_same(
        PreprocessedDataset(f"{scheme}://box/a.zarr", storage_options=options)[3], (ROWS[3],)
    )


def test_a_secret_that_the_server_repeats_is_kept_out_of_the_error(website):
    secret = "Bearer " + "hush" * 3
    options = {"client_options": {"default_headers": {"Authorization": secret}}}
    saved = PreprocessedDataset(publish(website), storage_options=options)
    assert "hush" not in repr(saved) + repr(describe(saved))
    website.intercept = lambda _: 400
    with pytest.raises(StoreError, match=r"(?i)authorization: \*\*\*") as caught:
        saved[0]
    assert "hush" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


FORKING = """
import multiprocessing, signal, sys
from fuel_stream import PreprocessedDataset

saved = PreprocessedDataset(sys.argv[1])
saved[0]

def read(row):
    signal.alarm(60)
    try:
        return float(saved[row][0][0])
    except Exception as error:
        return type(error).__name__

with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(read, [100, 200, 300, 33], 1).get(60), read(399))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_children_read_a_store_that_their_parent_has_read(website, small_blocks):
    url = publish(website)
    (website.folder / "a.zarr/x/c/2/0").unlink()
    # This waits for the end of the output, so for every process that the children have started.
    result = subprocess.run(
        [sys.executable, "-c", FORKING, url],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
    )
    assert result.stdout == "[1600.0, 3200.0, 4800.0, 'CorruptStoreError'] 6384.0\n", result.stderr


def test_a_web_server_is_not_saved_to(website):
    with pytest.raises(ValueError, match="can only be read"):
        preprocess_dataset(examples([1]), f"{website.url}/a.zarr")
    assert not website.requests


@pytest.fixture
def s3_options(website):
    """Settings for a bucket that must never be asked anything."""
    yield {"endpoint": website.url, "access_key_id": "test", "secret_access_key": "test-secret"}
    assert not website.requests


@pytest.mark.parametrize(
    ("name", "format"), [("a.h5", None), ("a.records", None), ("a", None), ("a.zarr", "hdf5")]
)
def test_saving_another_format_to_a_url_points_to_zarr(s3_options, name, format):
    with pytest.raises(ValueError, match=r"only zarr stores.*ends in \.zarr"):
        preprocess_dataset(
            examples([1]), f"s3://box/{name}", format=format, storage_options=s3_options
        )


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("s3://box/a.hdf5", "only zarr stores"),
        ("s3://", "Expected a URL such as"),
        ("s3://box//a.zarr", "Expected a URL such as"),
        ("s3://me:hush@box/a.zarr", "in storage_options"),
        ("s3://box/a.zarr?signature=hush", "in storage_options"),
        ("tape://me:hush@box/a.zarr", "not with tape://"),
        (Path("s3://box/a.zarr"), "Give a URL as a string"),
    ],
)
def test_a_url_that_cannot_hold_a_store_is_refused_unquoted(s3_options, url, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        PreprocessedDataset(url, storage_options=s3_options)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "problem"),
    [("secrit_key", "'secrit_key' is not valid"), ("unsigned_payload", "boolean")],
)
def test_a_bad_setting_is_named_without_its_value(s3_options, setting, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        PreprocessedDataset("s3://box/a.zarr", storage_options={**s3_options, setting: "hush"})
    assert "hush" not in str(caught.value)


def test_without_obstore_the_extra_is_named(website, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ImportError, match=r"\[cloud\]"):
        PreprocessedDataset(f"{website.url}/a.zarr")
