"""MCP's headers for a Streamable HTTP transport of someone else's, which posts messages and does not read them."""

from typing import Any

from sansmcp_core.machine.io import Message
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import NotSentError, UsageError
from sansmcp_core.protocol.headers import Mirror, encode_value, routing_headers
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, TASK_REQUESTS
from sansmcp_core.protocol.revisions import PROTOCOL_VERSION_KEY

_METHODS = CLIENT_REQUESTS | TASK_REQUESTS


class ForeignHeaders:
    """MCP's headers for an HTTP transport that only posts. Show it each message of one connection, both ways."""

    def __init__(self) -> None:
        self._awaited: dict[Any, str] = {}  # the methods of the requests whose results bear on headers, by id
        self._agreed: dict[str, str] = {}  # the headers that a handshake settled
        self._mirror = Mirror(Limits().max_known_tools)

    def to_send(self, message: Message) -> dict[str, str]:
        """The headers to post it with. Raises `NotSentError` for an argument that no header can carry."""
        name, params = message.get("method"), message.get("params") or {}
        if name in ("initialize", "tools/list"):
            self._awaited[message["id"]] = name
        if name is None or (version := params.get("_meta", {}).get(PROTOCOL_VERSION_KEY)) is None:
            return dict(self._agreed)
        try:
            mirrored = self._mirror.headers(_METHODS[name], params) if name in _METHODS else None
        except UsageError as mistake:
            raise NotSentError(str(mistake)) from None
        encoded = {header: encode_value(text) for header, text in (mirrored or {}).items()}
        return dict(routing_headers(version, name)) | encoded

    def received(self, message: Any) -> None:
        """Note the revision that a handshake agrees, and the arguments that listed tools want in headers."""
        match message:
            case {"method": _}:
                pass
            case {"id": str(id) | int(id)}:
                match self._awaited.pop(id, None), message.get("result"):
                    case "initialize", {"protocolVersion": str(version)}:
                        self._agreed = {"mcp-protocol-version": encode_value(version)}
                    case "tools/list", {"tools": list(tools)}:
                        self._mirror.learn(tools)
