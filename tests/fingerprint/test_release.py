"""Release 0.1 recorded the files that it guessed a function to read, by path, size and time."""

import os
import shutil
from pathlib import Path

import xxhash

from fuel_stream.fingerprint import describe
from fuel_stream.fingerprint.release import release_differences


def stamp(path):
    return f"{path.stat().st_size} bytes, modified at {path.stat().st_mtime_ns} ns"


def test_many_files_are_found_again_from_their_one_digest(load, tmp_path):
    function = load("N = list('abcdefghijklmnopq')\nf = lambda i: open(f'd/{N[i]}.txt'), 'd/a.md'")
    (tmp_path / "d").mkdir()
    paths = [tmp_path / f"d/{name}.txt" for name in function.N]
    for path in (*paths, tmp_path / "d/a.md"):
        path.touch()
    lines = "".join(f"{path}\0{stamp(path)}\n" for path in paths)
    label, now = f"files under {tmp_path}/d", describe(function.f, as_released=True)
    old = {**now.facts, label: f"17 files, #{xxhash.xxh3_128_hexdigest(lines.encode())}"}
    assert release_differences(old, now) == []
    os.utime(paths[5], (1, 1))
    assert release_differences(old, now) == [f"{label} changed"]


def test_a_copy_is_not_vouched_for_by_the_originals_file(load, tmp_path, monkeypatch):
    function = load("f = lambda: open('k.txt')").f
    Path("k.txt").touch()
    recorded = {f"file {tmp_path}/k.txt": stamp(Path("k.txt"))}
    old = describe(function, as_released=True).facts | recorded
    assert release_differences(old, describe(function, as_released=True)) == []
    os.mkdir("copy")
    shutil.copy2("k.txt", "copy")
    monkeypatch.chdir("copy")
    (line,) = release_differences(old, describe(function, as_released=True))
    assert "not the one that this run would read" in line
