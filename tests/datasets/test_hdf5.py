import io
import multiprocessing
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fuel_stream import SourceSpec
from fuel_stream.converters.base import fill_hdf5_file
from fuel_stream.datasets import ConcatenatedDataset, H5PYDataset, IndexableDataset
from fuel_stream.fingerprint import describe, differences
from fuel_stream.schemes import SequentialScheme
from fuel_stream.streams import DataStream
from tests.datasets.pickling import assert_pickles_and_resumes

DENSE = Path(__file__).parent / "data" / "fuel_dense.hdf5"
RAGGED = DENSE.with_name("fuel_ragged.hdf5")
FEATURES = (np.arange(360) % 251).astype("uint8").reshape(30, 1, 3, 4)
TARGETS = (np.arange(30) % 3).astype("uint8").reshape(30, 1)
LABELS = {"features": ("batch", "channel", "height", "width"), "targets": ("batch", "index")}

either_way = pytest.mark.parametrize("in_memory", [False, True])


def image(i):
    shape = (2, 1 + i % 3, 2 + i % 4)
    return (np.arange(np.prod(shape)) + i).astype("uint8").reshape(shape)


def write(path, splits, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs["split"] = H5PYDataset.create_split_array(splits)
    return path


@either_way
def test_dense_file_written_by_fuel(in_memory):
    dataset = H5PYDataset(DENSE, ("test",), load_in_memory=in_memory)
    assert (dataset.sources, dataset.num_examples) == (("features", "targets"), 10)
    for request in (3, slice(2, 5), slice(0, 9, 4), [5, 1, 5, 0], np.array([9, 2], "uint8")):
        features, targets = dataset.get_data(dataset.open(), request)
        assert_array_equal(features, FEATURES[20:][request], strict=True)
        assert_array_equal(targets, TARGETS[20:][request], strict=True)
    assert dataset.axis_labels == LABELS
    assert dataset.spec["features"] == SourceSpec("uint8", (1, 3, 4), LABELS["features"][1:])
    assert (dataset.data_sources is not None) == in_memory
    assert dataset.stream(4).stateless


@either_way
def test_ragged_file_written_by_fuel(in_memory):
    dataset = H5PYDataset(RAGGED, ("valid",), load_in_memory=in_memory)
    images, targets = dataset.get_data(None, [4, 0, 4])
    assert (images.dtype, images.shape) == (object, (3,))
    assert targets.tolist() == [[90], [10], [90]]
    images[2][...] = 0
    assert_array_equal(images[0], image(9), strict=True)
    for i, (example, _) in enumerate(dataset.get_example_stream()):
        assert_array_equal(example, image(2 * i + 1), strict=True)
    assert dataset.vlen_sources == ["images"]
    axes = ("channel", "height", "width")
    assert dataset.axis_labels["images"] == ("batch", *axes)
    assert dataset.spec["images"] == SourceSpec("uint8", (None, None, None), axes)


def test_splits_are_united_in_file_order_with_the_sources_that_all_have():
    both = H5PYDataset(RAGGED, ["valid", "train"])
    assert both[:][1].ravel().tolist() == list(range(0, 100, 10))
    assert both.subsets[0].list_or_slice == slice(0, 10)
    mixed = H5PYDataset(RAGGED, ("unlabeled", "train"))
    assert mixed.sources == ("images",)
    assert mixed.subsets[0].list_or_slice == [0, 2, 4, 6, 8, 10, 11]


@either_way
@pytest.mark.parametrize(("subset", "rows"), [(slice(1, 3), [3, 5]), ([4, 0, 4], [1, 9])])
def test_subset_counts_within_the_splits(subset, rows, in_memory):
    dataset = H5PYDataset(RAGGED, ("valid",), subset, in_memory, sources=("targets",))
    assert dataset[:][0].ravel().tolist() == [10 * row for row in rows]
    assert [subset.list_or_slice for subset in dataset.subsets] == [rows]


def test_static_methods_describe_an_open_file():
    with h5py.File(RAGGED) as file:
        assert H5PYDataset.get_all_splits(file) == ("train", "valid", "unlabeled")
        assert H5PYDataset.get_all_sources(file) == ("images", "targets")
        assert H5PYDataset.get_provided_sources(file, "unlabeled") == ("images",)
        assert H5PYDataset.get_vlen_sources(file) == ["images"]
        assert H5PYDataset.get_axis_labels(file)["targets"] == ("batch", "index")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"which_sets": "train"}, r"such as \('train',\)"),
        ({"which_sets": ()}, "tuple of splits"),
        ({"which_sets": ("dev",)}, r"no split 'dev', only \('test', 'train'\)"),
        ({"which_sets": ("test",), "subset": slice(0, 11)}, "within the 10 examples"),
        ({"which_sets": ("test",), "sources": ("labels",)}, "cannot give the sources"),
    ],
)
def test_bad_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        H5PYDataset(DENSE, **options)


@pytest.mark.parametrize("bad", [None, 20, -1, [0, 20], [-1], slice(15, 25), "all"])
def test_request_never_strays_into_the_next_split(bad):
    with pytest.raises(ValueError, match=r"request|out of range|within the 20|flat list"):
        H5PYDataset(DENSE, ("train",)).get_data(None, bad)


def test_indexing_follows_python():
    dataset = H5PYDataset(DENSE, ("train",))
    for key in (-1, slice(15, 25), slice(None, None, -3), [-2, 0], slice(3, 3)):
        assert_array_equal(dataset[key][0], FEATURES[:20][key], strict=True)
    with pytest.raises(IndexError):
        dataset[20]


def test_file_with_no_splits_shows_code_that_works(tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["x"] = [4, 5]
    with pytest.raises(ValueError, match="no 'split' attribute") as caught:
        H5PYDataset(tmp_path / "plain.h5", ("train",))
    names = {"h5py": h5py, "IndexableDataset": IndexableDataset}
    for line in str(caught.value).splitlines()[2:]:
        exec(line.strip(), names)
    assert names["dataset"][1] == (5,)


def test_missing_file_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.h5"):
        H5PYDataset(tmp_path / "absent.h5", ("train",))


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"a": {"x": (0, 9)}, "b": {"x": (0, 1)}}, "split 'a' does not fit the source 'x'"),
        ({"a": {"x": (0, 1)}, "b": {"y": (0, 1)}}, "no source in common"),
        ({name: {"x": (0, 1), "y": (0, 2)} for name in "ab"}, "must have one length"),
        ({name: {"z": (0, 1)} for name in "ab"}, "source 'z', but has no such array"),
    ],
)
def test_table_that_does_not_fit_the_file_raises(splits, message, tmp_path):
    path = write(tmp_path / "a.h5", splits, x=[1, 2, 3], y=[4, 5, 6])
    with pytest.raises(ValueError, match=message):
        H5PYDataset(path, ("a", "b"))


def test_ragged_row_that_contradicts_its_shape_is_named(tmp_path):
    path = shutil.copy(RAGGED, tmp_path)
    with h5py.File(path, "r+") as file:
        file["images_shapes"][2] = (7, 7, 7)
    with pytest.raises(ValueError, match="row 2 has 24 values"):
        H5PYDataset(path, ("train",))[1]


def test_accented_names_empty_splits_and_unlabelled_axes(tmp_path):
    splits = {"été": {"clé": (1, 3, None, "né")}, "none": {"clé": (3, 3)}}
    path = write(tmp_path / "a.h5", splits, clé=np.eye(3))
    dataset = H5PYDataset(path, ("été", "none"))
    assert_array_equal(dataset[:][0], np.eye(3)[1:])
    assert dataset.axis_labels == {"clé": ("", "")}
    assert dataset.stream(2).spec["clé"] == SourceSpec("float64", (3,))
    assert list(H5PYDataset(path, ("none",))) == []


def test_table_whose_numbers_are_arrays_of_one_is_read(tmp_path):
    numbers = [("start", "i8", (1,)), ("stop", "i8", (1,)), ("available", "?", (1,))]
    table = np.array([("a", "x", 1, 3, True)], [("split", "S1"), ("source", "S1"), *numbers])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file.attrs["split"] = [7, 8, 9], table
    assert H5PYDataset(tmp_path / "a.h5", ("a",))[:][0].tolist() == [8, 9]


def test_labels_survive_in_a_subclass_that_overrides_get_data():
    class Halved(H5PYDataset):
        def get_data(self, state=None, request=None):
            features, targets = super().get_data(state, request)
            return features / 2, targets

    dataset = Halved(DENSE, ("train",))
    stream = DataStream(dataset, SequentialScheme(4, 2))
    assert stream.axis_labels == LABELS
    assert stream.spec["features"].dtype is None
    assert not stream.stateless
    assert_array_equal(dataset[1][0], FEATURES[1] / 2)


def test_given_labels_win():
    dataset = H5PYDataset(DENSE, ("train",), axis_labels={"targets": ("batch", "class")})
    assert dataset.axis_labels == {"targets": ("batch", "class")}


@either_way
@pytest.mark.parametrize("path", [DENSE, RAGGED])
def test_pickles_and_resumes(path, in_memory):
    assert_pickles_and_resumes(
        lambda: H5PYDataset(path, ("train",), [0, 1, 3], in_memory).stream(2, shuffle=True)
    )


def test_data_in_memory_is_not_pickled_unless_it_was_assigned(tmp_path):
    path = write(tmp_path / "a.h5", {"a": {"x": (0, 9000)}}, x=np.arange(9000))
    dataset = H5PYDataset(path, ("a",), load_in_memory=True)
    assert len(pickle.dumps(dataset)) < 2500
    dataset.data_sources = (dataset.data_sources[0] / 2,)
    path.unlink()
    copy = pickle.loads(pickle.dumps(dataset))
    assert (copy[3], copy.spec["x"].dtype) == ((1.5,), "float64")


def test_data_in_memory_needs_the_file_no_more_and_is_not_changed_through_a_batch(tmp_path):
    dataset = H5PYDataset(shutil.copy(RAGGED, tmp_path), ("train",), load_in_memory=True)
    Path(dataset.path).unlink()
    for value in dataset[0]:
        value += 1
    assert_array_equal(dataset[0][0], image(0))
    assert dataset[0][1] == [0]


def test_only_the_chosen_sources_are_loaded_even_for_a_fingerprint(tmp_path):
    splits = {"a": {"x": (0, 2), "huge": (0, 2)}}
    with h5py.File(write(tmp_path / "a.h5", splits, x=[1, 2]), "r+") as file:
        file.create_dataset("huge", (2, 2**50), "uint8", chunks=(1, 8))
    dataset = H5PYDataset(tmp_path / "a.h5", ("a",), load_in_memory=True, sources=("x",))
    assert not describe(dataset).unknown
    assert [source.tolist() for source in dataset.data_sources] == [[1, 2]]


def test_open_file_is_borrowed_and_left_open():
    with h5py.File(DENSE) as file:
        dataset = H5PYDataset(file, ("train",))
        dataset.stream(4).close()
        assert file
    assert_array_equal(dataset[3][0], FEATURES[3])


@pytest.mark.parametrize("kind", ["core", "buffer"])
def test_file_in_memory_reads_and_pickles(kind):
    core = {"driver": "core", "backing_store": False}
    with (
        h5py.File("never.h5", "w", **core) if kind == "core" else h5py.File(io.BytesIO(), "w") as f
    ):
        fill_hdf5_file(f, [("a", "x", np.arange(5))])
        pickled = pickle.dumps(H5PYDataset(f, ("a",)))
    assert pickle.loads(pickled)[[4, 1]][0].tolist() == [4, 1]


def test_driver_is_used():
    dataset = H5PYDataset(DENSE, ("train",), driver="core")
    assert_array_equal(dataset[[3, 1]][0], FEATURES[[3, 1]])
    assert dataset._hdf5_file.handle.file.driver == "core"


def test_file_can_be_rewritten_unless_being_read_and_the_fingerprint_notices(tmp_path):
    path = write(tmp_path / "a.h5", {"a": {"x": (0, 2)}}, x=[1, 2])
    dataset = H5PYDataset(path, ("a",))
    stream = dataset.stream(2)
    before = describe(dataset)
    assert next(iter(stream))[0].tolist() == [1, 2]
    stream.close()
    assert describe(dataset) == before
    write(path, {"a": {"x": (0, 2)}}, x=[3, 4], padding=np.zeros(999))
    assert str(path) in " ".join(differences(before.facts, describe(dataset).facts))
    assert dataset[1] == (4,)


def test_checkpoint_holds_for_a_copy_of_the_file_but_not_for_another_split(tmp_path):
    state = iter(H5PYDataset(RAGGED, ("train",)).stream(2)).state_dict()
    iter(H5PYDataset(shutil.copy(RAGGED, tmp_path), ("train",)).stream(2)).load_state_dict(state)
    with pytest.raises(ValueError, match="another pipeline"):
        iter(H5PYDataset(RAGGED, ("valid",)).stream(2)).load_state_dict(state)


def test_spawned_child_reads_a_file_that_the_parent_still_has_open_for_writing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        fill_hdf5_file(file, [("a", "x", np.arange(5))])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            (values,) = pool.apply(H5PYDataset(file, ("a",)).get_data, (None, [4, 1]))
    assert values.tolist() == [4, 1]


def test_concatenated_files_are_not_said_to_change_between_epochs(caplog):
    dataset = ConcatenatedDataset(H5PYDataset(DENSE, (name,)) for name in ("train", "test"))
    assert_array_equal(dataset[-1][0], FEATURES[-1])
    assert not caplog.text
