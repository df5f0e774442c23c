"""A server that is not scripted, in the place of one that is, so that every transport and fault works for it too."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from sansmcp_core.machine.io import KILL, Ended, How, Input, Message, Received
from sansmcp_core.protocol.revisions import REVISIONS, SUBSCRIPTION_ID_KEY

from .conversation import CHANGES, ScriptedConversation, ServerOutput
from .jobs import Ran
from .server import ScriptedServer
from .steps import Crash


class RealServer(Protocol):
    """The way to one start of the real server. It takes dicts."""

    def write(self, data: Any) -> None: ...

    def close(self, how: How) -> None: ...


Connect: TypeAlias = Callable[[Callable[[Input], None]], RealServer]  # given where to report what the server says


class StandIn(ScriptedServer):
    """Passes each message on, and keeps `received` and `ran`. The real server chooses the revision."""

    def __init__(self, connect: Connect) -> None:
        super().__init__(*REVISIONS, tools={})
        self._connect = connect

    def connect(self, now: float) -> ScriptedConversation:
        self.conversations.append(_PassedOn(self, now, self._connect))
        return self.conversations[-1]


class _PassedOn(ScriptedConversation):
    """What the server says waits for a `tick`, which does not come while the server hangs."""

    def __init__(self, server: StandIn, now: float, connect: Connect) -> None:
        super().__init__(server, now)
        self._said: deque[Message | Crash] = deque()
        self._open: dict[Any, Message] = {}  # the client's requests, by id
        self._starting: dict[Any, Message] = {}  # those whose handlers have not yet had their turn
        self._ran: dict[Any, Ran] = {}
        self._rounds: list[Ran] = []  # the tool calls that ended with a question
        self._connection = connect(self._hear)

    @property
    def deadline(self) -> float | None:
        return self._now if self._said or self._starting else None

    def receive(self, message: Message, now: float) -> None:
        if self.closed:
            return
        self._server.received.append(message)
        method, params = message.get("method"), message.get("params") or {}
        if method is not None and "id" in message:
            self._open[message["id"]] = self._starting[message["id"]] = message
            if method == "tools/call":
                self._note_call(message["id"], params)
        elif method == "notifications/cancelled":
            self._give_up(params.get("requestId"))
        self._connection.write(message)
        self._pass_back(now)

    def tick(self, now: float) -> None:
        for id in list(self._starting):
            self.on_start(self._starting.pop(id))
        self._pass_back(now)

    def _pass_back(self, now: float) -> None:
        self._now = now
        while self._said:
            if isinstance(said := self._said.popleft(), Crash):
                self._crash(said)
            elif "method" in said:
                self._outputs.append(ServerOutput(said, self._subject(said)))
            else:
                self._note_answer(said)
                self._outputs.append(ServerOutput(said, said.get("id"), last=True))

    def cancel(self, id: Any) -> None:
        if id in self._open and not self.closed:
            self._give_up(id)
            self._connection.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._said.clear()
            self._starting.clear()
            self._connection.close(KILL)

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        if not self.closed:
            self._say(None, method, params)

    def _hear(self, news: Input) -> None:
        if not self.closed and isinstance(news, Received | Ended):
            self._said.append(news.data if isinstance(news, Received) else Crash(0))

    def _note_call(self, id: Any, params: Message) -> None:
        ran = Ran(params.get("name", ""), params.get("arguments") or {})
        if "inputResponses" in params or "requestState" in params:
            earlier = [each.round for each in self._rounds if (each.name, each.arguments) == (ran.name, ran.arguments)]
            ran.round = 1 + (earlier[-1] if earlier else 0)
            ran.answers += (params.get("inputResponses") or {}).values()
        self._ran[id] = ran
        self._server.ran.append(ran)

    def _note_answer(self, answer: Message) -> None:
        request, ran = self._open.pop(answer.get("id"), {}), self._ran.pop(answer.get("id"), None)
        if self._starting.pop(answer.get("id"), None) is not None:
            self.on_start(request)
        if isinstance(result := answer.get("result"), dict):
            if request.get("method") == "initialize":
                self.revision = result.get("protocolVersion")
            elif request.get("method") == "tools/list":
                self._server.definitions |= {tool.get("name"): tool for tool in result.get("tools", ())}
            elif ran is not None and result.get("resultType") == "input_required":
                self._rounds.append(ran)

    def _give_up(self, id: Any) -> None:
        self._open.pop(id, None)
        if (ran := self._ran.pop(id, None)) is not None:
            ran.cancelled = True

    def _subject(self, message: Message) -> Any:
        """The request on whose HTTP stream a message goes. One that names none, such as a log, goes with the latest."""
        params = message.get("params") or {}
        if (subscription := (params.get("_meta") or {}).get(SUBSCRIPTION_ID_KEY)) is not None:
            return subscription
        if message["method"] in CHANGES:
            return None
        token = params.get("progressToken")
        for id, request in reversed(self._open.items()):
            own_token = ((request.get("params") or {}).get("_meta") or {}).get("progressToken")
            if request["method"] != "subscriptions/listen" and token in (None, own_token):
                return id
        return None
