"""Keeps a browser from sending a call again by itself, where that can be done.

Chromium repeats a POST whose reused connection closes before the answer, unless its body is a stream, which can be read
only once. But it sends such a body over HTTP/2 and later alone, and some servers want a `Content-Length`. A script
cannot tell either failure from a lost answer, so a call must not be the first to try: a harmless request is.
That is usually the negotiation. A pinned mode has none, so there a listing goes ahead of the call.
"""

import json

from attrs import evolve

from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import MCPError
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, CLIENT_INFO_KEY, PROTOCOL_VERSION_KEY

from .evidence import is_harmless
from .exchanges import Exchanges, Listener, Running


class StreamedCalls:
    """An `Http` that marks what must not be repeated as `streamed`, once the server has taken such a body."""

    def __init__(self, inner: Exchanges) -> None:
        self.inner = inner
        self.one_user = inner.one_user
        self.works: bool | None = None  # None until a harmless request has succeeded in one way or the other

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if self.works is None and exchange.body:
            return (_FirstTry if is_harmless(exchange) else _AfterAListing)(self, port, exchange, listener)
        return self.start_as_known(port, exchange, listener)

    def start_as_known(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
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
        self._is_streamed, self._is_answered, self._was_lost = True, False, False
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
        if not self._is_streamed or self._is_answered:
            self._listener.on_end(error)
        elif self._was_lost:
            self._send_plain()
        else:  # the browser may have reused a dead connection, which says nothing about streams
            self._was_lost = True
            self._running = self._calls.inner.start(self._port, evolve(self._exchange, streamed=True), self)

    def _send_plain(self) -> None:
        self._running.stop(drain=True)
        self._is_streamed = False
        self._running = self._calls.inner.start(self._port, self._exchange, self)


class _AfterAListing:
    """A call that waits while a listing is sent first. The call is sent however the listing ends."""

    def __init__(self, calls: StreamedCalls, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._calls, self._port, self._exchange, self._listener = calls, port, exchange, listener
        self._running: Running = _FirstTry(calls, port, _listing_like(exchange), self)

    def stop(self, drain: bool = False) -> None:
        self._running.stop(drain)

    def on_sent(self) -> None:
        """Not passed on: the listing has been sent, but the call has not."""

    def on_head(self, head: HttpHead) -> None:
        self.on_end(None)

    def on_body(self, data: bytes) -> None:
        """The head has shown all that is wanted."""

    def on_end(self, error: MCPError | None) -> None:
        self._running.stop(drain=True)
        self._running = self._calls.start_as_known(self._port, self._exchange, self._listener)


def _listing_like(call: HttpExchange) -> HttpExchange:
    """A `tools/list` with the call's credentials and revision."""
    message = json.loads(call.body)
    meta = message.get("params", {}).get("_meta", {})
    required = {
        key: meta[key] for key in (PROTOCOL_VERSION_KEY, CLIENT_INFO_KEY, CLIENT_CAPABILITIES_KEY) if key in meta
    }
    listing = message | {"id": f"before-{message['id']}", "method": "tools/list", "params": {"_meta": required}}
    headers = [
        (name, "tools/list" if name == "mcp-method" else value)
        for name, value in call.headers
        if name != "mcp-name" and not name.startswith("mcp-param-")
    ]
    return evolve(call, headers=headers, body=dump(listing))
