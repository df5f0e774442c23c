"""Real clients and groups on a `World`: when its time moves, and that each run is the same."""

import asyncio
import math
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import pytest
from hypothesis import find, given, settings, strategies as st

import sansmcp_core.testing
from sansmcp import (
    CallbackClient,
    Client,
    ClientGroup,
    MCPError,
    RequestTimeoutError,
    SyncClient,
    SyncClientGroup,
    UsageError,
    types,
)
from sansmcp.server import Context, MCPServer
from sansmcp.testing import Recorder, Replay, ScriptedServer, World, faults, steps
from sansmcp.testing.virtual import clock
from sansmcp_core import Process, Stdio, Streamable, requests
from sansmcp_core.testing import strategies

pytestmark = pytest.mark.anyio
OLD, NEW = "2025-11-25", "2026-07-28"
WAYS = [(way, era) for way in World.TRANSPORTS for era in (OLD, NEW) if (way, era) != ("sse", NEW)]
every_way = pytest.mark.parametrize(("transport", "revision"), WAYS)
ACCEPT = types.ElicitResult(action="accept", content={"name": "Ada"})
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
approx = partial(pytest.approx, abs=0.1)


@pytest.fixture(autouse=True)
def no_thread_is_left_and_time_was_never_held(caplog):
    before = set(threading.enumerate())
    yield
    assert [each for each in set(threading.enumerate()) - before if each.name == "sansmcp-job"] == []
    assert not [each for each in caplog.get_records("call") if "held the World" in each.message]


def slow(revision=NEW):
    return ScriptedServer(revision, tools={"short": steps.Delay(10), "long": steps.Delay(20), "never": steps.Silence()})


def transcript(world):
    return re.sub(" at 0x[0-9a-f]+", "", world.transcript())


# Time


@every_way
def test_a_blocking_timeout_takes_no_real_time(transport, revision):
    world = World(slow(revision), transport)
    with SyncClient(world) as client, pytest.raises(RequestTimeoutError):
        client.call_tool("never")
    assert world.now == approx(300)
    assert world.channels == []


@every_way
async def test_concurrent_tasks_wait_side_by_side(transport, revision):
    world, ends = World(slow(revision), transport), {}

    async def call(name):
        for _ in range(10):  # a task that is slow to begin is not left behind
            await anyio.lowlevel.checkpoint()
        with pytest.raises(RequestTimeoutError) if name == "never" else anyio.CancelScope():
            await client.call_tool(name)
        ends[name] = world.now

    async with Client(world) as client, anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "long")
        for name in "never", "long", "short":
            group.start_soon(call, name)
    assert ends == approx({"short": 10, "long": 20, "never": 300})
    assert world.channels == []


async def test_time_stands_still_while_nobody_waits():
    world = World(faults=[faults.Wait(1), faults.Kill()])
    async with Client(world):
        before = world.now
        await anyio.sleep(0.03)
        assert world.now == before
        await world.sleep(60)
        assert world.now == pytest.approx(before + 60)
        assert world.channels == []


async def test_a_cancelled_task_hands_the_clock_to_the_next():
    world = World(slow())
    async with Client(world) as client, anyio.create_task_group() as outer, anyio.create_task_group() as inner:
        inner.start_soon(client.call_tool, "never")
        await world.sleep(1)
        outer.start_soon(client.call_tool, "long")
        await world.sleep(1)
        inner.cancel_scope.cancel()
    assert world.now == approx(21)
    assert [(ran.name, ran.cancelled) for ran in world.server.ran] == [("never", True), ("long", False)]


def test_threads_take_turns():
    world = World(slow(), "http")

    def call(delay, name):
        world.advance(delay)
        client.call_tool(name)
        return world.now

    with SyncClient(world) as client:
        assert world.in_threads(partial(call, 5, "long"), partial(call, 0, "short")) == approx([25, 10])
        with pytest.raises(RequestTimeoutError):
            world.in_threads(partial(call, 0, "short"), partial(call, 0, "never"))


def test_the_hosts_own_threads_work_too():
    with SyncClient(World(transport="http")) as client, ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda n: client.call_tool("echo", {"n": n}).structured_content["n"], range(40))
        assert list(texts) == list(range(40))


def test_a_suspended_host_reads_before_it_judges():
    world = World(slow())
    with SyncClient(world) as client:
        world.inject(faults.Wait(1), faults.Suspend(400))
        client.call_tool("short")
        assert world.now == approx(401)


def test_the_callback_client_runs_on_it():
    world = World(slow())
    client = CallbackClient(world)
    client.connect()
    world.run((call := client.call_tool("never")).done)
    assert isinstance(call.exception(), RequestTimeoutError)
    world.run(client.close().done)
    assert world.now == approx(300)


# Callbacks, progress and subscriptions


def asking(revision):
    return ScriptedServer(revision, script=[[steps.Progress(1), steps.Delay(5), steps.Progress(2), steps.Ask()]])


@every_way
def test_blocking_callbacks(transport, revision):
    world, seen = World(asking(revision), transport), []

    def ask(context, params):
        time.sleep(0.02)  # time waits for this
        context.session.call_tool("echo")
        world.advance(30)
        return ACCEPT

    with SyncClient(world, elicitation_callback=ask) as client:
        client.call_tool("echo", progress_callback=lambda *_: seen.append(world.now))
    assert [*seen, world.now] == approx([0, 5, 35])
    assert [answer["action"] for ran in world.server.ran for answer in ran.answers] == ["accept"]


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_async_callbacks(revision):
    world, seen = World(asking(revision), "http-stream"), []

    async def ask(context, params):
        await anyio.sleep(0.02)
        await context.session.call_tool("echo")
        await world.sleep(30)
        return ACCEPT

    async with Client(world, elicitation_callback=ask) as client:
        await client.call_tool("echo", progress_callback=lambda *_: seen.append(world.now))
    assert [*seen, world.now] == approx([0, 5, 35])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_question_that_is_never_answered_is_withdrawn(is_async):
    world, withdrawn = World(ScriptedServer(OLD, script=[steps.Ask()]), faults=[faults.Wait(50), faults.Kill()]), []

    def ask(context, params):
        world.advance(1e6)
        withdrawn.append(context.withdrawn.is_set())

    async def ask_async(context, params):
        try:
            await world.sleep(math.inf)
        except asyncio.CancelledError:
            withdrawn.append(context.withdrawn.is_set())

    with SyncClient(world, elicitation_callback=ask_async if is_async else ask) as client, pytest.raises(MCPError):
        client.call_tool("echo")
    assert (withdrawn, world.now) == ([True], approx(50))


async def test_time_goes_on_without_a_callback_that_never_ends(monkeypatch, caplog):
    monkeypatch.setattr(clock, "PATIENCE", 0.05)
    world = World(ScriptedServer(OLD, script=[steps.Ask()]), faults=[faults.Wait(50), faults.Kill()])
    async with Client(world, elicitation_callback=lambda *_: anyio.sleep_forever()) as client:
        with pytest.raises(MCPError):
            await client.call_tool("echo")
    with anyio.fail_after(30):  # a thread writes the log
        while "held the World's time" not in caplog.text:
            await anyio.sleep(0.01)
    caplog.clear()


@every_way
def test_a_subscription_hears_of_changes(transport, revision):
    server = MCPServer("shop", revisions=revision)
    with SyncClient(world := World(server, transport)) as client, client.listen(tools_list_changed=True) as changes:
        world.advance(1)
        server.add_tool(lambda: None, "new")
        assert type(next(changes)).__name__ == "ToolsListChanged"
    assert not server._servings


async def test_a_listener_in_the_background_hears_what_comes_while_all_is_quiet():
    world, heard = World(), anyio.Event()

    async def listen(task_status):
        async with client.listen(tools_list_changed=True) as changes:
            task_status.started()
            await anext(changes)
            heard.set()

    async with Client(world) as client, anyio.create_task_group() as group:
        await group.start(listen)
        await anyio.sleep(0.03)
        world.server.notify("notifications/tools/list_changed")
        await heard.wait()


def test_a_wait_that_nothing_can_end_fails(monkeypatch):
    monkeypatch.setattr(clock, "PATIENCE", 0.05)
    with SyncClient(world := World()) as client, client.listen(tools_list_changed=True) as changes:
        with pytest.raises(AssertionError, match="stuck"):
            next(changes)
        with pytest.raises(AssertionError, match="stuck"):
            world.run(lambda: False)


def test_a_wait_that_goes_on_for_ever_fails():
    world = World(faults=faults.Refuse(1e9), max_steps=200)
    with SyncClientGroup({"down": world}) as group, pytest.raises(AssertionError, match="max_steps"):
        world.run(lambda: group.tools)


# Groups


def outage():
    return World(transport="stdio", faults=[faults.Wait(20), faults.Refuse(100), faults.Kill()])


def test_a_blocking_group_reconnects():
    steady, flaky, states = World(slow(), "http"), outage(), []
    on_change = lambda status: states.append(status.state) if status.name == "flaky" else None  # noqa: E731
    with SyncClientGroup({"steady": steady, "flaky": flaky}, on_change=on_change) as group:
        steady.advance(60)
        assert group.servers["flaky"].state != "ready"
        group.call_tool("steady__long")
        flaky.run(lambda: group.servers["flaky"].state == "ready")
        group.call_tool("flaky__echo")
    assert 120 < flaky.now == steady.now < 300
    assert states[:3] == ["connecting", "ready", "reconnecting"]
    assert states[-1] == "ready"


async def test_an_async_group_reconnects_and_takes_more_worlds():
    flaky, late = outage(), World(slow(), "exchanges")
    async with ClientGroup(reactor=flaky.reactor) as group:
        await group.add("flaky", flaky)
        await flaky.sleep(60)
        assert group.servers["flaky"].state != "ready"
        assert (await group.add("late", late)).state == "ready"
        await late.sleep(300)
        await group.call_tool("flaky__echo")
        await group.remove("late")
    assert flaky.now == late.now == approx(360)


@pytest.mark.parametrize("revision", [OLD, NEW])
def test_two_clients_and_the_worlds_own_session_share_a_server(revision):
    world = World(ScriptedServer(revision, script=[steps.Delay(5)] * 3), "http")
    with SyncClient(world) as one, SyncClient(world) as two:
        results = world.in_threads(
            lambda: one.call_tool("echo", {"n": 1}),
            lambda: two.call_tool("echo", {"n": 2}),
            lambda: world.call(requests.call_tool("echo", {"n": 3})),
        )
    assert [result.structured_content["n"] for result in results] == [1, 2, 3]


# The user's own server, and a recording


def shop(revision=NEW):
    server = MCPServer("shop", revisions=revision)

    @server.tool()
    def greet(context: Context) -> str:
        context.report_progress(1)
        return context.elicit("Who?", FORM).content["name"]

    @server.tool()
    async def count(context: Context, to: int) -> int:
        await anyio.sleep(0.01)
        await context.info("counting")
        return to

    return server


@every_way
def test_an_mcpserver_is_behind_every_transport(transport, revision):
    world, seen = World(shop(revision), transport, faults=faults.Split([7])), []
    options = {"elicitation_callback": lambda *_: ACCEPT, "logging_callback": lambda log: seen.append(log.data)}
    with SyncClient(world, log_level="info", **options) as client:
        assert client.protocol_version == revision
        assert client.call_tool("greet", progress_callback=lambda done, *_: seen.append(done)).text == "Ada"
        assert client.call_tool("count", {"to": 3}).text == "3"
    assert seen == [1, "counting"]
    assert [ran.name for ran in world.server.ran if not ran.round] == ["greet", "count"]
    assert world.now < 1


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_handlers_take_virtual_time_and_are_cancelled(transport):
    server, ended = MCPServer("shop"), []
    world = World(server, transport)

    @server.tool()
    def plain(context: Context, seconds: int) -> None:
        for step in range(1100):  # more than a handler's thread may have posted
            context.report_progress(step)
        world.advance(seconds)
        ended.append((world.now, context.cancelled.is_set()))

    @server.tool()
    async def awaiting(seconds: int) -> None:
        await world.sleep(seconds)
        ended.append((world.now, False))

    async with Client(world, invite_progress=False) as client:
        await client.call_tool("plain", {"seconds": 10})
        await client.call_tool("awaiting", {"seconds": 10})
        for name in "awaiting", "plain":
            with pytest.raises(RequestTimeoutError):
                await client.call_tool(name, {"seconds": 1000}, read_timeout_seconds=5)
    assert ended == [(approx(10), False), (approx(20), False), (approx(30), True)]
    assert not server._servings


def test_a_hung_mcpserver_says_nothing():
    world = World(server := MCPServer("shop"))
    server.add_tool(lambda: world.advance(2), "work")
    with SyncClient(world) as client:
        world.inject(faults.Wait(1), faults.Hang(50))
        client.call_tool("work")
        assert world.now == approx(51)


@every_way
def test_faults_in_front_of_a_recording(transport, revision, tmp_path):
    with Recorder(tmp_path / "shop.jsonl") as recorder, SyncClient(shop(revision), trace=recorder) as client:
        client.call_tool("count", {"to": 3})
    world = World(Replay(tmp_path / "shop.jsonl"), transport)
    with SyncClient(world) as client:
        world.inject(faults.Lag(20))
        assert client.call_tool("count", {"to": 3}).text == "3"
        assert world.now == approx(20)


# The double charge


def pay(client, may_retry):
    for _ in range(3):
        try:
            return client.call_tool("charge")
        except MCPError as error:
            if not may_retry(error):
                break
    return None


async def pay_async(client, may_retry):
    for _ in range(3):
        try:
            return await client.call_tool("charge")
        except MCPError as error:
            if not may_retry(error):
                break
    return None


def host(kind, world, may_retry):
    """Pays once, as that kind of host would."""

    async def main():
        async with Client(world) as client:
            await pay_async(client, may_retry)

    try:
        if kind == "blocking":
            with SyncClient(world) as client:
                pay(client, may_retry)
        else:
            anyio.run(main, backend=kind)
    except MCPError:  # it could not connect
        pass


def charges(kind, transport, schedule, may_retry, revision=NEW):
    server, ledger = MCPServer("bank", revisions=OLD if transport == "sse" else revision), []
    world = World(server, transport, faults=schedule)

    @server.tool()
    def charge() -> None:
        ledger.append(500)
        world.advance(2)

    host(kind, world, may_retry)
    assert world.channels == []
    return len(ledger)


@pytest.mark.parametrize(("kind", "transport"), [("blocking", "http"), ("asyncio", "stdio"), ("trio", "exchanges")])
def test_a_planted_double_charge_is_found_and_shrunk(kind, transport):
    schedule = find(
        strategies.schedules(transport),
        lambda schedule: charges(kind, transport, schedule, lambda error: True) > 1,
        settings=settings(max_examples=300),
    )
    assert len(schedule) <= 2
    assert charges(kind, transport, schedule, lambda error: not error.may_have_run) == 1


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["blocking", "asyncio", "trio"]), st.sampled_from(WAYS))
def test_a_careful_host_never_charges_twice(data, kind, way):
    schedule = data.draw(strategies.schedules(way[0]))
    assert charges(kind, way[0], schedule, lambda error: not error.may_have_run, way[1]) <= 1


@settings(max_examples=40)
@given(st.data(), st.booleans(), st.sampled_from(WAYS))
def test_equal_runs_give_equal_transcripts(data, blocking, way):
    schedule = data.draw(strategies.schedules(way[0]))

    def run():
        server = MCPServer("shop", revisions=way[1])
        server.add_tool(lambda: world.advance(1), "work")
        world = World(server, way[0], faults=schedule)
        names, changes = ["shop__work"] * 3, []
        options = {"on_change": lambda status: changes.append((world.now, str(status)))}

        def call(group, name):
            try:
                return group.call_tool(name)
            except MCPError as error:
                return error

        async def main():
            async with ClientGroup({"shop": world}, **options) as group:
                outcomes = await asyncio.gather(*map(group.call_tool, names), return_exceptions=True)
                await world.sleep(100)
                return outcomes

        if blocking:
            with SyncClientGroup({"shop": world}, **options) as group:
                outcomes = world.in_threads(*(partial(call, group, name) for name in names))
                world.advance(100)
        else:
            outcomes = asyncio.run(main())
        return repr(outcomes), changes, transcript(world)

    assert run() == run()


# Mistakes


def test_a_given_binding_is_shared_only_if_it_can_be():
    with SyncClient(World(binding=Stdio(Process(["mine"])))) as client:
        client.call_tool("echo")
    world = World(transport="http", binding=Streamable(World.URL))
    world.call(requests.list_tools())
    with pytest.raises(UsageError, match="its own calls"):
        SyncClient(world).__enter__()


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="record it first"):
        World("https://example.invalid/mcp")
    with pytest.raises(UsageError, match=r"World of sansmcp\.testing"):
        SyncClient(sansmcp_core.testing.World()).__enter__()
    with SyncClientGroup({"world": World(), "real": "https://example.invalid/mcp"}) as group:
        assert "each server must be a World" in str(group.servers["real"].error)
    with SyncClientGroup() as group:
        assert "reactor=world.reactor" in str(group.add("late", World()).error)
    with SyncClient(busy := World()), SyncClientGroup({"first": World(), "busy": busy}) as group:
        assert "has open clients" in str(group.servers["busy"].error)


async def test_a_task_cannot_block_its_loop():
    async with Client(world := World()) as client:
        with pytest.raises(UsageError, match=r"world\.sleep"):
            world.advance(1)
        with pytest.raises(UsageError, match="not both"):
            SyncClient(world).__enter__()
        with pytest.raises(UsageError, match="0 or more"):
            await world.sleep(-1)
        await client.call_tool("echo")
