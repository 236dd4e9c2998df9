import json
import os
import pickle
from contextlib import closing

import numpy as np
import pytest
import tokenizers

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, JSONLinesDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Mapping, Parallel, Prefetch, Repeat, SkipErrors, Take, encoders
from fuel_stream.transformers.sequences import Tokenize
from tests.transformers.catalogue.sequences import letters

TEXTS = [f"text {number} " + "é" * (number % 5) for number in range(40)] + [""]
CODES = [list(map(ord, text)) for text in TEXTS]


def ids_of(stream):
    values = [item[0] for item in stream]
    rows = values if stream.produces_examples else [row for batch in values for row in batch]
    assert {row.dtype for row in rows} == {np.dtype(np.int32)}
    return [row.tolist() for row in rows]


def tokenized(tokenizer, batch_size=None, texts=TEXTS, **options):
    return Tokenize(IndexableDataset(texts).stream(batch_size), tokenizer, **options)


def with_bos():
    tokenizer = letters()
    template = tokenizers.processors.TemplateProcessing("S $A", special_tokens=[("S", 2)])
    tokenizer.post_processor = template
    return tokenizer


def byte_encoding(*merged):
    tiktoken = pytest.importorskip("tiktoken")
    ranks = {token: rank for rank, token in enumerate([*(bytes([n]) for n in range(256)), *merged])}
    special = {"<|end|>": 999}
    return tiktoken.Encoding(
        "own", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens=special
    )


@pytest.fixture
def calls(monkeypatch):
    """The number of texts in each call of a tokenizer in this process."""
    sizes, call = [], encoders._Tokenizers.__call__

    def counting(encoder, texts, adds):
        # The first call, for the special tokens, is the constructor's.
        if id(encoder) in known or texts != [""]:
            sizes.append(len(texts))
        known.add(id(encoder))
        return call(encoder, texts, adds)

    known = set()
    monkeypatch.setattr(encoders._Tokenizers, "__call__", counting)
    return sizes


@pytest.mark.parametrize("batch_size", [None, 7])
def test_ids_have_special_tokens_and_eos_but_no_padding(batch_size):
    tokenizer = with_bos()
    tokenizer.enable_padding()
    assert ids_of(tokenized(tokenizer, batch_size, eos=3)) == [[2, *ids, 3] for ids in CODES]
    assert tokenizer.padding is not None


def test_tokenizers_1_truncates_but_never_pads_and_an_edit_is_noticed(tmp_path):
    pytest.importorskip("tokenizers", minversion="1.0")
    tokenizer = letters()
    tokenizer.padding = tokenizers.Padding(length=20)
    assert ids_of(preprocess_dataset(tokenized(tokenizer), tmp_path / "a.h5").stream()) == CODES
    preprocess_dataset(tokenized(tokenizer.compile()), tmp_path / "a.h5")
    tokenizer.truncation = tokenizers.Truncation(max_length=3)
    with pytest.raises(ValueError, match="truncate=False"):
        list(tokenized(tokenizer))
    stream = pickle.loads(pickle.dumps(tokenized(tokenizer, 7, truncate=True)))
    assert ids_of(stream) == [ids[:3] for ids in CODES]
    with pytest.raises(StaleStoreError):
        preprocess_dataset(tokenized(tokenizer), tmp_path / "a.h5")


def test_a_transformers_tokenizer_gives_what_calling_it_does(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Shouting(transformers.PreTrainedTokenizerFast):
        def __call__(self, texts, **options):
            return super().__call__([text.upper() for text in texts], **options)

    texts = [*TEXTS * 3, "a<e>"]
    for kind, splits in [
        (Shouting, False),
        *((transformers.PreTrainedTokenizerFast, s) for s in (False, True)),
    ]:
        tokenizer = kind(tokenizer_object=with_bos(), eos_token="<e>", split_special_tokens=splits)
        tokenizer(["leaves a setting behind"], truncation=True, max_length=3)
        stream = tokenized(tokenizer, texts=texts)
        stream = stream if kind is Shouting else pickle.loads(pickle.dumps(stream))
        saved = preprocess_dataset(stream, tmp_path / "a.h5", if_exists="overwrite")
        assert ids_of(saved.stream()) == tokenizer(texts)["input_ids"]


def test_tiktoken_takes_special_tokens_in_the_text_for_ordinary_text():
    encoding, texts = byte_encoding(b"te"), [*TEXTS, "<|end|>"]
    assert ids_of(tokenized(encoding, texts=texts)) == list(map(encoding.encode_ordinary, texts))


def test_examples_are_encoded_many_at_a_time_and_the_first_alone(calls):
    iterator = iter(Tokenize(IterableDataset(iter(TEXTS * 50)).stream(), letters()))
    next(iterator)
    assert calls == [1]
    assert len(list(iterator)) + 1 == sum(calls) == 2050
    assert len(calls) < 15


def test_a_stateful_stage_is_not_read_ahead():
    read = []
    noted = Mapping(IndexableDataset(TEXTS).stream(), lambda x: read.append(x) or x, stateful=True)
    assert ids_of(Take(Tokenize(noted, letters(), which_sources="data"), 5)) == CODES[:5]
    assert len(read) == 5


def test_reading_ahead_does_not_overwrite_a_buffer_that_a_mapping_refills():
    buffer = np.zeros(1, int)

    def refill(item):
        buffer[:] = item[1]
        return item[0], buffer

    stream = IndexableDataset({"text": TEXTS, "row": np.arange(len(TEXTS))}).stream()
    stream = stream.pipe(Mapping, refill).pipe(Tokenize, letters(), which_sources="text")
    assert [int(row[0]) for _, row in stream] == list(range(len(TEXTS)))


def test_an_endless_repeat_goes_on_in_the_next_epoch_as_if_nothing_was_read_ahead():
    texts, stream = (IndexableDataset(TEXTS[:6]).stream(shuffle=True).pipe(Repeat) for _ in "ab")
    texts, stream = Take(texts, 10), Take(Tokenize(stream, letters()), 10)
    for _ in range(2):
        assert ids_of(stream) == [list(map(ord, text)) for (text,) in texts]


def test_other_sources_pass_as_they_are():
    dataset = IndexableDataset({"text": ["a", "b", "c"], "label": [1, 2, 3], "id": list("xyz")})
    assert Tokenize(dataset.stream(), letters()).which_sources == ("text", "id")
    stream = Tokenize(dataset.stream(), letters(), which_sources="text")
    assert repr([item[1:] for item in stream]) == "[(1, 'x'), (2, 'y'), (3, 'z')]"


def test_workers_do_the_encoding(calls):
    with closing(Parallel(tokenized(letters()), 1)) as stream:
        assert ids_of(stream) == CODES
    assert not calls


def test_loader_workers_take_turns():
    torch = pytest.importorskip("torch")
    from fuel_stream.pytorch import TorchStream

    loader = torch.utils.data.DataLoader(TorchStream(tokenized(letters())), None, num_workers=2)
    assert [ids.tolist() for (ids,) in loader] == CODES


def test_checkpoints_hold_behind_a_thread_and_on_another_number_of_ranks():
    def build(rank=0, world_size=1):
        rows = IndexableDataset(TEXTS[:12]).stream(shuffle=True, rank=rank, world_size=world_size)
        return Tokenize(rows, letters())

    assert_resumable(lambda: Prefetch(build()), epochs=1)
    first = iter(build())
    seen = [next(first)[0].tolist() for _ in range(4)]
    for rank in range(2):
        rest = iter(build(rank, 2))
        rest.load_state_dict(first.state_dict())
        seen += [ids.tolist() for (ids,) in rest]
    assert sorted(seen) == sorted(CODES[:12])


@pytest.fixture
def corpus(tmp_path):
    lines = [json.dumps({"text": text}) for text in TEXTS]
    lines[20], lines[22] = '{"text": null}', '{"text": "cut sh'
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    return JSONLinesDataset(tmp_path / "a.jsonl")


@pytest.mark.parametrize(("batch_size", "workers"), [(None, 0), (None, 2), (8, 0)])
def test_only_the_bad_texts_are_skipped_and_their_lines_are_named(corpus, batch_size, workers):
    skipping = SkipErrors(Tokenize(corpus.stream(batch_size), letters()))
    with closing(Parallel(skipping, workers, backend="thread")) as stream:
        assert ids_of(stream) == CODES[:20] + CODES[21:22] + CODES[23:]
        lines = sorted(failure.where.rpartition(", ")[2] for failure in stream.failures)
    assert lines == ["line 21", "line 23"]


def test_an_error_waits_for_its_turn_and_names_its_line(corpus):
    iterator = iter(Tokenize(corpus.stream(), letters()))
    assert [next(iterator)[0].tolist() for _ in range(20)] == CODES[:20]
    with pytest.raises(ValueError, match=r"(?s)'text' holds None.*a\.jsonl, line 21"):
        next(iterator)
    assert next(iterator)[0].tolist() == CODES[21]


def test_a_store_is_stale_only_if_the_definition_changes(tmp_path):
    def save(tokenizer, name):
        return preprocess_dataset(tokenized(tokenizer), tmp_path / name)._selection.identity

    used, other = letters(), letters()
    used.encode("fills a cache")
    other.add_tokens(["text"])
    assert save(letters(), "a.h5") == save(used, "a.h5")
    assert save(byte_encoding(), "b.h5") == save(byte_encoding(), "b.h5")
    for tokenizer, name in [(other, "a.h5"), (byte_encoding(b"te"), "b.h5")]:
        with pytest.raises(StaleStoreError):
            save(tokenizer, name)


def test_bad_input_is_explained():
    with pytest.raises(TypeError, match="Load it first"):
        tokenized("gpt2")
    with pytest.raises(ValueError, match="'data' holds bytes"):
        tokenized(letters(), texts=[b"raw"])
    with pytest.raises(ValueError, match=r"(?s)surrogate pair at character 1.*from row 1\."):
        list(tokenized(letters(), 2, texts=["a", "b\ud83d"]))
    no_unknown = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="?"))
    with pytest.raises(ValueError, match="cannot be tokenized"):
        list(tokenized(no_unknown))


@pytest.mark.skipif(not os.environ.get("FUEL_TEST_DOWNLOADS"), reason="downloads GPT-2's tokenizer")
def test_gpt2_gives_its_own_ids_in_a_store_that_is_reused(tmp_path):
    from transformers import AutoTokenizer

    texts = ["Hello world", "Ünïcödé 🙂\n\n  spaces", "long " * 2000, *TEXTS]
    stores = []
    for _ in range(2):
        gpt2 = AutoTokenizer.from_pretrained("openai-community/gpt2")
        stream = tokenized(gpt2, texts=texts, eos=gpt2.eos_token_id)
        stores.append(preprocess_dataset(stream, tmp_path / "a.zarr"))
    assert stores[0]._selection.identity == stores[1]._selection.identity
    assert stores[0][0][0].tolist() == [15496, 995, 50256]
    assert ids_of(stores[0].stream()) == [[*ids, 50256] for ids in gpt2(texts)["input_ids"]]


def with_bos_and_eos():
    tokenizer = letters()
    special = [("S", 2), ("E", 3)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "S $A E", special_tokens=special
    )
    return tokenizer


@pytest.mark.parametrize("make", [with_bos, with_bos_and_eos])
def test_special_tokens_come_once(make):
    texts = ["a", "\2a", "a\3", "\2a\3", ""]
    assert ids_of(tokenized(make(), texts=texts, eos=3)) == [[2, 97, 3]] * 4 + [[2, 3]]
    assert ids_of(tokenized(make(), texts=["a"], add_special_tokens=False)) == [[97]]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_tokenizer_that_would_cut_a_text_needs_truncate(batch_size):
    tokenizer, texts = with_bos_and_eos(), ["ab", "abcdef"]
    tokenizer.enable_truncation(4, direction="left")

    def ids(**options):
        return ids_of(tokenized(tokenizer, batch_size, texts, **options).pipe(SkipErrors))

    with pytest.raises(ValueError, match=r"8 tokens.*truncate=False"):
        ids()
    assert ids(truncate=True) == [tokenizer.encode(text).ids for text in texts]
    assert ids(truncate=False)[1] == [2, *b"abcdef", 3]
    assert ids(truncate=5, eos=4) == [[2, *b"ab", 3, 4]] * 2


def test_ids_take_a_dtype_that_holds_them():
    stream = tokenized(letters(), dtype="uint8")
    assert next(iter(stream))[0].dtype == stream.spec["data"].dtype == np.uint8
    with pytest.raises(ValueError, match="wider dtype"):
        list(tokenized(letters(), dtype="int8").pipe(SkipErrors))


def test_a_text_on_which_tiktoken_panics_is_skipped():
    tiktoken = pytest.importorskip("tiktoken")
    ranks = {bytes([n]): n for n in range(256)}
    encoding = tiktoken.Encoding(
        "own", pat_str=r"\S+|\s+(?!\S)|\s+", mergeable_ranks=ranks, special_tokens={}
    )
    stream = tokenized(encoding, texts=["a", " " * 10**6 + "x", "b"]).pipe(SkipErrors)
    assert ids_of(stream) == [[97], [98]]
    assert "cannot be tokenized" in stream.failures[0].error
