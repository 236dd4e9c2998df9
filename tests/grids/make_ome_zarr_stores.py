"""Remakes ome_zarr_stores.zip with the ome-zarr package, which the tests then do not need.

The archive in the repository was written by ome-zarr 0.18.0.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import zarr

ARCHIVE = Path(__file__).with_name("ome_zarr_stores.zip")
# A pixel is 1000 * row + column. An odd size gives levels that are no exact halves.
PIXELS = np.add.outer(1000 * np.arange(51), np.arange(64)).astype(np.uint16)
IMAGE = np.stack([PIXELS, PIXELS + 1])[None, :, None]
CELLS = (PIXELS // 16000 == 1).astype(np.uint8)[None, None, None]


def main():
    from ome_zarr.format import FormatV04, FormatV05
    from ome_zarr.writer import write_image, write_labels

    with tempfile.TemporaryDirectory() as folder:
        for fmt, zarr_format in ((FormatV04(), 2), (FormatV05(), 3)):
            path = f"{folder}/{fmt.version}.ome.zarr"
            group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
            options = {"axes": "tczyx", "fmt": fmt, "scale_factors": (2, 4)}
            chunks = {"chunks": (1, 2, 1, 32, 32)}
            write_image(IMAGE, group, storage_options=chunks, **options)
            write_labels(CELLS, group, name="cells", **options)
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    main()
