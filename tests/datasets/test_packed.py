import pickle

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import (
    ConcatenatedDataset,
    IndexableDataset,
    IterableDataset,
    PackedDataset,
    WrappedDataset,
)
from fuel_stream.datasets.packing import best_fit
from fuel_stream.storage.reading.sources import RaggedReader
from fuel_stream.testing import assert_resumable

SIZES = [3, 0, 8, 19, 1, 5, 16, 2, 7, 0, 4, 4, 6, 1]
# A token names its document, and its place in that.
DOCUMENTS = [100 * (n + 1) + np.arange(size, dtype=np.int32) for n, size in enumerate(SIZES)]


def documents(chosen=DOCUMENTS):
    return IndexableDataset({"tokens": chosen, "labels": [-tokens for tokens in chosen]})


def pieces_of(packed):
    """List the tokens of each piece, having checked the other sources against them."""
    pieces = []
    for tokens, labels, positions, segments in packed:
        assert (labels == np.where(segments, -tokens, -100)).all()
        used = np.count_nonzero(segments)
        assert not np.any([tokens[used:], positions[used:], segments[used:]])
        assert sorted(segments[:used]) == segments[:used].tolist()
        for number in range(1, segments.max() + 1):
            own = segments == number
            assert positions[own].tolist() == list(range(own.sum()))
            assert (np.diff(tokens[own]) == 1).all()
            pieces.append(tokens[own].tolist())
    return pieces


def test_concat_lays_examples_end_to_end_and_pads_only_the_last_row():
    dataset = IndexableDataset(
        {"ids": [[1, 2, 3], [], [4, 5, 6, 7]], "labels": [[1] * 3, [], [2] * 4]}
    )
    packed = PackedDataset(dataset, 4, pad_value={"labels": -100})
    assert dict(zip(packed.sources, (values.tolist() for values in packed[:]), strict=True)) == {
        "ids": [[1, 2, 3, 4], [5, 6, 7, 0]],
        "labels": [[1, 1, 1, 2], [2, 2, 2, -100]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 1, 0]],
    }
    assert [(s.dtype, s.shape) for s in packed.spec.values()] == [
        (v.dtype, (4,)) for v in packed[-1]
    ]
    assert [values.shape for values in packed[[]]] == [(0, 4)] * 4


@pytest.mark.parametrize("length", [1, 5, 8, 100])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_every_token_comes_once(method, shuffle, length):
    pieces = pieces_of(PackedDataset(documents(), length, method=method, shuffle=shuffle))
    assert (
        sorted(token for piece in pieces for token in piece) == np.concatenate(DOCUMENTS).tolist()
    )
    if method == "best_fit":
        cuts = [d[s : s + length].tolist() for d in DOCUMENTS for s in range(0, len(d), length)]
        assert sorted(pieces) == cuts


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_the_seed_fixes_the_packing(method):
    one, same, other = (
        PackedDataset(documents(), 8, method=method, shuffle=True, seed=seed) for seed in (1, 1, 2)
    )
    assert pieces_of(one) == pieces_of(same) == pieces_of(pickle.loads(pickle.dumps(one)))
    assert pieces_of(one) != pieces_of(other)
    assert_resumable(lambda: one.stream(4, shuffle=True), epochs=1)
    with pytest.raises(ValueError, match="another pipeline"):
        iter(other.stream(4)).load_state_dict(iter(one.stream(4)).state_dict())


@pytest.mark.parametrize("seed", range(5))
def test_best_fit_fills_rows_as_placing_examples_one_by_one_does(seed):
    sizes, rooms = np.random.default_rng(seed).integers(1, 30, 200), []
    for size in sorted(sizes, reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        rooms.append(40 - size if room is None else rooms.pop(rooms.index(room)) - size)
    segments = PackedDataset(documents([np.ones(n, int) for n in sizes]), 40, method="best_fit")[:][
        3
    ]
    assert sorted((segments == 0).sum(1)) == sorted(rooms)


def test_best_fit_fills_99_percent_at_the_lengths_of_web_text():
    sizes = np.random.default_rng(0).lognormal(6.2, 1.0, 50_000).astype(int) + 1
    assert sizes.sum() / (len(best_fit(np.arange(len(sizes)), sizes, 2048)) * 2048) > 0.99


@pytest.mark.parametrize(
    ("name", "options"), [("a.h5", {}), ("a.zarr", {"compression": "zstd"}), ("a.records", {})]
)
def test_stores_and_views_of_them_pack_alike_and_read_no_whole_example(
    tmp_path, monkeypatch, name, options
):
    splits = {
        "first": documents(DOCUMENTS[:5]).stream(),
        "rest": documents(DOCUMENTS[5:]).stream(4),
    }
    saved = preprocess_dataset(splits, tmp_path / name, **options)
    turned = PreprocessedDataset(tmp_path / name, ("rest", "first"))
    monkeypatch.delattr(RaggedReader, "_read")
    for dataset in (ConcatenatedDataset(saved.values()), turned.select(np.roll(np.arange(14), 5))):
        assert dataset.lengths("tokens").tolist() == SIZES
        for method in ("concat", "best_fit"):
            ours, expected = (
                PackedDataset(d, 8, method=method, shuffle=True) for d in (dataset, documents())
            )
            np.testing.assert_equal(ours[[3, 0, 3, -1]], expected[[3, 0, 3, -1]])


def test_any_indexable_dataset_is_packed_as_it_reads():
    class Doubled(IndexableDataset):
        def get_data(self, state=None, request=None):
            return ([[*row, *row] for row in super().get_data(state, request)[0]],)

    assert PackedDataset(Doubled([[1], [2, 3]]), 3)[:][0].tolist() == [[1, 1, 2], [3, 2, 3]]
    wrapped = WrappedDataset([{"tokens": d, "labels": -d} for d in DOCUMENTS])
    assert pieces_of(PackedDataset(wrapped, 8)) == pieces_of(PackedDataset(documents(), 8))


def test_sources_picks_what_is_packed_and_returned():
    dataset = IndexableDataset({"url": ["a", "b"], "ids": np.arange(6).reshape(2, 3)})
    packed = PackedDataset(dataset, 2, sources=("segment_ids", "ids"))
    assert [values.tolist() for values in packed[1]] == [[1, 2], [2, 3]]
    assert len(PackedDataset(IndexableDataset([[], []]), 2, method="best_fit")) == 0


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ({"a": [[1]]}, {"length": 0}, "length must be at least 1"),
        ({"a": [[1]]}, {"method": "first"}, "method must be"),
        ({"a": [[1], [2]], "b": [[1], [2, 3]]}, {}, "example 1, 'a' has 1 values and 'b' has 2"),
        ({"a": ["text"]}, {}, "'a' is str .* Tokenize"),
        ({"a": [[1]], "n": [7]}, {}, "'n' is int64 of shape .* sources="),
        ({"a": np.ones((1, 2), "u2")}, {"pad_value": -1}, "uint16, which cannot hold"),
        ({"position_ids": [[1]]}, {}, "adds 'position_ids'"),
        ({"a": [[1]]}, {"sources": "b"}, "cannot give the sources"),
        ({"a": [np.ones(4, "i4"), np.ones(4) / 2]}, {}, "dtype"),
    ],
)
def test_bad_input_is_refused(sources, options, message):
    with pytest.raises(ValueError, match=message):
        PackedDataset(IndexableDataset(sources), **{"length": 4, **options})[:]


def test_a_dataset_that_is_read_in_order_must_be_saved_first():
    with pytest.raises(TypeError, match="preprocess_dataset"):
        PackedDataset(IterableDataset([[1]]), 4)


def test_lengths_are_those_of_the_first_axis(tmp_path):
    sources = {
        "grid": [np.ones((2, 3)), np.ones((1, 5))],
        "dense": np.ones((2, 4)),
        "s": ["é", "ab"],
    }
    dataset = IndexableDataset({**sources, "n": [1, 2]})
    saved = preprocess_dataset(dataset.stream(), tmp_path / "a.h5")
    for each in (dataset, saved, IterableDataset({**sources, "n": [1, 2]})):
        assert [each.lengths(name).tolist() for name in sources] == [[2, 1], [4, 4], [1, 2]]
        with pytest.raises(ValueError, match=r"'n'.* no length"):
            each.lengths("n")
        with pytest.raises(ValueError, match="no source 'x'"):
            each.lengths("x")
    assert IndexableDataset({"lengths": [4]}).lengths == [4]


def test_a_store_of_batches_gives_shuffled_single_examples_to_each_rank(tmp_path):
    saved = preprocess_dataset(IndexableDataset(np.arange(12)).stream(5), tmp_path / "a.h5")
    streams = [saved.stream(examples=True, shuffle=True, rank=r, world_size=2) for r in range(2)]
    rows = [int(row) for stream in streams for (row,) in stream]
    assert rows != sorted(rows) == list(range(12))
    with pytest.raises(ValueError, match="examples=True"):
        saved.stream(4, examples=True)


@pytest.mark.parametrize(
    ("pad_value", "label"),
    [(0, -100), (7, -100), ({"tokens": 7}, -100), (-1, -1), ({"labels": 0}, 0)],
)
def test_padded_labels_do_not_train(pad_value, label):
    assert PackedDataset(documents(DOCUMENTS[:1]), 4, pad_value=pad_value)[0][1][-1] == label


def test_lengths_are_along_the_first_axis_that_varies(tmp_path):
    clips = [np.zeros((80, frames), "f4") for frames in (5, 9, 5)]
    dataset = IndexableDataset({"mel": clips})
    saved = preprocess_dataset(dataset.stream(), tmp_path / "a.h5")
    for each in (dataset, saved, WrappedDataset(clips, "mel"), ConcatenatedDataset([saved])):
        assert each.lengths("mel").tolist() == [5, 9, 5]


@pytest.mark.parametrize(
    "dataset",
    [PackedDataset(documents(), 8), ConcatenatedDataset([documents()]), WrappedDataset([1, 2])],
)
def test_any_indexable_dataset_has_an_example_stream(dataset):
    np.testing.assert_equal(list(dataset.get_example_stream()), list(dataset))
