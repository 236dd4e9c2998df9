"""A save takes JSON Lines and Parquet in blocks, and stores what one example at a time would."""

import gzip
import itertools
import json
import math
import multiprocessing
import shutil
import tempfile
from pathlib import Path

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, ParquetDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.preprocess import drive, file_blocks
from fuel_stream.readers import json_blocks
from fuel_stream.readers.json_lines import JSONLinesReader
from fuel_stream.transformers import Mapping, SkipErrors

LATE = [None, 0.5, float("nan"), 2**70, True, "\ud83d", [1], {"a": [None]}]


def lines_of(rows):
    return [json.dumps({"text": text, "n": n}) for text, n in rows]


def rows_up_to(count):
    return [("é" * (n % 4), n) for n in range(count)]


@pytest.fixture(params=["Arrow", "Python"])
def read_singly(request, monkeypatch):
    """Make blocks small, and list the examples that are read by themselves."""
    monkeypatch.setattr(json_blocks, "_BLOCK_BYTES", 600)
    monkeypatch.setattr(json_blocks, "_ARROW_BYTES", 1)
    if request.param == "Python":
        monkeypatch.setattr(json_blocks, "_has_arrow", bool)
    calls = []
    for kind in (JSONLinesDataset, ParquetDataset):

        def get_data(*args, read=kind.get_data):
            calls.append(args)
            return read(*args)

        monkeypatch.setattr(kind, "get_data", get_data)
    return calls


@pytest.mark.parametrize("late", LATE, ids=repr)
def test_value_of_another_type_inside_a_block_comes_back(late, read_singly, quick_path):
    rows = rows_up_to(100)
    rows[40], rows[60] = ("", late), (late, 1)
    (quick_path / "a.jsonl").write_text("\n".join(lines_of(rows)))
    dataset = JSONLinesDataset(quick_path / "a.jsonl")
    saved = preprocess_dataset(dataset, quick_path / "blocks.zarr")
    assert len(read_singly) < 20
    mapped = preprocess_dataset(dataset.stream().pipe(Mapping, tuple), quick_path / "mapped.zarr")
    for store in saved, mapped:
        assert [json.dumps(row, default=lambda n: n.tolist()) for row in store] == [
            json.dumps(row) for row in rows
        ]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["s.h5", "s.records"])
def test_bad_lines_inside_blocks_are_skipped_and_named(name, workers, read_singly, quick_path):
    bad = {5: "{", 6: "7", 50: '{"n": ' + "[" * 200 + "]" * 200 + "}", 99: "[1]"}
    lines = [bad.get(n, line) for n, line in enumerate(lines_of(rows_up_to(100)))]
    for file in "ab":
        (quick_path / f"{file}.jsonl").write_text("\n".join(lines))
    stream = JSONLinesDataset(quick_path / "*.jsonl").stream().pipe(SkipErrors)
    saved = preprocess_dataset(stream, quick_path / name, workers=workers)
    assert list(saved) == [row for row in rows_up_to(100) if row[1] not in bad] * 2
    places = [f"{quick_path / file}.jsonl, line {n + 1}" for file in "ab" for n in bad]
    assert [failure.where for failure in saved.failures] == places
    assert len(read_singly) < 40


@pytest.mark.parametrize(
    ("line", "error"), [('{"other": 1}', SpecError), ('{"text": "' + "a" * 99 + '"}', ValueError)]
)
def test_fault_of_the_file_inside_a_block_stops_the_save_at_its_line(line, error, quick_path):
    (quick_path / "a.jsonl").write_text("\n".join([*lines_of(rows_up_to(30)), line, "{}"]))
    stream = JSONLinesDataset(quick_path / "a.jsonl", max_line_length=80).stream()
    with pytest.raises(error, match="line 31 "):
        preprocess_dataset(stream.pipe(SkipErrors), quick_path / "s.zarr")


def test_fault_far_ahead_does_not_overtake_a_bad_line(read_singly, quick_path):
    lines = [*lines_of(rows_up_to(30)), "{]", *lines_of(rows_up_to(30)), "{" + " " * 99 + "}"]
    (quick_path / "a.jsonl").write_text("\n".join(lines))
    dataset = JSONLinesDataset(quick_path / "a.jsonl", max_line_length=80)
    with pytest.raises(ValueError, match="line 31 is not valid"):
        preprocess_dataset(dataset, quick_path / "a.zarr")
    with pytest.raises(ValueError, match="line 62 is longer") as caught:
        preprocess_dataset(dataset.stream().pipe(SkipErrors), quick_path / "b.zarr")
    assert "at item 61" in " ".join(caught.value.__notes__)


class OddLines(JSONLinesReader):
    def read_part(self, path, resume):
        yield from (entry for entry in super().read_part(path, resume) if entry[1] % 2)


class WithOwnReader(JSONLinesDataset):
    def open(self):
        return OddLines(self.files, self.max_line_length)


class WithOwnParser(JSONLinesDataset):
    def _fields(self, record):
        return {**json.loads(record), "text": "own"}


@pytest.mark.parametrize("kind", [WithOwnReader, WithOwnParser])
def test_subclass_is_saved_as_it_reads(kind, quick_path):
    (quick_path / "a.jsonl").write_text("\n".join(lines_of(rows := rows_up_to(20))))
    dataset = kind(quick_path / "a.jsonl")
    assert list(preprocess_dataset(dataset, quick_path / "a.h5")) == list(dataset.stream()) != rows


def test_interrupted_save_goes_on_after_its_last_block(read_singly, quick_path, monkeypatch):
    (quick_path / "a.jsonl").write_text("\n".join(lines_of(rows_up_to(200))))
    commit, commits = drive.Committer.commit, []

    def interrupt(committer):
        commit(committer)
        commits.append(committer)
        if len(commits) == 8:
            raise KeyboardInterrupt

    def save():
        dataset = JSONLinesDataset(quick_path / "a.jsonl")
        return preprocess_dataset(dataset, quick_path / "s.zarr", commit_interval=1e-9)

    monkeypatch.setattr(drive.Committer, "commit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save()
    read_singly.clear()
    assert list(save()) == rows_up_to(200)
    assert len(read_singly) < 10


@pytest.mark.parametrize("name", ["s.zarr", "s.h5", "s.records"])
def test_parquet_strings_are_saved_across_row_groups(name, read_singly, small_blocks, quick_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [(text, text.encode(), str(n % 3), "", n) for text, n in rows_up_to(300)]
    text, data, kind, empty, n = map(pa.array, zip(*rows, strict=True))
    table = pa.table([text, data, kind.dictionary_encode(), empty, n], names=list("abcde"))
    pq.write_table(table, quick_path / "a.pq", row_group_size=70)
    assert list(preprocess_dataset(ParquetDataset(quick_path / "a.pq"), quick_path / name)) == rows
    assert len(read_singly) < 60
    later = ParquetDataset(quick_path / "a.pq", start=7)
    assert list(preprocess_dataset(later, quick_path / f"later{name}")) == rows[7:]


@pytest.mark.parametrize("work_per_mark", [0, 10**9])
def test_files_too_short_for_a_block_keep_their_order(work_per_mark, quick_path, monkeypatch):
    # A mark ends any write that is under way, and when one is made depends on the clock.
    monkeypatch.setattr(drive, "_WORK_PER_MARK", work_per_mark)
    sizes = [3, 1, 3, 1, 1, 2, 0, 1, 5, 1]
    lines = iter(lines_of(rows := rows_up_to(sum(sizes))))
    for number, size in enumerate(sizes):
        (quick_path / f"{number}.jsonl").write_text("\n".join(itertools.islice(lines, size)))
    dataset = JSONLinesDataset(quick_path / "*.jsonl")
    assert list(preprocess_dataset(dataset, quick_path / "s.zarr")) == rows


@pytest.fixture
def read_here(quick_path, monkeypatch):
    """Start workers at once and for any file, and list the files that this process opens."""
    monkeypatch.setattr(file_blocks, "_SECONDS_ALONE", 0)
    monkeypatch.setattr(file_blocks, "_LEAST_IDLE_CORES", -math.inf)
    monkeypatch.setattr(file_blocks, "_LEAST_BYTES", 20)
    (quick_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(quick_path / "temp"))
    opened = []

    def read_chunks(path, resume, *args, read=json_blocks.read_chunks):
        opened.append((Path(path).name[0], resume is None))
        return read(path, resume, *args)

    monkeypatch.setattr(json_blocks, "read_chunks", read_chunks)
    yield opened
    assert not list((quick_path / "temp").glob("fuel_stream-*"))


def write_shards(folder, sizes, bad=()):
    rows = iter(rows_up_to(sum(sizes)))
    for number, size in enumerate(sizes):
        own = list(itertools.islice(rows, size))
        lines = ["{]" if row[1] in bad else lines_of([row])[0] for row in own]
        (folder / f"{number}.jsonl").write_text("\n".join(lines))
    return JSONLinesDataset(folder / "*.jsonl*")


def test_workers_parse_the_later_files_into_the_same_store(read_here, quick_path):
    bad = {7, 50, 51, 90, 201, 40_000}
    stream = write_shards(quick_path, [50, 50, 0, 1, 100, 50_000, 50_000], bad).stream()
    stream = stream.pipe(SkipErrors)
    saved = preprocess_dataset(stream, quick_path / "a.zarr", workers=2)
    assert read_here == [("0", True), ("2", True)]
    rows = [row for row in rows_up_to(100_201) if row[1] not in bad]
    assert list(zip(*(column.tolist() for column in saved[:]), strict=True)) == rows
    alone = preprocess_dataset(stream, quick_path / "b.zarr")
    assert saved.failures == alone.failures
    assert len(saved.failures) == len(bad)
    # The workers' temporary files are no input, and each row is known to be of its own file.
    (quick_path / "3.jsonl").write_text("{}")
    stream = JSONLinesDataset(quick_path / "*.jsonl").stream().pipe(SkipErrors)
    updated = preprocess_dataset(stream, quick_path / "a.zarr", if_exists="update")
    assert updated.last_update.kept == 3
    assert updated[95:98][1].tolist() == [99, None, 101]


def test_broken_file_of_a_worker_stops_the_save_in_its_turn(read_here, quick_path):
    write_shards(quick_path, [50, 50, 50])
    (quick_path / "3.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 99)[:-9])
    with pytest.raises(EOFError) as caught:
        preprocess_dataset(write_shards(quick_path, []), quick_path / "a.zarr", workers=1)
    assert f"While reading {quick_path / '3.jsonl.gz'}." in caught.value.__notes__
    assert read_here == [("0", True), ("3", True)]


def test_rest_of_a_file_is_read_here_if_temporary_room_runs_out(read_here, quick_path, monkeypatch):
    dataset = write_shards(quick_path, [50, 50, 50], bad={70, 120})
    usage = shutil.disk_usage(quick_path)._replace(free=4)
    monkeypatch.setattr(file_blocks, "disk_usage", lambda _: usage)
    saved = preprocess_dataset(dataset.stream().pipe(SkipErrors), quick_path / "a.h5", workers=1)
    assert list(saved) == [row for row in rows_up_to(150) if row[1] not in (70, 120)]
    assert read_here == [("0", True), ("1", False), ("2", False)]


def test_daemonic_process_reads_alone(read_here, quick_path, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    dataset = write_shards(quick_path, [5, 5])
    assert list(preprocess_dataset(dataset, quick_path / "a.h5", workers=2)) == rows_up_to(10)
    assert read_here == [("0", True), ("1", True)]


def test_short_save_starts_no_workers(quick_path, monkeypatch):
    monkeypatch.setattr(file_blocks, "_LEAST_BYTES", 0)
    monkeypatch.setattr(file_blocks, "_SECONDS_ALONE", math.inf)
    monkeypatch.setattr(file_blocks.Workers, "submit", lambda *_: pytest.fail("It has started."))
    dataset = write_shards(quick_path, [5, 5])
    assert list(preprocess_dataset(dataset, quick_path / "a.h5", workers=2)) == rows_up_to(10)
