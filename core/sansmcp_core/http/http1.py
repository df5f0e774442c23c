"""HTTP/1.1 exchanges on TCP channels, with a pool of keep-alive connections."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any

import h11

from sansmcp_core.machine.io import ChannelInput, Ended, Headers, HttpExchange, HttpHead, Received, Tcp, Writable, Write
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Pause
from sansmcp_core.protocol.checks import check_positive
from sansmcp_core.protocol.errors import (
    ConnectError,
    ConnectionClosedError,
    MCPError,
    ProtocolError,
    RequestTimeoutError,
    excerpt,
)
from sansmcp_core.protocol.urls import Url

from .exchanges import DRAIN_WAIT, MAX_DRAINING, Listener, Queue, Running, cannot_connect, unwanted_compression

IDLE_SECONDS = 4.0  # under the common keep-alive of five, so that we close first and never write into a closing socket
MAX_HEAD_BYTES = 128 * 1024
MAX_HEADS = 512  # checked heads of requests, kept for use again
FRAMING = (b"content-length", b"transfer-encoding")
# After a body of known length, `EndOfMessage` writes nothing. So h11 is not given it, and each exchange has a new
# `h11.Connection`, which costs much less than taking one round its cycle. These are its states if we may go on.
_ANSWERED = {h11.CLIENT: h11.SEND_BODY, h11.SERVER: h11.DONE}


def _head(method: str, target: str, length: int, *headers: tuple[str, str]) -> h11.Request:
    """The head of a request whose body has this length, checked by h11."""
    # What a server gave us, such as an event's id, goes back byte for byte.
    fields = [(name.encode(), value.encode("latin-1")) for name, value in headers]
    if any(name.lower() in FRAMING for name, _ in fields):
        raise h11.LocalProtocolError("the framing is ours to set")
    if length or method == "POST":
        fields.append((b"content-length", b"%d" % length))
    return h11.Request(method=method, target=target, headers=fields)


def new_head_cache(size: int) -> Any:
    """Checking a head is a quarter of a small call's cost, and those of one tool differ only in their few lengths."""
    return lru_cache(size)(_head)


class Http1:
    """Performs HTTP exchanges on `Tcp` channels, and keeps their connections alive for later ones.

    Timeouts are in seconds. Those for writing and reading measure silence, not the whole transfer.

    `proxy_headers(url)` is None if the driver's channel reaches the origin itself. Otherwise the channel reaches a
    proxy, which is given the full URL and those headers.
    """

    one_user = True

    def __init__(
        self,
        *,
        pool_size: int = 100,
        connect_timeout: float = 30.0,
        write_timeout: float = 30.0,
        read_timeout: float = 300.0,
        pool_timeout: float = 30.0,
        proxy_headers: Callable[[Url], Headers | None] | None = None,
    ) -> None:
        self.timeouts = {"connect": connect_timeout, "write": write_timeout, "read": read_timeout, "pool": pool_timeout}
        for name, seconds in self.timeouts.items():
            check_positive(f"{name}_timeout", seconds)
        check_positive("pool_size", pool_size)
        self.pool_size = pool_size
        self.proxy_headers = proxy_headers
        self._head = new_head_cache(MAX_HEADS)
        self._max_draining = max(pool_size, MAX_DRAINING)
        self._queue = Queue(pool_size, pool_timeout)
        self._idle: dict[tuple[str, str, int], dict[_PooledConnection, None]] = {}
        self._draining: dict[_PooledConnection, None] = {}
        self._answered: set[tuple[str, str, int]] = set()  # the origins that are known to speak HTTP

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        """Begin an exchange, at once or when the pool has room."""
        return PooledExchange(self, port, exchange, listener, self._head, port.any_question)

    def release(self) -> None:
        """Close the connections that no exchange is using."""
        self._head.cache_clear()  # the cached heads hold credentials
        for connection in [*self._draining, *(each for idle in self._idle.values() for each in idle)]:
            connection.close()

    def timed_out(self, stage: str, url: Url, hint: str = "") -> MCPError:
        """The error for a stage that took too long. It names the setting."""
        what = {
            "connect": "connecting to",
            "write": "writing to",
            "read": "reading from",
            "pool": "waiting for a connection to",
        }
        setting = f"HttpOptions.{stage}_timeout" + (" and pool_size" if stage == "pool" else "")
        kind = ConnectError if stage == "connect" else RequestTimeoutError
        error = kind(f"Timed out after {self.timeouts[stage]:g} s {what[stage]} {url} ({setting}){hint}")
        if stage in ("connect", "pool"):
            error.may_have_run = False
        return error


class PooledExchange:
    """One exchange, waiting for a connection or running on one.

    It may be for another machine than `port`'s, which has its own checked `heads` and open `questions`.
    """

    def __init__(
        self, pool: Http1, port: FullPort, exchange: HttpExchange, listener: Listener, heads: Any, questions: Pause
    ) -> None:
        self.heads = heads
        self.questions = questions
        self.pool = pool
        self.port = port
        self.exchange = exchange
        self.listener: Listener | None = listener
        self.connection: _PooledConnection | None = None
        pool._queue.enter(self)

    def begin(self) -> None:
        idle = self.pool._idle.get(self.exchange.url.origin)
        while idle:
            if idle.popitem()[0].reuse(self):
                return
        self.connection = _PooledConnection(self)

    def waited_too_long(self) -> None:
        self.end(self.pool.timed_out("pool", self.exchange.url))

    def stop(self, drain: bool = False) -> None:
        if self.listener is not None:
            self.listener = None
            self.pool._queue.leave(self)
            if self.connection is not None:
                self.connection.abandon(drain)

    def end(self, error: MCPError | None) -> None:
        if (listener := self.listener) is not None:
            self.listener = None
            self.pool._queue.leave(self)
            listener.on_end(error)


class _PooledConnection:
    """One TCP channel, which carries one exchange at a time and is idle in between."""

    def __init__(self, pooled: PooledExchange) -> None:
        pool, port, url = pooled.pool, pooled.port, pooled.exchange.url
        self._pool = pool
        self._port = port
        self._origin = url.origin
        self._proxy_headers = pool.proxy_headers(url) if pool.proxy_headers else None
        self._headers = [("host", url.authority), ("accept-encoding", "identity"), *(self._proxy_headers or ())]
        self._compression: str | None = None  # the complaint about the current response, if it is compressed
        self._h11 = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._pooled: PooledExchange | None = pooled
        self._stage = "connect"  # then write, read, drain, idle or closed
        self._reused = False
        self._heard = port.now
        self._timer = port.after(pool.timeouts["connect"], self._time_up)
        self._channel = port.open(Tcp(url.host, url.port, url.scheme == "https"), self._handle)

    @property
    def _tls_hint(self) -> str:
        """A TLS server that is spoken to in plain text often just hangs up."""
        doubtful = self._origin[0] == "http" and self._origin not in self._pool._answered
        return "; if the port speaks TLS, use https:// in the URL" if doubtful else ""

    def reuse(self, pooled: PooledExchange) -> bool:
        """Take another exchange, or else close: after a stall, the timer that ends its idle time may be overdue."""
        if self._timer.when < self._port.now:
            self.close()
            return False
        self._pooled, self._reused, pooled.connection = pooled, True, self
        self._enter("read")
        self._port.soon(self._write)
        return True

    def abandon(self, drain: bool) -> None:
        if drain and self._stage == "read" and len(self._pool._draining) < self._pool._max_draining:
            self._stage = "drain"
            self._pool._draining[self] = None
            self._timer.set(self._port.now + DRAIN_WAIT)
        else:
            self.close()

    def close(self, error: MCPError | None = None) -> None:
        pooled, self._pooled, self._stage = self._pooled, None, "closed"
        self._timer.cancel()
        self._port.drop(self._channel)
        self._pool._draining.pop(self, None)
        self._pool._idle.get(self._origin, {}).pop(self, None)
        if pooled is not None:
            pooled.end(error)

    def _enter(self, stage: str) -> None:
        assert self._pooled is not None
        self._stage = stage
        self._heard = self._port.now
        unlimited = stage == "read" and self._pooled.exchange.patient
        self._timer.set(inf if unlimited else self._heard + self._pool.timeouts[stage])

    def _time_up(self) -> None:
        if self._pooled is None or self._stage == "drain":
            self.close()
            return
        if self._stage == "read":  # time spent waiting for a person's answer does not count
            due = self._pooled.questions.since(self._heard, self._port.now) + self._pool.timeouts["read"]
            if due > self._port.now:
                self._timer.set(due)
                return
        hint = ""
        # A driver that never reports `Writable` looks like a dead host, so mention it. Leave that out for the
        # built-in clients, whose driver is known by its giving `proxy_headers`.
        if self._stage == "connect" and self._pool.proxy_headers is None:
            hint = f": the driver has not reported Writable for channel {self._channel}"
        self.close(self._pool.timed_out(self._stage, self._pooled.exchange.url, hint))

    def _write(self) -> None:
        if (pooled := self._pooled) is None or pooled.listener is None:  # stopped in the step that started it
            return
        exchange = pooled.exchange
        target = exchange.url.target if self._proxy_headers is None else exchange.url.full
        try:
            head = pooled.heads(exchange.method, target, len(exchange.body), *self._headers, *exchange.headers)
        except (h11.LocalProtocolError, UnicodeError):  # its words would quote the value, which may be a secret
            self.close(ConnectError(f"A header for {exchange.url} has a name or value that HTTP cannot carry"))
            return
        send = self._h11.send_with_data_passthrough
        data = b"".join(send(head) + send(h11.Data(exchange.body)))  # type: ignore[operator]
        self._port.emit(Write(self._channel, data))
        pooled.listener.on_sent()

    def _handle(self, input: ChannelInput) -> None:
        if self._pooled is None:  # on an idle connection, any bytes or an end mean that the server is closing it
            if type(input) is not Writable:
                self.close()
        elif type(input) is Writable:
            if self._stage == "connect":
                self._enter("read")
                self._write()
            elif self._stage != "drain":
                self._enter("read" if input.ready else "write")
        elif self._stage == "connect":
            self.close(cannot_connect(self._pooled.exchange.url, input.reason if type(input) is Ended else None))
        elif type(input) is Received:
            self._heard = self._port.now
            self._read(self._pooled, input.data)
        elif type(input) is Ended and input.unsent and self._reused:
            pooled, self._pooled = self._pooled, None
            self.close()
            if pooled.listener is not None:
                pooled.begin()
        elif type(input) is Ended and input.reason is not None:
            url = self._pooled.exchange.url
            self.close(ConnectionClosedError(f"The connection to {url} was lost: {input.reason}{self._tls_hint}"))
        else:
            self._read(self._pooled, b"")

    def _read(self, pooled: PooledExchange, data: bytes) -> None:
        connection = self._h11
        connection.receive_data(data)
        while self._pooled is pooled:
            try:
                event = connection.next_event()
            except h11.RemoteProtocolError as error:
                if data:
                    flaw = excerpt(str(error).partition(":")[0], 60)  # the rest quotes a line, perhaps a cookie's
                    what = f"sent invalid HTTP ({flaw}); check the URL's scheme and port"
                else:
                    what = f"closed the connection before its response was complete{self._tls_hint}"
                self.close(ConnectionClosedError(f"{pooled.exchange.url} {what}"))
                return
            kind = type(event)
            if kind is h11.Data:
                if self._compression:
                    advice = "turn that off, or give an httpx2 client as `http_client`"
                    self.close(ProtocolError(f"{pooled.exchange.url} {self._compression}; {advice}"))
                elif pooled.listener is not None:
                    pooled.listener.on_body(event.data)  # type: ignore[union-attr]
            elif kind is h11.Response:
                raw = event.headers.raw_items()  # type: ignore[union-attr]
                fields = [(name.lower().decode(), value.decode("latin-1")) for name, value in raw]
                head = HttpHead(event.status_code, fields, request=pooled.exchange)  # type: ignore[union-attr]
                self._compression = unwanted_compression(head)
                self._pool._answered.add(self._origin)
                if pooled.listener is not None:
                    pooled.listener.on_head(head)
            elif kind is h11.EndOfMessage:
                self._finish(pooled)
            elif kind is not h11.InformationalResponse:
                return

    def _finish(self, pooled: PooledExchange) -> None:
        connection = self._h11
        # An answer that overtook its request, or bytes after it, leave the connection in an unknown state.
        if connection.states != _ANSWERED or self._stage == "write" or connection.trailing_data != (b"", False):
            self.close()
            return
        self._h11 = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._pooled, self._stage = None, "idle"
        self._timer.set(self._port.now + IDLE_SECONDS)
        self._pool._draining.pop(self, None)
        self._pool._idle.setdefault(self._origin, {})[self] = None
        pooled.end(None)
