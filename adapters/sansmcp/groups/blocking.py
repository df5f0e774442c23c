"""Many servers as one, blocking. It runs the methods of `ClientGroup` on the caller's thread."""

from __future__ import annotations

import queue
from collections.abc import Callable, Coroutine
from functools import wraps
from inspect import unwrap
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sansmcp.clients.base import ClientClosedError
from sansmcp.clients.blocking import SyncClient
from sansmcp.clients.calling import run_blocking
from sansmcp.runtime.loops.on_thread import BlockingRuntime, blocking_runtime
from sansmcp_core import UsageError

from .asynchronous import ClientGroup
from .base import BORROWED, BaseGroup, Operation

P = ParamSpec("P")
R = TypeVar("R")


class _SyncMemberClient(SyncClient):
    def __enter__(self) -> Self:
        raise UsageError(BORROWED)

    def close(self) -> None:
        raise UsageError(BORROWED)


def _blocking(
    method: Callable[Concatenate[ClientGroup, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[SyncClientGroup, P], R]:
    # Without `copying_arguments`, since a caller who is blocked cannot change them.
    plain: Callable[..., Coroutine[Any, Any, R]] = unwrap(method)

    @wraps(plain, assigned=("__name__", "__doc__"))
    def run(self: Any, /, *args: P.args, **options: P.kwargs) -> R:
        return run_blocking(plain(self, *args, **options))

    return run


class SyncClientGroup(BaseGroup[SyncClient, BlockingRuntime]):
    """Connects many servers at once and offers their tools as one list. Use it in `with`, from any threads.

    `ClientGroup` explains its names, its lists and lazy starts.
    """

    _OUTSIDE = "SyncClientGroup must be used within a context manager"
    _HOW_TO_ENTER = "SyncClientGroup takes a plain `with`. For `async with`, use ClientGroup"
    _client_class = _SyncMemberClient

    def __enter__(self) -> Self:
        start = self._entering(blocking_runtime)
        try:
            run_blocking(self._run(start))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every server at once, in bounded time.

        Inside a callback, it starts the closing and does not wait for it.
        """
        if self._roster is not None:
            self._roster.runtime.shut_down(self._roster)

    call_tool = _blocking(ClientGroup.call_tool)
    list_prompts = _blocking(ClientGroup.list_prompts)
    list_resources = _blocking(ClientGroup.list_resources)
    list_resource_templates = _blocking(ClientGroup.list_resource_templates)
    get_prompt = _blocking(ClientGroup.get_prompt)
    read_resource = _blocking(ClientGroup.read_resource)
    add = _blocking(ClientGroup.add)
    remove = _blocking(ClientGroup.remove)
    reload = _blocking(ClientGroup.reload)
    refresh = _blocking(ClientGroup.refresh)
    wait = _blocking(ClientGroup.wait)

    async def _run(self, start: Operation) -> Any:
        """Call `start(then)` on the reactor's thread, and block until `then`."""
        runtime = self._entered().runtime
        outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def begin() -> None:
            try:
                start(lambda outcome=None: outcomes.put(outcome))
            except Exception as error:
                outcomes.put(error)

        if runtime.is_current():
            raise RuntimeError("A trace hook or a logging handler cannot use the group: it would wait for itself")
        if not runtime.post(begin):
            if runtime.is_forked():
                raise RuntimeError("A group works in the process that entered it; enter a new one after a fork")
            raise ClientClosedError("The group is closed")
        if isinstance(outcome := runtime.take(outcomes), Exception):
            raise outcome
        return outcome

    _run_shielded = _run  # nothing cancels a thread
