"""Who is let in. All of it is decided from a request's head, before any of its body is read.

| A request                                                  | Gets | Because                                          |
|------------------------------------------------------------|------|--------------------------------------------------|
| whose Host is not loopback, nor allowed                    | 403  | a web page can point its own name at loopback    |
| whose Origin is not the endpoint's own, nor allowed        | 403  | a web page can post to any address               |
| from another machine, when there is no token               | 403  | a mounted app cannot know where it is listening  |
| without the token, when there is one                       | 401  |                                                  |

With a token, any IP address is a good Host too, since a page's name is never one.
"""

from collections.abc import Mapping
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address

from .refusals import HttpRefusal
from .settings import ServingOptions, split_authority

METHODS = "GET, POST, DELETE"


def is_loopback(host: str) -> bool:
    if host in ("localhost", "127.0.0.1"):
        return True
    address = _address(host)
    return address is not None and (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def check_source(options: ServingOptions, headers: Mapping[str, str], peer: str | None) -> None:
    """`peer` is the client's address, or None if it came by no network."""
    host, port = split_authority(headers.get("host", "")) or ("", "")
    if not (is_loopback(host) or host in options.allowed_hosts or (options.token and _address(host))):
        raise HttpRefusal(403, "This server does not answer to the name in the Host header")
    if "origin" in headers and (origin := headers["origin"].lower()) not in options.allowed_origins:
        scheme, _, authority = origin.partition("://")
        page = split_authority(authority) if scheme in ("http", "https") else None
        if not (page and page[1] == port and (page[0] == host or (is_loopback(page[0]) and is_loopback(host)))):
            raise HttpRefusal(403, "This server does not allow the page in the Origin header")
    if options.token is None and peer is not None and not is_loopback(peer):
        raise HttpRefusal(403, "This server has no token, so it serves only its own machine")


def check_token(options: ServingOptions, headers: Mapping[str, str]) -> None:
    if options.token is None:
        return
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise HttpRefusal(401, "This server needs a bearer token", headers={"www-authenticate": "Bearer"})
    if not compare_digest(token.strip().encode(errors="replace"), options.token.encode()):
        raise HttpRefusal(
            401, "The bearer token is wrong", headers={"www-authenticate": 'Bearer error="invalid_token"'}
        )


def cors_headers(options: ServingOptions, method: str, headers: Mapping[str, str]) -> dict[str, str]:
    """What a browser needs in order to let an allowed page send the request, and read the response."""
    if (origin := headers.get("origin", "").lower()) not in options.allowed_origins:
        return {}
    granted = {"access-control-allow-origin": origin, "vary": "origin"}
    if method != "OPTIONS":
        return granted | {"access-control-expose-headers": "mcp-session-id, www-authenticate"}
    # A star covers the headers that a tool names, but never Authorization.
    return granted | {"access-control-allow-methods": METHODS, "access-control-allow-headers": "authorization, *"}
