"""The protocol's revisions, the `_meta` keys that it reserves, and which other keys may change a server's answer."""

from collections.abc import Mapping
from typing import Any

import attrs

REVISIONS: tuple[str, ...] = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")
LEGACY = REVISIONS[:4]  # these open with the `initialize` handshake
MODERN = REVISIONS[4:]
LATEST_LEGACY = LEGACY[-1]
LATEST = REVISIONS[-1]
BATCHING = "2025-03-26"  # the one revision that has JSON-RPC batches

PROTOCOL_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID_KEY = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK_KEY = "io.modelcontextprotocol/related-task"
NEUTRAL_META = frozenset({"progressToken", "traceparent", "tracestate", "baggage"})
PROTOCOL_PREFIX = "io.modelcontextprotocol/"


@attrs.frozen
class Span:
    """The revisions from `first` to `last`, both included. An end left out is open."""

    first: str | None = None
    last: str | None = None

    def __contains__(self, revision: object) -> bool:
        # Revisions are ISO dates, so they sort as text.
        return isinstance(revision, str) and (self.first or revision) <= revision <= (self.last or revision)


ALWAYS = Span()
SINCE_2025_03 = Span("2025-03-26")
SINCE_2025_06 = Span("2025-06-18")
SINCE_2025_11 = Span("2025-11-25")
ONLY_2025_11 = Span("2025-11-25", "2025-11-25")
LEGACY_ERA = Span(last=LATEST_LEGACY)
MODERN_ERA = Span(MODERN[0])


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
