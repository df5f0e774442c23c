"""`check_transport` catches what is planted in a sound framing or binding, by evidence and with no timeout."""

import json
from functools import partial

import anyio
import pytest

from sansmcp.testing import TRANSPORT_CHECKS, check_transport
from sansmcp_core import KILL, ConnectionClosedError, Ended, Framing, NotSentError, Received, Unix, Writable
from tests.testing.listeners import listening, unix_address
from tests.testing.test_broken_streams import BROKEN as BROKEN_STREAMS


class Buffered(Framing):
    """A sound framing, for the others to break."""

    end = b"\r\n"

    def __init__(self):
        self.unread = bytearray()

    def encode(self, message):
        return message + self.end

    def decode(self, data):
        self.unread += data
        while (at := self.unread.find(self.end)) >= 0:
            message = bytes(self.unread[:at])
            del self.unread[: at + len(self.end)]
            yield message, True


class DecodesEachRead(Buffered):
    def decode(self, data):
        return super().decode(data.decode().encode())


class ExpectsWholeFrames(Buffered):
    def decode(self, data):
        yield data.removesuffix(self.end), True


class MissesASplitEnding(Buffered):
    def decode(self, data):
        *whole, rest = data.split(self.end)
        yield from ((piece, True) for piece in whole)
        yield rest, False


class TakesOneMessageARead(Buffered):
    def decode(self, data):
        for first in super().decode(data):
            return [first]
        return []


class StripsEachRead(Buffered):
    def decode(self, data):
        return super().decode(data.strip(b" "))


class EndsAtAByteOfJson(Buffered):
    end = b"~"


class SharesItsBuffer(Buffered):
    unread = bytearray()

    def __init__(self):
        self.unread.clear()


class NeverGetsReady(Buffered):
    ready = False


class Counted(Framing):
    """Also sound. The length of a short message takes one byte."""

    longest_short = 254

    def __init__(self):
        self.unread = b""

    def length(self, message):
        return len(message)

    def encode(self, message):
        length = self.length(message)
        return (bytes([length]) if length <= self.longest_short else b"\xff" + length.to_bytes(4)) + message

    def decode(self, data):
        self.unread += data
        while self.unread:
            start, length = (5, int.from_bytes(self.unread[1:5])) if self.unread[0] == 255 else (1, self.unread[0])
            if len(self.unread) < start + length:
                return
            message, self.unread = self.unread[start : start + length], self.unread[start + length :]
            yield message, True


class CountsCharacters(Counted):
    def length(self, message):
        return len(message.decode())


class IsOffByOne(Counted):
    longest_short = 255


class SharesItsHeader(Framing):
    """It passes each body on as it comes, so the buffer is in use only while a header is split."""

    header = bytearray()
    left = 0

    def encode(self, message):
        return b"Content-Length: %d\n" % len(message) + message

    def decode(self, data):
        while data:
            if not self.left:
                start, end, data = data.partition(b"\n")
                self.header += start
                if not end:
                    return
                header = bytes(self.header)
                self.header.clear()
                self.left = int(header.split(b":")[1])
            piece, data = data[: self.left], data[self.left :]
            self.left -= len(piece)
            yield piece, not self.left


BROKEN_FRAMINGS = {
    DecodesEachRead: ("messages_may_be_split_anywhere", "UnicodeDecodeError"),
    ExpectsWholeFrames: ("messages_may_be_split_anywhere", "ExpectsWholeFrames.decode gave"),
    MissesASplitEnding: ("messages_may_be_split_anywhere", "no more are coming, while waiting for read to yield"),
    TakesOneMessageARead: ("the_server_may_speak_first", "no more are coming"),
    StripsEachRead: ("messages_may_be_split_anywhere", "read yielded"),
    EndsAtAByteOfJson: ("messages_arrive_unchanged", "read yielded"),
    SharesItsBuffer: ("two_connections_keep_apart", ""),
    SharesItsHeader: ("two_connections_keep_apart", ""),
    NeverGetsReady: ("messages_arrive_unchanged", "NeverGetsReady to be ready"),
    CountsCharacters: ("messages_arrive_unchanged", ""),
    IsOffByOne: ("messages_of_any_size_pass", "no more are coming"),
}


@pytest.mark.parametrize("kind", [Buffered, Counted])
def test_a_sound_framing_passes(kind):
    anyio.run(partial(check_transport, kind, max_message_bytes=1 << 20))


@pytest.mark.parametrize("kind", BROKEN_FRAMINGS)
def test_a_broken_framing_fails(kind):
    check, complaint = BROKEN_FRAMINGS[kind]
    with pytest.raises(AssertionError, match=f"\n{check}: (?!not done).*{complaint}"):
        anyio.run(check_transport, kind, check)


class Lines:
    """A sound binding."""

    reopens = True

    def __init__(self, path):
        self.path = path

    def open(self, port, owner):
        self.port, self.owner, self.unread, self.held, self.has_room = port, owner, bytearray(), [], False
        self.channel = port.open(Unix(self.path), self.handle)

    def send(self, envelope):
        self.held.append(json.dumps(envelope.message).encode() + b"\n")
        self.flush()

    def flush(self):
        while self.held and self.has_room:
            self.port.write(self.channel, self.held.pop(0))

    def close(self):
        self.port.close(self.channel, KILL)

    def handle(self, input):
        if isinstance(input, Writable):
            self.has_room = input.ready
            self.flush()
            self.owner.connected()
        elif isinstance(input, Received):
            self.take(input.data)
        elif isinstance(input, Ended):
            self.ended()

    def take(self, data):
        self.unread += data
        if b"\n" in data:
            *lines, self.unread = self.unread.split(b"\n")
            for line in lines:
                self.owner.deliver(bytes(line))

    def ended(self):
        self.owner.lost(ConnectionClosedError("The server hung up"))


class TakesAReadForALine(Lines):
    def take(self, data):
        for line in data.splitlines():
            self.owner.deliver(line)


class DecodesEachReadToo(Lines):
    def take(self, data):
        super().take(data.decode(errors="ignore").encode())


class KeepsHalfAMessage(Lines):
    unread = b""

    def open(self, port, owner):
        unread = self.unread
        super().open(port, owner)
        self.unread += unread


class FlushesBackwards(Lines):
    def flush(self):
        self.held.reverse()
        super().flush()


class Remembering(Lines):
    call = None

    def send(self, envelope):
        self.call = envelope if envelope.method == "tools/call" else self.call
        super().send(envelope)


class ResendsOnReopening(Remembering):
    def open(self, port, owner):
        super().open(port, owner)
        if self.call:
            self.send(self.call)


class ReconnectsByItself(ResendsOnReopening):
    def ended(self):
        self.open(self.port, self.owner)


class SaysThatALostCallWasNotSent(Remembering):
    def ended(self):
        self.owner.failed(self.call.id, NotSentError("The server hung up"))
        super().ended()


BROKEN_BINDINGS = {
    TakesAReadForALine: ("messages_may_be_split_anywhere", "read yielded"),
    DecodesEachReadToo: ("messages_may_be_split_anywhere", "read yielded"),
    KeepsHalfAMessage: ("reopening_starts_afresh", "read yielded"),
    FlushesBackwards: ("messages_keep_their_order", "read yielded"),
    ResendsOnReopening: ("a_call_in_flight_is_not_sent_again", "ran twice"),
    ReconnectsByItself: ("a_call_in_flight_is_not_sent_again", "ran twice"),
    SaysThatALostCallWasNotSent: ("a_call_in_flight_is_not_sent_again", "said not to have run"),
}


def test_the_sound_binding_passes_also_when_a_function_makes_it():
    anyio.run(partial(check_transport, listening(unix_address, lambda path: partial(Lines, path)), idle=0))


@pytest.mark.parametrize("kind", BROKEN_BINDINGS)
def test_a_broken_binding_fails(kind):
    check, complaint = BROKEN_BINDINGS[kind]
    with pytest.raises(AssertionError, match=f"\n{check}: .*{complaint}"):
        anyio.run(check_transport, listening(unix_address, kind), check)


def test_every_check_has_something_to_catch():
    here = [check for check, _ in (BROKEN_FRAMINGS | BROKEN_BINDINGS).values()]
    assert {*here, *BROKEN_STREAMS.values()} == set(TRANSPORT_CHECKS)
