"""What a host sees of a group, on every driver."""

import json
import os
import threading
from math import inf

import anyio
import pytest

from sansmcp import (
    ConfigError,
    ConnectError,
    ConnectionClosedError,
    HttpOptions,
    Limits,
    MCPServer,
    ProcessError,
    RequestTimeoutError,
    StdioServerParameters,
    Timeouts,
    UnsupportedError,
    UsageError,
    load_config,
    types,
)
from sansmcp.server import Context

pytestmark = pytest.mark.anyio
BOTH_ERAS = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
QUICK = Timeouts(shutdown=0.1)


def shop(label, *tools, **options):
    server = MCPServer(label, **options)
    for tool in tools:
        add_tool(server, tool)
    return server


def add_tool(server, tool):
    server.add_tool(lambda: f"{server.name}:{tool}", tool, description=f"About {tool}")


def names(group):
    return [tool.name for tool in group.tools]


def states(group):
    return {name: status.state for name, status in group.servers.items()}


async def text(group, name, arguments=None):
    return (await group.call_tool(name, arguments)).content[0].text


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


async def tasks_left():
    await anyio.wait_all_tasks_blocked()  # on trio, a cancelled timer takes a turn to end
    return [task for task in anyio.get_running_tasks() if task.name == "sansmcp"]


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def from_file(tmp_path, toy, dialect, entries, **options):
    start = {"command": toy().command, "args": toy().args}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {k: start | v for k, v in entries.items()}}))
    return load_config(tmp_path / "mcp.json", dialect, **options)


@BOTH_ERAS
async def test_one_list_over_all_pages_and_each_call_finds_its_server(make_group, revision):
    servers = {"a": shop("a", "find", "buy", revisions=revision, page_size=1), "b 2": shop("b", "find"), "c": shop("c")}
    async with make_group(servers) as group:
        assert states(group) == {"a": "ready", "b 2": "ready", "c": "ready"}
        assert [group.resolve(name) for name in names(group)] == [("a", "find"), ("a", "buy"), ("b 2", "find")]
        assert [await text(group, name) for name in names(group)] == ["a:find", "a:buy", "b:find"]
        assert (group.tools[0].name, group.tools[0].description) == ("a__find", "About find")
        together = names(group)
    async with make_group({"b 2": servers["b 2"]}) as group:
        assert names(group) == together[2:]


async def test_a_name_that_the_model_made_up(make_group):
    async with make_group({"a": shop("a", "find"), "typo": StdioServerParameters("no-such-command")}) as group:
        for name, says in [("find", "did you mean a__find"), ("typo__x", "'typo' has failed: .*no-such-command")]:
            with pytest.raises(UnsupportedError, match=says) as caught:
                await group.call_tool(name)
            assert caught.value.may_have_run is False


async def test_a_files_filters_timeouts_and_bad_entries(make_group, toy, tmp_path):
    entries = {
        "on": {"includeTools": ["pid", "hang", "crash"], "excludeTools": ["crash"], "timeout": 1},
        "off": {"disabled": True, "args": ["-c", f"open({str(tmp_path / 'started')!r}, 'w')"]},
        "bad": {"env": {"A": "${UNSET}"}},
    }
    async with make_group(from_file(tmp_path, toy, "gemini", entries, environ={}), read_timeout_seconds=99) as group:
        assert states(group) == {"on": "ready", "off": "disabled", "bad": "failed"}
        assert isinstance(group.servers["bad"].error, ConfigError)
        assert names(group) == ["on__pid", "on__hang"]
        for hidden in "on__crash", "on__grow":
            with pytest.raises(UnsupportedError):
                await group.call_tool(hidden)
        with pytest.raises(RequestTimeoutError, match=r"0\.001 s"):
            await group.call_tool("on__hang")
        assert await group.call_tool("on__pid", read_timeout_seconds=60)
        assert (await group.refresh("off")).state == "disabled"
    assert not (tmp_path / "started").exists()


async def test_no_filter_lets_in_what_another_keeps_out(make_group):
    server, own = shop("s", *"vwxyz"), {"a": {"exclude_tools": ["x"], "include_tools": [*"vwxyz"]}}
    options = {"include_tools": iter("wxyz"), "exclude_tools": ["w", "b__y"], "options_for": own.get}
    async with make_group({"a": server, "b": server}, **options) as group:
        await group.add("c", server, exclude_tools=["z"])
        assert names(group) == ["a__y", "a__z", "b__x", "b__z", "c__x", "c__y"]


async def test_a_name_in_a_filter_that_matches_no_tool_is_warned_of_once(make_group, caplog):
    servers = {"a": shop("a", "delete", "find"), "b": shop("b", "drop", "read")}
    own = {"b": {"include_tools": ["read", "b__drop"]}}
    names = ["delte", "drop", "a__find", "b__raed", "zzz"]
    async with make_group(servers, exclude_tools=names, options_for=own.get) as group:
        await group.add("c", shop("c", "erase"), exclude_tools=["erase", "find"])
        servers["b"].remove_tool("drop")  # a name that has matched is no mistake
        await group.refresh("b")
    assert [each for each in caplog.messages if "matches no tool" in each] == [
        "'b__drop' in include_tools matches no tool of 'b'; did you mean 'drop'?",
        "'b__raed' in exclude_tools matches no tool of 'a', 'b'; did you mean 'b__read'?",
        "'delte' in exclude_tools matches no tool of 'a', 'b'; did you mean 'delete'?",
        "'zzz' in exclude_tools matches no tool of 'a', 'b'",
        "'find' in exclude_tools matches no tool of 'c'",
    ]


async def test_so_is_one_in_a_file_but_not_one_of_a_server_that_has_not_listed(make_group, toy, tmp_path, caplog):
    entries = {"on": {"excludeTools": ["pid", "pidd"]}, "off": {"disabled": True, "excludeTools": ["x"]}}
    async with make_group(from_file(tmp_path, toy, None, entries), exclude_tools=["off__pay"]):
        assert [each for each in caplog.messages if "matches no tool" in each] == [
            "'pidd' in exclude_tools matches no tool of 'on'; did you mean 'pid'?"
        ]


async def test_commands_go_without_the_options_for_urls(make_group, toy, tmp_path):
    servers = {"plain": toy(), **from_file(tmp_path, toy, None, {"on": {}, "off": {"disabled": True}})}
    async with make_group(servers, http_client=HttpOptions(pool_size=1), auth=("me", "word")) as group:
        assert states(group) == {"plain": "ready", "on": "ready", "off": "disabled"}


@BOTH_ERAS
async def test_it_follows_changes(make_group, revision):
    server, seen = shop("a", "old", revisions=revision, ttl_ms=60_000), []
    async with make_group({"a": server}, on_change=seen.append, exclude_tools=["hidden"]) as group:
        add_tool(server, "hidden")
        add_tool(server, "new")
        server.remove_tool("old")
        await until(lambda: [tool.name for tool in seen[-1].tools] == ["a__new"] if seen else False)
        assert await text(group, "a__new") == "a:new"
        with pytest.raises(UnsupportedError):
            await group.call_tool("a__old")


async def test_a_subscription_that_the_server_ends_is_made_again(make_group, toy):
    async with make_group({"a": toy(LISTEN="end")}) as group:
        assert group.client("a").protocol_version == "2026-07-28"
        await group.call_tool("a__grow", {"name": "one"})
        await until(lambda: "a__one" in names(group))
        await group.call_tool("a__grow", {"name": "two"})
        await until(lambda: "a__two" in names(group))


@pytest.mark.parametrize("listen", ["ignore", "refuse", "die"])
async def test_a_server_that_grants_no_subscription_is_listed_on_request(make_group, toy, listen, monkeypatch):
    monkeypatch.setattr("sansmcp_core.hosting.watch.ACKNOWLEDGEMENT_WAIT", 0.01)
    async with make_group({"a": toy(LISTEN=listen)}) as group:
        await group.call_tool("a__grow", {"name": "new"})
        assert (await group.refresh("a")).tools[-1].name == "a__new"


async def test_servers_that_declare_nothing(make_group, toy):
    servers = {"shy": toy(BARE="serve"), "none": toy(BARE="refuse"), "pinned": shop("pinned", "old")}
    async with make_group(
        servers, options_for=lambda name: {"mode": "2026-07-28"} if name == "pinned" else {}
    ) as group:
        assert [(each.state, len(each.tools)) for each in group.servers.values()] == [("ready", n) for n in (4, 0, 1)]
        add_tool(servers["pinned"], "new")
        await until(lambda: "pinned__new" in names(group))


async def test_wait_brings_the_tools_that_a_call_added(make_group, toy):
    async with make_group({"a": toy()}) as group:
        await group.call_tool("a__grow", {"name": "new"})
        assert await group.wait()
        assert names(group)[-1] == "a__new"


async def test_a_server_that_changes_without_end_holds_nobody_up(make_group, toy):
    async with make_group({"a": toy(RESTLESS=1)}, wait_seconds=inf) as group:
        assert await group.wait()
        assert await text(group, "a__pid")


async def test_a_slow_server_joins_when_it_is_ready(make_group, toy, tmp_path):
    servers = {"slow": toy(GATE=tmp_path / "gate"), "quick": shop("quick", "find")}
    async with make_group(servers, wait_seconds=0.01) as group:
        await until(lambda: group.tools)
        assert await text(group, "quick__find") == "quick:find"
        assert not await group.wait(0.01)
        assert states(group) == {"slow": "connecting", "quick": "ready"}
        with pytest.raises(ConnectError, match="'slow' is connecting"):
            group.client("slow")
        (tmp_path / "gate").touch()
        assert await group.wait(inf)
        assert (names(group)[0], names(group)[-1]) == ("slow__pid", "quick__find")


async def test_a_server_that_never_answers_fails_by_its_own_startup_timeout(make_group, toy, tmp_path):
    own = {"mute": {"timeouts": Timeouts(startup=0.05, shutdown=0.05), "mode": "legacy"}, "a": {}}
    async with make_group({"mute": toy(GATE=tmp_path / "never"), "a": toy()}, options_for=own.get) as group:
        assert states(group) == {"mute": "failed", "a": "ready"}
        assert "startup" in str(group.servers["mute"].error)


async def test_a_crash_is_reported_and_the_server_comes_back_with_its_new_tools(make_group, toy):
    seen = []
    async with make_group({"a": toy(), "b": toy()}, on_change=seen.append) as group:
        await group.call_tool("a__grow", {"name": "forgotten"})
        await group.wait()
        before = await text(group, "a__pid"), await text(group, "b__pid")
        with pytest.raises(ProcessError) as caught:
            await group.call_tool("a__crash")
        assert caught.value.may_have_run
        await until(lambda: "a__forgotten" not in names(group) and states(group)["a"] == "ready")
        assert await text(group, "a__pid") != before[0]
        assert await text(group, "b__pid") == before[1]
    history = [status for status in seen if status.name == "a"]
    assert [status.state for status in history] == ["connecting", "ready", "ready", "reconnecting", "ready"]
    assert (history[3].error.exit_code, len(history[3].tools)) == (3, 5)


async def test_a_server_that_stays_down_loses_its_tools_until_it_is_back(make_group, toy, tmp_path, caplog):
    env = {"BROKEN": str(tmp_path / "broken"), "KEY": "${KEY}"}
    servers = from_file(tmp_path, toy, "claude-code", {"a": {"env": env}}, environ={"KEY": "s3cret"})
    async with make_group(servers) as group:
        (tmp_path / "broken").touch()
        with pytest.raises(ProcessError):
            await group.call_tool("a__crash")
        await until(lambda: states(group) == {"a": "failed"})
        status = group.servers["a"]
        assert group.tools == []
        assert "bad key ${KEY}" in str(status)
        assert "s3cret" not in f"{status!r} {vars(status.error)} {caplog.text}"
        assert any(line.startswith("'a': ") and line.endswith("${KEY}") for line in caplog.messages)
        (tmp_path / "broken").unlink()
        await until(lambda: group.tools)
        assert group.servers["a"].error is None


async def test_max_restarts_0_leaves_a_lost_server_down(make_group, toy):
    async with make_group({"a": toy()}, max_restarts=0) as group:
        with pytest.raises(ProcessError):
            await group.call_tool("a__crash")
        await group.wait()
        assert states(group) == {"a": "failed"}
        with pytest.raises(ProcessError, match="max_restarts is 0"):
            await group.call_tool("a__pid")


async def test_refresh_tries_a_failed_server_now(make_group, toy, tmp_path):
    (tmp_path / "broken").touch()
    async with make_group({"a": toy(BROKEN=tmp_path / "broken")}) as group:
        assert states(group) == {"a": "failed"}
        (tmp_path / "broken").unlink()
        assert (await group.refresh("a")).state == "ready"


async def test_a_bad_target_or_listing_fails_its_own_server_alone(make_group):
    servers = {"number": 7, "url": "ftp://example.invalid", "many": shop("many", *"abc"), "a": shop("a", "find")}
    async with make_group(servers, limits=Limits(max_known_tools=2)) as group:
        assert names(group) == ["a__find"]
        errors = [str(status.error) for status in group.servers.values() if status.state == "failed"]
        assert [word in error for word, error in zip(["int", "http://", "max_known"], errors, strict=True)] == [1] * 3


async def test_adding_and_removing(make_group, toy):
    seen = []
    async with make_group(on_change=seen.append) as group:
        status = await group.add("a", toy(), include_tools=["pid", "hang"])
        assert (status.state, names(group)) == ("ready", ["a__pid", "a__hang"])
        with pytest.raises(UsageError, match="already has a server 'a'"):
            await group.add("a", toy())
        pid = await text(group, "a__pid")
        await group.remove("a")
        assert (group.tools, group.servers, is_running(pid)) == ([], {}, False)
        with pytest.raises(UnsupportedError):
            await group.call_tool("a__pid")
        with pytest.raises(UsageError, match="no server 'a'"):
            await group.remove("a")
        await group.add("a", shop("again", "pid"))
        assert await text(group, "a__pid") == "again:pid"
    assert [status.state for status in seen] == ["connecting", "ready", "closed", "connecting", "ready"]


async def test_removing_a_server_ends_the_wait_for_it(make_group, toy, tmp_path):
    async with make_group(wait_seconds=inf, timeouts=QUICK) as group, anyio.create_task_group() as tasks:

        async def add():
            assert (await group.add("a", toy(GATE=tmp_path / "never"))).state == "closed"

        tasks.start_soon(add)
        await until(lambda: group.servers)
        await group.remove("a")


async def test_options_callbacks_and_each_servers_own_client(make_group):
    server, progress = MCPServer("a", instructions="Be kind"), []
    server.resource("notes://one")(lambda: "a note")

    @server.tool()
    async def ask(context: Context) -> str:
        await context.report_progress(1, 2)
        return str((await context.list_roots()).roots[0].uri)

    def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    async with make_group({"a": server}, list_roots_callback=roots, mode="legacy") as group:
        result = await group.call_tool("a__ask", progress_callback=lambda *step: progress.append(step))
        assert (result.content[0].text, progress) == ("file:///project", [(1, 2, None)])
        client = group.client("a")
        assert (client.instructions, client.protocol_version) == ("Be kind", "2025-11-25")
        assert (await client.read_resource("notes://one")).contents[0].text == "a note"
        with pytest.raises(UsageError, match="belongs to its group"):
            await client.aclose()
        await group.remove("a")
        with pytest.raises(UsageError, match="belongs to its group"):
            await client.__aenter__()


async def test_a_callback_may_use_the_group(make_group, driver):
    def on_change(status):
        inner = group.inner if driver == "sync" else group
        if status.state == "failed":
            return inner.remove(status.name)
        if status.state == "closed":
            return inner.close() if driver == "sync" else inner.aclose()
        raise ValueError("is logged, and stops nothing")

    group = make_group({"a": shop("a", "find")}, on_change=on_change)
    async with group:
        await group.add("bad", 7)
        await until(lambda: states(group) == {"a": "closed"})


async def test_closing_from_another_task_ends_calls_and_leaves_nothing(make_group, toy, tmp_path):
    sent = []
    group = make_group({"a": toy(), "b": toy(), "typo": StdioServerParameters("no-such-command")},
                       trace=lambda _, message: sent.append(message.get("params", {}).get("name")))  # fmt: skip

    async def hang():
        with pytest.raises(ConnectionClosedError):
            await group.call_tool("a__hang")

    async with group, anyio.create_task_group() as tasks:
        pids = [await text(group, f"{name}__pid") for name in "ab"]
        tasks.start_soon(hang)
        await until(lambda: "hang" in sent)
        tasks.start_soon(group.aclose)
        tasks.start_soon(group.aclose)
    assert not any(map(is_running, pids))
    assert (set(states(group).values()), group.tools) == ({"closed"}, [])
    assert "sansmcp-reactor" not in [thread.name for thread in threading.enumerate()]
    assert not await tasks_left()
    for use in lambda: group.call_tool("a__pid"), lambda: group.add("c", toy()), group.wait:
        with pytest.raises(ConnectionClosedError, match="group is closed"):
            await use()
    async with group:
        assert await text(group, "a__pid") not in pids


async def test_the_users_own_exception_comes_out_bare(make_group):
    with pytest.raises(KeyError):
        async with make_group({"a": shop("a")}):
            raise KeyError


@pytest.mark.parametrize("driver", ["asyncio", "trio"])
async def test_cancelling_the_entry_closes_what_it_started(make_group, toy, tmp_path):
    def on_change(status):
        if status.state == "ready":
            scope.cancel()

    group = make_group({"a": toy(), "mute": toy(GATE=tmp_path / "never")}, on_change=on_change, timeouts=QUICK)
    with anyio.CancelScope() as scope:
        async with group:
            pytest.fail("entered")
    assert states(group) == {"a": "closed", "mute": "closed"}
    assert not await tasks_left()


async def test_mistakes_of_use(make_group):
    with pytest.raises(UsageError, match="load_config"):
        make_group("mcp.json")
    with pytest.raises(UsageError, match="wait_seconds"):
        make_group(wait_seconds=-1)
    with pytest.raises(RuntimeError, match="context manager"):
        names(make_group())
    for options, says in ({"mode": "new"}, "mode must be"), ({"include_tools": "find"}, "list of names"):
        with pytest.raises(UsageError, match=says):
            await make_group({"a": shop("a")}, **options).__aenter__()
    async with make_group() as group:
        with pytest.raises(RuntimeError, match="already entered"):
            await group.__aenter__()
        assert await group.wait()
