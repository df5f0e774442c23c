"""The core's `World`, with real clients at one end and any server in memory at the other."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from itertools import count
from math import inf
from typing import Any, Protocol, TypeVar

from attrs import evolve

from sansmcp.runtime.reactor import Link, Reactor, Report
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Runtime, Simulation
from sansmcp_core import Close, Ended, How, Input, Open, Peer, Tick, UsageError, Write, testing
from sansmcp_core.testing.stand_in import StandIn

from .clock import Clock, Wait
from .runtimes import ServerRuntime, VirtualBlocking, VirtualTasks

T = TypeVar("T")


class InMemoryServer(Protocol):
    """An `MCPServer` or a `Replay`."""

    def open_peer(self, runtime: Runtime, channel: int, target: Any, report: Report, /) -> Link: ...


class World(testing.World):
    """Pass it to a client or a group in place of a server. Time moves only while something waits for the world.

    `server` is a `ScriptedServer`, an `MCPServer` or a `Replay`. The other arguments are those of the core's `World`.
    """

    def __init__(
        self, server: testing.ScriptedServer | InMemoryServer | None = None, transport: str = "stdio", **options: Any
    ) -> None:
        self._reactor = _Reactor(self)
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
        """Give it as `reactor=` to a group that starts with no `World` among its servers."""
        return self._reactor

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
        self._reactor.block(Wait(lambda: len(outcomes) == len(functions)))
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
        self._reactor.block(Wait(lambda: done() or (job is not None and job.cancelled), end), patience=0)

    def _refuse_to_block_a_loop(self) -> None:
        job = self._reactor.current_job()
        if self._reactor.has_tasks() and not (job is not None and job.is_thread):
            raise UsageError("While a Client is open on this World, let time pass with `await world.sleep(seconds)`")

    def _start_server(self, server: InMemoryServer, report: Report) -> Link:
        clock = self._reactor
        return server.open_peer(
            ServerRuntime(clock, VirtualTasks(clock) if clock.has_tasks() else None), 0, Peer(), report
        )

    def _open_for_client(self, client: object, _: Runtime, channel: int, target: Any, report: Report) -> Link:
        number = next(self._numbers)
        self._reports[number] = lambda input: report(evolve(input, channel=channel))
        self.carry_out(Open(number, target), client)
        return _Link(self, number)

    def _feed(self, input: Input) -> None:
        if isinstance(input, Tick) or input.channel > 0:
            super()._feed(input)
        elif report := (self._reports.pop if type(input) is Ended else self._reports.get)(input.channel, None):
            self.log.append((self.now, input))
            report(input)


class _Link:
    """One of a client's channels, under the world's number for it."""

    def __init__(self, world: World, channel: int) -> None:
        self._world, self._channel = world, channel

    def write(self, data: Any) -> None:
        self._world.carry_out(Write(self._channel, data))

    def close(self, how: How) -> None:
        self._world.carry_out(Close(self._channel, how))


class _Reactor(Clock, Simulation):
    """A clock, and the clients that are open on it. It takes in each world that one of them connects to."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._clients: dict[Runtime, list[tuple[World, object]]] = {}  # each with its connections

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
        binding, client = world.another_binding(), object()
        if world._reactor is not self:
            self._take_in(world)
        self._clients.setdefault(runtime, []).append((world, client))
        runtime.on_stop = partial(self._leave, runtime)
        return Route(binding, partial(world._open_for_client, client))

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
            for world, client in self._clients.pop(runtime, ()):
                world.forget_client(client)
