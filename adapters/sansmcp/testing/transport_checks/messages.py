"""Checks that each message arrives: once, whole and in order."""

import json
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

from sansmcp.links.stream_types import ReadStream
from sansmcp_core.machine.io import Message

from .echo import ECHO, Echo, exchange, notice, reply, request
from .subject import END, ENVELOPE, Subject, same

AWKWARD: dict[str, Any] = {
    "text": ' line\nfeed\r\n\ttab \0 "quotes" \u2028\u2029\x85\ufeff é e\u0301 日本語 🦀 \\',
    "like a frame": ["Content-Length: 2\r\n\r\n{}", "data: ", '"}{', "}}]", "\\n", "5:hello,", "%s %41 &amp;"],
    "every byte": "".join(map(chr, [*range(0xC0), *range(0xC0, 0x800, 0x40)])),
    "numbers": [0, -1, 2**53 + 1, 0.1, 1e100],
    "empty": [None, "", [], {}, False],
    "nested": {"a": [{"b": {"c": [True]}}], "null": None},
}
BURST = 1100  # messages: more than a queue of 1,000 or 1,024 holds
BAD_FRAMES = (b'{"jsonrpc": "2.0", "id"', b"not JSON", b"null")
NOT_TEXT = b'"\xff"'
READ_SIZES = (1, 2, 3, 7, 61, 1 << 20)
BUFFER_SIZES = (1024, 4096, 8192, 16384, 32768, 65536)  # at which a buffer is full, or a length needs another byte


async def _echoes(subject: Subject, *messages: Message) -> None:
    async with subject.connect(server := Echo()) as connection:
        sent = await exchange(connection, *messages)
    same("The server received", server.received, sent)


async def arrive_unchanged(subject: Subject) -> None:
    no_params = {"jsonrpc": "2.0", "id": 2, "method": ECHO}
    await _echoes(subject, notice(1), request(1, **AWKWARD), request("1"), request(0), no_params)


async def keep_their_order(subject: Subject) -> None:
    """First the server is slow to read, and then the client. The long ones fill a socket, so the rest must wait."""
    long = [request(f"long {number}", text=subject.text(1 << 18)) for number in range(4)]

    async def let_replies_pile_up() -> None:
        await subject.pause()  # as the server does
        taken = -1
        while taken < (taken := min(len(server.received), BURST)):  # on a loaded machine, that takes several pauses
            await subject.pause()

    async with subject.connect(server := Echo(then=subject.pause)) as connection:
        sent = await exchange(connection, *long, *map(request, range(BURST)), before_reading=let_replies_pile_up)
    same("The server received", server.received, sent)


def _in_reads_of(size: int, data: bytes) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


async def may_be_split(subject: Subject) -> None:
    """The reads of a framing or a binding are split here. Those of two streams are split by a long message."""
    async with subject.connect(partial(_send_as_utf8, [notice(1)], True)) as connection:
        raw = await connection.receive("yield a notice") == notice(1)  # a transport may refuse frames of that kind
    short = [notice(1, **AWKWARD), notice(2), notice(3)]
    long = [notice(number, text="x" * number + subject.text(100_000, "語")) for number in (1, 2, 3)]
    for messages, split in *((short, partial(_in_reads_of, size)) for size in READ_SIZES), (long, None):
        async with subject.connect(partial(_send_as_utf8, messages, raw), split) as connection:
            await connection.expect(*messages, notice(0))


async def _send_as_utf8(messages: list[Message], raw: bool, read: ReadStream, write: Any) -> None:
    """Through `send_raw`, since a server's `send` may well write only ASCII, which no split can harm."""
    with suppress(Exception):
        for message in messages:
            if raw and hasattr(write, "send_raw"):
                await write.send_raw(json.dumps(message, ensure_ascii=False).encode())
            else:
                await write.send(message)
    await Echo(notice(0))(read, write)


async def may_repeat(subject: Subject) -> None:
    """Each side numbers its own requests, and says the same thing as often as it likes."""
    first = [notice(1), notice(1), request(1, "roots/list"), notice(1), notice(2)]
    async with subject.connect(server := Echo(*first)) as connection:
        await connection.expect(*first)
        sent = await exchange(connection, notice(1), notice(1), request(1), reply(request(1)))
        await connection.send(request(1, "test/wait"))
        sent += [request(1, "test/wait"), *await exchange(connection, request(2))]
    same("The server received", server.received, sent)
    async with subject.connect(Echo()) as connection:
        for number in range(2):  # an id is free again once it is answered
            await connection.send(request(1))
            await connection.expect(reply(request(1)))
            await exchange(connection, request(1, number=number))


async def any_size_passes(subject: Subject) -> None:
    """A window of lengths meets each size exactly, both ways, however the JSON is spaced."""
    lengths = [*range(300), *(length for size in BUFFER_SIZES for length in range(size - 96, size - 40))]
    fitting = [length for length in lengths if length + ENVELOPE <= subject.largest]
    await _echoes(subject, *(request(1000 + number, text="x" * length) for number, length in enumerate(fitting)))


async def large_ones_pass(subject: Subject) -> None:
    await _echoes(subject, *(request(number, text=subject.text(subject.largest)) for number in (1, 2)))


async def server_speaks_first(subject: Subject) -> None:
    first = [notice(1), request("from the server"), {"jsonrpc": "2.0", "method": "test/notice"}, notice(2)]
    async with subject.connect(Echo(*first)) as connection:
        await connection.expect(*first)


async def cancellations_arrive(subject: Subject) -> None:
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1, "reason": "a test"}}
    async with subject.connect(server := Echo()) as connection:
        sent = await exchange(connection, request(1, "test/wait"))  # so it has left, and cannot be taken back
        sent += await exchange(connection, cancel)
    same("The server received", server.received, sent)


def _error(id: str | int | None) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "No such method", "data": {"a": None}}}


async def errors_arrive(subject: Subject) -> None:
    await _echoes(subject, _error("the server's"))
    first = [_error(1), _error(None), notice(1)]
    async with subject.connect(Echo(*first)) as connection:
        await connection.expect(*first)


async def bad_frames_are_survived(subject: Subject) -> None:
    frames = BAD_FRAMES if subject.is_framing else (*BAD_FRAMES, NOT_TEXT)  # a framing may be one of text
    can_spoil = True

    async def serve(read: ReadStream, write: Any) -> None:
        nonlocal can_spoil
        can_spoil = hasattr(write, "send_raw")
        for frame in frames if can_spoil else ():
            with suppress(Exception):  # a server that checks what it sends
                await write.send_raw(frame)
        with suppress(Exception):
            await write.send({"neither": "a request nor a reply"})
        await Echo(notice(1), notice(2))(read, write)

    async with subject.connect(serve) as connection:
        while (item := await connection.receive("yield the message after a bad frame")) != notice(1):
            if item is END:
                raise AssertionError("read ended at a bad frame, where it should yield an exception and go on")
            if item == notice(2):
                raise AssertionError("The message after a bad frame was lost")
        await connection.expect(notice(2))
        await exchange(connection)
    if not can_spoil:
        warnings.warn("No frame that is not JSON was tried, since the server's write has no send_raw", stacklevel=1)
