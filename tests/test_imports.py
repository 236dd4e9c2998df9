import subprocess
import sys

import pytest

from fuel_stream.core.compat import require

HEAVY = {"h5py", "zarr", "numcodecs", "scipy", "PIL", "torch", "xarray", "pandas", "zmq", "loky"}


def run(code):
    return subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True)


def test_importing_and_streaming_load_nothing_heavy():
    loaded = run(
        "import sys, fuel_stream\n"
        "from fuel_stream import datasets, schemes, streams, transformers\n"
        "list(datasets.IndexableDataset([1, 2]).stream(2).pipe(transformers.Mapping, tuple))\n"
        "print(*sys.modules)"
    ).split()
    assert "numpy" in loaded
    assert HEAVY.isdisjoint(loaded)


def test_picklable_itertools_imports_after_us_and_no_stand_in_is_left():
    output = run(
        "import sys, fuel_stream\n"
        "from picklable_itertools.extras import partition_all\n"
        "print(list(partition_all(2, [1, 2, 3])), 'pkg_resources' in sys.modules)"
    )
    assert output.strip() == "[(1, 2), (3,)] False"


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match=r"Resize needs .*pip install .*\[image\]"):
        require("PIL", "image", "Resize")
