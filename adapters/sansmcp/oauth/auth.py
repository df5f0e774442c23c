"""`OAuth`: the core's settings, and the answers to its questions."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from functools import partial
from hashlib import sha256
from inspect import iscoroutinefunction
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NoReturn

from attrs import evolve, field, frozen

from sansmcp.links.options import HttpOptions
from sansmcp_core import (
    Authorized,
    OAuthSettings,
    Question,
    Revocation,
    SignInStep,
    UsageError,
    forget_tokens,
    has_tokens,
)

from . import browser, signing
from .access import StoreAccess
from .stores import FileStore, MemoryStore, TokenStore

if TYPE_CHECKING:
    from sansmcp.runtime.runtime import Opener
    from sansmcp_core import Http


def _clock(_now: float) -> float:
    """Read each time, because the driver's clock stands still while a laptop sleeps."""
    return time.time()


def _connections(options: HttpOptions | None) -> tuple[Http, Opener]:
    """For requests that no client makes."""
    from sansmcp.transports.http import prepare

    if not isinstance(options, HttpOptions | None):
        raise UsageError(f"http_client must be an HttpOptions here, not {type(options).__name__}")
    link = prepare("", evolve(options or HttpOptions(), auth=None), blocking=True)  # the URL matters only to an `auth`
    return link.http, link.opener


@frozen(kw_only=True, eq=False, repr=False)
class OAuth(OAuthSettings):
    """Signs in to HTTP servers with OAuth, and keeps their tokens fresh.

    Give it as the `auth` of a client, of `HttpOptions` or of an httpx2 client. By default it signs in by browser.

    One may serve many clients and servers. `OAuthSettings` explains the settings that are not below, and
    docs/guides/auth.md is the guide.

    - `store` is a path or a `TokenStore`. By default a person's sign-ins go to a `FileStore`, and a machine's stay in
      memory.
    - `open_browser` is a plain function, which is given the sign-in page's URL in a thread. The redirect comes to a
      listener on 127.0.0.1, which is open for this sign-in only.
    - `paste=True` prints the URL to standard error, and reads the redirected one from standard input. After a wrong
      one, it asks again.
    - `redirect_handler`, plain or async, is given the page's URL and returns the whole redirected one.
    - `assertion` is a string; a `Path`, which is read each time; or a function, plain or async, that is given the
      server's issuer.
    - `private_key`, PEM text or a `Path`, takes the place of a secret. It needs `sansmcp[jwt]`. `signing_algorithm`
      follows from the key unless given, and `key_id` sets `kid`. The key is never stored, so give it to
      `sansmcp logout` too, and run `sansmcp login` again when its token has expired.

    Sign-ins that need the same port, or standard input, run one after another. So do those of several accounts at one
    server, and the terminal says whose turn it is. A sign-in that no call waits for any more is dropped, and its
    listener closes within 50 ms.

    In a shared store, each machine's grant, client, assertion and set of `token_params` has its own tokens, apart from
    any person's. Tokens for an assertion that is a `Path` or a function serve only the `OAuth` that got them. With
    `fresh=True`, "client_credentials" takes the place of a person's sign-in, as
    `sansmcp login --grant client_credentials` does.
    """

    store: TokenStore | str | os.PathLike[str] | None = None
    open_browser: Callable[[str], object] = browser.open_browser
    paste: bool = False
    redirect_handler: Callable[[str], str | Awaitable[str]] | None = None
    assertion: str | os.PathLike[str] | Callable[[str], str | Awaitable[str]] | None = None
    private_key: str | bytes | os.PathLike[str] | None = None
    signing_algorithm: str | None = None
    key_id: str | None = None
    # Declared again so that they come last in the signature.
    offline_access: bool = True
    assertion_audience: str | None = None
    recheck_after: float | None = None
    account: str | None = None
    token_params: Mapping[str, str] = field(factory=dict)
    _access: StoreAccess = field(init=False)
    _shared: StoreAccess = field(init=False)  # the document of all users, which is `_access` unless this is one's
    _sign: Callable[[dict[str, Any]], str] | None = field(init=False)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        has_key = self.private_key is not None
        for wrong, rule in (
            (self.paste and self.redirect_handler, "Give paste or redirect_handler, not both"),
            (
                not callable(self.open_browser) or iscoroutinefunction(self.open_browser),
                "open_browser must be a plain function; an async one can be a redirect_handler, and paste=True "
                "needs no browser here",
            ),
            (has_key and self.client_secret, "Give client_secret or private_key, not both"),
            (has_key and not (self.client_id or self.client_metadata_url), "private_key needs a client_id"),
            (
                self.grant == "client_credentials" and not (has_key or self.client_secret),
                "client_credentials needs a client_secret or a private_key",
            ),
            (
                (self.grant in ("enterprise", "jwt_bearer")) != (self.assertion is not None),
                'assertion goes with grant="jwt_bearer" or grant="enterprise", and they need one',
            ),
        ):
            if wrong:
                raise UsageError(rule)
        if self.dpop:
            signing.require_jwt()
        store = self.store
        if store is None:  # a machine can get a token at any time, and must never pick up another's
            store = FileStore() if self.grant == "authorization_code" else MemoryStore()
        elif isinstance(store, str | os.PathLike):
            store = FileStore(store)
        sign = None
        if self.private_key is not None:
            sign = signing.assertion_signer(self.private_key, self.signing_algorithm, self.key_id)
        object.__setattr__(self, "_access", StoreAccess(store))
        object.__setattr__(self, "_shared", self._access)
        object.__setattr__(self, "_sign", sign)
        if isinstance(self.assertion, str):
            object.__setattr__(self, "_assertion_name", sha256(self.assertion.encode(errors="replace")).hexdigest())
        elif self.assertion is not None:  # a function or a file may be anyone's, so its tokens serve this object alone
            object.__setattr__(self, "_assertion_name", secrets.token_hex())

    def __repr__(self) -> str:
        return f"OAuth(grant={self.grant!r}, client_id={self.client_id!r})"

    def has_tokens(self, url: str) -> Any:
        """Whether the store holds a sign-in for `url`. With an async store, await it."""
        return self._access.read(has_tokens(url, self))

    def for_account(self, account: str) -> OAuth:
        """The same settings and store, with `account` set. It is cheap, and does no I/O."""
        if not isinstance(account, str) or not account:
            raise UsageError("An account is named by a string that is not empty")
        named = copy(self)  # it shares what this one knows, such as which provider has its secret
        object.__setattr__(named, "account", account)
        return named

    def for_user(self, user: str) -> OAuth:
        """The same settings for one of your users, whose tokens are stored apart. It is cheap, and does no I/O.

        It never opens a browser: a call that needs a sign-in raises, and `begin_sign_in` gives the page.
        """
        if not isinstance(user, str) or not user:
            raise UsageError("A user is named by a string that is not empty, such as str(account.id)")
        if self._access is not self._shared:
            raise UsageError("This OAuth is one user's already: call for_user on the one that it came from")
        access, theirs = self._access.for_user(user), copy(self)  # a copy, as checking a private key again is slow
        changes = {"store": access.store, "_access": access, "interactive": False, "fresh": False}
        for name, value in changes.items():
            object.__setattr__(theirs, name, value)
        return theirs

    def begin_sign_in(
        self, url: str, *, scope: str | Sequence[str] | None = None, http_client: HttpOptions | None = None
    ) -> Any:
        """The page to send the person to, to sign in to the server at `url`. With an async store, await it.

        `scope` is asked for beside the usual scopes. `http_client` is as for `revoke`.

        It sends the server one `ping` without a token, to learn its provider. A user may have eight sign-ins under way,
        and a ninth ends the oldest. Their earlier tokens stay until a new sign-in has succeeded.

        All users share one registration for each provider and redirect URI. It is made anew when its secret has
        expired, when it lacks a scope, or when the token endpoint no longer knows it, which is asked whenever a user
        begins again without having finished. If a provider says so only on its sign-in page, call `forget` on the
        `OAuth` on which you call `for_user`. The users' tokens stay.
        """
        step, opener = self._step(http_client)
        return self._run(step, partial(step.begin, url, scope=scope), opener)

    def finish_sign_in(self, redirected: str, *, http_client: HttpOptions | None = None) -> Any:
        """Take the URL that the person came back with, in any process. With an async store, await it.

        Returns the server's URL, without its query. Raises `AuthError` if the redirect is used, late or another user's.

        Only the query of `redirected` is read. It is good for `sign_in_timeout` seconds, and only once, even if two
        processes get it together. If the provider fails, or the process is killed, while the code is being redeemed,
        the person has to begin again. The same holds if the provider refuses `offline_access`; the next try then leaves
        that scope out. If the store is down, a redirect that could not be looked up stays good. Saving the tokens is
        tried for 30 s; then this raises, but the process still holds them.
        """
        step, opener = self._step(http_client)
        return self._noting_change(self._run(step, partial(step.finish, redirected), opener))

    def import_tokens(
        self,
        url: str,
        tokens: Mapping[str, Any],
        *,
        client: Mapping[str, Any] | None = None,
        http_client: HttpOptions | None = None,
    ) -> Any:
        """Store tokens that you hold as a sign-in to `url`, as `finish_sign_in` would. With an async store, await it.

        `tokens` has the fields of a token endpoint's answer, and `client` those of the registration that they are for.

        Either `access_token` or `refresh_token` is enough. `expires_at`, in Unix seconds, replaces `expires_in`, which
        counts from the import. Without `client`, the `client_id` of the settings is used.

        The tokens are not tried, and DPoP tokens cannot be imported. The refresh token only ever goes to one provider:
        `issuer`, or else the one that the server names now, when it is sent one `ping` without a token.
        """
        step, opener = self._step(http_client)
        return self._noting_change(self._run(step, partial(step.import_tokens, url, tokens, client=client), opener))

    def forget(self, url: str) -> Any:
        """Remove the sign-in for `url`, contacting nobody; say whether there was one. With an async store, await it."""
        return self._noting_change(self._access.update(forget_tokens(url, self)))

    def revoke(self, url: str, http_client: HttpOptions | None = None) -> Any:
        """Have the provider revoke the sign-in for `url`, then `forget` it. With an async store, await it.

        If the provider cannot or will not, this raises `AuthError` and the sign-in stays stored. `http_client` gives
        the proxy and the certificates; its headers and `auth` are not used.

        It returns whether there was a sign-in. If the provider revokes the refresh token but not the access token (RFC
        7009), the access token is left to expire.
        """
        http, opener = _connections(http_client)
        revocation = Revocation(http, url, self, random=secrets.token_bytes, clock=_clock, sign_assertion=self._sign)
        return self._noting_change(self._run(revocation, revocation.start, opener))

    def _step(self, http_client: HttpOptions | None) -> tuple[SignInStep, Opener]:
        http, opener = _connections(http_client)
        return SignInStep(http, self, **self._supplies()), opener

    def _supplies(self) -> dict[str, Any]:
        return {
            "random": secrets.token_bytes,
            "clock": _clock,
            "sign_assertion": self._sign,
            "sign_proof": signing.sign_proof,
        }

    def _run(self, errand: Revocation | SignInStep, start: Callable[[float], None], opener: Opener) -> Any:
        from . import errands

        return (errands.run_async if self._access.is_async else errands.run)(errand, start, opener, self._answer)

    def _noting_change(self, outcome: Any) -> Any:
        """Once `outcome` is there, this process's clients look at the store before their next request."""

        async def when_done() -> Any:
            try:
                return await outcome
            finally:  # a sign-in whose caller was cancelled may be stored all the same
                self._access.note_change()

        if self._access.is_async:
            return when_done()
        self._access.note_change()
        return outcome

    def attach(self, http: Any, url: str) -> tuple[Authorized, Callable[[Question, Event], Any]]:
        """For a transport: `http` wrapped for one client of `url`, and what answers the wrapper's questions."""
        return Authorized(http, url, self, store_changes=self._access.changes, **self._supplies()), self._answer

    def _answer(self, question: Question, withdrawn: Event) -> Any:
        params = question.params
        match question.kind:
            case "oauth-load":
                return self._access.read(params)
            case "oauth-update":
                return self._access.update(params)
            case "oauth-load-shared":
                return self._shared.read(params)
            case "oauth-update-shared":
                return self._shared.update(params)
            case "oauth-turn":
                return self._access.wait_for_sign_in_lock(params, withdrawn)
            case "oauth-redirect-uri":
                return browser.free_redirect_uri(params)
            case "oauth-sign-in" if self.redirect_handler is not None:
                return self.redirect_handler(params.url)
            case "oauth-sign-in" if self.paste:
                return browser.paste(params, withdrawn)
            case "oauth-sign-in":
                return browser.listen(params, self.open_browser, withdrawn)
        if isinstance(self.assertion, os.PathLike):  # read each time: the platform rotates it
            return Path(self.assertion).read_text(encoding="utf-8-sig")
        return self.assertion(params) if callable(self.assertion) else self.assertion

    # Being callable is what lets httpx2 take it as an `auth`. Inheriting would import httpx2 for everyone.
    def __call__(self, request: Any) -> NoReturn:
        raise UsageError(
            "sansmcp.OAuth authorizes only the requests of an MCP client that borrows this httpx2 client. "
            "For any other request, pass auth=None or use another httpx2 client"
        )
