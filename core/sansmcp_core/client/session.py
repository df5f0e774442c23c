"""The client machine: it takes calls, and gives each to the conversation of its account."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sansmcp_core.bindings.guard import guarded
from sansmcp_core.machine.binding import Binding
from sansmcp_core.machine.events import Event, Ready
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.call import BuiltIn, Call, Request, Steps
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import CallCancelledError, ConnectionClosedError, MCPError, UsageError

from . import calls
from .accounts import Accounts, ForAnyAccount
from .features import tasks
from .features.cache import Cache, meta_that_matters
from .negotiation.negotiator import describe
from .runner import Runner
from .shared import Shared

if TYPE_CHECKING:
    from sansmcp_core import models

R = TypeVar("R")


class SharesCache(Protocol):
    """What holds the public results of many sessions with one server, as `UserPool` does."""

    public_cache: Cache


class Session(Machine[Event]):
    """One client's whole dealings with one server, over `binding`. It does no I/O and reads no clock."""

    def __init__(self, binding: Binding, config: Config | None = None, pool: SharesCache | None = None) -> None:
        config = config or Config()
        super().__init__(config)
        extensions = tuple(config.extensions)
        if config.tasks and all(each.id != tasks.EXTENSION.id for each in extensions):
            extensions = (tasks.EXTENSION, *extensions)
        cache = Cache(self._port, pool.public_cache if pool else None)
        self._accounts = Accounts(self._port, guarded(binding), extensions, cache)

    @property
    def server(self) -> Ready | None:
        """What the latest negotiation found, or None before the first has ended."""
        return self._accounts.current.connection.server

    @property
    def description(self) -> models.InitializeResult | models.DiscoverResult | None:
        """The whole of the answer that `server` sums up."""
        return self.server and describe(self.server, self._accounts.current.connection.answer)

    def _known_definition(self, request: Request[Any], name: str) -> str | None:
        """What `tools.definition_for` would give, where that is plain without a call. Any thread may ask."""
        if not self._accounts.is_one_account or request.headers or meta_that_matters(request):
            return None
        return self._accounts.current.shared.catalogue.peek(name)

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
        accounts, procedure = self._accounts, request.procedure
        run = Runner(accounts.current.runners, request)
        if type(procedure) is ForAnyAccount:
            run.start(procedure.steps(run, accounts))
        elif accounts.is_fixed() and not (request.headers or meta_that_matters(request)):
            # There is no account to find. Skipping the search saves a fifth of the core's work on a stdio call.
            run.start(calls.steps_of(procedure, run, accounts.current.shared))
        else:
            run.start(accounts.perform(run, partial(calls.steps_of, procedure, run)))
        self._settle(now)
        return run.call

    def cancel(self, call: Call[Any], now: float) -> None:
        """End the call with `CallCancelledError` and tell the server. A finished call is left as it is."""
        run = self._accounts.current.runners.of(call)
        self._settle(now)
        if run is not None:
            run.abort(CallCancelledError("The call was cancelled"), "cancelled by the caller")
        self._settle(now)

    def _shut_down(self) -> None:
        self._accounts.close()

    def _give_up(self, error: MCPError) -> None:
        self._accounts.abort_all(error, "the client failed")


@BuiltIn
def _connect(run: Runner[Ready], shared: Shared) -> Steps[Ready]:
    run.deadline.stop()  # negotiation has a timeout of its own
    yield from run.connected(is_entering=True)
    assert run.connection.server is not None
    return run.connection.server
