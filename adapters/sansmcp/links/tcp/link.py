"""The link for a `Tcp` or `Unix` target: a non-blocking socket, perhaps through a proxy, perhaps with TLS."""

from __future__ import annotations

import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from sansmcp.links.options import HttpOptions
from sansmcp.runtime.reactor import Cancel, Link, Reactor, Report
from sansmcp.runtime.threads import in_thread
from sansmcp_core import EOF, KILL, Ended, How, Received, Tcp, Tunnel, Unix, Url, Writable

from .dial import Dial, explain
from .proxies import CannotConnect, Proxy, choose_proxy

if TYPE_CHECKING:
    from ssl import SSLContext

    from .tls import Tls

READ_SIZE = 64 * 1024  # for each wake-up, so that one busy socket cannot starve the loop
WRITE_SIZE = 256 * 1024
CUT_AFTER_HANDSHAKE = (
    "the server hung up straight after the TLS handshake, "
    "as one does that requires a client certificate or refuses it; check HttpOptions.cert"
)

# A step of connecting yields a blocking function to have it run in a thread, or None to be sent the next bytes.
ConnectSteps: TypeAlias = Generator[Callable[[], Any] | None, Any, None]


class TcpOpener:
    """Opens the links of one client, and holds what they share: the proxy settings and the TLS context.

    With `for_pool`, its links serve an `Http1` that was given `proxy_headers`; otherwise they may carry any protocol.
    `server` is the only address that `HttpOptions.unix_socket` stands for, so that a sign-in elsewhere goes elsewhere.
    """

    def __init__(self, options: HttpOptions, *, for_pool: bool = True, server: Url | None = None) -> None:
        self._options = options
        self.for_pool = for_pool
        self._server = server
        self._lock = threading.Lock()
        self._context: SSLContext | None = None
        # A copy, since the pool and the link must agree on whether a connection leads to a proxy.
        names = [name for name in os.environ if name.lower().endswith("_proxy") or name == "REQUEST_METHOD"]
        self._environ = {name: os.environ[name] for name in names} if options.trust_env else {}

    def open(self, reactor: Reactor, channel: int, target: Tcp | Unix, report: Report) -> Link:
        return TcpLink(self, reactor, channel, target, report)

    def socket_for(self, target: Tcp) -> str | None:
        """The path of the Unix socket that stands for `target`, if one does."""
        path, server = self._options.unix_socket, self._server
        # Port 443 is where a redirect from http to https leads.
        is_server = server is None or (target.host == server.host and target.port in (server.port, 443))
        return os.fspath(path) if path is not None and is_server else None

    def proxy_for(self, target: Tcp) -> Proxy | None:
        if self.socket_for(target) is not None:
            return None
        return choose_proxy(target, self._options.proxy, self._environ)

    def proxy_headers(self, url: Url) -> list[tuple[str, str]] | None:
        """Plain HTTP is handed to a proxy as it is, since most allow tunnels to port 443 alone."""
        try:
            proxy = self.proxy_for(Tcp(url.host, url.port)) if url.scheme == "http" else None
        except CannotConnect:  # the link reports it
            return None
        return proxy.headers if proxy else None

    def start_tls(self, host: str) -> tuple[Tls, bool]:
        """Blocks. Also says whether the handshake will."""
        from . import tls

        with self._lock:
            if self._context is None:
                self._context = tls.make_context(self._options)
        return tls.Tls(self._context, host), tls.SYSTEM_VERIFIES


class TcpLink:
    """One connection: it dials, opens a tunnel and shakes hands as needed, and then moves bytes."""

    def __init__(self, opener: TcpOpener, reactor: Reactor, channel: int, target: Tcp | Unix, report: Report) -> None:
        path = target.path if isinstance(target, Unix) else opener.socket_for(target)
        if isinstance(target, Unix):
            target = Tcp("localhost", 0)
        self._opener = opener
        self._reactor = reactor
        self._channel = channel
        self._target = target
        self._report = report
        self._proxy: Proxy | None = None
        self._socket: socket.socket | None = None
        self._layers: list[Tls] = []  # from the socket inward
        self._steps: ConnectSteps | None = self._connect()  # None once connected
        self._blame = ""  # names the proxy for as long as a failure would be the proxy's
        self._silent_end: str | None = None  # what it means if the peer hangs up now
        self._early: list[bytes | None] = []  # written before it was connected
        self._queue: deque[memoryview | None] = deque()  # not yet encrypted; None is the end
        self._wire: bytes | memoryview = b""  # what the socket has yet to take
        self._backed_up = self._finishing = self._closed = False
        self._answered = False  # a response has come since the last write
        dial = Dial(reactor, self._dialled)
        self._cancel: Cancel = dial.cancel
        if path is not None:
            self._first_hop = target.host, target.port
            dial.start_unix(path)
            return
        try:
            self._proxy = opener.proxy_for(target)
            self._blame = f"{self._proxy} failed: " if self._proxy else ""
            self._first_hop = (
                (self._proxy.url.host, self._proxy.url.port) if self._proxy else (target.host, target.port)
            )
            dial.start(*self._first_hop)
        except (CannotConnect, RuntimeError) as error:  # the second if no thread can be started
            self._end(str(error))

    def write(self, data: bytes | None) -> None:
        if self._steps is not None:
            self._early.append(data)
        elif not self._closed:
            if data and self._answered and self._peer_has_left():
                self._release()
                self._report(Ended(self._channel, unsent=True))
            else:
                self._answered = False
                self._send(data)

    def close(self, how: How) -> None:
        if how is KILL:
            self._release()
        elif how is not EOF:
            self._end(None)
        else:
            self.write(None)

    def _release(self) -> None:
        if not self._closed:
            self._closed = True
            self._cancel()
            self._steps, self._wire = None, b""
            self._queue.clear()
            if self._socket is not None:
                self._reactor.watch(self._socket.fileno(), None, None)
                self._socket.close()

    def _end(self, reason: str | None) -> None:
        if not self._closed:
            self._release()
            self._report(Ended(self._channel, reason and self._blame + reason))

    # Connecting

    def _dialled(self, sock: socket.socket, error: BaseException | None) -> None:
        if error is not None:
            self._end(explain(error, *self._first_hop))
        else:
            self._socket = sock
            self._reactor.watch(sock.fileno(), self._read, None)
            self._advance(None, None)

    def _connect(self) -> ConnectSteps:
        proxy, target = self._proxy, self._target
        if proxy and proxy.url.scheme == "https":
            yield from self._secure(proxy.url.host)
        self._blame = ""
        if proxy and (target.tls or not self._opener.for_pool):
            self._silent_end = f"{proxy} hung up without opening a tunnel; check its scheme and port"
            tunnel = Tunnel(proxy.url, target, str(proxy))
            self._send(tunnel.request)
            while not tunnel.receive((yield None)):
                pass
        if target.tls:
            yield from self._secure(target.host)

    def _secure(self, host: str) -> ConnectSteps:
        self._silent_end = (
            "the server hung up during the TLS handshake; "
            "check that the port speaks TLS, and whether it requires a client certificate (HttpOptions.cert)"
        )
        tls, blocks = yield partial(self._opener.start_tls, host)
        while True:
            done = (yield tls.shake_hands) if blocks else tls.shake_hands()
            self._send(tls.outgoing.read())
            if done:
                break
            tls.incoming.write((yield None))
        self._layers.append(tls)
        self._silent_end = CUT_AFTER_HANDSHAKE if tls.on_trial else None

    def _advance(self, value: Any, error: BaseException | None) -> None:
        assert self._steps is not None
        try:
            job = self._steps.send(value) if error is None else self._steps.throw(error)
            if job is not None:
                self._watch(None)
                self._cancel = in_thread(self._reactor, job, self._resume)
        except StopIteration:
            self._steps = None
            self._queue.extend(None if data is None else memoryview(data) for data in self._early)
            self._early.clear()
            self._report(Writable(self._channel))
            self._flush()
        except Exception as raised:
            self._end(explain(raised, *self._first_hop))

    def _resume(self, value: Any, error: BaseException | None) -> None:
        self._watch(self._read)
        self._advance(value, error)

    def _watch(self, on_readable: Callable[[], None] | None) -> None:
        assert self._socket is not None
        self._reactor.watch(self._socket.fileno(), on_readable, self._flush if self._backed_up else None)

    # Moving bytes

    def _receive(self) -> tuple[bytes, bool]:
        """What one `recv` gives, decrypted, and whether the stream has ended."""
        assert self._socket is not None
        data = self._socket.recv(READ_SIZE)
        ended = not data
        for layer in self._layers:
            data = layer.decrypt(data)
            ended = ended or layer.ended
        return data, ended

    def _peer_has_left(self) -> bool:
        """Look at a connection that is about to be used again, since the loop may not have yet.

        Its end may have come right behind the last answer, or while the loop was blocked. Between two exchanges, all
        that a server can send is its farewell, such as a 408.
        """
        try:
            if not any(layer.ended for layer in self._layers) and not any(self._receive()):
                return any(self._receive())  # that was TLS's own business, such as a session ticket
            return True
        except BlockingIOError:
            return False
        except (OSError, CannotConnect):
            return True

    def _read(self) -> None:
        if self._closed:
            return
        try:
            data, ended = self._receive()
        except BlockingIOError:
            return
        except (OSError, CannotConnect) as error:
            self._end((isinstance(error, OSError) and self._silent_end) or explain(error, *self._first_hop))
            return
        if self._steps is not None:
            if data:
                self._advance(data, None)
        elif data or not ended:
            self._silent_end = None
            if data:
                self._answered = self._opener.for_pool  # other protocols may have more to say, unasked
                self._report(Received(self._channel, data))
        if ended and not self._closed:
            if self._silent_end is None:
                self._report(Received(self._channel, b""))
            self._end(self._silent_end)

    def _send(self, data: bytes | None) -> None:
        self._queue.append(None if data is None else memoryview(data))
        if not self._backed_up:
            self._flush()

    def _flush(self) -> None:
        """One `send` for each call."""
        if self._closed:
            return
        assert self._socket is not None
        sent = 0
        try:
            if not self._wire and self._queue:
                self._wire = self._next_piece()
            if self._wire:
                sent = self._socket.send(self._wire)
                self._wire = self._wire[sent:]
            if self._finishing and not self._wire:
                self._socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:  # reading will report it, after any answer that the server gave before it hung up
            self._wire = b""
            self._queue.clear()
        was, self._backed_up = self._backed_up, bool(self._wire or self._queue)
        if was != self._backed_up:
            self._watch(self._read)
        if self._steps is None and (was != self._backed_up or (was and sent)):
            self._report(Writable(self._channel, not self._backed_up))

    def _next_piece(self) -> memoryview:
        piece, layers = self._queue.popleft(), self._layers
        if piece is None:
            self._finishing = True
            piece, layers = memoryview(layers[-1].finish() if layers else b""), layers[:-1]
        elif layers and len(piece) > WRITE_SIZE:
            self._queue.appendleft(piece[WRITE_SIZE:])
            piece = piece[:WRITE_SIZE]
        for layer in reversed(layers):
            piece = memoryview(layer.encrypt(piece))
        return piece
