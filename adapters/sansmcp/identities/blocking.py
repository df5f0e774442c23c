"""Many users of one server, for threads."""

from __future__ import annotations

from functools import partial
from threading import Event
from typing import Self

from sansmcp.clients.blocking import SyncClient, connect
from sansmcp.runtime.callbacks import inside_callback
from sansmcp.runtime.loops.on_thread import BlockingRuntime, blocking_runtime
from sansmcp.runtime.reactor import Reactor

from .base import BaseIdentities, User


class SyncUserClient(User[BlockingRuntime], SyncClient):
    """A `SyncClient` for one user, whose `name` it has. Entering only connects, and leaving keeps the session."""

    def __enter__(self) -> Self:
        connect(self._engine_for_entering())
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass

    def close(self) -> None:
        """Fail this user's pending calls, end their session and drop what is kept for them in memory.

        Their stored OAuth tokens stay, and serve their next call. To sign them out, also call `revoke` or `forget` on
        `auth.for_user(name)`.
        """
        if (hub := self._hub_for_closing()) is None:
            return
        gone, runtime = Event(), hub.runtime
        if runtime.post(partial(hub.remove, self.name, gone.set)):
            if not (inside_callback(runtime) or runtime.is_current()):  # closing waits for the callback
                gone.wait()


class SyncIdentities(BaseIdentities[SyncUserClient, BlockingRuntime]):
    """Clients for many users of one HTTP server, from any number of threads. It can stand at module level."""

    _user_class = SyncUserClient
    _HOW_TO_ENTER = "SyncIdentities takes a plain `with`. For `async with`, use Identities"

    def __enter__(self) -> Self:
        self._reopen()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every user and connection, in bounded time. Calls then fail, until it is entered again."""
        if (hub := self._to_close()) is not None:
            hub.runtime.shut_down(hub)

    def _new_runtime(self, reactor: Reactor | None) -> BlockingRuntime:
        return blocking_runtime(reactor)
