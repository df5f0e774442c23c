"""The text or the bytes of a resource, as a read gives them or a block embeds them."""

from typing import Any

from sansmcp_core.protocol.revisions import ALWAYS, SINCE_2025_06

from .base import Model, model, wire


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
