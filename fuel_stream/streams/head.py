"""A stream's first examples, as a table for a terminal or a notebook."""

import base64
import contextlib
import io
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.copying import copied
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.tables import Html, html_table, text_table
from fuel_stream.core.tensors import array_of
from fuel_stream.core.values import examples_of, whole_number
from fuel_stream.streams.iterator import start_epoch
from fuel_stream.streams.peeking import check_put_back, peeking

_MOST_CHARACTERS, _MOST_VALUES, _THUMBNAIL = 60, 8, 96


class Head(list[dict[str, Any]]):
    """Some examples as dicts. It prints as a table, with thumbnails in a notebook."""

    def __init__(self, rows: Iterable[dict[str, Any]], spec: Mapping[str, SourceSpec]) -> None:
        super().__init__(rows)
        self._spec = spec

    def _cells(self, show: Callable[[Any, SourceSpec], str]) -> list[list[str]]:
        rows = ([show(row.get(name), own) for name, own in self._spec.items()] for row in self)
        return [list(self._spec), *rows]

    def __repr__(self) -> str:
        return text_table(self._cells(_text))

    def _repr_html_(self) -> str:
        return html_table(self._cells(lambda value, spec: _thumbnail(value) or _text(value, spec)))


def head(stream: Any, count: int) -> Head:
    sources, count = stream.sources, whole_number(count, "count", 0)
    with peeking(stream) as clones:
        items: Iterator[Any] = start_epoch(clones[id(stream)])
        if stream.stage_is_batched:
            items = (row for batch in items for row in _examples(batch, sources))
        rows = [
            dict(zip(sources, copied(row), strict=True)) for row in itertools.islice(items, count)
        ]
    check_put_back(clones[id(stream)], "Look at the saved rows instead")
    return Head(rows, declared_spec(stream))


def _examples(batch: Any, sources: tuple[str, ...]) -> list[Any]:
    try:
        return list(zip(*map(examples_of, batch), strict=True))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"head shows single examples, but the sources {sources} of this batch do not each have "
            "one value for every example. Look at a whole batch with next(stream.dicts())."
        ) from error


def _array(value: Any) -> Any:
    return value if isinstance(value, np.ndarray) or (array := array_of(value)) is None else array


def _text(value: Any, spec: SourceSpec) -> str:
    if isinstance(value := _array(value), np.ndarray) and value.size > _MOST_VALUES:
        return f"{value.dtype} {value.shape}"
    if isinstance(value, bytes) and len(value) > _MOST_CHARACTERS:
        return f"{len(value):,} bytes"
    names = () if spec.categories is None else spec.categories
    if isinstance(value, int | np.integer) and 0 <= value < len(names):
        return f"{value} ({names[value]})"
    is_plain = isinstance(value, str | np.generic | np.ndarray)
    text = str(value)[: 2 * _MOST_CHARACTERS] if is_plain else reprlib.repr(value)
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def _thumbnail(value: Any) -> Html | None:
    """Draw a picture: its file's bytes, its pixels as bytes, or Pillow's. Pillow may be missing."""
    with contextlib.suppress(Exception):
        from PIL import Image

        picture: Any
        if isinstance(value, bytes):
            picture = Image.open(io.BytesIO(value), formats=("JPEG", "PNG", "WEBP", "GIF", "BMP"))
        elif is_instance(value, "PIL.Image", "Image"):
            picture = value.copy()
        elif (pixels := _array(value)).dtype == np.uint8 and pixels.ndim in (2, 3):
            is_channel_first = pixels.ndim == 3 and len(pixels) in (1, 3, 4)
            pixels = np.moveaxis(pixels, 0, -1) if is_channel_first else pixels
            picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        else:
            return None
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
        picture.convert("RGB").save(file := io.BytesIO(), "PNG")
        return Html(
            f'<img src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
        )
    return None
