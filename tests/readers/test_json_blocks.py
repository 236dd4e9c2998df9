"""Blocks hold exactly what parsing each line gives, whichever library has parsed them."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream.core.reader import Block
from fuel_stream.readers import json_blocks
from fuel_stream.readers.json_lines import JSONLinesReader, parse_record

pytest.importorskip("pyarrow")

USUAL = {
    "s": '"2020-01-01"',
    "i": "7",
    "f": "0.1",
    "b": "true",
    "meta": '{"tags": ["a"], "weights": [0.5]}',
}
SOURCES = ("s", "i", "f", "b")
# Values that a parser may well read otherwise than Python does.
VALUES = [
    *b"null 0 -0 -0.0 1.0 1e2 1e999 1e-999 NaN -NaN Inf Infinity -Infinity 01 1. .5 false".split(),
    *rb'"" "1" "\u00e9\n" "\ud83d" "\udc00" "\ud83d\ude00" "\u0000" "\x" [] {} [1,0.5]'.split(),
    *[b"%d" % n for n in (2**53 + 1, 2**63 - 1, 2**63, -(2**63) - 1, 10**400)],
    *[b'"\xff"', b'"\xed\xa0\x80"', b'"\t"', '"é😀"'.encode(), b"[" * 200 + b"]" * 200],
    *[b'{"weights": [%s]}' % number for number in (b"Inf", b"-NaN", b"NaN", b"1")],
    *[b'{"tags": ["\xff"]}', b'1, "i": 2', b'"a", "other": 1', b'"a", "s": null'],
]
# What else a line may be, given a usual one. The last makes as many records as it takes lines.
LINES = [
    *[b"", b" ", b"{}", b"null", b"[%s]", b"%s\r", b" %s", b"%s,", b"%s\0}", b"\xef\xbb\xbf%s"],
    *[b"%s%s", b"%s\r%s", b'%s{"s": "a", "meta": {}\n, "i": 1, "f": 0.5, "b": true}'],
]


def line_with(name=None, value=None):
    values = {key: value if key == name else text.encode() for key, text in USUAL.items()}
    return b"{%s}" % b", ".join(b'"%s": %s' % (key.encode(), v) for key, v in values.items())


def parsed(line, keys):
    try:
        record = parse_record(line)
    except ValueError:
        return line
    return [record.get(name) for name in SOURCES] if keys is None or keys >= {*record} else line


def compare(lines, keys=None, block_bytes=2**16, arrow_bytes=1, first=None):
    """Check a file's blocks against its lines, and count the chunks that Arrow has parsed."""
    batches = []

    def by_arrow(*args, parse=json_blocks._batch_by_arrow):
        batches.append(batch := parse(*args))
        return batch

    changes = {"_ARROW_BYTES": arrow_bytes, "_BLOCK_BYTES": block_bytes}
    changes["_batch_by_arrow"] = by_arrow
    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(json_blocks, **changes):
        Path(path := f"{folder}/a.jsonl").write_bytes(b"\n".join([first or line_with(), *lines]))
        expected = list(JSONLinesReader([], 10**6).read_part(path, None))
        entries = list(json_blocks.read_blocks(path, None, sources=SOURCES, keys=keys, limit=10**6))
    values = []
    for record, *place in entries:
        line = record.record if type(record) is Block else record
        assert (line, *place) == expected[len(values)]
        values.append(parsed(line, keys))
        if type(record) is Block:
            assert type(values[-1]) is list
            values += map(list, zip(*record.batch, strict=True))
            assert (record.label, record.resume) == expected[len(values) - 1][1:]
    # Text tells 1 from 1.0 and True, and NaN from other values.
    assert repr(values) == repr([parsed(line, keys) for line, _, _ in expected])
    return sum(batch is not None for batch in batches)


@pytest.mark.parametrize("ending", [b"", b"\r"])
def test_arrow_parses_usual_lines(ending):
    assert compare([line_with() + ending] * 50, block_bytes=1024) >= 4


def test_arrow_keeps_whole_numbers_among_floats_as_they_were_written():
    assert compare([line_with("f", number) for number in (b"1", b"1.0", b"-0", b"2.5")]) == 1


@pytest.mark.parametrize(("count", "chunks"), [(5, 1), (500, 0)])
@pytest.mark.parametrize("in_lists", [False, True])
def test_arrow_is_spared_objects_that_lack_very_many_keys(count, chunks, in_lists):
    wide = json.dumps(dict.fromkeys(range(count), 1)).encode()
    first = line_with("meta", b"[%s]" % wide if in_lists else wide)
    rest = [line_with("meta", b"[%s{}]" % (b"{}, " * 4))] * 3
    assert compare(rest if in_lists else [line_with("meta", b"{}")] * 50, first=first) == chunks


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("keys", [None, frozenset(USUAL)], ids=["chosen", "all"])
def test_odd_value_reads_as_it_does_alone(name, keys):
    for value in VALUES:
        compare([line_with(), line_with(name, value), line_with()], keys)


@pytest.mark.parametrize("form", LINES, ids=repr)
def test_odd_line_reads_as_it_does_alone(form):
    line = form.replace(b"%s", line_with())
    compare([line, *[line_with()] * 20], arrow_bytes=1024)
    compare([line_with(), line])


texts = st.builds(json.dumps, st.text(), ensure_ascii=st.booleans())
any_lines = st.one_of(
    st.builds(line_with, st.just("s"), texts.map(str.encode)),
    st.builds(line_with, st.just("f"), st.floats().map(json.dumps).map(str.encode)),
    st.builds(line_with, st.just("i"), st.integers().map(b"%d".__mod__)),
    st.builds(line_with, st.sampled_from([*USUAL]), st.sampled_from(VALUES)),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(any_lines, max_size=30), st.sampled_from([64, 400, 2**16]))
def test_any_lines_read_as_they_do_alone(lines, block_bytes):
    compare(lines, frozenset(USUAL), block_bytes)
