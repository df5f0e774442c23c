"""Lets threads share one TLS socket, as the requests of a blocking HTTP/2 connection do.

OpenSSL keeps one state for a connection. If a thread writes just as another finds nothing to read, the reader takes
that for the connection's end. So only one thread is inside OpenSSL at a time, and each waits outside it.
"""

import selectors
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import httpcore2

T = TypeVar("T")


class SharedTls:
    """Has the `read` and `write` of a network stream of httpcore2."""

    def __init__(self, sock: ssl.SSLSocket) -> None:
        self._socket = sock
        self._lock = threading.Lock()

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with _failing_as(httpcore2.ReadTimeout, httpcore2.ReadError):
            return self._when_ready(partial(self._socket.recv, max_bytes), timeout)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        rest = memoryview(buffer)
        with _failing_as(httpcore2.WriteTimeout, httpcore2.WriteError):
            while rest:
                rest = rest[self._when_ready(partial(self._send, rest), timeout) :]

    def _send(self, data: memoryview) -> int:
        if not (count := self._socket.send(data)):  # gevent's way to say that it would block
            raise ssl.SSLWantWriteError
        return count

    def _when_ready(self, attempt: Callable[[], T], timeout: float | None) -> T:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            try:
                with self._lock:
                    self._socket.settimeout(0)
                    return attempt()
            except ssl.SSLWantReadError:
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            # Not epoll, which would never wake if another thread closed the socket.
            with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
                selector.register(self._socket, event)
                if not selector.select(None if deadline is None else deadline - time.monotonic()):
                    raise TimeoutError("timed out")


@contextmanager
def _failing_as(timed_out: type[Exception], failed: type[Exception]) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timed_out(error) from error
    except (OSError, ValueError) as error:  # the second is for a socket that has been closed
        raise failed(error) from error
