"""Work that blocks, kept off the reactor's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from contextvars import copy_context
from inspect import isawaitable
from typing import Any

from sansmcp_core import LimitError
from sansmcp_core.protocol.errors import shortage_in

from .reactor import Cancel, Done, Reactor
from .reporting import shortage_as


def in_thread(reactor: Reactor, function: Callable[[], Any], done: Done) -> Cancel:
    """Run a call that blocks, such as a name lookup. The thread cannot keep the program from ending.

    If no thread can be started, `done` gets a `LimitError`. It is never called before this has returned.
    """
    wanted = True

    def cancel() -> None:
        nonlocal wanted
        wanted = False

    def run() -> None:
        value = error = None
        try:
            value = function()
        except BaseException as raised:
            error = raised
        reactor.call_soon(lambda: finish(value, error))

    def finish(value: Any, error: BaseException | None) -> None:
        if thread.is_alive():
            thread.join()  # it has all but ended, and must be gone before anyone hears that it has
        if wanted:
            done(value, error)

    thread = threading.Thread(target=run, name="sansmcp-job", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:  # the system allows no more, or the interpreter is shutting down
        refusal = LimitError(shortage_in(error) or str(error))
        reactor.call_soon(lambda: finish(None, refusal))
    return cancel


def wait_for(outcome: Any) -> Any:
    """What a callback gave a thread: the value or, if it was async, the value that a loop of its own arrives at."""
    if not isawaitable(outcome):
        return outcome

    async def finish() -> Any:
        return await outcome

    def on_a_new_loop() -> Any:
        runner = asyncio.Runner()
        with shortage_as(LimitError):
            runner.get_loop()  # makes the loop now, which fails if no descriptor is left
        with closing(runner):
            return runner.run(finish())

    with shortage_as(LimitError):
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # as in a notebook: this thread has a loop already, and the call is blocking it
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1, "sansmcp-job") as helper:
                return helper.submit(copy_context().run, on_a_new_loop).result()
    return on_a_new_loop()
