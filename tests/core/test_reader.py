"""Datasets that are read in order: they seek, and workers read their files."""

import gzip
import os
import pickle

import pytest

from fuel_stream.datasets import TextFile
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Filter, Mapping, Parallel, RandomMapping

NUMBERS = {str(number): number for number in range(3000)}


def corpus(folder, lengths, suffix=".txt", **options):
    numbers, paths = iter(NUMBERS), []
    for index, length in enumerate(lengths):
        text = "".join(f"{next(numbers)}\r\n" for _ in range(length)).encode()
        paths.append(folder / f"{index}{suffix}")
        paths[-1].write_bytes(gzip.compress(text) if suffix == ".gz" else text)
    return TextFile(paths, NUMBERS, None, None, None, **options)


def numbers(items):
    return [item[0][0] for item in items]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_restore_reads_no_earlier_file_or_line(workers, tmp_path, caplog):
    def build():
        return iter(Parallel(dataset.stream(), workers, backend="thread"))

    dataset = corpus(tmp_path, [5, 5])
    iterator, restored = build(), build()
    assert numbers(next(iterator) for _ in range(8)) == list(range(8))
    state = iterator.state_dict()
    (tmp_path / "0.txt").write_bytes(b"\0")
    (tmp_path / "1.txt").write_bytes(b"\0" * 9 + (tmp_path / "1.txt").read_bytes()[9:])
    restored.load_state_dict(state, strict=False)
    assert numbers(restored) == [8, 9]
    assert not caplog.records


@pytest.mark.parametrize(("suffix", "encoding"), [(".gz", None), (".txt", "latin-1")])
@pytest.mark.parametrize("workers", [0, 2])
def test_every_state_restores(suffix, encoding, workers, tmp_path):
    dataset = corpus(tmp_path, [3, 0, 4], suffix, encoding=encoding)
    assert_resumable(lambda: Parallel(dataset.stream(2), workers, backend="thread"))


@pytest.mark.parametrize(
    "lengths", [[0, 1, 0], [2000, 3, 500], [1] * 40, [0, 2, 2500], [64, 64, 1, 4, 16]]
)
@pytest.mark.parametrize("suffix", [".txt", ".gz"])
def test_workers_give_the_serial_items_and_states_whatever_the_files_hold(
    lengths, suffix, tmp_path
):
    def run(workers):
        stream = dataset.stream().pipe(Mapping, tuple).pipe(Filter, lambda item: item[0][0] % 3)
        stream = stream.pipe(RandomMapping, lambda item, rng: (item[0] + [rng.random()],))
        iterator = iter(Parallel(stream, workers, backend="thread"))
        return [(item, iterator.tell()) for item in iterator], iterator.tell()

    dataset = corpus(tmp_path, lengths, suffix)
    assert run(3) == run(0)


def test_only_the_workers_open_the_files(tmp_path, monkeypatch):
    dataset = corpus(tmp_path, [50] * 4, ".gz")
    monkeypatch.setattr("fuel_stream.readers.lines.open_binary", None)
    stream = Parallel(dataset.stream().pipe(Mapping, lambda _: (os.getpid(),), "pid"))
    items = list(stream)
    stream.close()
    assert numbers(items) == list(range(200))
    assert os.getpid() not in {pid for _, pid in items}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_broken_archive_never_passes_for_the_end_of_its_file(workers, tmp_path):
    dataset = corpus(tmp_path, [5, 5], ".gz")
    (tmp_path / "0.gz").write_bytes((tmp_path / "0.gz").read_bytes()[:-12])
    iterator = iter(Parallel(dataset.stream(), workers, backend="thread"))
    for _ in range(3):
        with pytest.raises(EOFError, match=r"0\.gz"):
            list(iterator)


def test_a_line_past_the_limit_is_refused(tmp_path):
    dataset = corpus(tmp_path, [200], max_line_length=4)
    with pytest.raises(ValueError, match=r"line 101 is longer .* max_line_length"):
        list(dataset)


def test_an_iterator_pickles_while_workers_read_its_files(tmp_path):
    iterator = iter(Parallel(corpus(tmp_path, [30, 30]).stream(), backend="thread"))
    head = [next(iterator) for _ in range(7)]
    assert numbers([*head, *pickle.loads(pickle.dumps(iterator))]) == list(range(60))
