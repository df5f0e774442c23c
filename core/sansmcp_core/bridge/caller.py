"""One client of the bridge: a whole connection or session, or a single request that has none."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sansmcp_core.client.calls import notify
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.call import BuiltIn, Request
from sansmcp_core.protocol.config import LOG_LEVELS
from sansmcp_core.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MCPError
from sansmcp_core.protocol.jsonrpc import Json, as_number
from sansmcp_core.protocol.methods import SERVER_NOTIFICATIONS
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LOG_LEVEL_KEY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    REVISIONS,
    SERVER_INFO_KEY,
)
from sansmcp_core.server.admission import Terms
from sansmcp_core.server.answering import Answering, RequestId
from sansmcp_core.server.invocation import OpenRequest

from . import procedures
from .calls import UNKNOWN_STATE, ForwardedCall, Surroundings
from .outputs import CallerClosed, Outgoing
from .questions import request_for
from .translation import client_capabilities, fitted, introduction, without, without_meta
from .upstream import Asking, Submission, Upstream
from .watches import ListenRequest, StandingWatch

UNASKED_WAIT = 10.0  # seconds that a question waits for a call in which the client can be asked
ABOUT_THE_CALLER = (PROTOCOL_VERSION_KEY, CLIENT_INFO_KEY, CLIENT_CAPABILITIES_KEY, LOG_LEVEL_KEY, "progressToken")


class _AllButTasks:
    """The unknown methods that are passed on. Task methods are not, since they could reach another caller's task."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(name) and not name.startswith(("tasks/", "notifications/"))


class _Introduction(ForwardedCall):
    """`initialize` or `server/discover`."""

    def translate(self, result: Json) -> Json:
        said = without_meta(result, SERVER_INFO_KEY)
        return introduction(said, self._upstream.server_info, self.request.revision)


class Caller(Answering):
    """One client of the bridge. `upstream_for` gives its connection to the server, which may be shared."""

    _revisions = REVISIONS
    _served = _AllButTasks()

    def __init__(
        self, around: Surroundings, upstream_for: Callable[[Caller], Upstream], *, shared: bool, callers: set[Caller]
    ) -> None:
        self._around, self._port, self._shared, self._callers = around, around.port, shared, callers
        self._upstream = upstream_for(self)
        self._open: dict[RequestId, ForwardedCall | ListenRequest | StandingWatch] = {}
        # Questions that belong to no request, and wait for a call that can carry them.
        self._unasked: dict[Asking, Timer] = {}
        self._owes_roots = False  # the server asked for roots when no call could carry the question
        self._finish_timer: Timer | None = None
        self.is_closed = False
        # The rest is the handshake era's state.
        self._client_info: Json | None = None
        self._is_initialized = False
        self._level: str | None = None
        self._watches: dict[str | None, StandingWatch] = {}  # by URI; None is for the lists
        self._asking: dict[int, Asking] = {}
        self._last_id = 0
        callers.add(self)

    @property
    def revision(self) -> str | None:
        """The revision that the client's handshake agreed, or None if there has been no handshake."""
        return self._agreed and self._agreed.revision

    # Called by `BridgeMachine`

    def receive(self, message: Any) -> None:
        self._take(message)

    def abandon(self, id: RequestId) -> None:
        self._cancel(id)

    def finish(self) -> None:
        if self._finish_timer is None:
            self._finish_timer = self._port.after(self._port.config.timeouts.shutdown, self._time_up)
            self._close_if_finished()

    def fail(self, error: MCPError) -> None:
        """Answer each open request with the error."""
        for id in list(self._open):
            self._cancel(id)
            self._refuse(id, error)

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._callers.remove(self)
        for timer in filter(None, [self._finish_timer, *self._unasked.values()]):
            timer.cancel()
        for id in list(self._open):
            self._cancel(id)
        if not self._shared:
            self._upstream.close()
        self._port.emit(CallerClosed(self))

    def _time_up(self) -> None:
        self.fail(MCPError(INTERNAL_ERROR, "The client's input ended before the server answered (may have run)"))
        self.close()

    def _close_if_finished(self) -> None:
        if self._finish_timer is not None and all(type(each) is ListenRequest for each in self._open.values()):
            self._port.soon(self.close)

    # Requests

    def _serve(self, request: OpenRequest) -> None:
        name, is_modern = request.method.name, request.revision in MODERN
        if name == "ping":
            self._send({"id": request.id, "result": {}}, request.id)
            return
        if name == "initialize":
            self._shake_hands(request)
        elif is_modern:
            request.capabilities = client_capabilities(request.capabilities, request.revision)
        self._upstream.use_for(request.capabilities, self._info_in(request))
        if name in ("initialize", "server/discover"):
            self._start(request, Request("", procedure=procedures.introduce), _Introduction)
            return
        if not is_modern:
            self._note_initialized()  # some clients never send `notifications/initialized`
        if name == "subscriptions/listen":
            (watch := ListenRequest(self._upstream, self, request)).start()
            self._open[request.id] = watch
        elif name in ("resources/subscribe", "resources/unsubscribe"):
            self._subscribe(request)
        elif name == "logging/setLevel":
            self._level = request.params.level
            self._start(request, self._forwarded(request, procedures.set_level))
        elif request.method.takes_input and request.raw.get("requestState") is not None:
            self._resume(request)
        else:
            if self._owes_roots and request.method.takes_input:
                # This call can carry a question, so prompt the server to ask for the roots again.
                self._owes_roots = False
                self._upstream.submit(Request("notifications/roots/list_changed", None, notify), Submission())
            self._start(request, self._forwarded(request, procedures.forward))
        if self._unasked and request.method.takes_input:
            self._ask_unasked()

    def _shake_hands(self, request: OpenRequest) -> None:
        if self._shared or self._agreed:
            why = "A request without a session cannot be a" if self._shared else "This connection has had its"
            raise MCPError(INVALID_REQUEST, f"{why} handshake")
        request.capabilities = client_capabilities(request.raw["capabilities"], request.revision)
        self._agreed, self._client_info = Terms(request.revision, request.capabilities), request.raw["clientInfo"]

    def _info_in(self, request: OpenRequest) -> Json | None:
        return request.meta.get(CLIENT_INFO_KEY) if request.revision in MODERN else self._client_info

    def _level_in(self, request: OpenRequest | None) -> str | None:
        """The lowest log level that the client wants. In the handshake era that is every level, until it sets one."""
        if request is None or request.revision not in MODERN:
            return self._level or LOG_LEVELS[0]
        return level if (level := request.meta.get(LOG_LEVEL_KEY)) in LOG_LEVELS else None

    def _forwarded(self, request: OpenRequest, procedure: BuiltIn) -> Request[Json]:
        params, upstream, info = without_meta(request.raw, *ABOUT_THE_CALLER), self._upstream, self._info_in(request)
        if request.method.takes_input and "task" in params:
            params = without(params, "task")  # the bridge declares no tasks, so the call is an ordinary one
        return procedures.Forwarded(
            request.method.name,
            params or None,
            procedure,
            meta={"progressToken": 0} if "progressToken" in request.meta else None,  # the session puts its own there
            capabilities=None if request.capabilities == upstream.capabilities else request.capabilities,
            client_info=None if info == upstream.client_info else info,
            log_level=self._level_in(request),
            asks_for_logs=request.revision in MODERN,
        )

    def _start(self, request: OpenRequest, sent: Request[Json], kind: type[ForwardedCall] = ForwardedCall) -> None:
        call = kind(self._around, self._upstream, sent, self, request)
        self._upstream.submit(sent, call)
        self._open[request.id] = call

    def _resume(self, request: OpenRequest) -> None:
        call: ForwardedCall | None = self._upstream.held.get(request.raw["requestState"])
        if call is None or request.revision not in MODERN:
            raise MCPError(INVALID_PARAMS, UNKNOWN_STATE)
        call.resume(self, request)
        self._open[request.id] = call
        call.go_on()

    def _subscribe(self, request: OpenRequest) -> None:
        uri, is_wanted = request.params.uri, request.method.name == "resources/subscribe"
        earlier = self._watches.get(uri)
        if is_wanted:  # start the new watch before ending the old, so that the server's subscription has no gap
            (watch := StandingWatch(self._upstream, self, request)).start()
            self._watches[uri] = self._open[request.id] = watch
        else:
            self._watches.pop(uri, None)
        if earlier is not None:
            earlier.cancel()
            if earlier.request is not None:
                self.end(earlier.request, {})
        if not is_wanted:
            self.end(request, {})

    def _is_open(self, id: RequestId) -> bool:
        return id in self._open

    def _cancel(self, id: RequestId) -> None:
        if (job := self._open.pop(id, None)) is not None:
            job.cancel()
            if isinstance(job, StandingWatch) and job.request is not None:
                del self._watches[job.request.params.uri]
            self._close_if_finished()

    def end(self, request: OpenRequest, outcome: Json | MCPError) -> None:
        job = self._open.pop(request.id, None)
        if isinstance(outcome, MCPError):
            if request.method.name == "initialize":
                self._agreed, self._is_initialized = None, False
            elif isinstance(job, StandingWatch):
                del self._watches[request.params.uri]
            self._refuse(request.id, outcome)
        else:
            if request.revision in MODERN:
                meta = outcome.get("_meta")
                stamp = {SERVER_INFO_KEY: self._upstream.server_info}
                outcome = {**outcome, "_meta": stamp | meta if type(meta) is dict else stamp}
            self._send({"id": request.id, "result": outcome}, request.id)
            for watch in self._watches.values():
                watch.revive(self._port.now)
        self._close_if_finished()

    # Notifications

    def _notified(self, name: str, params: Any) -> None:
        if self._agreed is None or not name.startswith("notifications/") or type(params) not in (dict, type(None)):
            return
        if name == "notifications/initialized":
            self._note_initialized()
        elif name != "notifications/progress" or _is_progress(params):
            with suppress(MCPError):
                self._upstream.submit(Request(name, params, notify), Submission())

    def _note_initialized(self) -> None:
        if not self._is_initialized:
            self._is_initialized = True
            if None not in self._watches:
                with suppress(MCPError):
                    (watch := StandingWatch(self._upstream, self, None)).start()
                    self._watches[None] = watch
            self._ask_unasked()

    def tell(self, name: str, params: Json, request: OpenRequest | None) -> None:
        revision = request.revision if request else self.revision
        method = SERVER_NOTIFICATIONS.get(name)
        if revision is None or (method is not None and revision not in method.span):
            return
        if name == "notifications/progress":
            if request is None or type(token := request.meta.get("progressToken")) not in (str, int):
                return
            params = params | {"progressToken": token}
        elif name == "notifications/message" and not _is_logged(params.get("level"), self._level_in(request)):
            return
        if method is not None and revision != self._upstream.revision:
            params = fitted(params, revision, method.params_type)
        self._send({"method": name, "params": params} if params else {"method": name}, request.id if request else None)

    def tell_untied(self, name: str, params: Json) -> None:
        calls = self._calls()
        if self._is_initialized:
            self.tell(name, params, calls[0].request if len(calls) == 1 else None)
        elif calls := [call for call in calls if name != "notifications/message" or self._level_in(call.request)]:
            self.tell(name, params, calls[-1].request)

    def _calls(self) -> list[ForwardedCall]:
        return [job for job in self._open.values() if type(job) is ForwardedCall]

    # Questions

    def ask_untied(self, asking: Asking) -> None:
        """Put a question that the server has tied to no request.

        The client has the connection to itself, so any of its calls may carry the question. A modern client can be
        asked only during a call.
        """
        if self.is_closed:
            raise MCPError(INTERNAL_ERROR, "The client has gone")
        calls = [call for call in [*self._upstream.held.values(), *self._calls()] if call.can_carry_questions]
        if self._is_initialized:
            self.ask(asking, calls[0].request if len(calls) == 1 and asking.question.kind != "roots" else None)
        elif calls:
            calls[-1].ask(asking)
        else:
            self._unasked[asking] = self._port.after(UNASKED_WAIT, partial(self._refuse_unasked, asking))
            asking.withdraw = partial(self._forget_unasked, asking)

    def _forget_unasked(self, asking: Asking) -> None:
        if asking in self._unasked:
            self._unasked.pop(asking).cancel()

    def _refuse_unasked(self, asking: Asking) -> None:
        """Give up on a question that no call has carried. The server may be holding up other work for the answer."""
        del self._unasked[asking]
        self._owes_roots |= asking.question.kind == "roots" and "roots" in self._upstream.capabilities
        self._upstream.answer(asking, MCPError(INTERNAL_ERROR, "This client can be asked only during a call"))

    def _ask_unasked(self) -> None:
        waiting, self._unasked = self._unasked, {}
        for asking, timer in waiting.items():
            timer.cancel()
            try:
                self.ask_untied(asking)
            except MCPError as refusal:
                self._upstream.answer(asking, refusal)

    def ask(self, asking: Asking, request: OpenRequest | None) -> None:
        """Put a question to a client of the handshake era, as a request."""
        assert self._agreed is not None
        revision, capabilities = self._agreed
        wire = request_for(asking.question, capabilities, revision, self._around.new_token)
        self._last_id = id = self._last_id + 1
        self._asking[id] = asking
        asking.revision, asking.withdraw = revision, partial(self._withdraw, id, request)
        self._send({"id": id, **wire}, request.id if request else None)

    def _withdraw(self, id: int, request: OpenRequest | None) -> None:
        del self._asking[id]
        about = request.id if request is not None and request.id in self._open else None
        self._send({"method": "notifications/cancelled", "params": {"requestId": id}}, about)

    def _answered(self, id: Any, answer: Any) -> None:
        if type(id := as_number(id)) is int and (asking := self._asking.pop(id, None)) is not None:
            self._upstream.answer(asking, answer)

    def _send(self, message: Json, about: RequestId | None = None) -> None:
        if not self.is_closed:
            self._port.emit(Outgoing(self, {"jsonrpc": "2.0", **message}, about))


def _is_logged(level: Any, least: str | None) -> bool:
    return least is not None and level not in LOG_LEVELS[: LOG_LEVELS.index(least)]


def _is_progress(params: Json | None) -> bool:
    given = params or {}
    return type(given.get("progressToken")) in (str, int) and isinstance(given.get("progress"), int | float)
