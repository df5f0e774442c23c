"""One HTTP exchange under `Authorized`: it gets the token, and is sent again after a refusal if that is safe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import evolve

from sansmcp_core.http.evidence import may_send_again
from sansmcp_core.http.exchanges import Listener, Running
from sansmcp_core.machine.account import Account, account_changed
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.protocol.errors import AuthError, MCPError, excerpt

from .challenge import Challenge, Remedy, read_challenge
from .identifying import account_name
from .tokens import dpop_proof

if TYPE_CHECKING:
    from .authorized import Gate

MAX_GRANTS = 3  # sign-ins for one request, including those for more scope
MAX_SENDS = 8  # for one request, whatever the reasons
MAX_HELD = 1024 * 1024  # bytes of one stream that wait for a slow store


class AuthorizedExchange:
    """One exchange, through as many refusals as it takes. Its listener hears only of the last response."""

    def __init__(self, gate: Gate, exchange: HttpExchange, listener: Listener) -> None:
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
