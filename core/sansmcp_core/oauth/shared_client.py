"""One registration for all the users of an application, made by whichever process needs it first."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TypeVar

from attrs import evolve

from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .challenge import split_scopes
from .clients import can_reuse, register
from .flow import STEP_TIMEOUT, Flow
from .records import Provider, Registration
from .step_records import SharedClient, StepRecords, editing_steps, read_steps
from .store import READING, WRITING

T = TypeVar("T")
LEASE = STEP_TIMEOUT + 5  # seconds: registering is one request


class SharedRegistration:
    """The entry for one provider and our redirect URI, in the document that all users share."""

    def __init__(self, flow: Flow, provider: Provider, redirect_uri: str) -> None:
        self._flow, self._provider = flow, provider
        self._empty = SharedClient(issuer=provider.issuer, redirect_uri=redirect_uri)

    def get(self, name: str, scopes: tuple[str, ...], lost_id: str | None) -> Steps[Registration]:
        """A client that may ask for `scopes` at the endpoint `name`. The provider has forgotten the one `lost_id`."""
        flow = self._flow

        def usable(entry: SharedClient) -> Registration | None:
            # What the provider left out when it was asked for, it would leave out again.
            new_scopes = set(scopes) - set(entry.asked_scopes)
            client = entry.client
            fits = (
                client and client.client_id != lost_id and can_reuse(client, entry.redirect_uri, new_scopes, flow.time)
            )
            return client if fits else None

        entry = self._find((yield from flow.ask("oauth-load-shared", read_steps, READING)))
        if (client := usable(entry)) and name in entry.urls:  # the usual case, which takes no lock
            return client

        def take_lease(entry: SharedClient) -> tuple[SharedClient, bool]:
            entry = evolve(entry, urls=tuple(dict.fromkeys((*entry.urls, name))))
            is_held = flow.time < entry.leased_until and entry.lease_id not in abandoned
            if usable(entry) or (is_held and flow.port.now < give_up) or lease_id in abandoned:
                return entry, False
            return evolve(entry, leased_until=flow.time + LEASE, lease_id=lease_id), True

        lease_id, abandoned = flow.random()[:16], flow.settings._memory.abandoned_leases
        give_up = flow.port.now + LEASE  # by our own clock, in case the holder's is wrong
        for tries in count(1):
            with flow.uninterrupted():  # or the others would wait for a lease that nobody ends
                try:
                    entry, is_ours = yield from self._update(take_lease)
                    if is_ours:
                        return (yield from self._register(split_scopes(*entry.asked_scopes, *scopes)))
                except AuthError:
                    abandoned.append(lease_id)
                    raise
            if client := usable(entry):
                break
            yield from flow.sleep(back_off(tries, 0.05, 1.0))
        assert client is not None
        return client

    def drop(self, lost: Registration) -> Steps[None]:
        """The provider does not know this client, so the next sign-in registers anew."""
        with suppress(AuthError):  # then that sign-in fails as this one did, and drops it
            yield from self._update(lambda entry: (evolve(entry, client=None) if entry.client == lost else entry, None))

    def _register(self, scopes: tuple[str, ...]) -> Steps[Registration]:
        try:
            client = yield from register(self._flow, self._provider, self._empty.redirect_uri, scopes)
        except AuthError:
            with suppress(AuthError):
                yield from self._update(lambda entry: (evolve(entry, leased_until=0.0), None))
            raise
        yield from self._update(
            lambda entry: (evolve(entry, client=client, asked_scopes=scopes, leased_until=0.0), None)
        )
        return client

    def _find(self, steps: StepRecords) -> SharedClient:
        key = self._empty.issuer, self._empty.redirect_uri
        return next((each for each in steps.clients if (each.issuer, each.redirect_uri) == key), self._empty)

    def _update(self, change: Callable[[SharedClient], tuple[SharedClient, T]]) -> Steps[tuple[SharedClient, T]]:
        """`change` gives the new entry and any verdict, and so does this."""

        def replace(steps: StepRecords) -> tuple[SharedClient, T]:
            new, verdict = change(old := self._find(steps))
            if new != old:
                steps.clients = [*(each for each in steps.clients if each is not old), new]
            return new, verdict

        entry, verdict = yield from self._flow.ask("oauth-update-shared", editing_steps(replace), WRITING)
        return entry, verdict
