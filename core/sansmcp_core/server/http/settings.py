"""Who may use an endpoint, and how much they can make it hold."""

import re
from collections.abc import Iterable
from typing import Any

from attrs import Attribute, field, frozen

from sansmcp_core.protocol.checks import check_positive
from sansmcp_core.protocol.config import MIB
from sansmcp_core.protocol.errors import UsageError, excerpt

_AUTHORITY = re.compile(r"(?:([a-z0-9_.-]+)|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://" + _AUTHORITY.pattern)


def split_authority(text: str) -> tuple[str, str] | None:
    """The name and the port in a Host header. The port may be empty."""
    found = _AUTHORITY.fullmatch(text.lower())
    return (found[1] or found[2], found[3] or "") if found else None


def _each(values: str | Iterable[str]) -> list[str]:
    return [value.strip().lower() for value in ([values] if isinstance(values, str) else values)]


def _hosts(values: str | Iterable[str]) -> frozenset[str]:
    names = set()
    for value in _each(values):
        if (parts := split_authority(value)) is None:
            raise UsageError(f"{excerpt(value)!r} is not a host: write it as mcp.example.com")
        names.add(parts[0])
    return frozenset(names)


def _origins(values: str | Iterable[str]) -> frozenset[str]:
    origins = set()
    for value in _each(values):
        if not _ORIGIN.fullmatch(origin := value.removesuffix("/")):
            raise UsageError(f"{excerpt(value)!r} is not an origin: write it as https://app.example.com")
        origins.add(origin.removesuffix(":443" if origin.startswith("https:") else ":80"))  # as a browser writes it
    return frozenset(origins)


def _token(value: str | None) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value.strip()):
        raise UsageError("The token must be one word of ASCII text")
    return value.strip()


def _positive(_: object, attribute: "Attribute[Any]", value: object) -> None:
    check_positive(attribute.name, value)


@frozen(kw_only=True)
class ServingOptions:
    """Who may use an HTTP server of ours, and its limits. With no `token`, only programs on this machine are served.

    `allowed_hosts` are the names, beside those of loopback, by which clients reach it. `allowed_origins` are the web
    pages that may use it.

    An idle session ends after `idle_seconds`, or sooner if a new one needs its place.
    """

    token: str | None = field(default=None, converter=_token, repr=False)
    allowed_hosts: frozenset[str] = field(default=frozenset(), converter=_hosts)
    allowed_origins: frozenset[str] = field(default=frozenset(), converter=_origins)
    path: str = "/mcp"
    max_body_bytes: int = field(default=16 * MIB, validator=_positive)
    max_requests: int = field(default=1024, validator=_positive)  # open at once, streams included
    max_sessions: int = field(default=32, validator=_positive)  # each may have a server's process to itself
    idle_seconds: float = field(default=1800.0, validator=_positive)

    def __attrs_post_init__(self) -> None:
        if self.allowed_hosts and self.token is None:
            raise UsageError("A token is required, since a host name lets other machines reach the server")
        if not self.path.startswith("/"):
            raise UsageError("path must start with a slash")
