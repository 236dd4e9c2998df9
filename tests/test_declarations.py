import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from fuel_stream.schemes import ConstantScheme, SequentialScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import (
    AgnosticSourcewiseTransformer,
    Batch,
    Cast,
    ElementwiseTransformer,
    Transformer,
)

UNKNOWN = SourceSpec()


def stream(batch_size=None):
    return IndexableDataset({"x": np.zeros((4, 3)), "y": np.arange(4)}).stream(batch_size)


class Cutting:
    def transform_any_source(self, source_data, source_name):
        return source_data[:1]


class Overriding(Cast):
    transform_any_source = Cutting.transform_any_source


class MixedIn(Cutting, Cast):
    pass


class Grandchild(Overriding):
    pass


@pytest.mark.parametrize("cls", [Overriding, MixedIn, Grandchild])
def test_overriding_a_data_hook_drops_what_the_parent_declared(cls):
    stage = cls(stream(2), "f4", which_sources="x")
    assert stage.spec["x"] == UNKNOWN
    assert (stage.stateless, stage.is_rowwise, stage.num_examples) == (False, False, None)


def test_a_subclass_that_only_sets_arguments_keeps_it_all():
    class ToFloat(Cast):
        def __init__(self, data_stream):
            super().__init__(data_stream, "f4")

    assert ToFloat(stream()).spec["x"] == SourceSpec("f4", (3,))
    assert ToFloat(stream()).stateless


def test_a_subclass_may_declare_anew():
    class Declared(Cast):
        stateless = True
        transform_any_source = Cutting.transform_any_source

        def transform_spec(self, spec):
            return {"x": SourceSpec("f8", (1,))}

    stage = Declared(stream(), "f4")
    assert stage.spec == {"x": SourceSpec("f8", (1,)), "y": UNKNOWN}
    assert stage.stateless


def test_a_plain_transformer_is_unknown_not_unchanged():
    class Plain(Transformer):
        def transform_example(self, example):
            return example

    stage = Plain(stream(), True)
    assert set(stage.spec.values()) == {UNKNOWN}
    assert (stage.stateless, stage.num_examples) == (False, 4)


def test_a_sourcewise_transformer_vouches_only_for_what_it_leaves_alone():
    class Cut(Cutting, AgnosticSourcewiseTransformer):
        pass

    assert Cut(stream(), True, "x").spec == {"x": UNKNOWN, "y": SourceSpec("i8", ())}
    assert (Cut(stream(2), False).num_examples, Cut(stream(2), False).num_batches) == (None, 2)


def test_an_elementwise_transformer_keeps_shapes_but_not_dtypes():
    class Root(ElementwiseTransformer):
        def transform_any_source(self, source_data, source_name):
            return np.sqrt(source_data)

    assert Root(stream(2)).spec["x"] == SourceSpec(None, (3,))
    assert Root(stream(2)).num_examples == 4


def test_overriding_get_data_drops_counts_and_seeking():
    class Skipping(Batch):
        def get_data(self, request=None):
            super().get_data(request)
            return super().get_data(request)

    stage = Skipping(stream(), ConstantScheme(1))
    assert (stage.num_batches, stage.stage_kind.seeks, len(list(stage))) == (None, False, 2)


def test_a_dataset_that_overrides_get_data_is_unknown_and_is_asked_with_lists():
    class Requests(IndexableDataset):
        def get_data(self, state=None, request=None):
            return (request,)

    dataset = Requests(np.zeros(3))
    assert dataset.spec == {"data": UNKNOWN}
    assert repr(list(dataset.stream(2))) == "[([0, 1],), ([2],)]"


def test_a_scheme_that_overrides_its_requests_drops_its_counts():
    class FirstOnly(SequentialScheme):
        def get_request_iterator(self):
            return iter([[0]])

    assert DataStream(IndexableDataset([1, 2, 3]), FirstOnly(3, 2)).num_batches is None
