"""Finding a host and connecting to the first of its addresses that answers."""

import errno
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

from sansmcp.runtime.reactor import Cancel, Done, Reactor
from sansmcp.runtime.threads import in_thread
from sansmcp_core import ConnectError
from sansmcp_core.protocol.errors import printable, shortage_in

from .proxies import CannotConnect

SocketAddress: TypeAlias = tuple[int, Any]  # a family, and what `connect` takes

HEAD_START = 0.25  # seconds that one address has before the next is tried beside it (RFC 8305)
BACKLOG_WAIT = 0.02  # seconds until a Unix socket whose backlog is full is tried again
KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}  # where they exist
# Python has no words for a Winsock code that it did not raise itself, and Windows' own run to whole paragraphs.
WINSOCK = {
    10013: "Windows does not permit the connection; check the firewall",  # WSAEACCES
    10048: "no local port is free",  # WSAEADDRINUSE
    10050: "the network is down",  # WSAENETDOWN
    10052: "the connection was lost",  # WSAENETRESET
    10053: "the connection was aborted by this machine",  # WSAECONNABORTED
    10054: "the connection was reset by the other side",  # WSAECONNRESET
    10060: "the connection timed out",  # WSAETIMEDOUT
    10064: "the host is down",  # WSAEHOSTDOWN
    10106: "Winsock could not start; check that SYSTEMROOT is in the environment",  # WSAEPROVIDERFAILEDINIT
    11001: "no such host is known",  # WSAHOST_NOT_FOUND
    11002: "the name server did not answer",  # WSATRY_AGAIN
    11004: "the name has no address",  # WSANO_DATA
}


def alternate(addresses: Sequence[SocketAddress]) -> list[SocketAddress]:
    """IPv6 and IPv4 by turns, so that a family with no route cannot hold up the other."""
    families: dict[int, list[SocketAddress]] = {}
    for address in dict.fromkeys(addresses):
        families.setdefault(address[0], []).append(address)
    return [address for turn in zip_longest(*families.values()) for address in turn if address]


def look_up(host: str, port: int, flags: int = 0) -> list[SocketAddress]:
    # As bytes, since a name is ASCII by now and text would load the `idna` codec.
    found = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM, flags=flags)
    return alternate([(family, address) for family, _, _, _, address in found])


def explain(error: BaseException, host: str, port: int) -> str:
    if isinstance(error, socket.gaierror):
        return f"the host {host} was not found ({words(error)}); check its spelling and the network"
    if isinstance(error, ConnectionRefusedError):
        return f"the connection to port {port} was refused; check the port, and that the server is running"
    if isinstance(error, OSError) and error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL):
        return f"there is no route to {host}; check the network, and whether it needs a proxy or a VPN"
    return str(error) if isinstance(error, CannotConnect | ConnectError) else words(error)


def words(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in WINSOCK:
        return WINSOCK[error.errno]
    text = printable((getattr(error, "strerror", None) or str(error))[:300].rstrip("."))
    return shortage_in(error) or text or type(error).__name__


def failure_of(code: int) -> OSError:
    """The exception for a socket's SO_ERROR."""
    return OSError(code, f"Winsock error {code}" if sys.platform == "win32" else os.strerror(code))


def most_telling(errors: Sequence[BaseException]) -> BaseException:
    """A refusal shows that the host is there, which says more than the failure of another family of addresses."""
    return max(errors, key=lambda error: isinstance(error, ConnectionRefusedError))


class Dial:
    """Races a host's addresses. `done` gets a non-blocking socket or an error, perhaps before `start` returns."""

    def __init__(self, reactor: Reactor, done: Done) -> None:
        self._reactor = reactor
        self._done = done
        self._untried: list[SocketAddress] = []
        self._racing: set[socket.socket] = set()
        self._errors: list[OSError] = []
        self._stop_waiting: Cancel | None = None

    def start(self, host: str, port: int) -> None:
        try:
            addresses = look_up(host, port, socket.AI_NUMERICHOST)
        except OSError:
            self._stop_waiting = in_thread(self._reactor, partial(look_up, host, port), self._found)
        else:
            self._found(addresses, None)

    def start_unix(self, path: str) -> None:
        """A Unix socket connects at once or not at all, so nothing is raced."""
        try:
            sock = _connected_to(os.path.expanduser(path))
        except BlockingIOError:
            again = partial(self.start_unix, path)
            self._stop_waiting = self._reactor.call_at(self._reactor.now() + BACKLOG_WAIT, again)
        except (OSError, ValueError) as error:
            advice = "check the path, and that the server is running"
            self._done(
                None, CannotConnect(f"the socket '{printable(path)}' cannot be opened ({words(error)}); {advice}")
            )
        else:
            self._done(sock, None)

    def cancel(self) -> None:
        self._wait_no_more()
        for sock in list(self._racing):
            self._forget(sock)
            sock.close()

    def _wait_no_more(self) -> None:
        stop, self._stop_waiting = self._stop_waiting, None
        if stop is not None:
            stop()

    def _forget(self, sock: socket.socket) -> None:
        self._racing.remove(sock)
        self._reactor.watch(sock.fileno(), None, None)

    def _found(self, addresses: list[SocketAddress], error: BaseException | None) -> None:
        if error is not None:
            self._done(None, error)
        else:
            self._untried = addresses
            self._try_next()

    def _try_next(self) -> None:
        self._wait_no_more()
        while self._untried:
            try:
                sock = _connecting(*self._untried.pop(0))
            except OSError as error:
                self._errors.append(error)
                continue
            self._racing.add(sock)
            self._reactor.watch(sock.fileno(), None, partial(self._settled, sock))
            if self._untried:
                self._stop_waiting = self._reactor.call_at(self._reactor.now() + HEAD_START, self._try_next)
            return
        if not self._racing:
            self._done(None, most_telling(self._errors))

    def _settled(self, sock: socket.socket) -> None:
        if sock not in self._racing:
            return
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._forget(sock)
            sock.close()
            self._errors.append(failure_of(code))
            self._try_next()
        elif _is_connected(sock):  # the news may have been for an earlier socket with the same number
            self._forget(sock)
            self.cancel()
            self._done(sock, None)


def _is_connected(sock: socket.socket) -> bool:
    try:
        return bool(sock.getpeername())
    except OSError:
        return False


def _connected_to(path: str) -> socket.socket:
    if (family := getattr(socket, "AF_UNIX", None)) is None:
        raise OSError("Python has no Unix sockets on this system")
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        sock.connect(path)
    except (OSError, ValueError):
        sock.close()
        raise
    return sock


def _connecting(family: int, address: Any) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A stream of notifications may be silent for hours: probes keep a NAT's entry and find a dead peer.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEP_ALIVE.items():
            with suppress(AttributeError, OSError):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        with suppress(BlockingIOError):
            sock.connect(address)
    except OSError:
        sock.close()
        raise
    return sock
