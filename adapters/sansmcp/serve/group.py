"""A whole group behind a bridge, as one server. Each connection to it is a `ClientGroup`, with servers of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any

from sansmcp.configs.server import ServerConfig
from sansmcp.groups.asynchronous import ClientGroup
from sansmcp.groups.member import ServerStatus
from sansmcp.runtime.callbacks import ProposedCall
from sansmcp.runtime.loops.tasks import TaskRuntime
from sansmcp.runtime.reactor import Callback, Cancel
from sansmcp_core import (
    Approval,
    CallCancelledError,
    Change,
    Changed,
    Config,
    Listening,
    Notified,
    ProtocolError,
    Question,
    Ready,
    Request,
    ServerError,
    Traced,
    Withdrawn,
    models,
)
from sansmcp_core.bridge.outputs import FromMember

from .group_methods import GroupMethods
from .one_server import checked, lends
from .stand_ins import OwnCall

# The call being served. A callback sees it only if the server has said which call its question belongs to.
_serving: ContextVar[OwnCall | None] = ContextVar("sansmcp_bridged_call", default=None)


class ServedGroup:
    """Holds the arguments of a `ClientGroup`, and makes a new group from them for each connection."""

    def __init__(self, servers: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self.options = checked(options)
        # Making a group here also checks the arguments.
        self.reactor = ClientGroup(servers, **self.options)._given_reactor
        self.servers = dict(servers)
        self.lends = any(lends(server, self.options_of(name)) for name, server in self.servers.items())
        self.config = Config(timeouts=self.options.get("timeouts", Config().timeouts))  # for how long closing may take

    def options_of(self, name: str) -> dict[str, Any]:
        options_for = self.options.get("options_for")
        return self.options | dict((options_for(name) if options_for else None) or {})

    def connect(self, config: Config, runtime: TaskRuntime, report: Callable[[Any], None]) -> RunningGroup:
        return RunningGroup(self, config, runtime, report)


class RunningGroup:
    """Does with a group what a `Session` does with a server: each request is a task, and its callbacks give events."""

    def __init__(
        self, served: ServedGroup, config: Config, runtime: TaskRuntime, report: Callable[[Any], None]
    ) -> None:
        self._served, self._runtime, self._report = served, runtime, report
        self._calls: dict[Request[Any], tuple[OwnCall, Cancel]] = {}
        self._questions: dict[Question, Callable[[Any], None]] = {}
        self._ids, self._declared = count(1), config.declares or {}
        options: dict[str, Any] = {"client_info": config.client_info, "log_level": "debug", "cache": False}
        options |= served.options | {"on_change": self._changed, "options_for": self._options_for}
        self._group = ClientGroup(served.servers, **options)
        self._methods = GroupMethods(self._group, runtime)
        self._cancel_start = runtime.call_back(self._group.__aenter__, lambda _, error: self._methods.started(error))

    def submit(self, request: Request[Any]) -> None:
        call = OwnCall(request)

        def done(value: Any, error: BaseException | None) -> None:
            del self._calls[request]
            self._report(call.finish(value, error))

        self._calls[request] = call, self._runtime.call_back(partial(self._perform, call), done)

    def cancel(self, request: Request[Any]) -> None:
        if request in self._calls:
            call, cancel = self._calls.pop(request)
            cancel()
            self._report(call.finish(None, CallCancelledError("The call was cancelled")))

    def answer(self, question: Question, reply: Any) -> None:
        if (give := self._questions.pop(question, None)) is not None:
            give(reply)

    def close(self, then: Callback) -> None:
        self._cancel_start()
        for request in list(self._calls):
            self.cancel(request)
        self._runtime.call_back(self._group.aclose, lambda *_: then())

    async def _perform(self, call: OwnCall) -> Any:
        _serving.set(call)
        if call.request.method == "subscriptions/listen":
            return await self._methods.listen(call.request.params, partial(self._tell_change, call))
        return await self._methods.perform(call.request, partial(self._progress, call), partial(self._asking, call))

    @contextmanager
    def _asking(self, call: OwnCall, server: str) -> Iterator[None]:
        """Wrap a request to one server, and report its start and its answer to that server's `Ledger`."""
        id = next(self._ids)
        answered = FromMember(server, Traced("received", {"id": id}))
        self._report(FromMember(server, Traced("sent", {"id": id, "method": call.request.method}, call)))
        try:
            yield
        except (ServerError, ProtocolError):
            self._report(answered)
            raise
        self._report(answered)

    def _tell_change(self, call: OwnCall, change: Listening | Change, params: dict[str, Any] | None) -> None:
        self._tell(Changed(call, change, params))

    def _tell(self, event: Changed | Notified) -> None:
        if event.call is None or not event.call.done:
            self._report(event)

    # The group's callbacks

    def _options_for(self, name: str) -> dict[str, Any]:
        options_for, server = self._served.options.get("options_for"), self._served.servers[name]
        options, given = dict((options_for(name) if options_for else None) or {}), self._served.options_of(name)
        for option, ours in (
            ("logging_callback", self._log),
            ("message_handler", self._notified),
            ("event_handler", self._note_start),
        ):
            options[option] = partial(_both, partial(ours, name), given.get(option))
        # Each server is told what the real client can answer.
        if "roots" in self._declared:
            options["list_roots_callback"] = lambda _: self._ask(name, "roots", models.RequestParams())
        for kind, model in ("sampling", models.SamplingCapability), ("elicitation", models.ElicitationCapability):
            if kind in self._declared:
                options[f"{kind}_callback"] = lambda _, params, kind=kind: self._ask(name, kind, params)
                options[f"{kind}_capabilities"] = model.from_wire(self._declared[kind])
        # With no `approve`, the real client's user is asked about a tool that a rule marks "ask".
        has_rules = given.get("tool_rules") or (isinstance(server, ServerConfig) and server._tool_rules)
        if has_rules and given.get("approve") is None:
            options["approve"] = partial(self._approve, name)
        return options

    def _approve(self, server: str, call: ProposedCall) -> Any:
        tool = call.tool.model_copy(update={"name": f"{call.tool.name} of the server {server}"})
        return self._ask(server, "approval", Approval(tool, call.arguments, True)) if call.must_ask else True

    async def _ask(self, server: str, kind: str, params: Any) -> Any:
        question, waker, replies = Question(kind, params, _serving.get()), self._runtime.waker(), list[Any]()

        def give(reply: Any) -> None:
            replies.append(reply)
            waker.wake()

        self._questions[question] = give
        try:
            self._report(FromMember(server, question))
            while not replies:
                await waker.wait()
        finally:
            if self._questions.pop(question, None) is not None:
                self._report(Withdrawn(question))
        if isinstance(replies[0], BaseException):
            raise replies[0]
        return replies[0]

    def _progress(self, call: OwnCall, progress: float, total: float | None, message: str | None) -> None:
        params = models.ProgressNotificationParams(progress_token=0, progress=progress, total=total, message=message)
        self._tell(Notified(models.ProgressNotification(params=params), call=call))

    def _log(self, server: str, params: models.LoggingMessageNotificationParams) -> None:
        self._report(FromMember(server, Notified(models.LoggingMessageNotification(params=params), params)))

    def _notified(self, server: str, message: Any) -> None:
        if not isinstance(message, Exception | models.LoggingMessageNotification):
            self._methods.notified(message)
            self._report(FromMember(server, Notified(message)))

    def _note_start(self, server: str, event: Any) -> None:
        if type(event) is Ready:
            self._report(FromMember(server, event))

    def _changed(self, status: ServerStatus) -> Any:
        self._methods.changed(status)
        return (own := self._served.options.get("on_change")) and own(status)


def _both(ours: Callable[[Any], None], applications: Callable[[Any], Any] | None, value: Any) -> Any:
    ours(value)
    return applications and applications(value)
