"""What all clients have in common: their options, and what they know of the server."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from inspect import Parameter, iscoroutinefunction, signature
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar

from attrs import evolve

from sansmcp.runtime.callbacks import Callbacks
from sansmcp.runtime.engine import RT, Engine, Log
from sansmcp.runtime.reactor import Reactor, check_reactor_type
from sansmcp.runtime.reporting import logger, shortage_as
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import simulation_among
from sansmcp.transports import built_in as transports
from sansmcp.transports.routes import route_to
from sansmcp_core import (
    Config,
    ConnectError,
    ConnectionClosedError,
    Extension,
    LimitError,
    Limits,
    Ready,
    Redactor,
    Retry,
    Timeouts,
    UsageError,
)
from sansmcp_core.protocol.revisions import LEGACY
from sansmcp_core.protocol.tool_rules import ToolRule

from .statements import ExplainsStatement

if TYPE_CHECKING:
    from sansmcp_core import models

    from . import signatures

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")
_USUAL = Config()


class ClientClosedError(ConnectionClosedError, RuntimeError):
    """Both a lost race with `close` and a misuse, so it is caught as either."""

    may_have_run = False


class BaseClient(ExplainsStatement, Generic[RT]):
    """Holds the options, and makes an `Engine` from them each time that the client is entered."""

    _OUTSIDE: ClassVar[str]  # the message for use before entering
    _HAS_ASYNC_LOOP: ClassVar[bool] = False  # whether its links can use asyncio or trio
    _BLOCKS: ClassVar[bool] = False  # whether its calls block the thread
    _user: str | None = None  # these two are for middleware
    _name_in_group: str | None = None
    _name_in_file: str | None = None

    def __init__(
        self,
        server: transports.ServerLike,
        *,
        mode: str = _USUAL.mode,
        client_info: models.Implementation | None = None,
        read_timeout_seconds: float | None = None,
        timeouts: Timeouts = _USUAL.timeouts,
        limits: Limits = _USUAL.limits,
        sampling_callback: signatures.SamplingCallback | None = None,
        sampling_capabilities: models.SamplingCapability | None = None,
        elicitation_callback: signatures.ElicitationCallback | None = None,
        elicitation_capabilities: models.ElicitationCapability | None = None,
        list_roots_callback: signatures.RootsCallback | None = None,
        logging_callback: signatures.LoggingCallback | None = None,
        log_level: models.LoggingLevel | None = None,
        message_handler: signatures.MessageHandler | None = None,
        event_handler: signatures.EventHandler | None = None,
        trace: Callable[[str, dict[str, Any]], object] | None = None,
        input_required_max_rounds: int = _USUAL.input_required_max_rounds,
        validate_tool_results: bool = True,
        cache: bool | None = True,
        tasks: bool = True,
        extensions: Sequence[Extension] | None = None,
        max_restarts: int = _USUAL.max_restarts,
        strict: bool = False,
        http_client: transports.HttpClient = None,
        auth: Any = None,
        minimal_meta: bool = False,
        reactor: Reactor | None = None,
        prior_discover: models.DiscoverResult | None = None,
        invite_progress: bool = True,
        middleware: Sequence[Callable[..., Any]] = (),
        retry: Retry | None = None,
        one_user: bool = False,
        secrets: Redactor | None = None,
        approve: signatures.ApproveCallback | None = None,
        tool_rules: Sequence[ToolRule] = (),
    ) -> None:
        """`server` is a URL, `StdioServerParameters`, a server object or a transport. Nothing is opened yet.

        **Connecting**

        - `mode`: "auto" finds the newest revision that both sides speak. "legacy" always sends `initialize`. Any of the
          five revisions, such as "2025-06-18", pins it.
        - `prior_discover`: with `mode="2026-07-28"`, an earlier client's `session.discover_result`, which is used in
          place of asking the server.
        - `minimal_meta`: send no `_meta` unless the call needs it, for servers that refuse one.
        - `client_info`: the name and version that the server is told, by default sansmcp's own.
        - `http_client`: with a URL, an `HttpOptions` or an httpx2 client to borrow.
        - `auth`: short for `HttpOptions(auth=...)`, such as an `OAuth` or a function that returns a token.
        - `max_restarts`: how many times in a row a lost server is started again.
        - `reactor`: another loop's clock and links. By default the running loop or, for `SyncClient`, a thread.

        **Calls**

        - `read_timeout_seconds`: the seconds of silence that end a call, 300 by default. `timeouts` has the other
          deadlines, and `limits` the caps on what a server can make the client hold.
        - `invite_progress`: send a progress token even with no `progress_callback`, so that progress renews the
          deadline.
        - `input_required_max_rounds`: the most rounds of questions for one call.
        - `validate_tool_results`: check structured content against the tool's output schema.
        - `strict`: fail a call on a faulty reply that would otherwise be tolerated with a warning.
        - `cache`: keep results for as long as the server allows.
        - `one_user`: a promise that all requests are one person's, where a token function's tokens differ or the
          transport cannot tell.
        - `tasks`: let the server run a tool call as a task. `extensions` are the other extensions to declare.
        - `approve` and `tool_rules` decide which tools may run: see `ProposedCall`.
        - `middleware` is a list of functions around each call: see `OutgoingCall`. `retry` takes a `Retry`.
        - `secrets`: a `Redactor` with more secrets to hide, to which the client adds its own.

        **The server's questions** (`RequestContext` has the rules)

        - `elicitation_callback(context, params)` returns an `ElicitResult`.
        - `sampling_callback(context, params)` returns a `CreateMessageResult`.
        - `list_roots_callback(context)` returns a `ListRootsResult`.
        - Each declares its capability to the server. To declare more or less than it implies, pass
          `elicitation_capabilities` or `sampling_capabilities`.

        **Handlers**

        - `logging_callback(params)` gets the server's log messages. `log_level` is the lowest level that the server
          should send, in any revision.
        - `message_handler(message)` gets each notification, and any exception that a custom transport yields.
        - `event_handler(event)` gets `Ready` after each negotiation, `StateLost` when the server has forgotten the
          client or the session was another account's, and `Warned` for what was tolerated.

        These three run in order from one queue, with the context variables of the code that entered the client. A
        call's result does not wait for them, and an exception in one is logged. Closing gives the queue
        `Timeouts.shutdown` to empty.

        `trace(direction, message)` sees each JSON-RPC dict, "sent" or "received", in order. It runs as the message is
        read or written, so it must be a quick, plain function and must not use the client.

        The logger "sansmcp" warns of tolerated output and lost state, and is silent until you configure `logging`. Its
        handlers run in a thread, for which up to 1,000 records queue, so one that blocks holds calls up for 0.1 s at
        most.

        **OpenTelemetry**

        Once your program has imported it, each call has a span, which covers its input rounds and polls. The span and
        the duration metric have these attributes:

        - `mcp.method.name` and `mcp.protocol.version`: the method, and the agreed revision.
        - `gen_ai.tool.name` or `gen_ai.prompt.name`: the tool or the prompt, which also ends the span's name.
        - `gen_ai.operation.name`: "execute_tool", for a tool call.
        - `mcp.resource.uri`, on the span alone: the URI without its user, password, query and fragment.
        - `jsonrpc.request.id`, on the span alone: the request's id, or the last if it was sent several times.
        - `network.transport`: "pipe", "tcp" or "unix". A URL adds `server.address` and `server.port`. A custom
          transport has none of them.
        - `error.type`: the code of a server's error, which is also `rpc.response.status_code`; "tool_error" for a
          result with `is_error`; or else the exception's class.
        """
        if iscoroutinefunction(trace):
            raise UsageError("`trace` runs in the reader, so it must be a plain function, not an async one")
        if not isinstance(cache, bool | None):
            raise UsageError("`cache` must be True or False; its size is Limits.max_cache_bytes")
        if not isinstance(middleware, Sequence) or not all(map(callable, middleware)):
            raise UsageError("`middleware` must be a list of functions, each taking (call, call_next)")
        if approve is not None and not callable(approve):
            raise UsageError("`approve` must be a function that takes the call, and returns True or False")
        if auth is not None:
            from sansmcp.links.options import HttpOptions

            if http_client is not None:
                raise UsageError("Beside `http_client`, `auth` belongs on that object, as in HttpOptions(auth=...)")
            http_client = HttpOptions(auth=auth)
        if http_client is not None:
            server = transports.with_settings(server, http_client)
        self._server = server
        self._given_reactor = check_reactor_type(reactor) or simulation_among([server])
        self._engine: Engine[RT] | None = None
        answers: dict[str, Callable[..., Any] | None] = {
            "sampling": sampling_callback,
            "elicitation": elicitation_callback,
            "roots": list_roots_callback,
            "approval": approve,
        }
        self._callbacks = Callbacks(answers, logging_callback, message_handler, event_handler, trace, tuple(middleware))
        self._config = Config(
            mode=mode,
            client_info=client_info,
            read_timeout_seconds=_USUAL.read_timeout_seconds if read_timeout_seconds is None else read_timeout_seconds,
            timeouts=timeouts,
            limits=limits,
            log_level=log_level,
            sampling=sampling_capabilities or sampling_callback is not None,
            elicitation=elicitation_capabilities or elicitation_callback is not None,
            roots=list_roots_callback is not None,
            input_required_max_rounds=input_required_max_rounds,
            validate_tool_results=validate_tool_results,
            cache=bool(cache),
            tasks=tasks,
            extensions=tuple(extensions or ()),
            max_restarts=max_restarts,
            strict=strict,
            minimal_meta=minimal_meta,
            prior_discover=prior_discover,
            invite_progress=invite_progress,
            trace=trace is not None,
            one_user=one_user,
            secrets=secrets,
            retry=retry,
            random=_random,
            tool_rules=tool_rules,
            approval=approve is not None,
            keep_tools=bool(middleware),  # for `OutgoingCall.tool`
        )

    @property
    def protocol_version(self) -> str:
        """The revision that was agreed."""
        return self._ready().protocol_version

    @property
    def server_info(self) -> models.Implementation | None:
        """The server's name and version, if it gave them."""
        return self._ready().server_info

    @property
    def server_capabilities(self) -> models.ServerCapabilities:
        """What the server says that it can do."""
        return self._ready().server_capabilities

    @property
    def instructions(self) -> str | None:
        """What the server wants a model to know about using it."""
        return self._ready().instructions

    def _ready(self) -> Ready:
        if self._engine is None or (ready := self._engine.session.server) is None:
            raise RuntimeError(self._OUTSIDE)
        return ready

    @shortage_as(ConnectError)
    def _start(self, runtime: RT, log: Log = logger, adapt: Callable[[Route], Route] | None = None) -> Engine[RT]:  # type: ignore[misc]
        """A new connection on `reactor`, not yet opened."""
        if self._engine is not None and not self._engine.closing:
            raise RuntimeError(f"This {type(self).__name__} is already entered")
        shakes_hands = self._config.mode in ("legacy", *LEGACY)
        route = route_to(self._server, runtime, blocking=not self._HAS_ASYNC_LOOP, shakes_hands=shakes_hands)
        route = adapt(route) if adapt else route
        self._name_in_file = route.entry.name
        self._engine = Engine(route, self._config_for(route), self._callbacks, runtime, weakref.ref(self), log)
        return self._engine

    def _config_for(self, route: Route) -> Config:
        given = {extension.id for extension in self._config.extensions}
        added = [extension for extension in route.extensions if extension.id not in given]
        config = evolve(self._config, extensions=(*self._config.extensions, *added)) if added else self._config
        rules = [rule for rule in route.entry.tool_rules if rule not in config.tool_rules]
        return evolve(config, tool_rules=(*config.tool_rules, *rules)) if rules else config

    def _open_engine(self) -> Engine[RT]:
        if (engine := self._engine) is None:
            raise RuntimeError(self._OUTSIDE)
        if engine.closing:
            raise self._closed()
        return engine

    def _closed(self) -> ClientClosedError:
        return ClientClosedError(f"The client is closed. {self._OUTSIDE}")


def _random() -> float:
    """From the system, so that forked workers, and programs that seed `random`, do not all retry in step."""
    return int.from_bytes(os.urandom(4)) / 2**32


def built(build: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call a function of `requests`. It may import a module, so with no file descriptor left raise `LimitError`."""
    try:
        return build(*args, **options)
    except Exception:
        with shortage_as(LimitError):
            raise


def named_after(build: Callable[..., Any]) -> Callable[[F], F]:
    """Gives a method the name, text and parameters of the builder that it wraps."""

    def adopt(method: F) -> F:
        method.__name__ = method.__qualname__ = build.__name__
        method.__doc__ = build.__doc__
        parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *signature(build).parameters.values()]
        method.__signature__ = signature(method).replace(parameters=parameters)  # type: ignore[attr-defined]
        return method

    return adopt
