"""JSON-RPC dicts straight through: in-memory servers and custom transports."""

from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner
from sansmcp_core.machine.io import EOF, ChannelInput, Close, Ended, Peer, Received, Writable
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.errors import (
    AuthError,
    ConnectError,
    ConnectionClosedError,
    LimitError,
    MCPError,
    NotSentError,
    ProtocolError,
    UsageError,
    excerpt,
)
from sansmcp_core.protocol.jsonrpc import TooDeepError, plain

from .outbox import Outbox, refuse


class Messages(FullBinding):
    """Each message is copied as JSON would copy it, so a test in memory behaves as on a wire.

    `reopens` says whether the driver can open its `Peer` more than once. `one_user` promises that the peer takes every
    request to come from the same user; without it, nothing private is kept from one call to the next. `peer` is
    the target to open, for a driver that has several.
    """

    def __init__(self, *, reopens: bool = False, one_user: bool = False, peer: Peer | None = None) -> None:
        self._peer = peer or Peer()
        self.reopens = reopens
        self.one_user = one_user
        self._channel: int | None = None
        self._closing: dict[int, Timer] = {}  # each channel that has been told to end, and when it will be killed

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        self._port, self._owner = port, owner
        self._connected = False
        self._channel = port.open(self._peer, self._handle)
        self._outbox = Outbox(port, self._channel)

    def send(self, envelope: Envelope) -> None:
        self._outbox.put(envelope, plain(envelope.message, self._port.limits.max_depth))

    def abandon(self, envelope: Envelope) -> bool:
        self._outbox.take_back(envelope)
        return envelope.written

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is None:
            return
        port = self._port
        if self._connected:
            self._outbox.finish()
            port.emit(Close(channel, EOF))
            # A wrapped stdio transport needs this long: it waits after closing the input, terminating and killing.
            self._closing[channel] = port.after(3 * port.config.timeouts.shutdown, lambda: self._kill(channel))
        else:
            port.drop(channel)

    def _kill(self, channel: int) -> None:
        del self._closing[channel]
        self._port.drop(channel)

    def _handle(self, input: ChannelInput) -> None:
        if input.channel != self._channel:
            if isinstance(input, Ended) and input.channel in self._closing:
                self._closing.pop(input.channel).cancel()
            return
        if isinstance(input, Received):
            self._receive(input.data)
        elif isinstance(input, Writable):
            self._outbox.set_writable(input.ready)
            if not self._connected:
                self._connected = True
                self._owner.connected()
        elif isinstance(input, Ended):
            self._channel = None
            self._outbox.shut()
            why = f": {excerpt(str(input.reason), 1000)}" if input.reason else ""
            if input.refused:
                self._owner.lost(AuthError(why.removeprefix(": ") or "The transport's credentials were refused"))
            elif self._connected:
                self._owner.lost(ConnectionClosedError(f"The transport closed{why}"))
            else:
                self._owner.lost(ConnectError(f"The transport could not be opened{why}"))

    def _receive(self, data: object) -> None:
        if isinstance(data, Exception):
            if isinstance(data, NotSentError) and isinstance(data.data, dict):
                refuse(data.data, excerpt(data.message, 1000), self._port, self._owner, self.send)
                return
            self._port.warn("transport", f"The transport reported {type(data).__name__}: {excerpt(str(data))}", data)
            return
        try:
            message = plain(data, self._port.limits.max_depth, nan=not self._port.config.strict)
        except UsageError as flaw:
            kind = LimitError if isinstance(flaw, TooDeepError) else ProtocolError
            error: MCPError = kind(f"The transport yielded a message that no wire could carry. {flaw}")
            if isinstance(data, dict) and "method" not in data and isinstance(data.get("id"), int):
                self._owner.failed(data["id"], error)
            else:
                self._owner.broke_rule("output", error.message)
        else:
            self._owner.deliver(message)
