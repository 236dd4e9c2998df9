"""A save takes JSON Lines and Parquet in blocks, and stores what one example at a time would."""

import gzip
import itertools
import json
import multiprocessing

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, ParquetDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.readers.json_lines import JSONLinesReader
from fuel_stream.transformers import Mapping, SkipErrors

LATE = [None, 0.5, float("nan"), 2**70, True, "\ud83d", [1], {"a": [None]}]


def lines_of(rows):
    return [json.dumps({"text": text, "n": n}) for text, n in rows]


def rows_up_to(count):
    return [("é" * (n % 4), n) for n in range(count)]


@pytest.mark.parametrize("late", LATE, ids=repr)
def test_value_of_another_type_inside_a_block_comes_back(late, quick_path):
    rows = rows_up_to(100)
    rows[40], rows[60] = ("", late), (late, 1)
    (quick_path / "a.jsonl").write_text("\n".join(lines_of(rows)))
    dataset = JSONLinesDataset(quick_path / "a.jsonl")
    saved = preprocess_dataset(dataset, quick_path / "blocks.zarr")
    mapped = preprocess_dataset(dataset.stream().pipe(Mapping, tuple), quick_path / "mapped.zarr")
    for store in saved, mapped:
        assert [json.dumps(row, default=lambda n: n.tolist()) for row in store] == [
            json.dumps(row) for row in rows
        ]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["s.h5", "s.records"])
def test_bad_lines_inside_blocks_are_skipped_and_named(name, workers, quick_path):
    bad = {5: "{", 6: "7", 50: '{"n": ' + "[" * 200 + "]" * 200 + "}", 99: "[1]"}
    lines = [bad.get(n, line) for n, line in enumerate(lines_of(rows_up_to(100)))]
    for file in "ab":
        (quick_path / f"{file}.jsonl").write_text("\n".join(lines))
    stream = JSONLinesDataset(quick_path / "*.jsonl").stream().pipe(SkipErrors)
    saved = preprocess_dataset(stream, quick_path / name, workers=workers)
    assert list(saved) == [row for row in rows_up_to(100) if row[1] not in bad] * 2
    places = [f"{quick_path / file}.jsonl, line {n + 1}" for file in "ab" for n in bad]
    assert [failure.where for failure in saved.failures] == places


@pytest.mark.parametrize(
    ("line", "error"), [('{"other": 1}', SpecError), ('{"text": "' + "a" * 99 + '"}', ValueError)]
)
def test_fault_of_the_file_inside_a_block_stops_the_save_at_its_line(line, error, quick_path):
    (quick_path / "a.jsonl").write_text("\n".join([*lines_of(rows_up_to(30)), line, "{}"]))
    stream = JSONLinesDataset(quick_path / "a.jsonl", max_line_length=80).stream()
    with pytest.raises(error, match="line 31 "):
        preprocess_dataset(stream.pipe(SkipErrors), quick_path / "s.zarr")


def test_fault_far_ahead_does_not_overtake_a_bad_line(quick_path):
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


@pytest.mark.parametrize("name", ["s.zarr", "s.h5", "s.records"])
def test_parquet_strings_are_saved_across_row_groups(name, small_blocks, quick_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [(text, text.encode(), str(n % 3), "", n) for text, n in rows_up_to(300)]
    text, data, kind, empty, n = map(pa.array, zip(*rows, strict=True))
    table = pa.table([text, data, kind.dictionary_encode(), empty, n], names=list("abcde"))
    pq.write_table(table, quick_path / "a.pq", row_group_size=70)
    assert list(preprocess_dataset(ParquetDataset(quick_path / "a.pq"), quick_path / name)) == rows
    later = ParquetDataset(quick_path / "a.pq", start=7)
    assert list(preprocess_dataset(later, quick_path / f"later{name}")) == rows[7:]


def test_files_too_short_for_a_block_keep_their_order(quick_path):
    sizes = [3, 1, 3, 1, 1, 2, 0, 1, 5, 1]
    lines = iter(lines_of(rows := rows_up_to(sum(sizes))))
    for number, size in enumerate(sizes):
        (quick_path / f"{number}.jsonl").write_text("\n".join(itertools.islice(lines, size)))
    dataset = JSONLinesDataset(quick_path / "*.jsonl")
    assert list(preprocess_dataset(dataset, quick_path / "s.zarr")) == rows


def write_shards(folder, sizes, bad=()):
    rows = iter(rows_up_to(sum(sizes)))
    for number, size in enumerate(sizes):
        own = list(itertools.islice(rows, size))
        lines = ["{]" if row[1] in bad else lines_of([row])[0] for row in own]
        (folder / f"{number}.jsonl").write_text("\n".join(lines))
    return JSONLinesDataset(folder / "*.jsonl*")


@pytest.mark.slow
def test_workers_parse_the_later_files_into_the_same_store(quick_path):
    bad = {7, 50, 51, 90, 201, 40_000}
    stream = write_shards(quick_path, [50, 50, 0, 1, 100, 50_000, 50_000], bad).stream()
    stream = stream.pipe(SkipErrors)
    saved = preprocess_dataset(stream, quick_path / "a.zarr", workers=2)
    rows = [row for row in rows_up_to(100_201) if row[1] not in bad]
    assert list(zip(*(column.tolist() for column in saved[:]), strict=True)) == rows
    alone = preprocess_dataset(stream, quick_path / "b.zarr")
    assert saved.failures == alone.failures
    assert len(saved.failures) == len(bad)
    # Each row is known to be of its own file.
    (quick_path / "3.jsonl").write_text("{}")
    stream = JSONLinesDataset(quick_path / "*.jsonl").stream().pipe(SkipErrors)
    updated = preprocess_dataset(stream, quick_path / "a.zarr", if_exists="update")
    assert updated.last_update.kept == 3
    assert updated[95:98][1].tolist() == [99, None, 101]


@pytest.mark.slow
def test_broken_file_of_a_worker_stops_the_save_in_its_turn(quick_path):
    write_shards(quick_path, [50, 50, 50])
    (quick_path / "3.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 99)[:-9])
    stream = write_shards(quick_path, []).stream().pipe(Mapping, tuple)
    with pytest.raises(EOFError) as caught:
        preprocess_dataset(stream, quick_path / "a.zarr", workers=1)
    assert f"While reading {quick_path / '3.jsonl.gz'}." in caught.value.__notes__


def test_a_daemonic_process_copies_flat_rows_and_is_told_to_map_without_workers(
    quick_path, monkeypatch
):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    dataset = write_shards(quick_path, [5, 5])
    with pytest.raises(RuntimeError, match="Use workers=0"):
        preprocess_dataset(dataset.stream().pipe(Mapping, tuple), quick_path / "a.h5", workers=2)
    assert list(preprocess_dataset(dataset, quick_path / "a.h5", workers=2)) == rows_up_to(10)
