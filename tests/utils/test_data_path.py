import os

import pytest

from fuel_stream.utils import find_in_data_path


def test_first_folder_that_has_the_file_wins(tmp_path, monkeypatch):
    for name in "bc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.hdf5").touch()
    monkeypatch.setenv("DISK", str(tmp_path))
    monkeypatch.setenv("FUEL_DATA_PATH", os.pathsep.join(f"$DISK/{name}" for name in "abc"))
    assert find_in_data_path("x.hdf5") == str(tmp_path / "b" / "x.hdf5")
    with pytest.raises(OSError, match=r"y\.hdf5 is in none.*FUEL_DATA_PATH"):
        find_in_data_path("y.hdf5")
