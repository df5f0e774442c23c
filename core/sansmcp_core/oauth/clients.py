"""Who we are to an authorization server."""

import json
from collections.abc import Iterable

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError
from sansmcp_core.protocol.urls import parse_url

from .addresses import Reach, endpoint, reach
from .flow import Flow
from .grants import OFFLINE_ACCESS
from .metadata import read_fields, read_registration
from .records import Provider, Registration
from .settings import SECRET_METHODS
from .tokens import check_reply, secret_method


def configured_client(flow: Flow, provider: Provider) -> Registration | None:
    """The client that the settings name, if they name one that this provider can know."""
    settings = flow.settings
    signs = "private_key_jwt" if flow.supplies.sign_assertion else ""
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
