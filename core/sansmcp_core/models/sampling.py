"""A server's request that the client's language model write a message."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from sansmcp_core.lazy import LazyModule
from sansmcp_core.protocol.revisions import ONLY_2025_11, SINCE_2025_11

from .answers import Answer
from .base import Model, model, tag, wire
from .common import Role
from .content import AudioContent, ContentBlock, ImageContent, TextContent, UnknownContent
from .params import RequestParams
from .tool_results import structured_content_fits
from .tools import Tool

if TYPE_CHECKING:
    from . import tasks as task_models
else:
    task_models = LazyModule("sansmcp_core.models.tasks")

IncludeContext = Literal["none", "thisServer", "allServers"]
StopReason = str  # such as "endTurn", "stopSequence", "maxTokens" or "toolUse"


@model
class ToolUseContent(Model):
    """A model's wish to call a tool."""

    _span = SINCE_2025_11

    type: Literal["tool_use"] = tag(default="tool_use")
    id: str
    name: str
    input: dict[str, Any]
    meta: dict[str, Any] | None = wire(default=None, key="_meta")


@model
class ToolResultContent(Model):
    """What a tool gave, in answer to the `ToolUseContent` with that id."""

    _span = SINCE_2025_11

    type: Literal["tool_result"] = tag(default="tool_result")
    tool_use_id: str
    content: list[ContentBlock] = wire(factory=list, required=SINCE_2025_11)
    structured_content: Any = wire(default=None, fits=structured_content_fits, vital=lambda raw: not raw.get("content"))
    is_error: bool | None = None
    meta: dict[str, Any] | None = wire(default=None, key="_meta")


SamplingContent = TextContent | ImageContent | AudioContent
SamplingMessageContentBlock = SamplingContent | ToolUseContent | ToolResultContent | UnknownContent
_Content = SamplingMessageContentBlock | Annotated[list[SamplingMessageContentBlock], SINCE_2025_11]


def _as_list(content: _Content) -> list[SamplingMessageContentBlock]:
    return content if isinstance(content, list) else [content]


@model
class SamplingMessage(Model):
    """One message of the conversation that a model is asked to continue."""

    role: Role
    content: _Content
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_11)

    @property
    def content_as_list(self) -> list[SamplingMessageContentBlock]:
        """The content's blocks, whether there is one or many."""
        return _as_list(self.content)


@model
class ModelHint(Model):
    """A part of the name of a model that the server would like."""

    name: str | None = None


@model
class ModelPreferences(Model):
    """What the server cares about in a model. Each priority is from 0 to 1."""

    hints: list[ModelHint] | None = None
    cost_priority: float | None = None
    speed_priority: float | None = None
    intelligence_priority: float | None = None


@model
class ToolChoice(Model):
    """Whether the model may, must or must not use a tool."""

    mode: Literal["auto", "required", "none"] | None = None


@model
class CreateMessageRequestParams(RequestParams):
    """The params of `sampling/createMessage`."""

    messages: list[SamplingMessage]
    max_tokens: int
    model_preferences: ModelPreferences | None = None
    system_prompt: str | None = None
    include_context: IncludeContext | None = None
    temperature: float | None = None
    stop_sequences: list[str] | None = None
    metadata: dict[str, Any] | None = None
    tools: list[Tool] | None = wire(default=None, span=SINCE_2025_11, vital=True)
    tool_choice: ToolChoice | None = wire(default=None, span=SINCE_2025_11, vital=True)
    task: "task_models.TaskMetadata | None" = wire(default=None, span=ONLY_2025_11, vital=True)


@model
class CreateMessageRequest(Model):
    """A `sampling/createMessage` request."""

    method: Literal["sampling/createMessage"] = tag(default="sampling/createMessage")
    params: CreateMessageRequestParams


@model
class CreateMessageResult(Answer):
    """The result of `sampling/createMessage`."""

    role: Role
    content: _Content
    model: str
    stop_reason: StopReason | None = None

    @property
    def content_as_list(self) -> list[SamplingMessageContentBlock]:
        """The content's blocks, whether there is one or many."""
        return _as_list(self.content)


# One model serves with and without tools; the revision decides what may be sent.
CreateMessageResultWithTools = CreateMessageResult
