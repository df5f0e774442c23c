"""One call from end to end: gate, look in the cache, send, answer input rounds, and read the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sansmcp_core.models import codec
from sansmcp_core.protocol.call import USUAL, BuiltIn, Steps
from sansmcp_core.protocol.errors import ProtocolError, ServerError, UnsupportedError, UsageError, foreign_code
from sansmcp_core.protocol.jsonrpc import Json, quote
from sansmcp_core.protocol.methods import CLIENT_NOTIFICATIONS, Method
from sansmcp_core.protocol.tool_rules import without_denied

from .exchange import exchange
from .input_required import rounds
from .input_required.rounds import answer_rounds
from .runner import Runner
from .shared import Shared
from .version_gating.reading import read_result
from .version_gating.sending import encode_params, gate


def steps_of(procedure: Any, run: Runner[Any], shared: Shared) -> Steps[Any]:
    """The generator that a request's `procedure` stands for."""
    config = run.port.config
    expects_definition = run.request.built_for is not None or shared.runners.totals.unconfirmed_tools
    if config.tool_rules or config.approval or expects_definition:
        from .features.tool_gate import ToolGate

        run.admit = ToolGate(run, shared).admit
    return perform(run, shared) if procedure is USUAL else run_procedure(procedure, run, shared)


def perform(run: Runner[Any], shared: Shared) -> Steps[Any]:
    """The procedure of most verbs."""
    if not run.connection.ready:
        yield from run.connected()
    method = gate(run)
    raw = yield from fetch(run, shared, method, encode_params(run, method))
    if method.name == "tools/list":
        raw = without_denied(raw, run.port.config.tool_rules)
    return read_result(run, method, raw)


def _refuse_past_gate(run: Runner[Any], method: str) -> None:
    """A server may run a tool for a message whose answer nobody waits for, and such a message passes no gate."""
    if method == "tools/call" and run.admit is not None:
        raise UsageError("tools/call must be sent as a request that waits for its answer")


@BuiltIn
def perform_added(run: Runner[Any], shared: Shared) -> Steps[Any]:
    """For a method that only the session can look up: an extension may have given its params a model."""
    yield from run.connected()
    method = gate(run)
    params = encode_params(run, method)
    with foreign_code():
        if method.params_type is not None:
            params = codec.unstructure(params or {}, run.revision, as_type=method.params_type)
    return read_result(run, method, (yield from fetch(run, shared, method, params)))


@BuiltIn
def set_logging_level(run: Runner[Any], shared: Shared) -> Steps[Any]:
    result = yield from perform(run, shared)
    run.connection.note_log_level(run.request.params["level"])
    return result


@BuiltIn
def notify(run: Runner[None], shared: Shared) -> Steps[None]:
    """Ends as soon as the notification is on its way, since nothing answers one."""
    yield from run.connected()
    connection, name, params = run.connection, run.request.method, run.request.params
    _refuse_past_gate(run, name)
    known = CLIENT_NOTIFICATIONS.get(name)
    if known is not None and connection.revision not in known.span:
        raise UnsupportedError(f"Method not found: revision {connection.revision} has no {name}")
    if params is not None and type(params) is not dict:
        with foreign_code():
            params = codec.unstructure(params, connection.revision)
    if name == "notifications/progress" and params:
        objection = shared.server_requests.note_progress(params["progressToken"], params["progress"])
    elif name == "notifications/roots/list_changed" and not connection.config.roots:
        objection = "no list_roots_callback was given"  # so the capability was not declared
    else:
        objection = None
    if objection:
        run.port.warn("notice", f"{name} was not sent: {objection}")
    else:
        connection.router.notify_for_caller(name, params)


def fetch(run: Runner[Any], shared: Shared, method: Method, params: Json | None) -> Steps[Json]:
    """The raw, complete result, from the cache if it is fresh there."""
    mode, cache = run.request.cache_mode, shared.cache
    may_keep = method.cacheable and run.connection.modern and mode != "bypass"
    slot = cache.slot(method.name, params, run.connection.account, shared.scope) if may_keep else None
    if slot is not None and mode == "use" and (raw := cache.get(slot)) is not None:
        return raw
    try:
        raw = yield from send(run, shared, method, params)
    except ServerError:
        if slot is not None and params and "cursor" in params:
            cache.invalidate(method.name)  # the earlier pages hold cursors that the server no longer takes
        raise
    if raw.get("resultType") not in (None, "complete"):
        return (yield from resolve(run, shared, method, params, raw))
    if slot is not None:
        cache.put(slot, raw)
    return raw


def send(run: Runner[Any], shared: Shared, method: Method, params: Json | None) -> Steps[Json]:
    """Send the request, and return the raw result even if that asks for input."""
    return exchange(run, method.name, params, method, shared.catalogue.relearn_marks)


def resolve(
    run: Runner[Any], shared: Shared, method: Method, params: Json | None, raw: Json, keep: str | None = None
) -> Steps[Json]:
    """Follow `raw` through its input rounds, and through an extension's result type unless that is `keep`."""
    if method.takes_input:
        raw = yield from answer_rounds(run, method.name, params, raw, partial(send, run, shared, method))
    if not run.connection.modern or (kind := raw.get("resultType")) in (None, "complete", keep):
        return raw
    for extension in reversed(run.connection.extensions) if isinstance(kind, str) else ():
        if kind in extension.result_types:
            resolved: Json = yield from run_procedure(extension.result_types[kind], run, shared, raw)
            return resolved
    raise ProtocolError(f"The result of {method.name} has the invalid resultType {quote(kind)!r}")


class CallContext:
    """All that an extension's procedure sees of its call. `ExtensionContext` describes it."""

    def __init__(self, run: Runner[Any], shared: Shared) -> None:
        self._run = run
        self._shared = shared
        self.request = run.request

    def send(self, method: str, params: Json | None = None) -> Steps[Json]:
        return exchange(self._run, method, params, relist=self._shared.catalogue.relearn_marks)

    def ask(self, input_requests: Mapping[str, Any]) -> Steps[Json]:
        return rounds.ask(self._run, input_requests)

    def sleep(self, seconds: float) -> Steps[None]:
        return self._run.sleep(seconds)

    def post(self, method: str, params: Json | None = None) -> None:
        _refuse_past_gate(self._run, method)
        self._run.post(method, params)


def run_procedure(procedure: Callable[..., Any], run: Runner[Any], shared: Shared, *arguments: Any) -> Steps[Any]:
    """The steps of a request's procedure, or of a result type's."""
    if type(procedure) is BuiltIn:
        return procedure.steps(run, shared, *arguments)
    return _run_foreign(procedure, CallContext(run, shared), *arguments)


def _run_foreign(procedure: Callable[..., Any], *arguments: Any) -> Steps[Any]:
    with foreign_code():
        steps = procedure(*arguments)
        return steps if isinstance(steps, dict) else (yield from steps)
