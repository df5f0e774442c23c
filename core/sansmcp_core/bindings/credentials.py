"""Tokens for a transport that is not HTTP, and that shows its credentials once, as it connects.

`Bearer` and `Authorized` already decide when to ask for a token, to refresh it or to sign in, and whose account it is.
They work on HTTP exchanges, so each connection is put to them as one long exchange:

| The exchange                          | The connection                                                  |
|---------------------------------------|-----------------------------------------------------------------|
| is started, with the headers they add | The transport is made with those credentials, and opened        |
| is answered with 401, or 403          | The transport says that it was refused. They may start it again |
| is answered with 200                  | A message has come, or one has left that may not be sent twice  |
| has more of a body                    | Another message has come                                        |

A call may wait for a person or a task long after it began. Over HTTP its next request would show up a sign-out. Here a
message waits for the same look at the store, whenever one is due.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from typing import Any, cast

from attrs import define, field, frozen

from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Binding, Envelope, FullBinding, FullOwner, has_one_user
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import AuthError, ConnectError, ConnectionClosedError, HttpError, MCPError
from sansmcp_core.protocol.redaction import Redactor
from sansmcp_core.protocol.secrets import find_secrets
from sansmcp_core.protocol.urls import server_url

from .guard import guarded
from .outbox import describe_failure

NEGOTIATION = ("server/discover", "initialize")  # they reach no tool, so they may be sent again after a refusal


@frozen
class TransportCredentials:
    """What one connection is to be made with. `headers` have names in lower case, and include any token's.

    The headers are those of `HttpOptions`, of a server file's entry or of `--header`. The token comes from a header, a
    token function or `OAuth`. The client cannot tell whether your transport encrypts, so send a token only where it
    does. With no metadata to say where to sign in, `OAuth` needs `issuer`, and `sansmcp login` needs `--issuer`. The
    token is asked for with your URL as its resource.

    To say that the server refused them, raise `AuthError` from a framing's `decode`, or on entering or reading two
    streams. A binding gives it to `Owner.lost`. If your handshake is HTTP, an `HttpError` with its `status` and
    `challenge` will do.

    - If that happens before a message has come or a call has left, the client asks the token function once more, or
      refreshes, or signs in, and then calls your scheme's function again. If that is refused too, the calls get an
      `AuthError`.
    - If it happens later, the client takes the connection for lost, and finds a better token for the next.
    - When the account changes, the client calls your function again, for a connection that shares nothing with the
      last.
    """

    headers: Mapping[str, str] = field(factory=dict, hash=False, repr=lambda given: str([*given]))

    @property
    def token(self) -> str | None:
        """The bearer token alone, if there is one."""
        kind, _, token = self.headers.get("authorization", "").strip().partition(" ")
        return token.strip() if kind.lower() == "bearer" else None


@define
class _Opening(HttpExchange):
    """The exchange that stands for a connection."""

    connect: Callable[[HttpExchange, Listener], Running] = field(kw_only=True, repr=False)


class Openings:
    """The innermost `Http` of a `WithCredentials`. The requests of a sign-in are real ones, and go to `http`."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if isinstance(exchange, _Opening):
            return exchange.connect(exchange, listener)
        return self._http.start(port, exchange, listener)

    def release(self) -> None:
        self._http.release()


class WithCredentials(FullBinding):
    """Has `make` give a new binding for each connection. `http` is a `Bearer` or an `Authorized` around `Openings`.

    With `is_exposed`, the connection is known to be neither encrypted nor local, so it is given no token.
    """

    reopens = True

    def __init__(
        self,
        url: str,
        make: Callable[[TransportCredentials], Binding],
        http: Http,
        *,
        headers: Mapping[str, str] | None = None,
        is_exposed: bool = False,
    ) -> None:
        self.url, self.make, self.http, self.is_exposed = server_url(url), make, http, is_exposed
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        self.secrets = find_secrets(url=url, headers=self.headers.items())
        self.identify = getattr(http, "identify", None)
        self.look_first: Callable[[Callable[[], None]], bool] = getattr(http, "_look_first", lambda then: False)
        self.account: Account | None = None
        self.latest: list[FullBinding] = []  # the transport made last, by this binding or by a twin
        self.late_refusal: tuple[TransportCredentials, MCPError] | None = None  # of a connection that had been accepted
        self._connection: _CredentialedConnection | None = None

    def one_user(self) -> bool:
        """Only a transport can say whether it adds credentials of its own. Before the first, nothing has been kept."""
        return all(vouches() if callable(vouches) else vouches for vouches in map(has_one_user, self.latest))

    def speak_as(self, account: Account) -> None:
        self.account = account

    def unopened_twin(self) -> WithCredentials:
        twin = copy(self)
        twin._connection = twin.late_refusal = None
        return twin

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        port.secrets.add(list(self.secrets))
        self._connection = _CredentialedConnection(self, port, owner)

    def send(self, envelope: Envelope) -> None:
        assert self._connection is not None
        self._connection.send(envelope)

    def abandon(self, envelope: Envelope) -> bool:
        assert self._connection is not None
        return self._connection.abandon(envelope)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self.http.release()


class _CredentialedConnection:
    """One connection as its owner sees it, through as many refused attempts as it takes. The exchange's `Listener`."""

    def __init__(self, binding: WithCredentials, port: FullPort, owner: FullOwner) -> None:
        self.binding, self.port, self.owner = binding, port, owner
        self._attempt: _TransportAttempt | None = None
        self._kept: list[Envelope] = []  # for the next attempt, until one is accepted
        self._held: list[Envelope] = []  # until the store has been read
        self._is_connected = self._is_closed = False
        headers = list(binding.headers.items())
        opening = _Opening("GET", binding.url, headers, patient=True, account=binding.account, connect=self._connect)
        self._running = binding.http.start(port, opening, self)

    def send(self, envelope: Envelope) -> None:
        attempt = self._attempt
        if attempt is None or attempt.transport is None:
            self._kept.append(_put_off(envelope))
        elif attempt.is_accepted and (self._held or self.binding.look_first(self._send_held)):
            self._held.append(_put_off(envelope))
        else:
            attempt.transport.send(envelope)
            if not attempt.is_accepted:
                if envelope.method in NEGOTIATION:
                    self._kept.append(envelope)
                else:
                    attempt.accept()

    def _send_held(self) -> None:
        held, self._held = self._held, []
        for envelope in held:
            if self._attempt is not None and self._attempt.transport is not None:  # or it has ended with its account
                self._attempt.transport.send(_taken_up(envelope))

    def abandon(self, envelope: Envelope) -> bool:
        if envelope in self._held:
            self._held.remove(envelope)
            return False
        if envelope in self._kept:
            self._kept.remove(envelope)
        transport = None if self._attempt is None else self._attempt.transport
        return envelope.written if transport is None else transport.abandon(envelope)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._running.stop()
            if self._attempt is not None:
                self._attempt.stop()

    def lose(self, error: MCPError) -> None:
        if not self._is_closed:
            self.close()
            self.owner.lost(error)

    def connected(self) -> None:
        """An attempt can carry messages."""
        if not self._is_connected:
            self._is_connected = True
            self.owner.connected()

    def send_kept(self) -> None:
        kept, self._kept = self._kept, []
        for envelope in kept:
            self.send(_taken_up(envelope))

    def _connect(self, exchange: HttpExchange, listener: Listener) -> Running:
        self._attempt = _TransportAttempt(self, TransportCredentials(dict(exchange.headers)), listener)
        return self._attempt

    def on_sent(self) -> None:
        pass

    def on_head(self, head: HttpHead) -> None:
        if head.status < 300:
            self._kept.clear()
            return
        assert self._attempt is not None and self._attempt.refusal is not None
        refusal = self._attempt.refusal
        error = AuthError(f"The server refuses the token: {refusal.message}")
        error.status = refusal.status
        self.lose(error)

    def on_body(self, data: bytes) -> None:
        pass

    def on_end(self, error: MCPError | None) -> None:
        assert error is not None
        self.lose(error)


class _TransportAttempt:
    """One transport, made with one set of credentials. It is that transport's owner, and the exchange's `Running`."""

    def __init__(
        self, connection: _CredentialedConnection, credentials: TransportCredentials, listener: Listener
    ) -> None:
        self._connection, self._credentials, self._listener = connection, credentials, listener
        self._binding, self._owner = connection.binding, connection.owner
        self._starting = connection.port.after(0, self._start)
        self._port = _AttemptsPort(connection.port)
        self._is_stopped = False
        self.transport: FullBinding | None = None
        self.is_accepted = False
        self.refusal: MCPError | None = None

    def _start(self) -> None:
        binding, credentials = self._binding, self._credentials
        self._note_secrets()
        late, binding.late_refusal = binding.late_refusal, None
        if binding.is_exposed and credentials.headers != binding.headers:
            self._connection.lose(self._exposed())
        elif late is not None and late[0].headers.get("authorization") == credentials.headers.get("authorization"):
            self.lost(late[1])
        else:
            try:
                transport = guarded(binding.make(credentials))
            except Exception as error:
                failure = ConnectError(f"The transport could not be made: {describe_failure(error)}")
                self.lost(error if isinstance(error, MCPError) else failure)
                return
            self.transport, binding.latest[:] = transport, [transport]
            transport.open(cast(FullPort, self._port), self)
            self._connection.send_kept()

    def stop(self, drain: bool = False) -> None:
        self._starting.cancel()
        self._is_stopped = True
        transport, self.transport = self.transport, None
        if transport is not None:
            transport.close()

    def accept(self) -> None:
        self.is_accepted = True
        self._listener.on_head(HttpHead(200, []))

    def _note_secrets(self) -> None:
        """Before each thing that is heard too, since only the latest tokens are remembered."""
        self._connection.port.secrets.note_request("", self._credentials.headers.items())
        self._port.secrets.renew()

    def _exposed(self) -> AuthError:
        return AuthError(f"A token is never sent to {self._binding.url.authority} unencrypted: use wss://")

    # What the transport says

    def connected(self) -> None:
        self._connection.connected()

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        self._note_secrets()
        if not self.is_accepted:
            self.accept()
        self._listener.on_body(b"")  # lets the token's source check for a sign-out, even if no call is made
        self._owner.deliver(message, via)

    def lost(self, error: MCPError) -> None:
        if self._is_stopped:
            return
        self._note_secrets()
        self.stop()
        if (head := _as_refusal(error)) is None:
            self._connection.lose(error)
        elif self.is_accepted:  # calls may have run, so only the next connection can have a better token
            self._binding.late_refusal = self._credentials, error
            self._connection.lose(ConnectionClosedError(f"The server no longer takes the credentials: {error.message}"))
        elif self._binding.is_exposed:
            self._connection.lose(self._exposed())
        else:
            self.refusal = error
            self._listener.on_head(head)

    def failed(self, id: Any, error: MCPError) -> None:
        self._owner.failed(id, error)

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        self._owner.broke_rule(kind, text, id)

    def expired(self, error: MCPError) -> None:
        self._owner.expired(error)

    def missed(self, reason: str) -> None:
        self._owner.missed(reason)

    def awaited(self) -> Collection[Envelope]:
        return self._owner.awaited()


class _AttemptsPort:
    """The machine's port as one attempt's transport sees it. Only `secrets` is different."""

    _port: FullPort
    secrets: _AttemptsSecrets

    def __init__(self, port: FullPort) -> None:
        vars(self).update(_port=port, secrets=_AttemptsSecrets(port.secrets))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._port, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._port, name, value)


class _AttemptsSecrets:
    """The machine's `Redactor`, except that every secret is added as `passing`.

    A transport takes its token for a fixed setting, and asks to have it hidden for good. But each new token has a new
    transport, so the redactor would grow for as long as the client runs.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._own: dict[str, str] = {}  # what the transport wants hidden for good, each with its label or ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._redactor, name)

    def add(self, secrets: Iterable[str], *, passing: bool = False) -> None:
        if not isinstance(secrets, Mapping):
            secrets = dict.fromkeys([secrets] if isinstance(secrets, str) else secrets, "")
        self._redactor.add(secrets, passing=True)
        if not passing:
            self._own.update(secrets)

    def renew(self) -> None:
        """Keep the transport's secrets among the latest while it is in use."""
        self._redactor.add(self._own, passing=True)


def _put_off(envelope: Envelope) -> Envelope:
    dump(envelope.message)  # only to raise now if JSON cannot carry it
    envelope.written = envelope.settled = False
    return envelope


def _taken_up(envelope: Envelope) -> Envelope:
    envelope.written = envelope.settled = True  # their values in a new `Envelope`
    return envelope


def _as_refusal(error: MCPError) -> HttpHead | None:
    """The response that says what `error` does, if that is a refusal of the credentials."""
    if isinstance(error, AuthError):
        return HttpHead(401, [("www-authenticate", "Bearer")])
    if isinstance(error, HttpError):
        if error.status == 401 or (error.status == 403 and "insufficient_scope" in error.challenge):
            return HttpHead(error.status, [("www-authenticate", error.challenge)])
    return None
