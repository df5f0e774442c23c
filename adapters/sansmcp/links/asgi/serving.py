"""Keeps an app running from the first request of its first client until its last client has closed.

Clients that are open together share one run, since a second lifespan would spoil the first one's state. Async clients
have the app on their own loop. For the others it is on an asyncio loop in a thread.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from math import inf
from typing import TypeAlias

import anyio

from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.reactor import Callback, Report
from sansmcp.runtime.reporting import logger, report_bug
from sansmcp.runtime.runtime import JOBS_WAIT, Runtime
from sansmcp_core import HttpExchange

from .calling import App, Changes
from .exchange import AsgiLink
from .lifespan import Lifespan

AppKey: TypeAlias = tuple[int, object]  # an app's id, and the loop of its async clients or else None

_running: dict[AppKey, "RunningApp"] = {}
_lock = threading.Lock()  # for that table, and each entry's count of clients


def _running_loop() -> object:
    """anyio can tell this only inside a task."""
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        import trio

        return trio.lowlevel.current_trio_token()


class AppOpener:
    """One client's `Opener`."""

    def __init__(self, app: App, *, blocking: bool) -> None:
        self._app = app
        self._blocking = blocking
        self._joined: tuple[RunningApp, Runtime] | None = None

    def __call__(self, runtime: Runtime, channel: int, target: HttpExchange, report: Report) -> AsgiLink:
        if self._joined is None:
            self._joined = RunningApp.join(self._app, own_thread=self._blocking), runtime
        running, _ = self._joined
        link = AsgiLink(runtime, channel, target, report, running.post)
        running.post(lambda: running.accept(link))
        return link

    def close(self, seconds: float, then: Callback) -> None:
        """Call `then` once the app has stopped, or at once if another client still uses it."""
        joined, self._joined = self._joined, None
        if joined is None or not joined[0].leave():
            then()
        else:
            joined[0].stop(seconds, joined[1], then)


class RunningApp:
    """An app, its lifespan and its requests. It sees none of a client's context variables, as under a server."""

    post: Callable[[Callback], None]  # calls back on the app's loop, from any thread

    def __init__(self, app: App, key: AppKey) -> None:
        self._app = app
        self._key = key
        self._clients = 0
        self._changes = Changes()
        self._accepted: deque[AsgiLink] = deque()
        self._must_stop = False
        self._seconds_to_stop = 0.0
        self._when_stopped: Callback = lambda: None
        self._has_stopped = False
        self._thread: threading.Thread | None = None

    @classmethod
    def join(cls, app: App, *, own_thread: bool) -> "RunningApp":
        key = id(app), None if own_thread else _running_loop()
        with _lock:
            running = _running.get(key)
            if running is None or (running._thread is not None and not running._thread.is_alive()):  # as after a fork
                running = cls(app, key)
                running._start_in_a_thread() if own_thread else running._start_on_this_loop()
                _running[key] = running
            running._clients += 1
            return running

    def leave(self) -> bool:
        """Whether that was the last client, who must `stop` it."""
        with _lock:
            self._clients -= 1
            if not self._clients:
                self._forget()
            return not self._clients

    def accept(self, link: AsgiLink) -> None:
        self._accepted.append(link)
        self._changes.announce()

    def stop(self, seconds: float, runtime: Runtime, then: Callback) -> None:
        """Requests get `seconds` to end, and then the lifespan gets as long. What is left of each is cancelled."""
        waiting = [then]

        def begin() -> None:
            self._must_stop, self._seconds_to_stop = True, seconds
            self._changes.announce()

        def finish() -> None:
            if waiting:
                cancel_timer()
                if not self._has_stopped:
                    logger.warning("The ASGI app is still running, though it has been cancelled")
                elif self._thread is not None:
                    self._thread.join()  # it is on its last line
                waiting.pop()()

        deadline = runtime.now() + 2 * seconds + JOBS_WAIT
        cancel_timer = runtime.call_at(deadline, finish) if deadline < inf else lambda: None
        self._when_stopped = lambda: runtime.call_soon(finish)
        self._when_stopped() if self._has_stopped else self.post(begin)

    def _start_on_this_loop(self) -> None:
        runtime = current_reactor()  # not the client's, whose jobs end with it
        self.post = runtime.call_soon
        runtime.spawn(self._serve, lambda _, error: self._stopped(), Context())

    def _start_in_a_thread(self) -> None:
        import asyncio

        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # given a factory, it leaves this thread's alone
        loop = runner.get_loop()

        def post(callback: Callback) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(callback)

        def run() -> None:
            try:
                with runner:
                    runner.run(self._serve(), context=Context())
            finally:
                self._stopped()

        self.post = post
        self._thread = threading.Thread(target=run, name="sansmcp-asgi", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            loop.close()
            raise

    async def _serve(self) -> None:
        lifespan = Lifespan(self._app)
        try:
            async with anyio.create_task_group() as beside:
                beside.start_soon(lifespan.run)
                await self._serve_requests(lifespan)
                with anyio.move_on_after(seconds := self._seconds_to_stop) as patience:
                    await lifespan.stop()
                if patience.cancelled_caught:
                    logger.warning("The ASGI app's lifespan did not end in %g s (Timeouts.shutdown)", seconds)
                beside.cancel_scope.cancel()
        except Exception as bug:
            report_bug(bug)

    async def _serve_requests(self, lifespan: Lifespan) -> None:
        async with anyio.create_task_group() as requests:
            while not self._must_stop:
                while self._accepted:
                    requests.start_soon(self._accepted.popleft().run, self._app, lifespan)
                await self._changes.until(lambda: self._accepted or self._must_stop)
            requests.cancel_scope.deadline = anyio.current_time() + self._seconds_to_stop

    def _forget(self) -> None:
        if _running.get(self._key) is self:
            del _running[self._key]

    def _stopped(self) -> None:
        with _lock:  # its loop may have ended under a client that was never closed
            self._forget()
        self._has_stopped = True
        self._when_stopped()
