"""The queue in which exchanges wait for a place in a pool of connections."""

from collections import OrderedDict
from typing import Protocol

from sansmcp_core.machine.io import HttpExchange
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer


class Queued(Protocol):
    """One exchange, as the queue sees it."""

    port: FullPort
    exchange: HttpExchange

    def begin(self) -> None:
        """Its turn has come."""

    def waited_too_long(self) -> None:
        """Its turn has not come in time. It must `leave`."""


class Queue:
    """Lets `places` exchanges run at once, in the order of their coming. An urgent one neither waits nor counts."""

    def __init__(self, places: float, timeout: float) -> None:
        self._places = places
        self._timeout = timeout
        self._running: set[Queued] = set()
        self._waiting: OrderedDict[Queued, Timer] = OrderedDict()

    def enter(self, queued: Queued) -> None:
        if queued.exchange.urgent:
            queued.begin()
        elif len(self._running) < self._places and not self._waiting:
            self._running.add(queued)
            queued.begin()
        else:
            self._waiting[queued] = queued.port.after(self._timeout, queued.waited_too_long)

    def leave(self, queued: Queued) -> None:
        """It needs its place, in the queue or in the pool, no more."""
        self._running.discard(queued)
        if self._waiting:
            if (timer := self._waiting.pop(queued, None)) is not None:
                timer.cancel()
            # Later: its connection may be idle by then, and closing must not start each call in order to stop it.
            queued.port.soon(self._admit)

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._places:
            queued, timer = self._waiting.popitem(last=False)
            timer.cancel()
            self._running.add(queued)
            queued.begin()
