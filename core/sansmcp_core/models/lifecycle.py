"""How the two sides meet, and what a client says that it can do."""

from typing import TYPE_CHECKING, Any

from sansmcp_core.lazy import LazyModule
from sansmcp_core.protocol.revisions import LEGACY_ERA, MODERN_ERA, ONLY_2025_11, SINCE_2025_06, SINCE_2025_11

from .base import Model, model, wire
from .capabilities import ServerCapabilities
from .common import Implementation, Result
from .listings import CacheableResult
from .params import RequestParams

if TYPE_CHECKING:
    from . import tasks as task_models
else:
    task_models = LazyModule("sansmcp_core.models.tasks")


class SamplingContextCapability(Model):
    """The client honours `include_context`."""


class SamplingToolsCapability(Model):
    """The client lets the sampled model use tools."""


class FormElicitationCapability(Model):
    """The client shows forms."""


class UrlElicitationCapability(Model):
    """The client sends its user to URLs."""


@model
class SamplingCapability(Model):
    """Whether a client's sampling can use tools, and include context."""

    context: SamplingContextCapability | None = wire(default=None, span=SINCE_2025_11)
    tools: SamplingToolsCapability | None = wire(default=None, span=SINCE_2025_11)


@model
class ElicitationCapability(Model):
    """Which ways of asking the user a client supports: forms, URLs or both."""

    form: FormElicitationCapability | None = wire(default=None, span=SINCE_2025_11)
    url: UrlElicitationCapability | None = wire(default=None, span=SINCE_2025_11)


@model
class RootsCapability(Model):
    """Whether a client announces changes of its roots."""

    list_changed: bool | None = wire(default=None, span=LEGACY_ERA)


@model
class ClientCapabilities(Model):
    """What a client can do for a server. None means that it cannot."""

    sampling: SamplingCapability | None = None
    elicitation: ElicitationCapability | None = wire(default=None, span=SINCE_2025_06)
    roots: RootsCapability | None = None
    tasks: "task_models.ClientTasksCapability | None" = wire(default=None, span=ONLY_2025_11)
    extensions: dict[str, dict[str, Any]] | None = wire(default=None, span=MODERN_ERA)
    experimental: dict[str, Any] | None = None


@model
class InitializeRequestParams(RequestParams):
    """The params of `initialize`."""

    protocol_version: str
    capabilities: ClientCapabilities
    client_info: Implementation


@model
class InitializeResult(Result):
    """The result of `initialize`."""

    protocol_version: str
    capabilities: ServerCapabilities
    server_info: Implementation
    instructions: str | None = None


@model
class DiscoverResult(CacheableResult):
    """The result of `server/discover`."""

    supported_versions: list[str]
    capabilities: ServerCapabilities
    instructions: str | None = None
