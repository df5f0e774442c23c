"""Transports that were written for the official SDK, whose streams carry its `SessionMessage`, not dicts."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from sansmcp.links.stream_types import Streams, Transport
from sansmcp_core.protocol.errors import INTERNAL_ERROR

HOME = "mcp.shared.message"  # of `SessionMessage`


def either_form(transport: Transport) -> Transport:
    """`transport`, whichever it carries. It can only be the SDK's form if the SDK has been imported."""
    return _translated(transport) if HOME in sys.modules else transport


@asynccontextmanager
async def _translated(transport: Any) -> AsyncIterator[Streams]:
    async with transport as (read, write, *_):  # in 1.x, an HTTP transport yields a third item
        streams = Translator(read, write)
        yield streams, streams


@cache
def _outgoing() -> type:
    """Nothing tells which form a transport wants before it is sent a message, so each message is both."""
    parse = import_module("pydantic").TypeAdapter(import_module("mcp.types").JSONRPCMessage).validate_python

    class Message(dict[str, Any], import_module(HOME).SessionMessage):  # type: ignore[misc]
        @cached_property
        def message(self) -> Any:
            return parse(dict(self))

    return Message


class Translator:
    """Both streams: dicts on our side, and either form on the other."""

    def __init__(self, read: Any, write: Any) -> None:
        self._read, self._write = aiter(read), write

    async def send(self, message: dict[str, Any]) -> None:
        await self._write.send(_outgoing()(message))

    def __aiter__(self) -> "Translator":
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._read)
        if isinstance(item, Exception | dict) or not hasattr(item, "message"):
            return item
        message = item.message
        return as_json(_dump, message, None if hasattr(message, "method") else getattr(message, "id", None))


def _dump(message: Any) -> Any:
    return message.model_dump(mode="json", by_alias=True, exclude_unset=True)


def as_json(dump: Callable[[Any], Any], message: Any, answers: str | int | None) -> Any:
    """A handler's answer that is no JSON fails the request that it `answers`, and no other."""
    try:
        return dump(message)
    except ValueError as error:
        if answers is None:
            raise
        return failure(answers, f"The handler's answer is not JSON: {error}")


def failure(id: str | int, text: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": INTERNAL_ERROR, "message": text}}
