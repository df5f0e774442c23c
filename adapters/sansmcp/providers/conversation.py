"""Prompts, resources and sampling, in what all providers have in common. messages.py has each one's spelling."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from attrs import evolve

from sansmcp import types
from sansmcp_core import MCPError, ProtocolError, UsageError, read_exactly

from .budget import Budget, as_result
from .content import Media, MediaLimits, encodable, model_content
from .formats import ProviderTools
from .pages import MOST_MEDIA, too_much_media
from .schemas import Json
from .toolbox import ARGUMENT_NAME, TOOL_NAME, ToolCall, accepted_name

CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic's characters, and the length that Chat Completions takes
# In sampling the server runs the tools, so nobody would answer a search or a request for another page.
WHOLE = Budget(definitions=None, tools=None, result=None)
COMPLETE = ("endTurn", "stopSequence", "toolUse")
INTERNAL_ERROR = -32603

Pieces = list[str | Media]


class Use(NamedTuple):
    """A call under the model's names. In a reply, `arguments` may be JSON text."""

    id: Any
    name: str
    arguments: Any
    meta: Json | None = None


class ModelReply(NamedTuple):
    """What a model wrote. `ending` is the protocol's word if it has one, else the provider's, or None if unfinished."""

    pieces: Pieces
    uses: list[Use]
    ending: str | None
    model: str | None


class _Turn(NamedTuple):
    role: str
    blocks: list[Any]


class ProviderMessages(ABC):
    """What the four providers' classes share.

    Lists are of `Any`, not of dicts, so that they pass for the types that each SDK declares.
    """

    _TOOLS: ClassVar[type[ProviderTools]]
    _MEDIA: ClassVar[MediaLimits]

    def __init__(
        self, *, media: MediaLimits | None = None, budget: Budget | None = None, max_tokens: int | None = None
    ) -> None:
        """`media` and `budget` are as for the provider's tools. `max_tokens` is the most that a server may sample.

        The Responses API takes no limit under 16 tokens, so it is given at least that. One prompt or request has at
        most 8 images or documents, the latest first, and none in the model's own turns.
        """
        if max_tokens is not None and not (type(max_tokens) is int and max_tokens > 0):
            raise UsageError(f"`max_tokens` must be None or a whole number from 1 up, not {max_tokens!r}")
        self._media = self._MEDIA if media is None else media
        self._budget = budget
        self._max_tokens = max_tokens

    def prompt(self, result: types.GetPromptResult) -> list[Any]:
        """The messages for what `get_prompt` gave. A long resource in it comes in pages, as a tool's result does."""
        turns = _turns((each.role, [each.content]) for each in types.GetPromptResult.model_validate(result).messages)
        return self._conversation(turns, self._budget)

    def resource(self, result: types.ReadResourceResult) -> list[Any]:
        """A user message for what `read_resource` gave. A long one comes in pages, as a tool's result does."""
        contents = types.ReadResourceResult.model_validate(result).contents
        blocks: list[Any] = [types.EmbeddedResource(resource=each) for each in contents]
        whole = types.CallToolResult(content=blocks or [types.TextContent(text="[The resource is empty.]")])
        return [self._user(self._TOOLS([], budget=self._budget).content(whole, self._media))]

    def sampling_request(self, params: types.CreateMessageRequestParams) -> dict[str, Any]:
        """The keywords of the provider's request, all but `model`.

        Many models refuse a request that has a temperature or stop sequences, so neither is in it: `sampling_result`
        applies the stop sequences. Nor is the server's `metadata`, with which it could set anything at all.

        Pass `params.temperature` yourself if your model takes it.
        """
        params = types.CreateMessageRequestParams.model_validate(params)
        if params.max_tokens < 1:
            raise ProtocolError(f"The server's sampling request allows {params.max_tokens} tokens")
        turns = _turns((each.role, each.content_as_list) for each in params.messages)
        # Some models refuse a conversation that starts or ends with their own turn.
        if not turns or turns[0].role != "user":
            turns.insert(0, _Turn("user", []))
        if turns[-1].role != "user":
            turns.append(_Turn("user", [types.TextContent(text="[Go on from where your last message ends.]")]))
        system = encodable(params.system_prompt or "")
        most = min(params.max_tokens, self._max_tokens or params.max_tokens)
        request = self._request(self._conversation(turns, WHOLE), system if system.strip() else None, most)
        if definitions := self._TOOLS(params.tools or [], budget=WHOLE).definitions:
            self._add_tools(request, definitions, (params.tool_choice and params.tool_choice.mode) or "auto")
        return request

    def sampling_result(self, params: types.CreateMessageRequestParams, reply: Any) -> types.CreateMessageResult:
        """What the callback returns, from a whole response, which is the SDK's object or plain JSON.

        Its text is cut at the server's first stop sequence. A reply that was cut off has the `stop_reason` `maxTokens`,
        or the provider's own word, such as `refusal`. Its calls are dropped, since any of them may be incomplete.
        Raises `MCPError` for a reply that failed, has no ending, has broken arguments or lacks a required call.
        """
        params = types.CreateMessageRequestParams.model_validate(params)
        pieces, uses, ending, model = self._reply(reply)
        if ending is None:
            raise _unusable("it has no ending, so it may be cut off")
        text = "".join(each for each in pieces if isinstance(each, str))
        media = [each for each in pieces if isinstance(each, Media)]
        if stops := [at for stop in params.stop_sequences or () if stop and (at := text.find(stop)) >= 0]:
            text, media, uses = text[: min(stops)], [], []
            ending = "stopSequence" if ending in (*COMPLETE, "maxTokens") else ending
        if ending in ("endTurn", "toolUse"):
            if ending == "toolUse" and not uses:
                raise _unusable("it ended for a tool call, and has none")
            ending = "toolUse" if uses else "endTurn"
        calls = _for_server(uses, params, self._TOOLS(params.tools or [], budget=WHOLE)) if ending == "toolUse" else []
        if not calls and params.tool_choice and params.tool_choice.mode == "required":
            raise _unusable(f"the server requires a tool call, and it ended with {ending!r} and no whole call")
        if not params.tools and len(media) + bool(text) > 1:  # only a server that sends tools expects a list
            text, media = text + "".join(f"\n[Content of type {each.mime_type} is left out.]" for each in media), []
        blocks: list[Any] = [types.TextContent(text=text)] if text or not (media or calls) else []
        blocks += [*map(_media_block, media), *calls]
        content = blocks if calls or len(blocks) > 1 else blocks[0]
        return types.CreateMessageResult(
            role="assistant", content=content, model=model or "unknown", stop_reason=ending
        )

    def _conversation(self, turns: list[_Turn], budget: Budget | None) -> list[Any]:
        """One request has the room for media that one page of a result has. The latest turns get it first."""
        tools = self._TOOLS([], media=self._media, budget=budget)
        shown: list[Media] = []
        groups: list[list[Any]] = []
        uses = _uses(turns)
        for number, (role, blocks) in reversed([*enumerate(turns)]):
            if results := {each.tool_use_id: each for each in blocks if isinstance(each, types.ToolResultContent)}:
                asked = uses[number - 1]
                calls = [ToolCall(use.id, use.name, {}, use.name) for use in asked.values()]
                groups.append(tools.messages(calls, [self._tool_result(results[id], shown) for id in asked]))
                continue
            media = self._media if role == "user" else {}  # a provider takes none in the model's own turn
            pieces: Pieces = []
            for block in blocks:
                if isinstance(block, types.TextContent):
                    pieces += [encodable(block.text)] if block.text.strip() else []
                elif not isinstance(block, types.ToolUseContent):
                    pieces += _within_room(tools.content(types.CallToolResult(content=[block]), media), shown)
            if not pieces and not uses[number]:
                pieces = ["[The message is empty.]"]
            if role == "user":
                groups.append([self._user(pieces)])
            else:  # Anthropic refuses white space at the end of a last turn that is the model's
                groups.append(self._assistant("\n".join(map(str, pieces)).rstrip(), [*uses[number].values()]))
        return [message for group in reversed(groups) for message in group]

    def _tool_result(self, block: types.ToolResultContent, shown: list[Media]) -> types.CallToolResult:
        result = types.CallToolResult(
            content=block.content, structured_content=block.structured_content, is_error=bool(block.is_error)
        )
        pieces = model_content(result, self._media)
        return result if (kept := _within_room(pieces, shown)) == pieces else as_result(kept)

    @abstractmethod
    def _user(self, pieces: Pieces) -> Json: ...

    @abstractmethod
    def _assistant(self, text: str, uses: list[Use]) -> list[Json]: ...

    @abstractmethod
    def _request(self, messages: list[Json], system: str | None, max_tokens: int) -> Json: ...

    @abstractmethod
    def _add_tools(self, request: Json, definitions: list[Json], mode: str) -> None: ...

    @abstractmethod
    def _reply(self, reply: Any) -> ModelReply: ...

    def _listed(self, found: Any, expected: str) -> list[Any]:
        """A reply of the wrong kind must not pass for an empty one."""
        if not isinstance(found, list | tuple):
            raise UsageError(f"{type(self).__name__}.sampling_result takes {expected}")
        return list(found)


def _turns(messages: Iterable[tuple[str, Sequence[Any]]]) -> list[_Turn]:
    """A prompt has one block to a message, and some providers want the roles to alternate. Results stay apart."""
    turns: list[_Turn] = []
    after_results = False
    for role, blocks in messages:
        if role not in ("user", "assistant"):  # such as "system", which would let a server speak as the host
            role = "user"
        has_results = any(isinstance(each, types.ToolResultContent) for each in blocks)
        if turns and turns[-1].role == role and not (has_results or after_results):
            turns[-1].blocks.extend(blocks)
        else:
            turns.append(_Turn(role, [*blocks]))
        after_results = has_results
    return turns


def _uses(turns: list[_Turn]) -> list[dict[str, Use]]:
    """Each turn's calls, by the server's id for each. Providers refuse an id that comes twice, even in two turns."""
    found: list[dict[str, Use]] = []
    taken: set[str] = set()
    for role, blocks in [*turns, _Turn("user", [])]:
        answered = [each.tool_use_id for each in blocks if isinstance(each, types.ToolResultContent)]
        is_mixed = answered and (role != "user" or len(answered) < len(blocks))
        if is_mixed or sorted(answered) != sorted(found[-1] if found else ()):
            raise ProtocolError("In the server's sampling request, each tool_use needs one tool_result right after it")
        found.append(uses := {})
        for block in blocks:
            if isinstance(block, types.ToolUseContent):
                if role == "user" or block.id in uses:
                    raise ProtocolError("In the server's sampling request, a tool_use is the user's or is repeated")
                id = block.id if CALL_ID.fullmatch(block.id) else f"call_{len(taken)}"
                while id in taken:
                    id = accepted_name(f"call {len(taken)} {id}", CALL_ID)[-40:]
                taken.add(id)
                arguments = {accepted_name(name, ARGUMENT_NAME): value for name, value in block.input.items()}
                uses[block.id] = Use(id, accepted_name(block.name, TOOL_NAME), _encodable(arguments), block.meta)
    return found


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {encodable(name): _encodable(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_encodable(each) for each in value]
    return encodable(value) if isinstance(value, str) else value


def _within_room(pieces: Pieces, shown: list[Media]) -> Pieces:
    """Adds to `shown` the media that there is still room for, and describes the rest."""
    kept: Pieces = []
    for piece in pieces:
        if isinstance(piece, str):
            kept.append(piece)
        elif too_much_media([*shown, piece]):
            reason = f"a request has room for {MOST_MEDIA} images or documents, and 20 MB"
            kept.append(f"[Content of type {piece.mime_type}, {len(piece.data):,} bytes, is left out: {reason}.]")
        else:
            shown.append(piece)
            kept.append(piece)
    return kept


def _for_server(
    uses: list[Use], params: types.CreateMessageRequestParams, tools: ProviderTools
) -> list[types.ToolUseContent]:
    """Under the server's own names. An unknown tool or a misfit goes as it is: the server can tell the model."""
    if not params.tools:
        raise _unusable("it calls a tool, and the server offered none")
    offered = {tool.name for tool in tools.tools}
    blocks: dict[str, types.ToolUseContent] = {}
    for use in uses:
        try:
            given = read_exactly(use.arguments.strip() or "{}") if isinstance(use.arguments, str) else use.arguments
        except (ValueError, RecursionError):
            raise _unusable(f"its arguments for {use.name!r} are not whole JSON") from None
        if not isinstance(given := {} if given is None else given, dict):
            raise _unusable(f"its arguments for {use.name!r} are not a JSON object")
        call = tools.call(use.name, given) if use.name in offered else ToolCall(None, use.name, given, use.name)
        if call.problem is not None and not call.arguments:
            call = evolve(call, arguments=given)
        is_own_id = isinstance(use.id, str) and use.id and use.id not in blocks  # Gemini often gives none
        id = use.id if is_own_id else f"call_{secrets.token_hex(12)}"
        blocks[id] = types.ToolUseContent(id=id, name=call.name, input=call.arguments, meta=use.meta)
    return [*blocks.values()]


def _media_block(piece: Media) -> types.ImageContent | types.AudioContent:
    kind = types.AudioContent if piece.mime_type.startswith("audio/") else types.ImageContent
    return kind(data=piece.base64, mime_type=piece.mime_type)


def _unusable(why: str) -> MCPError:
    return MCPError(INTERNAL_ERROR, f"The model's reply cannot answer the sampling request: {why}")
