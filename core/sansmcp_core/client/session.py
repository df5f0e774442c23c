"""The client machine, and the one place where its parts are joined."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attrs import evolve

from sansmcp_core.bindings.guard import guarded
from sansmcp_core.machine.binding import Binding, Envelope, has_one_user
from sansmcp_core.machine.events import Event, Ready
from sansmcp_core.machine.io import Message
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.call import BuiltIn, Call, Request, Steps
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import (
    CallCancelledError,
    ConnectionClosedError,
    MCPError,
    UsageError,
)
from sansmcp_core.protocol.jsonrpc import quote

from . import calls
from .connection import Connection, Hooks
from .features import tasks
from .features.cache import Cache
from .features.catalogue import Catalogue
from .features.known_tasks import KnownTasks
from .features.pings import Pinger
from .features.restoring import Restorer
from .features.subscriptions import Subscriptions
from .negotiation.negotiator import describe
from .notifications import Notifications
from .runner import Runner, Runners
from .server_requests import ServerRequests
from .shared import Shared

if TYPE_CHECKING:
    from sansmcp_core import models

R = TypeVar("R")


class SharesCache(Protocol):
    """What holds the public results of many sessions with one server, as `UserPool` does."""

    public_cache: Cache


class Session(Machine[Event]):
    """One client's whole conversation with one server, over `binding`. It does no I/O and reads no clock."""

    def __init__(self, binding: Binding, config: Config | None = None, pool: SharesCache | None = None) -> None:
        config = config or Config()
        super().__init__(config)
        extensions = tuple(config.extensions)
        if config.tasks and all(each.id != tasks.EXTENSION.id for each in extensions):
            extensions = (tasks.EXTENSION, *extensions)
        hooks = Hooks(self._agreed, self._state_lost, self._missed, self._received)
        cache = Cache(self._port, pool.public_cache if pool else None)
        self._connection = connection = Connection(self._port, guarded(binding), extensions, hooks, cache)
        self._runners = runners = Runners(connection, lambda error: self._shared.server_requests.note_error(error))
        self._one_user = config.one_user or has_one_user(binding)
        catalogue = Catalogue(connection, runners, cache)
        subscriptions = Subscriptions(connection, runners, cache, catalogue)
        known_tasks = KnownTasks(config.limits.max_open_questions)
        server_requests = ServerRequests(connection, runners, known_tasks)
        self._shared: Shared = Shared(runners, cache, catalogue, subscriptions, known_tasks, server_requests)
        self._notifications = Notifications(connection, self._shared)
        self._restorer = Restorer(connection, runners, subscriptions, self._missed)
        self._pinger = Pinger(connection, runners)

    @property
    def server(self) -> Ready | None:
        """What the latest negotiation found, or None before the first has ended."""
        return self._connection.server

    @property
    def description(self) -> models.InitializeResult | models.DiscoverResult | None:
        """The whole of the answer that `server` sums up."""
        return self.server and describe(self.server, self._connection.answer)

    def connect(self, now: float) -> Call[Ready]:
        """Negotiate now, as the first `submit` would. The call ends with `Ready` or with the reason why not."""
        return self.submit(Request("", procedure=_connect), now)

    def submit(self, request: Request[R], now: float) -> Call[R]:
        """Start a call. It waits for negotiation, and ends with exactly one `Finished`."""
        if not isinstance(request, Request):
            raise UsageError(f"submit takes what a function of `requests` returns, not {type(request).__name__}")
        self._settle(now)
        if self._closing:
            error = ConnectionClosedError("The client is closed")
            error.may_have_run = False
            raise error
        run = Runner(self._runners, request)
        shared = self._shared
        if not (self._one_user() if callable(self._one_user) else self._one_user):
            self._one_user = False
            shared.cache.keep_only_public()
        if request.headers or (self._connection.binding.asks_token and request.method):
            from .scopes import steps_in_scope

            run.start(steps_in_scope(run, shared, has_one_user=bool(self._one_user)))
        else:
            if not self._one_user:
                shared = evolve(shared, catalogue=shared.catalogue.for_one_call(run))
            run.start(calls.steps_of(request.procedure, run, shared))
        self._settle(now)
        return run.call

    def cancel(self, call: Call[Any], now: float) -> None:
        """End the call with `CallCancelledError` and tell the server. A finished call is left as it is."""
        run = self._runners.of(call)
        self._settle(now)
        if run is not None:
            run.abort(CallCancelledError("The call was cancelled"), "cancelled by the caller")
        self._settle(now)

    def _shut_down(self) -> None:
        self._pinger.stop()
        self._restorer.stop()
        self._connection.hold()
        self._runners.abort_all(ConnectionClosedError("The client was closed"), "the client is closing")
        self._shared.server_requests.forget()
        self._connection.close()

    def _give_up(self, error: MCPError) -> None:
        self._runners.abort_all(error, "the client failed")

    # What the connection says

    def _agreed(self) -> None:
        if not self._connection.modern:
            self._pinger.start()
        self._restorer.start()

    def _state_lost(self, error: MCPError) -> None:
        self._pinger.stop()
        self._restorer.stop()
        self._forget_results()
        self._shared.server_requests.forget()
        self._shared.subscriptions.interrupt(error)

    def _missed(self, reason: str) -> None:
        self._forget_results()
        self._shared.subscriptions.report_gap(reason)

    def _forget_results(self) -> None:
        self._shared.cache.clear()
        self._shared.catalogue.forget()

    def _received(self, method: str, message: Message, via: Envelope | None) -> None:
        params, id = message.get("params"), message.get("id")
        if id is None:  # Go writes a notification's missing id as null
            self._notifications.take(method, params, via)
        elif type(id) in (str, int):
            self._shared.server_requests.take(id, method, params, via)
        else:
            self._connection.broke_rule("envelope", f"The server sent a request with an invalid id: {quote(message)}")


@BuiltIn
def _connect(run: Runner[Ready], shared: Shared) -> Steps[Ready]:
    run.deadline.stop()  # negotiation keeps its own
    yield from run.connected(is_entering=True)
    assert run.connection.server is not None
    return run.connection.server
