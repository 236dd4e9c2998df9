"""Input files in a bucket, against SeaweedFS and Azurite."""

import gzip
import logging
import pickle
import uuid

import numpy as np
import pytest

import fuel_stream as fs
from fuel_stream.exceptions import StaleStoreError, StoreError
from tests.parallel.pipelines import local_cluster
from tests.readers.remote.inputs import lines, parquet, rows, tar
from tests.storage.remote.servers import BUCKET, SECRET

pytestmark = pytest.mark.xdist_group("s3")


class Place:
    """A prefix of a test's own, and a folder that is given the same files."""

    def __init__(self, scheme, server, folder):
        prefix = f"{uuid.uuid4().hex}/my data"
        self.url, self.folder = f"{scheme}://{BUCKET}/{prefix}", folder / "my data"
        self.client, self.options = server.client(prefix), dict(server.options)

    def put(self, files):
        for name, data in files.items():
            self.client.put(name, data)
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)

    def open(self, kind, name="", *args, **kwargs):
        return kind(f"{self.url}/{name}", *args, storage_options=self.options, **kwargs)


@pytest.fixture(params=["s3", "az"])
def place(request, quick_path):
    server = request.getfixturevalue({"s3": "s3_server", "az": "azure_server"}[request.param])
    return Place(request.param, server, quick_path)


def double(row):
    return {"twice": 2 * row["n"]}


def size_of(row):
    return {"size": len(row["data"])}


@pytest.mark.parametrize(
    "name",
    [
        *("", "a", "a/", "*.txt", "*", "**/*.txt", "*/*.txt", "*/", "a/b/3.txt", "run[1]/*"),
        *("{0..1}.txt", "*.{txt,bin}", "{a,c}/*.txt", "?.txt", "100% é#.bin", "a/**"),
    ],
)
def test_names_find_what_they_find_on_a_disk(place, name):
    names = ["0.txt", "1.txt", "100% é#.bin", "a/2.txt", "a/b/3.txt", "a-b/4.txt", "c/5.txt"]
    names += ["run[1]/6.txt", "run1/7.txt", ".hidden/8.txt", "a/_temporary/9.txt", "_SUCCESS"]
    names += ["a/old.zarr/_fuel_stream/manifest", "a/old.zarr/zarr.json"]
    place.put({each: each.encode() for each in names} | {"a/empty": b""})
    assert rows(place.open(fs.FileDataset, name)) == rows(fs.FileDataset(f"{place.folder}/{name}"))


def test_every_file_dataset_gives_the_rows_and_splits_that_it_gives_from_a_disk(place):
    for n in range(3):
        numbers = range(10 * n, 10 * n + 10)
        place.put(
            {
                f"json/{n}.jsonl.gz": gzip.compress(lines(numbers)),
                f"tar/{n}.tar": tar(numbers),
                f"text/{n}.txt": b"a b\nb\n" * (n + 1),
                f"table/year={n}/0.parquet": parquet({"n": list(numbers)}, row_group_size=4),
                f"pictures/train/class {n}/1.jpg": bytes([n]),
                f"pictures/val/class {n or 2}/{n}.jpg": bytes([n]),
            }
        )
    for kind, name, *args in [
        (fs.JSONLinesDataset, "json"),
        (fs.TarDataset, "tar"),
        (fs.TextFile, "text", {"a": 0, "b": 1}, None, None, None),
        (fs.ParquetDataset, "table"),
        (fs.ImageFolder, "pictures/val"),
    ]:
        remote, local = place.open(kind, name, *args), kind(place.folder / name, *args)
        assert rows(remote) == rows(local)
        stores = [
            d.save(place.folder / f"{n}.records", if_exists="overwrite")
            for n, d in enumerate((remote, local))
        ]
        first, second = (rows(each.split({"a": 0.5, "b": 0.5})["a"]) for each in stores)
        assert repr(first) == repr(second)


def test_an_update_computes_only_the_objects_that_are_new_or_replaced(place):
    def save(dataset=None, **options):
        dataset = dataset or place.open(fs.JSONLinesDataset, "*.jsonl")
        return dataset.map(double).save(place.folder / "saved.zarr", **options)

    place.put({f"{n}.jsonl": lines([n, n + 10]) for n in range(4)})
    first = save(old := place.open(fs.JSONLinesDataset, "*.jsonl"))
    assert len(save()) == len(first) == 8
    place.put({"1.jsonl": lines([7, 17])})
    with pytest.raises(StaleStoreError):
        save()
    # A dataset that was made before the change sees it too.
    assert save(old, if_exists="update").last_update.computed == 1
    place.put({"4.jsonl": lines([4])})
    place.client.delete("0.jsonl")
    saved = save(if_exists="update")
    assert (saved.last_update.kept, saved.last_update.computed) == (3, 1)
    assert saved["twice"].tolist() == [14, 34, 4, 24, 6, 26, 8]


def test_a_table_names_objects_and_is_updated_by_row(place):
    def save():
        table = fs.IndexableDataset({"path": [f"{n}.bin" for n in range(40)]})
        files = {"data": "path", "mask": lambda row: f"{place.url}/masks/{row['path']}"}
        view = table.with_files(
            files, root=place.url, optional="mask", storage_options=place.options
        )
        stream = view.map(size_of).pipe(fs.SkipErrors)
        return stream.save(place.folder / "saved.zarr", if_exists="update")

    place.put({f"{n}.bin": bytes(n) for n in range(39)} | {"masks/1.bin": b"mask"})
    saved = save()
    assert saved["size"].tolist() == list(range(39))
    assert list(saved["mask"][:3]) == [None, b"mask", None]
    assert saved.failures[0].where.startswith(f"{place.url}/39.bin")
    place.put({"5.bin": bytes(50), "39.bin": bytes(39), "masks/2.bin": b"new"})
    saved = save()
    assert saved.last_update.computed == 3
    assert (saved["size"][5], saved["mask"][2], len(saved)) == (50, b"new", 40)


def test_files_beside_a_folders_own_use_its_settings(place):
    place.put({"1.jpg": b"picture", "1.png": b"mask"})
    view = place.open(fs.FileDataset, "*.jpg").with_files(
        {"mask": lambda row: row["path"][0] + ".png"}
    )
    assert rows(view) == [("1.jpg", b"picture", b"mask")]


def test_a_path_may_lead_up_from_its_root(place):
    place.put({"images/1.jpg": b"picture", "masks/1.png": b"mask"})
    view = place.open(fs.FileDataset, "images").with_files({"mask": lambda _: "../masks/1.png"})
    assert rows(view) == [("1.jpg", b"picture", b"mask")]


def test_workers_read_a_bucket_and_write_one_and_no_key_is_kept(place, caplog):
    caplog.set_level(logging.DEBUG, "fuel_stream")
    place.put({f"{n}.jsonl": lines(range(100 * n, 100 * n + 100)) for n in range(6)})
    stream = place.open(fs.JSONLinesDataset).map(double)
    options = {"storage_options": place.options, "partitioned": True, "partition_bytes": 5000}
    saved = stream.save(f"{place.url}/out.zarr", workers=2, **options)
    assert saved["twice"].tolist() == list(range(0, 1200, 2))
    # The store lies among its inputs.
    again = place.open(fs.JSONLinesDataset).map(double)
    again = again.save(f"{place.url}/out.zarr", if_exists="update", **options)
    assert (len(again), again.last_update.computed) == (600, 0)

    epoch = place.open(fs.JSONLinesDataset).stream().get_epoch_iterator()
    next(epoch)
    names = [meta["path"] for page in place.client.list("out.zarr") for meta in page]
    kept = [bytes(place.client.get(name).bytes()) for name in names]
    kept += [pickle.dumps(epoch), repr(epoch.state_dict()).encode(), caplog.text.encode()]
    secret = place.options.get("account_key", SECRET).encode()
    assert not any(secret in data for data in kept)


@pytest.mark.slow
def test_a_cluster_fetches_its_own_inputs(place):
    place.put({f"{n:02}.bin": bytes(n) for n in range(50)})
    with local_cluster(place.folder.parent) as client:
        stream = place.open(fs.FileDataset).map(size_of, drop="data")
        saved = stream.save(place.folder.parent / "saved.h5", executor=client)
    assert saved["size"].tolist() == list(range(50))


@pytest.mark.slow
def test_a_listing_of_several_pages_is_whole(s3_server, quick_path):
    place = Place("s3", s3_server, quick_path)
    place.put({f"{n % 2}/{n:04}.bin": b"x" for n in range(2100)})
    dataset = place.open(fs.FileDataset)
    assert list(dataset["path"]) == list(fs.FileDataset(place.folder)["path"])
    assert len(dataset.save(quick_path / "saved.zarr")) == 2100


def test_an_object_that_is_replaced_raises_and_is_not_skipped(place):
    place.put({"0.bin": b"old", "1.bin": b"old", "2.bin": b"old"})
    stream = place.open(fs.FileDataset).stream().pipe(fs.SkipErrors)
    place.put({"1.bin": b"new"})
    with pytest.raises(StoreError, match=r"1\.bin has been replaced"):
        list(stream.get_epoch_iterator())


def test_the_urls_of_pictures_can_be_saved_as_text(place):
    place.put({"cat/1.jpg": b"picture"})
    paths = fs.IndexableDataset({"url": place.open(fs.ImageFolder).paths})
    assert rows(paths.save(place.folder / "saved.zarr")) == [(f"{place.url}/cat/1.jpg",)]


def test_a_delta_table_is_refused(place):
    place.put({"_delta_log/0.json": b"{}", "a=1/0.parquet": parquet({"n": np.arange(3)})})
    with pytest.raises(ValueError, match="is a Delta table"):
        place.open(fs.ParquetDataset, "a=1")


@pytest.mark.parametrize("name", ["*.jsonl", "0.jsonl", "other/", "{0..1}.txt"])
def test_a_name_that_matches_nothing_is_an_error(place, name):
    place.put({"0.txt": b"text"})
    with pytest.raises(FileNotFoundError, match=f"Found no.*{place.url}"):
        place.open(fs.FileDataset, name)


def test_a_missing_bucket_is_named(place):
    place.url = place.url.replace(BUCKET, "absent")
    for name in ("*.jsonl", "0.jsonl"):
        with pytest.raises(StoreError, match=r"(?s)absent.*does not exist"):
            place.open(fs.JSONLinesDataset, name)
    table = fs.IndexableDataset({"path": [f"{place.url}/0.bin"]})
    with pytest.raises(StoreError, match="no bucket"):
        table.with_files({"data": "path"}, optional="data", storage_options=place.options)[0]


def test_a_refusal_is_explained_without_the_key(place):
    place.put({"0.jsonl": lines([0])})
    wrong = "d3Jvbmcta2V5"
    place.options["account_key" if "account_key" in place.options else "secret_access_key"] = wrong
    with pytest.raises(StoreError, match=r"(?s)403.*storage_options") as caught:
        place.open(fs.JSONLinesDataset, "*.jsonl")
    assert wrong not in str(caught.value)
