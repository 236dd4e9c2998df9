"""Tile a photograph, find the edges in each patch, stitch them, and draw the grid and the result.

Usage: python scripts/tile_photo.py [PICTURE]     (needs scikit-image and Pillow)
"""

import sys

import numpy as np
from PIL import Image, ImageDraw
from skimage import color, data, filters

from fuel_stream.grids import PatchDataset
from fuel_stream.transformers import SourcewiseMapping


def edges(photo: np.ndarray) -> np.ndarray:
    """Turn colour into edge strength. A pixel's value depends on those up to 5 away."""
    smooth = filters.gaussian(color.rgb2gray(photo), sigma=1, mode="mirror")
    return filters.sobel(smooth, mode="mirror")


def draw(photo: np.ndarray, patches: PatchDataset, result: np.ndarray) -> Image.Image:
    grid = Image.fromarray(photo)
    pen = ImageDraw.Draw(grid)
    for _, ((top, bottom), (left, right)) in patches:
        pen.rectangle((left, top, right - 1, bottom - 1), outline="white")
    shades = 255 * (1 - np.clip(result / np.quantile(result, 0.99), 0, 1))
    picture = Image.new("RGB", (2 * grid.width + 8, grid.height), "white")
    picture.paste(grid, (0, 0))
    picture.paste(Image.fromarray(shades.astype(np.uint8)), (grid.width + 8, 0))
    return picture


def main(path: str = "tiles.jpg") -> None:
    photo = data.chelsea()
    patches = PatchDataset(
        {"photo": photo},
        size={"y": 96, "x": 96},
        axis_labels={"photo": ("y", "x", "colour")},
        halo={"y": 5, "x": 5},
        edge="pad",
    )
    stream = patches.stream(shuffle=True).pipe(SourcewiseMapping, edges, which_sources=("photo",))
    result = patches.stitch(stream, "photo")

    draw(photo, patches, result).save(path, quality=70, optimize=True)
    print(f"{len(patches)} patches cover {patches.coverage:.0%} of a photograph of {photo.shape}.")
    print(f"Largest difference from filtering it whole: {np.abs(result - edges(photo)).max():.1g}")
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
