"""Reads each provider's messages and writes its replies, apart from the code that converts for it."""

import json
import re

from sansmcp.providers import AnthropicMessages, GeminiMessages, OpenAIChatMessages, OpenAIResponsesMessages

KINDS = [AnthropicMessages, OpenAIResponsesMessages, OpenAIChatMessages, GeminiMessages]
# complete, complete with calls, out of tokens, filtered
ENDINGS = {
    AnthropicMessages: ("end_turn", "tool_use", "max_tokens", "refusal"),
    OpenAIResponsesMessages: ("completed", "completed", "max_output_tokens", "content_filter"),
    OpenAIChatMessages: ("stop", "tool_calls", "length", "content_filter"),
    GeminiMessages: ("STOP", "STOP", "MAX_TOKENS", "SAFETY"),
}


def messages_of(request):
    return next(request[key] for key in ("messages", "input", "contents") if key in request)


def transcript(messages):
    """(role, "text", words), (role, "media"), (role, "call", id, name, arguments) and (role, "result", id)."""
    found = []
    for message in messages:
        role = {"model": "assistant", "tool": "user"}.get(message.get("role"), message.get("role"))
        if "call_id" in message or "tool_call_id" in message:
            role, parts = "assistant" if "name" in message else "user", [message]
        else:
            content = message.get("content") or message.get("parts") or []
            parts = [*([{"text": content}] if isinstance(content, str) else content), *message.get("tool_calls", ())]
            assert parts, "a message is empty"
        found += [(role, *entry) for part in parts for entry in _entries(part)]
    return found


def _entries(part):
    part = part | part.get("function", {}) | part.get("function_call", {}) | part.get("function_response", {})
    id = next((part[key] for key in ("id", "call_id", "tool_call_id", "tool_use_id") if key in part), None)
    if id is None:
        yield ("text", part["text"]) if "text" in part else ("media",)
    elif "arguments" in part or "input" in part or "args" in part:
        arguments = json.loads(part["arguments"]) if "arguments" in part else part.get("input", part.get("args"))
        yield "call", id, part["name"], arguments
    else:
        yield "result", id
        inner = part.get("content") or part.get("output") or part.get("parts")
        yield from (("media",) for each in inner if "text" not in each) if isinstance(inner, list) else ()


def check_conversation(messages):
    """What makes some provider refuse a request."""
    json.dumps(messages, ensure_ascii=False).encode()
    waiting, used = [], set()
    entries = transcript(messages)
    for role, kind, *details in entries:
        if kind == "call":
            id, name, _ = details
            assert role == "assistant" and id not in used and re.fullmatch("[a-zA-Z0-9_-]{1,40}", id)
            assert re.fullmatch("[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name)
            waiting.append(id)
            used.add(id)
        elif kind == "result":
            assert role == "user" and details == [waiting.pop(0)]
        elif kind == "media":
            assert role == "user"
        else:
            assert details[0].strip() and not waiting
    assert not waiting
    assert sum(kind == "media" for _, kind, *_ in entries) <= 8


def reply(kind, ending, words="", calls=()):
    """Each call is (id, name, arguments)."""
    if kind is AnthropicMessages:
        blocks = [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": words}]
        blocks += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls]
        return {"type": "message", "role": "assistant", "model": "m", "content": blocks, "stop_reason": ending}
    if kind is GeminiMessages:
        parts = [{"text": "Hm", "thought": True}, {"text": words}]
        parts += [{"functionCall": {"id": id, "name": name, "args": given}} for id, name, given in calls]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": ending}
        return {"modelVersion": "m", "candidates": [candidate]}
    written = [(id, {"name": n, "arguments": a if isinstance(a, str) else json.dumps(a)}) for id, n, a in calls]
    if kind is OpenAIChatMessages:
        uses = [{"type": "function", "id": id, "function": function} for id, function in written]
        message = {"role": "assistant", "content": words, "tool_calls": uses}
        return {"model": "m", "choices": [{"message": message, "finish_reason": ending}]}
    items = [{"type": "reasoning", "id": "r", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]}]
    items += [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": words}]}]
    items += [{"type": "function_call", "call_id": id, **function} for id, function in written]
    if ending in ("max_output_tokens", "content_filter"):
        return {"model": "m", "output": items, "status": "incomplete", "incomplete_details": {"reason": ending}}
    return {"model": "m", "output": items, "status": ending}
