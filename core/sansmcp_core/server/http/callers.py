"""One client's side of the conversation: a whole session, or one request that needs none."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from attrs import frozen

from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.config import MIB
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import INTERNAL_ERROR, UsageError
from sansmcp_core.protocol.jsonrpc import Json

from .incoming import IncomingRequest
from .reading import SESSION, member, request_id
from .refusals import STATUS_OF_ERROR, error_reply

MAX_BACKLOG_BYTES = MIB  # of messages that wait for a session to open a stream; beyond it the oldest are dropped


class AnyCaller(Protocol):
    @property
    def shared(self) -> bool: ...


@frozen
class Delivered:
    """A caller has sent a message. A caller's first message also announces the caller."""

    caller: AnyCaller
    message: Json


@frozen
class HungUp:
    """A caller has gone, and its open requests are cancelled. Nothing about it follows."""

    caller: AnyCaller


class HttpCaller:
    """One client. Each message for it goes on exactly one response. `session_id` is None outside a session."""

    def __init__(self, port: FullPort, session_id: str | None, on_end: Callable[[HttpCaller], None]) -> None:
        self.session_id = session_id
        self.revision: str | None = None  # the revision that the handshake agreed
        self.requests: list[IncomingRequest] = []  # whose responses are open, oldest first
        self.running: dict[str | int, IncomingRequest] = {}  # by id; the client may have left the response
        self.ended = False
        self.idle = port.timer(lambda: self.end("The session was idle for too long"))
        self._port, self._on_end = port, on_end
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0

    @property
    def shared(self) -> bool:
        """Whether it has no connection of its own to the server."""
        return self.session_id is None

    def listen(self, request: IncomingRequest) -> None:
        self.requests.append(request)
        request.stream()
        self._send_backlog(request)

    def post(self, request: IncomingRequest, messages: list[Json]) -> None:
        self.requests.append(request)
        request.awaited = {id for id in map(request_id, messages) if id is not None}
        self.running |= dict.fromkeys(request.awaited, request)
        if not request.awaited:
            request.whole(202)
        elif request.can_stream and self.revision is not None:
            self._send_backlog(request)
        for message in messages:
            self._port.emit(Delivered(self, message))
            if message.get("method") == "notifications/cancelled" and "id" not in message:
                id = member(message, "params", "requestId")
                if type(id) in (str, int) and id in self.running:
                    self.running.pop(id).settle(id, None)

    def send(self, message: Json, about: Any) -> None:
        """`about` is the id of the request that the message belongs to, or None."""
        if "method" not in message:
            if about in self.running:
                self._reply(message, about)
            return
        own = self.running.get(about)
        if own is not None and own.can_stream and not own.ended:
            own.say(dump(message))
        elif self.session_id is not None and (about is None or "id" in message or _withdraws(message)):
            self._say_anywhere(dump(message))  # a question must find some way, or its call would never end

    def end(self, reason: str) -> None:
        """End the caller. A running request gets a JSON-RPC error, since an HTTP error would say that it never ran."""
        if self.ended:
            return
        self.ended = True
        self.idle.cancel()
        for id in list(self.running):
            self._reply(error_reply(id, INTERNAL_ERROR, f"{reason}. The request may have run"), id)
        for request in self.requests:
            if not request.ended:
                request.end_stream()
        self._on_end(self)
        self._port.emit(HungUp(self))

    def _reply(self, message: Json, id: str | int) -> None:
        request = self.running.pop(id)
        try:
            data = dump(message)
        except UsageError as error:  # such as a NaN, which some servers write
            message = error_reply(id, INTERNAL_ERROR, f"The server's answer was lost. {error}")
            data = dump(message)
        if self.session_id is None:
            request.settle(id, data, STATUS_OF_ERROR.get(member(message, "error", "code"), 200))
            self.end("")
        elif self.revision is not None:
            request.settle(id, data)
        elif (revision := member(message, "result", "protocolVersion")) is not None:
            self.revision = revision
            request.settle(id, data)
        else:
            if request.status is None:
                del request.response_headers[SESSION]
            request.settle(id, data)
            self.end("The handshake failed")

    def _say_anywhere(self, data: bytes) -> None:
        streams = [each for each in self.requests if each.can_stream and not each.ended and self.revision is not None]
        if streams:
            ([each for each in streams if each.method == "GET"] or streams)[-1].say(data)
            return
        self._backlog.append(data)
        self._backlog_bytes += len(data)
        while self._backlog_bytes > MAX_BACKLOG_BYTES and len(self._backlog) > 1:
            self._backlog_bytes -= len(self._backlog.popleft())

    def _send_backlog(self, request: IncomingRequest) -> None:
        self._backlog_bytes = 0
        while self._backlog:
            request.say(self._backlog.popleft())


def _withdraws(message: Json) -> bool:
    return bool(message["method"] == "notifications/cancelled")
