"""The fixed header of a single-file store, which says where its manifest lies.

It is an npy record: the first of a records file, and the user block of an HDF5 file.
"""

from typing import NamedTuple

import numpy as np

from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.npy import npy_header


class Header(NamedTuple):
    version: int
    items: int
    # The records in each item, or -1 if the splits differ in that.
    sources: int
    manifest_offset: int
    manifest_bytes: int
    manifest_crc: int
    file_bytes: int
    # The checksum of all bytes that are in no block, nor in the header, table or manifest.
    rest_crc: int


_MARK = b"fuel_stream"
_DTYPE = np.dtype([("mark", "S56"), *((name, "<i8") for name in (*Header._fields, "header_crc"))])
_PREFIX = (npy_header(_DTYPE, (), 0) or b"") + _MARK.ljust(56, b"\0")

HEADER_BYTES = len(_PREFIX) + 8 * (len(Header._fields) + 1)


def pack_header(header: Header) -> bytes:
    data = _PREFIX + np.array(header, "<i8").tobytes()
    return data + crc32c(data).to_bytes(8, "little")


def resembles_header(head: bytes) -> bool:
    """Recognise a header even when it is damaged, so that it is never read as plain records."""
    return sum(map(int.__eq__, head, _PREFIX)) > len(_PREFIX) * 3 // 4


def unpack_header(head: bytes) -> Header:
    if len(head) < HEADER_BYTES:
        raise ValueError("it is cut short")
    header = Header(*np.frombuffer(head, "<i8", len(Header._fields), len(_PREFIX)).tolist())
    if pack_header(header) != head[:HEADER_BYTES]:
        raise ValueError("its header fails its checksum")
    return header
