"""asyncio's own readers, timers and futures: through anyio each read would cost a task switch and a cancel scope."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from sansmcp.runtime.reactor import Callback, Cancel, Reactor
from sansmcp.runtime.runtime import Closable

from .event_loop import LoopReactor
from .tasks import Waker

if TYPE_CHECKING:
    from .lookout import Lookout


class _FutureWaker:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._future: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if (future := self._future) is not None and not future.done():
            future.set_result(None)

    def wait(self) -> Awaitable[object]:
        self._future = future = self._loop.create_future()
        return future


class AsyncioReactor(LoopReactor):
    """The running asyncio loop."""

    def __init__(self, reactor: Reactor | None = None) -> None:
        super().__init__(reactor)
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        self._lookout: Lookout | None = None
        self._end_of_the_loop: AsyncGenerator[None] | None = None
        self._loop_is_ending = False
        if reactor is None:
            self.now = self._loop.time  # type: ignore[method-assign]

    def call_soon(self, callback: Callback) -> None:
        with suppress(RuntimeError):  # the loop is closed
            if threading.get_ident() == self._thread:
                self._loop.call_soon(callback)
            else:
                self._loop.call_soon_threadsafe(callback)

    def call_at(self, when: float, callback: Callback) -> Cancel:
        return (lambda: None) if self._loop.is_closed() else self._loop.call_at(when, callback).cancel

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None) -> None:
        if self._lookout is not None:
            self._lookout.watch(fd, on_readable, on_writable)
            return
        if (loop := self._loop).is_closed():
            return
        try:
            loop.add_reader(fd, on_readable) if on_readable else loop.remove_reader(fd)
            loop.add_writer(fd, on_writable) if on_writable else loop.remove_writer(fd)
        except NotImplementedError:  # Windows' default loop
            from .lookout import Lookout

            self._lookout = Lookout(self)
            self._lookout.watch(fd, on_readable, on_writable)

    def close_with_the_loop(self, closable: Closable) -> None:
        """`asyncio.run` closes async generators last of all. A task would hang a program that waits for every task."""

        async def end_of_the_loop() -> AsyncGenerator[None]:
            try:
                yield
            finally:
                if self._end_of_the_loop is not None:
                    self._end_of_the_loop, self._loop_is_ending = None, True
                    await self.shielded(lambda then: closable.close(lambda: self.stop(then)))

        if self.given is None and self._end_of_the_loop is None:  # another reactor may have stopped by then
            self._end_of_the_loop = end_of_the_loop()
            with suppress(StopIteration):
                self._end_of_the_loop.asend(None).send(None)

    def has_ended(self) -> bool:
        return self._loop_is_ending or self._loop.is_closed()

    def stop(self, then: Callback = lambda: None) -> None:
        def stopped() -> None:
            if self._lookout is not None:
                self._lookout.release()
            generator, self._end_of_the_loop = self._end_of_the_loop, None
            if generator is not None:
                with suppress(StopIteration):
                    generator.aclose().send(None)
            then()

        super().stop(stopped)

    def _close_dropped(self, closable: Closable) -> None:
        def close() -> None:
            # If the client was dropped because the main function returned, the loop is about to end.
            self.close_with_the_loop(closable)
            closable.close(self.stop)

        if self.given is not None:
            return super()._close_dropped(closable)
        try:
            self._loop.call_soon_threadsafe(close, context=self._context.copy())
        except RuntimeError:  # the loop is closed, so only the first step can be taken: a child's input ends
            with suppress(RuntimeError):
                closable.close(lambda: None)

    def waker(self) -> Waker:
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("A Client works on the event loop that entered it; threads can share a SyncClient")
        return _FutureWaker(self._loop)

    def checkpoint(self) -> Awaitable[object]:
        return asyncio.sleep(0)

    async def shielded(self, start: Callable[[Callback], object]) -> None:
        waker, ended, cancelled = self.waker(), [], None
        start(lambda: (ended.append(True), waker.wake()))  # type: ignore[func-returns-value]
        # An anyio scope would cancel again on every turn of the loop. There can be none if anyio was never imported.
        with sys.modules["anyio"].CancelScope(shield=True) if "anyio" in sys.modules else nullcontext():
            while not ended:
                try:
                    await waker.wait()
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled is not None:
            raise cancelled

    def _detach(self, run: Callable[[], Coroutine[Any, Any, None]], ended: Callback, context: Context) -> Cancel:
        # Not through a factory, which may start it at once.
        task = asyncio.Task(run(), loop=self._loop, name="sansmcp", context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: ended())
        return task.cancel

    def _is_for_the_loop(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError | KeyboardInterrupt)  # Ctrl-C strikes whichever task is running
