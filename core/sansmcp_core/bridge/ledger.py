"""Which requests a shared server may still be working on, so that nothing of one caller's goes to another.

On stdio, a question or a log message does not say which request it belongs to. It is tied to one only if the server
has no other. A request that was cancelled or timed out still counts, since a server may go on with it for any length
of time: until the server answers it, or is replaced.

A request that was answered may have left work behind, whose question looks just like one of the request in progress.
To allow for that in every server would leave no sharer any forms. So it is allowed for once a server has shown that it
asks in the background: from then on, no question is tied.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sansmcp_core.machine.events import Traced
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.errors import INTERNAL_ERROR, MCPError
from sansmcp_core.protocol.jsonrpc import as_number
from sansmcp_core.protocol.methods import CLIENT_REQUESTS

MOST_GIVEN_UP = 1000  # abandoned requests whose ids are kept. With more, the server counts as busy until it is replaced
UNTIED = "The bridge cannot tell which of its clients this request is for, so it asks none"
OTHER_CALLS = "Try again when the server has no other call in progress"
GIVEN_UP = "The server has not answered a call that was given up, and may still be working on it. Restart the bridge"
IN_THE_BACKGROUND = "The server has asked outside any call before. Give each client a bridge of its own"


class _Sent(NamedTuple):
    request: Request[Any]
    may_ask: bool


class Ledger:
    """The requests that one server has yet to answer.

    This reads the session's trace, since no other event shows the answer to a request that was abandoned.
    """

    def __init__(self) -> None:
        self._sent: dict[Any, _Sent] = {}  # by the id on the wire
        self._ids: dict[Request[Any], list[Any]] = {}  # the wire ids of each unfinished call
        self._given_up: set[Any] = set()
        self._asks_in_the_background = False

    def see(self, event: Traced) -> None:
        message = event.message
        id, name = as_number(message.get("id")), message.get("method")
        if type(id) is not int:
            return
        if event.direction == "received":
            if not name:
                self._sent.pop(id, None)
                self._given_up.discard(id)
        elif name and event.call is not None and name != "subscriptions/listen":
            method = CLIENT_REQUESTS.get(name)
            self._sent[id] = _Sent(event.call.request, method is None or method.takes_input or "tasks/" in name)
            self._ids.setdefault(event.call.request, []).append(id)

    def finished(self, call: Call[Any]) -> None:
        never_ran = isinstance(call.error, MCPError) and call.error.may_have_run is False
        for id in self._ids.pop(call.request, ()):
            if (sent := self._sent.pop(id, None)) is not None and sent.may_ask and not never_ran:
                # No answer has the id None, so that entry stays until the server is replaced.
                self._given_up.add(id if len(self._given_up) < MOST_GIVEN_UP else None)

    def server_lost(self) -> None:
        self._sent.clear()

    def server_started(self) -> None:
        self._given_up.clear()

    def question_outlasted_call(self) -> None:
        self._asks_in_the_background = True

    def logger(self) -> Request[Any] | None:
        """The request that a log message must belong to, or None if that is in doubt."""
        requests = {sent.request for sent in self._sent.values()}
        return requests.pop() if len(requests) == 1 and not self._given_up else None

    def asker(self) -> Request[Any]:
        """The request that a new question must belong to. Raises `MCPError` if that is in doubt."""
        requests = {sent.request for sent in self._sent.values() if sent.may_ask}
        self._asks_in_the_background |= not self._sent and not self._given_up
        doubts = {
            IN_THE_BACKGROUND: self._asks_in_the_background,
            GIVEN_UP: bool(self._given_up),
            OTHER_CALLS: len(requests) != 1,
        }
        if why := next((why for why, holds in doubts.items() if holds), None):
            raise MCPError(INTERNAL_ERROR, f"{UNTIED}. {why}")
        return requests.pop()
