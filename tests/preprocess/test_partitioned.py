"""A partitioned save gives the joined store's contents, for any workers and after any stop."""

import contextlib
import functools
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset, preshuffle
from fuel_stream.datasets import ImageFolder, IndexableDataset, IterableDataset
from fuel_stream.exceptions import StaleStoreError, StoreError, WorkerError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import (
    Batch,
    Filter,
    Mapping,
    Padding,
    RandomMapping,
    Shuffle,
    SkipErrors,
)
from tests.parallel.pipelines import local_cluster
from tests.preprocess import folders
from tests.preprocess.faults import Disk, die, exit_code, fill_disk, fork, killed
from tests.preprocess.folders import (
    CHAINS,
    DATASETS,
    everything,
    lines,
    photos,
    shards,
    write,
)
from tests.storage.partitions import partitions_of
from tests.stores import SUFFIXES, THOROUGH, assert_same, batches, every_format

BYTES = 300


class Encoder(folders.Encoder):
    """Its very first batch is ragged, so that a joined store stacks none of its lists."""

    def encode(self, text):
        return np.resize(super().encode(text), 1 + sum(str(text).encode()[-2:]) % 3)


@pytest.fixture
def suffix():
    return ".records"


@pytest.fixture
def folder(quick_path):
    files = shards(9) | {"03a.jsonl": lines("x", "broken", "y"), "03b.jsonl": "", "9.jsonl": ""}
    write(quick_path / "data", files | {"05a.jsonl": lines("broken", "broken too")})
    return quick_path / "data"


def texts(folder):
    return DATASETS["lines"](folder)


def sound(folder):
    return CHAINS["examples"](texts(folder), Encoder())


def running_total():
    total = [0]

    def add(item):
        total[0] += item[1]
        return item[0], total[0]

    return add


def stored(folder):
    return preprocess_dataset(sound(folder), folder.with_name("first.h5"), partition_bytes=BYTES)


def pictures(folder):
    write(folder.with_name("pictures"), {n: text * 9 for n, text in photos(21).items()})
    return ImageFolder(folder.with_name("pictures"))


def arrays(folder):
    return IndexableDataset({"x": np.arange(400, dtype="f4").reshape(50, 8), "y": np.arange(50)})


STREAMS = {
    **{name: lambda f, chain=chain: chain(texts(f), Encoder()) for name, chain in CHAINS.items()},
    "batches of a reader": lambda f: texts(f).stream(4),
    "a short batch dropped": lambda f: sound(f).pipe(Batch, ConstantScheme(4), strictness=1),
    "skipped behind a batch": lambda f: (
        texts(f).stream().pipe(Mapping, Encoder().example).pipe(Batch, ConstantScheme(4))
    ).pipe(SkipErrors),
    "padded": lambda f: sound(f).pipe(Batch, ConstantScheme(4)).pipe(Padding, ["text"]),
    "stateful": lambda f: sound(f).pipe(Mapping, running_total(), stateful=True),
    "shuffled": lambda f: sound(f).pipe(Shuffle, 7, seed=1),
    "no rows": lambda f: sound(f).pipe(Filter, lambda item: False),
    "no batches": lambda f: STREAMS["no rows"](f).pipe(Batch, ConstantScheme(4)),
    "empty batches": lambda f: (
        arrays(f).stream(4).pipe(Mapping, lambda b: tuple(x[b[1] % 16 > 9] for x in b))
    ),
    "ints among floats": lambda f: (
        arrays(f).stream(5).pipe(Mapping, lambda b: ([1, 2.5] * 2 + [0], b[1].astype(object)))
    ),
    "a generator": lambda f: IterableDataset({"x": (np.arange(n) for n in range(30))}).stream(),
    "arrays": lambda f: arrays(f).stream(),
    "batches of arrays": lambda f: arrays(f).stream(7),
    "shuffled arrays": lambda f: arrays(f).stream(7, shuffle=True, seed=1),
    "random": lambda f: arrays(f).stream().pipe(RandomMapping, lambda i, r: (i[0], r.random())),
    "a store": lambda f: stored(f).stream(),
    "batches of a store": lambda f: stored(f).stream(4),
    "categories": lambda f: pictures(f).stream(),
    "batches of pictures": lambda f: CHAINS["batches"](pictures(f), Encoder()),
}


def sizes(path):
    return [partition.rows for partition in partitions_of(path)]


def names(path):
    return {partition.name for partition in partitions_of(path)}


def assert_joins_to(saved, joined):
    saved.verify()
    assert everything(saved) == everything(joined)
    if len(joined):
        assert_same(*(list(each.stream(5, shuffle=True, seed=1)) for each in (saved, joined)))


def assert_equals_rebuilds(stream, path):
    """Compare a store with a new joined one, and its partitions with those of a new one."""
    joined = preprocess_dataset(stream, path.with_stem("joined"), if_exists="overwrite")
    assert_joins_to(PreprocessedDataset(path), joined)
    fresh = path.with_stem("fresh")
    preprocess_dataset(stream, fresh, if_exists="overwrite", partition_bytes=BYTES)
    assert sizes(path) == sizes(fresh)
    assert set(os.listdir(path / "partitions")) == names(path)


@pytest.mark.parametrize(
    ("name", "suffix"),
    list(
        itertools.product(STREAMS, SUFFIXES)
        if THOROUGH
        else zip(STREAMS, itertools.cycle(SUFFIXES))
    ),
)
def test_a_partitioned_store_holds_what_the_joined_one_does(name, folder, path):
    joined = preprocess_dataset(STREAMS[name](folder), path.with_stem("joined"), fingerprint="1")
    saved = preprocess_dataset(STREAMS[name](folder), path, partition_bytes=BYTES, fingerprint="1")
    assert_joins_to(saved, joined)
    assert len(sizes(path)) > 1 or not len(joined)


def test_a_function_that_drops_rows_of_some_batches_makes_no_tiny_partitions(folder, path):
    stream = arrays(folder).stream(2).pipe(Mapping, lambda b: tuple(x[b[1] % 4 > 0] for x in b))
    preprocess_dataset(stream, path, partitioned=True)
    assert sizes(path) == [37]


def test_lists_of_a_ragged_source_are_never_stacked(path):
    saved = preprocess_dataset(batches([[[1], [2]], [[3], [4, 5]]]), path, partitioned=True)
    assert [x.dtype for (x,) in saved.stream()] == [object, object]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".h5"])
@pytest.mark.parametrize("name", STREAMS)
def test_the_partitions_are_the_same_for_any_workers(name, folder, path, client):
    def save(**options):
        options |= {"partition_bytes": BYTES, "fingerprint": "1", "if_exists": "overwrite"}
        return everything(preprocess_dataset(STREAMS[name](folder), path, **options)), sizes(path)

    expected = save()
    assert save(executor=client) == expected
    with ThreadPoolExecutor(2) as threads:
        assert save(executor=threads, commit_interval=0) == expected
    if THOROUGH or name in ("examples", "batches of arrays"):
        assert save(workers=2) == expected


@pytest.mark.slow
def test_a_large_file_is_cut_at_the_same_rows_for_any_workers(folder, path, client):
    write(folder, {"04a.jsonl": lines(*(f"{n:1000}" for n in range(1200)))})
    found = []
    for executor in (None, client):
        options = {"partition_bytes": 200_000, "executor": executor, "if_exists": "overwrite"}
        found.append((everything(preprocess_dataset(texts(folder), path, **options)), sizes(path)))
    assert found[0] == found[1]
    assert max(sizes(path)) < 250
    write(folder, {"00a.jsonl": lines("new")})
    before = names(path)
    preprocess_dataset(texts(folder), path, if_exists="update")
    assert len(names(path) - before) == 1


@pytest.mark.slow
def test_workers_that_cannot_see_the_folder_return_their_partitions(folder, path, client):
    def hide_folders():
        os.real_access = access = os.access
        os.access = lambda path, *args: ".partial" not in str(path) and access(path, *args)

    client.run(hide_folders)
    try:
        preprocess_dataset(sound(folder), path, partition_bytes=BYTES, executor=client)
    finally:
        client.run(lambda: setattr(os, "access", os.real_access))
    assert_equals_rebuilds(sound(folder), path)


@pytest.mark.slow
def test_a_lost_worker_costs_no_rows(folder, path):
    def stream():
        flag, coordinator = str(path.with_name("died")), os.getpid()

        def die_once(item):
            if item[0] == "shard 6 line 2" and os.getpid() != coordinator:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(flag)
                    die()
            return item

        return texts(folder).stream().pipe(Mapping, die_once)

    options = {"partition_bytes": BYTES, "workers": 2, "fingerprint": "1", "commit_interval": 0}
    with contextlib.suppress(WorkerError):
        preprocess_dataset(stream(), path, **options)
    assert path.with_name("died").exists()
    preprocess_dataset(stream(), path, **options)
    assert_equals_rebuilds(texts(folder), path)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_new_file_rewrites_about_one_partition(chain, quick_path, path):
    def stream():
        return CHAINS[chain](texts(quick_path / "data"), Encoder())

    write(quick_path / "data", shards(20, 3))
    preprocess_dataset(stream(), path, partition_bytes=BYTES)
    before = names(path)
    write(quick_path / "data", {"07a.jsonl": lines("new", "newer")})
    assert preprocess_dataset(stream(), path, if_exists="update").last_update == (20, 1, 0)
    assert len(names(path) - before) <= 2 < len(before)
    assert_equals_rebuilds(stream(), path)


@every_format
@pytest.mark.parametrize("chain", ["examples", "filtered, then batched", "batches"])
def test_an_append_adds_partitions_and_splits(chain, folder, path):
    write(more := folder.with_name("more"), {"a.jsonl": lines("broken", *"abcdefg")})
    found = []
    for store, options in ((path, {"partition_bytes": BYTES}), (path.with_stem("joined"), {})):
        preprocess_dataset(CHAINS[chain](texts(folder), Encoder()), store, **options)
        before = names(path)
        splits = {name: CHAINS[chain](texts(more), Encoder()) for name in ("train", "test")}
        saved = preprocess_dataset(splits, store, if_exists="append")
        found.append(list(map(everything, saved.values())))
        assert before <= names(path)
    assert found[0] == found[1]


def test_a_store_keeps_its_form_unless_the_call_asks_for_another(folder, path):
    def save(if_exists="reuse", **options):
        return preprocess_dataset(sound(folder), path, if_exists=if_exists, **options)

    expected = everything(save())
    with pytest.raises(StaleStoreError, match="partitioned changed from False to True"):
        save(partitioned=True)
    assert save("update", partition_bytes=BYTES).last_update.kept == 11
    before = names(path)
    for if_exists in ("reuse", "refresh", "update"):
        assert everything(save(if_exists, partitioned=True)) == expected
    assert names(path) == before
    save("adopt", fingerprint="1")
    assert (everything(save(fingerprint="1")), names(path)) == (expected, before)
    save("overwrite")
    assert_equals_rebuilds(sound(folder), path)
    with pytest.raises(StaleStoreError, match="partition_bytes changed from 300 to 9000"):
        save(partition_bytes=9000)
    with pytest.raises(ValueError, match="partition_bytes=300"):
        save("append", partition_bytes=9000)
    assert everything(save("update", partition_bytes=9000)) == expected
    assert len(sizes(path)) == 1
    assert everything(save("update", partitioned=False)) == expected
    assert path.is_file()


def test_an_update_carries_through_a_chain_of_partitioned_stores(folder, path):
    def save():
        options = {"partition_bytes": BYTES, "if_exists": "update"}
        first = preprocess_dataset(sound(folder), path.with_stem("first"), **options)
        stream = first.stream(4).pipe(Mapping, lambda batch: (batch[0], batch[1] + 1))
        return stream, preprocess_dataset(stream, path, **options)

    save()
    write(folder, {"01a.jsonl": lines("new")})
    stream, saved = save()
    assert saved.last_update == (10, 1, 0)
    assert_equals_rebuilds(stream, path)


def test_preshuffle_reads_and_writes_partitions(folder, path):
    saved = preshuffle(stored(folder), path, seed=1, partition_bytes=BYTES)
    assert_joins_to(saved, preshuffle(stored(folder), path.with_stem("joined"), seed=1))
    assert len(sizes(path)) > 1


@pytest.mark.parametrize("way", ["has cached it", "holds it", "opens it"])
def test_a_function_that_reads_a_partitioned_store_goes_stale_with_it(way, folder, path):
    def save():
        first = preprocess_dataset(
            texts(folder), folder.with_name("first.h5"), partition_bytes=BYTES, if_exists="update"
        )
        place, root = first.path, str(folder.parent)[::-1]
        count = functools.cache(lambda: os.path.exists(place) and len(PreprocessedDataset(place)))
        count()
        functions = {
            "has cached it": lambda item: (count(),),
            "holds it": lambda item: (len(first),),
            "opens it": lambda item: (len(PreprocessedDataset(root[::-1] + "/first.h5")),),
        }
        return preprocess_dataset(
            IndexableDataset([1]).stream().pipe(Mapping, functions[way]), path
        )

    save()
    save()
    write(folder, {"new.jsonl": lines("new")})
    with pytest.raises(StaleStoreError):
        save()


@pytest.mark.parametrize("chain", ["examples", "batches"])
def test_a_broken_file_is_mended_and_the_save_resumes(chain, quick_path, path):
    def save():
        stream = CHAINS[chain](texts(folder), encoder).data_stream
        preprocess_dataset(stream, path, partition_bytes=BYTES, commit_interval=0)
        return stream

    folder, encoder = quick_path / "data", Encoder()
    write(folder, shards(12) | {"09a.jsonl": lines("x", "broken")})
    with pytest.raises(ValueError, match="broken"):
        save()
    write(folder, {"09a.jsonl": lines("x", "mended")})
    encoder.seen.clear()
    stream = save()
    assert "shard 1 line 0" not in encoder.seen
    assert_joins_to(PreprocessedDataset(path), preprocess_dataset(stream, path.with_stem("joined")))


class DiskWithScratch(Disk):
    """A partition is assembled from files that are deleted, and so need no sync."""

    def _begin(self, kind, path=""):
        if kind == "rename":
            self._unsynced &= {file.stat().st_ino for file in self.root.rglob("*")}
        super()._begin(kind, path)


@pytest.fixture
def disk(monkeypatch, quick_path):
    disk = DiskWithScratch(monkeypatch)
    disk.root = quick_path
    return disk


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [fill_disk, die])
@pytest.mark.parametrize("chain", CHAINS if THOROUGH else ["pieces, skipped in batches"])
@pytest.mark.parametrize("way", ["first save", "update", "append", "partitioning", "joining"])
def test_the_same_call_finishes_a_save_that_stopped_at_any_step(
    way, chain, trouble, folder, path, disk
):
    def save(**options):
        return preprocess_dataset(CHAINS[chain](texts(folder), Encoder()), path, **options)

    def state():
        is_partitioned = path.is_dir()
        return path.exists() and (
            everything(PreprocessedDataset(path)),
            is_partitioned and sizes(path),
        )

    def start_again():
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if original.exists():
            (shutil.copytree if original.is_dir() else shutil.copy)(original, path)

    original = path.with_stem("original")
    if way != "first save":
        save(partition_bytes=None if way == "partitioning" else BYTES, commit_interval=0)
        path.rename(original)
    write(folder, {"01a.jsonl": lines("new", "broken", "newer"), "07.jsonl": lines("edited")})
    options = {"partitioned": False} if way == "joining" else {"partition_bytes": BYTES}
    options |= {"if_exists": "append" if way == "append" else "update", "commit_interval": 0}
    start_again()
    old = state()
    disk.arm(None, None)
    save(**options)
    steps, clean = len(disk.steps), state()
    chosen = {*range(1, steps, steps // (20 if THOROUGH else 2))}
    chosen |= {*range(steps - 7, steps, 1 if THOROUGH else 3)}
    for step in sorted(chosen):
        start_again()
        disk.arm(step, trouble)
        if trouble is die:
            killed(lambda: save(**options))
        else:
            with pytest.raises(OSError, match="No space"):
                save(**options)
        disk.arm(None, None)
        assert state() in (old, clean)
        save(**options)
        assert state() == clean
        assert way == "joining" or set(os.listdir(path / "partitions")) == names(path)


@pytest.mark.slow
def test_a_forked_reader_gets_the_old_rows_or_an_error_during_an_update(folder, path):
    def read():
        while not folder.with_name("done").exists():
            with contextlib.suppress(StoreError):
                assert everything(old) == expected
            try:
                assert len(list(PreprocessedDataset(path))) >= len(old)
            except StoreError as error:
                if "was replaced" not in str(error):
                    raise

    expected = everything(preprocess_dataset(sound(folder), path, partition_bytes=BYTES))
    old = PreprocessedDataset(path)
    old[0]
    child = fork(read)
    try:
        for number in range(5):
            write(folder, {f"0{number}c.jsonl": lines("new")})
            preprocess_dataset(sound(folder), path, if_exists="update")
    finally:
        folder.with_name("done").touch()
    assert exit_code(child) == 0
