"""How each provider spells a tool, a call and a result."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from attrs import evolve

from sansmcp import types
from sansmcp_core import UsageError

from .budget import Budget
from .content import COMMON_MEDIA, MB, PDF, Media, MediaLimits
from .dialects import for_gemini, for_strict_mode
from .images import ImageLimit
from .schemas import Json
from .toolbox import Toolbox, ToolCall

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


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


class _Format(Toolbox, ABC):
    """Lists are of `Any`, not of dicts, so that they pass for the types that each SDK declares."""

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
        """`media` is as for `model_content`, and by default what the provider takes. `{}` is for text only."""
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


def _get(holder: Any, name: str, default: Any = None) -> Any:
    """A member of a dict, or of an SDK's object."""
    return holder.get(name, default) if isinstance(holder, Mapping) else getattr(holder, name, default)


class AnthropicTools(_Format):
    """Tools for Anthropic's Messages API."""

    # A whole request may have 32 MB.
    _MEDIA: ClassVar[MediaLimits] = {**dict.fromkeys(IMAGES, ImageLimit(5 * MB, max_patches=None)), PDF: 20 * MB}
    _COMPLETE = ("tool_use", "end_turn")  # a "stop_sequence" may come in the middle of a call

    @property
    def definitions(self) -> list[Any]:
        return [{**_heading(t), "input_schema": t.input_schema} for t in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        blocks = self._listed(_get(reply, "content"), "a whole message, with its `stop_reason`")
        uses = [block for block in blocks if _get(block, "type") == "tool_use"]
        calls = [self.call(_get(use, "name"), _get(use, "input"), _get(use, "id")) for use in uses]
        return [self._unless_cut_off(call, _get(reply, "stop_reason")) for call in calls]

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": [*map(self._block, pieces)], "is_error": failed}
            for call, pieces, failed in answers
        ]
        return [{"role": "user", "content": results}]

    @staticmethod
    def _block(piece: str | Media) -> Json:
        if isinstance(piece, str):
            return {"type": "text", "text": piece}
        source = {"type": "base64", "media_type": piece.mime_type, "data": piece.base64}
        return {"type": "image" if _is_image(piece) else "document", "source": source}


class _OpenAIFormat(_Format):
    # An `image_url` may have 20 MiB.
    _MEDIA: ClassVar[MediaLimits] = {**dict.fromkeys(IMAGES, ImageLimit(20 * MB, max_side=65_535)), PDF: 20 * MB}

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
    """Tools for OpenAI's Responses API."""

    _COMPLETE = ("completed",)

    @property
    def definitions(self) -> list[Any]:
        return [{"type": "function", **self._function(tool)} for tool in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        items = self._listed(_get(reply, "output"), "a whole response, with its `status`")
        wanted = [item for item in items if _get(item, "type") == "function_call"]
        return [self._unless_cut_off(self._call_in(item), _get(reply, "status")) for item in wanted]

    def _call_in(self, item: Any) -> ToolCall:
        call = self.call(_get(item, "name"), _get(item, "arguments"), _get(item, "call_id"))
        return self._unless_cut_off(call, status) if (status := _get(item, "status")) else call

    def _messages(self, answers: list[_CallOutcome]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": answer.call.id,
                "output": [*map(self._part, answer.pieces)] if answer.media else self._text(answer),
            }
            for answer in answers
        ]

    @staticmethod
    def _part(piece: str | Media) -> Json:
        if isinstance(piece, str):
            return {"type": "input_text", "text": piece}
        if _is_image(piece):
            return {"type": "input_image", "image_url": _data_url(piece)}
        return {"type": "input_file", **_file(piece)}


class OpenAIChatTools(_OpenAIFormat):
    """Tools for OpenAI's Chat Completions, and the many services that copy it."""

    _COMPLETE = ("tool_calls", "stop", "function_call")  # it is "stop" if `tool_choice` named the tool

    @property
    def definitions(self) -> list[Any]:
        return [{"type": "function", "function": self._function(tool)} for tool in self.offered]

    def calls(self, reply: Any) -> list[ToolCall]:
        message = _get(choices[0], "message") if (choices := _get(reply, "choices")) else reply
        found = (_get(message, "tool_calls") or []) if _get(message, "role") else None
        calls = []
        for each in self._listed(found, "a completion, or one choice's `message`"):
            if function := _get(each, "function"):
                call = self.call(_get(function, "name"), written := _get(function, "arguments"), _get(each, "id"))
                if choices:
                    call = self._unless_cut_off(call, _get(choices[0], "finish_reason"))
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
                parts += [{"type": "text", "text": label}, *map(self._part, answer.media)]
        return [*messages, {"role": "user", "content": parts}] if parts else messages

    @staticmethod
    def _part(piece: Media) -> Json:
        if _is_image(piece):
            return {"type": "image_url", "image_url": {"url": _data_url(piece)}}
        return {"type": "file", "file": _file(piece)}


class GeminiTools(_Format):
    """Tools for Gemini's `generateContent`. Keys are in snake case, which its SDK and its REST API both read."""

    _MEDIA = dict.fromkeys(COMMON_MEDIA, ImageLimit(COMMON_MEDIA[PDF], max_patches=None))
    _COMPLETE = ("STOP",)

    @property
    def definitions(self) -> list[Any]:
        declarations = [
            _heading(tool) | {"parameters_json_schema": for_gemini(tool.input_schema)} for tool in self.offered
        ]
        return [{"function_declarations": declarations}] if declarations else []

    def calls(self, reply: Any) -> list[ToolCall]:
        if _get(reply, "prompt_feedback") or _get(reply, "promptFeedback"):
            candidates = _get(reply, "candidates") or []  # it has none if the prompt was blocked
        else:
            candidates = self._listed(_get(reply, "candidates"), "a whole response, with its `candidates`")
        return [
            self._call_in(wanted, _get(candidate, "finish_reason") or _get(candidate, "finishReason"))
            for candidate in candidates[:1]
            for part in _get(_get(candidate, "content"), "parts") or []
            if (wanted := _get(part, "function_call") or _get(part, "functionCall"))
        ]

    def _call_in(self, wanted: Any, ending: Any) -> ToolCall:
        call = self.call(_get(wanted, "name"), _get(wanted, "args"), _get(wanted, "id"))
        if any(_get(wanted, key) for key in ("will_continue", "willContinue", "partial_args", "partialArgs")):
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
            response["parts"] = [{"inline_data": {"mime_type": m.mime_type, "data": m.base64}} for m in answer.media]
        return response


def _heading(tool: types.Tool) -> Json:
    """Some services, such as Bedrock, refuse an empty description."""
    return {"name": tool.name} | ({"description": tool.description} if tool.description else {})


def _is_image(piece: Media) -> bool:
    return piece.mime_type.startswith("image/")


def _data_url(piece: Media) -> str:
    return f"data:{piece.mime_type};base64,{piece.base64}"


def _file(piece: Media) -> Json:
    return {"filename": "result.pdf" if piece.mime_type == PDF else "result", "file_data": _data_url(piece)}
