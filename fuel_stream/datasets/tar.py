"""A dataset over tar files in WebDataset's convention."""

from collections.abc import Mapping, Sequence
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import as_tuple, whole_number
from fuel_stream.datasets.in_order import ReaderDataset
from fuel_stream.readers.files import Files, find_files
from fuel_stream.readers.tar import MAX_MEMBER_SIZE, Sample, TarReader


class TarDataset(ReaderDataset):
    """The samples of tar files, in order: ``key``, and then the bytes of each suffix.

    Neighbouring members whose names agree up to the first dot are one sample, as in WebDataset:
    ``a/1.jpg`` and ``a/1.seg.png`` give the key ``"a/1"`` and the sources ``jpg`` and ``seg.png``.
    Files may be compressed with gzip, bzip2, xz or zstd. Nothing is extracted.

    Hidden members and those with no suffix are ignored. A link or a repeated suffix raises a
    `ValueError` that `SkipErrors` can skip. Damage, or members that lie apart, is never skipped.

    Parameters
    ----------
    files
        A path or URL of a file or a folder, a glob pattern, or a list of these.
    sources
        ``"key"`` and suffixes, in lower case; one that only some samples have is None in the
        others. By default the first sample's, and then any other raises `SpecError`.
    max_member_size
        A member of more bytes raises `ValueError`.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `Dataset`.
    """

    _revision = 2
    _made_fields = frozenset({"key"})

    def __init__(
        self,
        files: Files,
        sources: Sequence[str] | None = None,
        *,
        max_member_size: int = MAX_MEMBER_SIZE,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.max_member_size = whole_number(max_member_size, "max_member_size")
        self._wanted = None if sources is None else as_tuple(sources)
        if any(name != name.lower().lstrip(".") for name in self._wanted or ()):
            raise ValueError(f"Write suffixes in lower case with no first dot, not {sources!r}.")
        found = find_files(files, (".tar", ".tgz"), storage_options)
        super().__init__(found, self._wanted, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("max_member_size", "storage_options")

    def open(self) -> TarReader:
        return TarReader(self.files, self._wanted, self.max_member_size)

    def _fields(self, record: Sample) -> Mapping[str, Any]:
        if record.problems:
            raise ValueError(record.problems[0])
        return record.fields

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        # Any other source may be None in a later sample.
        return {"key": SourceSpec(str, ())}
