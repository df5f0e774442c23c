"""Where plain handlers run, since they may block."""

import queue
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from sansmcp.runtime.reactor import Callback, Cancel, Done, Reactor

MAX_IDLE = 8  # threads


class HandlerThreads:
    """A thread for each plain function that is running, so none waits for another.

    The standard library's pool would keep the program from ending while a function is stuck.
    """

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._inboxes: dict[threading.Thread, queue.SimpleQueue[Callback | None]] = {}
        self._idle: list[threading.Thread] = []
        self._context = copy_context()  # `spawn` runs in whichever caller's task happens to pump

    def spawn(self, function: Callable[[], Any], done: Done) -> Cancel:
        """`done` is called even after a cancellation, which a thread cannot obey."""
        try:
            thread = self._idle.pop() if self._idle else self._start()
        except RuntimeError as error:  # the system allows no more threads
            self._reactor.call_soon(partial(done, None, error))
        else:
            self._inboxes[thread].put(partial(self._context.copy().run, self._work, thread, function, done))
        return lambda: None

    def close(self) -> None:
        for inbox in self._inboxes.values():
            inbox.put(None)
        self._inboxes.clear()
        while self._idle:
            self._idle.pop().join()

    def _start(self) -> threading.Thread:
        inbox: queue.SimpleQueue[Callback | None] = queue.SimpleQueue()

        def run() -> None:
            for job in iter(inbox.get, None):
                job()
                del job  # an idle thread must not keep a large argument alive

        thread = threading.Thread(target=run, name="sansmcp-handler", daemon=True)
        thread.start()
        self._inboxes[thread] = inbox
        return thread

    def _work(self, thread: threading.Thread, function: Callable[[], Any], done: Done) -> None:
        try:
            report = partial(done, function(), None)
        except BaseException as error:
            report = partial(done, None, error)
        self._reactor.call_soon(partial(self._finish, thread, report))

    def _finish(self, thread: threading.Thread, report: Callback) -> None:
        if thread in self._inboxes and len(self._idle) < MAX_IDLE:
            self._idle.append(thread)
        elif thread in self._inboxes:
            self._inboxes.pop(thread).put(None)
        report()
