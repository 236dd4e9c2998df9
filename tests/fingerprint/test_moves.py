"""A project that is moved or copied reuses its stores, and checks its own files."""

import runpy
import shutil
from pathlib import Path

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, TextFile
from fuel_stream.exceptions import StaleStoreError

PRELUDE = "import os, h5py\nimport numpy as np\nfrom pathlib import Path\n"
OWN_FILE = [
    "f = lambda x: np.loadtxt('data/k.txt')",
    "f = lambda x: np.loadtxt(Path(__file__).parent / 'data' / 'k.txt')",
    "K = Path(__file__).resolve().parent / 'data/k.txt'\nf = lambda x: np.loadtxt(K)",
    "K = [os.path.abspath('data/k.txt')] * 100\nf = lambda x: np.loadtxt(K[x])",
    "HERE = os.getcwd()\nf = lambda x: os.path.getsize(f'{HERE}/data/k.txt')",
    "HERE = Path(__file__).parent\nf = lambda x: np.loadtxt(next(HERE.glob('data/*')))",
]


@pytest.fixture
def project(tmp_path, monkeypatch, save):
    """A function that runs the project in one folder; the first call writes it in `a`."""

    def run(folder, source=None, working=None, **options):
        home = tmp_path / folder
        if source is not None:
            (home / "data").mkdir(parents=True)
            (home / "data/k.txt").write_text("1")
            (home / "prep.py").write_text(PRELUDE + source)
        monkeypatch.chdir(tmp_path / (working or folder))
        function = runpy.run_path(str(home / "prep.py"), run_name="prep")["f"]
        return save(function, home / "stores/out.h5", **options)

    return run


@pytest.mark.parametrize("copy", ["b", "deeper/a"])
@pytest.mark.parametrize("source", OWN_FILE)
def test_a_copy_checks_its_own_file_and_not_the_originals(tmp_path, project, source, copy):
    rows = project("a", source)
    shutil.copytree(tmp_path / "a", tmp_path / copy, copy_function=shutil.copy)
    (tmp_path / "a/data/k.txt").write_text("22")
    assert project(copy) == rows
    (tmp_path / "a/data/k.txt").write_text("1")
    (tmp_path / copy / "data/k.txt").write_text("22")
    with pytest.raises(StaleStoreError, match=f"{copy}/data/k.txt changed"):
        project(copy)
    (tmp_path / copy / "data/k.txt").unlink()
    with pytest.raises(StaleStoreError):
        project(copy)


@pytest.mark.parametrize("others", ["", "and __file__"])
def test_a_copy_that_names_the_originals_file_follows_that(tmp_path, project, others):
    rows = project("a", f"f = lambda x: 1 {others} and np.loadtxt('{tmp_path}/a/data/k.txt')")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert project("b") == rows
    (tmp_path / "a/data/k.txt").write_text("22")
    with pytest.raises(StaleStoreError, match=r"a/data/k\.txt changed"):
        project("b")


@pytest.mark.parametrize("edited", ["a", "b"])
def test_where_either_file_may_be_read_both_must_be_unchanged(tmp_path, project, edited):
    rows = project("a", "f = lambda x: np.loadtxt(os.path.abspath('data/k.txt'))")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert project("b") == rows
    (tmp_path / edited / "data/k.txt").write_text("22")
    with pytest.raises(StaleStoreError, match=f"{edited}/data/k.txt changed"):
        project("b")


def test_another_working_folder_matters_only_to_relative_paths(tmp_path, project):
    rows = project("a", OWN_FILE[1])
    project("b", OWN_FILE[0])
    (tmp_path / "c/data").mkdir(parents=True)
    (tmp_path / "c/data/k.txt").write_text("22")
    assert project("a", working="c") == rows
    with pytest.raises(StaleStoreError, match=r"c/data/k\.txt changed"):
        project("b", working="c")


@pytest.mark.parametrize(("value", "is_reused"), [("__file__", False), ("__file__[-7:]", True)])
def test_a_store_that_holds_its_projects_path_is_stale_once_moved(
    tmp_path, project, value, is_reused
):
    rows = project("a", f"f = lambda x: {value}")
    (tmp_path / "a").rename(tmp_path / "b")
    if is_reused:
        assert project("b") == rows
    else:
        with pytest.raises(StaleStoreError, match="rows may hold its path"):
            project("b")


def test_an_unfinished_save_resumes_in_a_moved_project(tmp_path, project, monkeypatch):
    source = "def f(x): return np.loadtxt(Path(__file__).parent / 'data/k.txt') if x == 0 else "
    monkeypatch.setenv("SERVER_KEY", "no number")
    with pytest.raises(ValueError, match="no number"):
        project("a", source + "float(os.environ['SERVER_KEY'] if x == 3 else 0)", commit_interval=0)
    (tmp_path / "a").rename(tmp_path / "b")
    monkeypatch.setenv("SERVER_KEY", "5")
    assert project("b") == project("b") == [1, 0, 0, 5]
    (tmp_path / "b/data/k.txt").write_text("22")
    with pytest.raises(StaleStoreError, match=r"b/data/k\.txt changed"):
        project("b")


def test_data_that_moves_by_itself_counts_by_content(tmp_path, save):
    def run(folder):
        paths = sorted(map(str, (tmp_path / folder).iterdir()))
        words = TextFile(paths, {"0": 0, "1": 1}, None, None, None)
        assert len(preprocess_dataset(words, tmp_path / "words.h5")) == 2
        return save(lambda path: int(Path(path).read_text()), tmp_path / "out.h5", paths)

    (tmp_path / "a").mkdir()
    for i in range(2):
        (tmp_path / f"a/{i}.txt").write_text(str(i))
    assert run("a") == [0, 1]
    (tmp_path / "a").rename(tmp_path / "b")
    assert run("b") == [0, 1]
    (tmp_path / "b/0.txt").rename(tmp_path / "b/2.txt")
    with pytest.raises(StaleStoreError, match=r"1\.txt changed"):
        run("b")


def test_a_save_needs_no_working_folder(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert len(preprocess_dataset(IndexableDataset([1, 2]), tmp_path / "a.h5")) == 2
