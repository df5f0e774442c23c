"""A bearer token that the application supplies, and may change at any time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from sansmcp_core.machine.account import Account, AccountChange, account_changed
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.events import Question
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import BuiltIn, Call
from sansmcp_core.protocol.errors import AuthError, MCPError, excerpt

from .evidence import may_send_again
from .exchanges import Http, Listener, Running


def _ask_for_token(port: FullPort, call: Call[Any] | None, then: Callable[[str | AuthError], None]) -> Question:
    """Timeouts keep running meanwhile, since a function is asked and not a person."""

    def on_reply(reply: object) -> None:
        if isinstance(token := _read_token(reply), str):
            port.secrets.note_credentials(token)
        then(token)

    return port.ask(Question("token", None, call), on_reply, pauses_calls=False)


def _read_token(reply: object) -> str | AuthError:
    if isinstance(reply, str) and (token := reply.strip()) and token.isascii() and token.isprintable():
        return token.removeprefix("Bearer ")
    if isinstance(reply, BaseException):
        error = AuthError(f"The token function raised {type(reply).__name__}: {excerpt(str(reply))}")
    else:
        error = AuthError("The token function must return the token as a string: one line of ASCII text")
    error.may_have_run = False
    return error


class Bearer:
    """Wraps an `Http`, and sends the token that answers a `Question` of the kind "token".

    Nothing shows whether two tokens are one person's, so each is an account. A session asks as each call begins, and
    every request of that account then carries its token. It is asked for once more after a 401.
    """

    def __init__(self, inner: Http) -> None:
        self._inner = inner
        self._unnamed = Account()  # for exchanges that no binding of ours has made
        self._is_asked_by_calls = False  # each call gets its token first; if not, as in a `Relay`, each request does
        self.one_user = has_one_user(inner)

    def identify(self, port: FullPort, call: Call[Any], then: Callable[[str | AuthError], None]) -> Callable[[], None]:
        self._is_asked_by_calls = True
        if hasattr(call, "_bearer"):
            token = call._bearer
            del call._bearer
            return port.after(0, lambda: then(token)).cancel
        if isinstance(procedure := call.request.procedure, BuiltIn) and (first := procedure.token):
            return port.after(0, lambda: then(first)).cancel
        question = _ask_for_token(port, call, then)
        return lambda: port.withdraw(question)

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        account = exchange._account or self._unnamed
        if account.has_own_token:
            return self._inner.start(port, exchange, listener)
        return _BearerExchange(self, port, account, exchange, listener)

    def release(self) -> None:
        self._inner.release()


class _BearerExchange:
    """One exchange, through at most one refusal. Its listener hears only of the last response."""

    def __init__(
        self, bearer: Bearer, port: FullPort, account: Account, exchange: HttpExchange, listener: Listener
    ) -> None:
        self._bearer, self._port, self._exchange, self._listener = bearer, port, exchange, listener
        self._account = account
        self._call = account.call_behind(exchange.call)  # in whose context a token is asked for
        self._running: Running | None = None
        self._question: Question | None = None
        self._was_refused = bool(getattr(self._call, "_restarts", 0))
        self._sent = self._is_stopped = False
        if bearer._is_asked_by_calls or port.closing:  # when closing nothing may be asked, and a session has yet to end
            self._send(account.name)
        else:
            self._question = _ask_for_token(port, self._call, self._take)

    def _take(self, token: str | AuthError) -> None:
        account, self._question = self._account, None
        if isinstance(token, AuthError):
            self._listener.on_end(token)
            return
        if account is self._bearer._unnamed:
            account.name = token
        elif token != account.name:
            self._port.account_changed(account.name, token, AccountChange.NEW_TOKEN)
        if self._is_stopped:  # the change of account has ended this exchange
            return
        if token == account.name:
            self._send(token)
            return
        if self._call is not None:
            self._call._bearer = token
        self._listener.on_end(account_changed())

    def _send(self, token: str) -> None:
        exchange, self._sent = self._exchange, False
        headers = [header for header in exchange.headers if header[0] != "authorization"]
        headers.append(("authorization", f"Bearer {token}"))
        self._running = self._bearer._inner.start(self._port, evolve(exchange, headers=headers), self)

    def stop(self, drain: bool = False) -> None:
        self._is_stopped = True
        if self._question is not None:
            self._port.withdraw(self._question)
        if self._running is not None:
            self._running.stop(drain)

    def on_sent(self) -> None:
        self._sent = True
        self._listener.on_sent()

    def on_head(self, head: HttpHead) -> None:
        if head.status != 401 or self._was_refused or self._port.closing or not may_send_again(self._exchange, head):
            self._listener.on_head(head)
            return
        assert self._running is not None
        self._running.stop(drain=True)
        self._was_refused, self._running = True, None
        self._question = _ask_for_token(self._port, self._call, self._take)

    def on_body(self, data: bytes) -> None:
        self._listener.on_body(data)

    def on_end(self, error: MCPError | None) -> None:
        if error is not None and not self._sent:  # any earlier try was refused
            error.may_have_run = False
        self._listener.on_end(error)
