"""One server behind a bridge. Each connection to it is a `Session`, set up as a `Client` would set it up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from attrs import evolve

from sansmcp.clients.base import BaseClient
from sansmcp.configs.server import ServerConfig
from sansmcp.groups.options import client_arguments
from sansmcp.links.options import HttpOptions
from sansmcp.runtime.callbacks import TracedMessage, Worker
from sansmcp.runtime.loops.tasks import TaskRuntime
from sansmcp.runtime.reactor import Callback, Link, Report
from sansmcp.runtime.reporting import guarded, log_failure, logger
from sansmcp.runtime.route import Route
from sansmcp.runtime.running import RunningMachine
from sansmcp.runtime.runtime import Runtime
from sansmcp.transports.built_in import BuiltInTransport, is_binding
from sansmcp.transports.routes import route_to
from sansmcp_core import (
    Call,
    Config,
    Finished,
    Notified,
    Question,
    Ready,
    Request,
    StateLost,
    Traced,
    UsageError,
    Warned,
    Withdrawn,
)
from sansmcp_core.bridge.questions import METHODS
from sansmcp_core.protocol.revisions import LEGACY

ANSWERED_BY_CLIENTS = ("sampling_callback", "elicitation_callback", "list_roots_callback")
MOST_ROUNDS = 100  # input rounds in one call. Each client has a lower limit of its own


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    if given := [name for name in ANSWERED_BY_CLIENTS if options.get(name) is not None]:
        raise UsageError(f"A Bridge takes no {given[0]}: it puts the server's questions to its own clients")
    return {"input_required_max_rounds": MOST_ROUNDS, **options}


def lends(server: Any, options: Mapping[str, Any]) -> bool:
    """Whether the server may be reached with the user's credentials. True in case of doubt."""
    if isinstance(server, BuiltInTransport):
        return server._route(False).transport != "pipe"
    if isinstance(server, str):
        server = ServerConfig(name="", url=server)
    if not isinstance(server, ServerConfig):
        return is_binding(server) or hasattr(server, "__aenter__") or callable(server)
    if server.url is None:
        return False
    http = options.get("http_client") or HttpOptions()
    if not isinstance(http, HttpOptions):
        return True
    settings = [server.headers, server._http.get("auth"), server._http.get("cert"), options.get("auth")]
    return any([*settings, http.headers, http.auth, http.cert, "@" in server.url, "?" in server.url])


class OneServer(BaseClient[TaskRuntime]):
    """A client that is never entered. It only checks and holds the options for each session with the server."""

    def __init__(self, server: Any, options: Mapping[str, Any]) -> None:
        if options.get("middleware"):
            raise UsageError("A Bridge to one server takes no middleware: use Bridge.of_group")
        if is_binding(server):
            raise UsageError("A binding serves one connection, and a Bridge makes many: give a URL or a command")
        self.lends = lends(server, options)
        target, given = client_arguments(server, checked(options))
        super().__init__(server.target() if isinstance(target, ServerConfig) else target, **given)
        self.config, self.reactor = self._config, self._given_reactor

    def connect(self, config: Config, runtime: TaskRuntime, report: Callable[[Any], None]) -> RunningSession:
        route = route_to(self._server, runtime, blocking=False, shakes_hands=config.mode in ("legacy", *LEGACY))
        self._name_in_file = route.entry.name
        own = self._config_for(route)
        approval = own.approval or bool(own.tool_rules)  # with no `approve`, the real client's user is asked
        config = evolve(config, extensions=own.extensions, tool_rules=own.tool_rules, approval=approval)
        return RunningSession(self, route, config, runtime, report)


class RunningSession:
    """A session with the server. Its events go to `report`, and also to the application's handlers."""

    def __init__(
        self, server: OneServer, route: Route, config: Config, runtime: Runtime, report: Callable[[Any], None]
    ) -> None:
        self._route, self._runtime, self._report, self._seconds = route, runtime, report, config.timeouts.shutdown
        self._session = route.new_session(route.binding, config, route.pool)
        self._secrets = self._session._port.secrets
        self._secrets.add(route.secrets)
        self._callbacks = callbacks = server._callbacks
        self._worker = Worker(runtime, callbacks, config.limits.max_queued_notifications)
        self._calls: dict[Request[Any], Call[Any]] = {}
        self._running = _PassingQuestionsOn(
            self._session,
            runtime,
            self._open,
            self._take,
            answerer=route.answerer,
            callbacks=callbacks,
            client=lambda: server,
        )
        self._running.passed_on = [kind for kind in METHODS if callbacks.answers.get(kind) is None]

    def submit(self, request: Request[Any]) -> None:
        self._running.look(now := self._runtime.now())
        self._calls[request] = self._session.submit(request, now)
        self._running.pump()

    def cancel(self, request: Request[Any]) -> None:
        if (call := self._calls.get(request)) is not None:
            self._running.command(self._session.cancel, call)

    def answer(self, question: Question, reply: Any) -> None:
        self._running.command(self._session.answer, question, reply)

    def close(self, then: Callback) -> None:
        finish = partial(self._worker.finish, self._seconds, then)
        self._running.when_closed(partial(self._route.close_opener, self._seconds, finish))
        self._running.close()

    def _open(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        link = runtime.open_link(channel, target, report)
        return self._route.opener(runtime, channel, target, report) if link is None else link

    def _take(self, event: Any) -> None:
        kind = type(event)
        if kind is Finished:
            del self._calls[event.call.request]
        elif kind is Traced:
            if (trace := self._callbacks.trace) is not None:
                message = TracedMessage.of(event, self._secrets, None)
                guarded(partial(trace, event.direction, message), partial(log_failure, "The trace hook"))
        elif kind in (Notified, Ready, StateLost, Warned):
            if kind is StateLost:
                logger.warning("The server's state was lost: %s", event.error)
            elif kind is Warned:
                logger.warning("%s", event.text)
            self._worker.put(event)
        self._report(event)


class _PassingQuestionsOn(RunningMachine):
    """Reports questions of the kinds in `passed_on` as events. Others, such as a sign-in, are answered here."""

    passed_on: list[str]

    def _dispatch(self, event: Any) -> None:
        question = event.question if type(event) is Withdrawn else event
        if type(question) is Question and question.kind in self.passed_on:
            self._on_other_event(event)
        else:
            super()._dispatch(event)
