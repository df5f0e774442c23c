"""The faults of a `World` between a real client and a real server, for whoever brings the pipes or the port.

The channels are the simulated ones, so that a schedule means the same here as there. Only their two ends are real: the
client's bytes go in at one, and at the other each caller's messages come out, as they do from an `HttpResponder`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import inf
from typing import Any, TypeAlias

from attrs import evolve, frozen

from sansmcp_core.machine.events import Closed
from sansmcp_core.machine.io import EOF, KILL, ChannelInput, Ended, HttpExchange, Message, Tcp, Tick
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.config import MIB, Config
from sansmcp_core.protocol.errors import UsageError
from sansmcp_core.server.http.callers import Delivered, HttpCaller, HungUp
from sansmcp_core.server.http.incoming import IncomingRequest, Sendable
from sansmcp_core.server.http.responder import HttpResponder

from . import faults
from .conversation import ScriptedConversation, ServerOutput
from .faults import Fault, When
from .http import ResponseWriter, SimulatedTcp
from .network import Network, SimulatedLink, Skipped
from .pipes import LineFraming, SimulatedProcess
from .schedule import SchedulePlayer
from .server import ScriptedServer
from .site import intercept
from .steps import Crash

LINGER_SECONDS = 60.0  # after the end of its input, so that a host which never kills the process leaves nothing behind


@frozen
class ToClient:
    """What the client must find on a channel: bytes, their end, or that it may or may not write."""

    news: ChannelInput


@frozen
class Applied:
    """A fault has fallen due."""

    fault: Fault


@frozen
class Counted:
    """An event that a `When` may wait for. `at` is in seconds from the start of the schedule."""

    at: float
    event: str
    method: str | None


@frozen
class Refusing:
    """The port must refuse connections from now on, or may accept them again."""

    on: bool


LiveEvent: TypeAlias = ToClient | Applied | Counted | Refusing | Delivered | HungUp | Closed


def _why_not_live(fault: Fault) -> str | None:
    """Why a fault can be played only in a `World`, if that is so."""
    if isinstance(fault, faults.Cancel | faults.Suspend | faults.BreakStore):
        return f"{type(fault).__name__} happens inside the host"
    if isinstance(fault, faults.Kill) and fault.orphan:
        return "Kill(orphan=True) would leave a process running"
    if isinstance(fault, When):
        if fault.event == "waiting":
            return 'the event "waiting" happens inside the host'
        return next(filter(None, map(_why_not_live, fault.schedule)), None)
    return None


def check_live(schedule: Sequence[Fault]) -> None:
    if reason := next(filter(None, map(_why_not_live, schedule)), None):
        raise UsageError(f"This schedule can be played only in a World: {reason}")


def only_live(schedule: Sequence[Fault]) -> list[Fault]:
    """What can be played of a drawn schedule. A redirect to another site is left out too: a real client would go."""
    kept: list[Fault] = []
    for fault in schedule:
        if isinstance(fault, When):
            if (then := only_live(fault.schedule)) and fault.event != "waiting":
                kept.append(evolve(fault, then=then if len(then) > 1 else then[0]))
        elif not _why_not_live(fault) and not (isinstance(fault, faults.Redirect) and "//" in (fault.location or "")):
            kept.append(fault)
    return kept


class _LiveConversation(ScriptedConversation):
    """One caller, as the network sees it. What the real server says waits here while the server hangs."""

    def __init__(self, server: _LiveServer, now: float) -> None:
        super().__init__(server, now)
        self.shared = False
        self.unanswered: set[Any] = set()
        self._emit = server.emit

    def receive(self, message: Any, now: float) -> None:
        if not self.closed:
            self._emit(Delivered(self, message))
            if type(message) is dict and "method" in message and type(message.get("id")) in (str, int):
                self.unanswered.add(message["id"])
                self.on_start(message)

    def hear(self, message: Message, about: Any) -> None:
        if "method" not in message:
            self.unanswered.discard(about)
        if not self.closed:
            self._outputs.append(ServerOutput(message, about, last="method" not in message))

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._emit(HungUp(self))


class _LiveServer(ScriptedServer):
    def __init__(self, emit: Callable[[LiveEvent], None]) -> None:
        super().__init__(tools={})
        self.emit = emit

    def connect(self, now: float) -> _LiveConversation:
        self.latest = _LiveConversation(self, now)
        return self.latest


class _LiveProcess(SimulatedProcess):
    REFUSAL = "The server refuses to start, as the schedule has it"


class _CountingPlayer(SchedulePlayer):
    on_event: Callable[[str, str | None], None]

    def happened(self, event: str, method: str | None = None, prepare: Callable[[], None] = lambda: None) -> None:
        self.on_event(event, method)
        super().happened(event, method, prepare)


class LiveFaults(Machine[LiveEvent]):
    """Call `start`, then `accept` and `receive` for each channel. A subclass says what the channels carry."""

    def __init__(self, schedule: Sequence[Fault]) -> None:
        super().__init__(Config())
        self._schedule = schedule
        self._server = _LiveServer(self._port.emit)
        self._network = network = Network(self._server, 0, self._tell_client, skip=self._skipped)
        network.player = self._player = _CountingPlayer(
            self._apply, lambda seconds, action: network.at(network.later(seconds), action)
        )
        self._player.on_event = self._count
        self._links: dict[int, SimulatedLink] = {}
        self._timer = self._port.timer(self._run)
        self._origin = 0.0  # when the schedule began
        self._replaying = True

    def start(self, earlier: Iterable[Counted], elapsed: float, now: float) -> None:
        """Go on from where earlier processes left the schedule, which began `elapsed` seconds ago."""
        self._origin, self._replaying = now - elapsed, elapsed > 0
        self._player.play(self._schedule)
        for counted in earlier:
            self._pass_time(counted.at)
            self._player.happened(counted.event, counted.method)
        self._pass_time(elapsed)
        self._replaying = False
        self._advance(now)

    def accept(self, channel: int, peer: str | None, now: float) -> None:
        self._advance(now)
        self._links[channel] = self._open(channel, peer)
        self._advance(now)

    def receive(self, channel: int, data: bytes, now: float) -> None:
        """Bytes from the client. `b""` says that it has sent its last."""
        self._advance(now)
        link = self._links[channel] if data else self._links.pop(channel)
        if channel in self._network.links:
            link.write(data) if data else self._leave(link)
        self._advance(now)

    def send(self, caller: _LiveConversation, message: Message, about: Any, now: float) -> None:
        """As for an `HttpResponder`."""
        caller.hear(message, about)
        self._advance(now)

    def dismiss(self, caller: _LiveConversation, now: float) -> None:
        raise NotImplementedError

    def _open(self, channel: int, peer: str | None) -> SimulatedLink:
        raise NotImplementedError

    def _leave(self, link: SimulatedLink) -> None:
        raise NotImplementedError

    def _skipped(self, skipped: Skipped) -> None:
        """The client has sent what the simulation does not take for a message."""

    def _apply(self, fault: Fault) -> None:
        if not isinstance(fault, When) and (not self._replaying or isinstance(fault, faults.Linger)):
            self._port.emit(Applied(fault))
        self._network.apply(fault)

    def _count(self, event: str, method: str | None) -> None:
        if not self._replaying:
            self._port.emit(Counted(self._network.now, event, method))

    def _tell_client(self, news: ChannelInput) -> None:
        self._port.emit(ToClient(news))

    def _advance(self, now: float) -> None:
        self._settle(now)
        self._run()

    def _run(self) -> None:
        if not self._closing:
            self._pass_time(self._port.now - self._origin)
            # Never in the past, which rounding could make it.
            self._timer.set(max(self._network.deadline + self._origin, self._port.now + 1e-6))

    def _pass_time(self, until: float) -> None:
        network = self._network
        network.pump()
        while (due := network.deadline) <= until:
            network.now = max(network.now, due)
            network.step()
            network.pump()
        network.now = max(network.now, until)

    def _shut_down(self) -> None:
        self._timer.cancel()


class LivePipes(LiveFaults):
    """Standard input and output, as the one channel. Its end is the end of the process."""

    _leaving: SimulatedLink | None = None  # once the input has ended, while the last answers are awaited

    def send(self, caller: _LiveConversation, message: Message, about: Any, now: float) -> None:
        super().send(caller, message, about, now)
        if not caller.unanswered:
            self._end_input()
            self._run()

    def dismiss(self, caller: _LiveConversation, now: float) -> None:
        for link in list(self._network.links.values()):
            link.crash(Crash(0))
        self._advance(now)

    def _open(self, channel: int, peer: str | None) -> SimulatedLink:
        return _LiveProcess(self._network, channel, LineFraming())

    def _leave(self, link: SimulatedLink) -> None:
        self._leaving, network = link, self._network
        patience = self._port.config.timeouts.shutdown if link.served and self._server.latest.unanswered else 0
        network.at(network.later(patience), self._end_input)
        network.at(network.later(LINGER_SECONDS), partial(link.crash, Crash(0)))

    def _end_input(self) -> None:
        if (link := self._leaving) is not None:
            self._leaving = None
            link.close(EOF)

    def _skipped(self, skipped: Skipped) -> None:
        if not isinstance(skipped.data, bytes):  # a batch, or JSON that the server must refuse
            self._server.latest.receive(skipped.data, self._network.now)


class LivePort(LiveFaults):
    """TCP connections, whose requests go to `responder`."""

    def __init__(self, schedule: Sequence[Fault], responder: HttpResponder) -> None:
        super().__init__(schedule)
        self._responder = responder
        self._largest_request = responder.options.max_body_bytes + MIB
        self._unserved: dict[int, int] = {}  # bytes by channel, since a request is gathered before it is looked at
        self._interceptions: deque[faults.Redirect | faults.Status] = deque()
        self._responses: dict[IncomingRequest, ResponseWriter] = {}
        self._conversations: dict[Any, _LiveConversation] = {}  # by the responder's caller
        self._callers: dict[_LiveConversation, HttpCaller] = {}
        self._woken_at = inf

    def receive(self, channel: int, data: bytes, now: float) -> None:
        size = self._unserved.pop(channel, 0) + len(data)
        if data:
            self._unserved[channel] = size
        if size > self._largest_request:
            self._links[channel].cut(0, clean=False)
        super().receive(channel, data, now)

    def dismiss(self, caller: _LiveConversation, now: float) -> None:
        if caller in self._callers:
            self._command(self._responder.dismiss, self._callers[caller])
        self._advance(now)

    def _open(self, channel: int, peer: str | None) -> SimulatedLink:
        return SimulatedTcp(self._network, channel, partial(self._handle, channel, peer), Tcp("localhost", 80))

    def _leave(self, link: SimulatedLink) -> None:
        link.close(KILL)
        self._tell_client(Ended(link.channel))

    def _apply(self, fault: Fault) -> None:
        super()._apply(fault)
        network = self._network
        match fault:
            case faults.Kill() | faults.Expire():
                self._command(self._responder.end_sessions)
            case faults.Redirect() | faults.Status():
                self._interceptions.append(fault)
            case faults.Refuse():
                self._port.emit(Refusing(True))
                network.at(network.refusing, lambda: self._port.emit(Refusing(network.now < network.refusing)))

    def _handle(self, channel: int, peer: str | None, exchange: HttpExchange, response: ResponseWriter) -> None:
        self._unserved.pop(channel, None)
        if exchange.method == "HEAD":  # the simulated connection cannot leave a body out
            response.whole(405)
            return
        if self._interceptions:
            if not intercept(self._interceptions.popleft(), exchange.url, response):
                return
            response = ResponseWriter()
        request = self._responder.begin(exchange.method, exchange.url.path, exchange.headers, peer, self._network.now)
        self._responses[request] = response
        response.on_gone = partial(self._release, request)
        self._command(self._responder.receive, request, exchange.body, True)

    def _release(self, request: IncomingRequest) -> None:
        self._responses.pop(request, None)
        self._command(self._responder.release, request)

    def _command(self, method: Callable[..., None], *arguments: Any) -> None:
        method(*arguments, self._network.now)
        while (event := self._responder.poll()) is not None:
            match event:
                case Sendable(request) if request in self._responses:
                    self._respond(request, self._responses[request])
                case Delivered(caller, message):
                    self._conversation_of(caller).receive(message, self._network.now)
                case HungUp(caller):
                    del self._callers[conversation := self._conversations.pop(caller)]
                    conversation.close()
        if (due := self._responder.deadline) is not None and not self._network.now < self._woken_at <= due:
            self._woken_at = due
            self._network.at(due, partial(self._command, self._responder.handle, Tick()))

    def _respond(self, request: IncomingRequest, response: ResponseWriter) -> None:
        if request.status is not None and not response.begun:
            response.begin(request.status, request.response_headers)
        response.write(request.take())
        if request.broken and response.link is not None:
            response.link.sever(clean=False)
        elif request.ended:
            response.end()
            self._release(request)

    def _conversation_of(self, caller: Any) -> _LiveConversation:
        if caller not in self._conversations:
            self._network.converse(self._network.now, partial(self._say, caller))
            self._conversations[caller] = conversation = self._server.latest
            self._callers[conversation], conversation.shared = caller, caller.shared
        return self._conversations[caller]

    def _say(self, caller: HttpCaller, output: ServerOutput) -> None:
        self._command(self._responder.send, caller, output.what, output.about)
