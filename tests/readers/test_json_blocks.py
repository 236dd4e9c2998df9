"""Blocks hold exactly what parsing each line gives."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Mapping, SkipErrors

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


def compare(lines, sources=None):
    """Read a file line by line, and in the blocks that `Batch` takes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(path := f"{folder}/a.jsonl").write_bytes(b"\n".join([line_with(), *lines]))
        dataset = JSONLinesDataset(path, sources=sources)

        def read(batch_size):
            rows = []
            skipping = dataset.stream().pipe(Mapping, lambda row: rows.append(row) or row)
            skipping = skipping.pipe(SkipErrors, limit=len(lines) + 2)
            try:
                list(skipping.pipe(Batch, ConstantScheme(batch_size)) if batch_size else skipping)
            except SpecError as error:
                rows.append(str(error))
            # Text tells 1 from 1.0 and True, and NaN from other values.
            return repr(rows), skipping.failures

        assert read(50) == read(None)


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("sources", [SOURCES, None], ids=["chosen", "all"])
def test_odd_value_reads_as_it_does_alone(name, sources):
    for value in VALUES:
        compare([*[line_with()] * 5, line_with(name, value), line_with()], sources)


@pytest.mark.parametrize("form", LINES, ids=repr)
def test_odd_line_reads_as_it_does_alone(form):
    line = form.replace(b"%s", line_with())
    compare([line, *[line_with()] * 20])
    compare([*[line_with()] * 5, line])


texts = st.builds(json.dumps, st.text(), ensure_ascii=st.booleans())
any_lines = st.one_of(
    st.builds(line_with, st.just("s"), texts.map(str.encode)),
    st.builds(line_with, st.just("f"), st.floats().map(json.dumps).map(str.encode)),
    st.builds(line_with, st.just("i"), st.integers().map(b"%d".__mod__)),
    st.builds(line_with, st.sampled_from([*USUAL]), st.sampled_from(VALUES)),
)


@given(st.lists(any_lines, max_size=30))
def test_any_lines_read_as_they_do_alone(lines):
    compare(lines)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_a_save_of_flat_records_holds_what_each_line_gives(name, quick_path):
    """Arrow parses these, unless it might disagree with Python."""
    pytest.importorskip("pyarrow")

    def flat(value=None):
        usual = line_with(name, value) if value else line_with()
        return usual[: usual.index(b', "meta"')] + b', "pad": "%s"}' % (b"x" * 3000)

    def saved(stream):
        try:
            stream = stream.pipe(SkipErrors)
            store = preprocess_dataset(stream, quick_path / "a.records", if_exists="overwrite")
        except SpecError as error:
            return str(error)
        return repr(list(store)), store.failures

    odd = [form.replace(b"%s", flat()) for form in LINES] if name == "s" else []
    for line in [*map(flat, VALUES), *odd]:
        (quick_path / "a.jsonl").write_bytes(b"\n".join([*[flat()] * 150, line, flat()]))
        dataset = JSONLinesDataset(quick_path / "a.jsonl", SOURCES)
        assert saved(dataset.stream()) == saved(dataset.stream().pipe(Mapping, tuple))
