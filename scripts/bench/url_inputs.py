"""Saves whose input files are in S3: SeaweedFS on loopback, with 20 ms added to each request."""

import contextlib
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import fuel_stream as fs
from scripts.bench.functions import size_of, write_text
from scripts.bench.growth import timed
from scripts.bench.harness import LIMIT, OURS, Result, best_of, remove
from scripts.bench.remote import slow_proxy

ONE_BY_ONE, RANGE_BYTES = 100, 4 << 20


def clean(row):
    return {"text": row["text"].strip().lower()}


def url_inputs(folder: Path, scale: float) -> Iterator[Result]:
    if (weed := shutil.which("weed")) is None:
        yield Result("Inputs in S3, which needs SeaweedFS's `weed`", {OURS: None})
        return
    from tests.storage.remote.servers import BUCKET, Seaweed

    def rate(count, make_stream):
        remove(path := folder / "saved.zarr")
        seconds = timed(lambda: make_stream().save(path, progress=False))
        if len(fs.PreprocessedDataset(path)) != count:
            raise AssertionError("The store lacks rows.")
        return count / seconds

    (folder / "server").mkdir()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Seaweed(weed, folder / "server")))
        server.start()
        shards = write_text(folder / "text", lines := max(int(100_000 * scale), 1) * 4, 4)
        for shard in shards:
            server.client("text").put(shard.name, shard, use_multipart=False)
        names = [f"{n % 10}/{n}.jpg" for n in range(max(int(10_000 * scale), ONE_BY_ONE))]
        put, picture = server.client("pictures").put, np.random.default_rng(0).bytes(10_000)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda name: put(name, picture), names))
        endpoint, _ = stack.enter_context(slow_proxy(server.options["endpoint"]))
        options, client = {**server.options, "endpoint": endpoint}, server.client(endpoint=endpoint)

        def download(shard, start):
            stop = min(start + RANGE_BYTES, size_of(shard))
            return len(client.get_range(f"text/{shard.name}", start=start, end=stop))

        def download_all():
            pieces = [(s, start) for s in shards for start in range(0, size_of(s), RANGE_BYTES)]
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(download, *zip(*pieces, strict=True)))

        def text(files, **options):
            return fs.JSONLinesDataset(files, **options).map(clean)

        url = f"s3://{BUCKET}"
        turns = {
            "only downloading": lambda: lines / timed(download_all),
            f"{LIMIT}from a disk": partial(rate, lines, partial(text, shards)),
            OURS: partial(rate, lines, partial(text, f"{url}/text", storage_options=options)),
        }
        rates = best_of(turns, 3)
        # Downloading takes the same cores as the save, so it is the two together that limit it.
        both = 1 / (1 / rates.pop("only downloading") + 1 / rates[f"{LIMIT}from a disk"])
        rates["downloading, and then saving"] = both
        yield Result("Map and save 100 MB shards from S3", rates)

        def one_by_one():
            for name in names[:ONE_BY_ONE]:
                client.get(f"pictures/{name}").bytes()

        pictures = partial(fs.ImageFolder, f"{url}/pictures", storage_options=options)
        turns = {
            "one request after another": lambda: ONE_BY_ONE / timed(one_by_one),
            OURS: partial(rate, len(names), pictures),
        }
        yield Result(f"Save {len(names):,} pictures of 10 kB from S3", best_of(turns, 2))
