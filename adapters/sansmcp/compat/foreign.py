"""A transport that was written for the SDK 2.x, as one of ours."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata

from sansmcp import types

from .sdk import plain_message, session_message


@asynccontextmanager
async def as_ours(transport: Any) -> AsyncIterator[tuple[_SdkStreams, _SdkStreams]]:
    async with transport as (read, write):
        streams = _SdkStreams(read, write)
        yield streams, streams


class _SdkStreams:
    """The SDK's HTTP transport expects its session to supply MCP's headers, so they are made here, by its own rules."""

    def __init__(self, read: Any, write: Any) -> None:
        self._read, self._write = aiter(read), write
        self._awaited: dict[Any, str] = {}  # the requests whose results bear on headers, by id
        self._version: str | None = None  # that a handshake agreed
        self._marks: dict[str, Any] = {}  # by tool, the arguments that go into headers

    async def send(self, message: dict[str, Any]) -> None:
        item = session_message(message)
        item.metadata = ClientMessageMetadata(headers=self._headers(message.get("method"), message.get("params") or {}))
        if message.get("method") in ("initialize", "tools/list"):
            self._awaited[message["id"]] = message["method"]
        await self._write.send(item)

    def _headers(self, method: Any, params: dict[str, Any]) -> dict[str, str]:
        version = params.get("_meta", {}).get(types.PROTOCOL_VERSION_META_KEY)
        if version is None:
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                headers |= inbound.mcp_param_headers(self._marks.get(name, {}), params.get("arguments") or {})
        return headers

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._read)
        if isinstance(item, Exception):
            return item
        message = plain_message(item)
        if "method" not in message and (method := self._awaited.pop(message.get("id"), None)):
            self._learn(method, message.get("result", {}))
        return message

    def _learn(self, method: str, result: dict[str, Any]) -> None:
        if method == "initialize":
            self._version = result.get("protocolVersion")
        elif isinstance(tools := result.get("tools"), list):
            for tool in tools:
                if isinstance(tool, dict) and not inbound.find_invalid_x_mcp_header(tool.get("inputSchema")):
                    self._marks[str(tool.get("name"))] = inbound.x_mcp_header_map(tool.get("inputSchema"))
