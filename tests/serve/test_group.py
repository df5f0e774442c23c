"""A whole group as one server."""

import json
from contextlib import asynccontextmanager

import pytest

from sansmcp import Client, MCPServer, ServerError
from sansmcp.serve import Bridge
from sansmcp.testing import ScriptedServer, World, steps
from sansmcp_core import Changed, Progressed, Question, ResourceUpdated, ToolsListChanged, requests
from sansmcp_core.protocol.revisions import LATEST, LATEST_LEGACY, REVISIONS, SUBSCRIPTION_ID_KEY
from tests.serve.support import ANSWERS, Host, Wire, kinds_between

pytestmark = pytest.mark.anyio
either_era = pytest.mark.parametrize("ours", [LATEST_LEGACY, LATEST])
LINK = {"type": "resource_link", "uri": "a://b", "name": "b"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def grouped(tools, **options):
    """An old server and a new one, with the same things on offer."""
    offers = {"resources": {"a://b": "text"}, "prompts": {"hello": "Hello"}}
    worlds = {
        name: World(ScriptedServer(revision, tools=tools, **offers))
        for name, revision in {"old": LATEST_LEGACY, "new": LATEST}.items()
    }
    async with Bridge.of_group(worlds, **options) as bridge:
        yield worlds["old"], worlds["new"], bridge
    for world in worlds.values():
        world.check()


@pytest.mark.parametrize("ours", REVISIONS)
async def test_everything_crosses_under_the_groups_names(ours):
    kinds = kinds_between(ours)
    log = steps.Notify("notifications/message", {"level": "error", "data": "careful"})
    work = [steps.Progress(1), log, steps.Delay(1), steps.Ask(kinds), steps.Reply({"content": [LINK], "novel": 1})]
    async with grouped({"work": work}) as (*worlds, bridge):
        host = Host(bridge, ours, log_level="info", strict=False)
        assert [tool.name for tool in (await host.call(requests.list_tools())).tools] == ["old__work", "new__work"]
        for name, world in zip(("old", "new"), worlds, strict=True):
            host.events.clear()
            result, uri = await host.tool(f"{name}__work"), f"group://{name}/a://b"
            assert uri in json.dumps(result.to_wire()["content"]) and result.extra == {"novel": 1}
            assert ([each.progress for each in host.seen(Progressed)], host.logs) == ([1], ["careful"])
            assert world.server.ran[-1].answers == [ANSWERS[kind] for kind in kinds]
            assert uri in [each.uri for each in (await host.call(requests.list_resources())).resources]
            assert (await host.call(requests.read_resource(uri))).contents[0].uri == uri
            assert (await host.call(requests.get_prompt(f"{name}__hello"))).messages[0].content.text == "Hello"
            await host.call(
                requests.complete({"type": "ref/prompt", "name": f"{name}__hello"}, {"name": "a", "value": ""})
            )
            assert world.server.received[-1]["params"]["ref"]["name"] == "hello"


@either_era
async def test_filters_and_rules_hold(ours):
    options = {"exclude_tools": ["old__drop"], "tool_rules": [lambda name: "ask" if name == "drop" else "allow"]}
    async with grouped({"echo": (), "drop": ()}, **options) as (old, new, bridge):
        actions = iter(["decline", "accept"])
        host = Host(bridge, ours, lambda _: {"action": next(actions)})
        listed = [tool.name for tool in (await host.call(requests.list_tools())).tools]
        assert listed == ["old__echo", "new__echo", "new__drop"]
        for asker, name, words in [
            (host, "old__drop", "no tool"),
            (host, "new__drop", "not approved"),
            (Host(bridge, ours, None), "new__drop", "needs approval"),
        ]:
            with pytest.raises(ServerError, match=words):
                await asker.tool(name)
        await host.tool("new__echo")
        await host.tool("new__drop")
        assert (old.server.ran, [ran.name for ran in new.server.ran]) == ([], ["echo", "drop"])
        assert "drop of the server new" in host.seen(Question)[0].params.message


@either_era
async def test_changes_are_told(ours):
    async with grouped({"echo": ()}) as (old, new, bridge):
        host, uris = Host(bridge, ours), ["group://old/a://b", "group://new/a://b"]
        host.submit(requests.listen(tools_list_changed=True, resource_subscriptions=[*uris, "group://none/a"]))
        await old.sleep(5)
        for world, uri in zip((old, new), uris, strict=True):
            world.server.tools["more"] = ()
            world.server.notify("notifications/tools/list_changed")
            await old.sleep(5)
            world.server.notify("notifications/resources/updated", {"uri": "a://b"})
            await old.sleep(5)
            assert [each.change for each in host.seen(Changed)[-2:]] == [ToolsListChanged(), ResourceUpdated(uri)]
        assert host.seen(Changed)[0].change.honored.resource_subscriptions == uris
        assert len((await host.call(requests.list_tools())).tools) == 4


@either_era
async def test_a_request_keeps_its_unknown_members(ours):
    async with grouped({"echo": ()}) as (*worlds, bridge):
        await (wire := Wire(worlds[0], bridge, ours)).start()
        typed = {"argument": {"name": "a", "value": "", "caret": 0}, "context": {"page": 2}}
        for name, world in zip(("old", "new"), worlds, strict=True):
            prompt = {"type": "ref/prompt", "name": "hello", "shade": 1}
            for method, own, exposed in [
                ("tools/call", {"name": "echo"}, {"name": f"{name}__echo"}),
                ("prompts/get", {"name": "hello"}, {"name": f"{name}__hello"}),
                ("resources/read", {"uri": "a://b"}, {"uri": f"group://{name}/a://b"}),
                ("completion/complete", {"ref": prompt, **typed}, {"ref": prompt | {"name": f"{name}__hello"}}),
            ]:
                await wire.ask(method, **(own | exposed), hint=[5], _meta={"x/tenant": "t"})
                [params] = [each["params"] for each in world.server.received if each.get("method") == method]
                assert {key: params[key] for key in own} == own
                assert (params["hint"], params["_meta"]["x/tenant"]) == ([5], "t")


@either_era
@pytest.mark.parametrize("subject", ["tools/list_changed", "resources/updated"])
async def test_a_change_notice_keeps_its_unknown_members(ours, subject):
    async with grouped({"echo": ()}) as (*worlds, bridge):
        await (wire := Wire(worlds[0], bridge, ours)).start()
        uris, meta, novel = ["group://old/a://b", "group://new/a://b"], {}, {"novel": [1], "_meta": {"x/y": 2}}
        if ours == LATEST:
            wanted = {"toolsListChanged": True, "resourceSubscriptions": uris}
            meta = {SUBSCRIPTION_ID_KEY: wire.request("subscriptions/listen", notifications=wanted)}
        else:
            for uri in uris:
                wire.request("resources/subscribe", uri=uri)
        await worlds[0].sleep(5)
        is_update = subject == "resources/updated"
        for world in worlds:
            world.server.notify(f"notifications/{subject}", novel | ({"uri": "a://b"} if is_update else {}))
            await worlds[0].sleep(5)
        expected = [novel | {"_meta": {"x/y": 2} | meta} | ({"uri": uri} if is_update else {}) for uri in uris]
        assert [each["params"] for each in wire.sent(f"notifications/{subject}")] == expected


async def test_a_notice_of_new_roots_keeps_its_unknown_members():
    async with grouped({"echo": ()}) as (old, _, bridge):
        host = Host(bridge, LATEST_LEGACY)
        await host.call(requests.list_tools())
        await host.call(requests.send_notification("notifications/roots/list_changed", {"novel": 1}))
        await old.sleep(5)
        assert old.server.received[-1]["params"] == {"novel": 1}


@pytest.mark.parametrize("options", [{}, {"idle_seconds": 1}])
async def test_sharers_of_a_group_get_only_their_own_questions(options):
    async with grouped({"ask": steps.Ask(), "slow": steps.Delay(30)}, **options) as (old, _, bridge):
        asker, other = Wire(old, bridge, shared=True), Wire(old, bridge, shared=True)
        await asker.ask("tools/list")  # after which a server may be stopped, and started again by a call
        other.request("tools/call", name="old__slow")
        assert (await asker.ask("tools/call", name="old__ask"))["resultType"] == "complete"
        assert "cannot tell" in str([ran.answers for ran in old.server.ran])
        assert (await asker.ask("tools/call", name="new__ask"))["resultType"] == "input_required"
        assert other.received == []


async def test_a_call_that_was_given_up_keeps_its_own_server_alone_from_asking_sharers():
    tools = {"ask": steps.Ask(), "slow": steps.Delay(30), "crash": steps.Crash()}
    worlds = {name: World(ScriptedServer(LATEST_LEGACY, tools=tools)) for name in "ab"}
    async with Bridge.of_group(worlds) as bridge:
        asker, gone = (Wire(worlds["a"], bridge, shared=True) for _ in range(2))
        gone.request("tools/call", name="a__slow")
        await worlds["a"].sleep(5)
        gone.caller.close()
        await worlds["a"].sleep(1000)
        assert (await asker.ask("tools/call", name="a__ask"))["resultType"] == "complete"
        assert (await asker.ask("tools/call", name="b__ask"))["resultType"] == "input_required"
        await asker.ask("tools/call", name="a__crash")
        assert (await asker.ask("tools/call", name="a__ask"))["resultType"] == "input_required"


@either_era
@pytest.mark.parametrize("names", ["a", "ab"])
async def test_an_unknown_method_reaches_the_one_server_that_it_can_be_for(ours, names):
    script = {"x/ray": [steps.Reply({"seen": True})] * 2}
    tools = {"tell": [steps.Notify("notifications/x", {"a": 1}), steps.Delay(1)]}
    worlds = {name: World(ScriptedServer(LATEST_LEGACY, script=script, tools=tools)) for name in names}
    async with Bridge.of_group(worlds) as bridge:
        await (wire := Wire(worlds["a"], bridge, ours)).start()
        assert (await wire.ask("x/ray", uri="group://a/a://b", depth=2))["seen"]
        assert worlds["a"].server.received[-1]["params"] == {"uri": "a://b", "depth": 2}
        unaddressed = await wire.ask("x/ray")
        assert unaddressed["seen"] if names == "a" else "which of its servers" in unaddressed["message"]
        await wire.ask("tools/call", name="a__tell")
        assert [each["params"] for each in wire.sent("notifications/x")] == [{"a": 1}]


@either_era
async def test_a_cancellation_and_a_crash_reach_one_server_alone(ours):
    async with grouped({"slow": steps.Delay(30), "crash": steps.Crash(4), "echo": ()}) as (old, new, bridge):
        host = Host(bridge, ours)
        kept, dropped = (host.submit(requests.call_tool("new__slow", {"number": number})) for number in range(2))
        await old.sleep(5)
        host.do(host.session.cancel, dropped)
        with pytest.raises(ServerError, match="exited with code 4"):
            await host.tool("old__crash")
        await old.sleep(30)
        assert (kept.done, kept.error, [ran.cancelled for ran in new.server.ran]) == (True, None, [False, True])
        assert (await host.tool("old__echo")).text == "{}"


@pytest.mark.parametrize("seconds", [None, 0, 1])
async def test_a_group_that_is_still_starting_is_closed_too(seconds):
    world = World(ScriptedServer(startup=100))
    async with Bridge.of_group({"slow": world}) as bridge:
        id = (wire := Wire(world, bridge)).request("tools/list")
        if seconds is not None:
            await world.sleep(seconds)
    assert "was closed" in wire.replies(id)[0]["error"]["message"]
    world.check()


async def test_each_servers_instructions_are_given_under_its_name():
    servers = {"a": MCPServer("a", instructions="Be brief"), "b": MCPServer("b")}
    async with Bridge.of_group(servers) as bridge, Client(bridge) as client:
        assert client.instructions == "About the server a:\nBe brief"
