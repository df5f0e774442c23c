"""Runs procedures that others wrote, which see a call through `Context` alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sansmcp_core.client.exchange import exchange
from sansmcp_core.client.input_required import rounds
from sansmcp_core.client.runner import Runner, foreign_code
from sansmcp_core.client.shared import Shared
from sansmcp_core.protocol.call import BuiltIn, Steps
from sansmcp_core.protocol.jsonrpc import Json


class CallContext:
    """The `Context` of protocol/extensions.py, which describes each member."""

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
