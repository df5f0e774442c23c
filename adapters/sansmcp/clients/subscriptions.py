"""What `listen` returns, whichever way its client waits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast

from sansmcp.runtime.engine import RT, Engine
from sansmcp_core import Change, Changed, ConnectionClosedError, Request, UsageError

from .calling import around_listen, awaited
from .statements import ExplainsStatement

if TYPE_CHECKING:
    from sansmcp_core import models

R = TypeVar("R")


class WatchedCall(Protocol):
    """A call whose events its caller wants. It can be cancelled from the moment that it is made."""

    def start(self) -> None: ...

    def next_event(self) -> Any:
        """To be `awaited`. None once the call has finished."""

    def result(self) -> None: ...

    def cancel(self) -> None: ...


class BaseSubscription(ExplainsStatement, Generic[RT]):
    """A subclass says how its client makes a call, and offers these steps as `with` and `for`, async or not."""

    _OUTSIDE: str  # the message for use before entering
    honored: models.SubscriptionFilter

    def __init__(self, engine: Engine[RT], request: Request[None]) -> None:
        self._engine = engine
        self._client = engine.client  # which would be closed if nothing held it
        self._request = request
        self._call: WatchedCall | None = None
        self._left = False

    def _watch(self, engine: Engine[Any], request: Request[None]) -> WatchedCall:
        raise NotImplementedError

    async def _send(self, engine: Engine[Any], request: Request[R]) -> R:
        """For a call that middleware makes besides."""
        raise NotImplementedError

    async def _enter(self) -> None:
        self._left = False
        try:
            self.honored = await around_listen(self._engine, self._request, self._begin, self._send)
        except BaseException:
            self._cancel()
            raise
        if self._call is None:
            raise UsageError("Middleware cannot answer `listen` itself: it must call call_next, or raise")

    async def _begin(self, engine: Engine[RT], request: Request[None]) -> models.SubscriptionFilter:
        self._cancel()  # middleware may call this again, so end any earlier attempt
        self._call = call = self._watch(engine, request)
        call.start()
        if (first := await awaited(call.next_event())) is None:
            call.result()
            raise ConnectionClosedError("The server ended the subscription without acknowledging it")
        honored: models.SubscriptionFilter = first.change.honored
        return honored

    async def _next_change(self) -> Change | None:
        """None when there will be no more."""
        event = await self._next_event()
        return None if event is None else cast(Change, event.change)  # `_begin` has taken the `Listening`

    async def _next_event(self) -> Changed | None:
        """The next change, with the params of the server's notification. None when there will be no more."""
        if self._call is None:
            raise RuntimeError(self._OUTSIDE)
        event: Changed | None = await awaited(self._call.next_event())
        if event is not None:
            return event
        if not (self._left or self._engine.closing):
            self._call.result()
        return None

    def _leave(self) -> None:
        self._left = True
        self._cancel()

    def _cancel(self) -> None:
        if self._call is not None:
            self._call.cancel()
