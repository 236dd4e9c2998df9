"""Make a release's archive by running it: ``python -m tests.release.make COMMIT``.

It takes the release from the repository's history, and uses only its public API.
"""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

REPOSITORY = Path(__file__).parents[2]
IN_PROCESSES = ("Parallel-processes", "MultiProcessing")


def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        code = subprocess.check_output(["git", "archive", commit, "fuel_stream"], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(code)) as archive:
            archive.extractall(folder, filter="data")
        # Workers must import the release too.
        sys.path[:0] = paths = [folder, str(REPOSITORY)]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        import fuel_stream
        from tests.release.recording import archive_of, truncating_blend

        assert fuel_stream.__file__.startswith(folder)
        out = Path(folder, "fixtures")
        for name in (
            "inputs",
            "pickles",
            "pipelines",
            "stores",
            "edits",
            "unfinished",
            "published",
        ):
            (out / name).mkdir(parents=True)
        os.environ["FUEL_DATA_PATH"] = str(out / "inputs")
        with contextlib.chdir(out / "inputs"), truncating_blend():
            write_inputs(commit)
            record = record_streams(commit, out) | record_saves(commit, out)
        (out / "record.json").write_text(json.dumps(record))
        with tarfile.open(archive_of(commit), "w:xz") as archive:
            archive.add(out, ".", filter=without_owner)


def write_inputs(commit):
    from tests.release import added, inputs

    inputs.write_files()
    if commit != "1d8cc2c":
        added.write_files()


def record_streams(commit, out):
    from fuel_stream import preprocess_dataset
    from fuel_stream.pytorch import TorchStream
    from tests.release.recording import RELEASES, contents, items

    release, record = RELEASES[commit], {"pipelines": {}, "torch": {}}
    for name, build in release.pipelines.items():
        entry = record["pipelines"][name] = run(build, items, name in IN_PROCESSES)
        entry["saved"] = contents(preprocess_dataset(build(), out / "pipelines" / name))
    for name in release.in_torch:
        stream = TorchStream(release.pipelines[name]())
        epochs = [items(stream) for _ in range(3)]
        stream = TorchStream(release.pipelines[name]())
        list(stream)
        iterator = iter(stream)
        next(iterator)
        record["torch"][name] = {"epochs": epochs, "state": stream.state_dict()}
    build = release.pipelines["augmented"]
    with stopped(build(), 0, 1) as started:
        pickled = {"stream": build(), "iterator": started, "torch": TorchStream(build())}
        pickled["dataset"] = release.pipelines["IndexableDataset-cut-examples"]().dataset
        for name, value in pickled.items():
            (out / "pickles" / name).write_bytes(pickle.dumps(value))
    return record


def record_saves(commit, out):
    from fuel_stream import preprocess_dataset
    from tests.release import saves
    from tests.release.recording import RELEASES, contents

    record = {"stores": {}, "unfinished": {}}
    for name, save in (
        RELEASES[commit].stores | dict.fromkeys(saves.APPENDED, saves.appended)
    ).items():
        record["stores"][name] = contents(save(out / "stores" / name))
    for name, save in saves.UNFINISHED.items():
        record["unfinished"][name] = contents(save(out.with_name(name)))
        with mock.patch.dict(os.environ, {saves.OUTAGE: "1"}), contextlib.suppress(ConnectionError):
            save(out / "unfinished" / name)
        assert (out / "unfinished" / f"{name}.partial").exists()
    for name, save in saves.PUBLISHED.items():
        preprocess_dataset(saves.numbers(3), path := out / "published" / name)
        with keeping_journals():
            save(path)
        assert (out / "published" / f"{name}.partial" / "journal").exists()
    for name, build in saves.EDITS.items():
        preprocess_dataset(build(False), out / "edits" / name)
    for path in Path().glob("edited.*"):
        path.write_text(path.read_text().replace("1", "2").replace("cat", "dog"))
    return record


def keeping_journals():
    """Leave what a kill would just before a save's last step, which removes its journal."""
    unlink = Path.unlink

    def unless_journal(path, **options):
        if path.name != "journal":
            unlink(path, **options)

    return mock.patch.object(Path, "unlink", unless_journal)


def without_owner(info):
    return info.replace(uid=0, gid=0, uname="", gname="", deep=False)


def run(build, items, is_slow):
    """Give three epochs, and states from the second's middle and the first's start and end."""
    with contextlib.closing(build()) as stream:
        epochs = [items(stream) for _ in range(3)]
    states, stops = [], [(1, (len(epochs[1]) + 1) // 2), (0, 1), (0, len(epochs[0]))]
    for epoch, position in stops[:1] if is_slow else stops:
        with stopped(build(), epoch, position) as iterator:
            states.append((epoch, position, iterator.state_dict()))
    return {"epochs": epochs, "states": states}


@contextlib.contextmanager
def stopped(stream, epoch, position):
    with contextlib.closing(stream):
        for _ in range(epoch):
            list(stream)
        iterator = stream.get_epoch_iterator()
        for _ in range(position):
            next(iterator)
        yield iterator


if __name__ == "__main__":
    main(sys.argv[1])
