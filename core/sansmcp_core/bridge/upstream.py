"""One connection to the server: what is in progress on it, and whom each thing that the server says concerns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from attrs import define, evolve

from sansmcp_core import models
from sansmcp_core.machine.events import Changed, Finished, Notified, Question, Ready, StateLost, Traced, Withdrawn
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.changes import LISTS
from sansmcp_core.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, MCPError, ServerError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import LATEST_LEGACY, MODERN, RELATED_TASK_KEY
from sansmcp_core.version import __version__

from .ledger import Ledger
from .limits import BridgeLimits
from .outputs import AnswerQuestion, CancelRequest, CloseSession, FromMember, OpenSession, Submit
from .procedures import Forwarded
from .questions import answer_for
from .translation import without, without_meta

QUESTION_KINDS = {"elicitation", "sampling"}
# Requests that change nothing, and so may be made again on a new session. The empty name is that of an introduction.
REPEATABLE = ("", "subscriptions/listen", "tools/list", "prompts/list", "resources/list", "resources/templates/list")
# Notifications that are not passed on. The session handles them, and reports changes through subscriptions.
FOR_THE_SESSION = (
    *LISTS,
    "notifications/resources/updated",
    "notifications/subscriptions/acknowledged",
    "notifications/cancelled",
    "notifications/tasks",
    "notifications/tasks/status",
)
NO_ROOTS = (
    "Clients without a session share this connection, and the server would keep one's roots for them all, so it is "
    "given none. Reach the bridge on stdio, or in a revision that has sessions"
)


@define(eq=False)
class Asking:
    """A question of the server's that has had no answer."""

    question: Question
    revision: str = LATEST_LEGACY  # the revision of the client that was asked
    withdraw: Callable[[], object] = lambda: None  # withdraws the question from the caller or call that has it
    tied_by: Ledger | None = None  # if the server did not say which request it belongs to
    tied_to: Request[Any] | None = None


class Submission:
    """A request that the bridge has submitted to a session. This base class ignores the outcome."""

    def finished(self, call: Call[Any]) -> None:
        """The request's call has ended."""

    def changed(self, event: Changed) -> None:
        """News for a subscription."""

    def ask(self, asking: Asking) -> None:
        """Put a question to the caller. Raises `MCPError` if the caller cannot be asked."""
        raise MCPError(INTERNAL_ERROR, "No client can be asked during this request")

    def tell(self, name: str, params: Json) -> None:
        """Pass on a notification that belongs to this request."""


class SoleCaller(Protocol):
    """A caller with a connection to itself. It gets the questions and notifications that belong to no request."""

    def ask_untied(self, asking: Asking) -> None: ...

    def tell_untied(self, name: str, params: Json) -> None: ...


class Upstream:
    """A connection to the server, which the first request opens.

    `owner` is None for the connection that all requests without a session share.
    """

    def __init__(
        self, port: FullPort, limits: BridgeLimits, sessions: dict[OpenSession, Upstream], owner: SoleCaller | None
    ) -> None:
        self._port, self._limits, self._sessions, self._owner = port, limits, sessions, owner
        self._session: OpenSession | None = None
        self._jobs: dict[Request[Any], Submission] = {}
        self._questions: dict[Question, Asking] = {}
        self._ledgers: defaultdict[str | None, Ledger] = defaultdict(Ledger)  # by the server's name, in a group
        self._has_state = False  # a tool has been called
        self.capabilities: Json = {}  # the session was opened with these, and with `client_info`
        self.client_info: Json | None = None
        self.revision: str | None = None  # None until it is known, and for a group, whose servers each have their own
        self.server_info: Json = {"name": "sansmcp", "version": __version__}
        self.input_schemas: dict[str, Json] = {}  # by the tool's name; kept only on the shared connection
        self.held: dict[str, Any] = {}  # the calls that wait for their callers, by `requestState`

    def use_for(self, capabilities: Json, client_info: Json | None) -> None:
        """Open a session if there is none, and declare these capabilities to the server if possible.

        A server of the handshake era is told capabilities only once. If a later client can answer more, a new session
        is opened to say so, unless that would lose state or calls. Subscriptions and listings move to it.
        """
        # See NO_ROOTS. A modern server remembers no capabilities, and is told them with each request.
        if self._owner is None:
            capabilities = without(capabilities, "roots")
        moving: dict[Request[Any], Submission] = {}
        if self._session is not None:
            if self.revision in MODERN or capabilities == self.capabilities:
                return
            both = _union(self.capabilities, capabilities)
            if all(both.get(kind) == self.capabilities.get(kind) for kind in QUESTION_KINDS):
                return
            if self._has_state or any(request.method not in REPEATABLE for request in self._jobs):
                text = "A client can answer more questions than the server was told of by the one that came first"
                self._port.warn("capabilities", text)
                return
            capabilities = both
            moving = {request: job for request, job in self._jobs.items() if type(job) is not Submission}
            for request in moving:
                if isinstance(request, Forwarded):
                    request.leave_connection(self.capabilities, self.client_info)
            self.close()
        self.capabilities, self.client_info = capabilities, client_info
        config = self._port.config
        self._session = OpenSession(
            evolve(
                config,
                client_info=config.client_info or _read_info(client_info),
                declares=capabilities,
                # The session passes on every question, and the bridge refuses what the real client cannot answer.
                sampling=models.SamplingCapability.from_wire({"tools": {}, "context": {}}),
                elicitation=True,
                roots=True,
                cache=False,  # callers have their own caches, and a result may depend on who asks
                trace=config.trace or self._owner is None,
            )
        )
        self._sessions[self._session] = self
        self._port.emit(self._session)
        for request, job in moving.items():
            self.submit(request, job)

    def submit(self, request: Request[Any], job: Submission) -> None:
        """Submit a request, whose events go to `job`. Raises `MCPError` if too many requests are open."""
        assert self._session is not None
        if len(self._jobs) + len(self.held) >= (limit := self._limits.max_open_requests):
            raise MCPError(INTERNAL_ERROR, f"The bridge has {limit} requests open (max_open_requests) (not sent)")
        self._has_state |= request.method == "tools/call"
        self._jobs[request] = job
        self._port.emit(Submit(self._session, request))

    def cancel(self, request: Request[Any]) -> None:
        """Cancel a request. Its job gets no more events."""
        if request in self._jobs and self._session is not None:
            self._jobs[request] = Submission()
            self._port.emit(CancelRequest(self._session, request))

    def answer(self, asking: Asking, answer: Any) -> None:
        """`answer` is a wire result or an `MCPError`. A question that has been withdrawn is ignored."""
        question = asking.question
        if self._questions.pop(question, None) is None or self._session is None:
            return
        reply = answer_for(question, answer, asking.revision, self.revision or LATEST_LEGACY)
        self._port.emit(AnswerQuestion(self._session, question, reply))

    def take_back(self, asking: Asking) -> None:
        """The call that carried a question has ended. If the question belongs to no call, another call may carry it."""
        try:
            if self._owner is None or asking.question.call is not None:
                raise MCPError(INTERNAL_ERROR, "The client's call has ended")
            self._owner.ask_untied(asking)
        except MCPError as refusal:
            self.answer(asking, refusal)

    def note_tools(self, page: Json) -> None:
        if self._owner is None and type(tools := page.get("tools")) is list:
            if len(self.input_schemas) > self._port.limits.max_known_tools:
                self.input_schemas.clear()
            for tool in tools:
                if type(tool) is dict and type(tool.get("name")) is str:
                    self.input_schemas[tool["name"]] = tool.get("inputSchema", {})

    def close(self) -> None:
        for call in list(self.held.values()):
            call.cancel()
        session, self._session = self._session, None
        self._jobs.clear()
        self._questions.clear()
        self._ledgers.clear()
        if session is not None:
            del self._sessions[session]
            self._port.emit(CloseSession(session))

    # What the session says

    def heard(self, event: Any, server: str | None = None) -> None:
        kind = type(event)
        if kind is Finished:
            for ledger in self._ledgers.values():
                ledger.finished(event.call)
            self._untie_from(event.call)
            self._jobs.pop(event.call.request).finished(event.call)
        elif kind is FromMember:
            self.heard(event.event, event.server)
        elif kind is Traced and self._owner is None:
            if event.call is None or event.call.request in self._jobs:  # a listing may outlast the call that began it
                self._ledgers[server].see(event)
        elif kind is Notified:
            self._notified(event, self._ledgers[server])
        elif kind is Changed:
            self._jobs[event.call.request].changed(event)
        elif kind is Question:
            self._asked(event, self._ledgers[server])
        elif kind is Withdrawn and event.question in self._questions:
            self._questions.pop(event.question).withdraw()
        elif kind is StateLost:
            self._ledgers[server].server_lost()
            self._has_state = False
        elif kind is Ready:
            self._ledgers[server].server_started()
            if server is None:
                self.revision = event.protocol_version or None
                self.server_info = event.server_info.to_wire() if event.server_info else self.server_info

    def _asked(self, question: Question, ledger: Ledger) -> None:
        if question.kind == "approval" and not question.params.must_ask:
            assert self._session is not None
            self._port.emit(AnswerQuestion(self._session, question, True))
            return
        asking = self._questions[question] = Asking(question)
        try:
            if self._owner is None:
                self._sharer_for(asking, ledger).ask(asking)
            elif question.call is not None and question.call.request in self._jobs:
                self._jobs[question.call.request].ask(asking)
            else:
                self._owner.ask_untied(asking)
        except MCPError as refusal:
            if question.kind != "roots":  # many servers ask for roots as they start, which is not worth a warning
                self._port.warn("question", f"The server's request for {question.kind} was refused. {refusal}")
            self.answer(asking, refusal)

    def _sharer_for(self, asking: Asking, ledger: Ledger) -> Submission:
        """On the shared connection, the job that a question belongs to. Raises `MCPError` if no caller may be asked."""
        question = asking.question
        if question.kind == "roots" and self.revision not in MODERN:
            raise MCPError(METHOD_NOT_FOUND, NO_ROOTS)
        if question.call is None and RELATED_TASK_KEY in (question.params.meta or {}):
            raise MCPError(INTERNAL_ERROR, "No client follows this task any more")
        if question.call is not None:
            return self._jobs.get(question.call.request, Submission())
        asking.tied_by, asking.tied_to = ledger, ledger.asker()
        return self._jobs.get(asking.tied_to, Submission())

    def _untie_from(self, call: Call[Any]) -> None:
        """A call that has ended did not wait for the questions that are still open, so they may be another's."""
        for asking in [each for each in self._questions.values() if each.tied_to is call.request]:
            was_ended_by_server = call.error is None or isinstance(call.error, ServerError)
            if asking.tied_by is not None and was_ended_by_server:
                asking.tied_by.question_outlasted_call()
            asking.withdraw()
            self.answer(asking, MCPError(INTERNAL_ERROR, "The client's call has ended"))

    def _notified(self, event: Notified, ledger: Ledger) -> None:
        message = event.notification.to_wire()
        name, params = message["method"], message.get("params") or {}
        if name in FOR_THE_SESSION or (name == "notifications/progress" and event.call is None):
            return
        params = without_meta(params, RELATED_TASK_KEY)
        # Only a log message is likely to be about the call in progress. Anything else may be about an earlier one.
        request = event.call.request if event.call else ledger.logger() if name == "notifications/message" else None
        if request is not None and request in self._jobs:
            self._jobs[request].tell(name, params)
        elif self._owner is not None:
            self._owner.tell_untied(name, params)


def _union(first: Json, second: Json) -> Json:
    both = second | first
    for kind in first.keys() & second.keys() & QUESTION_KINDS:
        empty: Json = {"form": {}} if kind == "elicitation" else {}
        if (parts := (second[kind] or empty) | (first[kind] or empty)) != (first[kind] or empty):
            both[kind] = parts
    return both


def _read_info(client_info: Json | None) -> models.Implementation | None:
    try:
        return models.Implementation.from_wire(client_info)
    except ValueError:
        return None
