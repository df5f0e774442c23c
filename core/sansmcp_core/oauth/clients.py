"""Who we are to an authorization server."""

import json
from collections.abc import Iterable

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError
from sansmcp_core.protocol.urls import parse_url

from .addresses import Reach, endpoint, is_same_issuer, reach
from .flow import Flow
from .grants import OFFLINE_ACCESS
from .metadata import read_fields, read_registration
from .records import Provider, Registration, TokenRecord
from .settings import SECRET_METHODS
from .tokens import check_reply, secret_method


def configured_client(flow: Flow, provider: Provider, instead_of: Registration | None = None) -> Registration | None:
    """The client that the settings name, if they name one that this provider can know.

    `instead_of` is a stored client. Only newer credentials for that very client replace it.
    """
    settings = flow.settings
    signs = "private_key_jwt" if flow.supplies.sign_assertion else ""
    has_credentials = settings.client_secret or signs
    if instead_of is not None and not (has_credentials and settings.client_id == instead_of.client_id):
        return None
    if settings.client_id:
        return Registration(
            source="given",
            client_id=settings.client_id,
            client_secret=settings.client_secret or "",
            auth_method=signs or settings.token_endpoint_auth_method or "",
        )
    if settings.client_metadata_url and provider.reads_client_documents:
        return Registration(source="document", client_id=settings.client_metadata_url, auth_method=signs)
    return None


def check_issuer(flow: Flow, provider: Provider, name: str, records: Iterable[TokenRecord]) -> None:
    """Unless the user named their issuer, given credentials belong to the first one that accepted them."""
    settings = flow.settings
    secret = settings.client_secret or ""
    ours = [
        record
        for record in records
        if record.client.source == "given"
        and record.client.client_id == (settings.client_id or "")
        and (settings.client_id or record.grant == settings.grant)
    ]
    if settings.issuer or any(
        (each.provider.issuer, each.client.client_secret) == (provider.issuer, secret) for each in ours
    ):
        return
    for record in ours:
        # Two providers may each have a public client called "mcp", so an equal id alone proves nothing. The same
        # server, the same secret or the same assertion does.
        same = (
            name in record.urls or (secret and secret == record.client.client_secret) or settings.grant == "jwt_bearer"
        )
        if same and not is_same_issuer(record.provider.issuer, provider.issuer):
            raise AuthError(
                f"The server names {flow.shown(provider.issuer)} as its authorization server, but the given "
                f"credentials belong to {flow.shown(record.provider.issuer)} and are not sent. If they are right for "
                "the new one, set issuer="
            )


def can_reuse(client: Registration, redirect_uri: str, scopes: Iterable[str], now: float) -> bool:
    """Whether a client that we registered will do for a sign-in. A provider shows its refusal only in the browser."""
    expired = client.expires_at is not None and now >= client.expires_at
    in_scope = not client.scopes or set(scopes) <= {*client.scopes, OFFLINE_ACCESS}
    return in_scope and client.redirect_uri == redirect_uri and not (expired or client.doubted)


def register(flow: Flow, provider: Provider, redirect_uri: str, scopes: Iterable[str]) -> Steps[Registration]:
    """Register a new client with the provider (RFC 7591)."""
    if not provider.registration_endpoint:
        other = ", or set client_metadata_url=" if provider.reads_client_documents else ""
        raise AuthError(
            f"{flow.shown(provider.issuer)} does not register clients by itself. Register one with its operator and "
            f"set client_id= and redirect_uri={other}"
        )
    url = endpoint(provider.registration_endpoint, "registration endpoint")
    public = not provider.auth_methods or "none" in provider.auth_methods
    metadata = {
        "client_name": flow.settings.client_name,
        "application_type": "native" if reach(parse_url(redirect_uri).host) is Reach.LOOPBACK else "web",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none" if public else secret_method(provider),
        **({"scope": " ".join(scopes)} if scopes else {}),
        **flow.settings.client_metadata,
        "redirect_uris": [redirect_uri],
    }
    try:
        body = json.dumps(metadata).encode()
    except (TypeError, ValueError) as error:
        raise AuthError(f"client_metadata is not JSON: {error}") from None
    reply = yield from flow.fetch(url, lambda _: ([("content-type", "application/json")], body))
    fields = read_fields(reply.body) or {}
    failed, advice = f"Registering at {url} failed:", ". If you have a client there, set client_id="
    check_reply(flow, f"{failed} it", reply, fields, advice)
    try:
        client = read_registration(fields, redirect_uri)
    except AuthError as flaw:
        raise AuthError(f"{failed} {flaw.message}{advice}") from None
    if client.auth_method not in ("", "none", *SECRET_METHODS):
        raise AuthError(f"{failed} it chose the method {flow.shown(client.auth_method)}{advice}")
    return client
