import os
import pickle
import shutil
import subprocess
import sys
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fuel_stream import SourceSpec, preprocess_dataset, preshuffle
from fuel_stream.datasets import AnnDataDataset, ConcatenatedDataset
from fuel_stream.exceptions import CorruptStoreError, SpecError
from fuel_stream.fingerprint import describe
from fuel_stream.readers import columns, csr

ROWS = 60
DENSE = np.random.default_rng(0).poisson(0.4, (ROWS, 9)).astype("f4")
DENSE[[0, 7, 8, ROWS - 1]] = 0
KINDS = ["T", "B", None, "NK"] * (ROWS // 4)
COLUMNS = ("kind", "depth", "barcode", "age")


def write(path, kinds=KINDS, genes="abcdefghi", has_x=True, **options):
    obs = {
        "kind": pd.Categorical(kinds),
        "depth": np.arange(ROWS, dtype="f2"),
        "barcode": [f"zelle-ä{row}" for row in range(ROWS)],
        "age": pd.array(range(ROWS), "Int32"),
        "gaps": pd.array([1, None] * (ROWS // 2), "Int32"),
    }
    layers = {"dense": DENSE * 2, "by_column": scipy.sparse.csc_matrix(DENSE)}
    frame = pd.DataFrame(DENSE[:, :3], map(str, range(ROWS)), ["CD8", "CD4", "CD3"])
    obsm = {
        "X_pca": DENSE[:, :4] / 3,
        "peaks": scipy.sparse.csr_matrix(DENSE[:, 2:]),
        "protein": frame,
        "mixed": frame.astype({"CD4": "i8", "CD3": "category"}),
    }
    # anndata warns of its own coming changes.
    with warnings.catch_warnings(action="ignore"):
        data = anndata.AnnData(
            scipy.sparse.csr_matrix(DENSE) if has_x else None,
            obs=pd.DataFrame(obs, index=map(str, range(ROWS))),
            var=pd.DataFrame(index=list(genes)),
            layers=layers,
            obsm=obsm,
        )
        (data.write_zarr if path.suffix == ".zarr" else data.write_h5ad)(path, **options)
    return path


@pytest.fixture(scope="module", params=["plain.h5ad", "gzip.h5ad", "store.zarr", "store.zip"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / request.param
    if path.suffix == ".zip":
        return shutil.make_archive(path.with_suffix(""), "zip", write(path.with_suffix(".zarr")))
    return write(path, **({"compression": "gzip"} if path.stem == "gzip" else {}))


@pytest.mark.parametrize("rows", [[41, 3, 41, 7, 59, 0], slice(5, 30), slice(None), [7, 8], []])
def test_rows_equal_what_was_written(path, rows):
    dataset = AnnDataDataset(path, obs=COLUMNS)
    matrix, kind, depth, barcode, age = dataset[rows]
    numbers = np.arange(ROWS)[rows].tolist()
    assert (matrix.format, matrix.dtype) == ("csr", "f4")
    assert np.array_equal(matrix.toarray(), DENSE[rows])
    names = [*dataset.categories["kind"], None]
    assert [names[code] for code in kind] == [KINDS[row] for row in numbers]
    assert depth.tolist() == age.tolist() == numbers
    assert barcode.tolist() == [f"zelle-ä{row}" for row in numbers]


def test_the_dataset_describes_itself(path):
    dataset = AnnDataDataset(path, obs=COLUMNS)
    assert list(dataset.spec.items()) == [
        ("X", SourceSpec("f4", (9,), sparse=True)),
        ("kind", SourceSpec("i8", ())),
        ("depth", SourceSpec("f2", ())),
        ("barcode", SourceSpec(str, ())),
        ("age", SourceSpec("i4", ())),
    ]
    assert dataset.var_names.tolist() == list("abcdefghi")
    matrix, kind, _, barcode, _ = dataset[-3]
    assert np.array_equal(matrix.toarray(), DENSE[[-3]])
    assert (kind, barcode) == (0, "zelle-ä57")


def test_rows_are_preshuffled_into_a_store_and_stay_sparse(path, tmp_path):
    dataset = AnnDataDataset(path, obs=COLUMNS)
    saved = preshuffle(dataset, tmp_path / "mixed.zarr", memory=40_000)
    matrix, *_, age = saved[:]
    assert saved.spec == dataset.spec
    assert sorted(age) == list(range(ROWS))
    assert np.array_equal(matrix.toarray(), DENSE[age])


def test_a_dense_layer_stands_in_for_x(path):
    assert np.array_equal(AnnDataDataset(path, layer="dense")[[9, 2]][0], DENSE[[9, 2]] * 2)


def as_dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("rows", [[41, 3, 41], slice(5, 30), 4, []])
def test_arrays_sparse_matrices_and_data_frames_come_from_obsm(path, rows):
    dataset = AnnDataDataset(path, obs="age", obsm=["X_pca", "peaks", "protein"])
    assert dataset.sources == ("X", "age", "X_pca", "peaks", "protein")
    assert dataset.spec["protein"] == SourceSpec("f4", (3,))
    *_, pca, peaks, protein = pickle.loads(pickle.dumps(dataset))[rows]
    assert np.array_equal(pca, DENSE[rows, :4] / 3)
    assert np.array_equal(peaks.toarray(), np.atleast_2d(DENSE[rows, 2:]))
    assert np.array_equal(protein, DENSE[rows, :3])


@pytest.mark.parametrize("layer", [None, "dense"])
def test_var_picks_and_orders_genes_with_zeros_for_absent_ones(path, layer, monkeypatch):
    monkeypatch.setattr(columns, "_BYTES_AT_ONCE", 100)
    dataset = AnnDataDataset(path, layer=layer, var=pd.Index([*"iyazc"]), missing="zeros")
    dataset = pickle.loads(pickle.dumps(dataset))
    expected = DENSE[:, [8, 0, 0, 0, 2]] * [1, 0, 1, 0, 1] * (2 if layer else 1)
    assert dataset.var_names.tolist() == [*"iyazc"]
    assert dataset.spec["X"] == SourceSpec("f4", (5,), sparse=not layer)
    for rows in ([41, 3, 41, 7, 59], slice(None), []):
        (matrix,) = dataset[rows]
        assert matrix.dtype == "f4"
        assert np.array_equal(as_dense(matrix), expected[rows])
        assert layer or matrix.has_canonical_format
    assert np.array_equal(as_dense(dataset[4][0]), expected[4] if layer else expected[[4]])


def test_files_with_other_genes_are_joined_as_anndata_joins_them(tmp_path):
    paths = [write(tmp_path / "a.h5ad"), write(tmp_path / "b.zarr", genes="zihgfeyba")]
    with warnings.catch_warnings(action="ignore"):
        files = anndata.read_h5ad(paths[0]), anndata.read_zarr(paths[1])
        expected = anndata.concat([anndata.AnnData(f.X, var=f.var) for f in files], join="outer")
    dataset = ConcatenatedDataset(
        AnnDataDataset(path, obsm="protein", var=expected.var_names, missing="zeros")
        for path in paths
    )
    saved = preprocess_dataset(dataset.stream(16), tmp_path / "all.h5", progress=False)
    assert np.array_equal(saved[:][0].toarray(), expected.X.toarray())
    assert list(dataset.var_names) == list(expected.var_names)


def test_data_frames_with_other_columns_are_not_concatenated(path, tmp_path):
    ours = AnnDataDataset(path, obsm="protein")
    assert ours.select([0]).spec["protein"].var_names == ("CD8", "CD4", "CD3")
    assert list(ours.select([0]).var_names) == list(ours.var_names)
    with h5py.File(write(tmp_path / "other.h5ad"), "r+") as file:
        file["obsm/protein"].attrs["column-order"] = ["CD3", "CD4", "CD8"]
    with pytest.raises(SpecError, match="'protein' has different var_names"):
        ConcatenatedDataset([ours, AnnDataDataset(tmp_path / "other.h5ad", obsm="protein")])


def test_a_name_of_two_columns_is_refused_only_where_it_is_ambiguous(tmp_path):
    path = write(tmp_path / "cells.h5ad", genes="abcdefgha")
    with pytest.raises(ValueError, match=r"cells\.h5ad has several columns for 'a'"):
        AnnDataDataset(path, var=["b", "a"])
    assert np.array_equal(AnnDataDataset(path, var="c")[:][0].toarray(), DENSE[:, [2]])
    assert np.array_equal(AnnDataDataset(path, var=[*"abcdefgha"])[:][0].toarray(), DENSE)
    with pytest.raises(TypeError, match="sorted"):
        AnnDataDataset(path, var={"b", "c"})


def test_the_fingerprint_follows_var_and_obsm(path):
    choices = [{"var": [*genes], "missing": "zeros"} for genes in ("ab", "ba", "ay", "az")]
    choices += [{}, {"obsm": "X_pca"}, {"obsm": "protein"}]
    datasets = [AnnDataDataset(path, **options) for options in choices]
    found = [describe(dataset) for dataset in datasets]
    assert all(found.count(one) == 1 and not one.unknown for one in found)
    assert all(dataset[:9] and describe(dataset) in found for dataset in datasets)


def test_a_pickled_dataset_streams_every_row_once(path):
    dataset = pickle.loads(pickle.dumps(AnnDataDataset(path, obs="age", start=10)))
    batches = list(dataset.stream(16, shuffle="chunks"))
    assert all(np.array_equal(matrix.toarray(), DENSE[age]) for matrix, age in batches)
    assert sorted(np.concatenate([age for _, age in batches])) == list(range(10, ROWS))
    assert len(dataset.var_names) == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs": ["type"]}, "no 'type' in obs, only .*'kind'"),
        ({"layer": "raw"}, "no 'raw' in layers, only .*'dense'"),
        ({"layer": "by_column"}, "csc_matrix.*tocsr"),
        ({"obs": ["gaps"]}, "30 missing values, the first in row 1"),
        ({"obs": ["age", "age"]}, "each column once"),
        ({"obs": ["age"], "obsm": ["age"]}, "each column once"),
        ({"obsm": ["X_umap"]}, "no 'X_umap' in obsm, only .*'X_pca'"),
        ({"obsm": ["mixed"]}, "obsm/mixed in .*'categorical', 'float32', 'int64'.*astype"),
        ({"var": ["a", "z"]}, r"\.(h5ad|zarr|zip) lacks 'z'.*missing='zeros'"),
        ({"var": ["A", "B"], "missing": "zeros"}, "none of the genes.*'a', 'b'.* and 4 more"),
        ({"var": ["a", "b", "a"]}, "var names 'a' more than once"),
        ({"var": [True, False]}, r"var_names\[mask\]"),
        ({"var": []}, "one or more genes"),
        ({"missing": "zero"}, "'raise' or 'zeros'"),
    ],
)
def test_what_cannot_be_read_is_refused(path, options, message):
    with pytest.raises(ValueError, match=message):
        AnnDataDataset(path, **options)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "notes.h5ad").write_text("cells")
    h5py.File(tmp_path / "empty.h5ad", "w").close()
    for other in (tmp_path, tmp_path / "notes.h5ad", tmp_path / "empty.h5ad"):
        with pytest.raises(ValueError, match="or an AnnData zarr store"):
            AnnDataDataset(other)
    with pytest.raises(FileNotFoundError):
        AnnDataDataset(tmp_path / "absent.zarr")
    with pytest.raises(ValueError, match="has no X"):
        AnnDataDataset(write(tmp_path / "layers.h5ad", has_x=False))


@pytest.mark.parametrize(("part", "value"), [("indices", 9), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_matrix_raises_only_when_its_rows_are_read(tmp_path, part, value):
    with h5py.File(write(tmp_path / "cells.h5ad"), "r+") as file:
        file["X"][part][2] = value
    dataset = AnnDataDataset(tmp_path / "cells.h5ad")
    assert np.array_equal(dataset[40:][0].toarray(), DENSE[40:])
    with pytest.raises(CorruptStoreError, match=r"X in .*cells\.h5ad is damaged"):
        dataset[:10]


def test_scattered_rows_are_right_when_reads_are_cut_short(tmp_path, monkeypatch):
    import zarr

    monkeypatch.setattr(csr, "_SPAN_VALUES", 20)
    group = zarr.open_group(write(tmp_path / "cells.zarr") / "X", use_consolidated=False)
    for name in ("data", "indices"):
        group.create_array(name, data=group[name][:], chunks=(8,), overwrite=True)
    dataset = AnnDataDataset(tmp_path / "cells.zarr")
    rows = np.random.default_rng(1).integers(ROWS, size=30)
    assert np.array_equal(dataset[rows][0].toarray(), DENSE[rows])
    assert dataset.stored_block_rows == 8 * ROWS // np.count_nonzero(DENSE)


def test_files_with_other_categories_are_joined_under_common_codes(tmp_path):
    others = ["mono", "T", None] * (ROWS // 3)
    paths = [write(tmp_path / "a.h5ad"), write(tmp_path / "b.h5ad", kinds=others)]
    dataset = ConcatenatedDataset(AnnDataDataset(path, obs=["kind"]) for path in paths)
    matrix, codes = dataset[:]
    names = [*dataset.categories["kind"], None]
    assert [names[code] for code in codes] == KINDS + others
    assert names[dataset[ROWS][1]] == "mono"
    assert np.array_equal(matrix.toarray(), np.vstack([DENSE, DENSE]))
    swapped = AnnDataDataset(write(tmp_path / "c.h5ad", genes="bacdefghi"))
    with pytest.raises(SpecError, match="different var_names"):
        ConcatenatedDataset([AnnDataDataset(paths[0]), swapped])


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_the_fingerprint_follows_the_file_and_not_what_has_been_read(tmp_path, name):
    dataset = AnnDataDataset(write(tmp_path / name), obs=COLUMNS)
    before = describe(dataset)
    assert len(dataset.var_names) == dataset[:9][0].shape[0]
    assert describe(dataset) == before
    assert not before.unknown
    for file in tmp_path.rglob("*"):
        os.utime(file, ns=(0, 0))
    assert describe(dataset) == before
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        if file.name != "zarr.json" and not file.name.startswith("."):
            with file.open("ab") as opened:
                opened.write(b"more")
    assert describe(dataset).facts != before.facts


def test_reading_does_not_import_anndata(tmp_path):
    code = (
        "import sys; from fuel_stream.datasets import AnnDataDataset;"
        "AnnDataDataset(sys.argv[1], obs=['kind'])[:3]; assert 'anndata' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, write(tmp_path / "cells.h5ad")], check=True)


@pytest.mark.parametrize("strings_first", [False, True])
def test_text_that_is_categorical_in_only_one_file_comes_as_text(tmp_path, strings_first):
    with h5py.File(write(tmp_path / "strings.h5ad"), "r+") as file:
        del file["obs/kind"]
        file.copy("obs/barcode", "obs/kind")
    barcodes = [f"zelle-ä{row}" for row in range(ROWS)]
    files = [(write(tmp_path / "codes.h5ad"), KINDS), (tmp_path / "strings.h5ad", barcodes)]
    paths, (first, second) = zip(*files[:: -1 if strings_first else 1], strict=True)
    dataset = ConcatenatedDataset(AnnDataDataset(path, obs=["kind"]) for path in paths)
    assert (dataset.spec["kind"], dataset.categories) == (SourceSpec(str, ()), {})
    assert dataset[::-1][1].tolist() == (first + second)[::-1]
    assert (dataset[1][1], dataset[ROWS + 1][1]) == (first[1], second[1])


def test_codes_of_numbers_are_not_joined_with_plain_numbers(tmp_path):
    with h5py.File(write(tmp_path / "plain.h5ad"), "r+") as file:
        del file["obs/kind"]
        file["obs/kind"] = np.arange(ROWS)
        file["obs/kind"].attrs["encoding-type"] = "array"
    paths = [tmp_path / "plain.h5ad", write(tmp_path / "codes.h5ad", kinds=[5, 7] * (ROWS // 2))]
    with pytest.raises(SpecError, match="categorical in dataset 1 but not in all"):
        ConcatenatedDataset(AnnDataDataset(path, obs=["kind"]) for path in paths)
