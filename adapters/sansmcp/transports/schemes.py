"""Which function makes the transport for a URL's scheme: ours, one registered in code, or an installed package's."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from sansmcp_core import ConnectError, UsageError, redact_url
from sansmcp_core.protocol.errors import printable

GROUP = "sansmcp.transports"  # of entry points
HTTP = ("http", "https")
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"  # RFC 3986, section 3.1

# It is given the URL and, if it has parameters of these names, `credentials` and `connect_timeout`.
Connector: TypeAlias = Callable[..., Any]


def websocket(url: str, credentials: Any, connect_timeout: float) -> Any:
    from sansmcp.websocket import WebSocket

    return WebSocket(url, headers=credentials.headers, connect_timeout=connect_timeout)


_BUILT_IN: dict[str, Connector] = {"ws": websocket, "wss": websocket}
_registered: dict[str, Connector] = {}


def register_transport(scheme: str, connect: Connector | None) -> None:
    """Have `connect(url)` give the target for each URL with this scheme, whatever is installed. None undoes it.

    A package does the same with an entry point in the group `sansmcp.transports`. Register a scheme before you load a
    server file that uses it. `http`, `https`, `ws` and `wss` cannot be taken over. Connecting raises `ConnectError` for
    a scheme that no package claims, that two claim, or whose package fails to load.

    - `connect` must not block. It is called again when a connection needs new streams, so an `@asynccontextmanager` can
      be the function itself.
    - It gets `connect_timeout`, in seconds, and `credentials`, a `TransportCredentials`, only if it has parameters of
      those names. Without `credentials`, a client's headers or token function are a `UsageError`.
    - If it returns an http or ws URL, the client's settings go with that.
    - The URL's password, its query and any key in its path are kept out of errors.
    """
    if not isinstance(scheme, str) or not re.fullmatch(_SCHEME, scheme):
        raise UsageError('A scheme is what a URL has before "://", such as "nats"')
    if (scheme := scheme.lower()) in (*HTTP, *_BUILT_IN):
        raise UsageError(f"The scheme {scheme} is built in, and cannot be taken over")
    if connect is None:
        _registered.pop(scheme, None)
    elif callable(connect):
        _registered[scheme] = connect
    else:
        raise UsageError("register_transport takes a function of the URL, which returns a client's target")


def scheme_of(url: str) -> str:
    """In lower case, or "" if the text does not start with one."""
    found = re.match(rf"\s*({_SCHEME}):/", url)
    return found[1].lower() if found else ""


def is_http(url: str) -> bool:
    """A text with no scheme counts, since the HTTP transports say what it lacks."""
    return scheme_of(url) in ("", *HTTP)


def known_schemes() -> list[str]:
    """All that have a transport. No package is loaded."""
    return list(dict.fromkeys([*HTTP, *_BUILT_IN, *sorted([*_registered, *_installed()])]))


def is_known(scheme: str) -> bool:
    return scheme in (*HTTP, *_BUILT_IN, *_registered) or scheme in _installed()


def how_urls_start() -> str:
    """For an error about one that does not."""
    *others, last = (f"{scheme}://" for scheme in known_schemes())
    return f"{', '.join(others)} or {last}"


def connector_for(url: str) -> Connector:
    """For a URL that is not HTTP's. Raises `ConnectError` unless exactly one transport can serve it."""
    scheme = scheme_of(url)
    if (connect := _BUILT_IN.get(scheme) or _registered.get(scheme)) is not None:
        return connect
    points = _installed().get(scheme, [])
    if not points:
        raise ConnectError(
            f"The URL {redact_url(url)!r} must start with {how_urls_start()}: no transport for its scheme is installed"
        )
    packages = " and ".join(sorted(point.dist.name for point in points))
    if len(points) > 1:
        raise ConnectError(f"The packages {packages} each claim {scheme}://: uninstall all but one")
    try:
        loaded: Connector = points[0].load()
    except Exception as error:
        cause = printable(f"{type(error).__name__}: {error}")
        raise ConnectError(f"The package {packages} failed to load its transport for {scheme}://: {cause}") from error
    if not callable(loaded):
        raise ConnectError(f"The package {packages} names {points[0].value} for {scheme}://, which is no function")
    return loaded


def _installed() -> dict[str, list[Any]]:
    """The entry points, by scheme. Reading them takes tens of milliseconds, which a built-in scheme never pays."""
    from importlib.metadata import entry_points

    found: dict[str, list[Any]] = {}
    for point in entry_points(group=GROUP):
        if re.fullmatch(_SCHEME, point.name):
            found.setdefault(point.name.lower(), []).append(point)
    return found
