"""A binding with no `Session`, so that a built-in transport can be entered as two streams of messages."""

from collections import deque
from collections.abc import Collection
from typing import Any

from attrs import define, field

from sansmcp_core.machine.account import NOBODY, Account, AccountChange, account_changed
from sansmcp_core.machine.binding import Binding, Envelope
from sansmcp_core.machine.events import Closed, Question, Warned, Withdrawn
from sansmcp_core.machine.inbox import MAX_QUEUED_BYTES, size_of
from sansmcp_core.machine.io import Message
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import (
    ConnectionClosedError,
    LimitError,
    MCPError,
    ProtocolError,
    ServerError,
    UsageError,
)
from sansmcp_core.protocol.headers import Mirror
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, TASK_REQUESTS
from sansmcp_core.protocol.revisions import digest, without_neutral
from sansmcp_core.protocol.tool_rules import refusal_of, verdict_on, without_denied

from .guard import guarded

MAX_MIRRORS = 16  # sets of `meta` whose header marks are remembered


@define
class Relayed:
    """A message from the server. Where the transport failed a request, it is an error reply made in its name."""

    message: Any = field(repr=False)


@define
class Connected:
    """Messages can flow."""


@define
class Lost:
    """The connection is gone, and the relay is closing."""

    error: MCPError


class Relay(Machine[Relayed | Connected | Lost | Question | Withdrawn | Warned | Closed]):
    """Messages go out as they are given. Deadlines, negotiation and recovery are left to whoever sends them.

    It is a machine with a transport and no session. `send` it dicts, and it emits `Connected`, `Relayed` and `Lost`.
    """

    def __init__(self, binding: Binding, config: Config | None = None) -> None:
        super().__init__(config or Config())
        self._binding = guarded(binding)
        self._pending: dict[str | int, Envelope] = {}
        added = {method.name: method for extension in self._port.config.extensions for method in extension.methods}
        self._methods = CLIENT_REQUESTS | TASK_REQUESTS | added
        # The sender has no way to set a header. The marks are kept by the `meta` of the listing that showed them.
        self._mirrors: dict[str, Mirror] = {}
        self._account = Account(is_first=True)
        self._binding.speak_as(self._account)
        self._port.account_changed = self._account_changed
        self._has_session = False
        self._opened = self._dropping = False
        self._unread_sizes: deque[int] = deque()  # of the latest items that the reader was given
        self._unread_bytes = 0

    def connect(self, now: float) -> None:
        """Open the transport, as the first `send` would."""
        self._settle(now)
        if not self._opened and not self._closing:
            self._opened = True
            self._binding.open(self._port, self)
            self._settle(now)

    def send(self, message: Message, now: float) -> None:
        """Pass a message to the server, connecting first if need be."""
        if not isinstance(message, dict):
            raise UsageError(f"A transport carries JSON-RPC messages as dicts, not {type(message).__name__}")
        self.connect(now)
        if self._closing:
            raise ConnectionClosedError("The transport is closed")
        envelope = Envelope(message)
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        if envelope.method == "notifications/cancelled" and (cancelled := self._take(params.get("requestId"))):
            if self._binding.abandon(cancelled):
                self._binding.send(envelope)
        elif envelope.method == "tools/call" and (refusal := self._refusal_of(params.get("name"))):
            if envelope.id is not None:
                error = {"code": refusal.code, "message": f"{refusal.message} (not sent)"}
                self._port.emit(Relayed({"jsonrpc": "2.0", "id": envelope.id, "error": error}))
        elif isinstance(envelope.id, str | int):
            if (method := self._methods.get(str(envelope.method))) is not None:
                mirror = self._mirrors.get(_meta_key(message)) or self._mirrors.get("") or Mirror(0)
                envelope.headers = mirror.headers(method, params)
            envelope.waiter, envelope.ignores_read_timeout = self, True
            envelope.lasting = envelope.method == "subscriptions/listen"
            self._binding.send(envelope)
            self._pending[envelope.id] = envelope
        else:
            self._binding.send(envelope)
        self._settle(now)

    def _refusal_of(self, tool: Any) -> MCPError | None:
        """`Config.tool_rules` hold here too, where there is nobody to ask."""
        name = tool if isinstance(tool, str) else ""
        return refusal_of(name, verdict_on(name, self._port.config.tool_rules), can_ask=False)

    def for_reader(self, event: Relayed | Warned | Lost, unread: int) -> Message | MCPError | None:
        """What a stream of messages, whose reader is `unread` items behind, should yield for an event. None is nothing.

        The transport is always read, so a flood is dropped, and one `LimitError` says so. Replies are never dropped:
        the sender's own requests bound them.
        """
        sizes = self._unread_sizes
        while len(sizes) > unread:
            self._unread_bytes -= sizes.popleft()
        if (item := self._item_for(event, unread)) is not None:
            sizes.append(size_of(item) if unread and isinstance(item, dict) and "method" in item else 0)
            self._unread_bytes += sizes[-1]
        return item

    def _item_for(self, event: Relayed | Warned | Lost, unread: int) -> Message | MCPError | None:
        if isinstance(event, Lost):
            return event.error
        if isinstance(event, Relayed) and "method" not in event.message:
            reply: Message = event.message
            return reply
        is_full = unread >= self._port.limits.max_queued_notifications or self._unread_bytes > MAX_QUEUED_BYTES
        was_dropping, self._dropping = self._dropping, is_full
        if not self._dropping:
            return event.message if isinstance(event, Relayed) else ProtocolError(event.text)
        if was_dropping:
            return None
        return LimitError(f"{unread} messages from the server are unread, so more are dropped")

    def _take(self, id: Any) -> Envelope | None:
        return self._pending.pop(id, None) if isinstance(id, str | int) else None

    def _learn_marks(self, key: str, tools: list[Any]) -> None:
        mirror = self._mirrors.pop(key, Mirror(self._port.limits.max_known_tools))
        self._mirrors[key] = mirror
        mirror.learn(tools)
        if len(self._mirrors) > MAX_MIRRORS:
            del self._mirrors[next(iter(self._mirrors))]

    def _account_changed(self, old: str, new: str, how: AccountChange) -> None:
        """A relay has one connection, so its account is emptied for the next. A session only its sender can replace."""
        account = self._account
        if old == NOBODY or (how is AccountChange.NEW_TOKEN and self._port.config.one_user):
            account.rename(new)
        elif self._has_session:
            account.end()
            self.lost(account_changed(may_have_run=None))
        else:
            account.rename(new)
            account.cookies, account.is_first, self._mirrors = {}, False, {}

    def _shut_down(self) -> None:
        self._pending.clear()
        self._binding.close()

    # What the binding says

    def connected(self) -> None:
        self._port.emit(Connected())

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        for member in message if isinstance(message, list) else (message,):
            if not isinstance(member, dict):
                self.broke_rule("output", "The server sent output that is no JSON-RPC message")
                continue
            if "method" not in member:
                asked = self._take(member.get("id"))
                self._has_session |= asked is not None and asked.method == "initialize" and "result" in member
                if asked is not None and asked.method == "tools/list" and self._binding.mirrors_headers:
                    page = member.get("result")
                    if isinstance(page, dict) and isinstance(page.get("tools"), list):
                        self._learn_marks(_meta_key(asked.message), page["tools"])
                if asked is not None and asked.method == "tools/list" and isinstance(member.get("result"), dict):
                    member["result"] = without_denied(member["result"], self._port.config.tool_rules)
                if isinstance(error := member.get("error"), dict):
                    member["error"] = self._without_secrets(error)
            self._port.emit(Relayed(member))

    def _without_secrets(self, error: Message) -> Message:
        """The session that will raise this error does not know what its transport sends."""
        hidden = self._port.secrets.hide_error(ServerError(error.get("code", 0), "", error))
        return hidden.data or {"code": hidden.code, "message": "The server's error is nested too deep"}

    def failed(self, id: Any, error: MCPError) -> None:
        if (envelope := self._take(id)) is None:
            self._port.warn("stray", error.message)
            return
        self._binding.abandon(envelope)
        error = self._port.secrets.hide_error(error)
        data = {"data": error.data} if isinstance(error, ServerError) and error.data is not None else {}
        failure = {"code": error.code, "message": error.message, **data}
        self._port.emit(Relayed({"jsonrpc": "2.0", "id": id, "error": failure}))

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        self._port.warn(kind, text)

    def lost(self, error: MCPError) -> None:
        if not self._closing:
            self._port.emit(Lost(self._port.secrets.hide_error(error)))
            self._port.soon(lambda: self.close(self._port.now))

    expired = lost  # the handshake was the sender's, so only a new connection can renew it

    def awaited(self) -> Collection[Envelope]:
        return self._pending.values()

    def missed(self, reason: str) -> None:
        self._port.warn("stream", f"Notifications may have been missed: {reason}")


def _meta_key(message: Message) -> str:
    params = message.get("params")
    meta = params.get("_meta") if isinstance(params, dict) else None
    return digest(without_neutral(meta)) if isinstance(meta, dict) else ""
