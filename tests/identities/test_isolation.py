"""Over any users, accounts and faults: nothing of one's reaches another, and retries keep the promises."""

from contextvars import ContextVar, copy_context
from itertools import count
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import example, given, strategies as st

from sansmcp import CallbackIdentities, HttpOptions, MCPError, OAuth, Retry, types
from sansmcp.clients import middleware
from sansmcp.oauth import MemoryStore
from sansmcp.oauth.access import StoreAccess
from sansmcp.runtime.engine import Engine
from sansmcp_core.client import accounts as core_accounts, conversation
from sansmcp_core.client.features import cache
from sansmcp_core.client.session import Session
from sansmcp_core.machine.account import Account
from sansmcp_core.oauth.manager import RECHECK_AFTER
from sansmcp_core.protocol.headers import Mirror
from tests.identities.hosted import FAULTS, URL, owners, sign_in, tenant_in
from tests.identities.trusting import Trusting, accounts

TIMEOUT, POOL_SIZE = 10, 2
WAIT = 3  # seconds that a person, slow middleware or a stalled store takes
caller, span = ContextVar("caller", default=None), ContextVar("span")
NAMES = ["user_ann", "user_bob", "user_cy"]
HEADERS = {
    "": {},
    "red": {"accept-language": "red"},
    "blue": {"accept-language": "blue"},
    "north": {"x-tenant": "north"},
    "token": {"authorization": "Bearer guest-1"},
    "other token": {"authorization": "Bearer guest-2"},
    "cookie": {"cookie": "of=guest-3"},
    "key": {"x-api-key": "guest-4"},
}
USERS = st.sampled_from(NAMES)
CALLS = st.tuples(
    st.sampled_from(["work", "ask", "approve", "traced", "private", "private", "public"]),
    USERS,
    st.just("") | st.sampled_from(list(HEADERS)),
)
CHANGES = ["change", "change", "change elsewhere", "sign out", "sign out elsewhere", "close"]
STEPS = st.one_of(
    st.tuples(st.just("call"), CALLS, st.sampled_from([0, 0.002, 1, 1])),
    st.tuples(st.just("call"), CALLS, st.just(1)),
    st.tuples(st.sampled_from(CHANGES), USERS, st.just(0)),
    st.tuples(st.just("fault"), st.sampled_from(FAULTS), st.just(0)),
    st.tuples(st.sampled_from(["cancel", "stall"]), st.none(), st.sampled_from([0, 0, 40])),  # idle users go after 30
)
SCHEDULES = given(
    steps=st.lists(STEPS, min_size=12, max_size=30),
    modern=st.booleans(),
    retry=st.sampled_from([None, Retry(attempts=4)]),
    max_users=st.sampled_from([3, 2, 1]),
    signed_in=st.sets(USERS) | st.just(set(NAMES)),
    minting=st.sets(USERS),
)


class Made(NamedTuple):
    future: object
    n: int
    kind: str
    name: str
    headers: dict
    account: str  # the user's latest when the call began
    was_signed_out: bool
    began: float


class Play:
    """Those who are `signed_in` have their tokens from the common `OAuth`, and the others from a function.

    The function of those who are `minting` never gives the same token twice.
    """

    def __init__(self, modern, retry, max_users, signed_in, minting):
        self.server, self.minting, self.minted = Trusting(modern), minting, count()
        self.signed_in, self.signed_out = signed_in, set()
        self.numbers, self.versions = count(), dict.fromkeys(NAMES, 0)
        self.asked, self.made, self.ended = [], [], {}
        self.stalled_until = 0
        self.auth = OAuth(store=MemoryStore())
        for name in sorted(signed_in):
            sign_in(self.auth.for_user(name), self.account_of(name))
        self.users = CallbackIdentities(
            URL,
            reactor=self.server,
            auth=self.auth,
            http_client=HttpOptions(pool_size=POOL_SIZE),
            max_users=max_users,
            idle_seconds=30,
            retry=retry,
            read_timeout_seconds=TIMEOUT,
            elicitation_callback=self.answer,
            middleware=[self.approve],
        )

    def account_of(self, name):
        return f"{name}-{self.versions[name]}"

    def in_thread(self, reactor, function, done):
        """The store's work, in virtual time."""
        return reactor.call_at(max(reactor.now(), self.stalled_until), lambda: done(function(), None))

    def answer(self, context, params):
        self.asked.append((context.session.name, caller.get(), params.message))
        return self.server.later(WAIT, types.ElicitResult(action="accept", content={"by": caller.get()}))

    async def approve(self, call, call_next):
        if (kind := call.params.get("arguments", {}).get("kind")) == "traced":
            span.set(call)
        if kind in ("approve", "traced"):
            await self.server.sleep(call.client, WAIT)
        return await call_next(call)

    def token_of(self, name):
        return self.account_of(name) + (f".{next(self.minted)}" if name in self.minting else "")

    def client_of(self, name):
        own = None if name in self.signed_in else lambda: self.token_of(name)
        return self.users.for_user(name, headers={"x-of": name}, auth=own)

    def call(self, kind, name, extra):
        caller.set(name)
        client, n, headers = self.client_of(name), next(self.numbers), HEADERS[extra]
        if kind in ("private", "public"):
            future = client.read_resource(f"{kind}:page", headers=headers)
        else:
            future = client.call_tool("work", {"n": n, "by": name, "kind": kind, "ask": kind == "ask"}, headers=headers)
        future.add_done_callback(lambda _: self.ended.setdefault(n, self.server.time))
        state = self.account_of(name), name in self.signed_out, self.server.time
        self.made.append(Made(future, n, kind, name, headers, *state))

    def change(self, action, name):
        if action.startswith("change"):
            self.versions[name] += 1
            self.signed_out.discard(name)
            sign_in(self.auth.for_user(name), self.account_of(name))
        elif name in self.signed_in:
            self.signed_out.add(name)
            self.auth.for_user(name).forget(URL)

    def step(self, action, subject):
        server = self.server
        if action == "call":
            copy_context().run(self.call, *subject)
        elif action.endswith("elsewhere"):  # another process, of which this one learns only by reading the store
            server.advance(max(self.stalled_until - server.time, 0))
            with patch.object(StoreAccess, "note_change", lambda self: None):
                self.change(action, subject)
            server.advance(RECHECK_AFTER)
        elif action in ("change", "sign out"):
            self.change(action, subject)
        elif action == "close":
            self.client_of(subject).close()
        elif action == "fault":
            server.faults.append(subject)
        elif action == "stall":
            self.stalled_until = server.time + WAIT
        elif self.made:
            self.made[-1].future.cancel()

    def check_account(self, made, found, was_refused):
        """A call is made as its own credentials' account, or else as the one that its user had when it began."""
        if guests := accounts(made.headers):
            assert {found} == guests, f"A leak: a call with {guests} was made as {found}"
            return
        assert owners(found) == {made.name}, f"A leak: {made.name} was taken for {found}"
        is_later = int(found.partition("-")[2]) > int(made.account.partition("-")[2])
        if made.was_signed_out:
            assert is_later, f"A leak: {found} was used after it had signed out"
        elif made.name not in self.signed_in and was_refused and made.kind not in ("approve", "traced"):
            # A token function is asked again after a 401.
            assert is_later or found == made.account, f"A leak: {found} has outlasted its token"
        else:
            assert found == made.account, f"A leak: a call that began as {made.account} was made as {found}"

    def check(self, steps):
        server, actions = self.server, {(action, subject) for action, subject, _ in steps}
        was_refused = ("fault", 401) in actions
        for _, headers, text in server.requests:
            assert len(owners(text)) <= 1, f"A leak: one request holds what is two users': {text}"
            if accounts(text) & {"guest-3", "guest-4"}:  # these go beside the user's token
                text = text.replace(headers.get("authorization", "no token"), "")
            assert len(accounts(text)) <= 1, f"A leak: one request holds what is two accounts': {text}"
        for question in self.asked:
            assert len(owners(question)) == 1 and question[1], f"A leak: a question went to another user: {question}"
        for made in self.made:
            # A call has up to three requests, and only an answer to one renews its time. So does an answer's start.
            # Its account is found first, and its time stands still while a person or the store keeps it waiting.
            waits = 2 if made.kind in ("private", "public") else 4
            arriving, pauses = 3 * (("fault", "slow") in actions), 2 + sum(step[0] == "stall" for step in steps)
            assert self.ended[made.n] - made.began <= (TIMEOUT + arriving) * waits + WAIT * pauses + 0.5
            assert server.ran[made.n] <= 1
            if made.n in server.ran_as:
                self.check_account(made, server.ran_as[made.n], was_refused)
            if made.future.cancelled():
                continue
            if (error := made.future.exception()) is not None:
                assert isinstance(error, MCPError) and (error.may_have_run or not server.ran[made.n])
                assert owners(error) <= {made.name}, f"A leak: {made.name} was told {error}"
                continue
            result = made.future.result()
            who, tenant = (getattr(result, "content", None) or result.contents)[0].text.split("|")
            assert tenant == tenant_in(made.headers), "A leak: a result was fetched with another header"
            if made.kind != "public":
                self.check_account(made, who, was_refused)
        assert not server.links


@patch("sansmcp.clients.base._random", lambda: 0.5)  # the jitter, or a failure could not be repeated
def play(steps, modern=True, retry=None, max_users=3, signed_in=(), minting=()):
    game = Play(modern, retry, max_users, signed_in, minting)
    with patch("sansmcp.runtime.callbacks.in_thread", game.in_thread):
        for action, subject, pause in steps:
            game.step(action, subject)
            game.server.advance(pause)
        game.server.advance(10 * TIMEOUT)
        game.server.wait(game.users.close())
    game.check(steps)
    return game


def calls(*kinds, name="user_ann", extra="", pause=1):
    return [("call", (kind, name, extra), pause) for kind in kinds]


# Each asks for what another has just been given: another user, header, account, and credentials of a call's own.
CROSSING = [
    *calls("work", "private"),
    *calls("work", "private", name="user_bob"),
    *calls("private", extra="red"),
    *(
        step
        for extra in ("token", "other token", "cookie", "key", "")
        for step in calls("work", "private", extra=extra)
    ),
    ("change", "user_bob", 0),
    *calls("private", "work", name="user_bob"),
    ("change elsewhere", "user_bob", 0),
    *calls("private", "work", name="user_bob"),
    *calls("ask", pause=0),
    *calls("ask", name="user_bob", pause=5),
]
# The account changes while a call waits: in middleware, for a person, for a retry, and for the store.
WAITING = [
    *calls("work", "approve"),
    ("change", "user_ann", 5),
    *calls("ask"),
    ("change", "user_ann", 5),
    *calls("work"),
    ("fault", 429, 0),
    *calls("private"),
    ("change", "user_ann", 5),
    ("stall", None, 0),
    *calls("work"),
    ("change", "user_ann", 5),
    ("sign out", "user_ann", 0),
    *calls("private", "work"),
]
# The user changes while middleware waits, which has also set a context variable, or after which the token is refused.
TRACED = [*calls("traced"), ("change", "user_ann", 5)]
REFUSED = [*calls("approve"), ("fault", 401, 0), ("change", "user_ann", 5)]


@example(steps=WAITING, modern=True, retry=Retry(), max_users=3, signed_in=set(NAMES), minting=set())
@example(steps=WAITING, modern=False, retry=Retry(), max_users=3, signed_in=set(NAMES), minting=set())
@example(steps=WAITING, modern=True, retry=Retry(), max_users=3, signed_in=set(), minting=set())
@example(steps=WAITING + TRACED + REFUSED, modern=True, retry=Retry(), max_users=3, signed_in=set(), minting=set(NAMES))
@example(steps=TRACED + REFUSED, modern=False, retry=None, max_users=3, signed_in=set(), minting=set())
@SCHEDULES
def test_nothing_of_one_accounts_reaches_another(steps, modern, retry, max_users, signed_in, minting):
    play(steps, modern, retry, max_users, signed_in, minting)


@pytest.mark.parametrize("signed_in", [(), NAMES], ids=["token functions", "OAuth"])
@pytest.mark.parametrize("modern", [True, False])
def test_and_keeping_them_apart_fails_no_call(modern, signed_in):
    game = play(CROSSING, modern, signed_in=signed_in)
    assert not any(made.future.exception() for made in game.made)
    assert not modern or game.server.most_links <= POOL_SIZE


# Leaks, each of which the same checks must find


def sharing(monkeypatch, kind, attribute):
    one, make = {}, kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda self, *a, **k: make(self, *a, **k) or setattr(self, attribute, one))


def one_cookie_jar(monkeypatch):
    sharing(monkeypatch, Account, "cookies")


def one_set_of_header_marks(monkeypatch):
    sharing(monkeypatch, Mirror, "_marks")


def private_results_shared(monkeypatch):
    monkeypatch.setattr(cache, "is_public", lambda result: True)


def a_new_account_keeps_the_session(monkeypatch):
    def carry_on(self, old, new, how):
        for each in self._named(old):
            each.account.cookies = {}
        self._rename(old, new)

    monkeypatch.setattr(core_accounts.Accounts, "_changed", carry_on)


def a_new_token_keeps_the_cookie(monkeypatch):
    begin = core_accounts.Accounts._begin

    def inherit(self, account):
        if not (account.is_first or account.headers):
            account.cookies = dict(self.current.account.cookies)
        return begin(self, account)

    monkeypatch.setattr(core_accounts.Accounts, "_begin", inherit)


def own_credentials_unnoticed(monkeypatch):
    monkeypatch.setattr(core_accounts, "may_name_the_caller", lambda headers: {})


def headers_unnoticed(monkeypatch):
    monkeypatch.setattr(conversation, "scope_of", lambda request: cache.NO_SCOPE)


def questions_in_the_latest_callers_context(monkeypatch):
    contexts, submit, own = [], Session.submit, Engine._context_of
    monkeypatch.setattr(Session, "submit", lambda *given: contexts.append(copy_context()) or submit(*given))
    monkeypatch.setattr(Engine, "_context_of", lambda self, call: contexts[-1] if call else own(self, call))


def one_store(monkeypatch):
    monkeypatch.setattr(MemoryStore, "for_user", lambda self, user: self)


def other_processes_unnoticed(monkeypatch):
    monkeypatch.setattr("sansmcp_core.oauth.manager.RECHECK_AFTER", 100)


def middleware_goes_on_as_anyone(monkeypatch):
    monkeypatch.setattr(middleware, "only_as", lambda name, request: request)


def any_new_token_counts_as_chosen(monkeypatch):
    async def yes(*_):
        return True

    monkeypatch.setattr(middleware._Beginning, "_is_chosen_by_middleware", yes)


def a_call_that_waited_begins_again(monkeypatch):
    monkeypatch.setattr(middleware, "with_token_alone", middleware.with_token)


@pytest.mark.parametrize(
    ("plant", "steps", "options"),
    [
        (one_cookie_jar, CROSSING, {}),
        (one_set_of_header_marks, CROSSING, {}),
        (private_results_shared, CROSSING, {}),
        (a_new_account_keeps_the_session, CROSSING, {"modern": False, "signed_in": NAMES}),
        (a_new_token_keeps_the_cookie, CROSSING, {}),
        (own_credentials_unnoticed, CROSSING, {"modern": False}),
        (headers_unnoticed, CROSSING, {}),
        (questions_in_the_latest_callers_context, CROSSING, {}),
        (one_store, CROSSING, {"signed_in": NAMES}),
        (other_processes_unnoticed, CROSSING, {"signed_in": NAMES}),
        (middleware_goes_on_as_anyone, WAITING, {"signed_in": NAMES}),
        (any_new_token_counts_as_chosen, TRACED, {"minting": NAMES}),
        (a_call_that_waited_begins_again, REFUSED, {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_leak_is_found(plant, steps, options, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="A leak"):
        play(steps, **options)
