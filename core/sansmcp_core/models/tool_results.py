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

        `kind` is one of the types below, a `TypedDict`, a `Literal`, or a collection or union of them. A tool's
        arguments are written by the same table.

        | Python | JSON |
        |---|---|
        | `date`, `time`, `datetime` | ISO 8601 |
        | `timedelta` | ISO 8601, as in "P2DT1H0M30S". A number of seconds can be read too; months cannot |
        | `UUID`, `Decimal`, a path | Its text |
        | An enum | Its value |
        | A dataclass or an attrs class | An object with every field; None is null |
        | A pydantic model | What `model_dump(mode="json", by_alias=True)` gives |
        | A tuple or a set; any mapping | An array; an object |

        pydantic's `SecretStr`, `SecretBytes` and `Secret` are refused as arguments, unless the model's
        `field_serializer` reveals them.

        Servers written in Python wrap a value that is not a JSON object as `{"result": ...}`. This unwraps it, unless
        `kind` is a mapping or has a field `result`. Members that your class lacks are ignored. Nothing is coerced,
        except by a pydantic model's own rules.

        A `Decimal` gets the very number that the server wrote, and where a pydantic model would round it, this raises.
        For that, a number that a float would round is a subclass of `float` that keeps its digits when it is sent on,
        cached or recorded. `json.dumps` rounds it; `write_exactly` and `read_exactly` do not.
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
