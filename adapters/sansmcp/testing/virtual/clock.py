"""Decides when virtual time moves, for one or more worlds and the clients on them.

There is no thread or task behind it. Whoever waits for a client takes turns of the clock until the wait is over, so
time cannot move while nobody waits. Nor does anything happen while a job (a callback, or a server's handler) is at
work, unless that job is itself waiting. So jobs run one at a time, in an order that is the same in each run.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from threading import Condition, Thread, get_ident
from time import monotonic
from typing import Any

from attrs import define

from sansmcp.runtime.reactor import Callback, Cancel, Done, Reactor
from sansmcp.runtime.reporting import guarded, logger
from sansmcp.runtime.threads import wait_for
from sansmcp_core import UsageError
from sansmcp_core.testing import World

PATIENCE = 5.0  # real seconds: for a job to end, and for something outside to happen when nothing is due
LOOK_AGAIN = 0.01  # real seconds between looks for that
_job: ContextVar[Job | None] = ContextVar("sansmcp_job", default=None)


@define(eq=False)
class Job:
    """A callback or a handler that has begun and not ended."""

    is_thread: bool
    waits: int = 0
    cancelled: bool = False
    ignored: int = 0  # the waits that it has begun since it was cancelled
    is_callback: bool = False


@define(eq=False)
class PendingWait:
    """It is over when `done()` holds, at the time `until`, or when it is released."""

    done: Callable[[], object] | None = None
    until: float = inf
    wake: Callback = lambda: None
    job: Job | None = None
    over: bool = False
    interruptible: bool = True


class Clock(Reactor):
    """The `Reactor` of the worlds in `worlds`, which it keeps at one time."""

    def __init__(self, world: World) -> None:
        self.worlds = [world]
        self.lock = Condition()
        self.stirs = 0  # how often a task has been given something to do
        self.callers: dict[PendingWait, None] = {}  # the waits that are no job's, oldest first. Only they move the time
        self.interruptions: dict[int, BaseException] = {}  # by thread: what its next turn at waiting raises
        self.broken_waits = 0  # of callers' tasks, by a cancellation
        self._watched: dict[PendingWait, None] = {}  # the waits that have a condition or a time
        self._jobs: set[Job] = set()
        self._soon: deque[Callback] = deque()
        self._timers: list[list[Any]] = []  # [when, order, callback or None]
        self._order = count()
        self._steps = 0  # since a wait last ended
        self._idle_since: float | None = None
        self._turning: int | None = None  # the thread that is in a turn

    def now(self) -> float:
        return self.worlds[0].now

    def call_soon(self, callback: Callback) -> None:
        self._soon.append(callback)

    def call_at(self, when: float, callback: Callback) -> Cancel:
        entry = [when, next(self._order), callback]
        heappush(self._timers, entry)
        return lambda: entry.__setitem__(2, None)

    def move_to(self, when: float) -> None:
        for world in self.worlds:
            world.move_to(when)

    def is_turning_here(self) -> bool:
        return self._turning == get_ident()

    # Jobs

    def current_job(self) -> Job | None:
        return job if (job := _job.get()) in self._jobs else None

    def begin_job(self, job: Job, context: Context) -> None:
        """What runs in `context` is then that job's doing."""
        with self.lock:
            context.run(_job.set, job)
            self._jobs.add(job)
            self._stir()

    def end_job(self, job: Job) -> None:
        with self.lock:
            self._jobs.discard(job)
            self._stir()

    def in_thread(self, function: Callable[[], Any], done: Done, context: Context, is_callback: bool = False) -> Cancel:
        """A job on a thread, which starts in its turn. `done` is called even after a cancellation."""
        job = Job(is_thread=True, is_callback=is_callback)

        def run() -> None:
            value = error = None
            try:
                value = context.run(lambda: wait_for(function()))
            except BaseException as raised:
                error = raised
            with self.lock:
                self.call_soon(partial(finish, value, error))
                self.end_job(job)

        def start() -> None:
            self.begin_job(job, context)
            thread.start()

        def finish(value: Any, error: BaseException | None) -> None:
            thread.join()  # it is on its last line
            done(value, error)

        thread = Thread(target=run, name="sansmcp-job", daemon=True)
        self.call_soon(start)
        return lambda: setattr(job, "cancelled", True)

    # Waits

    def add(self, wait: PendingWait) -> None:
        with self.lock:
            if (job := self.current_job()) is None:
                self.callers[wait] = None
                for world in self.worlds:
                    world.note_waiting()
            else:
                wait.job = job
                job.waits += 1
            if wait.done is not None or wait.until < inf:
                self._watched[wait] = None
            self._stir()

    def release(self, wait: PendingWait) -> None:
        """End a wait, unless it is over already."""
        with self.lock:
            if wait.over:
                return
            wait.over, self._steps = True, 0
            self._watched.pop(wait, None)
            self.callers.pop(wait, None)
            if wait.job is not None:
                wait.job.waits -= 1
            self._stir()
            wait.wake()

    def block(self, wait: PendingWait, patience: float | None = None) -> None:
        """Wait on this thread. `patience` is how long there may be nothing to do, in real seconds."""
        with self.lock:
            if self.is_turning_here():
                raise UsageError("This function runs inside a step of the World, so it cannot wait for the World")
            self.add(wait)
            try:
                while not wait.over:
                    if wait.job is not None:
                        self.lock.wait(LOOK_AGAIN * 100)
                    elif wait.interruptible and get_ident() in self.interruptions:
                        raise self.interruptions.pop(get_ident())
                    elif not self.turn(patience=patience):
                        self.lock.wait(LOOK_AGAIN)
            finally:
                self.release(wait)

    def stir(self) -> None:
        """A task has been given something to do, so time must wait for it."""
        with self.lock:
            self._stir()

    def _stir(self) -> None:
        self.stirs += 1
        self._idle_since = None
        self.lock.notify_all()

    # Turns

    def turn(self, *, may_move: bool = True, patience: float | None = None) -> bool:
        """Do the next thing, or return False if none can be done yet. Raises `AssertionError` for a hopeless wait."""
        with self.lock:
            while any(job.is_thread and not job.waits for job in self._jobs) and not self._has_idled(PATIENCE):
                self.lock.wait(LOOK_AGAIN)
            if at_work := [job for job in self._jobs if not job.waits]:
                if not self._has_idled(PATIENCE):
                    return False
                logger.warning("A callback or a handler has held the World's time for %g s, so time goes on", PATIENCE)
                self._jobs.difference_update(at_work)
                self._idle_since = None
            self._turning = get_ident()
            try:
                when, action = self._next()
                if when == inf and may_move and self._has_idled(patience):
                    raise self.worlds[0].stuck_error()
                if when == inf or (when > self.now() and not may_move):
                    return False
                self._idle_since, self._steps = None, self._steps + 1
                if self._steps > self.worlds[0].max_steps:
                    self._steps = 0
                    raise self.worlds[0].endless_error()
                self.move_to(when)
                action()
                return True
            finally:
                self._turning = None

    def _has_idled(self, seconds: float | None) -> bool:
        if self._idle_since is None:
            self._idle_since = monotonic()
        return monotonic() - self._idle_since >= (PATIENCE if seconds is None else seconds)

    def _next(self) -> tuple[float, Callback]:
        """What happens next, and when. Of things that are due together, a timer is first and a sleeper is last."""
        if self._soon:
            return self.now(), lambda: guarded(self._soon.popleft())
        steps = [(when := world.next_time(), partial(world.step, when)) for world in self.worlds]
        # Jobs first: one that was cancelled must end before the caller of `close` goes on.
        for wait in sorted(self._watched, key=lambda wait: wait.job is None):
            if wait.done is not None and wait.done():
                return self.now(), partial(self.release, wait)
        timers, choices = self._timers, list[tuple[float, Callback]]()
        while timers and timers[0][2] is None:
            heappop(timers)
        if timers:
            awake = max(world.awake_from for world in self.worlds)
            choices.append((max(timers[0][0], awake), lambda: guarded(heappop(timers)[2])))
        choices += steps
        choices += [(wait.until, partial(self.release, wait)) for wait in self._watched]
        return min(choices, key=lambda choice: choice[0])
