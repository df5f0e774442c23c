"""The gate over a call's whole life, in virtual time. `tests/hosts/test_gate.py` tries each way of reaching it."""

import pytest

from sansmcp_core import (
    Config,
    Question,
    Request,
    Supervised,
    Supervisor,
    ToolRefusedError,
    UsageError,
    Withdrawn,
    models,
    requests,
)
from sansmcp_core.testing import ScriptedServer, World, faults, steps

ECHO = models.Tool(name="echo", input_schema={"type": "object"})
OTHER = {"echo": {"description": "Another"}}


def sent(world, method):
    return [each.get("method") for each in world.server.received].count(method)


def refusal(world, request):
    with pytest.raises(ToolRefusedError) as raised:
        world.call(request)
    assert raised.value.may_have_run is False and not world.server.ran
    return raised.value.reason


def test_a_fingerprint_never_changes():
    wire = {
        "name": "fs.réad",
        "description": "Reads",
        "inputSchema": {"type": "object", "properties": {"n": {"maximum": 1.5}}},
        "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": True},
    }
    fingerprint = models.Tool.from_wire(wire).fingerprint
    assert fingerprint == "f336a1e5c858666cc8bcb18d39eb3735ad504b93953ed9579174d6827109ccb8"
    harmless = {
        "inputSchema": dict(reversed(wire["inputSchema"].items())),
        "annotations": {"readOnlyHint": True, "title": None},
        "_meta": {"a": 1},
    }
    assert models.Tool.from_wire(wire | harmless).fingerprint == fingerprint
    for key, value in wire.items():
        assert models.Tool.from_wire(wire | {key: "x" if isinstance(value, str) else {}}).fingerprint != fingerprint


def test_a_server_that_announces_changes_is_listed_once_until_it_does():
    world = World(ScriptedServer("2025-06-18"))
    for _ in range(3):
        world.call(requests.call_tool("echo", built_for=ECHO))
    assert sent(world, "tools/list") == 1
    world.server.definitions, world.server.ran = OTHER, []
    world.server.notify("notifications/tools/list_changed")
    world.advance(1)
    assert refusal(world, requests.call_tool("echo", built_for=ECHO)) == "changed"


def test_over_http_an_approved_call_costs_one_listing():
    world = World(ScriptedServer(), "http", config=Config(approval=True), answer=lambda question: True)
    world.call(requests.call_tool("echo"))
    before = sent(world, "tools/list")
    world.call(requests.call_tool("echo")), world.call(requests.call_tool("echo", built_for=ECHO))
    assert sent(world, "tools/list") - before == 2


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_an_answer_about_an_outdated_definition_does_not_count(first, last):
    answers, shown = [True, first, last], []

    def answer(question):
        shown.append(question.params.tool.description)
        return answers.pop(0)

    world = World(ScriptedServer(), "http", config=Config(approval=True), answer=answer)
    world.call(requests.call_tool("echo"))
    world.server.definitions, world.server.ran = OTHER, []
    world.run(world.submit(requests.call_tool("echo")))
    assert shown == [None, None, "Another"] and len(world.server.ran) == last


@pytest.mark.parametrize(
    "flaw",
    [
        {"description": 5},
        {"inputSchema": {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "not valid"}}}},
    ],
)
@pytest.mark.parametrize(("verdict", "state"), [("deny", "ready"), ("allow", "failed")])
def test_strict_ignores_a_flaw_in_a_denied_tool(flaw, verdict, state):
    server = ScriptedServer(tools={"echo": (), "bad": ()}, definitions={"bad": flaw})
    config = Config(strict=True, tool_rules=[lambda name: verdict if name == "bad" else "allow"])
    world = World(server, "http", config=config)
    world.submit(Supervisor().run())
    world.advance(5)
    assert [each.state for each in world.events if isinstance(each, Supervised)][-1] == state


def test_a_call_is_not_sent_again_to_a_newer_deployment():
    world = World(ScriptedServer("2025-06-18", script=[steps.Delay(5)]), "http")
    call = world.submit(requests.call_tool("echo", built_for=ECHO, idempotent=True))
    world.run(lambda: world.server.ran)
    world.server.definitions = OTHER
    world.inject(faults.Kill())
    world.run(call)
    assert call.error.reason == "changed" and call.error.may_have_run and len(world.server.ran) == 1


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("verb", [requests.call_tool, requests.start_task])
def test_a_task_passes_the_gate(revision, verb):
    answers = [False, True]
    server = ScriptedServer(revision, tools={"echo": steps.Task()})
    world = World(server, config=Config(approval=True), answer=lambda question: answers.pop(0))
    assert refusal(world, verb("echo")) == "unapproved"
    world.call(verb("echo"))
    assert len(server.ran) == 1


def test_input_rounds_are_approved_once():
    kinds = []

    def answer(question):
        kinds.append(question.kind)
        return question.kind == "approval" or {"roots": []}

    server = ScriptedServer(script=[steps.Ask("roots")])
    World(server, config=Config(approval=True, roots=True), answer=answer).call(requests.call_tool("echo"))
    assert kinds == ["approval", "roots"]


def test_a_person_may_think_for_long_and_a_cancelled_call_stops_asking():
    world = World(config=Config(approval=True, read_timeout_seconds=5))
    call = world.submit(requests.call_tool("echo"))
    world.advance(600)
    [question] = [each for each in world.events if isinstance(each, Question)]
    assert not call.done
    world.cancel(call)
    assert Withdrawn(question) in world.events and call.error.may_have_run is False and not world.server.ran


@pytest.mark.parametrize(("reply", "error"), [("no", UsageError), (None, ToolRefusedError), (KeyError(), KeyError)])
def test_only_true_approves(reply, error):
    world = World(config=Config(approval=True))
    call = world.submit(requests.call_tool("echo"))
    world.advance(1)
    world.answer(next(each for each in world.events if isinstance(each, Question)), reply)
    assert type(call.error) is error and not world.server.ran


def test_an_unlisted_tool_cannot_be_approved():
    world = World(config=Config(approval=True), answer=lambda question: True)
    assert refusal(world, requests.call_tool("secret")) == "unapproved" and not sent(world, "tools/call")


def test_no_other_message_goes_round_the_gate():
    def sends(context):
        return (yield from context.send("tools/call", {"name": "echo"}))

    def posts(context):
        yield from context.sleep(1)
        context.post("tools/call", {"name": "echo"})

    world = World(config=Config(tool_rules=[lambda name: "allow", lambda name: "deny"]))
    assert refusal(world, Request("x/y", procedure=sends)) == "denied"
    for request in Request("x/y", procedure=posts), requests.send_notification("tools/call", {"name": "echo"}):
        with pytest.raises(UsageError, match="waits for its answer"):
            world.call(request)
    assert not sent(world, "tools/call")
