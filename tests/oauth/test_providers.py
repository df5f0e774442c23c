"""Providers as they really are: their issuers, scopes, errors and ways to authenticate. No I/O."""

import json
from urllib.parse import urlencode

import pytest

from tests.oauth.hosted import (
    ISSUER,
    METADATA,
    REGISTER,
    SECRET,
    TOKEN,
    Hosted,
    Program,
    form,
    header,
    query,
    signed_in,
)

GIVEN = {"client_id": "given", "client_secret": f"{SECRET}-given"}
TENANT = f"{ISSUER}/common"


def tenant(stated):
    """Listed as TENANT, with metadata that states another issuer."""
    hosted = Hosted(TENANT)
    hosted.metadata["issuer"] = stated
    hosted.routes[f"{METADATA}/common"] = lambda _: (200, {}, hosted.metadata)
    return hosted


@pytest.mark.parametrize(("listed", "stated"), [(f"{ISSUER}/", ISSUER), (ISSUER, f"{ISSUER}/")])
def test_the_slash_after_a_bare_origin_is_no_difference(listed, stated):
    hosted = Hosted()
    hosted.resource["authorization_servers"], hosted.metadata["issuer"] = [listed], stated
    store = signed_in(hosted)
    assert Program(hosted, store, issuer=listed).echo().fetched == []


@pytest.mark.parametrize("stated", [ISSUER, f"{TENANT}/", f"{ISSUER}/{{tenantid}}", "https://elsewhere.test"])
def test_another_stated_issuer_needs_the_users_word(stated):
    Program(hosted := tenant(stated)).fails(f"set issuer='{TENANT}'")
    assert not hosted.sign_ins
    store = signed_in(hosted, issuer=TENANT)
    assert list(store["issuers"]) == [TENANT]
    hosted.access.clear()
    Program(hosted, store, interactive=False).echo()


def test_the_stated_issuer_may_be_given_only_if_its_own_origin_states_it():
    assert list(signed_in(tenant(ISSUER), issuer=ISSUER)["issuers"]) == [ISSUER]
    Program(tenant(ISSUER), issuer=f"{ISSUER}/other").fails("not from the given issuer")
    Program(hosted := tenant("https://bank.test"), issuer="https://bank.test", **GIVEN).fails("not from the given")
    assert not hosted.sign_ins and not hosted.token_requests


@pytest.mark.parametrize(
    ("iss", "accepted"), [(f"{ISSUER}/9188", True), (f"{ISSUER}/a/b", False), ("https://other.test/9188", False)]
)
def test_the_redirect_of_a_provider_with_many_tenants(iss, accepted):
    program = Program(hosted := tenant(f"{ISSUER}/{{tenantid}}"), issuer=TENANT)
    program.replies["oauth-sign-in"] = lambda question: f"{hosted.approve(question.params.url)}&iss={iss}"
    program.echo() if accepted else program.fails("may not be from")


def test_basic_comes_alone_unless_the_provider_misses_the_id():
    Program(hosted := Hosted(), **GIVEN).echo()
    assert [("client_id" in form(each), bool(header(each, "authorization"))) for each in hosted.token_requests] == [
        (False, True)
    ]
    (hosted := Hosted()).say(TOKEN, (401, {}, {"error": "invalid_client", "error_description": "Missing client_id"}))
    Program(hosted, **GIVEN).echo()
    assert form(hosted.token_requests[0])["client_id"] == "given"


def test_the_audience_of_an_assertion():
    signed_in(hosted := Hosted(), client_id="public", sign_assertion=json.dumps, assertion_audience=TOKEN)
    assert json.loads(form(hosted.token_requests[0])["client_assertion"])["aud"] == TOKEN


@pytest.mark.parametrize(
    ("settings", "scope", "prompt"),
    [
        ({}, "read offline_access", "consent"),
        ({"authorization_params": {"prompt": "login"}}, "read offline_access", "login"),
        ({"offline_access": False}, "read", None),
    ],
)
def test_offline_access_goes_with_consent(settings, scope, prompt):
    signed_in(hosted := Hosted(scopes_supported=["offline_access"]), scope="read", **settings)
    assert [(each["scope"], each.get("prompt")) for each in hosted.sign_ins] == [(scope, prompt)]


def refusing_offline_access(hosted, program, error):
    def page(question):
        asked, approved = query(question.params.url), hosted.approve(question.params.url)
        return f"?{urlencode({'error': error, 'state': asked['state']})}" if "offline" in asked["scope"] else approved

    program.replies["oauth-sign-in"] = page
    return program


@pytest.mark.parametrize("where", ["page", "token endpoint", "registration", "registered scope"])
def test_a_client_that_may_not_have_offline_access(where):
    program = Program(hosted := Hosted(scopes_supported=["offline_access"]), scope="read")
    if where == "page":
        refusing_offline_access(hosted, program, "invalid_scope")
    elif where == "token endpoint":
        hosted.say(TOKEN, (400, {}, {"error": "not_allowed", "error_description": "Offline tokens not allowed"}))
    elif where == "registration":
        hosted.say(REGISTER, (400, {}, {"error": "invalid_client_metadata", "error_description": "No offline_access"}))
    else:
        hosted.registration = {"scope": "read"}
    program.echo()
    hosted.required, hosted.registration = {"write"}, {}
    program.echo()
    refused = ["read offline_access"] if where in ("page", "token endpoint") else []
    assert [each["scope"] for each in hosted.sign_ins] == [*refused, "read", "read write"]


@pytest.mark.parametrize(("scope", "error"), [("read offline_access", "invalid_scope"), ("read", "access_denied")])
def test_offline_access_is_not_dropped_against_the_users_word(scope, error):
    hosted = Hosted(scopes_supported=["offline_access"])
    refusing_offline_access(hosted, Program(hosted, scope=scope), error).fails(error)
    assert len(hosted.sign_ins) == 1


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (400, {"error_description": "Why", "error": "bad", "error_uri": "x", "error_codes": [7]}, "400, bad: Why"),
        (400, {"errorCode": "E01", "errorId": "x", "errorCauses": [{"errorSummary": "Why"}]}, "E01: Why"),
        (401, {"error": {"code": "bad", "message": "Why", "status": 401}}, "401, bad: Why"),
        (400, {"errors": ["Why", {"detail": "And"}]}, "400, Why: And"),
        (400, {"error": "bad", "error_description": ["Why", "And"]}, "bad: Why: And"),
        (422, {"detail": [{"msg": "Why", "input": "unseen"}]}, "422, Why"),
        (403, {"title": "No", "detail": "Why", "refresh_token": SECRET}, "403, No: Why"),
        (200, {"errcode": 40029, "errmsg": "Why"}, r"\(Why\)"),
        (400, b"Why\n not", "400, Why not"),
        (400, b'["Why"]', r'400, \["Why"\]'),
        (400, b"error=bad&error_description=Why+not", "400, bad: Why not"),
        (403, f"<html><title>Why</title>{SECRET}</html>", "403, Why"),
        (500, f"access_token={SECRET}", "HTTP 500"),
        (500, f'{{"a": "{SECRET}', "HTTP 500"),
    ],
)  # fmt: skip
def test_a_providers_reason_is_shown_in_any_shape(status, body, reason):
    (hosted := Hosted()).say(TOKEN, (status, {}, body))
    Program(hosted).fails(rf"{reason} \(not run\)")


def test_a_bug_of_ours_is_raised_to_the_driver(monkeypatch):
    monkeypatch.setattr("sansmcp_core.oauth.discovery.read_provider", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (program := Program(Hosted())).echo()
    assert program.fetched[-1] == METADATA
