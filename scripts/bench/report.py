"""The benchmark's results as Markdown and as a chart."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from scripts.bench.harness import Result

_PACKAGES = [
    "numpy",
    "h5py",
    "zarr",
    "zarrs",
    "tensorstore",
    "datasets",
    "grain",
    "array-record",
    "annbatch",
    "litdata",
    "pylance",
    "bagz",
    "tokenizers",
    "xbatcher",
    "pillow",
    "opencv-python-headless",
    "torchvision",
]
_START, _END = "<!-- results: written by make bench -->", "<!-- end of results -->"


def number(value: float | None) -> str:
    if value is None:
        return "skipped"
    value = float(f"{value:.3g}")
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def table_row(result: Result) -> str:
    figures = "<br>".join(f"{name}: {number(value)}" for name, value in result.figures.items())
    ratios = "<br>".join(f"{number(ratio)} {what}" for what, ratio in result.ratios.items())
    return f"| {result.title} ({result.unit}) | {figures} | {ratios} |"


def text(result: Result) -> str:
    figures = [f"  {number(value):>8}  {name}" for name, value in result.figures.items()]
    ratios = [f"  => {number(ratio)} {what}" for what, ratio in result.ratios.items()]
    return "\n".join([f"{result.title} ({result.unit})", *figures, *ratios, ""])


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    installed = {
        d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}; {versions}."
    )


def write_page(results: Sequence[Result], page: Path) -> None:
    """Replace the results in a docs page, and the chart beside it."""
    head = ["| Job | Measured | Our slowest entry |", "|---|---|---|"]
    body = "\n".join([f"Measured on {machine()}", "", *head, *map(table_row, results)])
    before, rest = page.read_text(encoding="utf-8").split(_START)
    page.write_text(f"{before}{_START}\n\n{body}\n\n{_END}{rest.split(_END)[1]}", encoding="utf-8")
    draw(results, page.with_suffix(".png"))


def draw(results: Sequence[Result], path: Path) -> None:
    """Chart our slowest entry against the best peer, in every job that has both."""
    from matplotlib.figure import Figure

    races = [r for r in results if r.unit.endswith("/s") and r.ours and r.peers]
    bars = sorted(
        (min(r.ours.values()) / r.peers[r.best_peer], r.title, r.best_peer) for r in races
    )
    ratios, titles, _ = zip(*bars, strict=True)
    figure = Figure(figsize=(11, 1 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f77b4" if ratio >= 1 else "#e6a23c" for ratio in ratios]
    axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, (ratio, _, peer) in enumerate(bars):
        axes.text(max(ratio, 1) * 1.05, row, f"{number(ratio)} × {peer}", va="center", fontsize=8)
    axes.set(xscale="log", xlim=(min(ratios[0], 1) / 1.2, ratios[-1] * 4), ymargin=0.01)
    axes.set_xlabel("The rate of fuel_stream's slowest entry, over the best peer's")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
