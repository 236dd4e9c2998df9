"""tifffile's zarr store, as newer zarr needs it. Importing this module imports zarr."""

from typing import Any

from zarr.storage import WrapperStore


class TileStore(WrapperStore):  # type: ignore[misc]
    """From 3.5 on, zarr asks for a range of an uncompressed chunk, which tifffile refuses."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        tile = await super().get(key, prototype)
        if tile is None or byte_range is None:
            return tile
        return prototype.buffer.from_bytes(tile.to_bytes()[byte_range.start : byte_range.end])
