import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from fuel_stream import PreprocessedDataset
from fuel_stream.storage import open_store


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, arguments):
        script = str(Path(__file__).parents[1] / "scripts" / f"example_{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_digit_classifier_learns_and_a_second_run_reuses_the_store(run):
    printed = run("digits", "--epochs 2 --out a")
    assert float(re.search(r"accuracy on 297 digits: ([\d.]+)%", printed)[1]) > 80
    first = open_store("a/digits.h5").manifest.id
    run("digits", "--epochs 1 --out a")
    assert open_store("a/digits.h5").manifest.id == first


def test_every_line_of_text_comes_back_in_a_batch_of_its_own_length(run):
    lines = [" ".join([f"w{number}"] * (1 + number % 3)) for number in range(48)]
    Path("corpus.txt").write_text("\n\n".join(lines))
    assert "48 lines in 3 batches, 0.0% padding" in run("text", "corpus.txt --out a")
    saved = PreprocessedDataset("a/lines.zarr")
    words = saved.attrs["words"]
    assert {" ".join(words[n] for n in ids[1:-1]) for ids, _ in saved} == set(lines)


def test_training_on_photographs_resumes_to_the_same_weights(run):
    torch = pytest.importorskip("torch")
    run("photos", "--samples 20 --steps 8 --out whole")
    # An epoch has three steps: one stop is within an epoch, and one at its end.
    printed = [run("photos", f"whole/samples --steps {n} --out parts") for n in (2, 6, 8)]
    assert "Resuming after step 6" in printed[-1]
    whole, parts = (torch.load(f"{out}/checkpoint.pt")["model"] for out in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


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
