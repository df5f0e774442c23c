"""Each side gets the revision that it speaks."""

from itertools import product

import pytest

from sansmcp import Client, MCPServer, ServerError
from sansmcp.serve import Bridge
from sansmcp.testing import ScriptedServer, steps
from sansmcp_core import REVISIONS, Changed, Progressed, Question, ResourceUpdated, ToolsListChanged, requests
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LATEST,
    LATEST_LEGACY,
    MODERN,
    SUBSCRIPTION_ID_KEY,
)
from tests.serve.support import ANSWERS, Host, Wire, bridged, kinds_between

pytestmark = pytest.mark.anyio
every_pair = pytest.mark.parametrize("ours, theirs", [*product(REVISIONS, REVISIONS)])
both_eras = pytest.mark.parametrize("ours, theirs", [*product((LATEST_LEGACY, LATEST), repeat=2)])
LOG = {"level": "warning", "data": "careful"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def received(server, method):
    return [each for each in server.received if each.get("method") == method]


@every_pair
async def test_everything_crosses(ours, theirs):
    kinds = kinds_between(ours, theirs)
    work = [
        steps.Progress(1, 2),
        steps.Notify("notifications/message", LOG),
        steps.Notify("notifications/message", {"level": "debug", "data": "chatter"}),
        steps.Ask(kinds),
        steps.Ask("roots"),
        steps.Progress(2, 2),
        steps.Reply("done"),
    ]
    tools = {"work": work, "fail": steps.Error(-32050, "No luck", {"why": 1})}
    server = ScriptedServer(theirs, tools=tools, resources={"a://b": "text"}, prompts={"hello": "Hello"})
    async with bridged(server) as (_, bridge):
        host = Host(bridge, ours, log_level="info")
        assert [tool.name for tool in (await host.call(requests.list_tools())).tools] == ["work", "fail"]
        assert host.session.server.protocol_version == ours
        assert host.session.server.server_info.name == "scripted"
        assert (await host.tool("work")).text == "done"
        assert [each.kind for each in host.seen(Question)] == [*kinds, "roots"]
        assert [each.progress for each in host.seen(Progressed)] == [1, 2]
        assert host.logs == ["careful"]
        assert [answer for ran in server.ran for answer in ran.answers] == [ANSWERS[each] for each in (*kinds, "roots")]
        assert sum(ran.round == 0 for ran in server.ran) == 1

        assert (await host.call(requests.get_prompt("hello"))).messages[0].content.text == "Hello"
        assert (await host.call(requests.read_resource("a://b"))).contents[0].text == "text"
        assert (await host.call(requests.list_resource_templates())).resource_templates == []
        if theirs != REVISIONS[0]:
            completing = requests.complete({"type": "ref/prompt", "name": "hello"}, {"name": "a", "value": ""})
            assert (await host.call(completing)).completion.values == []
        with pytest.raises(ServerError) as raised:
            await host.tool("fail")
        assert (raised.value.code, raised.value.message, raised.value.data) == (-32050, "No luck", {"why": 1})


@both_eras
async def test_pages_keep_their_cursors(ours, theirs):
    server = MCPServer("paged", revisions=theirs, page_size=2)
    for name in "abc":
        server.add_tool(lambda: None, name)
    async with bridged(server) as (_, bridge):
        host = Host(bridge, ours)
        first = await host.call(requests.list_tools())
        second = await host.call(requests.list_tools(cursor=first.next_cursor))
        assert ([tool.name for tool in first.tools + second.tools], second.next_cursor) == (["a", "b", "c"], None)


@both_eras
async def test_a_cancellation_reaches_the_server(ours, theirs):
    server = ScriptedServer(theirs, tools={"slow": steps.Silence()})
    async with bridged(server) as (world, bridge):
        await (wire := Wire(world, bridge, ours)).start()
        id = wire.request("tools/call", name="slow")
        await world.sleep(1)
        wire.send(method="notifications/cancelled", params={"requestId": id})
        await world.sleep(1000)
        assert [ran.cancelled for ran in server.ran] == [True]
        assert wire.replies(id) == []


@both_eras
async def test_change_notices_cross_and_outlast_a_crash(ours, theirs):
    server = ScriptedServer(theirs, tools={"crash": steps.Crash(3, "Out of ink")}, resources={"a://b": ""})
    async with bridged(server) as (world, bridge):
        host = Host(bridge, ours)
        host.submit(requests.listen(tools_list_changed=True, resource_subscriptions=["a://b"]))

        async def news():
            host.events.clear()
            await world.sleep(5)
            return [each.change for each in host.seen(Changed)]

        [listening] = await news()
        assert listening.honored.resource_subscriptions == ["a://b"]
        expected = [ToolsListChanged(), ResourceUpdated("a://b")]
        for turn in range(2):
            server.notify("notifications/tools/list_changed")
            server.notify("notifications/prompts/list_changed")
            server.notify("notifications/resources/updated", {"uri": "a://b"})
            assert await news() == expected
            with pytest.raises(ServerError, match=r"(?s)code 3.*Out of ink.*may have run"):
                await host.tool("crash", {"turn": turn})
            assert sorted(await news(), key=expected.index) == expected  # either may have changed meanwhile


async def test_a_subscription_that_the_server_ends_is_begun_again_but_not_for_every_call():
    acknowledged = steps.Notify("notifications/subscriptions/acknowledged", {"notifications": {}})
    server = ScriptedServer(script={"subscriptions/listen": [[acknowledged, steps.Reply({})]] * 9})
    async with bridged(server) as (world, bridge):
        await (wire := Wire(world, bridge, LATEST_LEGACY)).start()
        for _ in range(16):  # five seconds each
            await wire.ask("tools/list")
        assert len(received(server, "subscriptions/listen")) == 3


@both_eras
async def test_unknown_members_and_methods_pass_through(ours, theirs):
    odd = {"content": [{"type": "text", "text": "a", "shade": 1}], "novel": [1], "_meta": {"x/y": 2}}
    script = {"tools/call": [steps.Reply(odd)], "x/ray": [[steps.Notify("notifications/x", {"a": 1}), steps.Reply({})]]}
    server = ScriptedServer(theirs, script=script, definitions={"echo": {"colour": "red"}})
    async with bridged(server) as (world, bridge):
        await (wire := Wire(world, bridge, ours)).start()
        assert (await wire.ask("tools/list"))["tools"][0]["colour"] == "red"
        result = await wire.ask("tools/call", name="echo", hint=5, _meta={"x/tenant": "t"})
        assert (result["content"], result["novel"], result["_meta"]["x/y"]) == (odd["content"], [1], 2)
        [call] = received(server, "tools/call")
        assert (call["params"]["hint"], call["params"]["_meta"]["x/tenant"]) == (5, "t")
        assert ("resultType" in await wire.ask("x/ray", depth=2)) == (ours in MODERN)
        assert received(server, "x/ray")[0]["params"]["depth"] == 2
        assert wire.sent("notifications/x")[0]["params"] == {"a": 1}
        assert (await wire.ask("tasks/list"))["code"] == -32601


@both_eras
@pytest.mark.parametrize("subject, params", [("tools/list_changed", {}), ("resources/updated", {"uri": "a://b"})])
async def test_a_change_notice_keeps_its_unknown_members(ours, theirs, subject, params):
    async with bridged(server := ScriptedServer(theirs, resources={"a://b": "text"})) as (world, bridge):
        await (wire := Wire(world, bridge, ours)).start()
        if ours in MODERN:
            wanted = {"toolsListChanged": True, "resourceSubscriptions": ["a://b"]}
            meta = {SUBSCRIPTION_ID_KEY: wire.request("subscriptions/listen", notifications=wanted)}
        else:
            meta = {}
            wire.request("resources/subscribe", uri="a://b")
        await world.sleep(1)
        server.notify(f"notifications/{subject}", params | {"novel": [1], "_meta": {"x/y": 2}})
        await world.sleep(1)
        [notice] = wire.sent(f"notifications/{subject}")
        assert notice["params"] == params | {"novel": [1], "_meta": {"x/y": 2} | meta}


@pytest.mark.parametrize("theirs", [LATEST_LEGACY, LATEST])
@pytest.mark.parametrize(
    "ours, declared, told",
    [
        (LATEST, {}, {}),
        (LATEST, {"elicitation": {"url": {}}, "experimental": {"x": {}}}, ...),
        (LATEST_LEGACY, {"sampling": {"tools": {}}, "tasks": {"list": {}}}, {"sampling": {"tools": {}}}),
        ("2025-06-18", {"elicitation": {"form": {}, "url": {}}}, {"elicitation": {}}),
        ("2025-03-26", {"elicitation": {}, "roots": {}}, {"roots": {}}),
    ],
)
async def test_the_server_is_told_what_the_real_client_can_answer(ours, theirs, declared, told):
    server = ScriptedServer(theirs)
    async with bridged(server, tasks=False) as (world, bridge):
        await (wire := Wire(world, bridge, ours, declared)).start()
        await wire.ask("tools/call", name="echo")
    params = received(server, "tools/call" if theirs in MODERN else "initialize")[-1]["params"]
    keys = (CLIENT_CAPABILITIES_KEY, CLIENT_INFO_KEY) if theirs in MODERN else ("capabilities", "clientInfo")
    capabilities, info = [(params["_meta"] if theirs in MODERN else params)[key] for key in keys]
    assert capabilities == (declared if told is ... else told)
    assert info["name"] == ("sansmcp" if ours in MODERN else "wire")


@both_eras
async def test_a_question_that_the_client_cannot_answer_is_refused_with_the_cause(ours, theirs):
    server = ScriptedServer(theirs, tools={"ask": steps.Ask()})
    async with bridged(server) as (world, bridge):
        await (wire := Wire(world, bridge, ours, {})).start()
        reply = await wire.ask("tools/call", name="ask")
        assert "did not declare elicitation" in str(reply if theirs in MODERN else server.ran[0].answers)
        assert wire.sent("elicitation/create") == []


AUDIO = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "a://b", "name": "Map"}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "ours, result, expected",
    [
        (
            "2024-11-05",
            {"content": [AUDIO]},
            [text("[Audio (audio/wav) was left out: protocol revision 2024-11-05 cannot carry it]")],
        ),
        ("2025-03-26", {"content": [AUDIO, LINK]}, [AUDIO, text("Resource Map: a://b")]),
        ("2025-03-26", {"content": [], "structuredContent": {"a": 1}}, [text('{"a": 1}')]),
        ("2025-03-26", {"content": [text("One")], "structuredContent": {"a": 1}}, [text("One"), text('{"a": 1}')]),
        ("2025-03-26", {"content": [text('{"a":1}')], "structuredContent": {"a": 1}}, [text('{"a":1}')]),
        ("2025-03-26", {"content": [text("One")], "structuredContent": {"result": "One"}}, [text("One")]),
        ("2025-11-25", {"content": [], "structuredContent": [1, 2]}, [text("[1, 2]")]),
    ],
)
async def test_what_an_older_revision_cannot_carry_is_put_in_words(ours, result, expected):
    async with bridged(ScriptedServer(tools={"it": steps.Reply(result)})) as (world, bridge):
        await (wire := Wire(world, bridge, ours)).start()
        assert await wire.ask("tools/call", name="it") == {"content": expected}


async def test_a_form_with_titled_and_multiple_choices_reaches_an_older_client():
    sizes = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
    fields = {"size": {"type": "string", "oneOf": sizes}, "with": {"type": "array", "items": {"enum": ["ham", "egg"]}}}
    form = {"message": "Order", "requestedSchema": {"type": "object", "properties": fields}}
    server = ScriptedServer(tools={"order": steps.Ask({"method": "elicitation/create", "params": form})})
    async with bridged(server) as (_, bridge):
        host = Host(bridge, "2025-06-18", lambda _: {"action": "accept", "content": {"size": "l", "with": "ham, egg"}})
        await host.tool("order")
    assert host.seen(Question)[0].params.requested_schema["properties"] == {
        "size": {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]},
        "with": {"type": "string", "description": "Separate your choices with commas: ham, egg"},
    }
    assert server.ran[-1].answers == [{"action": "accept", "content": {"size": "l", "with": ["ham", "egg"]}}]


async def test_a_url_to_visit_gets_the_id_that_the_handshake_era_requires():
    visit = {"method": "elicitation/create", "params": {"mode": "url", "message": "Pay", "url": "https://pay.test"}}
    async with bridged(ScriptedServer(tools={"pay": steps.Ask(visit)})) as (_, bridge):
        await (host := Host(bridge, LATEST_LEGACY, lambda _: {"action": "accept"})).tool("pay")
    assert host.seen(Question)[0].params.elicitation_id


async def test_sampling_is_fitted_in_both_directions():
    params = {"messages": [{"role": "user", "content": [text("Hear"), AUDIO]}], "maxTokens": 5}
    server = ScriptedServer(tools={"it": steps.Ask({"method": "sampling/createMessage", "params": params})})
    async with bridged(server) as (_, bridge):
        await (host := Host(bridge, "2024-11-05")).tool("it")
    assert [each.content.text[:6] for each in host.seen(Question)[0].params.messages] == ["Hear", "[Audio"]

    server = ScriptedServer("2024-11-05", tools={"it": steps.Ask("sampling")})
    async with bridged(server) as (_, bridge):
        await Host(bridge, LATEST, lambda _: ANSWERS["sampling"] | {"content": [text("a"), text("b")]}).tool("it")
    assert server.ran[0].answers[0]["content"] == text("a\nb")


VISITS = {"elicitations": [{"mode": "url", "message": "Pay", "url": "https://pay.test", "elicitationId": "1"}]}


@pytest.mark.parametrize(
    "ours, theirs, method, error, code, words",
    [
        (LATEST, LATEST_LEGACY, "resources/read", steps.Error(-32002, "Gone"), -32602, "Gone"),
        (LATEST_LEGACY, LATEST, "resources/read", steps.Error(-32602, "Gone", {"uri": "a://b"}), -32002, "Gone"),
        (LATEST, LATEST_LEGACY, "tools/call", steps.Error(-32042, "Visit", VISITS), -32603, "Pay: https://pay.test"),
        (LATEST_LEGACY, LATEST_LEGACY, "tools/call", steps.Error(-32042, "Visit", VISITS), -32042, "Visit"),
        # As the official Python SDK 1.x words them. The same words with another code, or in another era, are left be.
        (LATEST, LATEST_LEGACY, "resources/read", steps.Error(0, "Unknown resource: a://b"), -32602, "Unknown"),
        (LATEST, LATEST_LEGACY, "resources/read", steps.Error(-32603, "Unknown resource: disk"), -32603, "Unknown"),
        (LATEST, LATEST_LEGACY, "x/ray", steps.Error(-32602, "Invalid request parameters"), -32601, "Invalid"),
        (LATEST, LATEST, "x/ray", steps.Error(-32602, "Invalid request parameters"), -32602, "Invalid"),
        # A client would send its call again for these two, and the tool would run twice.
        (LATEST, LATEST, "tools/call", steps.Error(-32020, "Mismatch"), -32603, "Mismatch"),
        (LATEST, LATEST, "tools/call", steps.Error(-32022, "Version"), -32603, "Version"),
    ],
)
async def test_an_error_has_the_code_that_means_the_same(ours, theirs, method, error, code, words):
    async with bridged(ScriptedServer(theirs, script={method: [error]})) as (world, bridge):
        await (wire := Wire(world, bridge, ours)).start()
        reply = await wire.ask(method, name="echo", uri="a://b")
        assert reply["code"] == code and words in reply["message"]


@both_eras
async def test_a_task_is_followed_to_its_result(ours, theirs):
    server = ScriptedServer(theirs, tools={"long": [steps.Task(), steps.Delay(3), steps.Ask(), steps.Reply("done")]})
    async with bridged(server) as (_, bridge):
        host = Host(bridge, ours)
        assert (await host.call(requests.list_tools())).tools[0].execution is None
        capabilities = host.session.server.server_capabilities
        assert (capabilities.tasks, capabilities.extensions) == (None, None)
        assert (await host.tool("long")).text == "done"
        assert server.ran[0].answers[0]["content"] == {"name": "Ann"}


@pytest.mark.parametrize("ours", [LATEST_LEGACY, LATEST])
async def test_roots_that_a_server_wants_outside_a_call_are_asked_for_once_there_is_a_way(ours):
    server = ScriptedServer(LATEST_LEGACY, script={"tools/list": [steps.Ask("roots")]})
    async with bridged(server) as (world, bridge):
        listing = (host := Host(bridge, ours)).submit(requests.list_tools())
        await world.sleep(1)
        await host.tool("echo")
        await world.sleep(1)
        assert listing.result().tools
        assert [each["result"] for each in server.received if "result" in each] == [ANSWERS["roots"]]


async def test_roots_that_no_call_came_to_carry_are_refused_and_offered_again():
    server = ScriptedServer(LATEST_LEGACY, script={"tools/list": [steps.Ask("roots")]})
    async with bridged(server) as (world, bridge):
        await (host := Host(bridge, LATEST)).call(requests.list_tools())
        assert world.now < 11 and "only during a call" in server.received[-1]["error"]["message"]
        await host.tool("echo")
        assert [each["method"] for each in server.received[-2:]] == ["notifications/roots/list_changed", "tools/call"]


async def test_a_change_of_roots_reaches_the_server():
    async with bridged(server := ScriptedServer(LATEST_LEGACY)) as (world, bridge):
        await Host(bridge, "2025-03-26").call(requests.send_roots_list_changed())
        await world.sleep(1)
        assert len(received(server, "notifications/roots/list_changed")) == 1


@both_eras
async def test_a_server_that_dies_fails_its_calls_with_the_cause_and_is_started_again(ours, theirs):
    server = ScriptedServer(theirs, tools={"slow": steps.Silence(), "crash": steps.Crash(7, "Boom"), "echo": ()})
    async with bridged(server) as (_, bridge):
        host = Host(bridge, ours)
        slow = host.submit(requests.call_tool("slow"))
        with pytest.raises(ServerError, match=r"(?s)code 7.*Boom"):
            await host.tool("crash")
        assert (await host.tool("echo", {"a": 1})).text == '{"a": 1}'
        assert "Boom" in slow.error.message
        assert [ran.name for ran in server.ran] == ["slow", "crash", "echo"]


async def test_a_server_that_cannot_start_fails_the_handshake_which_may_be_tried_again():
    server = ScriptedServer(LATEST_LEGACY, script={"initialize": [steps.Error(-32000, "No licence")] * 2})
    async with bridged(server, mode="legacy") as (world, bridge):
        wire = Wire(world, bridge, LATEST_LEGACY)
        assert "No licence" in (await wire.start())["message"]
        assert wire.caller.revision is None
        assert (await wire.start())["protocolVersion"] == wire.caller.revision == LATEST_LEGACY


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_client_reaches_a_bridge_in_memory(anyio_backend):
    server = MCPServer("old", revisions="2024-11-05")
    server.add_tool(lambda **arguments: arguments["from"], "mail", input_schema={"type": "object"})
    async with Bridge(server) as bridge, Client(bridge) as client:
        assert (client.protocol_version, (await client.call_tool("mail", {"from": "ann"})).text) == (LATEST, "ann")
