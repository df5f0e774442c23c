"""One heap of timers for all the layers of a machine, and what puts a timeout off."""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Any, NamedTuple

STEADY_SECONDS = 30.0  # what has stayed up this long starts its back-off afresh
LATE = 0.02  # seconds; a timer that is found later than this shows that the program was paused
CATCH_UP_SECONDS = 0.1
CATCH_UP_ROUNDS = 5


class Timer:
    """Runs `action` at `when`. Putting it off costs one assignment, so it may be renewed on every byte."""

    def __init__(self, timers: "Timers", action: Callable[[], object]) -> None:
        self._timers = timers
        self._action = action
        self._entry: list | None = None  # type: ignore[type-arg]  # [time, turn, timer or None]
        self.when = inf

    def set(self, when: float, turn: int = 0) -> "Timer":
        """Of timers that are due together, the first set is the first run, unless a `turn` was taken earlier."""
        if when == inf or (self._entry is not None and when < self._entry[0]):
            self.cancel()
        if self._entry is None and when != inf:
            self._entry = [when, turn or next(self._timers.turns), self]
            heappush(self._timers.heap, self._entry)
        self.when = when
        return self

    def cancel(self) -> None:
        self.when = inf
        if self._entry is not None:
            self._entry[2] = None
            self._entry = None
            self._timers.count_dead()


class Timers:
    """The heap. A cancelled or postponed entry stays in it until it comes up, or until most are such."""

    def __init__(self) -> None:
        self.heap: list[list] = []  # type: ignore[type-arg]
        self.turns = count(1)
        self._dead = 0

    @property
    def deadline(self) -> float | None:
        heap = self.heap
        while heap and heap[0][2] is None:
            heappop(heap)
            self._dead -= 1
        return heap[0][0] if heap else None

    def count_dead(self) -> None:
        self._dead += 1
        if self._dead > 64 and self._dead * 2 > len(self.heap):
            self.heap[:] = [entry for entry in self.heap if entry[2] is not None]
            heapify(self.heap)
            self._dead = 0

    def fire_next(self) -> None:
        """Take the earliest entry, which is due, and run its timer unless that was cancelled or put off."""
        armed, _, timer = heappop(self.heap)
        if timer is None:
            self._dead -= 1
            return
        timer._entry = None
        if timer.when > armed:
            timer.set(timer.when)
        else:
            timer.when = inf
            timer._action()

    def clear(self) -> None:
        for entry in self.heap:
            if entry[2] is not None:
                entry[2]._entry = None
        self.heap.clear()
        self._dead = 0


class CatchUp:
    """Holds timers back after the program was paused, as when its loop was blocked or its process suspended.

    An answer may have come in time and lie unread, in a socket or in another task's hands. So the driver gets a moment
    to read it, and another if that one was busy or was missed too. The rounds are few, so a flood defers nothing long.
    """

    def __init__(self) -> None:
        self.until = -inf
        self._rounds_left = 0
        self._busy = False

    def holds(self, due: float, now: float) -> bool:
        """Whether the earliest timer, which was `due` by now, must wait `until` later."""
        if due > self.until:
            self._rounds_left = CATCH_UP_ROUNDS if now - due > LATE else 0
        elif now < self.until:
            self._busy = True
            return True
        elif not self._busy and now - self.until <= LATE:
            self._rounds_left = 0
        if not self._rounds_left:
            return False
        self._rounds_left -= 1
        self.until, self._busy = now + CATCH_UP_SECONDS, False
        return True

    def end(self, now: float) -> None:
        """Let every timer that is due by now fire."""
        self.until, self._rounds_left = now, 0


class Pause:
    """Stops timeouts while questions are open. They start afresh when the last one is answered."""

    def __init__(self) -> None:
        self.open = 0
        self.ended = -inf

    def since(self, heard: float, now: float) -> float:
        """The start of the silence that counts, given that the peer was last `heard` then."""
        return now if self.open else max(heard, self.ended)


def back_off(failures: int, first: float = 0.25, longest: float = 30.0) -> float:
    """Seconds to wait after so many failures in a row: none after none, then doubling."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) if failures else 0.0


class Arrival(NamedTuple):
    """When the first and the latest bytes of an unfinished message came."""

    began: float
    latest: float


class Arrivals:
    """Messages that have begun to arrive, whose bytes are not silence. A call whose time seems up looks here first.

    `via` is the envelope of the request in whose response the message comes. It is None on a channel that all calls
    share, where the message may be any call's answer, and holds up all that follow it.
    """

    def __init__(self) -> None:
        self._unfinished: dict[Any, Arrival] = {}

    def grew(self, via: Any, now: float) -> None:
        """More of a message has come. Keep-alives, log lines and other bytes of no message do not count."""
        earlier = self._unfinished.get(via)
        self._unfinished[via] = Arrival(earlier.began if earlier else now, now)

    def ended(self, via: Any) -> None:
        """The message, if there was one, is whole or has been given up."""
        self._unfinished.pop(via, None)

    def concerning(self, is_own: Callable[[Any], bool]) -> Iterator[Arrival]:
        """Those that a call may be waiting for, given a test for the envelopes of its requests."""
        return (arrival for via, arrival in self._unfinished.items() if via is None or is_own(via))
