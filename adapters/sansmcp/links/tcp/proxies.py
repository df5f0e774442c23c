"""Which proxy serves a host. Pure: the environment is an argument."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from sansmcp_core import ConnectError, Tcp, Url, parse_url

_ENTRY = re.compile(r"\[(.*)\](?::(\d{1,5}))?|([^:]*):(\d{1,5})")


class CannotConnect(Exception):
    """Why a connection cannot be made, in words that follow "Cannot connect to URL: "."""


class Proxy(NamedTuple):
    """A proxy to use. `str()` names it without its password."""

    url: Url
    source: str  # the setting that named it

    @property
    def headers(self) -> list[tuple[str, str]]:
        return [("proxy-authorization", self.url.basic_credentials)] if self.url.user else []

    def __str__(self) -> str:
        return f"the proxy {self.url.authority} (from {self.source})"


def choose_proxy(target: Tcp, given: str | None, environ: Mapping[str, str]) -> Proxy | None:
    """Raises `CannotConnect` for a proxy that cannot be used: going around it could break the network's rules."""
    if given:
        return _read(given, "HttpOptions.proxy")
    names = ["https_proxy" if target.tls else "http_proxy", "all_proxy"]
    for source, text in (_variable(name, environ) for name in names):
        if text:
            is_direct = is_loopback(target.host) or is_exempt(target, _variable("no_proxy", environ)[1])
            return None if is_direct else _read(text, source)
    return None


@lru_cache(64)
def is_loopback(host: str) -> bool:
    """By OAuth's own rule, which lets a token go to such a host unencrypted since it never leaves the machine."""
    from sansmcp_core.oauth.addresses import Reach, reach

    return reach(host.lower()) is Reach.LOOPBACK


def _variable(name: str, environ: Mapping[str, str]) -> tuple[str, str]:
    """Lower case wins, even if empty. Under CGI, a request's Proxy header sets HTTP_PROXY, so that one is not ours."""
    if name not in environ and not (name == "http_proxy" and "REQUEST_METHOD" in environ):
        name = name.upper()
    return name, environ.get(name, "").strip()


def _read(text: str, source: str) -> Proxy:
    if re.match(r"socks\w*://", text, re.IGNORECASE):
        raise CannotConnect(
            f"{source} names a SOCKS proxy, which the built-in transport does not speak; "
            "install httpx2[socks] and pass an httpx2 client as http_client"
        )
    # A stray character in a password makes the user into the host, and part of the password into a port or a path.
    with suppress(ConnectError):
        url = parse_url(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.target == "/" and "#" not in text:
            return Proxy(url, source)
    raise CannotConnect(
        f"{source} is not a proxy's URL; write it as http://user:password@host:port, "
        "with any / ? # or @ in the password percent-encoded"
    )


def is_exempt(target: Tcp, no_proxy: str) -> bool:
    """An entry is `*`, a name with all below it, an address or a network; a name or an address may have a port."""
    for entry in no_proxy.lower().replace(",", " ").split():
        host, port = entry, None
        if parts := _ENTRY.fullmatch(entry):
            host, port = parts[1] or parts[3] or "", parts[2] or parts[4]
        if entry == "*" or ((port is None or int(port) == target.port) and _covers(host, target.host)):
            return True
    return False


def _covers(pattern: str, host: str) -> bool:
    from ipaddress import ip_address, ip_network

    try:
        address = ip_address(host)
    except ValueError:
        address = None
    try:
        if address is not None:
            return address in ip_network(pattern, strict=False)
        name = parse_url("http://" + pattern.lstrip("*.")).host  # so that an international name may be typed as such
    except (ValueError, ConnectError):
        return False
    return f".{host.rstrip('.')}".endswith(f".{name.rstrip('.')}")
