"""A built-in transport as `(read, write)` streams, for users who wrap one."""

from contextlib import suppress
from math import inf
from typing import Any

import anyio
from anyio.abc import ObjectSendStream

from sansmcp.links.stream_types import Streams
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.reactor import Callback
from sansmcp.runtime.route import Route
from sansmcp.runtime.running import RunningMachine
from sansmcp_core import Config, Connected, Lost, MCPError, Redactor, Relay, Relayed, Timeouts, Warned


class RelayedStreams(ObjectSendStream[dict[str, Any]]):
    """The writing side itself. The reading side yields what went wrong as exceptions, and ends with the connection."""

    def __init__(self, route: Route) -> None:
        self._runtime = current_reactor()
        self._relay = Relay(route.binding, Config(secrets=Redactor(route.secrets), tool_rules=route.entry.tool_rules))
        self._close_opener = route.close_opener
        self._running = RunningMachine(self._relay, self._runtime, route.opener, self._take, answerer=route.answerer)
        self._inbound, self._read = anyio.create_memory_object_stream[dict[str, Any] | Exception](inf)
        self._verdict = anyio.Event()
        self._error: MCPError | None = None
        self._connected = self._closing = False
        self._running.when_closed(self._inbound.close)

    async def open(self) -> Streams:
        self._running.command(self._relay.connect)
        try:
            await self._verdict.wait()
            if self._error is not None and not self._connected:  # a later loss is read, after what came before it
                raise self._error
        except BaseException:
            await self.leave()
            raise
        return self._read, self

    async def send(self, item: dict[str, Any]) -> None:
        await anyio.lowlevel.checkpoint()
        if self._closing or self._error is not None:
            raise anyio.ClosedResourceError if self._closing else anyio.BrokenResourceError from self._error
        self._running.command(self._relay.send, item)

    async def aclose(self) -> None:
        def close(then: Callback) -> None:
            self._closing = True
            self._running.when_closed(lambda: self._close_opener(Timeouts().shutdown, lambda: self._runtime.stop(then)))
            self._running.close()

        await self._runtime.shielded(close)

    async def leave(self) -> None:
        try:
            await self.aclose()
        finally:
            self._read.close()

    def _take(self, event: object) -> None:
        match event:
            case Relayed() | Warned():
                self._put(event)
            case Connected():
                self._connected = True
                self._verdict.set()
            case Lost(error):
                self._error = error
                self._verdict.set()
                self._put(event)
                self._inbound.close()

    def _put(self, event: Relayed | Warned | Lost) -> None:
        if (item := self._relay.for_reader(event, self._inbound.statistics().current_buffer_used)) is not None:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # nobody reads any more
                self._inbound.send_nowait(item)
