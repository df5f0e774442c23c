"""A two-stream transport in a `World`. It runs on a loop in virtual time, and `connect` stands in for its sockets."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from selectors import SelectSelector
from typing import Any, TypeAlias

import anyio
from anyio.abc import ByteStream

from sansmcp.links.stream_types import Transport
from sansmcp.links.streams import StreamsInThread
from sansmcp.runtime.reactor import Done, Link, Report
from sansmcp.runtime.runtime import Runtime
from sansmcp_core import KILL, Ended, Input, Received, Writable

from .clock import Clock, PendingWait
from .runtimes import spawn_on_thread

StreamsMaker: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Transport]  # given `connect`


class VirtualStreams(StreamsInThread):
    """The link to one transport. `open_channel` opens a way to the world's server, given where to report."""

    def __init__(
        self,
        clock: Clock,
        make: StreamsMaker,
        open_channel: Callable[[Report], Link],
        runtime: Runtime,
        channel: int,
        report: Report,
    ) -> None:
        self._clock = clock
        super().__init__(runtime, channel, report, lambda: make(partial(_connect, open_channel)))

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        return _VirtualLoop(self._clock)

    def _spawn(self, run: Callable[[], None], ended: Done) -> None:
        # In an empty context: that of a client on trio may say that this thread's loop is trio too.
        spawn_on_thread(self._runtime, self._clock, run, ended, Context())


class _WaitingSelector(SelectSelector):
    """A loop with nothing to do waits here, and that is a wait for the world."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self.is_woken = False

    def select(self, timeout: float | None = None) -> Any:
        if timeout is None or timeout > 0:
            self._clock.block(PendingWait(lambda: self.is_woken, self._clock.now() + (timeout or inf)))
        self.is_woken = False
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Its sleeps and timeouts are on the world's clock. It does no real I/O."""

    def __init__(self, clock: Clock) -> None:
        self._world_clock, self._waiting = clock, _WaitingSelector(clock)
        super().__init__(self._waiting)

    def time(self) -> float:
        return self._world_clock.now()

    def call_soon_threadsafe(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        handle = super().call_soon_threadsafe(*arguments, **options)
        self._waiting.is_woken = True
        return handle


async def _connect(open_channel: Callable[[Report], Link]) -> _SimulatedStream:
    stream = _SimulatedStream(open_channel)
    try:
        await stream.wait_until_open()
    except BaseException:
        await stream.aclose()
        raise
    return stream


class _SimulatedStream(ByteStream):
    """The client's end of one channel, which fails as anyio's sockets do. On "messages" it carries dicts."""

    def __init__(self, open_channel: Callable[[Report], Link]) -> None:
        self._loop = asyncio.get_running_loop()
        self._unread: deque[Any] = deque()
        self._news = asyncio.Event()
        self._end: Ended | None = None
        self._is_open = self._has_room = self._is_closed = False
        self._link = open_channel(self._report)

    async def wait_until_open(self) -> None:
        await self._until(lambda: self._is_open)
        if not self._is_open:
            raise ConnectionRefusedError(self._end and self._end.reason)

    async def send(self, item: Any) -> None:
        item = bytes(item) if isinstance(item, bytearray | memoryview) else item
        await self._until(lambda: True)
        if isinstance(item, bytes) and len(item) > 1 and not (self._has_room or self._end):
            self._link.write(item[:1])  # a socket that fills up takes a part, which stays sent if this is cancelled
            item = item[1:]
        await self._until(lambda: self._has_room)
        if self._end is not None:
            raise anyio.BrokenResourceError(self._end.reason or "The server has closed the connection")
        self._link.write(item)

    async def receive(self, max_bytes: int = 65536) -> Any:
        await self._until(lambda: self._unread)
        if not self._unread:
            assert self._end is not None
            raise anyio.BrokenResourceError(self._end.reason) if self._end.reason else anyio.EndOfStream
        if type(item := self._unread.popleft()) is bytes and len(item) > max_bytes:
            self._unread.appendleft(item[max_bytes:])
            return item[:max_bytes]
        return item

    async def send_eof(self) -> None:
        self._link.write(None)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._news.set()
            self._link.close(KILL)

    async def _until(self, ready: Callable[[], object]) -> None:
        """Wait for that, or for the end."""
        await anyio.lowlevel.checkpoint()
        while not (self._is_closed or self._end or ready()):
            self._news.clear()
            await self._news.wait()
        if self._is_closed:
            raise anyio.ClosedResourceError

    def _report(self, input: Input) -> None:
        with suppress(RuntimeError):  # the transport has ended and left this open, as `World.check` will say
            self._loop.call_soon_threadsafe(self._hear, input)

    def _hear(self, input: Input) -> None:
        match input:
            case Writable(_, ready):
                self._is_open, self._has_room = True, ready
            case Received(_, data):
                self._unread.append(data)
            case Ended():
                self._end = input
        self._news.set()
