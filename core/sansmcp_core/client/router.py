"""JSON-RPC: ids out, and each incoming message to whoever waits for it."""

from collections.abc import Callable
from math import inf
from typing import Any, Protocol

from sansmcp_core.machine.binding import Envelope, FullBinding, request_envelope
from sansmcp_core.machine.events import Traced
from sansmcp_core.machine.io import Message
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.encoding import CommonMeta
from sansmcp_core.protocol.errors import (
    INVALID_REQUEST,
    PARSE_ERROR,
    LimitError,
    MCPError,
    ProtocolError,
    refused_by_strict,
)
from sansmcp_core.protocol.jsonrpc import as_number, quote, server_error
from sansmcp_core.protocol.methods import CLIENT_REQUESTS
from sansmcp_core.protocol.revisions import BATCHING

# What some servers, mostly those in Go, send as `error` when there is none.
NO_ERROR: tuple[Any, ...] = (None, False, "", {}, {"code": 0, "message": ""})


class Waiter(Protocol):
    """Hears the outcome of one request."""

    def resume(self, value: Any) -> None: ...

    def fail(self, error: MCPError) -> None: ...


class Router:
    """Holds the requests that await a reply. `on_message` is given what is no reply: requests and notifications."""

    def __init__(
        self, port: FullPort, binding: FullBinding, on_message: Callable[[str, Message, Envelope | None], None]
    ) -> None:
        self._port = port
        self._binding = binding
        self._on_message = on_message
        self._trace = port.config.trace
        self._trace_mark = object()  # tells its messages from another account's, and keeps nothing alive
        self._last_id = 0
        self._last_unawaited = -1  # the latest id when a message went out that nobody waits on
        self._replies: list[Envelope] = []
        self._callers_notices: list[Envelope] = []
        self._flaw: ProtocolError | None = None  # in strict mode, one that no request was there to take
        self.pending: dict[int, Envelope] = {}
        self._revision: str | None = None  # None during negotiation
        self._skipped = (-inf, "")  # the latest output that could not be used: when, and what was said of it

    def speak(self, revision: str | None) -> None:
        """Judge what arrives by this revision from now on."""
        self._revision = revision

    def request(
        self, method: str, params: dict[str, Any] | None, waiter: Waiter | None, common: CommonMeta | None = None
    ) -> Envelope:
        """An envelope with a new id, for `send` once the caller has added its hints."""
        self._last_id = next(self._port.request_ids)
        envelope = request_envelope(self._last_id, method, params, common)
        envelope.waiter = waiter
        return envelope

    def send(self, envelope: Envelope) -> None:
        if self._flaw is not None and envelope.waiter is not None:
            flaw, self._flaw = self._flaw, None
            envelope.written = False
            self._port.soon(lambda: self.failed(envelope.id, flaw))
        else:
            self._binding.send(envelope)
            if self._trace:
                self._port.emit(Traced("sent", envelope.message, envelope.call, self._trace_mark))
        if envelope.waiter is not None:
            self.pending[envelope.id] = envelope
        else:
            self._last_unawaited = self._last_id

    def notify(self, method: str, params: dict[str, Any] | None = None) -> Envelope:
        envelope = Envelope({"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params}))
        self.send(envelope)
        return envelope

    def notify_for_caller(self, method: str, params: dict[str, Any] | None) -> None:
        """Its call ends at once, so nothing else would stop these piling up for a server that does not read."""
        limit = self._port.limits.max_queued_notifications
        if len(self._callers_notices) >= limit:
            self._callers_notices = [envelope for envelope in self._callers_notices if not envelope.settled]
        if len(self._callers_notices) >= limit:
            raise LimitError(f"The server has not taken {limit} notifications (Limits.max_queued_notifications)")
        if not (envelope := self.notify(method, params)).settled:
            self._callers_notices.append(envelope)

    def reply(self, id: str | int, outcome: dict[str, Any] | MCPError) -> None:
        limit = self._port.limits.max_queued_replies
        if len(self._replies) >= limit:
            self._replies = [envelope for envelope in self._replies if not envelope.settled]
        if len(self._replies) >= limit:
            self._port.warn(
                "replies", f"The server has not taken {limit} replies (Limits.max_queued_replies); one is dropped"
            )
            return
        if isinstance(outcome, MCPError):
            data = {} if outcome.data is None else {"data": outcome.data}
            member: Message = {"error": {"code": outcome.code, "message": outcome.message, **data}}
        else:
            member = {"result": outcome}
        envelope = Envelope({"jsonrpc": "2.0", "id": id, **member})
        self.send(envelope)
        self._replies.append(envelope)

    def abandon(self, envelope: Envelope, reason: str | None) -> None:
        """Stop waiting and, given a `reason`, tell the server in the way of its era."""
        if self.pending.pop(envelope.id, None) is not None and self._binding.abandon(envelope) and reason:
            self.notify("notifications/cancelled", {"requestId": envelope.id, "reason": reason})

    def reset(self) -> list[Envelope]:
        """The connection is gone: give up the requests that were pending on it."""
        pending, self.pending, self._replies, self._flaw = self.pending, {}, [], None
        self._callers_notices.clear()
        return list(pending.values())

    def find(self, id: Any) -> Envelope | None:
        id = as_number(id)
        return self.pending.get(id) if type(id) in (int, float) else None

    def failed(self, id: Any, error: MCPError) -> None:
        if (envelope := self.find(id)) is not None:
            del self.pending[envelope.id]
            self._binding.abandon(envelope)
            envelope.waiter.fail(error)
        else:
            self._port.warn("stray", error.message)

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        if not self._port.config.strict:
            self._port.warn(kind, text)
            if kind in ("output", "stray", "echo"):
                self._skipped = self._port.now, text
            return
        error = refused_by_strict(text)
        blamed = [envelope] if (envelope := self.find(id)) else list(self.pending.values())
        self._flaw = None if blamed else error
        for envelope in blamed:
            if envelope.id in self.pending:
                # Negotiation's requests must never be cancelled, and one that has had its reply need not be.
                answered = self._revision is None or (kind == "envelope" and id is not None)
                self.abandon(envelope, None if answered else "the server broke the protocol")
                envelope.waiter.fail(error)

    def skipped_since(self, start: float) -> str:
        """The end of a timeout's message: what was skipped may have been the answer, or nothing may have been sent."""
        if self._port.held_up_by:
            return f". Requests were waiting for {self._port.held_up_by}"
        when, text = self._skipped
        return f". {text}" if when >= start else self._port.never_opened()

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        if type(message) is dict:
            self._route(message, via)
        elif type(message) is list and any(type(member) is dict for member in message):
            if self._revision not in (BATCHING, None):
                self.broke_rule("batch", f"The server sent a batch, which {self._revision} does not have")
            for member in message:
                self.deliver(member, via)
        else:
            self.broke_rule("output", f"The server sent output that is no JSON-RPC message: {quote(message)}")

    def _route(self, message: Message, via: Envelope | None) -> None:
        if self._trace:
            self._port.emit(Traced("received", message, None, self._trace_mark))
        id, result = message.get("id"), message.get("result")
        if type(id) is int and type(result) is dict and len(message) == 3 and message.get("jsonrpc") == "2.0":
            if (envelope := self.pending.pop(id, None)) is not None:
                if not envelope.settled:  # the reply came by another way than its request's own stream
                    self._binding.abandon(envelope)
                envelope.waiter.resume(result)
                return
        method = message.get("method")
        # A server with one struct for all messages sends a null `result` in requests, and an empty `method` in replies.
        if method:
            is_reply = result is not None or message.get("error") not in NO_ERROR
        else:
            is_reply = "result" in message or "error" in message or "jsonrpc" in message
        if is_reply:
            self._take_odd_reply(message)
        elif method != "ping" and (own := self.find(id)) is not None and own.message == message:
            # Send no error back: the server would echo that too, and it would look like the reply to our request.
            self.broke_rule("echo", f"The server copies its input to its output, as it did with {quote(method)}", id)
        elif type(method) is str and (
            "jsonrpc" in message or "params" in message or method.startswith("notifications/")
        ):
            if message.get("jsonrpc") != "2.0":
                self.broke_rule("envelope", f'The server sent a message without "jsonrpc": "2.0": {quote(message)}')
            self._on_message(method, message, via)
        elif (via is not None and id == via.id) or (len(message) == 1 and self.find(id)):
            self._take_odd_reply(message)
        else:  # such as a JSON log line, whose "id" is not ours
            self.broke_rule("output", f"The server sent output that is no JSON-RPC message: {quote(message)}")

    def _take_odd_reply(self, message: Message) -> None:
        """Errors, and every reply that is not in the one right shape. Whatever it holds, its call ends."""
        id, result, error = message.get("id"), message.get("result"), message.get("error")
        envelope = self._unreadable(error) if id is None and "jsonrpc" in message else self.find(id)
        if envelope is None:
            if not (type(id) is int and 0 < id <= self._last_id):  # a late answer to a cancelled request is normal
                self.broke_rule("stray", f"The server sent a reply to no request of ours: {quote(message)}")
            return
        known = CLIENT_REQUESTS.get(envelope.method or "")
        if void := "result" in message and result in (None, []) and known and known.result == "EmptyResult":
            result = {}
        if (
            void
            or (id is not None and type(id) is not int)
            or message.get("jsonrpc") != "2.0"
            or ("result" in message) == ("error" in message)
        ):
            self.broke_rule("envelope", f"The server's reply is not quite JSON-RPC: {quote(message)}", envelope.id)
        if self.pending.pop(envelope.id, None) is None:
            return
        if not envelope.settled:
            self._binding.abandon(envelope)
        if error not in NO_ERROR:
            envelope.waiter.fail(server_error(error))
        elif type(result) is dict:
            envelope.waiter.resume(result)
        else:
            envelope.waiter.fail(ProtocolError(f"The reply to {envelope.method} has no valid result: {quote(message)}"))

    def _unreadable(self, error: Any) -> Envelope | None:
        """The request that an error with no id is about, if only one can be meant."""
        if error is None or len(self.pending) != 1:
            return None
        [only] = self.pending.values()
        # Many servers complain of a notification in this way, but they do so before they answer a later request.
        is_about_us = server_error(error).code in (PARSE_ERROR, INVALID_REQUEST) and only.id > self._last_unawaited + 1
        return only if self._revision is None or is_about_us else None
