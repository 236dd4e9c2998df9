import bz2
import gzip
import json
import lzma
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.readers.json_lines import MAX_DEPTH, parse_record
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import SkipErrors

TEXT = '{"text": "café\u2028猫", "n": 1}\n{"n": 2, "text": "a\\nb"}\n{"text": ""}\n'
ROWS = [("café\u2028猫", 1), ("a\nb", 2), ("", None)]


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.jsonl"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def skipping(path, *args, **kwargs):
    return JSONLinesDataset(path, *args, **kwargs).stream().pipe(SkipErrors)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip("\n"),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "\ufeff\n" + TEXT.replace("\n", "\n \t\r\n\n  "),
        TEXT.replace("\n", "\n\ufeff"),
    ],
    ids=["plain", "no final newline", "Windows", "blank lines", "joined"],
)
def test_every_way_of_saving_reads_alike_and_pickles_at_every_line(suffix, text, tmp_path):
    for name in "ab":
        with xopen(tmp_path / f"{name}.jsonl{suffix}", "wb", threads=0) as file:
            file.write(text.encode())
    (tmp_path / f"b.jsonl{suffix}").rename(tmp_path / f"b.jsonl{suffix}".upper())
    iterator = iter(JSONLinesDataset(tmp_path))
    for position, row in enumerate(ROWS * 2):
        assert list(pickle.loads(pickle.dumps(iterator))) == (ROWS * 2)[position:]
        assert next(iterator) == row
    assert list(iterator) == []


def test_restore_seeks_without_reading_earlier_lines(save):
    dataset = JSONLinesDataset([save(TEXT), save("", "empty.jsonl"), save(TEXT, "b.jsonl")])
    assert_resumable(dataset.stream)
    iterator = iter(dataset)
    for _ in range(5):
        next(iterator)
    save("[\n")
    last = '{"text": ""}\n'
    save(b"\n" * (len(TEXT.encode()) - len(last)) + last.encode(), "b.jsonl")
    restored = iter(dataset)
    restored.load_state_dict(iterator.state_dict())
    assert list(restored) == ROWS[2:]


def test_chosen_sources_leave_out_other_keys(save):
    assert list(JSONLinesDataset(save(TEXT), "n")) == [(1,), (2,), (None,)]


@pytest.mark.parametrize("sources", [["txet"], ["txet", "n"]])
def test_source_that_no_record_has_is_refused(sources, save):
    with pytest.raises(SpecError, match=r"\['txet'\].*\['n', 'text'\]"):
        JSONLinesDataset(save(TEXT), sources)


def test_source_may_first_occur_in_the_last_record(save):
    paths = [save(TEXT), save(TEXT * 200 + '{"url": 1}\n', "b.jsonl")]
    assert list(JSONLinesDataset(paths, ["n", "url"]))[-1] == (None, 1)


@pytest.mark.parametrize("name", ["0.json", "dataset_info.json"])
def test_file_with_none_of_the_sources_is_refused(name, save):
    save(TEXT)
    with pytest.raises(SpecError, match=f"{name} has none of the sources"):
        JSONLinesDataset(save('{"splits": 1}', name).parent, ["text"])


def test_key_that_the_first_record_lacks_is_never_skipped(save):
    with pytest.raises(SpecError, match=r"a\.jsonl, line 4 has 'url'.*sources="):
        list(skipping(save(TEXT + '{"url": 1}\n')))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not valid JSON: Unterminated string"),
        (b'{"text": 1} {"text": 2}', "Extra data"),
        (b"[1, 2]", "JSON array"),
        (b"null", "single value"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"n": ' + b"1" * 10**5 + b"}", "digits"),
        (b'{"n": ' + b"[" * MAX_DEPTH + b"]" * MAX_DEPTH + b"}", "deeper than the limit"),
        (b'{"n": ' + b"[" * 10**6, "deeper than the limit"),
    ],
    ids=range(8),
)
def test_bad_line_is_named_and_skipped_even_if_first(line, cause, save, tmp_path):
    path = save(line + b"\n\n" + TEXT.encode() + line)
    with pytest.raises(ValueError, match=rf"a\.jsonl, line 1 .*{cause}"):
        list(JSONLinesDataset(path))
    stream = skipping(path)
    assert tuple(stream.spec) == ("text", "n")
    assert list(stream) == ROWS
    assert [failure.where for failure in stream.failures] == [f"{path}, line {n}" for n in (1, 6)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps([{"text": "a"}] * 99), "JSON array"),
        (json.dumps([{"text": "a"}], indent=2), "JSON array"),
        ('\ufeff\n[{"text": "a"},\n{"text": "b"}\n]', "JSON array"),
        (json.dumps({"text": "a"}, indent=2), "indented"),
        (TEXT.replace("\n", "\r"), "CR alone"),
        *[(TEXT.encode(f"utf-{kind}"), "UTF-16") for kind in ("16", "16-le", "16-be", "32")],
        (TEXT + '{"text": "' + "a" * 200 + '"}\n', "line 4 is longer than the limit of 100"),
        (TEXT + " " * 200 + "\n", "line 4 is longer than the limit of 100"),
    ],
    ids=range(11),
)
def test_file_that_is_not_json_lines_is_named_and_never_skipped(content, cause, save):
    stream = skipping([save(TEXT), save(content, "b.json")], max_line_length=100)
    with pytest.raises(ValueError, match=rf"b\.json.*{cause}"):
        list(stream)
    assert not stream.failures


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_cut_compressed_file_is_never_skipped(compress, save):
    stream = skipping([save(TEXT), save(compress(TEXT.encode())[:-9], "b.jsonl")])
    with pytest.raises(EOFError, match=r"b\.jsonl"):
        list(stream)


@pytest.mark.parametrize(("content", "cause"), [("\n", "no records"), ("a b\n", "line 1 is not")])
def test_file_that_cannot_tell_its_sources_says_why(content, cause, save):
    with pytest.raises(ValueError, match=f"{cause}.*sources="):
        JSONLinesDataset(save(content))


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.floats()
        | st.integers(-(2**80), 2**80)
        | st.sampled_from([2**63, 2**64, 2**64 + 2**60, -(2**63) - 1, "\ud83d", 10**400])
        | st.text(st.characters()),
        lambda values: st.lists(values) | st.dictionaries(st.text(), values),
    )
)
def test_values_are_exactly_those_of_the_json_module(value):
    line = json.dumps({"value": value})
    assert repr(parse_record(line.encode())) == repr(json.loads(line))


def test_nesting_up_to_the_limit_is_saved_and_many_brackets_are_not_nesting(save, tmp_path):
    deep = json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))
    record = {"deep": deep, "wide": [{"a": "[{"}] * 500}
    saved = preprocess_dataset(JSONLinesDataset(save(json.dumps(record))), tmp_path / "s.zarr")
    assert list(saved) == [tuple(record.values())]


def test_store_is_reused_until_a_file_changes(save, tmp_path):
    def build():
        return preprocess_dataset(JSONLinesDataset(tmp_path / "*.jsonl"), tmp_path / "s.zarr")

    save(TEXT)
    assert list(build()) == list(build()) == ROWS
    save(TEXT.replace("2", "3"))
    with pytest.raises(StaleStoreError, match=r"a\.jsonl"):
        build()
