"""What the two links over a user's httpx2 client share: the request, its timeouts, and failures in words."""

from __future__ import annotations

import re
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from http.cookiejar import CookieJar
from math import inf
from typing import Any

import httpx2
from attrs import evolve

from sansmcp.links.options import HttpOptions
from sansmcp.links.tcp import dial, proxies, tls
from sansmcp.runtime.reactor import Report
from sansmcp.runtime.runtime import Runtime
from sansmcp_core import KILL, Ended, Exchanges, How, HttpExchange, HttpHead, Received, Writable, redact_url
from sansmcp_core.machine.account import Account

from . import httpcore

HTTPX2_TIMEOUT = 5.0  # its default for every stage, which suits a web page and not a tool
BEFORE_SENDING = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
STAGES = {
    httpx2.ConnectTimeout: "connect",
    httpx2.WriteTimeout: "write",
    httpx2.ReadTimeout: "read",
    httpx2.PoolTimeout: "pool",
}


def timeouts(client: Any, patient: bool) -> dict[str, float | None]:
    """The client's own, save those left at httpx2's default. Reading is then bounded by the call's deadline alone."""
    ours = HttpOptions()
    usual = {"connect": ours.connect_timeout, "write": ours.write_timeout, "pool": ours.pool_timeout}
    given = client.timeout.as_dict()
    chosen = {stage: usual.get(stage) if seconds == HTTPX2_TIMEOUT else seconds for stage, seconds in given.items()}
    return {**chosen, "read": None} if patient else chosen


class Borrowed:
    """The `Opener` for the exchanges that the user's client performs."""

    def __init__(self, client: Any, link: Callable[..., ExchangeLink], *, use_its_auth: bool) -> None:
        self.client = client
        self.use_its_auth = use_its_auth
        self.timeouts = {patient: timeouts(client, patient) for patient in (False, True)}
        self.opening = threading.Lock()  # for exchanges on threads
        self._link = link

    def __call__(self, runtime: Runtime, channel: int, target: HttpExchange, report: Report) -> ExchangeLink:
        link = self._link(self, runtime, channel, target, report)
        link.start()
        return link


def exchanges_for(client: Any) -> Exchanges:
    """The core's side of the client. Calls queue there, where they cost no thread."""
    seconds = timeouts(client, False)["pool"]
    at_first = _credentials(client)
    return Exchanges(
        one_user=lambda: at_first is not None and _credentials(client) == at_first,
        pool_size=httpcore.pool_size(client),
        pool_timeout=inf if seconds is None else seconds,
    )


def _credentials(client: Any) -> object:
    """All that decides who the client's next request is made as, or None if code of the user's has a say."""
    if (
        type(client) not in (httpx2.Client, httpx2.AsyncClient)
        or not (client.auth is None or type(client.auth) is httpx2.BasicAuth)
        or client.event_hooks["request"]
        or not httpcore.is_traced(client)
    ):
        return None
    return client.auth, client.headers.raw, client.params, [(each.name, each.value) for each in client.cookies.jar]


def _apart(client: Any, account: Account) -> Any:
    """The client's connections and settings, with the account's own cookies, and its credentials last of all."""
    if (jar := account.cookies.get(CookieJar)) is None:
        jar = account.cookies[CookieJar] = httpx2.Cookies(client.cookies if account.is_first else None).jar
    twin = copy(client)
    twin.cookies = jar
    if account.headers:
        twin.headers = client.headers.copy()
        twin.headers.pop("cookie", None)
        return _with_last_hook(twin, lambda request: request.headers.update(account.headers))
    return twin


def _with_last_hook(client: Any, hook: Callable[[httpx2.Request], None]) -> Any:
    """A twin of the client, which gives each request to `hook` after its auth and its own hooks."""

    async def hook_async(request: httpx2.Request) -> None:
        hook(request)

    twin, last = copy(client), hook_async if isinstance(client, httpx2.AsyncClient) else hook
    twin.event_hooks = {**client.event_hooks, "request": [*client.event_hooks["request"], last]}
    return twin


class _Withheld(Exception):
    """Unwinds httpx2 before it has written a request that has another account's credentials."""


class ExchangeLink:
    """The link for one `HttpExchange`. A subclass runs it, in a task or a thread."""

    def __init__(self, owner: Borrowed, runtime: Runtime, channel: int, target: HttpExchange, report: Report) -> None:
        self.client = owner.client
        self.runtime = runtime
        self.closed = False
        self.context = copy_context()  # that of its call, for the client's auth and hooks
        self._owner = owner
        self._channel = channel
        self._target = target
        self._report = report
        self._timeouts = owner.timeouts[target.patient]
        self._dialled = target.url.host, target.url.port
        self._request: httpx2.Request | None = None  # once the client has it
        self._sent = False
        self._jars_cookie: str | None = None
        self._checks_in_trace = False

    def start(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        raise NotImplementedError

    def write(self, data: Any) -> None:
        """Never called: the body comes with the target."""

    def close(self, how: How) -> None:
        if not self.closed:
            self.closed = True
            self.interrupt()
            if how is not KILL:
                self._report(Ended(self._channel))

    def send(self, trace: Callable[[str, dict[str, Any]], Any]) -> Any:
        """The streaming response, or what to await for it."""
        client, target = self.client, self._target
        account, use_its_auth = target._account, self._owner.use_its_auth
        # The client's jar serves only the first account of its own auth.
        if account is not None and (account.headers or not (use_its_auth and account.is_first)):
            client, use_its_auth = _apart(client, account), use_its_auth and not account.has_own_token
        url = httpx2.URL(target.url.full)
        parts: dict[str, Any] = {
            "headers": _raw(target.headers),
            "content": target.body or None,
            "extensions": {"timeout": self._timeouts, "trace": trace},
        }
        if target.bare:
            request = httpx2.Request(target.method, url, **parts)
        else:  # the client's own params would replace the URL's query
            request = client.build_request(target.method, url, params=url.params if client.params else None, **parts)
        if (check := target._check) is not None:
            self._jars_cookie = None if "cookie" in client.headers else request.headers.get("cookie")
            use_its_auth = not check.skips_auth
            # The trace comes last, so it also sees what a transport of the user's has added.
            self._checks_in_trace = httpcore.has_connections(client, url)
            if not self._checks_in_trace:
                client = _with_last_hook(client, self._check_in_hook)
        auth = httpx2.USE_CLIENT_DEFAULT if use_its_auth else None
        self._request = None if self.client.is_closed else request
        if proxies.is_loopback(target.url.host):
            client = httpcore.past_environment_proxy(client, url)
        return client.send(request, stream=True, follow_redirects=False, auth=auth)

    def _check_in_hook(self, request: httpx2.Request) -> None:
        if "trace" in request.extensions:  # or else it is the auth flow's own
            request.headers = httpx2.Headers(self._checked(request.headers.raw))

    def _checked(self, raw: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        given = _fields(raw)
        if (headers := self._target._check.headers_to_send(given, self._jars_cookie)) is None:
            raise _Withheld
        return raw if headers == given else _raw(headers)

    def note(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and (request := info["request"]).method != b"CONNECT":
            if self._checks_in_trace:
                request.headers = self._checked(request.headers)
            self._sent = True
        elif event.endswith("connect_tcp.started"):
            self._dialled = info["host"], info["port"]

    def head_of(self, response: httpx2.Response) -> HttpHead:
        sent = response.request  # with what the client, its auth and its hooks have added
        url = self._target.url._replace(target=sent.url.raw_path.decode("latin-1"))
        request = evolve(self._target, url=url, headers=_fields(sent.headers.raw))
        return HttpHead(response.status_code, _fields(response.headers.raw), request=request)

    def receive(self, data: HttpHead | bytes) -> None:
        if not self.closed:
            if isinstance(data, HttpHead):
                self._sent = True
                self._report(Writable(self._channel))
            if not self.closed:
                self._report(Received(self._channel, data))

    def end(self, error: BaseException | None) -> None:
        # A hook that calls raise_for_status must not hide the status from which the core learns the server's era.
        if isinstance(error, httpx2.HTTPStatusError) and error.request is self._request:
            self.receive(self.head_of(error.response))
            with suppress(httpx2.ResponseNotRead):
                self.receive(error.response.content)
            error = None
        if error is not None and not self.closed and self._may_have_left(error):
            self._report(Writable(self._channel))
        if not self.closed:
            self.closed = True
            self._report(Ended(self._channel, None if error is None else self._explain(error)))

    def _may_have_left(self, error: BaseException) -> bool:
        unseen = self._request is not None and not httpcore.is_traced(self.client)
        return self._sent or (unseen and not isinstance(error, BEFORE_SENDING))

    def _explain(self, error: BaseException) -> str:
        if stage := STAGES.get(type(error)):  # type: ignore[arg-type]
            setting = f"{stage} timeout" + (" and limits" if stage == "pool" else "")
            return f"timed out after {self._timeouts[stage] or 0:g} s (the httpx2 client's {setting})"
        if isinstance(error, httpx2.LocalProtocolError):  # its words would quote the value, which may be a secret
            return "a header has a name or value that HTTP cannot carry"
        if isinstance(error, httpx2.ProxyError):
            return f"the proxy answered {dial.words(error)}; check the httpx2 client's proxy and its credentials"
        if not isinstance(error, httpx2.TransportError):
            words = re.sub(r"https?://\S+", lambda url: redact_url(url[0]), dial.words(error))
            return f"the httpx2 client raised {type(error).__name__}: {words}"
        url = self._target.url
        causes = [each for each in _causes(error) if isinstance(each, OSError) and each.errno]
        for cause in causes:
            if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError):
                return tls.explain(cause, url.host).replace("HttpOptions.", "the httpx2 client's ")
        if not causes or isinstance(causes[0], ssl.SSLError):
            return dial.words(error)
        host, port = self._dialled
        blame = "" if (host, port) == (url.host, url.port) else f"the proxy {host}:{port} failed: "
        return blame + dial.explain(dial.most_telling(causes), host, port)


def _fields(raw: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw]


def _raw(fields: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]


def _causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    """httpx2 wraps what httpcore2 wrapped of what anyio or trio wrapped."""
    if error is not None and depth:
        yield error
        for inner in (*getattr(error, "exceptions", ()), error.__cause__ or error.__context__):
            yield from _causes(inner, depth - 1)
