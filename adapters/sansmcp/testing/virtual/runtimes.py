"""The runtimes of clients on a `Clock`. They differ from the usual ones in telling it who waits and who is at work."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from functools import partial
from math import inf
from queue import SimpleQueue
from typing import Any, TypeVar

from sansmcp.runtime.loops.event_loop import LoopReactor, current_reactor
from sansmcp.runtime.loops.on_thread import BlockingRuntime
from sansmcp.runtime.reactor import Callback, Cancel, Done
from sansmcp.runtime.runtime import EventLoop, Runtime

from .clock import LOOK_AGAIN, Clock, Job, PendingWait

T = TypeVar("T")
# No loop says in public whether its tasks have more to do. So before time moves, it gets this many turns.
QUIET_TURNS = 30


class VirtualBlocking(BlockingRuntime):
    """The runtime of a `SyncClient` or its group. The callers' own threads take the reactor's turns."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._clock = clock

    def is_current(self) -> bool:
        return self._clock.is_turning_here()

    def take(self, queue: SimpleQueue[T]) -> T:
        self._clock.block(PendingWait(lambda: not queue.empty()))
        return queue.get()

    def join(self) -> None:
        if not self._over and not self.is_forked():
            self._clock.block(PendingWait(lambda: self._over))

    def spawn(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        return spawn_on_thread(self, self._clock, function, done, context)

    def call_back(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        return spawn_on_thread(self, self._clock, function, done, context, is_callback=True)


def spawn_on_thread(
    runtime: Runtime,
    clock: Clock,
    function: Callable[[], Any],
    done: Done,
    context: Context | None = None,
    is_callback: bool = False,
) -> Cancel:
    """`Runtime.spawn`, with a thread that takes turns with the clock's other jobs."""
    wanted = True

    def ended(value: Any, error: BaseException | None) -> None:
        runtime._job_ended(ended, partial(done, value, error) if wanted else None)

    def cancel() -> None:
        nonlocal wanted
        wanted = False
        cancel_thread()

    own = (runtime._context if context is None else context).copy()
    cancel_thread = clock.in_thread(function, ended, own, is_callback)
    runtime._jobs[ended] = cancel
    return cancel


class VirtualTasks(LoopReactor):
    """The runtime of a `Client` or its group. The running loop has the tasks, and the clock has the rest."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._clock = clock
        self._loop = current_reactor()

    def waker(self) -> _ClockWaker:
        return _ClockWaker(self._clock, self._loop)

    def checkpoint(self) -> Awaitable[object]:
        return self._loop.checkpoint()

    async def shielded(self, start: Callable[[Callback], object]) -> None:
        waker, ended, errors = self.waker(), list[None](), list[BaseException | None]()

        def begin(then: Callback) -> None:
            def done(_: object, error: BaseException | None) -> None:
                errors.append(error)
                then()

            start(lambda: ended.append(None))
            self._loop.spawn(lambda: waker.wait(done=lambda: ended), done, copy_context())

        await self._loop.shielded(begin)
        if isinstance(errors[0], AssertionError):
            raise errors[0]

    def _detach(self, run: Callable[[], Coroutine[Any, Any, None]], ended: Callback, context: Context) -> Cancel:
        def end() -> None:
            self._clock.end_job(job)
            ended()

        self._clock.begin_job(job := Job(is_thread=False), context)
        return self._loop._detach(run, end, context)

    def _is_for_the_loop(self, error: BaseException) -> bool:
        return self._loop._is_for_the_loop(error)


class _ClockWaker:
    """While a task waits here and has waited longest, it takes the clock's turns."""

    def __init__(self, clock: Clock, loop: LoopReactor) -> None:
        self._clock, self._loop = clock, loop
        self._real = loop.waker()
        self._wait: PendingWait | None = None

    def wake(self) -> None:
        if self._wait is not None:
            self._clock.release(self._wait)

    async def wait(self, until: float = inf, done: Callable[[], object] | None = None) -> None:
        clock = self._clock
        self._wait = wait = PendingWait(done, until, self._real.wake)
        clock.add(wait)
        try:
            while not wait.over:
                await (self._take_turns(wait) if next(iter(clock.callers), None) is wait else self._real.wait())
        except BaseException:
            clock.broken_waits += wait.job is None
            raise
        finally:
            clock.release(wait)
            if clock.callers:
                next(iter(clock.callers)).wake()

    async def _take_turns(self, wait: PendingWait) -> None:
        clock, seen, quiet = self._clock, -1, 0
        await self._loop.checkpoint()
        while not wait.over:
            if seen != clock.stirs:
                seen, quiet = clock.stirs, 0
            if clock.turn(may_move=quiet >= QUIET_TURNS):
                continue
            if quiet < QUIET_TURNS:
                quiet += 1
                await self._loop.checkpoint()
            else:  # a job is at work, or nothing is due
                cancel = self._loop.call_at(self._loop.now() + LOOK_AGAIN, self._real.wake)
                try:
                    await self._real.wait()
                finally:
                    cancel()
                quiet = 0


class ServerRuntime(Runtime):
    """What a server in memory runs on. Its async handlers are tasks of `tasks`, or with None have a thread each."""

    def __init__(self, clock: Clock, tasks: VirtualTasks | None) -> None:
        super().__init__(clock)
        self.threads = _Threads(clock)
        self._loop = self.threads if tasks is None else tasks.event_loop()

    def event_loop(self) -> EventLoop:
        return self._loop


class _Threads:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._context = copy_context()

    def spawn(self, function: Callable[[], Any], done: Done) -> Cancel:
        return self._clock.in_thread(function, done, self._context.copy())

    def close(self) -> None:
        pass
