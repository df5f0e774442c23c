"""The `Http` wrapper: it adds the token, and holds a refused request back while one flow finds a better one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from sansmcp_core.http.evidence import may_send_again
from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError, MCPError, excerpt
from sansmcp_core.protocol.redaction import Redactor
from sansmcp_core.protocol.urls import Url, parse_url

from .addresses import is_secure
from .challenge import Challenge, read_challenge
from .demand import Demand, Remedy
from .flow import Flow
from .manager import TokenManager
from .metadata import read_fields, text
from .settings import OAuthSettings, Supplies
from .store import SaveRetries, StoreView
from .tokens import dpop_proof

MAX_GRANTS = 3  # sign-ins for one request, including those for more scope
MAX_SENDS = 8  # for one request, whatever the reasons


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

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if self._gate is None:  # not sooner: a wrong URL is for the binding to report
            self._gate = _Gate(
                port, self._inner, parse_url(self._url), self._settings, self._supplies, self._store_changes
            )
        return self._gate.start(exchange, listener)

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
        port.credentials_in_doubt = self.manager.should_recheck
        self.nonce: str | None = None  # the server's latest, for DPoP proofs
        self.failures = 0  # how many flows have failed while a caller waited
        self._last_failure: AuthError | None = None
        self._settings = settings
        self._retries = SaveRetries(port, self.store, self._start_in_background)
        self._released = False
        self._flow: Flow | None = None
        self._demand = Demand()
        self._waiting: dict[_Request, bool] = {}  # with whether a caller is behind it

    def start(self, exchange: HttpExchange, listener: Listener) -> Running:
        self._released = False
        request = _Request(self, exchange, listener)
        self.route(request)
        return request

    def note_released(self) -> None:
        self._released = True

    def note_nonce(self, nonce: str) -> None:
        self.nonce = nonce

    def route(self, request: _Request) -> None:
        port, manager, record = self.port, self.manager, self.store.current
        if request.exchange.url.origin != self.origin or port.closing:
            request.send()
            return
        # A refusal of an older token needs no flow: the request can go again with the current one.
        refused = request.status and request.token == (record.tokens.access_token if record else "")
        failure = self._last_failure if request.failures_when_sent < self.failures else None
        if refused and failure and failure.status == request.status:
            request.fail(failure)  # its refusal was slow to arrive: do not ask the person again
        elif self._flow is not None and (refused or self._demand.status != 403):  # after a 403 the token still works
            self._hold(request)
        elif refused:
            may_refresh = Remedy.REFRESH not in request.remedies
            self._begin(request, Demand(request.status, request.challenge, may_refresh=may_refresh), manager.recover)
        elif self._flow or request.has_waited or manager.is_ready(port.now, self.supplies.clock(port.now)):
            request.send()
        else:
            self._begin(request, Demand(), manager.prepare)

    def leave(self, request: _Request) -> None:
        if self._flow is not None and request in self._waiting:
            del self._waiting[request]
            self.port.soon(self._flow.stop_if_unwanted)  # by then another request may have taken its place

    def _begin(self, request: _Request, demand: Demand, procedure: Callable[[Flow, Demand], Steps[Remedy]]) -> None:
        self._demand = demand
        self._hold(request)
        self._retries.pause()
        self._flow = flow = Flow(self.port, self.http, self._settings, self.supplies, self._is_wanted)
        flow.start(procedure(flow, demand), self._finished)

    def _start_in_background(self, procedure: Callable[[Flow], Steps[Any]], on_done: Callable[[Any], None]) -> None:
        flow = Flow(self.port, self.http, self._settings, self.supplies, lambda: True, background=True)
        flow.start(procedure(flow), on_done)

    def _hold(self, request: _Request) -> None:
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
        if isinstance(outcome, AuthError):
            outcome.status = demand.status or None
            if demand.has_caller:
                self.failures += 1
                self._last_failure = outcome
        for request in waiting:
            # A request that was refused for another reason than this flow's may need a flow of its own.
            request.resume(outcome if request.status in (0, demand.status) else None)
        if self._released:  # the flow has outlived its transport, to save a token
            self.http.release()


def _has_caller(exchange: HttpExchange) -> bool:
    """A browser opens only for a call: not for a session's own stream or its end, nor for a notification."""
    if exchange.method != "POST":
        return not any(name == "mcp-protocol-version" for name, _ in exchange.headers)
    method = text(read_fields(exchange.body) or {}, "method")
    return not method.startswith("notifications/") or method == "notifications/initialized"


class _Request:
    """One exchange, through as many refusals as it takes. Its listener hears only of the last response."""

    __slots__ = (
        "_gate", "_listener", "_may_have_run", "_running", "_sends", "_sent", "challenge", "exchange",
        "failures_when_sent", "has_waited", "remedies", "status", "token",
    )  # fmt: skip

    def __init__(self, gate: _Gate, exchange: HttpExchange, listener: Listener) -> None:
        self._gate = gate
        self._listener: Listener | None = listener
        self._running: Running | None = None
        self._sends = 0
        self._sent = False  # the latest try may have left
        self._may_have_run = False  # then a refusal gets a better token for later calls only
        self.exchange = exchange
        self.token = ""
        self.status = 0  # of its latest refusal
        self.challenge = Challenge()
        self.remedies: list[Remedy] = []
        self.has_waited = False  # for a flow, so it does not start another merely to renew the token early
        self.failures_when_sent = gate.failures

    def resume(self, outcome: Remedy | AuthError | None) -> None:
        """The flow that it waited for has ended."""
        self.has_waited = True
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
        self._sends += 1
        self._sent, self.failures_when_sent, self.token = False, gate.failures, ""
        if record is not None and exchange.url.origin == gate.origin:
            self.token, kind = record.tokens.access_token, record.tokens.token_type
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

    def _give_up(self) -> None:
        said = ": ".join(filter(None, (self.challenge.error, self.challenge.description)))
        words = excerpt(Redactor([self.token]).hide(said))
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
        self._listener.on_body(data)

    def on_end(self, error: MCPError | None) -> None:
        if error is not None and not self._sent:  # any earlier try was refused
            error.may_have_run = False
        self._end(error)

    def _end(self, error: MCPError | None) -> None:
        listener, self._listener, self._running = self._listener, None, None
        if listener is not None:
            listener.on_end(error)
