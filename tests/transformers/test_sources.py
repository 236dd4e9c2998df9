import pytest

from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import FilterSources, Merge, Rename


def triples(batch_size=None):
    return IndexableDataset({"a": [1, 2], "b": ["x", "y"], "c": [0.5, 1.5]}).stream(batch_size)


def test_swapped_names_take_their_specs_along():
    stream = Rename(triples(), {"a": "b", "b": "a"})
    assert (stream.sources, stream.spec["a"].dtype) == (("b", "a", "c"), str)
    assert list(stream) == list(triples())


@pytest.mark.parametrize(("choice", "warnings"), [("warn", 1), ("ignore", 0)])
def test_a_missing_name_may_be_let_pass(choice, warnings, caplog):
    assert Rename(triples(), {"z": "a"}, choice).sources == ("a", "b", "c")
    assert len(caplog.records) == warnings


def test_filtered_sources_keep_the_streams_order():
    stream = FilterSources(triples(), ["c", "a"])
    assert (stream.sources, list(stream)) == (("a", "c"), [(1, 0.5), (2, 1.5)])


def test_a_merge_that_is_not_strict_ends_with_its_shortest_stream_and_starts_afresh():
    sides = [IndexableDataset([7, 8, 9]).stream(), FilterSources(triples(), "b")]
    stream = Merge(sides, "nb", strict=False)
    assert list(stream) == list(stream) == [(7, "x"), (8, "y")]
    assert stream.num_examples == 2


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: Rename(triples(), {"z": "y"}), KeyError, "cannot find"),
        (lambda: Rename(triples(), {"a": "b"}), KeyError, "one name"),
        (lambda: Rename(triples(), {}, "skip"), ValueError, "on_non_existent"),
        (lambda: FilterSources(triples(), ["z"]), ValueError, "'z'"),
        (lambda: Merge([triples()], ("a", "b")), ValueError, "3 different"),
        (lambda: Merge([triples()], ("a", "b", "a")), ValueError, "3 different"),
        (lambda: Merge([triples(), triples(2)], "abcdef"), ValueError, "Batch or Unpack"),
        (lambda: Merge(triples(), "abc"), TypeError, "list of streams"),
        (lambda: Merge([triples()], "abc").get_data(1), ValueError, "no requests"),
    ],
)
def test_misuse_is_explained(use, error, message):
    with pytest.raises(error, match=message):
        use()
