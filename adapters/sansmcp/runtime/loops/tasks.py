"""A runtime whose callers and callbacks are coroutines on the reactor's own thread."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import Context
from inspect import isawaitable
from typing import Any, Protocol

from sansmcp.runtime.reactor import Callback, Cancel, Done
from sansmcp.runtime.reporting import log_failure
from sansmcp.runtime.runtime import Closable, Runtime


class Waker(Protocol):
    """Wakes one waiting task. With nobody waiting it does nothing, so look at the condition first."""

    def wake(self) -> None: ...

    def wait(self) -> Awaitable[object]: ...


class TaskRuntime(Runtime):
    """Each of the application's callbacks is a task. A subclass supplies the tasks, and their ways of waiting."""

    def waker(self) -> Waker:
        """Raises `RuntimeError` on any loop but this one."""
        raise NotImplementedError

    def checkpoint(self) -> Awaitable[object]:
        raise NotImplementedError

    async def shielded(self, start: Callable[[Callback], object]) -> None:
        """Call `start(then)` and wait for `then`, which must come in bounded time. Cancellation waits too."""
        raise NotImplementedError

    def _detach(self, run: Callable[[], Coroutine[Any, Any, None]], ended: Callback, context: Context) -> Cancel:
        """Start a task that belongs to no caller. `ended` follows however it ends."""
        raise NotImplementedError

    def _is_for_the_loop(self, error: BaseException) -> bool:
        """Whether a job must let it pass, as it must a cancellation."""
        raise NotImplementedError

    def call_back(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        wanted = True
        outcome: tuple[Any, BaseException | None] = None, RuntimeError("The task was cancelled")

        async def run() -> None:
            nonlocal outcome
            try:
                value = function()
                outcome = await value if isawaitable(value) else value, None
            except BaseException as error:
                if self._is_for_the_loop(error):
                    raise
                outcome = None, error

        def ended() -> None:
            self._job_ended(run, (lambda: done(*outcome)) if wanted else None)

        def cancel() -> None:
            nonlocal wanted
            if wanted:
                wanted = False
                cancel_task()

        cancel_task = self._detach(run, ended, (self._context if context is None else context).copy())
        self._jobs[run] = cancel
        return cancel

    def call_each(self, handlers: Iterator[Callback], done: Done) -> Cancel:
        async def run() -> None:
            for handler in handlers:
                try:
                    if isawaitable(outcome := handler()):
                        await outcome
                except Exception as error:
                    log_failure("A handler", error)

        return self.call_back(run, done)

    def close_with_the_loop(self, closable: Closable) -> None:
        """If it is still open as the loop ends, close it then and stop. Not every kind of loop tells of its end."""

    def stop(self, then: Callback = lambda: None) -> None:
        """End the jobs that are left, in bounded time, and call `then`. The loop itself goes on."""
        self._end_jobs(then)


async def outcome_of(start: Callable[[Callable[..., None]], Cancel | None], runtime: TaskRuntime) -> Any:
    """Call `start(then)`, and wait for `then`."""
    outcomes = list[Any]()
    waker = runtime.waker()  # refuses another loop before anything has changed

    def end(outcome: Any = None) -> None:
        outcomes.append(outcome)
        waker.wake()

    cancel = start(end)
    try:
        await (runtime.checkpoint() if outcomes else waker.wait())
    finally:
        if cancel is not None:
            cancel()
    return outcomes[0]
