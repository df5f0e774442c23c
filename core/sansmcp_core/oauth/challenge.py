"""Reads `WWW-Authenticate` (RFC 9110 section 11.6.1, RFC 6750 section 3, RFC 9449 section 7.1), and what it demands."""

import re
from enum import Enum
from typing import NamedTuple

from sansmcp_core.machine.io import Headers

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]++"
# A scheme or a parameter. Servers leave URLs unquoted and commas out, so neither is insisted on.
_PART = re.compile(rf'({_TOKEN})(?:[ \t]*+=[ \t]*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SCOPE = re.compile(r"[!#-\[\]-~]+")


class Challenge(NamedTuple):
    """What the Bearer and DPoP challenges of one response say, taken together."""

    error: str = ""
    description: str = ""
    scopes: tuple[str, ...] = ()
    resource_metadata: str = ""
    needs_dpop: bool = False  # Bearer is not on offer


def read_challenge(headers: Headers) -> Challenge:
    schemes: set[str] = set()
    found: dict[str, str] = {}
    for header, value in headers:
        if header != "www-authenticate":
            continue
        scheme = ""
        for part in _PART.finditer(value):
            name, quoted, bare = part.groups()
            if quoted is None and bare is None:
                schemes.add(scheme := name.lower())
            elif scheme in ("bearer", "dpop"):
                found.setdefault(name.lower(), bare if quoted is None else _ESCAPE.sub(r"\1", quoted))
    return Challenge(
        found.get("error", ""),
        found.get("error_description", ""),
        split_scopes(found.get("scope", "")),
        found.get("resource_metadata", ""),
        "dpop" in schemes and "bearer" not in schemes,
    )


def split_scopes(*texts: str) -> tuple[str, ...]:
    """The scopes in all of `texts`, in order and once each."""
    return tuple(dict.fromkeys(word for text in texts for word in text.split() if _SCOPE.fullmatch(word)))


class Remedy(Enum):
    """What was done to get a token. A request counts these, so that its tries have an end."""

    NONE = "nothing new was asked of the provider"
    REFRESH = "a refresh"
    GRANT = "a new grant"


class Demand:
    """Why a flow runs. `status` is 401 or 403, or 0 if nothing has been refused yet."""

    def __init__(self, status: int = 0, challenge: Challenge | None = None, *, may_refresh: bool = True) -> None:
        self.status = status
        self.challenge = challenge or Challenge()
        self.may_refresh = may_refresh and status == 401  # a refresh brings no more scope
        self.has_caller = False  # a call is waiting, so a browser that opens is no surprise
        self.led_to_sign_in = False  # so the requests that wait may go on as whoever has signed in
        self.scopes: tuple[str, ...] = ()

    def join(self, status: int, challenge: Challenge, has_caller: bool) -> None:
        """One more request waits for the flow."""
        self.has_caller |= has_caller
        if status == self.status:
            self.scopes = split_scopes(*self.scopes, *challenge.scopes)
