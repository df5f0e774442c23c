"""MCP's headers, for an HTTP transport of someone else's."""

import pytest

from sansmcp_core import NotSentError
from sansmcp_core.bindings.streamable.foreign import ForeignHeaders
from sansmcp_core.protocol.revisions import PROTOCOL_VERSION_KEY

META = {"_meta": {PROTOCOL_VERSION_KEY: "2026-07-28"}}
SCHEMA = {"type": "object", "properties": {"shelf": {"type": "integer", "x-mcp-header": "Shelf"}}}


def call(shelf):
    return {"id": 2, "method": "tools/call", "params": {"name": "bücher", "arguments": {"shelf": shelf}, **META}}


def test_what_follows_a_handshake_bears_its_revision():
    headers = ForeignHeaders()
    assert headers.to_send({"id": 1, "method": "initialize", "params": {}}) == {}
    headers.received({"id": 1, "method": "ping"})
    headers.received({"id": 1, "result": {"protocolVersion": "2025-11-25"}})
    assert headers.to_send({"id": 1, "result": {}}) == {"mcp-protocol-version": "2025-11-25"}


def test_a_modern_call_bears_its_method_its_name_and_the_arguments_that_were_marked():
    headers = ForeignHeaders()
    headers.to_send({"id": 1, "method": "tools/list", "params": META})
    headers.received({"id": 1, "result": {"tools": [{"name": "bücher", "inputSchema": SCHEMA}]}})
    assert headers.to_send(call(7)) == {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "=?base64?YsO8Y2hlcg==?=",
        "mcp-param-shelf": "7",
    }
    with pytest.raises(NotSentError, match="shelf goes in a header"):
        headers.to_send(call(2**60))
