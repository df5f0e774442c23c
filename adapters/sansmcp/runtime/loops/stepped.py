"""Coroutines on any `Reactor`, stepped from its callbacks, so that `CallbackClient` runs the very code of `Client`."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from sansmcp.runtime.reactor import Callback, Cancel, Done, Reactor
from sansmcp_core import CallCancelledError, UsageError

from .tasks import TaskRuntime, Waker

R = TypeVar("R")


class _Cancelled(BaseException):
    """Unwinds a task."""


class _Suspension:
    """The only thing for which a task can wait. Whoever holds it may wake the task."""

    def __init__(self) -> None:
        self.resume: Callback | None = None

    def wake(self) -> None:
        resume, self.resume = self.resume, None
        if resume is not None:
            resume()

    def wait(self) -> _Suspension:
        return self

    def __await__(self) -> Generator[_Suspension, None, None]:
        yield self


class _SteppedTask:
    """Runs a coroutine, one step for each time that it is woken. A step is never taken inside `wake`."""

    def __init__(self, reactor: Reactor, steps: Coroutine[Any, Any, None], ended: Callback, context: Context) -> None:
        self._reactor, self._steps, self._ended, self._context = reactor, steps, ended, context
        self._pause: _Suspension | None = None
        self._to_raise: BaseException | None = None

    def cancel(self) -> None:
        self._to_raise = _Cancelled()
        if self._pause is not None:
            self._pause.wake()

    def step_soon(self) -> None:
        self._reactor.call_soon(self.step)

    def step(self) -> None:
        error, self._to_raise, self._pause = self._to_raise, None, None
        try:
            pause = self._context.run(self._steps.throw, error) if error else self._context.run(self._steps.send, None)
        except BaseException as end:
            self._ended()
            if not isinstance(end, StopIteration | _Cancelled):
                raise
            return
        if type(pause) is not _Suspension:
            self._to_raise = self._to_raise or UsageError(
                f"A CallbackClient's callback awaited a {type(pause).__name__}, but can await only the client's own "
                "futures. To answer later, return a concurrent.futures.Future"
            )
        if self._to_raise is None:
            self._pause, pause.resume = pause, self.step_soon
        else:
            self.step_soon()


class _Pending(Future[R]):
    """A future that refuses to block the loop which is to finish it, and that an async callback can await."""

    def __init__(self, runtime: SteppedRuntime) -> None:
        super().__init__()
        self._runtime = runtime

    def result(self, timeout: float | None = None) -> R:
        self._refuse_to_block()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_to_block()
        return super().exception(timeout)

    def _refuse_to_block(self) -> None:
        if not self.done() and self._runtime.is_current():
            raise UsageError("The future is not done, and waiting here would stop the loop: use add_done_callback")

    def __await__(self) -> Generator[Any, None, R]:
        return self._runtime.outcome_of(self).__await__()


class SteppedRuntime(TaskRuntime):
    """The application's callbacks run on the reactor. A link's jobs, which may block, are threads."""

    def __init__(self, reactor: Reactor | None) -> None:
        if reactor is None:
            raise UsageError("Say which loop to run on, as reactor=; see sansmcp.Reactor")
        super().__init__(reactor)
        self._thread = threading.get_ident()

    def is_current(self) -> bool:
        return threading.get_ident() == self._thread

    def start(self, run: Callable[[], Awaitable[R]]) -> Future[R]:
        """Begin `run` at once, in a copy of the caller's context. Cancelling the future cancels it."""
        self.waker()  # refuses another thread
        future = _Pending[R](self)

        async def steps() -> None:
            try:
                settle = partial(future.set_result, await run())
            except Exception as error:
                settle = partial(future.set_exception, error)
            with suppress(InvalidStateError):  # it has just been cancelled
                settle()

        def on_done(done: Future[R]) -> None:
            cancel = to_cancel.pop()
            if done.cancelled():
                done.set_running_or_notify_cancel()  # which `concurrent.futures.wait` waits for
                cancel() if self.is_current() else self.call_soon(cancel)

        task = _SteppedTask(self, steps(), lambda: future.done() or future.cancel(), copy_context())
        # A future keeps its callbacks for good. One that kept the task would leave the result to the collector.
        to_cancel = [task.cancel]
        future.add_done_callback(on_done)
        task.step()
        return future

    async def outcome_of(self, future: Future[R]) -> R:
        """Any thread may finish it. It is cancelled if the task that waits is."""
        pause = _Suspension()
        future.add_done_callback(lambda _: self.call_soon(pause.wake))
        try:
            await pause
        finally:
            future.cancel()
        if future.cancelled():
            raise CallCancelledError("A future that a callback waited for was cancelled")
        return future.result()

    def call_back(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        def call() -> Any:
            outcome = function()
            return self.outcome_of(outcome) if isinstance(outcome, Future) else outcome

        return super().call_back(call, done, context)

    def waker(self) -> Waker:
        if not self.is_current():
            raise RuntimeError("A CallbackClient works on the thread that connected it; use the reactor's call_soon")
        return _Suspension()

    def checkpoint(self) -> Awaitable[object]:
        pause = _Suspension()
        self.call_soon(pause.wake)
        return pause

    async def shielded(self, start: Callable[[Callback], object]) -> None:
        pause = _Suspension()
        start(lambda: self.call_soon(pause.wake))
        await pause  # if this is cancelled, what was started goes on: the loop does not end with the task

    def _detach(self, run: Callable[[], Coroutine[Any, Any, None]], ended: Callback, context: Context) -> Cancel:
        task = _SteppedTask(self, run(), ended, context)
        task.step_soon()
        return task.cancel

    def _is_for_the_loop(self, error: BaseException) -> bool:
        return isinstance(error, _Cancelled | KeyboardInterrupt)
