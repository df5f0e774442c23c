"""Checks on the life of a connection: under a client, idle, lost, opened again and left."""

import os
import threading
import warnings
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from itertools import pairwise
from typing import Any

import anyio

from sansmcp.clients.asynchronous import Client
from sansmcp.links.stream_types import ReadStream, WriteStream
from sansmcp.testing.checklist import waiting_for
from sansmcp_core import REVISIONS, MCPError
from sansmcp_core.machine.io import Message
from sansmcp_core.testing import ScriptedServer, steps

from .echo import LEAVE, Echo, exchange, notice, reply, request
from .subject import END, ClientEnd, Serve, Subject, entered, same

CONNECTIONS = 3  # over which a leak must show each time, so that what others open is not taken for one
HEADER = 64  # bytes, at most
PAUSES_TO_SETTLE = 10  # in which what is on its way out may go


def _serving(server: ScriptedServer, hangs_up_at: Callable[[Message], bool] = lambda _: False) -> Serve:
    async def serve(read: ReadStream, write: WriteStream) -> None:
        conversation = server.connect(0)
        with suppress(Exception):
            async for message in read:
                if isinstance(message, dict):
                    if hangs_up_at(message):
                        return
                    conversation.receive(message, 0)
                while output := conversation.poll():
                    if isinstance(output.what, dict):
                        await write.send(output.what)

    return serve


async def _call(client: Client, number: int) -> None:
    with waiting_for("a tool call to end"):
        result = await client.call_tool("echo", {"n": number})
    same("The call gave", result.structured_content, {"n": number})


async def serves_a_client(revision: str, subject: Subject) -> None:
    async def roots(_: object) -> Any:
        return {"roots": []}

    server = ScriptedServer(revision, script=[[steps.Progress(1), steps.Ask("roots"), steps.Reply("done")]])
    async with (
        subject.listen(_serving(server)) as listening,
        entered(Client(listening.for_client(), list_roots_callback=roots), "a client") as client,
    ):
        progress: list[float] = []
        with waiting_for("a tool call with progress and a question to end"):
            result = await client.call_tool("echo", progress_callback=lambda done, *_: progress.append(done))
        same("The call gave", (progress, result.to_wire()["content"]), ([1], [{"type": "text", "text": "done"}]))
        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(_call, client, number)


async def never_resends(subject: Subject) -> None:
    """The server hangs up once it has the first call. It would answer a repeat, so that nothing waits."""
    arrived: list[int] = []

    def is_first_call(message: Message) -> bool:
        if message.get("method") != "tools/call":
            return False
        arrived.append(message["params"]["arguments"]["n"])
        return len(arrived) == 1

    async with (
        subject.listen(_serving(ScriptedServer(REVISIONS[-1]), is_first_call)) as listening,
        entered(Client(listening.for_client()), "a client") as client,
    ):
        try:
            with waiting_for("a call to fail, whose server has hung up"):
                await client.call_tool("echo", {"n": 1})
        except MCPError as error:
            if not arrived:
                raise
            if not error.may_have_run:
                raise AssertionError(f"A call that the server had received was said not to have run: {error}") from None
        try:
            if listening.reopens:
                await _call(client, 2)
            await subject.pause()
        finally:
            if arrived.count(1) > 1:
                raise AssertionError("A tool call was sent again after its connection was lost, so the tool ran twice")


async def _expect_end(connection: ClientEnd) -> None:
    for _ in range(10):  # it may yield the cause first, or raise it
        try:
            item = await connection.receive("end, since the server has hung up")
        except Exception:
            return
        if item is END:
            return
        if not isinstance(item, Exception):
            raise AssertionError(f"After the last message, read yielded {item!r:.300}")
    raise AssertionError("read goes on yielding exceptions, and never ends")


async def read_ends_at_hang_up(subject: Subject) -> None:
    last = [notice(number) for number in range(3)]
    async with subject.connect(Echo(*last, hang_up=True)) as connection:
        await subject.pause()  # so that the end has come before the messages are read
        await connection.expect(*last)
        await _expect_end(connection)


class _MistakeError(Exception):
    """An exception of the user's own."""


async def leaving_closes(how: str, subject: Subject) -> None:
    server, raised = Echo(), False
    async with subject.listen(server) as listening:
        try:
            with anyio.CancelScope() as scope:
                async with listening.connect() as connection:
                    await exchange(connection)
                    if how == "raising":
                        raise _MistakeError
                    if how == "cancelled":
                        scope.cancel()
                        await connection.receive("be cancelled")
                        raise AssertionError("read swallowed a cancellation")
        except* _MistakeError:
            raised = True
        if how == "raising" and not raised:
            raise AssertionError("The transport swallowed an exception from inside `async with`")
        await server.ended()


async def reopens_afresh(subject: Subject) -> None:
    """The first connection is lost in the middle of a message, and the second is left with a request open."""
    servers: list[Echo] = []
    reads_since_leave: list[bytes] | None = None

    async def serve(read: ReadStream, write: WriteStream) -> None:
        servers.append(server := Echo())
        await server(read, write)

    def cut_short(data: bytes) -> list[bytes]:
        if reads_since_leave is None:
            return [data]
        reads_since_leave.append(data)
        return [data[: len(data) // 2 + 1], b""] if len(reads_since_leave) == 1 else []

    async with subject.listen(serve) as listening:
        if not listening.reopens:
            return
        async with listening.connect(cut_short) as connection:
            await exchange(connection, request(1, "test/wait"))
            reads_since_leave = []
            await connection.send(request(2, LEAVE))
            with suppress(Exception):  # two streams get the whole reply
                await connection.receive("end, since the server has hung up")
            await _expect_end(connection)
        for _ in range(2):
            async with listening.connect() as connection:
                sent = await exchange(connection, request(1), request(2), request(3, "test/wait"))
                same("On a new connection, the server received", servers[-1].received, sent)


async def two_keep_apart(subject: Subject) -> None:
    """Both use the same ids, in messages that take several reads. A header comes a byte at a time, to each in turn."""

    def slow_start(data: bytes) -> list[bytes]:
        return [*(bytes([byte]) for byte in data[:HEADER]), *filter(None, [data[HEADER:]])]

    async def talk(connection: ClientEnd, name: str) -> None:
        await exchange(connection, *(request(id, to=name, text=subject.text(300_000 + id)) for id in range(3)))

    async with subject.listen(Echo()) as listening, listening.connect(slow_start) as first:
        await exchange(first)
        async with AsyncExitStack() as stack:
            beside = listening.connect(slow_start, beside=True) if listening.is_function else subject.connect(Echo())
            second = await stack.enter_async_context(beside)
            async with anyio.create_task_group() as group:
                group.start_soon(talk, first, "first")
                group.start_soon(talk, second, "second")
        await exchange(first, request("after the second has closed"))


async def _leaves_none(what: str, count: Callable[[], int], subject: Subject) -> None:
    """The first connection does not count, since it may start what all of them share."""
    kept, counts = [], []
    for _ in range(1 + CONNECTIONS):
        async with subject.listen(server := Echo()) as listening:
            kept.append(listening)
            async with listening.connect() as connection:
                await exchange(connection)
            await server.ended()
        counts.append(count())
    if all(earlier < later for earlier, later in pairwise(counts)):
        for _ in range(PAUSES_TO_SETTLE):
            await subject.pause()
            if count() < counts[0] + CONNECTIONS:
                return
        raise AssertionError(f"{counts[-1] - counts[0]} {what} after {CONNECTIONS} connections")


async def frees_descriptors(subject: Subject) -> None:
    if os.path.isdir("/dev/fd"):
        await _leaves_none("descriptors stayed open", lambda: len(os.listdir("/dev/fd")), subject)
    else:
        warnings.warn("Leaked descriptors are not looked for on this system, which has no /dev/fd", stacklevel=1)


async def ends_its_tasks(subject: Subject) -> None:
    def count() -> int:
        return len(anyio.get_running_tasks()) + threading.active_count()

    await _leaves_none("tasks or threads were still running", count, subject)


async def lives_when_idle(subject: Subject) -> None:
    """A tool is running meanwhile, which must be neither given up nor called again."""
    slow = request(1, "tools/call", name="slow")
    async with subject.connect(server := Echo()) as connection, anyio.create_task_group() as group:
        await exchange(connection, slow)
        group.start_soon(connection.expect, reply(request(2)))  # a client is always reading
        await anyio.sleep(subject.idle)
        await connection.send(request(2))
    if server.received.count(slow) > 1:
        raise AssertionError("A tool call was sent again because its answer was slow, so the tool ran twice")
