"""Signing in over two requests of a web application, and taking over tokens that it holds already.

`begin` leaves a `PendingSignIn` in the user's own document, and `finish` takes it out under the store's lock. So a
redirect is good once, in any process, and only for the user who began: nobody else's document has its `state`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from attrs import evolve

from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError, UsageError
from sansmcp_core.protocol.urls import Url

from .addresses import is_same_issuer, is_secure, speaks_http
from .challenge import Challenge, read_challenge, split_scopes
from .clients import configured_client
from .credentials import bind_credentials, bind_secret, check_provider
from .discovery import TokenSource, discover
from .errand import Errand
from .first_token import check_page, new_dpop_key, should_ask_for_offline_access, within_registration
from .flow import STEP_TIMEOUT, Flow
from .grants import OFFLINE_ACCESS, PendingAuthorization, SignIn, read_redirect, redeem_code, start_authorization
from .imported import Imported, read_imported
from .owners import file_sign_in
from .records import Document, KeptChange, Provider, Records, Registration, TokenRecord, editing, read_records
from .settings import OAuthSettings, Supplies, needs_person, read_scopes
from .shared_client import SharedRegistration
from .step_records import PendingSignIn, StepRecords, editing_steps, read_steps
from .store import READING, WRITING, StoreView, load_records, parse_server
from .tokens import ProviderRefusedError, request_tokens

T = TypeVar("T")
MAX_PENDING = 8  # for one user, who may have several tabs open; one more ends the oldest
PING = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'


class SignInStep(Errand):
    """One step of a sign-in that no client waits for. Give it one command, drive it until `Closed`, and read `result`.

    It asks "oauth-load" and "oauth-update" of the user's document, and "oauth-load-shared" and "oauth-update-shared" of
    the one that all users share. Those questions and the arguments are as for `Authorized`.
    """

    def __init__(
        self,
        http: Http,
        settings: OAuthSettings,
        *,
        random: Callable[[int], bytes],
        clock: Callable[[float], float],
        sign_assertion: Callable[[dict[str, Any]], str] | None = None,
        sign_proof: Callable[[str, dict[str, Any]], str] | None = None,
    ) -> None:
        if not needs_person(settings):
            raise UsageError(f"With grant={settings.grant!r} no person signs in: a client gets its token by itself")
        super().__init__(http, settings, Supplies(random, clock, sign_assertion, sign_proof), "Signing in")

    def begin(self, url: str, now: float, *, scope: str | Sequence[str] | None = None) -> None:
        """The result is the page to send the person to. `scope` is asked for beside the usual scopes."""
        if (redirect_uri := self._flow.settings.redirect_uri) is None:
            raise UsageError("Signing in over two requests needs redirect_uri=, the address of your callback route")
        self._run(_begin(self._flow, parse_server(url), redirect_uri, read_scopes(scope)), now)

    def finish(self, redirected: str, now: float) -> None:
        """Take the URL that the person came back with. The result is the server's URL, without its query."""
        if not isinstance(redirected, str):
            raise UsageError(f"Give the redirected URL as a str, not {type(redirected).__name__}")
        self._run(_finish(self._flow, redirected), now)

    def import_tokens(
        self, url: str, tokens: Mapping[str, Any], now: float, *, client: Mapping[str, Any] | None = None
    ) -> None:
        """Store a token endpoint's answer, issued to the registration `client`. The result is that of `finish`."""
        flow = self._flow
        imported = read_imported(tokens, client, flow.settings, flow.supplies.clock(now))
        self._run(_import(flow, parse_server(url), imported), now)

    def result(self) -> str:
        """What the command has said. Raises `AuthError` if it failed."""
        return str(self._result())


def _begin(flow: Flow, server: Url, redirect_uri: str, more: tuple[str, ...]) -> Steps[str]:
    settings, store = flow.settings, StoreView(flow.port, server, flow.settings)
    records, steps = yield from _load(flow)
    source, advised = yield from _find_source(flow, store, records)
    provider, previous = source.provider, store.ours_from(source.key, records)
    check_page(flow, provider)
    dpop_key = new_dpop_key(flow, source, server)
    last = None if settings.fresh else previous
    scopes = split_scopes(*(last.scopes if last else ()), *(settings.scope or advised or source.scopes), *more)
    if provider.issuer not in steps.no_offline_access and should_ask_for_offline_access(
        settings, provider, scopes, last
    ):
        scopes = split_scopes(*scopes, OFFLINE_ACCESS)
    else:
        scopes = tuple(each for each in scopes if each != OFFLINE_ACCESS or each in settings.scope)
    lost_id = previous.client.client_id if previous and previous.client.doubted else None
    # Someone who begins again may have met the provider's error page, the only place where it says so by itself.
    unfinished = next((each for each in reversed(steps.pending) if each.provider.issuer == provider.issuer), None)
    if (
        unfinished
        and unfinished.client.source == "dynamic"
        and (yield from _is_forgotten(flow, provider, unfinished.client))
    ):
        lost_id = unfinished.client.client_id
    client = configured_client(flow, provider) or (
        yield from SharedRegistration(flow, provider, redirect_uri).get(store.owner.url, scopes, lost_id)
    )
    client, scopes = evolve(client, redirect_uri=redirect_uri), within_registration(settings, client, scopes)
    started, now = start_authorization(flow, provider, client, source.resource_parameter, scopes), flow.time
    pending = PendingSignIn(
        url=store.owner.url,
        owner=store.owner,
        state=started.request.state,
        verifier=started.verifier,
        expires_at=now + settings.sign_in_timeout,
        resource=source.resource,
        resource_parameter=source.resource_parameter,
        scopes=scopes,
        provider=provider,
        client=client,
        dpop_key=dpop_key,
    )

    def add(steps: StepRecords) -> None:
        steps.pending = [*(each for each in steps.pending if now < each.expires_at), pending][-MAX_PENDING:]

    yield from _update(flow, editing_steps(add))
    return started.request.url


def _is_forgotten(flow: Flow, provider: Provider, client: Registration) -> Steps[bool]:
    """A token endpoint looks at the client before the grant (RFC 6749 section 6), so a made-up one finds out."""
    try:
        yield from request_tokens(flow, provider, client, grant_type="refresh_token", refresh_token=flow.random())
    except AuthError as error:
        return isinstance(error, ProviderRefusedError) and error.error_code == "invalid_client"
    return False


def _find_source(flow: Flow, store: StoreView, records: Records) -> Steps[tuple[TokenSource, tuple[str, ...]]]:
    """Where tokens come from, and the scopes that the server advises. It says both when it refuses a request."""
    server = store.server
    if not is_secure(server):
        raise AuthError(f"A token is never sent to {server}, over plain http: use https://")
    # A server may let anyone ping it. Then what it publishes must do, unless the user has named the issuer.
    challenge = Challenge() if flow.settings.issuer or not speaks_http(server) else None
    if speaks_http(server):
        head, _ = yield from flow.fetch(server, lambda _: ([("content-type", "application/json")], PING))
        challenge = read_challenge(head.headers) if head.status == 401 else challenge
    source = yield from discover(flow, server, challenge, [each.provider.issuer for each in store.ours(records)])
    yield from bind_credentials(flow, source.provider, store.owner.url, records.values(), "oauth-update-shared")
    return source, challenge.scopes if challenge else ()


def _finish(flow: Flow, redirected: str) -> Steps[str]:
    unknown = "This redirect answers no sign-in that is under way for this user: it is used, too old, or another's"
    earlier, steps = yield from _load(flow)
    pending = next((each for each in steps.pending if _authorization(each).request.accepts(redirected)), None)
    if pending is None:
        raise _begin_again(unknown)
    if flow.time >= pending.expires_at:
        raise _begin_again("This redirect is late: its sign-in has expired (sign_in_timeout)")
    try:
        code = read_redirect(flow, _authorization(pending), redirected)
    except ProviderRefusedError as refusal:
        yield from _update(flow, editing_steps(lambda steps: _take(steps, pending)))
        raise (yield from _learn_from(flow, pending, refusal)) from None
    with flow.uninterrupted():  # the code works once, and the person should not have to sign in twice
        if not (yield from _update(flow, editing_steps(lambda steps: _take(steps, pending)))):
            raise _begin_again(unknown)  # another process was faster
        try:
            tokens = yield from redeem_code(flow, _authorization(pending), code, pending.dpop_key)
        except ProviderRefusedError as refusal:
            # Only the token endpoint is believed in this: a redirect has passed through the hands of one user.
            if refusal.unknown_client and pending.client.source == "dynamic":
                yield from SharedRegistration(flow, pending.provider, pending.client.redirect_uri).drop(pending.client)
                raise _begin_again(refusal.message) from None
            raise (yield from _learn_from(flow, pending, refusal)) from None
        record = TokenRecord(
            id=flow.random()[:16],
            owners=(pending.owner,) if pending.owner else (),
            urls=() if pending.owner else (pending.url,),
            grant=flow.settings.grant,
            resource=pending.resource,
            resource_parameter=pending.resource_parameter,
            scopes=pending.scopes,
            provider=pending.provider,
            client=pending.client,
            tokens=tokens,
            dpop_key=pending.dpop_key,
            token_params=dict(flow.settings.token_params),
        )
        yield from _save_patiently(flow, record, earlier)
    return pending.url


def _authorization(pending: PendingSignIn) -> PendingAuthorization:
    request = SignIn("", pending.client.redirect_uri, pending.state)
    return PendingAuthorization(request, pending.provider, pending.client, pending.resource_parameter, pending.verifier)


def _take(steps: StepRecords, pending: PendingSignIn) -> bool:
    if is_there := pending in steps.pending:
        steps.pending.remove(pending)
    return is_there


def _begin_again(message: str) -> AuthError:
    error = AuthError(message)
    error.needs = "sign-in"
    return error


def _learn_from(flow: Flow, pending: PendingSignIn, refusal: ProviderRefusedError) -> Steps[AuthError]:
    """The error to end with. If it was our own adding of offline_access that failed, the next try does without."""
    was_added = OFFLINE_ACCESS in pending.scopes and OFFLINE_ACCESS not in flow.settings.scope
    if not (was_added and refusal.may_concern_offline_access):
        return refusal

    def note(steps: StepRecords) -> None:
        steps.no_offline_access = sorted({*steps.no_offline_access, pending.provider.issuer})

    with suppress(AuthError):
        yield from _update(flow, editing_steps(note))
    return _begin_again(f"{refusal.message}. The next sign-in will not ask for {OFFLINE_ACCESS}")


def _import(flow: Flow, server: Url, imported: Imported) -> Steps[str]:
    store, records = StoreView(flow.port, server, flow.settings), (yield from load_records(flow))
    source, _ = yield from _find_source(flow, store, records)
    record = imported.record(flow, source, store.owner)
    if not store.fits(record):
        raise AuthError("The tokens would never be used, as they do not fit the `scope`, `client_id` or `dpop` given")
    if (client := imported.client) and client.client_secret and not flow.settings.issuer:
        yield from bind_secret(flow, source.provider, client.client_id, client.client_secret, "oauth-update-shared")

    def save(document: Document) -> str:
        """Returns the token's provider. If that is another, nothing is stored."""
        for other in (
            read_records(document).values() if record.tokens.refresh_token and not flow.settings.issuer else ()
        ):
            if other.tokens.refresh_token == record.tokens.refresh_token and not is_same_issuer(
                other.provider.issuer, record.provider.issuer
            ):
                return other.provider.issuer
        _saving(record, records, flow.settings)(document)
        return record.provider.issuer

    check_provider(flow, source.provider, (yield from _update(flow, save)))
    return store.owner.url


def _save_patiently(flow: Flow, record: TokenRecord, earlier: Records) -> Steps[None]:
    """No client holds these tokens, so once we give up they last only if the driver keeps the change."""
    change = KeptChange((record.key, record.tokens), _saving(record, earlier, flow.settings))
    give_up = flow.port.now + STEP_TIMEOUT
    for tries in count(1):
        try:
            yield from flow.ask("oauth-update", change, WRITING)
            return
        except AuthError as error:
            if flow.port.now >= give_up:
                raise _begin_again(f"The sign-in succeeded but was not stored: {error.message}") from None
        yield from flow.sleep(back_off(tries, 0.1, 2.0))


def _saving(record: TokenRecord, earlier: Records, settings: OAuthSettings) -> Callable[[Document], Records]:
    """`earlier` is what the store held before. A late save leaves alone a newer sign-in that has come since."""

    def replace(records: Records) -> None:
        if record.key in records:  # a save that seemed to fail has got through
            return
        others = [each for key, each in records.items() if key not in earlier and each.source_key == record.source_key]
        if any(each.owners == record.owners and each.tokens.obtained_at > record.tokens.obtained_at for each in others):
            return
        for old in list(records.values()):  # a sign-in that began in version 1 replaces what it would have then
            if old.source_key == record.source_key and set(old.urls) & set(record.urls):
                del records[old.key]
        file_sign_in(records, record, settings)

    def tidy(steps: StepRecords) -> None:  # from here on, the record's scopes tell that it was refused
        steps.no_offline_access = [each for each in steps.no_offline_access if each != record.provider.issuer]

    def save(document: Document) -> Records:
        editing_steps(tidy)(document)
        return editing(replace)(document)

    return save


def _load(flow: Flow) -> Steps[tuple[Records, StepRecords]]:
    loaded: tuple[Records, StepRecords] = yield from flow.ask(
        "oauth-load", lambda document: (read_records(document), read_steps(document)), READING
    )
    return loaded


def _update(flow: Flow, change: Callable[[Document], T]) -> Steps[T]:
    # In a list, since to a `World` a reply of None is no reply.
    replies: list[T] = yield from flow.ask("oauth-update", lambda document: [change(document)], WRITING)
    return replies[0]
