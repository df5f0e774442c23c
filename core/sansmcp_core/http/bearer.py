"""A bearer token that the application supplies, and may change at any time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.events import Question
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.errors import AuthError, MCPError, excerpt

from .evidence import may_send_again
from .exchanges import Http, Listener, Running


def ask_for_token(port: FullPort, call: Call[Any] | None, then: Callable[[str | AuthError], None]) -> Question:
    """No clock stands still meanwhile, since no person is asked."""
    return port.ask(Question("token", None, call), lambda reply: then(_read_token(reply)), pauses_calls=False)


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

    A session asks as each call begins, so that nothing private outlasts a change. This asks for the requests of no
    call, and once more after a 401.
    """

    asks_token = True

    def __init__(self, inner: Http) -> None:
        self._inner = inner
        self._latest = ""
        self.one_user = has_one_user(inner)

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        return _BearerExchange(self, port, exchange, listener)

    def release(self) -> None:
        self._inner.release()


class _BearerExchange:
    """One exchange, through at most one refusal. Its listener hears only of the last response."""

    def __init__(self, bearer: Bearer, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._bearer, self._port, self._exchange, self._listener = bearer, port, exchange, listener
        self._running: Running | None = None
        self._question: Question | None = None
        self._was_refused = self._sent = False
        if port.closing:  # nothing may be asked any more, and the session has yet to be ended
            self._send(bearer._latest)
        elif (token := getattr(exchange.call, "_bearer", None)) is not None:
            self._send(token)
        else:
            self._question = ask_for_token(port, exchange.call, self._send)

    def _send(self, token: str | AuthError) -> None:
        if isinstance(token, AuthError):
            self._listener.on_end(token)
            return
        exchange, self._bearer._latest, self._sent = self._exchange, token, False
        if self._was_refused and hasattr(exchange.call, "_bearer"):
            exchange.call._bearer = token  # for the rest of its requests
        headers = [header for header in exchange.headers if header[0] != "authorization"]
        headers.append(("authorization", f"Bearer {token}"))
        self._running = self._bearer._inner.start(self._port, evolve(exchange, headers=headers), self)

    def stop(self, drain: bool = False) -> None:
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
        self.stop(drain=True)
        self._was_refused, self._running = True, None
        self._question = ask_for_token(self._port, self._exchange.call, self._send)

    def on_body(self, data: bytes) -> None:
        self._listener.on_body(data)

    def on_end(self, error: MCPError | None) -> None:
        if error is not None and not self._sent:  # any earlier try was refused
            error.may_have_run = False
        self._listener.on_end(error)
