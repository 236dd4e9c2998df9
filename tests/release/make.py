"""Make the fixtures by running the release: ``python -m tests.release.make``.

It takes the release from the repository's history, and uses only its public API.
"""

import contextlib
import io
import json
import os
import pickle
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path
from unittest import mock

RELEASE = "1d8cc2c"
REPOSITORY = Path(__file__).parents[2]
# A whole second, which an archive keeps exactly.
MODIFIED = 1_700_000_000
# Those whose versions the stores record.
PACKAGES = ("numpy", "pandas", "picklable_itertools", "scipy", "xarray", "zarr")
IN_PROCESSES = ("Parallel-processes", "MultiProcessing")


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", RELEASE, "fuel_stream"]
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.check_output(command, cwd=REPOSITORY))
        ) as t:
            t.extractall(folder, filter="data")
        sys.path.insert(0, folder)
        # Once Dask has imported it, pickles of errors need it to load.
        sys.modules["tblib"] = None
        import fuel_stream

        assert fuel_stream.__file__.startswith(folder)
        # Stores and pickles hold their inputs' absolute paths, partly as digests, so the tests
        # put the inputs back in this same place.
        home = Path("/tmp", f"fuel-stream-inputs-{secrets.token_hex(4)}")
        home.mkdir()
        try:
            with contextlib.chdir(home), mock.patch.dict(os.environ, FUEL_DATA_PATH=str(home)):
                make(home, Path(folder, "fixtures"))
        finally:
            shutil.rmtree(home)


def make(home, out):
    from fuel_stream import preprocess_dataset
    from fuel_stream.pytorch import TorchStream
    from tests.release import inputs, recording, saves, sources

    inputs.write_files()
    for path in home.rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))
    for name in ("pickles", "pipelines", "stores", "edits", "unfinished"):
        (out / name).mkdir(parents=True)
    record = {"python": sys.version_info[:2], "home": str(home)}
    record["packages"] = {name: metadata.version(name) for name in PACKAGES}
    record |= {"pipelines": {}, "torch": {}, "datasets": {}, "stores": {}, "unfinished": {}}

    def keep(name, value):
        # Under earlier protocols, NumPy swaps the bytes of a big-endian array.
        (out / "pickles" / name).write_bytes(pickle.dumps(value, protocol=5))

    for name, build in recording.PIPELINES.items():
        entry = record["pipelines"][name] = run(build, recording.items, name in IN_PROCESSES)
        entry["saved"] = recording.contents(preprocess_dataset(build(), out / "pipelines" / name))
        if name in recording.PICKLED:
            keep(f"{name}.stream", build())
            for number, (epoch, position, _) in enumerate(entry["states"]):
                with stopped(build(), epoch, position) as iterator:
                    keep(f"{name}.{number}", iterator)
    for name in recording.IN_TORCH:
        stream = TorchStream(recording.PIPELINES[name]())
        epochs = [recording.items(stream) for _ in range(3)]
        stream = TorchStream(recording.PIPELINES[name]())
        keep(f"{name}.torch", stream)
        list(stream)
        next(iterator := iter(stream))
        record["torch"][name] = {"epochs": epochs, "state": stream.state_dict()}
    for name, build in sources.DATASETS.items():
        keep(f"{name}.dataset", build())
        keep(f"{name}.spec", dict(build().spec))
        record["datasets"][name] = recording.plain_spec(build().spec)
    for name, save in saves.STORES.items():
        record["stores"][name] = recording.contents(save(out / "stores" / name))
    for name, save in saves.UNFINISHED.items():
        record["unfinished"][name] = recording.contents(save(out.with_name(name)))
        with mock.patch.dict(os.environ, {saves.OUTAGE: "1"}), contextlib.suppress(ConnectionError):
            save(out / "unfinished" / name)
        assert (out / "unfinished" / f"{name}.partial").exists()
    for name, build in saves.EDITS.items():
        preprocess_dataset(build(False), out / "edits" / name)
    for path in home.glob("edited.*"):
        path.write_text(path.read_text().replace("1", "2").replace("cat", "dog"))
        os.utime(path, (MODIFIED + 60, MODIFIED + 60))

    shutil.copytree(home, out / "inputs")
    (out / "record.json").write_text(json.dumps(record))
    with tarfile.open(recording.ARCHIVE, "w:xz") as archive:
        archive.add(out, ".", filter=without_owner)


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
    main()
