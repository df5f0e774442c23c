"""Requests that no sound client sends, or that ours never does, and what the specification says of their answers.

Each row is one probe. It names what differs from an ordinary ping (in the modern era, `server/discover`), and what must
come back. After each, the server must still answer an ordinary one. prober.py sends them.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from attrs import Factory, define, frozen

from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
    excerpt,
)
from sansmcp_core.protocol.headers import MAX_SAFE_INTEGER
from sansmcp_core.protocol.jsonrpc import Json, quote
from sansmcp_core.protocol.revisions import (
    ALWAYS,
    CLIENT_CAPABILITIES_KEY,
    LATEST_LEGACY,
    LEGACY_ERA,
    MODERN_ERA,
    PROTOCOL_VERSION_KEY,
    SINCE_2025_11,
    Span,
)

from .rules import Violation, broke
from .shapes import members

# "messages" is any transport that is not HTTP.
Carrier: TypeAlias = Literal["streamable", "sse", "messages"]
STREAMABLE: tuple[Carrier, ...] = ("streamable",)
SSE: tuple[Carrier, ...] = ("sse",)

NO_SUCH_NAME = "sansmcp-check-no-such-name"
NO_SUCH_VERSION = "2099-01-01"
NOT_JSON_RPC = "messages that are not JSON-RPC"
FOREIGN = {"origin": "http://sansmcp-check.invalid"}
ANY_REFUSAL = range(400, 500)
BEFORE_2025_11 = Span(last="2025-06-18")
# These statuses are about credentials, load or a gateway, so they tell nothing of the rule under test.
INCONCLUSIVE = (401, 407, 408, 429, 502, 503, 504)
# The specification advises INVALID_PARAMS. But a server may lack the method, and a name that is a number can match no
# `Mcp-Name` header.
WRONG_SHAPE = (INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, HEADER_MISMATCH)
CANCEL_NOTHING = {"method": "notifications/cancelled", "params": {"requestId": NO_SUCH_NAME}}


@frozen(kw_only=True)
class Probe:
    """One odd request, and what must come back.

    `name` completes the sentence "It was sent ...". In `message`, `meta` and `headers`, None leaves a member out.
    """

    name: str
    subject: str  # probes that are likely to fail for the same cause have the same subject
    is_legal: bool = False  # a sound client may send it, and it is known to harm no server
    span: Span = ALWAYS
    carriers: tuple[Carrier, ...] = ("streamable", "sse", "messages")
    # What is sent. The prober fills in a safe tool's name if a `tools/call` has none.
    message: Json = Factory(dict)
    meta: Json = Factory(dict)
    verb: str = "POST"
    headers: Mapping[str, str | None] = Factory(dict)
    body: bytes | None = None  # sent instead of the message
    ends_session: bool = False  # end the session before sending
    # What must come back
    needs_answer: bool = False
    # The error codes that are allowed. They are required if `statuses` is given, and otherwise only advised.
    codes: tuple[int, ...] = ()
    statuses: range | tuple[int, ...] = ()
    rule: str = "http-status"  # the rule that any other status breaks
    is_advised: bool = False  # the specification says SHOULD of the statuses

    @property
    def is_notification(self) -> bool:
        return str(self.message.get("method")).startswith("notifications/")


def _id(name: str, id: int | str) -> Probe:
    return Probe(name=name, subject="request ids", is_legal=True, message={"id": id}, needs_answer=True)


def _params(name: str, method: str, params: Json) -> Probe:
    message = {"method": method, "params": params}
    return Probe(name=name, subject="params of the wrong shape", message=message, needs_answer=True, codes=WRONG_SHAPE)


def _envelope(name: str, **sent: Any) -> Probe:
    """A probe that is not valid JSON-RPC. The server may be unable to read its id, so it need only survive."""
    return Probe(name=name, subject=NOT_JSON_RPC, **sent)


def _http(name: str, subject: str, span: Span, statuses: range | tuple[int, ...], **more: Any) -> Probe:
    return Probe(name=name, subject=subject, span=span, statuses=statuses, **{"carriers": STREAMABLE, **more})


def _modern(name: str, subject: str, *codes: int, **sent: Any) -> Probe:
    return _http(name, subject, MODERN_ERA, (400,), codes=codes, **sent)


# The probes of each check. Those that have been known to stop a server for good come last.
PROBES = {
    # spec: Base protocol, "Requests MUST include a string or integer ID", and the answer MUST have the same.
    "request ids": [
        _id("the id 0", 0),
        _id("a negative id", -1),
        _id("a large id", MAX_SAFE_INTEGER),
        _id("text as an id", 'a "b" é😀'),
        _id("digits as a text id", "7"),
        _id("empty text as an id", ""),
    ],
    # spec: Transports, and from 2026-07-28 Streamable HTTP
    "HTTP": [
        _http("an ordinary request", "POST", ALWAYS, (200,), is_legal=True, needs_answer=True),
        _http(
            "a notification", "notifications", LEGACY_ERA, (202, *ANY_REFUSAL), is_legal=True, message=CANCEL_NOTHING
        ),
        _http("a GET", "GET", LEGACY_ERA, (200, 405), is_legal=True, verb="GET"),
        _http("a foreign Origin", "Origin", SINCE_2025_11, (403,), rule="origin", headers=FOREIGN),
        _http("a foreign Origin", "Origin", BEFORE_2025_11, ANY_REFUSAL, rule="origin", headers=FOREIGN),
        _http(
            "a foreign Origin", "Origin", ALWAYS, ANY_REFUSAL, rule="origin", headers=FOREIGN, verb="GET", carriers=SSE
        ),
        _http(
            "an unknown version",
            "MCP-Protocol-Version",
            Span("2025-06-18", LATEST_LEGACY),
            (400,),
            headers={"mcp-protocol-version": NO_SUCH_VERSION},
        ),
        _modern(
            "an unknown version",
            "MCP-Protocol-Version",
            UNSUPPORTED_PROTOCOL_VERSION,
            headers={"mcp-protocol-version": NO_SUCH_VERSION},
            meta={PROTOCOL_VERSION_KEY: NO_SUCH_VERSION},
        ),
        _modern(
            "a version that differs from its header",
            "MCP-Protocol-Version",
            HEADER_MISMATCH,
            UNSUPPORTED_PROTOCOL_VERSION,
            meta={PROTOCOL_VERSION_KEY: NO_SUCH_VERSION},
        ),
        _modern("no Mcp-Method", "Mcp-Method", HEADER_MISMATCH, headers={"mcp-method": None}),
        _modern("a wrong Mcp-Method", "Mcp-Method", HEADER_MISMATCH, headers={"mcp-method": "tools/list"}),
        _modern(
            "a wrong Mcp-Name",
            "Mcp-Name",
            HEADER_MISMATCH,
            message={"method": "tools/call", "params": {"name": NO_SUCH_NAME}},
            headers={"mcp-name": f"{NO_SUCH_NAME}-either"},
        ),
        _modern("no capabilities", "_meta", INVALID_PARAMS, meta={CLIENT_CAPABILITIES_KEY: None}),
        _http(  # a server that gives sessions need not require them
            "no session id",
            "no session",
            LEGACY_ERA,
            (200, 400),
            rule="session",
            is_advised=True,
            headers={"mcp-session-id": None},
        ),
        _http("the id of an ended session", "ended session", LEGACY_ERA, (404,), rule="session", ends_session=True),
    ],
    # spec: Tools, error handling; JSON-RPC 2.0, "the Server MUST reply with a Response, except for Notifications"
    "malformed requests": [
        _params("arguments as text", "tools/call", {"arguments": "text"}),
        _params("arguments as a list", "tools/call", {"arguments": ["text"]}),
        _params("a number as a tool's name", "tools/call", {"name": 1}),
        _params("a number as a prompt's name", "prompts/get", {"name": 1}),
        _params("a read with no URI", "resources/read", {}),
        _envelope("params as text", message={"params": "text"}),
        _envelope("params as a list", message={"params": ["text"]}),
        _envelope("a number as a method", message={"method": 1}),
        _envelope("a body that is not JSON", body=b'{"jsonrpc":', carriers=STREAMABLE),
    ],
    "unknown methods": [
        Probe(
            name="an unknown method",
            subject="unknown methods",
            message={"method": f"{NO_SUCH_NAME}/get"},
            needs_answer=True,
            codes=(METHOD_NOT_FOUND,),
        ),
        _http(
            "an unknown method by POST",
            "unknown methods",
            MODERN_ERA,
            (404,),
            message={"method": f"{NO_SUCH_NAME}/get"},
            codes=(METHOD_NOT_FOUND,),
        ),
        Probe(
            name="an unknown notification",
            subject="unknown methods",
            message={"method": f"notifications/{NO_SUCH_NAME}"},
        ),
    ],
}


def probes_for(check: str, revision: str, carrier: Carrier) -> list[Probe]:
    return [each for each in PROBES[check] if revision in each.span and carrier in each.carriers]


@define
class ProbeReply:
    """What came back for a probe. Every field but `answers` is for HTTP only."""

    answers: list[Json] = Factory(list)
    status: int | None = None
    media_type: str = ""
    has_body: bool = False
    session: str | None = None


def judge_reply(probe: Probe, sent: Json, reply: ProbeReply, *, is_local: bool) -> Iterator[Violation]:
    """Judge a probe's reply. Serving a foreign origin is surely a fault only if the server `is_local`."""
    if reply.status in INCONCLUSIVE:
        return
    answer, status = next(iter(reply.answers), None), reply.status
    code = members(answer, "error").get("code")
    got = " and ".join([f"HTTP {status}"] * (status is not None) + [_told(answer)] * (answer is not None))

    def violation(rule: str, text: str, *, in_doubt: bool = False) -> Violation:
        return broke(rule, probe.subject, f"It was sent {probe.name}, and {text}", in_doubt=in_doubt)

    if status is not None and probe.statuses and status not in probe.statuses:
        wanted = "a refusal" if probe.statuses == ANY_REFUSAL else f"HTTP {_wanted_status(probe)}"
        in_doubt = probe.is_advised or (probe.rule == "origin" and not is_local)
        text = f"gave {got}. It {'should' if probe.is_advised else 'must'} give {wanted}"
        yield violation(probe.rule, text, in_doubt=in_doubt)
    elif status is not None and status >= 500:
        yield violation("error-code", f"gave {got}, as if the fault were its own")
    elif status == 202 and reply.has_body and probe.statuses:
        yield violation("http-status", "gave HTTP 202 with a body, which it must not have")
    elif status == 200 and probe.is_legal and probe.statuses and reply.media_type not in _media_types(probe):
        wanted = " or ".join(_media_types(probe))
        yield violation("http-status", f"gave the content type {excerpt(reply.media_type)!r}. It must be {wanted}")
    elif probe.is_notification:
        if answer is not None and (status is None or status < 400):
            yield violation("stray-answer", f"answered it: {quote(answer)}")
    elif "id" in probe.message:
        if answer is None or not is_same_id(answer.get("id"), sent["id"]):
            has_id = "" if answer is None else f" with the id {quote([answer.get('id')])[1:-1]}"
            yield violation("wrong-id", f"gave {got}{has_id}. Its answer must have {quote([sent['id']])[1:-1]}")
    elif probe.codes and code not in probe.codes:
        if probe.statuses:
            yield violation(probe.rule, f"gave {got}. It must give error {probe.codes[0]}")
        elif answer is not None and "error" in answer:
            yield violation("error-code", f"gave {got}. It should give error {probe.codes[0]}")
        elif answer is not None and not members(answer, "result").get("isError"):
            yield violation("accepts-invalid", f"gave {got}")


def judge_session_id(session: str) -> Iterator[Violation]:
    if not all("!" <= character <= "~" for character in session):
        yield broke("session", "session id", "A session's id must have only visible ASCII characters")


def is_same_id(given: Any, sent: Any) -> bool:
    return given == sent and not isinstance(given, bool)


def _wanted_status(probe: Probe) -> str:
    return " or ".join(str(each) for each in probe.statuses[:2] if each != 200 or probe.is_legal)


def _media_types(probe: Probe) -> tuple[str, ...]:
    return ("text/event-stream",) if probe.verb == "GET" else ("application/json", "text/event-stream")


def _told(answer: Json | None) -> str:
    error = members(answer, "error")
    words = excerpt(" ".join(str(error.get("message")).split()), 100)
    return f"error {quote(error.get('code'))} ({words})" if error else "a result"
