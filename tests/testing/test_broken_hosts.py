"""The classic bugs of hosts, planted. Drawn schedules and `World.check` must find each, and pass its sound twin."""

import asyncio
import inspect
import re
from contextlib import suppress
from functools import cache, partial
from itertools import islice

import anyio
import pytest
from hypothesis import given, seed, settings

from sansmcp import Client, ConnectionClosedError, HttpError, MCPError, RequestTimeoutError, SyncClient, UsageError
from sansmcp.server import MCPServer
from sansmcp.testing import ScriptedServer, World, faults, steps, strategies

OLD, NEW = "2025-11-25", "2026-07-28"
ORDER = {"order": 17}
ACCEPT = {"action": "accept", "content": {"name": "Ada"}}


# Each host has its bug when `broken` is true.


def retrying(takes_for_unsent):
    def host(world, broken):
        with SyncClient(world) as client:
            client.call_tool("reserve", ORDER)
            try:
                client.call_tool("charge", ORDER)
            except MCPError as error:
                if takes_for_unsent(error) if broken else not error.may_have_run:
                    client.call_tool("charge", ORDER)

    return host


def starts_the_whole_order_again(world, broken):
    left = ["charge", "ship"]
    for _ in range(2):
        with suppress(MCPError), SyncClient(world) as client:
            for name in ["charge", "ship"] if broken else list(left):
                left = left[1:]
                client.call_tool(name, ORDER)
            break


def starts_again_if_the_last_step_was_not_sent(world, broken):
    with SyncClient(world) as client:
        client.call_tool("charge", ORDER)
        try:
            client.call_tool("ship", ORDER)
        except MCPError as error:
            if not error.may_have_run:
                world.advance(60)
                for name in ["charge", "ship"] if broken else ["ship"]:
                    client.call_tool(name, ORDER)


def retries_with_no_pause(world, broken):
    with SyncClient(world) as client:
        while True:
            try:
                return client.call_tool("reserve", ORDER, idempotent=True)
            except MCPError:
                world.advance(0 if broken else 30)


def closes_only_after_success(world, broken):
    client = SyncClient(world).__enter__()
    try:
        client.call_tool("charge", ORDER)
    except BaseException:
        if not broken:
            client.close()
        raise
    client.close()


def drops_the_old_client_on_reconnecting(world, broken):
    client = SyncClient(world).__enter__()
    try:
        client.call_tool("charge", ORDER)
    except ConnectionClosedError:
        if not broken:
            client.close()
        client = SyncClient(world).__enter__()
    finally:
        client.close()


async def closes_on_errors_but_not_on_cancellation(world, broken):
    client = await Client(world).__aenter__()
    caught = Exception if broken else BaseException
    try:
        await client.call_tool("charge", ORDER)
    except caught:
        await client.aclose()
        raise
    await client.aclose()


async def swallows_a_cancellation(world, broken):
    async with Client(world) as client:
        await client.call_tool("reserve", ORDER)
        with suppress(BaseException if broken else Exception):
            await client.call_tool("charge", ORDER)


def swallows_ctrl_c(world, broken):
    with SyncClient(world) as client, suppress(BaseException if broken else Exception):
        client.call_tool("charge", ORDER)


async def swallows_a_cancellation_in_its_pause(world, broken):
    async with Client(world) as client:
        await client.call_tool("reserve", ORDER)
        with suppress(asyncio.CancelledError if broken else ()):
            await world.sleep(5)


async def leaves_its_spinner_running(world, broken):
    async def spin():
        await asyncio.Event().wait()

    async with Client(world) as client:
        spinner = asyncio.create_task(spin())
        try:
            await client.call_tool("charge", ORDER)
            spinner.cancel()
        finally:
            if not broken:
                spinner.cancel()


async def leaves_a_form_open(world, broken):
    forms = []

    async def ask(context, params):
        forms.append(params)
        try:
            await world.sleep(20)
        except BaseException:
            if not broken:
                forms.pop()
            raise
        forms.pop()
        return ACCEPT

    try:
        async with Client(world, elicitation_callback=ask) as client:
            await client.call_tool("confirm", ORDER)
    finally:
        assert not forms, "a form is open"


def keeps_a_withdrawn_form_up(world, broken):
    def ask(context, params):
        answered_at = world.now + 20
        while world.now < answered_at and (broken or not context.withdrawn.is_set()):
            world.advance(5)
        return ACCEPT

    with SyncClient(world, elicitation_callback=ask) as client:
        client.call_tool("confirm", ORDER)


async def shields_a_form(world, broken):
    async def ask(context, params):
        with anyio.CancelScope(shield=broken):
            await world.sleep(20)
        return ACCEPT

    async with Client(world, elicitation_callback=ask) as client:
        await client.call_tool("confirm", ORDER)


def is_a(kind):
    return lambda error: isinstance(error, kind)


def is_502(error):
    return isinstance(error, HttpError) and error.status == 502


# name: the host, its transport, revision and loop, and what is said of it
BUGS = {
    "retry after a timeout": (retrying(is_a(RequestTimeoutError)), "stdio", NEW, None, "again after RequestTimeout"),
    "retry after a 502": (retrying(is_502), "http", NEW, None, "again after HttpError"),
    "retry after a crash": (retrying(is_a(ConnectionClosedError)), "stdio", OLD, None, "charge ran twice"),
    "whole order again": (starts_the_whole_order_again, "http", NEW, None, "charge ran twice"),
    "again if not sent": (starts_again_if_the_last_step_was_not_sent, "http", NEW, None, "charge .* in a later call"),
    "no pause": (retries_with_no_pause, "stdio", NEW, None, "with no pause"),
    "leak on an error": (closes_only_after_success, "http", NEW, None, r"test_broken_hosts.py:\d+ was never closed"),
    "leak on reconnecting": (drops_the_old_client_on_reconnecting, "stdio", NEW, None, "never closed"),
    "leak on cancellation": (closes_on_errors_but_not_on_cancellation, "stdio", NEW, "asyncio", "never closed"),
    "swallowed on asyncio": (swallows_a_cancellation, "stdio", NEW, "asyncio", "swallowed a cancellation"),
    "swallowed on trio": (swallows_a_cancellation, "messages", NEW, "trio", "swallowed a cancellation"),
    "swallowed Ctrl-C": (swallows_ctrl_c, "stdio", NEW, None, "swallowed a cancellation"),
    "swallowed in a pause": (swallows_a_cancellation_in_its_pause, "stdio", NEW, "asyncio", "swallowed a cancellation"),
    "task left running": (leaves_its_spinner_running, "stdio", NEW, "asyncio", "left a task running: .*spin"),
    "form left open": (leaves_a_form_open, "stdio", OLD, "asyncio", "a form is open"),
    "form kept up": (keeps_a_withdrawn_form_up, "stdio", NEW, None, "after its question was withdrawn"),
    "form shielded": (shields_a_form, "stdio", OLD, "trio", "ignored its cancellation"),
}


def play(name, broken, schedule):
    host, transport, revision, backend, _ = BUGS[name]
    tools = {"reserve": (), "charge": steps.Delay(2), "ship": (), "confirm": steps.Ask()}
    world = World(ScriptedServer(revision, tools=tools), transport, faults=schedule)

    async def main():
        with world.host():
            await host(world, broken)
        if host is shields_a_form:
            await world.sleep(30)  # so that it ends

    if inspect.iscoroutinefunction(host):
        anyio.run(main, backend=backend)
    else:
        with world.host():
            host(world, broken)
    world.check()


@cache
def drawn(transport, number):
    """What a test with this seed is given, in Hypothesis's usual 100 examples. It is the same for every host."""
    schedules = []

    @seed(number)
    @settings(max_examples=100)
    @given(strategies.schedules(transport))
    def collect(schedule):
        schedules.append(schedule)

    collect()
    return schedules


def shows_the_bug(name, schedule):
    try:
        play(name, True, schedule)
    except AssertionError as error:
        assert re.search(BUGS[name][-1], str(error))
        return True
    return False


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found_on_nine_seeds_of_ten_and_its_sound_twin_passes(name):
    assert not shows_the_bug(name, [])  # it takes a fault to show it
    transport, telling, missed = BUGS[name][1], [], 0
    for number in range(10):
        schedules = drawn(transport, number)
        if not any(schedule in schedules for schedule in telling):  # equal runs give equal results
            found = list(islice(filter(partial(shows_the_bug, name), schedules), 1))
            telling, missed = telling + found, missed + (not found)
    assert missed <= 1
    others = drawn(transport, list(BUGS).index(name) % 10)
    for schedule in telling + others[: settings().max_examples // 3]:
        play(name, False, schedule)


# What `check` and `host` let pass, and what they say


def call_twice(world, **options):
    with SyncClient(world) as client:
        client.list_tools()
        with suppress(MCPError):
            client.call_tool("echo", ORDER)
        client.call_tool("echo", ORDER, **options)
    return world


def test_a_call_may_be_repeated_if_it_succeeded_did_not_run_or_is_safe():
    crashing = partial(World, faults=faults.When("finished", faults.Kill()))
    call_twice(World()).check()
    call_twice(World(faults=faults.When("written", faults.Kill()))).check()
    call_twice(crashing(), idempotent=True).check()
    call_twice(crashing()).check(may_repeat=["echo"])
    with pytest.raises(AssertionError, match=r"echo ran twice with \{'order': 17\}: .* after ProcessError"):
        call_twice(crashing()).check(may_repeat=["other"])
    server = MCPServer("shop")
    server.add_tool(lambda order: order, "echo", annotations={"readOnlyHint": True})
    call_twice(crashing(server)).check()


def test_a_leak_names_its_client_and_its_channel():
    world = World()
    with SyncClient(world), pytest.raises(AssertionError) as failure:
        world.check()
    name = f"The client that was entered at test_broken_hosts.py:{failure.tb.tb_lineno - 1}"
    assert str(failure.value).startswith(f"{name} was never closed.\n{name} left a channel open: -1, to a Process.")
    world.check()


def test_a_closed_client_has_no_channel_though_the_news_of_its_servers_end_lags():
    world = World(faults=[faults.Wait(1), faults.Lag(301)])
    with SyncClient(world):
        world.advance(2)
    assert world.channels == []


def test_only_a_host_is_cancelled_and_other_errors_pass():
    call_twice(world := World(faults=faults.When("started", faults.Cancel())))
    with pytest.raises(KeyError), world.host():
        raise KeyError
    with world.host(), pytest.raises(UsageError, match="inside its task"):
        asyncio.run(Client(world).__aenter__())


@pytest.mark.anyio
@pytest.mark.parametrize("nth", range(1, 6))
async def test_a_cancellation_at_any_wait_ends_the_block_and_no_more(nth):
    world, reached = World(faults=faults.When("waiting", faults.Cancel(), nth)), []
    with world.host():
        async with Client(world) as client:
            reached.append(await client.call_tool("echo"))
            reached.append(await world.sleep(1))
    await world.sleep(1)
    assert len(reached) == {1: 0, 2: 0, 3: 1}.get(nth, 2)
    world.check()
