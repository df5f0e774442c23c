"""Over any users, faults and changes of token: nothing of one user's reaches another, and retries keep the promises."""

from contextvars import ContextVar, copy_context
from itertools import count
from unittest.mock import patch

import pytest
from hypothesis import example, given, strategies as st

from sansmcp import CallbackIdentities, HttpOptions, MCPError, OAuth, Retry, types
from sansmcp.oauth import MemoryStore
from sansmcp.runtime.engine import Engine
from sansmcp_core.client import conversation
from sansmcp_core.client.accounts import Accounts
from sansmcp_core.client.features import cache
from sansmcp_core.client.session import Session
from sansmcp_core.machine.account import Account
from sansmcp_core.protocol.headers import Mirror
from tests.identities.hosted import FAULTS, URL, Hosted, owners, sign_in, without_a_thread

TIMEOUT, POOL_SIZE = 10, 2
caller = ContextVar("caller", default=None)
NAMES = ["user_ann", "user_bob", "user_cy"]
USERS = st.sampled_from(NAMES)
CALLS = st.tuples(
    st.sampled_from(["work", "ask", "private", "private", "public"]), USERS, st.sampled_from(["", "", "red", "blue"])
)
STEPS = st.one_of(
    st.tuples(st.just("call"), CALLS, st.sampled_from([0, 0.002, 1, 1])),
    st.tuples(st.just("call"), CALLS, st.just(1)),
    st.tuples(st.sampled_from(["rotate", "rotate", "close"]), USERS, st.just(0)),
    st.tuples(st.just("fault"), st.sampled_from(FAULTS), st.just(0)),
    st.tuples(st.just("cancel"), st.none(), st.sampled_from([0, 0, 40])),
)
SCHEDULES = given(
    steps=st.lists(STEPS, min_size=12, max_size=30),
    modern=st.sampled_from([True, True, False]),
    retry=st.sampled_from([None, Retry(attempts=4)]),
    max_users=st.sampled_from([3, 2]),
    signed_in=st.sets(USERS),
)


@patch("sansmcp.runtime.callbacks.in_thread", without_a_thread)
@patch("sansmcp.clients.base._random", lambda: 0.5)  # the jitter, or a failure could not be repeated
def play(steps, modern, retry, max_users, signed_in=()):
    """Those who are `signed_in` have their tokens from the common `OAuth`, and the others from a function."""
    server, numbers, asked, made, ended = Hosted(modern), count(), [], [], {}
    versions, auth = dict.fromkeys(NAMES, 0), OAuth(store=MemoryStore())
    for name in sorted(signed_in):
        sign_in(auth.for_user(name), f"{name}-0")

    def answer(context, params):
        asked.append((context.session.name, caller.get(), params.message))
        return types.ElicitResult(action="accept", content={"by": caller.get()})

    users = CallbackIdentities(
        URL,
        reactor=server,
        auth=auth,
        http_client=HttpOptions(pool_size=POOL_SIZE),
        max_users=max_users,
        idle_seconds=30,
        retry=retry,
        read_timeout_seconds=TIMEOUT,
        elicitation_callback=answer,
    )

    def client_of(name):
        own = None if name in signed_in else lambda: f"{name}-{versions[name]}"
        return users.for_user(name, headers={"x-key": name}, auth=own)

    def call(kind, name, tenant):
        caller.set(name)
        client, n, headers = client_of(name), next(numbers), {"x-tenant": tenant} if tenant else None
        if kind in ("work", "ask"):
            future = client.call_tool("work", {"n": n, "by": name, "ask": kind == "ask"}, headers=headers)
        else:
            future = client.read_resource(f"{kind}:page", headers=headers)
        future.add_done_callback(lambda _: ended.setdefault(n, server.time))
        made.append((future, n, kind, name, tenant, versions[name], server.time))

    for action, subject, pause in steps:
        if action == "call":
            copy_context().run(call, *subject)
        elif action == "rotate":
            versions[subject] += 1
            sign_in(auth.for_user(subject), f"{subject}-{versions[subject]}")
        elif action == "close":
            client_of(subject).close()
        elif action == "fault":
            server.faults.append(subject)
        elif made:
            made[-1][0].cancel()
        server.advance(pause)
    server.advance(10 * TIMEOUT)
    server.wait(users.close())

    for _, _, text in server.requests:
        assert len(owners(text)) <= 1, f"A leak: one request holds what is two users': {text}"
    for question in asked:
        assert len(owners(question)) == 1 and question[1], f"A leak: a question went to another user: {question}"
    for future, n, kind, name, tenant, version, began in made:
        # A call has up to three requests, and only an answer to one renews its time. So does an answer's start.
        requests, arriving = 3 if kind in ("work", "ask") else 1, 3 * (("fault", "slow", 0) in steps)
        assert ended[n] - began <= (TIMEOUT + arriving) * requests + 0.5
        assert server.ran[n] <= 1
        if future.cancelled():
            continue
        if (error := future.exception()) is not None:
            assert isinstance(error, MCPError) and (error.may_have_run or not server.ran[n])
            assert owners(error) <= {name}, f"A leak: {name} was told {error}"
            continue
        result = future.result()
        token, given_to = (result.content if kind in ("work", "ask") else result.contents)[0].text.split("|")
        assert given_to == tenant, "A leak: a result was fetched with another header"
        if kind != "public":
            assert owners(token) == {name}, "A leak: a result is another user's"
            assert float(token.partition("-")[2]) >= version, "A leak: a result has outlasted its token"
    assert not server.links and (server.most_links <= POOL_SIZE or not modern or "fault" in [each[0] for each in steps])


# Each user asks for what another has just been given, and then for the same with another header and another token.
CROSSING = [
    *(("call", (kind, name, ""), 1) for kind in ("work", "private") for name in ("user_ann", "user_bob")),
    ("call", ("private", "user_ann", "red"), 1),
    ("rotate", "user_bob", 0),
    ("call", ("private", "user_bob", ""), 1),
    *(("call", ("ask", name, ""), 0) for name in ("user_ann", "user_bob")),
]


@example(steps=CROSSING, modern=True, retry=None, max_users=3, signed_in=set())
@example(steps=CROSSING, modern=True, retry=None, max_users=3, signed_in=set(NAMES))
@SCHEDULES
def test_nothing_of_one_users_reaches_another(steps, modern, retry, max_users, signed_in):
    play(steps, modern, retry, max_users, signed_in)


def one_cookie_jar(monkeypatch):
    jar, make = {}, Account.__init__
    monkeypatch.setattr(Account, "__init__", lambda self, *a, **k: make(self, *a, **k) or setattr(self, "cookies", jar))


def private_results_shared(monkeypatch):
    monkeypatch.setattr(cache, "is_public", lambda result: True)


def one_catalogue(monkeypatch):
    marks, make = {}, Mirror.__init__
    monkeypatch.setattr(Mirror, "__init__", lambda self, most: make(self, most) or setattr(self, "_marks", marks))


def token_changes_unnoticed(monkeypatch):
    find = Accounts._conversation_of
    monkeypatch.setattr(
        Accounts,
        "_conversation_of",
        lambda self, run, name, own: find(self, run, self.current.account.name or name, own),
    )


def headers_unnoticed(monkeypatch):
    monkeypatch.setattr(conversation, "scope_of", lambda request: cache.NO_SCOPE)


def questions_in_the_latest_callers_context(monkeypatch):
    contexts, submit, own = [], Session.submit, Engine._context_of
    monkeypatch.setattr(Session, "submit", lambda *given: contexts.append(copy_context()) or submit(*given))
    monkeypatch.setattr(Engine, "_context_of", lambda self, call: contexts[-1] if call else own(self, call))


@pytest.mark.parametrize(
    "plant",
    [
        one_cookie_jar,
        private_results_shared,
        one_catalogue,
        token_changes_unnoticed,
        headers_unnoticed,
        questions_in_the_latest_callers_context,
    ],
)
def test_a_planted_leak_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="A leak"):
        play(CROSSING, modern=True, retry=None, max_users=3)


def one_store(monkeypatch):
    monkeypatch.setattr(MemoryStore, "for_user", lambda self, user: self)


def sign_ins_unnoticed(monkeypatch):
    monkeypatch.setattr("sansmcp.oauth.access.StoreAccess.changes", lambda self: 0)
    monkeypatch.setattr("sansmcp_core.oauth.manager.RECHECK_AFTER", 100)


@pytest.mark.parametrize("plant", [one_store, sign_ins_unnoticed])
def test_a_leak_planted_in_oauth_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="A leak"):
        play(CROSSING, modern=True, retry=None, max_users=3, signed_in=NAMES)
