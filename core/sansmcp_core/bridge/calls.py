"""A caller's request on its way through the bridge, with the questions that the server asks meanwhile.

The server has one call, whichever way each side asks. A caller of the handshake era is sent each question as a request.
A modern one is answered with an input round, and the call is then *held*: it goes on at the server, and waits here
under a `requestState` until the caller sends its request again. That state is a random number which says nothing and
is good once, so it cannot be forged, and a request that is replayed cannot run the tool again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, MCPError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import MODERN
from sansmcp_core.server.invocation import OpenRequest

from .limits import BridgeLimits
from .questions import request_for
from .translation import error_for, result_for, without
from .upstream import Asking, Submission, Upstream

GATHERING = 0.001  # seconds that an input round waits after its first question, for others that come with it
UNKNOWN_STATE = "This requestState has been used, has expired, or was not given for this request"


class Surroundings(NamedTuple):
    """What all the parts of one bridge share."""

    port: FullPort
    limits: BridgeLimits
    new_token: Callable[[], str]
    describe: Callable[[BaseException], str]  # the words for an error that is not the server's own


class Requester(Protocol):
    """The caller, as one of its requests sees it."""

    def end(self, request: OpenRequest, outcome: Json | MCPError) -> None: ...

    def tell(self, name: str, params: Json, request: OpenRequest | None) -> None: ...

    def ask(self, asking: Asking, request: OpenRequest | None) -> None: ...


class ForwardedCall(Submission):
    """One call that is passed on to the server.

    A modern client makes a new request for each input round, and `request` is the latest. Between rounds the call is
    "held". `client` is None while the call is held, and once it is over.
    """

    def __init__(
        self, around: Surroundings, upstream: Upstream, sent: Request[Any], client: Requester, request: OpenRequest
    ) -> None:
        self._around, self._upstream, self._sent = around, upstream, sent
        self.client: Requester | None = client
        self.request = request
        # By the key in `inputRequests`: each question, and its wire form.
        self._questions: dict[str, tuple[Asking, Json]] = {}
        self._asked = 0
        self._state: str | None = None
        self._ended: Call[Any] | None = None  # if the call finished while it was held
        self._timer: Timer | None = None  # for the next round, or the end of the hold

    @property
    def can_carry_questions(self) -> bool:
        is_over = self._ended is not None or (self.client is None and self._state is None)
        return self.request.method.takes_input and not is_over

    def cancel(self) -> None:
        # Cancel before refusing the questions, or the tool would carry on after that refusal.
        self._upstream.cancel(self._sent)
        self._let_go()

    def finished(self, call: Call[Any]) -> None:
        if self._state is not None:
            self._ended = call
        elif (client := self.client) is not None:
            self._let_go()
            if call.error is None:
                client.end(self.request, self.translate(call.result()))
            else:
                error = error_for(self.request, call.error, self._around.describe, self._upstream.revision)
                client.end(self.request, error)

    def translate(self, result: Json) -> Json:
        if self.request.method.name == "tools/list":
            self._upstream.note_tools(result)
        return result_for(self.request.method, result, self._upstream.revision, self.request.revision)

    def tell(self, name: str, params: Json) -> None:
        if self.client is not None:
            self.client.tell(name, params, self.request)

    def ask(self, asking: Asking) -> None:
        request = self.request
        if request.revision not in MODERN and self.client is not None:
            self.client.ask(asking, request)
            return
        if not request.method.takes_input:
            raise MCPError(INTERNAL_ERROR, f"A {request.revision} client cannot be asked during {request.method.name}")
        wire = request_for(asking.question, request.capabilities, request.revision, self._around.new_token)
        if self._state is None and len(self._upstream.held) >= self._around.limits.max_held_calls:
            raise self._no_room()
        self._asked += 1
        # A modern server's own key is kept, since a client may know it.
        key = asking.question.id if self._upstream.revision in MODERN else None
        key = key if isinstance(key, str) and key not in self._questions else f"{asking.question.kind}-{self._asked}"
        self._questions[key] = asking, wire
        asking.revision, asking.withdraw = request.revision, partial(self._questions.pop, key, None)
        if self._timer is None:
            self._timer = self._around.port.after(GATHERING, self._hold)

    def resume(self, client: Requester, request: OpenRequest) -> None:
        """Continue under a new request with this call's `requestState`. Raises `MCPError` if its params differ."""
        if _subject(request) != _subject(self.request):
            raise MCPError(INVALID_PARAMS, UNKNOWN_STATE)
        self._release()
        self.client, self.request = client, request
        for key, answer in (request.raw.get("inputResponses") or {}).items():
            if key in self._questions:
                self._upstream.answer(self._questions.pop(key)[0], answer)

    def go_on(self) -> None:
        """After `resume`: give the outcome that has come meanwhile, or ask what is still unanswered."""
        if self._ended is not None:
            self.finished(self._ended)
        elif self._questions:
            self._timer = self._around.port.after(GATHERING, self._hold)

    def _hold(self) -> None:
        self._timer = None
        client, held, limits = self.client, self._upstream.held, self._around.limits
        if client is None or not self._questions:
            return
        if len(held) >= limits.max_held_calls:  # other calls took the room while this round was gathered
            while self._questions:
                self._upstream.answer(self._questions.popitem()[1][0], self._no_room())
            return
        self.client, self._state = None, self._around.new_token()
        held[self._state] = self
        self._timer = self._around.port.after(limits.held_seconds, self.cancel)
        questions = {key: wire for key, (_, wire) in self._questions.items()}
        result = {"resultType": "input_required", "inputRequests": questions, "requestState": self._state}
        client.end(self.request, result)

    def _release(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._state is not None:
            del self._upstream.held[self._state]
        self._timer = self._state = None

    def _let_go(self) -> None:
        self._release()
        self.client = None
        questions, self._questions = self._questions, {}
        for asking, _ in questions.values():
            self._upstream.take_back(asking)

    def _no_room(self) -> MCPError:
        limit = self._around.limits.max_held_calls
        return MCPError(INTERNAL_ERROR, f"The bridge holds {limit} calls that wait for input (max_held_calls)")


def _subject(request: OpenRequest) -> tuple[str, Json]:
    params = without(request.raw, "_meta", "inputResponses", "requestState")
    return request.method.name, params | {"arguments": params.get("arguments") or {}}
