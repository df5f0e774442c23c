"""Which method exists in which revision, in which direction, and with what shape."""

from functools import cached_property
from typing import Any

import attrs
from attrs import frozen

from sansmcp_core import models

from .revisions import ALWAYS, LATEST_LEGACY, LEGACY_ERA, MODERN_ERA, ONLY_2025_11, Span


@frozen(slots=False)
class Method:
    """Describes one method of the protocol or of an extension: a kind of request or notification.

    `params` and `result` are each a model, a union of models, or the name of one in `models`, which is then loaded on
    first use. A notification has no result: there, `result` is the model of the whole notification.

    `safe=True` says that a request may be sent again. `span` is the revisions that have the method. `items` names the
    list in a paged result, for `iter_request`.
    """

    name: str
    span: Span = ALWAYS
    params: Any = None
    result: Any = None
    safe: bool = attrs.field(default=False, kw_only=True)  # doing it twice does no harm
    cacheable: bool = attrs.field(default=False, kw_only=True)
    takes_input: bool = attrs.field(default=False, kw_only=True)  # the answer may be `input_required`
    items: str | None = attrs.field(default=None, kw_only=True)  # the wire key of a paged list
    named_by: str | None = attrs.field(default=None, kw_only=True)  # the param that `Mcp-Name` mirrors
    capability: str | None = attrs.field(default=None, kw_only=True)  # what its receiver must declare, as a dotted path

    @cached_property
    def params_type(self) -> Any:
        """`params`, as the model itself if it was given by name."""
        return _resolve(self.params)

    @cached_property
    def result_type(self) -> Any:
        """`result`, as the model itself if it was given by name."""
        return _resolve(self.result)


def _resolve(model: Any) -> Any:
    return getattr(models, model) if isinstance(model, str) else model


def _table(*methods: Method) -> dict[str, Method]:
    return {method.name: method for method in methods}


def _listing(name: str, result: str, items: str, capability: str) -> Method:
    return Method(
        name, ALWAYS, "PaginatedRequestParams", result, safe=True, cacheable=True, items=items, capability=capability
    )


def _notification(name: str, span: Span, model: str, params: str | None = None) -> Method:
    return Method(f"notifications/{name}", span, params or f"{model}Params", model)


# fmt: off
_EITHER_WAY = (
    Method("ping", LEGACY_ERA, "RequestParams", "EmptyResult", safe=True),
    Method("tasks/get", ONLY_2025_11, "GetTaskRequestParams", "GetTaskResult", safe=True, capability="tasks"),
    Method("tasks/result", ONLY_2025_11, "GetTaskPayloadRequestParams", "GetTaskPayloadResult",
           safe=True, capability="tasks"),
    Method("tasks/list", ONLY_2025_11, "PaginatedRequestParams", "ListTasksResult",
           safe=True, items="tasks", capability="tasks.list"),
    Method("tasks/cancel", ONLY_2025_11, "CancelTaskRequestParams", "CancelTaskResult", capability="tasks.cancel"),
)

CLIENT_REQUESTS = _table(
    Method("initialize", LEGACY_ERA, "InitializeRequestParams", "InitializeResult"),
    Method("server/discover", MODERN_ERA, "RequestParams", "DiscoverResult", safe=True, cacheable=True),
    _listing("tools/list", "ListToolsResult", "tools", "tools"),
    _listing("prompts/list", "ListPromptsResult", "prompts", "prompts"),
    _listing("resources/list", "ListResourcesResult", "resources", "resources"),
    _listing("resources/templates/list", "ListResourceTemplatesResult", "resourceTemplates", "resources"),
    Method("tools/call", ALWAYS, "CallToolRequestParams", "CallToolResult",
           takes_input=True, named_by="name", capability="tools"),
    Method("prompts/get", ALWAYS, "GetPromptRequestParams", "GetPromptResult",
           safe=True, takes_input=True, named_by="name", capability="prompts"),
    Method("resources/read", ALWAYS, "ReadResourceRequestParams", "ReadResourceResult",
           safe=True, cacheable=True, takes_input=True, named_by="uri", capability="resources"),
    Method("resources/subscribe", LEGACY_ERA, "SubscribeRequestParams", "EmptyResult",
           safe=True, capability="resources.subscribe"),
    Method("resources/unsubscribe", LEGACY_ERA, "UnsubscribeRequestParams", "EmptyResult",
           safe=True, capability="resources.subscribe"),
    Method("subscriptions/listen", MODERN_ERA, "SubscriptionsListenRequestParams", "SubscriptionsListenResult",
           safe=True),
    # 2024-11-05 has this method, but not yet its capability.
    Method("completion/complete", ALWAYS, "CompleteRequestParams", "CompleteResult",
           safe=True, capability="completions"),
    Method("logging/setLevel", LEGACY_ERA, "SetLevelRequestParams", "EmptyResult", safe=True, capability="logging"),
    *_EITHER_WAY,
)

# The tasks extension of the modern era.
TASK_REQUESTS = _table(
    Method("tasks/get", result="Task", safe=True, named_by="taskId"),
    Method("tasks/update", result="EmptyResult", safe=True, named_by="taskId"),
    Method("tasks/cancel", result="EmptyResult", safe=True, named_by="taskId"),
)

_QUESTIONS = (
    Method("sampling/createMessage", LEGACY_ERA, "CreateMessageRequestParams", "CreateMessageResult",
           capability="sampling"),
    Method("elicitation/create", Span("2025-06-18", LATEST_LEGACY), "ElicitRequestParams", "ElicitResult",
           capability="elicitation"),
    Method("roots/list", LEGACY_ERA, "RequestParams", "ListRootsResult", safe=True, capability="roots"),
)
# fmt: on

SERVER_REQUESTS = _table(*_QUESTIONS, *_EITHER_WAY)

# The modern era asks the same questions inside an `input_required` result.
INPUT_REQUESTS = _table(*(attrs.evolve(question, span=MODERN_ERA) for question in _QUESTIONS))

CLIENT_NOTIFICATIONS = _table(
    _notification("initialized", LEGACY_ERA, "InitializedNotification", "NotificationParams"),
    _notification("cancelled", ALWAYS, "CancelledNotification"),
    _notification("progress", LEGACY_ERA, "ProgressNotification"),
    _notification("roots/list_changed", LEGACY_ERA, "RootsListChangedNotification", "NotificationParams"),
    _notification("tasks/status", ONLY_2025_11, "TaskStatusNotification"),
)

SERVER_NOTIFICATIONS = _table(
    _notification("cancelled", ALWAYS, "CancelledNotification"),
    _notification("progress", ALWAYS, "ProgressNotification"),
    _notification("message", ALWAYS, "LoggingMessageNotification"),
    _notification("tools/list_changed", ALWAYS, "ToolListChangedNotification", "NotificationParams"),
    _notification("prompts/list_changed", ALWAYS, "PromptListChangedNotification", "NotificationParams"),
    _notification("resources/list_changed", ALWAYS, "ResourceListChangedNotification", "NotificationParams"),
    _notification("resources/updated", ALWAYS, "ResourceUpdatedNotification"),
    _notification("subscriptions/acknowledged", MODERN_ERA, "SubscriptionsAcknowledgedNotification"),
    _notification("elicitation/complete", ONLY_2025_11, "ElicitCompleteNotification"),
    _notification("tasks/status", ONLY_2025_11, "TaskStatusNotification"),
)
