"""A server's question as a caller's revision has it, and the answer as the server's has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core import models
from sansmcp_core.machine.events import Question
from sansmcp_core.protocol.errors import METHOD_NOT_FOUND, MCPError, ToolRefusedError, excerpt
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import SERVER_REQUESTS
from sansmcp_core.protocol.numbers import write_exactly
from sansmcp_core.protocol.revisions import ONLY_2025_11, RELATED_TASK_KEY, SINCE_2025_11

from .translation import block_for, fitted, without, without_meta

# The method for each kind of question. A tool call that needs approval is put to the user as a form.
METHODS = {
    "elicitation": "elicitation/create",
    "sampling": "sampling/createMessage",
    "roots": "roots/list",
    "approval": "elicitation/create",
}


def request_for(question: Question, capabilities: Json, revision: str, new_token: Callable[[], str]) -> Json:
    """The method and params that put the question to a client. Raises `MCPError` if that client cannot answer it."""
    method = SERVER_REQUESTS[METHODS[question.kind]]
    params = _approval_form(question.params) if question.kind == "approval" else question.params.to_wire()
    params = without(without_meta(params, RELATED_TASK_KEY), "task")
    if lacking := _lacking(str(method.capability), params, capabilities):
        raise MCPError(METHOD_NOT_FOUND, f"The client cannot answer {method.name}: it did not declare {lacking}")
    if params.get("mode") == "url" and revision in ONLY_2025_11:
        params.setdefault("elicitationId", new_token())
    if revision not in SINCE_2025_11 and question.kind == "elicitation":
        form = params["requestedSchema"]
        params["requestedSchema"] = form | {"properties": {key: _field(each) for key, each in _fields(form).items()}}
    if question.kind == "sampling":
        params["messages"] = [part for each in params["messages"] for part in _messages(each, revision)]
    params = fitted(params, revision, method.params_type)
    return {"method": method.name, "params": params} if params else {"method": method.name}


def answer_for(question: Question, answer: Any, asked_in: str, revision: str) -> Any:
    """What to give the session for the `answer` of a client that was `asked_in` a revision. The session checks it."""
    if question.kind == "approval" and isinstance(answer, MCPError):
        text = f"The tool {excerpt(question.params.tool.name)} needs approval, which could not be asked for. {answer}"
        return ToolRefusedError(text, "unapproved")
    if isinstance(answer, MCPError):
        return models.ErrorData(code=answer.code, message=answer.message, data=answer.data)
    if question.kind == "approval":
        return type(answer) is dict and answer.get("action") == "accept"
    if type(answer) is not dict:
        return answer
    answer = without(answer, "resultType")
    content = answer.get("content")
    if question.kind == "sampling":
        return answer | {"content": _one_block(content, revision)}
    if question.kind == "elicitation" and asked_in not in SINCE_2025_11 and type(content) is dict:
        for name, field in _fields(question.params.requested_schema).items():
            if _is_list(field) and type(content.get(name)) is str:
                content = content | {name: [word.strip() for word in content[name].split(",") if word.strip()]}
        return answer | {"content": content}
    return answer


def _lacking(kind: str, params: Json, capabilities: Json) -> str | None:
    if (declared := capabilities.get(kind)) is None:
        return kind
    if kind == "elicitation":
        mode = params.get("mode") or "form"
        return None if mode in (declared or {"form": {}}) else f"{kind}.{mode}"  # an empty capability means forms alone
    needs_tools = kind == "sampling" and (params.get("tools") or params.get("toolChoice"))
    return "sampling.tools" if needs_tools and "tools" not in declared else None


def _approval_form(approval: Any) -> Json:
    """A form that asks the user to approve a call. It shows the arguments whole, since any part could matter."""
    arguments = write_exactly(approval.arguments)
    message = f"Allow the tool {excerpt(approval.tool.name)} to run with the arguments {arguments}?"
    return {"message": message, "requestedSchema": {"type": "object", "properties": {}}}


# Before 2025-11-25 a form had no multiple choice, and gave its choices titles in another way.


def _fields(form: Json) -> Json:
    fields = form.get("properties")
    return fields if type(fields) is dict else {}


def _is_list(field: Any) -> bool:
    return type(field) is dict and field.get("type") == "array"


def _choices(field: Any) -> list[tuple[Any, Any]]:
    """Each value with its title."""
    if type(field) is not dict:
        return []
    if type(titled := field.get("oneOf") or field.get("anyOf")) is list:
        return [(each.get("const"), each.get("title", each.get("const"))) for each in titled if type(each) is dict]
    return [(value, value) for value in field["enum"]] if type(field.get("enum")) is list else []


def _field(field: Any) -> Any:
    if _is_list(field):
        choices = _choices(field.get("items"))
        listed = ", ".join(f"{value}" if value == title else f"{value} ({title})" for value, title in choices)
        words = f"{field.get('description', '')} Separate your choices with commas: {listed}".strip()
        text = without(field, "items", "minItems", "maxItems", "uniqueItems", "default")
        return text | {"type": "string", "description": words}
    if type(field) is dict and "oneOf" in field:
        choices = _choices(field)
        named = {"enum": [value for value, _ in choices], "enumNames": [title for _, title in choices]}
        return without(field, "oneOf") | named
    return field


# Before 2025-11-25 a sampling message held one block.


def _messages(message: Json, revision: str) -> list[Json]:
    if revision in SINCE_2025_11:
        return [message]
    blocks = message["content"] if type(message["content"]) is list else [message["content"]]
    return [message | {"content": block_for(block, revision)} for block in blocks]


def _one_block(content: Any, revision: str) -> Any:
    blocks = content if type(content) is list else [content]
    if revision in SINCE_2025_11 or not all(type(block) is dict for block in blocks):
        return content
    blocks = [block_for(block, revision) for block in blocks]
    if len(blocks) == 1:
        return blocks[0]
    left_out = f"was left out: protocol revision {revision} carries only one block]"
    texts = [str(each["text"]) if "text" in each else f"[A block of {each.get('type')} {left_out}" for each in blocks]
    return {"type": "text", "text": "\n".join(texts)}
