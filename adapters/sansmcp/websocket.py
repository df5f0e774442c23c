"""MCP over a WebSocket (RFC 6455): one message to a text message, under the subprotocol `mcp`.

It uses public names alone, so it is also an example of a `Framing`. It is no part of the core because wsproto draws
random bytes, for the handshake's key and for each frame's mask.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from math import inf

from sansmcp_core import (
    ConnectError,
    ConnectionClosedError,
    Framed,
    Framing,
    HttpError,
    MCPError,
    Streamable,
    Tcp,
    Url,
    UsageError,
    __version__,
    find_secrets,
    parse_url,
    printable,
)

try:
    from wsproto import ConnectionType, WSConnection, events
    from wsproto.connection import ConnectionState
    from wsproto.utilities import RemoteProtocolError
except ModuleNotFoundError as error:
    raise UsageError("ws:// and wss:// need wsproto: install sansmcp[websocket]") from error

__all__ = ["WebSocket"]

NORMAL_CLOSURE = 1000
PING_INTERVAL = 30.0  # seconds of silence before a ping, and then for its answer
OWNED_HEADERS = ("host", "upgrade", "connection", "content-length", "transfer-encoding")  # and sec-websocket-*
ADVICE = {
    401: "sign in or supply credentials",
    403: "check the path in the URL, and the credentials",
    404: "check the path in the URL",
}


class WebSocket(Framed):
    """The binding for a ws:// or wss:// URL. `headers` go with the handshake. Raises `ConnectError` for a bad URL."""

    def __init__(self, url: str, *, headers: Mapping[str, str] | None = None, connect_timeout: float = inf) -> None:
        address = parse_url(url, websocket=True)
        if address.scheme not in ("ws", "wss"):
            raise ConnectError(f"The URL {address} must start with ws:// or wss://")
        Streamable("http://localhost", headers=headers)  # it refuses a header that is not one line, without quoting it
        given = {name.lower(): value.strip() for name, value in (headers or {}).items()}
        if address.user:
            given.setdefault("authorization", address.basic_credentials)
        given.setdefault("user-agent", f"sansmcp/{__version__}")
        sent = [each for each in given.items() if each[0] not in OWNED_HEADERS and "sec-websocket-" not in each[0]]
        super().__init__(
            Tcp(address.host, address.port, tls=address.scheme == "wss"),
            partial(_ClientEnd, address, sent),
            connect_timeout=connect_timeout,
            secrets=find_secrets(url=url, headers=sent),
            ping_interval=PING_INTERVAL,
        )


class _ClientEnd(Framing):
    """One connection, from the handshake to the close frame."""

    def __init__(self, url: Url, headers: list[tuple[str, str]]) -> None:
        self.ready = False
        self._url = url
        self._socket = WSConnection(ConnectionType.CLIENT)
        self._close_code = NORMAL_CLOSURE
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        request = events.Request(url.authority, url.target, extra_headers=encoded, subprotocols=["mcp"])
        self._outgoing, self._pong = self._socket.send(request), b""

    def encode(self, message: bytes) -> bytes:
        return self._socket.send(events.TextMessage(message.decode()))

    def decode(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        try:
            self._socket.receive_data(data)
        except (RemoteProtocolError, UnicodeError) as error:
            raise ConnectError(
                f"{self._url} does not answer as a WebSocket does ({printable(str(error)[:100])}); "
                "check the port, and whether it needs wss://"
            ) from None
        for event in self._socket.events():
            match event:
                case events.TextMessage():
                    yield event.data.encode(), event.message_finished
                case events.BytesMessage():
                    yield bytes(event.data), event.message_finished
                case events.Ping():  # only the latest needs an answer (RFC 6455, section 5.5.3)
                    self._pong = self._socket.send(event.response())
                    yield b"", False
                case events.Pong():
                    yield b"", False
                case events.AcceptConnection():  # many servers name no subprotocol, and speak this one all the same
                    self.ready = True
                # wsproto takes an interim response, such as 103, for a refusal too, but reads on (RFC 9110, 15.2).
                case events.RejectConnection() if event.status_code >= 200:
                    raise self._refusal(event)
                case events.CloseConnection():  # also how wsproto reports a frame that breaks the protocol
                    self._close_code = event.code
                    said = f": {printable(event.reason[:200])}" if event.reason else ""
                    raise ConnectionClosedError(f"The WebSocket closed with code {event.code:d}{said}")

    def outgoing(self) -> bytes:
        data, self._pong, self._outgoing = self._pong + self._outgoing, b"", b""
        return data

    def ping(self) -> None:
        self._outgoing = self._socket.send(events.Ping())

    def close(self) -> None:
        if self._socket.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._outgoing = self._socket.send(events.CloseConnection(self._close_code))

    def _refusal(self, response: events.RejectConnection) -> MCPError:
        status = response.status_code
        text = f"{self._url} answered HTTP {status} in place of opening a WebSocket"
        if status < 300:
            return ConnectError(f"{text}: if it serves Streamable HTTP, use http:// or https:// in the URL")
        advice = "redirects are not followed, so give the final URL" if status < 400 else ADVICE.get(status)
        retry_after = dict(response.headers).get(b"retry-after", b"").decode("latin-1") or None
        error = HttpError(f"{text}: {advice}" if advice else text, status, retry_after)
        challenges = [value for name, value in response.headers if name == b"www-authenticate"]
        error.challenge = b", ".join(challenges).decode("latin-1")
        return error
