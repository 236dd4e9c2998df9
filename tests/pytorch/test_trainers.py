"""The real trainers, each in a process of its own: they keep global state, and are slow to load."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

SETTINGS = {
    "PYTHONPATH": str(Path(__file__).parents[2]),
    "ACCELERATE_USE_CPU": "true",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    # A pool of threads does not survive a fork.
    "OMP_NUM_THREADS": "1",
}


@pytest.mark.skipif(sys.platform != "linux", reason="The ranks are forked.")
@pytest.mark.parametrize(
    "needs", [["lightning"], ["transformers", "accelerate"], ["accelerate"]], ids=lambda n: n[0]
)
@pytest.mark.slow
def test_a_trainer_resumes_exactly_and_two_ranks_see_each_example_once(needs, tmp_path):
    if not all(map(importlib.util.find_spec, needs)):
        pytest.skip(f"Needs {' and '.join(needs)}.")
    command = [sys.executable, "-m", f"tests.pytorch.trainers.run_{needs[0]}"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | SETTINGS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-6000:]
