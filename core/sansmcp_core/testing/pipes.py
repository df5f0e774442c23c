"""The server's end of a channel that is one whole conversation: a peer, or a process."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sansmcp_core.bindings.framed import Framing
from sansmcp_core.machine.io import Ended, Exited, How, Received
from sansmcp_core.protocol.errors import MCPError
from sansmcp_core.protocol.numbers import read_exactly, write_exactly

from .conversation import ServerOutput
from .network import Network, SimulatedLink
from .steps import Crash, Garbage, HangUp


def to_bytes(what: Any) -> bytes:
    """A message or garbage, as JavaScript would write it: in UTF-8, with only a lone surrogate escaped."""
    text = what.text if isinstance(what, Garbage) else write_exactly(what, ensure_ascii=False, separators=(",", ":"))
    return text if isinstance(text, bytes) else text.encode(errors="backslashreplace")


def from_bytes(data: bytes) -> Any:
    """The JSON value, or else the bytes as they are."""
    try:
        return read_exactly(data)
    except (ValueError, RecursionError):
        return data


class SimulatedPeer(SimulatedLink):
    """The far end of a custom transport, which carries dicts."""

    def __init__(self, network: Network, channel: int) -> None:
        super().__init__(network, channel)
        self._conversation = network.converse(network.now, self._say) if self.served else None

    def serve(self, item: Any) -> None:
        if item is not None:
            self.read(item)
        elif not self.network.lingering or self.channel not in self.network.links:
            self.crash(Crash(0))

    def read(self, item: Any) -> None:
        self.up.put_first(*self.reading(item, partial(self._receive, item)))

    def _receive(self, message: Any) -> None:
        assert self._conversation is not None
        self._conversation.receive(message, self.network.now)
        self.network.pump()

    def say(self, what: Any) -> None:
        self.down.put(Received(self.channel, what.text if isinstance(what, Garbage) else what))

    def crash(self, crash: Crash, orphan: bool = False) -> None:
        self.hang_up(f"the server exited with code {crash.code}" if crash.code else None)

    def release(self) -> None:
        super().release()
        assert self._conversation is not None
        self._conversation.close()

    def _say(self, output: ServerOutput) -> None:
        if isinstance(output.what, Crash):
            self.crash(output.what)
        elif isinstance(output.what, HangUp):
            self.sever(clean=True)
        elif self.served:
            self.say(output.what)


class LineFraming(Framing):
    """The server's end of stdio."""

    def encode(self, message: bytes) -> bytes:
        return message + b"\n"

    def decode(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        *lines, rest = data.split(b"\n")
        yield from ((line, True) for line in lines)
        yield rest, False


class SimulatedSocket(SimulatedPeer):
    """A socket that carries messages as the server's `framing` has them."""

    def __init__(self, network: Network, channel: int, framing: Framing) -> None:
        super().__init__(network, channel)
        self._framing = framing
        self._unread = b""
        self._unsaid: list[bytes] = []  # messages that wait for the end of a handshake
        self._ended = False
        if self.served:
            self._flush()

    def read(self, item: bytes) -> None:
        pieces = []
        try:
            for piece in self._framing.decode(item):
                pieces.append(piece)
        except MCPError:  # the client has said goodbye, or is turned away; any other exception is the test's to see
            self._ended = True
        self._flush()
        steps: list[Callable[[], object]] = []
        for data, last in pieces:
            self._unread += data
            if last and self._unread:  # an empty one keeps the connection alive
                message, self._unread = from_bytes(self._unread), b""
                steps += self.reading(message, partial(self._receive, message))
        self.up.put_first(*steps, *[self._say_goodbye] * self._ended)

    def _say_goodbye(self) -> None:
        self._framing.close()
        self._flush()
        self.serve(None)

    def say(self, what: Any) -> None:
        self._unsaid.append(to_bytes(what))
        self._flush()

    def _flush(self) -> None:
        if data := self._framing.outgoing():
            self.down.put(data)
        while self._unsaid and self._framing.ready and not self._ended:
            self.down.put(self._framing.encode(self._unsaid.pop(0)))


class SimulatedProcess(SimulatedSocket):
    """A child process: messages on its pipes, and an exit code when it ends."""

    REFUSAL = "No such file or directory"
    _mute = False
    _exit: Ended | None = None

    def say(self, what: Any) -> None:
        if not self._mute:
            super().say(what)

    def read(self, item: bytes) -> None:
        if not self._mute:
            super().read(item)

    def cut(self, after: int, clean: bool) -> None:
        if after <= 0 and any(item == Received(self.channel, b"") for _, item in self.down.queue):
            self._mute = False  # the end of its output is lost with the rest, and must be told again
        super().cut(after, clean)

    def sever(self, clean: bool) -> None:
        if not self._mute:
            self._mute = True
            self.down.put(Received(self.channel, b""))
        if self._exit is not None:  # the cut came after its death, which must still be told
            self.hang_up(self._exit.reason, self._exit.stderr)

    def crash(self, crash: Crash, orphan: bool = False) -> None:
        if not self.served:
            return
        first, self._exit = self._exit is None, self._exit or Ended(self.channel, crash.code, crash.stderr)
        if orphan and first:
            assert self._conversation is not None
            self._conversation.close()
            self.down.put(Exited(self.channel, crash.code, crash.stderr))
        else:
            self.sever(clean=True)

    def serve(self, item: Any) -> None:
        if self._exit is None:  # an orphan does not read
            super().serve(item)

    def close(self, how: How) -> None:
        self.is_killed |= how is How.KILL
        if how is How.EOF:
            self.up.put(None)
        elif how is How.KILL or not self.network.lingering:
            signal = Crash(-9 if how is How.KILL else -15)
            self.network.at(self.network.later(self.network.latency), lambda: self.crash(signal))
