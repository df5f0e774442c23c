"""Waiting on sockets where the system or the event loop is poor at it, as on Windows."""

import select
import selectors
import socket
import sys
import time
from collections.abc import Iterator

from sansmcp.runtime.reactor import Callback

BATCH = 512  # the most sockets that CPython's `select` takes on Windows
POLL = 0.01  # seconds between looks, when there is no way to wait


class BatchSelector(selectors.SelectSelector):
    """Takes any number of sockets. Past one batch it cannot wait on them all, so it may return early with none."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if 0 < len(self.get_map()) <= BATCH:  # Windows refuses to look at none
            return super().select(timeout)
        keys, found = list(self.get_map().values()), []
        for start in range(0, len(keys), BATCH):
            batch = keys[start : start + BATCH]
            reading = [key.fd for key in batch if key.events & selectors.EVENT_READ]
            writing = [key.fd for key in batch if key.events & selectors.EVENT_WRITE]
            # Windows reports a failure to connect in the third list.
            readable, writable, failed = select.select(reading, writing, writing, 0)
            found += [(self.get_key(fd), selectors.EVENT_READ) for fd in readable]
            found += [(self.get_key(fd), selectors.EVENT_WRITE) for fd in {*writable, *failed}]
        if not found and (timeout is None or timeout > 0):
            time.sleep(min(timeout or POLL, POLL))
        return found


class WakeUpSockets:
    """They wake a selector. Whoever lets go last closes them, so a late sender cannot write to a reused descriptor."""

    def __init__(self) -> None:
        self.sender, self.receiver = socket.socketpair()
        self.sender.setblocking(False)
        if sys.platform == "win32":  # there the pair is a TCP connection, which would hold back a second byte
            self.sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        for end in vars(self).values():
            end.close()

    __del__ = close


class Watched:
    """Descriptors and their callbacks, as `Reactor.watch` describes them. It is for one thread at a time."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self.selector = selector

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        events = (selectors.EVENT_READ if on_readable else 0) | (selectors.EVENT_WRITE if on_writable else 0)
        known = fd in self.selector.get_map()
        if events:
            (self.selector.modify if known else self.selector.register)(fd, events, (on_readable, on_writable))
        elif known:
            self.selector.unregister(fd)

    def ready(self, timeout: float | None) -> Iterator[Callback]:
        """Wait this long for any to be ready, and give the callbacks of those that are, each as it is asked for."""
        watched = self.selector.get_map()
        for key, events in self.selector.select(timeout):
            for side, event in enumerate((selectors.EVENT_READ, selectors.EVENT_WRITE)):
                # An earlier callback of this turn may have closed the descriptor.
                if events & event and (latest := watched.get(key.fd)) and (callback := latest.data[side]):
                    yield callback
