"""URLs, parsed once and shown without their secrets."""

import re
from base64 import b64encode
from ipaddress import IPv6Address
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from .errors import ConnectError, excerpt
from .redaction import redact_path, redact_url

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
MAX_URL_LENGTH = 64 * 1024
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f]*:[0-9a-f:.]+")
_ANY_URL = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*):/(?:/(?:(?P<user>[^/?#]*)@)?)?(?P<host>[^/?#]*)(?P<target>[^#]*)(?:#.*)?"
)
_KEPT = "%/?:@!$&'()*+,;=[]"  # all else in a path or query is percent-encoded


class Url(NamedTuple):
    """`str()` leaves out the query, the user and any key in the path; `full` is the URL to request."""

    scheme: str
    host: str
    port: int
    target: str  # path and query
    user: str = ""  # "name:password" as it was typed

    @property
    def origin(self) -> tuple[str, str, int]:
        """The scheme, host and port: what two URLs must share to share credentials."""
        return self.scheme, self.host, self.port

    @property
    def authority(self) -> str:
        """The host and any unusual port, as in a Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS.get(self.scheme, 0) else f"{host}:{self.port}"

    @property
    def path(self) -> str:
        """The target without its query."""
        return self.target.partition("?")[0]

    @property
    def full(self) -> str:
        """The URL to request: with its query, and without its user."""
        return f"{self.scheme}://{self.authority}{self.target}"

    @property
    def basic_credentials(self) -> str:
        """The user and password as the value of an Authorization header."""
        return "Basic " + b64encode(unquote_to_bytes(self.user if ":" in self.user else self.user + ":")).decode()

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{excerpt(redact_path(self.path))}"

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def parse_url(text: str, base: Url | None = None, *, websocket: bool = False) -> Url:
    """Read an http or https URL, relative to `base` if given. Raises `ConnectError` saying what to fix.

    With `websocket`, ws and wss URLs are read too.
    """
    if len(text) > MAX_URL_LENGTH:
        raise ConnectError(f"The URL {redact_url(text)!r} is over {MAX_URL_LENGTH:,} characters long")
    try:
        parts = urlsplit(urljoin(base.full, text.strip()) if base else text.strip())
        if parts.scheme not in (DEFAULT_PORTS if websocket else ("http", "https")):
            raise ConnectError(f"The URL {redact_url(text)!r} must start with http:// or https://")
        host = parts.hostname or ""
        if "[" in parts.netloc.rpartition("@")[2]:
            IPv6Address(host)  # before Python 3.11.4, `urlsplit` takes anything in brackets
        if not host.isascii():
            import idna  # the standard library's codec follows IDNA 2003, which maps some names to others

            host = idna.encode(host, uts46=True).decode()
        port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
        if not (port and _HOST.fullmatch(host)):
            raise ValueError("bad host or port")
        target = quote((parts.path or "/") + ("?" + parts.query if parts.query else ""), _KEPT)
        return Url(parts.scheme, host, port, target, quote(parts.netloc.rpartition("@")[0], _KEPT))
    except ValueError:
        raise ConnectError(f"The URL {redact_url(text)!r} is not valid: check its host and port") from None


def server_url(text: str) -> Url:
    """The server that a URL of any scheme names, for signing in. A WebSocket goes by the http URL of its handshake."""
    found = _ANY_URL.fullmatch(text.strip())
    if found is None or found["scheme"].lower() in DEFAULT_PORTS:
        url = parse_url(text, websocket=True)
        return url._replace(scheme=url.scheme.replace("ws", "http"))
    # Only its transport knows what such a URL means. It may name several hosts, or none.
    host, port = found["host"].lower(), 0
    if plain := re.fullmatch(r"(?:([^:\[\]]+)|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?", host):
        host, port = plain[1] or plain[2], int(plain[3] or 0)
    target = "/" + quote(found["target"].removeprefix("/"), _KEPT)
    return Url(found["scheme"].lower(), quote(host, ":%" if plain else "%"), port, target, found["user"] or "")
