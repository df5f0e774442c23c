"""A client that is dropped while open warns and closes, and an `Identities` outlasts its event loop."""

import asyncio
import gc
import time
import warnings
import weakref
from contextlib import contextmanager

import anyio
import pytest

import sansmcp
from sansmcp.testing import ScriptedServer, steps
from tests.adapters.support import descriptors, nothing_left, obedient, our_threads, running

PID = "os.getpid()"
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@contextmanager
def warns_of(*kinds):
    """The collector is off: what is dropped is noticed at once, and all that it held is closed by us."""
    gc.collect()
    gc.disable()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ResourceWarning)
            yield
            gc.collect()
    finally:
        gc.enable()
    # In any order: a client is let go when its last call ends, and no server is sure to answer before another.
    heard = sorted(f"{each.category.__name__}: {str(each.message).split(':')[0]}" for each in caught)
    assert heard == sorted(f"ResourceWarning: Unclosed {kind}" for kind in kinds)


def until(condition, step=lambda: None):
    while not condition():
        step()
        time.sleep(0.002)


class Site:
    """A server of the handshake era, which is told when a session ends."""

    def __init__(self):
        self.server = ScriptedServer("2025-11-25", script=[steps.Reply("hello")] * 4)

    @property
    def sessions_ended(self):
        return sum(each.closed for each in self.server.conversations)

    @contextmanager
    def url(self):
        with nothing_left(), self.server.listening() as url:
            yield url


def test_a_blocking_client_and_group_end_their_threads_and_children():
    before = descriptors(), our_threads()
    with warns_of("SyncClient", "SyncClientGroup"):
        client = sansmcp.SyncClient(obedient(), message_handler=print).__enter__()
        group = sansmcp.SyncClientGroup({"one": obedient()}, wait_seconds=60).__enter__()
        children = [int(client.call_tool(PID).text), int(group.client("one").call_tool(PID).text)]
        engine = weakref.ref(client._engine)
        del client, group
        until(lambda: our_threads() <= before[1])
    assert not any(map(running, children))
    assert descriptors() <= before[0]
    assert engine() is None


@backends
@pytest.mark.parametrize("loop_goes_on", [True, False])
def test_an_async_client_and_group_end_their_children(backend, loop_goes_on):
    async def main():
        client = await sansmcp.Client(obedient()).__aenter__()
        group = await sansmcp.ClientGroup({"one": obedient()}, wait_seconds=60).__aenter__()
        children = [int((await client.call_tool(PID)).text), int((await group.client("one").call_tool(PID)).text)]
        del client, group
        while loop_goes_on and any(map(running, children)):
            await anyio.sleep(0.002)
        return children

    with warns_of("Client", "ClientGroup"), nothing_left():
        assert not any(map(running, anyio.run(main, backend=backend)))


def test_a_client_that_is_dropped_after_its_loop_has_closed_ends_its_child():
    client = asyncio.run(sansmcp.Client(obedient()).__aenter__())
    threads = our_threads()
    with pytest.warns(ResourceWarning, match="Unclosed Client"):
        del client
    until(lambda: our_threads() < threads)  # the one that waits for the child


def test_a_callback_client_and_group_end_their_children_but_not_before_their_calls():
    reactor, before = sansmcp.FrameReactor(), (descriptors(), our_threads())
    with warns_of("CallbackClient", "CallbackClientGroup"):
        client = sansmcp.CallbackClient(obedient(), reactor=reactor)
        group = sansmcp.CallbackClientGroup({"one": obedient()}, reactor=reactor, wait_seconds=60)
        client.connect()
        until(group.connect().done, reactor.pump)
        calls = [group.client("one").call_tool(PID)]
        until(calls[0].done, reactor.pump)
        calls.append(client.call_tool(PID))
        del client
        until(calls[1].done, reactor.pump)
        children = [int(call.result().text) for call in calls]
        del group
        until(lambda: descriptors() <= before[0] and our_threads() <= before[1], reactor.pump)
    assert not any(map(running, children))


def test_a_callback_client_leaves_no_result_to_the_collector():
    reactor = sansmcp.FrameReactor()
    with warns_of():
        client = sansmcp.CallbackClient(ScriptedServer(), reactor=reactor)
        client.connect()
        call = client.list_tools()
        until(call.done, reactor.pump)
        future = weakref.ref(call)
        del call
        assert future() is None
        until(client.close().done, reactor.pump)


def test_a_subscription_keeps_its_client_open():
    before = our_threads()
    with warns_of("SyncClient"):
        client = sansmcp.SyncClient(ScriptedServer()).__enter__()
        subscription, held = client.listen(tools_list_changed=True), weakref.ref(client)
        del client
        assert held().list_tools()
        del subscription
        assert held() is None
        until(lambda: our_threads() <= before)


def test_what_was_closed_or_never_opened_does_not_warn():
    with warns_of():
        with sansmcp.SyncClient(ScriptedServer()), sansmcp.SyncClientGroup({"one": ScriptedServer()}):
            pass
        sansmcp.SyncClient(obedient()), sansmcp.Identities("http://127.0.0.1/mcp").for_user("ann")


def test_blocking_identities_last_as_long_as_any_user_is_held():
    with (site := Site()).url() as url, warns_of("SyncIdentities"):
        before = our_threads()
        ann = sansmcp.SyncIdentities(url).for_user("ann", auth=lambda: "token")
        assert ann.call_tool("echo").text == ann.call_tool("echo").text == "hello"
        del ann
        until(lambda: our_threads() <= before)
        assert site.sessions_ended == 1


@backends
def test_async_identities_that_are_dropped_end_their_sessions(backend):
    async def main():
        await sansmcp.Identities(url).for_user("ann").call_tool("echo")

    with (site := Site()).url() as url, warns_of("Identities"):
        anyio.run(main, backend=backend)
        assert site.sessions_ended == 1


def test_identities_serve_one_loop_after_another_and_keep_nothing_of_the_last():
    async def main(ann):
        return (await ann.call_tool("echo")).text

    with (site := Site()).url() as url, warns_of():
        ann = sansmcp.Identities(url).for_user("ann")
        for runs, backend in enumerate(["asyncio", "asyncio", "trio", "asyncio"], 1):
            assert anyio.run(main, ann, backend=backend) == "hello"
            assert site.sessions_ended == runs
        del ann


def test_identities_let_go_of_a_loop_that_was_closed_by_hand():
    async def main():
        return (await users.for_user("ann").call_tool("echo")).text

    with Site().url() as url, warns_of():
        users, loop = sansmcp.Identities(url), asyncio.new_event_loop()
        assert loop.run_until_complete(main()) == "hello"
        loop.close()
        first, loop = weakref.ref(loop), None
        assert asyncio.run(main()) == "hello"
        asyncio.run(users.aclose())
    assert first() is None
