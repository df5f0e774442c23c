"""A transport that was written for the SDK 2.x, as one of ours."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp.shared.message import ClientMessageMetadata

from sansmcp_core.bindings.streamable.foreign import ForeignHeaders

from .sdk import plain_message, session_message


@asynccontextmanager
async def as_ours(transport: Any) -> AsyncIterator[tuple[_SdkStreams, _SdkStreams]]:
    async with transport as (read, write):
        streams = _SdkStreams(read, write)
        yield streams, streams


class _SdkStreams:
    """The SDK's HTTP transport expects its session to supply MCP's headers, so each message is given them."""

    def __init__(self, read: Any, write: Any) -> None:
        self._read, self._write = aiter(read), write
        self._headers = ForeignHeaders()

    async def send(self, message: dict[str, Any]) -> None:
        item = session_message(message)
        item.metadata = ClientMessageMetadata(headers=self._headers.to_send(message))
        await self._write.send(item)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._read)
        if isinstance(item, Exception):
            return item
        message = plain_message(item)
        self._headers.received(message)
        return message
