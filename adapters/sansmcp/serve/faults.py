"""`sansmcp serve --faults`: the real pipes or port, around the core's simulated channels."""

from __future__ import annotations

import os
import signal
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from sansmcp.runtime.loops.tasks import outcome_of
from sansmcp.runtime.threads import in_thread
from sansmcp_core import Ended, Received, Writable
from sansmcp_core.server.http.callers import Delivered
from sansmcp_core.server.http.settings import ServingOptions
from sansmcp_core.testing.faults import Fault, Linger
from sansmcp_core.testing.live import Applied, Counted, LiveFaults, LivePipes, LivePort, Refusing, ToClient

from .fronts import RunningFront, new_responder
from .journal import Journal
from .listening import BACKLOG

if TYPE_CHECKING:
    from .bridge import Bridge

CHUNK = 64 * 1024
BETWEEN_CHUNKS = 0.001  # seconds; with no pause, the system would join the chunks that `Split` has made
NO_LINGER = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)  # closing then resets the connection


class _Channel:
    def __init__(self) -> None:
        self.tell, self.news = anyio.create_memory_object_stream[Received | Ended](inf)
        self.may_read = anyio.Event()
        self.may_read.set()


class _Playing:
    """Runs the machine, keeps the journal, and carries each channel's bytes."""

    def __init__(self, machine: LiveFaults, bridge: Bridge, journal: Journal, say: Callable[[str], None]) -> None:
        self._machine, self._journal, self._say = machine, journal, say
        self._front = RunningFront(machine, bridge, self._on_event)
        self._channels: dict[int, _Channel] = {}
        self._numbers = count(1)
        self.refusing = False
        self.refusing_changed = anyio.Event()

    @contextmanager
    def started(self) -> Iterator[None]:
        self._front.command(self._machine.start, self._journal.earlier, self._journal.elapsed)
        try:
            yield
        finally:
            self._front.close()

    async def carry(
        self, peer: str | None, read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[object]]
    ) -> Ended:
        """Move one channel's bytes until the core ends the channel. `read` returns `b""` when the input ends."""
        number = next(self._numbers)
        channel = self._channels[number] = _Channel()

        async def take_input() -> None:
            data: bytes | None = None
            try:
                while data != b"":
                    await channel.may_read.wait()
                    if data := await read():
                        self._front.command(self._machine.receive, number, data)
            finally:
                self._front.command(self._machine.receive, number, b"")

        try:
            self._front.command(self._machine.accept, number, peer)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(take_input)
                while not isinstance(news := await channel.news.receive(), Ended):
                    with suppress(OSError):  # reading will say that the client has left
                        await write(news.data)
                    if channel.news.statistics().current_buffer_used:
                        await anyio.sleep(BETWEEN_CHUNKS)
                tasks.cancel_scope.cancel()
            assert isinstance(news, Ended)
            return news
        finally:
            del self._channels[number]
            channel.tell.close()
            channel.news.close()

    def _on_event(self, event: Any) -> None:
        match event:
            case ToClient(Writable(number, ready)) if number in self._channels:
                self._channels[number].may_read.set()
                if not ready:
                    self._channels[number].may_read = anyio.Event()
            case ToClient(Received() | Ended() as news) if news.channel in self._channels:
                self._channels[news.channel].tell.send_nowait(news)
            case Delivered(_, message):
                self._journal.note_message(message)
            case Counted():
                self._journal.note_event(event)
            case Refusing(on) if on != self.refusing:
                self.refusing = on
                self.refusing_changed.set()
                self.refusing_changed = anyio.Event()
            case Applied(fault):
                self._say(f"fault: {fault}")
                if isinstance(fault, Linger) and isinstance(self._machine, LivePipes):
                    signal.signal(signal.SIGTERM, lambda *_: None)  # not SIG_IGN, which the servers would inherit


async def play_on_stdio(
    bridge: Bridge, schedule: Sequence[Fault], journal: Journal, say: Callable[[str], None]
) -> Ended:
    """Serve until the input or a fault ends it, and return how. Standard output is not given back."""
    playing = _Playing(LivePipes(schedule), bridge, journal, say)
    with open(os.dup(1), "wb", buffering=0) as output, playing.started():
        os.dup2(2, 1)

        async def write(data: bytes) -> None:
            if not (rest := memoryview(data)):
                output.close()
            while rest:
                rest = rest[await _in_thread(bridge, partial(output.write, rest)) :]

        return await playing.carry(None, partial(_in_thread, bridge, partial(os.read, 0, CHUNK)), write)


async def _in_thread(bridge: Bridge, function: Callable[[], Any]) -> Any:
    """Not in one of anyio's threads: in older versions, one that is still blocked keeps the process from ending."""
    runtime = bridge.runtime
    value, error = await outcome_of(lambda then: in_thread(runtime, function, lambda *both: then(both)), runtime)
    if error is not None:
        raise error
    return value


async def play_on_port(
    bridge: Bridge,
    listener: socket.socket,
    options: ServingOptions,
    schedule: Sequence[Fault],
    journal: Journal,
    say: Callable[[str], None],
) -> None:
    """Serve until cancelled."""
    playing = _Playing(LivePort(schedule, new_responder(bridge, options)), bridge, journal, say)
    address, family = listener.getsockname(), listener.family
    with playing.started():
        async with anyio.create_task_group() as connections:
            while True:
                with listener:  # to refuse connections, a port must have no listener
                    async with anyio.create_task_group() as accepting:
                        accepting.start_soon(_accept, listener, playing, connections)
                        while not playing.refusing:
                            await playing.refusing_changed.wait()
                        accepting.cancel_scope.cancel()
                while playing.refusing:
                    await playing.refusing_changed.wait()
                listener = socket.create_server(address, family=family, backlog=BACKLOG)


async def _accept(listener: socket.socket, playing: _Playing, connections: TaskGroup) -> None:
    listener.setblocking(False)
    while True:
        await anyio.wait_readable(listener)
        with suppress(BlockingIOError, ConnectionError):
            connection, peer = listener.accept()
            connections.start_soon(_serve_connection, connection, peer[0], playing)


async def _serve_connection(connection: socket.socket, peer: str, playing: _Playing) -> None:
    """Serve one connection. This uses the bare socket, since anyio's streams cannot reset a connection."""

    async def read() -> bytes:
        await anyio.wait_readable(connection)
        with suppress(OSError):
            return connection.recv(CHUNK)
        return b""

    async def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await anyio.wait_writable(connection)
            rest = rest[connection.send(rest) :]

    with connection, suppress(OSError):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (await playing.carry(peer, read, write)).reason is not None:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, NO_LINGER)
