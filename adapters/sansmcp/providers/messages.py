"""How each provider spells a message, a request and a reply."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from sansmcp_core import write_exactly

from .content import Media
from .conversation import ModelReply, Pieces, ProviderMessages, Use
from .formats import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools
from .parts import (
    ANTHROPIC_MEDIA,
    GEMINI_MEDIA,
    OPENAI_MEDIA,
    anthropic_part,
    chat_part,
    gemini_part,
    member,
    responses_part,
)
from .schemas import Json

# A provider's ending: the protocol's. Any other is passed on as it is, and does not count as complete.
ANTHROPIC_ENDINGS = {
    "end_turn": "endTurn",
    "tool_use": "toolUse",
    "stop_sequence": "stopSequence",
    "max_tokens": "maxTokens",
    "model_context_window_exceeded": "maxTokens",
}
CHAT_ENDINGS = {"stop": "endTurn", "tool_calls": "toolUse", "function_call": "toolUse", "length": "maxTokens"}
RESPONSES_ENDINGS = {"completed": "endTurn", "max_output_tokens": "maxTokens"}
GEMINI_ENDINGS = {"STOP": "endTurn", "MAX_TOKENS": "maxTokens", "FINISH_REASON_UNSPECIFIED": None}

FEWEST_OUTPUT_TOKENS = 16  # the Responses API refuses a lower limit
# Gemini 3 wants each call back with its signature, so that travels in the `_meta` of the call, which servers keep.
SIGNATURE = "sansmcp/thoughtSignature"
NO_SIGNATURE = b"skip_thought_signature_validator"  # what Gemini takes for a call that it did not make


class AnthropicMessages(ProviderMessages):
    """Prompts, resources and sampling for Anthropic's Messages API."""

    _TOOLS = AnthropicTools
    _MEDIA = ANTHROPIC_MEDIA

    def _user(self, pieces: Pieces) -> Json:
        return {"role": "user", "content": [*map(anthropic_part, pieces)]}

    def _assistant(self, text: str, uses: list[Use]) -> list[Json]:
        blocks = [anthropic_part(text)] if text else []
        blocks += [{"type": "tool_use", "id": use.id, "name": use.name, "input": use.arguments} for use in uses]
        return [{"role": "assistant", "content": blocks}]

    def _request(self, messages: list[Json], system: str | None, max_tokens: int) -> Json:
        return {"messages": messages, "max_tokens": max_tokens} | ({"system": system} if system else {})

    def _add_tools(self, request: Json, definitions: list[Json], mode: str) -> None:
        request.update(tools=definitions, tool_choice={"type": "any" if mode == "required" else mode})

    def _reply(self, reply: Any) -> ModelReply:
        blocks = self._listed(member(reply, "content"), "a whole message, with its `stop_reason`")
        texts = [member(each, "text") for each in _of_type(blocks, "text")]
        uses = [_use(member(each, "id"), each, "input") for each in _of_type(blocks, "tool_use")]
        ending = member(reply, "stop_reason")
        return ModelReply(texts, uses, ANTHROPIC_ENDINGS.get(ending, ending), member(reply, "model"))


class OpenAIResponsesMessages(ProviderMessages):
    """Prompts, resources and sampling for OpenAI's Responses API."""

    _TOOLS = OpenAIResponsesTools
    _MEDIA = OPENAI_MEDIA

    def _user(self, pieces: Pieces) -> Json:
        parts = map(responses_part, pieces)  # in a message, unlike a tool's output, an image must have a `detail`
        return {"role": "user", "content": [p | {"detail": "auto"} if "image_url" in p else p for p in parts]}

    def _assistant(self, text: str, uses: list[Use]) -> list[Json]:
        said = [{"role": "assistant", "content": text}] if text else []
        return said + [{"type": "function_call", "call_id": use.id, **_function(use)} for use in uses]

    def _request(self, messages: list[Json], system: str | None, max_tokens: int) -> Json:
        request = {"input": messages, "max_output_tokens": max(max_tokens, FEWEST_OUTPUT_TOKENS)}
        return request | ({"instructions": system} if system else {})

    def _add_tools(self, request: Json, definitions: list[Json], mode: str) -> None:
        request.update(tools=definitions, tool_choice=mode)

    def _reply(self, reply: Any) -> ModelReply:
        items = self._listed(member(reply, "output"), "a whole response, with its `status`")
        messages, calls = _of_type(items, "message"), _of_type(items, "function_call")
        parts = [part for message in messages for part in member(message, "content") or []]
        texts = [member(part, "text") or member(part, "refusal") for part in parts]
        ending = member(reply, "status")
        if ending == "incomplete":
            ending = member(member(reply, "incomplete_details"), "reason") or ending
        elif ending != "completed":  # it failed, was cancelled or is still running
            ending = None
        elif any(member(each, "status") not in (None, "completed") for each in messages + calls):
            ending = "incomplete"
        elif _of_type(parts, "refusal"):
            ending = "refusal"
        uses = [_use(member(each, "call_id"), each, "arguments") for each in calls]
        return ModelReply(texts, uses, RESPONSES_ENDINGS.get(ending, ending), member(reply, "model"))


class OpenAIChatMessages(ProviderMessages):
    """Prompts, resources and sampling for OpenAI's Chat Completions, and the many services that copy it."""

    _TOOLS = OpenAIChatTools
    _MEDIA = OPENAI_MEDIA

    def _user(self, pieces: Pieces) -> Json:
        if all(isinstance(each, str) for each in pieces):  # not every such service takes a list
            return {"role": "user", "content": "\n".join(map(str, pieces))}
        return {"role": "user", "content": [*map(chat_part, pieces)]}

    def _assistant(self, text: str, uses: list[Use]) -> list[Json]:
        calls = [{"type": "function", "id": use.id, "function": _function(use)} for use in uses]
        return [{"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})]

    def _request(self, messages: list[Json], system: str | None, max_tokens: int) -> Json:
        first = [{"role": "system", "content": system}] if system else []
        return {"messages": first + messages, "max_completion_tokens": max_tokens}

    def _add_tools(self, request: Json, definitions: list[Json], mode: str) -> None:
        request.update(tools=definitions, tool_choice=mode)

    def _reply(self, reply: Any) -> ModelReply:
        choice = next(iter(self._listed(member(reply, "choices"), "a whole completion, with its `choices`")), None)
        message = member(choice, "message")
        ending = member(choice, "finish_reason") if message else None  # the last chunk of a stream has no message
        said, refusal = member(message, "content"), member(message, "refusal")
        texts = [member(part, "text") for part in _of_type(said, "text")] if isinstance(said, list) else [said]
        calls = [each for each in member(message, "tool_calls") or [] if member(each, "function")]
        uses = [_use(member(each, "id"), member(each, "function"), "arguments") for each in calls]
        ending = "refusal" if refusal and ending == "stop" else CHAT_ENDINGS.get(ending or "", ending or None)
        return ModelReply([*texts, refusal], uses, ending, member(reply, "model"))


class GeminiMessages(ProviderMessages):
    """Prompts, resources and sampling for Gemini. A request is `contents` and `config`, as its SDK takes them."""

    _TOOLS = GeminiTools
    _MEDIA = GEMINI_MEDIA

    def _user(self, pieces: Pieces) -> Json:
        return {"role": "user", "parts": [*map(gemini_part, pieces)]}

    def _assistant(self, text: str, uses: list[Use]) -> list[Json]:
        parts = [gemini_part(text)] if text else []
        for use in uses:
            parts.append({"function_call": {"id": use.id, "name": use.name, "args": use.arguments}})
            # Of parallel calls, only the first needs one.
            if signature := _bytes(member(use.meta, SIGNATURE)) or (use is uses[0] and NO_SIGNATURE):
                parts[-1]["thought_signature"] = b64encode(signature).decode()
        return [{"role": "model", "parts": parts}]

    def _request(self, messages: list[Json], system: str | None, max_tokens: int) -> Json:
        config = {"max_output_tokens": max_tokens} | ({"system_instruction": system} if system else {})
        return {"contents": messages, "config": config}

    def _add_tools(self, request: Json, definitions: list[Json], mode: str) -> None:
        choice = {"mode": "ANY" if mode == "required" else mode.upper()}
        request["config"].update(tools=definitions, tool_config={"function_calling_config": choice})

    def _reply(self, reply: Any) -> ModelReply:
        model = _either(reply, "model_version")
        if blocked := _either(_either(reply, "prompt_feedback"), "block_reason"):
            return ModelReply([], [], getattr(blocked, "value", blocked), model)
        candidates = self._listed(member(reply, "candidates"), "a whole response, with its `candidates`")
        candidate = next(iter(candidates), None)
        ending = _either(candidate, "finish_reason")
        ending = getattr(ending, "value", ending)
        pieces: Pieces = []
        uses: list[Use] = []
        for part in member(member(candidate, "content"), "parts") or []:
            if call := _either(part, "function_call"):
                if _either(call, "will_continue") or _either(call, "partial_args"):
                    ending = None  # it is a piece of a stream
                signature = _bytes(_either(part, "thought_signature"))
                meta = {SIGNATURE: b64encode(signature).decode()} if signature else None
                uses.append(_use(member(call, "id"), call, "args", meta))
            elif not member(part, "thought"):
                blob = _either(part, "inline_data")
                data = _bytes(member(blob, "data"))
                pieces.append(Media(_either(blob, "mime_type") or "", data) if data else member(part, "text"))
        return ModelReply(pieces, uses, GEMINI_ENDINGS.get(ending, ending), model)


def _of_type(items: list[Any], kind: str) -> list[Any]:
    return [each for each in items if member(each, "type") == kind]


def _use(id: Any, call: Any, arguments: str, meta: Json | None = None) -> Use:
    return Use(id, str(member(call, "name") or ""), member(call, arguments), meta)


def _function(use: Use) -> Json:
    return {"name": use.name, "arguments": write_exactly(use.arguments, ensure_ascii=False)}


def _either(holder: Any, name: str) -> Any:
    """Gemini's SDK has names in snake case, and its JSON in camel case."""
    first, *others = name.split("_")
    return member(holder, name) or member(holder, first + "".join(map(str.title, others)))


def _bytes(value: Any) -> bytes | None:
    """Gemini's SDK has bytes, and its JSON has base64 in either alphabet."""
    if isinstance(value, str):
        with suppress(ValueError):
            return b64decode(value, altchars=b"-_", validate=True)
    return value if isinstance(value, bytes) else None
