"""Gets new tokens for a stored sign-in, with no person involved.

Many providers let a refresh token be spent once, and end the sign-in if it comes a second time. So a client first
writes a lease into the stored record, and the others leave the token alone until it has saved the next one.
"""

from itertools import count

from attrs import evolve

from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .challenge import Remedy
from .credentials import client_for
from .flow import STEP_TIMEOUT, AbandonedError, Flow
from .grants import grant_without_person
from .records import Records, Registration, TokenRecord, editing
from .store import WRITING, StoreView, amending
from .tokens import ProviderRefusedError, request_tokens

LEASE = 2 * STEP_TIMEOUT + 5  # seconds: a refresh is two requests at most


def renew(flow: Flow, store: StoreView, record: TokenRecord, *, wait: bool) -> Steps[Remedy | None]:
    """None if the refresh token is gone. Without `wait`, nothing is done while another client holds the lease.

    Raises `ProviderRefusedError` if the provider refuses for a reason that may pass. The token is then kept.
    """
    client = yield from client_for(flow, record)
    if record.grant == "authorization_code":
        return (yield from _refresh(flow, store, record, client, wait))
    tokens = yield from grant_without_person(
        flow,
        record.grant,
        record.provider,
        client,
        record.resource_parameter,
        record.scopes,
        record.dpop_key,
        record.token_params,
    )
    yield from store.save(flow, evolve(record, tokens=tokens), replacing=record)
    return Remedy.REFRESH


def _refresh(flow: Flow, store: StoreView, seen: TokenRecord, client: Registration, wait: bool) -> Steps[Remedy | None]:
    if store.save_error:
        yield from store.save_current(flow)
    if store.save_error:  # no other client can have this refresh token, so it needs no lease
        with flow.uninterrupted():
            return (yield from _spend(flow, store, seen, client))
    try:
        for tries in count(1):
            with flow.uninterrupted():
                stored, is_ours = yield from _try_lease(flow, store, seen)
                if stored is not None and is_ours:
                    flow.port.held_up_by = ""
                    return (yield from _spend(flow, store, evolve(stored, provider=seen.provider), client))
            if stored is None or stored.tokens != seen.tokens:
                break
            if not wait:
                return Remedy.NONE
            flow.port.held_up_by = "another client, which is renewing the access token or was stopped while it did"
            yield from flow.sleep(back_off(tries, 0.05, 1.0))
    finally:
        flow.port.held_up_by = ""
    # Someone else has refreshed, failed to, or signed out. Some providers hand out the same access token again.
    store.use(stored if stored and store.fits(stored) else None)
    theirs = store.current and store.current.tokens
    return Remedy.NONE if theirs and (theirs.access_token != seen.tokens.access_token or theirs.refresh_token) else None


def _try_lease(flow: Flow, store: StoreView, seen: TokenRecord) -> Steps[tuple[TokenRecord | None, bool]]:
    """What the store holds, and whether we have got the lease on it."""
    now, lease_id, abandoned = flow.time, flow.random()[:16], flow.settings._memory.abandoned_leases
    met, since = store.lease_met
    outlasted = met if flow.port.now >= since + LEASE else None  # by our own clock, in case the holder's is wrong

    def take(stored: TokenRecord) -> TokenRecord:
        is_free = now >= stored.leased_until or stored.lease_id in abandoned or _lease_of(stored) == outlasted
        if is_free and stored.tokens == seen.tokens and lease_id not in abandoned:
            return evolve(stored, leased_until=now + LEASE, lease_id=lease_id)
        return stored

    try:
        # The calls' clocks run on, or each look at the lease would put their deadlines off.
        records: Records = yield from flow.ask(
            "oauth-update", editing(amending(seen, take)), WRITING, pauses_calls=False
        )
    except AuthError:
        abandoned.append(lease_id)
        raise
    if (stored := records.get(seen.key)) is None:
        return None, False
    if _lease_of(stored) != met:
        store.lease_met = _lease_of(stored), flow.port.now
    return stored, stored.lease_id == lease_id


def _lease_of(record: TokenRecord) -> tuple[str, float]:
    return record.lease_id, record.leased_until


def _spend(flow: Flow, store: StoreView, leased: TokenRecord, client: Registration) -> Steps[Remedy | None]:
    """Trade the refresh token in. Whatever comes of it is saved, which ends the lease."""
    record = evolve(leased, leased_until=0.0, lease_id="")
    if not flow.is_wanted():
        yield from store.save(flow, record, replacing=leased)
        raise AbandonedError
    try:
        tokens = yield from request_tokens(
            flow,
            record.provider,
            client,
            record.dpop_key,
            record.token_params,
            grant_type="refresh_token",
            refresh_token=record.tokens.refresh_token,
            resource=record.resource_parameter,
        )
    except AuthError as error:
        refusal = error if isinstance(error, ProviderRefusedError) else None
        if refusal and refusal.error_code == "invalid_grant":  # only this is about the token (RFC 6749 section 5.2)
            spent = evolve(record.tokens, refresh_token="", expires_at=flow.time)
            yield from store.save(flow, evolve(record, tokens=spent), replacing=leased)
            return None
        if refusal and refusal.unknown_client and record.client.source != "given":
            record = record.with_doubted_client()
        yield from store.save(flow, record, replacing=leased)
        raise
    tokens = evolve(tokens, refresh_token=tokens.refresh_token or record.tokens.refresh_token)
    yield from store.save(
        flow, evolve(record, tokens=tokens, client=evolve(record.client, doubted=False)), replacing=leased
    )
    return Remedy.REFRESH
