"""Finds out that an idle server of the handshake era has gone (spec: Utilities, Ping)."""

from __future__ import annotations

from sansmcp_core.client.connection import Connection
from sansmcp_core.client.runners import Runners
from sansmcp_core.protocol.errors import ConnectionClosedError, RequestTimeoutError, ServerError

PING_TIMEOUT = 30.0


class Pinger:
    """Pings at `Timeouts.ping_interval`, and only while idle: a busy server may be unable to answer, yet be well."""

    def __init__(self, connection: Connection, runners: Runners) -> None:
        self._connection = connection
        self._runners = runners
        self._timer = connection.port.timer(self._ping)

    def start(self) -> None:
        port = self._connection.port
        self._timer.set(port.now + port.config.timeouts.ping_interval)

    def stop(self) -> None:
        self._timer.cancel()

    def _ping(self) -> None:
        connection = self._connection
        self.start()
        if connection.ready and not connection.router.pending:
            ping = self._runners.spawn(
                lambda run: run.send_once(run.envelope(connection.method("ping"), None)), "ping", PING_TIMEOUT
            )
            ping.when_done(lambda: self._judge(ping.call.error))

    def _judge(self, error: BaseException | None) -> None:
        connection = self._connection
        if isinstance(error, RequestTimeoutError) and not connection.router.pending:
            connection.lost(ConnectionClosedError(f"The server did not answer a ping in {PING_TIMEOUT:g} s"))
        elif error is not None and connection.ready and not isinstance(error, ServerError):
            connection.port.warn("ping", f"A ping failed: {error}")
