import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream import SourceSpec
from fuel_stream.core.values import object_array
from fuel_stream.datasets import ConcatenatedDataset, IndexableDataset, IterableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.testing import _equal, assert_resumable
from fuel_stream.transformers import Batch
from tests.samplers.helpers import ListsOnly, Recording

COLUMNS = {
    "dense": np.arange(24, dtype=">i2").reshape(12, 2),
    "names": [f"row {row}" for row in range(12)],
    "ragged": object_array([np.arange(row) for row in range(12)]),
    "sparse": scipy.sparse.random_array((12, 5), density=0.4, format="csr", rng=0),
}
rows = st.integers(-12, 11)


def joined(*parts, **kwargs):
    return ConcatenatedDataset(map(IndexableDataset, parts), **kwargs)


@given(st.lists(st.integers(0, 12), max_size=4), rows | st.lists(rows) | st.slices(12))
def test_any_request_gives_what_the_whole_would(cuts, wanted):
    edges = [0, *sorted(cuts), 12]
    parts = map(IndexableDataset, [COLUMNS] * len(edges), edges, edges[1:])
    dataset, whole = ConcatenatedDataset(parts), IndexableDataset(COLUMNS)
    assert _equal(dataset[wanted], whole[wanted])
    assert (len(dataset), dataset.spec) == (12, whole.spec)


def test_a_request_is_one_read_of_each_dataset_that_it_touches():
    parts = [Recording(3), Recording(3), Recording(3)]
    assert ConcatenatedDataset(parts)[[8, 1, 6, 1]][0].tolist() == [2, 1, 0, 1]
    assert [part.reads for part in parts] == [[[1, 1]], [], [[2, 0]]]


def test_sources_are_matched_by_name_and_can_be_chosen():
    parts = {"a": [1], "b": [2]}, {"b": [4], "a": [3]}
    assert joined(*parts)[:] == ([1, 3], [2, 4])
    assert joined(*parts, sources=["b"])[1] == (4,)


def test_shapes_that_differ_make_every_batch_ragged():
    dataset = joined(np.zeros((2, 3)), np.ones((2, 4)))
    assert dataset.spec["data"] == SourceSpec("f8", (None,))
    assert [row.shape for row in dataset[[3, 0]][0]] == [(4,), (3,)]
    assert dataset[[0, 1]][0].dtype == object


def test_masks_and_long_strings_survive():
    (masked,) = joined(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([3]))[[2, 1]]
    assert masked.tolist() == [3, None]
    assert joined(np.array(["a"]), np.array(["long"]))[:][0].tolist() == ["a", "long"]


def test_datasets_written_for_fuel_can_be_joined():
    doubles, names = ConcatenatedDataset([ListsOnly(), ListsOnly()])[np.array([21, 2])]
    assert (doubles.tolist(), names) == ([2, 4], ["row 1", "row 2"])


def test_a_chunk_shuffle_across_datasets_is_restored_at_every_step():
    assert_resumable(lambda: joined(np.arange(5), np.arange(5, 11)).stream(3, shuffle="chunks"))


def labelled(*labels):
    return IndexableDataset(np.zeros((1, 2, 2)), axis_labels={"data": ("batch", *labels)})


def with_classes(*classes):
    dataset = IndexableDataset([0])
    dataset.classes = classes
    return dataset


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ([], ValueError, "at least one"),
        (Recording(1), TypeError, "list of datasets"),
        ([Recording(1), IterableDataset([1])], TypeError, "Dataset 1 .* not an indexable"),
        ([Recording(1), IndexableDataset({"x": [1]})], ValueError, "Dataset 1 has the sources"),
        (
            [IndexableDataset([1]), IndexableDataset([0.5])],
            SpecError,
            "int64 .* but float64 .* dataset 1",
        ),
        (
            [IndexableDataset(np.eye(2)), IndexableDataset(scipy.sparse.eye_array(2).tocsr())],
            SpecError,
            "sparse float64",
        ),
        ([labelled("y", "x"), labelled("x", "y")], SpecError, "with axes"),
        ([with_classes("cat", "dog"), with_classes("dog")], SpecError, "different classes"),
    ],
)
def test_datasets_that_do_not_fit_together_are_refused(parts, error, message):
    with pytest.raises(error, match=message):
        ConcatenatedDataset(parts)


def test_undeclared_dtypes_that_differ_are_not_cast():
    class Floats(ListsOnly):
        def get_data(self, state=None, request=None):
            return np.ones(len(request)), request

    with pytest.raises(SpecError, match="'double' has the dtypes"):
        ConcatenatedDataset([ListsOnly(), Floats()])[[0, 20]]


def test_a_row_beyond_the_last_dataset_raises():
    with pytest.raises(IndexError, match="Example 2 is out of range: there are 2"):
        joined([1], [2])[[0, 2]]


def test_what_numbers_stand_for_is_kept_and_so_checked_when_nested():
    def labelled(classes):
        dataset = IndexableDataset(np.arange(2))
        dataset.classes = classes
        return dataset

    pets = ConcatenatedDataset([labelled(["cat", "dog"]), labelled(["cat", "dog"])])
    assert pets.classes == ["cat", "dog"]
    with pytest.raises(SpecError, match="different classes"):
        ConcatenatedDataset([pets, labelled(["dog", "cat"])])


@pytest.mark.parametrize("form", [list, np.array])
def test_batch_stacks_the_examples_of_lists_as_it_does_those_of_arrays(form):
    dataset = joined(form([[1, 2]]), form([[3, 4], [5, 6]]))
    (batch,) = next(iter(Batch(dataset.stream(), ConstantScheme(3))))
    assert batch.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_sources_that_are_not_chosen_need_not_agree():
    parts = [{"t": np.arange(2), "id": np.zeros(2, dtype)} for dtype in ("i4", "f8")]
    dataset = joined(*parts, sources=["t"])
    assert dataset.provides_sources == ("t",)
    assert dataset[[3, 0]][0].tolist() == [1, 0]
    with pytest.raises(SpecError, match="leave it out with sources="):
        joined(*parts)
