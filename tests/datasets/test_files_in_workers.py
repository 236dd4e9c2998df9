"""Workers read and parse the files themselves, and give what one process gives."""

import contextlib
import itertools
import json

import pytest
from xopen import xopen

from fuel_stream.datasets import JSONLinesDataset, ParquetDataset, TarDataset
from fuel_stream.transformers import Mapping, Parallel, SkipErrors
from tests.datasets.test_tar import archive
from tests.parallel.pipelines import local_cluster

SHARDS = [range(70), range(0), range(70, 100)]


def write_json_lines(path, numbers):
    with xopen(f"{path}.jsonl.zst", "wb", threads=0) as file:
        file.write("\n".join([*(json.dumps({"n": str(n)}) for n in numbers), " "]).encode())


def write_tar(path, numbers):
    with xopen(f"{path}.tar.gz", "wb", threads=0) as file:
        file.write(archive([(f"{n}.n", str(n).encode()) for n in numbers]))


def write_parquet(path, numbers):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"n": list(map(str, numbers))}), f"{path}.pq", row_group_size=16)


def number_of(example):
    if int(example[0]) == 72:
        raise ValueError("no")
    return (int(example[0]),)


@pytest.fixture(scope="module", params=["processes", "dask"])
def where(request, tmp_path_factory):
    if request.param == "processes":
        yield {"workers": 2}
    else:
        with local_cluster(tmp_path_factory.mktemp("dask")) as client:
            yield {"executor": client}


@pytest.mark.parametrize(
    ("kind", "write", "opener", "place"),
    [
        (JSONLinesDataset, write_json_lines, "lines.open_binary", "2.jsonl.zst, line 3"),
        (TarDataset, write_tar, "lines.open_binary", "2.tar.gz, sample 72"),
        (ParquetDataset, write_parquet, "parquet.read_group", "2.pq, row 2"),
    ],
)
@pytest.mark.slow
def test_only_workers_read(kind, write, opener, place, where, tmp_path, monkeypatch):
    for number, numbers in enumerate(SHARDS):
        write(tmp_path / str(number), numbers)
    dataset = kind(tmp_path, ["n"])

    def build():
        return Parallel(dataset.stream().pipe(Mapping, number_of).pipe(SkipErrors), **where)

    expected = [(n,) for n in range(100) if n != 72]
    with contextlib.closing(build()) as stream:
        iterator = iter(stream)
        first = next(iterator)
        monkeypatch.setattr(f"fuel_stream.readers.{opener}", None)
        assert [first, *itertools.islice(iterator, 79)] == expected[:80]
        state = json.loads(json.dumps(iterator.state_dict()))
        iterator.load_state_dict(state)
        assert list(iterator) == expected[80:]
        assert [failure.where for failure in stream.failures] == [str(tmp_path / place)]
