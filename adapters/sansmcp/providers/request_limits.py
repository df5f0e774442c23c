"""Anthropic's limits on the media of a whole request, which a long conversation comes to pass."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from .images import ImageLimit, pixel_flaw

MOST_IMAGES = 100
MOST_WITH_A_LARGE_ONE = 20
SMALL = ImageLimit(0, max_side=2000, max_patches=None)  # only its pixels are looked at
MOST_BASE64 = 28_000_000  # a request may have 32 MB, and needs room for its text
NOTE = "[Earlier media is left out, since one request can hold only so much.]"


def with_latest_media(messages: Sequence[Any]) -> list[Any]:
    """Copies of the messages, with a note in place of each older piece that there is no room for."""
    images, size, has_large = 0, 0, False

    def has_room(block: dict[str, Any]) -> bool:
        nonlocal images, size, has_large
        source = block["source"]
        data = source["data"] if source["type"] == "base64" and isinstance(source["data"], str) else ""
        is_image = block["type"] == "image"
        is_large = bool(is_image and data and pixel_flaw(b64decode(data), SMALL))
        most = MOST_WITH_A_LARGE_ONE if has_large or is_large else MOST_IMAGES
        if size + len(data) > MOST_BASE64 or (is_image and images >= most):
            return False
        images, size, has_large = images + is_image, size + len(data), has_large or is_large
        return True

    def fitted(part: Any) -> Any:
        """A message or a block. The SDK's own objects are the model's turns, which have no media."""
        if not isinstance(part, dict):
            return part
        if part.get("type") in ("image", "document"):
            return part if has_room(part) else {"type": "text", "text": NOTE}
        return part | {"content": latest_first(part["content"])} if isinstance(part.get("content"), list) else part

    def latest_first(parts: Sequence[Any]) -> list[Any]:
        return [fitted(part) for part in reversed(parts)][::-1]

    return latest_first(messages)
