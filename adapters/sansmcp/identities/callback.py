"""Many users of one server, for loops that work by callbacks."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from typing import Self

from sansmcp.clients.asynchronous import connect
from sansmcp.clients.callback import CallbackClient, already_done, closed
from sansmcp.runtime.loops.stepped import SteppedRuntime
from sansmcp.runtime.reactor import Reactor

from .base import BaseIdentities, User


class CallbackUserClient(User[SteppedRuntime], CallbackClient):
    """A `CallbackClient` for one user, whose `name` it has. Its calls need no `connect` before them."""

    def connect(self) -> Future[Self]:
        """Connect now, as the first call would."""

        async def enter() -> Self:
            await connect(self._engine_for_entering())
            return self

        return self._begin(enter)

    def close(self) -> Future[None]:
        """Fail this user's pending calls, end their session and drop what is kept for them in memory.

        Their stored OAuth tokens stay, and serve their next call. To sign them out, also call `revoke` or `forget` on
        `auth.for_user(name)`.
        """
        if (hub := self._hub_for_closing()) is None:
            return already_done()
        return self._begin(lambda: hub.runtime.shielded(partial(hub.remove, self.name)))

    def _runtime(self) -> SteppedRuntime:
        return self._owner._hub().runtime


class CallbackIdentities(BaseIdentities[CallbackUserClient, SteppedRuntime]):
    """Clients for many users of one HTTP server, on the loop that is given as `reactor`.

    Use it on that loop's thread.
    """

    _user_class = CallbackUserClient
    _HOW_TO_ENTER = "CallbackIdentities takes no `with`: call close() when you are done"

    def close(self) -> Future[None]:
        """Close every user and connection, in bounded time. Keep the loop running until the future is done."""
        if (hub := self._to_close()) is None:
            return already_done()
        return hub.runtime.start(lambda: closed(hub, hub.runtime))

    def _new_runtime(self, reactor: Reactor | None) -> SteppedRuntime:
        return SteppedRuntime(reactor)
