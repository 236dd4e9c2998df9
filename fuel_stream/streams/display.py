"""How datasets and streams show themselves. Showing reads no item, and never raises."""

from collections.abc import Callable
from typing import Any, TypeVar

from fuel_stream.core.spec import UNKNOWN, Spec, declared_spec
from fuel_stream.core.tables import counted, html_table, printable
from fuel_stream.streams.peeking import may_peek
from fuel_stream.streams.stage import stages

_Value = TypeVar("_Value")
_MOST_SOURCES_IN_A_LINE = 8


def _attempt(ask: Callable[[], _Value], otherwise: _Value) -> _Value:
    # A debugger shows half-built objects, and a subclass's properties may raise anything.
    token = may_peek.set(False)
    try:
        return ask()
    except Exception:
        return otherwise
    finally:
        may_peek.reset(token)


def _sources(owner: Any) -> list[str]:
    return _attempt(lambda: list(map(str, owner.sources)), [])


def _line(title: str, size: str, owner: Any) -> str:
    names = _sources(owner)
    if len(names) > _MOST_SOURCES_IN_A_LINE:
        names[_MOST_SOURCES_IN_A_LINE:] = ["..."]
    title += f" of {size}" if size else ""
    return printable(f"<{title}: {', '.join(names)}>" if names else f"<{title}>")


def _spec_rows(owner: Any) -> list[tuple[str, str, str, str]]:
    unknown = Spec(dict.fromkeys(_sources(owner) or ["?"], UNKNOWN))
    return _attempt(lambda: declared_spec(owner).table_rows(), unknown.table_rows())


def _dataset_size(dataset: Any) -> str:
    # Not len(), which a subclass may answer by reading everything.
    length = _attempt(lambda: dataset.length_if_known, None)
    return "" if length is None else counted(length, "example")


def dataset_line(dataset: Any) -> str:
    return _line(type(dataset).__name__, _dataset_size(dataset), dataset)


def dataset_table(dataset: Any) -> str:
    # Sources are attributes too, and one may well be named "path".
    path, splits = _attempt(lambda: dataset.path, None), vars(dataset).get("which_sets")
    facts = [
        type(dataset).__name__,
        path if isinstance(path, str) else "",
        " + ".join(map(str, splits)) if isinstance(splits, tuple) else "",
        _dataset_size(dataset),
    ]
    return html_table(_spec_rows(dataset), ", ".join(filter(None, facts)))


def _name(stream: Any) -> str:
    return _attempt(lambda: str(stream.stage_title), type(stream).__name__)


def _inputs(stream: Any) -> list[Any]:
    return _attempt(lambda: list(stream.stage_inputs()), [])


def _epoch_size(stream: Any) -> str:
    def size() -> str:
        if stream.produces_examples:
            count, units = stream.num_examples, ("example", "examples")
        else:
            count, units = stream.num_batches, ("batch", "batches")
        return units[1] if count is None else counted(count, *units)

    return _attempt(size, "")


def stream_line(stream: Any) -> str:
    """Name the stages back to the dataset, or to the last stage that joins streams."""
    chain = [stream]
    while len(before := _inputs(chain[0])) == 1 and not any(before[0] is s for s in chain):
        chain.insert(0, before[0])
    names = [f"{len(before)} streams"] * (len(before) > 1) + list(map(_name, chain))
    return _line(" > ".join(names), _epoch_size(stream), stream)


def stream_table(stream: Any) -> str:
    """List each stage, with the rows of its spec unless they are those of the stage above."""
    chain = _attempt(lambda: list(stages(stream)), [stream])
    numbers = {id(stage): str(number) for number, stage in enumerate(chain, 1)}
    rows = [("", "stage", "an epoch has", *Spec().table_rows()[0])]
    above = None
    for stage in chain:
        number, name, spec = numbers[id(stage)], _name(stage), _spec_rows(stage)[1:]
        inputs = [numbers.get(id(upstream), "?") for upstream in _inputs(stage)]
        follows = inputs == [str(int(number) - 1)]
        if inputs and not follows:
            name += f" of {', '.join(inputs)}"
        is_repeat = follows and spec == above and stage is not stream
        heading = (number, name, _epoch_size(stage))
        for cells in [("unchanged", "", "", "")] if is_repeat else spec or [("",) * 4]:
            rows.append((*heading, *cells))
            heading = ("", "", "")
        above = spec
    return html_table(rows)
