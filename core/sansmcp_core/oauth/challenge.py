"""Reads `WWW-Authenticate` (RFC 9110 section 11.6.1, RFC 6750 section 3, RFC 9449 section 7.1)."""

import re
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
