"""HTTP in Pyodide, on JavaScript's `fetch`. It needs no more than a link of `Reactor.open_link` is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import js  # type: ignore[import-not-found]
from pyodide.ffi import to_js  # type: ignore[import-not-found]

from sansmcp_core import KILL, Ended, Exchanges, How, HttpExchange, HttpHead, Input, Received, Url, Writable
from sansmcp_core.http.exchanges import Http
from sansmcp_core.http.streamed import StreamedCalls

BROWSER_CONNECTIONS = 6  # to one host over HTTP/1.1, which is all that a browser speaks without TLS
BEFORE_SENDING = ("ECONNREFUSED", "ENOTFOUND")  # Node.js gives such a code. A browser never says why it failed.
HIDDEN_REDIRECT = (
    "the server answered with a redirect, whose target a browser hides; "
    "use the URL that it leads to, which often differs by a final slash"
)


def page_origin() -> str | None:
    """That of the page or worker, or None outside a browser."""
    return str(js.location.origin) if hasattr(js, "location") else None


def _is_cross_origin(url: Url) -> bool:
    return js.URL.canParse(url.full) and page_origin() not in (None, js.URL.new(url.full).origin)


def exchanges_for(server: Url | None, pool_size: int, pool_timeout: float) -> Http:
    """The core's side. Calls queue there, so that they leave the browser a connection for the reply to a form."""
    if server is None or page_origin() is None:
        return Exchanges(one_user=True, pool_size=pool_size, pool_timeout=pool_timeout)
    if server.scheme == "http":
        pool_size = min(pool_size, BROWSER_CONNECTIONS)
    # The page's own origin is sent its cookies, which may come to name another user without our knowing.
    exchanges = Exchanges(one_user=_is_cross_origin(server), pool_size=pool_size, pool_timeout=pool_timeout)
    # A browser without `duplex` would send the text "[object ReadableStream]".
    can_stream = server.scheme == "https" and js.Reflect.has(js.Request.prototype, "duplex")
    return StreamedCalls(exchanges) if can_stream else exchanges


class FetchLink:
    """The link for one `HttpExchange`. Pyodide gives each promise as a future of its event loop."""

    def __init__(self, channel: int, target: HttpExchange, report: Callable[[Input], None]) -> None:
        self._channel, self._target, self._report = channel, target, report
        self._controller = js.AbortController.new()
        self._is_open = True
        self._has_head = False
        if not js.URL.canParse(target.url.full):  # `fetch` would quote it, with any key in its query
            self._end("the URL is not valid: check its host")
            return
        options = {
            "method": target.method,
            # A browser that let us name the agent would need the server to allow that header too.
            "headers": [[name, value] for name, value in target.headers if name != "user-agent" or not page_origin()],
            "redirect": "manual",
            "cache": "no-store",
            # A call with credentials of its own neither sends the page's cookies nor changes them.
            "credentials": "omit" if target._account is not None and target._account.headers else "same-origin",
            "signal": self._controller.signal,
            **({"body": target.body} if target.body else {}),
        }
        if target.streamed:
            options |= {"body": js.Blob.new(to_js([target.body])).stream(), "duplex": "half"}
        response = js.fetch(target.url.full, to_js(options, dict_converter=js.Object.fromEntries))
        self._after(response, self._on_response)

    def write(self, data: Any) -> None:
        """Never called: the body comes with the target."""

    def close(self, how: How) -> None:
        if how is KILL:
            self._is_open = False
        self._end()

    def _after(self, promise: Any, then: Callable[[Any], None]) -> None:
        def settled(future: Any) -> None:
            error = future.exception()  # taken even after a close, or asyncio would log it
            if self._is_open:
                self._fail(error) if error else then(future.result())

        promise.add_done_callback(settled)

    def _on_response(self, response: Any) -> None:
        self._has_head = True
        self._report(Writable(self._channel))
        if response.type == "opaqueredirect":
            self._end(HIDDEN_REDIRECT)
            return
        headers = [(name, value) for name, value in response.headers]
        self._report(Received(self._channel, HttpHead(response.status, headers, filtered=response.type == "cors")))
        if response.body:
            self._read(response.body.getReader())
        else:
            self._end()

    def _read(self, reader: Any) -> None:
        if self._is_open:
            self._after(reader.read(), partial(self._on_chunk, reader))

    def _on_chunk(self, reader: Any, chunk: Any) -> None:
        if chunk.done:
            self._end()
        else:
            self._report(Received(self._channel, chunk.value.to_bytes()))
            self._read(reader)

    def _fail(self, error: Any) -> None:
        cause = getattr(error, "cause", None) or error
        code = getattr(cause, "code", None)
        words = getattr(cause, "message", None) or str(code or error)  # Node.js has no message for several addresses
        if code not in BEFORE_SENDING:
            self._report(Writable(self._channel))  # CORS can also withhold the answer to a request that has run
        if not self._has_head and _is_cross_origin(self._target.url):
            names = ", ".join(sorted({name for name, _ in self._target.headers} - {"accept", "user-agent"}))
            words += (
                f". Either the server cannot be reached, or its CORS settings do not allow the origin {page_origin()} "
                f"to {self._target.method} with the headers {names or 'accept'}; the browser's console says which"
            )
        self._end(words)

    def _end(self, reason: str | None = None) -> None:
        self._controller.abort()  # harmless once the response is whole
        if self._is_open:
            self._is_open = False
            self._report(Ended(self._channel, reason))
