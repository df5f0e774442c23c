"""Cookies (RFC 6265) go back to the origin that set them and to no other, whatever their Domain says.

Load balancers use them to keep a session on one server.
"""

import re
from math import inf
from typing import NamedTuple

from attrs import evolve

from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import has_one_user
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.urls import Url

from .dates import read_date
from .exchanges import Http, Listener, Running

MAX_COOKIES = 50
MAX_COOKIE_BYTES = 4096
MAX_JAR_BYTES = 16 * 1024  # servers refuse a request whose head is much longer
LONG_AGO = 1_735_689_600  # the start of 2025, which stands in for a missing Date header, as the core has no clock
# AWS's load balancers set these anew in every response. They choose a machine, and say nothing of who is calling.
ROUTING_COOKIES = frozenset({"AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS"})
_PAIR = re.compile(r"([!-:<>-~]+)[ \t]*=[ \t]*([ -~]*)")


class CookieKey(NamedTuple):
    """A cookie replaces an earlier one with the same key."""

    origin: tuple[str, str, int]
    path: str
    name: str


Jar = dict[CookieKey, tuple[str, float]]  # a value and its expiry; the one set last is last


class Cookies:
    """Wraps an `Http`: keeps the cookies that responses set, and adds them to later requests of the same account."""

    def __init__(self, inner: Http) -> None:
        self._inner = inner
        self.one_user = has_one_user(inner)
        self.identify = getattr(inner, "identify", None)
        self._unnamed = Account()  # for exchanges that no binding of ours has made

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        if exchange.bare:
            return self._inner.start(port, exchange, listener)
        account = exchange._account or self._unnamed
        if account.cookies:
            exchange = _with_cookies(account.cookies, exchange, port.now)
        return self._inner.start(port, exchange, _CookieCollector(account, port, exchange.url, listener))

    def release(self) -> None:
        self._inner.release()


def _with_cookies(jar: Jar, exchange: HttpExchange, now: float) -> HttpExchange:
    origin, path = exchange.url.origin, exchange.url.path
    keys = [key for key, (_, ends) in jar.items() if ends > now and key.origin == origin and _under(path, key.path)]
    if not keys:
        return exchange
    keys.sort(key=lambda key: -len(key.path))
    renewed = {key.name for key in keys}
    # HTTP allows one Cookie header, so the user's own is merged in.
    given = (pair.strip() for name, value in exchange.headers if name == "cookie" for pair in value.split(";"))
    pairs = [pair for pair in given if pair and pair.partition("=")[0] not in renewed]
    pairs += [f"{key.name}={jar[key][0]}" for key in keys]
    others = [header for header in exchange.headers if header[0] != "cookie"]
    return evolve(exchange, headers=[*others, ("cookie", "; ".join(pairs))])


def _keep(jar: Jar, line: str, url: Url, head: HttpHead, now: float) -> None:
    if len(line) > 2 * MAX_COOKIE_BYTES:
        return
    first, *rest = line.split(";")
    pair = _PAIR.fullmatch(first.strip())
    attributes = {name.strip().lower(): value.strip() for name, _, value in (each.partition("=") for each in rest)}
    if not pair or len(pair[0]) > MAX_COOKIE_BYTES or ("secure" in attributes and url.scheme != "https"):
        return
    path = attributes.get("path", "")
    key = CookieKey(url.origin, path if path.startswith("/") else url.path.rpartition("/")[0] or "/", pair[1])
    jar.pop(key, None)
    if (lifetime := _lifetime(attributes, head)) > 0:
        jar[key] = pair[2], now + lifetime
    while len(jar) > MAX_COOKIES or _size(jar) > MAX_JAR_BYTES:
        del jar[next(iter(jar))]


def _identity(jar: Jar) -> dict[CookieKey, str]:
    """The cookies by which a server may know its user, as one does whose tool signs in."""
    return {key: value for key, (value, _) in jar.items() if key.name not in ROUTING_COOKIES}


def _size(jar: Jar) -> int:
    return sum(len(key.name) + len(value) for key, (value, _) in jar.items())


def _under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder if folder.endswith("/") else folder + "/")


def _lifetime(attributes: dict[str, str], head: HttpHead) -> float:
    if re.fullmatch("-?[0-9]+", attributes.get("max-age", "")):
        return float(attributes["max-age"])
    if (expires := read_date(attributes.get("expires", ""))) is None:
        return inf
    now = read_date(head.get("date") or "")
    return expires - (LONG_AGO if now is None else now)


class _CookieCollector:
    """Passes a response on, having put its cookies in the jar."""

    def __init__(self, account: Account, port: FullPort, url: Url, listener: Listener) -> None:
        self._account = account
        self._jar: Jar = account.cookies  # the one that the request was sent with
        self._port = port
        self._url = url
        self._listener = listener
        self.on_sent, self.on_body, self.on_end = listener.on_sent, listener.on_body, listener.on_end

    def on_head(self, head: HttpHead) -> None:
        if head.get("set-cookie") is not None:
            before = _identity(self._jar)
            for name, line in head.headers:
                if name == "set-cookie":
                    _keep(self._jar, line, self._url, head, self._port.now)
            if _identity(self._jar) != before:
                self._account.doubt()
        self._listener.on_head(head)
