"""Output that may block, such as to a pipe that nobody reads, is written by a thread so that no reactor waits."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class Spool:
    """Runs writes in order. Its thread starts with the first, and ends after `linger` seconds without one.

    If no thread can be started, the writes wait for the next attempt.
    """

    def __init__(self, limit: int, linger: float = 0) -> None:
        self._room = limit
        self._linger = linger
        self._writes: deque[tuple[Callable[[], object], int]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._running = False

    @property
    def is_idle(self) -> bool:
        """Whether it has no thread, and so nothing more is about to be written."""
        return self._thread is None or not self._thread.is_alive()

    def put(self, write: Callable[[], object], size: int) -> bool:
        """False if the sizes of what waits would pass the limit. The write is then dropped."""
        with self._changed:
            if fits := size <= self._room:
                self._room -= size
                self._writes.append((write, size))
            self._wake()
        return fits

    def finish(self, seconds: float = 0) -> None:
        """Let the thread end as soon as all is written, and wait this long for that."""
        with self._changed:
            self._linger = 0
            self._wake()
        if self._thread is not None:
            self._thread.join(seconds)

    def _wake(self) -> None:
        self._changed.notify()
        if self._writes and not self._running:
            thread = threading.Thread(target=self._run, name="sansmcp-output", daemon=True)
            self._running = True  # first: under gevent, the thread may have come and gone before `start` returns
            try:
                thread.start()
            except RuntimeError:
                self._running = False
            else:
                self._thread = thread

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._writes and self._linger:
                    self._changed.wait(self._linger)
                if not self._writes:
                    self._running = False
                    return
                write, size = self._writes.popleft()
                self._room += size
            with suppress(Exception):  # a log that is closed, full or absent has nowhere to complain
                write()
