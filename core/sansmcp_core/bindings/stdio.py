"""The binding for a process's standard input and output, or any other channel of bytes: one message a line."""

from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner, encode
from sansmcp_core.machine.framing import too_large
from sansmcp_core.machine.io import Process, Target
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.secrets import find_secrets

from .lines import Lines
from .pipe import Pipe


class Stdio(FullBinding):
    """One message a line. `target` is a `Process`, or anything else that carries bytes, such as `Tcp`."""

    reopens = True
    one_user = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self._pipe: Pipe | None = None

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        if isinstance(process := self._target, Process):
            secrets = find_secrets(argv=process.argv, env=process.env)
            port.secrets.add({secret: name and f"<{name}>" for secret, name in secrets.items()})
        self._start(port, owner)

    def _start(self, port: FullPort, owner: FullOwner) -> None:
        self._use(_LinePipe(self._target, port, owner))

    def _use(self, pipe: Pipe) -> None:
        self._pipe, self._outbox = pipe, pipe.outbox

    def send(self, envelope: Envelope) -> None:
        self._outbox.put(envelope, encode(envelope) + b"\n")

    def abandon(self, envelope: Envelope) -> bool:
        self._outbox.take_back(envelope)
        return envelope.written

    def close(self) -> None:
        if self._pipe is not None:
            self._pipe.close()


class _LinePipe(Pipe):
    def __init__(self, target: Target, port: FullPort, owner: FullOwner) -> None:
        self._lines = Lines(port, owner)
        super().__init__(target, port, owner, self._lines)

    def _feed(self, data: bytes) -> None:
        self._lines.feed(data)
        if self._lines.endless:
            self._lose(too_large(self._port))
