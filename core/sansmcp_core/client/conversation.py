"""All that a client has with its server as one account, and the one place where those parts are joined."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from attrs import evolve

from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Envelope, FullBinding
from sansmcp_core.machine.io import Message
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import MCPError, ServerError
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.jsonrpc import quote

from .connection import Connection, Hooks
from .features.cache import Cache, scope_of
from .features.catalogue import Catalogue
from .features.known_tasks import KnownTasks
from .features.pings import Pinger
from .features.restoring import Restorer
from .features.subscriptions import Subscriptions
from .notifications import Notifications
from .runner import Runner
from .runners import Runners, SessionTotals
from .server_requests import ServerRequests
from .shared import Shared


class Conversation:
    """One account's connection, calls, known tools, subscriptions, tasks and open questions.

    `cache` serves all accounts, so that one limit bounds it; it gives a private result back only to the same account.
    """

    def __init__(
        self,
        account: Account,
        port: FullPort,
        binding: FullBinding,
        extensions: tuple[Extension, ...],
        cache: Cache,
        tally: SessionTotals,
    ) -> None:
        self.account = account
        hooks = Hooks(self._agreed, self._state_lost, self._missed, self._received)
        self.connection = connection = Connection(port, account, binding, extensions, hooks, cache)
        self.runners = runners = Runners(connection, tally, self._note_error)
        catalogue = Catalogue(connection, runners, cache)
        subscriptions = Subscriptions(connection, runners, cache, catalogue)
        known_tasks = KnownTasks(port.limits.max_open_questions)
        server_requests = ServerRequests(connection, runners, known_tasks)
        self.shared = Shared(runners, cache, catalogue, subscriptions, known_tasks, server_requests)
        self._notifications = Notifications(connection, self.shared)
        self._restorer = Restorer(connection, runners, subscriptions, self._missed)
        self._pinger = Pinger(connection, runners)

    @property
    def is_idle(self) -> bool:
        return all(run.internal for run in self.runners.in_progress())

    def shared_with(self, run: Runner[Any], *, has_one_user: bool) -> Shared:
        """The parts as one call sees them: with only what was fetched with the same `headers` and `meta`."""
        scope, catalogue = scope_of(run.request), self.shared.catalogue
        if any(scope):
            catalogue = catalogue.for_scope(run, scope)
        if not has_one_user:
            catalogue = catalogue.for_one_call(run)
        return (
            self.shared if catalogue is self.shared.catalogue else evolve(self.shared, catalogue=catalogue, scope=scope)
        )

    def close(self, error: MCPError, reason: str, sparing: Container[Runner[Any]] = ()) -> None:
        """End its calls with `error`, and its session. `reason` is what the server is told of each call."""
        self._pinger.stop()
        self._restorer.stop()
        self.connection.hold(error)
        self.runners.abort_all(error, reason, sparing)
        self.shared.server_requests.forget()
        self.connection.close()

    def _note_error(self, error: ServerError) -> None:
        self.shared.server_requests.note_error(error)

    # What the connection says

    def _agreed(self) -> None:
        if not self.connection.modern:
            self._pinger.start()
        self._restorer.start()

    def _state_lost(self, error: MCPError) -> None:
        self._pinger.stop()
        self._restorer.stop()
        self._forget_results()
        self.shared.server_requests.forget()
        self.shared.subscriptions.interrupt(error)

    def _missed(self, reason: str) -> None:
        self._forget_results()
        self.shared.subscriptions.report_gap(reason)

    def _forget_results(self) -> None:
        self.shared.cache.clear()
        self.shared.catalogue.forget()

    def _received(self, method: str, message: Message, via: Envelope | None) -> None:
        params, id = message.get("params"), message.get("id")
        if id is None:  # Go writes a notification's missing id as null
            self._notifications.take(method, params, via)
        elif type(id) in (str, int):
            self.shared.server_requests.take(id, method, params, via)
        else:
            self.connection.broke_rule("envelope", f"The server sent a request with an invalid id: {quote(message)}")
