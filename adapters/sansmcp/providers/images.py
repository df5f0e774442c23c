"""How large an image is in pixels, read from its header, and how large a model takes one."""

import re
from math import ceil
from struct import error as StructError, unpack_from

from attrs import frozen

PATCH_SIDE = 32
# A JPEG's size is in its frame header, which has one of these markers (ITU T.81, table B.1).
FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one that a length follows


@frozen
class ImageLimit:
    """The largest image of one type that a model takes. The defaults are what every provider takes.

    `max_side` is in pixels, and the default is Anthropic's. `max_patches` counts squares of 32 pixels, as OpenAI does.
    """

    max_bytes: int
    max_side: int = 8000
    max_patches: int | None = 30_000


def pixel_flaw(data: bytes, limit: ImageLimit) -> str | None:
    """Why an image's size keeps it from a model, in words that let the model ask for a smaller one."""
    try:
        size = _size(data)
    except StructError:
        size = None
    if size is None:
        return "its header is damaged"  # a provider that cannot open an image refuses the whole request
    width, height = size
    has = f"it is {width:,} by {height:,} pixels"
    if not (width and height):
        return has
    if max(size) > limit.max_side:
        return f"{has}, and at most {limit.max_side:,} a side can be shown"
    if limit.max_patches is not None and ceil(width / PATCH_SIDE) * ceil(height / PATCH_SIDE) > limit.max_patches:
        return f"{has}, and at most about {limit.max_patches * PATCH_SIDE**2:,} in all can be shown"
    return None


def _size(data: bytes) -> tuple[int, ...] | None:
    """Width and height, or None if there is no header that we know."""
    if data.startswith(b"GIF8"):
        return unpack_from("<HH", data, 6)
    if data.startswith(b"\xff\xd8"):
        return _jpeg_size(data)
    match data[12:16]:  # the first chunk's name, in PNG as in WebP
        case b"IHDR":
            return unpack_from(">II", data, 16)
        case b"VP8 ":
            return tuple(side & 0x3FFF for side in unpack_from("<HH", data, 26))
        case b"VP8L":
            [bits] = unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            return tuple(int.from_bytes(side, "little") + 1 for side in unpack_from("3s3s", data, 24))
    return None


def _jpeg_size(data: bytes) -> tuple[int, ...] | None:
    at = 2
    while marker := JPEG_MARKER.search(data, at):
        if marker[0][1] in FRAME_MARKERS:
            height, width = unpack_from(">HH", data, marker.end() + 3)
            return width, height
        at = marker.end() + unpack_from(">H", data, marker.end())[0]  # past any thumbnail, which has its own frame
    return None
