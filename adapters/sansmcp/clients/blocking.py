"""The blocking client."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from sansmcp.runtime.callbacks import SharedInbox
from sansmcp.runtime.engine import Engine
from sansmcp.runtime.loops.on_thread import BlockingRuntime, blocking_runtime
from sansmcp.runtime.reactor import Callback
from sansmcp.runtime.threads import wait_for
from sansmcp_core import Call, Change, MCPError, Pages, Request, requests

from .base import BaseClient, ClientClosedError, built, named_after
from .calling import around, run_blocking
from .cancelling import current_canceller
from .subscriptions import BaseSubscription

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(build: Callable[P, Request[R]]) -> Callable[Concatenate[SyncClient, P], R]:
    @named_after(build)
    def verb(self: SyncClient, /, *args: P.args, **options: P.kwargs) -> R:
        return perform(self._open_engine(), built(build, *args, **options))

    return verb


def _iterating(build: Callable[P, Pages[R]]) -> Callable[Concatenate[SyncClient, P], Iterator[R]]:
    @named_after(build)
    def verb(self: SyncClient, /, *args: P.args, **options: P.kwargs) -> Iterator[R]:
        return items_of(self, built(build, *args, **options))

    def items_of(client: SyncClient, pages: Pages[R]) -> Iterator[R]:
        while (request := pages.next_request(client._config.limits)) is not None:
            try:
                outcome = perform(client._open_engine(), request)
            except MCPError as error:
                outcome = error
            yield from pages.take(outcome)

    return verb


def _listening(build: Callable[P, Request[None]]) -> Callable[Concatenate[SyncClient, P], SyncSubscription]:
    @named_after(build)
    def verb(self: SyncClient, /, *args: P.args, **options: P.kwargs) -> SyncSubscription:
        return SyncSubscription(self._open_engine(), built(build, *args, **options))

    return verb


class SyncClient(BaseClient[BlockingRuntime]):
    """A blocking MCP client for one server. Use it in `with`, from any number of threads. It needs no event loop.

    It serves the process that entered it, and also works inside a running loop, as in a notebook. Cancel a call with
    Ctrl-C, with a progress callback that raises, or from another thread with a `Canceller`.

    Callbacks run in threads, and an async one gets a loop of its own. Python cannot stop a thread, so a callback that
    ignores `context.withdrawn` runs to its end; while 1,024 of those are left, no more are started. Custom transports
    and other SDKs' servers run on an asyncio loop in a thread.

    It closes at exit if you forget, and otherwise as `Client` does. It may then be entered again.
    """

    _OUTSIDE = "SyncClient must be used within a context manager"
    _HOW_TO_ENTER = "SyncClient takes a plain `with`. For `async with`, use Client"
    _BLOCKS = True

    def __enter__(self) -> Self:
        runtime = blocking_runtime(self._given_reactor)
        try:
            engine = self._start(runtime)
        except BaseException:
            runtime.stop()
            runtime.join()
            raise
        try:
            runtime.look_after(self, engine)
            connect(engine)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Fail what is pending and shut down, in bounded time.

        Inside a callback, it starts the closing and does not wait for it.

        Any thread or a signal handler may call it. Ctrl-C during closing kills a server's process at once.
        """
        if self._engine is not None:
            self._engine.runtime.shut_down(self._engine)

    list_tools = _blocking(requests.list_tools)
    call_tool = _blocking(requests.call_tool)
    list_resources = _blocking(requests.list_resources)
    list_resource_templates = _blocking(requests.list_resource_templates)
    read_resource = _blocking(requests.read_resource)
    subscribe_resource = _blocking(requests.subscribe_resource)
    unsubscribe_resource = _blocking(requests.unsubscribe_resource)
    list_prompts = _blocking(requests.list_prompts)
    get_prompt = _blocking(requests.get_prompt)
    complete = _blocking(requests.complete)
    send_ping = _blocking(requests.send_ping)
    set_logging_level = _blocking(requests.set_logging_level)
    send_roots_list_changed = _blocking(requests.send_roots_list_changed)
    send_progress_notification = _blocking(requests.send_progress_notification)
    send_request = _blocking(requests.send_request)
    send_notification = _blocking(requests.send_notification)
    start_task = _blocking(requests.start_task)
    get_task = _blocking(requests.get_task)
    wait_task = _blocking(requests.wait_task)
    update_task = _blocking(requests.update_task)
    cancel_task = _blocking(requests.cancel_task)
    list_tasks = _blocking(requests.list_tasks)
    iter_tools = _iterating(requests.iter_tools)
    iter_resources = _iterating(requests.iter_resources)
    iter_resource_templates = _iterating(requests.iter_resource_templates)
    iter_prompts = _iterating(requests.iter_prompts)
    iter_request = _iterating(requests.iter_request)
    listen = _listening(requests.listen)


def connect(engine: Engine[BlockingRuntime]) -> None:
    """Wait for the negotiation, and raise what it fails with."""
    context = copy_context()
    _PostedCall(engine, lambda wake: context.run(engine.connect, wake)).wait()


def perform(engine: Engine[BlockingRuntime], request: Request[R]) -> R:
    """Make one call from the caller's own thread."""
    return run_blocking(around(engine, request, _send))


async def _send(engine: Engine[BlockingRuntime], request: Request[R]) -> R:
    inbox = None if request.progress_callback is None else engine.new_inbox()
    return _submitting(engine, request, inbox).wait(request.progress_callback)


def _submitting(engine: Engine[BlockingRuntime], request: Request[R], inbox: SharedInbox | None) -> _PostedCall[R]:
    context = copy_context()
    return _PostedCall(engine, lambda wake: engine.submit(request, wake, inbox, context), inbox)


class _PostedCall(Generic[R]):
    """A call that the reactor's thread makes for another thread."""

    def __init__(
        self, engine: Engine[BlockingRuntime], start: Callable[[Callback], Call[R]], inbox: SharedInbox | None = None
    ) -> None:
        self._engine = engine
        self._runtime = engine.runtime
        self._submit = start
        self._inbox = inbox
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._finished = False
        self.call: Call[R] | None = None

    def wait(self, on_progress: Callable[..., Any] | None = None) -> R:
        try:
            if (canceller := current_canceller.get()) is None:
                self.start()
                self._follow(on_progress)
            else:
                with canceller._around(self.start, self.cancel):
                    self._follow(on_progress)
        except BaseException:
            self.cancel()
            raise
        return self.result()

    def _follow(self, on_progress: Callable[..., Any] | None) -> None:
        while (event := self.next_event()) is not None:
            assert on_progress is not None
            wait_for(on_progress(event.progress, event.total, event.message))

    def start(self) -> None:
        if self._runtime.is_current():
            raise RuntimeError("A trace hook cannot use the client: it would wait for itself")
        if not self._runtime.post(self._begin):
            if self._runtime.is_forked():
                raise RuntimeError("A SyncClient works in the process that entered it; enter a new one after a fork")
            raise ClientClosedError("The client is closed")

    def next_event(self) -> Any:
        """None once the call has finished."""
        while True:
            finished = self._finished  # read first: no event follows the end
            event = None if self._inbox is None else self._engine.next_event(self._inbox)
            if event is not None or finished:
                return event
            self._runtime.take(self._wakeups)

    def result(self) -> R:
        if self.call is None:
            assert self._error is not None
            raise self._error
        return self.call.result()

    def cancel(self) -> None:
        self._runtime.post(lambda: self._engine.cancel(self.call) if self.call else None)

    def _begin(self) -> None:
        try:
            self.call = self._submit(self._wake)
        except Exception as error:
            self._error = error
        if self.call is None or not self._engine.is_waiting(self.call):
            self._wake()

    def _wake(self) -> None:
        self._finished = self._error is not None or (self.call is not None and not self._engine.is_waiting(self.call))
        if self._wakeups.empty():
            self._wakeups.put(None)


class SyncSubscription(BaseSubscription[BlockingRuntime]):
    """A stream of a server's changes, which `listen` returns.

    Enter it, then iterate it, from one thread. `honored` is what the server agreed to tell of.
    """

    _OUTSIDE = "What listen() returns must be entered with `with` first"
    _HOW_TO_ENTER = "What SyncClient.listen() returns takes a plain `with`"

    def __enter__(self) -> Self:
        run_blocking(self._enter())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        if (change := run_blocking(self._next_change())) is None:
            raise StopIteration
        return change

    def _watch(self, engine: Engine[BlockingRuntime], request: Request[None]) -> _PostedCall[None]:
        return _submitting(engine, request, engine.new_inbox())

    async def _send(self, engine: Engine[BlockingRuntime], request: Request[R]) -> R:
        return await _send(engine, request)
