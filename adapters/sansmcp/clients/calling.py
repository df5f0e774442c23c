"""The one way by which every client makes a call. What is to happen around each call belongs here."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Coroutine
from inspect import isawaitable
from typing import Any, TypeAlias, TypeVar, cast

from sansmcp.runtime.engine import Engine
from sansmcp.runtime.reporting import shortage_as
from sansmcp_core import LimitError, Request, UsageError

E = TypeVar("E", bound=Engine[Any])
R = TypeVar("R")
# A client's own way to submit a request and wait. That of `SyncClient` blocks, and so never suspends.
Perform: TypeAlias = Callable[[E, Request[R]], Coroutine[Any, Any, R]]


def around(engine: E, request: Request[R], send: Perform[E, R]) -> Coroutine[Any, Any, R]:
    """The whole of one call, to be run in the caller's own task or thread, and so in the caller's context."""
    if engine.middleware:
        from .middleware import through_middleware

        return through_middleware(engine, request, lambda engine, request: _observed(engine, request, send), send)
    return _observed(engine, request, send)


def around_listen(
    engine: E, request: Request[None], begin: Callable[[E, Request[Any]], Coroutine[Any, Any, R]], send: Perform[E, Any]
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


async def awaited(outcome: Awaitable[R] | R) -> R:
    """For code that serves every client: a blocking one gives the value itself, where another gives it later."""
    return await outcome if isawaitable(outcome) else outcome


def _observed(engine: E, request: Request[R], send: Perform[E, R]) -> Coroutine[Any, Any, R]:
    return _with_telemetry(engine, request, send) if "opentelemetry.trace" in sys.modules else send(engine, request)


async def _with_telemetry(engine: E, request: Request[R], send: Perform[E, R]) -> R:
    try:
        import sansmcp.runtime.telemetry as telemetry
    except Exception:
        with shortage_as(LimitError):  # loading a module takes a file descriptor
            raise
    if not telemetry.is_set_up():
        return await send(engine, request)
    with telemetry.span_of(request, engine) as (request, seen):
        result = await send(engine, request)
        seen.end(result)
        return result
