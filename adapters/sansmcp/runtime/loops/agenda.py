"""What a loop of our own has to do: its descriptors, posted callbacks and timers."""

import selectors
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from time import monotonic

from attrs import define

from sansmcp.runtime.reactor import Callback, Cancel

from .selecting import Watched


@define
class _Appointment:
    callback: Callback | None  # None once it is cancelled

    def cancel(self) -> None:
        self.callback = None


class Agenda:
    """Any thread may append to `posted`. The rest is for the loop's own."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self.watched = Watched(selector)
        self.posted: deque[Callback] = deque()
        self._timers: list[tuple[float, int, _Appointment]] = []  # a heap, by time and then by the order of asking
        self._order = count()

    def call_at(self, when: float, callback: Callback) -> Cancel:
        timer = _Appointment(callback)
        heappush(self._timers, (when, next(self._order), timer))
        return timer.cancel

    def turn(self, longest_wait: float) -> Iterator[Callback]:
        """Wait for something to do, and give each callback that is due. Run each before you take the next.

        What they add is left for the next turn, so none can starve the others.
        """
        timers, posted = self._timers, self.posted
        while timers and timers[0][2].callback is None:
            heappop(timers)
        wait = 0.0 if posted else min(timers[0][0] - monotonic(), longest_wait) if timers else longest_wait
        yield from self.watched.ready(wait)
        for _ in range(len(posted)):
            yield posted.popleft()
        now, due = monotonic(), []
        while timers and timers[0][0] <= now:
            due.append(heappop(timers)[2])
        for timer in due:
            if timer.callback is not None:
                yield timer.callback
