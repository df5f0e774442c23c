"""What each of a server's notifications does to the session, before the application hears of it."""

from __future__ import annotations

from typing import Any

from sansmcp_core import models
from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.events import Notified
from sansmcp_core.models import codec
from sansmcp_core.protocol.config import LOG_LEVELS
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.methods import SERVER_NOTIFICATIONS

from .connection import Connection
from .runner import Runner
from .shared import Shared

# notification: the methods whose cached results it voids
VOIDED_BY = {
    "notifications/tools/list_changed": ("tools/list",),
    "notifications/prompts/list_changed": ("prompts/list",),
    "notifications/resources/list_changed": ("resources/list", "resources/templates/list"),
    "notifications/resources/updated": ("resources/read",),
}


class Notifications:
    """Reads each notification, gives it to the part that it concerns, and emits it as `Notified`."""

    def __init__(self, connection: Connection, shared: Shared) -> None:
        self._connection = connection
        self._shared = shared

    def take(self, name: str, params: Any, via: Envelope | None) -> None:
        shared, connection = self._shared, self._connection
        added = (each for extension in connection.extensions for each in extension.notifications if each.name == name)
        method = SERVER_NOTIFICATIONS.get(name) or next(added, None)
        if method is not None and connection.agreed and connection.revision not in method.span:
            connection.broke_rule("notification", f"The server sent {name}, which revision {connection.revision} lacks")
            return
        message = {"method": name} if params is None else {"method": name, "params": params}
        try:
            notification = codec.structure(message, (method and method.result_type) or models.Notification)
            if connection.config.strict and connection.agreed and method and method.params_type and params is not None:
                for flaw in codec.departures(params, method.params_type, connection.revision):
                    raise codec.ShapeError(flaw)
        except codec.ShapeError as flaw:
            connection.broke_rule("notification", f"The server's {quote(name)} is malformed: {flaw}")
            return
        except Exception as error:
            if method is None or name in SERVER_NOTIFICATIONS:
                raise
            connection.port.warn("extension", f"An extension's type for {name} cannot be read: {error}", error)
            return
        params, call = params or {}, via.call if via else None
        if name == "notifications/progress":
            run = shared.runners.with_token(notification.params.progress_token)
            notification, call = _report_progress(run, notification), run.call if run else None
        elif name == "notifications/cancelled":
            if not shared.server_requests.cancel(id := params.get("requestId")):
                shared.subscriptions.cancelled(id)
        elif name == "notifications/elicitation/complete":
            if not shared.server_requests.complete_elicitation(params["elicitationId"]):
                return  # one that is unknown, or complete already, must be ignored
        elif name == "notifications/subscriptions/acknowledged":
            shared.subscriptions.acknowledged(params, notification.params.notifications, via)
        elif name in VOIDED_BY:
            for voided in VOIDED_BY[name]:
                shared.cache.invalidate(voided, params["uri"] if voided == "resources/read" else None)
            if "tools/list" in VOIDED_BY[name]:
                shared.catalogue.forget()
            shared.subscriptions.changed(name, params, via)
        elif name == "notifications/message" and self._is_too_verbose(params["level"]):
            return
        log = notification.params if name == "notifications/message" else None
        connection.port.emit(Notified(notification, log, call))

    def _is_too_verbose(self, level: str) -> bool:
        """An older server may log without offering `logging`, and then it is never told the level."""
        wanted = self._connection.log_level
        return bool(wanted and not self._connection.modern and level in LOG_LEVELS[: LOG_LEVELS.index(wanted)])


def _report_progress(run: Runner[Any] | None, notification: Any) -> Any:
    """Report progress to its call, and return the notification with the token that the caller knows."""
    params = notification.params
    if run is None or (token := run.report_progress(params.progress, params.total, params.message)) is None:
        return notification
    return notification.model_copy(update={"params": params.model_copy(update={"progress_token": token})})
