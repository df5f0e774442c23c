"""When to ask about a task, and which failures of such a request are waited out."""

from __future__ import annotations

from math import inf
from typing import Any

from sansmcp_core.client.connection import Connection
from sansmcp_core.client.exchange import exchange
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.version_gating.sending import TRACE_META
from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import (
    INTERNAL_ERROR,
    ConnectError,
    ConnectionClosedError,
    HttpError,
    LocalError,
    MCPError,
    ProcessError,
    RequestTimeoutError,
    ServerError,
    excerpt,
)
from sansmcp_core.protocol.jsonrpc import Json

FIRST_PAUSE = 0.01  # seconds between the first two polls; it doubles up to the server's interval
USUAL_INTERVAL, SHORTEST_INTERVAL = 1.0, 0.05
MAX_INTERNAL_ERRORS = 5  # in a row: -32603 may be a passing fault, but some servers say it of an unknown task


class Poller:
    """Makes the requests about one task for `run`, at the right pace."""

    def __init__(self, run: Runner[Any], task_id: str, *, just_polled: bool = False) -> None:
        self._run = run
        self._task_id = task_id
        self._pauses = int(just_polled)  # since the task began or was last answered
        self._is_pausing = False
        self._wake = run.port.timer(lambda: run.resume(None))
        self.gave_up = False  # a request could not get through, which says nothing against the task

    def hurry(self) -> None:
        """The task has had an answer and may soon be done, so poll at once and slow down again from there."""
        self._pauses = 0
        if self._is_pausing:
            self._wake.set(self._run.port.now)

    def pause(self, task: Json, unless: Runner[Any] | None = None) -> Steps[None]:
        """Until the next poll is due, or `unless` has finished. Most tasks end long before the interval they name."""
        if seconds := back_off(self._pauses, first=FIRST_PAUSE, longest=_interval(task)):
            self._is_pausing = True
            try:
                yield from self._run.sleep(seconds, unless)
            finally:
                self._is_pausing = False
                self._wake.cancel()
        self._pauses += 1

    def refresh(self, task: Json) -> Steps[None]:
        """Bring `task` up to date, in place, so that whoever cleans up sees its last status."""
        news = yield from self.request("tasks/get")
        task.pop("inputRequests", None)
        task.update(news)

    def request(self, method: str, more: Json | None = None) -> Steps[Json]:
        """Send until it gets through. All of these may be repeated, and an outage is borne as long as silence is."""
        run, port = self._run, self._run.port
        params = with_trace_context(run, {"taskId": self._task_id, **(more or {})})
        give_up_at, failures, internal_errors = inf, 0, 0
        while True:
            try:
                return (yield from exchange(run, method, params))
            except MCPError as error:
                if not _may_pass(error, method, run.connection):
                    if not isinstance(error, ServerError | ProcessError):  # such as a token that cannot be renewed
                        self._give_up(error)
                    raise
                failures += 1
                internal_errors += isinstance(error, ServerError)
                give_up_at = min(give_up_at, port.now + run.deadline.seconds)
                asked = (error.retry_after_seconds or 0) if isinstance(error, HttpError) else 0
                if (
                    port.now >= give_up_at
                    or asked >= port.config.timeouts.call
                    or internal_errors == MAX_INTERNAL_ERRORS
                ):
                    self._give_up(error)
                    raise
            yield from run.sleep(max(asked, min(back_off(failures, first=1.0), give_up_at - port.now)))

    def _give_up(self, error: MCPError) -> None:
        self.gave_up = True
        if isinstance(error, LocalError):
            error.message += f"; the task {excerpt(self._task_id)!r} is left running, for wait_task"


def with_trace_context(run: Runner[Any], params: Json) -> Json:
    """For a request that follows from the call's own, such as a poll, so that the server puts it in the same trace."""
    meta = (run.parent or run).request.meta or {}
    carried = {key: meta[key] for key in TRACE_META if key in meta}
    return {**params, "_meta": carried} if carried and not run.connection.config.minimal_meta else params


def _interval(task: Json) -> float:
    milliseconds: Any = task.get("pollIntervalMs", task.get("pollInterval"))
    usable = (type(milliseconds) is int or isinstance(milliseconds, float)) and 0 <= milliseconds < 1e12
    return max(milliseconds / 1000, SHORTEST_INTERVAL) if usable else USUAL_INTERVAL


def _is_passing_status(status: int | None) -> bool:
    return status is not None and (status in (408, 429) or (status >= 500 and status != 501))


def _may_pass(error: MCPError, method: str, connection: Connection) -> bool:
    if isinstance(error, ServerError):
        # The error that `tasks/result` gives in a plain reply is the task's own.
        return _is_passing_status(error.status) or (error.code == INTERNAL_ERROR and method != "tasks/result")
    if isinstance(error, HttpError):
        return _is_passing_status(error.status)
    if isinstance(error, ProcessError):  # the server's tasks died with it, so report the crash
        return False
    is_over = connection.refusal() is not None and not (connection.binding.reopens and connection.config.max_restarts)
    return isinstance(error, ConnectError | ConnectionClosedError | RequestTimeoutError) and not is_over
