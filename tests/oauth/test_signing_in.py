"""From a 401 to a first token, with no I/O."""

import json

import pytest

from sansmcp_core import AuthError, HttpError, requests
from sansmcp_core.oauth import IdentityProvider
from sansmcp_core.testing import faults
from tests.oauth.hosted import (
    ECHO,
    ISSUER,
    METADATA,
    REDIRECT,
    REGISTER,
    RESOURCE_METADATA,
    SECRET,
    TOKEN,
    URL,
    Hosted,
    Program,
    error,
    form,
    header,
    query,
    s256,
    signed_in,
)

GIVEN = {"client_id": "given", "client_secret": f"{SECRET}-given"}
ROOT_RESOURCE_METADATA = "https://mcp.test/.well-known/oauth-protected-resource"


@pytest.fixture
def hosted():
    return Hosted()


@pytest.mark.parametrize(
    ("transport", "revision"),
    [
        ("http", None),
        ("exchanges", None),
        ("http-stream", "2025-11-25"),
        ("exchanges", "2025-06-18"),
        ("sse", "2024-11-05"),
    ],
)
def test_a_sign_in_on_each_transport(hosted, transport, revision):
    program = Program(hosted, transport=transport, revision=revision).echo()
    program.finish()
    assert [url for url in program.fetched if "session" not in url] == [RESOURCE_METADATA, METADATA, REGISTER, TOKEN]
    [asked], [registered] = hosted.sign_ins, hosted.registrations
    assert asked["resource"] == form(hosted.token_requests[0])["resource"] == URL and "scope" not in asked
    assert (registered["application_type"], registered["redirect_uris"]) == ("native", [REDIRECT])
    assert "refresh_token" in registered["grant_types"] and len(program.server.ran) == 1
    for request in program.requests[1:]:
        is_mcp = request.url.path == "/mcp"
        assert bool(header(request, "x-api-key")) is bool(header(request, "authorization")) is is_mcp


def test_a_401_with_no_challenge_renews_the_token_and_only_a_read_is_sent_again(hosted):
    program = Program(hosted).echo()
    hosted.say(URL, (401, {}, b"The service behind the tool wants a key"))
    with pytest.raises(AuthError, match=r"no WWW-Authenticate.*may have run"):
        program.call(ECHO)
    assert len(hosted.token_requests) == 2 and len(program.echo().server.ran) == 2
    hosted.say(URL, (401, {}, b""))
    assert program.call(requests.list_tools(cache_mode="bypass")).tools


def test_twenty_calls_share_one_sign_in(hosted):
    guard, hosted.routes[URL] = hosted.guard, lambda request: guard(request) if b"tools/call" in request.body else None
    program = Program(hosted)
    program.leave_open("oauth-sign-in")
    calls = [program.submit(ECHO) for _ in range(19)]
    program.advance(200)
    calls.append(program.submit(ECHO))
    program.answer_now()
    program.run()
    assert all(call.error is None for call in calls) and len(program.server.ran) == 20
    assert len(hosted.sign_ins) == len(hosted.registrations) == len(hosted.token_requests) == 1


def test_a_slow_401_does_not_ask_again_after_a_no(hosted):
    program = Program(hosted).echo()
    hosted.access.clear(), hosted.refresh.clear()
    asked = []
    program.replies["oauth-sign-in"] = lambda question: asked.append(question) or RuntimeError("no")
    calls = [program.submit(ECHO)]
    program.inject(faults.Lag(10, 0))
    calls.append(program.submit(ECHO))
    program.run()
    assert len(asked) == 1 and all("RuntimeError: no" in str(call.error) for call in calls)
    program.replies.clear()
    program.echo()


@pytest.mark.parametrize("revision", [None, "2025-11-25"])
@pytest.mark.parametrize("how", ["cancel", "close", "timeout"])
def test_an_unwanted_sign_in_is_withdrawn(hosted, how, revision):
    program = Program(hosted, transport="http", revision=revision).echo()
    hosted.access.clear(), hosted.refresh.clear()
    program.leave_open("oauth-sign-in")
    first, second = program.submit(ECHO), program.submit(ECHO)
    program.advance(100)
    program.cancel(first)
    assert len(program.questions) == 1
    {"cancel": lambda: program.cancel(second), "close": program.close, "timeout": program.run}[how]()
    assert not program.questions
    program.advance(10)
    assert not program.questions and len(program.channels) <= bool(revision)  # the session's own stream
    assert how != "timeout" or "more than 300 s (sign_in_timeout)" in str(second.error)


@pytest.mark.parametrize("outcome", ["yes", "no", "cancelled"])
def test_a_client_waits_for_anothers_sign_in(hosted, outcome):
    first = Program(hosted)
    second = Program(hosted, first.store)
    second.turns = first.turns
    first.leave_open("oauth-sign-in")
    calls = []
    for program in first, second:
        calls.append(program.submit(ECHO))
        program.advance(200)
    [waiting] = second.questions
    if outcome == "yes":
        first.answer_now()
    elif outcome == "no":
        first.answer(*first.questions, RuntimeError("no"))
    else:
        first.close()
    first.run()
    if outcome == "no":
        with pytest.raises(AuthError, match=r"Another client's sign-in .* RuntimeError: no"):
            waiting.params(second.turns)
        first.replies.clear()
        first.echo()
    else:
        second.answer(waiting, waiting.params(second.turns))
        second.run()
        assert calls[1].error is None
    assert len(hosted.sign_ins) == 1


# Discovery


def test_the_order_of_well_known_places():
    hosted = Hosted(issuer := f"{ISSUER}/tenant")
    hosted.challenge = "Bearer"
    hosted.routes[ROOT_RESOURCE_METADATA] = hosted.routes[RESOURCE_METADATA]
    hosted.routes[RESOURCE_METADATA] = lambda _: (200, {}, b"<html>any path gives this page</html>")
    hosted.routes[f"{METADATA}/tenant"] = lambda _: (302, {"location": "https://login.test"}, b"")
    hosted.routes[f"{issuer}/.well-known/openid-configuration"] = lambda _: (200, {}, hosted.metadata)
    assert Program(hosted).echo().fetched[:5] == [
        RESOURCE_METADATA,
        ROOT_RESOURCE_METADATA,
        f"{METADATA}/tenant",
        f"{ISSUER}/.well-known/openid-configuration/tenant",
        f"{issuer}/.well-known/openid-configuration",
    ]


@pytest.mark.parametrize("metadata", [None, "https://mcp.test", "https://mcp.test/"])
def test_a_server_of_2025_03_26_is_its_own_provider(metadata):
    hosted = Hosted("https://mcp.test", code_challenge_methods_supported=None)
    hosted.challenge, hosted.metadata["issuer"] = "", metadata
    del hosted.routes[RESOURCE_METADATA]
    if metadata is None:
        del hosted.routes["https://mcp.test/.well-known/oauth-authorization-server"]
    assert Program(hosted).echo().entry["provider"]["issuer"] == (metadata or "https://mcp.test")


@pytest.mark.parametrize(
    ("url", "answer", "words"),
    [
        (RESOURCE_METADATA, (503, {}, b""), "answered HTTP 503"),
        (RESOURCE_METADATA, (404, {}, b""), "Found no usable resource metadata"),
        (RESOURCE_METADATA, (200, {}, b" " * (2**20 + 1)), "more than 1048576 bytes"),
        (RESOURCE_METADATA, (200, {}, {"authorization_servers": [ISSUER]}), "no `resource`"),
        (RESOURCE_METADATA, (200, {}, {"resource": "https://other.test/mcp"}), "for another resource"),
        (METADATA, (429, {}, b""), "answered HTTP 429"),
        (METADATA, (200, {}, {"issuer": ISSUER}), "no `token_endpoint`"),
        (METADATA, (200, {}, {"issuer": f"{ISSUER}/a", "token_endpoint": TOKEN}), "set issuer='https://auth.test'"),
        (METADATA, (200, {}, {"issuer": ISSUER, "token_endpoint": TOKEN}), "no page for signing in"),
        (REGISTER, (400, {}, {"error": "invalid_redirect_uri"}), "invalid_redirect_uri.*set client_id="),
        (REGISTER, (201, {}, b"done"), "no `client_id`"),
        (REGISTER, (201, {}, {"client_id": "a", "token_endpoint_auth_method": "tls"}), "chose the method tls"),
        (TOKEN, (200, {}, {"error": "bad_verification_code", "error_description": "Old"}), "200, bad_verif.*: Old"),
        (TOKEN, (200, {}, b"error=access_denied"), "HTTP 200, access_denied"),
        (TOKEN, (400, {}, {"error": {"message": "Wrong app"}}), "Wrong app"),
        (TOKEN, (502, {}, f"<html>{SECRET}</html>"), "answered HTTP 502"),
        (TOKEN, (200, {}, {"token": SECRET}), "no `access_token`"),
        (TOKEN, (200, {}, {"access_token": SECRET, "token_type": "dpop"}), "DPoP token unasked"),
        (TOKEN, (307, {"location": "https://other.test/token"}, b""), "another origin"),
        (TOKEN, (302, {"location": "/token/"}, b""), "into a GET"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_step_is_named_and_the_next_call_starts_afresh(hosted, url, answer, words):
    hosted.say(url, answer)
    program = Program(hosted)
    assert program.fails(words).status == 401
    assert not any("other.test" in url or url == "https://mcp.test/register" for url in program.fetched)
    program.echo()


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"authorization_endpoint": "javascript:alert(1)"}, "not an http or https URL"),
        ({"token_endpoint": "http://auth.test/token"}, "needs https"),
        ({"code_challenge_methods_supported": ["plain"]}, "assume_pkce=True"),
        ({"registration_endpoint": None}, "does not register clients"),
    ],
)
def test_an_unfit_provider_gets_no_sign_in(metadata, words):
    Program(hosted := Hosted(**metadata)).fails(words)
    assert not hosted.sign_ins


def test_a_server_without_oauth_is_named_as_such(hosted):
    hosted.routes = {URL: hosted.guard, RESOURCE_METADATA: lambda _: (404, {}, b"")}
    hosted.challenge = "Bearer"
    hosted.say("https://mcp.test/register", (404, {}, b""))
    for interactive in True, False:
        Program(hosted, interactive=interactive).fails("no OAuth metadata, so it may want an API key")
    assert "API key" not in str(Program(Hosted(), interactive=False).fails("needs a sign-in"))


def test_pkce_can_be_vouched_for():
    Program(Hosted(code_challenge_methods_supported=None), assume_pkce=True).echo()


def test_redirects_within_the_origin_are_followed(hosted):
    hosted.say(METADATA, (301, {"location": f"{METADATA}?v=2"}, b""))
    hosted.say(TOKEN, (308, {"location": "/token?v=2"}, b""))
    assert f"{TOKEN}?v=2" in Program(hosted).echo().fetched


@pytest.mark.parametrize(
    ("fault", "words"), [(faults.Lag(100), "Timed out after 30 s"), (faults.Refuse(100), "Cannot fetch metadata")]
)
def test_a_broken_provider_ends_the_flow(hosted, fault, words):
    program = Program(hosted)
    call = program.submit(ECHO)
    program.run(lambda: program.fetched)
    program.inject(fault)
    program.run()
    assert isinstance(call.error, AuthError) and words in str(call.error)


def test_plain_http_gets_no_token(hosted):
    hosted.routes["http://mcp.test/mcp"] = hosted.guard
    program = Program(hosted, signed_in(hosted), url="http://mcp.test/mcp")
    program.fails("never sent over plain http")
    assert [header(request, "authorization") for request in program.requests] == [None]


@pytest.mark.parametrize(
    ("published", "setting", "sent"),
    [
        ("https://MCP.test:443", None, "https://MCP.test:443"),
        ("https://mcp.test/mcp/", None, "https://mcp.test/mcp/"),
        ("https://behind-a-tunnel.test", "api://books", "api://books"),
        (URL, False, None),
    ],
)
def test_the_resource_parameter(hosted, published, setting, sent):
    hosted.resource["resource"] = published
    store = signed_in(hosted, resource=setting)
    hosted.time += 3600
    Program(hosted, store).echo()
    assert [each.get("resource") for each in (*hosted.sign_ins, *map(form, hosted.token_requests))] == [sent] * 3


def test_a_given_issuer(hosted):
    Program(hosted, issuer="https://other.test").fails("not from the given issuer")
    hosted.resource["authorization_servers"] = ["https://first.test", f"{ISSUER}/"]
    Program(hosted, issuer=ISSUER).echo()
    del hosted.routes[RESOURCE_METADATA]
    Program(hosted, issuer=ISSUER).echo()


# The redirect


@pytest.mark.parametrize(
    ("advertised", "change", "words"),
    [
        (False, lambda url: f' "{url[:50]}\r\n{url[50:]}#_=_"\n', None),
        (True, lambda url: f"{url}&iss=https%3A%2F%2Fauth.test", None),
        (True, lambda url: url, "`iss` is missing"),
        (False, lambda url: f"{url}&iss={ISSUER}/", "`iss` is https://auth.test/"),
        (False, lambda url: f"{url}&iss={ISSUER}&iss=x", "may not be from"),
        (False, lambda url: f"{url}&iss=x&error=unseen", r"`iss` is x \("),
        (False, lambda url: f"{url}&error=access_denied&error_description=%1B[0m", r"access_denied: \\x1b"),
        (False, lambda url: url + "x", "`state`"),
        (False, lambda url: query(url)["code"], "Give the whole address"),
        (False, lambda url: 7, "as a str, not int"),
        (False, lambda url: url.replace("code=", "c="), "without one `code`"),
    ],
)
def test_the_redirected_url(advertised, change, words):
    program = Program(hosted := Hosted(authorization_response_iss_parameter_supported=advertised))
    program.replies["oauth-sign-in"] = lambda question: change(hosted.approve(question.params.url))
    program.fails(words) if words else program.echo()
    assert len(hosted.token_requests) == (0 if words else 1)


def test_a_web_hosts_settings():
    hosted = Hosted(authorization_endpoint=f"{ISSUER}/authorize?tenant=a+b&state=theirs")
    settings = {
        "client_name": "Shelf",
        "client_metadata": {"logo_uri": "x"},
        "authorization_params": {"prompt": "login"},
    }
    Program(hosted, redirect_uri="https://app.test/back", **settings).echo()
    assert (
        hosted.registrations[0].items() >= {"application_type": "web", "client_name": "Shelf", "logo_uri": "x"}.items()
    )
    assert hosted.sign_ins[0].items() >= {"tenant": "a b", "prompt": "login"}.items()


# Clients


@pytest.mark.parametrize(
    ("listed", "setting", "basic"),
    [
        (None, None, True),
        (["private_key_jwt", "client_secret_basic", "client_secret_post"], None, True),
        (["client_secret_post", "client_secret_basic"], None, False),
        (["none"], None, False),
        (["client_secret_post"], "client_secret_basic", True),
    ],
)
def test_a_given_secret(listed, setting, basic):
    hosted = Hosted(token_endpoint_auth_methods_supported=listed)
    secret = hosted.clients["a:b"] = f"{SECRET} +/:%é"
    Program(hosted, client_id="a:b", client_secret=secret, token_endpoint_auth_method=setting).echo()
    [request] = hosted.token_requests
    assert bool(header(request, "authorization")) is basic is ("client_secret" not in form(request))
    assert not hosted.registrations


@pytest.mark.parametrize("supported", [True, False])
def test_a_metadata_document_where_it_is_supported(supported):
    hosted = Hosted(client_id_metadata_document_supported=supported)
    hosted.clients[document := "https://app.test/client.json"] = None
    Program(hosted, client_metadata_url=document).echo()
    assert (hosted.sign_ins[0]["client_id"] == document) is supported is (not hosted.registrations)


def test_a_registration_with_a_secret():
    hosted = Hosted(token_endpoint_auth_methods_supported=["client_secret_post"])
    hosted.registration = {"client_secret": SECRET}
    Program(hosted).echo()
    assert hosted.registrations[0]["token_endpoint_auth_method"] == "client_secret_post"


def test_secrets_that_come_back_are_hidden(hosted):
    hosted.routes[TOKEN] = lambda request: (
        400,
        {},
        {"error": request.body.decode() + header(request, "authorization")},
    )
    assert "Basic <hidden>" in str(Program(hosted, resource=False, **GIVEN).fails("code=<hidden>"))
    program = Program(hosted := Hosted()).echo()
    for padding in 0, 100_000:
        hosted.routes[URL] = lambda request, n=padding: (500, {}, f"Bad {header(request, 'authorization')}" + " " * n)
        with pytest.raises(HttpError, match="Bad Bearer <hidden>") as caught:
            program.call(ECHO)
        assert SECRET not in caught.value.body and caught.value.may_have_run


@pytest.mark.parametrize("settings", [{}, GIVEN, {"grant": "client_credentials", **GIVEN}, {"grant": "jwt_bearer"}])
def test_a_server_that_changes_its_provider(hosted, settings):
    moved = Hosted("https://new.test")
    hosted.routes = {**moved.routes, **hosted.routes}
    program = Program(hosted, **settings).echo()
    hosted.resource, hosted.routes[URL], program.hosted = moved.resource, moved.guard, moved
    if settings:
        program.fails("belong to https://auth.test and are not sent")
        assert not moved.token_requests and not moved.sign_ins
        program = Program(hosted, program.store, issuer=moved.issuer, **settings)
        program.hosted = moved
    program.echo()
    assert len(moved.registrations) == (0 if settings else 1) and "refresh_token" not in moved.grants


# Scopes


@pytest.mark.parametrize(
    ("setting", "challenged", "published", "offered", "asked"),
    [
        ("mine", "a", ["b"], [], "mine"),
        (None, "a", ["b"], ["c"], "a"),
        (None, "", ["b", "c"], ["offline_access"], "b c offline_access"),
        (None, "", None, ["c", "offline_access"], None),
    ],
)
def test_the_first_scopes(setting, challenged, published, offered, asked):
    hosted = Hosted(scopes_supported=offered)
    hosted.challenge += f', scope="{challenged}"'
    hosted.resource["scopes_supported"] = published
    Program(hosted, scope=setting).echo()
    assert hosted.sign_ins[0].get("scope") == asked


@pytest.mark.parametrize(("registered", "registrations"), [({}, 1), ({"scope": "read"}, 2)])
def test_a_step_up_keeps_the_old_scopes_and_holds_up_nothing_else(hosted, registered, registrations):
    hosted.registration = registered
    program = Program(hosted, scope="read").echo()
    hosted.required = {"write"}
    program.leave_open("oauth-sign-in")
    calls = [program.submit(ECHO), program.submit(ECHO)]
    program.advance(1)
    assert program.call(requests.list_prompts()).prompts == []
    program.answer_now()
    program.run()
    assert [call.error for call in calls] == [None, None] and len(hosted.registrations) == registrations
    assert [each["scope"] for each in hosted.sign_ins] == ["read", "read write"]


def test_step_ups_are_bounded(hosted):
    program = Program(hosted).echo()
    hosted.say(
        URL, *[(403, {"www-authenticate": f"Bearer error=insufficient_scope, scope=s{n}"}, b"") for n in range(4)]
    )
    assert program.fails(r"still answers HTTP 403 after signing in \(insufficient_scope\)").status == 403
    hosted.say(URL, (403, {"www-authenticate": "Bearer error=insufficient_scope, scope=s0"}, b""))
    program.fails("none that was not asked for already")
    assert len(hosted.sign_ins) == 1 + 3


def test_any_other_403_is_the_callers(hosted):
    program = Program(hosted).echo()
    hosted.say(URL, (403, {}, b"Not on Sundays"))
    with pytest.raises(HttpError, match="Not on Sundays"):
        program.call(ECHO)


@pytest.mark.parametrize("same_token", [False, True])
def test_a_server_that_takes_no_token_gets_one_sign_in_for_each_call(hosted, same_token):
    if same_token:
        hosted.token_reply = lambda fields: (200, {}, {**fields, "access_token": SECRET})
    hosted.routes[URL] = lambda _: (401, {"www-authenticate": 'Bearer error_description="Wrong audience"'}, b"")
    program = Program(hosted)
    assert program.fails("Wrong audience").status == 401
    program.fails("Wrong audience")
    assert hosted.grants == ["authorization_code", "refresh_token", "authorization_code"]


# Without a person


def test_client_credentials_are_renewed_ahead_of_time(hosted):
    program = Program(hosted, grant="client_credentials", scope="read", **GIVEN).echo()
    hosted.time += 3590
    program.requests.clear()
    assert program.echo().fetched == [TOKEN] and hosted.grants == ["client_credentials"] * 2
    assert form(hosted.token_requests[1]).items() >= {"scope": "read", "resource": URL}.items()


def test_a_private_key(hosted):
    store = signed_in(hosted, client_id="public", sign_assertion=json.dumps)
    sent = form(hosted.token_requests[0])
    claims = json.loads(sent["client_assertion"])
    assert (claims["iss"], claims["sub"], claims["aud"], claims["exp"]) == (
        "public",
        "public",
        ISSUER,
        hosted.time + 300,
    )
    assert sent["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
    hosted.time += 3600
    Program(hosted, store).fails("set private_key=")
    Program(hosted, client_id="public", sign_assertion=lambda _: 1 / 0).fails("ZeroDivisionError")


def test_a_workloads_assertion_is_not_retried(hosted):
    program = Program(hosted, grant="jwt_bearer")
    hosted.say(TOKEN, error("invalid_grant"))
    program.fails("invalid_grant")
    assert program.fetched.count(TOKEN) == 1
    program.replies["oauth-assertion"] = lambda _: " "
    program.fails("not empty")
    program.replies.clear()
    program.echo()
    assert form(hosted.token_requests[0]) == {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": f"{SECRET}-assertion",
        "resource": URL,
    }


@pytest.mark.parametrize("where", [{"issuer": "https://idp.test"}, {"token_endpoint": "https://idp.test/token"}])
def test_enterprise_authorization(hosted, where):
    idp = Hosted("https://idp.test")
    hosted.routes = {**idp.routes, **hosted.routes}
    provider = IdentityProvider(**where, **GIVEN)
    Program(hosted, grant="enterprise", identity_provider=provider, client_id="public", scope="read").echo()
    traded, [grant] = form(idp.token_requests[0]), idp.access
    assert traded.items() >= {"audience": ISSUER, "resource": URL, "subject_token": f"{SECRET}-assertion"}.items()
    assert (traded["scope"], traded["requested_token_type"]) == ("read", "urn:ietf:params:oauth:token-type:id-jag")
    assert form(hosted.token_requests[0])["assertion"] == grant


# DPoP


def proof(request):
    return json.loads(header(request, "dpop"))


def test_dpop_with_a_nonce_from_each_side(hosted):
    hosted.challenge = "DPoP"
    hosted.say(TOKEN, (400, {"dpop-nonce": "theirs"}, {"error": "use_dpop_nonce"}))
    hosted.say(URL, None, (401, {"dpop-nonce": "ours", "www-authenticate": "DPoP error=use_dpop_nonce"}, b""))
    program = Program(hosted, url=f"{URL}?key=1").echo()
    last, [token] = program.requests[-1], hosted.access
    assert header(last, "authorization") == f"DPoP {token}" and proof(hosted.token_requests[0])["nonce"] == "theirs"
    assert proof(last).items() >= {"htm": "POST", "htu": URL, "nonce": "ours", "ath": s256(token)}.items()
    proofs = [proof(request) for request in program.requests if header(request, "dpop")]
    assert len({each["jti"] for each in proofs}) == len(proofs) and hosted.grants == ["authorization_code"]

    hosted.time += 3600
    restarted = Program(hosted, program.store, url=f"{URL}?key=1").echo()
    assert proof(hosted.token_requests[-1])["key"] == proof(restarted.requests[-1])["key"] == proof(last)["key"]
    Program(hosted, program.store, url=f"{URL}?key=1", sign_proof=None).fails("Cannot sign a DPoP proof")
    Program(hosted, sign_proof=None).fails("no sign_proof")
    assert len(hosted.sign_ins) == 1
    hosted.routes[URL] = lambda _: (401, {"dpop-nonce": "x", "www-authenticate": "DPoP error=use_dpop_nonce"}, b"")
    restarted.fails("use_dpop_nonce")


@pytest.mark.parametrize(
    ("setting", "required", "used"), [(None, True, True), (True, False, True), (False, True, False)]
)
def test_when_dpop_is_used(hosted, setting, required, used):
    hosted.resource["dpop_bound_access_tokens_required"] = required
    assert bool(header(Program(hosted, dpop=setting).echo().requests[-1], "dpop")) is used
