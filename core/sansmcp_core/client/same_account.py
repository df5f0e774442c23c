"""For a call that waits outside the session before it is submitted, as in middleware, and must keep its account."""

from __future__ import annotations

from copy import copy
from functools import partial
from typing import Any, TypeVar

from sansmcp_core.machine.account import NOBODY, account_changed
from sansmcp_core.protocol.call import BuiltIn, Request, Steps

from . import calls
from .accounts import Accounts, ForAnyAccount
from .runner import Runner
from .shared import Shared

R = TypeVar("R")


def who_is_signed_in(request: Request[Any]) -> Request[str]:
    """A call that sends nothing, and gives the name of the account that `request` would be made as now."""

    def steps(run: Runner[str], accounts: Accounts) -> Steps[str]:
        return accounts.find_name(run)

    return Request(request.method, procedure=ForAnyAccount(steps), read_timeout_seconds=request.read_timeout_seconds)


def with_token(token: str, request: Request[R]) -> Request[R]:
    """The same request, for which the token function is asked again only after a refusal."""
    pinned = copy(request)
    pinned.procedure = BuiltIn(partial(calls.steps_of, request.procedure), token)
    return pinned


def with_token_alone(token: str, request: Request[R]) -> Request[R]:
    """The same request, which fails if `token` is refused, since the function's next may be someone else's."""

    def steps(run: Runner[R], shared: Shared) -> Steps[R]:
        run.call._restarts = None
        return calls.steps_of(request.procedure, run, shared)

    pinned = copy(request)
    pinned.procedure = BuiltIn(steps, token)
    return pinned


def only_as(name: str, request: Request[R]) -> Request[R]:
    """The same request, which fails unsent if the account is by then another, or has signed out."""

    def steps(run: Runner[R], shared: Shared) -> Steps[R]:
        account = run.connection.account
        if not (name in (NOBODY, account.name) or account.has_own_token or run.call._restarts):
            run.call._restarts = None
            raise account_changed(to_nobody=account.name == NOBODY)
        result: R = yield from calls.steps_of(request.procedure, run, shared)
        return result

    pinned = copy(request)
    pinned.procedure = BuiltIn(steps)
    return pinned
