"""Signing out: the provider revokes the tokens (RFC 7009), and then the store forgets them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sansmcp_core.http.exchanges import Http
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .addresses import endpoint
from .credentials import client_for
from .discovery import NotPublishedError, find_provider
from .errand import Errand
from .flow import Flow
from .owners import ended_by_sign_out, owner_of
from .records import Records, SignInOwner, TokenRecord
from .settings import OAuthSettings, Supplies
from .step_records import editing_steps
from .store import WRITING, load_records, parse_server, update_records
from .tokens import ProviderRefusedError, post_form

MAX_ROUNDS = 3  # another program may renew the tokens while we revoke them, and then there are new ones to revoke


class Revocation(Errand):
    """Revokes the stored tokens for `url` and removes them. `start` it, drive it until `Closed`, and read `result`.

    It asks the questions `oauth-load` and `oauth-update`. The other arguments are those of `Authorized`.
    """

    def __init__(
        self,
        http: Http,
        url: str,
        settings: OAuthSettings,
        *,
        random: Callable[[int], bytes],
        clock: Callable[[float], float],
        sign_assertion: Callable[[dict[str, Any]], str] | None = None,
    ) -> None:
        super().__init__(http, settings, Supplies(random, clock, sign_assertion, None), "Revoking the tokens")
        self._owner = owner_of(parse_server(url), settings)

    def start(self, now: float) -> None:
        """Begin. The machine closes by itself when it is done."""
        self._run(_sign_out(self._flow, self._owner), now)

    def result(self) -> bool:
        """Whether there was a sign-in. Raises `AuthError` if it could not be revoked, and then it is still stored."""
        return bool(self._result())


def _sign_out(flow: Flow, owner: SignInOwner) -> Steps[bool]:
    records = yield from load_records(flow)
    for rounds in range(MAX_ROUNDS + 1):
        ours = ended_by_sign_out(records, owner, flow.settings)
        if not ours:
            # Taking the lock also lets a store clear away what a killed write has left.
            yield from flow.ask("oauth-update", editing_steps(lambda steps: steps.forget(owner)), WRITING)
            return rounds > 0
        if rounds < MAX_ROUNDS:
            for record in ours:
                yield from _revoke(flow, record)
                records = yield from update_records(flow, partial(_remove_if_unchanged, record))
    raise AuthError(f"Another program keeps renewing the tokens for {owner.url}: stop it, and try again")


def _remove_if_unchanged(revoked: TokenRecord, records: Records) -> None:
    if revoked.key in records and records[revoked.key].tokens == revoked.tokens:
        del records[revoked.key]


def _revoke(flow: Flow, record: TokenRecord) -> Steps[None]:
    provider, tokens = record.provider, record.tokens
    flow.note_secrets(tokens.access_token, tokens.refresh_token)
    # The refresh token goes first, since most providers end the whole sign-in with it.
    live = {"refresh_token": tokens.refresh_token} if tokens.refresh_token else {}
    if not tokens.expired(flow.time):
        live["access_token"] = tokens.access_token
    if not live:
        return
    address = provider.revocation_endpoint or (yield from _look_up_endpoint(flow, provider.issuer))
    if not address:
        raise AuthError(f"{flow.shown(provider.issuer)} offers no way to revoke tokens")
    trusted = endpoint(provider.token_endpoint, "token endpoint")
    url = endpoint(address, "revocation endpoint", trusted, flow.settings.allow_private)
    client = yield from client_for(flow, record)
    for kind, token in live.items():
        try:
            yield from post_form(flow, "revocation", url, provider, client, {"token": token, "token_type_hint": kind})
        except ProviderRefusedError:
            # RFC 7009 section 2 obliges a provider to revoke only refresh tokens. An access token then just runs out.
            if kind == "refresh_token" or not tokens.refresh_token:
                raise


def _look_up_endpoint(flow: Flow, issuer: str) -> Steps[str]:
    """For a record that has none, as the provider may have gained one since."""
    try:
        return (yield from find_provider(flow, issuer, None)).revocation_endpoint
    except NotPublishedError:
        return ""
