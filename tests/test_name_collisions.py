"""A subclass may use these everyday names for its own ends."""

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Batch, Transformer

NAMES = [
    "batch",
    "categories",
    "epoch_counts",
    "epoch_progress",
    "example_bytes",
    "example_lengths",
    "failures",
    "first_epoch",
    "get_block",
    "is_indexable",
    "known_length",
    "lengths",
    "output_labels",
    "output_spec",
    "pipe",
    "produces_batches",
    "profile",
    "rows_per_block",
    "select",
    "skipped_examples",
    "split",
    "stage_name",
]


def helper(self):
    return "own"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("is_method", [False, True], ids=["attribute", "method"])
def test_a_subclass_keeps_a_member_of_its_own(name, is_method, tmp_path):
    def own(base, *args, members=(), **kwargs):
        members = dict(members) | ({name: helper} if is_method else {})
        instance = type("Own", (base,), members)(*args, **kwargs)
        if not is_method:
            setattr(instance, name, "own")
        return instance

    dataset = own(IndexableDataset, {"x": np.arange(4)})
    scheme = own(SequentialExampleScheme, 4)
    members = {"transform_example": lambda self, example: (example[0] * 2,)}
    doubled = own(Transformer, DataStream(dataset, scheme), produces_examples=True, members=members)
    batches = Batch(doubled, ConstantScheme(2))

    assert batches.axis_labels is None
    assert [x.tolist() for (x,) in batches] == [[0, 2], [4, 6]]
    assert sorted(x for (x,) in dataset.stream(shuffle="chunks")) == [0, 1, 2, 3]
    assert preprocess_dataset(doubled, tmp_path / "a.h5")[:][0].tolist() == [0, 2, 4, 6]
    assert preprocess_dataset(dataset, tmp_path / "b.h5")[:][0].tolist() == [0, 1, 2, 3]
    for instance in (dataset, scheme, doubled):
        member = getattr(instance, name)
        assert (member() if is_method else member) == "own"
