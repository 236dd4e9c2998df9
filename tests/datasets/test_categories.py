import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from fuel_stream import SourceSpec, preprocess_dataset, preshuffle
from fuel_stream.cli import main
from fuel_stream.datasets import (
    ConcatenatedDataset,
    H5PYDataset,
    ImageFolder,
    IndexableDataset,
    MergedDataset,
    MixedDataset,
    PreprocessedDataset,
)
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.transformers import (
    Cast,
    Concatenate,
    FilterSources,
    Mapping,
    Mix,
    OneHot,
    Rename,
    ScaleAndShift,
    SourcewiseMapping,
    Unpack,
)
from fuel_stream.utils import do_not_pickle_attributes


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    """Makes pictures whose bytes start with the name of their class."""

    def make(root, *classes):
        for name in classes:
            (tmp_path / root / name).mkdir(parents=True, exist_ok=True)
            for number in range(2):
                (tmp_path / root / name / f"{number}.png").write_text(f"{name} {number}")
        return ImageFolder(tmp_path / root)

    return make


def classes_seen(data):
    """Check that each picture's code names its class, and list the classes."""
    names = data.categories["targets"]
    pairs = [(picture.decode().split()[0], names[int(code)]) for picture, code in data]
    assert [own for own, _ in pairs] == [name for _, name in pairs]
    return sorted({name for _, name in pairs})


def coded(codes, names, dtype="int64"):
    spec = {"data": SourceSpec(dtype, (), categories=names)}
    return IndexableDataset(np.array(codes, dtype), spec=spec)


def cells(*genes):
    spec = {"X": SourceSpec("float64", (2,), var_names=genes)}
    return IndexableDataset({"X": np.ones((3, 2))}, spec=spec)


def unchanged(value):
    return value


def test_names_are_pickled_but_neither_compared_nor_replaced():
    spec = SourceSpec("int64", (), categories=np.array(["a", "b"]))
    assert pickle.loads(pickle.dumps(spec)).categories == ("a", "b")
    assert {spec} == {SourceSpec("int64", ())}
    assert replace(spec, dtype="float32").categories is None
    with pytest.raises(TypeError, match="list of names"):
        SourceSpec(categories="cat")


def test_stages_keep_categories_only_while_the_codes_mean_the_same(folder):
    pets, only = folder("pets", "cat", "dog"), {"which_sources": "targets"}
    kept = pets.stream(2).pipe(Cast, "uint8", **only).pipe(Unpack)
    kept = kept.pipe(SourcewiseMapping, unchanged, "features").pipe(Rename, {"targets": "y"})
    assert kept.categories == {"y": ["cat", "dog"]}
    for stream in (
        pets.stream().pipe(ScaleAndShift, 1, 1, **only),
        pets.stream().pipe(OneHot, 2, **only),
        pets.stream().pipe(Cast, bool, **only),
        pets.stream().pipe(Mapping, unchanged),
    ):
        assert stream.categories == {}
    pets.indexables[1] = np.zeros(4, int)
    assert pets.categories == {}


def test_views_and_joined_data_name_each_code_rightly(folder):
    pets, more = folder("pets", "cat", "dog"), folder("more", "dog", "emu")
    joined = ConcatenatedDataset([pets, more.select(slice(None))])
    assert joined.classes == joined.categories["targets"] == ["cat", "dog", "emu"]
    for data in (
        joined,
        joined.stream(3, shuffle=True).pipe(Unpack),
        MixedDataset([more, pets], [1, 1], 8),
        Concatenate([more.stream(), pets.stream()]),
        Mix([pets.stream(3), more.stream(3)], until="all").pipe(Unpack),
    ):
        assert classes_seen(data) == ["cat", "dog", "emu"]
    merged = MergedDataset([pets, IndexableDataset(np.arange(4))])
    assert merged.split({"a": 0.5, "b": 0.5})["b"].categories == pets.categories


def test_translation_keeps_the_dtype_and_missing_codes():
    joined = ConcatenatedDataset([coded([0], ["a"], "int8"), coded([0, -1], ["b"], "int8")])
    assert (joined[:][0].dtype, joined[:][0].tolist()) == (np.int8, [0, 1, -1])
    with pytest.raises(SpecError, match="holds 5, which is not the code"):
        ConcatenatedDataset([coded([0], ["a"]), coded([5], ["b"])])[:]
    with pytest.raises(SpecError, match="cannot hold the codes of 129"):
        ConcatenatedDataset([coded([0], range(128), "int8"), coded([0], ["b"], "int8")])[:]


def test_codes_without_names_are_joined_as_they_are_unless_the_others_disagree():
    plain = IndexableDataset(np.array([1]))
    joined = ConcatenatedDataset([coded([0], ["a", "b"]), plain])
    assert (joined[:][0].tolist(), joined.categories) == ([0, 1], {})
    with pytest.raises(SpecError, match="cannot be translated"):
        ConcatenatedDataset([coded([0], ["a"]), coded([0], ["b"]), plain])


@pytest.mark.parametrize(("path", "size"), [("a.h5", None), ("a.zarr", 3), ("a.records", None)])
def test_an_append_translates_codes_by_name(folder, path, size):
    preprocess_dataset(folder("pets", "cat", "dog").stream(size), path)
    for more in (folder("dogs", "dog"), folder("more", "ant", "cat")):
        saved = preprocess_dataset(more.stream(size), path, if_exists="append")
    assert saved.categories == {"targets": ["cat", "dog", "ant"]}
    assert (len(saved), classes_seen(saved)) == (10, ["ant", "cat", "dog"])


def test_an_append_to_codes_without_names_invents_none(caplog):
    preprocess_dataset(IndexableDataset(np.array([1])), "a.h5")
    saved = preprocess_dataset(coded([0], ["b"]), "a.h5", if_exists="append")
    assert (saved[:][0].tolist(), saved.categories) == ([1, 0], {})
    assert "has no names for the numbers in 'data'" in caplog.text


def test_an_append_is_refused_if_a_function_hides_that_the_classes_differ(folder):
    pets, dogs = folder("pets", "cat", "dog"), folder("dogs", "dog")
    for run in range(2):
        stream = pets.stream().pipe(Mapping, unchanged)
        preprocess_dataset(stream, "a.h5", if_exists="append", attrs={"run": run})
    with pytest.raises(SpecError, match=r"not known after Mapping\(unchanged\)"):
        preprocess_dataset(dogs.stream().pipe(Mapping, unchanged), "a.h5", if_exists="append")
    with pytest.raises(SpecError, match="other categories"):
        preprocess_dataset(dogs, "a.h5", if_exists="append")
    assert len(PreprocessedDataset("a.h5")) == 8
    for dataset in (pets, dogs):
        pictures = dataset.stream().pipe(FilterSources, "features")
        preprocess_dataset(pictures, "b.h5", if_exists="append")


@pytest.mark.parametrize(
    "join",
    [
        Concatenate,
        Mix,
        lambda streams: preprocess_dataset(
            dict(zip("ab", streams, strict=True)), "a.h5", if_exists="overwrite"
        ),
        lambda streams: ConcatenatedDataset(
            preprocess_dataset(stream, f"{n}.h5", if_exists="overwrite")
            for n, stream in enumerate(streams)
        ),
    ],
)
def test_a_join_is_refused_if_a_function_hides_that_the_classes_differ(folder, join):
    pets, dogs = folder("pets", "cat", "dog"), folder("dogs", "dog")

    def mapped(dataset, **options):
        return dataset.stream().pipe(Mapping, unchanged, **options)

    for other in (mapped(dogs), dogs.stream()):
        with pytest.raises(SpecError, match=r"other categories.*not known after"):
            join([mapped(pets), other])
    join([mapped(pets), mapped(pets)])
    join([mapped(pets), pets.stream()])
    join([mapped(d, spec={"targets": d.spec["targets"]}) for d in (pets, dogs)])
    join([mapped(d).pipe(FilterSources, "features") for d in (pets, dogs)])


def test_the_splits_of_a_store_share_one_numbering_and_so_do_its_copies(folder, capsys):
    splits = {"train": folder("pets", "cat", "dog"), "test": folder("more", "dog", "emu")}
    for _ in range(2):
        assert preprocess_dataset(splits, "a.h5")["test"][0][1] == 1
    assert main(["convert", "a.h5", "b.records"]) == 0
    both = PreprocessedDataset("b.records", list(splits))
    for data in (both, H5PYDataset("a.h5", list(splits)), preshuffle(both, "c.h5")):
        assert classes_seen(data) == ["cat", "dog", "emu"]
    main(["info", "c.h5"])
    assert "targets has 3 categories: cat, dog, emu" in capsys.readouterr().out
    main(["info", "c.h5", "--json"])
    sources = json.loads(capsys.readouterr().out)["splits"]["train"]["sources"]
    assert sources["targets"]["categories"] == ["cat", "dog", "emu"]


@pytest.mark.parametrize("fingerprint", [None, "v1"])
def test_an_update_stores_the_new_names(folder, tmp_path, fingerprint):
    def update(*classes):
        splits = {"train": folder("pets", *classes), "test": folder("dogs", "dog")}
        saved = preprocess_dataset(splits, "a.h5", if_exists="update", fingerprint=fingerprint)
        assert classes_seen(saved["test"]) == ["dog"]
        return saved["train"]

    update("cat", "dog")
    assert classes_seen(update("cow")) == ["cat", "cow", "dog"]
    (tmp_path / "pets" / "cow").rename(tmp_path / "pets" / "cub")
    saved = update()
    assert (saved.categories["targets"], saved.last_update.kept) == (["cat", "cub", "dog"], 6)


def test_a_store_is_stale_if_only_its_declared_names_change():
    preprocess_dataset(coded([0], ["a"]), "a.h5")
    with pytest.raises(StaleStoreError, match="dataset changed"):
        preprocess_dataset(coded([0], ["b"]), "a.h5")


def test_a_store_compares_names_that_no_description_holds():
    @do_not_pickle_attributes("spec")
    class Loaded(IndexableDataset):
        def __init__(self, name):
            super().__init__([0])
            self.spec = {"data": SourceSpec(int, (), categories=[name])}

        def load(self):
            raise AssertionError

    preprocess_dataset(Loaded("a"), "a.h5")
    with pytest.raises(StaleStoreError, match="the names in 'data' changed"):
        preprocess_dataset(Loaded("b"), "a.h5")


def test_var_names_are_saved_and_must_agree():
    saved = preprocess_dataset(cells("a", "b").stream().pipe(ScaleAndShift, 2, 0), "a.h5")
    assert saved.select([0]).var_names.tolist() == ["a", "b"]
    assert not hasattr(coded([0], ["a"]), "var_names")
    for join in (
        lambda other: preprocess_dataset(other, "a.h5", if_exists="append"),
        lambda other: ConcatenatedDataset([saved, other]),
        lambda other: Concatenate([saved.stream(), other.stream()]),
    ):
        with pytest.raises(SpecError, match="different var_names"):
            join(cells("b", "a"))


def test_a_group_stays_in_its_split_when_a_new_category_renumbers_it():
    def valid(names):
        part = coded(range(len(names)), names).split({"a": 0.5, "b": 0.5}, groups="data")["b"]
        return {names[code] for (code,) in part}

    names = list("bcdefghijklmnop")
    assert valid(["a", *names]) - {"a"} == valid(names)


def test_the_attribute_is_assignable_and_gives_way_to_a_source():
    dataset = coded([0], ["a"])
    dataset.categories = ["mine"]
    assert (dataset.categories, dataset.stream().categories) == (["mine"], {"data": ["a"]})
    dataset = IndexableDataset({"categories": [5], "var_names": [6]})
    assert (dataset.categories, dataset.var_names) == ([5], [6])
    assert ConcatenatedDataset([dataset, dataset])[1] == (5, 6)
