"""A reader written from docs/format.md alone. It imports nothing of fuel_stream, h5py or zarr."""

import gzip
import io
import json
import math
import struct
import zlib
from itertools import pairwise

import msgpack
import numcodecs
import numpy as np
import scipy.sparse
from google_crc32c import value as crc32c

OWN_NUMBER = 2**63 - 1
DECODERS = {
    None: bytes,
    "gzip": gzip.decompress,
    "zlib": zlib.decompress,
    "zstd": numcodecs.Zstd().decode,
    "lz4": numcodecs.Blosc().decode,
}


def dtype_of(data):
    if isinstance(data, str):
        return np.dtype(data)
    if "base" in data:
        return np.dtype((dtype_of(data["base"]), tuple(data["shape"])))
    return np.dtype({**data, "formats": [dtype_of(field) for field in data["formats"]]})


def checked(data, crc):
    assert crc32c(data) == crc
    return data


class OtherReader:
    def __init__(self, path):
        self.path = path
        if path.is_dir():
            data = (path / "_fuel_stream/manifest/c/0").read_bytes()
            text = checked(data[:-4], int.from_bytes(data[-4:], "little"))
            self.table = (path / "_fuel_stream/blocks/c/0/0").read_bytes()
        else:
            data = self.table = path.read_bytes()
            assert data[320:376] == b"fuel_stream".ljust(56, b"\0")
            *_, start, size, crc, file_bytes, _, header_crc = struct.unpack("<9q", data[376:448])
            checked(data[:440], header_crc)
            assert file_bytes == len(data)
            text = checked(data[start : start + size], crc)
        self.manifest = json.loads(text)
        assert self.manifest["version"] in (1, 2, 3)
        assert self.manifest["complete"] is True
        self.arrays = {key: self._array(info) for key, info in self.manifest["arrays"].items()}

    def _array(self, info):
        start = self.manifest["table_offset"] + 24 * info["first_block"]
        count = math.ceil(info["rows"] / info["block_rows"])
        entries = checked(self.table[start : start + 24 * count], info["table_crc"])
        blocks = []
        for block, (offset, size, crc) in enumerate(struct.iter_unpack("<3Q", entries)):
            file = self.path
            if info["shard_blocks"] is not None:
                shard = block // info["shard_blocks"]
                file /= f"{info['path']}/c/{shard}" + "/0" * info["stored_rank"]
            stored = checked(file.read_bytes()[offset : offset + size], crc)
            blocks.append(DECODERS[info["codec"]](stored))
        shape = (info["rows"], *info["row_shape"])
        return np.ndarray(shape, dtype_of(info["dtype"]), b"".join(blocks))

    def _elements(self, source, role, row, dtype):
        key = f"s{source['number']}."
        if source["kind"] == "dense":
            count = math.prod(source["shape"])
        else:
            start, stop = self.arrays[key + "offsets"][row : row + 2]
            count = stop - start
        if not count:
            return np.empty(0, dtype)
        if "body" in self.arrays:
            return np.frombuffer(
                self.arrays["body"], dtype, count, self.arrays[f"{key}{role}_at"][row]
            )
        values = self.arrays[key + role]
        return values[row : row + 1] if source["kind"] == "dense" else values[start:stop]

    def _example(self, source, row):
        kind, key = source["kind"], f"s{source['number']}."
        if kind == "nested":
            head = source["head"] or {"rows": 0}
            if row < head["rows"]:
                example = self._example(head, row)
                return (
                    example.tolist()
                    if head["python"] and head["kind"] in ("dense", "ragged")
                    else example
                )
            start, stop = self.arrays[key + "nested_offsets"][row - head["rows"] :][:2]
            return msgpack.unpackb(self.arrays[key + "nested"][start:stop].tobytes())
        if kind in ("text", "bytes"):
            data = self._elements(source, "values", row, "u1").tobytes()
            return data.decode("utf-8", "surrogatepass") if kind == "text" else data
        values = self._elements(source, "values", row, dtype_of(source["dtype"] or "<f8"))
        if kind == "sparse":
            (columns,) = source["shape"]
            indices = self._elements(source, "indices", row, "<i4" if columns < 2**31 else "<i8")
            return scipy.sparse.csr_array((values, indices, [0, len(values)]), (1, columns))
        if kind == "dense":
            return values.reshape(source["shape"])[()]
        if (rank := source["rank"]) is None:
            start, stop = self.arrays[key + "shape_offsets"][row : row + 2]
        else:
            start, stop = row * rank, (row + 1) * rank
        return values.reshape(self.arrays[key + "shapes"][start:stop])[()]

    def _record(self, split, name, item):
        entry = item * len(split["parts"]) + list(split["parts"]).index(name)
        start, stop = self.arrays[f"p{split['number']}.records"][entry : entry + 2]
        return np.load(io.BytesIO(self.arrays["body"][start:stop]), allow_pickle=True)

    def examples(self, split_name, name):
        split, source = self.manifest["splits"][split_name], self.manifest["sources"][name]
        if source["kind"] == "object":
            records = [self._record(split, name, item) for item in range(split["items"])]
            return [x for batch in records for x in batch] if split["batched"] else records
        start = split["parts"][name]["start"]
        return [self._example(source, start + row) for row in range(split["examples"])]

    def _stored_keys(self, split):
        if (keys := self.arrays.get(f"p{split['number']}.keys")) is not None:
            return keys.tolist()
        parts = self.arrays.get(f"p{split['number']}.parts")
        if parts is None or parts.shape[1] != 5:
            return [OWN_NUMBER] * split["examples"]
        sizes = np.diff(self.arrays[f"p{split['number']}.part_ends"], prepend=0)
        firsts = [path % 2**61 + 3 * 2**62 for path in parts[:, 2].tolist()]
        return [first + n for first, size in zip(firsts, sizes, strict=True) for n in range(size)]

    def keys(self, split_name):
        stored = self._stored_keys(self.manifest["splits"][split_name])
        return [row if key == OWN_NUMBER else key for row, key in enumerate(stored)]

    def batch_sizes(self, split_name):
        ends = self.arrays[f"p{self.manifest['splits'][split_name]['number']}.batches"][:, 0]
        return [stop - start for start, stop in pairwise([0, *ends])]


class OtherPartitionedReader(OtherReader):
    def __init__(self, path):
        mark = (path / "_fuel_stream/manifest/c/0").read_bytes()
        text = checked(mark[:-4], int.from_bytes(mark[-4:], "little"))
        assert text == b'{"version":3,"partitioned":true}'
        super().__init__(path / "_fuel_stream/index")
        self.folder = path / "partitions"

    def _stored_keys(self, split):
        listing = json.loads(self.arrays[f"p{split['number']}.partitions"].tobytes())
        found = [OtherReader(self.folder / file) for file, *_ in listing]
        return [key for own in found for key in own._stored_keys(own.manifest["splits"]["train"])]

    def examples(self, split_name, name):
        split, joined = self.manifest["splits"][split_name], self.manifest["sources"][name]
        listing = json.loads(self.arrays[f"p{split['number']}.partitions"].tobytes())
        examples = []
        for file, rows, _, layouts in listing:
            partition = OtherReader(self.folder / file)
            assert partition.manifest["id"] == file.partition(".")[0]
            own, source = partition.examples("train", name), partition.manifest["sources"][name]
            assert len(own) == rows
            python = layouts[list(split["parts"]).index(name)][4]
            if joined["kind"] == "ragged" and joined["dtype"] and not source["dtype"]:
                own = [example.astype(dtype_of(joined["dtype"])) for example in own]
            is_array = source["kind"] in ("dense", "ragged")
            if joined["kind"] in ("nested", "object") and is_array and python:
                own = [example.tolist() for example in own]
            examples += own
        return examples
