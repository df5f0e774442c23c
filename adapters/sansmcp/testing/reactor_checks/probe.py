"""How a check, on a thread of its own, acts on the loop and learns what happened there.

A loaded machine is slow too, so time alone is no evidence. A callback counts as lost only when the loop has run many
others meanwhile, and a reactor as late only when it is late again and again.
"""

import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from threading import Event, get_ident
from time import monotonic, sleep
from typing import Any

from sansmcp.runtime.reactor import Cancel, Reactor
from sansmcp.testing.checklist import StuckError

MOMENT = 0.05  # seconds in which something that must not happen would
PROMPT = 0.25  # seconds within which what is due should come
TICK = 2 * PROMPT
TIMELY_TRIES, LATE_TRIES = 3, 5  # whichever is reached first decides
TURNS, TURN_EVERY = 50, 0.02  # of the loop, without a callback that is due; and the seconds between them


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


class LoopRun:
    """The loop's one run. A timer keeps it turning, so that a reactor which fails to wake is late and not stuck."""

    def __init__(self, reactor: Reactor, stop: Callable[[], object], timeout: float) -> None:
        self.reactor, self.timeout = reactor, timeout
        self.thread = 0
        self.has_ended = False
        self._stop = stop
        self._should_end = False
        self.cancel_tick: Cancel = lambda: None
        self.ticked = Event()

    def tick(self) -> None:
        self.ticked.set()
        self._stop_if_told()
        if not self.has_ended:
            self.cancel_tick = self.reactor.call_at(self.reactor.now() + TICK, self.tick)

    def end(self) -> None:
        """Use it from any thread."""
        self._should_end = True
        with suppress(Exception):  # the tick may have been first, and a check of its own finds this
            self.reactor.call_soon(self._stop_if_told)

    def _stop_if_told(self) -> None:
        if self._should_end and not self.has_ended:
            self.has_ended = True
            self._stop()


class ReactorProbe(ExitStack):
    """One check's view of the reactor. Its callbacks note their names, and the check expects those in order."""

    def __init__(self, run: LoopRun) -> None:
        super().__init__()
        self.run, self.reactor = run, run.reactor
        self._notes: SimpleQueue[str] = SimpleQueue()

    def on_loop(self, function: Callable[..., Any], *arguments: Any) -> Any:
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                require(get_ident() == self.run.thread, "call_soon called back on another thread than the loop's")
                outcome.set_result(function(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        self.reactor.call_soon(run)
        return self.result(outcome, "call_soon, used from another thread, did not call back")

    def result(self, future: Future[Any], complaint: str) -> Any:
        done, deadline = Event(), monotonic() + self.run.timeout
        future.add_done_callback(lambda _: done.set())
        while not done.wait(MOMENT):
            if self.run.has_ended or monotonic() > deadline:
                raise StuckError(f"{complaint} in {self.run.timeout:g} s")
        return future.result()

    def note(self, name: str) -> None:
        self._notes.put(name if get_ident() == self.run.thread else f"{name} on another thread than the loop's")

    def noting(self, name: str) -> Callable[[], None]:
        return lambda: self.note(name)  # like any callback, it takes no arguments

    def take(self, what: str) -> str:
        """The next note."""
        for turn in range(TURNS):
            with suppress(Empty):
                return self._notes.get(timeout=TURN_EVERY if turn else PROMPT)
            self.on_loop(lambda: None)
        raise AssertionError(f"{what} did not come, though the loop turned {TURNS} times")

    def expect(self, *names: str) -> None:
        for name in names:
            noted = self.take(repr(name))
            require(noted == name, f"{noted!r} came where {name!r} was due")

    def expect_nothing(self) -> None:
        sleep(MOMENT)
        self.on_loop(self.note, "nothing")
        self.expect("nothing")

    def promptly(self, what: str, start: Callable[[Callable[[], object]], object], due: float = 0) -> None:
        """`start(callback)` is called on this thread, while the loop sleeps. The callback is due in `due` seconds."""
        timely = late = 0
        while timely < TIMELY_TRIES:
            sleep(TURN_EVERY)
            came: Future[float] = Future()
            began = monotonic()
            start(lambda came=came: came.done() or came.set_result(monotonic()))  # type: ignore[misc]
            with suppress(TimeoutError):
                came.result(due + PROMPT)
            if came.done() and came.result() - began < due + PROMPT:
                timely += 1
            else:
                late += 1
                require(late < LATE_TRIES, f"{what} did not come within {PROMPT:g} s of its time, in {late} tries")
                self.run.ticked.clear()
                self.run.ticked.wait(2 * TICK)  # or the next tick might wake the loop just in time for the next try
                self.on_loop(lambda: None)

    def sockets(self) -> tuple[socket.socket, socket.socket]:
        """A connected pair, of which the first is for watching."""
        ours, theirs = map(self.enter_context, socket.socketpair())
        ours.setblocking(False)
        self.callback(self.on_loop, lambda: self.reactor.watch(ours.fileno(), None, None) if ours.fileno() >= 0 else 0)
        return ours, theirs

    def reading(self, sock: socket.socket) -> Callable[[], None]:
        """A callback that notes one byte. Like a link, it does not mind being called when there is none."""

        def read() -> None:
            with suppress(BlockingIOError):
                self.note(f"read {sock.recv(1).decode()}")

        return read

    def once(self, fd: int, name: str) -> Callable[[], None]:
        def ready() -> None:
            self.reactor.watch(fd, None, None)
            self.note(name)

        return ready
