"""Files and chains to save, and all that can be seen of a store."""

import gzip
import io
import json
import tarfile

import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, TarDataset, TextFile
from fuel_stream.schemes import ConstantScheme
from fuel_stream.storage import open_store
from fuel_stream.transformers import (
    Batch,
    Filter,
    FlatMapping,
    Mapping,
    RandomMapping,
    SkipErrors,
    Unpack,
)
from tests.parallel.pipelines import noisy, rows


def lines(numbers, bad=()):
    records = ("{]" if n in bad else json.dumps({"n": n, "text": "é" * (n % 7)}) for n in numbers)
    return "".join(record + "\n" for record in records).encode()


def write_files(folder):
    start = 0
    for number, size in enumerate([0, 40, 1, 0, 0, 130, 7, 300, 22, 0]):
        numbers = range(start, start := start + size)
        (folder / f"many{number}.jsonl").write_bytes(lines(numbers))
        (folder / f"bad{number}.jsonl").write_bytes(lines(numbers, {1, 39, 40, 41, 250, 499}))
        (folder / f"zipped{number}.jsonl.gz").write_bytes(gzip.compress(lines(numbers)))
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for n in numbers:
                info = tarfile.TarInfo(f"{n}.txt")
                info.size = len(data := b"x" * (n % 5))
                archive.addfile(info, io.BytesIO(data))
    (folder / "large.jsonl").write_bytes(lines(range(9000)))
    (folder / "large.jsonl.gz").write_bytes(gzip.compress(lines(range(9000))))
    return folder


def records(folder, pattern="many*"):
    return JSONLinesDataset(folder / pattern).stream()


def is_kept(item):
    return item[0] % 3 != 0 and not 41 <= item[0] < 180


def repeated(item):
    return [item] * (item[0] % 4)


def picky(item):
    if np.isin(item[0], [0, 17, 18, 150, 299]).any():
        raise ValueError("A bad row.")
    return item


def fails_at_150(item):
    if np.any(item[0] == 150):
        raise KeyError("A bad row.")
    return item


def late(value, usual=int):
    return lambda _: rows(300).pipe(Mapping, lambda i: (value if i[0] == 200 else usual(i[0]),))


def by_name(stream):
    sized = stream.map(lambda row: {"size": len(str(row))}).filter(lambda row: row["size"] % 3)
    return sized.flat_map(lambda row: [{"copy": n} for n in range(row["size"] % 4)], drop="size")


def batched(build, size=7, **options):
    return lambda folder: build(folder).pipe(Batch, ConstantScheme(size), **options)


class Counter:
    """Begins to count at a given row."""

    def __init__(self, start):
        self.start, self.count = start, 0

    def __call__(self, item):
        if item[0] >= self.start:
            self.count += 1
        return (item[0] + 1000 * self.count, *item[1:])


class Lazy:
    """Keeps what it makes of its first item."""

    def __init__(self, make):
        self.make, self.kept = make, None

    def __call__(self, item):
        if self.kept is None:
            self.kept = self.make(item)
        return (item[0] + self.kept, *item[1:])


def first_value(item):
    return int(np.ravel(item[0])[0]) + 9


def refilling(_):
    buffer = np.empty(3)
    return rows(300).pipe(Mapping, lambda i: (np.add(i[0], [0, 1, 2], out=buffer),), stateful=False)


CHAINS = {
    "many files": records,
    "one large file": lambda f: records(f, "large.jsonl").pipe(Filter, is_kept),
    "one large gzip file": lambda f: records(f, "large.jsonl.gz").pipe(Mapping, tuple),
    "gzip files": lambda f: records(f, "zipped*").pipe(Filter, is_kept),
    "tar": lambda f: TarDataset(f / "*.tar").stream().pipe(Mapping, tuple),
    "text": lambda f: TextFile(
        f / "many*", {"<UNK>": 0, "1": 1}, None, None, level="character"
    ).stream(),
    "nothing kept": lambda f: records(f).pipe(Filter, lambda item: False),
    "by name": lambda f: by_name(records(f)),
    "by name, skipped and batched": lambda f: by_name(records(f, "bad*")).pipe(SkipErrors).batch(7),
    "by name, random": lambda _: rows(300).map(lambda _: {"noise": np.random.rand()}),
    "flat": lambda f: records(f).pipe(FlatMapping, repeated),
    "flat, batched": batched(lambda f: records(f).pipe(FlatMapping, repeated)),
    "filtered, batched": batched(lambda f: records(f).pipe(Filter, is_kept)),
    "short batch dropped": batched(records, strictness=1),
    "short batch refused": batched(records, strictness=2),
    "random records": lambda f: records(f).pipe(RandomMapping, lambda i, r: (r.random(), i[1])),
    "shuffled": lambda _: rows(300, shuffle=True).pipe(RandomMapping, noisy),
    "random after a filter": lambda _: rows(300).pipe(Filter, is_kept).pipe(RandomMapping, noisy),
    "wide": lambda _: rows(300).pipe(Mapping, lambda item: (np.full(9000, item[0]),)),
    "inner batch": lambda f: batched(lambda _: rows(300))(f).pipe(RandomMapping, noisy),
    "inner batch of records": lambda f: batched(records)(f).pipe(Mapping, tuple).pipe(Unpack),
    "unpacked": lambda _: rows(300, 7, shuffle=True).pipe(RandomMapping, noisy).pipe(Unpack),
    "rebatched": batched(lambda _: rows(300, 9).pipe(Mapping, tuple).pipe(Unpack)),
    "bad lines": lambda f: records(f, "bad*").pipe(Mapping, picky).pipe(SkipErrors),
    "bad lines, batched": batched(lambda f: records(f, "bad*").pipe(SkipErrors)),
    "skipped": lambda _: rows(300, shuffle=True).pipe(Mapping, picky).pipe(SkipErrors),
    "skipped, then random": lambda _: (
        rows(300).pipe(Mapping, picky).pipe(RandomMapping, noisy).pipe(SkipErrors)
    ),
    "skipped in batches": lambda _: rows(300, 7).pipe(Mapping, picky).pipe(SkipErrors),
    "skipped before a batch": lambda f: batched(lambda _: rows(300).pipe(Mapping, picky))(f).pipe(
        SkipErrors
    ),
    "skipped after a batch": lambda f: (
        batched(lambda _: rows(300))(f).pipe(Mapping, picky).pipe(SkipErrors)
    ),
    "at the limit": lambda _: rows(300).pipe(Mapping, picky).pipe(SkipErrors, limit=5),
    "over the limit": lambda _: rows(300).pipe(Mapping, picky).pipe(SkipErrors, limit=4),
    "most fail": lambda _: (
        rows(90).pipe(Mapping, lambda i: (int("1" if i[0] < 20 else "x"),)).pipe(SkipErrors)
    ),
    "an error": lambda _: rows(300, shuffle=True).pipe(Mapping, fails_at_150),
    "an error in a file": batched(lambda f: records(f).pipe(Mapping, fails_at_150)),
    "a bad line": lambda f: records(f, "bad[5-9]*").pipe(Mapping, tuple),
    "late None": late(None),
    "late float": late(0.5),
    "late tuple": late((1, "a"), lambda n: (int(n), 2)),
    "late ragged": late(np.arange(3), lambda n: np.full(2, n)),
    "late None among lists": late(None, lambda n: [int(n)] * (n % 3)),
    "late None, batched": batched(late(None)),
    "late ragged, batched": batched(late(np.arange(3), lambda n: np.full(2, n))),
    "stateful": lambda _: rows(300).pipe(Mapping, Counter(0)),
    "stateful later": lambda f: records(f).pipe(Mapping, Counter(200)),
    "lazy": lambda f: records(f).pipe(Mapping, Lazy(lambda item: 5)),
    "keeps its first item": lambda _: rows(300).pipe(Mapping, Lazy(first_value)),
    "lazy, then stateful": lambda _: (
        rows(300).pipe(Mapping, Lazy(first_value)).pipe(Mapping, Counter(200))
    ),
    "keeps its first item, and skips": lambda _: (
        rows(300, 7).pipe(Mapping, picky).pipe(Mapping, Lazy(first_value)).pipe(SkipErrors)
    ),
    "first item fails": lambda _: (
        rows(300).pipe(Mapping, picky).pipe(Mapping, Lazy(first_value)).pipe(SkipErrors)
    ),
    "two keep their first items": lambda _: (
        rows(300, 7).pipe(Mapping, Lazy(first_value)).pipe(Unpack).pipe(Mapping, Lazy(first_value))
    ),
    "keeps its first item, uncut": lambda _: (
        rows(300, 7).pipe(Unpack).pipe(Mapping, Lazy(first_value)).pipe(RandomMapping, noisy)
    ),
    "unpacked range": lambda _: rows(300, 7).pipe(Mapping, lambda i: (range(9),)).pipe(Unpack),
    "refills a buffer": refilling,
}
REFUSED = {"short batch refused", "over the limit", "most fail", "a bad line"}
REFUSED |= {"an error", "an error in a file"}


def outcome(stream, path, **options):
    """Give all that can be seen of a save, or its error."""
    try:
        saved = preprocess_dataset(stream, path, compression="lz4", **options)
    except (KeyError, RuntimeError, ValueError) as error:
        places = [note for note in getattr(error, "__notes__", ()) if "at item" in note]
        return repr(error), places
    assert not path.with_name(path.name + ".partial").exists()
    saved.verify()
    store = open_store(path)
    arrays = {
        key: (repr(info), store.column(key).between(0, info.rows).tobytes())
        for key, info in store.manifest.arrays.items()
    }
    order = repr(list(saved.stream(50, shuffle="chunks", seed=0)))
    return dict(saved.spec), saved.failures, arrays, order
