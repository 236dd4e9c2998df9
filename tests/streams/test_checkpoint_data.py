"""A state belongs to its data, wherever that lies."""

import json
import shutil

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import (
    FileDataset,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
    ParquetDataset,
    PreprocessedDataset,
    TextFile,
)
from fuel_stream.grids import PatchDataset

ROWS = np.arange(1000, 1200)


def state_of(dataset):
    iterator = iter(dataset.stream())
    next(iterator)
    return json.loads(json.dumps(iterator.state_dict()))


def files(folder, rows):
    for number, row in enumerate(rows):
        (folder / f"{number}.txt").write_text(str(row))
    return FileDataset


def lines(folder, rows):
    (folder / "a.jsonl").write_text("".join(f'{{"n": {row}}}\n' for row in rows))
    return JSONLinesDataset


def text(folder, rows):
    lines(folder, rows)
    return lambda at: TextFile([at / "a.jsonl"], {"<UNK>": 0}, bos_token=None, eos_token=None)


def parquet(folder, rows):
    pytest.importorskip("pandas").DataFrame({"n": rows}).to_parquet(folder / "a.parquet")
    return ParquetDataset


def mapped(folder, rows):
    np.save(folder / "a.npy", rows)
    return lambda at: IndexableDataset(np.load(at / "a.npy", mmap_mode="r"))


def hdf5(folder, rows):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder / "a.h5", "w") as file:
        file["n"] = rows
    return lambda at: IndexableDataset(h5py.File(at / "a.h5"))


def chunked(folder, rows):
    zarr = pytest.importorskip("zarr")
    zarr.save_array(folder / "a.zarr", rows)
    return lambda at: IndexableDataset(zarr.open_array(at / "a.zarr", mode="r"))


def store(folder, rows):
    preprocess_dataset(IndexableDataset(rows).stream(), folder / "a.h5")
    return lambda at: PreprocessedDataset(at / "a.h5")


def named_files(folder, rows):
    files(folder, rows)

    def opened(at):
        paths = [str(at / f"{number}.txt") for number in range(len(rows))]
        return IndexableDataset({"path": paths}).with_files({"data": "path"})

    return opened


def in_memory(form):
    def write(folder, rows):
        np.save(folder / "a.npy", rows)
        return lambda at: form(np.load(at / "a.npy"))

    return write


IN_MEMORY = [
    lambda rows: IndexableDataset(rows).select(slice(150)),
    lambda rows: IndexableDataset([f"text {row}" for row in rows]),
    lambda rows: IndexableDataset(pytest.importorskip("pandas").DataFrame({"n": rows.astype(str)})),
    lambda rows: IndexableDataset(pytest.importorskip("pyarrow").table({"n": rows})),
    lambda rows: IterableDataset([{"n": row} for row in rows]),
    lambda rows: PatchDataset(rows, {"t": 4}, ["t"]),
]


@pytest.mark.parametrize(
    "write",
    [
        files,
        lines,
        text,
        parquet,
        mapped,
        hdf5,
        chunked,
        store,
        named_files,
        *map(in_memory, IN_MEMORY),
    ],
)
def test_a_state_fits_a_copy_of_its_data_but_not_two_rows_swapped(tmp_path, write):
    first, copy, other = (tmp_path / name for name in ("first", "copy", "other"))
    first.mkdir(), other.mkdir()
    opened = write(first, ROWS)
    state = state_of(opened(first))
    shutil.copytree(first, copy, copy_function=shutil.copyfile)
    iter(opened(copy).stream()).load_state_dict(state)

    write(other, ROWS[[*range(70), 71, 70, *range(72, 200)]])
    iterator = iter(opened(other).stream())
    with pytest.raises(ValueError, match=r"data.*strict=False"):
        iterator.load_state_dict(state)
    iterator.load_state_dict(state, strict=False)
    assert sum(1 for _ in iterator) == sum(1 for _ in opened(other)) - 1


def test_a_state_without_a_digest_loads():
    state = state_of(IndexableDataset(ROWS))
    del state["data"]
    iter(IndexableDataset(-ROWS).stream()).load_state_dict(state)


def test_a_huge_array_is_only_sampled():
    huge = np.broadcast_to(np.uint8(1), (10**6, 10**7))
    assert iter(IndexableDataset(huge).stream()).state_dict()


def test_the_users_code_and_generators_are_left_alone():
    class Unreadable(list):
        def __getitem__(self, row):
            pytest.fail("It was read.")

    iter(IndexableDataset(Unreadable(range(100))).stream()).state_dict()
    iterator = iter(IterableDataset(n for n in range(3)).stream())
    iterator.state_dict()
    assert list(iterator) == [(0,), (1,), (2,)]
