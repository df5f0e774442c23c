"""What a client needs of an event loop (`Reactor`), and of one channel's I/O (`Link`)."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol, TypeAlias

from sansmcp_core import How, Input, UsageError

Callback: TypeAlias = Callable[[], object]
Cancel: TypeAlias = Callable[[], object]
Done: TypeAlias = Callable[[Any, BaseException | None], object]  # a value, or else an exception
Report: TypeAlias = Callable[[Input], None]


class Reactor:
    """An event loop, as a client sees it. Subclass it, and give an instance to any number of clients as `reactor`.

    Callbacks take no arguments. They run on the loop's thread, one at a time, and never before the method that was
    given them has returned. Only `call_soon` and `now` are used from other threads.

    Each callback gets its turn: neither a descriptor that stays ready nor a callback that keeps posting itself may
    starve the others. No client starts or stops the loop. `sansmcp.testing.check_reactor` tries each duty.

    `Client`, `SyncClient` and their groups take `reactor` too, and then use its clock, timers and links. It must call
    back on the thread of a `Client`'s own loop, and on a thread other than those that call a `SyncClient`.
    """

    def call_soon(self, callback: Callable[[], object]) -> None:
        """From any thread, and without blocking, wake the loop and call back in the order of asking.

        Once the loop has ended, do nothing.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call_soon")

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Call back when `now()` reaches `when`. Returns a function that cancels this, and is harmless afterwards.

        `when` may be past, or a year ahead, which is more than some loops' timers can hold.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call_at")

    def watch(
        self, fd: int, on_readable: Callable[[], object] | None, on_writable: Callable[[], object] | None
    ) -> None:
        """Call back for as long as `fd` is ready or hung up, in place of any earlier pair. Two Nones forget it.

        Either callback may be None. If both are, forget `fd` at once, since it is about to be closed. A callback while
        `fd` is not ready is harmless; one that has been replaced or forgotten is not.
        """
        raise NotImplementedError(f"{type(self).__name__} must define watch, or open this link in open_link")

    def now(self) -> float:
        """Seconds on a clock that never goes back, from any thread. By default it is `time.monotonic()`."""
        return monotonic()

    def open_link(self, channel: int, target: Any, report: Callable[[Input], None]) -> Link | None:
        """Do the I/O of one channel, such as a process or a socket, yourself. Return None to leave it to sansmcp.

        Open `target`, and call `report` on the loop's thread with each of the channel's inputs: `Writable`, `Received`
        and `Ended`. Return an object whose `write(data)` and `close(how)` carry out `Write` and `Close` without
        blocking. A loop with no descriptors to watch, such as a browser's or a simulation's, can then leave out
        `watch`.
        """
        return None


class Link(Protocol):
    """One channel's I/O. It never blocks or raises. It may report at any time; `Ended` is last."""

    def write(self, data: Any) -> None: ...

    def close(self, how: How) -> None: ...


def check_reactor_type(reactor: Reactor | None) -> Reactor | None:
    if not isinstance(reactor, Reactor | None):
        raise UsageError(f"`reactor` must be an instance of a subclass of sansmcp.Reactor, not {reactor!r:.100}")
    return reactor
