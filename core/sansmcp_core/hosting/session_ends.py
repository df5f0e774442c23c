"""The requests that end users' sessions, which a `UserPool` sends so many at a time.

A lone session sends its DELETE at once, and gives up on it after `Timeouts.shutdown`. Thousands that close together
would need a connection each, or else give up while they wait for one. So the pool takes these requests over, and
carries on after their sessions have left. They have a queue of their own, so that no call waits behind them.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from attrs import evolve

from sansmcp_core.http.exchanges import Listener, Queue, Running
from sansmcp_core.http.http1 import Http1, PooledExchange
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import MCPError, RequestTimeoutError


class SessionEnds:
    """It goes on for as long as the server answers: once none is answered for `Timeouts.shutdown`, all are dropped."""

    def __init__(self, http: Http1, port: FullPort, on_idle: Callable[[], None]) -> None:
        self.http, self.port = http, port
        self.queue = Queue(http.pool_size, inf)
        self.unfinished: dict[_SessionEnd, None] = {}
        self._on_idle = on_idle
        self._silence = port.timer(self.drop_all)

    def start(self, exchange: HttpExchange, listener: Listener, heads: Any) -> Running:
        if not self.unfinished:
            self.note_answer()
        self.unfinished[end := _SessionEnd(self, exchange, listener, heads)] = None
        self.queue.enter(end)
        return end

    def note_answer(self) -> None:
        self._silence.set(self.port.now + self.port.config.timeouts.shutdown)

    def drop_all(self) -> None:
        for end in list(self.unfinished):
            end.waited_too_long()

    def remove(self, end: _SessionEnd) -> None:
        del self.unfinished[end]
        self.queue.leave(end)
        if not self.unfinished:
            self._silence.cancel()
            self.port.soon(self._on_idle)


class _SessionEnd:
    """One DELETE. Its session hears how it goes, for as long as that listens."""

    def __init__(self, ends: SessionEnds, exchange: HttpExchange, listener: Listener, heads: Any) -> None:
        self.port = ends.port
        self.exchange = evolve(exchange, urgent=False)  # as our queue sees it. That of the calls lets it pass
        self._ends, self._heads = ends, heads
        self._listener: Listener | None = listener
        self._running: Running | None = None
        self._timer = self.port.timer(self.waited_too_long)

    def begin(self) -> None:
        port, exchange = self.port, evolve(self.exchange, urgent=True)
        self._timer.set(port.now + port.config.timeouts.shutdown)
        self._running = PooledExchange(self._ends.http, port, exchange, self, self._heads, port.any_question)

    def waited_too_long(self) -> None:
        if self._running is not None:
            self._running.stop()
        self.on_end(RequestTimeoutError(f"{self.exchange.url} did not end the session in time (Timeouts.shutdown)"))

    def stop(self, drain: bool = False) -> None:
        self._listener = None

    def on_sent(self) -> None:
        if self._listener is not None:
            self._listener.on_sent()

    def on_head(self, head: HttpHead) -> None:
        self._ends.note_answer()
        if self._listener is not None:
            self._listener.on_head(head)

    def on_body(self, data: bytes) -> None:
        if self._listener is not None:
            self._listener.on_body(data)

    def on_end(self, error: MCPError | None) -> None:
        self._timer.cancel()
        self._ends.remove(self)
        if self._listener is not None:
            self._listener.on_end(error)
