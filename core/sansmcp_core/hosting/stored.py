"""The stored catalogue: what a server offered when it last ran, as text that a later run can read.

Version 1 is one JSON object. `key` is the name that it was stored under. `protocolVersion`, `capabilities`,
`serverInfo`, `instructions` and `tools` are as the server gave them; `serverInfo` and `instructions` may be null.

It only saves a start, so whatever cannot be read, a later version included, counts as missing.
"""

from __future__ import annotations

import json
from hashlib import sha256

from attrs import frozen

from sansmcp_core import models
from sansmcp_core.client.connection import Connection
from sansmcp_core.client.negotiation import identity
from sansmcp_core.machine.events import Ready
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from sansmcp_core.protocol.revisions import LATEST_LEGACY, REVISIONS

VERSION = 1


def key_of(entry: str, connection: Connection) -> str:
    """A digest of all that a server's offer may depend on: its entry, who is asking, and what that client can do."""
    config = connection.config
    client = config.client_info and config.client_info.name
    can_do = identity.capabilities(config, connection.extensions, LATEST_LEGACY)
    parts = [entry, connection.account.name, config.mode, config.strict, client, can_do]
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


@frozen
class StoredCatalogue:
    """`tools` includes those that a rule denies, since a later run may have other rules."""

    key: str
    server: Ready
    tools: tuple[models.Tool, ...]

    def write(self) -> str:
        server = self.server
        return write_exactly(
            {
                "version": VERSION,
                "key": self.key,
                "protocolVersion": server.protocol_version,
                "capabilities": server.server_capabilities.to_wire(),
                "serverInfo": server.server_info and server.server_info.to_wire(),
                "instructions": server.instructions,
                "tools": [tool.to_wire() for tool in self.tools],
            }
        )

    @classmethod
    def read(cls, key: str, text: object) -> StoredCatalogue | None:
        """None unless `text` is a whole catalogue that was stored under this key."""
        try:
            match read_exactly(text) if isinstance(text, str | bytes) else None:
                case {
                    "version": version,
                    "key": stored_key,
                    "protocolVersion": str(revision),
                    "capabilities": dict(capabilities),
                    "serverInfo": dict() | None as info,
                    "instructions": str() | None as instructions,
                    "tools": list(tools),
                } if (version, stored_key) == (VERSION, key) and revision in REVISIONS:
                    named = None if info is None else models.Implementation.from_wire(info)
                    server = Ready(revision, models.ServerCapabilities.from_wire(capabilities), named, instructions)
                    return cls(key, server, tuple(map(models.Tool.from_wire, tools)))
        except (ValueError, RecursionError):
            pass
        return None
