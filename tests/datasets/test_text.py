import bz2
import gzip
import lzma
import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import TextFile
from fuel_stream.fingerprint import describe
from tests.datasets.pickling import assert_pickles_and_resumes

WORDS = {"<S>": 0, "</S>": 1, "<UNK>": 2, "café": 3, "the": 4, "猫": 5}
TEXT = "the café\n\n 猫\tdog \nthe\n"
IDS = [[0, 4, 3, 1], [0, 1], [0, 5, 2, 1], [0, 4, 1]]
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def ids(items):
    return [line for (line,) in items]


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("marked", [None, "utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_every_way_of_saving_reads_alike_and_pickles_at_every_line(suffix, newline, marked, save):
    text = ("\ufeff" if marked else "") + TEXT.replace("\n", newline)
    paths = [
        save(COMPRESSORS[suffix](content.encode(marked or "utf-8")), name + suffix)
        for name, content in (("open", text.removesuffix(newline)), ("ended", text))
    ]
    iterator = iter(TextFile(paths, WORDS))
    for position, line in enumerate(IDS * 2):
        assert ids(pickle.loads(pickle.dumps(iterator))) == (IDS * 2)[position:]
        assert next(iterator) == (line,)
    assert list(iterator) == []


def test_one_path_serves_for_many_epochs(save):
    stream = TextFile(str(save(TEXT)), WORDS).get_example_stream()
    assert ids(stream) == ids(stream) == IDS


def test_empty_and_joined_files(save):
    paths = [save(""), save("\ufeff", "mark"), save(("\ufeff" + TEXT) * 2, "joined")]
    assert ids(TextFile(paths, WORDS)) == IDS * 2


def test_decomposed_accents_are_composed_only_where_that_finds_more_tokens(save):
    path = save("cafe\u0301 dog")
    assert ids(TextFile(path, WORDS)) == [[0, 3, 2, 1]]
    assert ids(TextFile(path, {**WORDS, "cafe\u0301": 9})) == [[0, 9, 2, 1]]


def test_locale_does_not_choose_the_encoding(save):
    script = "import pickle, sys; print(next(iter(pickle.load(sys.stdin.buffer))))"
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    pickled = pickle.dumps(TextFile(save(TEXT), WORDS))
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled, env=plain)
    assert output.strip() == b"([0, 4, 3, 1],)"


def test_encoding_applies_to_files_with_no_mark(save):
    paths = [save("café".encode("cp1252")), save("café".encode("utf-16"), "marked")]
    iterator = iter(TextFile(paths, WORDS, encoding="cp1252"))
    assert ids(pickle.loads(pickle.dumps(iterator))) == [[0, 3, 1]] * 2


@pytest.mark.parametrize(
    "content",
    [b"the\r" * 5000 + b"caf\xe9\rthe", ("the\n" * 5000).encode("utf-16") + b"\x00\xd8a\x00"],
    ids=["utf-8", "utf-16"],
)
def test_undecodable_text_raises_at_its_own_line(content, save):
    seen = []
    with pytest.raises(UnicodeDecodeError, match=r"bad\.txt, line 5001\b.*encoding="):
        seen.extend(TextFile([save("the"), save(content, "bad.txt")], WORDS))
    assert len(seen) == 5001


def test_utf16_with_no_mark_is_not_read_as_unknown_words(save):
    path = save("the\n".encode("utf-16-le"))
    with pytest.raises(ValueError, match=r"a\.txt, line 1.*encoding='utf-16-le'"):
        list(TextFile(path, WORDS))
    assert ids(TextFile(path, WORDS, encoding="utf-16-le")) == [[0, 4, 1]]


def test_archive_that_was_cut_short_raises_and_is_named(save):
    with pytest.raises(EOFError, match=r"While reading .*a\.gz"):
        list(TextFile(save(gzip.compress(TEXT.encode())[:-9], "a.gz"), WORDS))


def test_file_that_shrank_since_the_pickle_raises(save):
    iterator = iter(TextFile(save(TEXT), WORDS))
    next(iterator), next(iterator)
    save("the\n")
    with pytest.raises(ValueError, match="now shorter"):
        next(pickle.loads(pickle.dumps(iterator)))


def test_characters_come_from_the_stripped_and_preprocessed_line(save):
    letters = {"a": 0, " ": 1, "b": 2}
    dataset = TextFile(save(" A b\t\n"), letters, None, None, None, "character", str.lower)
    assert ids(dataset) == [[0, 1, 2]]
    assert dataset.stateless


def test_preprocess_sees_every_line_with_a_plain_newline(save):
    seen = []
    dataset = TextFile(save("a\r\nb"), WORDS, preprocess=lambda line: seen.append(line) or line)
    list(dataset)
    assert seen == ["a\n", "b\n"]
    assert not dataset.stateless


def test_stop_iteration_from_preprocess_does_not_end_the_epoch(save):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(TextFile(save(TEXT), WORDS, preprocess=lambda line: next(iter(()))))


def test_unknown_word_with_no_token_is_named_with_its_line(save):
    with pytest.raises(KeyError, match=r"a\.txt, line 3: the dictionary lacks 'dog'"):
        list(TextFile(save(TEXT), WORDS, unk_token=None))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bos_token": "<GO>"}, ValueError, "bos_token '<GO>'"),
        ({"eos_token": "<END>"}, ValueError, "eos_token=None"),
        ({"unk_token": "?"}, ValueError, "unk_token"),
        ({"level": "byte"}, ValueError, "level must be"),
        ({"encoding": "utf-9"}, LookupError, "utf-9"),
        ({"files": []}, ValueError, "empty"),
        ({"files": [__file__, "absent.txt"]}, FileNotFoundError, "absent.txt"),
    ],
)
def test_bad_arguments_raise_before_any_line_is_read(options, error, message):
    with pytest.raises(error, match=message):
        TextFile(**{"files": __file__, "dictionary": WORDS, **options}).open()


def test_request_is_refused(save):
    dataset = TextFile(save(TEXT), WORDS)
    with pytest.raises(ValueError, match="takes no requests"):
        dataset.get_data(dataset.open(), 2)


def test_spec_follows_the_dictionary(save):
    for kind, dtype in ((int, "int64"), (np.int16, "int16")):
        dataset = TextFile(save(TEXT), {word: kind(n) for word, n in WORDS.items()})
        assert dataset.spec == {"features": SourceSpec(dtype, (None,))}


def test_pickles_and_resumes(save):
    path = save(TEXT)
    assert_pickles_and_resumes(lambda: TextFile([path, path], WORDS).stream(3))


def test_fingerprint_follows_the_file(save):
    dataset = TextFile(save(TEXT), WORDS)
    before = describe(dataset)
    assert dataset.spec
    assert describe(dataset) == before
    save("the")
    assert describe(dataset) != before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_does_not_take_the_parents_lines(save):
    iterator = iter(TextFile(save(TEXT * 2000), WORDS))
    next(iterator)

    def read_the_rest():
        assert ids(iterator) == (IDS * 2000)[1:]

    child = multiprocessing.get_context("fork").Process(target=read_the_rest)
    child.start()
    child.join()
    assert child.exitcode == 0
    read_the_rest()
