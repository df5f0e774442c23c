"""The bridge's machine. It has no channels: fronts feed it messages, and it commands sessions that the driver runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import INTERNAL_ERROR, MCPError
from sansmcp_core.protocol.jsonrpc import Json

from .caller import Caller
from .calls import Surroundings
from .limits import BridgeLimits
from .outputs import BridgeOutput, OpenSession
from .upstream import Upstream


class BridgeMachine(Machine[BridgeOutput]):
    """Joins any number of callers to one server. `config` is for its sessions with that server.

    `new_token` gives text that nobody can guess, such as `secrets.token_urlsafe` does. `describe` gives the words
    in which a caller is told of a failure that is not the server's own answer.
    """

    def __init__(
        self,
        config: Config,
        new_token: Callable[[], str],
        limits: BridgeLimits | None = None,
        describe: Callable[[BaseException], str] = str,
    ) -> None:
        super().__init__(config)
        self._around = Surroundings(self._port, limits or BridgeLimits(), new_token, describe)
        self._callers: set[Caller] = set()
        self._sessions: dict[OpenSession, Upstream] = {}
        self._new_upstream = partial(Upstream, self._port, self._around.limits, self._sessions)
        self._shared = self._new_upstream(None)

    def open(self, shared: bool, now: float) -> Caller:
        """A new caller. Unless it is `shared`, it has a connection to the server of its own."""
        self._settle(now)
        upstream_for: Callable[[Caller], Upstream] = (lambda _: self._shared) if shared else self._new_upstream
        caller = Caller(self._around, upstream_for, shared=shared, callers=self._callers)
        if self._closing:
            caller.close()
        return caller

    def receive(self, caller: Caller, message: Any, now: float) -> None:
        """Take a JSON value that the caller has sent."""
        self._do(caller, now, caller.receive, message)

    def abandon(self, caller: Caller, request_id: str | int, now: float) -> None:
        """Cancel a request of the caller's, which then gets no reply."""
        self._do(caller, now, caller.abandon, request_id)

    def finish(self, caller: Caller, now: float) -> None:
        """The caller has sent its last. Close it once it has its answers, or after `Timeouts.shutdown`."""
        self._do(caller, now, caller.finish)

    def hang_up(self, caller: Caller, now: float) -> None:
        """The caller is gone: cancel its requests. Calls that a shared caller has left held go on."""
        self._do(caller, now, caller.close)

    def heard(self, session: OpenSession, event: Any, now: float) -> None:
        """Take an event of the session that was made for this `OpenSession`."""
        self._settle(now)
        if (upstream := self._sessions.get(session)) is not None:
            self._safely(now, upstream.heard, event)

    def input_schema(self, tool: str) -> Json | None:
        """That of a tool, as it was last listed to a shared caller. A front checks the call's headers by it."""
        return self._shared.input_schemas.get(tool)

    def _do(self, caller: Caller, now: float, action: Callable[..., None], *arguments: Any) -> None:
        self._settle(now)
        if not caller.is_closed:
            self._safely(now, action, *arguments)

    def _safely(self, now: float, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._survive(error)
        self._settle(now)

    def _give_up(self, error: MCPError) -> None:
        for caller in list(self._callers):
            caller.fail(MCPError(INTERNAL_ERROR, f"{error.message} (may have run)"))

    def _shut_down(self) -> None:
        for caller in list(self._callers):
            caller.fail(MCPError(INTERNAL_ERROR, "The bridge was closed before the server answered (may have run)"))
            caller.close()
        self._shared.close()
