"""Faults that wait for an event come just then, on every transport."""

import pytest

from sansmcp_core import Config, MCPError, Received, UsageError, requests
from sansmcp_core.testing import ScriptedServer, World, steps
from sansmcp_core.testing.faults import Cut, Hang, Kill, Lag, Status, Wait, When
from sansmcp_core.testing.schedule import SchedulePlayer

OLD, NEW = "2025-11-25", "2026-07-28"
WAYS = [(way, era) for way in World.TRANSPORTS for era in (OLD, NEW) if (way, era) != ("sse", NEW)]
every_way = pytest.mark.parametrize(("transport", "revision"), WAYS)
ECHO = requests.call_tool("echo", {"text": "x" * 1000})


def outcomes(world, count):
    calls = []
    for _ in range(count):
        world.run(call := world.submit(ECHO))
        calls.append(call)
    return [call.error is None for call in calls]


@every_way
@pytest.mark.parametrize(("event", "runs"), [("written", 2), ("started", 3), ("finished", 3), ("half-sent", 3)])
def test_a_crash_strikes_the_nth_call_alone(transport, revision, event, runs):
    world = World(ScriptedServer(revision), transport, faults=When(event, Kill(), nth=2))
    assert outcomes(world, 2) == [True, False]
    world.advance(5)
    assert outcomes(world, 1) == [True]
    assert len(world.server.ran) == runs


@every_way
@pytest.mark.parametrize("fault", [When("written", Hang(50)), When("started", Hang(50)), When("finished", Lag(50))])
def test_a_spell_holds_the_call_that_set_it_off(transport, revision, fault):
    world = World(ScriptedServer(revision), transport, faults=fault)
    world.call(ECHO)
    assert world.now == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize(("event", "when"), [("written", 0), ("started", 0), ("finished", 7), ("half-sent", 7)])
def test_the_log_has_the_time_of_the_event(event, when):
    world = World(ScriptedServer(script=[steps.Delay(7)]), faults=When(event, [Wait(1), Lag(0)]))
    world.call(ECHO)
    world.advance(5)
    assert [round(time) for time, entry in world.log if isinstance(entry, When | Lag)] == [when, when + 1]


@pytest.mark.parametrize("transport", ["stdio", "http", "exchanges"])
def test_half_of_a_reply_arrives_before_its_channel_is_cut(transport):
    world = World(transport=transport, faults=When("half-sent", Cut()))
    assert outcomes(world, 1) == [False]
    arrived = [entry.data for _, entry in world.log if type(entry) is Received and type(entry.data) is bytes]
    assert 800 < b"".join(arrived).count(b"x") < 1200  # the text is in the reply twice


@every_way
def test_a_question_is_open_when_it_is_asked(transport, revision):
    server = ScriptedServer(revision, script=[[steps.Delay(3), steps.Ask()]])
    world = World(server, transport, config=Config(elicitation=True), faults=When("asked", Lag(0)))
    world.submit(ECHO)
    world.run(lambda: any(type(entry) is Lag for _, entry in world.log))
    assert len(world.questions) == 1


def test_a_proxy_answers_the_very_request_that_was_written():
    world = World(transport="http", faults=When("written", Status(502, forwarded=True), method="tools/call"))
    with pytest.raises(MCPError, match="502"):
        world.call(ECHO)
    assert len(world.server.ran) == 1


def test_a_schedule_plays_with_no_world():
    applied = []
    player = SchedulePlayer(applied.append, lambda seconds, action: action())
    player.play([second := When("written", Kill(), nth=2, method=None), ping := When("written", Cut(), method="ping")])
    for method in "tools/list", "tools/call", "tools/call", "ping":
        player.happened("written", method)
    assert applied == [second, Kill(), ping, Cut()]


@pytest.mark.parametrize("arguments", [("sent", Kill()), ("written", Kill), ("written", Kill(), 0)])
def test_a_mistake_is_refused(arguments):
    with pytest.raises(UsageError, match=r"When\."):
        When(*arguments)
