import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ConcatenatedDataset, IndexableDataset, IterableDataset
from fuel_stream.streams.built_in import is_all_built_in
from fuel_stream.transformers import Cast, Mapping, Normalize

ARRAYS = IndexableDataset(np.zeros((6, 2)))


class Computed:
    def __len__(self):
        return 6

    def __getitem__(self, row):
        return np.zeros(2)


class OwnCast(Cast):
    pass


def test_arrays_stores_and_our_stages_are_built_in_before_and_after_reading(tmp_path):
    saved = preprocess_dataset(ARRAYS.stream(), tmp_path / "a.h5")
    for dataset in ARRAYS, saved, ConcatenatedDataset([ARRAYS, saved]):
        stream = dataset.stream(2, shuffle=True).pipe(Cast, "f4").pipe(Normalize, 0, 1)
        assert is_all_built_in(stream)
        next(iter(stream))
        assert is_all_built_in(stream)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ARRAYS.stream(2).pipe(Mapping, tuple).pipe(Cast, "f4"),
        lambda: ARRAYS.stream(2).pipe(Mapping, lambda item: item),
        lambda: ARRAYS.stream(2).pipe(OwnCast, "f4"),
        lambda: IndexableDataset(Computed()).stream(2),
        lambda: ConcatenatedDataset([ARRAYS, IndexableDataset(Computed())]).stream(2),
        lambda: IterableDataset(n for n in range(3)).stream(),
    ],
)
def test_a_function_subclass_sequence_or_generator_of_the_users_is_not(make):
    assert not is_all_built_in(make())
