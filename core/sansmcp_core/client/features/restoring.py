"""Tells a new session of the handshake era what the last one knew: the log level and the subscriptions."""

from __future__ import annotations

from collections.abc import Callable

from sansmcp_core.client.connection import Connection
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.runners import Runners
from sansmcp_core.machine.timers import Timer, back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import CallCancelledError, MCPError, TransportError
from sansmcp_core.protocol.jsonrpc import Json

from .subscriptions import Subscriptions

MAX_ATTEMPTS = 6
LOG_LEVEL = None  # the key for the log level, among the URIs that are to be restored


class Restorer:
    """Calls wait for its first attempt only. `on_late` is told when a later one has restored something."""

    def __init__(
        self, connection: Connection, runners: Runners, subscriptions: Subscriptions, on_late: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._runners = runners
        self._subscriptions = subscriptions
        self._on_late = on_late
        self._to_restore: dict[str | None, None] = {}  # in order
        self._attempt: Runner[None] | None = None
        self._retry: Timer | None = None

    def start(self) -> None:
        """Restore what there is to restore, and then release the connection to the calls."""
        connection = self._connection
        self._to_restore = {}
        if not connection.modern:
            if connection.log_level and connection.offers("logging"):
                self._to_restore[LOG_LEVEL] = None
            self._to_restore |= dict.fromkeys(self._subscriptions.uris)
        if self._to_restore:
            self._try(1)
        else:
            connection.release()

    def stop(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
        attempt, self._attempt = self._attempt, None
        if attempt is not None:
            attempt.abort(CallCancelledError("The connection was lost"), None)

    def _try(self, number: int) -> None:
        connection, port, before = self._connection, self._connection.port, len(self._to_restore)

        def ended() -> None:
            if self._attempt is not attempt:
                return
            self._attempt = None
            if attempt.call.error is not None:
                port.warn("restore", f"The log level and subscriptions were not all set: {attempt.call.error}")
            if self._to_restore and number < MAX_ATTEMPTS:
                self._retry = port.after(back_off(number, first=1.0), lambda: self._try(number + 1))
            elif self._to_restore:
                self._subscriptions.give_up(self._to_restore)
            if not connection.ready:
                connection.release()
            elif len(self._to_restore) < before:
                self._on_late("a subscription was restored late")

        attempt = self._attempt = self._runners.spawn(self._restore_each, "Restoring the session")
        attempt.when_done(ended)

    def _restore_each(self, run: Runner[None]) -> Steps[None]:
        for uri in list(self._to_restore):
            # Move it to the back, so that one which hangs does not hold up the rest next time.
            self._to_restore[uri] = self._to_restore.pop(uri)
            name = "resources/subscribe"
            params: Json = {"uri": uri}
            if uri is LOG_LEVEL:
                name, params = "logging/setLevel", {"level": self._connection.log_level}
            try:
                if uri is LOG_LEVEL or uri in self._subscriptions.uris:
                    yield from run.send_once(run.envelope(self._connection.method(name), params))
            except MCPError as error:
                run.port.warn("restore", f"{name} failed after the handshake: {error}")
                if isinstance(error, TransportError):
                    continue
            del self._to_restore[uri]
