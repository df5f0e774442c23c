"""The block of a test that is the host's own code: `faults.Cancel` strikes it, and it must then stop."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import get_ident
from typing import Any

from sansmcp_core import Call, MCPError

from .clock import Clock

SWALLOWED = "The host swallowed a cancellation: it was cancelled at {:g} s, and went on to its end"
MOST_RETRIES, RETRY_SPAN = 200, 2.0  # a host that tries so often in so many seconds is not pausing


class Interrupted(KeyboardInterrupt):
    """What `Cancel` raises in blocking code, as Ctrl-C would."""


class Host:
    """`clock` gives the world's present clock, which a group may replace. `complain` hears of the host's mistakes."""

    def __init__(self, clock: Callable[[], Clock], complain: Callable[[str], object]) -> None:
        self._clock, self._complain = clock, complain
        self._strike: Callable[[], object] = lambda: None
        self._cancelled_at: float | None = None
        self._has_failed = False
        self.is_blocking = False
        self._tries: deque[tuple[float, Call[Any]]] = deque(maxlen=MOST_RETRIES)  # equal calls, each after a failure

    def cancel(self) -> None:
        """Only the first counts, since sound code may be cut short by a second while it cleans up."""
        if self._cancelled_at is None:
            self._cancelled_at = self._clock().now()
            self._strike()
            self._clock().stir()

    def note_call(self, call: Call[Any]) -> None:
        """Stop a host that retries in a tight loop, which in virtual time might never end."""
        tries, now = self._tries, self._clock().now()
        if tries:
            last = tries[-1][1]
            is_equal = (last.request.method, last.request.params) == (call.request.method, call.request.params)
            if not (is_equal and last.done and last.error is not None):
                tries.clear()
        tries.append((now, call))
        if len(tries) == MOST_RETRIES and now - tries[0][0] < RETRY_SPAN and self._cancelled_at is None:
            self._complain(f"The host tried {call.request.method or 'to connect'} {MOST_RETRIES} times with no pause")
            self.cancel()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._cancellable():
            try:
                yield
            except MCPError:  # under faults, that is a fair way to end
                self._has_failed = True
            except BaseExceptionGroup as group:
                self._has_failed = True
                if (others := group.split(MCPError)[1]) is not None:
                    raise others from None

    def _cancellable(self) -> AbstractContextManager[None]:
        if (trio := sys.modules.get("trio")) is not None and trio.lowlevel.in_trio_task():
            return self._on_trio(trio)
        try:
            task = asyncio.current_task()
        except RuntimeError:
            task = None
        return self._blocking() if task is None else self._on_asyncio(task)

    def _went_on(self) -> None:
        if not self._has_failed:  # an error in its cleaning up may have taken the cancellation's place
            self._complain(SWALLOWED.format(self._cancelled_at))

    @contextmanager
    def _blocking(self) -> Iterator[None]:
        thread, self.is_blocking = get_ident(), True
        self._strike = lambda: self._clock().interruptions.setdefault(thread, Interrupted())
        try:
            yield
        except Interrupted:
            pass
        else:
            if self._cancelled_at is not None and thread not in self._clock().interruptions:
                self._went_on()
        finally:
            self._clock().interruptions.pop(thread, None)

    @contextmanager
    def _on_asyncio(self, task: asyncio.Task[Any]) -> Iterator[None]:
        before, struck, soon = asyncio.all_tasks(), list[bool](), list[asyncio.Handle]()
        # On the loop's next turn the task is suspended, so the cancellation cannot land after the block.
        self._strike = lambda: soon.append(task.get_loop().call_soon_threadsafe(lambda: struck.append(task.cancel())))
        try:
            yield
        except asyncio.CancelledError:
            if not struck or task.cancelling() > 1:  # it is someone else's
                raise
        else:
            if struck:
                self._went_on()
        finally:
            for handle in soon:
                handle.cancel()
            if struck:
                task.uncancel()
        for other in asyncio.all_tasks() - before:
            if not other.cancelling() and other.get_name() != "sansmcp":
                self._complain(f"The host left a task running: {getattr(other.get_coro(), '__qualname__', other)}")

    @contextmanager
    def _on_trio(self, trio: Any) -> Iterator[None]:
        broken_before: list[int] = []

        def strike() -> None:
            broken_before.append(self._clock().broken_waits)
            scope.cancel()

        with trio.CancelScope() as scope:
            self._strike = strike
            yield
            # If it struck a shielded wait, as in closing, and none followed, the host never heard of it.
            if broken_before and self._clock().broken_waits > broken_before[0]:
                self._went_on()
