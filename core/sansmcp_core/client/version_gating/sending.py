"""What may be sent in the agreed revision, and in which words."""

from __future__ import annotations

from typing import Any

from sansmcp_core.client.input_required.rounds import encode_responses, with_inputs
from sansmcp_core.client.runner import Runner
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import UnsupportedError, foreign_code
from sansmcp_core.protocol.jsonrpc import Json, as_number
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LEGACY,
    MODERN,
    PROTOCOL_VERSION_KEY,
)

# A gateway passes on the `_meta` that it was given, in which these describe its own caller.
OWN_META = (PROTOCOL_VERSION_KEY, CLIENT_INFO_KEY, CLIENT_CAPABILITIES_KEY)
TRACE_META = ("traceparent", "tracestate", "baggage")  # OpenTelemetry adds these unasked


def gate(run: Runner[Any]) -> Method:
    """The request's method, if the agreed revision and the server have it."""
    connection, request = run.connection, run.request
    run.adopt_revision()
    revision = run.revision
    method = connection.method(request.method)
    if request.definition is not None:
        method = request.definition
        if revision not in method.span:
            raise UnsupportedError(f"Method not found: revision {revision} has no {method.name}")
    if method.name in connection.lacking:
        raise UnsupportedError(f"Method not found: the server lacks the extension {connection.lacking[method.name]}")
    # Many servers declare less than they serve, so most capabilities bind only under `strict`.
    capability = method.capability
    if capability and (connection.config.strict or capability.startswith("tasks")):
        undeclarable = connection.config.mode in MODERN or (capability, revision) == ("completions", LEGACY[0])
        if not (undeclarable or connection.offers(capability)):
            raise UnsupportedError(f"Method not found: the server lacks the capability {capability} for {method.name}")
    try:
        _ = method.result_type  # this may import a module: if that fails, better now than once the tool has run
    except Exception:
        with foreign_code():  # an extension may name a model that does not exist
            raise
    return method


def encode_params(run: Runner[Any], method: Method) -> Json | None:
    """The request's params for the wire. Raises `UnsupportedError` if the revision cannot carry them."""
    request, connection = run.request, run.connection
    params: Json | None = request.params
    if params is not None and type(params) is not dict:
        with foreign_code():
            params = codec.unstructure(params, connection.revision)
    # Send a token even if the caller does not watch progress, since progress renews the deadline.
    minimal = connection.config.minimal_meta
    invites = method.takes_input and not minimal and connection.config.invite_progress
    meta = {"progressToken": run.token} if invites or request.progress_callback else {}
    if request.meta or (params and "_meta" in params):
        given = {**((params or {}).get("_meta") or {}), **(request.meta or {})}
        left_out = OWN_META + TRACE_META if minimal else OWN_META
        given = {key: value for key, value in given.items() if key not in left_out}
        if request.progress_callback or isinstance(as_number(given.get("progressToken")), int | float):
            # A number may be another call's too, so ours goes in its place and is changed back on receipt.
            given["progressToken"] = run.replace_token(given.get("progressToken"))
        meta |= given
    if meta:
        params = {**(params or {}), "_meta": meta}
    if request.input_responses is not None or request.request_state is not None:
        if not (connection.modern and method.takes_input):
            raise UnsupportedError(f"{method.name} takes no input responses in revision {connection.revision}")
        params = with_inputs(
            params, encode_responses(request.input_responses, connection.revision), request.request_state
        )
    return params


def refit(run: Runner[Any], name: str, params: Json | None) -> tuple[Method, Json | None]:
    """A call may outlive its connection, and the next one may speak another revision."""
    connection, request = run.connection, run.request
    method = request.definition if request.definition and name == request.method else connection.method(name)
    if connection.revision not in method.span:
        raise UnsupportedError(f"Method not found: revision {connection.revision} has no {name}")
    if connection.revision != run.revision and params is not None:
        with foreign_code():
            if method.params_type is not None:
                params = codec.unstructure(params, connection.revision, as_type=method.params_type)
    return method, params
