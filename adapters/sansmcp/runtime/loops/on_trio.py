"""trio, on which each job, timer and watched descriptor is a system task."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

import trio

from sansmcp.runtime.reactor import Callback, Cancel, Reactor
from sansmcp.runtime.reporting import guarded, report_bug
from sansmcp.runtime.runtime import Closable

from .event_loop import LoopReactor
from .tasks import Waker


class _TrioWaker:
    def __init__(self) -> None:
        self._event: trio.Event | None = None

    def wake(self) -> None:
        if self._event is not None:
            self._event.set()

    def wait(self) -> Awaitable[object]:
        self._event = trio.Event()
        return self._event.wait()


class TrioReactor(LoopReactor):
    """The present run of trio."""

    def __init__(self, reactor: Reactor | None = None) -> None:
        super().__init__(reactor)
        self._token = trio.lowlevel.current_trio_token()
        self._clock = trio.lowlevel.current_clock()  # `now` may be asked from any thread
        self._watchers: dict[tuple[int, bool], tuple[Callback, Cancel]] = {}
        self._scopes: set[trio.CancelScope] = set()  # one for each task
        self._stop_keeping: Cancel | None = None  # while this is set, the tasks outlast the end of the run
        self._run_is_ending = False

    def now(self) -> float:
        return self._clock.current_time()

    def call_soon(self, callback: Callback) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(guarded, callback)

    def call_at(self, when: float, callback: Callback) -> Cancel:
        cancelled = False

        async def wait() -> None:
            await trio.sleep_until(when)
            if not cancelled:  # a task that has been woken no longer feels its scope
                guarded(callback)

        def cancel() -> None:
            nonlocal cancelled
            cancelled = True
            cancel_task()

        cancel_task = self._detach(wait, lambda: None, self._context.copy())
        return cancel

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        for writing, callback in ((False, on_readable), (True, on_writable)):
            old = self._watchers.pop((fd, writing), None)
            if callback is not None:
                self._watchers[fd, writing] = callback, old[1] if old else self._start_watcher(fd, writing)
            elif old is not None:
                old[1]()
        if on_readable is None and on_writable is None:
            trio.lowlevel.notify_closing(fd)

    def _start_watcher(self, fd: int, writing: bool) -> Cancel:
        def current() -> Callback | None:
            callback, owner = self._watchers.get((fd, writing), (None, None))
            return callback if owner is cancel else None

        async def keep_watch() -> None:
            while current():
                await (trio.lowlevel.wait_writable if writing else trio.lowlevel.wait_readable)(fd)
                if callback := current():
                    guarded(callback)

        cancel = self.spawn(keep_watch, lambda _, error: report_bug(error) if error else None)
        return cancel

    def look_after(self, owner: object, closable: Closable) -> None:
        super().look_after(owner, closable)
        # Arrange this now: by the time that the client is dropped, the run may be cancelling its tasks.
        self.close_with_the_loop(closable)

    def close_with_the_loop(self, closable: Closable) -> None:
        """trio cancels system tasks when the main one ends. One of ours hears that, and the rest are shielded."""
        if self.given is not None or self._stop_keeping is not None:  # another reactor may have stopped by then
            return
        until_stopped = trio.CancelScope()

        async def keep() -> None:
            try:
                with until_stopped:
                    await trio.sleep_forever()
            finally:
                if self._stop_keeping is not None:
                    self._run_is_ending = True
                    await self.shielded(lambda then: closable.close(lambda: self.stop(then)))

        with suppress(RuntimeError):  # the run has all but ended
            trio.lowlevel.spawn_system_task(keep, name="sansmcp", context=self._context.copy())
            self._stop_keeping = until_stopped.cancel
            self._shield(True)

    def has_ended(self) -> bool:
        return self._run_is_ending

    def stop(self, then: Callback = lambda: None) -> None:
        def stopped() -> None:
            stop_keeping, self._stop_keeping = self._stop_keeping, None
            if stop_keeping is not None:
                stop_keeping()
                self._shield(False)
            then()

        super().stop(stopped)

    def _shield(self, shield: bool) -> None:
        for scope in self._scopes:
            scope.shield = shield

    def waker(self) -> Waker:
        if not trio.lowlevel.in_trio_task() or trio.lowlevel.current_trio_token() is not self._token:
            raise RuntimeError("A Client works on the event loop that entered it; threads can share a SyncClient")
        return _TrioWaker()

    def checkpoint(self) -> Awaitable[object]:
        return trio.lowlevel.checkpoint()

    async def shielded(self, start: Callable[[Callback], object]) -> None:
        self.waker()  # refuses another loop
        ended = trio.Event()
        start(ended.set)
        with trio.CancelScope(shield=True):
            await ended.wait()

    def _detach(self, run: Callable[[], Coroutine[Any, Any, None]], ended: Callback, context: Context) -> Cancel:
        scope = trio.CancelScope(shield=self._stop_keeping is not None)

        async def task() -> None:
            try:
                with scope:
                    await run()
            finally:
                self._scopes.discard(scope)
            ended()  # not reached when the whole run is ending, and nothing more may be started

        with suppress(RuntimeError):  # the run is ending, and takes no new task
            trio.lowlevel.spawn_system_task(task, name="sansmcp", context=context)
            self._scopes.add(scope)
        return scope.cancel

    def _is_for_the_loop(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return error.split(trio.Cancelled)[1] is None
        return isinstance(error, trio.Cancelled)
