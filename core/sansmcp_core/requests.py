"""The verbs, written once for every driver. Each builds a `Request` to submit; none does anything yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypedDict, Unpack

from . import models
from .client import calls
from .client.features import listening, tasks, tools
from .client.features.pages import Pages
from .models import codec
from .protocol.call import USUAL, BuiltIn, CacheMode as CacheMode, ProgressCallback as ProgressCallback, Request
from .protocol.checks import check_choice, check_meta, check_object, check_text
from .protocol.config import LOG_LEVELS
from .protocol.copying import snapshot
from .protocol.errors import UsageError
from .protocol.methods import CLIENT_NOTIFICATIONS, CLIENT_REQUESTS, Method

__all__ = [
    "call_tool", "cancel_task", "complete", "get_prompt", "get_task", "iter_prompts", "iter_request",
    "iter_resource_templates", "iter_resources", "iter_tools", "list_prompts", "list_resource_templates",
    "list_resources", "list_tasks", "list_tools", "listen", "read_resource", "send_notification", "send_ping",
    "send_progress_notification", "send_request", "send_roots_list_changed", "set_logging_level", "start_task",
    "subscribe_resource", "unsubscribe_resource", "update_task", "wait_task",
]  # fmt: skip

SESSION_ONLY = ("initialize", "subscriptions/listen", "notifications/initialized", "notifications/cancelled")

if TYPE_CHECKING:

    class _Dataclass(Protocol):
        __dataclass_fields__: ClassVar[dict[str, Any]]

    class _AttrsClass(Protocol):
        __attrs_attrs__: ClassVar[Any]

    class _PydanticModel(Protocol):
        def model_dump(self) -> Any: ...


# A tool's arguments: a mapping, or one object whose fields they are.
Arguments: TypeAlias = "Mapping[str, Any] | _Dataclass | _AttrsClass | _PydanticModel"


class CallOptions(TypedDict, total=False):
    headers: Mapping[str, str] | None  # HTTP headers for this call alone
    read_timeout_seconds: float | None  # seconds of silence allowed; None is the client's, math.inf is no limit
    progress_callback: ProgressCallback | None
    meta: Mapping[str, Any] | None


class CacheOptions(CallOptions, total=False):
    cache_mode: CacheMode  # "refresh" fetches anew and caches the result; "bypass" leaves the cache alone


class _RoundOptions(TypedDict, total=False):
    answer_inputs: bool  # False raises InputRequiredError in place of asking the callbacks
    input_responses: Mapping[str, Any] | None
    request_state: str | None


class InputOptions(CallOptions, _RoundOptions, total=False):
    pass


class ReadOptions(CacheOptions, _RoundOptions, total=False):
    pass


class ToolOptions(_RoundOptions, total=False):
    headers: Mapping[str, str] | None
    meta: Mapping[str, Any] | None
    idempotent: bool  # running twice does no harm, so it may be sent again after a broken connection
    built_for: models.Tool | None  # the call is refused if the server's definition differs from this one


def _texts(name: str, values: Mapping[str, str]) -> dict[str, str]:
    return {
        check_text(f"A key of {name}", key): check_text(f"{name}[{key!r}]", value)
        for key, value in check_object(name, values).items()
    }


def _model(name: str, value: Any, kind: Any) -> Any:
    try:
        return codec.structure(value, kind)
    except codec.ShapeError as flaw:
        raise UsageError(f"{name} is invalid: {flaw}") from None


def _page(cursor: str | None) -> dict[str, Any] | None:
    return None if cursor is None else {"cursor": check_text("cursor", cursor)}


def _kept(options: Mapping[str, Any]) -> Any:
    """The options of a list, for its later pages."""
    return {name: snapshot(value) if name in ("meta", "headers") else value for name, value in options.items()}


def _tool(name: str, arguments: Arguments | None) -> dict[str, Any]:
    if type(arguments) is not dict and arguments is not None and not isinstance(arguments, Mapping):
        from .models.codec.values import to_json

        arguments = record if type(record := to_json(arguments)) is dict else arguments
    # Servers on JavaScript's SDK refuse a call with no `arguments` when the tool has a schema.
    return {
        "name": check_text("name", name),
        "arguments": {} if arguments is None else check_object("arguments", arguments),
    }


def list_tools(*, cursor: str | None = None, **options: Unpack[CacheOptions]) -> Request[models.ListToolsResult]:
    """One page of the server's tools.

    `cursor` is the last page's `next_cursor`. On any list or read, `cache_mode` is "use", "refresh" (fetch and store)
    or "bypass" (neither read the cache nor store).
    """
    return Request("tools/list", _page(cursor), tools.list_tools, **options)


def call_tool(
    name: str,
    arguments: Arguments | None = None,
    read_timeout_seconds: float | None = None,
    progress_callback: ProgressCallback | None = None,
    **options: Unpack[ToolOptions],
) -> Request[models.CallToolResult]:
    """Run a tool to its result, through any input rounds or task. A tool's own failure is a result with `is_error`.

    A tool that was never listed is looked up after its first call, for its output schema. If a gateway routes on
    `Mcp-Param-` headers, list the tools first. Past `input_required_max_rounds`, the `LimitError` has the next round as
    its `data`.

    `arguments`, `meta` and `headers` are copied when you call, before any `await`, so you may reuse the dict. Other
    verbs take those of these options that apply to them:

    - `read_timeout_seconds`: the seconds of silence allowed for this call.
    - `progress_callback(progress, total, message)` runs in the caller, in order, before the result. What is still
      queued for a slow callback is dropped at the call's deadline, or when the client closes.
    - `meta`: entries for the request's `_meta`. They cannot replace the client's revision, name or capabilities. A
      `progressToken` of yours is replaced on the wire if it is a number, or if you give `progress_callback`. Any other
      is sent as it is: keep it unique, and its progress renews no deadline.
    - `headers`: HTTP headers for this call. See `HttpOptions`.
    - `idempotent`: the call is safe to repeat, so it may be sent again after a broken connection.
    - `built_for`: the `Tool` that the arguments were made for. See `ProposedCall`.
    - `answer_inputs=False` raises `InputRequiredError` when a server of 2026-07-28 asks for input. Resume with
      `input_responses` and `request_state`. Such answers get no defaults, and are not checked against the form.
    """
    return Request(
        "tools/call", _tool(name, arguments), tools.call_tool, read_timeout_seconds, progress_callback, **options
    )


def list_resources(
    *, cursor: str | None = None, **options: Unpack[CacheOptions]
) -> Request[models.ListResourcesResult]:
    """One page of the server's resources."""
    return Request("resources/list", _page(cursor), **options)


def list_resource_templates(
    *, cursor: str | None = None, **options: Unpack[CacheOptions]
) -> Request[models.ListResourceTemplatesResult]:
    """One page of the server's resource templates."""
    return Request("resources/templates/list", _page(cursor), **options)


def read_resource(uri: str, **options: Unpack[ReadOptions]) -> Request[models.ReadResourceResult]:
    """The contents of a resource."""
    return Request("resources/read", {"uri": check_text("uri", uri)}, **options)


def subscribe_resource(uri: str, **options: Unpack[CallOptions]) -> Request[models.EmptyResult]:
    """Ask to be told when a resource changes. The updates go to `message_handler`.

    Up to revision 2025-11-25 only; `listen` works in every revision.
    """
    return Request("resources/subscribe", {"uri": check_text("uri", uri)}, listening.subscribe, **options)


def unsubscribe_resource(uri: str, **options: Unpack[CallOptions]) -> Request[models.EmptyResult]:
    """Undo `subscribe_resource`."""
    return Request("resources/unsubscribe", {"uri": check_text("uri", uri)}, listening.unsubscribe, **options)


def list_prompts(*, cursor: str | None = None, **options: Unpack[CacheOptions]) -> Request[models.ListPromptsResult]:
    """One page of the server's prompts."""
    return Request("prompts/list", _page(cursor), **options)


def get_prompt(
    name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[InputOptions]
) -> Request[models.GetPromptResult]:
    """A prompt's messages, with its arguments filled in."""
    return Request(
        "prompts/get", {"name": check_text("name", name), "arguments": _texts("arguments", arguments or {})}, **options
    )


def complete(
    ref: models.PromptReference | models.ResourceTemplateReference | Mapping[str, str],
    argument: models.CompletionArgument | Mapping[str, str],
    context_arguments: Mapping[str, str] | None = None,
    **options: Unpack[CallOptions],
) -> Request[models.CompleteResult]:
    """Suggestions for `argument`, given as {"name": ..., "value": what has been typed so far}."""
    params = {
        "ref": ref.to_wire() if isinstance(ref, models.Model) else check_object("ref", ref),
        "argument": argument.to_wire() if isinstance(argument, models.Model) else _texts("argument", argument),
    }
    if context_arguments is not None:
        params["context"] = {"arguments": _texts("context_arguments", context_arguments)}
    return Request(
        "completion/complete", _model("The completion request", params, models.CompleteRequestParams), **options
    )


def iter_tools(*, allow_partial: bool = False, **options: Unpack[CacheOptions]) -> Pages[models.Tool]:
    """Every tool, over all pages.

    Like the other `iter_` verbs, it raises past `Limits.max_pages` or on a cursor that repeats. With `allow_partial`,
    which groups and the command line use, such a list ends with a warning instead, unless `strict` is set. If the
    server rejects a cursor, or the account or the session ends, the walk starts over once and repeats no item.
    """
    return Pages(partial(list_tools, **_kept(options)), "tools", allow_partial)


def iter_resources(*, allow_partial: bool = False, **options: Unpack[CacheOptions]) -> Pages[models.Resource]:
    """Every resource, over all pages."""
    return Pages(partial(list_resources, **_kept(options)), "resources", allow_partial)


def iter_resource_templates(
    *, allow_partial: bool = False, **options: Unpack[CacheOptions]
) -> Pages[models.ResourceTemplate]:
    """Every resource template, over all pages."""
    return Pages(partial(list_resource_templates, **_kept(options)), "resource_templates", allow_partial)


def iter_prompts(*, allow_partial: bool = False, **options: Unpack[CacheOptions]) -> Pages[models.Prompt]:
    """Every prompt, over all pages."""
    return Pages(partial(list_prompts, **_kept(options)), "prompts", allow_partial)


def send_ping(**options: Unpack[CallOptions]) -> Request[models.EmptyResult]:
    """Check that the server still answers. Up to revision 2025-11-25 only."""
    return Request("ping", **options)


def set_logging_level(level: models.LoggingLevel, **options: Unpack[CallOptions]) -> Request[models.EmptyResult]:
    """Set the lowest level of log message that the server should send.

    Up to revision 2025-11-25 only; the client's `log_level` works in every revision.
    """
    check_choice("level", level, LOG_LEVELS)
    return Request("logging/setLevel", {"level": level}, calls.set_logging_level, **options)


def send_roots_list_changed() -> Request[None]:
    """Tell the server that your roots have changed.

    Up to revision 2025-11-25 only; a later server asks for the roots whenever it needs them.
    """
    return Request("notifications/roots/list_changed", None, calls.notify)


def send_progress_notification(
    progress_token: str | int, progress: float, total: float | None = None, message: str | None = None
) -> Request[None]:
    """Report your progress on a server's request, whose `meta` has the token. Up to revision 2025-11-25 only."""
    given = {"progressToken": progress_token, "progress": progress, "total": total, "message": message}
    return send_notification(
        "notifications/progress", {key: value for key, value in given.items() if value is not None}
    )


def listen(
    *,
    tools_list_changed: bool = False,
    prompts_list_changed: bool = False,
    resources_list_changed: bool = False,
    resource_subscriptions: Sequence[str] = (),
) -> Request[None]:
    """Follow the server's changes, in any revision, until the server or you end it.

    On a client, enter it for a subscription. That yields `ToolsListChanged`, `PromptsListChanged`,
    `ResourcesListChanged` and `ResourceUpdated`. After a break it is restored with back-off, and yields a `Gap`. On the
    bare core, each comes as a `Changed` event.
    """
    if isinstance(resource_subscriptions, str):
        raise UsageError("resource_subscriptions must be a list of URIs, not one string")
    wanted = {
        "toolsListChanged": bool(tools_list_changed),
        "promptsListChanged": bool(prompts_list_changed),
        "resourcesListChanged": bool(resources_list_changed),
        "resourceSubscriptions": [check_text("A URI", uri) for uri in dict.fromkeys(resource_subscriptions)],
    }
    return Request("subscriptions/listen", {key: value for key, value in wanted.items() if value}, listening.listen)


def start_task(
    name: str,
    arguments: Arguments | None = None,
    read_timeout_seconds: float | None = None,
    **options: Unpack[ToolOptions],
) -> Request[models.Task | models.CallToolResult]:
    """Call a tool and return its task's handle, or the result if the server made no task of it.

    Keep the `task_id` of a task that must outlive your process. Any client can pass it to `get_task`, `wait_task` or
    `cancel_task`.

    | | 2025-11-25 | 2026-07-28 |
    |---|---|---|
    | `call_tool` runs a task | If the tool's `taskSupport` is "required" | Whenever the server returns one |
    | `start_task` gives a `Task` | If it is "required" or "optional" | Whenever the server returns one |
    | Questions | Requests, while `tasks/result` is open | `inputRequests`, each answered once by `tasks/update` |
    | Progress | Reported | Not in the protocol |
    """
    return Request("tools/call", _tool(name, arguments), tasks.start_task, read_timeout_seconds, **options)


def get_task(task_id: str, **options: Unpack[CallOptions]) -> Request[models.Task]:
    """Fetch a task's current state."""
    return Request("tasks/get", {"taskId": check_text("task_id", task_id)}, tasks.get_task, **options)


def wait_task(
    task_id: str, *, tool: str | None = None, answer_inputs: bool = True, **options: Unpack[CallOptions]
) -> Request[models.CallToolResult]:
    """Follow a task to its result, checked if `tool` names its tool. Cancelling this wait leaves the task running.

    `call_tool` follows a task in the same way. The first poll goes at once. The pauses then double from 10 ms up to the
    server's latest interval (1 s if it names none, 50 ms at least), and start over when a question has been answered.
    Each reply renews the call's deadline, and `Timeouts.call` still holds.

    A request about the task is sent again after a temporary fault: no connection, a broken one, or HTTP 408, 429 or 5xx
    other than 501. The pauses grow from 1 s to 30 s, or last as long as Retry-After says. If such a status comes with a
    JSON-RPC error, or a poll or an answer gets error -32603, the request is tried five times. Your own calls of
    `get_task`, `update_task` and `cancel_task` get none of these extra tries.

    The call fails and the task is left running if the fault outlasts `read_timeout_seconds`, if Retry-After is longer
    than `Timeouts.call`, or if the transport fails in another way. If a poll of `call_tool` meets only silence until
    the call times out, the task is cancelled, with one `tasks/cancel`.
    """
    params = {"taskId": check_text("task_id", task_id)}
    return Request(
        "tasks/get", params, BuiltIn(partial(tasks.wait_task, tool=tool)), answer_inputs=answer_inputs, **options
    )


def update_task(task_id: str, input_responses: Mapping[str, Any], **options: Unpack[CallOptions]) -> Request[None]:
    """Answer a task's `input_requests`. From revision 2026-07-28 only."""
    params = {
        "taskId": check_text("task_id", task_id),
        "inputResponses": check_object("input_responses", input_responses),
    }
    return Request("tasks/update", params, tasks.update_task, **options)


def cancel_task(task_id: str, **options: Unpack[CallOptions]) -> Request[None]:
    """Ask the server to stop a task."""
    return Request("tasks/cancel", {"taskId": check_text("task_id", task_id)}, tasks.cancel_task, **options)


def list_tasks(*, cursor: str | None = None, **options: Unpack[CallOptions]) -> Request[models.ListTasksResult]:
    """One page of tasks. Revision 2025-11-25 only."""
    return Request("tasks/list", _page(cursor), **options)


def send_request(
    method: str | Method | models.Request,
    params: Any = None,
    *,
    idempotent: bool = False,
    **options: Unpack[CallOptions],
) -> Request[Any]:
    """Any other request. The result is a model if the method is known or given as a `Method`, and else a dict.

    As in the official SDK, a request model may stand for the method and its params, followed by the result's model.
    """
    result_type = None
    if not isinstance(method, str | Method) and isinstance(method, models.Request):
        result_type, params = params, method.params
        method = method.method
    definition = method if isinstance(method, Method) else None
    name = method.name if isinstance(method, Method) else check_text("method", method)
    known = definition or CLIENT_REQUESTS.get(name)
    params, procedure = _other_params(name, params, known), USUAL if known else calls.perform_added
    return Request(
        name, params, procedure, result_type=result_type, definition=definition, idempotent=idempotent, **options
    )


def iter_request(
    method: Method,
    params: Mapping[str, Any] | None = None,
    *,
    allow_partial: bool = False,
    **options: Unpack[CallOptions],
) -> Pages[Any]:
    """Every item of any other paged list, such as an extension's. `method.items` is the list's key in each page."""
    if not isinstance(method, Method) or method.items is None:
        raise UsageError("iter_request takes a Method that has `items`, as in Method('a/list', items='things')")
    if method.result_type not in (None, dict) and not hasattr(method.result_type, "next_cursor"):
        raise UsageError(f"The result of {method.name} is a model with no field `next_cursor`, so it has no pages")
    given, kept = {} if params is None else snapshot(check_object("params", params)), _kept(options)

    def page(cursor: str | None) -> Request[Any]:
        return send_request(method, {**given, **(_page(cursor) or {})}, **kept)

    return Pages(page, method.items, allow_partial)


def send_notification(method: str | models.Notification, params: Any = None) -> Request[None]:
    """Any other notification. As in the official SDK, its model may stand for the method and its params."""
    if isinstance(method, models.Notification):
        return send_notification(method.method, method.params)
    return Request(
        method, _other_params(check_text("method", method), params, CLIENT_NOTIFICATIONS.get(method)), calls.notify
    )


def _other_params(name: str, params: Any, known: Method | None) -> Any:
    if not name or name in SESSION_ONLY:
        raise UsageError(f"{name!r} is not a method that a caller may send")
    if isinstance(params, models.Model):
        params = params.to_wire() if known and known.params_type else params
    elif params is not None:
        params = check_object("params", params)
        check_meta(params.get("_meta", {}))
    if known is None or known.params_type is None:
        return params
    model = _model(f"The params of {name}", params or {}, known.params_type)
    return None if params is None else model
