"""Gets new tokens for a stored sign-in, with no person involved.

Many providers let a refresh token be spent once, and end the sign-in if it comes a second time. So a client first
writes a lease into the stored record, and the others leave the token alone until it has saved the next one.
"""

from itertools import count

from attrs import evolve

from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .clients import configured_client
from .demand import Remedy
from .flow import STEP_TIMEOUT, AbandonedError, Flow
from .grants import grant_without_person
from .records import TokenRecord
from .store import StoreView, amending, update_records
from .tokens import ProviderRefusedError, request_tokens

LEASE = 2 * STEP_TIMEOUT + 5  # seconds: a refresh is two requests at most


def renew(flow: Flow, store: StoreView, record: TokenRecord, *, wait: bool) -> Steps[Remedy | None]:
    """None if the refresh token is gone. Without `wait`, nothing is done while another client holds the lease."""
    if record.grant == "authorization_code":
        return (yield from _refresh(flow, store, record, wait))
    client = configured_client(flow, record.provider) or record.client
    tokens = yield from grant_without_person(
        flow, record.grant, record.provider, client, record.resource_parameter, record.scopes, record.dpop_key
    )
    yield from store.save(flow, evolve(record, tokens=tokens), replacing=record)
    return Remedy.REFRESH


def _refresh(flow: Flow, store: StoreView, seen: TokenRecord, wait: bool) -> Steps[Remedy | None]:
    if store.save_error:
        yield from store.save_current(flow)
    if store.save_error:  # no other client can have this refresh token, so it needs no lease
        with flow.uninterrupted():
            return (yield from _spend(flow, store, seen))
    give_up = flow.port.now + LEASE  # by our own clock, in case the holder's is wrong
    for tries in count(1):
        with flow.uninterrupted():
            stored, is_ours = yield from _try_lease(flow, seen, force=flow.port.now >= give_up)
            if stored is not None and is_ours:
                return (yield from _spend(flow, store, evolve(stored, provider=seen.provider)))
        if stored is None or stored.id != seen.id or stored.tokens != seen.tokens:
            break
        if not wait:
            return Remedy.NONE
        yield from flow.sleep(back_off(tries, 0.05, 1.0))
    # Someone else has refreshed, failed to, or signed out. Some providers hand out the same access token again.
    store.use(stored if stored and store.fits(stored) else None)
    theirs = store.current and store.current.tokens
    return Remedy.NONE if theirs and (theirs.access_token != seen.tokens.access_token or theirs.refresh_token) else None


def _try_lease(flow: Flow, seen: TokenRecord, force: bool) -> Steps[tuple[TokenRecord | None, bool]]:
    """What the store holds, and whether we have got the lease on it."""
    now, is_ours = flow.time, False

    def take(stored: TokenRecord) -> TokenRecord:
        nonlocal is_ours
        is_ours = stored.tokens == seen.tokens and (force or now >= stored.leased_until)
        return evolve(stored, leased_until=now + LEASE) if is_ours else stored

    records = yield from update_records(flow, amending(seen, take))
    return records.get(seen.key), is_ours


def _spend(flow: Flow, store: StoreView, leased: TokenRecord) -> Steps[Remedy | None]:
    """Trade the refresh token in. Whatever comes of it is saved, which ends the lease."""
    record = evolve(leased, leased_until=0.0)
    if not flow.is_wanted():
        yield from store.save(flow, record, replacing=leased)
        raise AbandonedError
    try:
        tokens = yield from request_tokens(
            flow,
            record.provider,
            configured_client(flow, record.provider, instead_of=record.client) or record.client,
            record.dpop_key,
            grant_type="refresh_token",
            refresh_token=record.tokens.refresh_token,
            resource=record.resource_parameter,
        )
    except AuthError as error:
        is_verdict = isinstance(error, ProviderRefusedError)
        unknown_client = isinstance(error, ProviderRefusedError) and error.unknown_client
        # An outage is no reason to throw the token away, and nor is a wrong secret, which the user can put right.
        if not is_verdict or (unknown_client and record.client.source == "given"):
            yield from store.save(flow, record, replacing=leased)
            raise
        record = evolve(record, tokens=evolve(record.tokens, refresh_token="", expires_at=flow.time))
        yield from store.save(flow, record.with_doubted_client() if unknown_client else record, replacing=leased)
        return None
    tokens = evolve(tokens, refresh_token=tokens.refresh_token or record.tokens.refresh_token)
    yield from store.save(flow, evolve(record, tokens=tokens), replacing=leased)
    return Remedy.REFRESH
