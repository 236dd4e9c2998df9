import os
import pty
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import SpecError, StoreError
from fuel_stream.schemes import ShuffledScheme
from fuel_stream.storage import open_store
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Cast, Mapping, ScaleAndShift
from tests.stores import Items, assert_same, every_format


def numbers(count=10):
    return IndexableDataset({"x": np.arange(count, dtype="u1")})


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.h5", "hdf5"),
        ("a.HDF5", "hdf5"),
        ("a.zarr/", "zarr"),
        ("a.pkl", "records"),
        ("a", "records"),
    ],
)
def test_suffix_chooses_the_format_and_folders_are_made(tmp_path, name, expected):
    preprocess_dataset(numbers(), f"{tmp_path}/new/{name}")
    assert open_store(tmp_path / "new" / name).manifest.format == expected
    assert os.listdir(tmp_path / "new") == [name.rstrip("/")]


def test_transformers_apply_in_order_and_defaults_only_when_passed(tmp_path):
    dataset = numbers(3)
    dataset.default_transformers = ((Cast, ["float32"], {}), (ScaleAndShift, [2], {"shift": 1}))
    assert_same(preprocess_dataset(dataset, tmp_path / "a")[:], (np.arange(3, dtype="u1"),))
    store = preprocess_dataset(dataset, dataset.default_transformers, tmp_path / "b")
    assert_same(store[:], (np.array([1, 3, 5], "f4"),))


@pytest.mark.parametrize(
    "build",
    [
        lambda: numbers().stream(3, shuffle=True),
        lambda: DataStream(numbers(), ShuffledScheme(10, 3)).pipe(Cast, "int32"),
        lambda: IterableDataset(range(10)).stream(3),
    ],
)
def test_first_epoch_is_saved_even_after_a_peek(tmp_path, build):
    stream = build()
    list(stream)
    next(iter(stream))
    assert_same(list(preprocess_dataset(stream, tmp_path / "s").stream()), list(build()))


def test_generator_that_has_been_read_from_is_refused(tmp_path):
    stream = IterableDataset(n for n in range(10)).stream()
    next(iter(stream))
    with pytest.raises(ValueError, match="already been read"):
        preprocess_dataset(stream, tmp_path / "s")
    assert contents(tmp_path) == {}


@every_format
@pytest.mark.parametrize("if_exists", ["reuse", "refresh", "overwrite", "append"])
@pytest.mark.parametrize("own_file", ["target/notes.txt", "target", "target.partial/notes.txt"])
def test_users_own_files_are_never_touched(tmp_path, suffix, if_exists, own_file):
    path = tmp_path / own_file.replace("target", f"target{suffix}")
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="another path"):
        preprocess_dataset(numbers(), tmp_path / f"target{suffix}", if_exists=if_exists)
    assert contents(tmp_path) == before


def test_file_put_inside_a_store_stops_an_overwrite(tmp_path):
    preprocess_dataset(numbers(), tmp_path / "s.zarr")
    (tmp_path / "s.zarr" / "notes.txt").write_text("mine")
    with pytest.raises(StoreError, match=r"notes\.txt"):
        preprocess_dataset(numbers(), tmp_path / "s.zarr", if_exists="overwrite")


@every_format
@pytest.mark.parametrize("make", [os.mkdir, lambda path: path.touch()])
def test_empty_placeholder_is_replaced(tmp_path, suffix, make):
    make(tmp_path / f"s{suffix}")
    assert len(preprocess_dataset(numbers(), tmp_path / f"s{suffix}")) == 10


@every_format
def test_store_appears_only_when_whole_and_a_failure_leaves_the_old_one(tmp_path, suffix):
    path, seen = tmp_path / f"s{suffix}", []

    def watch(item):
        seen.append(path.exists())
        return item

    preprocess_dataset(numbers().stream().pipe(Mapping, watch), path, commit_interval=0)
    assert seen == [False] * 10
    before = contents(tmp_path)
    failing = numbers().stream().pipe(Mapping, lambda item: (1 // int(item[0]),))
    with pytest.raises(ZeroDivisionError):
        preprocess_dataset(failing, path, if_exists="overwrite")
    assert contents(tmp_path) == before


@every_format
def test_store_can_be_rebuilt_from_itself(tmp_path, suffix):
    store = preprocess_dataset(numbers(), tmp_path / f"s{suffix}")
    doubled = store.stream(4).pipe(ScaleAndShift, 2, 0)
    assert preprocess_dataset(doubled, store.path, if_exists="overwrite")[9] == (18,)


def test_attrs_take_numpy_values(tmp_path):
    attrs = {"mean": np.array([0.5, 1]), "n": np.int8(3), "names": ("é",)}
    preprocess_dataset(numbers(), tmp_path / "s", attrs=attrs)
    assert PreprocessedDataset(tmp_path / "s").attrs == {"mean": [0.5, 1], "n": 3, "names": ["é"]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"save_path": None}, TypeError, "where to save"),
        ({"dataset": [1, 2]}, TypeError, "IndexableDataset"),
        ({"dataset": {}}, ValueError, "nothing to save"),
        ({"dataset": {1: numbers()}}, TypeError, "must be a string"),
        ({"dataset": Items([(1, 2)])}, SpecError, "got 2 values"),
        ({"dataset": Items([(lambda: 0,)])}, SpecError, "cannot be pickled"),
        ({"transformers": [Cast]}, TypeError, r"\(class, args, kwargs\)"),
        ({"format": "parquet"}, ValueError, "'hdf5', 'zarr', 'records'"),
        ({"compression": "bz2"}, ValueError, "'lz4', 'zstd', 'gzip'"),
        ({"compression": "lz4"}, ValueError, "records file cannot be compressed"),
        ({"if_exists": "replace"}, ValueError, "'overwrite'"),
        ({"commit_interval": float("nan")}, ValueError, "seconds"),
        ({"fingerprint": 1}, TypeError, "string"),
        ({"workers": -1}, ValueError, "workers"),
        ({"attrs": {"a": {1: 2}}}, TypeError, "keys"),
        ({"attrs": {"a": float("nan")}}, ValueError, "JSON"),
        ({"attrs": {"a": b"x"}}, TypeError, "bytes"),
    ],
)
def test_bad_arguments_are_explained_and_leave_nothing(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        preprocess_dataset(**{"dataset": numbers(), "save_path": tmp_path / "s", **options})
    assert contents(tmp_path) == {}


def test_missing_plugin_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    stream = numbers().stream().pipe(Mapping, lambda item: 1 / 0)
    with pytest.raises(ImportError, match=r"pip install .*\[hdf5plugin\]"):
        preprocess_dataset(stream, tmp_path / "s.h5", compression="zstd")


def test_bar_shows_when_asked_and_in_a_notebook_but_not_in_a_log(tmp_path, capsys, monkeypatch):
    preprocess_dataset(numbers().stream(4), tmp_path / "a")
    assert capsys.readouterr().err == ""
    preprocess_dataset(numbers().stream(4), tmp_path / "b", progress=True)
    assert "3/3" in capsys.readouterr().err
    notebook = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    preprocess_dataset(numbers(), tmp_path / "c")
    assert "10/10" in capsys.readouterr().err


def test_bar_shows_on_a_terminal(tmp_path):
    import termios

    script = (
        "import sys, fuel_stream.datasets, fuel_stream as f\n"
        "f.preprocess_dataset(f.datasets.IterableDataset(range(7)), sys.argv[1])"
    )
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([sys.executable, "-c", script, tmp_path / "s"], stderr=terminal, check=True)
    shown = os.read(screen, 10000)
    os.close(terminal)
    os.close(screen)
    assert b"7/7" in shown


@every_format
def test_saving_holds_a_small_part_of_the_stream_in_memory(tmp_path, suffix):
    batch = np.ones((256, 3072), "u1")
    preprocess_dataset(numbers(), tmp_path / f"imports{suffix}")
    tracemalloc.start()
    try:
        stream = Items(((batch,) for _ in range(80)), batched=True)
        preprocess_dataset(stream, tmp_path / f"s{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * batch.nbytes
