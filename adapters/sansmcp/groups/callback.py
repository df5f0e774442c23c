"""Many servers as one, for loops that work by callbacks. It runs the methods of `ClientGroup` on the reactor."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sansmcp.clients.callback import CallbackClient, already_done, closed
from sansmcp.runtime.loops.stepped import SteppedRuntime
from sansmcp.runtime.loops.tasks import outcome_of
from sansmcp_core import UsageError

from .asynchronous import ClientGroup
from .base import BORROWED, BaseGroup, Operation

P = ParamSpec("P")
R = TypeVar("R")


class _CallbackMemberClient(CallbackClient):
    def connect(self) -> Future[Self]:
        raise UsageError(BORROWED)

    def close(self) -> Future[None]:
        raise UsageError(BORROWED)


def _starting(
    method: Callable[Concatenate[ClientGroup, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[CallbackClientGroup, P], Future[R]]:
    @wraps(method, assigned=("__name__", "__doc__"), updated=())  # not its mark as a coroutine function
    def start(self: Any, /, *args: P.args, **options: P.kwargs) -> Future[R]:
        runtime: SteppedRuntime = self._entered().runtime
        return runtime.start(lambda: method(self, *args, **options))

    return start


class CallbackClientGroup(BaseGroup[CallbackClient, SteppedRuntime]):
    """`ClientGroup` on the loop that is given as `reactor`. What is awaited there returns a future here."""

    _OUTSIDE = "CallbackClientGroup must be connected first"
    _HOW_TO_ENTER = "CallbackClientGroup takes no `with`: call connect() and close()"
    _client_class = _CallbackMemberClient

    def connect(self) -> Future[Self]:
        """Start the servers. The future is done when they are up, or after `wait_seconds`."""
        start = self._entering(SteppedRuntime)
        roster = self._entered()

        async def enter() -> Self:
            try:
                await self._run(start)
            except BaseException:
                await closed(roster, roster.runtime)
                raise
            return self

        return roster.runtime.start(enter)

    def close(self) -> Future[None]:
        """Close every server at once, in bounded time. Keep the loop running until the future is done."""
        if (roster := self._roster) is None:
            return already_done()
        return roster.runtime.start(lambda: closed(roster, roster.runtime))

    call_tool = _starting(ClientGroup.call_tool)
    list_prompts = _starting(ClientGroup.list_prompts)
    list_resources = _starting(ClientGroup.list_resources)
    list_resource_templates = _starting(ClientGroup.list_resource_templates)
    get_prompt = _starting(ClientGroup.get_prompt)
    read_resource = _starting(ClientGroup.read_resource)
    add = _starting(ClientGroup.add)
    remove = _starting(ClientGroup.remove)
    reload = _starting(ClientGroup.reload)
    refresh = _starting(ClientGroup.refresh)
    wait = _starting(ClientGroup.wait)

    async def _run(self, start: Operation) -> Any:
        return await outcome_of(start, self._entered().runtime)

    async def _run_shielded(self, start: Operation) -> None:
        await self._entered().runtime.shielded(start)
