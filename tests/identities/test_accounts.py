"""What belongs to an account, and what becomes of it when the account changes."""

import asyncio
import json
from contextvars import ContextVar, copy_context
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import chain, count, repeat
from threading import Thread
from unittest.mock import patch

import anyio
import httpx2
import pytest

from sansmcp import AuthError, CallbackClient, Client, HttpError, HttpOptions, OAuth, Retry, SyncClient, types
from sansmcp.oauth import MemoryStore
from sansmcp.oauth.access import StoreAccess
from sansmcp_core.client.accounts import MAX_IDLE
from sansmcp_core.machine.account import credentials_among, may_name_the_caller
from tests.identities.hosted import URL, sign_in, without_a_thread
from tests.identities.trusting import Trusting

BOTH_ERAS = pytest.mark.parametrize("modern", [True, False])
ANN, BOB, GUEST = "user_ann-0", "user_bob-0", "guest-1"
AS_GUEST = {"Authorization": f"Bearer {GUEST}"}


@pytest.fixture(autouse=True)
def _in_virtual_time(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)


def connected(server, **options):
    client = CallbackClient(URL, reactor=server, **options)
    server.wait(client.connect())
    return client


def signed_in(server, **options):
    auth = OAuth(store=MemoryStore(), interactive=False)
    sign_in(auth, ANN)
    return connected(server, auth=auth, **options), auth


def who(server, client, **options):
    return server.wait(client.call_tool("work", {"n": 0}, **options)).text.partition("|")[0]


# Signing in and out


@BOTH_ERAS
@pytest.mark.parametrize("in_another_process", [False, True])
def test_a_new_sign_in_gets_nothing_of_the_last(modern, in_another_process):
    server = Trusting(modern)
    client, auth = signed_in(server)
    assert who(server, client) == ANN
    with patch.object(
        StoreAccess, "note_change", (lambda self: None) if in_another_process else StoreAccess.note_change
    ):
        sign_in(auth, BOB)
    server.advance(1 if in_another_process else 0)
    before = len(server.requests)
    assert who(server, client) == BOB
    server.wait(client.close())
    assert all(found == {BOB} for found in server.sent_since(before))


@BOTH_ERAS
def test_after_a_sign_out_nothing_is_sent_as_the_account_nor_shown_of_it(modern):
    server = Trusting(modern)
    client, auth = signed_in(server)
    server.wait(client.read_resource("private:page"))
    auth.forget(URL)
    before = len(server.requests)
    with pytest.raises(AuthError) as caught:
        server.wait(client.read_resource("private:page"))
    assert caught.value.needs == "sign-in" and client.instructions is None
    server.wait(client.close())
    assert not any(server.sent_since(before))


def test_a_refresh_keeps_the_session():
    server = Trusting(modern=False)
    client, _ = signed_in(server)
    server.dead.add(ANN)
    assert who(server, client) == ANN
    assert server.methods.count("/token") == server.methods.count("initialize") == 1


@pytest.mark.parametrize("waits_for", ["middleware", "a person", "a retry"])
def test_a_call_that_waits_does_not_go_on_as_the_next_account(waits_for):
    server = Trusting()

    async def approve(call, call_next):
        await server.sleep(call.client, 2 if waits_for == "middleware" else 0)
        return await call_next(call)

    client, auth = signed_in(
        server,
        middleware=[approve],
        retry=Retry(),
        elicitation_callback=lambda *_: server.later(2, types.ElicitResult(action="accept")),
    )
    server.wait(client.list_tools())
    server.faults.extend([429] if waits_for == "a retry" else [])
    call = client.call_tool("work", {"n": 1, "ask": waits_for == "a person"}, idempotent=True)
    server.advance(1)
    sign_in(auth, BOB)
    with pytest.raises(AuthError, match="account has changed"):
        server.wait(call)
    assert not server.ran and who(server, client) == BOB


def test_an_approval_is_not_the_next_accounts():
    server, asked = Trusting(), []
    client, auth = signed_in(server, approve=lambda call: asked.append(call) or server.later(2, True))
    call = client.call_tool("work", {"n": 1})
    server.advance(1)
    sign_in(auth, BOB)
    with pytest.raises(AuthError, match="account has changed"):
        server.wait(call)
    assert len(asked) == 1 and not server.ran


def test_an_open_question_and_a_subscription_end_with_the_account():
    server, forms = Trusting(), []
    client, auth = signed_in(server, elicitation_callback=lambda *_: forms.append(server.later(99)) or forms[-1])
    call = client.call_tool("work", {"ask": True})
    older = Trusting(modern=False)
    listener = connected(older, auth=auth)
    subscription = older.wait(listener.listen(lambda change: None, tools_list_changed=True))
    server.advance(1)
    sign_in(auth, BOB)
    assert who(server, client) == who(older, listener) == BOB
    assert forms[0].cancelled() and isinstance(call.exception(), AuthError)
    assert isinstance(subscription.ended.exception(), AuthError)


def test_a_sign_out_is_not_overlooked_because_the_store_has_failed_since():
    server = Trusting()
    client, auth = signed_in(server)
    auth.forget(URL)
    with patch.object(MemoryStore, "load", side_effect=OSError("down")), pytest.raises(AuthError, match="down"):
        who(server, client)


def test_reading_the_store_gives_a_silent_call_no_more_time():
    server = Trusting()
    client, _ = signed_in(server)
    server.wait(client.list_tools())
    with patch.object(server, "open_link", lambda *_: Mute()):
        for link in list(server.links):
            link.write = lambda data: None
        silent, began = client.call_tool("work", read_timeout_seconds=5), server.time
        while not silent.done() and server.time < began + 20:
            server.advance(1.5)
            client.list_tools()  # from the cache, after a look at the store
    assert server.time < began + 7


class Mute:
    def write(self, data):
        pass

    close = write


# Token functions


@BOTH_ERAS
def test_another_token_is_another_account_and_the_last_session_is_ended(modern):
    server, tokens = Trusting(modern), [ANN]
    client = connected(server, auth=lambda: tokens[-1])
    assert who(server, client) == ANN
    tokens.append(BOB)
    assert who(server, client) == BOB
    server.advance(1)
    assert all(len(found) == 1 for found in server.sent_since(0))
    assert [session.partition("-session")[0] for session in server.sessions] == ([] if modern else [BOB])


@BOTH_ERAS
def test_callers_whose_contexts_give_other_tokens_can_call_at_once(modern):
    server, token = Trusting(modern), ContextVar("token", default=GUEST)
    traced = []
    client = connected(server, auth=token.get, trace=lambda way, message: way == "sent" and traced.append(message))

    def call(name):
        token.set(name)
        return client.call_tool("work", {"n": 0})

    calls = [copy_context().run(call, name) for name in (ANN, BOB, ANN)]
    assert [server.wait(each).text for each in calls] == [f"{ANN}|", f"{BOB}|", f"{ANN}|"]
    ids = [message["id"] for message in traced if "id" in message]
    assert len(set(ids)) == len(ids)


@BOTH_ERAS
def test_a_call_that_is_refused_at_once_begins_again_with_the_new_token(modern):
    server, tokens = Trusting(modern), chain([ANN, ANN], repeat(BOB))
    client = connected(server, auth=lambda: next(tokens))
    server.dead.add(ANN)
    assert who(server, client) == BOB and server.ran[0] == 1


def test_but_only_once():
    server, tokens = Trusting(), iter([ANN, ANN, BOB])
    client = connected(server, auth=lambda: next(tokens))
    server.dead |= {ANN, BOB}
    with pytest.raises(HttpError, match="401"):
        who(server, client)


def test_and_not_with_what_the_old_token_was_given():
    server, tokens = Trusting(), [ANN]
    answer = types.ElicitResult(action="accept")
    client = connected(server, auth=lambda: tokens[-1], elicitation_callback=lambda *_: server.later(2, answer))
    call = client.call_tool("work", {"n": 1, "ask": True})
    server.advance(1)
    server.dead.add(ANN), tokens.append(BOB)
    with pytest.raises(AuthError, match="account has changed"):
        server.wait(call)
    assert not server.ran


def test_with_one_user_a_new_token_keeps_the_session_and_the_call():
    server, tokens = Trusting(modern=False), [ANN]
    client = connected(server, auth=lambda: tokens[-1], one_user=True)
    tokens.append(f"{ANN}.1")
    assert who(server, client) == ANN
    server.dead.add(tokens[-1])
    call = client.call_tool("work", {"n": 0})
    server.advance(0)
    tokens.append(f"{ANN}.2")
    assert server.wait(call).text == f"{ANN}|" and server.methods.count("initialize") == 1


def waiting_in_middleware(server, sets_a_variable, **options):
    async def wait(call, call_next):
        if sets_a_variable:
            ContextVar("span").set(1)
        await server.sleep(call.client, 2)
        return await call_next(call)

    call = connected(server, middleware=[wait], **options).call_tool("work", {"n": 1})
    server.advance(1)
    return call


@pytest.mark.parametrize(("sets_a_variable", "mints"), [(False, False), (True, False), (False, True)])
def test_a_call_that_waits_in_middleware_keeps_the_token_that_it_began_with(sets_a_variable, mints):
    server, users, numbers = Trusting(), [ANN], count() if mints else repeat(0)
    call = waiting_in_middleware(server, sets_a_variable, auth=lambda: f"{users[-1]}.{next(numbers)}")
    users.append(BOB)
    assert server.wait(call).text == f"{ANN}|" and server.ran[1] == 1


@pytest.mark.parametrize("sets_a_variable", [False, True])
def test_if_that_token_is_refused_it_does_not_go_on_with_the_next(sets_a_variable):
    server, tokens = Trusting(), [ANN]
    call = waiting_in_middleware(server, sets_a_variable, auth=lambda: tokens[-1])
    server.dead.add(ANN), tokens.append(BOB)
    with pytest.raises(AuthError, match="account has changed"):
        server.wait(call)
    assert not server.ran


@pytest.mark.parametrize("sets_a_variable", [False, True])
def test_nor_does_it_if_the_function_failed_as_it_began(sets_a_variable):
    server, tokens = Trusting(), [ANN]
    call = waiting_in_middleware(server, sets_a_variable, auth=tokens.pop)
    tokens += [BOB] * 3
    with pytest.raises(AuthError, match="The token function raised IndexError") as caught:
        server.wait(call)
    assert caught.value.may_have_run is False and not server.ran


def test_a_token_that_is_renewed_after_middleware_still_saves_a_refused_call():
    server, tokens = Trusting(), [ANN]
    call = waiting_in_middleware(server, False, auth=lambda: tokens[-1])
    server.dead.add(ANN)
    server.advance(9, until=lambda: "tools/call" in server.methods)
    tokens.append(f"{ANN}.1")
    assert server.wait(call).text == f"{ANN}|" and server.ran[1] == 1


def test_a_call_is_not_sent_if_a_variable_and_a_change_of_user_could_each_explain_its_new_token():
    server, numbers = Trusting(), count()
    with pytest.raises(AuthError, match="same token until that expires, or pass one_user=True") as caught:
        server.wait(waiting_in_middleware(server, True, auth=lambda: f"{ANN}.{next(numbers)}"))
    assert caught.value.may_have_run is False and not server.ran
    call = waiting_in_middleware(server, True, auth=lambda: f"{ANN}.{next(numbers)}", one_user=True)
    assert server.wait(call).text == f"{ANN}|"


@pytest.mark.parametrize("default", [{}, {"default": GUEST}])
def test_middleware_may_choose_the_token_by_a_context_variable(default):
    server, token = Trusting(), ContextVar("token", **default)

    async def choose(call, call_next):
        token.set(BOB)
        return await call_next(call)

    entering = copy_context()
    entering.run(token.set, ANN)
    client = entering.run(connected, server, auth=token.get, middleware=[choose])
    assert who(server, client) == BOB


def test_middleware_may_give_a_header_in_place_of_a_token_that_the_function_lacks():
    async def as_guest(call, call_next):
        return await call_next(call.replace(headers=AS_GUEST))

    server = Trusting()
    assert who(server, connected(server, auth=[ANN].pop, middleware=[as_guest])) == GUEST


@pytest.fixture
def url():
    """A `Trusting` server on a real port."""
    server = Trusting()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, _, reply = server.respond("POST", {"authorization": self.headers["authorization"]}, message)
            self.send_response_only(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as web:
        Thread(target=web.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{web.server_port}/mcp"
        web.shutdown()


@pytest.mark.parametrize("driver", ["asyncio", "trio", "blocking"])
@pytest.mark.parametrize(("chosen", "expected"), [(None, ANN), (GUEST, GUEST)])
def test_a_variable_that_middleware_sets_is_told_apart_from_a_change_of_user(url, driver, chosen, expected):
    override, tokens = ContextVar("override", default=None), [ANN]

    async def switch(call, call_next):
        override.set(chosen)
        tokens.append(ANN if chosen else BOB)
        return await call_next(call)

    options = {"auth": lambda: override.get() or tokens[-1], "middleware": [switch]}

    async def main():
        async with Client(url, **options) as client:
            return await client.call_tool("work", {"n": 0})

    if driver == "blocking":
        with SyncClient(url, **options) as client:
            result = copy_context().run(client.call_tool, "work", {"n": 0})
    else:
        result = anyio.run(main, backend=driver)
    assert result.text == f"{expected}|"


# A call's own credentials


@pytest.mark.parametrize(
    "name",
    ["authorization", "cookie", "x-api-key", "x-auth-token", "x-forwarded-user", "apikey", "sudo", "x-org-id"],
)
def test_these_headers_may_name_the_caller(name):
    others = dict.fromkeys(["accept-language", "idempotency-key", "user-agent", "x-request-id", "traceparent"], "1")
    assert credentials_among({name: "1", **others}) == may_name_the_caller({name: "1", **others}) == {name: "1"}


@pytest.mark.parametrize(
    ("name", "one_user", "sessions"), [("x-badge", False, 3), ("x-badge", True, 1), ("x-trace-id", False, 1)]
)
def test_so_may_any_that_is_not_known_to_be_harmless(name, one_user, sessions):
    server = Trusting(modern=False)
    client = connected(server, auth=lambda: ANN, one_user=one_user)
    for value in "1", "2", "1":
        who(server, client, headers={name: value})
    assert len(server.sessions) == sessions


@BOTH_ERAS
@pytest.mark.parametrize("kind", ["header", "cookie", "function", "OAuth"])
def test_they_replace_the_clients_and_share_nothing_with_it(kind, modern):
    server = Trusting(modern)
    if kind == "OAuth":
        client, _ = signed_in(server)
    elif kind == "function":
        client = connected(server, auth=lambda: ANN)
    else:
        headers = {"Cookie": f"of={ANN}"} if kind == "cookie" else {"Authorization": f"Bearer {ANN}"}
        client = connected(server, http_client=HttpOptions(headers=headers))
    assert [who(server, client, headers=each) for each in (None, AS_GUEST, None, AS_GUEST)] == [ANN, GUEST] * 2
    assert server.methods.count("initialize") == (0 if modern else 2)
    server.wait(client.close())
    assert all(len(found) == 1 for found in server.sent_since(0)) and not server.sessions


def test_if_they_are_refused_the_clients_are_not_tried():
    server = Trusting()
    client, _ = signed_in(server)
    server.dead.add(GUEST)
    with pytest.raises(HttpError, match="401"):
        who(server, client, headers=AS_GUEST)
    assert not server.ran and "/token" not in server.methods


def test_only_the_latest_of_their_sessions_are_kept():
    server = Trusting(modern=False)
    client = connected(server, auth=lambda: ANN)
    for number in range(MAX_IDLE + 5):
        who(server, client, headers={"Authorization": f"Bearer guest-{number}"})
    server.advance(1)
    assert len(server.sessions) == MAX_IDLE + 1


# A borrowed httpx2 client


def through_httpx2(server):
    def handle(request):
        server.requests.append((request.method, request.headers, f"{request.headers.multi_items()} {request.content}"))
        status, headers, reply = server.respond(
            request.method, dict(request.headers), json.loads(request.content or "{}")
        )
        return (
            httpx2.Response(status, headers=headers, json=reply) if reply else httpx2.Response(status, headers=headers)
        )

    return httpx2.MockTransport(handle)


def as_ann(request):
    request.headers["Authorization"] = f"Bearer {ANN}"
    return request


async def as_ann_async(request):
    as_ann(request)


@pytest.mark.parametrize("options", [{"auth": as_ann}, {"event_hooks": {"request": [as_ann]}}], ids=["auth", "hook"])
def test_a_borrowed_client_neither_replaces_them_nor_shares_its_cookies(options):
    server = Trusting(modern=False)
    with (
        httpx2.Client(transport=through_httpx2(server), **options) as http,
        SyncClient(URL, http_client=http) as client,
    ):
        said = [client.call_tool("work", {"n": 0}, headers=each).text for each in (None, AS_GUEST, AS_GUEST, None)]
        assert said == [f"{each}|" for each in (ANN, GUEST, GUEST, ANN)] and dict(http.cookies) == {"of": ANN}
    assert all(len(found) == 1 for found in server.sent_since(0))


def test_nor_does_an_async_one():
    async def main():
        http = httpx2.AsyncClient(transport=through_httpx2(Trusting()), event_hooks={"request": [as_ann_async]})
        async with http, Client(URL, http_client=http) as client:
            return (await client.call_tool("work", {"n": 0}, headers=AS_GUEST)).text

    assert asyncio.run(main()) == f"{GUEST}|"


def test_with_oauth_its_cookies_are_each_accounts_own():
    server, auth = Trusting(modern=False), OAuth(store=MemoryStore(), interactive=False)
    with httpx2.Client(transport=through_httpx2(server), auth=auth) as http:
        sign_in(auth, ANN)
        with SyncClient(URL, http_client=http) as client:
            assert client.call_tool("work", {"n": 0}).text == f"{ANN}|"
            assert f"of={ANN}" in server.requests[-1][2]
            sign_in(auth, BOB)
            assert client.call_tool("work", {"n": 0}).text == f"{BOB}|"
        assert not http.cookies
