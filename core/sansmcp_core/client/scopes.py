"""A call that has headers or a token of its own is given only what was fetched with the same."""

from __future__ import annotations

from hashlib import sha256
from typing import Any

from attrs import evolve

from sansmcp_core.http.bearer import ask_for_token
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError, UnsupportedError

from . import calls
from .features.cache import Scope
from .runner import Runner
from .shared import Shared


def steps_in_scope(run: Runner[Any], shared: Shared, *, has_one_user: bool) -> Steps[Any]:
    """The call's procedure, with the cached results and the known tools of its headers and token."""
    binding, headers, token = run.connection.binding, run.request.headers, ""
    if headers and not binding.sends_headers:
        raise UnsupportedError("A call's `headers` need sansmcp's Streamable HTTP or HTTP+SSE transport")
    if binding.asks_token:
        question = ask_for_token(run.port, run.call, run.resume)
        try:
            token = yield
        finally:
            run.port.withdraw(question)
        if isinstance(token, AuthError):
            raise token
        run.call._bearer = token
    scope = Scope(_digest(repr(sorted(headers.items()))) if headers else "", _digest(token))
    catalogue = shared.catalogue.for_scope(run, scope)
    if not has_one_user:
        catalogue = catalogue.for_one_call(run)
    return (yield from calls.steps_of(run.request.procedure, run, evolve(shared, catalogue=catalogue, scope=scope)))


def _digest(secret: str) -> str:
    return secret and sha256(secret.encode()).hexdigest()
