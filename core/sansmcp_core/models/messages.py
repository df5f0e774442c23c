"""Whole requests, and the unions of messages by direction. The client needs none of them: they are for its users."""

from typing import Any, Literal

from .base import Model, model, tag, wire
from .common import EmptyResult, Result
from .completion import CompleteRequestParams
from .elicitation import ElicitRequest, ElicitResult
from .input_params import CallToolRequestParams
from .lifecycle import InitializeRequestParams
from .notifications import (
    CancelledNotification,
    InitializedNotification,
    Notification,
    ProgressNotification,
    RootsListChangedNotification,
    SetLevelRequestParams,
)
from .params import PaginatedRequestParams, RequestParams
from .prompts import GetPromptRequestParams
from .resources import ReadResourceRequestParams
from .roots import ListRootsRequest, ListRootsResult
from .sampling import CreateMessageRequest, CreateMessageResult
from .subscriptions import SubscribeRequestParams, SubscriptionsListenRequestParams, UnsubscribeRequestParams
from .tasks import CancelTaskRequestParams, GetTaskPayloadRequestParams, GetTaskRequestParams, TaskStatusNotification


@model
class Request(Model):
    """Any request, less its id. `send_request` takes one."""

    method: str
    params: Any = None


@model
class PingRequest(Request):
    """A `ping` request."""

    method: Literal["ping"] = tag(default="ping")
    params: RequestParams | None = None


@model
class InitializeRequest(Request):
    """A `initialize` request."""

    method: Literal["initialize"] = tag(default="initialize")
    params: InitializeRequestParams = wire()


@model
class DiscoverRequest(Request):
    """A `server/discover` request."""

    method: Literal["server/discover"] = tag(default="server/discover")
    params: RequestParams | None = None


@model
class ListToolsRequest(Request):
    """A `tools/list` request."""

    method: Literal["tools/list"] = tag(default="tools/list")
    params: PaginatedRequestParams | None = None


@model
class CallToolRequest(Request):
    """A `tools/call` request."""

    method: Literal["tools/call"] = tag(default="tools/call")
    params: CallToolRequestParams = wire()


@model
class ListPromptsRequest(Request):
    """A `prompts/list` request."""

    method: Literal["prompts/list"] = tag(default="prompts/list")
    params: PaginatedRequestParams | None = None


@model
class GetPromptRequest(Request):
    """A `prompts/get` request."""

    method: Literal["prompts/get"] = tag(default="prompts/get")
    params: GetPromptRequestParams = wire()


@model
class ListResourcesRequest(Request):
    """A `resources/list` request."""

    method: Literal["resources/list"] = tag(default="resources/list")
    params: PaginatedRequestParams | None = None


@model
class ListResourceTemplatesRequest(Request):
    """A `resources/templates/list` request."""

    method: Literal["resources/templates/list"] = tag(default="resources/templates/list")
    params: PaginatedRequestParams | None = None


@model
class ReadResourceRequest(Request):
    """A `resources/read` request."""

    method: Literal["resources/read"] = tag(default="resources/read")
    params: ReadResourceRequestParams = wire()


@model
class SubscribeRequest(Request):
    """A `resources/subscribe` request."""

    method: Literal["resources/subscribe"] = tag(default="resources/subscribe")
    params: SubscribeRequestParams = wire()


@model
class UnsubscribeRequest(Request):
    """A `resources/unsubscribe` request."""

    method: Literal["resources/unsubscribe"] = tag(default="resources/unsubscribe")
    params: UnsubscribeRequestParams = wire()


@model
class SubscriptionsListenRequest(Request):
    """A `subscriptions/listen` request."""

    method: Literal["subscriptions/listen"] = tag(default="subscriptions/listen")
    params: SubscriptionsListenRequestParams = wire()


@model
class CompleteRequest(Request):
    """A `completion/complete` request."""

    method: Literal["completion/complete"] = tag(default="completion/complete")
    params: CompleteRequestParams = wire()


@model
class SetLevelRequest(Request):
    """A `logging/setLevel` request."""

    method: Literal["logging/setLevel"] = tag(default="logging/setLevel")
    params: SetLevelRequestParams = wire()


@model
class GetTaskRequest(Request):
    """A `tasks/get` request."""

    method: Literal["tasks/get"] = tag(default="tasks/get")
    params: GetTaskRequestParams = wire()


@model
class GetTaskPayloadRequest(Request):
    """A `tasks/result` request."""

    method: Literal["tasks/result"] = tag(default="tasks/result")
    params: GetTaskPayloadRequestParams = wire()


@model
class CancelTaskRequest(Request):
    """A `tasks/cancel` request."""

    method: Literal["tasks/cancel"] = tag(default="tasks/cancel")
    params: CancelTaskRequestParams = wire()


@model
class ListTasksRequest(Request):
    """A `tasks/list` request."""

    method: Literal["tasks/list"] = tag(default="tasks/list")
    params: PaginatedRequestParams | None = None


ClientRequest = (
    PingRequest
    | InitializeRequest
    | DiscoverRequest
    | ListToolsRequest
    | CallToolRequest
    | ListPromptsRequest
    | GetPromptRequest
    | ListResourcesRequest
    | ListResourceTemplatesRequest
    | ReadResourceRequest
    | SubscribeRequest
    | UnsubscribeRequest
    | SubscriptionsListenRequest
    | CompleteRequest
    | SetLevelRequest
    | GetTaskRequest
    | GetTaskPayloadRequest
    | CancelTaskRequest
    | ListTasksRequest
)
ServerRequest = PingRequest | CreateMessageRequest | ElicitRequest | ListRootsRequest
ClientNotification = (
    CancelledNotification
    | InitializedNotification
    | ProgressNotification
    | RootsListChangedNotification
    | TaskStatusNotification
)
# Any notification can arrive, and one with no model of its own is a plain `Notification`.
ServerNotification = Notification
ClientResult = EmptyResult | CreateMessageResult | ElicitResult | ListRootsResult
ServerResult = Result
