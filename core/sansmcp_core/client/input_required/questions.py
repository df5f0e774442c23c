"""What a server asks of the application, and the checks on the answer. Both eras come through here."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

from sansmcp_core import models
from sansmcp_core.client.connection import Connection
from sansmcp_core.client.negotiation import identity
from sansmcp_core.client.runner import Runner
from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.machine.events import Question
from sansmcp_core.machine.port import FullPort
from sansmcp_core.models import codec
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import (
    LimitError,
    MCPError,
    ProtocolError,
    UnsupportedError,
    UsageError,
    excerpt,
    foreign_code,
)
from sansmcp_core.protocol.jsonrpc import Json, plain, quote
from sansmcp_core.protocol.methods import INPUT_REQUESTS, Method
from sansmcp_core.protocol.revisions import LATEST_LEGACY

# method: the kind of question, which is also the capability; and what the user sets to answer it
KINDS = {
    "elicitation/create": ("elicitation", "elicitation_callback"),
    "sampling/createMessage": ("sampling", "sampling_callback"),
    "roots/list": ("roots", "list_roots_callback"),
}


class Asked:
    """One question, read and found fit to put to the application. Raises `MCPError` if it is not."""

    def __init__(self, connection: Connection, table: Mapping[str, Method], name: Any, params: Any) -> None:
        self._connection = connection
        method = table.get(name) if isinstance(name, str) else None
        if method is None or name not in KINDS or connection.revision not in method.span:
            raise UnsupportedError(f"Method not found: a {connection.revision} client does not answer {quote(name)}")
        self._method = method
        self.kind, setting = KINDS[name]
        declared_in = connection.revision if connection.modern else LATEST_LEGACY  # as `initialize` offered
        declared = identity.capabilities(connection.config, (), declared_in).get(self.kind)
        if declared is None:
            raise UnsupportedError(f"Method not found: the server asked for {name}, and no {setting} was given")
        _make_room(connection.port, 1)
        self.raw: Json = {} if params is None else params
        try:
            if connection.config.strict and params is not None:
                for departure in codec.departures(params, method.params_type, connection.revision):
                    raise codec.ShapeError(f"{departure} (refused by `strict`)")
            self.params = codec.structure(self.raw, method.params_type)
            flaw = _CHECK_QUESTION[self.kind](self.raw, declared)
        except codec.ShapeError as error:
            flaw = str(error)
        if flaw:
            raise ProtocolError(f"The server's {name} is invalid: {flaw}")
        self._form: Schema | None = None
        if self.kind == "elicitation" and self.raw.get("mode") != "url":
            config = connection.config
            self._form = Schema(self.raw["requestedSchema"], config.limits, "The form's schema", strict=config.strict)

    def encode(self, reply: Any) -> Json:
        """The application's reply for the wire. Raises `Declined`, or an error if the reply does not fit."""
        depth = self._connection.port.limits.max_depth - 3  # the answer will lie three levels deep in a message
        if isinstance(reply, models.ErrorData):
            refusal = plain(reply.to_wire(), depth)
            raise Declined(refusal["code"], refusal["message"], refusal.get("data"))
        with foreign_code():
            wire = plain(encode_answer(reply, self._connection.revision, self._method.result_type), depth)
        if flaw := self._complete_form(wire) if self.kind == "elicitation" else _check_sample(self.raw, wire):
            raise UsageError(f"The answer to {self._method.name} is invalid: {flaw}")
        return wire  # type: ignore[no-any-return]

    def _complete_form(self, wire: Json) -> str | None:
        """Fill in the form's defaults, and return what is wrong with the answer, if anything is."""
        given = wire.pop("content", {})
        if wire["action"] != "accept" or self._form is None:
            return None
        fields = (self.raw["requestedSchema"].get("properties") or {}).items()
        defaults = {name: each["default"] for name, each in fields if self._has_default(each)}
        wire["content"] = defaults | given
        try:
            if (flaw := self._form.flaw(wire["content"])) and not self._form.flaw(given):
                wire["content"], flaw = given, None  # a default that breaks its own schema is not the user's fault
        except (LimitError, ProtocolError) as error:  # nor is a form that cannot be checked
            if self._connection.config.strict:
                raise
            self._connection.port.warn("schema", f"{error.message}. The answer goes unchecked")
            return None
        return flaw

    def _has_default(self, field: Any) -> bool:
        """One that an answer can carry in this revision."""
        try:
            answer = {"action": "accept", "content": {"": field["default"]}}
            plain(codec.unstructure(answer, self._connection.revision, as_type=models.ElicitResult), 3)
        except (LookupError, TypeError, UsageError, UnsupportedError):
            return False
        return True


def encode_answer(reply: Any, revision: str, shape: Any) -> Json:
    """What can be done and checked without the question, which a caller who resumes a round does not bring."""
    wire = codec.unstructure(_without_empty_fields(reply), revision, as_type=shape)
    if wire.get("action", "accept") != "accept":
        wire.pop("content", None)  # what the user typed and then withheld stays here
    if flaw := _check_roots(wire):
        raise UsageError(f"The answer to roots/list is invalid: {flaw}")
    return wire


def _without_empty_fields(reply: Any) -> Any:
    """A form has no null: a field left empty is a field left out."""
    given = reply.model_dump(exclude_unset=True) if isinstance(reply, models.ElicitResult) else reply
    if isinstance(given, Mapping) and "action" in given and isinstance(content := given.get("content"), Mapping):
        return {**given, "content": {name: value for name, value in content.items() if value is not None}}
    return reply


def _make_room(port: FullPort, count: int) -> None:
    if len(port.questions) + count > (limit := port.limits.max_open_questions):
        raise LimitError(f"The server has more than {limit} questions open (Limits.max_open_questions)")


class Declined(MCPError):
    """The application answered with `ErrorData`."""


def _check_elicitation(params: Json, declared: Json) -> str | None:
    mode = params.get("mode") or "form"
    return None if mode in (declared or {"form": {}}) else f"this client did not declare the mode {quote(mode)!r}"


def _blocks(message: Json, kind: str | None = None) -> list[Json]:
    content = message.get("content")
    blocks = content if isinstance(content, list) else [content]
    return [block for block in blocks if isinstance(block, dict) and kind in (None, block.get("type"))]


def _check_sampling(params: Json, declared: Json) -> str | None:
    if "tools" not in declared and (params.get("tools") or params.get("toolChoice")):
        return "it has tools, and this client did not declare sampling.tools"
    unanswered: set[str] = set()
    for message in params.get("messages") or ():  # spec: Sampling, message content constraints
        results = _blocks(message, "tool_result")
        if {block["toolUseId"] for block in results} != unanswered:
            return "each tool_use needs its tool_result in the next message"
        if results and (message["role"] != "user" or len(results) < len(_blocks(message))):
            return "tool results belong in a user message that holds nothing else"
        unanswered = {block["id"] for block in _blocks(message, "tool_use")}
    return "its last tool_use has no tool_result" if unanswered else None


_CHECK_QUESTION = {"elicitation": _check_elicitation, "sampling": _check_sampling, "roots": lambda *_: None}


def _check_sample(params: Json, wire: Json) -> str | None:
    mode, uses_tools = (params.get("toolChoice") or {}).get("mode"), bool(_blocks(wire, "tool_use"))
    if (mode, uses_tools) in (("none", True), ("required", False)):
        return f"it does not obey the tool choice {mode!r}"
    return None


def _check_roots(wire: Json) -> str | None:
    for root in wire.get("roots", ()):
        if not root["uri"].startswith("file://") or ".." in unquote(root["uri"]).replace("\\", "/").split("/"):
            return f"the root {excerpt(root['uri'])!r} must be a file:// URI with no '..' in it"
    return None


def ask_all(run: Runner[Any], requests: Mapping[str, Any]) -> Steps[Json]:
    """Put a round's questions all at once, and return the answers under the same keys."""
    _make_room(run.port, len(requests))
    if not all(isinstance(each, dict) for each in requests.values()):
        raise ProtocolError(f"The server's input requests are malformed: {quote(requests)}")
    asked = {
        key: Asked(run.connection, INPUT_REQUESTS, each.get("method"), each.get("params"))
        for key, each in requests.items()
    }
    questions = {key: Question(each.kind, each.params, run.call, key) for key, each in asked.items()}

    def on_reply(key: str, reply: Any) -> None:
        if isinstance(reply, BaseException):  # not raised inside the generator, which would mangle some kinds
            run.abort(reply, None)
        else:
            run.resume((key, reply))

    for key, question in questions.items():
        run.ask(question, partial(on_reply, key))
    answers: Json = {}
    try:
        while len(answers) < len(asked):
            key, reply = yield
            answers[key] = asked[key].encode(reply)
    finally:
        for question in questions.values():
            run.withdraw(question)
    return {key: answers[key] for key in asked}
