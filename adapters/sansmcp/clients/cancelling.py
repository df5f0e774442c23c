"""Lets one thread cancel the blocking calls that another makes for it, as a task's cancellation would its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from sansmcp_core import CallCancelledError

T = TypeVar("T")


class Canceller:
    """Lets one thread cancel the blocking calls of another.

    Make the calls in a function that you give to `run`. Then `cancel`, from any thread, ends those that are under way
    and any that the function begins later.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancels: list[Callable[[], None]] = []
        self._is_cancelled = self._is_over = False

    def run(self, function: Callable[[], T]) -> T:
        """Call `function` on this thread, and return its result. Use a new `Canceller` for each function."""
        token = current_canceller.set(self)
        try:
            return function()
        finally:
            current_canceller.reset(token)
            self._is_over = True  # a client that the function entered keeps a copy of its context

    def cancel(self) -> None:
        """Have the function's calls raise `CallCancelledError`, and tell their servers. It does not wait for them."""
        with self._lock:
            self._is_cancelled = True
            for cancel in self._cancels:
                cancel()

    @contextmanager
    def _around(self, start: Callable[[], None], cancel: Callable[[], None]) -> Iterator[None]:
        """Start a call. Neither function may block. The lock keeps a cancellation from overtaking its call."""
        with self._lock:
            if self._is_cancelled and not self._is_over:
                error = CallCancelledError("The call was cancelled")
                error.may_have_run = False
                raise error
            start()
            self._cancels.append(cancel)
        try:
            yield
        finally:
            with self._lock:
                self._cancels.remove(cancel)


current_canceller: ContextVar[Canceller | None] = ContextVar("sansmcp_canceller", default=None)
