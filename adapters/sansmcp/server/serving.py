"""One client's connection: a `Responder` on a reactor, and the handlers that run for it."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from sansmcp.runtime.reactor import Callback, Cancel, Done, Link, Report
from sansmcp.runtime.reporting import SpooledLogger, report_bug
from sansmcp.runtime.running import RunningMachine
from sansmcp.runtime.runtime import EventLoop, Opener, Runtime
from sansmcp_core import Change, Ended, How, Messages, Received, UsageError, Warned, Writable
from sansmcp_core.machine.binding import Binding
from sansmcp_core.server import Abandoned, Invoke, Offer, Responder

from .context import Context, ResponderCommand
from .workers import HandlerThreads

logger = SpooledLogger("sansmcp.server")
MAX_POSTED = 1024  # commands, past which a handler's thread waits for the reactor


class Serving:
    """It is one of `servings` until it has closed."""

    def __init__(
        self,
        offer: Offer,
        servings: set["Serving"],
        binding: Binding,
        runtime: Runtime,
        opener: Opener,
        on_closed: Callback = lambda: None,
    ) -> None:
        self._servings, self._runtime = servings, runtime
        self._responder = Responder(binding, offer)
        self._running = RunningMachine(self._responder, runtime, opener, self._on_event)
        self._running.when_closed(self._release)
        self._running.when_closed(on_closed)
        self._posted: deque[tuple[ResponderCommand, tuple[Any, ...]]] = deque()
        self._handlers: dict[Invoke, tuple[Context, Cancel]] = {}
        self._threads = runtime.threads or HandlerThreads(runtime)
        self._loop: EventLoop | None = None
        self._reactor_thread = threading.get_ident()
        servings.add(self)

    def do(self, command: ResponderCommand, *arguments: Any) -> None:
        """Give the responder a command, after those that were posted. Only on the reactor's thread."""
        self._posted.append((command, arguments))
        self._drain()

    def post(self, command: ResponderCommand, *arguments: Any) -> None:
        """`do`, from any thread."""
        self._posted.append((command, arguments))
        self._runtime.call_soon(self._drain)

    def announce(self, change: Change) -> None:
        self.post(Responder.changed, change)

    def _drain(self) -> None:
        for _ in range(len(self._posted)):  # no more, or a handler that keeps posting would starve the reactor
            command, arguments = self._posted.popleft()
            try:
                command(self._responder, *arguments, self._runtime.now())
            except UsageError as mistake:  # such as a log message that is not JSON
                logger.warning("A handler's notification was not sent: %s", mistake)
            except Exception as bug:  # the commands behind it, such as its call's reply, must still be carried out
                report_bug(bug)
        self._running.pump()

    def _on_event(self, event: Any) -> None:
        if type(event) is Invoke:
            try:
                self._start(event)
            except Exception as bug:
                self.post(Responder.reply, event, bug)
                raise
        elif type(event) is Abandoned and event.invoke in self._handlers:
            context, cancel = self._handlers.pop(event.invoke)
            context.cancelled.set()
            cancel()
        elif type(event) is Warned:
            logger.warning("%s", event.text)

    def _release(self) -> None:
        self._servings.discard(self)
        self._threads.close()
        if self._loop is not None:
            self._loop.close()

    def _start(self, invoke: Invoke) -> None:
        handler, runtime = invoke.entry.handler, self._runtime

        def post(command: ResponderCommand, *arguments: Any) -> None:
            # A reactor that lends its threads stands still while one of them runs.
            may_wait = threading.get_ident() != self._reactor_thread and not runtime.threads
            while may_wait and len(self._posted) > MAX_POSTED:
                if context.cancelled.wait(0.005):
                    return
            self.post(command, *arguments)

        context = Context(invoke, post, handler.is_async)

        def done(value: Any, error: BaseException | None) -> None:
            self._handlers.pop(invoke, None)
            if isinstance(error, Exception):
                logger.debug("%s raised", handler.name, exc_info=error)
            self.do(Responder.reply, invoke, value if error is None else error)

        spawn: Callable[[Callable[[], Any], Done], Cancel] = self._threads.spawn
        if handler.is_async:
            try:
                self._loop = self._loop or runtime.event_loop()
            except (OSError, RuntimeError) as error:  # the system allows no more descriptors or threads
                runtime.call_soon(partial(done, None, error))
                return
            spawn = self._loop.spawn
        call = handler.call_async if handler.is_async else handler.call
        self._handlers[invoke] = context, spawn(partial(call, invoke.arguments, context), done)


class MemoryLink:
    """The client's link. Each side's binding copies the dicts that pass, as JSON would."""

    def __init__(self, offer: Offer, servings: set[Serving], runtime: Runtime, channel: int, report: Report) -> None:
        self._client = _MemoryEnd(channel, report, None)
        serving = Serving(offer, servings, Messages(), runtime, self._accept)
        serving.do(Responder.connect)
        report(Writable(channel))

    def _accept(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        self._server = self._client.other = _MemoryEnd(channel, report, self._client)
        report(Writable(channel))
        return self._client

    def write(self, data: Any) -> None:
        self._server.write(data)

    def close(self, how: How) -> None:
        self._server.close(how)


class _MemoryEnd:
    """A link whose writes arrive at `report`. Closing it ends both sides."""

    def __init__(self, channel: int, report: Report, other: "_MemoryEnd | None") -> None:
        self._channel, self._report, self.other = channel, report, other

    def write(self, data: Any) -> None:
        if self.other is not None:
            self._report(Received(self._channel, data))

    def close(self, how: How) -> None:
        other, self.other = self.other, None
        if other is not None:
            self._report(Ended(self._channel))
            other.close(how)
