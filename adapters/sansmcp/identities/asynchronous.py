"""Many users of one server, for asyncio and trio."""

from __future__ import annotations

from functools import partial
from typing import Self

from sansmcp.clients.asynchronous import Client, connect, shut_down
from sansmcp.runtime.callbacks import inside_callback
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.loops.tasks import TaskRuntime
from sansmcp.runtime.reactor import Reactor

from .base import BaseIdentities, User
from .hub import Hub


class UserClient(User[TaskRuntime], Client):
    """A `Client` for one user, whose `name` it has. Entering only connects, and leaving keeps the session."""

    async def __aenter__(self) -> Self:
        await connect(self._engine_for_entering())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    async def aclose(self) -> None:
        """Fail this user's pending calls, end their session and drop what is kept for them in memory.

        Their stored OAuth tokens stay, and serve their next call. To sign them out, also call `revoke` or `forget` on
        `auth.for_user(name)`.
        """
        if (hub := self._hub_for_closing()) is None:
            return
        if inside_callback(hub.runtime):  # closing waits for the callback
            hub.remove(self.name, lambda: None)
        else:
            await hub.runtime.shielded(partial(hub.remove, self.name))


class Identities(BaseIdentities[UserClient, TaskRuntime]):
    """Clients for many users of one HTTP server, on one event loop at a time. It can stand at module level.

    When an `asyncio.run` or `trio.run` ends, it closes its users, and the next run connects them again. An async store
    such as `AsyncRedisStore` still serves one loop only.
    """

    _user_class = UserClient
    _HOW_TO_ENTER = "Identities takes `async with`. For a plain `with`, use SyncIdentities"

    async def __aenter__(self) -> Self:
        self._reopen()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close every user and connection, in bounded time. Calls then fail, until it is entered again."""
        if (hub := self._to_close()) is not None:
            await shut_down(hub, hub.runtime)

    def _new_hub(self) -> Hub[TaskRuntime]:
        hub = super()._new_hub()
        hub.runtime.close_with_the_loop(hub)
        return hub

    def _new_runtime(self, reactor: Reactor | None) -> TaskRuntime:
        return current_reactor(reactor)
