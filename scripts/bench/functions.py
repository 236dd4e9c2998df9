"""A save through the user's own functions: a mapping and a filter, on three kinds of data."""

import io
import subprocess
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import FileDataset, IndexableDataset, JSONLinesDataset
from fuel_stream.transformers import Filter, Mapping
from scripts.bench import peers, pictures
from scripts.bench.growth import best_seconds, peak_megabytes, timed
from scripts.bench.harness import LIMIT, OURS, Result, best_of, files_of, remove, sync

FILES, LINES = 100, 600_000
ROUNDS = 2
DASK_WORKERS, SLEEP_SECONDS = 16, 0.01


def clean(row):
    return (row[0].strip().lower(),)


def is_long(row):
    return len(row[0]) > 600


def spin_and_clean(steps, row):
    total = 0
    for step in range(steps):
        total += step * step % 7
    return clean(row)


def sleep_and_clean(row):
    time.sleep(SLEEP_SECONDS)
    return clean(row)


def decode_and_resize(row):
    from PIL import Image

    return (np.asarray(Image.open(io.BytesIO(row[0])).resize((224, 224), Image.BILINEAR)),)


def is_bright(row):
    return row[0][::8, ::8].mean() > 120


def normalise(row):
    return (row[0] / np.sqrt(row[0] @ row[0]),)


def starts_high(row):
    return row[0][0] > -0.1


@dataclass
class Pipeline:
    """Data of one source and two functions, with what each contender needs to run them."""

    dataset: Any
    mapping: Callable[[tuple], tuple]
    predicate: Callable[[tuple], Any]
    values: Callable[[], Iterable[Any]]
    to_bytes: Callable[[Any], bytes]

    def save(self, path: Path, **options) -> int:
        stream = self.dataset.stream().pipe(Mapping, self.mapping).pipe(Filter, self.predicate)
        saved = preprocess_dataset(stream, path, progress=False, **options)
        sync(path)
        return saved.num_examples

    def plain_loop(self, path: Path) -> int:
        """Write the values, and then their sizes."""
        mapping, predicate, to_bytes, sizes = self.mapping, self.predicate, self.to_bytes, []
        with open(path, "wb", buffering=1 << 20) as file:
            for value in self.values():
                if predicate(row := mapping((value,))):
                    sizes.append(file.write(to_bytes(row[0])))
            file.write(np.array(sizes))
        sync(path)
        return len(sizes)

    def map_and_filter(self, load: Callable[[Path], Any], path: Path, features=None) -> int:
        """Run datasets, whose cache is a store already: it is spared `save_to_disk`."""
        mapping, predicate, loaded = self.mapping, self.predicate, load(path)
        path.mkdir(exist_ok=True)
        options = {"input_columns": loaded.column_names[0], "num_proc": 2}
        mapped = loaded.map(
            lambda value: {options["input_columns"]: mapping((value,))[0]},
            features=features,
            cache_file_name=str(path / "mapped.arrow"),
            **options,
        )
        kept = mapped.filter(
            lambda value: predicate((value,)), cache_file_name=str(path / "kept.arrow"), **options
        )
        for file in kept.cache_files:
            sync(Path(file["filename"]))
        return len(kept)


def write_text(folder: Path, lines: int, files: int = FILES) -> list[Path]:
    """Write JSON lines of 0.5 to 1.5 kB. No two files are the same."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    letters = "".join(rng.choice(list("ETAetaoinshrdlu   "), 100_000))
    paths = [folder / f"{number:05}.jsonl" for number in range(files)]
    for path in paths:
        spans = rng.integers((0, 500), (98_000, 1500), (max(lines // files, 1), 2)).tolist()
        records = [{"text": f" {letters[start : start + size]} "} for start, size in spans]
        path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    sync(folder)
    return paths


def text(files: list[Path], mapping=clean) -> Pipeline:
    def values():
        decode = msgspec.json.Decoder().decode
        for path in files:
            with open(path, "rb", buffering=1 << 20) as file:
                for line in file:
                    yield decode(line)["text"]

    return Pipeline(JSONLinesDataset(files), mapping, is_long, values, str.encode)


def size_of(*paths: Path) -> int:
    return sum(file.stat().st_size for path in paths for file in files_of(path))


def check_rows(rows: dict[str, int]) -> None:
    if len(set(rows.values())) != 1 or not all(rows.values()):
        raise AssertionError(f"Expected the same number of rows, above 0, but got {rows}.")


def race(folder: Path, count: int, saves: dict[str, Callable[[Path], int]]) -> tuple[dict, dict]:
    """Give each save's best input rows a second, and this process's CPU seconds for each GB."""
    path, rows, cpu = folder / "saved.zarr", {}, dict.fromkeys(saves, np.inf)

    def turn(name):
        start, cpu_start = time.perf_counter(), time.process_time()
        rows[name] = saves[name](path)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        cpu[name] = min(cpu[name], cpu_seconds / size_of(path) * 1e9)
        remove(path)
        return count / seconds

    rates = best_of({name: partial(turn, name) for name in saves}, ROUNDS)
    check_rows(rows)
    return rates, cpu


def compare(folder: Path, kind: str, count: int, size: int, job: Pipeline, theirs):
    """Race every way to save `count` rows, of `size` bytes in all."""
    loop, none, two = f"{LIMIT}a plain loop", f"{OURS}, no workers", f"{OURS}, 2 workers"
    parts = f"{two}, partitioned"
    saves = {
        loop: job.plain_loop,
        none: job.save,
        "datasets": theirs,
        two: partial(job.save, workers=2),
        parts: partial(job.save, workers=2, partitioned=True, partition_bytes=size // 16),
    }
    rates, cpu = race(folder, count, saves)
    title = f"Map, filter and save {kind}"
    yield Result(f"{title}, no workers", {name: rates[name] for name in (loop, none)})
    yield Result(f"{title}, 2 workers", {name: rates[name] for name in ("datasets", two, parts)})
    if kind == "text":
        figures = {name: cpu[name] for name in (two, parts)}
        yield Result("CPU of the calling process, for the text", figures, "s for each GB saved")


def functions(folder: Path, scale: float) -> Iterator[Result]:
    datasets = peers.import_datasets(folder)
    files = write_text(folder / "text", lines := max(int(LINES * scale) // FILES, 1) * FILES)

    def load(cache):
        return datasets.Dataset.from_json(list(map(str, files)), cache_dir=cache, num_proc=2)

    job = text(files)
    yield from compare(
        folder, "text", lines, size_of(*files), job, partial(job.map_and_filter, load)
    )


def functions_pictures(folder: Path, scale: float) -> Iterator[Result]:
    datasets = peers.import_datasets(folder)
    root = pictures.jpeg_folder(folder, count := max(int(3000 * scale), 16))
    files = sorted(files_of(root))
    dataset, values = FileDataset(root, sources=("data",)), partial(map, Path.read_bytes, files)
    job = Pipeline(dataset, decode_and_resize, is_bright, values, np.ndarray.tobytes)

    def load(_):
        paths = datasets.Dataset.from_dict({"data": list(map(str, files))})
        return paths.with_format("numpy", dtype=np.uint8)

    # datasets is given paths, so that its workers read the files too.
    by_path = replace(job, mapping=lambda row: decode_and_resize((Path(row[0]).read_bytes(),)))
    features = datasets.Features({"data": datasets.Array3D((224, 224, 3), "uint8")})
    theirs = partial(by_path.map_and_filter, load, features=features)
    yield from compare(folder, "pictures", count, size_of(root), job, theirs)


def functions_arrays(folder: Path, scale: float) -> Iterator[Result]:
    """Rows of 128 floats. We and datasets each start from a store, and the loop from memory."""
    peers.import_datasets(folder)
    count = max(int(300_000 * scale), 100)
    rows = np.random.default_rng(0).standard_normal((count, 128), np.float32)
    stored = preprocess_dataset(IndexableDataset(rows), folder / "rows.zarr", progress=False)
    arrow = peers.arrow_dataset(
        folder / "arrow", lambda pa: pa.FixedSizeListArray.from_arrays(rows.ravel(), 128), count
    )
    arrow = arrow.select_columns("features").with_format("numpy")
    job = Pipeline(stored, normalise, starts_high, lambda: rows, np.ndarray.tobytes)
    theirs = partial(job.map_and_filter, lambda _: arrow)
    yield from compare(folder, "small arrays", count, rows.nbytes, job, theirs)


def functions_workers(folder: Path, scale: float) -> Iterator[Result]:
    """The serial save takes 10 s or more, so that the start of the workers is a small part."""
    files = write_text(folder / "text", lines := max(int(1000 * scale), 1) * FILES)
    step_seconds = min(timeit.repeat(partial(spin_and_clean, 2000, ("",)), number=50)) / 100_000
    job = text(files, partial(spin_and_clean, int(1e-4 / step_seconds)))
    saves = {"no workers": job.save, f"{OURS}, 2 workers": partial(job.save, workers=2)}
    rates, _ = race(folder, lines, saves)
    none, two = rates.values()
    figures = {f"{LIMIT}twice the rate with none": 2 * none, OURS: two}
    yield Result("Save text through 0.1 ms of pure Python, 2 workers", figures)


def functions_update(folder: Path, scale: float) -> Iterator[Result]:
    """Each round adds one file to the hundred, in the middle of their order."""
    files = write_text(folder / "text", int(LINES * scale * 1.03), FILES + 3)
    held_back = files[25], files[50], files[75]
    whole, parts, copy = folder / "whole.zarr", folder / "parts.zarr", folder / "copy"
    partitioned = {"partitioned": True, "partition_bytes": size_of(*files) // 75}

    def stamps():
        return {(s.st_ino, s.st_mtime_ns, s.st_size) for s in map(Path.stat, files_of(parts))}

    def copy_and_sync():
        subprocess.run(["cp", "-r", whole, copy], check=True)
        sync(copy)

    job = text([file for file in files if file not in held_back])
    job.save(whole, if_exists="update", workers=2)
    job.save(parts, if_exists="update", workers=2, **partitioned)
    seconds, written = [], []
    for added in range(1, 4):
        job, before = text([file for file in files if file not in held_back[added:]]), stamps()
        update = partial(job.save, if_exists="update")
        actions = copy_and_sync, partial(update, whole), partial(update, parts, **partitioned)
        seconds.append([timed(action) for action in actions])
        written.append(sum(size for *_, size in stamps() - before))
        remove(copy)
    rows = {path.name: PreprocessedDataset(path).num_examples for path in (whole, parts)}
    check_rows({"a plain loop": job.plain_loop(copy), **rows})

    title, best = "Update the saved text after 1% new files", np.min(seconds, axis=0).tolist()
    figures = dict(zip((f"{LIMIT}cp -r and sync", OURS, f"{OURS}, partitioned"), best, strict=True))
    yield Result(title, figures, "s", {"× the copy": best[1] / best[0]})
    figures = {"the store": size_of(parts) / 1e6, "new or changed files": max(written) / 1e6}
    ratios = {"of the store": max(written) / size_of(parts)}
    yield Result(f"{title}, in about 75 partitions", figures, "MB", ratios)


def functions_cluster(folder: Path, scale: float) -> Iterator[Result]:
    """A function that sleeps needs no core, so two cores can show how a save scales."""
    import distributed

    files = write_text(folder / "text", lines := max(int(160 * scale), 1) * FILES)
    job, path = text(files, sleep_and_clean), folder / "saved.zarr"
    with (
        distributed.LocalCluster(
            n_workers=DASK_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            # No dashboard, and a free loopback port for the health pages that are still served.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(folder),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        # Pay for the imports before the timing, in every worker and here.
        client.run(lambda dask_worker: text(files[:1]).save(folder / f"{dask_worker.name}.zarr"))
        text(files).save(folder / "warm.zarr", executor=client)
        rate = lines / timed(partial(job.save, path, executor=client))
    plain = text(files).plain_loop(folder / "plain")
    check_rows({"a plain loop": plain, OURS: PreprocessedDataset(path).num_examples})
    ideal = DASK_WORKERS / SLEEP_SECONDS
    title = f"Save text through a sleep of 10 ms, on {DASK_WORKERS} Dask workers"
    yield Result(title, {f"{LIMIT}the ideal": ideal, OURS: rate})


def functions_opening(folder: Path, scale: float) -> Iterator[Result]:
    count, path = max(int(10_000 * scale), 10), folder / "parts.records"
    job = text(write_text(folder / "text", count, count))
    # An empty partition might be left out.
    job.predicate = bool
    rows = job.save(path, workers=2, partitioned=True, partition_bytes=1)
    check_rows({"files": count, OURS: rows})
    seconds = best_seconds({OURS: lambda: PreprocessedDataset(path)[count // 2]}, rounds=3)
    figures = {OURS: seconds[OURS] * 1000}
    yield Result(f"Open a store of {count:,} partitions and read one row", figures, "ms")


def functions_growth(folder: Path, scale: float) -> Iterator[Result]:
    files, path = write_text(folder / "text", int(LINES * scale)), folder / "saved.zarr"
    jobs = {"60 MB": text(files[: FILES // 10]), "600 MB": text(files)}
    # Imports would count as heap.
    text(files[:2]).save(folder / "warm.zarr", workers=2)
    heaps = {}
    for size, job in jobs.items():
        heaps[size] = peak_megabytes(partial(job.save, path, workers=2))
        rows = PreprocessedDataset(path).num_examples
        check_rows({"a plain loop": job.plain_loop(folder / "plain"), OURS: rows})
        remove(path)
    small, large = heaps.values()
    ratios = {"× the heap at 10 × the data": large / small}
    yield Result(
        "Peak heap of the calling process, saving text with 2 workers", heaps, "MB", ratios
    )
