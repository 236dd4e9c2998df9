"""The benchmark's results as Markdown and as a chart."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from scripts.bench.harness import LIMIT, OURS, Result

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
_COLOURS = {OURS: "#1f77b4", LIMIT: "#bbbbbb"}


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
    draw([r for r in results if r.unit.endswith("/s") and r.ratios], page.with_suffix(".png"))


def draw(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 2.1 * -(-len(results) // 2)), layout="constrained")
    panels = figure.subplots(-(-len(results) // 2), 2, squeeze=False).ravel()
    for panel in panels[len(results) :]:
        panel.remove()
    for panel, result in zip(panels, results, strict=False):
        rates = sorted((rate, name) for name, rate in result.figures.items() if rate is not None)
        colours = [
            next(
                (colour for start, colour in _COLOURS.items() if name.startswith(start)), "#e6a23c"
            )
            for _, name in rates
        ]
        bars = panel.barh([name for _, name in rates], [rate for rate, _ in rates], color=colours)
        panel.bar_label(bars, [number(rate) for rate, _ in rates], padding=3, fontsize=8)
        panel.set_title(f"{result.title} ({result.unit})", loc="left", fontsize=9)
        panel.tick_params(labelsize=8)
        panel.set(xticks=[], xlim=(0, rates[-1][0] * 1.12))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)
