"""The procedures for listing and calling tools."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from sansmcp_core import models
from sansmcp_core.client.calls import fetch, resolve, send
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.client.version_gating.reading import read_result
from sansmcp_core.client.version_gating.sending import encode_params, gate
from sansmcp_core.models import codec
from sansmcp_core.protocol.call import BuiltIn, Request, Steps
from sansmcp_core.protocol.errors import ProtocolError, excerpt
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.tool_rules import without_denied

from .catalogue import PLAIN

OUTPUT_SCHEMAS_SINCE = "2025-06-18"


@BuiltIn
def list_tools(run: Runner[Any], shared: Shared) -> Steps[Any]:
    yield from run.connected()
    method = gate(run)
    changes = shared.catalogue.changes
    page = yield from fetch(run, shared, method, encode_params(run, method))
    page, config = shared.catalogue.take(page, changes), run.port.config

    def is_stored(tool: Json) -> bool:
        """Whether a denied tool stays in the page, for a supervisor to store.

        A later run may have other rules. But under `strict`, a malformed tool is left out, since it would fail this
        run.
        """
        return run.internal and not (
            config.strict and any(codec.departures(tool, models.Tool, run.connection.revision))
        )

    return read_result(run, method, without_denied(page, config.tool_rules, unless=is_stored))


@BuiltIn
def call_tool(run: Runner[Any], shared: Shared) -> Steps[Any]:
    connection = run.connection
    if not connection.ready:
        yield from run.connected()
    method = gate(run)
    params = encode_params(run, method)
    assert params is not None
    name = params["name"]
    catalogue = shared.catalogue
    if catalogue.get(name) is not PLAIN:
        if catalogue.lacks_marks(name):
            yield from catalogue.learn(run, name)
        if checks_output(run):
            catalogue.refuse_unusable(name)
    if connection.has_legacy_tasks:
        from . import tasks

        if (yield from tasks.support(run, shared, name)) == "required":
            return (yield from finish(run, shared, method, name, (yield from tasks.run_legacy(run, shared, params))))
    raw = yield from send(run, shared, method, params)
    if raw.get("resultType", "complete") != "complete":
        raw = yield from resolve(run, shared, method, params, raw)
    return (yield from finish(run, shared, method, name, raw))


def definition_for(request: Request[Any], name: str) -> Request[str | None]:
    """A call that gives, as JSON text, the latest definition of a tool that `request` would call, or None.

    It lists the tools only if this one is unknown, as the call itself would once it had a result to check.
    """

    def steps(run: Runner[Any], shared: Shared) -> Steps[str | None]:
        run.deadline.stop()  # the wait for a listing has a limit of its own
        if shared.catalogue.get(name) is None:
            yield from shared.catalogue.learn(run, name)
        return shared.catalogue.definition(name)

    return evolve(request, procedure=BuiltIn(steps), progress_callback=None)


def checks_output(run: Runner[Any]) -> bool:
    return run.connection.config.validate_tool_results and run.connection.revision >= OUTPUT_SCHEMAS_SINCE


def finish(run: Runner[Any], shared: Shared, method: Method, name: str | None, raw: Json) -> Steps[Any]:
    """The result as a model, checked against the tool's output schema."""
    result = read_result(run, method, raw)
    catalogue = shared.catalogue
    if result.is_error or name is None or (known := catalogue.get(name)) is PLAIN or not checks_output(run):
        return result
    if known is not None and catalogue.flaw(name, raw) is None:
        return result
    # The tool is unknown, or its schema may have changed since it was listed.
    if run.connection.ready:  # a result that is in hand is not worth starting the server again
        yield from catalogue.learn(run, name)
    if (flaw := catalogue.flaw(name, raw)) is not None:
        raise ProtocolError(f"The result of the tool {excerpt(name)!r} does not fit its output schema: {flaw}", raw)
    return result
