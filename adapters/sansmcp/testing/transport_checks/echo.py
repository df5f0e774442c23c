"""The far end of most checks, and the messages that it knows."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import anyio

from sansmcp.links.stream_types import ReadStream, WriteStream
from sansmcp.testing.checklist import waiting_for
from sansmcp_core.machine.io import Message

from .subject import ClientEnd, same

ECHO = "test/echo"  # the server answers with the params
LEAVE = "test/leave"  # it answers, and hangs up. Any other request it leaves open


def request(id: str | int, method: str = ECHO, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def reply(request: Message) -> Message:
    return {"jsonrpc": "2.0", "id": request["id"], "result": request.get("params", {})}


def notice(number: int, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "method": "test/notice", "params": {"number": number, **params}}


def _is_answered(message: Any) -> bool:
    return isinstance(message, dict) and "id" in message and message.get("method") in (ECHO, LEAVE)


class Echo:
    """It sends `first`, awaits `then`, and either hangs up or answers requests."""

    def __init__(
        self, *first: Message, then: Callable[[], Awaitable[None]] | None = None, hang_up: bool = False
    ) -> None:
        self._first, self._then, self._hang_up = first, then, hang_up
        self._ended = anyio.Event()
        self.received: list[Any] = []

    async def __call__(self, read: ReadStream, write: WriteStream) -> None:
        with suppress(Exception):  # as when the client leaves abruptly
            for message in self._first:
                await write.send(message)
            if self._then is not None:
                await self._then()
            if not self._hang_up:
                await self._answer(read, write)
        self._ended.set()

    async def _answer(self, read: ReadStream, write: WriteStream) -> None:
        message: Any
        async for message in read:
            self.received.append(message)
            if _is_answered(message):
                await write.send(reply(message))
                if message["method"] == LEAVE:
                    return

    async def ended(self) -> None:
        with waiting_for("the server to see the connection close"):
            await self._ended.wait()


async def exchange(
    connection: ClientEnd, *messages: Message, before_reading: Callable[[], Awaitable[None]] | None = None
) -> list[Message]:
    """Send these, and expect an `Echo`'s replies, in two tasks as a client does. Returns all that was sent.

    One more request follows them. Its reply shows at once that a message was lost, where waiting would take long.
    """
    sent = [*messages, request("the last")]
    given = deepcopy(sent)
    async with anyio.create_task_group() as group:
        group.start_soon(connection.send, *given)
        if before_reading is not None:
            await before_reading()
        await connection.expect(*(reply(each) for each in sent if _is_answered(each)))
    same("After send, the caller's message was", given, sent)
    return sent
