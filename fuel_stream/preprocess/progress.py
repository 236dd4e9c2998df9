"""The progress bar of a save."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fuel_stream.core.tables import printable
from fuel_stream.preprocess.job import Job


def is_interactive() -> bool:
    """Check whether the process has a terminal or a notebook to draw on."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    job: Job, split: str, done: int, total: int | None
) -> Iterator[Callable[[int], object]]:
    """Return a function that moves the bar to so many items."""
    if not (is_interactive() if job.progress is None else job.progress):
        yield lambda count: None
        return
    # The plain bar draws in notebooks too, where the widget would need a package of its own.
    from tqdm import tqdm

    name = os.path.basename(job.location) + (f" {split}" if job.names_splits else "")
    unit = " batches" if job.streams[split].stage_is_batched else " examples"
    with tqdm(
        desc=printable(name), total=total, initial=done, unit=unit, dynamic_ncols=True
    ) as bar:
        yield lambda count: bar.update(count - bar.n)
