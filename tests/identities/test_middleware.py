"""Middleware on each kind of client, and on groups."""

import asyncio
from contextvars import ContextVar

import pytest

from sansmcp import CallbackIdentities, Client, ClientGroup, NotSentError, SyncClient, SyncClientGroup, UsageError
from sansmcp.testing import ScriptedServer
from tests.identities.hosted import URL, Hosted

who = ContextVar("who")


def on_threads(server, middleware):
    with SyncClient(server, middleware=middleware) as client:
        who.set("ann")
        return client.call_tool("echo", {"n": 1})


def on_a_loop(server, middleware):
    async def main():
        async with Client(server, middleware=middleware) as client:
            who.set("ann")
            return await client.call_tool("echo", {"n": 1})

    return asyncio.run(main())


def in_a_group(server, middleware):
    async def main():
        async with ClientGroup({"s": server}, middleware=middleware) as group:
            who.set("ann")
            return await group.call_tool("s__echo", {"n": 1})

    return asyncio.run(main())


everywhere = pytest.mark.parametrize("run", [on_threads, on_a_loop, in_a_group])


def adding(name):
    def add(call, call_next):
        arguments = {**call.params["arguments"], name: who.get()}
        return call_next(call.replace(params={**call.params, "arguments": arguments}))

    return add


@everywhere
def test_it_sees_the_callers_context_and_changes_request_and_result_in_order(run):
    async def names(call, call_next):
        return list((await call_next(call)).structured_content.items())

    assert run(ScriptedServer(), [names, adding("a"), adding("b")]) == [("n", 1), ("a", "ann"), ("b", "ann")]


@everywhere
@pytest.mark.parametrize("too_late", [False, True])
def test_a_refusal_says_not_sent_only_if_that_is_true(run, too_late):
    async def refuse(call, call_next):
        if too_late:
            await call_next(call)
        raise NotSentError("No")

    with pytest.raises(NotSentError) as raised:
        run(server := ScriptedServer(), [refuse])
    assert raised.value.may_have_run == bool(server.ran) == too_late


@pytest.mark.parametrize(
    "mistake",
    [
        lambda call, call_next: call_next(call.params),
        lambda call, call_next: call.replace(method="ping"),
        lambda call, call_next: call.replace(params={"arguments": {}}),
        lambda call, call_next: asyncio.sleep(0),
        "no function",
    ],
)
def test_a_mistake_is_named(mistake):
    with pytest.raises(UsageError):
        on_threads(ScriptedServer(), [mistake])


def test_a_servers_own_middleware_runs_inside_the_groups():
    seen = []

    def noting(label):
        return lambda call, call_next: seen.append((label, call.server, call.params["name"])) or call_next(call)

    own = {"middleware": [noting("own")]}
    with SyncClientGroup({"s": ScriptedServer()}, middleware=[noting("all")], options_for=lambda _: own) as group:
        group.call_tool("s__echo")
    assert seen == [("all", "s", "echo"), ("own", "s", "echo")]


def test_it_knows_the_user_and_can_add_a_header():
    def tenant(call, call_next):
        return call_next(call.replace(headers={**call.headers, "X-Tenant": call.user}))

    server = Hosted()
    users = CallbackIdentities(URL, reactor=server, middleware=[tenant])
    assert server.wait(users.for_user("ann").call_tool("work")).content[0].text == "|ann"


def listen_on_threads(server, middleware):
    with SyncClient(server, middleware=middleware) as client, client.listen(tools_list_changed=True) as changes:
        return changes.honored


def listen_on_a_loop(server, middleware):
    async def main():
        async with Client(server, middleware=middleware) as client, client.listen(tools_list_changed=True) as changes:
            return changes.honored

    return asyncio.run(main())


@pytest.mark.parametrize("listen", [listen_on_threads, listen_on_a_loop])
def test_listen_passes_through_it_and_may_be_refused(listen):
    async def note(call, call_next):
        seen.append((call.method, call.params, result := await call_next(call)))
        return result

    def refuse(call, call_next):
        raise NotSentError("No listening")

    server, seen = ScriptedServer(), []
    with pytest.raises(NotSentError):
        listen(server, [refuse])
    with pytest.raises(UsageError, match="must call call_next"):
        listen(server, [lambda call, call_next: None])
    assert "subscriptions/listen" not in [each.get("method") for each in server.received]
    honored = listen(server, [note])
    assert honored.tools_list_changed and seen == [("subscriptions/listen", {"toolsListChanged": True}, honored)]
