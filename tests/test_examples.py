import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, arguments):
        script = str(Path(__file__).parents[1] / "scripts" / f"example_{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_training_on_photographs_resumes_to_the_same_weights(run):
    torch = pytest.importorskip("torch")
    run("photos", "--samples 20 --steps 8 --out whole")
    # An epoch has three steps: one stop is within an epoch, and one at its end.
    printed = [run("photos", f"whole/samples --steps {n} --out parts") for n in (2, 6, 8)]
    assert "Resuming after step 6" in printed[-1]
    whole, parts = (torch.load(f"{out}/checkpoint.pt")["model"] for out in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


@pytest.mark.slow
def test_a_language_model_goes_on_with_one_rank_as_if_it_had_never_had_two(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("tokenizers")
    script = Path(__file__).parents[1] / "scripts" / "example_language_model.py"
    command = [sys.executable, script, "--out", tmp_path, "--steps", "6"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    printed = subprocess.check_output(command, text=True, env={**os.environ, **loopback})
    assert re.search(r"code: \d+ documents, 1 skipped", printed)
    assert "kept=1, computed=1, dropped=0" in printed
    assert "step 3 on 2 rank(s)" in printed
    resumed = torch.load(tmp_path / "checkpoint.pt")["model"]
    (tmp_path / "checkpoint.pt").unlink()
    runpy.run_path(str(script))["train"](0, 1, tmp_path, 6, 6)
    torch.testing.assert_close(resumed, torch.load(tmp_path / "checkpoint.pt")["model"])


def test_the_demo_skips_updates_notices_an_edit_and_resumes():
    script = Path(__file__).parents[1] / "scripts" / "demo.py"
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert printed.count("Skipped 2.jsonl.gz, line 7") == 1
    assert re.search(r"^ +text +ids$", printed, re.MULTILINE)
    assert "Files computed: 2. Files kept: 3." in printed
    assert "vocabulary changed from 50000 to 30000" in printed
    assert re.search(r" (\d+) of \1 batches are the same", printed)
