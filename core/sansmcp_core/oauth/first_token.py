"""A new sign-in, from choosing its scopes and its client to saving its tokens."""

from attrs import evolve

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError
from sansmcp_core.protocol.urls import Url

from .challenge import Demand, split_scopes
from .clients import can_reuse, configured_client, register
from .discovery import TokenSource
from .flow import Flow
from .grants import OFFLINE_ACCESS, ask_person, grant_without_person, redeem_code, start_authorization
from .records import Provider, Registration, TokenRecord, Tokens
from .settings import OAuthSettings, needs_person
from .store import StoreView
from .tokens import ProviderRefusedError, dpop_proof


def check_page(flow: Flow, provider: Provider) -> None:
    """Raise unless a person can safely be sent to this provider."""
    if not provider.authorization_endpoint:
        raise AuthError(
            f"{flow.shown(provider.issuer)} has no page for signing in. With a client of your own there, set "
            "grant='client_credentials'"
        )
    if not (provider.pkce or flow.settings.assume_pkce):
        raise AuthError(
            f"{flow.shown(provider.issuer)} does not list S256 in code_challenge_methods_supported, so a sign-in "
            "may be unsafe. If you know that it supports PKCE, set assume_pkce=True"
        )


def new_dpop_key(flow: Flow, source: TokenSource, server: Url) -> str:
    """The key to bind a sign-in's tokens to, or "" if they are to be bearer tokens."""
    if not (source.needs_dpop if flow.settings.dpop is None else flow.settings.dpop):
        return ""
    key = flow.random()
    dpop_proof(flow.supplies, flow.port.now, key, "POST", server, None)  # a missing signer shows before the page does
    return key


def should_ask_for_offline_access(
    settings: OAuthSettings, provider: Provider, scopes: tuple[str, ...], last: TokenRecord | None
) -> bool:
    """`last` is the sign-in before, which shows whether the provider has denied it."""
    if not settings.offline_access or not scopes:  # alone, it would displace the provider's default scopes
        return False
    was_denied = last and last.scopes and last.provider.offline_access and OFFLINE_ACCESS not in last.scopes
    return OFFLINE_ACCESS in scopes or (provider.offline_access and not was_denied)


def within_registration(settings: OAuthSettings, client: Registration, scopes: tuple[str, ...]) -> tuple[str, ...]:
    """The scopes without offline_access, if the client's registration has said no to that already."""
    if client.scopes and OFFLINE_ACCESS not in (*client.scopes, *settings.scope):
        return tuple(each for each in scopes if each != OFFLINE_ACCESS)
    return scopes


class FirstToken:
    """One attempt at a new sign-in. `stored` is the record that it would replace; with `fresh`, that is no guide."""

    def __init__(
        self, flow: Flow, store: StoreView, demand: Demand, source: TokenSource, stored: TokenRecord | None, fresh: bool
    ) -> None:
        self._flow, self._store, self._demand, self._source = flow, store, demand, source
        self._settings = settings = flow.settings
        self._stored = stored
        self._previous = stored if stored and stored.grant == settings.grant else None
        self._fresh = fresh
        self._dpop_key = new_dpop_key(flow, source, store.server)

    def get(self, wanted: tuple[str, ...]) -> Steps[None]:
        """Sign in for at least the scopes `wanted`. The store's current record is then the new one."""
        flow, source = self._flow, self._source
        last = None if self._fresh else self._previous
        scopes = split_scopes(*(last.scopes if last else ()), *wanted)
        if not needs_person(self._settings):
            client = configured_client(flow, source.provider) or Registration(source="given", client_id="")
            tokens = yield from grant_without_person(
                flow,
                self._settings.grant,
                source.provider,
                client,
                source.resource_parameter,
                scopes,
                self._dpop_key,
                self._settings.token_params,
            )
            yield from self._save(client, scopes, tokens)
            return
        # A provider lists offline_access for all clients, and may still deny it to ours.
        required = tuple(each for each in scopes if each != OFFLINE_ACCESS or each in self._settings.scope)
        if should_ask_for_offline_access(self._settings, source.provider, scopes, last):
            try:
                yield from self._with_person(split_scopes(*scopes, OFFLINE_ACCESS))
                return
            except ProviderRefusedError as refusal:
                if OFFLINE_ACCESS in required or not refusal.may_concern_offline_access:
                    raise
        yield from self._with_person(required)

    def _with_person(self, scopes: tuple[str, ...]) -> Steps[None]:
        flow, provider, previous = self._flow, self._source.provider, self._previous
        self._check_possible(scopes)
        last_uri = previous.client.redirect_uri if previous else None
        uri = self._settings.redirect_uri or (
            yield from flow.ask("oauth-redirect-uri", last_uri, "Choosing a redirect URI")
        )
        client = configured_client(flow, provider)
        stored = previous.client if client is None and previous else None
        if stored and stored.source != "dynamic":
            client = stored
        reusable = stored if stored and not client and can_reuse(stored, uri, scopes, flow.time) else None
        # A provider that has forgotten a client says so only in the browser, and we would wait in vain. So the stored
        # one is used only when the server has just accepted its token, and merely wants more scope.
        if previous and reusable and self._demand.status == 403 and not self._fresh:
            # Unless this sign-in ends well and replaces the record, the next one registers anew even so.
            yield from self._store.amend(flow, previous, TokenRecord.with_doubted_client)
            try:
                return (yield from self._authorize(reusable, scopes))
            except ProviderRefusedError as refusal:
                if not refusal.unknown_client:
                    raise
            reusable = None
        try:
            client = client or (yield from register(flow, provider, uri, scopes))
        except AuthError:  # some providers limit how often one may register
            if reusable is None:
                raise
            client = reusable
        yield from self._authorize(evolve(client, redirect_uri=uri), scopes)

    def _check_possible(self, scopes: tuple[str, ...]) -> None:
        flow, settings, provider = self._flow, self._settings, self._source.provider
        if not (settings.interactive and self._demand.has_caller):
            lacks_scope = self._demand.status == 403
            more = f" with the scope {flow.shown(' '.join(scopes))}" if lacks_scope else ""
            message = f"{self._store.server} needs a sign-in{more}, and none can be started here"
            error = AuthError(message, {"scopes": list(scopes)})
            error.needs = "scope" if lacks_scope else "sign-in"
            raise error
        check_page(flow, provider)

    def _authorize(self, client: Registration, scopes: tuple[str, ...]) -> Steps[None]:
        flow, source = self._flow, self._source
        scopes = within_registration(self._settings, client, scopes)
        pending = start_authorization(flow, source.provider, client, source.resource_parameter, scopes)
        code = yield from ask_person(flow, pending)
        with flow.uninterrupted():  # the code works once, and the person should not have to sign in twice
            tokens = yield from redeem_code(flow, pending, code, self._dpop_key)
            yield from self._save(client, scopes, tokens)

    def _save(self, client: Registration, scopes: tuple[str, ...], tokens: Tokens) -> Steps[None]:
        record = TokenRecord(
            id=self._flow.random()[:16],
            owners=(self._store.owner,),
            grant=self._settings.grant,
            resource=self._source.resource,
            resource_parameter=self._source.resource_parameter,
            scopes=scopes,
            provider=self._source.provider,
            client=client,
            tokens=tokens,
            dpop_key=self._dpop_key,
            token_params=dict(self._settings.token_params),
        )
        yield from self._store.save(self._flow, record, replacing=self._stored)
