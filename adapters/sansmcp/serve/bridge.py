"""The bridge's machine on a running loop, between the fronts that feed it and the sessions that it commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from secrets import token_urlsafe
from typing import Any, NamedTuple, Protocol, Self

from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.loops.tasks import TaskRuntime
from sansmcp.runtime.reactor import Callback, Link, Reactor, Report
from sansmcp.runtime.reporting import guarded, logger
from sansmcp.runtime.running import RunningMachine
from sansmcp_core import Config, Ended, How, Question, Received, Request, Warned, Writable
from sansmcp_core.bridge.caller import Caller
from sansmcp_core.bridge.limits import BridgeLimits
from sansmcp_core.bridge.machine import BridgeMachine
from sansmcp_core.bridge.outputs import (
    AnswerQuestion,
    CallerClosed,
    CancelRequest,
    CloseSession,
    OpenSession,
    Outgoing,
    Submit,
)
from sansmcp_core.protocol.jsonrpc import Json

from .one_server import OneServer
from .stand_ins import Unreachable

Send = Callable[[Json, str | int | None], object]  # a message, and the client's request that it belongs to


class ServerConnection(Protocol):
    """A running `Session`, or a substitute such as a group. It passes events to the `report` function of `connect`."""

    def submit(self, request: Request[Any]) -> None: ...

    def cancel(self, request: Request[Any]) -> None: ...

    def answer(self, question: Question, reply: Any) -> None: ...

    def close(self, then: Callback) -> None: ...


class Behind(Protocol):
    """What a bridge leads to: one server, or a group."""

    config: Config
    reactor: Reactor | None
    lends: bool

    def connect(self, config: Config, runtime: TaskRuntime, report: Callable[[Any], None]) -> ServerConnection: ...


class _Given(NamedTuple):
    behind: Behind


class Bridge:
    """Serves `server`, which is any target of a `Client`, to clients of every revision. Use it in `async with`.

    `options` are those of a `Client`, but for the callbacks that answer questions: those go to the real clients.

    **What crosses.** Tools, prompts, resources, completion, pages, progress, logs, cancellation, change notices and
    errors all cross, and so do members and methods that sansmcp does not know. The server is told which questions the
    client can answer.

    | When | The client gets |
    |---|---|
    | Its revision has no audio, resource links or structured content | A text block in their place |
    | Its revision has no multiple choice in forms | A text field that takes the choices with commas between |
    | The tool runs as a task | The task's result. The bridge offers no tasks of its own |
    | The server was lost, or timed out | Error -32603, with the cause and whether the call may have run |
    | The server is back after a break | A notice for each list and resource that it watches |

    A client of 2026-07-28 has `BridgeLimits.held_seconds` to answer a form, after which its call is cancelled. Each
    `requestState` is good once.

    **Sharing.** HTTP clients of 2026-07-28 have no session, so they share one connection to the server. If the server
    is older than that revision:

    - It is given no roots, since it would keep one client's for them all. Nor is any server of a shared group.
    - It is told once which questions can be answered: those of the clients that came before the first tool call. A
      warning says so if a later client could answer more.
    - On stdio it does not say which call a question or a log message is for. These are passed on only while it has one
      call in progress. Otherwise the question is refused, and the message dropped. A call that was cancelled or timed
      out counts until the server answers it, which many never do. The rule for log messages holds for a newer server on
      stdio too.
    - What it asks there after a call has returned looks the same as a question of the call in progress. Once it has
      asked with no call in progress, or ended a call with its question open, all its questions are refused.
    """

    def __init__(self, server: Any, *, bridge_limits: BridgeLimits | None = None, **options: Any) -> None:
        self._behind: Behind = server.behind if isinstance(server, _Given) else OneServer(server, options)
        self._limits = bridge_limits
        self._describe: Callable[[BaseException], str] = str  # the command line adds what to do about an error
        self._running: RunningMachine | None = None

    @classmethod
    def of_group(cls, servers: Mapping[str, Any], *, bridge_limits: BridgeLimits | None = None, **options: Any) -> Self:
        """Serves a whole group as one server. The arguments are those of `ClientGroup`.

        A method that sansmcp does not know goes to the server whose resource its `uri` names, or to the only one.
        Lists come from the group, so unknown members of a request for a list reach no server.
        """
        from .group import ServedGroup

        return cls(_Given(ServedGroup(servers, options)), bridge_limits=bridge_limits)

    @property
    def lends(self) -> bool:
        """Whether a server is reached with the user's credentials, so that whoever uses the bridge acts as the user."""
        return self._behind.lends

    async def __aenter__(self) -> Self:
        if self._running is not None:
            raise RuntimeError("This Bridge is already entered")
        self.runtime = current_reactor(self._behind.reactor)
        self._machine = BridgeMachine(self._behind.config, token_urlsafe, self._limits, self._describe)
        self._callers: dict[object, BridgeCaller] = {}
        self._connections: dict[OpenSession, ServerConnection] = {}  # until each has closed
        self._when_all_closed: list[Callback] = []
        self._running = RunningMachine(self._machine, self.runtime, _opens_nothing, self._carry_out)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Answer what is open with an error, close each caller and end each server, in bounded time."""
        if (running := self._running) is None:
            return

        def close(then: Callback) -> None:
            def stop() -> None:
                self._running = None if self._running is running else self._running
                self.runtime.stop(then)

            self._when_all_closed.append(stop)
            running.close()
            running.when_closed(self._finish_closing)

        await self.runtime.shielded(close)

    def open(self, send: Send, on_closed: Callback | None = None, shared: bool = False) -> BridgeCaller:
        """Take on a client. Unless it is `shared`, as a request without a session is, it gets its own connection."""
        if self._running is None:
            raise RuntimeError("Bridge must be used within an async context manager")
        caller = self._machine.open(shared, self.runtime.now())
        self._callers[caller] = handle = BridgeCaller(self._running, self._machine, caller, send, on_closed)
        if caller.is_closed:
            self.runtime.call_soon(self._running.pump)
        return handle

    def input_schema(self, tool: str) -> Json | None:
        """A tool's input schema, as it was last listed to a request without a session."""
        return self._machine.input_schema(tool)

    def open_peer(self, reactor: Reactor, channel: int, target: Any, report: Report) -> Link:
        """How a `Client` on the same loop connects in memory."""
        return _InMemory(self, channel, report)

    def _carry_out(self, output: Any) -> None:
        kind = type(output)
        if kind is Outgoing:
            self._callers[output.caller].send(output.message, output.request_id)
        elif kind is Submit:
            self._connections[output.session].submit(output.request)
        elif kind is CallerClosed:
            if (on_closed := self._callers.pop(output.caller).on_closed) is not None:
                on_closed()
        elif kind is CancelRequest:
            self._connections[output.session].cancel(output.request)
        elif kind is AnswerQuestion:
            self._connections[output.session].answer(output.question, output.answer)
        elif kind is OpenSession:
            assert self._running is not None
            report = partial(self._running.command, self._machine.heard, output)
            try:
                self._connections[output] = self._behind.connect(output.config, self.runtime, report)
            except Exception as error:  # such as an invalid target, or a transport that serves only one client
                self._connections[output] = Unreachable(error, report)
        elif kind is CloseSession:
            self._connections[output.session].close(partial(self._disconnected, output.session))
        elif kind is Warned:
            logger.warning("%s", output.text)

    def _disconnected(self, session: OpenSession) -> None:
        del self._connections[session]
        if self._running is not None and self._running.closed:
            self._finish_closing()

    def _finish_closing(self) -> None:
        while self._when_all_closed and not self._connections:
            guarded(self._when_all_closed.pop(0))


class BridgeCaller:
    """A front's hold on one client of the bridge."""

    def __init__(
        self, running: RunningMachine, machine: BridgeMachine, caller: Caller, send: Send, on_closed: Callback | None
    ) -> None:
        self._command, self._machine, self._caller = running.command, machine, caller
        self.send, self.on_closed = send, on_closed

    @property
    def revision(self) -> str | None:
        """What its handshake agreed, if it has had one."""
        return self._caller.revision

    def receive(self, message: Any) -> None:
        """Take a JSON value that the client has sent."""
        self._command(self._machine.receive, self._caller, message)

    def abandon(self, request_id: str | int) -> None:
        """Cancel one of its requests, which then gets no reply."""
        self._command(self._machine.abandon, self._caller, request_id)

    def finish(self) -> None:
        """It has sent its last. Close it once it has its answers, or after `Timeouts.shutdown`."""
        self._command(self._machine.finish, self._caller)

    def close(self) -> None:
        """It is gone: cancel its requests, and end its own connection to the server."""
        self._command(self._machine.hang_up, self._caller)


class _InMemory:
    """A client's link. The client's binding copies the dicts that pass, as JSON would."""

    def __init__(self, bridge: Bridge, channel: int, report: Report) -> None:
        self._caller = bridge.open(
            lambda message, _: report(Received(channel, message)), lambda: report(Ended(channel))
        )
        report(Writable(channel))

    def write(self, data: Any) -> None:
        self._caller.receive(data)

    def close(self, how: How) -> None:
        self._caller.close()


def _opens_nothing(*_: Any) -> Link:
    raise AssertionError("The bridge's machine has no channels of its own")
