"""The check that a real client works on the reactor."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from sansmcp.clients.callback import CallbackClient
from sansmcp.links.options import HttpOptions
from sansmcp.testing.scripted import ScriptedServer
from sansmcp.transports.built_in import StdioServerParameters, streamable_http_client
from sansmcp_core import RequestTimeoutError
from sansmcp_core.testing import steps

from .probe import MOMENT, ReactorProbe, require

LARGE = 1 << 20  # characters: more than a pipe holds
SERVER = f"from {__name__} import server; server().run()"


def server() -> ScriptedServer:
    tools: dict[str, Any] = {"echo": (), "ask": steps.Ask("roots"), "hang": steps.Silence()}
    return ScriptedServer(tools=tools)


def serves_a_client(over_http: bool, probe: ReactorProbe) -> None:
    target: Any = StdioServerParameters(sys.executable, ["-c", SERVER], {"PYTHONPATH": os.pathsep.join(sys.path)})
    if over_http:
        url = probe.enter_context(server().listening())
        target = streamable_http_client(url, http_client=HttpOptions(trust_env=False))

    def roots(_: object) -> dict[str, Any]:
        probe.note("the question")
        return {"roots": []}

    def finish(what: str, start: Callable[[], Future[Any]]) -> Any:
        return probe.result(probe.on_loop(start), f"{what} did not end")

    client = CallbackClient(target, reactor=probe.reactor, list_roots_callback=roots)
    probe.callback(finish, "Closing", client.close)
    finish("Connecting", client.connect)
    large = {"text": "x" * LARGE}
    echoed = finish("A large call", lambda: client.call_tool("echo", large))
    require(echoed.structured_content == large, "A large message was changed on its way")
    finish("A call with a question", lambda: client.call_tool("ask"))
    probe.expect("the question")
    with suppress(RequestTimeoutError):
        finish("A call with a deadline", lambda: client.call_tool("hang", read_timeout_seconds=MOMENT))
