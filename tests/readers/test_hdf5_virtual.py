import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.grids import PatchDataset
from fuel_stream.readers import wrap

DATA = np.arange(1, 25).reshape(8, 3)


def join(path, parts, name="x"):
    layout = h5py.VirtualLayout((4 * len(parts), 3), DATA.dtype)
    for number, part in enumerate(parts):
        layout[4 * number : 4 * number + 4] = h5py.VirtualSource(part, name, (4, 3))
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("x", layout)
    return path


@pytest.fixture(params=["relative", "absolute"])
def path(tmp_path, request):
    for number in range(2):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file["x"] = DATA[4 * number :][:4]
    folder = f"{tmp_path}/" if request.param == "absolute" else ""
    return join(tmp_path / "all.h5", [f"{folder}part0.h5", f"{folder}part1.h5"])


def move(part):
    part.rename(part.with_name("elsewhere.h5"))


def empty(part):
    h5py.File(part, "w").close()


def cut(part):
    part.write_bytes(part.read_bytes()[:900])


def point_elsewhere(part):
    part.unlink()
    join(part, ["deeper-part1.h5"])


@pytest.mark.parametrize("harm", [move, empty, cut, point_elsewhere])
def test_a_part_that_cannot_be_opened_is_named_when_its_rows_are_read(path, harm):
    with h5py.File(path) as file:
        array = wrap(file["x"])
        assert_array_equal(array[[3, 0]], DATA[[3, 0]])
        harm(path.with_name("part1.h5"))
        for key in (4, [0, 7], slice(None), (slice(2, 6), 1), (-1, 0), (..., 0)):
            with pytest.raises(CorruptStoreError, match=r"part1\.h5"):
                array[key]
        with pytest.raises(CorruptStoreError, match=r"part1\.h5"):
            PatchDataset(file["x"], {"y": 4}, "yx")[1]


def test_zeros_are_not_saved_in_place_of_a_part(path):
    move(path.with_name("part1.h5"))
    with h5py.File(path) as file, pytest.raises(CorruptStoreError, match=r"part1\.h5"):
        preprocess_dataset(IndexableDataset(file), path.with_name("saved.h5"))


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_parts_that_moved_together_with_their_file_are_found(path, tmp_path_factory, mode):
    folder = tmp_path_factory.mktemp("moved")
    for file in path.parent.iterdir():
        file.rename(folder / file.name)
    with h5py.File(folder / path.name, mode) as file:
        assert_array_equal(wrap(file["x"])[:], DATA)


def test_a_part_in_the_same_file_is_found(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["own"] = DATA[:4]
    with h5py.File(join(tmp_path / "all.h5", ["."], "own")) as file:
        assert_array_equal(wrap(file["x"])[:], DATA[:4])


def test_a_part_that_may_grow_is_checked_too(path):
    layout = h5py.VirtualLayout((4, 3), DATA.dtype, maxshape=(None, 3))
    source = h5py.VirtualSource("part1.h5", "x", (4, 3), maxshape=(None, 3))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("growing", layout)
    with h5py.File(path) as file:
        assert_array_equal(wrap(file["growing"])[:], DATA[4:])
    move(path.with_name("part1.h5"))
    with h5py.File(path) as file, pytest.raises(CorruptStoreError, match=r"part1\.h5"):
        wrap(file["growing"])[:]


def test_a_part_that_has_lost_rows_is_not_read_past_its_end(path):
    layout = h5py.VirtualLayout((5, 3), DATA.dtype)
    layout[:] = h5py.VirtualSource("part1.h5", "x", (9, 3))[:5]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("longer", layout)
    with h5py.File(path) as file, pytest.raises(CorruptStoreError, match=r"part1\.h5.*shrunk"):
        wrap(file["longer"])[:]
