"""What a client adds to a `Reactor` for its own use: jobs that end when it does."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Protocol, TypeAlias

from sansmcp_core import LimitError

from .reactor import Callback, Cancel, Done, Link, Reactor, Report
from .reporting import guarded, log_failure
from .threads import in_thread, wait_for

JOBS_WAIT = 1.0  # seconds that a stopping runtime gives its cancelled jobs to unwind
MAX_ABANDONED = 1024  # threads of cancelled jobs, which a server could pile up by asking and withdrawing
# Run as the program ends, after each `SyncClient` that is still open has closed: those register later than this does.
last_at_exit: list[Callback] = []
atexit.register(lambda: [each() for each in last_at_exit])


class EventLoop(Protocol):
    """Somewhere to run coroutines that need asyncio or trio. Use it on the reactor's thread."""

    def spawn(self, function: Callable[[], Any], done: Done, /) -> Cancel: ...

    def close(self) -> None: ...


class Closable(Protocol):
    """An `Engine`, or a group's many."""

    closing: bool

    def close(self, then: Callback, /) -> None: ...

    def kill(self) -> None: ...


class Runtime(Reactor):
    """One client's or group's use of a reactor. It adds jobs: work that may wait, and that must end with its client.

    Here each job is a thread. A subclass that is not given a reactor is one itself.
    """

    threads: EventLoop | None = None  # for the plain handlers of a server in memory, in place of its own threads

    def __init__(self, reactor: Reactor | None = None) -> None:
        self.given = reactor
        self.on_stop: Callback = lambda: None
        self._context = copy_context()
        self._jobs: dict[object, Cancel] = {}
        self._when_idle: list[Callback] = []
        self._abandoned = 0
        if reactor is not None:
            for name in "call_soon", "call_at", "watch", "now", "open_link":
                setattr(self, name, getattr(reactor, name))

    def spawn(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        """Run a job for a link. What it returns is awaited if it can be.

        It runs in a copy of `context`, or else of the one in which the runtime was made.
        `done` is called once, on the loop's thread, unless the job is cancelled first. A thread is then ignored.
        If the job cannot be started, `done` gets a `LimitError`.
        """
        own = (self._context if context is None else context).copy()
        wanted = True

        def ended(value: Any, error: BaseException | None) -> None:
            self._abandoned -= not wanted
            self._job_ended(ended, (lambda: done(value, error)) if wanted else None)

        def cancel() -> None:
            nonlocal wanted
            if wanted and ended in self._jobs:
                wanted = False
                self._abandoned += 1

        self._jobs[ended] = cancel
        if self._abandoned < MAX_ABANDONED:
            in_thread(self, lambda: own.run(lambda: wait_for(function())), ended)
        else:
            refusal = LimitError(f"{MAX_ABANDONED} callbacks are still running, though their answers are not wanted")
            self.call_soon(lambda: ended(None, refusal))
        return cancel

    def call_back(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        """As `spawn`, for a callback of the application's."""
        return self.spawn(function, done, context)

    def call_each(self, handlers: Iterator[Callback], done: Done) -> Cancel:
        """One job that runs the application's handlers, each to its end. What one raises is logged."""

        def run() -> None:
            for handler in handlers:
                try:
                    wait_for(handler())
                except Exception as error:
                    log_failure("A handler", error)

        return self.call_back(run, done)

    def look_after(self, owner: object, closable: Closable) -> None:
        """Close `closable` and stop, with a warning, if the application drops `owner` without having done so.

        That can be noticed only if nothing on the reactor has a strong reference to `owner`.
        """
        kind, process = type(owner).__name__, os.getpid()

        def dropped(_: object) -> None:
            if not closable.closing and os.getpid() == process and not sys.is_finalizing():
                closable.closing = True
                self._close_dropped(closable)
                warnings.warn(f"Unclosed {kind}: it was dropped while open, and is closed now", ResourceWarning, 2)

        self._owner = weakref.ref(owner, dropped)

    def stop(self) -> None:
        """End the jobs that are left, in bounded time."""
        raise NotImplementedError

    def has_ended(self) -> bool:
        """Whether the loop is known to have gone for good."""
        return False

    def _close_dropped(self, closable: Closable) -> None:
        """The collector calls this on any thread, between any two instructions."""
        self.call_soon(partial(closable.close, self.stop))

    def _job_ended(self, key: object, tell: Callback | None) -> None:
        del self._jobs[key]
        if tell is not None:
            guarded(tell)
        while self._when_idle and not self._jobs:
            self._when_idle.pop()()

    def _end_jobs(self, then: Callback) -> None:
        """Cancel the jobs that are left, and call `then` when they have unwound or had their time."""

        def finish() -> None:
            cancel_timer()
            if finish in self._when_idle:
                self._when_idle.remove(finish)
            self.on_stop()
            then()

        for cancel in list(self._jobs.values()):
            cancel()
        if self._jobs:
            cancel_timer = self.call_at(self.now() + JOBS_WAIT, finish)
            self._when_idle.append(finish)
        else:
            self.on_stop()
            then()

    def event_loop(self) -> EventLoop:
        """The caller closes it. Raises `OSError` or `RuntimeError` for want of a descriptor or a thread."""
        from .loops.beside import LoopBeside

        return LoopBeside(self)


Opener: TypeAlias = Callable[[Runtime, int, Any, Report], Link]  # given the channel and the target of an `Open`


class Simulation(Reactor):
    """A `World`'s reactor. Its time moves only while callers wait, so it makes their runtimes, which tell it that."""

    def blocking_runtime(self) -> Any:
        raise NotImplementedError

    def task_runtime(self) -> Any:
        raise NotImplementedError

    def route_to(self, target: Any, runtime: Runtime, /) -> Any:
        raise NotImplementedError


def simulation_among(targets: Iterable[object]) -> Simulation | None:
    """The reactor of the first target that is a `World`."""
    reactors = (getattr(target, "__dict__", {}).get("_reactor") for target in targets)
    return next((runtime for runtime in reactors if isinstance(runtime, Simulation)), None)
