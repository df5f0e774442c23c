"""All that is taken from the inside of httpx2, which offers no way to interrupt a request, or to see its pool or proxy.

Where a later version hides one of these, exchanges still work, and only that refinement is lost.
"""

import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any
from urllib.request import getproxies

import httpx2

USUAL_POOL_SIZE = 100
MAX_WRAPPERS = 4  # around one transport
CANCEL = 8  # HTTP/2's error code
# The methods of h2's state machine that httpcore2 calls from whichever thread has a request on the connection.
H2_METHODS = (
    *("send_headers", "send_data", "end_stream", "reset_stream", "ping", "data_to_send"),
    *("receive_data", "acknowledge_received_data", "increment_flow_control_window"),
)


def pool_size(client: Any) -> int:
    with suppress(AttributeError):
        return int(client._transport._pool._max_connections)
    return USUAL_POOL_SIZE


def is_traced(client: Any) -> bool:
    """Whether all its transports are httpx2's own, which announce a request before they write it."""
    with suppress(AttributeError):
        transports = filter(None, [client._transport, *client._mounts.values()])
        return all(type(each).__module__.startswith("httpx2") and hasattr(each, "_pool") for each in transports)
    return False


def has_connections(client: Any, url: httpx2.URL) -> bool:
    """Whether a request for `url` ends in httpcore2, which traces it. A mock or an app in this process does not."""
    with suppress(AttributeError):
        return any(_pools([client._transport_for_url(url)]))
    return False


def may_use_http2(client: Any) -> bool:
    with suppress(AttributeError):
        return any(pool._http2 for pool in _pools([client._transport, *client._mounts.values()]))
    return False


def past_environment_proxy(client: Any, url: httpx2.URL) -> Any:
    """The client or, if it would hand `url` to a proxy that the environment names, a twin that connects directly.

    The twin has the same connections, cookies and hooks. httpx2 does not record where a proxy came from, so one that
    the user gave is passed by too if the environment names the same.
    """
    with suppress(AttributeError):
        transport = client._transport_for_url(url)
        if client.trust_env and transport is not client._transport:
            proxy = transport._pool._proxy_url
            if (proxy.host, proxy.port) in _environment_proxies():
                client = copy(client)
                client._mounts = {}
    return client


def _environment_proxies() -> Iterator[tuple[bytes, int | None]]:
    for scheme, text in getproxies().items():
        if scheme in ("http", "https", "all"):
            with suppress(httpx2.InvalidURL):
                url = httpx2.URL(text if "://" in text else f"http://{text}")
                yield url.raw_host, url.port


def connection_of(client: Any, request: Any) -> Any:
    """The connection that carries a request named in a `trace` event, or None. The event does not say which."""
    with suppress(AttributeError):
        for pool in _pools([client._transport, *client._mounts.values()]):
            for entry in list(pool._requests):
                # For a proxy the request is made anew, but it keeps its `trace`.
                if entry.request.extensions.get("trace") is request.extensions["trace"]:
                    connection = entry.connection
                    while inner := getattr(connection, "_connection", None):  # past the layers that dial and tunnel
                        connection = inner
                    return connection
    return None


def _pools(transports: Iterable[Any], depth: int = MAX_WRAPPERS) -> Iterator[Any]:
    """Also those of the transports that the user has wrapped, to retry or to log."""
    for transport in transports:
        if hasattr(getattr(transport, "_pool", None), "_requests"):
            yield transport._pool
        elif depth and (hasattr(transport, "handle_request") or hasattr(transport, "handle_async_request")):
            yield from _pools(list(getattr(transport, "__dict__", {}).values()), depth - 1)


def network_stream(connection: Any) -> Any:
    return getattr(connection, "_network_stream", None)


def make_thread_safe(connection: Any) -> None:
    """Put locks around an HTTP/2 connection's state and its TLS. Without them, threads can lose frames, or drop it."""
    from .shared_tls import SharedTls  # it needs httpcore2, which a browser lacks

    lock = threading.RLock()

    def locked(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with lock:
            return method(*args, **kwargs)

    with suppress(AttributeError):
        for name in H2_METHODS:
            if name not in vars(state := connection._h2_state):
                setattr(state, name, partial(locked, getattr(state, name)))
        if "read" not in (stream := connection._network_stream).__dict__:
            sock = stream.get_extra_info("socket")
            # Through an https:// proxy, the socket's TLS is the proxy's, and the server's is an `SSLObject` inside it.
            if isinstance(sock, ssl.SSLSocket) and not isinstance(stream.get_extra_info("ssl_object"), ssl.SSLObject):
                shared = SharedTls(sock)
                stream.read, stream.write = shared.read, shared.write


def reset_stream(connection: Any, stream_id: int) -> None:
    """Queue the frame that tells the server of a dropped HTTP/2 stream. httpcore2 never sends it."""
    connection._h2_state.reset_stream(stream_id, CANCEL)


def flush(connection: Any, request: Any) -> Any:
    """Blocks, or returns what to await."""
    return connection._write_outgoing_data(request)


def interrupt_stream(connection: Any, request: Any, stream_id: int) -> None:
    """Reset an HTTP/2 stream and release the thread that waits on it, sparing the connection. Blocks."""
    from h2.events import StreamReset

    with connection._state_lock:
        reset_stream(connection, stream_id)
        connection._events[stream_id].append(StreamReset(stream_id=stream_id))
        connection._h2_state.ping(b"sansmcp!")  # its echo ends the read in which the thread is blocked
    flush(connection, request)
