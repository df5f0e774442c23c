"""Listing and getting prompts."""

from typing import Any

from sansmcp_core.protocol.revisions import SINCE_2025_06, SINCE_2025_11

from .base import Model, model, wire
from .common import Icon, Result, Role
from .content import ContentBlock
from .input_params import InputResponseRequestParams
from .listings import CacheableResult, PaginatedResult


@model
class PromptArgument(Model):
    """A value that a prompt takes. It is always text."""

    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    required: bool | None = None


@model
class Prompt(Model):
    """A template of messages, which `get_prompt` fills in."""

    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    arguments: list[PromptArgument] | None = None
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)


@model
class PromptMessage(Model):
    """One message of a prompt."""

    role: Role
    content: ContentBlock


@model
class ListPromptsResult(PaginatedResult, CacheableResult):
    """The result of `prompts/list`."""

    prompts: list[Prompt]


@model
class GetPromptRequestParams(InputResponseRequestParams):
    """The params of `prompts/get`."""

    name: str
    arguments: dict[str, str] | None = None


@model
class GetPromptResult(Result):
    """The result of `prompts/get`."""

    description: str | None = None
    messages: list[PromptMessage]
