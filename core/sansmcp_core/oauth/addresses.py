"""Where a sign-in may lead. These decide on the text of a URL alone: no name is looked up."""

import re
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from sansmcp_core.protocol.errors import AuthError, ConnectError, excerpt
from sansmcp_core.protocol.urls import Url, parse_url, server_url

_ENDS_IN_A_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_CARRY_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"), ip_network("::/96"))  # in their last 32 bits


class Reach(IntEnum):
    """How near to us a host is. Metadata from one host may not send us to a nearer one."""

    PUBLIC = 0
    PRIVATE = 1
    DISGUISED = 2  # such as 127.1 or 0x7f000001, which some resolvers read as an address and others as a name
    LOOPBACK = 3


def reach(host: str) -> Reach:
    """An IPv6 address that carries an IPv4 one is judged by that."""
    name = host.rstrip(".")
    if name == "localhost" or name.endswith(".localhost"):
        return Reach.LOOPBACK
    try:
        address = ip_address(host)
    except ValueError:
        return Reach.DISGUISED if ":" in name or _ENDS_IN_A_NUMBER.search(name) else Reach.PUBLIC
    if isinstance(address, IPv6Address) and int(address) > 1:
        carried = IPv4Address(int(address) % 2**32) if any(address in each for each in _CARRY_IPV4) else None
        if (inner := carried or address.sixtofour) is not None:
            return min(reach(str(inner)), Reach.DISGUISED)
        if address.is_site_local:
            return Reach.PRIVATE
    if address.is_loopback or address.is_unspecified:
        return Reach.LOOPBACK
    return Reach.PUBLIC if address.is_global and not address.is_multicast else Reach.PRIVATE


def is_secure(url: Url) -> bool:
    """With a scheme that we do not know, it is for the transport to keep a token from being overheard."""
    return url.scheme != "http" or reach(url.host) is Reach.LOOPBACK


def speaks_http(url: Url) -> bool:
    """Whether the server can be asked for its metadata."""
    return url.scheme in ("http", "https")


def endpoint(text: str, what: str, named_by: Url | None = None, allow_private: bool = False) -> Url:
    """The URL, if signing in may use it. `named_by` is who supplied it, unless the user did."""
    try:
        url = parse_url(text)._replace(user="")
    except ConnectError:
        shown = excerpt(text.partition("?")[0].rpartition("@")[2], 60)
        raise AuthError(f"The {what} is not an http or https URL: {shown!r}") from None
    if named_by is not None and not allow_private and reach(url.host) > reach(named_by.host):
        raise AuthError(
            f"{named_by} names {url} as the {what}. That is a local or private address, and is not contacted; "
            "if you trust the server, set allow_private=True"
        )
    if not is_secure(url):
        raise AuthError(f"The {what} is {url}, but OAuth needs https for any host other than loopback")
    return url


def canonical(url: Url) -> str:
    """The server's name as a resource. The query is left out, since it often holds a key."""
    return f"{url.scheme}://{url.authority}{'' if url.path == '/' else url.path}"


def server_name(url: Url) -> str:
    """What the store calls this endpoint."""
    return canonical(url).rstrip("/")


def is_same_issuer(one: str, other: str) -> bool:
    """Issuers are compared as text (RFC 8414 section 3.3), but a slash after a bare origin changes no URL."""
    shorter, longer = sorted((one, other), key=len)
    return one == other or (longer == f"{shorter}/" and shorter.count("/") == 2)


def covers(resource: str, url: Url) -> bool:
    """Whether `resource` is `url` or one of its parents."""
    try:
        parent = server_url(resource)
    except ConnectError:
        return False
    return parent.origin == url.origin and f"{url.path}/".startswith(parent.path.rstrip("/") + "/")
