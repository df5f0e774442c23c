"""The SDK's `Client`, with our client in the place of its dispatcher and transports."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from math import inf
from typing import Any, NoReturn, Self

import anyio

from sansmcp import (
    Client as OurClient,
    Extension,
    Limits,
    ProposedCall,
    Timeouts,
    streamable_http_client as our_streamable_http_client,
    types,
)
from sansmcp_core import Span

from .sdk import IS_V2, CopyingArguments, sdk_errors, to_wire

if not IS_V2:
    raise ImportError("compat.Client needs mcp 2.x. With 1.x, use compat.session(sansmcp.Client(...))")

import httpx2
import mcp
from mcp.client.session import DEFAULT_CLIENT_INFO

from .detached import Detached
from .dispatcher import Claimed, Dispatcher
from .forwarding import SHORTEST_TIMEOUT
from .transports import SdkTransport, as_ours, stdio_client

_serving: ContextVar[Client | None] = ContextVar("sansmcp_compat_serving", default=None)


@dataclass(repr=False, eq=False)
class Client(CopyingArguments, mcp.Client):
    """`mcp.Client` with our negotiation, transports, deadlines and recovery. Any task may leave it.

    Its models, cache, middleware, extensions, input rounds and checks of tool results are the SDK's own.
    `approve` is as for `sansmcp.Client`.

    - `read_timeout_seconds` limits both connecting and a call's silence. Without it, those limits are 60 s and 300 s. A
      request also ends after an hour in all, or after its timeout if that is longer. Give `math.inf` for no limit.
    - A tool that has changed since you listed it is refused.
    - A server that dies is started again. A subscription is restored, and then reports everything that it follows as
      changed.
    - Closing cancels the callbacks that are answering the server.
    - An error is the SDK's, with ours as its `__cause__`, and is never in an exception group. A failure to connect is
      the SDK's `mcp.ConnectionClosedError`. A failure that the SDK has no code for, such as an HTTP status, has the
      code -32603.
    - It takes transports that were written for the SDK, which cannot be opened again, and the SDK's
      `OAuthClientProvider`, as `auth` or on a borrowed httpx2 client. What an `httpx2.Auth` raises is named in the
      error, not raised again.
    - Middleware sees `initialize` and `server/discover` after they were sent. A `NotificationFilter` does not filter
      what a progress callback or `listen` gets. `raise_exceptions` and resumption tokens have no effect.
    - `max_sse_event_size`, on this module's HTTP transports, sets `Limits.max_message_bytes` and has the same default.
      It has no effect under any other client.

    It relies on one private attribute of `mcp.Client`, `_connect`. With a release that lacks it, making one raises
    `RuntimeError`; with 1.x, importing it raises `ImportError`. `sansmcp.compat.session` needs no such attribute.
    """

    approve: Callable[[ProposedCall], bool | Awaitable[bool]] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hasattr(self, "_connect"):  # the one private name of the SDK's that this relies on
            raise RuntimeError("compat.Client does not know this release of mcp: use compat.session, or mcp 2.4")
        self._connect = self._connect_ours
        self._detached: Detached | None = None

    async def __aenter__(self) -> Self:
        if self._detached is not None:
            raise RuntimeError("This Client is already entered, or has been: make another")
        self._detached = Detached(self._as_the_sdk_does())
        await self._detached.enter()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Fail what is pending and shut down, in bounded time.

        Inside a callback, it starts the closing and does not wait for it.
        """
        if self._detached is not None:
            await self._detached.leave(wait=_serving.get() is not self)

    @asynccontextmanager
    async def _as_the_sdk_does(self) -> AsyncIterator[None]:
        await super().__aenter__()
        self._listed.ignore_own_listings(self.session)
        questions = _CallersQuestions(self.session.dispatch_input_request)
        self.session.dispatch_input_request = questions.ask  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            try:
                await super().__aexit__(None, None, None)
            finally:
                questions.withdraw_all()

    async def _connect_ours(self, stack: AsyncExitStack, mode: str, raise_exceptions: bool) -> Dispatcher:
        dispatcher = Dispatcher(answer_inputs=False)
        self._listed = dispatcher.listed
        dispatcher.on_exception = self.message_handler
        server, limits = await self._target(stack)
        client = OurClient(
            server,
            mode=mode,
            limits=limits,
            timeouts=_timeouts(self.read_timeout_seconds),
            client_info=_ours(types.Implementation, self.client_info or DEFAULT_CLIENT_INFO),
            extensions=[_extension(each) for each in self.extensions or ()],
            message_handler=self._marked(dispatcher.deliver),
            approve=self.approve and self._marked(self.approve),
            cache=False,
            tasks=False,
            validate_tool_results=False,
            input_required_max_rounds=0,
            invite_progress=False,
            **self._answering(dispatcher),
        )
        with sdk_errors():
            dispatcher.target = await stack.enter_async_context(client)
        return dispatcher

    async def _target(self, stack: AsyncExitStack) -> tuple[Any, Limits]:
        server: Any = self.server
        if isinstance(server, mcp.StdioServerParameters):
            server = stdio_client(server)
        if isinstance(server, SdkTransport):
            limits = Limits(max_message_bytes=server.max_bytes) if server.max_bytes else Limits()
            server = await stack.enter_async_context(server.ours())
            return server, limits
        if (auth := getattr(self, "auth", None)) is not None:  # 2.4 added it
            http = await stack.enter_async_context(httpx2.AsyncClient(auth=auth, timeout=httpx2.Timeout(30, read=300)))
            server = our_streamable_http_client(server, http_client=http)
        elif hasattr(server, "__aenter__") and not type(server).__module__.startswith("sansmcp."):
            server = as_ours(server)
        return server, Limits()

    def _answering(self, dispatcher: Dispatcher) -> dict[str, Any]:
        """The options by which our client declares, and passes on, what this one has callbacks for."""
        options: dict[str, Any] = {}
        for name, method in (
            ("sampling_callback", "sampling/createMessage"),
            ("elicitation_callback", "elicitation/create"),
            ("list_roots_callback", "roots/list"),
        ):
            if getattr(self, name) is not None:
                options[name] = self._marked(partial(dispatcher.answer, method))
        for kind, model in (("sampling", types.SamplingCapability), ("elicitation", types.ElicitationCapability)):
            if f"{kind}_callback" in options:
                options[f"{kind}_capabilities"] = _ours(model, getattr(self, f"{kind}_capabilities", None))
        return options

    def _marked(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """Closing waits for callbacks, so one that closes the client must not wait for that."""

        async def call(*arguments: Any) -> Any:
            _serving.set(self)
            answer = callback(*arguments)
            return await answer if isawaitable(answer) else answer

        return call


class _CallersQuestions:
    """The SDK runs the callbacks of an input round in the caller's task, where closing would not reach them."""

    def __init__(self, dispatch: Callable[..., Any]) -> None:
        self._dispatch = dispatch
        self._open: set[anyio.CancelScope] = set()

    async def ask(self, *arguments: Any) -> Any:
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            try:
                return await self._dispatch(*arguments)
            finally:
                self._open.remove(scope)
        # Returned, since the SDK would wrap a raised one in an exception group.
        return mcp.types.ErrorData(code=mcp.types.CONNECTION_CLOSED, message="The client was closed")

    def withdraw_all(self) -> None:
        for scope in self._open:
            scope.cancel()


def _timeouts(read_timeout_seconds: float | None) -> Timeouts:
    """In the SDK, that one setting also limits the handshake, and no other limit stands behind it."""
    usual = Timeouts()
    if read_timeout_seconds is None:
        return usual
    startup = max(read_timeout_seconds, SHORTEST_TIMEOUT)
    return Timeouts(startup=startup, probe=min(usual.probe, startup / 2), call=inf if startup == inf else usual.call)


def _ours(model: Any, value: Any) -> Any:
    return None if value is None else model.from_wire(to_wire(value))


def _extension(extension: Any) -> Extension:
    """As in the SDK, one that claims result types is declared only in the era that has them."""
    claims = {claim.result_type: _hand_back for claim in extension.claims()}
    span = Span(types.MODERN_PROTOCOL_VERSIONS[0]) if claims else Span()
    return Extension(extension.identifier, extension.settings(), result_types=claims, span=span)


def _hand_back(context: object, raw: dict[str, Any]) -> NoReturn:
    raise Claimed(raw)
