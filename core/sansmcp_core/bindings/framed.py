"""A transport that is only a way to turn messages into bytes and back. All the rest is shared with stdio."""

from collections.abc import Callable, Iterable
from functools import partial
from math import inf

from sansmcp_core.machine.binding import Envelope, FullOwner, encode
from sansmcp_core.machine.framing import EDGE, receive, refuse_large, too_large
from sansmcp_core.machine.io import Target
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.checks import check_positive
from sansmcp_core.protocol.config import MIB
from sansmcp_core.protocol.errors import ConnectError, ConnectionClosedError, MCPError, UsageError

from .heartbeat import Heartbeat
from .lines import MAX_DISCARDED
from .outbox import Outbox, describe_failure, refuse
from .pipe import Pipe
from .stdio import Stdio

OVERHEAD = MIB  # bytes that a framing may be given beyond the largest message, before it must yield something


class Framing:
    """Turns one connection's messages, which are bytes of JSON, into bytes on the wire and back.

    Write `encode` and `decode`. The rest is for a protocol that has a handshake or messages of its own:

    - To send bytes of your own, such as a greeting or a pong, return them once from `outgoing`.
    - To hold messages back during a handshake, keep `ready` False until it is over.
    - To notice a silent peer, give `Framed` a `ping_interval`, and write `ping`.
    - To say goodbye, prepare it in `close`.

    `sansmcp.websocket.WebSocket` is built on such a framing.
    """

    ready = True  # False during a handshake; no message is encoded until it is True

    def encode(self, message: bytes) -> bytes:
        """The bytes that carry `message`, which are written at once. Raise `NotSentError` to refuse it.

        It is called just as a message leaves, so you may number or compress messages. One that is cancelled while it
        waits is never encoded.
        """
        raise NotImplementedError

    def decode(self, data: bytes) -> Iterable[tuple[bytes, bool]]:
        """Take the next bytes, and yield each piece of a message in them with whether it is that message's last.

        The bytes may be split anywhere. The client joins the pieces, and holds them to `Limits.max_message_bytes`. For
        a heartbeat, yield `b"", False`: a framing that takes 1 MiB more than the largest message without yielding is
        cut off.

        An exception ends the connection, after the pieces that came before it. An `MCPError` reaches the callers as it
        is.
        """
        raise NotImplementedError

    def outgoing(self) -> bytes:
        """Hand over the framing's own bytes, once.

        It is asked on connecting and after `decode` or `ping`, whenever the connection has room, and once more after
        `close`.
        """
        return b""

    def ping(self) -> None:
        """The peer has been silent for `ping_interval`. Prepare for `outgoing` something that it must answer."""
        raise NotImplementedError

    def close(self) -> None:
        """The connection is ending. What `outgoing` gives next is the last that is written."""


class Framed(Stdio):
    """The binding for a `Framing`, over a `Process`, `Tcp` or `Unix` target. `framing()` is called for each connection.

    `connect_timeout` is seconds until the framing is `ready`. `secrets` are left out of errors and warnings.
    After `ping_interval` seconds of silence the framing is asked to `ping`, and the peer has as long again to answer.

    Under a client, the TLS and proxy settings of `http_client` apply to a `Tcp` target, and a proxy is always asked for
    a tunnel. A `Process` with no `env` gets the same short environment as any other server. For one message on each
    line you need no framing: use `Stdio`.
    """

    def __init__(
        self,
        target: Target,
        framing: Callable[[], Framing],
        *,
        connect_timeout: float = inf,
        secrets: Iterable[str] = (),
        ping_interval: float = inf,
    ) -> None:
        if not callable(framing):
            raise UsageError("Each connection needs a framing of its own: give the class, or a function that makes one")
        check_positive("connect_timeout", connect_timeout)
        check_positive("ping_interval", ping_interval)
        super().__init__(target)
        self._ping_interval = ping_interval
        self._framing = framing
        self._connect_timeout = connect_timeout
        self._secrets = [secrets] if isinstance(secrets, str) else list(secrets)

    def _start(self, port: FullPort, owner: FullOwner) -> None:
        port.secrets.add(self._secrets)
        try:
            framing = self._framing()
        except Exception as error:
            port.soon(partial(owner.lost, ConnectError(f"The framing could not be made: {describe_failure(error)}")))
        else:
            self._use(_FramedPipe(self._target, port, owner, framing, self._connect_timeout, self._ping_interval))

    def send(self, envelope: Envelope) -> None:
        """Send a message, or keep it until the channel has room."""
        self._outbox.put(envelope, encode(envelope))

    def abandon(self, envelope: Envelope) -> bool:
        if isinstance(self._pipe, _FramedPipe) and self._pipe.heartbeat is not None:
            self._pipe.heartbeat.abandoned(envelope)
        return super().abandon(envelope)


class _PieceJoiner:
    """Joins pieces into messages, holding at most one. One that is too large is skipped, and fails only its call."""

    def __init__(self, port: FullPort, owner: FullOwner) -> None:
        self._port = port
        self._owner = owner
        self._limit = port.limits.max_message_bytes
        self._message = bytearray()  # the unfinished one, or only its start once it is too large
        self._end = b""  # the last bytes of a message that is too large
        self._size = 0
        self.stopped = False

    @property
    def endless(self) -> bool:
        return self._size > self._limit + MAX_DISCARDED

    def stop(self) -> None:
        self.stopped = True
        self._port.arrivals.ended(None)

    def flush(self) -> None:
        """A message that the end of the stream cut short is no message."""

    def take(self, piece: bytes, last: bool) -> None:
        port = self._port
        was_too_large = self._size > self._limit
        self._size += len(piece)
        if was_too_large:
            self._end = (self._end + piece[-EDGE:])[-EDGE:]
        else:
            self._message += piece
            if self._size > self._limit:
                self._message, self._end = self._message[:EDGE], bytes(self._message[-EDGE:])
                port.arrivals.ended(None)
                refuse_large(self._message, None, port, self._owner)
            elif piece and not last:
                port.arrivals.grew(None, port.now)
        if last and not self.stopped:
            message, size, self._message, self._size = self._message, self._size, bytearray(), 0
            port.arrivals.ended(None)
            if size > self._limit:
                refuse_large(message, self._end, port, self._owner)
            else:
                receive(message, port, self._owner)


class _FramedPipe(Pipe):
    """One connection. The framing is never called from inside itself, and nothing that it raises escapes."""

    def __init__(
        self,
        target: Target,
        port: FullPort,
        owner: FullOwner,
        framing: Framing,
        connect_timeout: float,
        ping_interval: float,
    ) -> None:
        self._pieces = _PieceJoiner(port, owner)
        super().__init__(target, port, owner, self._pieces)
        self.outbox = Outbox(port, self._channel, self._encode)
        self._framing = framing
        self._ping_interval = ping_interval
        self.heartbeat: Heartbeat | None = None  # once the framing is ready
        self._writable = False
        self._undecoded = 0  # bytes given to the framing since it last yielded
        too_slow = f"Timed out after {connect_timeout:g} s connecting to {self._name} (connect_timeout)"
        self._connecting = port.after(connect_timeout, lambda: self._lose(ConnectError(too_slow)))

    def close(self) -> None:
        self._connecting.cancel()
        if self.heartbeat is not None:
            self.heartbeat.stop()
        super().close()

    def _finish(self) -> None:
        super()._finish()
        try:
            self._framing.close()
            self._write_its_own()
        except Exception as error:
            self._port.warn("transport", f"The framing failed to close: {describe_failure(error)}", error)

    def _encode(self, envelope: Envelope, message: bytes) -> bytes | None:
        try:
            return bytes(self._framing.encode(message))
        except Exception as error:
            self._port.soon(partial(self._refuse, envelope, describe_failure(error)))
            return None

    def _refuse(self, envelope: Envelope, reason: str) -> None:
        if not self._pieces.stopped:
            put = self.outbox.put
            refuse(envelope.message, reason, self._port, self._owner, lambda other: put(other, encode(other)))

    def _write_its_own(self) -> None:
        if data := self._framing.outgoing():
            self._port.write(self._channel, bytes(data))

    def _ping(self) -> None:
        try:
            self._framing.ping()
        except Exception as error:
            self._lose(self._blame(error))
        else:
            self._feed(b"")

    def _set_writable(self, writable: bool) -> None:
        if self.heartbeat is not None and not self._writable:  # the peer is reading, and a ping would wait its turn
            self.heartbeat.heard()
        self._writable = writable
        self._feed(b"")

    def _feed(self, data: bytes) -> None:
        if self._pieces.stopped:
            return
        pieces: list[tuple[bytes, bool]] = []
        failure = None
        if data and self.heartbeat is not None:
            self.heartbeat.heard()
        try:
            for piece, last in self._framing.decode(data) if data else ():
                pieces.append((bytes(piece), last))
            if self._writable:  # or a peer that pings and never reads could pile up our answers
                self._write_its_own()
        except Exception as error:
            failure = self._blame(error)
            self.outbox.shut()
        self._undecoded = 0 if pieces else self._undecoded + len(data)
        if self._framing.ready:
            self._connecting.cancel()
            if self.heartbeat is None and self._ping_interval < inf:
                self.heartbeat = Heartbeat(self._port, self._owner, self._ping_interval, self._ping, self._lose)
            super()._set_writable(self._writable)
        for piece, last in pieces:
            if not self._pieces.stopped:
                self._pieces.take(piece, last)
        if failure is not None:
            self._lose(failure)
        elif self._pieces.endless or self._undecoded > self._port.limits.max_message_bytes + OVERHEAD:
            self._lose(too_large(self._port))

    def _blame(self, error: Exception) -> MCPError:
        if not isinstance(error, MCPError):
            kind = ConnectionClosedError if self._connected else ConnectError
            return kind(f"The framing failed: {describe_failure(error)}")
        error = error.copy()
        error.may_have_run = None  # it ends every call, so it cannot vouch that none has run
        return error
