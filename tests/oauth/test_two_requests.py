"""Signing in over two requests, importing tokens, and clients that outlive a sign-in. There is no I/O."""

import json
import random
from collections import defaultdict
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from sansmcp_core import AuthError, Exchanges, OAuthSettings, SignInStep, UsageError, forget_tokens, requests
from sansmcp_core.oauth.records import KeptChange
from tests.oauth.hosted import (
    REGISTER,
    RESOURCE_METADATA,
    SECRET,
    TOKEN,
    URL,
    Hosted,
    Program,
    error,
    header,
    query,
    records_in,
    signed_in,
)

BACK = "https://app.test/callback"
DOWN = AuthError("The token store is down")


class Worker(Program):
    """A process that takes one step for one user."""

    def __init__(self, app, user):
        super().__init__(app.hosted, app.users[user])
        self.shared = app.shared
        self.session = SignInStep(
            Exchanges(),
            OAuthSettings(**app.settings),
            random=app.random.randbytes,
            clock=lambda _: app.hosted.time,
            sign_proof=lambda key, claims: key,
        )

    def usual_reply(self, question):
        document = self.shared if question.kind.endswith("-shared") else self.store
        try:
            result = question.params(copy := deepcopy(document))
        except AuthError as flaw:
            return flaw
        if "update" in question.kind:
            document.clear()
            document.update(json.loads(json.dumps(copy)))
        return result

    def pause_at(self, kind):
        self.leave_open(kind)
        self.run(lambda: self.questions or self.closed)
        return self

    def result(self):
        self.run(lambda: self.closed)
        assert not self.questions and not self.channels and self.session.deadline is None
        return self.session.result()

    def refused(self, words):
        with pytest.raises(AuthError, match=words) as caught:
            self.result()
        assert SECRET not in str(caught.value)
        return caught.value


class App:
    """Its workers have nothing in common but the stores."""

    def __init__(self, hosted=None, **settings):
        self.hosted, self.settings = hosted or Hosted(), {"redirect_uri": BACK, **settings}
        self.shared, self.users, self.random = {}, defaultdict(dict), random.Random(0)

    def begin(self, user="ada", url=URL, **more):
        (worker := Worker(self, user)).session.begin(url, worker.now, **more)
        return worker

    def finish(self, redirected, user="ada"):
        (worker := Worker(self, user)).session.finish(redirected, worker.now)
        return worker

    def import_tokens(self, tokens, **more):
        (worker := Worker(self, "ada")).session.import_tokens(URL, tokens, worker.now, **more)
        return worker

    def redirect(self, user="ada", **more):
        return self.hosted.approve(self.begin(user, **more).result())

    def sign_in(self, user="ada", **more):
        assert self.finish(self.redirect(user, **more), user).result() == URL

    def client(self, user="ada"):
        return Program(self.hosted, self.users[user], transport="http", interactive=False, recheck_after=1.0)

    def everything(self):
        return deepcopy((self.shared, {k: v for k, v in self.users.items() if v}, len(self.hosted.token_requests)))


@pytest.fixture
def app():
    return App()


def test_users_share_one_registration_and_nothing_else(app):
    for user in "ada", "bob":
        app.sign_in(user)
        assert app.client(user).echo().fetched == [] and set(app.users[user]) == {"version", "issuers"}
    assert len(app.hosted.registrations) == 1 and app.hosted.registrations[0]["application_type"] == "web"
    assert SECRET not in json.dumps(app.shared)
    app.hosted.time += 3600
    shared, users, _ = app.everything()
    app.client("ada").echo()
    assert app.hosted.grants[-1] == "refresh_token" and (app.shared, app.users["bob"]) == (shared, users["bob"])


@pytest.mark.parametrize("wrong", ["replayed", "late", "another's", "no state", "two states", "wrong iss", "no code"])
def test_a_wrong_redirect_is_refused_and_changes_nothing(app, wrong):
    app.redirect("bob")
    given = redirected = app.redirect()
    if wrong == "replayed":
        app.finish(redirected).result()
    app.hosted.time += 300 if wrong == "late" else 299
    given = {
        "no state": given.partition("&")[0],
        "two states": f"{given}&state=x",
        "wrong iss": f"{given}&iss=https://other.test",
        "no code": given.replace("code=", "other="),
    }.get(wrong, given)
    before = app.everything()
    words = {"late": "is late", "wrong iss": "may not be from", "no code": "without one"}.get(wrong, "no sign-in")
    app.finish(given, "bob" if wrong == "another's" else "ada").refused(words)
    assert app.everything() == before
    if wrong not in ("replayed", "late"):
        assert app.finish(redirected).result() == URL


def test_of_two_workers_with_one_redirect_one_redeems_it(app):
    redirected = app.redirect()
    first, second = (app.finish(redirected).pause_at("oauth-update") for _ in range(2))
    second.answer_now(), first.answer_now()
    assert first.refused("no sign-in").needs == "sign-in" and second.result() == URL
    assert app.hosted.grants == ["authorization_code"]


ACTIONS = st.tuples(st.sampled_from(["begin", "finish", "wait"]), st.sampled_from(["ada", "bob"]), st.integers(0, 7))


@given(st.lists(ACTIONS, max_size=8))
def test_a_redirect_is_good_once_in_time_and_for_its_user(actions):
    app = App()
    redirects, good_until = [], {}
    for action, user, number in [("begin", "ada", 0), *actions[:7]]:
        if action == "wait":
            app.hosted.time += 50 * number
        elif action == "begin":
            redirects.append(app.redirect(user))
            good_until[user, redirects[-1]] = app.hosted.time + 300
        elif good_until.pop((user, redirected := redirects[number % len(redirects)]), 0) > app.hosted.time:
            app.finish(redirected, user).result()
        else:
            before = app.everything()
            app.finish(redirected, user).refused("This redirect")
            assert app.everything() == before


def test_what_is_pending_is_bounded_and_cleared_away(app):
    redirects = [app.redirect() for _ in range(9)]
    app.finish(redirects[0]).refused("no sign-in")
    app.finish(redirects[1]).result()
    app.hosted.time += 300
    last = app.redirect()
    assert len(app.users["ada"]["steps"]["pending"]) == 1
    assert forget_tokens(URL)(app.users["ada"]) and app.users["ada"] == {"version": 2, "issuers": {}}
    app.finish(last).refused("no sign-in")


def test_a_person_who_says_no_keeps_their_earlier_sign_in(app):
    app.sign_in()
    before, state = app.everything(), query(app.begin().result())["state"]
    assert app.finish(f"{BACK}?error=invalid_client&state={state}").refused("refused the sign-in").needs is None
    assert app.everything() == before  # the shared registration too, whatever the redirect says of it


@pytest.mark.parametrize("killed", [False, True])
def test_workers_that_begin_at_once_register_once(app, killed):
    first, second = (app.begin(user).pause_at("oauth-update-shared") for user in ("ada", "bob"))
    first.answer_now(), second.answer_now()
    if not killed:
        second.run(lambda: second.now > 1)
        assert not second.closed and query(first.result())["client_id"] == "client-1"
    assert query(second.result())["client_id"] == "client-1" and len(app.hosted.registrations) == 1
    assert second.now < (37 if killed else 3)


def test_a_failed_registration_holds_up_nobody(app):
    app.hosted.say(REGISTER, (503, {}, b""))
    app.begin().refused("503")
    (worker := app.begin("bob")).result()
    assert worker.now < 1


@pytest.mark.parametrize("shown_by", ["the code", "a refresh", "a second try", "forget"])
def test_a_registration_that_the_provider_has_lost_is_made_anew(app, shown_by):
    app.sign_in()
    redirected = app.redirect()
    del app.hosted.clients["client-1"]
    if shown_by == "the code":
        assert app.finish(redirected).refused("invalid_client").needs == "sign-in"
    elif shown_by == "a refresh":
        app.hosted.time += 3600
        app.client().fails("needs a sign-in")
    elif shown_by == "forget":
        forget_tokens(URL)(app.shared), forget_tokens(URL)(app.users["ada"])
    app.sign_in("ada"), app.sign_in("bob")
    assert len(app.hosted.registrations) == 2


def test_a_second_try_keeps_a_registration_that_the_provider_knows(app):
    app.redirect(), app.sign_in()
    assert len(app.hosted.registrations) == 1


def test_scopes_come_from_the_challenge_and_grow(app):
    app.hosted.challenge += ', scope="read"'
    app.hosted.registration, app.hosted.required = {"scope": "read"}, {"write"}
    app.sign_in()
    client = app.client()
    needed = client.fails("with the scope")
    app.sign_in(scope=needed.data["scopes"]), app.sign_in("bob", scope="write")
    client.advance(1)
    client.echo()
    assert [each["scope"] for each in app.hosted.sign_ins] == ["read", "read write", "read write"]
    assert [each["scope"] for each in app.hosted.registrations] == ["read", "read write"]


def test_offline_access_is_left_out_once_it_has_been_refused():
    app = App(Hosted(scopes_supported=["offline_access"]), scope="read")
    asked = query(app.begin().result())
    assert app.finish(f"{BACK}?error=invalid_scope&state={asked['state']}").refused("will not ask").needs == "sign-in"
    app.sign_in(), app.sign_in(), app.sign_in("bob")
    assert [each["scope"] for each in app.hosted.sign_ins] == ["read", "read", "read offline_access"]
    assert "steps" not in app.users["ada"]


def test_a_given_client_and_a_dpop_key_last_through_both_steps():
    (app := App(client_id="given", client_secret=f"{SECRET}-given", dpop=True)).sign_in()
    [record] = records_in(app.users["ada"])
    assert record["dpop_key"] == header(app.hosted.token_requests[0], "dpop") and SECRET not in json.dumps(app.shared)


def test_a_server_that_lets_anyone_ping_is_known_by_its_metadata(app):
    app.hosted.say(URL, *[(200, {}, b"{}")] * 2)
    app.sign_in()
    app.hosted.routes[RESOURCE_METADATA] = lambda _: (404, {}, b"")
    app.begin().refused("no usable resource metadata")
    app.begin(url="http://mcp.test/mcp").refused("use https")


@pytest.mark.parametrize(("outage", "is_saved"), [(20, True), (999, False)])
def test_new_tokens_wait_for_a_store_that_has_gone_down(app, outage, is_saved):
    worker = app.finish(app.redirect())
    worker.replies["oauth-update"] = lambda question: (
        DOWN if app.hosted.grants and worker.now < outage else worker.usual_reply(question)
    )
    worker.result() if is_saved else worker.refused("succeeded but was not stored: The token store is down")
    assert len(records_in(app.users["ada"])) == is_saved and worker.now < 33


@pytest.mark.parametrize("meanwhile", ["a refresh", "a sign-in"])
def test_tokens_that_could_not_be_stored_are_left_with_the_driver(app, meanwhile):
    app.sign_in()
    worker, kept = app.finish(app.redirect()), []
    worker.replies["oauth-update"] = lambda question: (
        kept.append(question.params) or DOWN
        if isinstance(question.params, KeptChange)
        else worker.usual_reply(question)
    )
    worker.refused("succeeded but was not stored")
    unsaved = list(app.hosted.access)[-1]
    app.hosted.time += 3600
    app.client().echo() if meanwhile == "a refresh" else app.sign_in()
    kept[-1](app.users["ada"])
    [record] = records_in(app.users["ada"])
    assert (record["tokens"]["access_token"] == unsaved) is (meanwhile == "a refresh")


def test_a_redirect_that_finds_the_store_down_works_later(app):
    worker = app.finish(redirected := app.redirect())
    worker.replies["oauth-update"] = lambda _: DOWN
    worker.refused("is down")
    assert app.finish(redirected).result() == URL


def test_closing_does_not_lose_a_code_that_is_being_redeemed(app):
    worker = app.finish(app.redirect()).pause_at("oauth-update")
    worker.session.close(worker.now)
    worker.answer_now()
    assert worker.result() == URL


def test_a_provider_that_is_down_spends_the_redirect(app):
    app.hosted.say(TOKEN, error("server_error", 500))
    app.finish(redirected := app.redirect()).refused("HTTP 500")
    app.finish(redirected).refused("no sign-in")


def test_stored_documents_of_version_1_open(app):
    released = json.loads(Path(__file__).with_name("store-v1.json").read_text("utf-8"))
    app.users["ada"] = deepcopy(released)
    app.redirect()
    assert {**app.users["ada"], "steps": None} == {**released, "version": 2, "steps": None}
    app.users["bob"] = json.loads(Path(__file__).with_name("store-v1-steps.json").read_text("utf-8"))
    [pending] = app.users["bob"]["steps"]["pending"]
    app.shared = app.users["bob"]
    assert query(app.begin("eve").result())["client_id"] == pending["client"]["client_id"]
    app.finish(f"{BACK}?error=access_denied&state={pending['state']}", "bob").refused("access_denied")
    pending["verifier"] = None
    app.users["bob"]["steps"]["pending"] = [pending]
    app.begin("bob").refused(r"steps.pending\[0\].verifier is missing or malformed")


@pytest.mark.parametrize(
    ("change", "refreshes"),
    [
        ({"expires_in": "3600"}, 0),
        ({}, 0),
        ({"expires_in": 3600, "expires_at": 5}, 1),
        ({"access_token": None}, 1),
    ],
)
def test_imported_tokens_are_used_and_refreshed(app, change, refreshes):
    [held] = records_in(signed_in(app.hosted))
    tokens = {name: held["tokens"][name] + "\n" for name in ("access_token", "refresh_token")}
    assert app.import_tokens(tokens | change, client={"client_id": held["client"]["client_id"]}).result() == URL
    assert app.client().echo().fetched == [TOKEN] * refreshes
    app.hosted.time += 3600
    app.client().echo()
    assert app.hosted.grants.count("refresh_token") == refreshes + 1 and len(app.hosted.sign_ins) == 1


@pytest.mark.parametrize(
    ("tokens", "words"),
    [
        (SECRET, "as a dict"),
        ({"accessToken": SECRET}, "no `access_token`"),
        ({"access_token": f"{SECRET}\r\nx: y"}, "no `access_token`"),
        ({"access_token": SECRET, "expires_at": 1.8e12}, "in seconds"),
        ({"access_token": SECRET, "token_type": "DPoP"}, "bound to a key"),
        ({"refresh_token": SECRET}, "give client="),
    ],
)
def test_what_cannot_be_imported(app, tokens, words):
    with pytest.raises(UsageError, match=words) as caught:
        app.import_tokens(tokens)
    assert SECRET not in str(caught.value)


def test_a_sign_in_after_an_import_asks_for_offline_access():
    app = App(Hosted(scopes_supported=["offline_access"]))
    app.import_tokens({"access_token": SECRET, "scope": "read"}).result()
    assert query(app.begin().result())["scope"] == "read offline_access"


def test_tokens_that_the_settings_would_pass_over_are_not_imported():
    App(scope="write").import_tokens({"access_token": SECRET, "scope": ["read"]}).refused("never be used")


@pytest.mark.parametrize(
    ("settings", "words"), [({"redirect_uri": None}, "needs redirect_uri"), ({"grant": "jwt_bearer"}, "no person")]
)
def test_settings_that_cannot_sign_in_so(settings, words):
    with pytest.raises(UsageError, match=words):
        App(**settings).begin()


def count(client, method):
    return sum(method.encode() in request.body for request in client.requests)


def test_an_open_client_follows_a_sign_in_as_someone_else_and_forgets_the_first(app):
    app.sign_in()
    client = app.client().echo()
    client.server.ttl_ms = 10**6

    def listings():
        client.call(requests.list_prompts()), client.echo()
        return count(client, "prompts/list"), count(client, "tools/list")

    assert listings() == listings() == (1, 1)
    app.sign_in()
    client.advance(1)
    assert listings() == (2, 2)
    assert header(client.requests[-1], "authorization") == f"Bearer {client.entry['tokens']['access_token']}"
    before = listings()
    app.hosted.time += 3600  # a refresh is the same person
    client.echo()
    assert listings() == before and app.hosted.grants[-1] == "refresh_token"
    forget_tokens(URL)(app.users["ada"])
    client.advance(1)
    assert client.fails("needs a sign-in").needs == "sign-in"


def test_an_open_client_goes_on_while_the_store_is_down_and_spends_nothing(app):
    app.sign_in()
    client, asked = app.client().echo(), []
    client.replies = dict.fromkeys(["oauth-load", "oauth-update"], lambda question: asked.append(question) or DOWN)
    for _ in range(5):
        client.advance(2)
        client.echo()
    assert len(asked) == 1 and "without a look at the store" in client.warnings[0]
    app.hosted.time += 3600
    client.fails("is down")
    client.replies = {}
    client.echo()
    assert app.hosted.grants == ["authorization_code", "refresh_token"]
