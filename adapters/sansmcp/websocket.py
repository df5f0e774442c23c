"""MCP over a WebSocket (RFC 6455): one message to a text message, under the subprotocol `mcp`.

It is no part of the core because wsproto draws random bytes, for the handshake's key and for each frame's mask.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from math import inf

from sansmcp_core import ConnectError, Framed, Framing, UsageError
from sansmcp_core.bindings.websocket_handshake import WebSocketHandshake, closure
from sansmcp_core.protocol.errors import printable

try:
    from wsproto import ConnectionType, WSConnection, events
    from wsproto.connection import ConnectionState
    from wsproto.utilities import RemoteProtocolError
except ModuleNotFoundError as error:
    raise UsageError("ws:// and wss:// need wsproto: install sansmcp[websocket]") from error

__all__ = ["WebSocket"]

NORMAL_CLOSURE = 1000
PING_INTERVAL = 30.0  # seconds of silence before a ping, and then for its answer


class WebSocket(Framed):
    """The binding for a ws:// or wss:// URL. `headers` go with the handshake. Raises `ConnectError` for a bad URL."""

    def __init__(self, url: str, *, headers: Mapping[str, str] | None = None, connect_timeout: float = inf) -> None:
        handshake = WebSocketHandshake(url, headers)
        super().__init__(
            handshake.target,
            partial(_WebSocketFraming, handshake),
            connect_timeout=connect_timeout,
            secrets=handshake.secrets,
            ping_interval=PING_INTERVAL,
        )


class _WebSocketFraming(Framing):
    """One connection, from the handshake to the close frame."""

    def __init__(self, handshake: WebSocketHandshake) -> None:
        self.ready = False
        self._handshake, url = handshake, handshake.url
        self._socket = WSConnection(ConnectionType.CLIENT)
        self._close_code = NORMAL_CLOSURE
        encoded = [(name.encode(), value.encode()) for name, value in handshake.headers]
        request = events.Request(url.authority, url.target, extra_headers=encoded, subprotocols=["mcp"])
        self._outgoing, self._pong = self._socket.send(request), b""

    def encode(self, message: bytes) -> bytes:
        return self._socket.send(events.TextMessage(message.decode()))

    def decode(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        try:
            self._socket.receive_data(data)
        except (RemoteProtocolError, UnicodeError) as error:
            raise ConnectError(
                f"{self._handshake.url} does not answer as a WebSocket does ({printable(str(error)[:100])}); "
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
                case events.RejectConnection():  # or an interim response, after which wsproto reads on
                    if (refusal := self._handshake.refusal(event.status_code, event.headers)) is not None:
                        raise refusal
                case events.CloseConnection():  # also how wsproto reports a frame that breaks the protocol
                    self._close_code = event.code
                    raise closure(event.code, event.reason)

    def outgoing(self) -> bytes:
        data, self._pong, self._outgoing = self._pong + self._outgoing, b"", b""
        return data

    def ping(self) -> None:
        self._outgoing = self._socket.send(events.Ping())

    def close(self) -> None:
        if self._socket.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._outgoing = self._socket.send(events.CloseConnection(self._close_code))
