"""What a `Session` does with a request that the bridge passes on. Results stay dicts, so nothing in them is lost."""

from __future__ import annotations

from typing import Any

from attrs import define, field

from sansmcp_core.client.calls import fetch
from sansmcp_core.client.exchange import exchange
from sansmcp_core.client.features import tasks
from sansmcp_core.client.negotiation.identity import capabilities, on_behalf_of
from sansmcp_core.client.negotiation.negotiator import describe
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.client.version_gating.sending import encode_params, gate
from sansmcp_core.protocol.call import BuiltIn, Request, Steps
from sansmcp_core.protocol.config import LOG_LEVELS
from sansmcp_core.protocol.errors import ServerError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, CLIENT_INFO_KEY, LOG_LEVEL_KEY
from sansmcp_core.protocol.tool_rules import without_denied


@define(eq=False)
class Forwarded(Request[Json]):
    """A caller's request, with the facts about that caller which a modern server is told in each request."""

    capabilities: Json | None = None  # this and `client_info` are None if they equal the connection's
    client_info: Json | None = field(default=None, repr=False)
    log_level: str | None = None  # the lowest level that the caller wants
    asks_for_logs: bool = False  # if so, a server of the handshake era must be sent `logging/setLevel` first

    def leave_connection(self, capabilities: Json, client_info: Json | None) -> None:
        """Keep the facts that it shared with its connection, since the next is opened with another caller's."""
        if self.capabilities is None:
            self.capabilities = capabilities
        if self.client_info is None:
            self.client_info = client_info


@BuiltIn
def introduce(run: Runner[Json], shared: Shared) -> Steps[Json]:
    """What the server has said of itself."""
    run.deadline.stop()  # negotiation has a timeout of its own
    yield from run.connected(is_entering=True)
    assert run.connection.server is not None
    return describe(run.connection.server, run.connection.answer).to_wire()


@BuiltIn
def set_level(run: Runner[Json], shared: Shared) -> Steps[Json]:
    """For `logging/setLevel`. A modern server is told the level with each request instead."""
    yield from run.connected()
    if run.connection.modern or not run.connection.offers("logging"):
        return {}
    result = yield from exchange(run, "logging/setLevel", run.request.params)
    run.connection.note_log_level(run.request.params["level"])
    return result


@BuiltIn
def forward(run: Runner[Json], shared: Shared) -> Steps[Json]:
    """The complete result, after any input rounds or task."""
    request, connection, catalogue = run.request, run.connection, shared.catalogue
    assert isinstance(request, Forwarded)
    if not connection.ready:
        yield from run.connected()
    if request.asks_for_logs and request.log_level and not connection.modern:
        yield from _lower_level(run, request.log_level)
    method = gate(run)
    params = encode_params(run, method)
    if connection.modern and (meta := _caller_meta(run, request)):
        params = {**(params or {}), "_meta": (params or {}).get("_meta", {}) | meta}
    elif params and not connection.modern:
        # An older server takes no answers in advance, and will send its own requests for them.
        params.pop("inputResponses", None)
    if method.name == "tools/call":
        assert params is not None
        if catalogue.lacks_marks(params["name"]):
            yield from catalogue.learn(run, params["name"])
        if connection.has_legacy_tasks and (yield from tasks.support(run, shared, params["name"])) == "required":
            return (yield from tasks.run_legacy(run, shared, params))
    changes = catalogue.changes
    result = yield from fetch(run, shared, method, params)
    if method.name == "tools/list":
        return without_denied(catalogue.take(result, changes), run.port.config.tool_rules)
    return result


def _caller_meta(run: Runner[Any], request: Forwarded) -> Json:
    meta: Json = {}
    if request.capabilities is not None:
        own = capabilities(run.port.config, run.connection.extensions, run.revision)
        meta[CLIENT_CAPABILITIES_KEY] = on_behalf_of(request.capabilities, own, run.revision)
    if request.client_info is not None:
        meta[CLIENT_INFO_KEY] = request.client_info
    if request.log_level is not None:
        meta[LOG_LEVEL_KEY] = request.log_level
    return meta


def _lower_level(run: Runner[Any], level: str) -> Steps[None]:
    """Lower the server's log level if need be. Its callers share one level, so the lowest that any wants applies."""
    connection = run.connection
    if connection.offers("logging") and connection.log_level not in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]:
        connection.note_log_level(level)
        try:
            yield from exchange(run, "logging/setLevel", {"level": level})
        except ServerError as error:
            run.port.warn("log", f"The server's log level could not be set: {error}")
