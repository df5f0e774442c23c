"""An ASGI app in this process as a client's target."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from attrs import evolve

from sansmcp.links.options import HttpOptions, is_token_function, oauth_of
from sansmcp.runtime.route import Route
from sansmcp_core import Exchanges, Question, UsageError

from .built_in import BuiltInTransport, streamable_or_sse
from .http import for_one_user

if TYPE_CHECKING:
    from threading import Event

    from sansmcp.links.asgi.calling import App

USUAL_URL = "http://127.0.0.1:8000/mcp"  # the official SDK's Host check wants a loopback address with a port


def asgi_client(app: App, url: str = USUAL_URL, *, http_client: HttpOptions | None = None) -> BuiltInTransport:
    """Run an ASGI app and its lifespan in this process, and speak HTTP to it with no socket.

    `url` is where the app believes itself to be, or only the path. `http_client` has the headers and `auth`.

    - The default URL passes the official SDK's Host check, and a path alone keeps that host.
    - `pool_size` and `pool_timeout` apply too, and so do cookies and redirects.
    - The app runs on a `Client`'s own loop. For `SyncClient` and `CallbackClient`, it runs on an asyncio loop in a
      thread.
    - The lifespan runs from the first client's entry to the last one's close. Async clients on one loop share it, and
      so do all the others. A failed start is a `ConnectError` with the cause.
    - An exception in the app is logged, and fails its own request with the cause: as a 500, or as a lost connection if
      the response had begun.
    - A cancelled call gives the app `http.disconnect`. On closing, its requests and then its lifespan each get
      `Timeouts.shutdown`, and are then cancelled.
    - With `OAuth`, every request goes to the app, whatever its host, so the provider must be in it too. No browser can
      reach it: give a `redirect_handler` that gets the page through `httpx2.ASGITransport(app)` and returns the
      `Location`. Unless it has a `store`, the tokens stay in memory, apart from your real sign-ins.
    """
    if not callable(app):
        raise UsageError(
            f"asgi_client takes an ASGI app, not {type(app).__name__}: "
            "give it what the server's streamable_http_app() or http_app() returns"
        )
    if not isinstance(http_client, HttpOptions | None):
        raise UsageError("For an ASGI app, http_client must be an HttpOptions")
    url, options = urljoin(USUAL_URL, str(url)), _apart_from_real_sign_ins(http_client or HttpOptions())

    def route(blocking: bool) -> Route:
        from sansmcp.links.asgi.serving import AppOpener

        exchanges = Exchanges(one_user=True, pool_size=options.pool_size, pool_timeout=options.pool_timeout)
        http, headers, answerer = for_one_user(exchanges, url, options)
        oauth, opener = oauth_of(options), AppOpener(app, blocking=blocking)
        return Route(
            streamable_or_sse(url, http, headers=headers),
            opener,
            answerer if oauth is None else _without_a_browser(oauth, answerer),
            getattr(oauth, "extensions", ()),
            url=url,
            signs_in=oauth is not None,
            has_token_function=is_token_function(options.auth),
            close_opener=opener.close,
        )

    return BuiltInTransport(route)


def _apart_from_real_sign_ins(options: HttpOptions) -> HttpOptions:
    """The default store may hold the tokens of a real server at the app's URL, which the app would get and replace."""
    oauth = oauth_of(options)
    if oauth is None or oauth.store is not None or oauth.grant != "authorization_code":
        return options
    from sansmcp.oauth import MemoryStore

    return evolve(options, auth=evolve(oauth, store=MemoryStore()))


def _without_a_browser(oauth: Any, answerer: Any) -> Any:
    """A browser would go to the app's address, where there is nothing, or some other program."""
    from sansmcp.oauth.browser import open_browser

    def answer(question: Question, withdrawn: Event) -> Any:
        if question.kind == "oauth-sign-in" and oauth.redirect_handler is None and oauth.open_browser is open_browser:
            raise UsageError("No browser can reach an app in this process: give OAuth a redirect_handler that calls it")
        return answerer(question, withdrawn)

    return answer
