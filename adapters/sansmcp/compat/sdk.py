"""The installed SDK, and the passage of values and errors between its types and ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any

from sansmcp import LocalError, MCPError, SessionNotFoundError, types
from sansmcp_core import requests

try:
    import mcp.types
    from mcp.shared import exceptions
    from mcp.shared.message import SessionMessage
    from pydantic import TypeAdapter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("sansmcp.compat needs the official SDK, 1.9 or later: pip install mcp") from error

IS_V2 = hasattr(mcp, "Client")
# our code: the SDK's for the same failure, and the name of its class there. It calls any other an internal error.
FAILURES = {
    types.REQUEST_TIMEOUT: (-32001 if IS_V2 else 408, "RequestTimeoutError"),
    types.CONNECTION_CLOSED: (-32000, "ConnectionClosedError"),
    types.CONNECT_FAILED: (-32000, "ConnectionClosedError"),
    types.METHOD_NOT_FOUND: (types.METHOD_NOT_FOUND, ""),
}


def to_wire(model: Any) -> dict[str, Any]:
    """The JSON of one of the SDK's models."""
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


def session_message(message: dict[str, Any]) -> SessionMessage:
    """A JSON-RPC message as the SDK's streams carry it."""
    return SessionMessage(_message_reader().validate_python(message))


def plain_message(item: SessionMessage) -> dict[str, Any]:
    """The reverse of `session_message`."""
    return item.message.model_dump(mode="json", by_alias=True, exclude_unset=True)


@cache
def _message_reader() -> TypeAdapter[Any]:
    return TypeAdapter(mcp.types.JSONRPCMessage)


@contextmanager
def sdk_errors() -> Iterator[None]:
    """Raises the SDK's error in place of ours, which becomes its `__cause__`."""
    try:
        yield
    except MCPError as error:
        raise _sdk_error(error) from error


def _sdk_error(error: MCPError) -> Exception:
    code, name, message, data = error.code, "", error.message, error.data
    if isinstance(error, SessionNotFoundError):
        code, name = types.INVALID_REQUEST, "SessionNotFoundError"
    elif isinstance(error, LocalError) and code != types.UNSUPPORTED_PROTOCOL_VERSION:
        code, name = FAILURES.get(code, (types.INTERNAL_ERROR, ""))
    classes: dict[str, type[Exception]] = vars(exceptions)
    if not IS_V2:
        return classes["McpError"](mcp.types.ErrorData(code=code, message=message, data=data))
    return classes.get(name, classes["MCPError"])(code, message, data)  # the subclasses came with 2.4


class CopyingArguments:
    """For the SDK's client and session, which would read a dict only when awaited, and send a secret as its mask."""

    if not TYPE_CHECKING:  # a checker goes on seeing the SDK's signatures

        def call_tool(self, name: str, arguments: Any = None, *args: Any, **options: Any) -> Any:
            return super().call_tool(name, _copied(arguments), *args, **_with_own_meta(options))

        def get_prompt(self, name: str, arguments: Any = None, *args: Any, **options: Any) -> Any:
            return super().get_prompt(name, _copied(arguments), *args, **_with_own_meta(options))


def _copied(arguments: Any) -> Any:
    """As one of our own calls would hold them."""
    return arguments and (requests.call_tool("any", arguments).params or {})["arguments"]


def _with_own_meta(options: dict[str, Any]) -> dict[str, Any]:
    return {name: deepcopy(value) if name == "meta" else value for name, value in options.items()}
