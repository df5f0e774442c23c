"""One `HttpExchange` as a call of the app, by version 2.3 of ASGI's HTTP protocol.

From 2.4 a server raises from `send` once the client has gone, and Starlette then stops listening for
`http.disconnect`. A silent stream would never hear that its call was cancelled.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import anyio

from sansmcp.runtime.reactor import Callback, Reactor, Report
from sansmcp.runtime.reporting import log_failure
from sansmcp_core import KILL, Ended, How, HttpExchange, HttpHead, Input, Received, Writable
from sansmcp_core.http.exchanges import unwanted_compression

from .calling import App, AsgiEvent, Changes, call_app, describe
from .lifespan import Lifespan

CLIENT_ADDRESS = "127.0.0.1", 50000  # middleware expects one, though there is no socket
PLAIN_TEXT = "text/plain"


def scope_of(exchange: HttpExchange, state: dict[str, Any]) -> AsgiEvent:
    url = exchange.url
    headers = [("host", url.authority), ("accept-encoding", "identity"), *exchange.headers]
    if exchange.body or exchange.method == "POST":
        headers.append(("content-length", str(len(exchange.body))))
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": exchange.method,
        "scheme": url.scheme,
        "path": unquote(url.path),
        "raw_path": url.path.encode(),
        "query_string": url.target.partition("?")[2].encode(),
        "root_path": "",
        "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in headers],
        "client": CLIENT_ADDRESS,
        "server": (url.host, url.port),
        "state": dict(state),
    }


class AsgiLink:
    """The link. `write` and `close` belong to the client's reactor, and the rest to the loop that `post` calls on."""

    def __init__(
        self, reactor: Reactor, channel: int, exchange: HttpExchange, report: Report, post: Callable[[Callback], None]
    ) -> None:
        self._reactor = reactor
        self._channel = channel
        self._exchange = exchange
        self._report = report
        self._post = post
        self._is_closed = False  # by the client
        self._changes = Changes()
        self._gave_body = False
        self._head: HttpHead | None = None
        self._is_complete = False  # the app has sent all of its response
        self._has_ended = False  # and the client has been told so
        self._unread = 0  # reports that are on their way to the client

    def write(self, data: Any) -> None:
        """Never called: the body comes with the target."""

    def close(self, how: How) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._post(self._changes.announce)
            if how is not KILL:
                self._report(Ended(self._channel))

    async def run(self, app: App, lifespan: Lifespan) -> None:
        if (failure := await lifespan.started()) is not None:
            self._end(f"the app failed to start: {failure}")
        elif not self._is_closed:
            self._tell(Writable(self._channel))
            self._finish(await call_app(app, scope_of(self._exchange, lifespan.state), self._receive, self._send))

    async def _receive(self) -> AsgiEvent:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not (self._gave_body or self._is_over()):
            self._gave_body = True
            return {"type": "http.request", "body": self._exchange.body, "more_body": False}
        if self._is_over():
            await anyio.lowlevel.checkpoint()  # an app that asks again and again must not keep the loop to itself
        await self._changes.until(self._is_over)
        return {"type": "http.disconnect"}

    async def _send(self, message: AsgiEvent) -> None:
        kind = message["type"]
        if self._is_over():
            await anyio.lowlevel.checkpoint()
        elif kind == "http.response.start" and self._head is None:
            pairs = message.get("headers", ())
            headers = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in pairs]
            self._head = HttpHead(int(message["status"]), headers)
            self._tell(Received(self._channel, self._head))
        elif kind == "http.response.body" and self._head is not None:
            if body := bytes(memoryview(message.get("body", b""))):
                if complaint := unwanted_compression(self._head):
                    self._end(f"the app {complaint}")
                    return
                self._tell(Received(self._channel, body))
            if message.get("more_body"):
                await anyio.lowlevel.checkpoint()
                await self._changes.until(lambda: not self._unread or self._is_closed)  # so that nothing piles up
            else:
                self._is_complete = True
                self._changes.announce()
                if not self._may_take_a_cause():
                    self._end()
        else:
            expected = "http.response.start" if self._head is None else "http.response.body"
            raise RuntimeError(f"Expected the ASGI message {expected!r}, not {kind!r}")

    def _is_over(self) -> bool:
        return self._is_closed or self._is_complete

    def _may_take_a_cause(self) -> bool:
        """Starlette sends a bare 500, and only then raises the reason. The core waits a moment for an error's body."""
        head = self._head
        return head is not None and head.status == 500 and (head.get("content-type") or "").startswith(PLAIN_TEXT)

    def _finish(self, error: BaseException | None) -> None:
        """The app has returned. As under a server, a fault is a 500, or cuts a response that has begun."""
        if error is not None:
            log_failure("The ASGI app", error)
        cause = (
            "the app returned before it had answered in full" if error is None else f"the app raised {describe(error)}"
        )
        if self._head is None:
            self._tell(Received(self._channel, HttpHead(500, [("content-type", PLAIN_TEXT)])))
            self._tell(Received(self._channel, cause.encode(errors="replace")))
        elif not self._is_complete:
            self._end(cause)
        elif error is not None:
            self._tell(Received(self._channel, f" ({cause})".encode(errors="replace")))
        self._end()

    def _end(self, reason: str | None = None) -> None:
        self._tell(Ended(self._channel, reason))
        self._has_ended = self._is_complete = True
        self._changes.announce()

    def _tell(self, input: Input) -> None:
        def deliver() -> None:
            if not self._is_closed:
                self._report(input)
            self._post(was_read)

        def was_read() -> None:
            self._unread -= 1
            self._changes.announce()

        if not (self._has_ended or self._is_closed):
            self._unread += 1
            self._reactor.call_soon(deliver)
