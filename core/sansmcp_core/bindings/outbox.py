"""Back-pressure for a binding with one channel, and what becomes of a message that a transport refuses."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from sansmcp_core.machine.binding import Envelope, Reader
from sansmcp_core.machine.io import Message, Write
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import INTERNAL_ERROR, MCPError, NotSentError, excerpt

BURST = 64 * 1024  # bytes of requests to hand over at once; the driver may then report the channel full


def describe_failure(error: Exception) -> str:
    """What a transport's own code raised, in words for an error message."""
    text = error.message if isinstance(error, MCPError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return excerpt(text, 1000)


def refuse(message: Message, reason: str, port: FullPort, owner: Reader, send: Callable[[Envelope], None]) -> None:
    """A refused request fails its call. An error goes in place of a refused result, or the peer would wait for ever."""
    if "method" in message and "id" in message:
        owner.failed(message["id"], NotSentError(f"The transport refused the message: {reason}"))
        return
    port.warn("transport", f"The transport refused {excerpt(str(message.get('method', 'a reply')))}: {reason}")
    if "result" in message:
        error = {"code": INTERNAL_ERROR, "message": "The transport refused to carry the result"}
        send(Envelope({"jsonrpc": "2.0", "id": message.get("id"), "error": error}))


class Outbox:
    """While the channel is not writable, messages wait here, where a cancelled one leaves no trace.

    `encode` has the last word on each message, just as it leaves: the bytes to write, or None if it is refused.
    """

    def __init__(
        self, port: FullPort, channel: int, encode: Callable[[Envelope, Any], bytes | None] | None = None
    ) -> None:
        self._encode = encode
        self._port = port
        self._channel = channel
        self._waiting: OrderedDict[Envelope, Any] = OrderedDict()
        self._writable = False
        self._shut = False
        self._room = BURST

    def put(self, envelope: Envelope, data: Any) -> None:
        if self._writable and self._room > 0:
            self._write(envelope, data)
        else:
            envelope.written = envelope.settled = False
            if not self._shut:
                self._waiting[envelope] = data

    def take_back(self, envelope: Envelope) -> None:
        self._waiting.pop(envelope, None)

    def set_writable(self, writable: bool) -> None:
        self._writable = writable and not self._shut
        while self._waiting and self._writable and self._room > 0:
            self._write(*self._waiting.popitem(last=False))

    def finish(self) -> None:
        """Before closing: write the notices and replies, and drop the requests, whose answers nobody would read."""
        for envelope, data in self._waiting.items():
            if envelope.waiter is None and not self._shut:
                self._write(envelope, data)
        self._waiting.clear()
        self.shut()

    def shut(self) -> None:
        """Nothing more is written."""
        self._writable, self._shut = False, True

    def _write(self, envelope: Envelope, data: Any) -> None:
        port = self._port
        if self._encode is not None and (data := self._encode(envelope, data)) is None:
            envelope.written, envelope.settled = False, True
            return
        if not port.outputs:  # the driver has taken the last burst
            self._room = BURST
        envelope.written = envelope.settled = True
        port.emit(Write(self._channel, data))
        if envelope.waiter is not None:
            self._room -= len(data) if type(data) is bytes else BURST  # a dict's size is not known
            if self._room <= 0:
                port.when_drained.append(self._resume)

    def _resume(self) -> None:
        self._room = BURST
        self.set_writable(self._writable)
