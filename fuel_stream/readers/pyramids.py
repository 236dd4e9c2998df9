"""One resolution of an image that is given as a path, a URL or an OME-Zarr group."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.exceptions import no_such_file
from fuel_stream.readers.tiff import TiffArray, is_tiff
from fuel_stream.readers.zarr import axis_names
from fuel_stream.storage.remote.urls import check_not_mangled, checked_url, is_url

# Each prefix's name, symbol and power of ten.
_PREFIXES = (
    *(("yocto", "y", -24), ("zepto", "z", -21), ("atto", "a", -18), ("femto", "f", -15)),
    *(("pico", "p", -12), ("nano", "n", -9), ("micro", "µ", -6), ("milli", "m", -3)),
    *(("centi", "c", -2), ("deci", "d", -1), ("", "", 0), ("deca", "da", 1), ("hecto", "h", 2)),
    *(("kilo", "k", 3), ("mega", "M", 6), ("giga", "G", 9), ("tera", "T", 12), ("peta", "P", 15)),
    *(("exa", "E", 18), ("zetta", "Z", 21), ("yotta", "Y", 24)),
)
# In micrometres, by OME-Zarr's names and OME-XML's symbols. The rest are taken as they stand.
_UNITS = {
    **{f"{name}meter": 10.0 ** (power + 6) for name, _, power in _PREFIXES},
    **{f"{symbol}m": 10.0 ** (power + 6) for _, symbol, power in _PREFIXES},
    **dict.fromkeys(("angstrom", "Å"), 1e-4),
    **dict.fromkeys(("inch", "in"), 25_400.0),
    **dict.fromkeys(("foot", "ft"), 304_800.0),
    **dict.fromkeys(("yard", "yd"), 914_400.0),
    **dict.fromkeys(("mile", "mi"), 1_609_344e3),
    **dict.fromkeys(("parsec", "pc"), 3.0856775814913673e22),
}


class Level(NamedTuple):
    """An array, with the axis names, pixel sizes and origin that its pyramid states, if any."""

    array: Any
    labels: tuple[str, ...] | None = None
    spacing: tuple[float, ...] | None = None
    origin: tuple[float, ...] | None = None


def open_level(
    image: Any, level: int, name: str, storage_options: Mapping[str, Any] | None
) -> Level:
    """Open a level of a pyramid. What is no pyramid gives its one array, with no spacing."""
    if isinstance(image, Level):
        return image
    if isinstance(image, str | os.PathLike):
        path = os.fspath(image)
        if not is_url(path) and is_tiff(path):
            array = TiffArray(path, 0, level)
            spacing = [size * _UNITS.get(unit, 1) for size, unit in array.pixel_sizes()]
            return Level(array, tuple(a.lower() for a in array.axis_labels or ()), tuple(spacing))
        image = _open_zarr(path, name, storage_options)
    if is_instance(image, "zarr", "Group"):
        return _ome_zarr_level(image, level, name)
    return Level(TiffArray.in_place_of(image))


def _open_zarr(path: str, name: str, storage_options: Mapping[str, Any] | None) -> Any:
    import zarr

    store: Any
    if is_url(path):
        from fuel_stream.readers.url_store import URLStore

        store = URLStore(checked_url(path), storage_options or {})
    else:
        check_not_mangled(path)
        if not os.path.exists(path):
            raise no_such_file(path)
        store = os.path.abspath(path)
    try:
        return zarr.open(store, mode="r")
    except (FileNotFoundError, NotADirectoryError, FileExistsError) as error:
        if is_url(path) and store.denied:
            raise store.denied from None
        raise ValueError(
            f"{name}: there is no zarr array, OME-Zarr image or local TIFF file at {path}. Check "
            "the path, or open the file with its own library and pass the array."
        ) from error


def _ome_zarr_level(group: Any, level: int, name: str) -> Level:
    # Version 0.5 keeps under "ome" what 0.4 has at the top.
    metadata = group.attrs.get("ome", group.attrs)
    if not metadata.get("multiscales"):
        raise ValueError(
            f"{name} is a zarr group, but no OME-Zarr image: it has no 'multiscales'. Give "
            f"{_images_within(metadata)}."
        )
    try:
        pyramid = metadata["multiscales"][0]
        paths = [dataset["path"] for dataset in pyramid["datasets"]]
        if level < len(paths):
            array = group[paths[level]]
            labels, spacing, origin = _axes_of(pyramid, level, array.ndim)
            # Older tifffile's groups state no axes, and only level 0 has the plain names.
            labels = labels or axis_names(group[paths[0]])
            return Level(TiffArray.in_place_of(array), labels, spacing, origin)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name}: the OME-Zarr metadata for level {level} is malformed, or names an array "
            f"that is not there ({error!r:.200}). Mend it, or pass the level's array itself."
        ) from error
    raise ValueError(
        f"{name} has the levels 0 to {len(paths) - 1}, so level cannot be {level}. A dict for "
        "level leaves the images that it omits at 0."
    )


def _axes_of(pyramid: Any, level: int, ndim: int) -> tuple[Any, tuple[float, ...], Any]:
    """Give a level's axis names, pixel sizes and origin, any of which may be unstated."""
    axes = [{"name": a} if isinstance(a, str) else a for a in pyramid.get("axes", [{}] * ndim)]
    if len(axes) != ndim:
        raise ValueError(f"{len(axes)} axes for an array that has {ndim}")
    spacing, origin, is_placed = np.ones(ndim), np.zeros(ndim), False
    for owner in (pyramid["datasets"][level], pyramid):
        for step in owner.get("coordinateTransformations") or ():
            if step["type"] == "scale" and "scale" in step:
                factors = np.array(step["scale"], float).reshape(ndim)
                spacing, origin = spacing * factors, origin * factors
            elif step["type"] == "translation" and "translation" in step:
                origin, is_placed = (
                    origin + np.array(step["translation"], float).reshape(ndim),
                    True,
                )
    units = [_UNITS.get(axis.get("unit", ""), 1) for axis in axes]
    labels = tuple(axis["name"] for axis in axes) if "axes" in pyramid else None
    sizes, places = (tuple((values * units).tolist()) for values in (spacing, origin))
    return labels, sizes, places if is_placed else None


def _images_within(metadata: Any) -> str:
    if "plate" in metadata:
        return "the path of one field of the plate, which ends in row/column/field, as in A/1/0"
    if "well" in metadata or "bioformats2raw.layout" in metadata:
        return "the path of one image in it, which usually ends in /0"
    if "labels" in metadata:
        return f"the path of one of its label images: {metadata['labels']!r:.200}"
    return "one of its arrays, or an image within it"
