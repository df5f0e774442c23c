"""Sends a request again wherever `policy.py` allows."""

from attrs import evolve

from sansmcp_core.http.evidence import was_turned_away
from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import RedirectError

from .policy import REDIRECTS, follow_redirect


class Redirects:
    """Wraps an `Http`, so that a listener hears only of the last response, or of a `RedirectError`."""

    def __init__(self, inner: Http) -> None:
        self._inner = inner

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        return _RedirectedExchange(self._inner, port, exchange, listener)

    def release(self) -> None:
        self._inner.release()


class _RedirectedExchange:
    """One exchange, through each of its hops."""

    def __init__(self, inner: Http, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._inner = inner
        self._port = port
        self._exchange = exchange
        self._listener = listener
        self.on_sent, self.on_body, self.on_end = listener.on_sent, listener.on_body, listener.on_end
        self._followed = 0
        self._running = inner.start(port, exchange, self)

    def stop(self, drain: bool = False) -> None:
        self._running.stop(drain)

    def on_head(self, head: HttpHead) -> None:
        if head.status not in REDIRECTS:
            if self._followed:
                head = evolve(head, url=self._exchange.url)
            self._listener.on_head(head)
            return
        self._running.stop(drain=True)
        limit = self._port.limits.max_redirects
        try:
            url = follow_redirect(self._exchange.url, head.status, head.get("location"), self._followed, limit)
        except RedirectError as error:
            if was_turned_away(head):
                error.may_have_run = False
            self._listener.on_end(error)
        else:
            self._followed += 1
            self._exchange = evolve(self._exchange, url=url)
            self._running = self._inner.start(self._port, self._exchange, self)
