"""Nothing crosses callers, and nothing that they leave behind is kept for ever."""

import gc

import pytest

from sansmcp import HttpOptions, MCPServer, ServerConfig, ServerError, StdioServerParameters, UsageError, stdio_client
from sansmcp.serve import Bridge, BridgeLimits
from sansmcp.testing import ScriptedServer, steps
from sansmcp_core import Question, requests
from sansmcp_core.bridge.caller import Caller
from sansmcp_core.bridge.calls import ForwardedCall
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LATEST,
    LATEST_LEGACY,
    LOG_LEVEL_KEY,
)
from sansmcp_core.testing.conversation import ScriptedConversation, ServerOutput
from tests.serve.support import ANSWERS, Host, Wire, bridged

pytestmark = pytest.mark.anyio
either_era = pytest.mark.parametrize("theirs", [LATEST_LEGACY, LATEST])
TOOLS = {
    "echo": (),
    "ask": steps.Ask(),
    "ask_two": steps.Ask(["elicitation", "sampling"]),
    "ask_roots": steps.Ask("roots"),
    "crash": steps.Crash(5),
    "ask_late": [steps.Delay(20), steps.Ask()],
    "slow": steps.Delay(30),
    "fail_late": [steps.Delay(30), steps.Error(message="Too late")],
    "log": [steps.Delay(1), steps.Notify("notifications/message", {"level": "info", "data": "secret"})],
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def handshakes(server):
    return [each["params"] for each in server.received if each.get("method") == "initialize"]


async def post(world, bridge, name, **params):
    """A tool call without a session."""
    wire = Wire(world, bridge, shared=True)
    try:
        return await wire.ask("tools/call", name=name, **params)
    finally:
        wire.caller.close()


def answering(round_):
    answers = {key: ANSWERS[each["method"].split("/")[0]] for key, each in round_["inputRequests"].items()}
    return {"requestState": round_["requestState"], "inputResponses": answers}


@either_era
async def test_each_session_has_its_own_server_and_the_rest_share_one(theirs):
    async with bridged(ScriptedServer(theirs)) as (world, bridge):
        assert world.channels == []
        sessions = [Wire(world, bridge, LATEST_LEGACY) for _ in range(2)]
        for each in sessions:
            await each.start()
        for number in range(3):
            await post(world, bridge, "echo", arguments={"number": number})
        assert len(world.channels) == 3
        sessions[0].caller.close()
        await world.sleep(10_000)
        assert (len(world.channels), [each.closed for each in sessions]) == (2, [True, False])
        assert "cannot be a handshake" in (await Wire(world, bridge, LATEST_LEGACY, shared=True).start())["message"]
    assert sessions[1].closed


async def test_a_modern_server_is_told_of_each_sharer_by_itself():
    async with bridged(server := ScriptedServer(tools=TOOLS), tasks=False) as (world, bridge):
        await Wire(world, bridge, capabilities={}, shared=True).ask("tools/call", name="echo")
        assert (await post(world, bridge, "ask"))["resultType"] == "input_required"
        calls = [each["params"]["_meta"] for each in server.received if each["method"] == "tools/call"]
        assert [sorted(meta[CLIENT_CAPABILITIES_KEY]) for meta in calls] == [[], ["elicitation", "roots", "sampling"]]


@pytest.mark.parametrize("first, told", [("tools/list", [[], ["elicitation"]]), ("tools/call", [[]])])
async def test_an_older_server_is_told_of_a_more_able_sharer_unless_its_state_would_be_lost(first, told, caplog):
    async with bridged(server := ScriptedServer(LATEST_LEGACY)) as (world, bridge):
        await Wire(world, bridge, capabilities={}, shared=True).ask(first, name="echo")
        for capabilities in {"elicitation": {}}, {}, {"elicitation": {"form": {}}}:
            await Wire(world, bridge, capabilities=capabilities, shared=True).ask("tools/list")
        assert [[*each["capabilities"]] for each in handshakes(server)] == told
        assert len(world.channels) == 1
        assert ("can answer more questions" in caplog.text) == (len(told) == 1)


async def test_subscriptions_and_listings_move_to_the_server_that_is_told_of_a_more_able_sharer():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        listener, lister, gone = (Wire(world, bridge, capabilities={}, shared=True) for _ in range(3))
        for each in listener, gone:
            each.request("subscriptions/listen", notifications={"toolsListChanged": True})
        await world.sleep(1)
        gone.caller.close()
        lister.request("tools/list")
        await post(world, bridge, "echo")
        assert ["elicitation" in each["capabilities"] for each in handshakes(server)] == [False, True]
        assert ["tools" in each["result"] for each in lister.received] == [True] and len(world.channels) == 1
        server.notify("notifications/tools/list_changed")
        await world.sleep(1)
        # The first notice is for the move, since a server may offer more to a client that can answer more.
        assert [each["method"].rpartition("/")[2] for each in listener.received] == [
            "acknowledged",
            *["list_changed"] * 2,
        ]


async def test_a_listing_that_moves_still_speaks_for_its_own_sharer():
    """It moves only because the server has yet to show that it is modern."""
    async with bridged(server := ScriptedServer(), tasks=False) as (world, bridge):
        Wire(world, bridge, capabilities={}, shared=True).request("tools/list", **named("ann"))
        await Wire(world, bridge, shared=True).ask("server/discover", **named("bob"))
        [meta] = [each["params"]["_meta"] for each in server.received if each["method"] == "tools/list"]
        assert (meta[CLIENT_INFO_KEY]["name"], meta[CLIENT_CAPABILITIES_KEY]) == ("ann", {})


async def test_a_question_that_could_be_either_callers_is_put_to_neither():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        other = Wire(world, bridge, shared=True)
        id = other.request("tools/call", name="slow")
        assert (await post(world, bridge, "ask"))["resultType"] == "complete"
        assert "cannot tell which of its clients" in server.ran[1].answers[0]["error"]["message"]
        await world.sleep(30)
        assert other.received == other.replies(id) and other.received[0]["result"]["resultType"] == "complete"
        assert (await post(world, bridge, "ask"))["resultType"] == "input_required"


@pytest.mark.parametrize("theirs, transport", [(LATEST_LEGACY, "http-stream"), (LATEST, "stdio")])
async def test_questions_that_name_their_calls_reach_sharers_at_once(theirs, transport):
    async with bridged(server := ScriptedServer(theirs, tools=TOOLS), transport) as (world, bridge):
        rounds = {name: await post(world, bridge, "ask", arguments={"who": name}) for name in ("ann", "bob")}
        for name, round_ in reversed(rounds.items()):
            answers = {key: {"action": "accept", "content": {"name": name}} for key in round_["inputRequests"]}
            retry = answering(round_) | {"inputResponses": answers}
            assert (await post(world, bridge, "ask", arguments={"who": name}, **retry))["resultType"] == "complete"
        heard = {ran.arguments["who"]: ran.answers[0]["content"]["name"] for ran in server.ran if ran.answers}
        assert heard == {"ann": "ann", "bob": "bob"}


async def test_one_clients_calls_may_all_ask_at_once_on_its_own_connection():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (_, bridge):
        host = Host(bridge, LATEST)
        calls = [host.submit(requests.call_tool("ask", {"number": number})) for number in range(3)]
        await host.until(lambda: all(call.done for call in calls))
        assert [call.error for call in calls] == [None] * 3
        assert [ran.answers for ran in server.ran] == [[ANSWERS["elicitation"]]] * 3


async def test_the_question_of_a_call_that_was_given_up_is_not_put_to_the_next_caller(monkeypatch):
    monkeypatch.setattr(ScriptedConversation, "cancel", lambda self, id: None)  # a server may ignore that
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        await (gone := Wire(world, bridge, shared=True)).ask("server/discover")
        gone.request("tools/call", name="ask_late")
        await world.sleep(1)
        gone.caller.close()
        (other := Wire(world, bridge, shared=True)).request("tools/call", name="slow")
        await world.sleep(40)
        assert [each["result"]["resultType"] for each in other.received] == ["complete"]
        assert "cannot tell" in server.ran[0].answers[0]["error"]["message"]
        # The server has answered it by now, so it counts no longer.
        assert (await post(world, bridge, "ask"))["resultType"] == "input_required"


async def test_a_call_that_was_given_up_and_never_answered_counts_until_the_server_is_replaced():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        (gone := Wire(world, bridge, shared=True)).request("tools/call", name="slow")
        await world.sleep(1)
        gone.caller.close()
        await world.sleep(100_000)
        assert (await post(world, bridge, "ask"))["resultType"] == "complete"
        assert "Restart the bridge" in server.ran[1].answers[0]["error"]["message"]
        await post(world, bridge, "crash")
        assert (await post(world, bridge, "ask", arguments={"anew": True}))["resultType"] == "input_required"


async def ask_in_the_background(world, server):
    form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    stray = {"jsonrpc": "2.0", "id": "stray", "method": "elicitation/create", "params": form}
    server.conversations[-1]._outputs.append(ServerOutput(stray, None))  # no step of a script outlives its call
    await world.sleep(1)


def named(name):
    return {"_meta": {CLIENT_INFO_KEY: {"name": name, "version": "1"}}}


async def test_sharers_that_take_turns_keep_their_server_and_their_forms():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        for name in "ann", "bob":
            retry = answering(await post(world, bridge, "ask", **named(name)))
            await post(world, bridge, "ask", **retry, **named(name))
        assert [ran.answers for ran in server.ran] == [[ANSWERS["elicitation"]]] * 2 and len(handshakes(server)) == 1


@pytest.mark.parametrize("tool", ["slow", "fail_late"])
async def test_a_question_that_outlasts_the_call_gets_no_answer_of_that_callers_and_is_the_last(tool):
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        (wire := Wire(world, bridge, shared=True)).request("tools/call", name=tool)
        await world.sleep(1)
        await ask_in_the_background(world, server)
        await world.sleep(30)
        outcome = await post(world, bridge, tool, **answering(wire.received[0]["result"]))
        assert outcome["resultType"] == "complete" if tool == "slow" else outcome["message"] == "Too late"
        assert ["error" in each for each in server.received if each.get("id") == "stray"] == [True]
        assert (await post(world, bridge, "ask"))["resultType"] == "complete"


async def test_a_server_that_has_asked_outside_any_call_is_not_taken_to_ask_for_the_one_in_progress():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        await post(world, bridge, "echo")
        await ask_in_the_background(world, server)
        assert (server.received[-1]["id"], "error" in server.received[-1]) == ("stray", True)
        assert (await post(world, bridge, "ask"))["resultType"] == "complete"
        assert "outside any call" in server.ran[1].answers[0]["error"]["message"]


@pytest.mark.parametrize("transport", ["stdio", "http-stream"])
async def test_a_server_that_would_remember_roots_is_given_no_sharers(transport):
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS), transport) as (world, bridge):
        assert (await post(world, bridge, "ask_roots"))["resultType"] == "complete"
        assert [sorted(each["capabilities"]) for each in handshakes(server)] == [["elicitation", "sampling"]]
        assert "keep one's roots for them all" in server.ran[0].answers[0]["error"]["message"]


async def test_a_modern_server_is_given_each_sharers_roots():
    async with bridged(server := ScriptedServer(tools=TOOLS)) as (world, bridge):
        await post(world, bridge, "ask_roots", **answering(await post(world, bridge, "ask_roots")))
        assert server.ran[-1].answers == [ANSWERS["roots"]]


async def test_an_older_server_that_has_lost_its_state_is_told_of_a_more_able_sharer():
    async with bridged(server := ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        await Wire(world, bridge, capabilities={}, shared=True).ask("tools/call", name="crash")
        await post(world, bridge, "echo")
        assert "elicitation" in handshakes(server)[-1]["capabilities"]


@either_era
@pytest.mark.parametrize("others", [0, 1])
async def test_a_log_message_goes_only_to_the_caller_that_it_must_be_for(theirs, others):
    async with bridged(ScriptedServer(theirs, tools=TOOLS)) as (world, bridge):
        wires = [Wire(world, bridge, shared=True) for _ in range(1 + others)]
        for wire, name in zip(wires, ["log", "slow"], strict=False):
            wire.request("tools/call", name=name, _meta={LOG_LEVEL_KEY: "debug"})
        await world.sleep(40)
        assert [len(wire.sent("notifications/message")) for wire in wires] == ([0, 0] if others else [1])


@either_era
async def test_a_request_state_is_good_once_and_only_for_its_call(theirs):
    async with bridged(server := ScriptedServer(theirs, tools=TOOLS)) as (world, bridge):
        retry = answering(await post(world, bridge, "ask", arguments={"a": 1}))
        stranger = await Wire(world, bridge).ask("tools/call", name="ask", arguments={"a": 1}, **retry)
        refused = [
            stranger,  # on another connection
            await post(world, bridge, "ask", arguments={"a": 2}, **retry),
            await post(world, bridge, "echo", arguments={"a": 1}, **retry),
            await post(world, bridge, "ask", arguments={"a": 1}, **retry | {"requestState": "state 1"}),
            await post(world, bridge, "ask", arguments={"a": 1}, **retry | {"requestState": ""}),
        ]
        assert (await post(world, bridge, "ask", arguments={"a": 1}, **retry))["resultType"] == "complete"
        refused.append(await post(world, bridge, "ask", arguments={"a": 1}, **retry))
        assert {(each["code"], "requestState" in each["message"]) for each in refused} == {(-32602, True)}
        assert [ran.round for ran in server.ran] == ([0, 1] if theirs == LATEST else [0])


@either_era
async def test_questions_come_in_one_round_and_what_is_left_unanswered_is_asked_again(theirs):
    async with bridged(ScriptedServer(theirs, tools=TOOLS)) as (world, bridge):
        retry = answering(first := await post(world, bridge, "ask_two"))
        assert len(first["inputRequests"]) == 2
        left, _ = retry["inputResponses"].popitem()
        second = await post(world, bridge, "ask_two", **retry)
        assert [*second["inputRequests"]] == [left] and second["requestState"] != first["requestState"]
        assert (await post(world, bridge, "ask_two", **answering(second)))["resultType"] == "complete"


async def test_a_call_that_fails_while_it_is_held_tells_the_cause_when_its_caller_is_back():
    server = ScriptedServer(LATEST_LEGACY, tools=TOOLS)
    async with bridged(server) as (world, bridge):
        retry = answering(await post(world, bridge, "ask"))
        await post(world, bridge, "crash")
        assert "exited with code 5" in (await post(world, bridge, "ask", **retry))["message"]
        assert [ran.name for ran in server.ran] == ["ask", "crash"]


async def test_held_calls_are_bounded_and_expire():
    server, limits = ScriptedServer(LATEST_LEGACY, tools=TOOLS), BridgeLimits(max_held_calls=2, held_seconds=60)
    async with bridged(server, "http-stream", bridge_limits=limits) as (world, bridge):
        first, _, third = [await post(world, bridge, "ask", arguments={"number": number}) for number in range(3)]
        assert third["resultType"] == "complete" and "max_held_calls" in str(server.ran[2].answers)
        await world.sleep(60)
        assert [ran.cancelled for ran in server.ran] == [True, True, False]
        assert (await post(world, bridge, "ask", arguments={"number": 0}, **answering(first)))["code"] == -32602
        assert (await post(world, bridge, "ask"))["resultType"] == "input_required"


async def test_open_requests_are_bounded():
    server = ScriptedServer(tools=TOOLS)
    async with bridged(server, bridge_limits=BridgeLimits(max_open_requests=1)) as (world, bridge):
        Wire(world, bridge, shared=True).request("tools/call", name="slow")
        assert "max_open_requests" in (await post(world, bridge, "echo"))["message"]
        await world.sleep(30)
        assert (await post(world, bridge, "echo"))["resultType"] == "complete"


async def test_nothing_is_kept_of_callers_that_have_gone():
    async with bridged(ScriptedServer(LATEST_LEGACY, tools=TOOLS)) as (world, bridge):
        gc.collect()
        before = sum(isinstance(each, Caller | ForwardedCall) for each in gc.get_objects())
        await post(world, bridge, "ask", **answering(await post(world, bridge, "ask")))
        await post(world, bridge, "ask", arguments={"left": True})
        await (session := Wire(world, bridge, LATEST_LEGACY)).start()
        session.request("tools/call", name="ask")
        await world.sleep(1)
        session.caller.close()
        del session
        await world.sleep(10_000)
        gc.collect()
        assert sum(isinstance(each, Caller | ForwardedCall) for each in gc.get_objects()) <= before


async def test_each_message_names_the_request_that_it_belongs_to():
    server = ScriptedServer(LATEST_LEGACY, tools={"ask": [steps.Progress(1), steps.Ask()]})
    async with bridged(server) as (world, bridge):
        await (wire := Wire(world, bridge, LATEST_LEGACY)).start()
        id = wire.request("tools/call", name="ask", _meta={"progressToken": 5})
        await world.sleep(1)
        server.notify("notifications/tools/list_changed")
        await world.sleep(1)
        wire.send(id=id, method="ping")
        wire.caller.receive("junk")
        wire.caller.abandon(id)
        await world.sleep(1)
        kinds = [each.get("method") or each["error"]["code"] for each in wire.received[1:]]
        assert [*zip(kinds, wire.about[1:], strict=True)] == [
            ("notifications/progress", id),
            ("elicitation/create", id),
            ("notifications/tools/list_changed", None),
            (-32600, None),
            (-32600, None),
            ("notifications/cancelled", None),
        ]


async def test_a_client_that_has_sent_its_last_still_gets_its_answers():
    async with bridged(ScriptedServer(tools=TOOLS)) as (world, bridge):
        wire = Wire(world, bridge)
        ids = [wire.request("tools/call", name=name) for name in ("log", "slow")]
        wire.caller.finish()
        await world.sleep(10)
        assert [[*wire.replies(id)[0]][-1] for id in ids] == ["result", "error"]
        assert (wire.closed, world.channels) == (True, [])


def rule(name):
    return {"echo": "ask", "slow": "deny"}.get(name, "allow")


@pytest.mark.parametrize("ours", [LATEST_LEGACY, LATEST])
async def test_tool_rules_hold_and_the_real_user_is_asked(ours):
    async with bridged(server := ScriptedServer(tools=TOOLS), tool_rules=[rule]) as (world, bridge):
        actions = iter(["decline", "accept"])
        host = Host(bridge, ours, lambda _: {"action": next(actions)})
        assert "slow" not in [tool.name for tool in (await host.call(requests.list_tools())).tools]
        for asker, name, words in [
            (host, "slow", "slow"),
            (host, "echo", "not approved"),
            (Host(bridge, ours, None), "echo", "needs approval.*did not declare elicitation"),
        ]:
            with pytest.raises(ServerError, match=words):
                await asker.tool(name)
        (wire := Wire(world, bridge, LATEST_LEGACY)).send(method="tools/call", params={"name": "slow"})
        await wire.start()
        wire.send(method="tools/call", params={"name": "slow"})
        await host.tool("echo", {"to": "ann"})
        await host.tool("log")
        assert [ran.name for ran in server.ran] == ["echo", "log"]
        assert host.seen(Question)[-1].params.message == 'Allow the tool echo to run with the arguments {"to": "ann"}?'


async def test_the_applications_own_approval_takes_the_place_of_the_users():
    async with bridged(ScriptedServer(tools=TOOLS), approve=lambda call: call.tool.name == "echo") as (_, bridge):
        await (host := Host(bridge, LATEST)).tool("echo")
        with pytest.raises(ServerError, match="not approved"):
            await host.tool("log")
        assert host.seen(Question) == []


URL = "https://mcp.test/mcp"


@pytest.mark.parametrize(
    "server, options, lends",
    [
        (URL, {}, False),
        (StdioServerParameters("server"), {}, False),
        (stdio_client(StdioServerParameters("server")), {}, False),
        (MCPServer("here"), {}, False),
        (f"{URL}?key=1", {}, True),
        ("https://ann:word@mcp.test/mcp", {}, True),
        (URL, {"auth": lambda: "token"}, True),
        (URL, {"http_client": HttpOptions(headers={"X-Key": "1"})}, True),
        (ServerConfig(name="a", url=URL, headers={"X-Key": "1"}), {}, True),
        (ServerConfig(name="a", url=URL).updated(auth=("ann", "word")), {}, True),
    ],
)
def test_a_bridge_knows_whether_it_lends_credentials(server, options, lends):
    assert Bridge(server, **options).lends == Bridge.of_group({"a": server}, **options).lends == lends


def test_a_callback_that_would_never_be_asked_is_refused():
    with pytest.raises(UsageError, match="takes no elicitation_callback"):
        Bridge(URL, elicitation_callback=print)


async def test_a_target_that_is_none_fails_each_call_with_the_reason():
    async with Bridge(5) as bridge:
        with pytest.raises(ServerError, match="It was given int"):
            await Host(bridge, LATEST_LEGACY).tool("echo")
