"""The seam inside HTTP: something that performs exchanges, and something that hears how they go.

`Http1` performs them on TCP channels and `Exchanges` hands them to the driver's own HTTP client. Wrappers such as
`Redirects` are an `Http` around another.
"""

from collections import OrderedDict
from collections.abc import Callable
from math import inf
from typing import Protocol

from attrs import evolve

from sansmcp_core.machine.io import ChannelInput, Ended, HttpExchange, HttpHead, Received, Writable
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.errors import ConnectError, ConnectionClosedError, MCPError, excerpt
from sansmcp_core.protocol.urls import Url

DRAIN_WAIT = 1.0  # seconds for the unwanted rest of a response, which is cheaper than a new connection
MAX_DRAINING = 64  # at once: a server that never ends its responses must not use up the descriptors or a pool
COMPRESSIONS = ("gzip", "deflate", "br", "zstd", "compress")  # other values, such as "utf-8", are harmless mistakes


class Listener(Protocol):
    """Hears of one exchange, in this order, and never from inside `start` or `stop`."""

    def on_sent(self) -> None:
        """The request may have left."""

    def on_head(self, head: HttpHead) -> None: ...

    def on_body(self, data: bytes) -> None: ...

    def on_end(self, error: MCPError | None) -> None: ...


class Running(Protocol):
    def stop(self, drain: bool = False) -> None:
        """Tell the listener nothing more. With `drain` the response may end by itself; without, it is cut."""


class Http(Protocol):
    """Performs the exchanges of an HTTP binding: `Http1` or `Exchanges`, perhaps inside `Cookies` or `Authorized`."""

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        """Begin an exchange, of which `listener` hears the rest."""

    def release(self) -> None:
        """Close what no listener is using, such as idle connections. `start` may follow."""


class Exchanges:
    """Each exchange is a channel of its own, for a driver that brings an HTTP client.

    `one_user` promises that this client makes every request as the same user. Without it, nothing private is kept
    from one call to the next. A function is asked before each call, until it first says no.

    `pool_size` is the most connections that this client opens. Calls leave a part of them to urgent exchanges, such as
    the replies that a server is waiting for, and wait their turn here for up to `pool_timeout` seconds.
    """

    def __init__(
        self, *, one_user: bool | Callable[[], bool] = False, pool_size: int | None = None, pool_timeout: float = 30.0
    ) -> None:
        self.one_user = one_user
        self._pool_timeout = pool_timeout
        self._queue = Queue(inf if pool_size is None else max(1, pool_size - max(2, pool_size // 10)), pool_timeout)
        self._draining: dict[_Exchange, None] = {}

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        running = _Exchange(self, port, exchange, listener)
        self._queue.enter(running)
        return running

    def release(self) -> None:
        for exchange in list(self._draining):
            exchange.stop()


class _Exchange:
    """One exchange, waiting in the queue or running on a channel."""

    def __init__(self, pool: Exchanges, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self.port = port
        self.exchange = exchange
        self._pool = pool
        self._listener: Listener | None = listener
        self._timer = port.timer(self.stop)
        self._sent = self._headed = False
        self._channel: int | None = None

    def begin(self) -> None:
        self._channel = self.port.open(self.exchange, self._handle)
        # The driver's client may write before it can say so, so only a failure to connect proves otherwise.
        self.port.soon(lambda: self._listener.on_sent() if self._listener else None)

    def waited_too_long(self) -> None:
        self._end(f"timed out after {self._pool._pool_timeout:g} s (the HTTP client's pool timeout and limits)")

    def stop(self, drain: bool = False) -> None:
        self._listener = None
        draining = self._pool._draining
        if drain and len(draining) < MAX_DRAINING and self._channel in self.port.channels:
            draining[self] = None
            self._timer.set(self.port.now + DRAIN_WAIT)
            return
        draining.pop(self, None)
        self._timer.cancel()
        self._pool._queue.leave(self)
        if self._channel is not None:
            self.port.drop(self._channel)

    def _end(self, reason: object) -> None:
        listener = self._listener
        self.stop()
        if listener is not None:
            listener.on_end(self._explain(reason))

    def _handle(self, input: ChannelInput) -> None:
        listener = self._listener
        if isinstance(input, Ended):
            self._end(input.reason)
        elif isinstance(input, Writable):
            self._sent = True
        elif isinstance(input, Received) and listener is not None:
            self._sent = True
            if not isinstance(input.data, HttpHead):
                if input.data and self._headed:
                    listener.on_body(input.data)
            elif not self._headed:
                self._headed = True
                listener.on_head(input.data if input.data.request else evolve(input.data, request=self.exchange))

    def _explain(self, reason: object) -> MCPError | None:
        if self._sent:
            return (
                ConnectionClosedError(f"The connection to {self.exchange.url} was lost: {reason}") if reason else None
            )
        return cannot_connect(self.exchange.url, reason)


def cannot_connect(url: Url, reason: object) -> MCPError:
    error = ConnectError(f"Cannot connect to {url}: {reason or 'the connection closed at once'}")
    error.may_have_run = False  # even after a redirect, whose first hop was written
    return error


def unwanted_compression(head: HttpHead) -> str | None:
    """What to say of a server that has compressed this response to `Accept-Encoding: identity`. None if it has not."""
    encoding = head.get("content-encoding")
    if encoding and any(name in encoding.lower() for name in COMPRESSIONS):
        return f"compressed its response ({excerpt(encoding, 40)}) although asked not to"
    return None


class Queued(Protocol):
    """One exchange, as the queue sees it."""

    port: FullPort
    exchange: HttpExchange

    def begin(self) -> None:
        """Its turn has come."""

    def waited_too_long(self) -> None:
        """Its turn has not come in time. It must `leave`."""


class Queue:
    """Lets `places` exchanges run at once, in the order of their coming. An urgent one neither waits nor counts."""

    def __init__(self, places: float, timeout: float) -> None:
        self._places = places
        self._timeout = timeout
        self._running: set[Queued] = set()
        self._waiting: OrderedDict[Queued, Timer] = OrderedDict()

    def enter(self, queued: Queued) -> None:
        if queued.exchange.urgent:
            queued.begin()
        elif len(self._running) < self._places and not self._waiting:
            self._running.add(queued)
            queued.begin()
        else:
            self._waiting[queued] = queued.port.after(self._timeout, queued.waited_too_long)

    def leave(self, queued: Queued) -> None:
        """Free the exchange's place in the queue or in the pool."""
        self._running.discard(queued)
        if self._waiting:
            if (timer := self._waiting.pop(queued, None)) is not None:
                timer.cancel()
            # Not at once: the freed connection may be idle by then, and closing must not start each waiting call.
            queued.port.soon(self._admit)

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._places:
            queued, timer = self._waiting.popitem(last=False)
            timer.cancel()
            self._running.add(queued)
            queued.begin()
