"""Decides how one client gets a usable token: from the store, by renewing the one it has, or by a new sign-in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

from attrs import evolve

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .challenge import Demand, Remedy
from .credentials import bind_credentials
from .discovery import NotPublishedError, TokenSource, discover
from .first_token import FirstToken
from .flow import Flow
from .identifying import account_name
from .records import Records, SignInOwner, SourceKey, TokenRecord
from .renewal import renew
from .settings import OAuthSettings, needs_person
from .store import StoreView
from .tokens import ProviderRefusedError

RECHECK_AFTER = 1.0  # seconds between looks at the store: less than a person needs for a sign-in page
# Seconds before a token that is still good is renewed again, after:
WAIT_AFTER_FAILURE = 30.0  # a renewal that failed
WAIT_FOR_OTHER_CLIENT = 2.0  # finding that another client is renewing it
WAIT_FOR_PROVIDER = 1.0  # seconds before a provider that has not recognized our client is asked once more


class SignInLock:
    """Clients that share a store sign in to a server one at a time, so that the first one's token serves the rest.

    The holders are kept in memory and not in the store, where a killed program would hold up the next for minutes.
    Different accounts take turns too, since the person could not tell two open sign-in pages apart.
    """

    def __init__(self, key: SourceKey, owner: SignInOwner) -> None:
        self._key = key
        self._owner = owner
        self._waiting_for: SignInLock | None = None
        self._released = False
        self._failure = ""

    def try_acquire(self, holders: dict[SourceKey, "SignInLock"]) -> bool:
        """Raises if the sign-in that we waited for has failed: a person who said no is not asked by each client."""
        holder = holders.get(self._key)
        # A holder in another thread notes its failure and then releases, so we read the two in the opposite order.
        is_free = holder is None or holder._released
        awaited = self._waiting_for
        if awaited is not None and awaited._failure and awaited._owner == self._owner:
            raise AuthError(f"Another client's sign-in to the same server failed: {awaited._failure}")
        if is_free:
            holders[self._key] = self
        self._waiting_for = None if is_free else holder
        return is_free

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        try:
            yield
        except AuthError as error:
            self._failure = error.message
            raise
        finally:
            self._released = True


class TokenManager:
    """The procedures that are waited for: `look` as a call begins, `prepare` before a request, `recover` after one."""

    def __init__(self, store: StoreView, settings: OAuthSettings, store_changes: Callable[[], int]) -> None:
        self._store = store
        self._store_changes = store_changes
        self._changes_seen = 0
        self._recheck_at = -inf
        self._settings = settings
        self._loaded = False
        self._must_sign_in = settings.fresh  # stored tokens are ignored until a sign-in has succeeded
        self._may_sign_in_unasked = settings.fresh
        self._served_without_token = False
        self._no_renewal_before = -inf
        self._last_asked: tuple[str, set[str]] = "", set()  # the id of our own latest sign-in, and its scopes

    def note_served_without_token(self) -> None:
        self._served_without_token = True

    def is_ready(self, now: float, time: float) -> bool:
        """Whether a request can go without `prepare`. `now` is the machine's clock, and `time` is Unix time."""
        record = self._store.current
        if self.should_look(now):
            return False
        if record is None:
            return not (self._may_sign_in_unasked and self._served_without_token)
        return not self._is_due(record, now, time)

    def should_look(self, now: float) -> bool:
        """Whether the person may have signed out, or in as someone else, since the store was read."""
        return now >= self._recheck_at or self.has_news

    @property
    def has_news(self) -> bool:
        """Whether this process has signed anyone in or out since then."""
        return self._store_changes() != self._changes_seen

    def _is_due(self, record: TokenRecord, now: float, time: float) -> bool:
        return record.is_renewable and record.tokens.due(time) and now >= self._no_renewal_before

    def look(self, flow: Flow) -> Steps[Remedy]:
        """Take up whatever sign-in the store now holds."""
        yield from self._read(flow)
        return Remedy.NONE

    def _read(self, flow: Flow) -> Steps[Records | None]:
        """None if the store has failed, and the token that we have must do for now."""
        store, interval, changes = self._store, self._settings.recheck_after or RECHECK_AFTER, self._store_changes()
        try:
            # The first read may wait for a person to unlock a keychain. Later ones must not renew every call's time.
            records = yield from store.load(flow, pauses_calls=not self._loaded)
        except AuthError as error:
            if not self._loaded or self.has_news:
                raise
            self._recheck_at = flow.port.now + max(interval, WAIT_AFTER_FAILURE)
            if store.current is not None and self._is_due(store.current, flow.port.now, flow.time):
                self._put_off_renewal(flow, error)
            elif store.current is not None:
                flow.port.warn("oauth", f"The access token is used without a look at the store: {error}")
            return None
        self._loaded = True
        self._changes_seen, self._recheck_at = changes, flow.port.now + interval
        if not self._must_sign_in:
            store.use(self._usable(records))
        return records

    def _usable(self, records: Records) -> TokenRecord | None:
        return next(filter(self._store.fits, self._store.ours(records)), None)

    def prepare(self, flow: Flow, demand: Demand) -> Steps[Remedy]:
        """Load the tokens, and renew them if they are about to expire."""
        store = self._store
        if (records := (yield from self._read(flow))) is None:
            return Remedy.NONE
        if self._must_sign_in:
            return (yield from self._sign_in_unasked(flow, demand, records))
        if (record := store.current) is not None and self._is_due(record, flow.port.now, flow.time):
            try:
                # Whoever else is renewing it may have been killed, so we wait only if we have nothing to send.
                yield from renew(flow, store, record, wait=record.tokens.expired(flow.time))
            except AuthError as error:
                return self._put_off_renewal(flow, error)
            if store.current is record:
                self._no_renewal_before = flow.port.now + WAIT_FOR_OTHER_CLIENT
        return Remedy.NONE

    def _put_off_renewal(self, flow: Flow, error: AuthError) -> Remedy:
        """The old token may still do. If it does not, its 401 leads to `recover`."""
        self._no_renewal_before = flow.port.now + WAIT_AFTER_FAILURE
        flow.port.warn("oauth", f"The access token could not be renewed ahead of time: {error}")
        return Remedy.NONE

    def _sign_in_unasked(self, flow: Flow, demand: Demand, records: Records) -> Steps[Remedy]:
        """For `fresh`. A challenge is the better guide, so this acts only once the server has failed to send one."""
        if not self._served_without_token:
            return Remedy.NONE
        self._may_sign_in_unasked = False
        try:
            source = yield from discover(flow, self._store.server, None, ())
        except NotPublishedError:
            return Remedy.NONE
        return (yield from self._sign_in(flow, demand, source, records))

    def recover(self, flow: Flow, demand: Demand) -> Steps[Remedy]:
        """The server has refused the current token, or the lack of one."""
        store = self._store
        refused = store.current.tokens.access_token if store.current else ""
        flow.note_secrets(refused)
        records = yield from store.load(flow)
        if store.current is not None and account_name(self._usable(records)) != account_name(store.current):
            store.use(self._usable(records))  # that is why it was refused, and the calls that wait end with it
            return Remedy.NONE
        known_issuers = [each.provider.issuer for each in store.ours(records)]
        try:
            # The metadata is fetched each time, since the refusal may mean that the server has changed its provider.
            source = yield from discover(flow, store.server, demand.challenge, known_issuers)
        except AuthError:  # an outage, or the sign-in had settings that we lack: what it stored still holds
            if (remedy := (yield from self._try_renewing(flow, demand, store.current))) is not None:
                return remedy
            raise
        yield from bind_credentials(flow, source.provider, store.owner.url, records.values())
        record = self._stored_for(source, records)
        if self._take_if_better(flow, demand, record, refused):
            return Remedy.NONE
        if (remedy := (yield from self._try_renewing(flow, demand, record))) is not None:
            return remedy
        try:
            return (yield from self._sign_in_alone(flow, demand, source, refused))
        except AuthError as error:
            if source.guessed and not known_issuers:
                hint = "The server publishes no OAuth metadata, so it may want an API key in a header instead"
                explained = AuthError(f"{error.message}. {hint}", error.data)
                explained.needs = error.needs
                raise explained from None
            raise

    def _stored_for(self, source: TokenSource, records: Records) -> TokenRecord | None:
        record = self._store.ours_from(source.key, records)
        if record is None or self._must_sign_in or not self._store.fits(record):
            return None
        return evolve(record, provider=source.provider)

    def _take_if_better(self, flow: Flow, demand: Demand, record: TokenRecord | None, refused: str) -> bool:
        """Use a token that another client has stored, if it may succeed where ours was refused."""
        if record is None or record.tokens.access_token == refused or record.tokens.expired(flow.time):
            return False
        if demand.status == 403 and not set(demand.scopes) <= set(record.scopes):
            return False
        self._store.use(record)
        return True

    def _try_renewing(self, flow: Flow, demand: Demand, record: TokenRecord | None) -> Steps[Remedy | None]:
        # A client whose own grant needs no person simply asks for a new one, with the scopes of this refusal.
        if not (record and record.is_renewable and demand.may_refresh and needs_person(self._settings)):
            return None
        try:
            return (yield from renew(flow, self._store, record, wait=True))
        except ProviderRefusedError as refusal:
            if record.grant != "authorization_code" or (refusal.unknown_client and record.client.source == "given"):
                raise  # the secret may be wrong, and a sign-in would fail in the same way
            if not refusal.unknown_client or record.client.doubted:
                return None
        yield from flow.sleep(WAIT_FOR_PROVIDER)
        return (yield from self._try_renewing(flow, demand, record.with_doubted_client()))

    def _sign_in_alone(self, flow: Flow, demand: Demand, source: TokenSource, refused: str) -> Steps[Remedy]:
        """Wait for any other client that is signing in, and then sign in unless its token will do."""
        demand.led_to_sign_in = True
        settings, lock = self._settings, SignInLock(source.key, self._store.owner)
        with lock.released_afterwards():
            if needs_person(settings) and settings.interactive and demand.has_caller and not self._must_sign_in:
                what = f"Waiting for another client's sign-in to {self._store.server}"
                yield from flow.ask("oauth-turn", lock.try_acquire, what, waits_for_person=True)
            records = yield from self._store.load(flow)
            if self._take_if_better(flow, demand, self._stored_for(source, records), refused):
                return Remedy.NONE
            return (yield from self._sign_in(flow, demand, source, records))

    def _sign_in(self, flow: Flow, demand: Demand, source: TokenSource, records: Records) -> Steps[Remedy]:
        store, fresh = self._store, self._must_sign_in
        yield from bind_credentials(flow, source.provider, store.owner.url, records.values())
        wanted = self._wanted_scopes(demand, source)
        yield from FirstToken(flow, store, demand, source, store.ours_from(source.key, records), fresh).get(wanted)
        assert store.current is not None
        self._must_sign_in = self._may_sign_in_unasked = False
        self._last_asked = store.current.id, {*wanted, *store.current.scopes}
        if fresh and store.save_error:  # storing it was the purpose
            raise AuthError(f"The sign-in succeeded but was not stored: {store.save_error}")
        return Remedy.GRANT

    def _wanted_scopes(self, demand: Demand, source: TokenSource) -> tuple[str, ...]:
        """The user's choice replaces the server's advice, but not what the server insists on in a 403."""
        if demand.status != 403:
            return self._settings.scope or demand.scopes or source.scopes
        wanted = (*self._settings.scope, *(demand.scopes or source.scopes))
        (record_id, asked), current = self._last_asked, self._store.current
        if current is not None and current.id == record_id and asked >= set(wanted):
            raise AuthError(f"{self._store.server} wants more scope, yet names none that was not asked for already")
        return wanted
