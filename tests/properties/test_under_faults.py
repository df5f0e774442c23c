"""Our own bindings, under the property that users hold theirs to."""

from functools import partial

import pytest
from hypothesis import settings

from sansmcp.testing import World, check_under_faults
from sansmcp_core import Messages, Process, Sse, Stdio, Streamable
from tests.properties.trial import binding_for
from tests.transports.support import WebSocketServerEnd

OURS = {
    "stdio": {"binding": partial(Stdio, Process(["server"], env={}))},
    "messages": {"binding": partial(Messages, reopens=True), "transport": "messages"},
    "http": {"binding": partial(Streamable, World.URL), "transport": "http"},
    "http-stream": {"binding": partial(Streamable, World.URL), "transport": "http-stream"},
    "sse": {"binding": partial(Sse, World.URL), "transport": "sse"},
    "websocket": {"binding": partial(binding_for, "websocket"), "server_framing": WebSocketServerEnd},
}


@pytest.mark.parametrize("name", OURS)
def test_a_built_in_binding_passes(name):
    check_under_faults(**OURS[name], settings=settings(max_examples=settings().max_examples // 10))
