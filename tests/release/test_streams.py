"""Seeded pipelines yield what they did in each release, and its states continue."""

from contextlib import closing

import pytest

from tests.release.recording import PIPELINES, RELEASES, cases, items

pytestmark = pytest.mark.filterwarnings(r"ignore:SourcewiseMapping\(Jitter\) draws from")


@pytest.mark.parametrize(("commit", "name"), cases("pipelines"))
def test_seeded_items_stay_the_same(record, name):
    with closing(PIPELINES[name]()) as stream:
        assert [items(stream) for _ in range(3)] == record["pipelines"][name]["epochs"]


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "name"), cases("pipelines"))
def test_states_continue_exactly(record, name):
    epochs = record["pipelines"][name]["epochs"]
    for epoch, position, state in record["pipelines"][name]["states"]:
        with closing(PIPELINES[name]()) as stream:
            iterator = stream.get_epoch_iterator()
            iterator.load_state_dict(state)
            assert items(iterator) == epochs[epoch][position:]
            assert items(stream) == epochs[epoch + 1]


@pytest.mark.parametrize("commit", RELEASES)
@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("Cast-dense-batches", "Flatten-dense-batches"),
        ("partial", "closure"),
        ("WeightedSampler", "by_class"),
        ("stream-shuffle-True-alone", "stream-shuffle-False-alone"),
    ],
)
def test_states_are_refused_by_other_stages_and_other_orders(record, name, other):
    *_, state = record["pipelines"][name]["states"][0]
    iterator = PIPELINES[other]().get_epoch_iterator()
    with pytest.raises(ValueError, match=r"another pipeline|cannot be continued"):  # noqa: PT012
        iterator.load_state_dict(state)
        next(iterator)


@pytest.mark.parametrize(("commit", "name"), cases("in_torch"))
def test_torch_states_continue_exactly(record, name):
    pytest.importorskip("torch")
    from fuel_stream.pytorch import TorchStream

    epochs, stream = record["torch"][name]["epochs"], TorchStream(PIPELINES[name]())
    assert [items(stream) for _ in range(3)] == epochs
    stream = TorchStream(PIPELINES[name]())
    stream.load_state_dict(record["torch"][name]["state"])
    assert [items(stream), items(stream)] == [epochs[1][1:], epochs[2]]
