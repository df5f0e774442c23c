"""One conversation on one channel of bytes, by default a message a line, and the shutdown ladder for a process."""

from signal import Signals
from typing import Protocol

from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner, encode
from sansmcp_core.machine.framing import too_large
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
from sansmcp_core.protocol.secrets import find_secrets

from .lines import Lines
from .outbox import Outbox

EXIT_WAIT = 1.0  # seconds from the end of a process's output to its exit code, which explains more
STDERR_QUOTED = 600  # characters


class Stdio(FullBinding):
    """One message a line. `target` is a `Process`, or anything else that carries bytes, such as `Tcp`."""

    reopens = True
    one_user = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self._pipe: Pipe | None = None

    def open(self, port: FullPort, owner: FullOwner) -> None:
        if isinstance(process := self._target, Process):
            secrets = find_secrets(argv=process.argv, env=process.env)
            port.secrets.add({secret: name and f"<{name}>" for secret, name in secrets.items()})
        self._start(port, owner)

    def _start(self, port: FullPort, owner: FullOwner) -> None:
        self._use(_LinePipe(self._target, port, owner))

    def _use(self, pipe: "Pipe") -> None:
        self._pipe, self._outbox = pipe, pipe.outbox

    def send(self, envelope: Envelope) -> None:
        self._outbox.put(envelope, encode(envelope) + b"\n")

    def abandon(self, envelope: Envelope) -> bool:
        self._outbox.take_back(envelope)
        return envelope.written

    def close(self) -> None:
        if self._pipe is not None:
            self._pipe.close()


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
        self._opened = False  # the channel has
        self._connected = False  # and the owner has been told that messages can flow
        self._ladder: list[How] = [EOF, TERMINATE, KILL]
        self._timer = port.timer(self._time_up)
        self.outbox = Outbox(port, self._channel)

    def close(self) -> None:
        if self._splitter.stopped:
            return
        self._splitter.stop()
        if self._channel in self._port.channels:
            if self._opened:
                self._finish()
            self._climb()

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

    def _climb(self) -> None:
        if not self._ladder or (self._ladder == [KILL] and not isinstance(self._target, Process)):
            self._port.drop(self._channel)
        else:
            self._port.emit(Close(self._channel, self._ladder.pop(0)))
            self._timer.set(self._port.now + self._port.config.timeouts.shutdown)

    def _time_up(self) -> None:
        if self._splitter.stopped:
            self._climb()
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
            if self._ladder[:1] == [TERMINATE]:  # what it left behind has no reason to notice the end of input
                self._climb()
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
            tail = " | ".join(line.strip() for line in stderr.splitlines() if line.strip())
            tail = tail if len(tail) <= STDERR_QUOTED else "..." + tail[-STDERR_QUOTED:]
            said = f"; its stderr ends: {printable(tail)}" if tail else ""
            return ProcessError(f"The server {name} {_fate(reason)}{said}", reason, stderr)
        if self._connected:
            return ConnectionClosedError("The connection to the server closed" + (f": {reason}" if reason else ""))
        if self._opened:
            return ConnectError(f"Cannot connect to {name}: {reason or 'it hung up during the handshake'}")
        verb = "start" if isinstance(target, Process) else "reach"
        return ConnectError(f"Cannot {verb} {name}: {reason or 'it closed at once'}")


class _LinePipe(Pipe):
    def __init__(self, target: Target, port: FullPort, owner: FullOwner) -> None:
        self._lines = Lines(port, owner)
        super().__init__(target, port, owner, self._lines)

    def _feed(self, data: bytes) -> None:
        self._lines.feed(data)
        if self._lines.endless:
            self._lose(too_large(self._port))


# On Windows, a process that the system ends has the reason as its exit code (MS-ERREF 2.3.1, NTSTATUS values).
_WINDOWS_FATES = {
    0x80000003: "crashed at a breakpoint",
    0xC0000005: "crashed with an access violation",
    0xC0000017: "ran out of memory",
    0xC000001D: "crashed with an illegal instruction",
    0xC000007B: "could not load, since it or a DLL is damaged or for another processor",
    0xC0000094: "crashed with a division by zero",
    0xC00000FD: "crashed with a stack overflow",
    0xC0000135: "could not load, since a DLL was not found",
    0xC0000139: "could not load, since a DLL lacks a function that it needs",
    0xC000013A: "was ended by Ctrl-C or by the closing of its console",
    0xC0000142: "could not load, since a DLL failed to initialize",
    0xC0000374: "crashed with a corrupt heap",
    0xC0000409: "aborted",  # named for a buffer overrun, but every fast failure has it
    0xE0434352: "crashed with an unhandled .NET exception",
    0xE06D7363: "crashed with an unhandled C++ exception",
}


def _fate(code: int) -> str:
    if code >= 0xFFFF0000:  # Windows gives a negative code, such as that of exit(-1), as an unsigned one
        return f"exited with code {code - 2**32}"
    if code >= 0x80000000:
        return f"{_WINDOWS_FATES.get(code, 'failed')} (code 0x{code:08X})"
    if code >= 0:
        return f"exited with code {code}"
    names = {signal.value: f" ({signal.name})" for signal in Signals}
    return f"was killed by signal {-code}{names.get(-code, '')}"
