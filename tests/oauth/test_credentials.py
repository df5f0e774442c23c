"""Where given credentials and extra parameters go, and what a stalled store or a passing refusal costs. No I/O."""

from copy import deepcopy

import pytest

from sansmcp_core import IdentityProvider, OAuthSettings, RequestTimeoutError, forget_tokens, requests
from tests.oauth.hosted import ECHO, REDIRECT, REGISTER, SECRET, TOKEN, URL, Hosted, Program, error, form, signed_in
from tests.oauth.test_two_requests import DOWN, App

GIVEN = {"client_id": "given", "client_secret": f"{SECRET}-given"}
CREDENTIALS = {
    "a person's secret": GIVEN,
    "a service's secret": {"grant": "client_credentials", **GIVEN},
    "a key": {"grant": "client_credentials", "client_id": "public", "sign_assertion": lambda claims: "signed"},
    "an assertion": {"grant": "jwt_bearer"},
}


@pytest.fixture
def hosted():
    return Hosted()


@pytest.fixture
def one_settings_object(monkeypatch):
    """Every program and worker gets the first one's settings, as the clients of a group do."""
    made = []

    def first(**settings):
        made.append(OAuthSettings(**{"redirect_uri": REDIRECT, **settings}))
        return made[0]

    monkeypatch.setattr("tests.oauth.hosted.OAuthSettings", first)
    monkeypatch.setattr("tests.oauth.test_two_requests.OAuthSettings", first)


@pytest.mark.parametrize("kind", CREDENTIALS)
def test_clients_that_connect_together_send_credentials_to_one_provider(kind, one_settings_object):
    providers = Hosted(), Hosted("https://other.test")
    programs = [Program(each, **CREDENTIALS[kind]) for each in providers]
    calls = [program.submit(ECHO) for program in programs]
    for _ in range(200):
        for program in programs:
            program.advance(0.001)
    assert calls[0].done and calls[0].error is None and "are not sent" in str(calls[1].error)
    assert not providers[1].token_requests


def test_the_store_remembers_a_secrets_provider_after_a_sign_out(hosted):
    forget_tokens(URL)(store := signed_in(hosted, **GIVEN))
    Program(other := Hosted("https://other.test"), store, **GIVEN).fails("belong to https://auth.test")
    assert SECRET not in str(store) and not other.token_requests
    Program(other, store, issuer=other.issuer, **GIVEN).echo()


def test_a_back_ends_secret_goes_to_one_provider_for_all_its_users():
    (app := App(**GIVEN)).sign_in()
    app.hosted = Hosted("https://other.test")
    app.begin("bob").refused("are not sent")


def test_a_secret_does_not_refresh_another_providers_client_of_the_same_name(hosted):
    other = Hosted("https://other.test")
    other.clients["given"] = None
    store = signed_in(other, client_id="given")
    store["steps"] = signed_in(hosted, **GIVEN)["steps"]
    other.time += 3600
    Program(other, store, **GIVEN).fails("are not sent")
    assert len(other.token_requests) == 1


@pytest.mark.parametrize("secret", [{}, {"client_secret": SECRET}])
def test_what_is_imported_goes_to_one_provider(secret):
    app = App()
    app.import_tokens({"refresh_token": "first"}, client={"client_id": "app", **secret}).result()
    app.hosted, before = Hosted("https://other.test"), deepcopy(app.users)
    tokens = {"refresh_token": "second" if secret else "first"}
    app.import_tokens(tokens, client={"client_id": "app", **secret}).refused("are not sent")
    assert app.users == before


@pytest.mark.parametrize("grant", ["authorization_code", "client_credentials", "jwt_bearer", "enterprise"])
def test_extra_parameters_go_in_each_request_for_a_token(hosted, grant):
    settings = {"grant": grant, "token_params": {"audience": "books", "flow": "a name of ours"}, **GIVEN}
    if grant == "enterprise":
        settings["identity_provider"] = IdentityProvider(token_endpoint=(sso := "https://sso.test/token"))
        hosted.routes[sso] = lambda request: (200, {}, {"access_token": form(request)["audience"]})
    program = Program(hosted, **settings).echo()
    hosted.time += 3600
    program.echo()
    assert [form(each)["audience"] for each in hosted.token_requests] == ["books"] * 2
    assert grant != "enterprise" or form(hosted.token_requests[0])["assertion"] == hosted.issuer


@pytest.mark.parametrize("expired", [True, False])
def test_one_invalid_client_fails_no_call(hosted, expired):
    program = Program(hosted, signed_in(hosted), interactive=False)
    hosted.time += 3600 * expired
    hosted.access.clear()
    hosted.say(TOKEN, error("invalid_client", 401))
    assert program.echo().entry["client"]["doubted"] is False


@pytest.mark.parametrize("refusal", [error("invalid_client", 401), error("invalid_request"), (400, {}, b"Bad Request")])
def test_only_invalid_grant_costs_the_refresh_token(hosted, refusal):
    program = Program(hosted, signed_in(hosted), interactive=False)
    hosted.time += 3600
    hosted.say(TOKEN, *[refusal] * 10)
    program.fails("needs a sign-in")
    hosted.next.clear()
    Program(hosted, program.store, interactive=False).echo()


@pytest.mark.parametrize("can_register", [True, False])
def test_a_sign_in_does_not_count_on_an_old_registration(hosted, can_register):
    store = signed_in(hosted)
    hosted.time += 3600
    hosted.say(TOKEN, error("invalid_grant"))  # as some providers say of a client that they have lost
    if not can_register:
        hosted.say(REGISTER, (429, {}, b""))
    Program(hosted, store).echo()
    first, second = (each["client_id"] for each in hosted.sign_ins)
    assert (first != second) is can_register


def stall_once(program, kind="oauth-update"):
    """The next write is carried out, but reported as failed."""

    def reply(question):
        del program.replies[kind]
        program.usual_reply(question)
        return DOWN

    program.replies[kind] = reply


@pytest.mark.parametrize("same_client", [True, False])
def test_nobody_waits_for_their_own_lease(hosted, same_client, one_settings_object):
    program = Program(hosted).echo()
    hosted.time += 3600
    stall_once(program)
    if not same_client:
        program.submit(ECHO), program.run(lambda: program.entry["leased_until"])
        program.finish()
        assert program.entry["leased_until"]
        program = Program(hosted, program.store)
    assert program.echo().now < 1 and hosted.grants == ["authorization_code", "refresh_token"]


def test_nobody_waits_for_their_own_lease_on_a_registration(one_settings_object):
    stall_once(worker := (app := App()).begin(), "oauth-update-shared")
    worker.refused("is down")
    (worker := app.begin()).result()
    assert worker.now < 1


def test_a_wait_for_a_lease_ends_by_the_calls_deadline(hosted):
    program = Program(hosted).echo()
    hosted.time += 3600
    program.entry.update(leased_until=hosted.time + 65, lease_id="another's")
    start, call = program.now, program.submit(requests.call_tool("echo", {"text": "hi"}, read_timeout_seconds=5))
    program.run(call)
    assert isinstance(call.error, RequestTimeoutError) and program.now - start == pytest.approx(5, abs=0.1)
    assert "renewing the access token" in str(call.error) and call.error.may_have_run is False


def test_short_calls_together_outlast_a_lease_from_a_wrong_clock(hosted):
    program = Program(hosted).echo()
    hosted.time += 3600
    program.entry.update(leased_until=hosted.time + 10**6, lease_id="another's")
    for attempt in range(7):
        program.run(call := program.submit(requests.call_tool("echo", {"text": "hi"}, read_timeout_seconds=10)))
        assert (call.error is None) is (attempt == 6)


def test_having_waited_for_one_lease_is_no_reason_to_break_the_next(hosted):
    program = Program(hosted).echo()
    hosted.time += 3600
    program.entry.update(leased_until=hosted.time + 65, lease_id="the first")
    program.submit(requests.call_tool("echo", {"text": "hi"}, read_timeout_seconds=200))
    program.advance(60)
    program.entry.update(lease_id="the second")
    program.advance(60)
    assert hosted.grants == ["authorization_code"]
