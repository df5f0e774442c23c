"""The `Http` wrapper: it adds the token, and holds a refused request back while one flow finds a better one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.machine.account import NOBODY, Account, AccountChange, account_changed
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.io import HttpExchange
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call, Steps
from sansmcp_core.protocol.errors import AuthError, ConnectError
from sansmcp_core.protocol.urls import Url, server_url

from .addresses import is_secure
from .authorized_exchange import AuthorizedExchange
from .challenge import Demand, Remedy
from .flow import Flow
from .identifying import Askers, account_name
from .manager import TokenManager
from .metadata import read_fields, text
from .settings import OAuthSettings, Supplies
from .store import SaveRetries, StoreView


class Authorized:
    """An `Http` that signs in to `url`. Every `OAuth` runs on one.

    ```python
    settings = OAuthSettings(redirect_uri="http://127.0.0.1:8765/callback")
    http = Authorized(Http1(), url, settings, random=secrets.token_bytes, clock=lambda now: time.time())
    session = Session(Streamable(url, http), Config(extensions=settings.extensions))
    ```

    `random(n)` gives n secret bytes, and `clock(now)` Unix time. For a private key add `sign_assertion(claims)`, and
    for DPoP `sign_proof(seed, claims)`; each returns a JWT. `store_changes()` counts this process's sign-ins and
    sign-outs, which then need not wait for `recheck_after`. If one store serves several assertions, give each an
    `account`.

    **Its questions.** Answer each `Question` with `Session.answer`, also between `close` and `Closed`. An exception is
    a valid reply.

    - "oauth-load": `params` is a function. Reply with its result for the store's document, which is `{}` at first.
    - "oauth-update": a function that changes the document in place. Reply with its result once the document is saved,
      and hold the store's lock throughout.
    - "oauth-turn": a function of a dict, empty at first, that the clients of one store share. Call it under a lock
      until it returns true, and then reply with anything.
    - "oauth-redirect-uri": the last one used, or None. Reply with a URI that you can listen at. It is not asked if
      `redirect_uri` is set.
    - "oauth-sign-in": a `SignIn`. Show its `url`, and reply with the redirected URL.
    - "oauth-assertion": the issuer. Reply with the assertion.

    **What it does**

    - A token that expires within 60 s, or a tenth of its life if that is less, is renewed before the request. If that
      fails, with a warning, or another process is renewing it, the old one is sent.
    - After a 401 the metadata is fetched again. Then it tries a newer token from the store, a refresh, and a sign-in,
      in that order. Without usable metadata it tries only a refresh. A 401 after the sign-in is an error.
    - A 403 with `insufficient_scope` brings a sign-in for the old and new scopes together. There are at most three for
      one request, and none for scopes that this client has asked for already.
    - When a refresh is refused, only `invalid_grant` removes the refresh token. After `invalid_client` it is tried a
      second time. Then comes a sign-in, or an error if the provider does not know the client that you gave.
    - If the provider is down, the refresh token is kept and no browser opens. Each request to it may take 30 s, and its
      answer 1 MiB. Every failure is an `AuthError`, with the provider's reason.
    - Calls that are refused together share one refresh or sign-in, also across the clients of one store in one process.
      Processes share only a refresh.
    - Only a call or a subscription can open a browser. A notification, or the stream that a session keeps open, can
      cause no more than a refresh.
    """

    def __init__(
        self,
        inner: Http,
        url: str,
        settings: OAuthSettings,
        *,
        random: Callable[[int], bytes],
        clock: Callable[[float], float],
        sign_assertion: Callable[[dict[str, Any]], str] | None = None,
        sign_proof: Callable[[str, dict[str, Any]], str] | None = None,
        store_changes: Callable[[], int] = lambda: 0,
    ) -> None:
        self._inner = inner
        self.one_user = has_one_user(inner)
        self._url = url
        self._settings = settings
        self._supplies = Supplies(random, clock, sign_assertion, sign_proof)
        self._store_changes = store_changes
        self._gate: Gate | None = None

    def _gate_on(self, port: FullPort) -> Gate:
        if self._gate is None:  # not sooner: a wrong URL is for the binding to report
            self._gate = Gate(
                port, self._inner, server_url(self._url), self._settings, self._supplies, self._store_changes
            )
        return self._gate

    def identify(
        self, port: FullPort, call: Call[Any], then: Callable[[str | AuthError], None]
    ) -> Callable[[], None] | None:
        try:
            gate = self._gate_on(port)
        except ConnectError:
            return None
        return gate.identify(then)

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if exchange._account is not None and exchange._account.has_own_token:
            return self._inner.start(port, exchange, listener)
        return self._gate_on(port).start(exchange, listener)

    def _look_first(self, then: Callable[[], None]) -> bool:
        """True if the store must be read before an open connection sends more. `then` is called once it has been."""
        return self._gate is not None and self._gate.look_before_telling(then)

    def release(self) -> None:
        if self._gate is not None:
            self._gate.note_released()
        self._inner.release()


class Gate:
    """Decides for each request whether it goes, waits or fails. At most one flow works on the token at a time."""

    def __init__(
        self,
        port: FullPort,
        http: Http,
        server: Url,
        settings: OAuthSettings,
        supplies: Supplies,
        store_changes: Callable[[], int],
    ) -> None:
        self.port, self.http, self.server, self.supplies = port, http, server, supplies
        self.origin = server.origin if is_secure(server) else None  # the only one that gets a token
        self.store = StoreView(port, server, settings)
        self.manager = TokenManager(self.store, settings, store_changes)
        self.name = NOBODY  # of the account, as the machine was last told
        self._askers = Askers(store_changes)
        self.nonce: str | None = None  # the server's latest, for DPoP proofs
        self.failures = 0  # how many flows have failed while a caller waited
        self._last_failure: AuthError | None = None
        self._settings = settings
        self._retries = SaveRetries(port, self.store, self._start_in_background)
        self._released = False
        self._flow: Flow | None = None
        self._demand = Demand()
        self._after_look: list[Callable[[], None]] = []  # not empty only while the flow is such a look
        self._waiting: dict[AuthorizedExchange, bool] = {}  # with whether a caller is behind it

    def start(self, exchange: HttpExchange, listener: Listener) -> Running:
        self._released = False
        request = AuthorizedExchange(self, exchange, listener)
        self.route(request)
        return request

    def identify(self, then: Callable[[str | AuthError], None]) -> Callable[[], None] | None:
        """A call begins as whoever the store names now. While a person is signing in, it begins as the one before."""
        manager, is_signing_in = self.manager, self._flow is not None and self._demand.status != 0
        if not (manager.has_news if is_signing_in else manager.should_look(self.port.now)):
            return None
        stop = self._askers.add(then, self.name, self.supplies.clock(self.port.now))
        self.look()
        return stop

    def look(self) -> None:
        """Read the store, unless a flow is at work already."""
        if self._flow is None and not self.port.closing:
            self._askers.note_look()
            self._demand = Demand()
            self._retries.pause()
            self._flow = flow = Flow(self.port, self.http, self._settings, self.supplies, lambda: not self.port.closing)
            flow.start(self.manager.look(flow), self._finished)

    def look_before_telling(self, then: Callable[[], None]) -> bool:
        """False if an event may be told at once. A client that only listens must hear of a sign-out too."""
        is_busy = self._flow is not None and not self._after_look  # perhaps with a person, for minutes
        if is_busy or self.port.closing or not self.manager.should_look(self.port.now):
            return False
        self._after_look.append(then)
        self.look()
        return True

    def is_current(self, account: Account | None) -> bool:
        return account is None or (account.name == self.name and not account.has_ended)

    def note_released(self) -> None:
        self._released = True

    def note_nonce(self, nonce: str) -> None:
        self.nonce = nonce

    def route(self, request: AuthorizedExchange) -> None:
        port, manager, record = self.port, self.manager, self.store.current
        if request.exchange.url.origin != self.origin or port.closing or not self.is_current(request.account):
            request.send()
            return
        # A refusal of an older token needs no flow: the request can go again with the current one.
        refused = request.status and request.token == (record.tokens.access_token if record else "")
        failure = self._last_failure if request.failures_when_sent < self.failures else None
        if refused and failure and failure.status == request.status:
            request.fail(failure)  # its refusal was slow to arrive: do not ask the person again
        elif self._flow is not None and (
            refused or self._demand.status != 403 or account_name(record) != self.name
        ):  # after a 403 the token still works
            self._hold(request)
        elif refused:
            may_refresh = Remedy.REFRESH not in request.remedies
            self._begin(request, Demand(request.status, request.challenge, may_refresh=may_refresh), manager.recover)
        elif self._flow or request.has_waited or manager.is_ready(port.now, self.supplies.clock(port.now)):
            request.send()
        else:
            self._begin(request, Demand(), manager.prepare)

    def leave(self, request: AuthorizedExchange) -> None:
        if self._flow is not None and request in self._waiting:
            del self._waiting[request]
            self.port.soon(self._flow.stop_if_unwanted)  # by then another request may have taken its place

    def _begin(
        self, request: AuthorizedExchange, demand: Demand, procedure: Callable[[Flow, Demand], Steps[Remedy]]
    ) -> None:
        self._demand = demand
        self._hold(request)
        self._retries.pause()
        self._flow = flow = Flow(self.port, self.http, self._settings, self.supplies, self._is_wanted)
        flow.start(procedure(flow, demand), self._finished)

    def _start_in_background(self, procedure: Callable[[Flow], Steps[Any]], on_done: Callable[[Any], None]) -> None:
        flow = Flow(self.port, self.http, self._settings, self.supplies, lambda: True, background=True)
        flow.start(procedure(flow), on_done)

    def _hold(self, request: AuthorizedExchange) -> None:
        self._waiting[request] = has_caller = _has_caller(request.exchange)
        self._demand.join(request.status, request.challenge, has_caller)

    def _is_wanted(self) -> bool:
        """A flow that may open a browser needs a caller to the end. Any request will do for one that cannot."""
        waiting = self._waiting
        return not self.port.closing and (any(waiting.values()) if self._demand.has_caller else bool(waiting))

    def _finished(self, outcome: Remedy | AuthError | None) -> None:
        demand, waiting = self._demand, self._waiting
        self._flow, self._waiting = None, {}
        self._retries.resume()
        self._announce_account(demand, list(waiting))
        if isinstance(outcome, AuthError):
            outcome.status = demand.status or None
            if demand.has_caller:
                self.failures += 1
                self._last_failure = outcome
        for request in waiting:
            # A request that was refused for another reason than this flow's may need a flow of its own.
            request.resume(outcome if request.status in (0, demand.status) else None)
        is_unsure = self.manager.should_look(self.port.now)
        found = outcome if isinstance(outcome, AuthError) and not demand.status else self.name
        obtained_at = self.store.current.tokens.obtained_at if self.store.current else 0.0
        is_credible = obtained_at <= self.supplies.clock(self.port.now)  # or else another machine's clock is ahead
        self._askers.answer(found, is_unsure, obtained_at if is_credible else 0.0)
        after_look, self._after_look = self._after_look, []
        for then in after_look:
            then()
        if self._askers:
            self.look()
        if self._released:  # the flow has outlived its transport, to save a token
            self.http.release()

    def _announce_account(self, demand: Demand, waiting: list[AuthorizedExchange]) -> None:
        old, self.name = self.name, account_name(self.store.current)
        if self.name == old:
            return
        how = AccountChange.SIGNED_IN if demand.led_to_sign_in and self.name != NOBODY else AccountChange.SIGNED_OUT
        if how is AccountChange.SIGNED_OUT and old != NOBODY:
            for request in waiting:
                request.end_with_account(account_changed(to_nobody=self.name == NOBODY))
        self.port.account_changed(old, self.name, how)


def _has_caller(exchange: HttpExchange) -> bool:
    """A browser opens only for a call: not for a session's own stream or its end, nor for a notification."""
    if exchange.method != "POST":
        return not any(name == "mcp-protocol-version" for name, _ in exchange.headers)
    method = text(read_fields(exchange.body) or {}, "method")
    return not method.startswith("notifications/") or method == "notifications/initialized"
