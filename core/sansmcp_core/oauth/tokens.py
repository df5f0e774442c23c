"""Requests to a token or revocation endpoint: proving who we are and that we hold a key, and reading a refusal."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlencode

from sansmcp_core.machine.io import Headers
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError
from sansmcp_core.protocol.redaction import Redactor
from sansmcp_core.protocol.urls import Url

from .addresses import endpoint
from .flow import Flow, ProviderReply, base64url
from .metadata import Fields, read_fields, read_tokens
from .reasons import error_code, reason_in, reason_in_text
from .records import Provider, Registration, Tokens
from .settings import SECRET_METHODS, Supplies

ASSERTION_LIFE = 300  # seconds
UNKNOWN_CLIENT = ("invalid_client", "unauthorized_client")
# These say nothing against the grant, which may well work next time.
TEMPORARY = ("temporarily_unavailable", "server_error", "slow_down", "use_dpop_nonce", "invalid_dpop_proof")
# By how the client was authenticated: what else to try when the provider rejects credentials that the user gave.
ADVICE = {
    "client_secret_basic": ". If the secret is right, set token_endpoint_auth_method='client_secret_post'",
    "client_secret_post": ". If the secret is right, set token_endpoint_auth_method='client_secret_basic'",
    "private_key_jwt": ". If the key is right, the provider may want its token endpoint named: set assertion_audience=",
}


class ProviderRefusedError(AuthError):
    """The provider has said no, as opposed to being out of order. `reason` is in its own words."""

    def __init__(self, message: str, error_code: str, reason: str) -> None:
        super().__init__(message)
        self.unknown_client = error_code in UNKNOWN_CLIENT
        self.error_code = error_code
        # Keycloak refuses it at the token endpoint, with a code of its own and "Offline tokens not allowed".
        self.may_concern_offline_access = error_code == "invalid_scope" or "offline" in reason.lower()


def digest(secret: str) -> str:
    return base64url(sha256(secret.encode()).digest())


def dpop_proof(
    supplies: Supplies, now: float, key: str, method: str, url: Url, nonce: str | None, token: str = ""
) -> str:
    """A DPoP proof for one request (RFC 9449 section 4.2)."""
    if supplies.sign_proof is None:
        raise AuthError("Cannot sign a DPoP proof: no sign_proof was given")
    claims = {
        "jti": base64url(supplies.random(16)),
        "htm": method,
        "htu": f"{url.scheme}://{url.authority}{url.path}",
        "iat": int(supplies.clock(now)),
    }
    try:
        return supplies.sign_proof(key, claims | _present(nonce=nonce, ath=token and digest(token)))
    except Exception as error:
        raise AuthError(f"Cannot sign a DPoP proof: {Redactor([key]).hide(str(error))}") from None


def _present(**fields: str | None) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}


def request_tokens(
    flow: Flow,
    provider: Provider,
    client: Registration,
    dpop_key: str = "",
    extra: Mapping[str, str] | None = None,
    /,
    **form: str,
) -> Steps[Tokens]:
    """`extra` has the user's own parameters. Empty ones, and empty fields of `form`, are left out."""
    form = {**(extra or {}), **form}
    url = endpoint(provider.token_endpoint, "token endpoint")
    flow.note_secrets(*(form.get(name, "") for name in ("code", "code_verifier", "refresh_token", "assertion")))
    asked_at = flow.time
    fields = yield from post_form(flow, "token", url, provider, client, form, dpop_key)
    try:
        tokens = read_tokens(fields, asked_at)
    except AuthError as flaw:
        said = f" ({flow.shown(reason)})" if (reason := reason_in(fields)) else ""
        raise AuthError(f"The answer of the token endpoint {url} is of no use: {flaw.message}{said}") from None
    flow.note_secrets(tokens.access_token, tokens.refresh_token)
    if tokens.token_type == "DPoP" and not dpop_key:
        raise AuthError(f"The token endpoint {url} issued a DPoP token unasked; set dpop=True")
    return tokens


def post_form(
    flow: Flow, kind: str, url: Url, provider: Provider, client: Registration, form: dict[str, str], dpop_key: str = ""
) -> Steps[Fields]:
    """Post as `client`, and once more if the refusal says what to add. `kind` names the endpoint in an error."""
    nonce = None

    def request(url: Url) -> tuple[Headers, bytes]:
        headers, credentials = _authenticate(flow, provider, client)
        headers["content-type"] = "application/x-www-form-urlencoded"
        if dpop_key:
            headers["dpop"] = dpop_proof(flow.supplies, flow.port.now, dpop_key, "POST", url, nonce)
        return list(headers.items()), urlencode(_present(**form, **credentials)).encode()

    reply = yield from flow.fetch(url, request)
    fields = read_fields(reply.body, or_form=True) or {}
    if dpop_key and error_code(fields) == "use_dpop_nonce":
        nonce = reply.head.get("dpop-nonce")
    # Some providers, such as the official Python SDK's, miss the id in the form even when Basic has named it.
    method = _auth_method(provider, client)
    if misses_id := method == "client_secret_basic" and reply.head.status >= 400 and "client_id" in reason_in(fields):
        form = {**form, "client_id": client.client_id}
    if nonce or misses_id:
        reply = yield from flow.fetch(url, request)
        fields = read_fields(reply.body, or_form=True) or {}
    is_rejected = client.source == "given" and error_code(fields) == "invalid_client"
    check_reply(flow, f"The {kind} endpoint {url}", reply, fields, ADVICE.get(method, "") if is_rejected else "")
    return fields


def check_reply(flow: Flow, who: str, reply: ProviderReply, fields: Fields, advice: str = "") -> None:
    """Raise if this is an error, as some are even with status 200."""
    status, has_error = reply.head.status, bool(fields.get("error"))
    if status < 300 and not has_error:
        return
    code, reason = error_code(fields), reason_in(fields) or reason_in_text(reply.body)
    message = f"{who} answered HTTP {status}" + (f", {flow.shown(reason)}" if reason else "") + advice
    is_verdict = status in (400, 401) or (has_error and (status < 300 or status == 403))
    if code in TEMPORARY or not is_verdict:
        raise AuthError(message)
    raise ProviderRefusedError(message, code or ("invalid_client" if status == 401 else ""), reason)


def secret_method(provider: Provider) -> str:
    """The first that the provider lists. RFC 8414 makes Basic the default."""
    listed = [each for each in provider.auth_methods if each in SECRET_METHODS]
    return listed[0] if listed else "client_secret_post" if provider.auth_methods else "client_secret_basic"


def _auth_method(provider: Provider, client: Registration) -> str:
    if client.auth_method == "private_key_jwt" or client.client_secret:
        return client.auth_method or secret_method(provider)
    return "none"


def _authenticate(flow: Flow, provider: Provider, client: Registration) -> tuple[dict[str, str], dict[str, Any]]:
    """Headers and form fields for one method alone (RFC 6749 section 2.3): some providers refuse Basic beside an id."""
    flow.note_secrets(client.client_secret)
    fields = {"client_id": client.client_id}
    match _auth_method(provider, client):
        case "client_secret_basic":
            pair = b64encode(f"{quote(client.client_id, '')}:{quote(client.client_secret, '')}".encode()).decode()
            flow.note_secrets(pair)
            return {"authorization": f"Basic {pair}"}, {}
        case "client_secret_post":
            fields["client_secret"] = client.client_secret
        case "private_key_jwt":
            fields["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            fields["client_assertion"] = _client_assertion(flow, provider, client.client_id)
    return {}, fields


def _client_assertion(flow: Flow, provider: Provider, client_id: str) -> str:
    """RFC 7523 section 2.2. The audience is the issuer: a token endpoint is only what some metadata has claimed."""
    if flow.supplies.sign_assertion is None:
        raise AuthError(f"The client {flow.shown(client_id)} signs with a private key: set private_key=")
    now, audience = int(flow.time), flow.settings.assertion_audience or provider.issuer
    claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": flow.random()}
    try:
        assertion = flow.supplies.sign_assertion({**claims, "iat": now, "exp": now + ASSERTION_LIFE})
    except Exception as error:
        raise AuthError(f"Cannot sign the client's assertion: {flow.describe(error)}") from None
    flow.note_secrets(assertion)
    return assertion
