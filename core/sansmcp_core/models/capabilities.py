"""What a server says that it can do. Every connection reads this, and few need the rest of `lifecycle`."""

from typing import TYPE_CHECKING, Any

from sansmcp_core.lazy import LazyModule
from sansmcp_core.protocol.revisions import MODERN_ERA, ONLY_2025_11, SINCE_2025_03

from .base import Model, model, wire

if TYPE_CHECKING:
    from . import tasks as task_models
else:
    task_models = LazyModule("sansmcp_core.models.tasks")


class LoggingCapability(Model):
    """The server sends logs."""


class CompletionsCapability(Model):
    """The server completes arguments."""


@model
class _Listed(Model):
    list_changed: bool | None = None


class ToolsCapability(_Listed):
    """The server has tools."""


class PromptsCapability(_Listed):
    """The server has prompts."""


@model
class ResourcesCapability(_Listed):
    """Whether a server announces changes of single resources, and of their list."""

    subscribe: bool | None = None


@model
class ServerCapabilities(Model):
    """What a server declares that it offers. None means that it did not declare it."""

    tools: ToolsCapability | None = None
    prompts: PromptsCapability | None = None
    resources: ResourcesCapability | None = None
    logging: LoggingCapability | None = None
    completions: CompletionsCapability | None = wire(default=None, span=SINCE_2025_03)
    tasks: "task_models.ServerTasksCapability | None" = wire(default=None, span=ONLY_2025_11)
    extensions: dict[str, dict[str, Any]] | None = wire(default=None, span=MODERN_ERA)
    experimental: dict[str, Any] | None = None
