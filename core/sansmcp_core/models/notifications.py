"""Messages that get no answer: progress, logs, cancellation and news of changes."""

from typing import Any, Literal

from sansmcp_core.protocol.revisions import ALWAYS, REVISIONS, SINCE_2025_03

from .base import Model, model, tag, wire
from .common import ProgressToken, RequestId
from .params import RequestParams

LoggingLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]


@model
class Notification(Model):
    """Any notification. Where its method has no model of its own, `params` is a plain dict."""

    method: str
    params: Any = None


@model
class NotificationParams(Model):
    """What the params of every notification may have."""

    meta: dict[str, Any] | None = wire(default=None, key="_meta")


@model
class CancelledNotificationParams(NotificationParams):
    """The params of `CancelledNotification`."""

    request_id: RequestId | None = wire(default=None, required=set(REVISIONS) - {"2025-11-25"})
    reason: str | None = None


@model
class CancelledNotification(Notification):
    """Its sender no longer wants the answer to a request."""

    method: Literal["notifications/cancelled"] = tag(default="notifications/cancelled")
    params: CancelledNotificationParams = wire()


@model
class ProgressNotificationParams(NotificationParams):
    """The params of `ProgressNotification`."""

    progress_token: ProgressToken
    progress: float
    total: float | None = None
    message: str | None = wire(default=None, span=SINCE_2025_03)


@model
class ProgressNotification(Notification):
    """How far a request has got."""

    method: Literal["notifications/progress"] = tag(default="notifications/progress")
    params: ProgressNotificationParams = wire()


@model
class SetLevelRequestParams(RequestParams):
    """The params of `logging/setLevel`."""

    level: LoggingLevel = wire(closed=True)


@model
class LoggingMessageNotificationParams(NotificationParams):
    """The params of `LoggingMessageNotification`."""

    level: LoggingLevel
    logger: str | None = None
    data: Any = wire(default=None, required=ALWAYS, nullable=True)  # JavaScript drops an `undefined` one


@model
class LoggingMessageNotification(Notification):
    """A line of the server's log."""

    method: Literal["notifications/message"] = tag(default="notifications/message")
    params: LoggingMessageNotificationParams = wire()


@model
class ResourceUpdatedNotificationParams(NotificationParams):
    """The params of `ResourceUpdatedNotification`."""

    uri: str


@model
class ResourceUpdatedNotification(Notification):
    """A subscribed resource has changed."""

    method: Literal["notifications/resources/updated"] = tag(default="notifications/resources/updated")
    params: ResourceUpdatedNotificationParams = wire()


@model
class ElicitCompleteNotificationParams(NotificationParams):
    """The params of `ElicitCompleteNotification`."""

    elicitation_id: str


@model
class ElicitCompleteNotification(Notification):
    """The user has finished the step of a URL elicitation."""

    method: Literal["notifications/elicitation/complete"] = tag(default="notifications/elicitation/complete")
    params: ElicitCompleteNotificationParams = wire()


@model
class InitializedNotification(Notification):
    """The client has taken the result of `initialize`."""

    method: Literal["notifications/initialized"] = tag(default="notifications/initialized")
    params: NotificationParams | None = None


@model
class ToolListChangedNotification(Notification):
    """The server's tools have changed."""

    method: Literal["notifications/tools/list_changed"] = tag(default="notifications/tools/list_changed")
    params: NotificationParams | None = None


@model
class PromptListChangedNotification(Notification):
    """The server's prompts have changed."""

    method: Literal["notifications/prompts/list_changed"] = tag(default="notifications/prompts/list_changed")
    params: NotificationParams | None = None


@model
class ResourceListChangedNotification(Notification):
    """The server's list of resources has changed."""

    method: Literal["notifications/resources/list_changed"] = tag(default="notifications/resources/list_changed")
    params: NotificationParams | None = None


@model
class RootsListChangedNotification(Notification):
    """The client's roots have changed."""

    method: Literal["notifications/roots/list_changed"] = tag(default="notifications/roots/list_changed")
    params: NotificationParams | None = None
