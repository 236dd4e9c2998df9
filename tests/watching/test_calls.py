"""Files that a library opens in C count, however the function comes by their paths."""

import traceback
from pathlib import Path

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import FileDataset, IndexableDataset, JSONLinesDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.transformers import Mapping, SourcewiseMapping

cv2 = pytest.importorskip("cv2")

MASK = "import cv2\nmask = lambda x: f'images/{x}.png'.replace('images', 'masks')\n"
CALLS = [
    "f = lambda x: cv2.imread(mask(x))",
    "f = lambda x: cv2.imread(flags=1, filename=mask(x))",
    "f = lambda x: cv2.imread(*[mask(x)], **{})",
    "from cv2 import imread\nf = lambda x: imread(mask(x))",
    "def f(x):\n from cv2 import imread as get\n return get(mask(x))",
    "f = functools.partial(lambda x, get: get(mask(x)), get=cv2.imread)",
    "G = {'png': cv2.imread}\nf = lambda x: G[mask(x)[-3:]](mask(x))",
    "f = lambda x: [cv2.imread(p) for p in [mask(x)]][0]",
    "f = lambda x: next(map(cv2.imread, [mask(x)]))",
    "f = lambda x: cv2.VideoCapture(mask(x)).read()[1]",
    "def f(x):\n video = cv2.VideoCapture()\n video.open(mask(x))\n return video.read()[1]",
    "class C:\n def __call__(s, x): return s.fetch(mask(x))\nf = C()\nf.fetch = cv2.imread",
    "def f(x):\n try:\n  with open(__file__): return cv2.imread(mask(x))\n finally: pass",
    "from concurrent.futures import ThreadPoolExecutor as T\nget = lambda x: cv2.imread(mask(x))\n"
    "f = lambda x: T().submit(get, x).result()",
    "f = lambda x: next(map(cv2.imread, (mask(n) for n in [x])))",
    "class C:\n def __call__(s, x): return s.decode(mask(x))\nf = C()\nf.decode = cv2.imread",
    "import subprocess as s\nf = lambda x: len(s.check_output(['dd', f'if={mask(x)}']))",
    "import subprocess as s\nf = lambda x: len(s.check_output(['cat', f'{x}.png'], cwd='masks'))",
    "exec('f = lambda x: cv2.imread(mask(x))')",
]


def write_mask(name, value):
    Path("masks").mkdir(exist_ok=True)
    cv2.imwrite(f"masks/{name}.png", np.full((2, 2), value, "u1"))


@pytest.mark.parametrize("source", CALLS)
def test_an_edited_mask_is_noticed(load, save, source):
    function = load(MASK + source).f
    code = getattr(function, "__code__", None)
    for number in range(5):
        write_mask(number, 1)
    assert np.all(save(function))
    assert getattr(function, "__code__", None) is code
    write_mask(4, 2)
    save(function)
    write_mask(3, 2)
    with pytest.raises(StaleStoreError, match=r"masks/3\.png changed"):
        save(function)


@pytest.mark.parametrize("options", [{"workers": 1}, {"fingerprint": "v1"}], ids=str)
@pytest.mark.parametrize("is_importable", [False, True])
def test_also_in_workers_and_under_a_fingerprint(load, save, options, is_importable):
    function = load(MASK + "def f(x): return cv2.imread(mask(x))").f
    function = function if is_importable else lambda x: cv2.imread(f"masks/{x}.png")
    for number in range(4):
        write_mask(number, 1)
    save(function, **options), save(function, **options)
    write_mask(3, 2)
    with pytest.raises(StaleStoreError, match=r"masks/3\.png changed"):
        save(function, **options)


def test_a_librarys_function_that_is_itself_the_mapping(load):
    def save():
        stream = SourcewiseMapping(JSONLinesDataset("list.jsonl").stream(), cv2.imread)
        return preprocess_dataset(stream, "out.h5")

    load("")
    Path("list.jsonl").write_text('{"path": "masks/0.png"}')
    write_mask(0, 1)
    save(), save()
    write_mask(0, 2)
    with pytest.raises(StaleStoreError, match=r"0\.png changed"):
        save()


def test_a_clip_that_a_list_names_counts_and_a_new_clip_costs_no_old_rows(load):
    soundfile = pytest.importorskip("soundfile")

    def add(name, level):
        soundfile.write(f"{name}.wav", np.full(4, level), 8000)
        Path(f"{name}.jsonl").write_text(f'{{"path": "{name}.wav"}}')

    def update():
        stream = Mapping(JSONLinesDataset("*.jsonl").stream(), lambda r: soundfile.read(r[0])[:1])
        return preprocess_dataset(stream, "out.h5", if_exists="update")

    load("")
    add("a", 0.5), update(), add("b", 0.5)
    assert update().last_update == (1, 1, 0)
    add("a", 0.25)
    assert update()[0][0][0] == 0.25


@pytest.mark.parametrize(
    "test",
    [
        "Path(p).exists()",
        "os.path.isfile(p)",
        "__import__('os').access(p, 0)",
        "any(filter(os.path.exists, [p]))",
        "cv2.imread(p) is not None",
    ],
)
def test_a_file_that_was_absent_counts(load, save, test):
    function = load(MASK + f"def f(x):\n p = mask(x)\n return {test}").f
    write_mask(0, 1)
    assert save(function) == save(function) == [True, False, False, False]
    write_mask(2, 1)
    with pytest.raises(StaleStoreError, match=r"2\.png was added"):
        save(function)


def test_a_folder_that_is_tested_for_counts_by_being_there(load, save):
    function = load("f = lambda x: Path('masks').is_dir()").f
    write_mask(0, 1)
    save(function), write_mask(1, 1), save(function)
    Path("masks").rename("gone")
    with pytest.raises(StaleStoreError, match="removed"):
        save(function)


def test_a_folder_that_a_library_reads_counts(load, save):
    pq, pa = map(pytest.importorskip, ("pyarrow.parquet", "pyarrow"))
    function = load("import pyarrow.parquet as pq\nf = lambda x: len(pq.read_table('table'))").f
    pq.write_to_dataset(pa.table({"a": [1]}), "table")
    assert save(function) == save(function) == [1] * 4
    pq.write_to_dataset(pa.table({"a": [2]}), "table")
    with pytest.raises(StaleStoreError, match="table changed"):
        save(function)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: cv2.imwrite(f'masks/{x}.png', np.zeros((2, 2), 'u1'))",
        "import pandas as pd\nf = lambda x: len(pd.Series(['Done.', 'masks', 'a/b', 'a.b']))",
    ],
)
def test_outputs_and_words_do_not_count(load, save, source):
    function = load(MASK + source).f
    write_mask(0, 1)
    rows = save(function)
    write_mask(0, 2), write_mask(1, 2), Path("a.b").touch()
    assert save(function) == rows


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n if not os.path.exists(mask(x)): cv2.imwrite(mask(x), np.ones((2, 2), 'u1'))\n"
        " return int(cv2.imread(mask(x)).max())",
        "def f(x):\n cv2.imwrite('a.png', np.full((2, 2), x, 'u1'))\n"
        " return int(cv2.imread('a.png').max())",
    ],
)
def test_a_file_that_a_library_writes_and_reads_back_is_no_input(load, save, source):
    function = load(MASK + source).f
    Path("masks").mkdir()
    assert save(function) == save(function)


def test_the_files_that_a_pattern_stands_for_count(load, save):
    function = load("import cv2\nf = lambda x: cv2.VideoCapture('masks/%d.png').read()[0]").f
    write_mask(0, 1), write_mask(1, 1)
    save(function), save(function), write_mask(1, 2)
    with pytest.raises(StaleStoreError, match=r"1\.png changed"):
        save(function)


def test_a_compiled_model_is_saved_in_one_graph(load, save):
    pytest.importorskip("torch")
    module = load("""
        import torch
        class Net(torch.nn.Module):
            def act(self, x, how): return how(x)
            def forward(self, x): return torch.cat([self.act(x, torch.relu)])
        net = torch.compile(Net(), backend="eager", fullgraph=True)
        f = lambda x: float(net(torch.tensor([x - 1.0])))
    """)
    assert save(module.f, data=[0, 3], fingerprint="v1") == [0, 2]


def test_a_function_that_opens_its_own_rows_file_keeps_its_updates(load):
    def update():
        files = FileDataset("masks", sources=("path",)).stream()
        stream = SourcewiseMapping(files, lambda name: cv2.imread(f"masks/{name}"))
        return preprocess_dataset(stream, "out.h5", if_exists="update")

    load("")
    for number in range(6):
        write_mask(number, number)
    update(), write_mask(2, 9)
    saved = update()
    assert (saved.last_update, saved[2][0].max()) == ((5, 1, 1), 9)


def test_a_file_that_filled_a_cache_before_any_watching_counts(load, save):
    source = MASK + "ROOT = Path('masks')\n@functools.cache\n"
    source += "def get(): return cv2.imread(str(ROOT / '0.png'))\nget()\nf = lambda x: get()"
    load(""), write_mask(0, 1)
    save(load(source).f), save(load(source).f), write_mask(0, 2)
    with pytest.raises(StaleStoreError, match=r"0\.png changed"):
        save(load(source).f)


def test_a_traceback_points_at_the_users_line(load):
    function = load("import cv2\ndef f(x):\n cv2.imread('a.png')\n return cv2.blur('a.png', 1)").f
    with pytest.raises(cv2.error) as caught:
        preprocess_dataset(SourcewiseMapping(IndexableDataset([1]).stream(), function), "a.h5")
    assert traceback.extract_tb(caught.tb)[-1].line == "return cv2.blur('a.png', 1)"
