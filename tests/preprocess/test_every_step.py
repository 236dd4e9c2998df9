"""A save is failed, and killed, at each of its writes, syncs and renames in turn.

By default each scenario takes its share of the steps, and every rename that moves a whole store.
Set FUEL_STREAM_THOROUGH=1 for all steps of all scenarios.
"""

import shutil
from typing import NamedTuple

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import FileDataset
from fuel_stream.exceptions import IncompleteStoreError
from fuel_stream.storage.disk import exchange
from fuel_stream.transformers import Mapping, SourcewiseMapping
from tests.preprocess.faults import SOURCES, contents, die, fill_disk, killed, staging_of
from tests.preprocess.folders import SPOT_CHECK, write
from tests.stores import SUFFIXES, THOROUGH, every_format

pytestmark = pytest.mark.usefixtures("small_blocks")

STEPS_TRIED = None if THOROUGH else 2
OLD = list(range(100, 112))


class Scenario(NamedTuple):
    splits: dict
    if_exists: str = "reuse"
    compression: str | None = None
    commit_interval: float = 3


SCENARIOS = {
    "first save, turning ragged late": Scenario({"train": [*range(7), 1000, 1001, 1002]}),
    "compressed splits": Scenario({"train": range(5), "test": range(5, 9)}, compression="gzip"),
    "overwrite": Scenario({"train": range(7)}, "overwrite"),
    "append": Scenario({"train": range(4), "more": range(4, 8)}, "append"),
}


def chosen_steps(steps, path):
    if STEPS_TRIED is None:
        return range(len(steps))
    moves = [n for n, step in enumerate(steps) if step[1] in (path.name, "replaced")]
    spread = (len(steps) * (2 * n + 1) // (2 * STEPS_TRIED) for n in range(STEPS_TRIED))
    return sorted({*spread, *moves, len(steps) - 1})


def can_exchange(folder):
    (folder / "a").mkdir()
    (folder / "b").mkdir()
    return exchange(folder / "a", folder / "b")


@pytest.mark.parametrize("ending", ["fails", "is killed"])
@pytest.mark.parametrize(
    ("name", "suffix", "swaps"),
    [
        *((name, suffix, True) for name in SCENARIOS for suffix in SUFFIXES),
        *((name, ".zarr", False) for name in ("overwrite", "append")),
    ],
)
@pytest.mark.slow
def test_the_same_call_finishes_a_save_that_stopped_at_any_step(
    name, ending, swaps, path, work, disk
):
    disk.can_exchange = swaps and can_exchange(path.parent)
    scenario, original = SCENARIOS[name], path.with_stem("original")
    options = {**scenario._asdict(), "fingerprint": "new"}
    splits = options.pop("splits")
    if path.suffix == ".records":
        options["compression"] = None
    if scenario.if_exists != "reuse":
        preprocess_dataset(work.stream(OLD), original, fingerprint="old")
    old = contents(original)

    def save():
        preprocess_dataset({n: work.stream(rows) for n, rows in splits.items()}, path, **options)

    def start_again():
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if old is not None:
            (shutil.copytree if original.is_dir() else shutil.copy)(original, path)

    start_again()
    disk.arm(None, None)
    save()
    steps, clean, rows = disk.steps, contents(path), sum(map(len, splits.values()))
    assert clean != old
    for step in chosen_steps(steps, path):
        start_again()
        if ending == "fails":
            disk.arm(step, fill_disk)
            with pytest.raises(OSError, match="No space left"):
                save()
        else:
            disk.arm(step, die)
            killed(save)

        if path.exists():
            assert contents(path) == (clean if ("rename", path.name) in steps[:step] else old)
        elif staging_of(path).exists():
            is_between_renames = (ending, steps[step]) == ("is killed", ("rename", path.name))
            assert old is None or (is_between_renames and not disk.can_exchange)
            with pytest.raises(IncompleteStoreError):
                contents(path)
        else:
            assert old is None

        disk.arm(None, None)
        work.made.clear()
        save()
        assert contents(path) == clean, steps[step]
        assert not staging_of(path).exists()
        commits = steps[:step].count(("rename", "journal"))
        if scenario.if_exists != "overwrite" or ("rename", path.name) not in steps[:step]:
            assert len(work.made) <= max(rows - 3 * commits, 0) + (commits > 0), steps[step]


@pytest.mark.parametrize("ending", ["fails", "is killed"])
@every_format
@pytest.mark.slow
def test_the_same_call_finishes_an_update_that_stopped_at_any_step(ending, path, work, disk):
    folder, original = path.with_name("files"), path.with_stem("original")

    def save(path=path, if_exists="update"):
        stream = FileDataset(folder, sources=["data"]).stream()
        stream = Mapping(SourcewiseMapping(stream, int), work, add_sources=SOURCES[1:])
        preprocess_dataset(stream, path, if_exists=if_exists, commit_interval=2, fingerprint="v1")

    def start_again():
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        (shutil.copytree if original.is_dir() else shutil.copy)(original, path)

    write(folder, {f"{row:02}": str(row) for row in range(12)})
    save(original)
    (folder / "03").unlink()
    write(folder, {f"{row:02}a": str(1000 + row) for row in range(0, 12, 2)})
    save(path.with_stem("rebuilt"), "overwrite")
    old, clean = contents(original), contents(path.with_stem("rebuilt"))
    disk.can_exchange = can_exchange(path.parent)
    start_again()
    disk.arm(None, None)
    save()
    steps = disk.steps
    for step in chosen_steps(steps, path):
        start_again()
        if ending == "fails":
            disk.arm(step, fill_disk)
            with pytest.raises(OSError, match="No space left"):
                save()
        else:
            disk.arm(step, die)
            killed(save)
        if path.exists() or disk.can_exchange:
            assert contents(path) == (clean if ("rename", path.name) in steps[:step] else old)

        disk.arm(None, None)
        work.made.clear()
        save()
        assert contents(path) == clean, steps[step]
        assert not staging_of(path).exists()
        assert sum(row < 1000 for row in work.made) <= SPOT_CHECK
        if steps[:step].count(("rename", "journal")) > 2:
            assert 1000 not in work.made, steps[step]


@every_format
def test_each_rename_that_commits_is_followed_by_a_sync_of_its_folder(path, work, disk):
    preprocess_dataset(work.stream(range(7)), path, commit_interval=3)
    following = {step: set() for step in disk.steps}
    for step, after in zip(disk.steps, disk.steps[1:], strict=False):
        following[step].add(after)
    assert following["rename", "journal"] == {("sync", staging_of(path).name)}
    assert following["rename", path.name] == {("sync", path.parent.name)}
