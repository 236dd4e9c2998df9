"""Small input files, as bytes."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq


def lines(numbers, padding=0):
    records = ({"n": int(n), "text": f"text {n}" + " " * padding} for n in numbers)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def tar(numbers):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for number in numbers:
            member = tarfile.TarInfo(f"{number}.cls")
            member.size = len(content := str(number).encode())
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), data := io.BytesIO(), **options)
    return data.getvalue()


def rows(dataset):
    return list(dataset.stream().get_epoch_iterator())
