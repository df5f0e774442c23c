"""Whether a result or an error is a fit answer to its request."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import define, evolve

from sansmcp_core.client.negotiation.findings import wants_handshake
from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, MCPError, excerpt
from sansmcp_core.protocol.jsonrpc import Json, server_error
from sansmcp_core.protocol.retry import what_is_missing
from sansmcp_core.protocol.revisions import MODERN, SINCE_2025_06

from .failures import BAD_OUTPUT, failure_in, judge_failure
from .listings import LISTED_BY, NAMED_BY, Standing
from .rules import Violation, broke
from .shapes import judge_base64

INTERNAL = (INTERNAL_ERROR, 0)  # the official Python SDK gives 0 for an exception that nothing caught
RESOURCE_NOT_FOUND = -32002  # before 2026-07-28


@define
class Sent:
    """A request of the client's, and what was known when it was sent."""

    method: str
    params: Json
    name: Any  # of the tool, prompt or resource
    subject: str
    revision: str | None  # None during the handshake
    standing: Standing
    why_invalid: str
    output_schema: Schema | None
    is_cancelled: bool = False


def judge_content(sent: Sent, result: Json) -> Iterator[Violation]:
    """The final result, which may have come by way of a task."""
    if sent.method in LISTED_BY:
        yield from judge_base64(result, sent.subject)
    failure = failure_in(result) if sent.method == "tools/call" else None
    if failure is not None and sent.standing == "valid" and not sent.is_cancelled:
        for each in judge_failure(failure, sent.params, sent.subject):
            # A result that is not marked as a failure may only be quoting one, from a log or a file.
            yield each if result.get("isError") else evolve(each, is_warning=True)
    if result.get("isError"):  # a tool's own failure is an answer like any other, and need fit no schema
        return
    if sent.standing in ("invalid", "unlisted"):
        yield broke("accepts-invalid", sent.subject, f"An invalid request succeeded: {sent.why_invalid}")
    if sent.output_schema is not None and sent.revision in SINCE_2025_06:
        flaw: str | None = None
        if "structuredContent" not in result:
            flaw = "it has no structured content"
        else:
            with suppress(MCPError):  # it costs too much to tell
                flaw = sent.output_schema.flaw(result["structuredContent"])
        if flaw is not None:
            yield broke("output-schema", sent.subject, f"The result does not fit the tool's output schema: {flaw}")


def judge_error(sent: Sent, raw: Any, is_declared: bool) -> Iterator[Violation]:
    """`is_declared` says that the server declared the capability which the method belongs to."""
    error, method = server_error(raw), sent.method
    told = f"error {error.code}: {excerpt(error.message)}"
    # A cancelled request should get no answer, but one may cross the notice, and `mcp` 1.x always sends error 0.
    if sent.is_cancelled or what_is_missing(error)[0] in ("visit", "capability"):
        return
    if sent.revision in MODERN and wants_handshake(error):
        yield broke("wants-handshake", "", f"The server offers {sent.revision}, and wants a handshake: {told}")
    elif method == "ping":
        yield broke("ping", method, f"A ping got {told}")
    elif sent.standing in ("invalid", "unlisted"):
        if error.code != INVALID_PARAMS and is_declared:
            text = f"An invalid request ({sent.why_invalid}) should get error {INVALID_PARAMS}, and got {told}"
            yield broke("error-code", sent.subject, text)
    elif sent.standing == "valid" and method in NAMED_BY:
        has_no_templates = method == "resources/templates/list" and error.code == METHOD_NOT_FOUND
        if is_declared and not has_no_templates:
            what = "A cursor that the server gave" if "cursor" in sent.params else "A list that the server declares"
            yield broke("unfetchable", sent.subject, f"{what} got {told}")
    elif sent.standing == "valid":
        if method == "resources/read" or error.code == METHOD_NOT_FOUND or _denies_name(error.message, sent.name):
            yield broke("unfetchable", sent.subject, f"{excerpt(sent.name)} is listed, and got {told}")
        elif error.code in INTERNAL:
            yield broke("internal-error", sent.subject, f"A valid request got {told}")
        elif method == "tools/call" and BAD_OUTPUT.search(error.message):
            yield from judge_failure(error.message, sent.params, sent.subject)
    elif method == "resources/read" and error.code in INTERNAL:
        # Either it failed, or it is missing and has the wrong code. Only the modern era demands the right one.
        is_modern = sent.revision in MODERN
        text = f"{excerpt(str(sent.name))} got {told}. The code for a missing resource is "
        yield broke(
            "internal-error" if is_modern else "error-code",
            sent.subject,
            text + str(INVALID_PARAMS if is_modern else RESOURCE_NOT_FOUND),
        )
    elif method in ("completion/complete", "logging/setLevel", "resources/subscribe") and is_declared:
        if error.code == METHOD_NOT_FOUND:
            yield broke("unfetchable", sent.subject, f"The server declares the capability for it, and gave {told}")
        elif error.code in INTERNAL:
            yield broke("internal-error", sent.subject, f"A valid request got {told}")


def _denies_name(message: str, name: str) -> bool:
    """An unknown name has the same code as a bad argument, so only the SDKs' usual words tell the two apart."""
    named = rf"\W+{re.escape(name)}"
    return bool(re.search(rf"(?i)\bunknown (tool|prompt){named}\W*$|\b(tool|prompt){named}\W+not found\W*$", message))
