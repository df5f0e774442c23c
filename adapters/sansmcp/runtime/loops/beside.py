"""An asyncio loop in a thread, for the coroutines of a client that has no such loop of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from sansmcp.runtime.reactor import Cancel, Done, Reactor
from sansmcp.runtime.runtime import JOBS_WAIT


class LoopBeside:
    """Use it on the reactor's thread. `done` is called even for a job that was cancelled, once that has unwound."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._loop = asyncio.new_event_loop()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop):  # leaving it waits for cancelled jobs
                self._loop.run_forever()

        self._thread = threading.Thread(target=run, name="sansmcp-handlers", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._loop.close()
            raise

    def spawn(self, function: Callable[[], Coroutine[Any, Any, Any]], done: Done) -> Cancel:
        async def job() -> None:
            try:
                report = partial(done, await function(), None)
            except BaseException as error:
                report = partial(done, None, error)
            self._reactor.call_soon(report)

        return asyncio.run_coroutine_threadsafe(job(), self._loop).cancel

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(JOBS_WAIT)
