"""The params of a request that may be sent again with the input that the server required, such as a tool call."""

from typing import TYPE_CHECKING, Any

from sansmcp_core.lazy import LazyModule
from sansmcp_core.protocol.revisions import MODERN_ERA, ONLY_2025_11

from .base import model, wire
from .params import RequestParams

if TYPE_CHECKING:
    from . import inputs as input_models, tasks as task_models
else:
    input_models = LazyModule("sansmcp_core.models.inputs")
    task_models = LazyModule("sansmcp_core.models.tasks")


@model
class InputResponseRequestParams(RequestParams):
    """The params of a request that may be sent again with the answers to an `InputRequiredResult`."""

    input_responses: "dict[str, input_models.InputResponse] | None" = wire(default=None, span=MODERN_ERA, vital=True)
    request_state: str | None = wire(default=None, span=MODERN_ERA, vital=True)


@model
class CallToolRequestParams(InputResponseRequestParams):
    """The params of `tools/call`."""

    name: str
    arguments: dict[str, Any] | None = None
    task: "task_models.TaskMetadata | None" = wire(default=None, span=ONLY_2025_11, vital=True)
