"""Random patches at new positions in each epoch."""

import contextlib
import itertools

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ConcatenatedDataset, MixedDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.grids import PatchDataset
from fuel_stream.schemes import ShuffledScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Parallel

SHUFFLES = [False, True, "chunks"]


def drawn(resample=True, seed=3, **options):
    """Each patch starts with its own position."""
    line = zarr.array(np.arange(5000), chunks=2000)
    return PatchDataset.random(
        line, {"x": 4}, 10, axis_labels="x", seed=seed, resample=resample, **options
    )


def starts(items):
    found = []
    for patches, positions in items:
        assert_array_equal(patches[..., 0], positions[..., 0, 0])
        found += np.ravel(patches[..., 0]).tolist()
    return found


def expected(epoch):
    return sorted(starts(drawn().for_epoch(epoch)))


def test_epochs_differ_and_follow_from_the_seed():
    assert starts([drawn()[:]]) == starts(drawn(resample=False))
    assert len({tuple(expected(epoch)) for epoch in range(4)}) == 4
    assert expected(1) == expected(1) != sorted(starts(drawn(seed=4).for_epoch(1)))


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_ranks_share_out_each_epochs_patches(shuffle, batch_size):
    ranks = [drawn().stream(batch_size, shuffle=shuffle, rank=r, world_size=2) for r in (0, 1)]
    assert ranks[0].num_examples == 5
    for epoch in range(3):
        assert sorted(starts(ranks[0]) + starts(ranks[1])) == expected(epoch)


@pytest.mark.parametrize("join", [ConcatenatedDataset, lambda both: MixedDataset(both, [1, 1], 20)])
def test_joined_images_get_new_positions(join):
    images = [drawn(), drawn(seed=4)]
    stream = join(images).stream(4, shuffle=True)
    for epoch in range(3):
        own = [start for image in images for start in starts(image.for_epoch(epoch))]
        assert sorted(starts(stream)) == sorted(own)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_mix_of_fixed_and_new_positions_keeps_its_spec_and_resumes(shuffle):
    def mix():
        return MixedDataset([drawn(resample=False, seed=4), drawn()], [1, 1], 20)

    assert mix().spec == drawn().spec
    stream, fixed = mix().stream(shuffle=shuffle), starts(drawn(resample=False, seed=4))
    for epoch in range(2):
        assert sorted(starts(stream)) == sorted(fixed + expected(epoch))
    assert_resumable(lambda: mix().stream(8, shuffle=shuffle))


def test_a_scheme_of_ones_own_also_gets_new_positions():
    stream = DataStream(drawn(), ShuffledScheme(10, 4))
    assert [sorted(starts(stream)) for _ in range(3)] == [expected(n) for n in range(3)]
    assert_resumable(lambda: DataStream(drawn(), ShuffledScheme(10, 4)))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_stream_resumes_in_any_epoch(shuffle):
    assert_resumable(lambda: drawn().stream(4, shuffle=shuffle))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_later_epoch_resumes_on_more_ranks(shuffle):
    stream = drawn().stream(2, shuffle=shuffle)
    list(stream)
    iterator = iter(stream)
    seen = starts(itertools.islice(iterator, 2))
    for rank in (0, 1):
        resumed = iter(drawn().stream(2, shuffle=shuffle, rank=rank, world_size=2))
        resumed.load_state_dict(iterator.state_dict())
        seen += starts(resumed)
    assert sorted(seen) == expected(1)


@pytest.mark.parametrize("backend", ["thread", "process"])
@pytest.mark.slow
def test_workers_read_the_same_patches(backend):
    plain = drawn().stream(3, shuffle="chunks")
    parallel = Parallel(drawn().stream(3, shuffle="chunks"), 2, backend=backend)
    with contextlib.closing(parallel):
        for _ in range(3):
            assert starts(parallel) == starts(plain)


def test_every_epoch_keeps_to_the_mask():
    stream = drawn(mask=np.arange(10) == 7, min_coverage=1).stream(5)
    assert all(3500 <= start <= 3996 for _ in range(3) for start in starts(stream))


def test_a_save_holds_the_first_epoch_and_is_reused(tmp_path):
    def save(**options):
        return preprocess_dataset(drawn(**options).stream(4), tmp_path / "patches.h5")

    assert sorted(starts(save().stream())) == sorted(starts(save().stream())) == expected(0)
    with pytest.raises(StaleStoreError):
        save(seed=4)
