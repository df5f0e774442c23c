"""A real `mcp.ClientSession` over a client or a group that is connected already."""

from __future__ import annotations

from datetime import timedelta
from inspect import signature
from typing import Any, Self

from sansmcp import Client, ClientGroup, UsageError, __version__, types
from sansmcp_core import read_exactly, write_exactly

from . import forwarding
from .dispatcher import Dispatcher
from .sdk import IS_V2, CopyingArguments, to_wire

import mcp  # isort: skip (after `sdk`, which says what to do if it is missing)


def session(client: Client | ClientGroup) -> mcp.ClientSession:
    """A client or a group as an `mcp.ClientSession`, for libraries that take one.

    It is ready at once; entering it and `initialize()` do no harm.

    The client keeps its callbacks and deadlines, and stays open when the session is left.

    It keeps its checks, recovery and `approve` too. A tool that has changed since the session listed it is refused
    until the session lists it again. Over a group, the session offers the tools, prompts and resources of all the
    servers, under the group's names. With `mcp` 1.x, structured content that is not an object comes as text.

    It is tested in anthropic's MCP helpers and google-genai with `mcp` 2.x, and in dspy and langchain-mcp-adapters with
    1.x.
    """
    if not isinstance(client, Client | ClientGroup):
        raise UsageError(f"session() takes a sansmcp.Client or ClientGroup, not {type(client).__name__}")
    return _SessionV2(client) if IS_V2 else _SessionV1(client)


def _describe(target: Client | ClientGroup) -> mcp.types.InitializeResult:
    if isinstance(target, Client):
        version, capabilities, info = target.protocol_version, target.server_capabilities, target.server_info
        instructions = target.instructions
    else:
        target.servers  # noqa: B018 (raises unless the group has been entered)
        version, instructions = types.LATEST_HANDSHAKE_VERSION, None
        capabilities = types.ServerCapabilities.from_wire({"tools": {}, "prompts": {}, "resources": {}})
        info = types.Implementation(name="sansmcp", version=__version__)
    described = types.InitializeResult(
        protocol_version=version,
        capabilities=capabilities,
        server_info=info or types.Implementation(name="", version=""),
        instructions=instructions,
    )
    return mcp.types.InitializeResult.model_validate(described.to_wire())


def _move_to_text(result: dict[str, Any]) -> None:
    """1.x has room only for an object as structured content. Any other goes in a text block, unless one has it."""
    value, blocks = result.pop("structuredContent"), result.setdefault("content", [])
    if value is not None and not any(_says(block.get("text", ""), value) for block in blocks):
        blocks.append({"type": "text", "text": write_exactly(value, ensure_ascii=False)})


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or read_exactly(text) == value)
    except (ValueError, RecursionError):
        return False


class _SdkSession(CopyingArguments, mcp.ClientSession):
    """Every verb of the SDK's session ends in one of these two methods, in 1.x and 2.x alike."""

    _target: Client | ClientGroup
    _listed: forwarding.ListedTools

    async def send_request(
        self,
        request: Any,
        result_type: Any,
        request_read_timeout_seconds: float | timedelta | None = None,
        metadata: Any = None,
        progress_callback: Any = None,
    ) -> Any:
        sent, timeout = to_wire(request), request_read_timeout_seconds
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        raw = await self._listed.request(self._target, sent["method"], sent.get("params"), seconds, progress_callback)
        if not IS_V2 and not isinstance(raw.get("structuredContent", {}), dict):
            _move_to_text(raw)
        return (getattr(result_type, "validate_python", None) or result_type.model_validate)(raw)

    async def send_notification(self, notification: Any, related_request_id: Any = None) -> None:
        sent = to_wire(notification)
        await forwarding.notify(self._target, sent["method"], sent.get("params"))

    async def initialize(self) -> mcp.types.InitializeResult:
        return _describe(self._target)


class _SessionV2(_SdkSession):
    def __init__(self, target: Client | ClientGroup) -> None:
        dispatcher = Dispatcher(answer_inputs=True)
        self._target = dispatcher.target = target
        self._listed = dispatcher.listed
        # Whether results are checked is the client's setting. Before 2.4, the session always checks them too.
        can_skip = "validate_tool_results" in signature(mcp.ClientSession).parameters
        options: dict[str, Any] = {"validate_tool_results": False} if can_skip else {}
        super().__init__(dispatcher=dispatcher, **options)
        self._listed.ignore_own_listings(self)
        self.adopt(_describe(target))


class _SessionV1(_SdkSession):
    """It has no streams, and so no task to start or to stop."""

    def __init__(self, target: Client | ClientGroup) -> None:
        super().__init__(None, None)
        self._target, self._listed = target, forwarding.ListedTools()
        _describe(target)  # raises unless it is connected

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    def get_server_capabilities(self) -> mcp.types.ServerCapabilities:
        return _describe(self._target).capabilities

    async def _validate_tool_result(self, name: str, result: Any) -> None:
        """Whether results are checked is the client's setting."""
