"""Seeded pipelines yield what they did in the release, and its states and pickles continue."""

import pickle
from contextlib import closing

import pytest

from tests.release import sources, user_code
from tests.release.recording import IN_TORCH, PICKLED, PIPELINES, items, plain_spec

pytestmark = pytest.mark.filterwarnings(r"ignore:SourcewiseMapping\(Jitter\) draws from")


@pytest.fixture
def unpickle(fixtures):
    return lambda name: pickle.loads((fixtures / "pickles" / name).read_bytes())


@pytest.mark.parametrize("name", PIPELINES)
def test_seeded_items_stay_the_same(record, name):
    with closing(PIPELINES[name]()) as stream:
        assert [items(stream) for _ in range(3)] == record["pipelines"][name]["epochs"]


@pytest.mark.parametrize("name", PIPELINES)
def test_states_continue_exactly(record, needs_same_python, name):
    needs_same_python(name in user_code.PIPELINES)
    epochs = record["pipelines"][name]["epochs"]
    for epoch, position, state in record["pipelines"][name]["states"]:
        with closing(PIPELINES[name]()) as stream:
            iterator = stream.get_epoch_iterator()
            iterator.load_state_dict(state)
            assert items(iterator) == epochs[epoch][position:]
            assert items(stream) == epochs[epoch + 1]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("ShuffledScheme", "ShuffledScheme-rng"),
        ("RandomFlip-dense-batches", "RandomFlip-seeded-dense-batches"),
        ("Cast-dense-batches", "Flatten-dense-batches"),
        ("partial", "closure"),
    ],
)
def test_states_are_refused_by_another_pipeline(record, name, other):
    *_, state = record["pipelines"][name]["states"][0]
    with pytest.raises(ValueError, match="another pipeline"):
        PIPELINES[other]().get_epoch_iterator().load_state_dict(state)


@pytest.mark.parametrize("name", PICKLED)
def test_pickles_continue_exactly(record, unpickle, name):
    epochs = record["pipelines"][name]["epochs"]
    with closing(unpickle(f"{name}.stream")) as stream:
        assert items(stream) == epochs[0]
    for number, (epoch, position, _) in enumerate(record["pipelines"][name]["states"]):
        iterator = unpickle(f"{name}.{number}")
        with closing(iterator.data_stream) as stream:
            assert items(iterator) == epochs[epoch][position:]
            assert items(stream) == epochs[epoch + 1]


@pytest.mark.parametrize("name", PICKLED)
def test_pickles_give_states_that_a_new_pipeline_loads(record, unpickle, needs_same_python, name):
    needs_same_python(name in user_code.PIPELINES)
    entry, old = record["pipelines"][name], unpickle(f"{name}.0")
    epoch, position, _ = entry["states"][0]
    with closing(old.data_stream), closing(PIPELINES[name]()) as stream:
        iterator = stream.get_epoch_iterator()
        iterator.load_state_dict(old.state_dict())
        assert items(iterator) == entry["epochs"][epoch][position:]


@pytest.mark.parametrize("name", sources.DATASETS)
def test_pickles_of_datasets_and_specs_equal_new_ones(record, unpickle, name):
    dataset, spec = unpickle(f"{name}.dataset"), unpickle(f"{name}.spec")
    assert items(dataset.stream()) == record["pipelines"][f"{name}-examples"]["epochs"][0]
    assert plain_spec(spec) == record["datasets"][name]
    assert spec == dict(dataset.spec) == dict(sources.DATASETS[name]().spec)


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_states_and_pickles_continue_exactly(record, unpickle, name):
    pytest.importorskip("torch")
    from fuel_stream.pytorch import TorchStream

    epochs = record["torch"][name]["epochs"]
    for stream in (TorchStream(PIPELINES[name]()), unpickle(f"{name}.torch")):
        assert [items(stream) for _ in range(3)] == epochs
    stream = TorchStream(PIPELINES[name]())
    stream.load_state_dict(record["torch"][name]["state"])
    assert [items(stream), items(stream)] == [epochs[1][1:], epochs[2]]
