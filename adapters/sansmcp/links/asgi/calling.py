"""What a lifespan and a request share: calling the app, and waiting on its loop."""

from collections.abc import Awaitable, Callable, MutableMapping
from math import inf
from typing import Any, TypeAlias

import anyio

App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]  # given a scope, `receive` and `send`
AsgiEvent: TypeAlias = MutableMapping[str, Any]


async def call_app(app: App, scope: AsgiEvent, receive: object, send: object) -> BaseException | None:
    """Returns what it raised. Even a stray `CancelledError` or `SystemExit` must not end the app's other tasks."""
    try:
        await app(scope, receive, send)
    except BaseException as error:
        is_cancellation = anyio.current_effective_deadline() == -inf and not isinstance(error, Exception)
        if is_cancellation or isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise
        return error
    return None


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Changes:
    """Lets tasks wait for conditions that plain callbacks on their loop make true."""

    _next: anyio.Event | None = None

    def announce(self) -> None:
        event, self._next = self._next, None
        if event is not None:
            event.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._next = self._next or anyio.Event()
            await self._next.wait()
