"""The ways to a first token: with a person in a browser, or with credentials alone."""

import re
from collections.abc import Mapping
from hmac import compare_digest
from urllib.parse import parse_qs, parse_qsl, quote, urlencode

from attrs import evolve, field, frozen

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .addresses import endpoint
from .discovery import find_provider
from .flow import Flow
from .reasons import reason_in
from .records import Provider, Registration, Tokens
from .tokens import ProviderRefusedError, digest, request_tokens

OFFLINE_ACCESS = "offline_access"  # the scope that asks for a refresh token
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"


@frozen
class SignIn:
    """Send the person to `url`. The reply is the whole URL, at `redirect_uri`, that their browser is then sent to."""

    url: str = field(repr=False)
    redirect_uri: str
    state: str = field(repr=False)
    account: str = ""  # to tell the person, if the sign-in is for a named one

    def accepts(self, redirected: str) -> bool:
        """Whether this URL answers this sign-in. A listener should ignore one that does not, and go on waiting."""
        found = _parameters(redirected)
        is_sign_in_page = "code_challenge" in found and not found.keys() & {"code", "error"}  # `url` itself was pasted
        states = [] if is_sign_in_page else found.get("state", [])
        return len(states) == 1 and compare_digest(states[0].encode(errors="replace"), self.state.encode())


def _parameters(redirected: str) -> dict[str, list[str]]:
    # A person who pastes it may bring quotes, or the line breaks of their terminal.
    query = "".join(redirected.split()).strip("\"'<>").partition("#")[0].partition("?")[2]
    return parse_qs(query, keep_blank_values=True)


@frozen
class PendingAuthorization:
    """All that must be remembered between sending a person to the sign-in page and redeeming their code."""

    request: SignIn
    provider: Provider
    client: Registration
    resource: str
    verifier: str = field(repr=False)


def start_authorization(
    flow: Flow, provider: Provider, client: Registration, resource: str, scopes: tuple[str, ...]
) -> PendingAuthorization:
    """The first half of the authorization code grant, with PKCE."""
    url = endpoint(provider.authorization_endpoint, "authorization endpoint")
    verifier, state = flow.random(), flow.random()
    query = {
        # Without this, a provider must ignore offline_access (OpenID Connect Core, section 11).
        **({"prompt": "consent"} if OFFLINE_ACCESS in scopes else {}),
        **dict(parse_qsl(url.target.partition("?")[2])),
        **flow.settings.authorization_params,
        "response_type": "code",
        "client_id": client.client_id,
        "redirect_uri": client.redirect_uri,
        "state": state,
        "code_challenge": digest(verifier),
        "code_challenge_method": "S256",
        **({"resource": resource} if resource else {}),
        **({"scope": " ".join(scopes)} if scopes else {}),
    }
    page = url._replace(target=f"{url.path}?{urlencode(query, quote_via=quote)}").full
    request = SignIn(page, client.redirect_uri, state, flow.settings.account or "")
    return PendingAuthorization(request, provider, client, resource, verifier)


def ask_person(flow: Flow, pending: PendingAuthorization) -> Steps[str]:
    """Until the person has signed in. Returns the code."""
    what = f"Signing in at {endpoint(pending.provider.authorization_endpoint, 'authorization endpoint')}"
    redirected = yield from flow.ask("oauth-sign-in", pending.request, what, waits_for_person=True)
    return read_redirect(flow, pending, redirected)


def redeem_code(flow: Flow, pending: PendingAuthorization, code: str, dpop_key: str) -> Steps[Tokens]:
    """The second half of the authorization code grant."""
    return request_tokens(
        flow,
        pending.provider,
        pending.client,
        dpop_key,
        flow.settings.token_params,
        grant_type="authorization_code",
        code=code,
        code_verifier=pending.verifier,
        redirect_uri=pending.client.redirect_uri,
        resource=pending.resource,
    )


def read_redirect(flow: Flow, pending: PendingAuthorization, redirected: object) -> str:
    """The code in the URL at which the browser ended up, if that URL answers this sign-in and is the provider's."""
    request, provider = pending.request, pending.provider
    if not isinstance(redirected, str):
        raise AuthError(f"redirect_handler must return the redirected URL as a str, not {type(redirected).__name__}")
    if not request.accepts(redirected):
        raise AuthError(
            "The redirected URL does not answer this sign-in, or its `state` is missing or differs. Give the whole "
            f"address at which the browser ends up; it starts with {request.redirect_uri}"
        )
    found = _parameters(redirected)
    codes = found.pop("code", [])
    flow.note_secrets(*codes)
    issuer = flow.shown(provider.issuer)
    if not _is_from(provider, found.get("iss", [])):
        said = flow.shown(" and ".join(found.get("iss", ["missing"])))
        raise AuthError(f"The sign-in's answer is dropped, as it may not be from {issuer}: its `iss` is {said}")
    if "error" in found:
        reason = reason_in({name: values[0] for name, values in found.items()})
        raise ProviderRefusedError(f"{issuer} refused the sign-in: {flow.shown(reason)}", found["error"][0], reason)
    if len(codes) != 1 or not codes[0]:
        raise AuthError(f"{issuer} ended the sign-in without one `code`")
    return codes[0]


def _is_from(provider: Provider, iss: list[str]) -> bool:
    """RFC 9207 section 2.4. Entra states its issuer with "{tenantid}" where each answer has the person's tenant."""
    if len(iss) != 1:
        return not iss and not provider.sends_iss
    stated = re.escape(provider.stated_issuer or provider.issuer).replace(re.escape("{tenantid}"), "[^/]+", 1)
    return iss[0] == provider.issuer or re.fullmatch(stated, iss[0]) is not None


def grant_without_person(
    flow: Flow,
    grant: str,
    provider: Provider,
    client: Registration,
    resource: str,
    scopes: tuple[str, ...],
    dpop_key: str,
    extra: Mapping[str, str],
) -> Steps[Tokens]:
    """The grants that need no user at a browser. Each can be run again, so no refresh token is kept."""
    form = {"grant_type": "client_credentials", "resource": resource, "scope": " ".join(scopes)}
    if grant != "client_credentials":
        assertion = yield from flow.ask("oauth-assertion", provider.issuer, "Getting the assertion")
        if not isinstance(assertion, str) or not (assertion := assertion.strip()):
            raise AuthError("The assertion must be a string, and not empty")
        flow.note_secrets(assertion)
        if grant == "enterprise":
            assertion = yield from _exchange_identity(flow, assertion, provider.issuer, resource, form.pop("scope"))
        form |= {"grant_type": JWT_BEARER, "assertion": assertion}
    return evolve((yield from request_tokens(flow, provider, client, dpop_key, extra, **form)), refresh_token="")


def _exchange_identity(flow: Flow, identity: str, audience: str, resource: str, scope: str) -> Steps[str]:
    """Trade the person's identity for an ID-JAG (RFC 8693). The identity goes to their own provider alone."""
    given = flow.settings.identity_provider
    assert given is not None
    if given.token_endpoint:
        provider = Provider(issuer="", token_endpoint=given.token_endpoint, auth_methods=("client_secret_post",))
    else:
        provider = yield from find_provider(flow, given.issuer or "", None)
    issued = yield from request_tokens(
        flow,
        provider,
        Registration(source="given", client_id=given.client_id or "", client_secret=given.client_secret or ""),
        grant_type="urn:ietf:params:oauth:grant-type:token-exchange",
        requested_token_type=TOKEN_TYPE + "id-jag",
        subject_token=identity,
        subject_token_type=TOKEN_TYPE + given.assertion_type,
        audience=audience,
        resource=resource,
        scope=scope,
    )
    return issued.access_token
