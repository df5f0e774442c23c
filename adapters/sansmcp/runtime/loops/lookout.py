"""`Reactor.watch` for a loop that cannot wait on sockets itself: asyncio's Proactor loop, the default on Windows.

A thread does the waiting and nothing else. When it sees a socket ready, it tells the loop and rests. The loop then
looks for itself, calls back, and sets the thread waiting again. So no callback acts on old news, and a loop that is
busy is not flooded.

The two never use the selector at once: before any change, the loop calls the thread back and waits the moment that
this takes. That is what makes it safe to close a socket, since Winsock does not define what happens to a `select`
whose socket is closed. In practice it fails, or goes on to watch whichever socket gets the number next.
"""

import queue
import selectors
import threading
from contextlib import suppress

from sansmcp.runtime.reactor import Callback, Reactor
from sansmcp.runtime.reporting import guarded

from .selecting import POLL, BatchSelector, WakeUpSockets, Watched


class Lookout:
    """Use it on the reactor's thread. It holds a thread of its own only while there is something to watch."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        # Neither kind has a descriptor of its own, which would have to be closed.
        self._watched = Watched(getattr(selectors, "PollSelector", BatchSelector)())
        self._descriptors: set[int] = set()
        self._waiter: _LookoutThread | None = None
        self._is_looking = False  # one call of `_look` is running, or is sure to come

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        if self._waiter is not None:
            self._waiter.interrupt()
        self._watched.watch(fd, on_readable, on_writable)
        (self._descriptors.add if on_readable or on_writable else self._descriptors.discard)(fd)
        if self._descriptors and not self._is_looking:
            self._is_looking = True
            self._reactor.call_soon(self._look)

    def release(self) -> None:
        """End the thread, if nothing is watched."""
        if self._waiter is not None and not self._descriptors:
            waiter, self._waiter = self._waiter, None
            waiter.close()

    def _look(self) -> None:
        try:
            if self._descriptors:
                for callback in self._watched.ready(0):
                    guarded(callback)
        finally:  # a Ctrl-C may pass through, and the client must still be able to close
            if self._descriptors:
                self._look_when_ready()
            else:
                self._is_looking = False
                self.release()

    def _look_when_ready(self) -> None:
        try:
            self._waiter = self._waiter or _LookoutThread(self._watched, lambda: self._reactor.call_soon(self._look))
        except (OSError, RuntimeError):  # there is no socket or thread to be had, for now
            self._reactor.call_at(self._reactor.now() + POLL, self._look)
        else:
            self._waiter.wait()


class _LookoutThread:
    """The thread. Each `wait` is followed by one call of `then`, whether a socket was ready or it was interrupted."""

    def __init__(self, watched: Watched, then: Callback) -> None:
        self._watched, self._then = watched, then
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True to wait, False to end
        self._resting = threading.Event()
        self._resting.set()
        self._wake_up = WakeUpSockets()
        self._thread = threading.Thread(target=self._run, name="sansmcp-lookout", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._wake_up.close()  # each poll tries again, and would leave two more sockets to the collector
            raise
        receiver = self._wake_up.receiver
        watched.watch(receiver.fileno(), lambda: receiver.recv(4096), None)

    def wait(self) -> None:
        self._resting.clear()
        self._orders.put(True)

    def interrupt(self) -> None:
        """Returns once the thread has let go of the selector."""
        if not self._resting.is_set():
            with suppress(BlockingIOError):  # the socket is full, so the thread will wake anyway
                self._wake_up.sender.send(b"!")
            self._resting.wait()

    def close(self) -> None:
        self.interrupt()
        self._orders.put(False)
        self._thread.join()
        self._watched.watch(self._wake_up.receiver.fileno(), None, None)
        self._wake_up.close()

    def _run(self) -> None:
        while self._orders.get():
            with suppress(OSError):  # the loop meets the same error when it looks, and reports it
                self._watched.selector.select()
            self._resting.set()
            self._then()
