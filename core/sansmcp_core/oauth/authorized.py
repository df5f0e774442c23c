"""The `Http` wrapper: it adds the token, and holds a refused request back while one flow finds a better one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from sansmcp_core.http.evidence import may_send_again
from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.machine.account import NOBODY, Account, AccountChange, account_changed
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call, Steps
from sansmcp_core.protocol.errors import AuthError, ConnectError, MCPError, excerpt
from sansmcp_core.protocol.urls import Url, server_url

from .addresses import is_secure
from .challenge import Challenge, Demand, Remedy, read_challenge
from .flow import Flow
from .identifying import Askers, account_name
from .manager import TokenManager
from .metadata import read_fields, text
from .settings import OAuthSettings, Supplies
from .store import SaveRetries, StoreView
from .tokens import dpop_proof

MAX_GRANTS = 3  # sign-ins for one request, including those for more scope
MAX_SENDS = 8  # for one request, whatever the reasons
MAX_HELD = 1024 * 1024  # bytes of one stream that wait for a slow store


class Authorized:
    """An `Http` that signs in to `url`. Give it to `Streamable` or `Sse`; docs/auth.md lists the questions it asks.

    `random(n)` gives n secret bytes, and `clock(now)` Unix time. The two signers each return a JWT.
    `store_changes()` counts this process's sign-ins and sign-outs, which then need not wait for `recheck_after`.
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
        self._gate: _Gate | None = None

    def _gate_on(self, port: FullPort) -> _Gate:
        if self._gate is None:  # not sooner: a wrong URL is for the binding to report
            self._gate = _Gate(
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

    def release(self) -> None:
        if self._gate is not None:
            self._gate.note_released()
        self._inner.release()


class _Gate:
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
        self._waiting: dict[_AuthorizedExchange, bool] = {}  # with whether a caller is behind it

    def start(self, exchange: HttpExchange, listener: Listener) -> Running:
        self._released = False
        request = _AuthorizedExchange(self, exchange, listener)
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

    def route(self, request: _AuthorizedExchange) -> None:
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

    def leave(self, request: _AuthorizedExchange) -> None:
        if self._flow is not None and request in self._waiting:
            del self._waiting[request]
            self.port.soon(self._flow.stop_if_unwanted)  # by then another request may have taken its place

    def _begin(
        self, request: _AuthorizedExchange, demand: Demand, procedure: Callable[[Flow, Demand], Steps[Remedy]]
    ) -> None:
        self._demand = demand
        self._hold(request)
        self._retries.pause()
        self._flow = flow = Flow(self.port, self.http, self._settings, self.supplies, self._is_wanted)
        flow.start(procedure(flow, demand), self._finished)

    def _start_in_background(self, procedure: Callable[[Flow], Steps[Any]], on_done: Callable[[Any], None]) -> None:
        flow = Flow(self.port, self.http, self._settings, self.supplies, lambda: True, background=True)
        flow.start(procedure(flow), on_done)

    def _hold(self, request: _AuthorizedExchange) -> None:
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

    def _announce_account(self, demand: Demand, waiting: list[_AuthorizedExchange]) -> None:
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


class _AuthorizedExchange:
    """One exchange, through as many refusals as it takes. Its listener hears only of the last response."""

    __slots__ = (
        "_gate", "_held", "_listener", "_may_have_run", "_running", "_sends", "_sent", "account", "challenge",
        "exchange", "failures_when_sent", "has_waited", "remedies", "status", "token",
    )  # fmt: skip

    def __init__(self, gate: _Gate, exchange: HttpExchange, listener: Listener) -> None:
        self._gate = gate
        self._listener: Listener | None = listener
        self._running: Running | None = None
        self._sends = 0
        self._held: bytearray | None = None  # events that wait for a look at the store
        self._sent = False  # the latest try may have left
        self._may_have_run = False  # then a refusal gets a better token for later calls only
        self.exchange = exchange
        self.account: Account | None = exchange._account
        self.token = ""
        self.status = 0  # of its latest refusal
        self.challenge = Challenge()
        call = self.account and self.account.call_behind(exchange.call)
        self.remedies: list[Remedy] = [Remedy.GRANT] * (getattr(call, "_restarts", 0) or 0)  # a sign-in for each
        self.has_waited = False  # for a flow, so it does not start another merely to renew the token early
        self.failures_when_sent = gate.failures

    def resume(self, outcome: Remedy | AuthError | None) -> None:
        """The flow that it waited for has ended."""
        self.has_waited = True
        if self._listener is None:  # it has ended with its account
            return
        if isinstance(outcome, AuthError):
            self.fail(outcome)
        elif outcome is None or outcome is Remedy.NONE:
            self._gate.route(self)
        else:
            self.remedies.append(outcome)
            self.send()  # even with the same token as before, which some providers hand out again

    def send(self) -> None:
        gate, exchange, record = self._gate, self.exchange, self._gate.store.current
        if self._may_have_run:
            refusal = AuthError(
                f"{exchange.url} answered HTTP 401 with no WWW-Authenticate header, as a tool that has run might; "
                "later calls have a new token, but this one is not sent again"
            )
            refusal.status = self.status
            self.fail(refusal)
            return
        if (account := self.account) is not None:
            if gate.is_current(account):
                account.token = record if account_name(record) == account.name else account.token
            elif account.has_ended or self.status or self.has_waited:
                self.fail(account_changed())
                return
            record = account.token
        self._sends += 1
        self._sent, self.failures_when_sent, self.token = False, gate.failures, ""
        if record is not None and exchange.url.origin == gate.origin:
            self.token, kind = record.tokens.access_token, record.tokens.token_type
            gate.port.secrets.note_credentials(self.token, record.tokens.refresh_token)
            headers = [header for header in exchange.headers if header[0] not in ("authorization", "dpop")]
            headers.append(("authorization", f"{kind} {self.token}"))
            if kind == "DPoP":
                key, method, url = record.dpop_key, exchange.method, exchange.url
                try:
                    proof = dpop_proof(gate.supplies, gate.port.now, key, method, url, gate.nonce, self.token)
                except AuthError as error:
                    self.fail(error)
                    return
                headers.append(("dpop", proof))
            exchange = evolve(exchange, headers=headers)
        self._running = gate.http.start(gate.port, exchange, self)

    def fail(self, error: AuthError) -> None:
        error = error.copy()
        error.may_have_run = self._may_have_run
        self._gate.port.soon(lambda: self._end(error))

    def end_with_account(self, error: AuthError) -> None:
        """Before the machine ends its call, since only this knows that a request which was refused has not run."""
        call = self.exchange.call
        if self.account is not None and call is not None and call.request.method:
            self.account.end()
            error.may_have_run = self._may_have_run
            self._end(error)

    def _give_up(self) -> None:
        said = ": ".join(filter(None, (self.challenge.error, self.challenge.description)))
        words = excerpt(self._gate.port.secrets.hide(said))
        error = AuthError(
            f"{self.exchange.url} still answers HTTP {self.status} after signing in" + (f" ({words})" if words else "")
        )
        error.status, error.needs = self.status, "sign-in"
        self.fail(error)

    def stop(self, drain: bool = False) -> None:
        self._listener = None
        self._gate.leave(self)
        if self._running is not None:
            self._running.stop(drain)

    def on_sent(self) -> None:
        assert self._listener is not None
        self._sent = True
        self._listener.on_sent()

    def on_head(self, head: HttpHead) -> None:
        assert self._listener is not None
        gate = self._gate
        if nonce := head.get("dpop-nonce"):
            gate.note_nonce(nonce)
        if head.status in (401, 403) and not gate.port.closing:
            challenge = read_challenge(head.headers)
            if head.status == 401 or challenge.error == "insufficient_scope":
                self._may_have_run = not may_send_again(self.exchange, head)
                self._refused(head.status, challenge, bool(nonce))
                return
        if head.status < 300 and not self.token:
            gate.manager.note_served_without_token()
        self._listener.on_head(head)

    def _refused(self, status: int, challenge: Challenge, has_nonce: bool) -> None:
        assert self._running is not None
        self._running.stop(drain=True)
        self._running = None
        gate, grants = self._gate, self.remedies.count(Remedy.GRANT)
        self.status, self.challenge = status, challenge
        record = gate.store.current
        if self.exchange.url.origin != gate.origin:
            error = AuthError(f"{gate.server} asks for a token, which is never sent over plain http: use https://")
            error.status = status
            self.fail(error)
        elif self._sends >= MAX_SENDS:
            self._give_up()
        elif (challenge.error == "use_dpop_nonce" and has_nonce and self.token) and record and record.dpop_key:
            self.send()
        elif grants >= MAX_GRANTS or (status == 401 and grants and record and record.tokens.access_token == self.token):
            self._give_up()
        else:
            gate.route(self)

    def on_body(self, data: bytes) -> None:
        assert self._listener is not None
        if self._held is not None:
            self._held += data
            if len(self._held) > MAX_HELD:
                self._pass_on_held()
        elif self.exchange.patient and self._gate.look_before_telling(self._pass_on_held):
            self._held = bytearray(data)
        else:
            self._listener.on_body(data)

    def _pass_on_held(self) -> None:
        held, self._held = self._held, None
        if held and self._listener is not None:  # which has gone if the account has
            self._listener.on_body(bytes(held))

    def on_end(self, error: MCPError | None) -> None:
        if error is not None and not self._sent:  # any earlier try was refused
            error.may_have_run = False
        self._pass_on_held()
        self._end(error)

    def _end(self, error: MCPError | None) -> None:
        listener, self._listener, self._running = self._listener, None, None
        if listener is not None:
            listener.on_end(error)
