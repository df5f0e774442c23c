"""The pure parts: the address guard, the challenge, providers' documents, the store's document and the settings."""

import json

import pytest

from sansmcp_core import AuthError, UsageError, parse_url
from sansmcp_core.oauth import IdentityProvider, OAuthSettings, forget_tokens, has_tokens
from sansmcp_core.oauth.addresses import canonical, covers, endpoint
from sansmcp_core.oauth.challenge import Challenge, read_challenge
from sansmcp_core.oauth.metadata import read_fields, read_tokens
from sansmcp_core.oauth.records import read_records
from tests.oauth.hosted import ISSUER, SECRET, URL, Hosted, signed_in

REMOTE = parse_url("https://mcp.example/mcp")
NEAR = """localhost LOCALHOST. app.localhost 127.0.0.1 127.8.9.1 127.0.0.1. 0.0.0.0 0 127.1 2130706433 0x7f000001
    0177.0.0.1 0x7f.1 １２７.0.0.1 [::1] [::] [::ffff:127.0.0.1] [::ffff:a00:1] [::10.0.0.1] [64:ff9b::10.0.0.1]
    [2002:a00:1::] 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1 [fc00::1] [fe80::1] [fec0::1]
    public.example@10.0.0.1"""  # noqa: RUF001


@pytest.mark.parametrize("host", NEAR.split())
def test_a_remote_server_cannot_name_a_near_address_unless_allowed(host):
    with pytest.raises(AuthError, match="allow_private=True"):
        endpoint(f"https://{host}/token", "token endpoint", REMOTE)
    assert endpoint(f"https://{host}/token", "token endpoint", REMOTE, allow_private=True).path == "/token"


@pytest.mark.parametrize(
    ("named_by", "url", "refusal"),
    [
        ("https://mcp.example", "https://auth.example", None),
        ("https://mcp.example", "https://1password.example", None),
        ("https://mcp.example", "https://8.8.8.8", None),
        ("https://mcp.example", "https://[64:ff9b::8.8.8.8]", None),
        ("https://mcp.example", "http://auth.example", "needs https"),
        ("https://10.0.0.1", "https://10.0.0.2", None),
        ("https://10.0.0.1", "https://127.0.0.1", "local or private"),
        ("https://10.0.0.1", "https://127.1", "local or private"),
        ("http://localhost", "http://127.0.0.1:9000", None),
        ("http://localhost", "http://[::1]", None),
        ("http://localhost", "http://10.0.0.1", "needs https"),
        ("http://localhost", "http://127.0.0.1.example", "needs https"),
        ("http://localhost", "http://[2002:7f00:1::]", "needs https"),
        ("http://localhost", "javascript:alert(1)", "not an http or https URL"),
        ("http://localhost", "file:///tmp/page", "not an http or https URL"),
    ],
)
def test_who_may_name_what(named_by, url, refusal):
    if refusal is None:
        assert endpoint(url, "endpoint", parse_url(named_by)) == parse_url(url)
    else:
        with pytest.raises(AuthError, match=refusal):
            endpoint(url, "endpoint", parse_url(named_by))


def test_a_resource_covers_itself_and_what_is_under_it():
    for resource in "https://mcp.example", "HTTPS://MCP.example:443/", "https://mcp.example/mcp/":
        assert covers(resource, REMOTE)
    for resource in (
        "https://mcp.example/m",
        "https://mcp.example/mcp/x",
        "http://mcp.example",
        "urn:x",
        "https://x/mcp",
    ):
        assert not covers(resource, REMOTE)
    assert canonical(parse_url("HTTPS://me:pw@MCP.example:443/?key=1#x")) == "https://mcp.example"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], {}),
        (['bearer Scope="a  b a",ERROR = bad'], {"scopes": ("a", "b"), "error": "bad"}),
        (["Bearer resource_metadata=https://a.test/m?x=1, realm=r"], {"resource_metadata": "https://a.test/m?x=1"}),
        (['Bearer realm="scope=\\"no\\", x" scope="yes"'], {"scopes": ("yes",)}),
        (['Basic scope="no", Negotiate YWJj==, Bearer error_scope="no", scope="yes"'], {"scopes": ("yes",)}),
        (['Basic scope="no"', 'Bearer error_description="a \\"b\\""'], {"description": 'a "b"'}),
        (['DPoP algs="ES256", error="use_dpop_nonce"'], {"error": "use_dpop_nonce", "needs_dpop": True}),
        (['DPoP algs="ES256", Bearer'], {}),
        (['Bearer scope="unfinished'], {"scopes": ("unfinished",)}),
    ],
)
def test_challenges(values, expected):
    headers = [("server", 'Bearer scope="no"'), *(("www-authenticate", value) for value in values)]
    assert read_challenge(headers) == Challenge(**expected)


@pytest.mark.parametrize(
    ("expires_in", "expires_at"),
    [
        (60, 160),
        ("60", 160),
        (" 60.0 ", 160),
        *((each, None) for each in (None, 0, -1, "soon", "nan", True, [], 10**400)),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_tokens_life(expires_in, expires_at):
    tokens = read_tokens({"access_token": "t", "expires_in": expires_in, "token_type": "user"}, 100)
    assert (tokens.expires_at, tokens.token_type) == (expires_at, "Bearer")
    assert tokens.due(155) is (expires_at is not None) and not tokens.due(153)


@pytest.mark.parametrize("token", [None, "", 7, "a\r\nx-injected: 1", "é", "\ud800"], ids=ascii)
def test_a_token_must_fit_a_header(token):
    with pytest.raises(AuthError, match="access_token"):
        read_tokens({"access_token": token}, 0)


def test_bodies():
    assert read_fields(b'\xef\xbb\xbf{"a": 1}') == {"a": 1}
    assert read_fields(b"a=1+2&b=%2F\n", or_form=True) == {"a": "1 2", "b": "/"}
    assert read_fields(b"[" * 100_000) is read_fields(b"[]") is read_fields(b"a=1") is None


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (["version"], 3, "version 3, and this release reads up to version 2"),
        (["version"], "1", "no format version"),
        (["issuers"], [], "`issuers`"),
        (["issuers", ISSUER, URL], SECRET, "missing or malformed"),
        (["issuers", ISSUER, URL, "scopes"], "read write", "entry.scopes for"),
        (["issuers", ISSUER, URL, "resource"], "https://other.test", "wrong issuer or resource"),
        (["issuers", ISSUER, URL, "tokens", "access_token"], f"{SECRET}\n", "entry.tokens for"),
        (["issuers", ISSUER, URL, "tokens", "refresh_token"], None, "entry.tokens.refresh_token for"),
        (["issuers", ISSUER, URL, "tokens", "expires_at"], float("nan"), "entry.tokens.expires_at for"),
    ],
)
def test_a_damaged_document_names_the_place_and_no_secret(path, value, words):
    place = document = signed_in(Hosted())
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(AuthError, match=words) as caught:
        read_records(document)
    assert SECRET not in str(caught.value)


def test_forgetting_touches_nothing_else():
    document = signed_in(Hosted())
    other = json.loads(json.dumps(document["issuers"][ISSUER][URL]).replace("mcp.test", "other.test"))
    document["issuers"][ISSUER][other["resource"]] = other = {**other, "from_a_later_release": 1}
    assert SECRET not in repr(read_records(document))
    assert has_tokens("https://MCP.test/mcp/")(document) and not has_tokens(f"{URL}?key=1")(document)
    assert forget_tokens(URL)(document) and not forget_tokens(URL)(document) and not has_tokens(URL)(document)
    assert document == {"version": 2, "issuers": {ISSUER: {other["resource"]: other}}}
    assert forget_tokens(other["resource"])(document) and document["issuers"] == {}
    with pytest.raises(UsageError, match="must start with http"):
        forget_tokens("mcp.test")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"grant": "password"}, "grant must be one of"),
        ({"grant": "client_credentials"}, "needs a client_id"),
        ({"grant": "enterprise"}, "go together"),
        ({"client_secret": SECRET}, "needs a client_id"),
        ({"client_id": "a", "client_secret": f"{SECRET}\nx"}, "client_secret must be one line"),
        ({"client_id": ""}, "client_id must be one line"),
        ({"client_metadata_url": "https://app.test"}, "with a path"),
        ({"client_metadata_url": "http://localhost/client.json"}, "must be https"),
        ({"redirect_uri": "http://app.test/back"}, "needs https"),
        ({"issuer": "auth.test"}, "not an http or https URL"),
        ({"resource": True}, "resource must be"),
        ({"scope": [1]}, "list of strings"),
        ({"scope": 'a "b"'}, "no quote"),
        ({"token_endpoint_auth_method": "tls"}, "must be one of"),
        ({"authorization_params": {"state": "fixed"}}, "cannot set"),
        ({"token_params": {"grant_type": "password"}}, "cannot set grant_type"),
        ({"token_params": {"audience": ["a"]}}, "names to strings"),
        ({"account": ""}, "account must be"),
        ({"fresh": True, "interactive": False}, "forbids"),
        ({"sign_in_timeout": 0}, "above 0"),
    ],
)
def test_wrong_settings(settings, words):
    with pytest.raises(UsageError, match=words) as caught:
        OAuthSettings(**settings)
    assert SECRET not in str(caught.value)


def test_settings():
    provider = IdentityProvider(issuer=ISSUER, client_id="a", client_secret=SECRET)
    settings = OAuthSettings(grant="enterprise", identity_provider=provider, client_id="a", client_secret=f"{SECRET}\n")
    assert settings.client_secret == SECRET and SECRET not in repr(settings)
    assert [each.id for each in settings.extensions] == ["io.modelcontextprotocol/enterprise-managed-authorization"]
    assert OAuthSettings().extensions == () and OAuthSettings(scope=["a b", "a"]).scope == ("a", "b")
    with pytest.raises(UsageError, match="issuer or a token_endpoint"):
        IdentityProvider()
