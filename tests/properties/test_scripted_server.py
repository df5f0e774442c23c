"""The scripted server, driven by hand as `sansmcp.testing` drives it."""

import pytest

from sansmcp_core import REVISIONS, UsageError
from sansmcp_core.protocol import methods
from sansmcp_core.protocol.revisions import LATEST, MODERN, PROTOCOL_VERSION_KEY, SUBSCRIPTION_ID_KEY
from sansmcp_core.testing import ScriptedServer, steps
from tests import spec_data

LEGACY = "2025-06-18"
ECHO = {"name": "echo", "arguments": {"a": 1}}
UPDATED = "notifications/resources/updated"


class Caller:
    def __init__(self, revision=LATEST, **options):
        self.server = ScriptedServer(revision, **options)
        self.conversation = self.server.connect(0)
        self.meta = {PROTOCOL_VERSION_KEY: revision} if revision in MODERN else {}
        self.id = 0
        if not self.meta:
            self.ask("initialize", {"protocolVersion": "2025-11-25"})
            self.send({"method": "notifications/initialized"})

    def drain(self):
        return [output.what for output in iter(self.conversation.poll, None)]

    def send(self, message):
        self.conversation.receive({"jsonrpc": "2.0", **message}, 0)
        return self.drain()

    def ask(self, method, params=None, **meta):
        self.id += 1
        return self.send({"id": self.id, "method": method, "params": {**(params or {}), "_meta": self.meta | meta}})


@pytest.mark.parametrize("revision", REVISIONS)
def test_the_usual_replies_fit_the_published_schema(revision):
    caller = Caller(revision, resources={"file:///a": "A"}, prompts={"echo": "Hello"})
    for name, method in methods.CLIENT_REQUESTS.items():
        [said] = caller.ask(name, {**ECHO, "uri": "file:///a", "protocolVersion": revision, "notifications": {}})
        spec_data.validate(said, "JSONRPCMessage", revision)
        if revision not in method.span or name.startswith("tasks/"):
            assert "error" in said
        elif name == "subscriptions/listen":
            spec_data.validate(said, "SubscriptionsAcknowledgedNotification", revision)
        else:
            spec_data.validate(said["result"], method.result_type.__name__, revision)


@pytest.mark.parametrize("kind", ["elicitation", "sampling", "roots"])
def test_the_stock_questions_fit_the_published_schema(kind):
    [request] = Caller(LEGACY, script=[steps.Ask(kind)]).ask("tools/call", ECHO)
    spec_data.validate(request, spec_data.definition_of(request["method"], LEGACY), LEGACY)
    [reply] = Caller(script=[steps.Ask(kind)]).ask("tools/call", ECHO)
    spec_data.validate(reply["result"], "InputRequiredResult", LATEST)


def test_a_tool_is_a_function_or_a_behaviour_and_a_script_comes_first():
    tools = {"add": lambda a, b: a + b, "broken": steps.Error(7, "no", {"why": "not"})}
    caller = Caller(tools=tools, script=[steps.Reply("scripted")])

    def call(name, **arguments):
        [reply] = caller.ask("tools/call", {"name": name, "arguments": arguments})
        return reply.get("error") or (reply["result"]["content"][0]["text"], reply["result"].get("isError"))

    assert call("add", a=1, b=2) == ("scripted", None)
    assert call("add", a=1, b=2) == ("3", None)
    assert call("add", a=1, b="2") == ("TypeError: unsupported operand type(s) for +: 'int' and 'str'", True)
    assert call("broken") == {"code": 7, "message": "no", "data": {"why": "not"}}
    assert call("absent")["code"] == -32602
    assert [each.name for each in caller.server.ran] == ["add", "add", "add", "broken"]
    assert len(caller.server.received) == 5


@pytest.mark.parametrize(("revision", "code"), [(LEGACY, -32002), (LATEST, -32602)])
def test_a_missing_resource_has_the_code_of_its_era(revision, code):
    assert Caller(revision).ask("resources/read", {"uri": "file:///none"})[0]["error"]["code"] == code


def test_steps_come_in_order_and_wait_for_their_time():
    odd = steps.Raw({"id": ..., "result": None})
    log = steps.Notify("notifications/message", {"level": "info", "data": 1})
    caller = Caller(script=[[steps.Progress(1, 2), steps.Delay(5), steps.Garbage("hi"), log, odd]])
    [progress] = caller.ask("tools/call", ECHO, progressToken="p")
    assert progress["params"] == {"progressToken": "p", "progress": 1, "total": 2}
    assert caller.conversation.deadline == 5
    caller.conversation.tick(4.9)
    assert caller.drain() == []
    caller.conversation.tick(5)
    garbage, logged, reply = iter(caller.conversation.poll, None)
    assert garbage[:3] == (steps.Garbage("hi"), 1, False)
    assert logged.what["params"] == log.params
    assert reply[:3] == ({"id": 1, "result": None}, 1, True)
    assert caller.conversation.deadline is None


def test_progress_needs_a_token():
    assert len(Caller(script=[steps.Progress(1)]).ask("tools/call", ECHO)) == 1


def test_a_cancelled_call_stops_and_is_marked():
    caller = Caller(script=[steps.Delay(5)])
    caller.ask("tools/call", ECHO)
    caller.send({"method": "notifications/cancelled", "params": {"requestId": 1}})
    assert caller.conversation.deadline is None and caller.server.ran[0].cancelled


def test_nothing_follows_a_crash():
    caller = Caller(script=[steps.Delay(1), steps.Crash(3, "boom")])
    caller.ask("tools/call", ECHO)
    assert caller.ask("tools/call", ECHO) == [steps.Crash(3, "boom")]
    assert caller.ask("tools/list") == [] and caller.conversation.deadline is None


def test_a_legacy_call_goes_on_once_all_its_questions_are_answered():
    caller = Caller(LEGACY, script=[[steps.Ask(()), steps.Ask(["roots", {"method": "ping"}])]])
    roots, ping = caller.ask("tools/call", ECHO)
    assert caller.send({"id": ping["id"], "result": {}}) == caller.send({"id": "unasked", "result": {}}) == []
    assert "result" in caller.send({"id": roots["id"], "error": {"code": 1}})[0]
    assert caller.server.ran[0].answers == [{}, {"error": {"code": 1}}]


def test_a_request_state_works_for_its_own_call_only_and_after_a_restart():
    caller = Caller(script=[steps.Ask("roots")])
    state = caller.ask("tools/call", ECHO)[0]["result"]["requestState"]
    for wrong in ({"name": "echo", "requestState": state}, {**ECHO, "requestState": state.strip()}):
        assert "was not issued" in caller.ask("tools/call", wrong)[0]["error"]["message"]
    caller.conversation = caller.server.connect(0)
    [reply] = caller.ask("tools/call", {**ECHO, "requestState": state, "inputResponses": {"q1": {"roots": []}}})
    assert reply["result"]["structuredContent"] == {"a": 1}
    assert [(each.round, each.answers) for each in caller.server.ran] == [(0, []), (1, [{"roots": []}])]


def test_a_legacy_update_goes_only_to_a_subscriber():
    caller = Caller(LEGACY)
    heard = []
    for method in ("ping", "resources/subscribe", "resources/unsubscribe"):
        caller.ask(method, {"uri": "a:"})
        caller.server.notify(UPDATED, {"uri": "a:"})
        heard.append(len(caller.drain()))
    assert heard == [0, 1, 0]


def test_a_modern_change_goes_only_to_a_listener_that_asked_for_it():
    caller = Caller(script=[steps.Notify("notifications/tools/list_changed")])
    caller.ask("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a:"]}})
    caller.ask("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    caller.server.notify(UPDATED, {"uri": "b:"})
    caller.server.notify(UPDATED, {"uri": "a:"})
    said = caller.ask("tools/call", ECHO)
    assert [each["params"]["_meta"][SUBSCRIPTION_ID_KEY] for each in said[:-1]] == [1, 2]


@pytest.mark.parametrize(
    ("probe", "first", "second"),
    [
        ("error", ["error"], ["result"]),
        ("ignore", [], ["result"]),
        ("die", ["crash"], []),
        ("die_later", [], ["crash"]),
        ("hang", [], []),
    ],
)
def test_an_old_server_meets_the_probe_in_its_own_way(probe, first, second):
    conversation = ScriptedServer(LEGACY, probe=probe).connect(0)
    for id, method, expected in ((1, "server/discover", first), (2, "initialize", second)):
        conversation.receive({"id": id, "method": method}, 0)
        said = [output.what for output in iter(conversation.poll, None)]
        assert [[*each][-1] if isinstance(each, dict) else "crash" for each in said] == expected


def test_a_slow_starter_reads_nothing_until_it_is_up():
    conversation = ScriptedServer(startup=45).connect(10)
    conversation.receive({"id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY}}, 11)
    assert conversation.poll() is None and conversation.deadline == 55
    conversation.tick(55)
    assert conversation.poll().what["error"]["data"] == {"supported": [LATEST], "requested": LEGACY}


def test_a_legacy_server_serves_nothing_before_the_handshake_is_complete():
    conversation = ScriptedServer(LEGACY).connect(0)
    conversation.receive({"id": 1, "method": "initialize"}, 0)
    conversation.receive({"id": 2, "method": "tools/list"}, 0)
    assert [[*output.what][-1] for output in iter(conversation.poll, None)] == ["result", "error"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ScriptedServer("2025"), "A revision must be one of"),
        (lambda: ScriptedServer(probe="explode"), "probe must be one of"),
        (lambda: ScriptedServer(script=steps.Crash()), "A script is a list"),
        (lambda: ScriptedServer(script=[steps.Crash]), "A behaviour is made of steps"),
        (lambda: ScriptedServer(tools={"a": "text"}), "A behaviour is made of steps"),
        (lambda: steps.Ask("weather"), "A question must be one of"),
        (lambda: ScriptedServer(tools={"a": steps.Silence}), "A behaviour is made of steps"),
        (lambda: steps.Error("boom"), "Error.code must be a whole number"),
        (lambda: steps.Delay(float("nan")), "0 or more"),
        (lambda: steps.Reply(42), "text or a wire dict"),
        (lambda: steps.Raw("{}"), "must be a dict"),
    ],
)
def test_a_mistake_is_named_at_once(build, message):
    with pytest.raises(UsageError, match=message):
        build()
