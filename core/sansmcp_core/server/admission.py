"""Which revision a request is in: the one that its `_meta` names, or else that of the handshake before it."""

import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from sansmcp_core import models
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
    MCPError,
    excerpt,
)
from sansmcp_core.protocol.jsonrpc import Json, quote
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, Method
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, LEGACY, MODERN, PROTOCOL_VERSION_KEY

from .invocation import OpenRequest


class Terms(NamedTuple):
    revision: str
    capabilities: Json  # the client's


def admit(
    id: str | int, name: str, params: Any, spoken: Sequence[str], agreed: Terms | None, served: Container[str]
) -> OpenRequest:
    """Hold a request to its revision. Raises `MCPError`, or `ShapeError` for its params."""
    meta = codec.structure(params, models.RequestParams).meta or {}
    revision, capabilities = _terms(name, params, meta, spoken, agreed)
    method = CLIENT_REQUESTS.get(name) or Method(name, params=models.RequestParams)
    if name not in served or revision not in method.span:
        raise MCPError(METHOD_NOT_FOUND, f"Method not found: {excerpt(name)}")
    return OpenRequest(id, method, codec.structure(params, method.params_type), params, revision, capabilities, meta)


def _terms(name: str, params: Json, meta: Json, spoken: Sequence[str], agreed: Terms | None) -> Terms:
    legacy, modern = ([each for each in spoken if each in era] for era in (LEGACY, MODERN))
    if name == "initialize" and meta.get(PROTOCOL_VERSION_KEY) not in modern:
        wanted = params.get("protocolVersion")
        if not legacy:
            raise _unsupported(wanted, spoken)
        return Terms(wanted if wanted in legacy else legacy[-1], {})
    if modern and PROTOCOL_VERSION_KEY in meta:
        if meta[PROTOCOL_VERSION_KEY] not in modern:
            raise _unsupported(meta[PROTOCOL_VERSION_KEY], modern)  # no other would do, if it were sent again
        if (capabilities := meta.get(CLIENT_CAPABILITIES_KEY)) is None:
            raise codec.ShapeError(f"_meta lacks {CLIENT_CAPABILITIES_KEY}")
        codec.structure(capabilities, models.ClientCapabilities)
        return Terms(meta[PROTOCOL_VERSION_KEY], capabilities)
    if agreed is not None:
        return agreed
    # A ping needs no handshake, and an old server should tell a probe that it knows no such method.
    if legacy and (name == "ping" or (name == "server/discover" and not modern)):
        return Terms(legacy[-1], {})
    ways = (["send initialize first"] if legacy else []) + ([f"put {PROTOCOL_VERSION_KEY} in _meta"] if modern else [])
    raise MCPError(INVALID_PARAMS, f"The request has no protocol revision: {', or '.join(ways)}")


def _unsupported(wanted: Any, spoken: Sequence[str]) -> MCPError:
    data = {"supported": list(spoken), "requested": quote(wanted)}
    return MCPError(UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", data)


def earlier_answers(params: Json) -> Json:
    """What a modern request brings: the answers of the latest round, and in its state those of the rounds before."""
    try:
        return dict(json.loads(params.get("requestState") or "{}").items()) | dict(params.get("inputResponses") or {})
    except (ValueError, AttributeError, RecursionError):
        raise codec.ShapeError("requestState is not one that this server gave") from None
