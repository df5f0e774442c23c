"""The runtime of the blocking clients, and their usual `Reactor`: one thread and a selector.

Callers never touch the machine: they post to this thread and wait. So a Ctrl-C, which may strike the main thread
between any two instructions, cannot leave a message or a state half made. Posting takes no lock, since a signal
handler may strike there too, and then wait for this thread.
"""

from __future__ import annotations

import atexit
import os
import queue
import selectors
import sys
import threading
from contextlib import suppress
from functools import partial
from queue import Empty
from typing import TypeVar

from sansmcp.runtime.callbacks import inside_callback
from sansmcp.runtime.reactor import Callback, Cancel, Reactor
from sansmcp.runtime.reporting import guarded, shortage_as
from sansmcp.runtime.runtime import Closable, Runtime, Simulation
from sansmcp_core import ConnectError, UsageError

from .agenda import Agenda
from .selecting import BatchSelector, WakeUpSockets

T = TypeVar("T")
LONGEST_SLEEP = 3600.0  # seconds; selectors refuse a timeout of weeks
WAKE_EVERY = 0.1 if sys.platform == "win32" else None  # seconds; there, Ctrl-C does not interrupt a wait


class BlockingRuntime(Runtime):
    """For callers on other threads than the reactor's, who post to it and wait."""

    def __init__(self, reactor: Reactor | None) -> None:
        super().__init__(reactor)
        self._process = os.getpid()
        self._thread: threading.Thread | None = None
        self._stopped = self._over = False
        self._end: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._at_exit: Callback = lambda: None
        if reactor is not None:
            self.call_soon(self._note_thread)

    def post(self, callback: Callback) -> bool:
        """As `call_soon`, but True promises that the callback will run."""
        if self._stopped or self.is_forked():
            return False
        self.call_soon(callback)
        return True

    def take(self, outcomes: queue.SimpleQueue[T]) -> T:
        """Wait, on a caller's thread, for what the reactor puts there."""
        while True:
            try:
                return outcomes.get(timeout=WAKE_EVERY)
            except Empty:
                continue

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def is_forked(self) -> bool:
        """Whether this is a copy in a child process, where the thread does not exist."""
        return os.getpid() != self._process

    def look_after(self, owner: object, closable: Closable) -> None:
        """It is closed as the program ends, too. Or a child would outlive that, and a renewed token go unsaved."""
        super().look_after(owner, closable)
        self._at_exit = partial(self.shut_down, closable)
        atexit.register(self._at_exit)

    def shut_down(self, closable: Closable) -> None:
        """Close it, stop, and wait for that. From inside a callback it does not wait."""
        closable.closing = True
        close = partial(closable.close, self.stop)
        if inside_callback(self) or self.is_current():
            self.post(close)
            return
        try:
            self.post(close)
            self.join()
        except BaseException:  # Ctrl-C: the user will not wait for a server to leave by itself
            self.post(close)  # the Ctrl-C may have come before `close` was posted above
            self.post(closable.kill)
            self.join()
            raise
        finally:
            atexit.unregister(self._at_exit)

    def stop(self) -> None:
        """Take no more posts, once the jobs have ended or had their time. Use it from any thread."""
        self.post(lambda: self._end_jobs(self._stopped_at_last))

    def join(self) -> None:
        """It may be called again after a Ctrl-C, which can make `Thread.join` take a live thread for dead."""
        try:
            while not self._over and not self.is_forked() and not self._is_deserted():
                with suppress(Empty):
                    self._end.get(timeout=WAKE_EVERY or 1.0)
        finally:
            if self._over:
                self._end.put(None)  # so that any other thread in `join` wakes too

    def _is_deserted(self) -> bool:
        """Whether the reactor's thread has ended before its client, so that nothing will ever finish the close."""
        return self._thread is not None and not self._thread.is_alive()

    def _note_thread(self) -> None:
        self._thread = threading.current_thread()

    def _stopped_at_last(self) -> None:
        self._stopped = True
        self._say_over()

    def _say_over(self) -> None:
        atexit.unregister(self._at_exit)
        self._over = True
        self._end.put(None)


def blocking_runtime(reactor: Reactor | None) -> BlockingRuntime:
    if isinstance(reactor, Simulation):
        virtual: BlockingRuntime = reactor.blocking_runtime()
        return virtual
    if sys.platform == "emscripten":
        raise UsageError("SyncClient and SyncClientGroup need threads, which Pyodide lacks: use Client or ClientGroup")
    return ThreadReactor() if reactor is None else BlockingRuntime(reactor)


class ThreadReactor(BlockingRuntime):
    """It runs from when it is made until `stop`. Raises `ConnectError` if there is no descriptor or thread for it."""

    @shortage_as(ConnectError)
    def __init__(self) -> None:
        super().__init__(None)
        self._agenda = Agenda(BatchSelector() if sys.platform == "win32" else selectors.DefaultSelector())
        self._wake_up: WakeUpSockets | None = WakeUpSockets()  # None once the thread has done all
        receiver = self._wake_up.receiver
        self.watch(receiver.fileno(), lambda: receiver.recv(4096), None)
        self._thread = threading.Thread(target=self._run, name="sansmcp-reactor", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._agenda.watched.selector.close()
            self._wake_up = None
            raise
        except BaseException:  # Ctrl-C: nobody will hold this reactor, so nobody else could stop it
            self.stop()
            raise

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        self._agenda.watched.watch(fd, on_readable, on_writable)

    def call_at(self, when: float, callback: Callback) -> Cancel:
        return self._agenda.call_at(when, callback)

    def call_soon(self, callback: Callback) -> None:
        self.post(callback)

    def post(self, callback: Callback) -> bool:
        if (wake_up := self._wake_up) is None or self._stopped or self.is_forked():
            return False
        self._agenda.posted.append(callback)
        with suppress(BlockingIOError):  # the socket is full, so the thread will wake anyway
            wake_up.sender.send(b"!")
        return not self._stopped  # the thread looks for posts once more after it has set this

    def _stopped_at_last(self) -> None:
        self._stopped = True  # the thread says that it is over once it has run what was posted

    def _is_deserted(self) -> bool:
        return False  # it ends only when told to

    def join(self) -> None:
        super().join()
        assert self._thread is not None
        self._thread.join()

    def _run(self) -> None:
        with self._agenda.watched.selector:
            while (not self._stopped or self._agenda.posted) and not self.is_forked():
                self._turn()
        if self.is_forked():
            threading.Event().wait()  # `threading` has forgotten this thread, and would raise at its end
        self._wake_up = None
        self._say_over()

    def _turn(self) -> None:
        for callback in self._agenda.turn(LONGEST_SLEEP):
            if self.is_forked():  # under gevent a thread lives on in the child, and would take the parent's input
                return
            guarded(callback)
