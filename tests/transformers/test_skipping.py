import errno
import json
import pickle
from contextlib import closing

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import (
    Dataset,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
    TextFile,
)
from fuel_stream.exceptions import SpecError, StoreError, WorkerError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import (
    Batch,
    Bucket,
    Cache,
    Filter,
    FlatMapping,
    Mapping,
    Merge,
    MultiProcessing,
    Parallel,
    Prefetch,
    RandomMapping,
    Repeat,
    Shuffle,
    SkipErrors,
    Unpack,
)

BAD = (3, 4, 11)
GOOD = [row for row in range(14) if row not in BAD]


def rows(*args, **options):
    return IndexableDataset(np.arange(14)).stream(*args, **options)


def picky(item):
    if np.isin(item[0], BAD).any():
        raise ValueError("bad row")
    return item


def noisy(item, rng):
    return (item[0] + rng.random() / 2,)


def twice(item):
    return [item, item]


def threads(stream):
    return Parallel(stream, 2, backend="thread")


def values(items):
    return [value for (batch,) in items for value in np.ravel(batch).tolist()]


CHAINS = {
    "examples": lambda: rows(shuffle=True).pipe(Mapping, picky).pipe(RandomMapping, noisy),
    "batches": lambda: rows(4, shuffle=True).pipe(Mapping, picky).pipe(Mapping, tuple),
    "batches that all fail": lambda: rows(1).pipe(Mapping, picky),
    "before Batch": lambda: rows().pipe(Mapping, picky).pipe(Batch, ConstantScheme(4)),
    "after Batch": lambda: rows().pipe(Batch, ConstantScheme(4)).pipe(Mapping, picky),
    "before Shuffle": lambda: rows().pipe(Mapping, picky).pipe(Shuffle, 5),
    "after Shuffle": lambda: rows().pipe(Shuffle, 5).pipe(Mapping, picky),
    "before Bucket": lambda: rows().pipe(Mapping, picky).pipe(Bucket, 2, sum, 6),
    "after Bucket": lambda: rows().pipe(Bucket, 3, sum, 6).pipe(Mapping, picky),
    "after Cache": lambda: rows(5).pipe(Cache, ConstantScheme(3)).pipe(Mapping, picky),
    "before Unpack": lambda: rows(5).pipe(Mapping, picky).pipe(Unpack),
    "after Unpack": lambda: rows(5, shuffle="chunks").pipe(Unpack).pipe(Mapping, picky),
    "in a Filter": lambda: rows().pipe(Filter, picky).pipe(Mapping, tuple),
    "before FlatMapping": lambda: rows().pipe(Mapping, picky).pipe(FlatMapping, twice),
    "batches before FlatMapping": lambda: rows(3).pipe(Mapping, picky).pipe(FlatMapping, twice),
    "behind Prefetch": lambda: rows().pipe(Prefetch).pipe(Mapping, picky).pipe(Prefetch),
}
every_chain = pytest.mark.parametrize("build", CHAINS.values(), ids=CHAINS)


@every_chain
def test_only_the_failing_examples_are_dropped_and_each_is_listed_by_its_origin(build):
    stream = SkipErrors(build())
    for _ in range(2):
        assert sorted({int(value) for value in values(stream)}) == GOOD
        assert sorted(failure.where for failure in stream.failures) == ["row 11", "row 3", "row 4"]
        assert {failure.error for failure in stream.failures} == {"ValueError: bad row"}
        assert all("(picky)" in failure.stage for failure in stream.failures)


@every_chain
@pytest.mark.parametrize(
    "wrap",
    [
        lambda stream: threads(SkipErrors(stream)),
        lambda stream: SkipErrors(threads(stream)),
        lambda stream: Prefetch(SkipErrors(Prefetch(stream))),
    ],
    ids=["workers after", "workers before", "prefetched"],
)
def test_workers_change_neither_the_items_nor_the_list(build, wrap):
    serial, stream = SkipErrors(build()), wrap(build())
    assert values(stream) == values(serial)
    assert stream.failures == serial.failures


@pytest.mark.parametrize("wrap", [Parallel, MultiProcessing])
@pytest.mark.slow
def test_other_processes_give_the_same_list(wrap):
    serial, stream = (SkipErrors(CHAINS["before Batch"]()) for _ in range(2))
    stream = wrap(stream)
    assert values(stream) == values(serial)
    assert stream.failures == serial.failures
    stream.close()


@every_chain
def test_a_restored_or_unpickled_run_ends_with_the_same_items_and_list(build):
    whole = SkipErrors(build())
    items = list(whole)
    for done in range(len(items)):
        iterator = iter(SkipErrors(build()))
        for _ in range(done):
            next(iterator)
        restored = iter(threads(SkipErrors(build())))
        restored.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
        for rest in (restored, pickle.loads(pickle.dumps(iterator))):
            assert values(rest) == values(items[done:])
            assert rest.data_stream.failures == whole.failures


def stateful(stream, function=picky, kind=Mapping):
    return kind(stream, function, stateful=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda: stateful(rows(shuffle=True)),
        lambda: stateful(rows(1, shuffle=True)),
        lambda: stateful(rows(shuffle=True), lambda item: twice(picky(item)), FlatMapping),
        lambda: stateful(rows(shuffle=True).pipe(Mapping, picky), twice, FlatMapping),
        lambda: stateful(threads(CHAINS["before Shuffle"]().pipe(Mapping, tuple)), tuple),
    ],
    ids=["examples", "batches", "in FlatMapping", "before FlatMapping", "read ahead"],
)
@pytest.mark.parametrize(("epoch", "is_prefetched"), [(0, False), (2, False), (1, True)])
def test_a_stage_that_is_replayed_loses_no_item_and_no_failure(build, epoch, is_prefetched):
    for done in (0, 1, 5, len(GOOD)):
        first = SkipErrors(build(), limit=len(BAD))
        second = SkipErrors(Prefetch(build()) if is_prefetched else build(), limit=len(BAD))
        for _ in range(epoch):
            list(first)
        iterator, restored = iter(first), iter(second)
        for _ in range(done):
            next(iterator)
        restored.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
        assert values(restored) == values(iterator)
        assert second.failures == first.failures
        assert values(second) == values(first)


def test_a_restore_with_workers_before_a_buffer_lists_no_failure_twice():
    first, second = (
        SkipErrors(Shuffle(wrap(rows().pipe(Mapping, picky)), 5))
        for wrap in (lambda stream: stream, threads)
    )
    iterator, restored = iter(first), iter(second)
    next(iterator)
    restored.load_state_dict(iterator.state_dict())
    assert values(restored) == values(iterator)
    assert second.failures == first.failures


def test_behind_repeat_every_failure_counts_towards_the_limit():
    stream = rows(shuffle=True).pipe(Mapping, picky).pipe(Repeat, 10).pipe(SkipErrors)
    assert (len(values(stream)), len(stream.failures)) == (10 * len(GOOD), 10 * len(BAD))
    all_bad = IndexableDataset(np.array(BAD)).stream().pipe(Mapping, picky)
    with pytest.raises(ValueError, match="its limit of 100"):
        next(iter(all_bad.pipe(Repeat, 50).pipe(SkipErrors)))


@pytest.mark.parametrize("wrap", [lambda stream: stream, threads], ids=["serial", "workers"])
def test_without_an_origin_flat_mapping_names_the_position_of_its_input(wrap):
    stream = IterableDataset(range(14)).stream().pipe(FlatMapping, lambda item: twice(picky(item)))
    list(stream := SkipErrors(wrap(stream)))
    assert [failure.where for failure in stream.failures] == [f"item {row}" for row in BAD]


def test_a_dropped_example_shifts_no_others_draws():
    clean = values(rows().pipe(Mapping, tuple).pipe(Mapping, tuple).pipe(RandomMapping, noisy))
    stream = rows().pipe(Mapping, picky).pipe(Mapping, tuple).pipe(RandomMapping, noisy)
    assert values(SkipErrors(stream)) == [clean[row] for row in GOOD]


def test_a_failed_batch_comes_out_shorter_and_an_edit_in_place_counts_once():
    def increment_then_check(batch):
        batch[0][:] += 100
        picky((batch[0] - 100,))
        return batch

    stream = rows(5).pipe(Mapping, increment_then_check).pipe(SkipErrors)
    assert [(batch - 100).tolist() for (batch,) in stream] == [GOOD[:3], GOOD[3:8], GOOD[8:]]


def test_rows_that_a_dataset_cannot_read_are_dropped_from_their_batch():
    class Flaky(Dataset):
        provides_sources, num_examples, stateless = ("x",), 14, True

        def get_data(self, state=None, request=None):
            return picky((np.array(request),))

    stream = Flaky().stream(5).pipe(SkipErrors)
    assert values(stream) == GOOD
    assert [failure.where for failure in stream.failures] == ["row 3", "row 4", "row 11"]


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("wrap", [lambda stream: stream, threads], ids=["serial", "workers"])
def test_a_row_that_cannot_be_read_does_not_take_its_window_with_it(batch_size, wrap):
    class Picky(IndexableDataset):
        def get_data(self, state=None, request=None):
            return picky(super().get_data(state, request))

    stream = SkipErrors(wrap(Picky(np.arange(14)).stream(batch_size, shuffle="chunks")))
    order = values(rows(batch_size, shuffle="chunks"))
    assert values(stream) == [row for row in order if row in GOOD]
    assert {failure.where for failure in stream.failures} == {f"row {row}" for row in BAD}


def test_a_batch_whose_examples_all_pass_alone_raises():
    def needs_singles(batch):
        if len(batch[0]) > 1:
            raise ValueError("too many")
        return batch

    with pytest.raises(ValueError, match=r"(?s)too many.*none failed"):
        list(rows(4).pipe(Mapping, needs_singles).pipe(SkipErrors))


@pytest.mark.parametrize("batch_size", [None, 5])
def test_more_than_the_limit_raises(batch_size):
    assert values(SkipErrors(rows(batch_size).pipe(Mapping, picky), limit=3)) == GOOD
    with pytest.raises(ValueError, match=r"(?s)bad row.*limit of 2"):
        list(SkipErrors(rows(batch_size).pipe(Mapping, picky), limit=2))


def wrapped_timeout():
    error = OSError("the download failed")
    error.__cause__ = TimeoutError()
    return error


@pytest.mark.parametrize("batch_size", [None, 5])
@pytest.mark.parametrize(
    "make",
    [
        lambda: StoreError("damaged"),
        lambda: SpecError("wrong"),
        lambda: WorkerError("dead"),
        ConnectionResetError,
        wrapped_timeout,
        lambda: OSError(errno.ENOSPC, "full"),
        lambda: OSError(errno.EMFILE, "too many"),
    ],
)
def test_what_is_no_examples_fault_is_never_skipped(make, batch_size):
    def fail(item):
        raise make()

    with pytest.raises(type(make())):
        list(rows(batch_size).pipe(Mapping, fail).pipe(SkipErrors, Exception))


def test_a_timeout_behind_an_error_in_a_worker_process_is_not_skipped():
    def fail(item):
        raise OSError("download failed") from TimeoutError()

    stream = rows().pipe(Mapping, fail).pipe(Parallel, 1).pipe(SkipErrors)
    with closing(stream), pytest.raises(OSError, match="download failed"):
        list(stream)


def test_other_kinds_of_error_are_raised():
    with pytest.raises(ValueError, match="bad row"):
        list(rows().pipe(Mapping, picky).pipe(SkipErrors, KeyError))


def test_an_error_that_ends_a_generator_is_raised():
    dataset = IterableDataset(picky((row,))[0] for row in range(14))
    with pytest.raises(ValueError, match="bad row"):
        list(dataset.stream().pipe(SkipErrors))


def test_the_covered_stream_still_raises_for_others():
    inner = rows().pipe(Mapping, picky).pipe(Batch, ConstantScheme(4))
    assert values(SkipErrors(inner)) == GOOD
    with pytest.raises(ValueError, match="bad row"):
        list(inner)


def test_merged_streams_stay_in_line():
    merged = Merge([rows().pipe(Mapping, picky), rows()], "ab").pipe(SkipErrors)
    assert list(merged) == [(row, row) for row in GOOD]
    with pytest.raises(ValueError, match="keep the others in line"):
        Merge([rows(4), rows(4)], "ab").pipe(SkipErrors)


def test_a_line_that_cannot_be_decoded_is_named_but_a_broken_archive_raises(tmp_path, caplog):
    (tmp_path / "a.txt").write_bytes(b"a\n\xff\na\n")
    (tmp_path / "b.txt.gz").write_bytes(b"this is no gzip file")
    stream = TextFile(tmp_path / "a.txt", {"a": 1}, None, None, None).stream().pipe(SkipErrors)
    assert values(stream) == [1, 1]
    assert stream.failures[0].where == f"{tmp_path / 'a.txt'}, line 2"
    assert "a.txt, line 2" in caplog.text
    with pytest.raises(OSError, match=r"b\.txt\.gz"):
        list(TextFile(tmp_path / "b.txt.gz", {}, None, None, None).stream().pipe(SkipErrors))


def failing_below(least, count=80, batch_size=None, message="bug"):
    def check(item):
        if np.min(item[0]) < least:
            raise ValueError(message)
        return item

    return IndexableDataset(np.arange(count)).stream(batch_size).pipe(Mapping, check)


@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_save_raises_when_most_examples_fail(batch_size, workers, tmp_path):
    stream = failing_below(70, batch_size=batch_size).pipe(SkipErrors)
    with pytest.raises(RuntimeError, match=r"(?s)dropped 70 examples.*ValueError: bug.*limit="):
        preprocess_dataset(stream, tmp_path / "a.h5", workers=workers)
    assert not (tmp_path / "a.h5").exists()


def test_a_limit_allows_most_examples_to_fail_but_not_all():
    assert len(list(failing_below(70).pipe(SkipErrors, limit=80))) == 10
    with pytest.raises(RuntimeError, match="dropped 80"):
        list(failing_below(80).pipe(SkipErrors, limit=80))


@pytest.mark.parametrize("workers", [0, 2])
def test_examples_that_a_filter_drops_have_not_failed(workers):
    stream = failing_below(5).pipe(Filter, lambda item: item[0] == 9)
    with closing(Parallel(stream, workers, backend="thread").pipe(SkipErrors)) as stream:
        assert list(stream) == [(9,)]


def test_an_update_may_add_a_file_that_is_all_broken(tmp_path):
    def save():
        stream = JSONLinesDataset(tmp_path / "*.jsonl").stream().pipe(SkipErrors)
        return preprocess_dataset(stream, tmp_path / "a.h5", if_exists="update")

    (tmp_path / "a.jsonl").write_text('{"n": 1}\n' * 9)
    save()
    (tmp_path / "b.jsonl").write_text("broken\n" * 2)
    assert len(save()) == 9


def test_credentials_in_an_error_are_neither_logged_nor_stored(tmp_path, caplog):
    message = "GET /v1?api_key=hush&x=hush at https://me:hush@host/a with Bearer hush failed"
    stream = failing_below(1, message=message).pipe(SkipErrors)
    ((_, _, error),) = preprocess_dataset(stream, tmp_path / "a.h5").failures
    assert "/v1?api_key=***&x=*** at https://***@host/a with Bearer *** failed" in error
    assert "hush" not in caplog.text


def test_a_state_holds_many_failures():
    def build():
        return failing_below(600, 602).pipe(SkipErrors, limit=600)

    next(iterator := iter(stream := build()))
    resumed = iter(again := build())
    resumed.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
    assert (list(resumed), len(again.failures)) == ([(601,)], 600)
    assert again.failures == stream.failures


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: SkipErrors(rows(), "OSError"), TypeError, "errors must be classes"),
        (lambda: SkipErrors(rows(), limit=-1), ValueError, "limit must be at least 0"),
        (lambda: SkipErrors(MultiProcessing(rows())), ValueError, "put it before"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_filter_does_not_hide_that_all_the_rest_fail():
    def bug(item):
        raise ValueError("a bug")

    few = IndexableDataset(list(range(80))).stream().pipe(Filter, lambda item: item[0] % 4 == 0)
    with pytest.raises(RuntimeError, match="dropped 20 examples"):
        list(SkipErrors(Mapping(few, bug)))
