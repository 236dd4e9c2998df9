"""A store depends on the files that its pipeline read and listed, and on no others."""

import os
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.storage import open_store
from fuel_stream.transformers import MultiProcessing, Parallel, Prefetch, SourcewiseMapping
from fuel_stream.watching import file_sets

READERS = [
    "f = lambda x: np.loadtxt('a.txt')",
    "f = lambda x: (Path(__file__).parent / 'a.txt').read_text()",
    "f = lambda x: Path('txt.a'[::-1]).resolve().read_text()",
    "NAME = 'a'\nf = lambda x: Path('%s.txt' % NAME).read_bytes()",
    "def f(x):\n with open('a.txt', 'r+') as file: return file.read()",
    "f = lambda x: Path('a.txt').read_text() if x == 3 else ''",
    "f = lambda x: Path('log').write_text('a.txt') + len(Path('a.txt').read_text())",
    "f = functools.partial(lambda x, path: np.loadtxt(path), path='a.txt')",
    "class C:\n p = property(lambda s: Path('a.txt'))\n __call__ = lambda s, x: s.p.read_text()\n"
    "f = C()",
    "from fuel_stream.datasets import TextFile\n"
    "f = lambda x: len(list(TextFile('a.txt', {'?': 0}, None, None, '?').stream()))",
    # Python has no audit event for these.
    "import subprocess\nf = lambda x: subprocess.check_output(['cat', 'a.txt'])",
    "f = lambda x: os.path.getsize('a.txt')",
    "from concurrent.futures import ThreadPoolExecutor as T\n"
    "f = lambda x: T().submit(np.loadtxt, 'a.txt').result()",
]
NON_READERS = [
    "def f(x):\n with open('a.txt', 'a') as file: return file.write('1')",
    "P = Path('a.txt')\nf = lambda x: P.write_text(str(int(P.read_text()) + 1))",
    "P = 'a.txt'\nf = lambda x: len(P)",
    "class C:\n def __call__(s, x): return len(s.p)\nf = C()\nf.p = 'a.txt'",
    "f = lambda x: Path('b').write_text('1') + len(Path('b').replace('a.txt').read_text())",
    "import h5py\nC = {'log': 'a.txt', 'k': 1}\nf = lambda x: C['k'] if h5py else 0",
    "import argparse, h5py\nC = argparse.Namespace(log='a.txt', k=1)\nf = lambda x: h5py and C.k",
    "f = lambda x: len(Path('/proc/uptime').read_text())",
]


@pytest.mark.parametrize("source", READERS + NON_READERS)
def test_a_file_counts_by_content_if_it_is_read_and_not_written(load, save, source):
    function = load(source).f
    Path("a.txt").write_text("1")
    rows = save(function)
    os.utime("a.txt", (1, 1))
    assert save(load(source).f) == rows
    Path("a.txt").write_text("22")
    if source in READERS:
        with pytest.raises(StaleStoreError, match=r"a\.txt changed"):
            save(function)
    else:
        assert save(function) == rows


def write_h5(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["x"] = value


@pytest.mark.parametrize(
    "path",
    [
        "'sub/a3.h5'",
        "ROOT / 'sub' / 'a3.h5'",
        "Path(__file__).parent / 'sub/a3.h5'",
        "f'{ROOT}/sub/{NAME}3.h5'",
        "'sub/a{}.h5'.format(x)",
        "os.path.join('sub', NAMES[x] + '.h5')",
        "CONFIG['path']",
        "sorted(ROOT.glob('s*/*.h5'))[x]",
    ],
)
def test_a_file_that_a_library_opens_in_c_counts(load, save, path):
    function = load(f"""
        import h5py
        ROOT, NAME, NAMES = Path.cwd(), "a", ["a0", "a1", "a2", "a3"]
        CONFIG = {{"path": "sub/a3.h5"}}
        def f(x):
            with h5py.File({path}) as file:
                return file["x"][()]
    """).f
    for i in range(4):
        write_h5(f"sub/a{i}.h5", 1)
    assert save(function) == save(function) == [1] * 4
    write_h5("sub/a3.h5", 2)
    with pytest.raises(StaleStoreError, match=r"a3\.h5 changed"):
        save(function)


@pytest.mark.parametrize("exists", [True, False])
def test_a_file_that_a_library_writes_in_c_does_not_count(load, save, exists):
    function = load("""
        import h5py
        def f(x):
            with h5py.File("log.h5", "a") as file:
                file[str(len(file))] = x
            return os.path.exists("other") + x
    """).f
    if exists:
        write_h5("log.h5", 1)
    rows = save(function)
    write_h5("log.h5", 2)
    assert save(function) == rows


@pytest.mark.parametrize(
    "body",
    [
        "return Path('a.txt').read_text() if os.path.exists('a.txt') else ''",
        "try: return Path('a' + 'txt.'[::-1]).read_text()\n except OSError: return ''",
    ],
)
def test_a_file_that_was_looked_for_counts_once_it_appears(load, save, body):
    function = load(f"def f(x):\n {body}").f
    assert save(function) == save(function)
    Path("a.txt").write_text("1")
    with pytest.raises(StaleStoreError, match=r"a\.txt was added"):
        save(function)


SHARDS = """
import glob
from fuel_stream.datasets import Dataset

class Shards(Dataset):
    provides_sources, example_iteration_scheme = ("text",), None
    def open(self):
        return iter([Path(path).read_text() for path in sorted({})])
    def get_data(self, state=None, request=None):
        return (next(state),)
"""
LISTINGS = [
    "glob.glob('shards/*.txt')",
    "glob.glob('**/*.txt', recursive=True)",
    "Path(__file__).parent.glob('shards/*.txt')",
    "Path().rglob('*.txt')",
    "p for p in Path('shards').iterdir() if p.suffix == '.txt'",
    "f'{d}/{n}' for d, _, names in os.walk('shards') for n in names if n.endswith('.txt')",
]


@pytest.mark.parametrize("listing", LISTINGS)
def test_a_dataset_that_lists_a_folder_in_open_follows_it(load, listing):
    def rows(path="shards/out.zarr", **options):
        return [text for (text,) in preprocess_dataset(module.Shards(), path, **options).stream()]

    module = load(SHARDS.format(listing))
    Path("shards").mkdir()
    Path("shards/a.txt").write_text("a")
    assert rows() == rows("shards/other.h5") == rows() == ["a"]
    Path("shards/.DS_Store").touch()
    if "glob" in listing:
        Path("shards/notes.md").touch()
    assert rows() == ["a"]
    Path("shards/a.txt").write_text("A")
    with pytest.raises(StaleStoreError, match=r"a\.txt changed"):
        rows()
    assert rows(if_exists="refresh") == ["A"]
    Path("shards/b.txt").write_text("b")
    with pytest.raises(StaleStoreError, match="added to or removed from"):
        rows()
    assert rows(if_exists="refresh") == rows() == ["A", "b"]


@pytest.mark.parametrize("name", ["a.txt", "b.txt"])
def test_a_change_between_opening_a_dataset_and_saving_it_is_not_vouched_for(load, name):
    module = load(SHARDS.format("glob.glob('*.txt')"))
    Path("a.txt").write_text("a")
    stream = module.Shards().stream()
    Path(name).write_text("later")
    assert preprocess_dataset(stream, "out.h5")[:][0].tolist() == ["a"]
    with pytest.raises(StaleStoreError):
        preprocess_dataset(module.Shards(), "out.h5")


CACHES = [
    "@functools.cache\ndef read(): return np.loadtxt('txt.a'[::-1])\nf = lambda x: read()",
    "@functools.cache\ndef read(p): return np.loadtxt(p)\nf = lambda x: read('a.txt')",
]
MEMO = "memo = {}\ndef f(x):\n if not memo: memo[0] = np.loadtxt('a.txt')\n return memo[0]"


@pytest.mark.parametrize(
    ("source", "filler"),
    [*((source, by) for source in CACHES for by in ("call", "peek", "save")), (MEMO, "save")],
)
def test_a_file_counts_if_it_filled_a_cache_before_the_save(load, save, source, filler):
    def fill(function):
        if filler == "call":
            function(0)
        elif filler == "peek":
            next(iter(SourcewiseMapping(IndexableDataset([0]).stream(), function)))
        else:
            save(function, "first.h5", if_exists="overwrite")
        return function

    function = load(source).f
    Path("a.txt").write_text("1")
    assert save(fill(function)) == save(load(source).f) == [1] * 4
    Path("a.txt").write_text("22")
    with pytest.raises(StaleStoreError, match=r"a\.txt changed"):
        save(function)
    if source == MEMO:
        assert save(function, if_exists="refresh") == [22] * 4
        return
    # The cache still holds the old content, so the new store is not current either.
    assert save(function, if_exists="refresh") == [1] * 4
    with pytest.raises(StaleStoreError, match=r"a\.txt changed after it had been read"):
        save(load(source).f)


@pytest.mark.parametrize("in_threads", [False, True])
def test_a_peek_counts_though_its_cache_cannot_be_seen(load, in_threads):
    def stream():
        mapped = SourcewiseMapping(IndexableDataset([0]).stream(), function)
        return Parallel(mapped, 1, backend="thread") if in_threads else mapped

    function = load("f = lambda x: os.getenv('FIRST') and Path('a.txt').read_text()").f
    Path("a.txt").write_text("1")
    peeked = stream()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRST", "yes")
        assert next(iter(peeked)) == ("1",)
    preprocess_dataset(peeked, "out.records")
    peeked.close()
    Path("a.txt").write_text("2")
    with pytest.raises(StaleStoreError, match=r"a\.txt changed"):
        preprocess_dataset(stream(), "out.records")


def test_a_module_that_is_imported_by_a_computed_name_counts(load, save):
    source = "import importlib\nf = lambda x: importlib.import_module('nigulp'[::-1]).K"
    assert save(load(source, plugin="K = 1").f) == save(load(source).f)
    with pytest.raises(StaleStoreError, match=r"plugin\.py changed"):
        save(load(source, plugin="K = 2").f)


def test_imports_and_other_threads_do_not_count(load, save):
    source = "def f(x):\n import late\n return wait() or late.K\nwait = lambda: None"
    module = load(source, late="K = 1")
    Path("a.txt").write_text("1")
    asked, done = threading.Event(), threading.Event()
    module.wait = lambda: asked.set() or not done.wait()
    other = threading.Thread(target=lambda: (asked.wait(), Path("a.txt").read_text(), done.set()))
    other.start()
    save(module.f)
    other.join()
    inputs = open_store("out.records").manifest.pipelines[0]["inputs"]
    assert inputs["files"] == inputs["listings"] == []


@pytest.mark.parametrize("way", ["workers", "shards", "executor", "threads", "prefetch", "process"])
@pytest.mark.slow
def test_reads_in_workers_count(load, way, small_blocks):
    def run():
        stream = SourcewiseMapping(IndexableDataset(np.arange(400)).stream(), function)
        if way == "executor":
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                return preprocess_dataset(stream, "out.h5", executor=executor)
        if way in ("workers", "shards"):
            return preprocess_dataset(stream, "out.zarr" if way == "shards" else "o.h5", workers=1)
        stream = {
            "threads": lambda: Parallel(stream, 2, backend="thread"),
            "prefetch": lambda: Prefetch(stream),
            "process": lambda: MultiProcessing(stream),
        }[way]()
        try:
            return preprocess_dataset(stream, "out.h5")
        finally:
            stream.close()

    function = load("def f(x): return int(np.loadtxt('a.txt')) if x == 300 else 0").f
    Path("a.txt").write_text("1")
    assert run()[300] == run()[300] == (1,)
    Path("a.txt").write_text("2")
    with pytest.raises(StaleStoreError, match=r"a\.txt changed"):
        run()


def test_a_resumed_save_keeps_what_was_read_before(load, save):
    function = load("""
        def f(x):
            if x == 3 and os.environ.pop("EXPIRED_TOKEN", None):
                raise ConnectionError
            return Path(f"{x}.txt").read_text()
    """).f
    for i in range(4):
        Path(f"{i}.txt").write_text("a")
    os.environ["EXPIRED_TOKEN"] = "yes"
    with pytest.raises(ConnectionError):
        save(function, commit_interval=0)
    Path("0.txt").write_text("b")
    with pytest.raises(StaleStoreError, match=r"(?s)unfinished.*0\.txt changed"):
        save(function)
    Path("0.txt").write_text("a")
    assert save(function) == save(function) == ["a"] * 4
    Path("0.txt").write_text("b")
    with pytest.raises(StaleStoreError, match=r"0\.txt changed"):
        save(function)


@pytest.mark.parametrize("way", ["names", "suffixes", "held", "listings"])
def test_many_files_take_little_room_in_the_manifest(load, save, monkeypatch, way):
    if way in ("suffixes", "listings"):
        monkeypatch.setattr(file_sets, "_MOST_PACKED_NAMES", 10)
    paths = [Path(f"data/{i % 100}/{i}.txt") for i in range(300)]
    module = load("""
        names = suffixes = lambda x: Path(f"data/{x % 100}/{x}.txt").read_text()
        held = lambda path: Path(path).read_text()
        listings = lambda x: len(os.listdir(f"data/{x % 100}")) + len(names(x))
    """)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a")

    def run():
        return save(getattr(module, way), data=map(str, paths) if way == "held" else range(300))

    rows = run()
    assert len(open_store("out.records").manifest.to_bytes()) < 5000
    if way in ("names", "held"):
        Path("data/7/unread.txt").touch()
    assert run() == rows
    if way == "listings":
        Path("data/7/new.md").touch()
        with pytest.raises(StaleStoreError, match="added to or removed from"):
            run()
    paths[57].write_text("b")
    os.utime(paths[57], (2**31, 2**31))
    with pytest.raises(StaleStoreError, match=r"57\.txt"):
        run()


def test_many_files_that_the_pipeline_writes_beside_its_inputs_do_not_count(load, save):
    function = load("""
        def f(x):
            Path(f"data/{x}.out").write_text("done")
            return len(sorted(Path("data").iterdir())[0].name)
    """).f
    Path("data").mkdir()
    Path("data/0.in").touch()
    assert save(function, data=range(100)) == save(function, data=range(100))
    Path("data/1.in").touch()
    with pytest.raises(StaleStoreError, match="added"):
        save(function, data=range(100))


def test_a_listing_through_the_users_own_wrapper_ends(load, save, monkeypatch):
    function = load("f = lambda x: len(os.listdir('texts'))").f
    Path("texts").mkdir()
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir(path))
    assert save(function) == save(function) == [0] * 4
