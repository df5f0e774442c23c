"""What is recorded of each call, and the trace context on a task's polls."""

import pytest

from sansmcp_core import Config, RequestTimeoutError, ServerError, models, requests
from sansmcp_core.protocol.observation import Observation
from sansmcp_core.testing import ScriptedServer, World, steps

ARGUMENT = {"name": "a", "value": "secret"}
PROMPT = {"gen_ai.prompt.name": "p"}
TOOL = {"gen_ai.tool.name": "t", "gen_ai.operation.name": "execute_tool"}


@pytest.mark.parametrize(
    ("made", "name", "attributes", "uri"),
    [
        (requests.call_tool("t", {"key": "secret"}), "tools/call t", TOOL, None),
        (requests.send_request("tools/call", {"name": "t"}), "tools/call t", TOOL, None),
        (requests.get_prompt("p", {"key": "secret"}), "prompts/get p", PROMPT, None),
        (requests.complete({"type": "ref/prompt", "name": "p"}, ARGUMENT), "completion/complete p", PROMPT, None),
        (requests.complete({"type": "ref/resource", "uri": "a:/b"}, ARGUMENT), "completion/complete", {}, None),
        (requests.read_resource("pg://me:secret@db/t?key=secret#secret"), "resources/read", {}, "pg://db/t"),
        (requests.read_resource("DATA:,secret"), "resources/read", {}, "data:"),
        (requests.subscribe_resource("file:///a"), "resources/subscribe", {}, "file:///a"),
        (requests.send_request("users/find", {"name": "secret"}), "users/find", {}, None),
    ],
)
def test_a_call_is_described_by_its_subject_alone(made, name, attributes, uri):
    seen = Observation(None, made)
    assert (seen.name, seen.attributes) == (name, {"mcp.method.name": made.method, **attributes})
    assert seen.details == ({"mcp.resource.uri": uri} if uri else {})


@pytest.mark.parametrize(
    ("outcome", "attributes"),
    [
        (models.CallToolResult(content=[]), {}),
        (models.CallToolResult(content=[], is_error=True), {"error.type": "tool_error"}),
        (ServerError(-32602, "secret"), {"error.type": "-32602", "rpc.response.status_code": "-32602"}),
        (RequestTimeoutError("secret"), {"error.type": "RequestTimeoutError"}),
    ],
)
def test_a_failure_is_described_by_its_kind_alone(outcome, attributes):
    seen = Observation(None)
    seen.end(outcome)
    assert (seen.attributes, seen.failed) == (attributes, bool(attributes))


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("minimal", [False, True])
def test_every_request_about_a_task_carries_its_calls_trace_context(revision, minimal):
    server = ScriptedServer(revision, tools={"slow": [steps.Task(), steps.Delay(5)]})
    world = World(server, config=Config(minimal_meta=minimal))
    request = requests.call_tool("slow", meta={"traceparent": "00-1-2-01", "com.example/mine": 1})
    world.call(request)
    call = world.submit(request)
    world.advance(1)
    world.cancel(call)
    world.advance(1)
    about_tasks = [each for each in server.received if each.get("method", "").startswith("tasks/")]
    assert {"tasks/get", "tasks/cancel"} <= {each["method"] for each in about_tasks}
    metas = [each["params"].get("_meta", {}) for each in about_tasks]
    assert {(meta.get("traceparent"), "com.example/mine" in meta) for meta in metas} == {
        (None if minimal else "00-1-2-01", False)
    }
