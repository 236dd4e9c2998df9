import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fuel_stream import SourceSpec
from fuel_stream.datasets.toy import Spiral, SwissRoll
from tests.datasets.pickling import assert_pickles_and_resumes


def test_spiral_points_lie_on_their_arms():
    dataset = Spiral(200, classes=4, cycles=2.0)
    features, position, label = dataset[:]
    assert_array_equal(position, 2 * np.random.RandomState(1).random_sample(200))
    assert set(label) == {0, 1, 2, 3}
    points = (2 * position + 1) / 3 * np.exp(2j * np.pi * (position + label / 4))
    assert_allclose(features[:, 1] + 1j * features[:, 0], points, atol=1e-6)
    assert dataset.spec["features"] == SourceSpec("float32", (2,))


def test_swiss_roll_unrolls_to_its_positions():
    features, position = SwissRoll(200)[:]
    draws = np.random.RandomState(1).random_sample((2, 200))
    assert_allclose(position.T, [draws[0], 2 * draws[1] - 1], atol=1e-6)
    radius = (1 + 2 * draws[0]) / 3
    points = radius * np.exp(4.5j * np.pi * radius)
    assert_allclose(features[:, 0] + 1j * features[:, 1], points, atol=1e-6)
    assert_array_equal(features[:, 2], position[:, 1], strict=True)


@pytest.mark.parametrize("toy", [Spiral, SwissRoll])
def test_noise_and_seed(toy):
    assert (toy(noise=0.5).features - toy().features).std() == pytest.approx(0.5, abs=0.03)
    assert not np.array_equal(toy(seed=2).features, toy().features)
    assert_pickles_and_resumes(lambda: toy(3).stream(2, shuffle=True))
