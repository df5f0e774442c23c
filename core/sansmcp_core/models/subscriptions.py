"""Asking to be told of changes, in either era."""

from typing import Any, Literal

from sansmcp_core.protocol.revisions import MODERN_ERA

from .base import Model, model, tag, wire
from .common import Result
from .notifications import Notification, NotificationParams
from .params import RequestParams


@model
class SubscribeRequestParams(RequestParams):
    """The params of `resources/subscribe`."""

    uri: str


@model
class UnsubscribeRequestParams(RequestParams):
    """The params of `resources/unsubscribe`."""

    uri: str


@model
class SubscriptionFilter(Model):
    """Which changes a subscription is for."""

    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: list[str] | None = None


@model
class SubscriptionsListenRequestParams(RequestParams):
    """The params of `subscriptions/listen`."""

    notifications: SubscriptionFilter


@model
class SubscriptionsListenResult(Result):
    """The server's orderly end to a subscription, which `meta` names."""

    meta: dict[str, Any] | None = wire(default=None, key="_meta", required=MODERN_ERA)


@model
class SubscriptionsAcknowledgedNotificationParams(NotificationParams):
    """The params of `SubscriptionsAcknowledgedNotification`."""

    notifications: SubscriptionFilter


@model
class SubscriptionsAcknowledgedNotification(Notification):
    """A subscription stands, for the part of its filter that is named here."""

    method: Literal["notifications/subscriptions/acknowledged"] = tag(
        default="notifications/subscriptions/acknowledged"
    )
    params: SubscriptionsAcknowledgedNotificationParams = wire()
