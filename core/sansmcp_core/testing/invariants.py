"""What must hold after any run of a `World`, whoever its clients were. `World.check` raises with what does not.

Every call ends once, and nothing about it follows. No tool runs twice unless it may. Nothing is left open.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sansmcp_core.client.session import Session
from sansmcp_core.machine.events import Changed, Closed, Finished, Progressed, Question, Supervised, Withdrawn
from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.errors import MCPError, excerpt

from .server import ScriptedServer


class _WatchedToolCall(NamedTuple):
    call: Call[Any]
    place: int  # among all calls
    retry_of: BaseException | None  # the error after which it was made, if an equal call had run or might have


class Referee:
    """Watches all the clients of one world."""

    def __init__(self) -> None:
        self.clients: list[ClientRecord] = []
        self.complaints: list[str] = []  # of what was seen as it happened
        self._calls: list[Call[Any]] = []
        self._tool_calls: dict[tuple[str, str], list[_WatchedToolCall]] = defaultdict(list)  # by name and arguments

    def note_call(self, call: Call[Any]) -> None:
        if call.request.method == "tools/call" and isinstance(params := call.request.params, dict):
            equal = self._tool_calls[str(params.get("name")), repr(params.get("arguments") or {})]
            equal.append(_WatchedToolCall(call, len(self._calls), self._error_since(equal[-1]) if equal else None))
        self._calls.append(call)

    def _error_since(self, last: _WatchedToolCall) -> BaseException | None:
        """What makes a call that equals `last` a retry: its error, or that of a later step of the same job."""
        if not last.call.done:
            return None
        if not _may_have_run(last.call):
            return last.retry_of
        return next((call.error for call in self._calls[last.place :] if call.done and call.error is not None), None)

    def problems(self, server: ScriptedServer, may_repeat: Collection[str]) -> Iterator[str]:
        yield from self.complaints
        for client in self.clients:
            yield from client.problems()
        yield from self._sent_twice(server)
        yield from self._called_twice(server, may_repeat)
        yield from _changed_states(server)

    def _sent_twice(self, server: ScriptedServer) -> Iterator[str]:
        """The fault of a client or its transport: a tool ran more often than its callers were told that it might."""
        by_name: dict[str, list[Call[Any]]] = defaultdict(list)
        for (name, _), equal in self._tool_calls.items():
            by_name[name] += [each.call for each in equal]
        for (name, round_), runs in Counter((ran.name, ran.round) for ran in server.ran).items():
            if not (calls := by_name[name]) or (round_ and len(calls) > 1):  # whose later round it was is not known
                continue
            allowed = sum(map(_may_have_run, calls))
            if not allowed:
                yield f"{name} ran, though its error is that it did not: {calls[0].error}"
            elif runs > allowed and not any(call.request.idempotent for call in calls):
                what = f"round {round_} of {name}" if round_ else name
                yield f"{what} ran twice for one call: {runs} runs, of {allowed} that its callers knew of"

    def _called_twice(self, server: ScriptedServer, may_repeat: Collection[str]) -> Iterator[str]:
        """The fault of a host: after an error, it made a call again that had run or might have."""
        for (name, shown), equal in self._tool_calls.items():
            repeats = [each for each in equal if each.retry_of is not None and not each.call.request.idempotent]
            hints = server.definitions.get(name, {}).get("annotations") or {}
            if not repeats or name in may_repeat or hints.get("readOnlyHint") or hints.get("idempotentHint"):
                continue
            arguments = repeats[0].call.request.params.get("arguments") or {}
            runs = sum((ran.name, ran.arguments, ran.round) == (name, arguments, 0) for ran in server.ran)
            if runs > len(equal) - len(repeats):
                error = repeats[0].retry_of
                why = "though it may have run" if any(each.call.error is error for each in equal) else "in a later call"
                yield (
                    f"{name} ran twice with {excerpt(shown)}: it was called again after {type(error).__name__}, "
                    f"{why}. If that is safe, pass idempotent=True, or name it in `may_repeat`"
                )


class ClientRecord:
    """What one session was asked to do, and each of its events, in order."""

    def __init__(self, referee: Referee, name: str) -> None:
        self.name = name
        self.calls: list[Call[Any]] = []
        self.finished: set[Call[Any]] = set()
        self.closed = False
        self.session: Session | None = None
        self._referee = referee
        self._open: set[Question] = set()
        self._withdrawn: set[Question] = set()
        self._late: set[Call[Any]] = set()  # submitted to a session that had closed

    def submitted(self, call: Call[Any]) -> None:
        if self.closed:
            self._late.add(call)
            return
        self.calls.append(call)
        self._referee.note_call(call)

    def answered(self, question: Question) -> None:
        self._open.discard(question)

    def see(self, event: Any) -> None:
        call = event.call if isinstance(event, Finished | Progressed | Changed | Supervised | Question) else None
        if self.closed and call not in self._late:
            self.complain(f"{event} came after Closed")
        if call in self.finished:
            self.complain(f"{event} came after its call had finished")
        match event:
            case Finished(call):
                if not call.done:
                    self.complain("a call was said to have finished, and had not")
                if any(question.call is call for question in self._open):
                    self.complain("a question outlived its call")
                self.finished.add(call)
            case Question():
                self._open.add(event)
            case Withdrawn(question):
                # It may have been answered while this event waited in the queue.
                if question in self._withdrawn:
                    self.complain("a question was withdrawn twice")
                self._withdrawn.add(question)
                self._open.discard(question)
            case Closed():
                if self._open:
                    self.complain("a question was neither answered nor withdrawn")
                self.closed = True

    def complain(self, text: str) -> None:
        self._referee.complaints.append(f"{self.name}: {text}")

    def problems(self) -> Iterator[str]:
        if self.session is None:  # it was refused before it began
            return
        if not self.closed:
            yield f"{self.name} was never closed"
            return
        if self.session.deadline is not None:
            yield f"{self.name}: a timer outlived Closed"
        for call in self.calls:
            if call not in self.finished:
                yield f"{self.name}: a call never finished: {call.request.method}"


def reused_ids(server: ScriptedServer) -> list[Any]:
    """Those of requests that came twice. It has a meaning only for a server with one client, and one account."""
    ids = Counter(message["id"] for message in server.received if "method" in message and "id" in message)
    return [id for id, times in ids.items() if times > 1]


def _may_have_run(call: Call[Any]) -> bool:
    return not (call.done and isinstance(call.error, MCPError) and call.error.may_have_run is False)


def _changed_states(server: ScriptedServer) -> Iterator[str]:
    """A `requestState` must come back as it was given, and on its own call."""
    issued = server._suspended
    for message in server.received if issued else ():
        params = message.get("params") or {}
        if "requestState" not in params:
            continue
        if (asked := issued.get(params["requestState"])) is None:
            yield "a request state was changed"
        elif issued.keys() & params.get("inputResponses", {}) or (asked.method, asked.params.get("name")) != (
            message["method"],
            params.get("name"),
        ):
            yield "a round got another's request state"
