import io
import os
import pickle
import tarfile

import pytest
from xopen import xopen

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import TarDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import SkipErrors

MEMBERS = [
    ("v1.0/a.jpg", b"1"),
    ("v1.0/a.seg.png", b"2" * 512),
    ("é" * 99 + ".seg.png", b""),
    ("é" * 99 + ".JPG", b"3"),
    ("../c.jpg", b"4"),
]
ROWS = [("v1.0/a", b"1", b"2" * 512), ("é" * 99, b"3", b""), ("../c", b"4", None)]


def archive(members, **options):
    """Make a tar file. A member's content is bytes, or else a dict of its header's fields."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", **options) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                for field, value in content.items():
                    setattr(info, field, value)
                tar.addfile(info)
    return file.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.tar"):
        with xopen(tmp_path / name, "wb", threads=0) as file:
            file.write(content if isinstance(content, bytes) else archive(content))
        return tmp_path / name

    return save


FROM_MACOS = [
    (".", {"type": tarfile.DIRTYPE}),
    ("./v1.0", {"type": tarfile.DIRTYPE}),
    ("./.DS_Store", b"x"),
    ("./README", b"x"),
    *[
        member
        for name, content in MEMBERS
        for member in [("./{}/._{}".format(*os.path.split(name)), b"x"), (f"./{name}", content)]
    ],
]


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize(
    "content",
    [
        archive(MEMBERS, format=tarfile.GNU_FORMAT),
        archive(FROM_MACOS, pax_headers={"comment": "x"}),
        archive(MEMBERS[:2]) + archive(MEMBERS[2:]),
    ],
    ids=["GNU", "macOS", "joined"],
)
def test_every_way_of_saving_reads_alike_and_pickles_at_every_sample(
    content, suffix, save, tmp_path
):
    save(content, f"a.tar{suffix}")
    save(content, f"b.tar{suffix}").rename(tmp_path / f"b.tar{suffix}".upper())
    dataset = TarDataset(tmp_path)
    assert dataset.sources == ("key", "jpg", "seg.png")
    iterator = iter(dataset)
    for position, row in enumerate(ROWS * 2):
        assert list(pickle.loads(pickle.dumps(iterator))) == (ROWS * 2)[position:]
        assert next(iterator) == row
    assert list(iterator) == []
    assert len(os.listdir(tmp_path)) == 2


def test_resumes_and_is_saved(save, tmp_path):
    dataset = TarDataset([save(MEMBERS), save([], "empty.tar"), save(MEMBERS, "b.tar.gz")])
    assert_resumable(dataset.stream)
    assert list(preprocess_dataset(dataset, tmp_path / "s.zarr")) == ROWS * 2


def test_suffix_that_the_first_sample_lacks_needs_sources(save):
    path = save([*MEMBERS, ("d.txt", b"5")])
    with pytest.raises(SpecError, match=r"a\.tar, sample d has 'txt'.*sources="):
        list(TarDataset(path).stream().pipe(SkipErrors))
    assert list(TarDataset(path, ["txt", "key"]))[2:] == [(None, "../c"), (b"5", "d")]
    with pytest.raises(ValueError, match="lower case with no first dot"):
        TarDataset(path, [".jpg"])


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("x.jpg", {"type": tarfile.SYMTYPE, "linkname": "a.tar"})], "link"),
        ([("x.jpg", {"type": tarfile.LNKTYPE, "linkname": "y.jpg"})], "link"),
        ([("x.jpg", b"1"), ("x.JPG", b"2")], "second 'jpg'"),
        ([("x.key", b"1")], "second 'key'"),
    ],
)
def test_bad_sample_is_named_and_skipped_even_if_first(members, cause, save):
    path = save(members + MEMBERS)
    stream = TarDataset(path).stream().pipe(SkipErrors)
    assert list(stream) == ROWS
    ((where, _, error),) = stream.failures
    assert where == f"{path}, sample x"
    assert cause in error


def long_name():
    """Give the two blocks with which GNU tar names the member that follows."""
    return archive([("a" * 200, b"")], format=tarfile.GNU_FORMAT)[:1024]


WHOLE = archive([(f"{n}.jpg", b"x" * 600) for n in range(3)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *[(WHOLE[:size], "cut short") for size in (0, 1536, 1600, 2200, 4608)],
        (WHOLE[:1540] + b"?" + WHOLE[1541:], "damaged"),
        (WHOLE[:1536] + b"\0" + WHOLE[1537:], "damaged"),
        (b"text" * 999, "not a tar file"),
        (b"PK\3\4" * 999, "a zip archive. Extract it"),
        (long_name() * 20_000 + WHOLE, "damaged"),
        (archive([("a.jpg", b"x" * 1001)]), "'a.jpg' has 1,001 bytes, over the limit"),
        (archive([("a" * 2**21 + ".jpg", b"")]), "header is over the limit"),
        (archive([("1.jpg", b""), ("2.jpg", b""), ("1.seg.png", b"")]), "--sort=name"),
    ],
    ids=range(13),
)
def test_bad_archive_is_named_and_never_skipped(content, cause, save):
    dataset = TarDataset([save(MEMBERS), save(content, "b.tar")], max_member_size=1000)
    stream = dataset.stream().pipe(SkipErrors)
    with pytest.raises(ValueError, match=rf"(?s)(?=.*b\.tar).*{cause}"):
        list(stream)
    assert not stream.failures


def test_dot_in_a_key_is_refused(save):
    members = [("cat.0.jpg", b"1"), ("cat.1.jpg", b"2")]
    for first in ([], [("a.jpg", b"0")]):
        with pytest.raises(ValueError, match=r"cat\.0\.jpg, whose suffix is '0\.jpg'"):
            list(TarDataset(save(first + members), ["key", "jpg"]).stream().pipe(SkipErrors))


def test_shard_with_none_of_the_suffixes_is_refused(save):
    with pytest.raises(SpecError, match=r"b\.tar has none of the sources"):
        TarDataset([save(MEMBERS), save([("a.png", b"")], "b.tar")], ["key", "jpg"])


def test_folders_that_tools_leave_give_no_samples(save):
    folders = [".ipynb_checkpoints", "x/@eaDir", "__meta__", "__MACOSX", ".cache"]
    dataset = TarDataset(save([(f"{folder}/a.jpg", b"1") for folder in folders]))
    assert list(dataset) == [(".cache/a", b"1")]


def test_shards_that_webdataset_wrote(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(tmp_path / "%03d.tar"), maxcount=2, verbose=0) as writer:
        for n in range(5):
            writer.write({"__key__": f"s/{n}", "cls": n, "txt": "é" * n})
    expected = [(f"s/{n}", str(n).encode(), "é".encode() * n) for n in range(5)]
    assert list(TarDataset(tmp_path / "*.tar")) == expected
