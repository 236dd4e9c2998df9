import pickle

import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import (
    Batch,
    Cast,
    Filter,
    Flatten,
    Mapping,
    Merge,
    Padding,
    Rename,
    Unpack,
)

LABELS = {"x": ("batch", "time", "channel")}


def dataset(labels=LABELS):
    return IndexableDataset({"x": np.zeros((4, 3, 2)), "y": np.arange(4)}, axis_labels=labels)


def test_no_labels_are_none_all_the_way():
    assert dataset(None).axis_labels is None
    assert dataset(None).stream(2).pipe(Flatten).pipe(Unpack).axis_labels is None


def test_the_batch_label_comes_and_goes():
    examples = dataset().stream()
    batches = Batch(examples, ConstantScheme(2))
    assert examples.axis_labels == Unpack(batches).axis_labels == {"x": ("time", "channel")}
    assert batches.axis_labels == LABELS
    assert batches.spec == examples.spec


def test_an_example_stream_drops_the_batch_label_that_it_is_given():
    stream = DataStream(dataset(None), SequentialExampleScheme(4), axis_labels=LABELS)
    assert stream.axis_labels == {"x": ("time", "channel")}


@pytest.mark.parametrize("labels", [{"x": "batch"}, {"x": None}, {"absent": ("batch", "index")}])
def test_loose_labels_pass_through_as_given(labels):
    stream = dataset(None).stream(2)
    stream.axis_labels = labels
    after = stream.pipe(Cast, "f4").pipe(Filter, bool).pipe(Rename, {"y": "z"})
    assert after.axis_labels == labels
    assert after.spec["x"] == SourceSpec("f4", (3, 2))


def test_labels_that_do_not_fit_the_shape_stay_out_of_the_spec():
    assert dataset({"x": ("batch", "feature")}).stream(2).spec["x"].axis_labels is None


def test_an_argument_wins_and_leaves_the_upstream_alone():
    upstream = dataset().stream(2)
    stream = Cast(upstream, "f4", axis_labels={"x": ("batch", "a", "b")})
    assert stream.spec["x"].axis_labels == ("a", "b")
    assert upstream.axis_labels == LABELS


def test_editing_labels_in_place_reaches_the_spec_of_that_stage_only():
    upstream = dataset().stream(2)
    stream = Cast(upstream, "f4")
    stream.axis_labels["y"] = ("batch",)
    assert stream.spec["y"].axis_labels == ()
    assert upstream.axis_labels == LABELS


def test_a_label_can_be_removed_in_place():
    stream = Cast(dataset().stream(2), "f4")
    assert stream.axis_labels.pop("x") == LABELS["x"]
    assert stream.axis_labels == {}


def test_labels_pickle_without_their_stream():
    stream = Cast(IterableDataset({"x": (n for n in ())}, axis_labels=LABELS).stream(2), "f4")
    assert pickle.loads(pickle.dumps(stream.axis_labels)) == LABELS


def test_flatten_names_one_feature_axis_and_keeps_none():
    labelled = dataset({"x": ("rows", "time", "channel"), "y": None})
    assert Flatten(labelled.stream(2)).axis_labels == {"x": ("rows", "feature"), "y": None}
    assert Flatten(dataset().stream()).axis_labels == {"x": ("feature",)}


def test_labels_survive_padding_merging_and_added_sources():
    stream = dataset().stream(2)
    assert Padding(stream, "x").axis_labels == {**LABELS, "x_mask": ("batch", "time")}
    assert Merge([stream], ("a", "b")).axis_labels == {"a": LABELS["x"]}
    assert Mapping(stream, lambda item: item[:1], add_sources="copy").axis_labels == LABELS


def test_labels_are_never_guessed_through_a_function():
    assert Mapping(dataset().stream(2), tuple).axis_labels is None
