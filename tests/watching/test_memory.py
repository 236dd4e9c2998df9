"""A function that remembers gives the items of a run in order, with no flag."""

import gc
import json
import logging
import os
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, JSONLinesDataset, WrappedDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import (
    Batch,
    Filter,
    FlatMapping,
    Mapping,
    Parallel,
    Prefetch,
    Shuffle,
    SourcewiseMapping,
)
from tests.fingerprint.conftest import PRELUDE
from tests.watching import helpers

# Each defines `f`, whose result depends on earlier items.
REMEMBERING = {
    "vocabulary": "V = {}\nf = lambda x: V.setdefault(x, len(V))",
    "global": "n = 0\ndef f(x):\n global n\n n += x\n return n",
    "closure": "def m(n):\n def f(x):\n  nonlocal n\n  n += 1\n  return n\n return f\nf = m(0)",
    "default": "def f(x, seen=[]):\n seen.append(x)\n return len(seen)",
    "attribute": "class C:\n n = 0\n def __call__(s, x):\n  s.n += 1\n  return s.n\nf = C()",
    "slots": (
        "class C:\n __slots__ = ('n',)\n def __call__(s, x):\n  s.n += 1\n  return s.n\n"
        "f = C()\nf.n = 0"
    ),
    "class attribute": "class C:\n n = 0\ndef f(x):\n C.n += 1\n return C.n",
    "function attribute": "def f(x):\n f.n += 1\n return f.n\nf.n = 0",
    "new function attribute": "def f(x):\n f.n = getattr(f, 'n', 0) + 1\n return f.n",
    "buckets": "B = [[] for _ in range(256)]\ndef f(x):\n b = B[1]\n b.append(x)\n return len(b)",
    "other module": "from tests.watching import helpers as h\ndef f(x):\n h.n += 1\n return h.n",
    "partial": "f = functools.partial(lambda seen, x: seen.add(x) or len(seen), set())",
    "nested": "S = {'a': [[]]}\nf = lambda x: S['a'][0].append(x) or len(S['a'][0])",
    "array": "A = np.zeros(20, int)\ndef f(x):\n A[x] += 1\n return A[x]",
    "value in a dict": "S = {'sum': 0}\ndef f(x):\n S['sum'] += x\n return S['sum']",
    "through a library": "import heapq\nH = [0]\nf = lambda x: heapq.heapreplace(H, x)",
    "previous item": "last = 0\ndef f(x):\n global last\n old, last = last, x\n return old",
    "first item": "first = None\ndef f(x):\n global first\n first = first or x + 1\n return first",
    "rare, in a helper": (
        "marks = []\ndef note(kept, x): kept.append(x)\n"
        "f = lambda x: (x == 17 and note(marks, x)) or len(marks)"
    ),
    "header": "begun = False\ndef f(x):\n global begun\n old, begun = begun, True\n return old + x",
    "rare": "marks = []\ndef f(x):\n if x == 17: marks.append(x)\n return len(marks)",
}
# These cannot be put back.
REMEMBERING_FOR_GOOD = {
    "iterator": "c = iter(range(1000))\nf = lambda x: next(c)",
    "library object": (
        "from sklearn.preprocessing import StandardScaler\nS = StandardScaler()\n"
        "f = lambda x: S.partial_fit([[x]]).mean_[0]"
    ),
}
# The first item is taken to have only filled a cache, and a table cannot be put back.
REMEMBERING_LATER = {
    "cached": "@functools.cache\ndef g(): return []\nf = lambda x: g().append(x) or len(g())",
    "cached property": (
        "class C:\n @functools.cached_property\n def seen(s): return []\n"
        " def __call__(s, x): return s.seen.append(x) or len(s.seen)\nf = C()"
    ),
    "data frame": (
        "import pandas\nT = pandas.DataFrame({'n': [0] * 20})\n"
        "def f(x):\n T.loc[x, 'n'] += 1\n return T.loc[x, 'n']"
    ),
}
STATELESS = {
    "table": "T = dict.fromkeys(range(20), 1)\nf = lambda x: T[x]",
    "tally": "calls = []\nf = lambda x: calls.append(x) or x",
    "count": "class C:\n n = 0\n def __call__(s, x):\n  s.n += 1\n  s.y = x\n  return x\nf = C()",
    "log": "import logging\nL = logging.getLogger('a')\nf = lambda x: L.debug('%s', x) or x",
    "bar": "import tqdm\nB = tqdm.tqdm(disable=True)\nf = lambda x: B.update() or x",
    "cache": "@functools.cache\ndef g(x): return x\nf = lambda x: g(x)",
    "cached property": (
        "class C:\n @functools.cached_property\n def t(s): return 1\n"
        " def __call__(s, x): return s.t if x > 9 else 0\nf = C()"
    ),
    "lazy": (
        "M = None\ndef f(x):\n global M\n"
        " if M is None: M = np.arange(20) + 0 * np.random.rand()\n return M[x]"
    ),
    "lazy attribute": (
        "class C:\n def __call__(s, x):\n"
        "  if not hasattr(s, 'm'): s.m = {'k': 2}\n  return x * s.m['k']\nf = C()"
    ),
}
DATA = [n % 20 for n in range(60)]


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A function that runs a script, as a notebook would, and gives its `f`."""

    def run(source):
        monkeypatch.setattr(helpers, "n", 0)
        exec(PRELUDE + source, script := {"__name__": "__main__"})
        return script["f"]

    monkeypatch.chdir(tmp_path)
    return run


def mapped(function, data=DATA, **options):
    return SourcewiseMapping(IndexableDataset(list(data)).stream(), function, **options)


def values(items):
    return [value for value, *_ in items]


def restored(stream, state):
    iterator = iter(stream)
    iterator.load_state_dict(json.loads(json.dumps(state)))
    return iterator


def pid(item):
    return (os.getpid(),)


def without_repeats():
    seen = set()

    def is_new(item):
        return item[0] not in seen and not seen.add(item[0])

    return is_new


@pytest.mark.slow
@pytest.mark.parametrize("name", {**REMEMBERING, **REMEMBERING_FOR_GOOD})
def test_workers_give_the_serial_items(fresh, name, processes, caplog):
    if "library object" in name:
        pytest.importorskip("sklearn")
    source = {**REMEMBERING, **REMEMBERING_FOR_GOOD}[name]
    expected = list(map(fresh(source), DATA * 2))
    stream = Parallel(mapped(fresh(source)), executor=processes)
    assert values([*stream, *stream]) == expected
    # One worker may take every task, and then no other sees a different first item.
    allowed = {"header": [0], "first item": [0, 1]}.get(name, [1])
    assert caplog.text.count("stateful=False") in allowed


@pytest.mark.parametrize("name", sorted(REMEMBERING.keys() - {"rare", "rare, in a helper"}))
def test_threads_give_the_serial_items(fresh, name):
    expected = list(map(fresh(REMEMBERING[name]), DATA))
    assert values(Parallel(mapped(fresh(REMEMBERING[name])), backend="thread")) == expected


@pytest.mark.parametrize("name", ["header", "first item", "lazy"])
def test_a_restore_behind_a_generator_gives_the_serial_items(fresh, name):
    def build():
        function = fresh((REMEMBERING | STATELESS)[name])
        return SourcewiseMapping(IterableDataset(iter(DATA)).stream(), function)

    iterator = iter(build())
    next(iterator), next(iterator)
    state, rest = iterator.state_dict(), values(iterator)
    assert values(restored(build(), state)) == rest


def test_a_model_that_each_worker_loads_is_not_loaded_here(fresh, processes, caplog):
    pytest.importorskip("torch")
    function = fresh(
        "import torch\nM = None\ndef f(x):\n global M\n if M is None:\n"
        "  M = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)\n  M.weight[:] = 2\n"
        " return int(M(torch.ones(1) * x))"
    )
    assert values(Parallel(mapped(function), executor=processes)) == [2 * x for x in DATA]
    assert function.__globals__["M"] is None
    assert caplog.text == ""


def test_threads_raise_if_a_memory_shows_too_late(fresh):
    with pytest.raises(ValueError, match=r"marks.*stateful=True"):
        list(Parallel(mapped(fresh(REMEMBERING["rare"])), backend="thread"))


@pytest.mark.parametrize("wrap", [iter, Prefetch, lambda stream: Shuffle(stream, 5)])
@pytest.mark.parametrize("name", REMEMBERING)
def test_a_restore_gives_the_serial_items(fresh, name, wrap):
    def build():
        stream = mapped(fresh(REMEMBERING[name]))
        return stream if wrap is iter else wrap(stream)

    for count in (1, 2, 25):
        iterator = iter(build())
        for _ in range(count):
            next(iterator)
        state, rest = iterator.state_dict(), values(iterator)
        assert values(restored(build(), state)) == rest


@pytest.mark.parametrize("name", REMEMBERING)
def test_a_stream_that_has_run_is_restored_and_saved_from_the_start(fresh, name):
    expected = list(map(fresh(REMEMBERING[name]), DATA))
    iterator = iter(stream := mapped(fresh(REMEMBERING[name])))
    next(iterator), next(iterator)
    state, _ = iterator.state_dict(), list(iterator)
    assert values(restored(stream, state)) == expected[2:]
    for path in ("a.records", "b.records"):
        assert values(preprocess_dataset(stream, path).stream()) == expected


@pytest.mark.parametrize("name", STATELESS)
def test_a_function_that_remembers_nothing_keeps_its_workers_and_its_seeks(
    fresh, name, processes, caplog
):
    expected = list(map(fresh(STATELESS[name]), DATA))
    stream = mapped(fresh(STATELESS[name])).pipe(Mapping, pid, add_sources="pid")
    items = list(Parallel(stream, executor=processes))
    assert values(items) == expected
    iterator = iter(mapped(fresh(STATELESS[name])))
    for _ in range(30):
        next(iterator)
    assert values(restored(mapped(fresh(STATELESS[name])), iterator.state_dict())) == expected[30:]
    assert caplog.text == ""


def test_a_model_and_a_tokenizer_are_stateless(caplog):
    torch = pytest.importorskip("torch")
    from tests.fingerprint.test_libraries import small_tokenizer

    model, tokenizer = torch.nn.BatchNorm1d(1), small_tokenizer("a", "b")

    def embed(text):
        ids = tokenizer(text, truncation=True, max_length=len(text))["input_ids"]
        return model(torch.tensor([ids], dtype=torch.float32).T).detach()

    list(stream := mapped(embed, ["a b" + " a" * n for n in range(20)]))
    assert stream.stateless
    assert caplog.text == ""


def test_the_stages_around_a_function_that_remembers_keep_their_workers(fresh, processes):
    stream = IndexableDataset(DATA).stream().pipe(Mapping, pid, add_sources="before")
    stream = SourcewiseMapping(stream, fresh(REMEMBERING["global"]), "data")
    stream = Parallel(Mapping(stream, pid, add_sources="after"), executor=processes)
    sums, before, after = zip(*stream, *stream, strict=True)
    assert list(sums) == np.cumsum(DATA * 2).tolist()
    assert os.getpid() not in before + after


@pytest.mark.parametrize("order", [list, sorted])
@pytest.mark.parametrize("read", ["rows", "lines", "generator"])
def test_a_save_with_workers_drops_repeats(tmp_path, processes, order, read):
    data = order(n % 20 for n in range(600))
    for part in range(3):
        lines = [f'{{"n": {n}}}\n' for n in data[200 * part :][:200]]
        (tmp_path / f"{part}.jsonl").write_text("".join(lines))
    dataset = {
        "rows": lambda: IndexableDataset(data),
        "lines": lambda: JSONLinesDataset(tmp_path),
        "generator": lambda: IterableDataset(iter(data)),
    }[read]()
    stream = Filter(dataset.stream(), without_repeats())
    saved = preprocess_dataset(stream, tmp_path / "a.zarr", executor=processes)
    assert values(saved.stream()) == list(range(20))


@pytest.mark.parametrize("name", ["vocabulary", "first item", "header", "rare", "lazy"])
def test_workers_that_write_shards_give_the_serial_store(fresh, name, processes):
    source, data = (REMEMBERING | STATELESS)[name], np.arange(400) // 20
    expected = list(map(fresh(source), data))
    stream = SourcewiseMapping(IndexableDataset(data).stream(), fresh(source))
    assert preprocess_dataset(stream, "a.zarr", executor=processes)[:][0].tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vocabulary", "default", "lazy"])
def test_so_do_workers_that_import_the_function(load, name):
    source = (REMEMBERING | STATELESS)[name]
    expected = list(map(load(source).f, DATA * 2))
    splits = dict.fromkeys("ab", load(source).f)
    saved = preprocess_dataset({k: mapped(f) for k, f in splits.items()}, "a.h5", workers=2)
    assert values([*saved["a"].stream(), *saved["b"].stream()]) == expected


def test_a_flat_mapping_that_remembers_gives_the_serial_items(processes):
    def build(seen):
        def split(item):
            seen.append(item)
            return [(len(seen),)] * (item[0] % 3)

        return FlatMapping(IndexableDataset(DATA).stream(), split)

    assert list(Parallel(build([]), executor=processes)) == list(build([]))


@pytest.mark.parametrize("stateful", [None, True])
@pytest.mark.parametrize("is_rebuilt", [False, True])
@pytest.mark.parametrize("look", [lambda s: next(iter(s)), lambda s: s.profile(3)])
def test_a_peek_costs_a_save_no_rows(tmp_path, stateful, is_rebuilt, look):
    def build():
        return Filter(IndexableDataset(DATA).stream(), is_new, stateful=stateful)

    is_new = without_repeats()
    look(stream := build())
    saved = preprocess_dataset(build() if is_rebuilt else stream, tmp_path / "a.h5")
    assert values(saved.stream()) == list(range(20))


@pytest.mark.parametrize("name", REMEMBERING_FOR_GOOD)
@pytest.mark.parametrize("peeked", [1, 3])
def test_a_peek_that_cannot_be_undone_is_refused(fresh, name, peeked):
    if "library object" in name:
        pytest.importorskip("sklearn")
    iterator = iter(stream := mapped(fresh(REMEMBERING_FOR_GOOD[name])))
    for _ in range(peeked):
        next(iterator)
    with pytest.raises(ValueError, match="earlier read, which cannot be put back"):
        preprocess_dataset(stream, "a.h5")
    assert not Path("a.h5").exists()


@pytest.mark.parametrize("name", REMEMBERING_LATER)
def test_a_memory_in_a_cache_or_a_table_is_seen(fresh, name, processes):
    source = REMEMBERING_LATER[name]
    expected = list(map(fresh(source), DATA))
    assert values(Parallel(mapped(fresh(source)), executor=processes)) == expected
    iterator = iter(mapped(fresh(source)))
    first = [next(iterator) for _ in range(30)]
    assert values([*first, *restored(mapped(fresh(source)), iterator.state_dict())]) == expected


@pytest.mark.parametrize("stateful", [None, True])
def test_what_a_part_of_other_data_has_taught_stays(load, stateful):
    module = load(REMEMBERING["vocabulary"])
    iterator = iter(mapped(module.f, "abcd", stateful=stateful))
    next(iterator), next(iterator)
    saved = preprocess_dataset(mapped(module.f, "bxay", stateful=stateful), "test.h5")
    assert values(saved.stream()) == [1, 2, 0, 3]


def test_a_peek_through_other_code_is_refused(load):
    module = load(REMEMBERING["vocabulary"])
    next(iter(mapped(lambda x: module.f(x))))
    with pytest.raises(ValueError, match=r"still has in \S*V what it saw"):
        preprocess_dataset(mapped(module.f), "a.h5")


def test_what_a_save_remembers_stays_for_other_data_and_through_a_reuse(load):
    module = load(REMEMBERING["vocabulary"])
    for _ in range(2):
        train = preprocess_dataset(mapped(module.f, "abc"), "train.h5")
        test = preprocess_dataset(mapped(module.f, "dca"), "test.h5")
        assert values([*train.stream(), *test.stream()]) == [0, 1, 2, 3, 2, 0]
        assert list(module.V) == list("abcd")


def test_what_a_whole_pass_has_learned_stays_for_a_new_stream(load):
    module = load("""
        seen, is_frozen = [], False
        f = lambda x: len(seen) if is_frozen else seen.append(x) or 0
    """)
    list(stream := mapped(module.f))
    module.is_frozen = True
    with pytest.raises(ValueError, match="build a new stream"):
        preprocess_dataset(stream, "a.h5")
    assert values(preprocess_dataset(mapped(module.f), "a.h5").stream()) == [60] * 60


def test_the_loops_own_edits_and_draws_are_not_blamed_on_a_function(caplog):
    limits = {"most": 0, "history": []}
    stream = Filter(
        IndexableDataset(DATA).stream(), lambda item: item[0] <= limits["most"] + len(limits)
    )
    for step, _ in enumerate(Batch(stream, ConstantScheme(2))):
        limits["most"] = limits[step] = np.random.rand()
    assert stream.stateless
    assert caplog.text == ""


def test_stateful_false_vouches_for_a_cache(fresh, processes, caplog):
    source = "M = {}\nf = lambda x: M.setdefault(x, os.getpid())"
    stream = Parallel(mapped(fresh(source), stateful=False), executor=processes)
    assert os.getpid() not in values(stream)
    assert caplog.text == ""


FAILING = "\ng = f\nf = lambda x: 1 // 0 if x == 9 and os.getenv('EXPIRED_KEY') else g(x)"


@pytest.mark.parametrize("is_new_process", [False, True])
@pytest.mark.parametrize("name", ["vocabulary", "global", "first item"])
def test_a_resumed_save_gives_the_serial_store(fresh, name, is_new_process, monkeypatch, caplog):
    def save():
        splits = {"a": mapped(function, [5, 4, 5]), "b": mapped(function)}
        return preprocess_dataset(splits, "a.h5", commit_interval=0)

    expected = list(map(fresh(REMEMBERING[name]), [5, 4, 5, *DATA]))
    function = fresh(REMEMBERING[name] + FAILING)
    monkeypatch.setenv("EXPIRED_KEY", "1")
    with pytest.raises(ZeroDivisionError):
        save()
    monkeypatch.delenv("EXPIRED_KEY")
    function = fresh(REMEMBERING[name] + FAILING) if is_new_process else function
    with caplog.at_level(logging.INFO):
        saved = save()
    assert "Resuming" in caplog.text
    assert values([*saved["a"].stream(), *saved["b"].stream()]) == expected


def write_numbers(name, *numbers):
    Path(f"{name}.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in numbers))


@pytest.mark.parametrize("is_new_process", [False, True])
def test_an_update_keeps_a_value_that_several_files_hold(load, is_new_process):
    def update():
        stream = Filter(JSONLinesDataset("*.jsonl").stream(), function)
        return values(preprocess_dataset(stream, "a.h5", if_exists="update").stream())

    source = "seen = set()\nf = lambda item: item not in seen and not seen.add(item)"
    for part in range(5):
        write_numbers(part, part, 99)
    function = load(source).f
    assert update() == [0, 99, 1, 2, 3, 4]
    os.remove("0.jsonl")
    function = load(source).f if is_new_process else function
    assert update() == [1, 99, 2, 3, 4]


@pytest.mark.parametrize("new", ["0", "9"])
@pytest.mark.parametrize("name", ["first item", "header", "lazy", "lazy attribute"])
def test_an_update_keeps_rows_unless_the_first_item_decides_them(fresh, name, new):
    def update():
        stream = SourcewiseMapping(JSONLinesDataset("*.jsonl").stream(), fresh(source))
        return preprocess_dataset(stream, "a.h5", if_exists="update")

    source = (REMEMBERING | STATELESS)[name]
    for part in range(1, 6):
        write_numbers(part, part, part)
    update()
    write_numbers(new, 7)
    numbers = values(JSONLinesDataset("*.jsonl").stream())
    saved = update()
    assert values(saved.stream()) == list(map(fresh(source), numbers))
    assert saved.last_update.kept == (
        0 if name == "header" or (name, new) == ("first item", "0") else 5
    )


class Counting:
    def __init__(self):
        self.reads = 0

    def __len__(self):
        return 40

    def __getitem__(self, row):
        self.reads += 1
        return self.reads


def test_a_wrapped_dataset_is_watched(processes):
    stream = Parallel(
        WrappedDataset(Counting(), "n").select(range(30)).stream(), executor=processes
    )
    assert values(stream) == list(range(1, 31))


def test_a_subclass_that_says_stateless_is_watched(processes):
    from tests.test_testing import Numbering

    def build():
        return type("Claiming", (Numbering,), {"stateless": True})(IndexableDataset(DATA).stream())

    assert values(Parallel(build(), executor=processes)) == list(range(1, 61))
    iterator = iter(build())
    next(iterator)
    assert values(restored(build(), iterator.state_dict())) == list(range(2, 61))


@pytest.mark.parametrize("name", ["vocabulary", "lazy"])
def test_loader_workers_give_the_serial_items(fresh, name):
    torch = pytest.importorskip("torch")
    from fuel_stream.pytorch import TorchStream

    source, data = (REMEMBERING | STATELESS)[name], sorted(DATA)
    expected = list(map(fresh(source), data))
    items = TorchStream(mapped(fresh(source), data))
    loader = torch.utils.data.DataLoader(items, None, num_workers=2, multiprocessing_context="fork")
    assert values(loader) == expected
    state = items.state_dict(delivered=10)
    (items := TorchStream(mapped(fresh(source), data))).load_state_dict(state)
    assert values(items) == expected[10:]


def test_a_pickled_iterator_goes_on_being_watched():
    iterator = iter(WrappedDataset(Counting(), "n").stream())
    next(iterator), next(iterator)
    state = pickle.loads(pickle.dumps(iterator)).state_dict()
    assert next(restored(WrappedDataset(Counting(), "n").stream(), state)) == (3,)


def test_watching_keeps_no_stage_alive():
    from tests.test_testing import Numbering

    gc.disable()
    try:
        next(iter(stage := Numbering(mapped(abs))))
        alive = weakref.ref(stage)
        del stage
        assert alive() is None
    finally:
        gc.enable()
