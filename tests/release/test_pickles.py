"""A pickled pipeline loads only in the version that made it."""

import itertools
import pickle

import pytest

from tests.release.recording import PIPELINES, RELEASES


@pytest.mark.parametrize(
    ("commit", "name"),
    [*itertools.product(RELEASES, ["stream", "iterator", "dataset"]), ("ffb74d0", "torch")],
)
def test_a_releases_pickle_is_refused_with_the_way_out(fixtures, name):
    if name == "torch":
        pytest.importorskip("torch")
    with pytest.raises(pickle.UnpicklingError, match=r"fuel_stream 0\.1.*state_dict"):
        pickle.loads((fixtures / "pickles" / name).read_bytes())


def test_so_is_one_of_any_other_version(monkeypatch):
    data = pickle.dumps(iter(PIPELINES["ShuffledScheme"]()))
    assert list(pickle.loads(data))
    monkeypatch.setattr("fuel_stream.core.pickles.VERSION", "99")
    with pytest.raises(pickle.UnpicklingError, match="not in 99"):
        pickle.loads(data)
