"""Run the benchmark: ``python -m scripts.bench [JOB ...]``."""

import argparse
import multiprocessing
import tempfile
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
JOBS = {
    job.__name__: job
    for job in (
        functions.functions,
        functions.functions_pictures,
        functions.functions_arrays,
        functions.functions_by_name,
        functions.functions_workers,
        functions.functions_update,
        functions.functions_cluster,
        functions.functions_opening,
        functions.functions_heap,
        functions.functions_keys,
        everyday.examples,
        everyday.lists,
        everyday.many_stores,
        everyday.files_in_stores,
        url_inputs.url_inputs,
        replay.dense,
        replay.chunks,
        replay.tokens,
        replay.sparse,
        saving.save_batches,
        saving.save_zstd,
        saving.save_examples,
        saving.watching,
        feeding.training,
        feeding.embedding,
        files.json_lines,
        files.json_lines_gzip,
        files.parquet,
        tables.tables,
        updating.updates,
        updating.table_updates,
        transforms.transforms,
        sequences.tokenising,
        sequences.packing,
        sequences.planning,
        pictures.decoding,
        pictures.crops,
        pictures.picture_workers,
        patches.patches,
        replay.other_sizes,
        replay.large_rows,
        replay.in_order,
        replay.cold,
        replay.zstd,
        remote.remote,
        growth.tenfold,
        growth.opening,
        growth.importing,
    )
}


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
    results = []
    for name in arguments.jobs or JOBS:
        # A process for each job, so that none inherits the threads and heap of another's peers.
        with (
            tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            job = process.submit(results_of, JOBS[name], Path(folder).resolve(), arguments.scale)
            for result in job.result():
                print(report.text(result), flush=True)
                results.append(result)
    # Figures that are set side by side must come from one whole run.
    if not arguments.jobs and arguments.scale == 1:
        report.write_page(results, ROOT / "docs" / "performance.md")
        print("Wrote docs/performance.md and its chart.")


if __name__ == "__main__":
    main()
