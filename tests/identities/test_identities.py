"""What users share and keep, how they come and go, and a call's own token and headers."""

import gc
import os
import sys
import tracemalloc
from concurrent.futures import Future, ThreadPoolExecutor
from threading import RLock

import anyio
import pytest

from sansmcp import (
    AuthError,
    CallbackClient,
    CallbackIdentities,
    Client,
    ConnectionClosedError,
    HttpOptions,
    Identities,
    LimitError,
    OAuth,
    RequestTimeoutError,
    SyncIdentities,
    UnsupportedError,
    UsageError,
)
from sansmcp.oauth import MemoryStore
from sansmcp.testing import ScriptedServer
from sansmcp.testing.serving import LoopbackServer
from sansmcp_core import Config, Exchanges, requests
from sansmcp_core.testing import World
from tests.identities.hosted import URL, Hosted, sign_in, without_a_thread


def user(users, name):
    return users.for_user(name, headers={"Authorization": f"Bearer user_{name}-0"})


def lone(server, **options):
    client = CallbackClient(URL, reactor=server, **options)
    server.wait(client.connect())
    return client


@pytest.fixture
def url():
    listener = LoopbackServer(ScriptedServer(), "http", RLock())
    yield listener.url
    listener.close()


def test_users_share_the_pool_and_a_warm_call_is_one_request():
    server = Hosted()
    users = CallbackIdentities(URL, reactor=server, http_client=HttpOptions(pool_size=3))
    for _ in range(2):
        server.requests.clear()
        calls = [user(users, str(n)).call_tool("work") for n in range(20)]
        assert [server.wait(call).content[0].text for call in calls] == [f"user_{n}-0|" for n in range(20)]
    assert server.methods == ["tools/call"] * 20 and server.most_links == 3


@pytest.mark.parametrize(("scope", "fetches"), [("public", 1), ("private", 2)])
def test_only_what_is_public_is_shared(scope, fetches):
    server = Hosted(scope=scope)
    users = CallbackIdentities(URL, reactor=server)
    for name in "ann", "bob", "ann":
        server.wait(user(users, name).call_tool("work"))
        server.wait(user(users, name).read_resource(f"{scope}:page"))
    assert server.methods.count("tools/list") == server.methods.count("resources/read") == fetches
    assert server.methods.count("server/discover") == fetches
    assert user(users, "bob").instructions == ("anyone" if scope == "public" else "user_bob-0")


def test_a_public_description_serves_only_like_clients_and_only_while_it_is_fresh():
    async def options_for(name):
        return {"elicitation_callback": print} if name == "able" else None

    server, probes = Hosted(scope="public"), []
    users = CallbackIdentities(URL, reactor=server, options_for=options_for)
    for name, pause in ("ann", 0), ("able", 400), ("bob", 201), ("cy", 0):
        server.wait(user(users, name).connect())
        probes.append(server.methods.count("server/discover"))
        server.advance(pause)
    assert probes == [1, 2, 2, 3]


def test_an_idle_user_who_has_signed_in_is_small(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)
    server, auth, names = Hosted(), OAuth(store=MemoryStore()), [f"user_{n}" for n in range(41)]
    users = CallbackIdentities(URL, reactor=server, auth=auth)
    for name in names:
        sign_in(auth.for_user(name), f"{name}-0")
    server.wait(users.for_user(names.pop()).call_tool("work"))  # this loads the modules
    tracemalloc.start()
    try:
        for name in names:
            assert server.wait(users.for_user(name).call_tool("work")).content[0].text == f"{name}-0|"
        server.requests.clear()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] / len(names) < 50 * 1024
    finally:
        tracemalloc.stop()


def test_an_idle_users_session_is_ended_and_their_next_call_makes_another():
    server = Hosted(modern=False)
    ann = user(CallbackIdentities(URL, reactor=server, idle_seconds=60), "ann")
    for _ in range(2):
        server.wait(ann.call_tool("work"))
        server.advance(59)
        assert len(server.sessions) == 1
        server.advance(2)
        assert not server.sessions


def test_the_longest_idle_makes_room_and_the_busy_never_do():
    server = Hosted(modern=False)
    users = CallbackIdentities(URL, reactor=server, max_users=2)
    for name in "ann", "bob", "ann", "cy":
        server.wait(user(users, name).call_tool("work"))
    assert sorted(session.partition("-")[0] for session in server.sessions) == ["user_ann", "user_cy"]
    ann, cy, bob = (user(users, name).call_tool("work") for name in ("ann", "cy", "bob"))
    with pytest.raises(LimitError, match=r"max_users.*not sent"):
        server.wait(bob)
    assert server.wait(ann) and server.wait(cy)


def test_closing_ends_one_user_or_all():
    server = Hosted(modern=False)
    users = CallbackIdentities(URL, reactor=server)
    for name in "ann", "bob":
        server.wait(user(users, name).connect())
    server.wait(users.for_user("ann").close())
    assert len(server.sessions) == 1 and user(users, "bob").protocol_version == "2025-11-25"
    pending = user(users, "bob").call_tool("work")
    server.wait(users.close())
    assert isinstance(pending.exception(), ConnectionClosedError) and not server.sessions and not server.links
    with pytest.raises(ConnectionClosedError):
        user(users, "bob").call_tool("work")


def test_common_credentials_are_only_for_users_who_bring_none():
    server = Hosted()
    users = CallbackIdentities(URL, reactor=server, auth=lambda: "common")
    assert server.wait(user(users, "ann").call_tool("work")).content[0].text == "user_ann-0|"
    assert server.wait(users.for_user("bob").call_tool("work")).content[0].text == "common|"


def test_each_user_may_have_callbacks_of_their_own():
    async def options_for(name):
        return {"elicitation_callback": lambda *_: {"action": "accept", "content": {"by": name}}}

    server = Hosted()
    users = CallbackIdentities(URL, reactor=server, options_for=options_for)
    for name in "ann", "bob":
        server.wait(user(users, name).call_tool("work", {"ask": True}))
    assert [name in text for name in ("ann", "bob") for *_, text in server.requests if '"by"' in text] == [1, 0, 0, 1]


def test_a_new_token_voids_private_results_and_known_tools():
    server, tokens = Hosted(), ["user_ann-0"]
    client = lone(server, auth=lambda: tokens[-1])
    for token in "user_ann-0", "user_ann-0", "user_ann-1":
        tokens.append(token)
        assert server.wait(client.read_resource("private:page")).contents[0].text == f"{token}|"
        server.wait(client.call_tool("work", {"n": 1}))
    assert server.methods.count("resources/read") == server.methods.count("tools/list") == 2
    marks = [[name for name in headers if "mcp-param" in name] for m, headers, _ in server.requests if "call" in m]
    assert marks == [[], ["mcp-param-user_ann-0"], []]


def test_a_refused_token_is_asked_for_once_more():
    server, tokens = Hosted(), (f"user_ann-{n}" for n in range(9))
    client = lone(server, auth=lambda: next(tokens))
    server.faults.append(401)
    assert server.wait(client.call_tool("work")).content[0].text == "user_ann-2|"
    server.faults.extend([401, 401])
    call = client.call_tool("work")
    server.advance(1)
    assert (call.exception().status, call.exception().may_have_run) == (401, False)


@pytest.mark.parametrize("function", [lambda: None, lambda: "a\r\nb: c", lambda: 1 / 0])
def test_a_token_function_that_fails_is_named(function):
    server = Hosted()
    with pytest.raises(AuthError, match="token function"):
        server.wait(CallbackIdentities(URL, reactor=server).for_user("ann", auth=function).call_tool("work"))
    assert not server.requests


def test_a_token_function_that_hangs_meets_the_deadline():
    server = Hosted()
    ann = CallbackIdentities(URL, reactor=server).for_user("ann", auth=Future)
    with pytest.raises(RequestTimeoutError, match="not sent"):
        server.wait(ann.call_tool("work", read_timeout_seconds=5))
    assert server.time == 5


def test_what_was_fetched_with_one_header_is_not_served_with_another():
    server = Hosted()
    client = lone(server, http_client=HttpOptions(headers={"X-Tenant": "usual"}))
    for tenant in "red", None, "blue", "red":
        page = server.wait(client.read_resource("public:page", headers=tenant and {"X-Tenant": tenant}))
        assert page.contents[0].text == f"anyone|{tenant or 'usual'}"
    assert server.methods.count("resources/read") == 3


def test_headers_are_refused_where_they_cannot_go():
    with pytest.raises(UnsupportedError, match=r"headers.*not sent"):
        World().call(requests.call_tool("echo", headers={"a": "b"}))
    for headers in {"Mcp-Session-Id": "x"}, {"a": "b\r\nc: d"}, ["a"]:
        with pytest.raises(UsageError):
            requests.call_tool("echo", headers=headers)


@pytest.mark.parametrize(("one_user", "listings"), [(False, 2), (True, 1)])
def test_a_client_can_vouch_for_one_user(one_user, listings):
    world = World(transport="exchanges", http=Exchanges(), config=Config(one_user=one_user))
    for _ in range(2):
        world.call(requests.call_tool("echo"))
    assert [each["method"] for each in world.server.received].count("tools/list") == listings
    assert Client(URL, one_user=one_user)._config.one_user is one_user


@pytest.mark.parametrize("options", [{"max_users": 0}, {"idle_seconds": -1}, {"http_client": 1}, {"auth": "token"}])
def test_a_bad_setting_is_refused_at_once(options):
    with pytest.raises(UsageError):
        Identities(URL, **options)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_on_an_event_loop(url, backend):
    users = Identities(url, max_users=1)

    async def token():
        await anyio.sleep(0)
        return "secret"

    async def main():
        async with users:
            for name in "ann", "bob", "ann":
                async with users.for_user(name, auth=token) as client:
                    assert (await client.call_tool("echo", {"by": name})).structured_content == {"by": name}
            async with client.listen(tools_list_changed=True) as changes:
                assert client.session.discover_result is not None
                await client.aclose()
                assert [change async for change in changes] == []

    for _ in range(2):
        anyio.run(main, backend=backend)


def test_on_threads(url):
    def call(n):
        return users.for_user(f"u{n % 5}", auth=lambda: "secret").call_tool("echo", {"n": n}).structured_content["n"]

    with SyncIdentities(url) as users, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(40))) == list(range(40))
        users.for_user("u0").close()


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_connections_of_its_own(url):
    with SyncIdentities(url) as users:
        ann = users.for_user("ann")
        ann.call_tool("echo")
        if (child := os.fork()) == 0:
            code = 1
            try:
                code = ann.call_tool("echo", {"code": 7}, read_timeout_seconds=20).structured_content["code"]
                users.close()
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert not ann.call_tool("echo").is_error


def test_a_callbacks_client_has_the_token_of_its_own_call():
    async def answer(context, params):
        seen.append((await context.session.call_tool("work")).content[0].text)
        return {"action": "accept", "content": {}}

    server, seen = Hosted(), []
    users = CallbackIdentities(URL, reactor=server, elicitation_callback=answer)
    server.wait(users.for_user("ann", auth=lambda: "user_ann-0").call_tool("work"))
    server.wait(users.for_user("ann", auth=lambda: "user_ann-1").call_tool("work", {"ask": True}))
    assert seen == ["user_ann-1|"]


def test_the_common_oauth_given_to_a_user_is_still_theirs_alone(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)
    server, auth = Hosted(), OAuth(store=MemoryStore())
    sign_in(auth, "user_operator-0"), sign_in(auth.for_user("ann"), "user_ann-0")
    ann = CallbackIdentities(URL, reactor=server, auth=auth).for_user("ann", auth=auth)
    assert server.wait(ann.call_tool("work")).content[0].text == "user_ann-0|"
