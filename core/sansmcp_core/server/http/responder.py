"""The machine behind an MCP endpoint: HTTP requests in, callers and their messages out, and the way back.

| Request                       | In the handshake era                      | From 2026-07-28                     |
|-------------------------------|-------------------------------------------|-------------------------------------|
| POST                          | `initialize` opens a session; all else    | Each is a caller of its own, whose  |
|                               | must name one: 400 if not, 404 if unknown | headers must agree with its body    |
| GET, DELETE                   | Opens a stream; ends the session          | 405                                 |
| The client leaves a response  | Its request goes on                       | Its request is cancelled            |

Events have no ids, so a broken stream cannot be resumed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from sansmcp_core.machine.events import Closed
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import INTERNAL_ERROR, MCPError, UsageError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import BATCHING, LEGACY

from . import access, reading
from .callers import Delivered, HttpCaller, HungUp
from .incoming import KEEP_ALIVE_SECONDS, STALL_SECONDS, IncomingRequest, Sendable
from .reading import EVENTS, JSON, SESSION, VERSION, SchemaOf
from .refusals import HttpRefusal
from .settings import ServingOptions

BODIES_AT_ONCE = 4  # unfinished bodies may together be this many times the size limit for one body
TRY_AGAIN = {"retry-after": "1"}


class HttpResponder(Machine[Sendable | Delivered | HungUp | Closed]):
    """`new_id` gives a session id that nobody can guess. For each request, call `begin`, `receive` and `release`."""

    def __init__(
        self, options: ServingOptions, new_id: Callable[[], str], schema_of: SchemaOf = lambda name: None
    ) -> None:
        super().__init__(Config())
        self.options, self._new_id, self._schema_of = options, new_id, schema_of
        self._requests: dict[IncomingRequest, HttpCaller | None] = {}
        self._sessions: dict[str, HttpCaller] = {}
        self._body_bytes = 0

    # What the web server reports

    def begin(
        self, method: str, path: str, headers: Iterable[tuple[str, str]], peer: str | None, now: float, mount: str = ""
    ) -> IncomingRequest:
        """The head of a request has come. `peer` is the client's address, or None if it came by no network.

        `mount` is where a larger app has mounted this one, and `path` is the rest.
        """
        self._settle(now)
        joined: dict[str, str] = {}
        for name, value in headers:  # a repeated header is one list, which matches neither of its values
            name, value = name.lower(), value.strip(" \t")
            joined[name] = f"{joined[name]}, {value}" if name in joined else value
        request = IncomingRequest(self._port, method, joined, self._forget)
        self._requests[request] = None
        try:
            self._admit(request, path, peer, mount)
        except HttpRefusal as refusal:
            request.refuse(refusal)
        if request.ended:
            self._take_body(request)
        return request

    def receive(self, request: IncomingRequest, data: bytes, last: bool, now: float) -> None:
        """Some of its body has come, or with `last` the end of it, which even a GET has."""
        self._settle(now)
        if request.body is None or request.ended:
            return
        request.body += data
        self._body_bytes += len(data)
        request.quiet.set(self._port.now + (KEEP_ALIVE_SECONDS if last else STALL_SECONDS))
        try:
            self._check_size(len(request.body))
            if self._body_bytes > BODIES_AT_ONCE * self.options.max_body_bytes:
                raise HttpRefusal(503, "Too many large bodies are arriving at once", INTERNAL_ERROR, TRY_AGAIN)
            if last:
                self._serve(request, self._take_body(request))
        except HttpRefusal as refusal:
            self._take_body(request)
            request.refuse(refusal)
        self._settle(now)

    def release(self, request: IncomingRequest, now: float) -> None:
        """The response has been sent, or the client has left."""
        self._settle(now)
        request.broken = request.ended = True
        self._forget(request)
        self._settle(now)

    # What the callers' server does

    def send(self, caller: HttpCaller, message: Json, about: Any, now: float) -> None:
        """`about` is the id of the caller's request that the message belongs to, or None."""
        self._settle(now)
        if not caller.ended:
            try:
                caller.send(message, about)
            except UsageError as error:
                self._port.warn("output", f"A message for a client was dropped. {error}")
            if "method" not in message:
                self._renew(caller)
        self._settle(now)

    def dismiss(self, caller: HttpCaller, now: float) -> None:
        """The server is done with a caller."""
        self._settle(now)
        caller.end("The server ended the connection")
        self._settle(now)

    def end_sessions(self, now: float) -> None:
        self._settle(now)
        for session in list(self._sessions.values()):
            session.end("The session has ended")
        self._settle(now)

    # Requests

    def _admit(self, request: IncomingRequest, path: str, peer: str | None, mount: str) -> None:
        options, headers = self.options, request.headers
        access.check_source(options, headers, peer)
        request.response_headers |= (cors := access.cors_headers(options, request.method, headers))
        if cors and request.method == "OPTIONS":  # a browser sends no token with this
            request.whole(204)
            return
        if path.rstrip("/") != options.path.rstrip("/"):
            raise HttpRefusal(404, f"The endpoint is at {mount}{options.path}")
        access.check_token(options, headers)
        if self._closing:
            raise HttpRefusal(503, "The server is shutting down", INTERNAL_ERROR)
        if len(self._requests) > options.max_requests:
            raise HttpRefusal(503, f"{options.max_requests} requests are open already", INTERNAL_ERROR, TRY_AGAIN)
        if request.method == "POST":
            reading.check_content_type(headers)
            if not (request.can_stream or reading.accepts(headers, JSON)):
                raise HttpRefusal(406, f"Accept must have {JSON} and {EVENTS}")
            if (length := headers.get("content-length", "")).isdecimal():
                self._check_size(float(length))
        elif request.method not in ("GET", "DELETE"):
            raise HttpRefusal(405, "Send messages by POST", headers={"allow": access.METHODS})
        elif SESSION not in headers:
            raise HttpRefusal(405, "Outside a session there is only POST", headers={"allow": "POST"})
        elif request.method == "GET" and not request.can_stream:
            raise HttpRefusal(406, f"Accept must have {EVENTS}")

    def _check_size(self, size: float) -> None:
        if size > self.options.max_body_bytes:
            raise HttpRefusal(413, f"The body is over the limit of {self.options.max_body_bytes:,} bytes")

    def _take_body(self, request: IncomingRequest) -> bytearray:
        body, request.body = request.body or bytearray(), None
        self._body_bytes -= len(body)
        return body

    def _serve(self, request: IncomingRequest, body: bytearray) -> None:
        if request.method == "GET":
            self._join(request, self._session_of(request)).listen(request)
        elif request.method == "DELETE":
            self._session_of(request).end("The client ended the session")
            request.whole(200)
        else:
            request.message = message = reading.parse(body, self._port.limits.max_depth)
            messages = message if type(message) is list and message else [message]
            for each in messages:
                reading.check_message(each)
            if reading.needs_no_session(message, request.headers):
                self._post_alone(request)
            elif reading.request_id(message) is not None and message["method"] == "initialize":
                self._open_session(request)
            else:
                self._post_in_session(request, messages)

    def _post_alone(self, request: IncomingRequest) -> None:
        if type(message := request.message) is list or "method" not in message:
            raise HttpRefusal(400, "Outside a session the body must be one request or notification")
        if "id" not in message:  # no notification has a meaning here: to cancel, a client leaves the response
            request.whole(202)
            return
        reading.check_mirrored(message, request.headers, self._schema_of)
        if message["method"] == "subscriptions/listen" and not request.can_stream:
            raise HttpRefusal(406, f"Accept must have {EVENTS}")
        self._join(request, HttpCaller(self._port, None, lambda caller: None)).post(request, [message])

    def _open_session(self, request: IncomingRequest) -> None:
        if len(self._sessions) >= self.options.max_sessions:
            # Many clients never end their sessions, and must not keep others out until those expire.
            idle = [each for each in self._sessions.values() if not each.requests and not each.running]
            if not idle:
                raise HttpRefusal(503, f"{len(self._sessions)} sessions are in use already", INTERNAL_ERROR, TRY_AGAIN)
            min(idle, key=lambda session: session.idle.when).end("The session made room for another")
        id = request.response_headers[SESSION] = self._new_id()
        self._sessions[id] = HttpCaller(self._port, id, lambda caller: self._remove_session(id))
        self._join(request, self._sessions[id]).post(request, [request.message])

    def _remove_session(self, id: str) -> None:
        del self._sessions[id]

    def _post_in_session(self, request: IncomingRequest, messages: list[Json]) -> None:
        session = self._session_of(request)
        if type(request.message) is list and session.revision != BATCHING:
            raise HttpRefusal(400, f"Only the revision {BATCHING} has batches")
        ids = [id for id in map(reading.request_id, messages) if id is not None]
        if len(set(ids)) < len(ids) or any(id in session.running for id in ids):
            request.message = None  # an error with this id would pass for the first request's reply
            raise HttpRefusal(400, "A request with this id is still open")
        if ids and session.revision is None:
            raise HttpRefusal(400, "Wait for the answer to initialize")
        if len(session.running) + len(ids) > self.options.max_requests:
            raise HttpRefusal(503, "The session has too many requests running", INTERNAL_ERROR, TRY_AGAIN)
        self._join(request, session).post(request, messages)

    def _session_of(self, request: IncomingRequest) -> HttpCaller:
        if SESSION not in request.headers:
            raise HttpRefusal(400, "The request has no session id: send initialize first")
        if (session := self._sessions.get(request.headers[SESSION])) is None:
            raise HttpRefusal(404, "Session not found")
        if request.headers.get(VERSION, LEGACY[0]) not in LEGACY:
            raise HttpRefusal(400, f"Unsupported protocol version for a session: use one of {', '.join(LEGACY)}")
        return session

    def _join(self, request: IncomingRequest, caller: HttpCaller) -> HttpCaller:
        self._requests[request] = caller
        caller.idle.cancel()
        return caller

    def _forget(self, request: IncomingRequest) -> None:
        request.quiet.cancel()
        self._take_body(request)
        if (caller := self._requests.pop(request, None)) is not None:
            caller.requests.remove(request)
            # Outside a session, leaving the response is how a client cancels; and an abandoned handshake is of no use.
            if caller.revision is None:
                caller.end("The client has left")
            self._renew(caller)

    def _renew(self, caller: HttpCaller) -> None:
        if not caller.requests and not caller.ended:
            caller.idle.set(self._port.now + self.options.idle_seconds)

    def _end_callers(self, reason: str) -> None:
        for caller in [*self._sessions.values(), *filter(None, self._requests.values())]:
            caller.end(reason)

    def _give_up(self, error: MCPError) -> None:
        self._end_callers(error.message)

    def _shut_down(self) -> None:
        self._end_callers("The server is shutting down")
        for request in self._requests:
            if not request.ended:
                request.refuse(HttpRefusal(503, "The server is shutting down", INTERNAL_ERROR))
