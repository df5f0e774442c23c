"""One connection on a channel of bytes: how it opens, why it was lost, and shutting its process down."""

import re
from typing import Protocol

from sansmcp_core.machine.binding import FullOwner
from sansmcp_core.machine.io import (
    EOF,
    KILL,
    TERMINATE,
    ChannelInput,
    Close,
    Exited,
    How,
    Process,
    Received,
    Target,
    Tcp,
    Unix,
    Writable,
)
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import ConnectError, ConnectionClosedError, MCPError, ProcessError, excerpt, printable

from .exit_codes import describe_exit
from .outbox import Outbox

EXIT_WAIT = 1.0  # seconds from the end of a process's output to its exit code, which explains more
STDERR_QUOTED = 600  # characters
STACK_FRAME = re.compile(r"\s+at \S")  # as Node, Java and .NET write one


def _quotable(stderr: str) -> str:
    """The end of a server's standard error, on one line."""
    lines = [line for line in stderr.splitlines() if line.strip()]
    if len(" | ".join(lines)) > STDERR_QUOTED:
        # These frames come after the error's message, and would push it out.
        lines = [line for line in lines if not STACK_FRAME.match(line)] or lines
    tail = " | ".join(line.strip() for line in lines)
    return tail if len(tail) <= STDERR_QUOTED else "..." + tail[-STDERR_QUOTED:]


class Splitter(Protocol):
    """Finds the messages in what a pipe reads."""

    stopped: bool

    @property
    def endless(self) -> bool: ...

    def stop(self) -> None: ...

    def flush(self) -> None: ...


class Pipe:
    """One run of the server. It goes on shutting down while its successor starts."""

    def __init__(self, target: Target, port: FullPort, owner: FullOwner, splitter: Splitter) -> None:
        self._target = target
        self._port = port
        self._owner = owner
        self._channel = port.open(target, self._handle)
        self._splitter = splitter
        self._opened = False  # the channel is open
        self._connected = False  # the owner has been told that messages can flow
        self._steps_left: list[How] = [EOF, TERMINATE, KILL]  # the ways to end it that have yet to be tried
        self._timer = port.timer(self._time_up)
        self.outbox = Outbox(port, self._channel)

    def close(self) -> None:
        if self._splitter.stopped:
            return
        self._splitter.stop()
        if self._channel in self._port.channels:
            if self._opened:
                self._finish()
            self._shut_down_further()

    @property
    def _name(self) -> str:
        """What an error calls the server."""
        match self._target:
            case Process(argv):
                return f"'{excerpt(self._port.secrets.hide(str(argv[0])))}'"
            case Tcp(host, port):
                return f"the server at {excerpt(host)}, port {port}"
            case Unix(path):
                return f"the server at {excerpt(path)}"
        return "the server"

    def _feed(self, data: bytes) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """Write the last that will be written."""
        self.outbox.finish()

    def _set_writable(self, writable: bool) -> None:
        self.outbox.set_writable(writable)
        if not self._connected:
            self._connected = True
            self._owner.connected()

    def _shut_down_further(self) -> None:
        """Try the next, harsher way to end the channel, and give that some time to work."""
        if not self._steps_left or (self._steps_left == [KILL] and not isinstance(self._target, Process)):
            self._port.drop(self._channel)
        else:
            self._port.emit(Close(self._channel, self._steps_left.pop(0)))
            self._timer.set(self._port.now + self._port.config.timeouts.shutdown)

    def _time_up(self) -> None:
        if self._splitter.stopped:
            self._shut_down_further()
        elif self._opened and not self._connected:
            self._lose(self._explain(None, ""))
        else:
            self._lose(ConnectionClosedError("The server closed its input or output"))

    def _handle(self, input: ChannelInput) -> None:
        if isinstance(input, Received):
            if input.data:
                self._feed(input.data)
            elif not self._splitter.stopped:
                self._timer.set(self._port.now + (EXIT_WAIT if isinstance(self._target, Process) else 0))
                self._lose(None)
        elif isinstance(input, Writable):
            if not self._splitter.stopped:
                self._opened = True
                self._set_writable(input.ready)
        elif isinstance(input, Exited):
            self._lose(self._explain(input.code, input.stderr))
            if self._steps_left[:1] == [TERMINATE]:  # its children may live on, and not read their input
                self._shut_down_further()
        else:
            self._timer.cancel()
            self._lose(self._explain(input.reason, input.stderr))

    def _lose(self, error: MCPError | None) -> None:
        """With no `error`, the output has ended and the reason is still to come."""
        if not self._splitter.stopped and not self._splitter.endless:
            self.outbox.shut()  # what is sent from now on could never be answered
            self._splitter.flush()  # a last message may lack its newline
        if not self._splitter.stopped and error is not None:
            self.close()
            self._owner.lost(error)

    def _explain(self, reason: int | str | None, stderr: str) -> MCPError:
        target, name = self._target, self._name
        if isinstance(target, Process):
            stderr = self._port.secrets.hide(stderr, cut=True)  # the driver keeps only its end
        if isinstance(reason, int):
            tail = _quotable(stderr)
            said = f"; its stderr ends: {printable(tail)}" if tail else ""
            return ProcessError(f"The server {name} {describe_exit(reason)}{said}", reason, stderr)
        if self._connected:
            return ConnectionClosedError("The connection to the server closed" + (f": {reason}" if reason else ""))
        if self._opened:
            return ConnectError(f"Cannot connect to {name}: {reason or 'it hung up during the handshake'}")
        verb = "start" if isinstance(target, Process) else "reach"
        return ConnectError(f"Cannot {verb} {name}: {reason or 'it closed at once'}")
