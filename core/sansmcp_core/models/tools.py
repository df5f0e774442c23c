"""Listing and calling tools."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar, overload

from sansmcp_core.models.codec.shapes import ShapeError, quote
from sansmcp_core.protocol.errors import ToolError
from sansmcp_core.protocol.numbers import read_exactly
from sansmcp_core.protocol.revisions import (
    ALWAYS,
    MODERN_ERA,
    ONLY_2025_11,
    SINCE_2025_03,
    SINCE_2025_06,
    SINCE_2025_11,
)

from .base import Model, model, wire
from .common import CacheableResult, Icon, PaginatedResult, Result
from .content import ContentBlock, TextContent

T = TypeVar("T")


def _describes_object(schema: dict[str, Any], revision: str) -> bool:
    return schema.get("type") == "object"


def _output_schema_fits(schema: dict[str, Any], revision: str) -> bool:
    return revision in MODERN_ERA or _describes_object(schema, revision)


def structured_content_fits(value: Any, revision: str) -> bool:
    return revision in MODERN_ERA or isinstance(value, dict)  # before the modern era it had to be an object


@model
class ToolAnnotations(Model):
    """A server's own claims about a tool, to be believed only as far as the server is."""

    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


@model
class ToolExecution(Model):
    """Whether a tool of 2025-11-25 may, or must, be run as a task."""

    task_support: Literal["forbidden", "optional", "required"] | None = None


@model
class Tool(Model):
    """Something that `call_tool` can run. Its arguments must fit `input_schema`."""

    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    input_schema: dict[str, Any] = wire(fits=_describes_object)
    output_schema: dict[str, Any] | None = wire(default=None, span=SINCE_2025_06, fits=_output_schema_fits)
    annotations: ToolAnnotations | None = wire(default=None, span=SINCE_2025_03)
    execution: ToolExecution | None = wire(default=None, span=ONLY_2025_11)
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the name, description, schemas and annotations. Hosts store these: never change how it is made.

        A model is shown the title of a tool that has no description, so the title then counts in its place.
        """
        from hashlib import sha256  # slow to import, and most programs never ask

        wire = self.to_wire()
        annotations = {key: value for key, value in (wire.get("annotations") or {}).items() if value is not None}
        parts = [self.name, self.description or self.title or "", self.input_schema, self.output_schema, annotations]
        return sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

    @property
    def original(self) -> "Tool":
        """The tool as its server listed it, if this is a `model_copy`, as those of a group are. Otherwise itself."""
        return getattr(self, "_original", self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with the fields in `update` replaced, and the same `original`."""
        twin = super().model_copy(update=update, deep=deep)
        object.__setattr__(twin, "_original", self.original)
        return twin


@model
class ListToolsResult(PaginatedResult, CacheableResult):
    """The result of `tools/list`."""

    tools: list[Tool]


@model
class CallToolResult(Result):
    """What a tool gave. `has("structured_content")` tells a null structured result from none."""

    content: list[ContentBlock] = wire(factory=list, required=ALWAYS, unless="structuredContent")
    # Where a revision cannot carry it, `content` stands in for it, if there is any.
    structured_content: Any = wire(
        default=None, span=SINCE_2025_06, fits=structured_content_fits, vital=lambda raw: not raw.get("content")
    )
    is_error: bool = False

    @property
    def text(self) -> str:
        """The text blocks of `content`, with a newline between them. Blocks of other kinds are left out."""
        return "\n".join(block.text for block in self.content if isinstance(block, TextContent))

    def raise_for_error(self) -> Self:
        """Raise `ToolError` if the tool failed, and else return this result."""
        if self.is_error:
            raise ToolError(self.text or "The tool failed, and gave no text", self.structured_content, self)
        return self

    @overload
    def read_as(self, kind: type[T]) -> T: ...
    @overload
    def read_as(self, kind: Any) -> Any: ...
    def read_as(self, kind: Any) -> Any:
        """The structured content, or else the JSON in the text, as the caller's own type.

        Raises `ToolError` if the tool failed, and a `ValueError` that names the place if the result does not fit.
        """
        from sansmcp_core.models.codec.values import from_json

        self.raise_for_error()
        if self.structured_content is not None or (self.has("structured_content") and not self.content):
            return from_json(self.structured_content, kind)
        if kind is str:
            return self.text
        try:
            raw = read_exactly(self.text)
        except (ValueError, RecursionError):
            raise ShapeError(
                f"The result has no structured content, and its text is not JSON: {quote(self.text)}"
            ) from None
        return from_json(raw, kind)
