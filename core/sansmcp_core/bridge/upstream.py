"""One connection to the server: what is in progress on it, and whom each thing that the server says concerns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from attrs import define, evolve

from sansmcp_core import models
from sansmcp_core.machine.events import Changed, Finished, Notified, Question, Ready, StateLost, Traced, Withdrawn
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.changes import LISTS
from sansmcp_core.protocol.errors import INTERNAL_ERROR, MCPError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import LATEST_LEGACY, MODERN, RELATED_TASK_KEY
from sansmcp_core.version import __version__

from .ledger import Ledger
from .limits import BridgeLimits
from .outputs import AnswerQuestion, CancelRequest, CloseSession, OpenSession, Submit
from .questions import answer_for
from .translation import without_meta

QUESTION_KINDS = ("elicitation", "sampling", "roots")
# The session acts on these. Changes reach the bridge through its subscriptions.
FOR_THE_SESSION = (
    *LISTS,
    "notifications/resources/updated",
    "notifications/subscriptions/acknowledged",
    "notifications/cancelled",
    "notifications/tasks",
    "notifications/tasks/status",
)
UNTIED = (
    "The bridge cannot tell which of its clients this request is for, so it asks none. "
    "Try again when the server has no other call in progress"
)


@define(eq=False)
class Asking:
    """A question of the server's that has had no answer."""

    question: Question
    revision: str = LATEST_LEGACY  # that it was put in
    withdraw: Callable[[], object] = lambda: None  # takes it back from whoever has it now


class Submission:
    """Something that the bridge has submitted to a session. By itself, one whose outcome nobody needs."""

    def finished(self, call: Call[Any]) -> None:
        """Its call has ended."""

    def changed(self, change: Any) -> None:
        """News for a subscription."""

    def ask(self, asking: Asking) -> None:
        """Raises `MCPError` if it cannot be put."""
        raise MCPError(INTERNAL_ERROR, "No client can be asked during this request")

    def tell(self, name: str, params: Json) -> None:
        """A notification about it."""


class SoleCaller(Protocol):
    """The caller that has a connection to itself, and so is given what the server ties to no request."""

    def ask_untied(self, asking: Asking) -> None: ...

    def tell_untied(self, name: str, params: Json) -> None: ...


class Upstream:
    """The first request opens it. `owner` is None for the one that all requests without a session share."""

    def __init__(
        self, port: FullPort, limits: BridgeLimits, sessions: dict[OpenSession, Upstream], owner: SoleCaller | None
    ) -> None:
        self._port, self._limits, self._sessions, self._owner = port, limits, sessions, owner
        self._session: OpenSession | None = None
        self._jobs: dict[Request[Any], Submission] = {}
        self._questions: dict[Question, Asking] = {}
        self._ledger = Ledger(port.config.read_timeout_seconds)
        self._has_state = False  # a tool has been called
        self.capabilities: Json = {}  # these two are what the connection was opened with
        self.client_info: Json | None = None
        self.revision: str | None = None  # None until it is known, and for a group, whose servers each have their own
        self.server_info: Json = {"name": "sansmcp", "version": __version__}
        self.input_schemas: dict[str, Json] = {}  # by the tool's name; kept only on the shared connection
        self.held: dict[str, Any] = {}  # the calls that wait for their callers, by `requestState`

    def use_for(self, capabilities: Json, client_info: Json | None) -> None:
        """See that there is a session, and that it suits a client with these capabilities as far as it can.

        A server of the handshake era is told them only once. If a later client can answer more, the server is told
        so in a new session, unless that would lose something.
        """
        if self._session is not None:
            if self.revision in MODERN or capabilities == self.capabilities:
                return
            both = _union(self.capabilities, capabilities)
            if all(both.get(kind) == self.capabilities.get(kind) for kind in QUESTION_KINDS):
                return
            if self._has_state or self._jobs:
                text = "A client can answer more questions than the server was told of by the one that came first"
                self._port.warn("capabilities", text)
                return
            capabilities = both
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
                cache=False,  # callers have their own, and a result may depend on who asks
                trace=config.trace or self._owner is None,
            )
        )
        self._sessions[self._session] = self
        self._port.emit(self._session)

    def submit(self, request: Request[Any], job: Submission) -> None:
        """Raises `MCPError` if there is no room for it."""
        assert self._session is not None
        if len(self._jobs) + len(self.held) >= (limit := self._limits.max_open_requests):
            raise MCPError(INTERNAL_ERROR, f"The bridge has {limit} requests open (max_open_requests) (not sent)")
        self._has_state |= request.method == "tools/call"
        self._jobs[request] = job
        self._port.emit(Submit(self._session, request))

    def cancel(self, request: Request[Any]) -> None:
        """Its job hears no more."""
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
        """The call that carried the question has ended. If it was chosen at will, another may carry it."""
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
        if session is not None:
            del self._sessions[session]
            self._port.emit(CloseSession(session))

    # What the session says

    def heard(self, event: Any) -> None:
        kind = type(event)
        if kind is Finished:
            self._ledger.finished(event.call, self._port.now)
            self._jobs.pop(event.call.request).finished(event.call)
        elif kind is Traced and self._owner is None:
            if event.call is None or event.call.request in self._jobs:  # a listing may outlast the call that began it
                self._ledger.see(event)
        elif kind is Notified:
            self._notified(event)
        elif kind is Changed:
            self._jobs[event.call.request].changed(event.change)
        elif kind is Question:
            self._asked(event)
        elif kind is Withdrawn and event.question in self._questions:
            self._questions.pop(event.question).withdraw()
        elif kind is StateLost:
            self._ledger.server_lost()
        elif kind is Ready:
            self.revision = event.protocol_version or None
            if event.server_info is not None:
                self.server_info = event.server_info.to_wire()

    def _job_for(self, call: Call[Any] | None, *, asking: bool) -> Submission | None:
        request = call.request if call else self._ledger.sole_request(self._port.now, asking=asking)
        return None if request is None else self._jobs.get(request)

    def _asked(self, question: Question) -> None:
        if question.kind == "approval" and not question.params.must_ask:
            assert self._session is not None
            self._port.emit(AnswerQuestion(self._session, question, True))
            return
        asking = self._questions[question] = Asking(question)
        # With no call, a question about a task is about one that nobody follows any more.
        is_orphan = question.call is None and RELATED_TASK_KEY in (question.params.meta or {})
        try:
            if not is_orphan and (job := self._job_for(question.call, asking=True)) is not None:
                job.ask(asking)
            elif self._owner is not None:
                self._owner.ask_untied(asking)
            else:
                raise MCPError(INTERNAL_ERROR, UNTIED)
        except MCPError as refusal:
            if question.kind != "roots":  # many servers ask for those as they start
                self._port.warn("question", f"The server's request for {question.kind} was refused. {refusal}")
            self.answer(asking, refusal)

    def _notified(self, event: Notified) -> None:
        message = event.notification.to_wire()
        name, params = message["method"], message.get("params") or {}
        if name in FOR_THE_SESSION or (name == "notifications/progress" and event.call is None):
            return
        params = without_meta(params, RELATED_TASK_KEY)
        # Only a log message is likely to be about the call in progress. Anything else may be about an earlier one.
        may_be_tied = event.call is not None or name == "notifications/message"
        if may_be_tied and (job := self._job_for(event.call, asking=False)) is not None:
            job.tell(name, params)
        elif self._owner is not None:
            self._owner.tell_untied(name, params)


def _union(first: Json, second: Json) -> Json:
    both = second | first
    for kind in first.keys() & second.keys() & {"elicitation", "sampling"}:
        empty: Json = {"form": {}} if kind == "elicitation" else {}
        if (parts := (second[kind] or empty) | (first[kind] or empty)) != (first[kind] or empty):
            both[kind] = parts
    return both


def _read_info(client_info: Json | None) -> models.Implementation | None:
    try:
        return models.Implementation.from_wire(client_info)
    except ValueError:
        return None
