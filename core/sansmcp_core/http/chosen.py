"""Credentials that the driver's own HTTP client chooses, by its headers, an auth flow or hooks.

They are known only when a request is about to leave, so the driver then shows it to its `CredentialCheck`. As with a
token function, each set of credentials is an account. A request that has others than its account's is withheld:

    It is a call's first                    The call begins again as the account of those credentials.
    The client is answering a refusal       The account has a new token, and a call begins again if it still may.
    Any other, such as a session's end      It goes with its account's credentials, and without the client's auth flow.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from attrs import evolve

from sansmcp_core.machine.account import NOBODY, Account, AccountChange, account_changed, credentials_among
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.io import Headers, HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.errors import AuthError, MCPError

from .evidence import may_send_again
from .exchanges import Http, Listener, Running

# What is made for one request or one connection can neither be compared with the last nor be sent again.
_SIGNING_HEADER = re.compile(r"signature|hmac|nonce|^dpop$")
_SIGNING_SCHEME = re.compile(r"(?i)(negotiate|ntlm) |\S+ +[\w-]+=[^=]")  # or any with parameters, such as Digest


class ChosenCredentials:
    """Wraps `Exchanges`, for a driver that calls `HttpExchange._check`."""

    def __init__(self, inner: Http) -> None:
        self.inner = inner
        self.one_user = has_one_user(inner)
        self.first_names: dict[str, str] = {}  # under NOBODY, that of the first request: threads can agree on it here
        # Where a new call begins, once there is a choice: not with the latest caller, whom the server may turn away.
        self.last_served: str | None = None
        self.has_several = False
        self._has_accounts = False  # a `Relay` has none, since its session is its sender's

    def identify(
        self, port: FullPort, call: Call[Any], then: Callable[[str | AuthError], None]
    ) -> Callable[[], None] | None:
        """Only a guess, unless the call is beginning again."""
        self._has_accounts = not port.config.one_user
        if not self.has_several:
            return None
        name = getattr(call, "_seen_as", None) or self.last_served or self.first_names[NOBODY]
        if hasattr(call, "_seen_as") and not call._restarts:  # a supervision, whose next attempt may be someone else's
            del call._seen_as
        return port.after(0, lambda: then(name)).cancel

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if not self._has_accounts or exchange._account is None or exchange._account.has_own_token:
            return self.inner.start(port, exchange, listener)
        return CredentialCheck(self, port, exchange, listener)

    def release(self) -> None:
        self.inner.release()


class CredentialCheck:
    """One exchange, through at most one withholding."""

    def __init__(self, chosen: ChosenCredentials, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._chosen, self._port, self._listener = chosen, port, listener
        self.on_sent, self.on_body = listener.on_sent, listener.on_body
        self._account: Account = exchange._account
        self._is_a_calls_own = exchange.call is not None
        behind = self._account.call_behind(exchange.call)
        self._has_begun_again = bool(getattr(behind, "_restarts", 0))
        if self._has_begun_again and getattr(behind, "_seen_as", None) == self._account.name:
            exchange = evolve(exchange, call=behind)  # so that its handshake is made in that caller's context
        self._exchange = evolve(exchange, check=self)
        self._other: str | None = None  # the name of the credentials for which it was withheld
        self._has_left = self._is_stopped = False
        self.skips_auth = False  # for the driver: the client's auth flow must not see this request
        self._running = chosen.inner.start(port, self._exchange, self)

    def headers_to_send(self, headers: Headers, jars_cookie: str | None) -> Headers | None:
        """None if the request must not leave. For any thread. `jars_cookie` is what the client's cookie jar gave it."""
        found = self._credentials_in(headers, jars_cookie)
        if self.skips_auth:
            own: dict[str, str] = json.loads(self._account.name)
            return [*(each for each in headers if each[0] not in found and each[0] not in own), *own.items()]
        name = json.dumps(found)
        if name != (self._account.name or self._chosen.first_names.setdefault(NOBODY, name)):
            self._other = name
            return None
        self._has_left = True
        return headers

    def _credentials_in(self, headers: Headers, jars_cookie: str | None) -> dict[str, str]:
        fields = {name: value for name, value in headers if not name.startswith(("mcp-", "proxy-"))}
        if any(map(_SIGNING_HEADER.search, fields)) or _SIGNING_SCHEME.match(fields.get("authorization", "")):
            return {}
        if fields.get("cookie") == jars_cookie and "cookie" not in json.loads(self._account.name or "{}"):
            fields.pop("cookie", None)  # the server's own doing, and no choice of the client's
        return {name: value for name, value in credentials_among(fields).items() if name not in self._account.headers}

    def stop(self, drain: bool = False) -> None:
        self._is_stopped = True
        self._running.stop(drain)

    def on_head(self, head: HttpHead) -> None:
        self._name_first_account()
        is_refused = head.status in (401, 403) and may_send_again(self._exchange, head)
        if self.skips_auth and is_refused and not (self._has_begun_again or self._port.closing):
            self._running.stop(drain=True)
            self._change_account(after_refusal=True)
            return
        if self._exchange.call is not None and self._account.name:
            self._exchange.call._seen_as = self._account.name
            if self._is_a_calls_own and head.status < 300:
                self._chosen.last_served = self._account.name
        self._listener.on_head(head)

    def on_end(self, error: MCPError | None) -> None:
        self._name_first_account()
        call = self._exchange.call
        if self._other is None or self.skips_auth or error is None:
            self._listener.on_end(error)
        elif self._has_left or (call is not None and getattr(call, "_seen_as", None) != self._account.name):
            self._change_account(after_refusal=self._has_left)
        else:
            self.skips_auth = True
            self._port.secrets.note_request("", json.loads(self._account.name).items())
            self._running = self._chosen.inner.start(self._port, self._exchange, self)

    def _name_first_account(self) -> None:
        if self._account.name == NOBODY and (name := self._chosen.first_names.get(NOBODY)):
            self._port.account_changed(NOBODY, name, AccountChange.NEW_TOKEN)
            self._account.name = name  # even if the session is closing, and takes no more news

    def _change_account(self, *, after_refusal: bool) -> None:
        assert self._other is not None
        self._chosen.has_several = True
        if after_refusal and self._chosen.last_served in (None, self._account.name):
            self._chosen.last_served = self._other
        if self._exchange.call is not None:
            self._exchange.call._seen_as = self._other
        if after_refusal:
            self._port.account_changed(self._account.name, self._other, AccountChange.NEW_TOKEN)
        if not self._is_stopped:  # by that news
            self._listener.on_end(account_changed())
