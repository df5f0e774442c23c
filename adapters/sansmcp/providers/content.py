"""A tool's result as text and media. What a model cannot be given is described to it."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from attrs import field, frozen

from sansmcp import types
from sansmcp_core import read_exactly, write_exactly

from .images import ImageLimit, pixel_flaw

# The media that a model takes, by MIME type. A number is the largest size in bytes.
MediaLimits: TypeAlias = Mapping[str, int | ImageLimit]
MB = 750_000  # the bytes that make a megabyte of base64, which is what providers measure
PDF = "application/pdf"
# What every provider takes. Gemini's function responses set the types, and Anthropic the size of an image. Gemini has a
# limit of 20 MB on a whole request, and a document must leave room for the rest.
COMMON_MEDIA = {"image/png": 5 * MB, "image/jpeg": 5 * MB, "image/webp": 5 * MB, PDF: 15 * MB}
# Servers often go by a file's name. Anthropic refuses a whole request for one image that is not of the type declared,
# and then every later request of that conversation.
SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
TEXT_TYPES = ("/json", "+json", "/xml", "+xml", "/yaml")  # as well as text/*
SHORTEST_DATA = 32  # characters of base64; anything shorter may be in structured content by chance


@frozen
class Media:
    """An image, a sound or a document from a tool."""

    mime_type: str
    data: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        """`data`, as providers want it."""
        return b64encode(self.data).decode()


def model_content(result: types.CallToolResult, media: MediaLimits | None = None) -> list[str | Media]:
    """A tool's whole result as text and media for a model, in order and however long.

    The list is never empty, and no text in it is blank.

    Structured content becomes JSON text, unless the text already says the same. An embedded resource gives its URI, and
    then its text or media. A link gives its URI, name, type, size and description. An image goes under the type that
    its data has.

    `media` maps the MIME types that the model takes to the most bytes of each piece, or to an `ImageLimit`. The default
    is what every provider takes: PNG, JPEG and WebP to 5 MB of base64, and PDF to 15 MB. Anything else becomes a note
    of its type and size, and of why it is left out. So does an image or PDF whose header is missing or damaged, and all
    media in an error, where Anthropic refuses it.
    """
    taken = {} if result.is_error else COMMON_MEDIA if media is None else media
    pieces = [piece for block in result.content for piece in _pieces(block, taken)]
    if result.structured_content is not None and not _repeats_content(result):
        pieces.append(_structured_text(result))
    pieces = [encodable(each) if isinstance(each, str) else each for each in pieces]
    nothing = "[The tool failed, and gave no reason.]" if result.is_error else "[The tool returned nothing.]"
    return [each for each in pieces if isinstance(each, Media) or each.strip()] or [nothing]


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, as where a server cuts an emoji in two. An SDK would fail on it."""
    return text.encode(errors="replace").decode()


def _pieces(block: types.ContentBlock, taken: MediaLimits) -> Iterator[str | Media]:
    if isinstance(block, types.TextContent):
        yield block.text
    elif isinstance(block, types.ImageContent | types.AudioContent):
        yield _binary(block.data, block.mime_type, taken)
    elif isinstance(block, types.ResourceLink):
        size = None if block.size is None else f"{block.size:,} bytes"
        details = filter(None, (block.title or block.name, block.mime_type, size, block.description))
        yield f"[Link to the resource {block.uri}: {', '.join(details)}]"
    elif not isinstance(block, types.EmbeddedResource):
        yield f"[Content of the unknown type {block.type!r} is left out.]"
    elif isinstance(resource := block.resource, types.TextResourceContents):
        yield f"[Resource {resource.uri}]\n{resource.text}"
    else:
        yield f"[Resource {resource.uri}]"
        yield _binary(resource.blob, resource.mime_type or "application/octet-stream", taken)


def _binary(encoded: str, declared: str, taken: MediaLimits) -> str | Media:
    mime_type = declared.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    try:
        data = b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return f"[Content of type {mime_type} is left out: it is not valid base64.]"
    if mime_type.startswith("text/") or mime_type.endswith(TEXT_TYPES):
        with suppress(UnicodeDecodeError):
            return data.decode()
    if mime_type in SIGNATURES:
        mime_type = next((kind for kind, signature in SIGNATURES.items() if signature.match(data)), mime_type)
    if not data:
        reason = "it is empty"
    elif mime_type in SIGNATURES and not SIGNATURES[mime_type].match(data):
        reason = "its data is not of that type"
    elif mime_type == PDF and b"%PDF-" not in data[:1024]:  # as far as readers look for it
        reason = "its data is not a PDF"
    elif mime_type not in taken:
        reason = "that type cannot be shown here"
    elif len(data) > (limit := _limit(taken[mime_type])).max_bytes:
        reason = f"at most {limit.max_bytes:,} bytes can be shown"
    elif mime_type in SIGNATURES and (flaw := pixel_flaw(data, limit)):
        reason = flaw
    else:
        return Media(mime_type, data)
    return f"[Content of type {mime_type}, {len(data):,} bytes, is left out: {reason}.]"


def _limit(given: int | ImageLimit) -> ImageLimit:
    return given if isinstance(given, ImageLimit) else ImageLimit(given)


def _repeats_content(result: types.CallToolResult) -> bool:
    """Servers are told to send structured content as text too. Many wrap a plain value in an object of one member."""
    structured = result.structured_content
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    values = list(map(_parsed, texts))
    if structured in values:
        return True
    if not (result.content and isinstance(structured, dict) and len(structured) == 1):
        return False
    [(name, wrapped)] = structured.items()
    if name != "result" and not isinstance(wrapped, str | list | dict):
        return False  # the text "3" does not say what {"deleted": 3} does
    return wrapped in (*texts, *values, [block.to_wire() for block in result.content]) or (
        bool(texts) and wrapped in (texts, values)
    )


def _parsed(text: str) -> Any:
    try:
        return read_exactly(text)
    except (ValueError, RecursionError):
        return text


def _structured_text(result: types.CallToolResult) -> str:
    """As JSON, without a second copy of any media: as text, that would cost many tokens and tell the model nothing."""
    encoded = {getattr(block, "data", None) for block in result.content}
    encoded |= {getattr(getattr(block, "resource", None), "blob", None) for block in result.content}

    def shortened(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shortened(member) for key, member in value.items()}
        if isinstance(value, list):
            return [shortened(item) for item in value]
        return "[the data above]" if value in encoded and len(value or "") >= SHORTEST_DATA else value

    return write_exactly(shortened(result.structured_content), ensure_ascii=False)
