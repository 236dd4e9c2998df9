import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from fuel_stream.fingerprint import InputFile, describe, differences, running


def touch(path):
    later = os.stat(path).st_mtime_ns + 10**9
    os.utime(path, ns=(later, later))


def changes_on_touch(value, path):
    before = describe(value)
    assert before.unknown == ()
    touch(path)
    return differences(before.facts, describe(value).facts)


@pytest.mark.parametrize(
    "wrap", [InputFile, Path, str, lambda p: [str(p)], lambda p: np.array([str(p)])]
)
def test_a_changed_file_is_named(tmp_path, wrap):
    path = tmp_path / "a.txt"
    path.write_text("a")
    (line,) = changes_on_touch(wrap(path), path)
    assert line.startswith(f"file {path} changed")


@pytest.mark.parametrize("spell", [str, os.path.relpath, os.path.basename])
def test_many_files_make_one_fact(tmp_path, monkeypatch, spell):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / f"{i}.png" for i in range(100)]
    for path in paths:
        path.touch()
    assert changes_on_touch([*map(spell, paths)], paths[57]) == [f"files under {tmp_path} changed"]


def test_a_folder_counts_whole_only_when_it_is_declared(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/a").touch()
    (tmp_path / "inner/loop").symlink_to(tmp_path)
    assert changes_on_touch(InputFile(tmp_path), tmp_path / "inner/a")
    assert not changes_on_touch(tmp_path, tmp_path / "inner/a")


def test_a_read_only_map_counts_by_its_file_and_the_part_viewed(tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros(10))
    mapped = np.load(path, mmap_mode="r")
    assert changes_on_touch(np.asarray(mapped[2:]), path)
    assert describe(mapped[:5]) != describe(mapped[5:])
    assert describe(mapped.copy()) == describe(np.zeros(10))
    private = np.load(path, mmap_mode="c")
    before = describe(private)
    private[0] = 1
    assert describe(private) != before


def test_hdf5_counts_by_its_file_or_by_content_while_writable(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["a"] = file["b"] = np.zeros(3)
        before = describe(file)
        file["a"][1] = 1
        assert describe(file) != before
    with h5py.File(path) as file:
        assert describe(file["a"]) != describe(file["b"])
        assert changes_on_touch(file["a"], path)
    assert describe(file).unknown == ("a closed HDF5 file",)


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_write_to_a_zarr_array_is_noticed(tmp_path, on_disk):
    group = zarr.open_group(tmp_path / "a.zarr" if on_disk else None, mode="w")
    array = group.create_array("x", shape=(4,), chunks=(2,), dtype="i4")
    before = [describe(array), describe(group)]
    assert before[0].unknown == before[1].unknown == ()
    array[3] = 1
    assert describe(array) != before[0]
    assert describe(group) != before[1]


READERS = [
    "f = lambda: np.loadtxt('a.txt')",
    "P = 'a.txt'\ndef f():\n with open(P) as h: return h.read()",
    "P = Path('a.txt')\nf = lambda: P.read_text()",
    "def f(p='a.txt'): return open(p, mode='rb')",
    "ROOT = Path('.')\ndef f():\n p = ROOT / 'a.txt'\n return p.open()",
    "ROOT = '.'\nf = lambda: open(os.path.join(ROOT, 'a.txt'))",
    "NAME = 'a'\nf = lambda: open(f'{NAME}.txt')",
    "PATHS = ['b.txt', 'a.txt']\nf = lambda i: np.load(PATHS[i])",
    "PATHS = ['a.txt']\nf = lambda: [open(p) for p in PATHS]",
    "P = 'a.txt'\nf = lambda **options: np.loadtxt(P, **options)",
    "P = 'a.txt'\nf = lambda c: open(P if c else 'b.txt')",
    "P = 'a.txt'\ndef g(path): return open(path)\nf = lambda: g(path=P)",
    "@functools.cache\ndef g(path): return open(path)\nf = lambda: g('a.txt')",
    "class C:\n def m(s): return open(s.p)\nc = C()\nc.p = 'a.txt'\nf = lambda: c.m()",
    "f = functools.partial(lambda x, path: x(path), path='a.txt')",
    "P = 'a.txt'\ndef f(h):\n h.write(P)\n return open(P)",
    "P = 'a.txt'\ndef f():\n Path('log').write_text(P)\n return open(P)",
    "C = {'in': 'a.txt', 'log': 'log'}\nf = lambda: (open(C['in']), open(C['log'], 'a'))",
    "PATHS = ['a.txt', 'b.txt']\nf = lambda i: (open(PATHS[0]), open(PATHS[i + 1], 'w'))",
    "P = 'a.txt'\nf = lambda x: x.to_device(P) + open(P)",
    "class C:\n def save(s): open(s.p, 'w')\n def m(s): open(s.p)\nf = C()\nf.p = 'a.txt'",
]
WRITERS = [
    "P = 'a.txt'\ndef f():\n with open(P, 'a') as h: h.write('x')",
    "P = Path('a.txt')\nf = lambda: P.open(mode='a')",
    "P = Path('a.txt')\nf = lambda: P.write_text(str(int(P.read_text()) + 1))",
    "P = 'a.txt'\nf = lambda: os.open(P, os.O_WRONLY | os.O_APPEND)",
    "P = 'a.txt'\nf = lambda x: np.save(P, x)",
    "P = 'a.txt'\nf = lambda log: log(P)",
    "P = 'a.txt'\ndef note(path): open(path, 'a')\nf = lambda: note(P)",
    "class C:\n def __call__(s): open(s.p, 'a')\nf = C()\nf.p = 'a.txt'",
    "f = functools.partial(lambda x, log: open(log, 'a'), log=Path('a.txt'))",
]


@pytest.mark.parametrize("source", READERS + WRITERS)
def test_a_captured_path_counts_only_if_the_code_reads_it(load, source):
    function = load(source).f
    absent = describe(function)
    Path("a.txt").touch()
    assert (describe(function) != absent) == (source in READERS)
    assert bool(changes_on_touch(function, "a.txt")) == (source in READERS)


def test_a_file_that_a_run_changes_is_an_output_but_a_declared_input_is_not(tmp_path):
    log, data = tmp_path / "log", tmp_path / "data"
    data.touch()
    value = {"log": log, "data": InputFile(data)}
    before = describe(value).facts
    with running([value]):
        log.touch()
        touch(data)
    (line,) = differences(before, describe(value).facts)
    assert str(data) in line
    assert changes_on_touch(value, log)
