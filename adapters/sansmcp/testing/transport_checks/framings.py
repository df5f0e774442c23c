"""The two ends of a `Framing`, joined in memory, so that the transport contract can be checked with no server."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager
from itertools import chain, repeat
from math import inf
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from sansmcp.links.stream_types import Streams
from sansmcp.testing.checklist import stuck, waiting_for
from sansmcp_core import Framing, MCPError
from sansmcp_core.machine.io import Message

from .subject import Chunking, Serve

FIRST_READS = (1, 1, 2, 3, 5, 64, 1000)  # bytes: both parts of a header, and many messages at once
LATER_READS = 65536
# Nothing here waits for the clock or the system. So if nothing moves in this many turns of the loop, nothing will.
STILL_TURNS = 50
LOOK_EVERY = 0.02  # seconds


def _in_uneven_reads(data: bytes) -> Iterator[bytes]:
    start, sizes = 0, chain(FIRST_READS, repeat(LATER_READS))
    while start < len(data):
        yield data[start : (start := start + next(sizes))]


class _End:
    """One end, as both streams. It calls `moved` whenever bytes or a message do."""

    def __init__(
        self,
        framing: Framing,
        source: MemoryObjectReceiveStream[bytes],
        sink: MemoryObjectSendStream[bytes],
        moved: Callable[[], None],
        split: Chunking | None = None,
    ) -> None:
        self._framing, self._source, self._sink, self._moved = framing, source, sink, moved
        self._split = split or _in_uneven_reads
        self._unfinished = bytearray()
        self._decoded, self._messages = anyio.create_memory_object_stream[bytes](inf)
        self._ready = anyio.Event()
        self._last_word: MCPError | None = None

    async def send(self, message: Message) -> None:
        await self.send_raw(json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode())

    async def send_raw(self, data: bytes) -> None:
        if not self._ready.is_set():
            with waiting_for(f"{type(self._framing).__name__} to be ready"):
                await self._ready.wait()
        self._write(self._framing.encode(data))

    def __aiter__(self) -> "_End":
        return self

    async def __anext__(self) -> Any:
        if (data := await anext(self._messages, None)) is None:
            raise self._last_word or StopAsyncIteration
        self._moved()
        try:
            return json.loads(data)
        except ValueError as error:
            return ValueError(f"{type(self._framing).__name__}.decode gave {data!r:.100}: {error}")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Streams]:
        with self._sink, self._decoded, self._messages:
            async with anyio.create_task_group() as group:
                self._write_its_own()
                group.start_soon(self._read)
                yield self, self
                group.cancel_scope.cancel()
            self._framing.close()
            self._write_its_own()

    async def _read(self) -> None:
        try:
            async for data in self._source:
                waiting = range(self._source.statistics().current_buffer_used)
                all_there = b"".join([data, *(self._source.receive_nowait() for _ in waiting)])
                for piece in filter(None, self._split(all_there)):
                    self._decode(piece)
                    await anyio.lowlevel.checkpoint()  # the other ends read between, in case they share a buffer
        except MCPError as error:  # which is how a framing says that the other end has left
            self._last_word = error
        self._decoded.close()

    def _decode(self, data: bytes) -> None:
        self._moved()
        for piece, last in self._framing.decode(data):
            self._unfinished += piece
            if last:
                self._decoded.send_nowait(bytes(self._unfinished))
                self._unfinished.clear()
        self._write_its_own()

    def _write_its_own(self) -> None:
        self._write(self._framing.outgoing())
        if self._framing.ready:
            self._ready.set()

    def _write(self, data: bytes) -> None:
        if data:
            self._sink.send_nowait(bytes(data))


@asynccontextmanager
async def listen_in_memory(
    framing: Callable[[], Framing], server_framing: Callable[[], Framing], serve: Serve
) -> AsyncIterator[Callable[..., Any]]:
    """A `listen` for `check_transport`, given its first two arguments."""
    still_turns = 0
    group: TaskGroup

    def moved() -> None:
        nonlocal still_turns
        still_turns = 0

    async def notice_a_standstill() -> None:
        nonlocal still_turns
        while (still_turns := still_turns + 1) < STILL_TURNS:
            await anyio.sleep(LOOK_EVERY)
        raise stuck("every byte has been decoded and no more are coming")

    async def accept(end: _End) -> None:
        async with end.running() as streams:
            await serve(*streams)

    @asynccontextmanager
    async def connect(split: Chunking | None = None) -> AsyncIterator[Streams]:
        to_server, at_server = anyio.create_memory_object_stream[bytes](inf)
        to_client, at_client = anyio.create_memory_object_stream[bytes](inf)
        for stream in to_server, at_server, to_client, at_client:
            closing.callback(stream.close)
        group.start_soon(accept, _End(server_framing(), at_server, to_client, moved))
        async with _End(framing(), at_client, to_server, moved, split).running() as streams:
            yield streams

    with ExitStack() as closing:
        async with anyio.create_task_group() as group:
            group.start_soon(notice_a_standstill)
            yield connect
            group.cancel_scope.cancel()
