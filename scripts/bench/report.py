"""The benchmark's results as text and as Markdown."""

import importlib.metadata
import itertools
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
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
    "polars",
    "webdataset",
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


def _comparison(result: Result, other: tuple[str, float] | None) -> tuple[str, str]:
    """Give another contender's rate, and the ratio of our slowest entry to it."""
    if other is None:
        return "", ""
    return f"{number(other[1])}, {other[0]}", f"{min(result.ours.values()) / other[1]:.2f}"


def _rate_row(result: Result) -> list[str]:
    rates = sorted(result.ours.values())
    ours = " to ".join(dict.fromkeys(map(number, (rates[0], rates[-1]))))
    others = (_comparison(result, other) for other in (result.best_peer, result.limit))
    return [result.title, ours, *itertools.chain(*others)]


def _cost_row(result: Result) -> list[str]:
    names = (name.removeprefix(LIMIT).removeprefix(f"{OURS}, ") for name in result.figures)
    figures = zip(names, map(number, result.figures.values()), strict=True)
    ratios = (f"{number(ratio)} {what}" for what, ratio in result.ratios.items())
    measured = "; ".join(f"{name}: {figure}" for name, figure in figures)
    return [f"{result.title} ({result.unit})", measured, "; ".join(ratios)]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def tables(results: Sequence[Result]) -> Iterator[str]:
    if rates := [_rate_row(result) for result in results if result.is_rate]:
        yield _table(["Job", OURS, "Best peer", "Ratio", "Limit", "Ratio"], rates)
    if costs := [_cost_row(result) for result in results if not result.is_rate]:
        yield _table(["Job", "Measured", "Ratio"], costs)


def text(result: Result) -> str:
    figures = [f"  {number(value):>8}  {name}" for name, value in result.figures.items()]
    ratios = dict(result.ratios)
    for name, rate in filter(None, (result.best_peer, result.limit)) if result.is_rate else ():
        ratios[f"× {name}"] = min(result.ours.values()) / rate
    compared = [f"  => {number(ratio)} {what}" for what, ratio in ratios.items()]
    return "\n".join([f"{result.title} ({result.unit})", *figures, *compared, ""])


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


def write_page(sections: Mapping[str, Sequence[Result]], page: Path) -> None:
    """Replace the results in a docs page."""
    parts = [f"Measured on {machine()}"]
    for title, results in sections.items():
        parts += [f"### {title}", *tables(results)]
    before, rest = page.read_text(encoding="utf-8").split(_START)
    text = "\n\n".join([before + _START, *parts, _END + rest.split(_END)[1]])
    page.write_text(text, encoding="utf-8")
