"""From a URL and the user's `http_client` to what a connection needs."""

from __future__ import annotations

import sys
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from sansmcp.links.options import HttpOptions, is_token_function, oauth_of
from sansmcp_core import ConnectError, UsageError

if TYPE_CHECKING:
    from sansmcp.runtime.runtime import Opener
    from sansmcp_core import Http, Http1, Url


class PreparedHttp(NamedTuple):
    http: Http  # for `Streamable` and `Sse`; one serves both
    headers: Mapping[str, str]
    opener: Opener  # for the targets that `http` opens
    answerer: Any  # for the questions of signing in, or None


def prepare(url: str, http_client: Any, *, blocking: bool) -> PreparedHttp:
    """Does no I/O. A bad URL, proxy or certificate file is left for the attempt to connect to report."""
    if http_client is None or isinstance(http_client, HttpOptions):
        return (_on_fetch if sys.platform == "emscripten" else _built_in)(url, http_client or HttpOptions())
    return _borrowed(url, http_client, blocking)


def headers_of(options: HttpOptions) -> dict[str, str]:
    """The user's headers, with any user and password among them."""
    headers = {name.lower(): value for name, value in options.headers.items()}
    if isinstance(options.auth, tuple):
        headers["authorization"] = "Basic " + b64encode(":".join(options.auth).encode()).decode()
    return headers


def transport_of(http_client: Any) -> str:
    """What carries its connections, in OpenTelemetry's words."""
    return "unix" if getattr(http_client, "unix_socket", None) else "tcp"


def _server_of(url: str) -> Url | None:
    from sansmcp_core import parse_url

    with suppress(ConnectError):
        return parse_url(url)
    return None


def _on_fetch(url: str, options: HttpOptions) -> PreparedHttp:
    from sansmcp.links.fetch import FetchLink, exchanges_for

    for name in "verify", "cert", "proxy", "unix_socket":
        if getattr(options, name) != getattr(HttpOptions(), name):
            raise UsageError(f"HttpOptions.{name} cannot work in Pyodide, where the browser makes the connections")
    if is_token_function(options.auth):
        raise UsageError("In Pyodide, give a token as a header: of HttpOptions or, if it changes, of each call")
    if not isinstance(options.auth, tuple | None):
        raise UsageError(
            "OAuth cannot work in Pyodide, which has no threads: sign in from the page, "
            'and pass HttpOptions(headers={"Authorization": "Bearer ..."})'
        )
    http = exchanges_for(_server_of(url), options.pool_size, options.pool_timeout)
    return PreparedHttp(http, headers_of(options), lambda _, *opening: FetchLink(*opening), None)


def _built_in(url: str, options: HttpOptions) -> PreparedHttp:
    pool, opener = connections(url, options)
    http, headers, answerer = for_one_user(pool, url, options)
    return PreparedHttp(http, headers, opener, answerer)


def connections(url: str, options: HttpOptions) -> tuple[Http1, Opener]:
    """The part that users can share."""
    from sansmcp.links.tcp.link import TcpOpener
    from sansmcp_core import Http1

    opener = TcpOpener(options, server=_server_of(url))
    http = Http1(
        pool_size=options.pool_size,
        connect_timeout=options.connect_timeout,
        write_timeout=options.write_timeout,
        read_timeout=options.read_timeout,
        pool_timeout=options.pool_timeout,
        proxy_headers=opener.proxy_headers,
    )
    return http, opener.open


def for_one_user(http: Http, url: str, options: HttpOptions) -> tuple[Http, Mapping[str, str], Any]:
    """`http` with one user's cookies and tokens, their headers, and what answers its questions."""
    from sansmcp_core import Cookies

    http, answerer = with_tokens(Cookies(http), url, options.auth)
    return http, headers_of(options), answerer


def with_tokens(http: Http, url: str, auth: Any) -> tuple[Http, Any]:
    """`http` with the tokens of a function or an `OAuth`, if `auth` is either, and what answers its questions."""
    if is_token_function(auth):
        from sansmcp_core import Bearer

        return Bearer(http), lambda question, withdrawn: auth()
    return (http, None) if isinstance(auth, tuple | None) else auth.attach(http, url)


def _borrowed(url: str, client: Any, blocking: bool) -> PreparedHttp:
    httpx2 = sys.modules.get("httpx2")  # loaded already if this is one of its clients
    face, wanted = ("SyncClient", "Client") if blocking else ("Client", "AsyncClient")
    if httpx2 is None or not isinstance(client, getattr(httpx2, wanted)):
        given = f"{type(client).__module__.partition('.')[0]}.{type(client).__name__}"
        raise UsageError(
            f"{face} takes an HttpOptions or an httpx2.{wanted} as http_client, not {given}"
            + ("" if httpx2 else "; for httpx2, install sansmcp[httpx2]")
        )
    from sansmcp.links.httpx2.borrowed import Borrowed, exchanges_for
    from sansmcp_core.http.chosen import ChosenCredentials

    link: Any
    if blocking:
        from sansmcp.links.httpx2.blocking import BlockingExchange as link
    else:
        from sansmcp.links.httpx2.asynchronous import AsyncExchange as link
    oauth = oauth_of(client)
    exchanges = exchanges_for(client)
    http, answerer = oauth.attach(exchanges, url) if oauth else (ChosenCredentials(exchanges), None)
    # The endpoint names sansmcp unless the user has chosen a name. httpx2 may fail to decode one that is not ASCII.
    agent = next((value for name, value in client.headers.raw if name.lower() == b"user-agent"), b"").decode("latin-1")
    headers = {"user-agent": agent} if agent and not agent.startswith("python-httpx") else {}
    return PreparedHttp(http, headers, Borrowed(client, link, use_its_auth=oauth is None), answerer)
