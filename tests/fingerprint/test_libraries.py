"""Other libraries' settings, models and tokenizers count by what they do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fuel_stream
from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.fingerprint import describe
from fuel_stream.transformers import Parallel, SkipErrors, SourcewiseMapping


@pytest.fixture
def flags(monkeypatch):
    flags = pytest.importorskip("absl.flags")
    monkeypatch.setattr(flags, "FLAGS", flags.FlagValues())
    return flags


@pytest.mark.parametrize(
    "function",
    [
        "f = lambda x: x * FLAGS.k",
        "f = lambda x: x * flags.FLAGS.k",
        "f = lambda x: x * FLAGS['k'].value",
        "f = lambda x: x * K.value",
        "def f(x):\n from absl.flags import FLAGS as own\n return x * own.k",
        "f = functools.partial(lambda x, given: x * given.k, given=FLAGS)",
    ],
)
def test_the_flags_that_the_code_reads_count(load, save, flags, function):
    module = load(
        "from absl import flags\nFLAGS = flags.FLAGS\n"
        "K = flags.DEFINE_integer('k', 1, '', flag_values=FLAGS)\n"
        "flags.DEFINE_float('rate', 1, '', flag_values=FLAGS)\n" + function
    )
    flags.FLAGS(["prep", "--k=2"])
    assert save(module.f) == [0, 2, 4, 6]
    flags.FLAGS(["prep", "--k=2", "--rate=5"])
    assert save(module.f) == [0, 2, 4, 6]
    flags.FLAGS(["prep", "--k=3"])
    with pytest.raises(StaleStoreError, match="--k changed from 2 to 3"):
        save(module.f)


MODELS = {
    "pydantic": """
        import enum, pydantic
        class Mode(enum.Enum):
            ON = "on"
        class Inner(pydantic.BaseModel):
            sizes: list[int] = pydantic.Field(default_factory=list, max_length=5)
        class Settings(pydantic.BaseModel):
            model_config = pydantic.ConfigDict(frozen=True)
            k: int = 2
            inner: Inner | None = Inner()
            mode: Mode = Mode.ON
            _secret: int = 0
            @pydantic.field_validator("k")
            @classmethod
            def doubled(cls, k): return k * 20
    """,
    "pydantic.dataclasses": """
        import pydantic
        @pydantic.dataclasses.dataclass
        class Settings:
            k: int = 2
            def doubled(self): return self.k * 20
    """,
    "typing": """
        import typing
        class Settings(typing.NamedTuple):
            k: int = 2
            name: "str | None" = None
            def doubled(self): return self.k * 20
    """,
    "dataclasses": """
        import dataclasses
        @dataclasses.dataclass(slots=True, frozen=True)
        class Settings:
            k: int = 2
            def doubled(self): return self.k * 20
    """,
}


@pytest.mark.parametrize("use", ["settings.k", "Settings().k"])
@pytest.mark.parametrize("library", MODELS)
def test_a_model_is_unchanged_until_it_is_edited(load, library, use):
    def facts(source):
        modules.append(load(source))  # They stay alive, so that addresses differ.
        description = describe(modules[-1].f)
        assert description.unknown == ()
        return description.facts

    pytest.importorskip(library)
    source = MODELS[library] + f"\n        settings = Settings()\n        f = lambda x: {use}"
    modules = []
    before = facts(source)
    assert facts("\n\n" + source) == before
    assert facts(source.replace("int = 2", "int = 3")) != before
    assert facts(source.replace("* 20", "* 30")) != before
    if use == "settings.k":
        assert facts(source.replace("= Settings()", "= Settings(k=3)")) != before


def small_tokenizer(*words):
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    vocabulary = {word: i for i, word in enumerate(("?", "-", *words))}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="-")


def test_trying_a_tokenizer_changes_nothing_but_editing_it_does(tmp_path, save):
    def run(tokenizer):
        rows = save(lambda text: tokenizer(text)["input_ids"], tmp_path / "out.h5", ["a b"])
        return list(rows[0])

    tried = small_tokenizer("a", "b")
    tried("a b a", truncation=True, max_length=2, padding="max_length")
    assert run(tried) == run(tried) == run(small_tokenizer("a", "b")) == [2, 3]
    added, left = small_tokenizer("a", "b"), small_tokenizer("a", "b")
    added.add_tokens(["c"])
    left.padding_side = "left"
    for edited in (small_tokenizer("b", "a"), added, left):
        with pytest.raises(StaleStoreError, match="tokenizer changed"):
            run(edited)


@pytest.mark.skipif(not os.environ.get("FUEL_TEST_DOWNLOADS"), reason="It downloads a tokenizer")
def test_gpt2s_vocabulary_is_not_walked_entry_by_entry(monkeypatch):
    from transformers import AutoTokenizer

    from fuel_stream.fingerprint.walk import Walk

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    visits, begin = [], Walk._begin
    monkeypatch.setattr(Walk, "_begin", lambda *args: visits.append(1) or begin(*args))
    before = describe(tokenizer)
    assert before.unknown == ()
    assert len(visits) < 1000
    tokenizer("A sentence.", truncation=True, max_length=2)
    assert describe(tokenizer) == before


WORDS = ["cat", "dog"] * 100


def bucket(word):
    return hash(word) % 1000003


@pytest.mark.parametrize("function", [bucket, hash, lambda word: sum(map(hash, word))])
@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"fingerprint": "v1"}], ids=str)
def test_hash_of_text_is_refused_without_a_seed(tmp_path, monkeypatch, function, options):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    stream = SkipErrors(SourcewiseMapping(IndexableDataset(WORDS).stream(), function))
    with pytest.raises(ValueError, match="PYTHONHASHSEED"):
        preprocess_dataset(stream, tmp_path / "a.h5", **options)
    assert not (tmp_path / "a.h5").exists()


def test_hash_of_numbers_needs_no_seed(tmp_path, save, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert save(bucket, tmp_path / "a.h5") == [0, 1, 2, 3]


@pytest.mark.slow
def test_the_workers_of_one_run_agree_on_hash(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    ids = set()
    for _ in range(2):
        stream = Parallel(SourcewiseMapping(IndexableDataset(WORDS).stream(), bucket), 1)
        ids.update(stream)
        stream.close()
    assert len(ids) == 2


RESUMING = """
import os, sys
from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import SourcewiseMapping
f = lambda x: hash("word") if x < int(os.environ["LIMIT_KEY"]) else sys.exit()
stream = SourcewiseMapping(IndexableDataset(list(range(5))).stream(), f)
print(len(set(preprocess_dataset(stream, "out.h5", commit_interval=0)[:][0])))
"""


@pytest.mark.slow
def test_a_save_that_calls_hash_is_not_resumed_under_another_seed(tmp_path):
    def run(limit):
        root = str(Path(fuel_stream.__file__).parents[1])
        environment = {
            **os.environ,
            "PYTHONHASHSEED": limit,
            "LIMIT_KEY": limit,
            "PYTHONPATH": root,
        }
        command = [sys.executable, "-c", RESUMING]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)

    assert run("3").stdout == b""
    second = run("5")
    assert second.stdout == b""
    assert b"the seed of hash() changed" in second.stderr
