"""Completing an argument of a prompt or a resource template."""

from typing import Literal

from sansmcp_core.protocol.revisions import SINCE_2025_06

from .base import Model, model, tag, wire
from .common import Result
from .params import RequestParams


@model
class PromptReference(Model):
    """Names the prompt whose argument is to be completed."""

    type: Literal["ref/prompt"] = tag(default="ref/prompt")
    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)


@model
class ResourceTemplateReference(Model):
    """Names the resource template whose variable is to be completed."""

    type: Literal["ref/resource"] = tag(default="ref/resource")
    uri: str


@model
class CompletionArgument(Model):
    """The argument to complete, and what has been typed of it so far."""

    name: str
    value: str


@model
class CompletionContext(Model):
    """The arguments that have been filled in already."""

    arguments: dict[str, str] | None = None


@model
class CompleteRequestParams(RequestParams):
    """The params of `completion/complete`."""

    ref: PromptReference | ResourceTemplateReference
    argument: CompletionArgument
    context: CompletionContext | None = wire(default=None, span=SINCE_2025_06)


@model
class Completion(Model):
    """Suggested values. `total` and `has_more` tell of those that were left out."""

    values: list[str]
    total: int | None = None
    has_more: bool | None = None


@model
class CompleteResult(Result):
    """The result of `completion/complete`."""

    completion: Completion
