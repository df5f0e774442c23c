"""A `Reactor` for a program that has only frames, such as a game."""

import selectors
from collections.abc import Callable, Iterator
from time import perf_counter

from sansmcp.runtime.reactor import Callback, Reactor
from sansmcp.runtime.reporting import guarded
from sansmcp_core import UsageError

from .agenda import Agenda
from .selecting import BatchSelector


class FrameReactor(Reactor):
    """Does its work when you call `pump`, once in each frame. It has no thread or descriptor, and needs no closing."""

    def __init__(self) -> None:
        self._agenda = Agenda(getattr(selectors, "PollSelector", BatchSelector)())
        self._turn: Iterator[Callback] = iter(())  # what the last pump had no time for
        self._is_pumping = False

    def pump(self, seconds: float = 0.002) -> None:
        """Run what is due, until nothing is or `seconds` have passed. It never waits for input.

        At least one callback runs, if any is due, and none is cut short. The next pump goes on where this one stopped.

        So one of your callbacks, the start of a child or a very large message can overrun `seconds`. Nothing happens
        between two pumps: keep pumping until the client's `close()` is done.
        """
        if self._is_pumping:
            raise UsageError("pump() cannot be called from one of its own callbacks")
        self._is_pumping = True
        try:
            until = perf_counter() + seconds  # on Windows, `monotonic` may tick only once in a frame
            while (callback := self._next_due()) is not None:
                guarded(callback)
                if perf_counter() >= until:
                    break
        finally:
            self._is_pumping = False

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._agenda.posted.append(callback)

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        return self._agenda.call_at(when, callback)

    def watch(
        self, fd: int, on_readable: Callable[[], object] | None, on_writable: Callable[[], object] | None
    ) -> None:
        self._agenda.watched.watch(fd, on_readable, on_writable)

    def _next_due(self) -> Callback | None:
        if (callback := next(self._turn, None)) is not None:
            return callback
        self._turn = self._agenda.turn(0)
        return next(self._turn, None)
