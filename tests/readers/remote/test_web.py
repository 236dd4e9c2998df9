"""Input files on a web server, whose requests can be counted, held up and cut."""

import gzip
import json
import multiprocessing
import pickle
import threading
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import fuel_stream as fs
from fuel_stream.exceptions import StaleStoreError, StoreError
from tests.readers.remote.inputs import lines, parquet
from tests.storage.remote.conftest import website  # noqa: F401
from tests.storage.remote.servers import KEY, SECRET, retries

MB = 2**20


@pytest.fixture
def site(website):  # noqa: F811
    return website


def put(site, name, data):
    (site.folder / name).write_bytes(data)
    return f"{site.url}/{name}"


def large(site, first=0):
    """Give the URL of 2,000 lines, which fill 20 MB."""
    return put(site, "large.jsonl", lines(range(first, first + 2000), padding=10_000))


def numbers(dataset):
    return [row["n"] for row in dataset.dicts()]


def gets(site):
    return [path for method, path in site.requests if method == "GET"]


def test_braces_and_lists_name_files_and_nothing_else_does(site):
    for n in range(3):
        put(site, f"part {n}.jsonl.gz", gzip.compress(lines([n])))
    local = site.folder / "part 0.jsonl.gz"
    assert numbers(fs.JSONLinesDataset(f"{site.url}/part%20{{0..2}}.jsonl.gz")) == [0, 1, 2]
    assert numbers(fs.JSONLinesDataset([f"{site.url}/part 2.jsonl.gz", local])) == [2, 0]
    with pytest.raises(FileNotFoundError, match="part 3"):
        fs.JSONLinesDataset(f"{site.url}/part {{0..3}}.jsonl.gz")
    for kind, name in [(fs.TarDataset, "*.tar"), (fs.FileDataset, ""), (fs.ImageFolder, "a")]:
        with pytest.raises(ValueError, match="cannot list"):
            kind(f"{site.url}/{name}")


@pytest.mark.parametrize("rest", ["user:hunter2@127.0.0.1:1/a", "127.0.0.1:1/a?token=hunter2"])
def test_a_url_that_may_hold_a_secret_is_refused_without_being_shown(rest):
    with pytest.raises(ValueError, match="storage_options") as caught:
        fs.FileDataset(f"http://{rest}")
    assert "hunter2" not in str(caught.value)


def test_settings_go_to_one_server_only(site):
    url, options = put(site, "a", b"a"), {"client_options": {"default_headers": {"Key": "1234"}}}
    with pytest.raises(ValueError, match="sent to both"):
        fs.FileDataset([url, "http://127.0.0.1:1/b"], storage_options=options)
    assert not site.requests
    with pytest.raises(ValueError, match="all the paths are local"):
        fs.FileDataset(site.folder, storage_options=options)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_save_refuses_a_url_that_it_could_not_watch(site, tmp_path, workers):
    url, rows = put(site, "a", b"old"), fs.IndexableDataset({"n": np.arange(3)})
    inside = rows.map(lambda row: {"data": fs.FileDataset(url)[0][1]})
    assert inside.head(1)[0]["data"] == b"old"
    with pytest.raises(ValueError, match="outside the function"):
        inside.pipe(fs.SkipErrors).save(tmp_path / "inside.h5", workers=workers)

    def save():
        files = fs.FileDataset(url)
        return rows.map(lambda row: {"data": files[0][1]}).save(tmp_path / "a.h5", workers=workers)

    assert save()["data"][0] == b"old"
    put(site, "a", b"newer")
    with pytest.raises(StaleStoreError):
        save()


def test_a_cut_connection_goes_on_from_its_byte(site):
    dataset = fs.JSONLinesDataset(large(site), storage_options={"retry_config": retries(5)})
    site.sent, site.cuts = [], 3
    assert numbers(dataset) == list(range(2000))
    assert (site.cuts, sum(site.sent)) == (0, (site.folder / "large.jsonl").stat().st_size)


@pytest.mark.parametrize("gives_tags", [True, False])
def test_a_file_that_is_replaced_while_it_is_read_raises(site, gives_tags):
    site.gives_tags = gives_tags
    epoch = fs.JSONLinesDataset(large(site)).stream().pipe(fs.SkipErrors).get_epoch_iterator()
    next(epoch)
    large(site, first=5000)
    with pytest.raises(StoreError, match="replaced"):
        list(epoch)


@pytest.mark.parametrize("kind", [fs.JSONLinesDataset, fs.FileDataset])
def test_an_outage_is_never_skipped_and_the_save_goes_on_after_it(site, kind):
    def save():
        return dataset.stream().pipe(fs.SkipErrors).save(site.folder / "saved.zarr")

    urls = [put(site, f"{n}.jsonl", lines([n])) for n in range(5)]
    dataset = kind(urls, storage_options={"retry_config": retries(1)})
    site.intercept = lambda request: request.kind == "GET" and "3.js" in request.path and 503
    with pytest.raises(StoreError, match="503"):
        save()
    site.intercept = lambda request: None
    assert (len(saved := save()), list(saved.failures)) == (5, [])


def test_a_checkpoint_seeks_and_is_refused_for_another_upload(site):
    url = large(site)
    epoch = fs.JSONLinesDataset(url).stream().get_epoch_iterator()
    for _ in range(1900):
        next(epoch)
    state, pickled = json.loads(json.dumps(epoch.state_dict())), pickle.dumps(epoch)
    assert len(pickled) < MB
    assert next(pickle.loads(pickled))[0] == 1900
    restored, site.sent = fs.JSONLinesDataset(url).stream().get_epoch_iterator(), []
    restored.load_state_dict(state)
    assert [row[0] for row in restored] == list(range(1900, 2000))
    assert sum(site.sent) < 10 * MB
    large(site)
    with pytest.raises(ValueError, match="data"):
        fs.JSONLinesDataset(url).stream().get_epoch_iterator().load_state_dict(state)


def test_unchanged_files_are_not_downloaded_again(site):
    def save():
        dataset = fs.JSONLinesDataset(f"{site.url}/{{0..9}}.jsonl", "n")
        return dataset.save(site.folder / "saved.zarr", if_exists="update")

    for n in range(10):
        put(site, f"{n}.jsonl", lines([n]))
    save()
    site.requests.clear()
    assert len(save()) == 10
    assert set(gets(site)) == {"/0.jsonl"}


def test_a_file_with_no_etag_is_never_taken_to_be_unchanged(site):
    site.gives_tags, path = False, site.folder / "saved.zarr"
    url = put(site, "0.jsonl", lines([1]))
    fs.JSONLinesDataset(url).save(path)
    put(site, "0.jsonl", lines([2]))
    with pytest.raises(StaleStoreError):
        fs.JSONLinesDataset(url).save(path)
    assert numbers(fs.JSONLinesDataset(url).save(path, if_exists="update")) == [2]


def test_a_stray_file_with_none_of_the_sources_raises(site):
    urls = [put(site, "0.jsonl", lines([0])), put(site, "info.json", b'{"version": 1}')]
    with pytest.raises(ValueError, match=r"info\.json has none of the sources"):
        fs.JSONLinesDataset(urls, "text").stream().pipe(fs.SkipErrors).save(site.folder / "a.h5")


def test_parquet_downloads_only_the_chosen_columns(site):
    noise = np.random.default_rng(0).random((2, 500_000))
    columns = {"a": noise[0], "n": np.arange(500_000) % 7, "b": noise[1]}
    url = put(site, "table.parquet", parquet(columns, row_group_size=100_000))
    assert np.array_equal(fs.ParquetDataset(url, "n")["n"], columns["n"])
    assert sum(site.sent) < MB


@pytest.mark.parametrize("order", ["lines", "in order", "shuffled", "batches", "workers"])
def test_small_files_are_fetched_side_by_side_and_once_each(site, order):
    def wait_for_others(request):
        nonlocal waiting
        if len(site.requests) > 100 and not crowded.is_set():
            with lock:
                if (waiting := waiting + 1) >= 8:
                    crowded.set()
            crowded.wait(0.2)
            with lock:
                waiting -= 1

    urls = [put(site, f"{n}.jsonl", lines([n])) for n in range(300)]
    dataset = (fs.JSONLinesDataset if order == "lines" else fs.FileDataset)(urls)
    stream = dataset.stream(10 if order == "batches" else None, shuffle=order == "shuffled")
    if order == "workers":
        stream = stream.pipe(fs.Parallel, workers=2)
    waiting, lock, crowded = 0, threading.Lock(), threading.Event()
    site.requests, site.intercept = [], wait_for_others
    found = [value for item in stream.get_epoch_iterator() for value in np.ravel(item[0])]
    stream.close()
    expected = list(range(300)) if order == "lines" else list(dataset["path"])
    assert (sorted(found) == sorted(expected)) if order == "shuffled" else (found == expected)
    assert crowded.is_set()
    assert order == "workers" or len(gets(site)) == 300


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_split_does_not_download_the_other_splits(site, batch_size):
    dataset = fs.FileDataset([put(site, f"{n}.bin", b"x") for n in range(600)])
    small = dataset.split({"a": 0.1, "b": 0.9})["a"]
    list(small.stream(batch_size).dicts())
    assert len(gets(site)) < 3 * len(small)


@pytest.mark.parametrize("status", [403, 405])
def test_a_server_that_refuses_head_is_read(site, status):
    site.intercept = lambda request: request.command == "HEAD" and status
    assert numbers(fs.JSONLinesDataset(put(site, "0.jsonl", lines([1])))) == [1]


def test_a_server_without_ranges_gives_small_files_and_an_error_for_large(site):
    site.takes_ranges = False
    assert numbers(fs.JSONLinesDataset(put(site, "small.jsonl", lines([1])))) == [1]
    with pytest.raises(StoreError, match=r"(?i)range"):
        fs.JSONLinesDataset(large(site))


def test_the_markers_of_folders_in_a_bucket_are_not_files(site):
    # Our S3 server keeps no such markers, so this is the listing that Amazon's would give.
    sizes = {"data/": 0, "data/a/": 0, "data/a/1.bin": 1, "data/a/empty/": 0, "data/b/": 0}

    def listing(request):
        query = parse_qs(urlsplit(request.path).query)
        prefix, xml = query["prefix"][0], ""
        for name in (name for name in sizes if name.startswith(prefix)):
            if "delimiter" in query and "/" in (rest := name[len(prefix) :]):
                folder = prefix + rest.split("/")[0]
                xml += f"<CommonPrefixes><Prefix>{folder}/</Prefix></CommonPrefixes>"
            else:
                xml += f"<Contents><Key>{name}</Key><Size>{sizes[name]}</Size><ETag>1</ETag>"
                xml += "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        put(site, "bucket", f"<ListBucketResult>{xml}</ListBucketResult>".encode())

    site.intercept = lambda request: "?" in request.path and listing(request)
    options = {"endpoint": site.url, "access_key_id": KEY, "secret_access_key": SECRET}
    dataset = fs.FileDataset("s3://bucket/data/", storage_options=options)
    assert list(dataset["path"]) == ["a/1.bin"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_on(site):
    epoch = fs.JSONLinesDataset(large(site)).stream().get_epoch_iterator()
    next(epoch)
    context = multiprocessing.get_context("fork")
    count = context.Value("q")
    process = context.Process(target=lambda: setattr(count, "value", len(list(epoch))), daemon=True)
    process.start()
    process.join(120)
    process.kill()
    assert count.value == 1999
