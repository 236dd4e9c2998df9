"""Decoding only the top of a JPEG, for a crop that has no use for the rest.

A header that claims fewer rows makes libjpeg skip to the file's end after them. It still reads any
markers on the way, and so finds the same damage.
"""

# Application data, comments, tables and the restart interval may come before the frame's header.
_SEGMENTS = {bytes([0xFF, kind]) for kind in (*range(0xE0, 0xF0), 0xFE, 0xDB, 0xC4, 0xDD)}
# EXIF and the like do not change a pixel, and Pillow would warn of their faults a second time.
_METADATA = b"\xff\xe1", b"\xff\xe2"
# In a progressive frame, blocks may be smoothed with others that lie further down.
_SEQUENTIAL_FRAMES = b"\xff\xc0", b"\xff\xc1"
_END = b"\xff\xd9"
# Colour is interpolated between rows, so the last ones differ from those of the whole picture.
SPARE_ROWS = 2


def with_height(encoded: bytes, height: int) -> bytes | None:
    """Give a file that is the JPEG's first rows, or None if it is not a plain, sequential one."""
    at, parts = 2, [encoded[:2]]
    while (marker := encoded[at : at + 2]) in _SEGMENTS:
        start, at = at, at + 2 + int.from_bytes(encoded[at + 2 : at + 4], "big")
        parts += [] if marker in _METADATA else [encoded[start:at]]
    # A file that is cut short is noticed only by decoding up to the cut.
    if marker not in _SEQUENTIAL_FRAMES or not encoded.endswith(_END):
        return None
    frame = memoryview(encoded)[at:]
    return b"".join([*parts, frame[:5], height.to_bytes(2, "big"), frame[7:]])
