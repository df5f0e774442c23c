"""The client for loops that work by callbacks, such as Twisted, Qt and Tk."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from sansmcp.runtime.loops.stepped import SteppedRuntime
from sansmcp.runtime.runtime import Closable
from sansmcp_core import Change, Pages, Request, UsageError, requests

from .asynchronous import Subscription, connect, items_of, perform
from .base import BaseClient, built, named_after

if TYPE_CHECKING:
    from sansmcp_core import models

P = ParamSpec("P")
R = TypeVar("R")
OnChange = Callable[[Change], Any]


def _starting(build: Callable[P, Request[R]]) -> Callable[Concatenate[CallbackClient, P], Future[R]]:
    @named_after(build)
    def verb(self: CallbackClient, /, *args: P.args, **options: P.kwargs) -> Future[R]:
        return self._begin(lambda: perform(self._open_engine(), built(build, *args, **options)))

    return verb


def _collecting(build: Callable[P, Pages[R]]) -> Callable[Concatenate[CallbackClient, P], Future[list[R]]]:
    @named_after(build)
    def verb(self: CallbackClient, /, *args: P.args, **options: P.kwargs) -> Future[list[R]]:
        async def collect() -> list[R]:
            return [item async for item in items_of(self, built(build, *args, **options))]

        return self._begin(collect)

    return verb


def _listening(
    build: Callable[P, Request[None]],
) -> Callable[Concatenate[CallbackClient, OnChange, P], Future[CallbackSubscription]]:
    def listen(
        self: CallbackClient, on_change: OnChange, /, *args: P.args, **options: P.kwargs
    ) -> Future[CallbackSubscription]:
        """As `Client.listen`, with each change given to `on_change`. The future is done once the server listens."""

        async def enter() -> CallbackSubscription:
            if not callable(on_change):
                raise UsageError(f"on_change must be a function, not {type(on_change).__name__}")
            changes = Subscription(self._open_engine(), built(build, *args, **options))
            await changes.__aenter__()
            return CallbackSubscription(changes.honored, self._begin(lambda: pass_on(changes)))

        async def pass_on(changes: Subscription) -> None:
            try:
                await self._runtime().checkpoint()  # so that the caller has the subscription before its first change
                async for change in changes:
                    if isawaitable(outcome := on_change(change)):
                        await outcome
            finally:
                await changes.__aexit__()

        return self._begin(enter)

    return listen


class CallbackClient(BaseClient[SteppedRuntime]):
    """An MCP client for one server, on the loop that is given as `reactor`. Use it on that loop's thread.

    It takes the targets and options of `Client`. From another thread, go through `Reactor.call_soon`.

    - Each method of `Client` returns a `concurrent.futures.Future` here, and cancelling that cancels the call. Waiting
      for it on the loop's thread raises `UsageError`. `iter_tools` and the like give a future of the whole list.
    - Callbacks run on the loop, so they must not block. One that cannot answer yet, such as a form, returns a `Future`,
      which is cancelled if the question is withdrawn. An `async def` can await the client's own futures, and nothing
      else.
    - `http_client` is `HttpOptions` or an `httpx2.Client`.

    The protocol and the I/O of sockets run on your loop alone. Threads do only what would block it: looking up a name,
    loading certificates, waiting for a child to exit, writing logs, signing in, Windows' pipes, and whatever you bring
    that blocks or needs asyncio (an httpx2 client, a `(read, write)` transport, an ASGI app, the handlers of a server
    in memory).
    """

    _OUTSIDE = "CallbackClient must be connected first"
    _HOW_TO_ENTER = "CallbackClient takes no `with`: call connect() and close()"

    def connect(self) -> Future[Self]:
        """Start the server or reach it. Calls may follow at once. If this fails or is cancelled, the client closes."""
        runtime = SteppedRuntime(self._given_reactor)
        engine = self._start(runtime)
        runtime.look_after(self, engine)

        async def enter() -> Self:
            try:
                await connect(engine)
            except BaseException:
                await closed(engine, runtime)
                raise
            return self

        return runtime.start(enter)

    def close(self) -> Future[None]:
        """Fail what is pending and shut down, in bounded time. Keep the loop running until the future is done."""
        if (engine := self._engine) is None:
            return already_done()
        return self._begin(lambda: closed(engine, engine.runtime))

    def _runtime(self) -> SteppedRuntime:
        if self._engine is None:
            raise RuntimeError(self._OUTSIDE)
        return self._engine.runtime

    def _begin(self, run: Callable[[], Awaitable[R]]) -> Future[R]:
        return self._runtime().start(run)

    list_tools = _starting(requests.list_tools)
    call_tool = _starting(requests.call_tool)
    list_resources = _starting(requests.list_resources)
    list_resource_templates = _starting(requests.list_resource_templates)
    read_resource = _starting(requests.read_resource)
    subscribe_resource = _starting(requests.subscribe_resource)
    unsubscribe_resource = _starting(requests.unsubscribe_resource)
    list_prompts = _starting(requests.list_prompts)
    get_prompt = _starting(requests.get_prompt)
    complete = _starting(requests.complete)
    send_ping = _starting(requests.send_ping)
    set_logging_level = _starting(requests.set_logging_level)
    send_roots_list_changed = _starting(requests.send_roots_list_changed)
    send_progress_notification = _starting(requests.send_progress_notification)
    send_request = _starting(requests.send_request)
    send_notification = _starting(requests.send_notification)
    start_task = _starting(requests.start_task)
    get_task = _starting(requests.get_task)
    wait_task = _starting(requests.wait_task)
    update_task = _starting(requests.update_task)
    cancel_task = _starting(requests.cancel_task)
    list_tasks = _starting(requests.list_tasks)
    iter_tools = _collecting(requests.iter_tools)
    iter_resources = _collecting(requests.iter_resources)
    iter_resource_templates = _collecting(requests.iter_resource_templates)
    iter_prompts = _collecting(requests.iter_prompts)
    iter_request = _collecting(requests.iter_request)
    listen = _listening(requests.listen)


class CallbackSubscription:
    """A subscription to a server's changes, from `CallbackClient.listen`.

    `honored` is what the server agreed to tell of. The future `ended` is done when the subscription ends, with the
    error if there was one.
    """

    def __init__(self, honored: models.SubscriptionFilter, ended: Future[None]) -> None:
        self.honored = honored
        self.ended = ended

    def close(self) -> None:
        """Stop listening, which cancels `ended`."""
        self.ended.cancel()


async def closed(engine: Closable, runtime: SteppedRuntime) -> None:
    """Close it and stop its jobs. A callback need not wait for a future, so there is no shorter way from inside one."""
    await runtime.shielded(lambda then: engine.close(lambda: runtime.stop(then)))


def already_done() -> Future[None]:
    future = Future[None]()
    future.set_result(None)
    return future
