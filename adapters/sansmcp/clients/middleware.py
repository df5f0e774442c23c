"""The application's functions around each call, run in the caller's own task or thread."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Mapping
from contextvars import Context, copy_context
from inspect import isawaitable, iscoroutinefunction
from types import coroutine
from typing import Any, TypeVar

from attrs import define, evolve, field, frozen

from sansmcp.runtime.engine import Engine
from sansmcp_core import AuthError, MCPError, Request, UsageError, models
from sansmcp_core.client.features.catalogue import read_tool
from sansmcp_core.client.features.tools import definition_for
from sansmcp_core.client.same_account import only_as, who_is_signed_in, with_token, with_token_alone
from sansmcp_core.protocol.retry import Tries

from .calling import Perform, run_blocking

E = TypeVar("E", bound=Engine[Any])
R = TypeVar("R")
CHANGEABLE = ("params", "headers", "meta", "read_timeout_seconds", "idempotent", "cache_mode")
UNCLEAR_TOKEN = (
    "Middleware set a context variable, and the token function then gave a new token both with and without it, so "
    "the user may have changed. Have the function return the same token until that expires, or pass one_user=True"
)


@frozen(eq=False)
class OutgoingCall:
    """What middleware is given. `client` is the one that makes the call, and may be used for others.

    `user` is the name given to `for_user`, and `server` the server's name in a group; otherwise each is None.

    In a group, names and URIs are the server's own, and a server's own middleware runs inside the group's.

    - Middleware sees each call once, even one that the cache answers. Input rounds, tasks and retries happen inside
      `call_next`, and the deadline starts there. An `iter_` verb is a call for each page.
    - It sees `listen` as that is entered, with `honored` as the result. It sees neither the changes nor the requests
      that a client or group makes for itself. Its own calls on `client` pass through the middleware too.
    - On a blocking client, a plain function's `call_next` returns the result. An async function works there too, if it
      awaits nothing but `call_next`.
    - If middleware raises after `call_next` may have run the call, the error has `may_have_run`, even if it is a
      `NotSentError`.
    """

    _request: Request[Any]
    client: Any = field(repr=False)
    user: str | None = None
    server: str | None = None
    _definition: str | None = field(default=None, repr=False, kw_only=True)  # as JSON text: most middleware never looks

    @property
    def tool(self) -> models.Tool | None:
        """For a tool call, the tool as its server last listed it. None if it is not listed, and for other calls."""
        built_for = self._request.built_for
        tool = read_tool(self._definition) or (built_for and built_for.original)
        return tool if tool and tool.name == self.params.get("name") else None

    @property
    def method(self) -> str:
        """Such as "tools/call"."""
        return self._request.method

    @property
    def params(self) -> Mapping[str, Any]:
        """Under the protocol's names: a tool call has "name" and "arguments". To change them, use `replace`."""
        params = self._request.params
        return (params.to_wire() if hasattr(params, "to_wire") else params) or {}

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP headers of this call alone, with their names in lower case."""
        return self._request.headers or {}

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the call adds to `_meta`."""
        return self._request.meta or {}

    def replace(self, **changes: Any) -> OutgoingCall:
        """A copy with other `params`, `headers`, `meta`, `read_timeout_seconds`, `idempotent` or `cache_mode`."""
        if unknown := changes.keys() - CHANGEABLE:
            raise UsageError(f"Middleware can replace {', '.join(CHANGEABLE)}; not {', '.join(sorted(unknown))}")
        if "params" in changes:
            if not isinstance(params := changes["params"], Mapping):
                raise UsageError(f"params must be a mapping, not {type(params).__name__}")
            old = self._request.params
            if type(old) is dict and "name" in old and not isinstance(params.get("name"), str):
                raise UsageError('The new params lack "name": start from the old, as in {**call.params, ...}')
            changes["params"] = old.from_wire(params) if hasattr(old, "from_wire") else dict(params)
        return evolve(self, request=evolve(self._request, **changes))


@define
class _Beginning:
    """Who a call was to be made as before middleware had it: the account of an `OAuth`, or a token function's token."""

    account: str | None = None
    token: str | None = field(default=None, repr=False)
    error: MCPError | None = None  # for `call_next` to raise, since middleware sees every call
    context: Context = field(factory=copy_context, repr=False)

    @classmethod
    async def of(cls, engine: E, request: Request[Any], send: Perform[E, Any]) -> _Beginning:
        try:
            if engine.signs_in:
                return cls(account=await send(engine, who_is_signed_in(request)))
            if engine.tokens_name_users and "authorization" not in (request.headers or {}):
                return cls(token=await send(engine, who_is_signed_in(request)))
        except MCPError as error:
            return cls(error=error)
        return cls()

    def bind(self, request: Request[R]) -> Request[R]:
        """The request, tied to the account or the token that the call began with."""
        if self.error is not None:
            raise self.error.copy()
        if self.account is not None:
            return only_as(self.account, request)
        return request if self.token is None else with_token(self.token, request)

    async def bind_after_middleware(self, engine: E, request: Request[R], send: Perform[E, Any]) -> Request[R]:
        """Likewise, but middleware may have chosen another token, and the user may have changed while it waited."""
        had_no_token = engine.tokens_name_users and isinstance(self.error, AuthError)
        if self.token is None and not had_no_token:
            return self.bind(request)
        if "authorization" in (request.headers or {}):
            return request
        if self.token is None:
            return request if await self._needs_middleware(engine, request, send) else self.bind(request)
        token: str = await send(engine, who_is_signed_in(request))
        if token == self.token or await self._is_chosen_by_middleware(token, engine, request, send):
            return with_token(token, request)
        return with_token_alone(self.token, request)

    def _has_same_variables(self) -> bool:
        return all(self.context.get(name, self) is value for name, value in copy_context().items())

    async def _needs_middleware(self, engine: E, request: Request[Any], send: Perform[E, Any]) -> bool:
        """Whether the function still fails without middleware's variables. If not, it may now speak for anyone."""
        if not self._has_same_variables():
            try:
                await _in_context(self.context.copy(), send(engine, who_is_signed_in(request)))
            except AuthError:
                return True
        return False

    async def _is_chosen_by_middleware(
        self, token: str, engine: E, request: Request[Any], send: Perform[E, Any]
    ) -> bool:
        """Whether the function gives this new token because middleware has set a context variable.

        To tell, it is asked again in the context that the call began in. If it gives the old token there, the variable
        is the cause, and if it gives the new one, it is not. A third token leaves either possible.
        """
        if self._has_same_variables():
            return False
        without_variables = await _in_context(self.context.copy(), send(engine, who_is_signed_in(request)))
        if without_variables not in (self.token, token):
            error = AuthError(UNCLEAR_TOKEN)
            error.may_have_run = False
            raise error
        return bool(without_variables == self.token)


@coroutine
def _in_context(context: Context, steps: Coroutine[Any, Any, R]) -> Generator[Any, Any, R]:
    """Await `steps` with other context variables. A new task would do that too, but a blocking client has no tasks."""
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            pause = context.run(resume, value)
        except StopIteration as end:
            result: R = end.value
            return result
        try:
            resume, value = steps.send, (yield pause)
        except BaseException as error:  # such as a cancellation, which `steps` must see
            resume, value = steps.throw, error


async def through_middleware(
    engine: E, request: Request[R], send: Perform[E, R], send_unobserved: Perform[E, Any]
) -> R:
    """The first of the list is outermost. However long it takes, the call is made as the account that began it."""
    client, tries = engine.client, Tries()
    beginning = await _Beginning.of(engine, request, send_unobserved)
    is_tool_call = request.method == "tools/call" and beginning.error is None
    definition = await _definition_for(engine, request, beginning, send_unobserved) if is_tool_call else None

    async def enter(index: int, call: OutgoingCall) -> Any:
        if not isinstance(call, OutgoingCall):
            raise UsageError(f"call_next takes the call, or what its `replace` returns, not {type(call).__name__}")
        if index == len(engine.middleware):
            with tries.around_one():
                return await send(engine, await beginning.bind_after_middleware(engine, call._request, send_unobserved))
        layer = engine.middleware[index]

        def call_next(call: OutgoingCall) -> Any:
            steps = enter(index + 1, call)
            return run_blocking(steps) if client._BLOCKS and not _is_async(layer) else steps

        outcome = layer(call, call_next)
        return await outcome if isawaitable(outcome) else outcome

    try:
        result: R = await enter(
            0, OutgoingCall(request, client, client._user, client._name_in_group, definition=definition)
        )
    except MCPError as error:
        tries.amend(error)
        raise
    return result


async def _definition_for(engine: E, request: Request[Any], beginning: _Beginning, send: Perform[E, Any]) -> str | None:
    if not isinstance(name := _name_in(request.params), str):
        return None
    live = engine.client._engine  # a user of `Identities` has none until their first call
    if live is not None and (known := live.session._known_definition(request, name)):
        return str(known)
    try:
        found: str | None = await send(engine, beginning.bind(definition_for(request, name)))
    except MCPError:  # the call itself will meet the same error, and middleware will see it there
        return None
    return found


def _name_in(params: Any) -> Any:
    return params.get("name") if isinstance(params, Mapping) else getattr(params, "name", None)


def _is_async(layer: Callable[..., Coroutine[Any, Any, Any] | Any]) -> bool:
    return iscoroutinefunction(layer) or iscoroutinefunction(type(layer).__call__)
