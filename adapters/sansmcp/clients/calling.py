"""The one way by which every client makes a call. What is to happen around each call belongs here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

from sansmcp.runtime.engine import Engine
from sansmcp.runtime.reporting import shortage_as
from sansmcp_core import LimitError, Request, UsageError

E = TypeVar("E", bound=Engine[Any])
R = TypeVar("R")
# A client's own way to submit a request and wait. That of `SyncClient` blocks, and so never suspends.
Send: TypeAlias = Callable[[E, Request[R]], Coroutine[Any, Any, R]]
NOT_PASSED_ON = "Middleware cannot answer `listen` itself: it must call call_next, or raise"


def around(engine: E, request: Request[R], send: Send[E, R]) -> Coroutine[Any, Any, R]:
    """The whole of one call, to be run in the caller's own task or thread, and so in the caller's context."""
    if engine.middleware:
        from .middleware import through_middleware

        return through_middleware(engine, request, lambda engine, request: _observed(engine, request, send), send)
    return _observed(engine, request, send)


def around_listen(
    engine: E, request: Request[None], begin: Callable[[E, Request[Any]], Coroutine[Any, Any, R]], send: Send[E, Any]
) -> Coroutine[Any, Any, R]:
    """The start of a subscription, whose result for middleware is what the server has agreed to tell of."""
    if engine.middleware:
        from .middleware import through_middleware

        return through_middleware(engine, cast("Request[R]", request), begin, send)
    return begin(engine, request)


def run_blocking(steps: Coroutine[Any, Any, R]) -> R:
    """The outcome of a blocking client's call."""
    try:
        steps.send(None)
    except StopIteration as end:
        result: R = end.value
        return result
    steps.close()
    raise UsageError("A blocking client has no event loop, so its middleware can await only call_next")


def _observed(engine: E, request: Request[R], send: Send[E, R]) -> Coroutine[Any, Any, R]:
    if "opentelemetry.trace" in sys.modules and _telemetry().is_set_up():
        return _spanned(engine, request, send)
    return send(engine, request)


@cache
def _telemetry() -> ModuleType:
    with shortage_as(LimitError):
        return import_module("sansmcp.runtime.telemetry")


async def _spanned(engine: E, request: Request[R], send: Send[E, R]) -> R:
    with _telemetry().span_of(request, engine) as (request, seen):
        result = await send(engine, request)
        seen.end(result)
        return result
