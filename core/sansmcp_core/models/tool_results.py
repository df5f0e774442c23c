"""What a call of a tool gives."""

from typing import Any, Self, TypeVar, overload

from sansmcp_core.models.codec.shapes import ShapeError, quote
from sansmcp_core.protocol.errors import ToolError
from sansmcp_core.protocol.numbers import read_exactly
from sansmcp_core.protocol.revisions import ALWAYS, MODERN_ERA, SINCE_2025_06

from .base import model, wire
from .common import Result
from .content import ContentBlock, TextContent

T = TypeVar("T")


def structured_content_fits(value: Any, revision: str) -> bool:
    return revision in MODERN_ERA or isinstance(value, dict)  # before the modern era it had to be an object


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
