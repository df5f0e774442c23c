"""The server's end of a channel that carries HTTP: a TCP connection, or one exchange of a borrowed client."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import h11

from sansmcp_core.machine.io import HttpExchange, HttpHead, Received, Tcp
from sansmcp_core.protocol.urls import Url

from .network import Network, SimulatedLink, Skipped
from .pipes import from_bytes

RequestHandler: TypeAlias = Callable[[HttpExchange, "ResponseWriter"], None]


class ResponseWriter:
    """The way back for one request. With no `link`, or once the client has left, it leads nowhere."""

    def __init__(self, link: SimulatedHttp | None = None) -> None:
        self.link = link
        self.begun = False
        self.on_gone: Callable[[], object] | None = None  # the client left before the end

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.begun = True
        if self.link is not None:
            self.link.send_head(
                status, [(name.lower(), value.encode().decode("latin-1")) for name, value in headers.items()]
            )

    def write(self, data: bytes) -> None:
        if self.link is not None and data:
            self.link.send_body(data)

    def end(self) -> None:
        link, self.link = self.link, None
        if link is not None:
            link.response = None
            link.send_end()

    def whole(self, status: int, headers: Mapping[str, str] | None = None, body: bytes = b"") -> None:
        body = b"" if status in (204, 304) else body  # HTTP gives these none
        self.begin(status, {**(headers or {}), "content-length": str(len(body))})
        self.write(body)
        self.end()


class SimulatedHttp(SimulatedLink):
    """A channel that carries requests one at a time. Subclasses say how a response is put on it."""

    response: ResponseWriter | None = None

    def __init__(self, network: Network, channel: int, handler: RequestHandler) -> None:
        super().__init__(network, channel)
        self._handler = handler

    def send_head(self, status: int, headers: list[tuple[str, str]]) -> None:
        raise NotImplementedError

    def send_body(self, data: bytes) -> None:
        raise NotImplementedError

    def send_end(self) -> None:
        raise NotImplementedError

    def handle(self, request: HttpExchange) -> None:
        respond, message = partial(self._respond, request), from_bytes(request.body) if request.body else None
        is_message = isinstance(message, dict) and "jsonrpc" in message
        self.up.put_first(*self.reading(message, respond) if is_message else [respond])

    def _respond(self, request: HttpExchange) -> None:
        self.response = ResponseWriter(self)
        self._handler(request, self.response)

    def release(self) -> None:
        super().release()
        response, self.response = self.response, None
        if response is not None:
            response.link = None
            if response.on_gone is not None:
                response.on_gone()


class SimulatedTcp(SimulatedHttp):
    """A TCP connection, on which h11 reads the requests and writes the responses."""

    def __init__(self, network: Network, channel: int, handler: RequestHandler, target: Tcp) -> None:
        super().__init__(network, channel, handler)
        self._target = target
        self._h11 = h11.Connection(h11.SERVER)

    def serve(self, item: bytes | None) -> None:
        if item is None:
            self.hang_up(None)
            return
        self._h11.receive_data(item)
        try:
            self._read_request()
        except h11.RemoteProtocolError:
            self.network.skip(Skipped(self.channel, item))
            self.hang_up(None)

    def _read_request(self) -> None:
        while self.served and (event := self._h11.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
            if isinstance(event, h11.Request):
                target = self._target
                url = Url("https" if target.tls else "http", target.host, target.port, event.target.decode())
                headers = [(name.decode(), value.decode("latin-1")) for name, value in event.headers]
                self._request = HttpExchange(event.method.decode(), url, headers)
            elif isinstance(event, h11.Data):
                self._request.body += event.data
            else:
                self.handle(self._request)

    def sever(self, clean: bool) -> None:
        if clean:
            self.down.put(Received(self.channel, b""))
        super().sever(clean)

    def send_head(self, status: int, headers: list[tuple[str, str]]) -> None:
        self._send(
            h11.Response(
                status_code=status, headers=[(name.encode(), value.encode("latin-1")) for name, value in headers]
            )
        )

    def send_body(self, data: bytes) -> None:
        self._send(h11.Data(data))

    def send_end(self) -> None:
        self._send(h11.EndOfMessage())
        if self._h11.our_state is h11.DONE:
            self._h11.start_next_cycle()
        else:  # either side said `Connection: close`
            self.sever(clean=True)

    def _send(self, event: Any) -> None:
        if data := self._h11.send(event):
            self.down.put(data)


class SimulatedExchange(SimulatedHttp):
    """One request and its response, as a borrowed HTTP client would report them."""

    def __init__(self, network: Network, channel: int, handler: RequestHandler, request: HttpExchange) -> None:
        super().__init__(network, channel, handler)
        self._request = request

    def connected(self) -> None:
        self.up.put(self._request)

    def serve(self, item: HttpExchange | None) -> None:
        if item is None:
            self.hang_up(None)
        else:
            self.handle(item)

    def sever(self, clean: bool) -> None:
        self.hang_up("Server disconnected" if clean else "Connection reset by peer")

    def send_head(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.down.put(Received(self.channel, HttpHead(status, headers)))

    def send_body(self, data: bytes) -> None:
        self.down.put(data)

    def send_end(self) -> None:
        self.hang_up(None)
