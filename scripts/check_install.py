"""Install the wheel, the sdist and the last commit, each in a clean environment, and use them.

Needs only Python, git and a package index. Nothing is written in the checkout.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git")
# Nothing of the checkout may be importable, except what was installed.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def run(*command: str | Path, folder: Path, **variables: str) -> None:
    if subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables).returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def environment_with(requirement: str | Path, folder: Path) -> Path:
    """Make an environment in a new folder, and give the folder of its programs."""
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    options = ("--quiet", "--no-compile", "--disable-pip-version-check")
    run(programs / "python", "-m", "pip", "install", *options, requirement, folder=folder)
    return programs


def build(folder: Path) -> dict[str, Path]:
    """Build the sdist from a copy of the files that git does not ignore, and the wheel from it."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in map(os.fsdecode, subprocess.check_output(listing, cwd=ROOT).split(b"\0")):
        if (ROOT / name).is_file():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name)
    python = environment_with("build", folder) / "python"
    run(python, "-m", "build", "--quiet", "--outdir", "dist", "source", folder=folder)
    (wheel,), (sdist,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist}


def check(requirement: str | Path, folder: Path) -> None:
    programs = environment_with(requirement, folder)
    job = shutil.copy(ROOT / "scripts" / "installed_job.py", folder)
    run(programs / "python", "-m", "pip", "check", folder=folder)
    for command in (
        (programs / "python", job),
        (programs / "fuel-stream", "convert", "train.h5", "copy.zarr", "--compression", "zstd"),
        (programs / "python", "-m", "fuel_stream", "verify", "copy.zarr"),
    ):
        run(*command, folder=folder, PYTHONWARNINGS="error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS, action="append", help="default: all three")
    ways = parser.parse_args().only or WAYS
    with tempfile.TemporaryDirectory() as temporary:
        requirements: dict[str, str | Path] = {"git": f"git+{ROOT.as_uri()}@{last_commit()}"}
        if set(ways) - {"git"}:
            requirements |= build(Path(temporary, "build"))
        for way in ways:
            print(f"== Installing {requirements[way]}", flush=True)
            check(requirements[way], Path(temporary, way))
    print(f"Clean installs work from: {', '.join(ways)}.")


def last_commit() -> str:
    # By name, since CI may have checked out a commit that is on no branch.
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()


if __name__ == "__main__":
    main()
