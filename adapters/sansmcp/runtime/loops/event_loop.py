"""The running event loop as a `Reactor`.

No cancel scope or task group spans the user's `async with`: each job is a detached task that reports its own end. So a
client closes from any task, and no exception group reaches the user.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import Context
from typing import Any

from sansmcp.runtime.reactor import Cancel, Done, Reactor
from sansmcp.runtime.reporting import shortage_as
from sansmcp.runtime.runtime import EventLoop, Simulation
from sansmcp_core import ConnectError

from .tasks import TaskRuntime


class _Lent:
    """The client's own loop, which a link may use but not end."""

    def __init__(self, spawn: Callable[[Callable[[], Any], Done], Cancel]) -> None:
        self.spawn = spawn

    def close(self) -> None:
        pass


class LoopReactor(TaskRuntime):
    """What asyncio and trio share: every job is a task, a link's too."""

    def spawn(self, function: Callable[[], Any], done: Done, context: Context | None = None) -> Cancel:
        return self.call_back(function, done, context)

    def event_loop(self) -> EventLoop:
        return _Lent(self.spawn)


def current_reactor(reactor: Reactor | None = None) -> LoopReactor:
    """The running loop. Given a `reactor`, which calls back on this thread, the loop only runs the tasks."""
    if isinstance(reactor, Simulation):
        virtual: LoopReactor = reactor.task_runtime()
        return virtual
    with shortage_as(ConnectError):
        if (trio := sys.modules.get("trio")) is not None and trio.lowlevel.in_trio_task():
            from .on_trio import TrioReactor

            return TrioReactor(reactor)
        from .on_asyncio import AsyncioReactor

        return AsyncioReactor(reactor)
