"""The client for asyncio and trio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from sansmcp.runtime.callbacks import inside_callback
from sansmcp.runtime.engine import Engine
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.loops.tasks import TaskRuntime
from sansmcp.runtime.runtime import Closable
from sansmcp_core import Call, Change, MCPError, Pages, Request, requests

from .base import BaseClient, built, named_after
from .calling import around
from .eager import marked_async, raising
from .subscriptions import BaseSubscription

if TYPE_CHECKING:
    from .session import ClientSession

P = ParamSpec("P")
R = TypeVar("R")


def _awaitable(build: Callable[P, Request[R]]) -> Callable[Concatenate[Client, P], Coroutine[Any, Any, R]]:
    @marked_async
    @named_after(build)
    def verb(self: Client, /, *args: P.args, **options: P.kwargs) -> Coroutine[Any, Any, R]:
        try:
            return make_call(self, build(*args, **options))
        except Exception as error:
            return raising(error)

    async def make_call(client: Client, request: Request[R]) -> R:
        return await around(client._open_engine(), request, _send)

    make_call.__qualname__ = f"Client.{build.__name__}"  # shown in a task's repr and in "never awaited"
    return verb


def _iterating(build: Callable[P, Pages[R]]) -> Callable[Concatenate[Client, P], AsyncIterator[R]]:
    @named_after(build)
    def verb(self: Client, /, *args: P.args, **options: P.kwargs) -> AsyncIterator[R]:
        return items_of(self, built(build, *args, **options))

    return verb


def _listening(build: Callable[P, Request[None]]) -> Callable[Concatenate[Client, P], Subscription]:
    @named_after(build)
    def verb(self: Client, /, *args: P.args, **options: P.kwargs) -> Subscription:
        return Subscription(self._open_engine(), built(build, *args, **options))

    return verb


class Client(BaseClient[TaskRuntime]):
    """An MCP client for one server, on one event loop. Use it in `async with`, from any number of tasks.

    Entering connects and agrees on a revision of the protocol. Cancel a call with the loop's own cancellation.
    Callbacks run in tasks; a plain function runs on the loop, so it must be quick.

    Any task may close it, and it may then be entered again. One that you drop while it is open gives a
    `ResourceWarning` and closes, unless a pending call or one of its own callbacks still refers to it.
    """

    _OUTSIDE = "Client must be used within an async context manager"
    _HOW_TO_ENTER = "Client takes `async with`. For a plain `with`, use SyncClient"
    _HAS_ASYNC_LOOP = True

    async def __aenter__(self) -> Self:
        engine = self._start(current_reactor(self._given_reactor))
        engine.runtime.look_after(self, engine)
        try:
            await connect(engine)
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Fail what is pending and shut down, in bounded time.

        Inside a callback, it starts the closing and does not wait for it.

        It takes at most five times `Timeouts.shutdown`, and a second more for cancelled callbacks to unwind, unless an
        OAuth provider has yet to answer a refresh. Cancellation cannot skip it.
        """
        if self._engine is not None:
            await shut_down(self._engine, self._engine.runtime)

    @property
    def session(self) -> ClientSession:
        """This client, once entered, in the shape of the official SDK's `ClientSession`."""
        from .session import ClientSession

        self._ready()
        return ClientSession._over(self)

    list_tools = _awaitable(requests.list_tools)
    call_tool = _awaitable(requests.call_tool)
    list_resources = _awaitable(requests.list_resources)
    list_resource_templates = _awaitable(requests.list_resource_templates)
    read_resource = _awaitable(requests.read_resource)
    subscribe_resource = _awaitable(requests.subscribe_resource)
    unsubscribe_resource = _awaitable(requests.unsubscribe_resource)
    list_prompts = _awaitable(requests.list_prompts)
    get_prompt = _awaitable(requests.get_prompt)
    complete = _awaitable(requests.complete)
    send_ping = _awaitable(requests.send_ping)
    set_logging_level = _awaitable(requests.set_logging_level)
    send_roots_list_changed = _awaitable(requests.send_roots_list_changed)
    send_progress_notification = _awaitable(requests.send_progress_notification)
    send_request = _awaitable(requests.send_request)
    send_notification = _awaitable(requests.send_notification)
    start_task = _awaitable(requests.start_task)
    get_task = _awaitable(requests.get_task)
    wait_task = _awaitable(requests.wait_task)
    update_task = _awaitable(requests.update_task)
    cancel_task = _awaitable(requests.cancel_task)
    list_tasks = _awaitable(requests.list_tasks)
    iter_tools = _iterating(requests.iter_tools)
    iter_resources = _iterating(requests.iter_resources)
    iter_resource_templates = _iterating(requests.iter_resource_templates)
    iter_prompts = _iterating(requests.iter_prompts)
    iter_request = _iterating(requests.iter_request)
    listen = _listening(requests.listen)


async def connect(engine: Engine[TaskRuntime]) -> None:
    """Wait for the negotiation, and raise what it fails with."""
    waker = engine.runtime.waker()
    call = engine.connect(waker.wake)
    while not call.done:
        await waker.wait()
    call.result()


async def shut_down(engine: Closable, runtime: TaskRuntime) -> None:
    """Close it and stop its jobs."""
    if inside_callback(runtime):
        engine.close(runtime.stop)
    else:
        await runtime.shielded(lambda then: engine.close(lambda: runtime.stop(then)))


def perform(engine: Engine[TaskRuntime], request: Request[R]) -> Coroutine[Any, Any, R]:
    """Make one call from the caller's own task."""
    return around(engine, request, _send)


async def items_of(client: BaseClient[TaskRuntime], pages: Pages[R]) -> AsyncIterator[R]:
    while (request := pages.next_request(client._config.limits)) is not None:
        try:
            outcome = await perform(client._open_engine(), request)
        except MCPError as error:
            outcome = error
        for item in pages.take(outcome):
            yield item


async def _send(engine: Engine[TaskRuntime], request: Request[R]) -> R:
    if request.progress_callback is not None:
        return await _perform_with_progress(_AsyncWatchedCall(engine, request), request.progress_callback)
    runtime = engine.runtime
    waker = runtime.waker()
    call = engine.submit(request, waker.wake)
    try:
        await (runtime.checkpoint() if call.done else waker.wait())  # even an answer from the cache lets others run
    except BaseException:
        engine.cancel(call)
        raise
    return call.result()


async def _perform_with_progress(watched: _AsyncWatchedCall[R], callback: Callable[..., Any]) -> R:
    watched.start()
    try:
        while (event := await watched.next_event()) is not None:
            if isawaitable(outcome := callback(event.progress, event.total, event.message)):
                await outcome
    finally:
        watched.cancel()
    return watched.result()


class _AsyncWatchedCall(Generic[R]):
    """A call whose events its caller wants."""

    def __init__(self, engine: Engine[TaskRuntime], request: Request[R]) -> None:
        self._engine, self._request = engine, request
        self._waker = engine.runtime.waker()
        self._inbox = engine.new_inbox()
        self._call: Call[R] | None = None

    def start(self) -> None:
        self._call = self._engine.submit(self._request, self._waker.wake, self._inbox)

    async def next_event(self) -> Any:
        """None once the call has finished."""
        assert self._call is not None
        while (event := self._engine.next_event(self._inbox)) is None and self._engine.is_waiting(self._call):
            await self._waker.wait()
            await self._engine.runtime.checkpoint()  # anyio cannot cancel a task that is woken on every turn
        return event

    def result(self) -> R:
        assert self._call is not None
        return self._call.result()

    def cancel(self) -> None:
        if self._call is not None:
            self._engine.cancel(self._call)


class Subscription(BaseSubscription[TaskRuntime]):
    """A stream of a server's changes, which `listen` returns.

    Enter it, then iterate it, from one task. `honored` is what the server agreed to tell of.

    On `Client`, use `async with` and `async for`. `Client.listen` says what it yields.
    """

    _OUTSIDE = "What listen() returns must be entered with `async with` first"
    _HOW_TO_ENTER = "What Client.listen() returns takes `async with`"

    async def __aenter__(self) -> Self:
        await self._enter()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._leave()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if (change := await self._next_change()) is None:
            raise StopAsyncIteration
        return change

    def _watch(self, engine: Engine[TaskRuntime], request: Request[None]) -> _AsyncWatchedCall[None]:
        return _AsyncWatchedCall(engine, request)

    async def _send(self, engine: Engine[TaskRuntime], request: Request[R]) -> R:
        return await _send(engine, request)
