"""The core's scripted server, on a real client's clock."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Any, Protocol

from sansmcp.runtime.reactor import Cancel, Link, Reactor, Report
from sansmcp_core import Ended, How, Input, Received, Writable, testing
from sansmcp_core.testing import steps

_lock = RLock()  # clients on different threads may share a server, which is not thread-safe by itself


class _Notifiable(Protocol):
    """A connection or a port, which must hear of a notification from outside."""

    @property
    def reactor(self) -> Reactor: ...

    def step(self) -> None: ...


class ScriptedServer(testing.ScriptedServer):
    """A server that does what its script says. Pass it to `Client` or `SyncClient`, or put it in a `World`.

    It speaks the given `revisions`, by default the latest. A behaviour is one of `steps`, or a list of them.

    - `tools` maps a name to a function of its arguments, or to a behaviour for every call. The default is one tool,
      `echo`. A function runs on the client's loop, so it should not block.
    - `script` holds the behaviours of the next tool calls, or is a dict of such lists by method. After those it answers
      normally.
    - `definitions` adds members such as "inputSchema" to a tool's listing.
    - `resources` and `prompts` map a URI or a name to its text.
    - `probe` is how a server with no modern revision meets `server/discover`: "error", "ignore", "die", "die_later" (on
      the next message) or "hang".
    - Each start reads nothing for `startup` seconds. `ttl_ms` is how long a client may cache.

    `received` and `ran` list the messages and the tool calls that reached it. Each call has `name`, `arguments` and
    `cancelled`. After a `Crash` or a `HangUp`, the client's next call starts it again.

    Given straight to a client it has no process, so a `Crash` is a `ConnectionClosedError` and not its subclass
    `ProcessError`. `Delay` waits on the client's clock, so under trio's `MockClock(autojump_threshold=0)` it takes no
    time.
    """

    @cached_property
    def _links(self) -> set[_Notifiable]:
        return set()

    def open_peer(self, reactor: Reactor, channel: int, target: Any, report: Report) -> Link:
        report(Writable(channel))
        with _lock:
            return _Scripted(self, reactor, channel, report)

    def run(self) -> None:
        """Serve on this process's standard input and output, until the input ends. A `Crash` ends the process."""
        from .serving import on_stdio

        end = on_stdio(lambda reactor, report: _OnPipes(self, reactor, 0, report))
        if isinstance(end.reason, int):
            sys.stderr.write(end.stderr)
            sys.exit(end.reason)

    @contextmanager
    def listening(self, transport: str = "http") -> Iterator[str]:
        """Serve "http", "http-stream" or "sse" on a free port of 127.0.0.1, from a thread. Yields the URL."""
        from .serving import LoopbackServer

        with _lock:
            self._links.add(listener := LoopbackServer(self, transport, _lock))
        try:
            yield listener.url
        finally:
            with _lock:
                self._links.discard(listener)
            listener.close()

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a notification to every client, from any thread."""
        with _lock:
            super().notify(method, params)
            for link in self._links:
                link.reactor.call_soon(link.step)


class _Scripted:
    """The link to a `ScriptedServer` in memory, which runs on the reactor's clock."""

    def __init__(self, server: ScriptedServer, reactor: Reactor, channel: int, report: Report) -> None:
        self.reactor, self._channel, self._report = reactor, channel, report
        self._conversation = server.connect(reactor.now())
        self._links = server._links
        self._links.add(self)
        self._disarm: Cancel = lambda: None

    def write(self, data: dict[str, Any]) -> None:
        self.step(lambda: self._conversation.receive(data, self.reactor.now()))

    def close(self, how: How) -> None:
        self._end(None)

    def step(self, action: Callable[[], None] = lambda: None) -> None:
        """Do something to the conversation, then pass on what it has to say."""
        with _lock:
            action()
        while (news := self._next()) is not None:
            if isinstance(news, Ended):
                self._end(news.reason, news.stderr)
            else:
                self._report(news)
        self._disarm()
        if (due := self._conversation.deadline) is not None:
            tick = self._conversation.tick
            self._disarm = self.reactor.call_at(due, lambda: self.step(lambda: tick(max(due, self.reactor.now()))))

    def _next(self) -> Input | None:
        with _lock:
            output = self._conversation.poll() if self in self._links else None
        return None if output is None else self._as_input(output.what)

    def _as_input(self, said: Any) -> Input:
        match said:
            case steps.Crash(code, stderr):
                return Ended(self._channel, f"the server exited with code {code}: {stderr}".removesuffix(": "))
            case steps.HangUp():
                return Ended(self._channel)
            case steps.Garbage(text):
                return Received(self._channel, text if isinstance(text, str) else text.decode(errors="replace"))
            case message:
                return Received(self._channel, message)

    def _end(self, reason: int | str | None, stderr: str = "") -> None:
        with _lock:
            self._conversation.close()
            self._links.discard(self)
        self._disarm()
        self._report(Ended(self._channel, reason, stderr))


class _OnPipes(_Scripted):
    """A process has a real exit code, and can write any bytes."""

    def _as_input(self, said: Any) -> Input:
        match said:
            case steps.Crash(code, stderr):
                return Ended(self._channel, code, stderr)
            case steps.Garbage(text):
                return Received(self._channel, text if isinstance(text, bytes) else text.encode())
        return super()._as_input(said)
