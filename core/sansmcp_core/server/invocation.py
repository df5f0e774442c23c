"""One run of a handler: the questions that it may ask, and how its outcome becomes a result.

A handler never waits for input. It stops at the first question that has no answer yet, and is invoked again once there
is one. That is how 2026-07-28 works, and doing the same in the handshake era lets one handler serve both.
"""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from attrs import define, field

from sansmcp_core import models
from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.models import codec
from sansmcp_core.models.base import Model
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    LocalError,
    MCPError,
    UnsupportedError,
    UsageError,
)
from sansmcp_core.protocol.jsonrpc import Json, plain
from sansmcp_core.protocol.methods import INPUT_REQUESTS, SERVER_REQUESTS, Method
from sansmcp_core.protocol.numbers import write_exactly
from sansmcp_core.protocol.revisions import MODERN

from .offer import Offered


class InputNeeded(BaseException):
    """Stops a handler, past its `except Exception`. Give it to `Responder.reply` like any other outcome."""

    def __init__(self, questions: dict[str, Json]) -> None:
        self.questions = questions


@define
class Returned:
    """A handler's value, as models or JSON. `boxed` puts it under "result" in a tool's structured content."""

    value: Any
    boxed: bool = True


@define(eq=False)
class OpenRequest:
    """A client's request, for as long as it is open."""

    id: str | int
    method: Method
    params: Any = field(repr=False)
    raw: Json = field(repr=False)  # the params as they came
    revision: str
    capabilities: Json
    meta: Json = field(repr=False)
    answers: Json = field(factory=dict, repr=False)  # by the question's key: a wire result, or the client's error
    invoke: Invoke | None = None  # the latest
    asking: dict[int, str] = field(factory=dict)  # handshake era: the key of each question, by our request's id


@define(eq=False)
class Invoke:
    """Run `entry.handler` with `arguments`, then pass the outcome to `reply`, unless `Abandoned` comes first.

    It touches no machine, so the handler may use it from any thread.
    """

    entry: Offered
    arguments: Json = field(repr=False)
    exchange: OpenRequest
    _asked: int = 0

    @property
    def replaying(self) -> bool:
        """The handler has been this far before, so the client has had its progress and logs."""
        return str(self._asked + 1) in self.exchange.answers

    def ask(self, requests: Sequence[models.InputRequest]) -> list[Any]:
        """The answers to one round of questions. Raises `InputNeeded` until the client has given them all."""
        answers = self.exchange.answers
        questions = {str(self._asked + number): self._encode(each) for number, each in enumerate(requests, 1)}
        self._asked += len(requests)
        if missing := {key: question for key, question in questions.items() if key not in answers}:
            raise InputNeeded(missing)
        return [_read_answer(question, answers[key]) for key, question in questions.items()]

    def _encode(self, request: models.InputRequest) -> Json:
        revision = self.exchange.revision
        method = (INPUT_REQUESTS if revision in MODERN else SERVER_REQUESTS)[request.method]
        if revision not in method.span:
            raise UnsupportedError(f"Revision {revision} has no {method.name}")
        question: Json = plain(codec.unstructure(request, revision), Limits().max_depth)
        params, kind = question.get("params", {}), str(method.capability)
        declared = self.exchange.capabilities.get(kind)
        part = "tools" if "tools" in params or "toolChoice" in params else None
        if kind == "elicitation":
            part = params.get("mode", "form")
            declared = {"form": {}} if declared == {} else declared  # an empty capability means forms alone
        if declared is None or (part and part not in declared):
            text = f"The client did not declare the capability {kind}{f'.{part}' if part else ''}"
            if revision not in MODERN:
                raise MCPError(INTERNAL_ERROR, text)
            needed: Json = {kind: {part: {}} if part else {}}
            raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, text, {"requiredCapabilities": needed})
        return question


@define
class Abandoned:
    """Nobody waits for this handler any more: stop it if you can."""

    invoke: Invoke


def _read_answer(question: Json, raw: Any) -> Any:
    if isinstance(raw, MCPError):
        raise raw
    name = question["method"]
    try:
        answer = codec.structure(raw, INPUT_REQUESTS[name].result_type)
        form = question.get("params", {}).get("requestedSchema")
        if form is not None and answer.action == "accept":
            if flaw := Schema(form, Limits(), "The form").flaw(answer.content or {}):
                raise codec.ShapeError(flaw)
    except codec.ShapeError as flaw:
        raise MCPError(INVALID_PARAMS, f"The answer to {name} is invalid: {flaw}") from None
    return answer


def tool_error(text: str) -> Json:
    """A failure that the model should see, so that it can try something else."""
    return {"content": [{"type": "text", "text": text}], "isError": True}


def failure(invoke: Invoke, error: BaseException) -> Json | MCPError:
    """A handler raises `MCPError` to send that very error. A `LocalError` is some client's failure inside it."""
    if isinstance(error, MCPError) and not isinstance(error, LocalError):
        return error
    name, words = invoke.entry.item.name, str(error) or type(error).__name__
    if invoke.exchange.method.name == "tools/call":
        return tool_error(f"Error executing tool {name}: {words}")
    return MCPError(INTERNAL_ERROR, f"Error in {name}: {words}")


def result(invoke: Invoke, returned: Returned, ttl_ms: int) -> Any:
    """A model or a dict of the method's result type. Raises `UsageError` if the value cannot be one."""
    method, value, item = invoke.exchange.method, returned.value, invoke.entry.item
    if isinstance(value, method.result_type):
        return value
    if method.name == "tools/call":
        return _tool_result(invoke.entry, returned)
    if method.name == "prompts/get":
        messages = [
            each if isinstance(each, models.PromptMessage | dict) else {"role": "user", "content": _block(each)}
            for each in _several(value)
        ]
        return {"description": item.description, "messages": messages}
    if isinstance(value, bytes):
        body = {"blob": b64encode(value).decode(), "mimeType": item.mime_type or "application/octet-stream"}
    else:
        usual = "text/plain" if isinstance(value, str) else "application/json"
        body = {"text": _text(value), "mimeType": item.mime_type or usual}
    return {"contents": [{"uri": invoke.exchange.params.uri, **body}], "ttlMs": ttl_ms}


def _tool_result(entry: Offered, returned: Returned) -> Any:
    value, parts = returned.value, _several(returned.value)
    content = [_block(each) for each in parts]
    has_schema = entry.item.output_schema is not None
    if not has_schema and (value is None or any(isinstance(each, Model) for each in parts)):
        return models.CallToolResult(content=content)
    structured = {"result": value} if returned.boxed else value
    if has_schema and (flaw := entry.output_schema.flaw(structured)):
        raise UsageError(f"its value does not fit its output schema, {flaw}")
    return models.CallToolResult(content=content, structured_content=structured)


def _several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _block(value: Any) -> Any:
    return value if isinstance(value, Model) else models.TextContent(text=_text(value))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else write_exactly(value, indent=2, ensure_ascii=False, allow_nan=False)
