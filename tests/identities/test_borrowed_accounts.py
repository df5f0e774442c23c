"""A borrowed httpx2 client whose own auth, hooks, headers or transport choose the user."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import httpx2
import pytest

from sansmcp import Client, HttpError, SyncClient, SyncClientGroup, Warned, streamable_http_client
from tests.identities.hosted import URL
from tests.identities.test_accounts import ANN, BOB, BOTH_ERAS, GUEST, through_httpx2
from tests.identities.trusting import Trusting, accounts

user = ContextVar("user", default=ANN)


def as_user(request):
    request.headers["Authorization"] = f"Bearer {user.get()}"
    return request


def with_key(request):
    request.headers["X-Api-Key"] = user.get()


def with_cookie(request):
    request.headers["Cookie"] = f"of={user.get()}"


class Authorizing(httpx2.BaseTransport):
    def __init__(self):
        self.inner = httpx2.HTTPTransport(verify=False)
        self.close = self.inner.close

    def handle_request(self, request):
        return self.inner.handle_request(as_user(request))


def who(client, name=None):
    def call():
        user.set(name or ANN)
        return client.call_tool("work", {"n": 0}).text.partition("|")[0]

    return copy_context().run(call)


def assert_unmixed(server):
    assert all(len(found) <= 1 for found in server.sent_since(0))


@pytest.fixture
def listening():
    """Puts a `Trusting` behind a socket, and gives its URL."""
    servers, lock = [], threading.Lock()

    def listen(server):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = httpx2.Request(self.command, URL, headers=self.headers.items(), content=body)
                with lock:
                    response = through_httpx2(server).handle_request(request)
                self.send_response_only(response.status_code)
                for header in response.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.content)

            do_GET = do_POST = do_DELETE = answer

        servers.append(http := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{http.server_port}/mcp"

    yield listen
    for http in servers:
        http.shutdown()
        http.server_close()


@BOTH_ERAS
@pytest.mark.parametrize(
    "options",
    [{"auth": as_user}, {"event_hooks": {"request": [with_key]}}, {"event_hooks": {"request": [with_cookie]}}],
    ids=["auth", "key", "cookie"],
)
def test_each_user_has_a_session_and_cookies_of_their_own(options, modern):
    server, events = Trusting(modern), []
    with (
        httpx2.Client(transport=through_httpx2(server), **options) as http,
        SyncClient(URL, http_client=http, event_handler=events.append) as client,
    ):
        assert [who(client, name) for name in (ANN, BOB, BOB, ANN)] == [ANN, BOB, BOB, ANN]
    assert_unmixed(server)
    assert server.ran[0] == 4 and not server.sessions
    assert not [event for event in events if isinstance(event, Warned)]


@BOTH_ERAS
def test_and_so_if_a_transport_chooses_and_they_call_at_once(listening, modern):
    server, names = Trusting(modern), [ANN, BOB, GUEST] * 4
    with (
        httpx2.Client(transport=Authorizing()) as http,
        SyncClient(listening(server), http_client=http) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        assert list(pool.map(lambda name: who(client, name), names)) == names
    assert_unmixed(server)
    assert server.ran[0] == len(names)


def test_and_so_on_an_async_client_whose_headers_are_changed(listening):
    server = Trusting(modern=False)

    async def main():
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {ANN}"}, verify=False)
        async with http, Client(listening(server), http_client=http) as client:
            first = await client.call_tool("work", {"n": 0})
            http.headers["Authorization"] = f"Bearer {BOB}"
            return first.text, (await client.call_tool("work", {"n": 0})).text

    assert asyncio.run(main()) == (f"{ANN}|", f"{BOB}|")
    assert_unmixed(server)
    assert not server.sessions


class Refreshing(httpx2.Auth):
    """It gets a user's next token only when the last has been refused."""

    def __init__(self):
        self.suffixes = {}

    def auth_flow(self, request):
        for _ in range(2):
            request.headers["Authorization"] = f"Bearer {user.get()}{self.suffixes.get(user.get(), '')}"
            if (yield request).status_code != 401:
                return
            self.suffixes[user.get()] = ".1"


@BOTH_ERAS
def test_a_flow_still_hears_of_each_users_refusal(modern):
    server = Trusting(modern)
    with (
        httpx2.Client(transport=through_httpx2(server), auth=Refreshing()) as http,
        SyncClient(URL, http_client=http) as client,
    ):
        server.dead |= {ANN, BOB, GUEST, f"{GUEST}.1"}
        assert [who(client, name) for name in (ANN, BOB, ANN)] == [ANN, BOB, ANN]
        with pytest.raises(HttpError, match="401"):
            who(client, GUEST)
    assert_unmixed(server)
    assert server.ran[0] == 3


@BOTH_ERAS
def test_a_user_who_is_forbidden_holds_up_nobody_else(modern):
    server, forbidden = Trusting(modern), {BOB}
    inner = through_httpx2(server)

    def handle(request):
        return httpx2.Response(403) if accounts(request.headers.raw) & forbidden else inner.handle_request(request)

    with (
        httpx2.Client(transport=httpx2.MockTransport(handle), auth=as_user) as http,
        SyncClient(URL, http_client=http) as client,
    ):
        with pytest.raises(HttpError, match="403"):
            who(client, BOB)
        assert who(client, GUEST) == GUEST
        forbidden.add(GUEST)
        with pytest.raises(HttpError, match="403"):
            who(client, BOB)  # which ends the session of the last to be served
        assert who(client, ANN) == ANN


@pytest.mark.parametrize(
    ("header", "one_user", "sessions"),
    [("Bearer {}.{}", False, 3), ("Bearer {}.{}", True, 1), ('Signed id="{}", signature="{}"', False, 1)],
)
def test_credentials_that_are_new_for_each_request_work(header, one_user, sessions):
    server, numbers = Trusting(modern=False), count()

    def auth(request):
        request.headers["Authorization"] = header.format(ANN, next(numbers))
        return request

    with (
        httpx2.Client(transport=through_httpx2(server), auth=auth) as http,
        SyncClient(URL, http_client=http, one_user=one_user, mode="legacy") as client,
    ):
        assert [who(client), who(client)] == [ANN, ANN]
    assert sum('"initialize"' in text for _, _, text in server.requests) == sessions and not server.sessions


def test_a_group_lists_its_tools_again_as_the_next_user():
    server, tokens = Trusting(modern=False), [ANN]

    def auth(request):
        request.headers["Authorization"] = f"Bearer {tokens[-1]}"
        return request

    with (
        httpx2.Client(transport=through_httpx2(server), auth=auth) as http,
        SyncClientGroup({"s": streamable_http_client(URL, http_client=http)}) as group,
    ):
        assert accounts(group.tools) == {ANN}
        tokens.append(BOB)
        assert group.call_tool(group.tools[0].name, {"n": 0}).text == f"{BOB}|"
        group.refresh("s")
        assert accounts(group.tools) == {BOB}
    assert_unmixed(server)
