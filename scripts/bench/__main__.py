"""Run the benchmark: ``python -m scripts.bench [JOB ...]``."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.bench import (
    everyday,
    feeding,
    files,
    functions,
    growth,
    patches,
    pictures,
    remote,
    replay,
    report,
    saving,
    sequences,
    tables,
    transforms,
    updating,
    url_inputs,
)
from scripts.bench.harness import results_of

ROOT = Path(__file__).parents[2]
SECTIONS = {
    "Saving through your functions": (
        functions.functions,
        functions.functions_pictures,
        functions.functions_arrays,
        functions.functions_workers,
        functions.functions_cluster,
        sequences.tokenising,
        feeding.embedding,
        url_inputs.url_inputs,
    ),
    "Updating": (functions.functions_update, updating.table_updates),
    "Saving data as it is": (
        saving.save_batches,
        saving.save_zstd,
        saving.save_examples,
        everyday.lists,
        files.json_lines,
        files.parquet,
    ),
    "Reading stores": (
        replay.dense,
        replay.other_sizes,
        replay.cold,
        replay.zstd,
        replay.chunks,
        replay.sparse,
        replay.tokens,
        sequences.packing,
        everyday.many_stores,
        everyday.files_in_stores,
        tables.tables,
        remote.remote,
        feeding.training,
    ),
    "Transforming as you read": (
        everyday.examples,
        transforms.transforms,
        pictures.decoding,
        pictures.crops,
        pictures.picture_workers,
        patches.patches,
    ),
    "Size and start-up": (
        functions.functions_growth,
        growth.opening,
        functions.functions_opening,
        growth.importing,
    ),
}
JOBS = {job.__name__: job for jobs in SECTIONS.values() for job in jobs}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure fuel_stream beside its peers.")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual data")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="where to put the data")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {', '.join(JOBS)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(report.machine(), end="\n\n")
    results = {}
    for name in arguments.jobs or JOBS:
        start = time.perf_counter()
        # A process for each job, so that none inherits the threads and heap of another's peers.
        with (
            tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            job = process.submit(results_of, JOBS[name], Path(folder).resolve(), arguments.scale)
            results[name] = job.result()
        print(*map(report.text, results[name]), sep="\n")
        print(f"({name} took {time.perf_counter() - start:.0f} s)\n", flush=True)
    # Figures that are set side by side must come from one whole run.
    if not arguments.jobs and arguments.scale == 1:
        sections = {
            title: [result for job in jobs for result in results[job.__name__]]
            for title, jobs in SECTIONS.items()
        }
        report.write_page(sections, ROOT / "docs" / "performance.md")
        print("Wrote docs/performance.md.")


if __name__ == "__main__":
    main()
