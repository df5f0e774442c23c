"""The blocks in tool results and prompts, and the resources that they may hold or point to."""

from typing import TYPE_CHECKING, Any, Literal

from sansmcp_core.protocol.revisions import ALWAYS, SINCE_2025_03, SINCE_2025_06, SINCE_2025_11

from .base import Model, model, tag, wire
from .common import Icon, Role


@model
class Annotations(Model):
    """A server's hints on who a piece of content is for, and how much it matters."""

    audience: list[Role] | None = None
    priority: float | None = None
    last_modified: str | None = wire(default=None, span=SINCE_2025_06)


@model
class _Annotated(Model):
    annotations: Annotations | None = None
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)


@model
class TextContent(_Annotated):
    """A block of text."""

    type: Literal["text"] = tag(default="text")
    text: str = wire(blank=True)


@model
class ImageContent(_Annotated):
    """An image. `data` is in base64."""

    type: Literal["image"] = tag(default="image")
    data: str  # Base64
    mime_type: str


@model
class AudioContent(_Annotated):
    """A sound. `data` is in base64."""

    _span = SINCE_2025_03

    type: Literal["audio"] = tag(default="audio")
    data: str  # Base64
    mime_type: str


@model
class ResourceContents(Model):
    """What the text and the bytes of a resource have in common."""

    uri: str
    mime_type: str | None = None
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)


@model
class TextResourceContents(ResourceContents):
    """A resource's text."""

    text: str = wire(default="", required=ALWAYS)  # Go's `omitempty` drops the text of an empty file


@model
class BlobResourceContents(ResourceContents):
    """A resource's bytes. `blob` is in base64."""

    blob: str  # Base64


@model
class EmbeddedResource(_Annotated):
    """A resource's contents, as a block of a result or a prompt."""

    type: Literal["resource"] = tag(default="resource")
    resource: TextResourceContents | BlobResourceContents


@model
class Resource(_Annotated):
    """Something that `read_resource` can fetch by its `uri`."""

    uri: str
    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)


@model
class ResourceLink(Resource):
    """A block that names a resource without holding it."""

    _span = SINCE_2025_06

    type: Literal["resource_link"] = tag(default="resource_link")


@model
class UnknownContent(Model):
    """A block of a type that no revision has in this place. Its other members are in `extra`.

    `type` is what the server wrote, but a type checker is told that it is "(unknown)", since any `str` might be "text".
    To compare it with a name, write `str(block.type)`.
    """

    _span = ()

    if TYPE_CHECKING:
        # Were it a `str`, it might be "text", and `block.type == "text"` would tell a type checker nothing.
        type: Literal["(unknown)"]

        def __init__(self, *, type: str, **members: Any) -> None: ...
    else:
        type: str


ContentBlock = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource | UnknownContent
