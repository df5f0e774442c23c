"""Which parts of a request's `_meta` may change a server's answer, and telling two such sets apart."""

from collections.abc import Mapping
from typing import Any

NEUTRAL_META = frozenset({"progressToken", "traceparent", "tracestate", "baggage"})
PROTOCOL_PREFIX = "io.modelcontextprotocol/"


def without_neutral(meta: Mapping[str, Any]) -> dict[str, Any]:
    """The application's own members, such as a tenant: not tracing, nor what the protocol itself defines."""
    return {
        key: value for key, value in meta.items() if key not in NEUTRAL_META and not key.startswith(PROTOCOL_PREFIX)
    }


def digest(members: Mapping[str, Any] | None) -> str:
    """Equal for equal members, in any order, and "" for none. They may be secrets, so they are not kept."""
    if not members:
        return ""
    from hashlib import sha256  # most programs never get here, and need not load OpenSSL for it

    return sha256(repr(sorted(members.items())).encode()).hexdigest()
