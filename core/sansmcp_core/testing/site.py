"""A scripted server behind HTTP: Streamable HTTP in both eras, or the older HTTP+SSE."""

from __future__ import annotations

from base64 import b64decode
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from sansmcp_core.machine.io import HttpExchange, Message
from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from sansmcp_core.protocol.revisions import MODERN, PROTOCOL_VERSION_KEY, SINCE_2025_11
from sansmcp_core.protocol.urls import Url, parse_url

from .conversation import ServerOutput
from .faults import Redirect, Status
from .http import ResponseWriter
from .network import Network, Skipped
from .pipes import from_bytes, to_bytes
from .steps import Crash, HangUp, Respond

RouteHandler: TypeAlias = Callable[[HttpExchange], tuple[int, Mapping[str, str], Any] | None]
JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
NAMED_BY |= dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], "taskId")
# The errors that have a status of their own outside a session.
STATUS = {METHOD_NOT_FOUND: 404, INVALID_REQUEST: 400, UNSUPPORTED_PROTOCOL_VERSION: 400, HEADER_MISMATCH: 400}


class _ServedEvents:
    """Events for one request, or for a whole session. With a `name` they have ids, and can be resumed."""

    def __init__(self, name: str | None, headers: Mapping[str, str] = {}) -> None:
        self.name = name
        self.headers = headers
        self.response: ResponseWriter | None = None
        self.ended = False
        self._events: list[bytes] = []
        self._sent = 0

    def attach(self, response: ResponseWriter, after: int | None = None) -> None:
        if self.response is not None and self.response is not response:
            self.response.end()
        self.response, self._sent = response, self._sent if after is None else after
        self.flush()

    def add(self, data: bytes, kind: bytes = b"message") -> None:
        id = f"id: {self.name}-{len(self._events) + 1}\r\n".encode() if self.name else b""
        self._events.append(b"%sevent: %s\r\ndata: %s\r\n\r\n" % (id, kind, data.replace(b"\n", b"\ndata: ")))
        self.flush()

    def flush(self) -> None:
        if (response := self.response) is not None and response.link is not None:
            if not response.begun:
                response.begin(200, {**EVENTS, **self.headers})
            response.write(b"".join(self._events[self._sent :]))
            self._sent = len(self._events)
            if self.ended:
                response.end()

    def end(self) -> None:
        self.ended = True
        self.flush()


class _SiteSession:
    """A conversation and its streams. One with no `id` serves whatever its client sends outside a session."""

    def __init__(self, site: Site, id: str | None, client: object) -> None:
        self._site = site
        self.id = id
        self.client = client
        self.conversation = site.network.converse(site.started, self._say)
        self.standing = _ServedEvents(None if site.style == "sse" else "standing")
        self.streams = {"standing": self.standing}
        self._awaited: dict[Any, _ServedEvents] = {}
        self._unaccepted: dict[Any, ResponseWriter] = {}  # over HTTP+SSE, the POST whose handler has just been called

    def take(self, message: Message, response: ResponseWriter) -> None:
        network, id = self._site.network, message.get("id")
        if "method" not in message or id is None:
            response.whole(202)
            self.conversation.receive(message, network.now)
            network.pump()
            return
        if self._site.style == "sse":
            self._unaccepted[id] = response
            self.conversation.receive(message, network.now)
            network.pump()
            self._accept(id)
            return
        name = f"post{len(self.streams)}"
        stream = self._awaited[id] = (
            _ServedEvents(name, {"mcp-session-id": self.id}) if self.id else _ServedEvents(None)
        )
        self.streams[name] = stream
        if self.id is None:
            response.on_gone = partial(self.conversation.cancel, id)
        self.conversation.receive(message, network.now)
        if self._site.style == "stream" and self.id and self.conversation.revision in SINCE_2025_11:
            stream.add(b"")  # an id, so that the stream can be resumed from its start
        stream.response = response
        network.pump()
        if self._site.style == "stream":
            stream.flush()

    def _accept(self, id: Any) -> None:
        if (response := self._unaccepted.pop(id, None)) is not None:
            response.whole(202)

    def end(self) -> None:
        self.conversation.close()
        self._site.sessions.pop(self.id or self.client, None)
        for stream in self.streams.values():
            stream.end()

    def _say(self, output: ServerOutput) -> None:
        what, about, last, over_http = output
        stream = self._awaited.pop(about, None) if last else self._awaited.get(about)
        response = stream.response if stream else self._unaccepted.get(about)
        if over_http is not None and response is not None and not response.begun:
            self._unaccepted.pop(about, None)
            if stream is not None:
                stream.response = None
            _respond(response, over_http)
            return
        self._accept(about)
        as_json = self._site.style == "json"
        if isinstance(what, Crash):
            self._site.kill()
        elif isinstance(what, HangUp) and stream is None:
            self.end()
        elif isinstance(what, HangUp):
            assert stream is not None
            self.streams.pop(stream.name or "", None)  # so that it cannot be resumed
            stream.end()
        elif stream is None or (as_json and self.id and not last):
            self.standing.add(to_bytes(what))
        else:
            assert stream.response is not None
            error = what.get("error") if isinstance(what, dict) and self.id is None else None
            status = STATUS.get(error.get("code", 0), 200) if isinstance(error, dict) else 200
            if last and not stream.response.begun and (as_json or status != 200):
                stream.response.whole(status, {**JSON, **stream.headers}, to_bytes(what))
            else:
                stream.ended = last
                stream.add(to_bytes(what))


class Site:
    """Every origin answers: by a user's route, by the MCP endpoint, or with 404."""

    def __init__(self, network: Network, url: Url, style: str, routes: Mapping[str, RouteHandler]) -> None:
        self.network = network
        self.style = style  # "json", "stream" or "sse"
        self.started = 0.0
        self.sessions: dict[object, _SiteSession] = {}  # by id, or else by client
        self.requests: list[HttpExchange] = []
        self.faults: deque[Redirect | Status] = deque()
        self._url = url
        self._routes = {_place(parse_url(address, url)): route for address, route in routes.items()}
        self._opened = 0

    def handle(self, request: HttpExchange, response: ResponseWriter, client: object = None) -> None:
        """`client` tells apart those who share the site, and whose request ids may be the same."""
        self.requests.append(request)
        url = request.url
        if self.faults:
            if not intercept(self.faults.popleft(), url, response):
                return None
            response = ResponseWriter()
        if (route := self._routes.get(_place(url))) is not None and (answer := route(request)) is not None:
            status, headers, content = answer
            if isinstance(content, str | bytes):
                return response.whole(status, headers, content.encode() if isinstance(content, str) else content)
            return response.whole(status, {**JSON, **{k.lower(): v for k, v in headers.items()}}, to_bytes(content))
        if _place(url) != _place(self._url):
            return response.whole(404)
        message = from_bytes(request.body) if request.method == "POST" else {}
        if not isinstance(message, dict):
            self.network.skip(Skipped(response.link.channel if response.link else 0, request.body))
            return response.whole(400, {}, b"The body is no message")
        return (self._sse if self.style == "sse" else self._streamable)(request, message, response, client)

    def expire(self) -> None:
        for session in list(self.sessions.values()):
            if session.id is not None:
                session.end()

    def forget(self, client: object) -> None:
        for session in list(self.sessions.values()):
            if session.client is client:
                session.end()

    def kill(self) -> None:
        for link in list(self.network.links.values()):
            link.crash(Crash())
        for session in list(self.sessions.values()):
            session.end()
        self.started = self.network.now

    def _open(self, client: object, *, named: bool) -> _SiteSession:
        self._opened += 1
        id = f"secret-session-{self._opened}" if named else None
        session = self.sessions[id or client] = _SiteSession(self, id, client)
        return session

    def _sse(self, request: HttpExchange, message: Message, response: ResponseWriter, client: object) -> None:
        id = request.url.target.partition("?session=")[2]
        if request.method == "GET":
            session = self._open(client, named=True)
            response.on_gone = session.end
            session.standing.attach(response)
            session.standing.add(f"{self._url.path}?session={session.id}".encode(), b"endpoint")
        elif id in self.sessions:
            self.sessions[id].take(message, response)
        else:
            response.whole(404 if id else 405)

    def _streamable(self, request: HttpExchange, message: Message, response: ResponseWriter, client: object) -> None:
        headers = {name.lower(): value for name, value in request.headers}
        id = headers.get("mcp-session-id")
        session = self.sessions.get(id) if id else None
        if id and session is None:
            response.whole(404, {}, f"No session {id}".encode())
        elif request.method == "POST":
            self._post(message, headers, session, response, client)
        elif session is None:
            response.whole(405)
        elif request.method == "DELETE":
            session.end()
            response.whole(200)
        else:
            name, _, seen = headers.get("last-event-id", "standing").partition("-")
            if name in session.streams:
                session.streams[name].attach(response, int(seen) if seen else None)
            else:
                response.whole(400, {}, b"No such stream")

    def _post(
        self,
        message: Message,
        headers: dict[str, str],
        session: _SiteSession | None,
        response: ResponseWriter,
        client: object,
    ) -> None:
        revisions = self.network.server.revisions
        if revisions[-1] in MODERN and (flaw := _header_flaw(message, headers)):
            error = {"code": HEADER_MISMATCH, "message": f"The header {flaw} does not match the body"}
            response.whole(400, JSON, to_bytes({"jsonrpc": "2.0", "id": message.get("id"), "error": error}))
        elif message.get("method") == "initialize" and revisions[0] not in MODERN:
            self._open(client, named=True).take(message, response)
        else:
            (session or self.sessions.get(client) or self._open(client, named=False)).take(message, response)


def intercept(fault: Redirect | Status, url: Url, response: ResponseWriter) -> bool:
    """Answer a request in the server's place. Returns whether the server gets it all the same."""
    if isinstance(fault, Redirect):
        slashed = url.path.rstrip("/") + "/" + url.target.removeprefix(url.path)
        response.whole(fault.status, {"location": slashed if fault.location is None else fault.location})
        return False
    response.whole(fault.status, fault.headers, fault.body.encode())
    return fault.forwarded


def _respond(response: ResponseWriter, step: Respond) -> None:
    if isinstance(step.body, str):
        response.whole(step.status, {}, step.body.encode())
    else:
        response.whole(step.status, JSON, to_bytes(dict(step.body)))


def _place(url: Url) -> tuple[Any, ...]:
    return url.origin, url.path.rstrip("/")


def _header_flaw(message: Message, headers: dict[str, str]) -> str | None:
    """Whether a request's headers disagree with its body."""
    params, method = message.get("params") or {}, message.get("method", "")
    if (version := (params.get("_meta") or {}).get(PROTOCOL_VERSION_KEY)) is None:
        return None
    wanted = {"mcp-protocol-version": version, "mcp-method": method}
    if method in NAMED_BY:
        wanted["mcp-name"] = params.get(NAMED_BY[method])
    for name, value in wanted.items():
        sent = headers.get(name, "")
        if sent.startswith("=?base64?") and sent.endswith("?="):
            sent = b64decode(sent[9:-2]).decode()
        if sent != value:
            return name
    return None
