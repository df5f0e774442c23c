"""Looking a user up, closing one and closing all: nobody holds up another, and nobody runs as who they were before."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from threading import Event, get_ident

import anyio
import pytest

from sansmcp import (
    CallbackIdentities,
    ConnectionClosedError,
    HttpOptions,
    Identities,
    OAuth,
    RequestTimeoutError,
    SyncIdentities,
    UsageError,
    types,
)
from sansmcp.oauth import MemoryStore
from sansmcp.testing import ScriptedServer
from tests.identities.hosted import URL, Hosted, sign_in, without_a_thread

WAIT = 30  # seconds, for what takes none


def user(users, name):
    return users.for_user(name, headers={"Authorization": f"Bearer user_{name}-0"})


@pytest.fixture
def url():
    with ScriptedServer().listening() as url:
        yield url


@pytest.fixture
def no_threads(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)


class SlowForBob:
    def __init__(self):
        self.asked, self.may_answer, self.was_let_go = Event(), Event(), False

    def __call__(self, name):
        if name == "bob":
            self.asked.set()
            self.was_let_go = self.may_answer.wait(WAIT)


def test_a_slow_options_for_holds_up_no_other_thread(url):
    slow = SlowForBob()
    with SyncIdentities(url, options_for=slow) as users, ThreadPoolExecutor() as threads:
        bob = threads.submit(users.for_user("bob").call_tool, "echo", progress_callback=print)
        slow.asked.wait(WAIT)
        users.for_user("ann").call_tool("echo")
        slow.may_answer.set()
        assert not bob.result().is_error and slow.was_let_go


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_nor_any_other_task(url, backend):
    async def main():
        async with Identities(url, options_for=slow) as users, anyio.create_task_group() as tasks:
            tasks.start_soon(users.for_user("bob").call_tool, "echo")
            await anyio.to_thread.run_sync(slow.asked.wait, WAIT)
            async with users.for_user("ann").listen(tools_list_changed=True):
                slow.may_answer.set()

    slow = SlowForBob()
    anyio.run(main, backend=backend)
    assert slow.was_let_go


def test_nor_a_loop_of_callbacks():
    server, threads = Hosted(), Future()
    server.call_soon = lambda callback: None  # time stands still, so the thread's answer is never taken
    user(
        CallbackIdentities(URL, reactor=server, options_for=lambda _: threads.set_result(get_ident())), "ann"
    ).connect()
    assert threads.result(WAIT) != get_ident()


def test_a_users_calls_share_one_lookup_in_the_first_callers_context():
    async def options_for(name):
        asked.append((name, request_id.get()))

    server, asked, request_id = Hosted(), [], ContextVar("request_id")
    users = CallbackIdentities(URL, reactor=server, options_for=options_for, idle_seconds=60)
    for id in "first", "connected", "after idling":
        request_id.set(id)
        for call in [user(users, "ann").call_tool("work") for _ in range(3)]:
            server.wait(call)
        server.advance(61 if id == "connected" else 0)
    assert asked == [("ann", "first"), ("ann", "after idling")]


@pytest.mark.parametrize("end", ["deadline", "cancel", "close one", "close all"])
def test_a_call_that_waits_for_its_options_ends_like_any_other(end):
    async def options_for(name):
        try:
            await users._hub().runtime.outcome_of(Future())
        finally:
            left.append(name)

    server, left = Hosted(), []
    users = CallbackIdentities(URL, reactor=server, options_for=options_for)
    call = user(users, "ann").call_tool("work", read_timeout_seconds=5)
    server.advance(1)
    {"deadline": int, "cancel": call.cancel, "close one": user(users, "ann").close, "close all": users.close}[end]()
    server.advance(4.1 if end == "deadline" else 0)
    assert left == ["ann"] and not server.requests
    if end != "cancel":
        error = call.exception()
        assert isinstance(error, RequestTimeoutError if end == "deadline" else ConnectionClosedError)
        assert error.may_have_run is False


def test_what_goes_wrong_in_options_for_is_its_callers_error(url):
    with SyncIdentities(url, options_for={"ann": {"cache": False}}.__getitem__) as users:
        with pytest.raises(KeyError, match="bob"):
            users.for_user("bob").call_tool("echo")
        with pytest.raises(UsageError, match="only callbacks and handlers"):
            users.for_user("ann").call_tool("echo")


@pytest.mark.parametrize("was_connected", [False, True])
def test_closing_a_user_fails_the_calls_that_wait_in_middleware(was_connected):
    async def approve(call, call_next):
        if call.params["arguments"]["n"] == "waits":
            await call.client._runtime().outcome_of(approved)
        return await call_next(call)

    server, approved = Hosted(modern=False), Future()
    users = CallbackIdentities(URL, reactor=server, middleware=[approve])
    ann = user(users, "ann")
    if was_connected:
        server.wait(ann.connect())
    anns, bobs = (each.call_tool("work", {"n": "waits"}) for each in (ann, user(users, "bob")))
    server.wait(users.for_user("ann").close())
    with pytest.raises(ConnectionClosedError, match="for_user again"):
        server.wait(ann.call_tool("work", {"n": "late"}))
    server.wait(user(users, "ann").call_tool("work", {"n": "new"}))
    server.wait(ann.connect())
    approved.set_result(None)
    with pytest.raises(ConnectionClosedError, match="not sent"):
        server.wait(anns)
    assert server.wait(bobs) and server.ran == {"waits": 1, "new": 1}


def test_a_user_who_is_closed_as_idle_while_middleware_waits_connects_again():
    async def approve(call, call_next):
        await call.client._runtime().outcome_of(approved)
        return await call_next(call)

    server, approved = Hosted(modern=False), Future()
    ann = user(CallbackIdentities(URL, reactor=server, middleware=[approve], idle_seconds=5), "ann")
    server.wait(ann.connect())
    call = ann.call_tool("work")
    server.advance(10)
    assert not server.sessions
    approved.set_result(None)
    assert server.wait(call)


def test_closing_a_user_between_two_pages_ends_the_iteration():
    async def paged(call, call_next):
        await users.for_user("ann").close()
        pages.append(call)
        return types.ListToolsResult(tools=[], next_cursor=str(len(pages)))

    server, pages = Hosted(), []
    users = CallbackIdentities(URL, reactor=server, middleware=[paged])
    with pytest.raises(ConnectionClosedError):
        server.wait(users.for_user("ann").iter_tools())
    assert len(pages) == 1


class Slow(Hosted):
    delay = 0.001  # of each answer

    def open_link(self, *arguments):
        link = super().open_link(*arguments)
        link.later = lambda _, news, later=link.later: later(self.delay, news)
        return link


@pytest.mark.parametrize("how", ["close", "idle"])
def test_every_session_is_ended_within_pool_size_however_long_that_takes(how):
    server = Slow(modern=False)
    users = CallbackIdentities(URL, reactor=server, http_client=HttpOptions(pool_size=3), idle_seconds=60)
    for call in [user(users, str(n)).connect() for n in range(60)]:
        server.wait(call)
    server.advance(10)
    server.most_links, began = 0, server.time
    server.delay = 0.5
    server.wait(users.close()) if how == "close" else server.advance(70)
    assert not server.sessions and not server.links and server.most_links == 3 and server.time - began >= 10


def test_a_server_that_has_stopped_answering_does_not_hold_up_closing():
    server = Slow(modern=False)
    users = CallbackIdentities(URL, reactor=server, http_client=HttpOptions(pool_size=2))
    for n in range(20):
        server.wait(user(users, str(n)).connect())
    server.advance(10)
    server.delay = 1000
    began = server.time
    server.wait(users.close())
    assert server.time - began == pytest.approx(2) and not server.links


def test_a_user_with_another_oauth_does_not_run_with_the_earlier_one(no_threads):
    server, stores = Hosted(modern=False), {"user_work-0": MemoryStore(), "user_home-0": MemoryStore()}
    for token, store in stores.items():
        sign_in(OAuth(store=store), token)
    users = CallbackIdentities(URL, reactor=server)
    for token in [*stores] * 2:
        ann = users.for_user("ann", auth=OAuth(store=stores[token], authorization_params={"prompt": "login"}))
        assert server.wait(ann.call_tool("work")).content[0].text == f"{token}|"
    assert len(server.sessions) == 2  # an OAuth that is made anew, but is the same, keeps its session
    server.wait(ann.close())
    assert not server.sessions
