"""Install the wheel, the sdist and the last commit, each in a clean environment, and use them.

"lowest" installs the wheel with the oldest dependencies and extras that pyproject.toml allows.
Needs only Python, git and a package index. Nothing is written in the checkout.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git", "lowest")
# PyTorch weighs gigabytes, and the others are for work on the project.
LEFT_OUT_EXTRAS = ("torch", "bench", "demo", "docs", "lint", "test")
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


def lowest_environment_with(wheel: str | Path, folder: Path) -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"]
    for extra, more in project["optional-dependencies"].items():
        requirements += [] if extra in LEFT_OUT_EXTRAS else more
    programs = environment_with("uv", folder)
    options = ("--quiet", "--python", programs / "python", "--resolution", "lowest-direct")
    run(programs / "uv", "pip", "install", *options, wheel, *requirements, folder=folder)
    return programs


def check(requirement: str | Path, folder: Path, lowest: bool) -> None:
    programs = (lowest_environment_with if lowest else environment_with)(requirement, folder)
    shutil.copy(ROOT / "README.md", folder)
    job = shutil.copy(ROOT / "scripts" / "installed_job.py", folder)
    run(programs / "python", "-m", "pip", "check", folder=folder)
    for command in (
        (programs / "python", job, *(["--extras"] if lowest else [])),
        (programs / "fuel-stream", "convert", "plain.h5", "copy.zarr", "--compression", "zstd"),
        (programs / "python", "-m", "fuel_stream", "verify", "copy.zarr"),
    ):
        run(*command, folder=folder, PYTHONWARNINGS="error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS, action="append", help="default: all four")
    ways = parser.parse_args().only or WAYS
    with tempfile.TemporaryDirectory() as temporary:
        requirements: dict[str, str | Path] = {"git": f"git+{ROOT.as_uri()}@{last_commit()}"}
        if set(ways) - {"git"}:
            requirements |= build(Path(temporary, "build"))
            requirements["lowest"] = requirements["wheel"]
        for way in ways:
            print(f"== Installing {requirements[way]} ({way})", flush=True)
            check(requirements[way], Path(temporary, way), lowest=way == "lowest")
    print(f"Clean installs work from: {', '.join(ways)}.")


def last_commit() -> str:
    # By name, since CI may have checked out a commit that is on no branch.
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()


if __name__ == "__main__":
    main()
