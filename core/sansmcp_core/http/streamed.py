"""Keeps a browser from sending a call again by itself, where that can be done.

Chromium repeats a POST whose reused connection closes before the answer, unless its body is a stream, which can be read
only once. But it sends such a body over HTTP/2 and later alone, and some servers want a `Content-Length`. A script
cannot tell either failure from a lost answer, so a call must not be the first to try: a harmless request is.
"""

from attrs import evolve

from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import MCPError

from .evidence import is_harmless
from .exchanges import Exchanges, Listener, Running


class StreamedCalls:
    """An `Http` that marks what must not be repeated as `streamed`, once the server has taken such a body."""

    def __init__(self, inner: Exchanges) -> None:
        self.inner = inner
        self.one_user = inner.one_user
        self.works: bool | None = None  # None until a harmless request has succeeded in one way or the other

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if self.works is None and exchange.body and is_harmless(exchange):
            return _FirstTry(self, port, exchange, listener)
        if self.works and not is_harmless(exchange):
            exchange = evolve(exchange, streamed=True)
        return self.inner.start(port, exchange, listener)

    def release(self) -> None:
        self.inner.release()


class _FirstTry:
    """A harmless request with a streamed body and, unless that succeeds, again with a plain one."""

    def __init__(self, calls: StreamedCalls, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._calls, self._port, self._exchange, self._listener = calls, port, exchange, listener
        self.on_sent, self.on_body = listener.on_sent, listener.on_body
        self._is_streamed, self._is_answered = True, False
        self._running = calls.inner.start(port, evolve(exchange, streamed=True), self)

    def stop(self, drain: bool = False) -> None:
        self._running.stop(drain)

    def on_head(self, head: HttpHead) -> None:
        if head.status < 300:
            self._calls.works = self._calls.works or self._is_streamed
        elif self._is_streamed:
            self._send_plain()
            return
        self._is_answered = True
        self._listener.on_head(head)

    def on_end(self, error: MCPError | None) -> None:
        if self._is_streamed and not self._is_answered:
            self._send_plain()
        else:
            self._listener.on_end(error)

    def _send_plain(self) -> None:
        self._running.stop(drain=True)
        self._is_streamed = False
        self._running = self._calls.inner.start(self._port, self._exchange, self)
