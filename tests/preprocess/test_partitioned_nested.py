"""Lists and tuples keep their form in every partition after a source's first nested value."""

import pytest

from fuel_stream import preprocess_dataset
from tests.storage.partitions import partitions_of, stream_of
from tests.stores import every_format

GROUPS = [[(1, 2), (3, 4)], [(5, 6), None], [(7, 8), (9, 10)], [[1, 2.5], [3, 4]], [[5], (6,)]]


def save(path, groups, **options):
    stream = stream_of(path.with_name("inputs"), groups)
    return preprocess_dataset(stream, path, if_exists="update", partition_bytes=1, **options)


def assert_equals_joined(saved, path, groups):
    stream = stream_of(path.with_name("inputs"), groups)
    joined = preprocess_dataset(stream, path.with_stem("joined"), if_exists="overwrite")
    assert saved.spec == joined.spec
    # Records give the rows before the first nested value as they were written, as arrays.
    start = 4 * (path.suffix == ".records" and None in groups[1])
    assert repr(list(saved)[start:]) == repr(list(joined)[start:])


@pytest.mark.slow
@every_format
@pytest.mark.parametrize("workers", [0, 2])
def test_later_partitions_give_lists_and_tuples_as_they_were(quick_path, suffix, workers):
    saved = save(path := quick_path / f"store{suffix}", GROUPS, workers=workers)
    assert len(partitions_of(path)) == len(GROUPS)
    assert repr([x for (x,) in saved][4:]) == repr([x for group in GROUPS[2:] for x in group])
    assert_equals_joined(saved, path, GROUPS)


@pytest.mark.slow
@every_format
@pytest.mark.parametrize("workers", [0, 2])
def test_an_update_keeps_the_old_partitions_and_the_new_tuples(quick_path, suffix, workers):
    save(path := quick_path / f"store{suffix}", GROUPS)
    before = partitions_of(path)
    saved = save(path, groups := [*GROUPS, [(11, 12)], [(13,)], [[14, 0.5]]], workers=workers)
    assert partitions_of(path)[: len(before)] == before
    assert_equals_joined(saved, path, groups)


@pytest.mark.parametrize("kind", [list, tuple])
def test_an_update_that_adds_or_removes_the_first_none_equals_a_rebuild(quick_path, kind):
    path = quick_path / "store.h5"
    for second in ([kind((3, 4))], [None], [kind((3, 4))]):
        groups = [[kind((1, 2))], second, [kind((5, 6))], [kind((7, 8))]]
        assert_equals_joined(save(path, groups), path, groups)


def test_an_appended_tuple_stays_one(quick_path):
    save(path := quick_path / "store.zarr", GROUPS)
    more = stream_of(quick_path / "more", [[(11, 12)]])
    assert preprocess_dataset(more, path, if_exists="append")[-1] == ((11, 12),)
