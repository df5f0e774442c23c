"""How each provider spells one piece of text or media, and which media it takes."""

from collections.abc import Mapping
from typing import Any

from .content import COMMON_MEDIA, MB, PDF, Media, MediaLimits
from .images import ImageLimit
from .schemas import Json

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# A whole request may have 32 MB.
ANTHROPIC_MEDIA: MediaLimits = {**dict.fromkeys(IMAGES, ImageLimit(5 * MB, max_patches=None)), PDF: 20 * MB}
# An `image_url` may have 20 MiB.
OPENAI_MEDIA: MediaLimits = {**dict.fromkeys(IMAGES, ImageLimit(20 * MB, max_side=65_535)), PDF: 20 * MB}
GEMINI_MEDIA: MediaLimits = dict.fromkeys(COMMON_MEDIA, ImageLimit(COMMON_MEDIA[PDF], max_patches=None))


def member(holder: Any, name: str, default: Any = None) -> Any:
    """A member of a dict, or of an SDK's object."""
    return holder.get(name, default) if isinstance(holder, Mapping) else getattr(holder, name, default)


def anthropic_part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    source = {"type": "base64", "media_type": piece.mime_type, "data": piece.base64}
    return {"type": "image" if _is_image(piece) else "document", "source": source}


def responses_part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    if _is_image(piece):
        return {"type": "input_image", "image_url": _data_url(piece)}
    return {"type": "input_file", **_file(piece)}


def chat_part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    if _is_image(piece):
        return {"type": "image_url", "image_url": {"url": _data_url(piece)}}
    return {"type": "file", "file": _file(piece)}


def gemini_part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"text": piece}
    return {"inline_data": {"mime_type": piece.mime_type, "data": piece.base64}}


def _is_image(piece: Media) -> bool:
    return piece.mime_type.startswith("image/")


def _data_url(piece: Media) -> str:
    return f"data:{piece.mime_type};base64,{piece.base64}"


def _file(piece: Media) -> Json:
    return {"filename": "result.pdf" if piece.mime_type == PDF else "result", "file_data": _data_url(piece)}
