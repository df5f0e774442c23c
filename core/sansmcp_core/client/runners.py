"""The calls in progress of one account, and what all of a session's calls share."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any, TypeVar

from sansmcp_core.machine.events import Question
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call, Request, Steps
from sansmcp_core.protocol.errors import MCPError, ServerError, UsageError
from sansmcp_core.protocol.jsonrpc import as_number

from .connection import Connection
from .deadline import SharedAlarm
from .runner import Runner, RunnersCall

if TYPE_CHECKING:
    from sansmcp_core.models import Tool

R = TypeVar("R")
HOUSEKEEPING_TIMEOUT = 10.0  # seconds of silence for a request that the client makes of its own accord


class SessionTotals:
    """What the calls of one session have in common, whatever their accounts."""

    def __init__(self, port: FullPort) -> None:
        self.started = 0
        self.alarm = SharedAlarm(port)
        # For each question of the server's that names no call: how many calls had begun when it came.
        self.calls_before: dict[Question, int] = {}
        # The tools that were offered from a stored catalogue, by name. The server has yet to confirm that it still
        # defines them in the same way.
        self.unconfirmed_tools: dict[str, Tool] = {}


class Runners:
    """The calls in progress of one account: the application's, and those that the client makes for itself."""

    def __init__(
        self, connection: Connection, totals: SessionTotals, on_server_error: Callable[[ServerError], None]
    ) -> None:
        self.connection = connection
        self.on_server_error = on_server_error
        self.running: dict[int, Runner[Any]] = {}
        self.totals = totals

    def spawn(
        self,
        procedure: Callable[[Runner[R]], Steps[R]],
        method: str,
        timeout: float = HOUSEKEEPING_TIMEOUT,
        *,
        parent: Runner[Any] | None = None,
        idempotent: bool = False,
    ) -> Runner[R]:
        """Start a call that the application never sees, perhaps on behalf of `parent`."""
        request: Request[R] = Request(method, read_timeout_seconds=timeout, idempotent=idempotent)
        run = Runner(self, request, internal=True, parent=parent)
        run.start(procedure(run))
        return run

    def with_token(self, token: Any) -> Runner[Any] | None:
        """The call in progress that has this progress token."""
        return self.running.get(as_number(token))

    def of(self, call: Call[Any]) -> Runner[Any] | None:
        """None if the call has finished."""
        if not isinstance(call, RunnersCall) or call._runners.totals is not self.totals:
            raise UsageError("The call is not this session's")
        return call._runners.running.get(call._token)

    def in_progress(self) -> list[Runner[Any]]:
        return list(self.running.values())

    def note_unclaimed(self, question: Question) -> None:
        """A question that names no call may be any earlier call's, so it pauses their clocks, and no later one's."""
        self.totals.calls_before[question] = self.totals.started

    def forget_unclaimed(self, question: Question) -> None:
        self.totals.calls_before.pop(question, None)

    def abort_all(self, error: MCPError, reason: str, sparing: Container[Runner[Any]] = ()) -> None:
        # A call ends before the internal ones that it waits for, or their end would set it going again.
        for run in sorted(self.running.values(), key=lambda run: run.internal):
            if run not in sparing:
                run.abort(error, reason)
