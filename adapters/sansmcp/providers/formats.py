"""How each provider spells a tool, a call and a result."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from attrs import evolve

from sansmcp import types
from sansmcp_core import UsageError

from .budget import Budget
from .content import Media, MediaLimits
from .dialects import for_gemini, for_strict_mode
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
from .request_limits import with_latest_media
from .schemas import Json
from .toolbox import Toolbox, ToolCall


class _CallOutcome(NamedTuple):
    call: ToolCall
    pieces: list[str | Media]
    is_error: bool

    @property
    def media(self) -> list[Media]:
        return [each for each in self.pieces if isinstance(each, Media)]

    def text(self, place: str) -> str:
        """All the text, with a note for each piece of media that says to which `place` it has gone."""
        return "\n".join(each if isinstance(each, str) else f"[{each.mime_type}: {place}]" for each in self.pieces)


class ProviderTools(Toolbox, ABC):
    """What the four providers' classes share.

    Lists are of `Any`, not of dicts, so that they pass for the types that each SDK declares.
    """

    _MEDIA: ClassVar[MediaLimits]
    _COMPLETE: ClassVar[tuple[str, ...]]  # the endings of a reply that the provider documents as complete

    def __init__(
        self,
        tools: Iterable[types.Tool],
        *,
        media: MediaLimits | None = None,
        budget: Budget | None = None,
        suffix: str = "",
    ) -> None:
        """`tools` is `group.tools`, or what a client's `iter_tools()` yields. `Toolbox` says how they are adapted.

        `media` is as for `model_content`, and by default what the provider takes. `{}` is for text only.
        """
        super().__init__(tools, budget=budget, suffix=suffix)
        self._media = self._MEDIA if media is None else media

    @property
    @abstractmethod
    def definitions(self) -> list[Any]:
        """The `tools` of a request."""

    @abstractmethod
    def calls(self, reply: Any) -> list[ToolCall]:
        """The calls in a response, which is the SDK's object or plain JSON. Each needs a result, `problem` or not."""

    def messages(self, calls: Iterable[ToolCall], results: Iterable[types.CallToolResult]) -> list[Any]:
        """What to add to the conversation after the model's turn, given all of its calls and a result for each."""
        calls, results = list(calls), list(results)
        if len(calls) != len(results):
            raise UsageError(f"Each call needs one result, but there are {len(results)} for {len(calls)}")
        pairs = zip(calls, results, strict=True)
        answers = [_CallOutcome(call, self.content(result, self._media), result.is_error) for call, result in pairs]
        return self._messages(answers) if answers else []

    @abstractmethod
    def _messages(self, answers: list[_CallOutcome]) -> list[Json]: ...

    def _listed(self, found: Any, expected: str) -> list[Any]:
        """A reply of the wrong kind must not pass for one that has no calls."""
        if not isinstance(found, list | tuple):
            raise UsageError(f"{type(self).__name__}.calls takes {expected}")
        return list(found)

    def _unless_cut_off(self, call: ToolCall, ending: Any) -> ToolCall:
        """What there is of the arguments, even if nothing, may well fit the schema and not be what the model meant.

        A call that is whole waits too, since its reply may have been refused, or have had more to go with it.
        """
        if ending in self._COMPLETE:
            return call
        how = "has no ending" if ending is None else f"ended with {getattr(ending, 'value', ending)!r}"
        return evolve(call, problem=f"The reply {how}, so its calls may be cut off.")


class AnthropicTools(ProviderTools):
    """Tools for Anthropic's Messages API.

    A reply's calls run only if its `stop_reason` is `tool_use` or `end_turn`. The model is given PNG, JPEG, GIF and
    WebP images of up to 5 MB of base64 and 8,000 pixels a side, and PDFs of up to 20 MB.
    """

    _MEDIA = ANTHROPIC_MEDIA
    _COMPLETE = ("tool_use", "end_turn")  # a "stop_sequence" may come in the middle of a call

    @property
    def definitions(self) -> list[Any]:
        return [{**_heading(t), "input_schema": t.input_schema} for t in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        blocks = self._listed(member(reply, "content"), "a whole message, with its `stop_reason`")
        uses = [block for block in blocks if member(block, "type") == "tool_use"]
        calls = [self.call(member(use, "name"), member(use, "input"), member(use, "id")) for use in uses]
        return [self._unless_cut_off(call, member(reply, "stop_reason")) for call in calls]

    def fitted(self, messages: Iterable[Any]) -> list[Any]:
        """A whole conversation, to send: without the older images and documents that would have the request refused.

        One request may have 32 MB and 100 images, or only 20 if any is over 2,000 pixels a side. A note stands in the
        place of each piece that is left out.
        """
        return with_latest_media(list(messages))

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": [*map(anthropic_part, pieces)],
                "is_error": failed,
            }
            for call, pieces, failed in answers
        ]
        return [{"role": "user", "content": results}]


class _OpenAIFormat(ProviderTools):
    _MEDIA = OPENAI_MEDIA

    def __init__(
        self,
        tools: Iterable[types.Tool],
        *,
        media: MediaLimits | None = None,
        strict: bool = False,
        budget: Budget | None = None,
        suffix: str = "",
    ) -> None:
        """With `strict`, each tool whose schema allows it is offered in strict mode, and the others as they are."""
        super().__init__(tools, media=media, budget=budget, suffix=suffix)
        self._strict = strict

    def _offers_null(self, tool: types.Tool) -> bool:
        return bool(self._function(tool)["strict"])

    def _function(self, tool: types.Tool) -> Json:
        strict = for_strict_mode(tool.input_schema) if self._strict else None
        # The Responses API takes a missing `strict` for true.
        parameters = {"parameters": strict or tool.input_schema, "strict": strict is not None}
        return _heading(tool) | parameters

    @staticmethod
    def _text(answer: _CallOutcome) -> str:
        """OpenAI has no flag for an error."""
        return "Error: " * answer.is_error + answer.text("in the next user message")


class OpenAIResponsesTools(_OpenAIFormat):
    """Tools for OpenAI's Responses API.

    A call runs only if `status` is `completed`, for the response and for the call. The model is given PNG, JPEG, GIF,
    WebP and PDF of up to 20 MB of base64, and an image may have about 30 million pixels.

    Strict mode requires every argument, so with `strict=True` an optional one is offered as "or null". Such nulls are
    removed again at any depth; a null that the tool's own schema allows is kept. A tool is offered as not strict if its
    schema has:

    - a free-form map, a value of any type, or a tuple;
    - below the top, an `allOf` of several schemas; or `if` or `dependentSchemas` anywhere;
    - an optional argument that may be null and has no `default`, since null and silence may mean different things;
    - more than OpenAI's limits: 10 levels, 5,000 properties, 1,000 enum values, or 120,000 characters of names and
      values;
    - more size or depth than the default `Limits` allow.
    """

    _COMPLETE = ("completed",)

    @property
    def definitions(self) -> list[Any]:
        return [{"type": "function", **self._function(tool)} for tool in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        items = self._listed(member(reply, "output"), "a whole response, with its `status`")
        wanted = [item for item in items if member(item, "type") == "function_call"]
        return [self._unless_cut_off(self._call_in(item), member(reply, "status")) for item in wanted]

    def _call_in(self, item: Any) -> ToolCall:
        call = self.call(member(item, "name"), member(item, "arguments"), member(item, "call_id"))
        return self._unless_cut_off(call, status) if (status := member(item, "status")) else call

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": answer.call.id,
                "output": [*map(responses_part, answer.pieces)] if answer.media else self._text(answer),
            }
            for answer in answers
        ]


class OpenAIChatTools(_OpenAIFormat):
    """Tools for OpenAI's Chat Completions, and the many services that copy it.

    A reply's calls run only if its `finish_reason` is `tool_calls`, `stop` or `function_call`. Given only a message, a
    call runs if its arguments are whole JSON.

    `strict` and the types of media are as for `OpenAIResponsesTools`. A tool's message holds only text, so media
    follows in a user message.
    """

    _COMPLETE = ("tool_calls", "stop", "function_call")  # it is "stop" if `tool_choice` named the tool

    @property
    def definitions(self) -> list[Any]:
        return [{"type": "function", "function": self._function(tool)} for tool in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        message = member(choices[0], "message") if (choices := member(reply, "choices")) else reply
        found = (member(message, "tool_calls") or []) if member(message, "role") else None
        calls = []
        for each in self._listed(found, "a completion, or one choice's `message`"):
            if function := member(each, "function"):
                call = self.call(member(function, "name"), written := member(function, "arguments"), member(each, "id"))
                if choices:
                    call = self._unless_cut_off(call, member(choices[0], "finish_reason"))
                elif not (isinstance(written, str) and written.strip()):
                    # A message alone does not say how it ended. Only JSON text that is whole shows that a call is.
                    call = self._unless_cut_off(call, None)
                calls.append(call)
        return calls

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        messages: list[Json] = [{"role": "tool", "tool_call_id": a.call.id, "content": self._text(a)} for a in answers]
        # A tool's message holds only text, and no other message may come before the last of them.
        parts: list[Json] = []
        for answer in answers:
            if answer.media:
                label = f"[From the tool call {answer.call.id}, not from the user:]"
                parts += [{"type": "text", "text": label}, *map(chat_part, answer.media)]
        return [*messages, {"role": "user", "content": parts}] if parts else messages


class GeminiTools(ProviderTools):
    """Tools for Gemini's `generateContent`. Keys are in snake case, which its SDK and its REST API both read.

    A reply's calls run only if its `finish_reason` is `STOP`, so join a stream's chunks first. A schema keyword that
    Gemini's reference does not list goes into the description. The model is given PNG, JPEG, WebP and PDF of up to 15
    MB of base64. Before version 3, Gemini's models take only text from a tool: pass `media={}`.
    """

    _MEDIA = GEMINI_MEDIA
    _COMPLETE = ("STOP",)

    @property
    def definitions(self) -> list[Any]:
        declarations = [
            _heading(tool) | {"parameters_json_schema": for_gemini(tool.input_schema)} for tool in self.offered
        ]
        return [{"function_declarations": declarations}] if declarations else []

    def calls(self, reply: Any) -> list[ToolCall]:
        if member(reply, "prompt_feedback") or member(reply, "promptFeedback"):
            candidates = member(reply, "candidates") or []  # it has none if the prompt was blocked
        else:
            candidates = self._listed(member(reply, "candidates"), "a whole response, with its `candidates`")
        return [
            self._call_in(wanted, member(candidate, "finish_reason") or member(candidate, "finishReason"))
            for candidate in candidates[:1]
            for part in member(member(candidate, "content"), "parts") or []
            if (wanted := member(part, "function_call") or member(part, "functionCall"))
        ]

    def _call_in(self, wanted: Any, ending: Any) -> ToolCall:
        call = self.call(member(wanted, "name"), member(wanted, "args"), member(wanted, "id"))
        if any(member(wanted, key) for key in ("will_continue", "willContinue", "partial_args", "partialArgs")):
            return evolve(call, problem="This is only a piece of a streamed call, so its arguments are cut off.")
        return self._unless_cut_off(call, ending)

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        return [{"role": "user", "parts": [{"function_response": self._response(answer)} for answer in answers]}]

    @staticmethod
    def _response(answer: _CallOutcome) -> Json:
        # Structured content goes as text too, since Gemini takes any `$ref` in a response for the name of a part.
        said = {"error" if answer.is_error else "output": answer.text("attached")}
        response: Json = {"name": answer.call.model_name, "response": said}
        if answer.call.id is not None:
            response["id"] = answer.call.id
        if answer.media:
            response["parts"] = [*map(gemini_part, answer.media)]
        return response


def _heading(tool: types.Tool) -> Json:
    """Some services, such as Bedrock, refuse an empty description."""
    return {"name": tool.name} | ({"description": tool.description} if tool.description else {})
