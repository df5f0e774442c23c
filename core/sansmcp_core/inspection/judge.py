"""Follows one conversation: which request each message belongs to, and what each side has declared."""

from collections.abc import Iterator
from math import inf
from typing import Any

from attrs import define

from sansmcp_core import models
from sansmcp_core.machine.events import StateLost, Traced, Warned
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import (
    ConnectError,
    ConnectionClosedError,
    HttpError,
    MCPError,
    ProcessError,
    ProtocolError,
    RequestTimeoutError,
)
from sansmcp_core.protocol.jsonrpc import Json, as_number, quote
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, INPUT_REQUESTS, SERVER_NOTIFICATIONS, SERVER_REQUESTS, Method
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    LOG_LEVEL_KEY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    REVISIONS,
)

from .answers import Sent, judge_content, judge_error
from .listings import NAMED_BY, Listings, subject_of
from .rules import Violation, broke
from .shapes import judge_shape, members, objects

# notification: the capability that a server must declare to send it
NEEDS = {
    "notifications/message": "logging",
    "notifications/tools/list_changed": "tools.listChanged",
    "notifications/prompts/list_changed": "prompts.listChanged",
    "notifications/resources/list_changed": "resources.listChanged",
    "notifications/resources/updated": "resources.subscribe",
}
# The kind of a client's warning: its rule. These are about bytes and HTTP, which no traced message shows.
WARNED_OF = {"output": "noise", "blank": "noise", "echo": "noise", "batch": "envelope", "envelope": "envelope"}


@define
class _SeenProgress:
    subject: str
    latest: float = -inf
    has_ended: bool = False


class Judge:
    """Holds a server to the rules of a conversation, live or recorded. One judge serves one connection.

    Give `observe` each message as `Traced`, in order, and any other events of the session. `in_order` says that
    messages arrive in the order in which they were sent. Over HTTP they may not, so late progress is only a warning.

    `sansmcp check`, `sansmcp doctor` and `sansmcp.testing.judge_recording` all use it. `sansmcp.testing.Finding` lists
    the rules.
    """

    def __init__(self, limits: Limits | None = None, *, in_order: bool = True) -> None:
        self._in_order = in_order
        self._listings = Listings(limits or Limits())
        self._revision: str | None = None
        self._server_declared: Json | None = None  # None if it was never asked
        self._client_declared: Json = {}
        self._has_asked_for_logs = False
        self._pending: dict[Any, Sent] = {}
        self._answered: dict[Any, str] = {}  # the subject of each
        self._progress: dict[Any, _SeenProgress] = {}  # by token
        self._tasks: dict[str, Sent] = {}  # the request that began each
        self._servers_ids: set[Any] = set()

    def observe(self, event: object) -> list[Violation]:
        """The rules that this event shows to be broken."""
        if isinstance(event, Traced):
            if event.direction == "received":
                return list(self._receive(event.message))
            self._send(event.message)
        elif isinstance(event, Warned) and (event.departure or event.kind in WARNED_OF):
            return [broke("workaround" if event.departure else WARNED_OF[event.kind], "", event.text)]
        elif isinstance(event, StateLost) and isinstance(event.error, ProcessError):
            return self.observe_error(event.error)
        return []

    def observe_error(self, error: MCPError, subject: str = "") -> list[Violation]:
        """What a call's error says of the server, where no message tells of it: a crash, a hang or an HTTP status."""
        if isinstance(error, ProcessError):
            return [broke("crash", subject, error.message.partition("; its stderr ends")[0])]
        if isinstance(error, ConnectionClosedError | ConnectError):
            return [broke("crash", subject, error.message)]
        if isinstance(error, RequestTimeoutError):
            return [broke("hang", subject, error.message)]
        if isinstance(error, HttpError) and error.status >= 500:
            # Any other status is as likely to be a gateway's, or to mean that the server is busy.
            return [broke("internal-error", subject, error.message, in_doubt=error.status != 500)]
        if isinstance(error, ProtocolError) and error.may_have_run:
            return [broke("malformed", subject, error.message)]
        return []

    def _send(self, message: Json) -> None:
        method, params, meta = message.get("method"), members(message, "params"), members(message, "params", "_meta")
        if method == "notifications/cancelled" and (cancelled := self._pending.get(_key(params.get("requestId")))):
            cancelled.is_cancelled = True
        if not isinstance(method, str) or (id := _key(message.get("id"))) is None:
            return
        if method == "initialize":
            self._revision, self._client_declared = None, members(params, "capabilities")
            self._servers_ids.clear()
        elif meta.get(PROTOCOL_VERSION_KEY) in MODERN:
            self._client_declared = members(meta, CLIENT_CAPABILITIES_KEY)
            self._has_asked_for_logs |= LOG_LEVEL_KEY in meta
            if method != "server/discover":  # which may be a probe of an older server
                self._revision = meta[PROTOCOL_VERSION_KEY]
        known = CLIENT_REQUESTS.get(method)
        name = params.get(known.named_by) if known and known.named_by else None
        is_named = method != "resources/read" and self._listings.item(method, name) is not None
        subject = subject_of(method, str(name)) if is_named else method
        standing, why = self._listings.standing(method, name, params)
        output_schema = self._listings.schema(name, "outputSchema") if method == "tools/call" else None
        self._pending[id] = Sent(method, params, name, subject, self._revision, standing, why, output_schema)
        if (token := _key(meta.get("progressToken"))) is not None:
            self._progress[token] = _SeenProgress(subject)

    def _receive(self, message: Json) -> Iterator[Violation]:
        method = message.get("method")
        is_answer = "result" in message or "error" in message
        if "jsonrpc" not in message and not (("id" in message and is_answer) or "params" in message):
            yield broke("noise", "", f"The server sent output that is no JSON-RPC message: {quote(message)}")
            return
        if (flaw := _envelope_flaw(message)) is not None:
            yield broke("envelope", "", f"A message {flaw}: {quote(message)}")
        if not (method and isinstance(method, str)):
            yield from self._take_answer(message)
        elif message.get("id") is None:
            yield from self._take_notification(method, message)
        else:
            yield from self._take_request(method, message)

    def _take_answer(self, message: Json) -> Iterator[Violation]:
        if (id := _key(message.get("id"))) is None:  # an error about what the server could not read has none
            return
        if id not in self._pending and id not in self._answered and as_number(id) in self._pending:
            yield broke("envelope", "", f"An answer has its request's number as a string: {quote(message)}")
            id = as_number(id)
        if (sent := self._pending.pop(id, None)) is None:
            if id in self._answered:
                yield broke(
                    "answered-twice",
                    "",
                    f"{self._answered[id]} was answered twice, the second time with {quote(message)}",
                )
            else:
                yield broke("stray-answer", "", f"The server answered a request that was never made: {quote(message)}")
            return
        self._answered[id] = sent.subject
        result = message.get("result")
        task_id = _task_id(result) if sent.method == "tools/call" else None
        if task_id is not None:
            self._tasks[task_id] = sent  # and its progress goes on
            return
        if progress := self._progress.get(_key(members(sent.params, "_meta").get("progressToken"))):
            progress.has_ended = True
        if isinstance(result, dict):
            yield from self._take_result(sent, result)
        elif message.get("error") and sent.revision is not None:
            known = CLIENT_REQUESTS.get(sent.method)
            yield from judge_error(
                sent, message["error"], _declares(self._server_declared, known.capability if known else None)
            )

    def _take_result(self, sent: Sent, result: Json) -> Iterator[Violation]:
        revision, known = sent.revision, CLIENT_REQUESTS.get(sent.method)
        if sent.method in ("initialize", "server/discover"):
            if (revision := _agreed(sent, result)) is not None:
                self._revision, self._server_declared = revision, members(result, "capabilities")
        if revision is None or known is None:
            return
        if sent.method.startswith("tasks/"):
            began = self._tasks.get(str(sent.params.get("taskId")))
            if began is not None and (sent.method == "tasks/result" or result.get("status") == "completed"):
                final = result if sent.method == "tasks/result" else result.get("result")
                yield from judge_content(began, final) if isinstance(final, dict) else ()
        elif revision in MODERN and result.get("resultType") == "input_required":
            yield from self._take_round(sent, known, revision, result)
        elif revision in known.span and (revision not in MODERN or result.get("resultType") in (None, "complete")):
            yield from judge_shape(result, known.result_type, revision, sent.method, sent.subject)
            yield from judge_content(sent, result)
            if sent.method in NAMED_BY:
                items = objects(result.get(known.items or ""))
                yield from self._listings.take(sent.method, sent.params.get("cursor"), items, result.get("nextCursor"))

    def _take_round(self, sent: Sent, known: Method, revision: str, result: Json) -> Iterator[Violation]:
        if not known.takes_input:
            yield broke("malformed", sent.subject, f"{sent.method} asked for input, which it may not")
        yield from judge_shape(result, models.InputRequiredResult, revision, sent.method, sent.subject)
        for question in objects([*members(result, "inputRequests").values()]):
            if (asked := INPUT_REQUESTS.get(str(question.get("method")))) is not None:
                yield from self._judge_question(asked, members(question, "params"))

    def _take_request(self, method: str, message: Json) -> Iterator[Violation]:
        if (id := _key(message["id"])) in self._servers_ids:
            # A server with no sessions numbers its requests anew for each of ours.
            text = f"The server gave the id {quote(id)} to a second request"
            yield broke("reused-id", "", text, in_doubt=not self._in_order)
        self._servers_ids.add(id)
        revision, known = self._revision, SERVER_REQUESTS.get(method)
        if revision is None:
            return
        if revision in MODERN or (known is not None and revision not in known.span):
            yield broke(
                "not-in-revision", method, f"The server sent the request {quote(method)}, which {revision} lacks"
            )
        elif known is not None:
            yield from judge_shape(message.get("params") or {}, known.params_type, revision, method, method)
            yield from self._judge_question(known, members(message, "params"))

    def _judge_question(self, asked: Method, params: Json) -> Iterator[Violation]:
        needed = asked.capability
        if needed == "elicitation" and params.get("mode") == "url":
            needed = "elicitation.url"
        elif needed == "sampling" and params.get("tools"):
            needed = "sampling.tools"
        if needed is not None and not _declares(self._client_declared, needed):
            yield broke(
                "undeclared", needed, f"The server asked for {asked.name}, and the client did not declare {needed}"
            )

    def _take_notification(self, method: str, message: Json) -> Iterator[Violation]:
        revision, known = self._revision, SERVER_NOTIFICATIONS.get(method)
        if revision is None or known is None:
            return
        if revision not in known.span:
            yield broke("not-in-revision", method, f"The server sent {method}, which {revision} lacks")
            return
        yield from judge_shape(message.get("params") or {}, known.params_type, revision, method, method)
        if (
            method in NEEDS
            and self._server_declared is not None
            and not _declares(self._server_declared, NEEDS[method])
        ):
            # Before 2025-06-18, keeping to the capabilities is advised. Only for logging is it always demanded.
            in_doubt = revision < "2025-06-18" and method != "notifications/message"
            text = f"The server sent {method}, and does not declare {NEEDS[method]}"
            yield broke("undeclared", NEEDS[method], text, in_doubt=in_doubt)
        elif method == "notifications/message" and revision in MODERN and not self._has_asked_for_logs:
            yield broke("undeclared", "logging", f"The server sent {method}, and no request gave a log level")
        if method.endswith("/list_changed"):
            self._listings.forget(method.split("/")[1])
        elif method == "notifications/progress":
            yield from self._take_progress(members(message, "params"))

    def _take_progress(self, params: Json) -> Iterator[Violation]:
        token, value = params.get("progressToken"), params.get("progress")
        if (progress := self._progress.get(_key(token))) is None:
            yield broke(
                "progress-token",
                "",
                f"The server sent progress for {quote([token])[1:-1]}, which no request gave as its token",
            )
        elif progress.has_ended:
            yield broke(
                "progress-late", progress.subject, "Progress came after the result", in_doubt=not self._in_order
            )
        elif isinstance(value, int | float):
            if value <= progress.latest:
                text = f"Progress must rise, and went from {quote(progress.latest)} to {quote(value)}"
                yield broke("progress-order", progress.subject, text)
            progress.latest = value


def _key(id: Any) -> Any:
    """An id or a token, or None if it is neither a string nor a number."""
    return id if type(id) in (str, int, float) else None


def _declares(capabilities: Json | None, path: str | None) -> bool:
    *outer, last = (path or "").split(".")
    return members(capabilities, *outer).get(last) not in (None, False)


def _agreed(sent: Sent, result: Json) -> str | None:
    """The revision that the result of a handshake or a probe settles, if it does."""
    if sent.method == "initialize":
        return chosen if (chosen := result.get("protocolVersion")) in REVISIONS else None
    asked, offered = members(sent.params, "_meta").get(PROTOCOL_VERSION_KEY), result.get("supportedVersions")
    return asked if asked in MODERN and isinstance(offered, list) and asked in offered else None


def _task_id(result: Any) -> str | None:
    """The handle lies in `task` in 2025-11-25, and in the result itself in the modern era's extension."""
    handle = result if members(result).get("resultType") == "task" else members(result, "task")
    task_id = handle.get("taskId")
    return task_id if isinstance(task_id, str) else None


def _envelope_flaw(message: Json) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'lacks "jsonrpc": "2.0"'
    if sum(key in message for key in ("method", "result", "error")) != 1:
        return 'must have just one of "method", "result" and "error"'
    if not all(isinstance(message.get(key, {}), dict) for key in ("params", "result", "error")):
        return 'has a "params", "result" or "error" that is no object'
    if "error" in message:
        is_whole = type(message["error"].get("code")) is int and isinstance(message["error"].get("message"), str)
        return None if is_whole else "has an error that lacks a whole number as its code, or a message"
    if ("id" in message or "result" in message) and _key(message.get("id")) is None:
        return "has an id that is neither a string nor a number"
    return None
