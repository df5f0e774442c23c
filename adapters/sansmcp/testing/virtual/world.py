"""The core's `World`, with real clients at one end and any server in memory at the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import evolve

from sansmcp.runtime.reactor import Link, Reactor, Report
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Runtime, Simulation
from sansmcp_core import Call, Close, Ended, How, Input, Messages, Open, Peer, Tcp, Tick, UsageError, Write, testing
from sansmcp_core.testing.invariants import ClientRecord
from sansmcp_core.testing.stand_in import StandIn

from .clock import Clock, PendingWait
from .host import Host
from .runtimes import ServerRuntime, VirtualBlocking, VirtualTasks
from .watching import WatchedSession, hosts_line

if TYPE_CHECKING:
    from sansmcp.transports.built_in import ServerInMemory

    from .streams import StreamsMaker

T = TypeVar("T")
MOST_IGNORED = 100  # waits that a callback may begin once its answer is no longer wanted


class World(testing.World):
    """A server, a network and a virtual clock. Pass it to a client or a group in place of a server.

    `server` is a `ScriptedServer`, an `MCPServer` or a `Replay`. To test against any other, record it first.
    `world.server.received` and `world.server.ran` list the messages and the tool calls that reached it. Each call has
    `name`, `arguments` and `cancelled`. `check` knows a repeat by its equal arguments, so if each of your tries has a
    new id among them, count the calls yourself.

    `faults` is a schedule. `Kill` ends the server's connections and cancels its handlers, but what it keeps in Python
    objects stays, as a database would. A `Replay` then starts from its beginning.

    | `transport` | What is between the client and the server |
    |---|---|
    | "stdio" | A process's pipes |
    | "messages" | Dicts, as with a custom transport |
    | "http", "http-stream" | Streamable HTTP on TCP, with replies as JSON or as event streams |
    | "exchanges", "exchanges-stream" | The same through a borrowed HTTP client |
    | "sse" | The older HTTP+SSE |

    `streams` is a function that is given `connect` and returns a two-stream transport, which each client then uses.
    `await connect()` opens an anyio stream to the server: of bytes, or on the transport "messages" of dicts. `binding`,
    or a function that makes one for each client, replaces the usual one of `transport`, and `server_framing` makes the
    server's end of it. It also takes `latency`, `max_steps`, `routes` and `http`, as `sansmcp_core.testing.World` does.
    `config` and `answer` are for its own `call` alone, since a client has its own options.

    **Time moves only while your code waits for the world, and no callback or handler is at work.** Code waits for the
    world when it enters or closes a client, in any call, for the next change of a `listen`, and in `advance`, `sleep`,
    `run` and `in_threads`. A callback or a server's handler takes no virtual time, however long it really takes, unless
    it waits in one of these ways. If it holds the time still for 5 real seconds, a warning is logged and time goes on.

    A wait that can never end raises `AssertionError` with the end of the transcript: after `max_steps` steps, or once
    nothing has been due for 5 real seconds (`run` does not wait for those).

    Equal runs give equal results, but virtual time does not cover these:

    - Your own `time.sleep`, `asyncio.sleep`, `asyncio.timeout` and their kin take real time, and a timeout of yours
      never sees virtual time pass. Let the test pass in `advance` or `sleep`, and limit a call with
      `read_timeout_seconds`.
    - If a task waits for anything else while another waits for the world, even in a `listen`, time runs ahead without
      it. Before each jump, tasks get 30 turns of the loop to act on what they were given.
    - Threads that you start work, but time may run ahead of one, and their order varies. Use `in_threads`.
    - trio's order of tasks is random, except under Hypothesis, which seeds it.
    - There is no signing in, TLS or proxy. A client on a world takes no `auth` or `http_client`, and `Identities` takes
      no world.

    A world serves any number of async clients, or of blocking ones, at once. Their channels have negative numbers in
    the transcript. A group puts the worlds of its servers on one clock.
    """

    def __init__(
        self,
        server: testing.ScriptedServer | ServerInMemory | None = None,
        transport: str = "stdio",
        *,
        streams: StreamsMaker | None = None,
        **options: Any,
    ) -> None:
        if streams is not None and not callable(streams):
            raise UsageError("`streams` must be a function that is given `connect` and returns a transport")
        if streams is not None and (transport not in ("stdio", "messages") or options.get("binding") is not None):
            raise UsageError('`streams` goes with the transport "stdio" or "messages", and no `binding`')
        self._streams, self._has_streams = streams, streams is not None
        self._host: Host | None = None
        self._reactor = _WorldReactor(self)
        self._reports: dict[int, Callable[[Any], None]] = {}  # by channel, for those of clients
        self._numbers = count(-1, -1)  # the world's own session counts upwards
        if not isinstance(server, testing.ScriptedServer | None):
            if not hasattr(server, "open_peer"):
                raise UsageError(
                    f"A World takes a ScriptedServer, sansmcp's MCPServer or a Replay, not a {type(server).__name__}. "
                    "To put faults in front of any other server, record it first"
                )
            server = StandIn(partial(self._start_server, server))
        super().__init__(server, transport, **options)

    @property
    def reactor(self) -> Reactor:
        """The virtual loop. Give it as `reactor=` to a group that starts with no `World` among its servers."""
        return self._reactor

    @contextmanager
    def host(self) -> Iterator[None]:
        """Put it around the host's code, inside its task if it has one. `faults.Cancel` then cancels that code.

        The cancellation, or an `MCPError`, ends the block quietly. `check` fails if the host swallowed a
        cancellation, retried in a tight loop, or left an asyncio task running.

        Async code is cancelled where it waits, and blocking code gets a `KeyboardInterrupt`. Any other exception passes
        through the block.
        """
        if self._host is not None:
            raise UsageError("This World has a host already")
        self._host = Host(lambda: self._reactor, self._referee.complaints.append)
        try:
            with self._host.running():
                yield
        finally:
            self._host = None

    async def sleep(self, seconds: float) -> None:
        """`advance` for a task, on asyncio or trio. With `math.inf` it waits until it is cancelled."""
        if not seconds >= 0:
            raise UsageError(f"seconds must be a number, 0 or more, not {seconds!r}")
        end = self.time_after(seconds)
        if (job := self._reactor.current_job()) is None or not job.is_thread:
            await VirtualTasks(self._reactor).waker().wait(end)
            return
        self._run(lambda: False, end)  # the loop is this job's own, so nothing else needs it meanwhile
        if job.cancelled:
            from asyncio import CancelledError

            raise CancelledError

    def advance(self, seconds: float) -> None:
        """Let this much time pass. In a callback or a handler it returns early if the answer is no longer wanted."""
        if not 0 <= seconds < inf:
            raise UsageError(f"seconds must be a finite number, 0 or more, not {seconds!r}")
        self._run(lambda: False, self.time_after(seconds))

    def in_threads(self, *functions: Callable[[], T]) -> list[T]:
        """Run each function on a thread, in an order that is the same in each run, and return what they return.

        When all have ended, it raises the exception of the first that had one.
        """
        outcomes: dict[int, tuple[T, BaseException | None]] = {}

        def keep(index: int, value: T, error: BaseException | None) -> None:
            outcomes[index] = value, error

        self._refuse_to_block_a_loop()
        for index, function in enumerate(functions):
            self._reactor.in_thread(function, partial(keep, index), copy_context())
        self._reactor.block(PendingWait(lambda: len(outcomes) == len(functions), interruptible=False))
        for _, (_, error) in sorted(outcomes.items()):
            if error is not None:
                raise error
        return [outcomes[index][0] for index in range(len(functions))]

    def inject(self, *schedule: testing.faults.Fault) -> None:
        """Apply faults: at once up to the first `Wait`, and the rest as time passes."""
        with self._reactor.lock:
            super().inject(*schedule)

    def _run(self, done: Callable[[], object], end: float) -> None:
        self._refuse_to_block_a_loop()
        job = self._reactor.current_job()
        if job is not None and job.cancelled and job.is_callback:
            job.ignored += 1
            if job.ignored > MOST_IGNORED:  # its waits return at once, so it would hold the time still for ever
                self._referee.complaints.append(text := "A callback went on waiting after its question was withdrawn")
                raise AssertionError(text)
        self._reactor.block(PendingWait(lambda: done() or (job is not None and job.cancelled), end), patience=0)

    def _cancel_host(self) -> None:
        for host in self._hosts():
            host.cancel()

    def _note_call(self, call: Call[Any]) -> None:
        for host in self._hosts():
            host.note_call(call)

    def _hosts(self) -> list[Host]:
        """A group's worlds share the host of any of them."""
        return [world._host for world in self._reactor.worlds if isinstance(world, World) and world._host is not None]

    def _refuse_to_block_a_loop(self) -> None:
        job = self._reactor.current_job()
        if self._reactor.has_tasks() and not (job is not None and job.is_thread):
            raise UsageError("While a Client is open on this World, let time pass with `await world.sleep(seconds)`")

    def _start_server(self, server: ServerInMemory, report: Report) -> Link:
        clock = self._reactor
        return server.open_peer(
            ServerRuntime(clock, VirtualTasks(clock) if clock.has_tasks() else None), 0, Peer(), report
        )

    def _route(self, client: ClientRecord) -> Route:
        session = partial(WatchedSession, client, self._note_call)
        if self._streams is None:
            return Route(self.another_binding(), partial(self._open_for_client, client), new_session=session)
        from .streams import VirtualStreams

        make, target = self._streams, Peer() if self._transport == "messages" else Tcp("mcp.test", 7000)

        def open_transport(runtime: Runtime, channel: int, _: Any, report: Report) -> Link:
            open_channel = partial(self._open_for_client, client, runtime, 0, target)
            return VirtualStreams(self._reactor, make, open_channel, runtime, channel, report)

        return Route(Messages(reopens=True), open_transport, new_session=session)

    def _open_for_client(self, client: ClientRecord, _: Runtime, channel: int, target: Any, report: Report) -> Link:
        number = next(self._numbers)
        self._reports[number] = lambda input: report(evolve(input, channel=channel))
        self.carry_out(Open(number, target), client)
        return _WorldLink(self, number)

    def _feed(self, input: Input) -> None:
        if isinstance(input, Tick) or input.channel > 0:
            super()._feed(input)
        elif report := (self._reports.pop if type(input) is Ended else self._reports.get)(input.channel, None):
            self.log.append((self.now, input))
            report(input)


class _WorldLink:
    """One of a client's channels, under the world's number for it."""

    def __init__(self, world: World, channel: int) -> None:
        self._world, self._channel = world, channel

    def write(self, data: Any) -> None:
        self._world.carry_out(Write(self._channel, data))

    def close(self, how: How) -> None:
        self._world.carry_out(Close(self._channel, how))


class _WorldReactor(Clock, Simulation):
    """A clock, and the clients that are open on it. It takes in each world that one of them connects to."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._clients: dict[Runtime, list[tuple[World, ClientRecord]]] = {}  # each with its connections

    def has_tasks(self) -> bool:
        return any(isinstance(runtime, VirtualTasks) for runtime in self._clients)

    def blocking_runtime(self) -> VirtualBlocking:
        return VirtualBlocking(self)

    def task_runtime(self) -> VirtualTasks:
        return VirtualTasks(self)

    def route_to(self, world: Any, runtime: Runtime) -> Route:
        if not isinstance(world, World):
            raise UsageError(
                "In a World's virtual time each server must be a World: put this one in a World of its own"
            )
        if self._clients and self.has_tasks() != isinstance(runtime, VirtualTasks):
            raise UsageError("A World serves async clients or blocking ones, but not both at once")
        if world._host is not None and world._host.is_blocking and isinstance(runtime, VirtualTasks):
            raise UsageError("For an async host, enter `world.host()` inside its task")
        client = world.new_record(f"The client that was entered at {hosts_line()}")
        route = world._route(client)
        if world._reactor is not self:
            self._take_in(world)
        self._clients.setdefault(runtime, []).append((world, client))
        runtime.on_stop = partial(self._leave, runtime)
        return route

    def _take_in(self, world: World) -> None:
        if world._reactor._clients:
            raise UsageError("This World has open clients on a clock of its own: enter the group before them")
        if len(world._reactor.worlds) > 1:
            world._reactor.worlds.remove(world)
        world._reactor = self
        if world not in self.worlds:
            self.worlds.append(world)
        self.move_to(max(each.now for each in self.worlds))

    def _leave(self, runtime: Runtime) -> None:
        with self.lock:
            clients = self._clients.pop(runtime, [])
            for world, client in clients:
                world.forget_client(client)
            if clients and runtime._jobs:
                clients[0][1].complain("a callback, or its transport, ignored its cancellation and is still running")
