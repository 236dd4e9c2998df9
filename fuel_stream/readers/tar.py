"""Tar files whose neighbouring members make samples, as in WebDataset. Nothing is extracted."""

import io
import itertools
import sys
import tarfile
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

from fuel_stream.readers.folders import is_clutter, is_leftover
from fuel_stream.readers.formats import binary_format
from fuel_stream.readers.lines import FileReader, go_to, head_of

MAX_MEMBER_SIZE = 2**30

_MAX_HEADER_BYTES = 2**20
_BUFFER_BYTES = 2**18


class Sample(NamedTuple):
    """Members' contents by suffix, and why the sample cannot be used, if it cannot."""

    fields: dict[str, Any]
    problems: list[str]


class _Archive(io.BufferedReader):
    """Bounds what tarfile reads, since a header can ask for a name of any length."""

    allowance = 0

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= self.allowance:
            raise tarfile.ReadError(f"a header is over the limit of {_MAX_HEADER_BYTES:,} bytes")
        self.allowance -= size
        return super().read(size)

    def members(self) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        """Go through the members, of all the archives if several have been joined."""
        # Left to itself, tarfile keeps every header, and takes damage for the archive's end.
        has_ended, tar = False, None
        while head := self.peek(1):
            self.allowance = _MAX_HEADER_BYTES
            if has_ended := not head[0]:
                if any(self.read(tarfile.BLOCKSIZE)):
                    raise tarfile.ReadError("invalid header")
                continue
            try:
                if tar is None:
                    member = (tar := tarfile.TarFile(fileobj=self, encoding="utf-8")).next()
                else:
                    # A checkpoint starts at any member, so none may depend on an earlier header.
                    tar.pax_headers = {}
                    member = tarfile.TarInfo.fromtarfile(tar)
            except RecursionError:
                raise tarfile.ReadError("a member has a long chain of headers") from None
            if member is None or member.size < 0:
                raise tarfile.ReadError("invalid header")
            self.allowance = member.size
            yield tar, member
            self.seek(tar.offset)
        if not has_ended:
            raise tarfile.ReadError("unexpected end of data")


class TarReader(FileReader[Sample]):
    """The samples of one archive after another. Only `wanted` suffixes are read, if given."""

    unit = "sample"

    def __init__(self, paths: Sequence[str], wanted: Sequence[str] | None, max_size: int) -> None:
        super().__init__(paths)
        self._wanted, self._max_size = wanted, max_size

    def read_part(self, path: str, resume: Any) -> Generator[tuple[Sample, str, Any], None, None]:
        # The suffixes of each earlier sample, by its key's hash, to notice members that lie apart.
        earlier: dict[int, str] = {}
        try:
            for sample, end in self._samples(path, resume or 0):
                key, suffixes = sample.fields["key"], tuple(sample.fields)[1:]
                if (seen := earlier.get(hash(key))) and set(suffixes).isdisjoint(seen.split("/")):
                    raise ValueError(
                        f"{path} has the members of the sample {key!r} in different places. They "
                        "must be neighbours: make the archive with tar --sort=name."
                    )
                earlier[hash(key)] = sys.intern("/".join(suffixes))
                self._check_dots(path, key, suffixes)
                yield sample, key, end
        except tarfile.TarError as error:
            what = binary_format(head_of(path))
            if what is None or what.startswith("a tar"):
                what = f"damaged, cut short or not a tar file: {error}"
            raise ValueError(f"{path} is {what}.") from None

    def _check_dots(self, path: str, key: str, suffixes: tuple[str, ...]) -> None:
        """Refuse a sample such as cat.0.jpg, which has "jpg" only after a later dot."""
        if self._wanted is None or not set(suffixes).isdisjoint(self._wanted):
            return
        for suffix, wanted in itertools.product(suffixes, self._wanted):
            if suffix.endswith(f".{wanted}"):
                raise ValueError(
                    f"{path} has {key}.{suffix}, whose suffix is {suffix!r} and not {wanted!r}, "
                    "since a key ends at its first dot. Name that suffix in sources=, or extract "
                    "the archive and use FileDataset."
                )

    def _samples(self, path: str, end: int) -> Iterator[tuple[Sample, int]]:
        """Give each sample from an offset on, with the offset after its last member."""
        sample = None
        with self.open_file(path) as file:
            go_to(file, end)
            with _Archive(file, _BUFFER_BYTES) as archive:  # type: ignore[arg-type]
                for tar, member in archive.members():
                    key, suffix = _key_and_suffix(member.name)
                    if member.isdir() or not suffix:
                        continue
                    if sample is None or sample.fields["key"] != key:
                        if sample is not None:
                            yield sample, end
                        sample = Sample({"key": key}, [])
                    self._add(sample, suffix, tar, member)
                    end = tar.offset
        if sample is not None:
            yield sample, end

    def _add(self, sample: Sample, suffix: str, tar: Any, member: tarfile.TarInfo) -> None:
        if member.size > self._max_size:
            raise ValueError(
                f"The member {member.name!r} has {member.size:,} bytes, over the limit of "
                f"{self._max_size:,}. Pass a larger max_member_size."
            )
        if self._wanted is not None and suffix not in self._wanted:
            sample.fields.setdefault(suffix, None)
        elif suffix in sample.fields:
            sample.problems.append(f"has a second {suffix!r}, in the member {member.name!r}.")
        elif member.issparse():
            sample.fields[suffix] = tar.extractfile(member).read()
        elif member.isfile():
            sample.fields[suffix] = tar.fileobj.read(member.size)
            if len(sample.fields[suffix]) < member.size:
                raise tarfile.ReadError("unexpected end of data")
        else:
            sample.problems.append(
                f"has {member.name!r}, which is a link or a device. Make the archive with "
                "tar --dereference --hard-dereference."
            )


def _key_and_suffix(name: str) -> tuple[str, str]:
    """Cut a name at the first dot of its last part. What is no sample's member has no suffix."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    # A whole archive may lie under a hidden folder, such as .cache.
    if not parts or is_clutter(parts[-1]) or any(map(is_leftover, parts[:-1])):
        return "", ""
    stem, _, suffix = parts[-1].partition(".")
    return "/".join([*parts[:-1], stem]), suffix.lower()
