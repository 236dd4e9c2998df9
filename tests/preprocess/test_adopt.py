"""``if_exists="adopt"``. tests/release adopts the stores of earlier releases."""

import contextlib
import functools
import itertools
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.datasets import (
    ConcatenatedDataset,
    FileDataset,
    IndexableDataset,
    JSONLinesDataset,
    ParquetDataset,
)
from fuel_stream.exceptions import CorruptStoreError, StaleStoreError
from fuel_stream.storage import disk
from fuel_stream.storage.remote.client import ServiceError
from fuel_stream.transformers import (
    Filter,
    FilterSources,
    Mapping,
    Rename,
    Shuffle,
    SourcewiseMapping,
    Take,
)
from tests.preprocess.faults import Work, contents, die, exit_code, fork, raising, staging_of
from tests.release.recording import stamps
from tests.storage.remote.test_interruptions import URL, service  # noqa: F401
from tests.stores import every_format

ROWS = range(40)


@pytest.fixture(autouse=True)
def _in_own_folder(quick_path, monkeypatch):
    monkeypatch.chdir(quick_path)


def adopt(stream, path, **options):
    return preprocess_dataset(stream, path, if_exists="adopt", **options)


def edited(stream):
    """Give another pipeline with the same items."""
    return Mapping(stream, lambda item: item)


def numbers(count=40, size=None, **options):
    return IndexableDataset({"x": np.arange(count)}, **options).stream(size)


def write_files(count, suffix, folder="data"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Path(folder, f"{number:02}{suffix}").write_text(f'{{"x": {number}}}\n')


def from_files(folder="data", count=40):
    return SourcewiseMapping(numbers(count), lambda x: Path(folder, f"{x:02}.txt").read_text())


@every_format
def test_a_harmless_edit_is_adopted_without_computing_the_rest(work, path):
    options = {"attrs": {"mean": 0.5}, "block_bytes": 1024}
    preprocess_dataset({"train": work.stream(ROWS), "test": work.stream([77])}, path, **options)
    before, _ = contents(path), work.made.clear()
    splits = {"train": edited(work.stream(ROWS)), "test": work.stream([77])}
    with pytest.raises(StaleStoreError, match="if_exists='adopt'"):
        preprocess_dataset(splits, path, **options)
    assert adopt(splits, path, **options)["test"].attrs == {"mean": 0.5}
    assert work.made == [*range(8), 77]
    assert contents(path) == before
    assert not staging_of(path).exists()
    files = stamps(path.parent)
    preprocess_dataset(splits, path, **options)
    adopt(splits, path, **options)
    assert (len(work.made), stamps(path.parent)) == (9, files)
    with pytest.raises(StaleStoreError):
        preprocess_dataset({"train": work.stream(ROWS), "test": work.stream([77])}, path, **options)


def test_with_no_store_it_saves_and_resumes(work):
    work.trouble[30] = raising(ConnectionError())
    with pytest.raises(ConnectionError):
        adopt(work.stream(ROWS), "a.h5")
    with pytest.raises(StaleStoreError, match="unfinished"):
        adopt(edited(work.stream(ROWS)), "a.h5")
    work.made.clear()
    assert len(adopt(work.stream(ROWS), "a.h5")) == 40
    assert min(work.made) > 20


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (lambda: SourcewiseMapping(numbers(), lambda x: x + (x == 5)), {}, "item 5 has other val"),
        (lambda: SourcewiseMapping(numbers(), np.int32), {}, "item 0 has another dtype"),
        (lambda: Filter(numbers(), lambda item: item[0] < 3), {}, "item 3 is only in the store"),
        (lambda: numbers(41), {}, "number of examples changed from 40 to 41"),
        (lambda: numbers(size=1), {}, "from examples of .* to batches of"),
        (lambda: Rename(numbers(), {"x": "y"}), {}, r"to examples of \('y',\)"),
        (lambda: IndexableDataset({"x": np.arange(40.0)}), {}, "source 'x' changed from .*int64"),
        (lambda: {"test": numbers()}, {}, "list of splits changed"),
        (numbers, {"compression": "lz4"}, "compression changed"),
        (numbers, {"block_bytes": 2048}, "block_bytes was added"),
        (numbers, {"attrs": {"a": 1}}, "attrs changed"),
    ],
)
def test_a_difference_is_refused_and_changes_nothing(quick_path, stream, options, message):
    preprocess_dataset(numbers(), "a.zarr")
    before = stamps(quick_path)
    with pytest.raises(StaleStoreError, match=message):
        adopt(stream(), "a.zarr", **options)
    assert stamps(quick_path) == before


def test_a_stream_that_goes_on_beyond_a_short_store_is_refused():
    preprocess_dataset(numbers(3), "a.h5")
    with pytest.raises(StaleStoreError, match="item 3 is only in the stream"):
        adopt(Filter(numbers(), lambda item: True), "a.h5")


def test_categories_are_kept_and_compared():
    def named(*names):
        return numbers(2, spec={"x": SourceSpec("int64", (), categories=names)})

    preprocess_dataset(named("cat", "dog"), "a.h5")
    with pytest.raises(StaleStoreError, match="names in 'x' changed"):
        adopt(named("dog", "cat"), "a.h5")
    assert list(adopt(Take(named("cat", "dog"), 9), "a.h5").categories["x"]) == ["cat", "dog"]


def test_an_appended_store_is_refused():
    preprocess_dataset(numbers(), "a.h5")
    preprocess_dataset(numbers(), "a.h5", if_exists="append", attrs={"run": 2})
    for if_exists in ("adopt", "reuse"):
        with pytest.raises(StaleStoreError, match="appended") as caught:
            preprocess_dataset(numbers(), "a.h5", if_exists=if_exists)
        assert "'adopt'" not in str(caught.value)


def test_a_damaged_store_is_neither_adopted_nor_rebuilt():
    preprocess_dataset(numbers(), "a.zarr")
    Path("a.zarr/x/c/0").write_bytes(bytes(Path("a.zarr/x/c/0").stat().st_size))
    with pytest.raises(CorruptStoreError):
        adopt(edited(numbers()), "a.zarr")


@pytest.mark.parametrize("count", [12, 20])
@pytest.mark.parametrize("fingerprint", [None, "v1"])
@pytest.mark.parametrize("add", [lambda stream: stream, lambda stream: Shuffle(stream, 2)])
def test_declared_files_are_compared_beyond_the_first_items(count, fingerprint, add):
    write_files(count, ".jsonl")
    preprocess_dataset(add(JSONLinesDataset("data").stream()), "a.h5")
    Path(f"data/{count - 1}.jsonl").write_text('{"x": -1}\n')
    stream = edited(add(JSONLinesDataset("data").stream()))
    with pytest.raises(StaleStoreError, match=rf"{count - 1}\.jsonl"):
        adopt(stream, "a.h5", fingerprint=fingerprint)
    with pytest.raises(StaleStoreError) as caught:
        preprocess_dataset(stream, "a.h5", fingerprint=fingerprint)
    assert "adopt" not in str(caught.value)
    write_files(count, ".jsonl")
    adopt(stream, "a.h5", fingerprint=fingerprint)
    preprocess_dataset(stream, "a.h5", fingerprint=fingerprint)


@pytest.mark.parametrize("count", [6, 10])
def test_the_same_files_may_be_declared_in_other_lists(count):
    write_files(count, ".txt", "a")
    write_files(count, ".txt", "b")
    preprocess_dataset(FileDataset(["a", "b"], sources=["data"]), "a.h5")
    joined = ConcatenatedDataset([FileDataset(folder, sources=["data"]) for folder in "ab"])
    Path("b/05.txt").write_text("other")
    with pytest.raises(StaleStoreError, match=r"b/05\.txt"):
        adopt(joined, "a.h5")
    write_files(count, ".txt", "b")
    assert len(adopt(joined, "a.h5")) == 2 * count


@pytest.mark.parametrize("columns", [(["x", "y", "z"], ["x"]), (["x"], ["x", "y", "z"])])
def test_a_table_may_be_read_with_other_columns(columns):
    def write(number, value):
        pq.write_table(pa.table({name: [value] for name in "xyz"}), f"{number:02}.parquet")

    def shuffled(sources):
        return FilterSources(ParquetDataset("*.parquet", sources).stream(shuffle=True), "x")

    for number in range(20):
        write(number, number)
    preprocess_dataset(shuffled(columns[0]), "a.h5")
    write(7, -1)
    with pytest.raises(StaleStoreError, match=r"07\.parquet"):
        adopt(shuffled(columns[1]), "a.h5")
    write(7, 7)
    assert len(adopt(shuffled(columns[1]), "a.h5")) == 20


def test_the_data_of_a_store_with_a_fingerprint_is_compared():
    write_files(12, ".jsonl")
    preprocess_dataset(JSONLinesDataset("data"), "a.h5", fingerprint="v1")
    write_files(13, ".jsonl")
    with pytest.raises(StaleStoreError, match=r"files under .* changed"):
        adopt(JSONLinesDataset("data"), "a.h5")


def test_the_next_update_keeps_the_rows():
    write_files(12, ".jsonl")
    preprocess_dataset(JSONLinesDataset("data"), "a.zarr")
    adopt(edited(JSONLinesDataset("data").stream()), "a.zarr")
    write_files(13, ".jsonl")
    stream = edited(JSONLinesDataset("data").stream())
    assert preprocess_dataset(stream, "a.zarr", if_exists="update").last_update == (12, 1, 0)


@pytest.mark.parametrize("fingerprint", [None, "v1"])
def test_files_that_only_later_items_read_are_inputs_of_the_adopted_store(caplog, fingerprint):
    write_files(40, ".txt")
    preprocess_dataset(from_files(), "a.h5", fingerprint=fingerprint)
    adopt(edited(from_files()), "a.h5")
    assert "Comparing all" not in caplog.text
    preprocess_dataset(edited(from_files()), "a.h5")
    Path("data/39.txt").write_text("other")
    for if_exists in ("reuse", "adopt"):
        with pytest.raises(StaleStoreError, match=r"39\.txt changed"):
            preprocess_dataset(edited(from_files()), "a.h5", if_exists=if_exists)


def test_a_copy_of_a_project_compares_its_own_files(quick_path):
    old, new = quick_path / "old", quick_path / "new"
    write_files(40, ".txt", old / "data")
    preprocess_dataset(from_files(old / "data"), old / "a.h5")
    shutil.copytree(old, new)
    (new / "data/39.txt").write_text("other")
    with pytest.raises(StaleStoreError, match=r"new/data/39\.txt changed"):
        adopt(edited(from_files(new / "data")), new / "a.h5")
    write_files(40, ".txt", new / "data")
    shutil.rmtree(old)
    adopt(edited(from_files(new / "data")), new / "a.h5")


@every_format
def test_stores_that_were_made_from_it_stay_current(path):
    preprocess_dataset(preprocess_dataset(numbers(), path), "later.h5")
    preprocess_dataset(adopt(edited(numbers()), path), "later.h5")


def test_an_unfinished_save_is_discarded_only_if_the_store_is_adopted(work, caplog):
    preprocess_dataset(work.stream(ROWS), path := Path("a.h5"))
    work.trouble[30] = raising(ConnectionError())
    with pytest.raises(ConnectionError):
        preprocess_dataset(edited(work.stream(ROWS)), path, if_exists="refresh")
    with pytest.raises(StaleStoreError):
        adopt(work.stream(range(1, 41)), path)
    assert staging_of(path).exists()
    adopt(edited(work.stream(ROWS)), path)
    assert not staging_of(path).exists()
    assert "Discarding the unfinished save" in caplog.text


def test_a_process_that_waits_reuses_what_another_has_adopted(caplog):
    first, second = Work(), Work()
    preprocess_dataset(first.stream(ROWS), "a.zarr")
    waiter = threading.Thread(target=lambda: adopt(edited(second.stream(ROWS)), "a.zarr", wait=60))

    def start_waiter():
        waiter.start()
        while waiter.is_alive() and "Waiting" not in caplog.text:
            waiter.join(0.01)

    first.trouble[0] = start_waiter
    with caplog.at_level("INFO", "fuel_stream"):
        adopt(edited(first.stream(ROWS)), "a.zarr")
        waiter.join()
    assert "Reusing" in caplog.text
    assert not second.made


@every_format
def test_a_kill_at_any_sync_or_rename_loses_nothing(path):
    preprocess_dataset(numbers(), path)
    # A rebuild would give other rows.
    before, stream = contents(path), SourcewiseMapping(numbers(), lambda x: x * (x < 20))

    def adopt_until(step):
        steps = itertools.count()

        def dying(function):
            return lambda *args: die() if next(steps) == step else function(*args)

        disk.sync, disk.rename = dying(disk.sync), dying(disk.rename)
        # A folder is then replaced by two renames, with a gap between them.
        disk.exchange = lambda *_: False
        adopt(stream, path, fingerprint=str(step))

    for step in itertools.count():
        code = exit_code(fork(functools.partial(adopt_until, step)))
        adopt(stream, path, fingerprint=str(step))
        assert contents(path) == before
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert step > 2


@pytest.mark.usefixtures("small_blocks")
def test_at_a_url_a_cut_at_any_write_loses_nothing(service):  # noqa: F811
    preprocess_dataset(numbers(200), URL)
    before, stream = service.objects, SourcewiseMapping(numbers(200), lambda x: x * (x < 20))
    for writes in itertools.count(1):
        service.reset(before)
        service.writes_left = writes
        with contextlib.suppress(ServiceError):
            adopt(stream, URL)
            break
        service.writes_left = float("inf")
        adopt(stream, URL)
        preprocess_dataset(stream, URL).verify()
        assert PreprocessedDataset(URL)[:][0].tolist() == list(range(200))
    assert writes > 10
