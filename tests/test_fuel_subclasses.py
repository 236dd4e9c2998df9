"""Datasets, streams and transformers written the way that Fuel's users write them."""

import pickle

import numpy as np
import pytest
import six

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.schemes import ConstantScheme, SequentialScheme
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import (
    AgnosticSourcewiseTransformer,
    Cast,
    ExpectsAxisLabels,
    Mapping,
    Merge,
    Padding,
    ScaleAndShift,
    SourcewiseTransformer,
    Transformer,
)
from fuel_stream.utils import do_not_pickle_attributes


class Squares(Dataset):
    provides_sources = ("n", "square")
    num_examples = 4

    def get_data(self, state=None, request=None):
        rows = np.arange(4)[request]
        return self.filter_sources((rows, rows**2))


class Logged(Dataset):
    provides_sources = ("line",)
    example_iteration_scheme = None

    def __init__(self):
        super().__init__()
        self.calls = []

    def open(self):
        self.calls.append("open")
        return iter("ab")

    def close(self, state):
        self.calls.append("close")

    def get_data(self, state=None, request=None):
        return (next(state),)


def test_a_dataset_with_a_length_can_be_indexed_and_shuffled():
    dataset = Squares(sources=("square",))
    assert (len(dataset), dataset[3], dataset[[3, 1, 3]][0].tolist()) == (4, (9,), [9, 1, 9])
    assert sorted(np.concatenate([b for (b,) in dataset.stream(3, shuffle=True)])) == [0, 1, 4, 9]


@do_not_pickle_attributes("indexables")
class Reloaded(IndexableDataset):
    def __init__(self):
        super().__init__({"n": np.arange(10_000)})

    def load(self):
        self.indexables = [np.arange(10_000)]


def test_indexables_may_be_left_out_of_a_pickle_and_loaded_again():
    iterator = iter(Reloaded().stream(2))
    next(iterator)
    assert len(pickled := pickle.dumps(iterator)) < 10_000
    assert next(pickle.loads(pickled))[0].tolist() == [2, 3]


def test_a_dataset_says_what_it_lacks():
    class Nameless(Dataset):
        def get_data(self, state=None, request=None):
            return ()

    with pytest.raises(ValueError, match="provides_sources"):
        Nameless()
    with pytest.raises(ValueError, match="cube"):
        Squares(sources=("cube",))
    with pytest.raises(AttributeError, match="example_iteration_scheme"):
        _ = Squares().example_iteration_scheme


def test_a_dataset_is_opened_once_per_epoch_and_closed_once():
    dataset = Logged()
    stream = Transformer(dataset.get_example_stream(), True)
    stream.alias = stream.data_stream
    assert list(stream.alias) == list(stream.alias) == [("a",), ("b",)]
    stream.close()
    assert dataset.calls == ["open", "close", "open", "close"]


def test_merge_passes_calls_to_every_branch():
    datasets = [Logged(), Logged()]
    stream = Merge([dataset.stream() for dataset in datasets], ("a", "b"))
    stream.reset()
    stream.next_epoch()
    stream.close()
    assert [dataset.calls for dataset in datasets] == [["open", "close"] * 3] * 2


def test_default_transformers_apply_only_to_the_default_stream():
    dataset = Squares()
    dataset.default_transformers += ((ScaleAndShift, [2, 1], {"which_sources": ("n",)}),)
    stream = DataStream.default_stream(dataset, iteration_scheme=SequentialScheme(4, 4))
    assert next(iter(stream))[0].tolist() == [1, 3, 5, 7]
    assert next(iter(dataset.stream(4)))[0].tolist() == [0, 1, 2, 3]


def test_sources_may_be_chosen_before_the_base_class_knows_them():
    class Early(IndexableDataset):
        def __init__(self):
            self.sources = ("b",)
            super().__init__({"a": [1], "b": [2]})

    assert list(Early()) == [(2,)]


def test_a_dataset_may_skip_the_constructor_and_take_sizes():
    class Chapters(IterableDataset):
        sources = ("letters",)

        def __init__(self):
            self.chapter = 0

        def open(self):
            return iter(["abc", "de"][self.chapter % 2])

        def next_epoch(self, state):
            self.chapter += 1
            return self.open()

        def get_data(self, state, request):
            return ([next(state) for _ in range(request)],)

    stream = DataStream(Chapters(), ConstantScheme(2))
    assert [list(stream), list(stream)] == [[(["a", "b"],)], [(["d", "e"],)]]
    assert (stream.spec, stream.num_examples) == ({"letters": SourceSpec()}, None)
    assert_resumable(lambda: DataStream(Chapters(), ConstantScheme(1)))


def test_the_state_of_an_iterable_dataset_is_an_iterator_of_items():
    class Negated(IterableDataset):
        def get_data(self, state=None, request=None):
            return tuple(-value for value in next(state))

    assert list(Negated({"a": [1], "b": [2]})) == [(-1, -2)]


def test_an_iterable_of_ready_batches_claims_nothing_false():
    stream = DataStream(IterableDataset(np.zeros((3, 8, 2))))
    stream.produces_examples = False
    assert (stream.spec["data"], stream.num_examples, stream.num_batches) == (SourceSpec(), None, 3)


def test_assigning_sources_renames_the_spec_by_position():
    stream = IndexableDataset({"a": [1], "b": ["x"]}).stream()
    stream.sources = ("b", "a")
    assert stream.spec == {"b": SourceSpec(int, ()), "a": SourceSpec(str, ())}


def test_a_stream_needs_only_an_epoch_iterator():
    @six.add_metaclass(type(AbstractDataStream))
    class Listed(AbstractDataStream):
        sources = ("data",)

        def get_epoch_iterator(self, as_dict=False):
            return iter([(1,), (2,)])

    stream = Listed()
    with pytest.raises(ValueError, match="produces_examples"):
        Cast(stream, float)
    stream.produces_examples = True
    assert list(Cast(stream, float)) == [(1.0,), (2.0,)]


def test_a_scheme_decides_the_kind_of_item():
    with pytest.raises(ValueError, match="iteration scheme"):
        Squares().stream(2).produces_examples = True


def test_a_transformer_may_restart_its_upstream():
    class Cycling(Transformer):
        def get_data(self, request=None):
            try:
                return next(self.child_epoch_iterator)
            except StopIteration:
                self.child_epoch_iterator = self.data_stream.get_epoch_iterator()
                return next(self.child_epoch_iterator)

    def build():
        examples = Cycling(Squares(sources=("n",)).stream(shuffle=True), True)
        return Merge([examples, IterableDataset(range(6)).stream()], ("n", "step"), strict=False)

    assert len(list(build())) == 6
    assert_resumable(build)


def test_which_sources_may_be_assigned_before_or_after_the_constructor():
    class Negating(AgnosticSourcewiseTransformer):
        def __init__(self, data_stream):
            self.which_sources = "n"
            super().__init__(data_stream, True, self.which_sources)

        def transform_any_source(self, source_data, source_name):
            return -source_data

    stream = Negating(Squares().stream())
    assert list(stream)[2] == (-2, 4)
    stream.which_sources = None
    assert list(stream)[2] == (-2, -4)


@pytest.mark.parametrize("cls", [Transformer, SourcewiseTransformer])
@pytest.mark.parametrize(
    ("batch_size", "examples", "message"),
    [(None, True, "put Batch"), (2, False, "put Unpack"), (2, True, "its own get_data")],
)
def test_a_missing_hook_is_explained(cls, batch_size, examples, message):
    with pytest.raises(NotImplementedError, match=message):
        list(cls(Squares().stream(batch_size), examples))


def test_labels_are_verified_once_per_source(caplog):
    checker = ExpectsAxisLabels()
    for _ in range(2):
        checker.verify_axis_labels(("y", "x"), None, "unlabelled")
        with pytest.raises(AxisLabelsMismatchError, match="'image'"):
            checker.verify_axis_labels(("y", "x"), ("x", "y"), "image")
    assert len(caplog.records) == 1


EVERYDAY_NAMES = (
    *("spec", "_spec", "_length", "_lengths", "_name", "_progress", "_origin", "_digest"),
    *("_counts", "_hook", "_generators", "_windows", "_chosen", "_function", "_call", "_get_state"),
)


def test_a_subclass_may_keep_its_own_things_under_everyday_names(tmp_path):
    def with_own_things(cls, *args):
        class Own(cls):
            def __init__(self):
                super().__init__(*args)
                for name in EVERYDAY_NAMES:
                    setattr(self, name, "mine")

        return Own()

    def build():
        scheme = with_own_things(SequentialScheme, 4, 2)
        stream = with_own_things(DataStream, with_own_things(Squares), scheme)
        return with_own_things(Cast, with_own_things(Mapping, stream, tuple), "float32")

    stream = build()
    assert preprocess_dataset(stream, tmp_path / "own.records")[3] == (3, 9)
    assert {getattr(stream, name) for name in EVERYDAY_NAMES} == {"mine"}
    assert_resumable(build)


def test_an_assigned_spec_or_stateless_counts_as_declared():
    dataset = Squares()
    dataset.spec = {"square": SourceSpec("int64", ())}
    assert dataset.stream().spec == {"n": SourceSpec(), "square": SourceSpec("int64", ())}
    stream = Mapping(dataset.stream(), tuple)
    stream.stateless = False
    assert not stream.stage_kind.seeks


def test_a_class_may_say_that_it_produces_batches(tmp_path):
    class Batches(AbstractDataStream):
        sources, produces_examples = ("n",), False

        def get_epoch_iterator(self, as_dict=False):
            return iter([(np.arange(3),), (np.arange(3),)])

    assert len(preprocess_dataset(Batches(), tmp_path / "batches.records")) == 6


def test_sources_may_be_a_read_only_property():
    class Named(Padding):
        sources = property(lambda self: ("ids", "weights"))

    stream = Named(IterableDataset([[1], [2, 3]]).stream(2))
    assert list(next(stream.get_epoch_iterator(as_dict=True))) == ["ids", "weights"]


def test_a_dataset_may_give_its_length_by_len():
    class Sized(Squares):
        num_examples = None

        def __len__(self):
            return 3

    assert Sized().stream(2).num_batches == 2


def test_batch_sizes_are_not_taken_for_indices():
    with pytest.raises(ValueError, match="SequentialScheme"):
        iter(DataStream(IndexableDataset([1, 2, 3]), ConstantScheme(2)))
