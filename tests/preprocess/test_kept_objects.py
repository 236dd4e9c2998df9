"""An object that outlives its file's content gives a save the new rows, or is refused."""

import mmap
import os
import shutil

import h5py
import numpy as np
import pytest
import zarr

from fuel_stream import preprocess_dataset
from fuel_stream.converters.base import fill_hdf5_file
from fuel_stream.datasets import (
    AnnDataDataset,
    H5PYDataset,
    IndexableDataset,
    JSONLinesDataset,
    ParquetDataset,
    PytablesDataset,
)
from fuel_stream.exceptions import StoreError
from fuel_stream.grids import PatchDataset
from fuel_stream.transformers import Mapping

OLD, NEW, LONGER = np.arange(8), np.arange(8) + 10, np.arange(12) + 20
REFUSED = r"(?s)input.*[Oo]pen it again"


def write_npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=(4,))
        file.create_dataset("packed", data=values, chunks=(4,), compression="gzip")


def write_fuel(path, values, cut=1):
    with h5py.File(path, "w") as file:
        fill_hdf5_file(file, [("train", "x", values), ("test", "x", values[:cut])])


def write_store(path, values):
    store = path.with_name("store.h5")
    preprocess_dataset(IndexableDataset(values).stream(), store)
    store.rename(path)


def write_zarr(path, values):
    zarr.create_array(path, data=values, chunks=(4,), dimension_names=["x"])


def write_zip(path, values):
    with zarr.storage.ZipStore(path, mode="w") as store:
        write_zarr(store, values)


def write_parquet(path, values):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"x": values}), path, row_group_size=8)


def write_tables(path, values):
    with pytest.importorskip("tables").open_file(path, "w") as file:
        file.create_carray("/Data", "x", obj=values, createparents=True)


def write_tiff(path, values):
    pytest.importorskip("tifffile").imwrite(path, values.astype("u1")[:, None].repeat(2, 1))


def write_anndata(path, values, kinds="ab", format="h5ad"):
    anndata, pd = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    kind = pd.Categorical(np.resize(list(kinds), len(values)))
    obs = pd.DataFrame({"kind": kind}, index=values.astype(str))
    getattr(anndata.AnnData(values[:, None].astype("f4"), obs=obs), f"write_{format}")(path)


def write_lines(path, values):
    path.write_text("".join(f'{{"x": {value}}}\n' for value in values))


def open_zip(path):
    return zarr.open_array(zarr.storage.ZipStore(path, mode="r"), mode="r")


ARRAYS = {
    "memory map": (write_npy, lambda path: np.load(path, mmap_mode="r")),
    "writable memory map": (write_npy, lambda path: np.load(path, mmap_mode="r+")),
    "view of a map": (write_npy, lambda path: np.asarray(np.load(path, mmap_mode="r"))[:]),
    "h5py": (write_hdf5, lambda path: h5py.File(path)["x"]),
    "compressed h5py": (write_hdf5, lambda path: h5py.File(path)["packed"]),
    "zarr": (write_zarr, lambda path: zarr.open_array(path, mode="r")),
    "zipped zarr": (write_zip, open_zip),
}
DATASETS = {
    **{n: (w, lambda p, o=o: IndexableDataset(o(p))) for n, (w, o) in ARRAYS.items()},
    "parquet": (write_parquet, ParquetDataset),
    "view of parquet": (write_parquet, lambda path: ParquetDataset(path).select(slice(None))),
    "fuel": (write_fuel, lambda path: H5PYDataset(path, ["train"])),
    "fuel in memory": (write_fuel, lambda p: H5PYDataset(p, ["train"], load_in_memory=True)),
    "store as fuel": (write_store, lambda path: H5PYDataset(path, ["train"])),
    "pytables": (write_tables, lambda path: PytablesDataset(path, ["x"])),
    "tiff": (write_tiff, lambda path: PatchDataset(path, {"y": 1, "x": 2})),
    "patches of zarr": (write_zarr, lambda p: PatchDataset(zarr.open_array(p, mode="r"), {"x": 1})),
    "anndata": (write_anndata, AnnDataDataset),
    "lines": (write_lines, JSONLinesDataset),
}
# These hold the old file itself, or its values.
STUCK = {*ARRAYS, "fuel in memory", "store as fuel"} - {"zarr"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "input"


def replace(file, write, values, in_place=False):
    write(new := file.with_name("new"), values)
    if in_place and new.is_file():
        shutil.copyfile(new, file)
    else:
        shutil.rmtree(file, ignore_errors=True)
        new.replace(file)


def numbers(stream):
    return [int(np.ravel(row[0])[0]) for row in stream]


def save(stream, file):
    return numbers(preprocess_dataset(stream, file.with_name("saved.zarr"), if_exists="refresh"))


def kept(kind, file):
    """Write a file and open it, with every cache full."""
    write, make = DATASETS[kind]
    write(file, OLD)
    dataset = make(file)
    assert numbers(dataset.stream()) == OLD.tolist()
    next(iter(dataset.stream()))
    return dataset, write


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("kind", DATASETS)
def test_a_kept_dataset_gives_the_new_rows_or_is_refused(kind, in_place, file):
    dataset, write = kept(kind, file)
    replace(file, write, NEW, in_place)
    # Uncompressed HDF5 is read through a map too, which leaves nothing in libhdf5's cache.
    if kind in STUCK and not (in_place and ("map" in kind or kind == "h5py")):
        with pytest.raises(StoreError, match=REFUSED):
            save(dataset.stream(), file)
    else:
        assert save(dataset.stream(), file) == NEW.tolist()


@pytest.mark.parametrize("kind", sorted(DATASETS.keys() - {"lines"}))
def test_a_kept_dataset_is_refused_once_its_file_has_more_rows(kind, file):
    dataset, write = kept(kind, file)
    replace(file, write, LONGER)
    with pytest.raises(StoreError, match=REFUSED):
        save(dataset.stream(), file)
    assert save(DATASETS[kind][1](file).stream(), file) == LONGER.tolist()


@pytest.mark.parametrize("change", ["touched", "replaced by a copy"])
@pytest.mark.parametrize("kind", DATASETS)
def test_a_kept_dataset_goes_on_if_its_files_content_is_the_same(kind, change, file):
    dataset, _ = kept(kind, file)
    if change == "touched":
        for path in (file, *file.rglob("*")):
            os.utime(path)
    else:
        replace(
            file, lambda new, _: (shutil.copytree if file.is_dir() else shutil.copy)(file, new), OLD
        )
    if change == "touched" or kind not in STUCK:
        assert save(dataset.stream(), file) == OLD.tolist()


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("holder", ["dataset", "function"])
@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_may_have_lost_its_file_before_we_meet_it(kind, holder, in_place, file):
    write, open_array = ARRAYS[kind]
    write(file, OLD)
    array = open_array(file)
    assert array[:].tolist() == OLD.tolist()
    replace(file, write, NEW, in_place)
    if holder == "dataset":
        stream = IndexableDataset(array).stream()
    else:
        stream = IndexableDataset(OLD).stream().pipe(Mapping, lambda row: (array[int(row[0])],))
    if kind == "zarr" or (in_place and "map" in kind):
        assert save(stream, file) == NEW.tolist()
    else:
        with pytest.raises(StoreError, match=REFUSED):
            save(stream, file)


def test_a_function_may_hold_a_whole_hdf5_file(file):
    write_hdf5(file, OLD)
    with h5py.File(file, "a") as writer:
        writer["group/text"], writer["nothing"], writer["nan"] = ["a", "b"], h5py.Empty("f"), np.nan
        writer["records"] = np.ones(2, np.dtype([("a", "u1"), ("b", "f8")], align=True))
        writer.create_dataset("ragged", (2,), h5py.vlen_dtype("i8"))[0] = OLD
        writer.attrs.update(link=writer["x"].ref, name="a", empty=np.zeros((0, 2)))
    held = h5py.File(file)
    stream = IndexableDataset(OLD).stream().pipe(Mapping, lambda row: (held["x"][row[0]],))
    assert save(stream, file) == OLD.tolist()
    replace(file, write_hdf5, NEW, in_place=True)
    with pytest.raises(StoreError, match=REFUSED):
        save(stream, file)


def test_a_fresh_object_is_refused_while_libhdf5_serves_it_from_an_old_one(file):
    write_hdf5(file, OLD)
    old = h5py.File(file)["packed"]
    old[:]
    replace(file, write_hdf5, NEW, in_place=True)
    with pytest.raises(StoreError, match=REFUSED):
        save(IndexableDataset(h5py.File(file)["packed"]).stream(), file)
    del old
    assert save(IndexableDataset(h5py.File(file)["packed"]).stream(), file) == NEW.tolist()


@pytest.mark.parametrize("kind", ["memory map", "h5py"])
def test_an_open_array_may_move_with_its_project(kind, tmp_path):
    (tmp_path / "here").mkdir()
    dataset, _ = kept(kind, tmp_path / "here/input")
    (tmp_path / "here").rename(tmp_path / "there")
    assert save(dataset.stream(), tmp_path / "there/input") == OLD.tolist()


def test_a_map_whose_file_the_system_does_not_name_is_compared_with_it(file):
    values = np.arange(mmap.PAGESIZE)
    write_npy(file, values)
    array = np.load(file, mmap_mode="r")
    # Linux then lists it as two maps, and neither at its whole span.
    array.base.madvise(mmap.MADV_RANDOM, 0, mmap.PAGESIZE)
    assert save(IndexableDataset(array[:8]).stream(), file) == OLD.tolist()
    replace(file, write_npy, values + 1)
    with pytest.raises(StoreError, match=REFUSED):
        save(IndexableDataset(array[:8]).stream(), file)


def test_a_kept_stream_reads_its_replaced_file_from_the_start(file):
    dataset, write = kept("lines", file)
    next(iter(stream := dataset.stream()))
    replace(file, write, LONGER)
    assert save(stream, file) == LONGER.tolist()


def test_xarray_opens_a_replaced_netcdf_file_again(file):
    xr = pytest.importorskip("xarray")

    def write(path, values):
        xr.Dataset({"v": ("t", values.astype("i4"))}).to_netcdf(path, engine="scipy")

    write(file, OLD)
    held = xr.open_dataset(file, engine="scipy", mmap=True, cache=False)
    stream = IndexableDataset(OLD).stream().pipe(Mapping, lambda row: (held.v[row[0]].values,))
    assert save(stream, file) == OLD.tolist()
    replace(file, write, NEW)
    assert save(stream, file) == NEW.tolist()
    held.close()


def test_a_map_of_a_file_that_was_cut_short_is_refused(file):
    dataset, write = kept("memory map", file)
    write(file, NEW[:2])
    with pytest.raises(StoreError, match=REFUSED):
        save(dataset.stream(), file)


def test_splits_that_have_moved_within_a_fuel_file_are_refused(file):
    write_fuel(file, OLD, cut=2)
    dataset = H5PYDataset(file, ["train"])
    write_fuel(file, np.arange(9), cut=1)
    with pytest.raises(StoreError, match=REFUSED):
        save(dataset.stream(), file)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("format", ["h5ad", "zarr"])
def test_new_codes_are_not_saved_under_old_categories(format, file):
    write_anndata(file, OLD, "ab", format)
    dataset = AnnDataDataset(file, obs=["kind"])
    replace(file, lambda path, values: write_anndata(path, values, "cd", format), OLD)
    with pytest.raises(StoreError, match=REFUSED):
        save(dataset.stream(), file)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_old_zarr_attributes_are_not_taken_for_the_new(zarr_format, file):
    def scaled(array):
        def scale(row):
            return (row[0] * array.attrs["scale"],)

        return IndexableDataset(OLD).stream().pipe(Mapping, scale)

    old = zarr.create_array(file, data=OLD, attributes={"scale": 1}, zarr_format=zarr_format)
    zarr.open_array(file).attrs["scale"] = 2
    save(scaled(old), file)
    assert save(scaled(zarr.open_array(file)), file) == (2 * OLD).tolist()
