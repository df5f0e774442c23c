"""A custom transport as a link. One task enters it, moves its messages and leaves it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio

from sansmcp.runtime.reactor import Done, Link, Report
from sansmcp.runtime.runtime import Opener, Runtime
from sansmcp_core import EOF, AuthError, Ended, How, Input, MCPError, NotSentError, Received, Writable

from .stream_types import ReadStream, Transport, WriteStream


def streams_opener(make: Callable[[], Transport], own_loop: bool = False) -> Opener:
    """`own_loop` is for a reactor that runs no coroutines."""

    def open_streams(runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        return (StreamsInThread if own_loop else StreamsLink)(runtime, channel, report, make)

    return open_streams


class StreamsLink:
    """The link. It holds one unsent message at a time, and reads the next only when the last has been handled."""

    def __init__(self, runtime: Runtime, channel: int, report: Report, make: Callable[[], Transport]) -> None:
        self._runtime = runtime
        self._channel = channel
        self._report = report
        self._unsent: deque[Any] = deque()  # ends with None once the core has said all
        self._news: anyio.Event | None = None
        self._last_read: Any = None
        self._cancel = self._start(make)

    def write(self, data: Any) -> None:
        self._hand_over(data)
        self._report(Writable(self._channel, False))  # so the next waits in the core, where a cancel leaves no trace

    def close(self, how: How) -> None:
        if how is EOF:
            self.write(None)
        else:
            self._cancel()

    def _start(self, make: Callable[[], Transport]) -> Callable[[], object]:
        return self._runtime.spawn(lambda: self._run(make), self._ended)

    def _hand_over(self, data: Any) -> None:
        self._unsent.append(data)
        if self._news is not None:
            self._news.set()

    def _tell(self, input: Input) -> None:
        self._report(input)

    # Awaited after each message that was read: a stream that is never empty must not keep the loop to itself.
    _handled = staticmethod(anyio.lowlevel.checkpoint)

    async def _run(self, make: Callable[[], Transport]) -> None:
        async with make() as (read, write), anyio.create_task_group() as group:
            group.start_soon(self._receive, read, group.cancel_scope)
            await self._send(write)
            group.cancel_scope.cancel()

    async def _receive(self, read: ReadStream, scope: anyio.CancelScope) -> None:
        async for self._last_read in read:
            self._tell(Received(self._channel, self._last_read))
            await self._handled()
        scope.cancel()

    async def _send(self, write: WriteStream) -> None:
        while True:
            self._news = anyio.Event()
            if not self._unsent:
                self._tell(Writable(self._channel))
                await self._news.wait()
            elif (message := self._unsent.popleft()) is None:
                return
            else:
                try:
                    await write.send(message)
                except NotSentError as refusal:
                    self._tell(Received(self._channel, NotSentError(refusal.message, message)))

    def _ended(self, _: object, error: BaseException | None) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, AuthError):
            self._report(Ended(self._channel, error.message, refused=True))
            return
        if isinstance(self._last_read, Exception):  # its last word is most likely the cause
            error = self._last_read
        reason = None if error is None else f"{type(error).__name__}: {error}".removesuffix(": ")
        self._report(Ended(self._channel, error.message if isinstance(error, MCPError) else reason))


class StreamsInThread(StreamsLink):
    """The same task on an asyncio loop in a thread, both of which last as long as the connection."""

    def _start(self, make: Callable[[], Transport]) -> Callable[[], object]:
        import asyncio

        runner = asyncio.Runner(loop_factory=self._new_loop)  # given a factory, it leaves this thread's alone
        self._loop = runner.get_loop()
        scopes: list[anyio.CancelScope] = []
        killed = False

        async def main() -> None:
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                if not killed:
                    await self._run(make)

        def run() -> None:
            try:
                runner.run(main(), context=copy_context())
            finally:
                runner.close()

        def ended(_: object, error: BaseException | None) -> None:
            self._loop.close()  # in case no thread could be started
            self._ended(None, error)

        def kill() -> None:
            nonlocal killed
            killed = True
            for scope in scopes:
                scope.cancel()

        self._spawn(run, ended)
        return partial(self._post, kill)

    def _new_loop(self) -> Any:
        import asyncio

        return asyncio.new_event_loop()

    def _spawn(self, run: Callable[[], None], ended: Done) -> None:
        self._runtime.spawn(run, ended)

    def _post(self, action: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and the end is on its way to the reactor
            self._loop.call_soon_threadsafe(action)

    def _hand_over(self, data: Any) -> None:
        self._post(partial(super()._hand_over, data))

    def _tell(self, input: Input) -> None:
        self._runtime.call_soon(partial(self._report, input))

    async def _handled(self) -> None:
        """Wait for the reactor, so that a flood cannot pile up between the two threads."""
        caught_up = anyio.Event()
        self._runtime.call_soon(partial(self._post, caught_up.set))
        await caught_up.wait()
