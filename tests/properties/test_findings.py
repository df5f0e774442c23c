"""Schedules that once broke a promise, each cut down to its cause."""

import pytest

from sansmcp_core import Changed, ConnectionClosedError, Gap, ResourceUpdated, requests
from sansmcp_core.testing import ScriptedServer, World, faults, steps
from tests.properties.trial import TOKEN, Trial

URI = "file:///notes"
LEGACY = "2025-11-25"
PASSING_TROUBLE = [faults.Status(503), faults.Status(429), faults.Status(408)]


def about_to_send(world, method):
    """Run until the client has let go of this message, which has not yet arrived."""
    world.run(lambda: method in world.transcript())


def changes(world):
    return [type(event.change) for event in world.events if isinstance(event, Changed)]


def hears_a_change(world):
    world.advance(120)
    world.server.notify("notifications/resources/updated", {"uri": URI})
    world.advance(1)
    return changes(world)[-1] is ResourceUpdated


@pytest.mark.parametrize("fault", PASSING_TROUBLE, ids=repr)
@pytest.mark.parametrize("transport", ["http", "exchanges-stream", "sse"])
def test_a_lost_initialized_notification_does_not_spoil_the_session_for_good(transport, fault):
    world = World(ScriptedServer(LEGACY), transport)
    world.submit(requests.call_tool("echo"))
    about_to_send(world, "notifications/initialized")
    world.inject(fault)
    world.advance(60)
    assert world.call(requests.call_tool("echo")).content


@pytest.mark.parametrize("trouble", [[(429, {}, "")], [(408, {}, "")], [(503, {}, "")] * 4], ids=["429", "408", "503s"])
def test_passing_trouble_with_the_first_standing_stream_does_not_leave_listeners_deaf(trouble):
    trouble = list(trouble)
    routes = {"/mcp": lambda request: trouble.pop() if request.method == "GET" and trouble else None}
    world = World(ScriptedServer(LEGACY), "http", routes=routes)
    world.submit(requests.listen(resource_subscriptions=[URI]))
    assert hears_a_change(world)


@pytest.mark.parametrize("mishap", [steps.HangUp(), steps.Silence()], ids=repr)
def test_a_subscription_that_could_not_be_restored_is_tried_again(mishap):
    world = World(ScriptedServer(LEGACY, script={"resources/subscribe": [(), mishap]}), "http")
    world.submit(requests.listen(resource_subscriptions=[URI]))
    world.advance(1)
    world.inject(faults.Expire())
    assert hears_a_change(world)
    assert Gap in changes(world)


def test_a_cut_does_not_hide_the_end_of_the_servers_output():
    world = World(ScriptedServer(script=[steps.HangUp()]))
    call = world.submit(requests.call_tool("echo"))
    world.run(lambda: world.server.ran)
    world.inject(faults.Cut())
    world.run(call)
    assert isinstance(call.error, ConnectionClosedError)
    assert world.call(requests.call_tool("echo")).content


@pytest.mark.parametrize("after", range(14, 32))
def test_an_error_body_that_is_cut_shows_no_part_of_a_credential(after):
    trial = Trial("exchanges", ["2026-07-28"], mode="2026-07-28")
    call = trial.call_tool()
    trial.inject(faults.Status(500, body=f"Not accepted: {TOKEN}"), faults.Cut(after=after))
    trial.run(call)
    assert "Not accepted" in str(call.error) and TOKEN[:4] not in f"{call.error} {vars(call.error)}"


@pytest.mark.parametrize("transport", ["stdio", "exchanges-stream"])
def test_a_listener_that_leaves_does_not_undo_a_subscription_on_its_way(transport):
    world = World(ScriptedServer(LEGACY, script={"resources/subscribe": [steps.Delay(0.5), steps.Reply()]}), transport)
    world.call(requests.send_ping())
    first = world.submit(requests.listen(resource_subscriptions=[URI]))
    world.advance(0.5 + 0.001)
    world.submit(requests.listen(resource_subscriptions=[URI]))
    world.run(lambda: changes(world))
    world.cancel(first)
    assert hears_a_change(world)


def test_a_killed_process_whose_end_is_slow_to_be_heard_is_no_leak():
    trial = Trial("stdio", ["2026-07-28"])
    trial.inject(faults.Lag(1000))
    trial.call_tool()
    trial.finish(patiently=False)
    assert trial.channels == []
