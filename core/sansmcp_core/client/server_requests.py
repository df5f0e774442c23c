"""The requests that a server makes in the handshake era, where it has no `input_required` to ask with."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.events import Question
from sansmcp_core.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    URL_ELICITATION_REQUIRED,
    ForeignError,
    LocalError,
    MCPError,
    ProtocolError,
    ServerError,
    UnsupportedError,
    UsageError,
)
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.methods import SERVER_REQUESTS
from sansmcp_core.protocol.revisions import RELATED_TASK_KEY

from .connection import Connection
from .features.known_tasks import KnownTasks
from .runner import Runner
from .runners import Runners

if TYPE_CHECKING:
    from .input_required.questions import Asked

CALL_HAS_ENDED = "The call that this request belongs to has ended"
REFUSALS: dict[type, int] = {UnsupportedError: METHOD_NOT_FOUND, ProtocolError: INVALID_PARAMS}


class ServerRequests:
    """Turns each into a `Question`, finds the call that it belongs to, and sends exactly one reply."""

    def __init__(self, connection: Connection, runners: Runners, known_tasks: KnownTasks) -> None:
        self._connection = connection
        self._port = connection.port
        self._runners = runners
        self._known_tasks = known_tasks
        self._open: dict[str | int, tuple[Question, Runner[Any] | None]] = {}  # by the server's ids
        self._reported: dict[Any, float] = {}  # by the progress token of each, how far the application has got
        self._elicitations: dict[str, None] = {}  # URL steps that the server may yet call complete

    @property
    def are_open(self) -> bool:
        """Whether any request of the server's still waits for a reply."""
        return bool(self._open)

    def forget(self) -> None:
        """Withdraw the open questions, since the server that asked them is gone."""
        for id in list(self._open):
            self._close(id)

    def cancel(self, id: Any) -> bool:
        """The server wants no reply to this request. False if it has no such request open."""
        if is_open := type(id) in (str, int) and id in self._open:
            self._close(id)
        return is_open

    def complete_elicitation(self, id: str) -> bool:
        """False unless that URL step was awaited."""
        return self._elicitations.pop(id, False) is None

    def note_error(self, error: ServerError) -> None:
        """An error may name URL elicitations, which the server can then call complete."""
        steps = error.data.get("elicitations") if isinstance(error.data, dict) else None
        if error.code == URL_ELICITATION_REQUIRED and isinstance(steps, list):
            for step in steps:
                self._expect_completion(step)

    def note_progress(self, token: str | int, progress: float) -> str | None:
        """Why the application's report cannot be sent, if it cannot."""
        if token not in self._reported:
            return f"no open request has the token {quote(token)}"
        if not progress > self._reported[token]:
            return "its progress has not risen"
        self._reported[token] = progress
        return None

    def _expect_completion(self, params: Any) -> None:
        if isinstance(params, dict) and isinstance(id := params.get("elicitationId"), str):
            self._elicitations[id] = None
            if len(self._elicitations) > self._port.limits.max_open_questions:
                del self._elicitations[next(iter(self._elicitations))]

    def take(self, id: str | int, name: str, params: Any, via: Envelope | None) -> None:
        from .input_required.questions import Asked

        connection = self._connection
        reply = connection.router.reply
        if connection.agreed and connection.modern:
            connection.broke_rule(
                "request", f"The server sent the request {quote(name)}, which {connection.revision} forbids"
            )
        elif name == "ping":
            reply(id, {})
        elif not connection.agreed:
            reply(id, MCPError(METHOD_NOT_FOUND, "Only ping is answered before the handshake"))
        elif id in self._open:
            reply(id, MCPError(INVALID_REQUEST, "A request with this id is still open"))
        else:
            try:
                asked = Asked(connection, SERVER_REQUESTS, name, params)
            except MCPError as error:
                self._port.warn("request", f"A request from the server was refused: {error}")
                reply(id, MCPError(REFUSALS.get(type(error), INTERNAL_ERROR), error.message))
            else:
                self._ask(id, asked, via)

    def _ask(self, id: str | int, asked: Asked, via: Envelope | None) -> None:
        related = (asked.params.meta or {}).get(RELATED_TASK_KEY)
        task_id = related.get("taskId") if isinstance(related, dict) else None
        run = self._known_tasks.follower(task_id) if isinstance(task_id, str) else None
        if run is None and via is not None and isinstance(via.waiter, Runner):
            run = via.waiter if via.method == "tools/list" else via.waiter.parent or via.waiter  # a listing is shared
        router = self._connection.router
        if run is not None and run.call.done and not run.internal and task_id is None:
            router.reply(id, MCPError(INTERNAL_ERROR, CALL_HAS_ENDED))
            return
        if run is not None and (run.internal or run.call.done):
            run = None
        self._expect_completion(asked.raw)
        question = Question(asked.kind, asked.params, run.call if run else None, id)
        self._open[id] = question, run
        if (token := _progress_token(question)) is not None:
            self._reported[token] = -inf

        def dropped() -> None:
            self._close(id)
            router.reply(id, MCPError(INTERNAL_ERROR, CALL_HAS_ENDED))

        def answered(reply: Any) -> None:
            from .input_required.questions import Declined

            self._close(id)
            try:
                outcome = reply if isinstance(reply, BaseException) else asked.encode(reply)
            except (MCPError, UsageError) as error:
                outcome = error
            except ForeignError as raised:
                outcome = raised.error
            if isinstance(outcome, Declined):
                router.reply(id, outcome)
            elif isinstance(outcome, BaseException):
                self._failed_to_answer(id, question, run, outcome)
            else:
                if isinstance(task_id, str):  # every message about a task must name it
                    outcome["_meta"] = {**outcome.get("_meta", {}), RELATED_TASK_KEY: {"taskId": task_id}}
                    self._known_tasks.note_reply(task_id)
                router.reply(id, outcome)

        if run is not None:
            run.ask(question, answered, dropped)
        else:
            self._runners.note_unclaimed(question)
            self._port.ask(question, answered)
            # Servers ask for roots of their own accord, whatever is running. A task outlives the call that began it.
            if asked.kind != "roots" and task_id is None:
                self._drop_after_possible_owners(id, question, dropped)

    def _drop_after_possible_owners(self, id: str | int, question: Question, drop: Callable[[], None]) -> None:
        """A question that names no call may be that of any in progress. With none, it is the server's own."""
        owners = {run for run in self._runners.in_progress() if self._may_ask(run)}

        def ended(run: Runner[Any]) -> None:
            owners.remove(run)
            if not owners and self._open.get(id) == (question, None):
                drop()

        for run in list(owners):
            run.when_done(partial(ended, run))

    def _may_ask(self, run: Runner[Any]) -> bool:
        name = run.request.method
        if run.internal or name in ("", "subscriptions/listen"):  # long-lived calls that run no server code
            return False
        method = self._connection.methods.get(name)
        return method is None or method.takes_input or name.startswith("tasks/")

    def _failed_to_answer(
        self, id: str | int, question: Question, run: Runner[Any] | None, error: BaseException
    ) -> None:
        # The server learns only that it failed: an exception's words are the application's own.
        told = MCPError(INTERNAL_ERROR, "The client failed to answer")
        if isinstance(error, MCPError) and not isinstance(error, LocalError | ServerError):
            told = MCPError(error.code if isinstance(error.code, int) else INTERNAL_ERROR, error.message)
        self._connection.router.reply(id, told)
        if run is not None:
            run.abort(error, "the client failed to answer")
        else:
            text = f"Answering {question.kind} failed with {type(error).__name__}: {error}"
            self._port.warn("callback", text, error if isinstance(error, Exception) else None)

    def _close(self, id: str | int) -> None:
        question, run = self._open.pop(id)
        self._runners.forget_unclaimed(question)
        self._reported.pop(_progress_token(question), None)
        (run or self._port).withdraw(question)


def _progress_token(question: Question) -> str | int | None:
    token = (question.params.meta or {}).get("progressToken")
    return token if type(token) in (str, int) else None
