"""Runs any machine on any reactor: feed it, carry out its actions, pass on its events, and keep one timer."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, cast

from sansmcp_core import KILL, Close, Closed, Ended, Input, Machine, Open, Process, Tcp, Tick, Unix, Write
from sansmcp_core.protocol.errors import shortage_in

from .reactor import Callback, Cancel, Link
from .reporting import guarded, report_bug
from .runtime import Opener, Runtime

JOINED = 64 * 1024  # most bytes joined into one write; the rest waits in the machine if the channel fills
LOOK_AFTER = 0.01  # seconds without input, after which `look` reads the connection before a call
_ON_DESCRIPTORS = Process, Tcp, Unix


class _LinkRuntime:
    """The runtime as the link of a process or a socket sees it. What one of its callbacks raises goes to `failed`."""

    def __init__(self, runtime: Runtime, failed: Callable[[Exception], None]) -> None:
        self._runtime = runtime
        self._failed = failed
        self.now = runtime.now
        self.readers: dict[int, Callback] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)

    def call_soon(self, callback: Callback) -> None:
        self._runtime.call_soon(partial(self._run, callback))

    def call_at(self, when: float, callback: Callback) -> Cancel:
        return self._runtime.call_at(when, partial(self._run, callback))

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        self.readers.pop(fd, None)
        if on_readable is not None:
            self.readers[fd] = partial(self._run, on_readable)
        self._runtime.watch(fd, self.readers.get(fd), on_writable and partial(self._run, on_writable))

    def _run(self, callback: Callback) -> None:
        try:
            callback()
        except Exception as error:
            self._failed(error)


class Driver:
    """Call `pump` after each command to the machine. All of it belongs to the reactor's thread.

    It does not raise for a bug, whether the machine's, a link's or `on_event`'s: it reports that and carries on.
    """

    def __init__(
        self, machine: Machine[object], runtime: Runtime, opener: Opener, on_event: Callable[[Any], object]
    ) -> None:
        self._machine = machine
        self._runtime = runtime
        self._opener = opener
        self._on_event = on_event
        self._links: dict[int, Link | None] = {}  # None while it is being opened
        self._newest: _LinkRuntime | None = None
        self._looked_at = -inf
        self._pumping = False
        self._armed = inf
        self._disarm: Cancel | None = None

    def feed(self, input: Input) -> None:
        if type(input) is Ended:
            self._links.pop(input.channel, None)
        self._looked_at = now = self._runtime.now()
        self._machine.handle(input, now)
        self.pump()

    def look(self, now: float) -> None:
        """Before a call, read what the newest connection holds: a loop that was blocked has not seen its peer leave."""
        if now - self._looked_at > LOOK_AFTER and self._newest is not None and not self._pumping:
            self._looked_at = now
            readers = self._newest.readers
            for fd in list(readers):
                if fd in readers:  # an earlier read may have closed it
                    readers[fd]()

    def pump(self) -> None:
        if self._pumping:  # a link has reported from inside an action, and the loop below will see to it
            return
        self._pumping = True
        try:
            while True:
                try:
                    return self._drain()
                except Exception as bug:
                    report_bug(bug)
        finally:
            self._pumping = False
            # The timer is only ever moved earlier: an early tick is harmless, and most calls then need no timer.
            if (deadline := self._machine.deadline) is not None and deadline < self._armed:
                self._arm(deadline)

    def kill(self) -> None:
        """Skip what is left of a polite close."""
        for link in list(self._links.values()):
            if link is not None:
                link.close(KILL)

    def _drain(self) -> None:
        poll = self._machine.poll
        output = poll()
        while output is not None:
            if type(output) is Write:
                output = self._write(output) or poll()
                continue
            if type(output) is Open:
                self._open(output)
            elif type(output) is Close:
                self._close(output)
            else:
                if type(output) is Closed:
                    self._arm(inf)
                    self._armed = -inf  # never set a timer again, even if a user's binding has left one running
                self._on_event(output)
            output = poll()

    def _open(self, action: Open) -> None:
        self._links[action.channel] = None
        runtime = self._runtime
        if isinstance(action.target, _ON_DESCRIPTORS):
            self._newest = _LinkRuntime(runtime, partial(self._break, action.channel))
            runtime = cast(Runtime, self._newest)
        try:
            link = self._opener(runtime, action.channel, action.target, self.feed)
        except Exception as error:
            self._break(action.channel, error)
        else:
            if action.channel in self._links:  # it may have ended already
                self._links[action.channel] = link

    def _close(self, action: Close) -> None:
        link = (self._links.pop if action.how is KILL else self._links.get)(action.channel, None)
        if link is not None:
            try:
                link.close(action.how)
            except Exception as error:
                self._break(action.channel, error)

    def _break(self, channel: int, error: Exception) -> None:
        """A link has raised. End its channel, so that the calls on it need not wait for their deadlines."""
        if (reason := shortage_in(error)) is None:
            report_bug(error)
        if (link := self._links.pop(channel, None)) is not None:
            guarded(lambda: link.close(KILL))
        self.feed(Ended(channel, reason or f"a bug in sansmcp ({type(error).__name__})"))

    def _write(self, first: Write) -> object:
        """Send `first` and the bytes queued right behind it in one system call. Returns the output after them."""
        parts, following = [first.data], None
        size = len(first.data) if type(first.data) is bytes else JOINED  # messages for a `Peer` cannot be joined
        try:
            while size < JOINED:
                following = self._machine.poll()
                if type(following) is not Write or following.channel != first.channel:
                    break
                parts.append(following.data)
                size, following = size + len(following.data), None
        finally:  # a bug that `poll` raises must not lose what it gave before
            if (link := self._links.get(first.channel)) is not None:
                try:
                    link.write(first.data if len(parts) == 1 else b"".join(parts))
                except Exception as error:
                    self._break(first.channel, error)
        return following

    def _arm(self, when: float) -> None:
        if self._disarm is not None:
            self._disarm()
        self._armed = when
        self._disarm = None if when == inf else self._runtime.call_at(when, self._tick)

    def _tick(self) -> None:
        now = max(self._runtime.now(), self._armed)  # on a coarse clock, or this would spin
        self._armed, self._disarm = inf, None
        self._machine.handle(Tick(unread=True), now)
        self.pump()
