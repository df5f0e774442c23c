"""Which requests a shared server may still be working on, so that nothing of one caller's goes to another.

On stdio, a question or a log message does not say which request it belongs to. It can be tied to one only if the
server has no other. A request that was cancelled or timed out still counts, since a server may go on with it: until the
server answers it, is lost, or has had as long again as a call may be silent.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, NamedTuple

from sansmcp_core.machine.events import Traced
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.errors import MCPError, ProcessError
from sansmcp_core.protocol.jsonrpc import as_number
from sansmcp_core.protocol.methods import CLIENT_REQUESTS


class _Sent(NamedTuple):
    request: Request[Any]
    may_ask: bool


class Ledger:
    """It reads the session's trace, which alone shows the answer to a request that nobody waits for any more."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._sent: dict[Any, _Sent] = {}  # by the id on the wire
        self._ids: dict[Request[Any], list[Any]] = {}  # of each call that has not finished
        self._given_up: OrderedDict[Any, float] = OrderedDict()  # until when each counts, the earliest first

    def see(self, event: Traced) -> None:
        message = event.message
        id, name = as_number(message.get("id")), message.get("method")
        if type(id) is not int:
            return
        if event.direction == "received":
            if not name:
                self._sent.pop(id, None)
                self._given_up.pop(id, None)
        elif name and event.call is not None and name != "subscriptions/listen":
            method = CLIENT_REQUESTS.get(name)
            self._sent[id] = _Sent(event.call.request, method is None or method.takes_input or "tasks/" in name)
            self._ids.setdefault(event.call.request, []).append(id)

    def finished(self, call: Call[Any], now: float) -> None:
        error = call.error
        is_over = isinstance(error, ProcessError) or (isinstance(error, MCPError) and error.may_have_run is False)
        for id in self._ids.pop(call.request, ()):
            if (sent := self._sent.pop(id, None)) is not None and sent.may_ask and not is_over:
                self._expire(now)
                self._given_up[id] = now + self._seconds

    def server_lost(self) -> None:
        self._given_up.clear()

    def sole_request(self, now: float, *, asking: bool) -> Request[Any] | None:
        """The only request that a question, or else a notification, can belong to."""
        self._expire(now)
        requests = {sent.request for sent in self._sent.values() if sent.may_ask or not asking}
        return requests.pop() if len(requests) == 1 and not self._given_up else None

    def _expire(self, now: float) -> None:
        while self._given_up and next(iter(self._given_up.values())) <= now:
            self._given_up.popitem(last=False)
