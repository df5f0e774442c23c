"""One client's side of the token store: the record that it uses, and getting that record saved."""

from collections.abc import Callable
from functools import partial

from attrs import evolve

from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError, ConnectError, UsageError
from sansmcp_core.protocol.urls import Url, server_url

from .addresses import covers, is_same_issuer
from .flow import Flow, StartFlow
from .owners import adopt, ended_by_sign_out, file_sign_in, owner_of, sign_ins_of
from .records import Document, KeptChange, Records, SourceKey, TokenRecord, editing, read_records
from .settings import OAuthSettings, needs_person
from .step_records import editing_steps

READING, WRITING = "Reading the token store", "Writing to the token store"  # as an error names these steps
DAY = 86_400.0  # seconds
FIRST_RETRY, LONGEST_RETRY = 0.5, 15.0  # seconds between tries of a save that failed


def parse_server(url: str) -> Url:
    try:
        return server_url(url)
    except ConnectError as error:
        raise UsageError(error.message) from None


def has_tokens(url: str, settings: OAuthSettings | None = None) -> Callable[[Document], bool]:
    """A function that tells whether a store's document holds a sign-in to `url`, for the account of `settings`."""
    settings = settings or OAuthSettings()
    owner = owner_of(parse_server(url), settings)
    return lambda document: bool(sign_ins_of(read_records(document), owner, settings))


def forget_tokens(url: str, settings: OAuthSettings | None = None) -> Callable[[Document], bool]:
    """A function that removes from a store's document what `has_tokens` looks for, and tells whether there was any."""
    settings = settings or OAuthSettings()
    owner = owner_of(parse_server(url), settings)

    def forget(document: Document) -> bool:
        ended = ended_by_sign_out(read_records(document), owner, settings)
        editing(lambda records: [records.pop(each.key) for each in ended])(document)
        editing_steps(lambda steps: steps.forget(owner))(document)
        return bool(ended)

    return forget


def load_records(flow: Flow, *, pauses_calls: bool = True) -> Steps[Records]:
    records: Records = yield from flow.ask("oauth-load", read_records, READING, pauses_calls=pauses_calls)
    return records


def update_records(flow: Flow, change: Callable[[Records], object]) -> Steps[Records]:
    """The driver applies `change` under the store's lock, perhaps in another thread. Returns what is then stored."""
    records: Records = yield from flow.ask("oauth-update", editing(change), WRITING)
    return records


def amending(record: TokenRecord, change: Callable[[TokenRecord], TokenRecord]) -> Callable[[Records], None]:
    """A change to the stored version of this sign-in, which does nothing if that has been forgotten or replaced."""

    def amend(records: Records) -> None:
        if (stored := records.get(record.key)) is not None:
            records[record.key] = change(stored)

    return amend


class StoreView:
    """The store as one client of one server sees it. `current` holds the token that its requests carry."""

    def __init__(self, port: FullPort, server: Url, settings: OAuthSettings) -> None:
        self.server = server
        self.owner = owner_of(server, settings)
        self.current: TokenRecord | None = None
        self.save_error = ""  # why `current` is not in the store, if it is not
        self.lease_met: tuple[object, float] = None, 0.0  # the last lease of another's that we met, and when
        self._port = port
        self._settings = settings
        self._last_stored: TokenRecord | None = None  # what an unsaved `current` is to replace

    def fits(self, record: TokenRecord) -> bool:
        """Whether a stored sign-in is for this server, and agrees with each setting that the user gave."""
        settings = self._settings
        parameter = record.resource_parameter if settings.resource is None else settings.resource or ""
        # The command line names no client, and uses whatever `login` has stored.
        takes_any_client = needs_person(settings) and not (settings.interactive or settings.client_id)
        return (
            covers(record.resource, self.server)
            and (record.grant == settings.grant or (takes_any_client and record.grant == "client_credentials"))
            and (settings.issuer is None or is_same_issuer(settings.issuer, record.provider.issuer))
            and settings.client_id in (None, record.client.client_id)
            and parameter == record.resource_parameter
            and set(settings.scope) <= set(record.scopes)
            and settings.dpop in (None, bool(record.dpop_key))
            and dict(settings.token_params) in ({}, record.token_params)
        )

    def ours(self, records: Records) -> list[TokenRecord]:
        """The sign-ins of this client's owner, whether or not they fit. The newest is first."""
        return sorted(sign_ins_of(records, self.owner, self._settings), key=lambda each: -each.tokens.obtained_at)

    def ours_from(self, source: SourceKey, records: Records) -> TokenRecord | None:
        return next((each for each in self.ours(records) if each.source_key == source), None)

    def load(self, flow: Flow, *, pauses_calls: bool = True) -> Steps[Records]:
        """The stored records, with ours among them even if it could not be saved."""
        records = yield from load_records(flow, pauses_calls=pauses_calls)
        adoptable = [each for each in self.ours(records) if self.owner not in each.owners and self.fits(each)]
        if adoptable and not self._settings.fresh:
            # Under the lock, so that two accounts which start together do not both take a sign-in from version 1.
            try:
                records = yield from update_records(flow, self._adopt)
            except AuthError as error:
                self._port.warn("oauth", f"The stored sign-in could not be updated: {error}")
        if self.save_error and self.current:
            _merge(records, self.current, self._last_stored, self._settings)
        return records

    def _adopt(self, records: Records) -> None:
        for record in filter(self.fits, self.ours(records)):
            records[record.key] = adopt(record, self.owner, self._settings)

    def use(self, record: TokenRecord | None) -> None:
        """Send this record's token from here on."""
        if (record and record.id) != (self.current and self.current.id):
            self.save_error = ""
        self.current = record

    def amend(self, flow: Flow, record: TokenRecord, change: Callable[[TokenRecord], TokenRecord]) -> Steps[None]:
        """Store a detail that signing in can do without."""
        try:
            yield from update_records(flow, amending(record, change))
        except AuthError as error:
            self._port.warn("oauth", f"The stored sign-in could not be updated: {error}")

    def save(self, flow: Flow, record: TokenRecord, replacing: TokenRecord | None) -> Steps[None]:
        """Use the record and store it. `replacing` is what the store held when work on the record began."""
        if not (self.save_error and self.current and self.current.source_key == record.source_key):
            self._last_stored = replacing
        self.use(record)
        yield from self.save_current(flow)
        if self.save_error:
            self._port.warn("oauth", f"The sign-in is not stored, which will be tried again: {self.save_error}")

    def save_current(self, flow: Flow) -> Steps[None]:
        record, before, error = self.current, self._last_stored, ""
        assert record is not None
        merge = editing(partial(_merge, ours=record, before=before, settings=self._settings))
        with flow.uninterrupted():
            try:
                yield from flow.ask("oauth-update", KeptChange((record.key, record.tokens), merge), WRITING)
            except AuthError as failure:
                error = failure.message
        if self.current is record:
            self.save_error = error


def _merge(records: Records, ours: TokenRecord, before: TokenRecord | None, settings: OAuthSettings) -> None:
    """Store our record, unless that would undo what someone else has done since the store held `before`."""
    is_renewal = before is not None and before.id == ours.id
    if (stored := records.get(ours.key)) is not None:
        if stored.tokens == ours.tokens and before is not None and stored.lease_id not in ("", before.lease_id):
            return  # we bring nothing new, and would end another's lease
        if before is None or stored.tokens != before.tokens:
            failed = before is not None and is_renewal and ours.tokens.access_token == before.tokens.access_token
            if failed or stored.tokens == ours.tokens or stored.tokens.obtained_at > ours.tokens.obtained_at:
                return
        records[ours.key] = evolve(ours, owners=stored.owners, urls=stored.urls, former_owners=stored.former_owners)
    elif not is_renewal:  # or else the person has signed out, or in again
        others = [
            each for each in records.values() if each.source_key == ours.source_key and each.owners == ours.owners
        ]
        since = [each for each in others if before is None or each.id != before.id]
        if all(each.tokens.obtained_at <= ours.tokens.obtained_at for each in since):
            _clear_away_assertions(records, ours.tokens.obtained_at)
            file_sign_in(records, ours, settings)


def _clear_away_assertions(records: Records, now: float) -> None:
    """Each run of a program may have another assertion, and so leave a token that nobody will replace."""
    for record in list(records.values()):
        # Not as soon as it expires: a client that still runs would take that for a sign-out.
        is_abandoned = now >= (record.tokens.expires_at or record.tokens.obtained_at) + DAY
        if is_abandoned and record.grant in ("jwt_bearer", "enterprise"):
            del records[record.key]


class SaveRetries:
    """Tries a failed save again while the client lives, and once more when it closes. No request waits for this.

    After a refresh the store holds a spent refresh token, so without this the next run would have to sign in.
    """

    def __init__(self, port: FullPort, store: StoreView, start_flow: StartFlow) -> None:
        self._port = port
        self._store = store
        self._start_flow = start_flow
        self._timer = port.timer(self._try)
        self._failures = 0
        self._paused = self._trying = self._tried_at_close = False
        port.when_closing.append(self._schedule)

    def pause(self) -> None:
        """Another flow is at work on the tokens, and saves them itself."""
        self._paused = True
        self._timer.cancel()

    def resume(self) -> None:
        self._paused = False
        self._schedule()

    def _schedule(self) -> None:
        self._timer.cancel()
        if not self._store.save_error:
            self._failures = 0
        elif self._paused or self._trying or self._tried_at_close:
            pass
        elif self._port.closing:
            self._tried_at_close = True
            self._try()
        else:
            self._timer.set(self._port.now + back_off(self._failures + 1, FIRST_RETRY, LONGEST_RETRY))

    def _try(self) -> None:
        self._trying = True
        self._start_flow(self._store.save_current, self._tried)

    def _tried(self, _: object) -> None:
        self._trying = False
        self._failures += 1
        if self._tried_at_close and self._store.save_error:
            self._port.warn("oauth", f"The client has closed with its sign-in not stored: {self._store.save_error}")
        self._schedule()
