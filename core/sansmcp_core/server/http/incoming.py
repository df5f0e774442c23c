"""One HTTP request and its response, which is one JSON body if that is all there is to say, and else a stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.config import MIB
from sansmcp_core.protocol.encoding import dump

from .reading import EVENTS, JSON, accepts, request_id
from .refusals import HttpRefusal, error_reply

KEEP_ALIVE_SECONDS = 15.0  # of quiet, after which a comment keeps proxies waiting, and shows up a client that has gone
STALL_SECONDS = 60.0  # for which a client may send nothing of its body, or read nothing of its response
MAX_UNREAD_BYTES = 16 * MIB  # that may wait for a slow reader when another message comes
STREAM_HEADERS = {"content-type": EVENTS, "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


@frozen
class Sendable:
    """There is more of a response to `take`, or it has ended or been `broken` off."""

    request: IncomingRequest


class IncomingRequest:
    """The driver sends `status` and `response_headers` once there is a status, and then whatever `take` gives.

    The response is complete when it has `ended` and all is taken. If it is `broken`, the connection must be dropped.
    """

    def __init__(
        self, port: FullPort, method: str, headers: Mapping[str, str], on_gone: Callable[[IncomingRequest], None]
    ) -> None:
        self.method, self.headers = method, headers
        self.body: bytearray | None = bytearray()  # None once no more of it is wanted
        self.message: Any = None
        self.status: int | None = None
        self.response_headers: dict[str, str] = {}
        self.ended = self.broken = False
        self.can_stream = accepts(headers, EVENTS)
        self.awaited: set[str | int] = set()  # the ids of its requests that have had no reply
        self._port, self._on_gone = port, on_gone
        self._replies: list[bytes] = []  # the replies to a batch, kept to be sent as one body
        self._unread = bytearray()
        self._unread_since: float | None = None
        self.quiet = port.after(STALL_SECONDS, self._after_quiet)

    def take(self) -> bytes:
        data = bytes(self._unread)
        self._unread, self._unread_since = bytearray(), None
        return data

    def refuse(self, refusal: HttpRefusal) -> None:
        self.response_headers |= refusal.headers
        self.whole(refusal.status, dump(error_reply(request_id(self.message), refusal.code, refusal.text)))

    def whole(self, status: int, body: bytes = b"") -> None:
        self.status, self.ended = status, True
        if body:
            self.response_headers["content-type"] = JSON
        if status != 204:
            self.response_headers["content-length"] = str(len(body))
        self._write(body)

    def stream(self) -> None:
        """Make the response a stream, if it is not one yet."""
        if self.status is None:
            self.status = 200
            self.response_headers |= STREAM_HEADERS
            replies, self._replies = self._replies, []
            self._write(b"".join(map(_event, replies)))

    def say(self, data: bytes) -> None:
        """Send a message that is not a reply. Only for a request that `can_stream`."""
        self.stream()
        self._write(_event(data))

    def settle(self, id: str | int, reply: bytes | None, status: int = 200) -> None:
        """End one JSON-RPC request of this POST. `reply` is None if the request was cancelled."""
        self.awaited.discard(id)
        if reply is not None and self.status is None:
            self._replies.append(reply)
        elif reply is not None:
            self._write(_event(reply))
        if self.awaited or self.ended:
            return
        if self.status is None and self._replies and (status != 200 or accepts(self.headers, JSON)):
            self.whole(status, b"[%b]" % b",".join(self._replies) if type(self.message) is list else self._replies[0])
        elif self.can_stream:
            self.end_stream()
        else:
            self.whole(202)

    def end_stream(self) -> None:
        self.stream()
        self.ended = True
        self._write(b"")

    def break_off(self) -> None:
        if not self.broken:
            self.broken = self.ended = True
            self._unread = bytearray()
            self._port.emit(Sendable(self))
            self._port.soon(lambda: self._on_gone(self))

    def _write(self, data: bytes) -> None:
        if data and len(self._unread) > MAX_UNREAD_BYTES:
            self.break_off()
        if not self.broken:
            self._unread += data
            if self._unread_since is None:
                self._unread_since = self._port.now
                self.quiet.set(self._port.now + KEEP_ALIVE_SECONDS)
            self._port.emit(Sendable(self))

    def _after_quiet(self) -> None:
        now = self._port.now
        if self.ended and self._unread_since is None:  # the driver has it all, and is waiting for the client to read
            self._unread_since = now
        if self._unread_since is not None and now - self._unread_since >= STALL_SECONDS:
            self.break_off()
            return
        self.quiet.set(now + KEEP_ALIVE_SECONDS)
        if self.body is not None and not self.ended:
            self.refuse(HttpRefusal(408, f"No more of the body came for {STALL_SECONDS:g} s"))
        elif self.can_stream and self._unread_since is None:
            self.stream()
            self._write(b":\n\n")


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
