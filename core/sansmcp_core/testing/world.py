"""A `Session` joined to a scripted server, in virtual time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import partial
from math import inf
from typing import Any, TypeVar

from sansmcp_core.bindings.framed import Framed, Framing
from sansmcp_core.bindings.messages import Messages
from sansmcp_core.bindings.stdio import Stdio
from sansmcp_core.bindings.streamable.binding import Streamable
from sansmcp_core.bindings.streamable.sse import Sse
from sansmcp_core.client.session import Session
from sansmcp_core.http.exchanges import Exchanges, Http
from sansmcp_core.machine.binding import Binding
from sansmcp_core.machine.events import Closed, Finished, Question, Withdrawn
from sansmcp_core.machine.io import Close, HttpExchange, Input, Open, Peer, Process, Received, Target, Tick, Unix, Write
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import UsageError, excerpt
from sansmcp_core.protocol.urls import parse_url

from . import faults
from .faults import Fault
from .http import SimulatedExchange, SimulatedTcp
from .invariants import ClientRecord, Referee
from .network import Network
from .pipes import LineFraming, SimulatedPeer, SimulatedProcess, SimulatedSocket
from .server import ScriptedServer
from .site import RouteHandler, Site

R = TypeVar("R")
TRANSPORTS = ("messages", "stdio", "http", "http-stream", "exchanges", "exchanges-stream", "sse")
FAULTS_LAST = 1000  # seconds: longer than the waits and spells of a drawn schedule


class World:
    """Time moves only inside `run`, `call`, `advance` and `close`, from one thing that happens to the next.

    `binding`, or a function that makes one for each client, replaces the transport's usual one, and `http` what
    performs its exchanges. `routes` maps a URL, or a path beside `URL`, to a function of the request that returns
    (status, headers, body), or None to pass it on. `answer` is given each `Question` and returns the reply, or None to
    leave it open; with no `config`, all three kinds are then declared. Each hop takes `latency` seconds.
    `server_framing` makes the server's end of each connection of a `binding` that does not send a message a line.

    `events` lists the events of its own session, and `questions` those that are still to be answered.
    """

    TRANSPORTS = TRANSPORTS
    URL = "https://mcp.test/mcp"
    _has_streams = False  # its clients reach it through a two-stream transport

    def __init__(
        self,
        server: ScriptedServer | None = None,
        transport: str = "stdio",
        *,
        config: Config | None = None,
        faults: Fault | Iterable[Fault] = (),
        answer: Callable[[Question], Any] | None = None,
        binding: Binding | Callable[[], Binding] | None = None,
        http: Http | None = None,
        routes: Mapping[str, RouteHandler] | None = None,
        latency: float = 0.001,
        max_steps: int = 100_000,
        server_framing: Callable[[], Framing] | None = None,
    ) -> None:
        check_choice("transport", transport, TRANSPORTS)
        if not isinstance(server, ScriptedServer | None):
            raise UsageError(
                f"server must be a ScriptedServer, not {server!r}; sansmcp.testing.World takes other servers too"
            )
        if http is not None and (binding is not None or transport in ("messages", "stdio")):
            raise UsageError("`http` needs an HTTP transport, and no `binding`")
        if server_framing is not None and (transport != "stdio" or (binding is None and not self._has_streams)):
            raise UsageError("`server_framing` goes with a `binding` or `streams`, and no `transport`")
        self._make_binding = binding if callable(binding) else None
        own = binding() if callable(binding) else binding
        if server_framing is None and isinstance(own, Framed):
            raise UsageError("A Framed binding needs `server_framing`: the class of the server's end")
        self._server_framing = server_framing or LineFraming
        self.server = server or ScriptedServer()
        if config is None and answer is not None:
            config = Config(elicitation=True, sampling=True, roots=True)
        self._given, self._http = own, http
        if isinstance(own, Stdio):
            self._make_binding = self._make_binding or partial(copy, copy(own))
        self.session = Session(own or _binding(transport, http), config)
        self._referee = Referee()
        self._record = ClientRecord(self._referee, "The world's own session")
        self._record.session = self.session
        self._owners: dict[int, ClientRecord | None] = {}  # by channel
        self.log: list[tuple[float, Any]] = []  # every input, action, event and fault, with its time
        self.events: list[Any] = []
        self.questions: list[Question] = []  # those that are open
        self.closed = False
        self._transport = transport
        self._answer = answer
        self.max_steps = max_steps
        self._pending: set[Call[Any]] = set()
        self._suspended_until: float | None = None
        self._unread: list[Input] = []  # what has arrived while the host is suspended
        self._store_broken_until = {"oauth-load": 0.0, "oauth-update": 0.0}  # by the kind of question
        self._network = Network(self.server, latency, self._arrive, self._apply, self._write_log)
        style = "sse" if transport == "sse" else "stream" if transport.endswith("-stream") else "json"
        self._site = Site(self._network, parse_url(self.URL), style, routes or {})
        self.inject(*(faults if isinstance(faults, Iterable) else [faults]))

    @property
    def now(self) -> float:
        """Seconds of virtual time since the world began."""
        return self._network.now

    @property
    def requests(self) -> list[HttpExchange]:
        """Every HTTP request that reached any origin."""
        return self._site.requests

    @property
    def channels(self) -> list[int]:
        """The channels that are open, oldest first."""
        return sorted((channel for channel, link in self._network.links.items() if not link.is_killed), key=abs)

    def submit(self, request: Request[R]) -> Call[R]:
        """Start a call, and let no time pass."""
        if self._has_streams:
            raise UsageError("A World with `streams` makes no calls of its own: give it to a client")
        if not self._record.calls:
            self._referee.clients.append(self._record)
        self._record.submitted(call := self.session.submit(request, self.now))
        self._pending.add(call)
        self._after_command()
        return call

    def call(self, request: Request[R]) -> R:
        """Submit, run until it has finished, and return its value or raise its error."""
        call = self.submit(request)
        self.run(call)
        return call.result()

    def cancel(self, call: Call[Any]) -> None:
        """Give a call up, and let no time pass."""
        self.session.cancel(call, self.now)
        self._after_command()

    def answer(self, question: Question, reply: Any) -> None:
        """Reply to one of `questions`."""
        self._reply(question, reply)
        self._after_command()

    def run(self, until: Call[Any] | Callable[[], object] | None = None) -> None:
        """Run until a call has finished or a condition holds; by default, until every submitted call has finished.

        A condition is a function, such as one that reads a group's state, or the `done` of a `CallbackClient`'s future.
        """
        if isinstance(until, Call):
            self._run(lambda: until.done, inf)
        else:
            self._run(until or (lambda: not self._pending), inf)

    def advance(self, seconds: float) -> None:
        """Let this much time pass."""
        if not 0 <= seconds < inf:
            raise UsageError(f"seconds must be a finite number, 0 or more, not {seconds!r}")
        end = self.time_after(seconds)
        self._run(lambda: False, end)
        self._network.now = end

    def close(self) -> None:
        """Close the session, and run until `Closed`."""
        self.session.close(self.now)
        self._after_command()
        self.run(lambda: self.closed)

    def inject(self, *schedule: Fault) -> None:
        """Apply faults: at once up to the first `Wait`, and the rest as time passes."""
        for fault in schedule:
            if not isinstance(fault, Fault):
                raise UsageError(f"A schedule is made of faults, such as faults.Cut(), not {fault!r}")
        self._network.player.play(schedule)

    def check(self, *, may_repeat: Collection[str] = ()) -> None:
        """Assert that each call ended once, that no tool ran twice unless it may, and that nothing is left open.

        Call it when all should have closed. It raises `AssertionError` in these cases:

        - A tool had run, and was called again with equal arguments after an error: its own, or a later call's, as when
          a whole order starts over. This is allowed with `idempotent=True`, for a tool marked read-only or idempotent,
          and for those named in `may_repeat`.
        - A client or a channel is still open. It names the line that entered the client.
        - A call never ended, or ended twice.
        - Inside `world.host()`, the host swallowed a cancellation, retried 200 times with no pause, or left an asyncio
          task running.
        - A callback went on waiting after its question was withdrawn, or its client closed. To try this, have a tool
          ask, as with `tools={"confirm": steps.Ask()}`, and let the callback wait in `world.sleep`.
        """
        if problems := list(self._problems([may_repeat] if isinstance(may_repeat, str) else may_repeat)):
            raise self.failure(".\n".join(problems))

    def transcript(self, last: int | None = None) -> str:
        """The log as text, a line for each entry."""
        entries = self.log if last is None else self.log[max(len(self.log) - last, 0) :]
        return "\n".join(f"{when:10.3f}  {_describe(entry)}" for when, entry in entries)

    def _problems(self, may_repeat: Collection[str]) -> Iterator[str]:
        yield from self._referee.problems(self.server, may_repeat)
        targets = {entry.channel: entry.target for _, entry in self.log if type(entry) is Open}
        for channel in self.channels:
            owner = self._owners[channel] or self._record
            yield f"{owner.name} left a channel open: {channel}, to a {type(targets[channel]).__name__}"

    def _write_log(self, entry: object) -> None:
        self.log.append((self.now, entry))

    def _cancel_host(self) -> None:
        """Only a world under a client has a host."""

    def _apply(self, fault: Fault) -> None:
        network = self._network
        self._write_log(fault)
        network.apply(fault)
        match fault:
            case faults.Cancel():
                self._cancel_host()
            case faults.Kill() if self._transport not in ("messages", "stdio"):
                self._site.kill()
            case faults.Suspend(seconds):
                self._suspended_until = max(self._suspended_until or 0.0, network.later(seconds))
            case faults.BreakStore(seconds, reads):
                for kind in self._store_broken_until if reads else ["oauth-update"]:
                    self._store_broken_until[kind] = max(self._store_broken_until[kind], network.later(seconds))
            case faults.Expire():
                self._site.expire()
            case faults.Redirect() | faults.Status():
                self._site.faults.append(fault)

    def _run(self, done: Callable[[], object], end: float) -> None:
        for _ in range(self.max_steps):
            when = self.next_time()
            if done() or when > end:
                return
            if when == inf:
                raise self.stuck_error()
            self.step(when)
        raise self.endless_error()

    @property
    def _host_deadline(self) -> float | None:
        return self.session.deadline if self._suspended_until is None else self._suspended_until

    def next_time(self) -> float:
        """Put all that has been said on its way, and tell when the next thing happens."""
        if self._suspended_until is None:
            self._drain()
        self._network.pump()
        ours = self._host_deadline
        return min(inf if ours is None else ours, self._network.deadline)

    def step(self, when: float) -> None:
        """Do the thing whose time `next_time` gave."""
        self.move_to(when)
        if when == self._host_deadline:  # first, so that how bytes are chunked cannot change who wins a tie
            self._wake()
        else:
            self._network.step()

    def stuck_error(self) -> AssertionError:
        return self.failure("The run is stuck: nothing is in flight and no timer is set")

    def endless_error(self) -> AssertionError:
        return self.failure(f"The run has not ended after {self.max_steps:,} steps (max_steps)")

    def failure(self, what: str) -> AssertionError:
        """An error that says `what`, and shows the end of the log."""
        return AssertionError(f"{what}. The log ends:\n{self.transcript(12)}")

    def _arrive(self, input: Input) -> None:
        if self._suspended_until is None:
            self._feed(input)
        else:
            self._unread.append(input)

    def _wake(self) -> None:
        """Tell the time, and then what has arrived unread: the order in which a timer could judge too soon."""
        unread, self._unread = self._unread, []
        was_suspended, self._suspended_until = self._suspended_until is not None, None
        for input in Tick(unread=was_suspended), *unread:
            self._feed(input)

    def _after_command(self) -> None:
        self._drain()
        if self._suspended_until is not None:
            self._wake()

    def _feed(self, input: Input) -> None:
        self.log.append((self.now, input))
        self.session.handle(input, self.now)
        self._drain()

    def _drain(self) -> None:
        for _ in range(self.max_steps):
            if (output := self.session.poll()) is None:
                return
            self.carry_out(output)
        raise self.endless_error()

    def carry_out(self, output: Any, client: ClientRecord | None = None) -> None:
        """`client` is whose output it is, if not that of the world's own session."""
        links = self._network.links
        self.log.append((self.now, output))
        match output:
            case Write(channel, data):
                if channel in links:
                    links[channel].write(data)
            case Open(channel, target):
                self._open(channel, target, client)
            case Close(channel, how):
                if channel in links:
                    links[channel].close(how)
            case _:
                self._note(output)

    def _open(self, channel: int, target: Target, client: ClientRecord | None) -> None:
        self._owners[channel] = client
        network, handle = self._network, partial(self._site.handle, client=client)
        if isinstance(target, Peer):
            SimulatedPeer(network, channel)
        elif isinstance(target, Process):
            SimulatedProcess(network, channel, self._server_framing())
        elif isinstance(target, HttpExchange):
            SimulatedExchange(network, channel, handle, target)
        elif self._transport == "stdio" or isinstance(target, Unix):
            SimulatedSocket(network, channel, self._server_framing())
        else:
            SimulatedTcp(network, channel, handle, target)

    def _note(self, event: Any) -> None:
        self.events.append(event)
        self._record.see(event)
        match event:
            case Finished(call):
                self._pending.discard(call)
            case Question():
                self.questions.append(event)
                if self.now < self._store_broken_until.get(event.kind, 0.0):
                    self._reply(event, OSError("The token store is broken"))
                elif self._answer is not None and (reply := self._answer(event)) is not None:
                    self._reply(event, reply)
            case Withdrawn(question) if question in self.questions:
                self.questions.remove(question)
            case Closed():
                self.closed = True

    def _reply(self, question: Question, reply: Any) -> None:
        if question in self.questions:
            self.questions.remove(question)
        self._record.answered(question)
        self.session.answer(question, reply, self.now)

    # For a clock that runs several worlds, and for the clients that connect to them. It also uses `next_time`, `step`,
    # `carry_out` and the errors above.

    @property
    def awake_from(self) -> float:
        """When the host's timers can next fire."""
        return self._suspended_until or 0.0

    def time_after(self, seconds: float) -> float:
        return self._network.later(seconds)

    def move_to(self, when: float) -> None:
        """Set the time forward, and do nothing that falls due."""
        self._network.now = max(self._network.now, when)

    def forget_client(self, client: object) -> None:
        self._site.forget(client)

    def end_faults(self) -> None:
        """Drop the faults that still wait for something, and let those that last run out."""
        for _ in range(2):  # what a `Wait` held back may have come in the first round
            self._network.player.armed.clear()
            self._site.faults.clear()
            for link in self._network.links.values():
                link.spare()
            self.advance(FAULTS_LAST)

    def note_waiting(self) -> None:
        """Announce the event "waiting"."""
        self._network.announce("waiting", None, None)

    def new_record(self, name: str) -> ClientRecord:
        """Begin to watch a client, for `check`."""
        self._referee.clients.append(record := ClientRecord(self._referee, name))
        return record

    def another_binding(self) -> Binding:
        if self._make_binding is not None:
            return self._make_binding()
        if self._http is not None or (self._given is not None and self._record.calls and not self.closed):
            raise UsageError(
                "This World's `binding` or `http` serves its own calls: for a client, give a function as `binding`"
            )
        return self._given or _binding(self._transport, None)


def _binding(transport: str, http: Http | None) -> Binding:
    if transport == "messages":
        return Messages(reopens=True, one_user=True)
    if transport == "stdio":
        return Stdio(Process(["simulated-server"], env={}))
    if transport == "sse":
        return Sse(World.URL, http)
    return Streamable(World.URL, http or (Exchanges(one_user=True) if transport.startswith("exchanges") else None))


def _describe(entry: Any) -> str:
    match entry:
        case Write(channel, data) | Received(channel, data):
            shown = data if isinstance(data, bytes) else repr(data)
            return f"{type(entry).__name__}({channel}) {excerpt(shown, 800)}"
        case Open(channel, HttpExchange(method, url, _, body)):
            return f"Open({channel}) {method} {url} {excerpt(body, 800)}"
        case Finished(call):
            outcome = "a value" if call.error is None else f"{type(call.error).__name__}: {call.error}"
            return f"Finished {call.request.method or 'connect'} with {outcome}"
    return excerpt(repr(entry), 800)
