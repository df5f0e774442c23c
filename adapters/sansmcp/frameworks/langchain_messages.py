"""What LangChain's messages say of a model's reply, and where in them a tool's media may go."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from sansmcp.providers import AnthropicTools, Media

# Where LangChain's integrations put, in `response_metadata`, the provider's word for how a reply ended.
ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# These providers always say how a reply ended, so a reply that does not say is a stream that broke off.
ALWAYS_END = ("openai", "anthropic", "google_genai")
# These speak Chat Completions or a copy of it, where a tool's message holds only text. Each name is that of a package,
# `langchain_NAME`, and is the `model_provider` of its replies.
TEXT_ONLY = {"openai", "deepseek", "fireworks", "groq", "mistralai", "ollama", "openrouter", "together", "xai"}


def reply_metadata(state: Any, call_id: str | None) -> dict[str, Any]:
    """The `response_metadata` of the reply that asked for the call."""
    for messages in _lists_in(state):
        for reply in reversed(messages):
            if isinstance(reply, AIMessage) and any(call["id"] == call_id for call in reply.tool_calls):
                return reply.response_metadata
    return {}


def conversation_id(state: Any) -> str | None:
    """The id of the first message that has one. A conversation has a thread id only if it is checkpointed."""
    messages = (each for messages in _lists_in(state) for each in messages if isinstance(each, BaseMessage))
    return next((message.id for message in messages if message.id), None)


def _lists_in(state: Any) -> Iterator[Sequence[Any]]:
    """A graph's state is either a list of messages, or has such a list as a member of any name."""
    members = state if isinstance(state, dict) else getattr(state, "__dict__", {"messages": state})
    return (each for each in members.values() if isinstance(each, list | tuple))


def endings(metadata: Mapping[str, Any]) -> list[object]:
    """Each word in `metadata` that says how the reply ended.

    These are the only sign of a call that was cut off, since LangChain silently completes unfinished JSON.
    """
    found = [metadata[key] for key in ENDING_KEYS if metadata.get(key)]
    return found or (["no stated reason"] if metadata.get("model_provider") in ALWAYS_END else [])


def wants_only_text(metadata: Mapping[str, Any]) -> bool:
    """Whether the API that a reply came from takes only text from a tool. OpenAI's Responses API takes more."""
    return metadata.get("model_provider") in TEXT_ONLY and metadata.get("object") != "response"


def content_block(piece: str | Media) -> dict[str, Any]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    data = {"base64": piece.base64, "mime_type": piece.mime_type}
    kind = piece.mime_type.partition("/")[0]
    if kind in ("image", "audio", "video"):
        return {"type": kind, **data}
    name = "result.pdf" if piece.mime_type == "application/pdf" else "result"
    return {"type": "file", **data, "extras": {"filename": name}}  # OpenAI wants a name


def with_media_placed(messages: Sequence[AnyMessage], model: object) -> list[AnyMessage]:
    """The messages for one request. If the model takes no media from a tool, the media moves to a user message."""
    if "anthropic" in _packages_of(model):
        return _fitted_for_anthropic(messages)
    if _takes_media_from_tools(model):
        return list(messages)
    placed: list[AnyMessage] = []
    # No other message may come between the answers to one reply.
    for _, neighbours in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        moved: list[Any] = []
        for message in neighbours:
            if isinstance(message, ToolMessage) and (media := list(filter(_is_media, message.content))):
                moved += [content_block(f"[From the tool call {message.tool_call_id}, not from the user:]"), *media]
                message = message.model_copy(update={"content": list(map(_as_text, message.content))})
            placed.append(message)
        placed += [HumanMessage(moved)] if moved else []
    return placed


def _fitted_for_anthropic(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The messages with a note in place of each older piece of media that one request has no room for."""
    media: list[Any] = [block for message in messages for block in message.content if _is_media(block)]
    blocks = [
        {
            "type": "image" if each["type"] == "image" else "document",
            "source": {"type": "base64", "data": each["base64"]},
        }
        for each in media
    ]
    [fitted] = AnthropicTools([]).fitted([{"role": "user", "content": blocks}])
    in_order = (new if new["type"] == "text" else old for old, new in zip(media, fitted["content"], strict=True))
    return [
        message.model_copy(update={"content": [next(in_order) if _is_media(b) else b for b in message.content]})
        if any(map(_is_media, message.content))
        else message
        for message in messages
    ]


def _packages_of(model: object) -> set[str]:
    return {kind.__module__.partition(".")[0].removeprefix("langchain_") for kind in type(model).__mro__}


def _takes_media_from_tools(model: object) -> bool:
    if not isinstance(model, BaseChatModel):  # a placeholder for a model that is chosen later
        return False
    return _packages_of(model).isdisjoint(TEXT_ONLY) or getattr(model, "use_responses_api", None) is True


def _is_media(block: Any) -> bool:
    return isinstance(block, dict) and "base64" in block and "mime_type" in block


def _as_text(block: Any) -> Any:
    return content_block(f"[{block['mime_type']}: in the next user message]") if _is_media(block) else block
