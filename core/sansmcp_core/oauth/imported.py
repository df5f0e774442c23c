"""Reads tokens that an application got by other means, in the form in which a provider issues them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import evolve

from sansmcp_core.protocol.errors import AuthError, UsageError

from .challenge import split_scopes
from .clients import configured_client
from .discovery import TokenSource
from .flow import Flow
from .grants import OFFLINE_ACCESS
from .metadata import read_registration, read_tokens, seconds, text, texts
from .records import Registration, SignInOwner, TokenRecord, Tokens
from .settings import OAuthSettings


class Imported(NamedTuple):
    """Tokens with their scopes, and their client unless that is the one in the settings."""

    tokens: Tokens
    scopes: tuple[str, ...]
    client: Registration | None

    def record(self, flow: Flow, source: TokenSource, owner: SignInOwner) -> TokenRecord:
        """As a new sign-in."""
        client = self.client or configured_client(flow, source.provider)
        if client is None and self.tokens.refresh_token:
            raise AuthError(f"{flow.shown(source.provider.issuer)} does not read client_metadata_url: give client=")
        # A record that lacks offline_access would be read as the provider's refusal, and no sign-in would ask again.
        offline = [OFFLINE_ACCESS] if self.scopes and source.provider.offline_access else []
        return TokenRecord(
            id=flow.random()[:16],
            owners=(owner,),
            grant=flow.settings.grant,
            resource=source.resource,
            resource_parameter=source.resource_parameter,
            scopes=split_scopes(*self.scopes, *offline),
            provider=source.provider,
            client=client or Registration(source="dynamic", client_id=""),
            tokens=self.tokens,
            token_params=dict(flow.settings.token_params),
        )


def read_imported(given: object, client: object, settings: OAuthSettings, now: float) -> Imported:
    """Raises `UsageError`, quoting no value."""
    if not isinstance(given, Mapping) or not isinstance(client, Mapping | None):
        raise UsageError("Give the tokens, and any client, as a dict with the fields of the provider's answer")
    fields = _trimmed(given)
    expires_at = _expiry(fields, now)
    if not fields.get("access_token") and text(fields, "refresh_token"):
        fields["access_token"], expires_at = "expired", now  # so the first request is preceded by a refresh
    try:
        tokens = evolve(read_tokens(fields, now), expires_at=expires_at)
        registration = None if client is None else read_registration(_trimmed(client), "")
    except AuthError as flaw:
        raise UsageError(f"What was given cannot be imported: {flaw.message}") from None
    if tokens.token_type == "DPoP":
        raise UsageError("A DPoP token cannot be imported, as it is bound to a key that only its first holder has")
    if tokens.refresh_token and not (registration or settings.client_id or settings.client_metadata_url):
        raise UsageError("A refresh token works only for the client that it was issued to: give client= or client_id=")
    return Imported(tokens, split_scopes(*texts(fields, "scope")) or settings.scope, registration)


def _trimmed(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}


def _expiry(fields: dict[str, Any], now: float) -> float | None:
    """A stored `expires_in` counts from a moment long past, so `expires_at` is preferred."""
    if fields.get("expires_at") is None:
        return None if (life := seconds(fields.get("expires_in"))) is None else now + life
    if (expires_at := seconds(fields["expires_at"])) is None:
        raise UsageError("`expires_at` must be a Unix time in seconds")
    return expires_at
