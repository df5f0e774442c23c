"""The server's machine: it answers what it can by itself, and asks the application to run a handler for the rest."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from sansmcp_core.bindings.guard import guarded
from sansmcp_core.machine.binding import Binding, Envelope
from sansmcp_core.machine.events import Closed, Warned
from sansmcp_core.machine.machine import Machine
from sansmcp_core.models import codec
from sansmcp_core.protocol.changes import LISTS, URIS, Change, ResourceUpdated, covers
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.config import LOG_LEVELS, Config
from sansmcp_core.protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    MCPError,
    excerpt,
)
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import SERVER_NOTIFICATIONS
from sansmcp_core.protocol.revisions import LOG_LEVEL_KEY, MODERN, SERVER_INFO_KEY, SUBSCRIPTION_ID_KEY

from .admission import Terms, earlier_answers
from .answering import Answering, OneClientOwner, RequestId
from .invocation import Abandoned, InputNeeded, Invoke, OpenRequest, Returned, failure, result, tool_error
from .offer import Offer, Offered

# Anything may be added while a client is connected, so all of it is declared from the start.
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
}
UNSENDABLE = (ValueError, TypeError, RecursionError, MCPError)  # what JSON, the codec or a schema refuses


class Responder(Machine[Invoke | Abandoned | Warned | Closed], Answering, OneClientOwner):
    """Serves one client over `Messages` or `Stdio`. Its events are `Invoke`, `Abandoned`, `Warned` and `Closed`.

    It is the machine behind `MCPServer`, and is driven as a `Session` is. Begin with `connect`, and call `finish` at
    the end of the client's input. It answers by itself what needs no handler. For an `Invoke`, give `reply` a
    `Returned` or the handler's exception; meanwhile it takes `progress` and `log`.
    """

    def __init__(self, binding: Binding, offer: Offer, config: Config | None = None) -> None:
        super().__init__(config or Config())
        self._binding, self._offer = guarded(binding), offer
        self._revisions, self._served = offer.revisions, SERVED
        self._modern = [each for each in offer.revisions if each in MODERN]
        self._stamps = {each: {SERVER_INFO_KEY: codec.unstructure(offer.info, each)} for each in self._modern}
        self._open: dict[str | int, OpenRequest] = {}
        self._listens: dict[str | int, OpenRequest] = {}
        self._started = self._finishing = False
        self._finish_timer = self._port.timer(self._close)
        # The rest is the handshake era's state.
        self._level = LOG_LEVELS[0]
        self._watched: set[str] = set()
        self._asking: dict[int, OpenRequest] = {}
        self._last_id = 0

    # Commands

    def connect(self, now: float) -> None:
        """Open the binding."""
        self._settle(now)
        if not self._started and not self._closing:
            self._started = True
            self._binding.open(self._port, self)

    def reply(self, invoke: Invoke, outcome: Returned | BaseException, now: float) -> None:
        """End a handler's run with what it returned or raised."""
        if not self._is_live(invoke, now):
            return
        exchange = invoke.exchange
        exchange.invoke = None
        try:
            self._conclude(invoke, outcome)
        except Exception as error:
            self._fail(error, exchange.id)
        self._settle(now)

    def progress(self, invoke: Invoke, progress: float, total: float | None, message: str | None, now: float) -> None:
        """Sent only if the client asked for it. Raises `UsageError` for a value of the wrong type."""
        if self._is_live(invoke, now) and type(token := invoke.exchange.meta.get("progressToken")) in (str, int):
            params = {"progressToken": token, "progress": progress, "total": total, "message": message}
            self._notify("notifications/progress", params, invoke.exchange.revision)

    def log(self, invoke: Invoke, level: str, data: Any, logger: str | None, now: float) -> None:
        """Sent only if the client wants this level."""
        check_choice("level", level, LOG_LEVELS)
        exchange = invoke.exchange
        least = exchange.meta.get(LOG_LEVEL_KEY) if exchange.revision in MODERN else self._level
        if self._is_live(invoke, now) and least in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]:
            self._notify("notifications/message", {"level": level, "data": data, "logger": logger}, exchange.revision)

    def changed(self, change: Change, now: float) -> None:
        """Tell whoever listens for it."""
        self._settle(now)
        if isinstance(change, ResourceUpdated):
            name, key, params = "notifications/resources/updated", URIS, {"uri": change.uri}
        else:
            [(name, key)], params = [(name, key) for name, (key, _, news) in LISTS.items() if news == change], {}

        def concerns(wanted: Any) -> bool:
            return any(covers(uri, params["uri"]) for uri in wanted or ()) if params else bool(wanted)

        if self._agreed and concerns(self._watched if params else True):
            self._notify(name, params, self._agreed.revision)
        for id, listen in self._listens.items():
            if concerns(listen.params.notifications.to_wire().get(key)):
                self._notify(name, {**params, "_meta": {SUBSCRIPTION_ID_KEY: id}}, listen.revision)

    def finish(self, now: float) -> None:
        """The client has sent its last. Close once it has its answers, or after `Timeouts.shutdown`."""
        self._settle(now)
        if not self._closing and not self._finishing:
            self._finishing = True
            self._finish_timer.set(self._port.now + (self._port.config.timeouts.shutdown if self._open else 0))
            self._settle(now)

    def _is_live(self, invoke: Invoke, now: float) -> bool:
        self._settle(now)
        return invoke.exchange.invoke is invoke

    def _survive(self, error: Exception) -> None:
        self._fail(error, *self._open, *self._listens)  # there is no telling which of them it has stopped

    def _close(self) -> None:
        self._port.soon(lambda: self.close(self._port.now))

    def _shut_down(self) -> None:
        self._finish_timer.cancel()
        for id in [*self._open, *self._listens]:
            self._cancel(id)
        self._agreed = None
        self._binding.close()

    # What the binding reports

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        self._take(message)

    def failed(self, id: Any, error: MCPError) -> None:
        self._answered(id, MCPError(INVALID_PARAMS, "The client's answer could not be read"))

    def lost(self, error: MCPError) -> None:
        self._close()

    # Receiving

    def _serve(self, request: OpenRequest) -> None:
        if request.method.takes_input and request.revision in MODERN:
            request.answers = earlier_answers(request.raw)
        if (outcome := SERVED[request.method.name](self, request)) is not None:
            self._end(request, outcome)

    def _is_open(self, id: RequestId) -> bool:
        return id in self._open or id in self._listens

    def _cancel(self, id: RequestId) -> None:
        self._listens.pop(id, None)
        if (exchange := self._open.pop(id, None)) is not None:
            if exchange.invoke is not None and not exchange.asking:
                self._port.emit(Abandoned(exchange.invoke))
            exchange.invoke = None
            for asked in exchange.asking:
                del self._asking[asked]
                self._notify("notifications/cancelled", {"requestId": asked}, exchange.revision)

    # The methods. Each returns its result, or None if that comes later.

    def _initialize(self, exchange: OpenRequest) -> Json:
        if self._agreed:
            raise MCPError(INVALID_REQUEST, "This connection has had its handshake")
        self._agreed = Terms(exchange.revision, exchange.params.capabilities.to_wire())
        return self._introduction() | {"protocolVersion": exchange.revision, "serverInfo": self._offer.info}

    def _discover(self, exchange: OpenRequest) -> Json:
        return self._introduction() | {"supportedVersions": self._modern}

    def _introduction(self) -> Json:
        return {"capabilities": CAPABILITIES, "instructions": self._offer.instructions}

    def _list(self, exchange: OpenRequest) -> Json:
        return self._offer.page(str(exchange.method.items), exchange.params.cursor)

    def _call_tool(self, exchange: OpenRequest) -> Json | None:
        name, arguments = exchange.params.name, exchange.params.arguments or {}
        if (entry := self._offer.shelves["tools"].get(name)) is None:
            return tool_error(f"Unknown tool: {excerpt(name)}")
        if flaw := entry.input_schema.flaw(arguments):
            return tool_error(f"Error executing tool {name}: invalid arguments {flaw}")
        self._invoke(exchange, entry, arguments)
        return None

    def _get_prompt(self, exchange: OpenRequest) -> None:
        self._invoke(exchange, *self._offer.prompt(exchange.params.name, exchange.params.arguments or {}))

    def _read_resource(self, exchange: OpenRequest) -> None:
        self._invoke(exchange, *self._offer.resource(exchange.params.uri, exchange.revision))

    def _subscribe(self, exchange: OpenRequest) -> Json:
        self._watched.add(exchange.params.uri)
        return {}

    def _unsubscribe(self, exchange: OpenRequest) -> Json:
        self._watched.discard(exchange.params.uri)
        return {}

    def _set_level(self, exchange: OpenRequest) -> Json:
        self._level = exchange.params.level
        return {}

    def _listen(self, exchange: OpenRequest) -> None:
        self._listens[exchange.id] = exchange
        wanted = exchange.params.notifications
        honored = {key: value for key, value in wanted.to_wire().items() if key not in wanted.extra}
        params = {"notifications": honored, "_meta": {SUBSCRIPTION_ID_KEY: exchange.id}}
        self._notify("notifications/subscriptions/acknowledged", params, exchange.revision)

    # Handlers and their questions

    def _invoke(self, exchange: OpenRequest, entry: Offered, arguments: Json) -> None:
        self._open[exchange.id] = exchange
        exchange.invoke = Invoke(entry, arguments, exchange)
        self._port.emit(exchange.invoke)

    def _conclude(self, invoke: Invoke, outcome: Returned | BaseException) -> None:
        try:
            if isinstance(outcome, InputNeeded):
                self._ask(invoke, outcome.questions)
            elif isinstance(outcome, BaseException):
                self._end(invoke.exchange, failure(invoke, outcome))
            else:
                self._end(invoke.exchange, result(invoke, outcome, self._offer.ttl_ms))
        except UNSENDABLE as flaw:
            self._end(invoke.exchange, failure(invoke, flaw))

    def _ask(self, invoke: Invoke, questions: dict[str, Json]) -> None:
        exchange = invoke.exchange
        if exchange.revision in MODERN:
            # The state is only the client's own earlier answers, so it needs no seal, and any process can resume.
            state = {"requestState": json.dumps(exchange.answers)} if exchange.answers else {}
            self._send_result(exchange, {"resultType": "input_required", "inputRequests": questions, **state})
            return
        exchange.invoke = Invoke(invoke.entry, invoke.arguments, exchange)
        for key, question in questions.items():
            self._last_id += 1
            self._send({"id": self._last_id, **question})
            self._asking[self._last_id], exchange.asking[self._last_id] = exchange, key

    def _answered(self, id: Any, answer: Any) -> None:
        if type(id) is int and (exchange := self._asking.pop(id, None)) is not None:
            exchange.answers[exchange.asking.pop(id)] = answer
            if not exchange.asking:
                self._port.emit(exchange.invoke)

    # Sending

    def _end(self, exchange: OpenRequest, outcome: Any) -> None:
        if isinstance(outcome, MCPError):
            self._refuse(exchange.id, outcome)
            self._forget(exchange)
        else:
            wire = codec.unstructure(outcome, exchange.revision, as_type=exchange.method.result_type)
            self._send_result(exchange, wire)

    def _send_result(self, exchange: OpenRequest, wire: Json) -> None:
        if stamp := self._stamps.get(exchange.revision):
            wire["_meta"] = stamp | wire.get("_meta", {})
        self._send({"id": exchange.id, "result": wire})
        self._forget(exchange)

    def _forget(self, exchange: OpenRequest) -> None:
        self._open.pop(exchange.id, None)
        if self._finishing and not self._open:
            self._close()

    def _notify(self, name: str, params: Json, revision: str) -> None:
        wire = codec.unstructure(params, revision, as_type=SERVER_NOTIFICATIONS[name].params_type)
        self._send({"method": name, "params": wire})

    def _send(self, message: Json, about: RequestId | None = None) -> None:
        self._binding.send(Envelope({"jsonrpc": "2.0", **message}))


SERVED: dict[str, Callable[[Responder, OpenRequest], Json | None]] = {
    "initialize": Responder._initialize,
    "server/discover": Responder._discover,
    "ping": lambda responder, exchange: {},
    "tools/list": Responder._list,
    "prompts/list": Responder._list,
    "resources/list": Responder._list,
    "resources/templates/list": Responder._list,
    "tools/call": Responder._call_tool,
    "prompts/get": Responder._get_prompt,
    "resources/read": Responder._read_resource,
    "resources/subscribe": Responder._subscribe,
    "resources/unsubscribe": Responder._unsubscribe,
    "subscriptions/listen": Responder._listen,
    "logging/setLevel": Responder._set_level,
}
