"""Stored tokens, refreshes and restarts, with no I/O."""

from copy import deepcopy
from urllib.parse import urlencode

import pytest

from sansmcp_core import ConnectError, RequestTimeoutError, Tick, requests
from sansmcp_core.oauth import forget_tokens
from sansmcp_core.testing import faults
from tests.oauth.hosted import (
    ECHO,
    ISSUER,
    METADATA,
    REDIRECT,
    SECRET,
    TOKEN,
    URL,
    Hosted,
    Program,
    error,
    form,
    header,
    signed_in,
)


@pytest.fixture
def hosted():
    return Hosted()


@pytest.fixture
def program(hosted):
    """Signed in and connected, with a token that has just expired."""
    program = Program(hosted, transport="http").echo()
    hosted.time += 3600
    return program


def test_a_restart_uses_the_token_and_later_refreshes_it(hosted):
    store = signed_in(hosted)
    assert Program(hosted, store).echo().fetched == []
    hosted.time += 10 * 3600
    assert Program(hosted, store).echo().fetched == [TOKEN]
    assert hosted.grants == ["authorization_code", "refresh_token"] and len(hosted.sign_ins) == 1


@pytest.mark.parametrize("why", ["expired", "revoked"])
def test_twenty_calls_share_one_refresh(hosted, program, why):
    if why == "revoked":
        hosted.time -= 3600
        hosted.access.clear()
    calls = [program.submit(ECHO) for _ in range(20)]
    program.run()
    assert all(call.error is None for call in calls) and hosted.grants == ["authorization_code", "refresh_token"]


def test_a_form_with_a_quoted_life_and_no_new_refresh_token(hosted):
    hosted.token_reply = lambda fields: (200, {}, urlencode(fields))
    program = Program(hosted).echo()
    refresh = dict(hosted.refresh)
    hosted.token_reply = lambda fields: (200, {}, {"access_token": fields["access_token"], "expires_in": "3600"})
    for _ in range(2):
        hosted.time, hosted.refresh = hosted.time + 3600, dict(refresh)
        assert program.echo().entry["tokens"]["expires_at"] == hosted.time + 3600
    assert [form(each).get("refresh_token") for each in hosted.token_requests] == [None, *refresh, *refresh]


@pytest.mark.parametrize("expired", [True, False])
@pytest.mark.parametrize(("lost", "tries"), [("refresh", 1), ("clients", 2)])
def test_a_refused_refresh_leads_to_a_sign_in(hosted, program, expired, lost, tries):
    hosted.time -= 0 if expired else 3600
    hosted.access.clear(), getattr(hosted, lost).clear()
    program.echo()
    assert hosted.grants == ["authorization_code", *["refresh_token"] * tries, "authorization_code"]
    assert len(hosted.registrations) == 2


def test_an_outage_costs_no_token_and_opens_no_browser(hosted, program):
    hosted.time -= 30
    hosted.say(TOKEN, (503, {}, b""), error("temporarily_unavailable"))
    program.echo().echo()
    assert program.fetched.count(TOKEN) == 2 and "could not be renewed ahead of time" in program.warnings[0]
    hosted.time += 30
    program.fails("temporarily_unavailable")
    program.echo()
    assert len(hosted.sign_ins) == 1


def test_a_wrong_secret_costs_no_token(hosted):
    store = signed_in(hosted, client_id="given", client_secret=f"{SECRET}-given")
    hosted.time += 3600
    Program(hosted, store, client_id="given", client_secret="mistyped").fails("invalid_client")
    Program(hosted, store).echo()  # as the command line does after `login`: the client comes from the store
    hosted.access.clear(), hosted.refresh.clear()
    Program(hosted, store).echo()
    assert [each["client_id"] for each in hosted.sign_ins] == ["given"] * 2


@pytest.mark.parametrize("sign", ["none", "early 401", "secret expired", "port taken"])
def test_a_registration_that_will_not_do_is_replaced(hosted, sign):
    hosted.token_reply = lambda fields: (200, {}, {**fields, "refresh_token": None})
    hosted.registration = {"client_secret_expires_at": hosted.time + 60 if sign == "secret expired" else 0}
    program = Program(hosted, signed_in(hosted))
    hosted.time += 0 if sign == "early 401" else 3600
    hosted.access.clear(), hosted.clients.clear()
    if sign == "port taken":
        program.replies["oauth-redirect-uri"] = lambda _: REDIRECT.replace("7777", "8888")
    program.echo()
    assert len(hosted.registrations) == 2 and len(hosted.sign_ins) == 2


@pytest.mark.parametrize("sign", ["token endpoint", "silence"])
def test_a_registration_that_is_lost_when_more_scope_is_needed(hosted, sign):
    program = Program(hosted).echo()
    hosted.required = {"write"}
    hosted.clients.clear()
    if sign == "silence":  # the provider shows an error page, and never redirects
        program.leave_open("oauth-sign-in")
        program.fails("sign_in_timeout")
        program = Program(hosted, program.store)
    program.echo()
    assert len(hosted.registrations) == 2


def test_a_refused_code_is_not_asked_for_twice(hosted, program):
    hosted.say(TOKEN, error("invalid_grant"), error("invalid_grant"))
    program.fails("invalid_grant")
    assert len(hosted.sign_ins) == 2


@pytest.mark.parametrize("steps", range(14))
@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_rotated_token_survives_an_interruption_at_any_step(hosted, program, how, steps):
    program.leave_open("oauth-load"), program.leave_open("oauth-update")

    def step():
        for question in list(program.questions) or [None]:
            program.answer(question, program.usual_reply(question)) if question else program.advance(0.001)

    call = program.submit(ECHO)
    for _ in range(steps):
        step()
    program.cancel(call) if how == "cancel" else program.session.close(program.now)
    for _ in range(20):
        program.advance(0)
        if not program.closed:
            step()
    assert program.closed is (how == "close") and program.entry["leased_until"] == 0
    assert list(hosted.refresh) == [program.entry["tokens"]["refresh_token"]]
    program.finish()


def test_closing_does_not_wait_for_ever_on_a_refresh(hosted, program):
    program.submit(ECHO)
    program.run(lambda: len(hosted.token_requests) == 2)
    program.leave_open("oauth-update")
    start = program.now
    program.finish()
    assert program.now - start < 10


def test_closing_waits_for_a_slow_provider_that_has_taken_the_refresh_token(hosted, program):
    program.submit(ECHO)
    program.run(lambda: len(hosted.token_requests) == 2)
    program.session.close(program.now)
    for seconds in range(25):  # which pass for the session alone, so the answer is still on its way
        program.session.handle(Tick(), program.now + seconds)
    program.advance(1)
    assert program.closed and list(hosted.refresh) == [program.entry["tokens"]["refresh_token"]]


def two_refreshing(hosted, first):
    """`first` has spent the refresh token and not yet heard back, when a second program needs it too."""
    first.submit(ECHO)
    first.run(lambda: len(hosted.token_requests) == 2)
    second = Program(hosted, first.store)
    call = second.submit(ECHO)
    second.advance(10)
    assert not call.done and second.requests == []
    return second, call


def test_two_programs_spend_a_refresh_token_once(hosted, program):
    second, call = two_refreshing(hosted, program)
    program.run(), second.run()
    assert call.error is None and hosted.grants == ["authorization_code", "refresh_token"]


def test_the_same_access_token_from_anothers_refresh_opens_no_browser(hosted):
    first = Program(hosted).echo()
    second = Program(hosted, first.store).echo()
    [token] = hosted.access
    hosted.token_reply = lambda fields: (200, {}, {**fields, "access_token": token})
    hosted.say(URL, *[(401, {"www-authenticate": "Bearer"}, b"")] * 2)
    call = second.submit(ECHO)
    second.run(lambda: second.fetched)
    first.echo(), second.run()
    assert call.error is None and len(hosted.sign_ins) == 1


@pytest.mark.parametrize("setting", [{"resource": URL}, {"issuer": f"{ISSUER}/common"}])
def test_a_refresh_needs_none_of_the_settings_that_the_sign_in_did(hosted, setting):
    hosted.resource |= (
        {"resource": "https://tunnel.test"}
        if "resource" in setting
        else {"authorization_servers": [f"{ISSUER}/common"]}
    )
    hosted.routes[f"{METADATA}/common"] = hosted.routes[METADATA]
    program = Program(hosted, signed_in(hosted, **setting), interactive=False)
    hosted.access.clear()
    program.echo()
    hosted.access.clear(), hosted.refresh.clear()
    program.fails(f"set {next(iter(setting))}=")


def test_the_lease_of_a_dead_program_runs_out(hosted, program):
    second, call = two_refreshing(hosted, program)
    second.run()
    assert isinstance(call.error, RequestTimeoutError) and 65 < second.echo().now < 70
    program.run()
    assert program.entry["tokens"]["refresh_token"] == list(hosted.refresh)[-1]


def test_waiting_for_a_lease_ends_with_its_call(hosted, program):
    second, _ = two_refreshing(hosted, program)
    second.finish()
    assert second.requests == [] and second.now < 11


@pytest.mark.parametrize("when", ["before discovery", "during discovery"])
def test_a_401_takes_the_token_that_another_program_has_got(hosted, when):
    first = Program(hosted).echo()
    second = Program(hosted, first.store).echo()
    hosted.access.clear()
    call = second.submit(ECHO)
    if when == "during discovery":
        second.run(lambda: second.fetched)
    first.echo(), second.run()
    assert call.error is None and hosted.grants == ["authorization_code", "refresh_token"]


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_refresh_does_not_undo_a_logout(hosted, when):
    program = Program(hosted, signed_in(hosted), interactive=False).echo()
    hosted.time += 3600
    call = program.submit(ECHO) if when == "during" else None
    forget_tokens(URL)(program.store)
    program.run() if call else program.fails("needs a sign-in")
    assert program.store["issuers"] == {}


def test_endpoints_under_one_resource_have_a_sign_in_each(hosted):
    hosted.resource["resource"] = "https://mcp.test"
    hosted.routes[other := "https://mcp.test/other"] = lambda request: hosted.guard(request) or (418, {}, b"")
    program = Program(hosted, signed_in(hosted), url=other)
    call = program.submit(ECHO)
    program.run()
    assert call.error.status == 418 and len(hosted.sign_ins) == len(program.store["issuers"][ISSUER]) == 2


@pytest.mark.parametrize(
    "settings",
    [{"client_id": "public"}, {"scope": "more"}, {"resource": "api://x"}, {"dpop": True}, {"grant": "jwt_bearer"}],
)
def test_a_token_from_other_settings_is_not_used(hosted, settings):
    program = Program(hosted, signed_in(hosted), **settings).echo()
    assert header(program.requests[0], "authorization") is None and "refresh_token" not in hosted.grants


def test_a_store_that_cannot_be_written(hosted):
    program = Program(hosted)
    program.replies["oauth-update"] = lambda _: OSError("disk full")
    program.echo()
    hosted.time += 3600
    program.echo()
    assert "disk full" in program.warnings[0] and program.store == {}
    program.replies.clear()
    hosted.time += 3600
    assert [program.echo().entry["tokens"]["refresh_token"]] == list(hosted.refresh) and len(hosted.sign_ins) == 1

    hosted.time += 3600  # a token that others may need is not spent unless its successor can be saved
    program.replies["oauth-update"] = lambda _: OSError("disk full")
    program.fails("disk full")
    assert [program.entry["tokens"]["refresh_token"]] == list(hosted.refresh)


def test_a_store_that_is_damaged_or_mute(hosted):
    program = Program(hosted, {"version": 9})
    program.fails("version 9")
    program.leave_open("oauth-load")
    program.fails("Reading the token store took more than 30 s")
    assert program.requests == []


def test_not_interactive(hosted):
    assert Program(hosted, interactive=False).fails("needs a sign-in").status == 401
    store = signed_in(hosted)
    hosted.time += 3600
    program = Program(hosted, store, interactive=False).echo()
    hosted.required = {"write"}
    refusal = program.fails("with the scope write")
    assert (refusal.status, refusal.data) == (403, {"scopes": ["write"]}) and len(hosted.sign_ins) == 1
    hosted.access.clear()
    hosted.say(TOKEN, (503, {}, b""))
    assert program.fails("503").data is None


def test_a_fresh_sign_in_that_cannot_be_stored_is_an_error(hosted):
    program = Program(hosted, signed_in(hosted), fresh=True)
    program.replies["oauth-update"] = lambda _: OSError("disk full")
    program.fails("was not stored: .*disk full")


@pytest.mark.parametrize("challenges", [True, False])
def test_a_fresh_sign_in(hosted, challenges):
    store = signed_in(hosted, scope="old")
    if not challenges:
        hosted.routes[URL] = lambda _: None
    program = Program(hosted, store, fresh=True).echo().echo()
    assert [each.get("scope") for each in hosted.sign_ins] == ["old", None] and program.entry["scopes"] == []


def test_a_fresh_sign_in_to_an_open_server_is_looked_for_once(hosted):
    hosted.routes = {}
    assert len(Program(hosted, fresh=True).echo().echo().fetched) == 2


def test_neither_a_stream_nor_closing_opens_a_browser(hosted):
    program = Program(hosted, transport="http-stream", revision="2025-11-25").echo()
    program.advance(10)
    hosted.access.clear()
    program.inject(faults.Cut())
    program.advance(10)
    assert hosted.grants == ["authorization_code", "refresh_token"]
    hosted.access.clear(), hosted.refresh.clear()
    program.inject(faults.Cut())
    program.advance(100)
    program.finish()
    assert len(hosted.sign_ins) == 1 and program.requests[-1].method == "DELETE"


def test_a_call_that_was_only_refused_has_not_run(hosted):
    program = Program(hosted, transport="http").echo()
    hosted.access.clear(), hosted.refresh.clear()
    program.leave_open("oauth-sign-in")
    call = program.submit(ECHO)
    program.advance(10)
    program.answer_now()
    program.run(lambda: len(hosted.token_requests) == 3)
    program.inject(faults.Refuse(100))
    program.run()
    assert isinstance(call.error, ConnectError) and call.error.may_have_run is False


def test_cached_results_outlive_a_refresh_but_not_a_sign_in(hosted, program):
    program.server.ttl_ms = 10**6

    def listings():
        program.echo().call(requests.list_prompts())
        return sum(b"prompts/list" in request.body for request in program.requests)

    assert listings() == 1
    hosted.time += 3600
    assert listings() == 1
    hosted.access.clear(), hosted.refresh.clear()
    assert listings() == 2


def test_a_dead_programs_lease_holds_up_no_token_that_is_still_good(hosted, program):
    hosted.time -= 30
    program.submit(ECHO)
    program.leave_open("oauth-update")
    program.run(lambda: program.questions)
    program.answer_now()  # it has the lease, and never runs again
    second = Program(hosted, program.store).echo().echo()
    assert second.now < 1 and second.fetched == [] and not second.warnings


def test_a_store_that_cannot_be_read_holds_up_no_token_that_is_still_good(hosted, program):
    hosted.time -= 30
    program.replies["oauth-load"] = lambda _: OSError("Too many open files")
    assert "Too many open files" in program.echo().warnings[0]


@pytest.fixture
def unsaved(hosted, program):
    """It has refreshed, and the disk filled up before it could save."""
    program.replies["oauth-update"] = lambda question: (
        OSError("disk full") if "refresh_token" in hosted.grants else program.usual_reply(question)
    )
    assert program.echo().entry["tokens"]["refresh_token"] not in hosted.refresh
    return program


@pytest.mark.parametrize("when", ["later", "at close", "at close, with the connection lost"])
def test_a_failed_save_is_tried_again(hosted, unsaved, when):
    if "lost" in when:
        unsaved.inject(faults.Kill())
    unsaved.advance(100)
    unsaved.replies.clear()
    unsaved.advance(15) if when == "later" else unsaved.finish()
    assert unsaved.entry["tokens"]["refresh_token"] in hosted.refresh and unsaved.entry["leased_until"] == 0


def test_a_save_that_fails_to_the_end_is_reported(unsaved):
    unsaved.finish()
    assert "has closed with its sign-in not stored" in unsaved.warnings[-1]


@pytest.mark.parametrize("since", ["logout", "login"])
def test_a_late_save_undoes_nothing(hosted, unsaved, since):
    forget_tokens(URL)(unsaved.store) if since == "logout" else Program(hosted, unsaved.store, fresh=True).echo()
    before = deepcopy(unsaved.store)
    unsaved.replies.clear()
    unsaved.finish()
    assert unsaved.store == before


def test_trying_a_save_again_puts_off_no_deadline(unsaved):
    unsaved.inject(faults.Lag(1000))
    start, call = unsaved.now, unsaved.submit(requests.call_tool("echo", {"text": "hi"}, read_timeout_seconds=20))
    unsaved.run(call)
    assert isinstance(call.error, RequestTimeoutError) and unsaved.now - start == pytest.approx(20)
