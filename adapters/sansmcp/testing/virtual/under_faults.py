"""The property that a transport must have under a real client, whatever the server and the network do."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from typing import Any

from sansmcp.clients.blocking import SyncClient
from sansmcp_core import (
    REVISIONS,
    Framed,
    Framing,
    MCPError,
    RequestTimeoutError,
    Tcp,
    Timeouts,
    UsageError,
    Warned,
    Writable,
    Write,
)
from sansmcp_core.testing import ScriptedServer, faults, steps
from sansmcp_core.testing.invariants import reused_ids
from sansmcp_core.testing.network import Skipped

from .world import World

TEXT = 'é😀 "\\\n\u2028'
CALM: list[list[Any]] = [[steps.Delay(1), steps.Progress(1)], [], [steps.Ask("roots")]]  # answered out of order
SPLITS = ((), (1, 100), (2, 3, 50), (7,))
# Tried before anything is drawn, so that the commonest mistakes do not depend on the seed.
LOSSES = (faults.When("half-sent", faults.Cut()), faults.When("finished", faults.Kill()))
LONG_STALLS = (40, 200)  # seconds, in which a heartbeat or a write's timeout comes in the middle of a message
LONGEST_GOODBYE = 30  # seconds
BULK = 10_000  # bytes in a message that cannot be taken for a ping or a goodbye


def check_under_faults(
    framing: Callable[[], Framing] | None = None,
    *,
    idle: float = 290.0,
    settings: Any = None,
    seed: int | None = None,
    **options: Any,
) -> None:
    """Have Hypothesis draw calls and faults, and play them through a transport under a real client, in virtual time.

    It needs the extra `testing`, and no server. Call it from a plain test function. Give a framing's class, or else the
    `binding` or `streams` that a `World` takes, with any of its other `options`. Two streams must do their I/O through
    the `connect` that they are given, and their sleeps and timeouts are in virtual time.

    The server reads and writes a message a line, and skips other lines. For any other format, give its end as
    `server_framing`. With `transport="messages"` it takes dicts, and with `"http"` a binding reaches it at `World.URL`.

    It raises an `AssertionError`, whose notes have the shrunk case, unless:

    - each run passes `World.check`, and no request reaches the server twice;
    - each call gets its own answer, undamaged, and calls work again once the faults are over;
    - a refused or a lost connection is reported before the client's timeout, and no call that it failed is sent later;
    - while the server is not reading, messages are held back and none is damaged, and closing still ends;
    - a tool may be silent for `idle` seconds. Give less if your transport means to wait less.

    `settings` and `seed` are Hypothesis's own. To try one case, give the same arguments to a `World`, and that to a
    client. There a framing is `binding=Framed(target, framing), server_framing=framing`.
    """
    from sansmcp_core.testing import strategies  # noqa: I001  # first, since it names the extra if that is missing
    from sansmcp_core.testing.strategies.mishaps import mixed_faults
    import hypothesis
    from hypothesis import strategies as st

    if framing is not None:
        options = {"binding": Framed(Tcp("mcp.test", 7000), framing), "server_framing": framing, **options}
    if not options.keys() & {"binding", "streams"}:
        raise UsageError("check_under_faults needs a framing, a `binding` or `streams`")
    transport = options.get("transport", "stdio")
    revisions = [REVISIONS[-2]] if transport == "sse" else [REVISIONS[-1], REVISIONS[-2]]

    def run(revision: str, split: Sequence[int] = (), schedule: Sequence[faults.Fault] = ()) -> _FaultyRun:
        return _FaultyRun(World(ScriptedServer(revision), faults=[faults.Split(split), *schedule], **options), split)

    unchecked = list(hypothesis.HealthCheck)

    @hypothesis.settings(
        settings, deadline=None, database=None, report_multiple_bugs=False, suppress_health_check=unchecked
    )
    @hypothesis.given(
        revision=st.sampled_from(revisions),
        calls=st.lists(st.tuples(st.sampled_from([0, 0.5, 40]), strategies.behaviours(max_steps=2)), max_size=4),
        split=st.sampled_from(SPLITS),
        schedule=strategies.schedules(transport) | mixed_faults(transport, 3),
    )
    def under_faults(revision: str, calls: Any, split: Sequence[int], schedule: Any) -> None:
        run(revision, split, schedule).play(calls)

    for revision, loss in product(revisions, LOSSES):
        under_faults = hypothesis.example(revision=revision, calls=[], split=(), schedule=[loss])(under_faults)
    under_faults = hypothesis.example(revision=revisions[0], calls=[], split=(1,), schedule=[])(under_faults)
    with _without_warnings():
        (under_faults if seed is None else hypothesis.seed(seed)(under_faults))()
        run(revisions[0]).connect_while_refused()
        run(revisions[0]).call_while_stalled()
        for seconds in LONG_STALLS:
            run(revisions[0]).outlast_a_stall(seconds)
        run(revisions[0]).close_while_stalled()
        run(revisions[0]).lose_the_server_while_stalled()
        run(revisions[0]).call_a_slow_tool(idle)
        for code in 0, 1:  # the connection is closed in good order, or reset
            run(revisions[0]).lose_the_server(code)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The client warns of the faults that we cause, and a hundred runs of that would bury the failure."""
    logger = logging.getLogger("sansmcp")
    level = logger.level
    logger.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        logger.setLevel(level)


class _FaultyRun:
    def __init__(self, world: World, split: Sequence[int]) -> None:
        self._world, self._split = world, split
        self._events: list[object] = []

    def play(self, calls: Sequence[tuple[float, steps.Behaviour]]) -> None:
        world, has_recovered = self._world, False
        with suppress(MCPError), self._client() as client:  # the faults may keep it from connecting
            self._call_all(client, [*calls, (0, [])])
            world.end_faults()
            if has_recovered := getattr(world.another_binding(), "reopens", False):
                self._call_in_peace(client)
        world.end_faults()
        world.check()
        if reused_ids(world.server):
            raise world.failure("A request reached the server twice")
        if not has_recovered:
            try:
                with self._client() as client:
                    self._call_in_peace(client)
            except MCPError as error:
                raise world.failure(f"With no fault left, a client could not connect: {error}") from error
            world.check()

    def connect_while_refused(self) -> None:
        world, patience = self._world, Timeouts().startup
        world.inject(faults.Refuse(10 * patience))
        with suppress(MCPError), self._client():
            pass
        if world.now >= patience:
            raise world.failure("The connection was refused, and the client was not told: it waited for its timeout")

    def call_while_stalled(self) -> None:
        world = self._world
        with self._client() as client:
            self._call_in_peace(client)
            world.inject(faults.Stall(3))
            errors = self._call_all(client, [(pause, []) for pause in (0, 1, 2)], TEXT + "x" * BULK)
        for error in filter(None, errors):
            raise world.failure(f"The server was slow to read, and a call failed: {error}") from error
        has_room: dict[int, bool] = {}  # by channel
        for _, entry in world.log:
            if isinstance(entry, Writable):
                has_room[entry.channel] = entry.ready
            elif isinstance(entry, Write) and not has_room.get(entry.channel, True) and len(repr(entry.data)) > BULK:
                raise world.failure("A message was written after Writable(ready=False), so writes pile up unbounded")

    def outlast_a_stall(self, seconds: float) -> None:
        """A transport may give up a message or the connection, if it says so."""
        world = self._world
        with self._client(read_timeout_seconds=10 * seconds) as client:
            self._call_in_peace(client)
            world.inject(faults.Stall(seconds, channel=0))
            self._call_all(client, [(pause, []) for pause in (0, 1, seconds + 1)])
        is_damaged = any(isinstance(entry, Skipped) and '"jsonrpc"' in repr(entry.data) for _, entry in world.log)
        if is_damaged or world.now > 10 * seconds:
            raise world.failure(f"A message was lost or damaged while the server was not reading for {seconds:g} s")

    def close_while_stalled(self) -> None:
        world = self._world
        with self._client(read_timeout_seconds=1) as client:
            world.inject(faults.Stall(10 * LONGEST_GOODBYE))
            self._call_all(client, [(0, [])])
        world.advance(LONGEST_GOODBYE)
        failure = world.failure("The server was not reading, and the transport waited for it without end to close")
        stayed_open = bool(world.channels)
        world.end_faults()  # so that its thread ends
        if stayed_open:
            raise failure

    def lose_the_server_while_stalled(self) -> None:
        """The server reads none of these calls before it dies, so only one that succeeds later may have run."""
        world = self._world
        with self._client() as client:
            world.inject(faults.Stall(10), faults.Wait(5), faults.Kill())
            errors = self._call_all(client, [(pause, []) for pause in (0, 1, 2, 20)])
        if len(world.server.ran) > errors.count(None):
            raise world.failure("A call that had failed was kept, and was sent on the next connection")

    def call_a_slow_tool(self, idle: float) -> None:
        with self._client(read_timeout_seconds=idle + 10) as client:
            (error,) = self._call_all(client, [(0, steps.Delay(idle))])
        if error is not None:
            what = f"A tool was silent for {idle:g} s (`idle`), and the transport did not wait for it: {error}"
            raise self._world.failure(what) from error

    def lose_the_server(self, code: int) -> None:
        self._world.inject(faults.When("started", [faults.Wait(1), faults.Kill(code)]))
        with self._client() as client:
            (error,) = self._call_all(client, [(0, steps.Silence())])
        if isinstance(error, RequestTimeoutError):
            raise self._world.failure("The connection was lost, and the client was not told: it waited for its timeout")

    def _client(self, **options: Any) -> SyncClient:
        return SyncClient(
            self._world,
            list_roots_callback=lambda *_: {"roots": []},
            elicitation_callback=lambda *_: {"action": "decline"},
            event_handler=self._events.append,
            **options,
        )

    def _call_in_peace(self, client: SyncClient) -> None:
        self._world.inject(faults.Split(self._split))
        self._events.clear()
        for error in filter(None, self._call_all(client, [(0, behaviour) for behaviour in CALM])):
            raise self._world.failure(f"With no fault left, a call failed: {type(error).__name__}: {error}") from error
        for event in self._events:
            if isinstance(event, Warned):  # such as the rest of a message from the last connection
                raise self._world.failure(f"With no fault left, the client had to skip something: {event.text}")

    def _call_all(
        self, client: SyncClient, calls: Sequence[tuple[float, steps.Behaviour]], text: str = TEXT
    ) -> list[MCPError | None]:
        """Side by side, each after its pause, and each to a tool of its own."""
        tools, functions = self._world.server.tools, []
        for pause, behaviour in calls:
            tools[name := f"tool{len(tools)}"] = behaviour
            functions.append(partial(self._call, client, pause, name, text))
        return self._world.in_threads(*functions)

    def _call(self, client: SyncClient, pause: float, name: str, text: str) -> MCPError | None:
        self._world.advance(pause)
        try:
            answer = client.call_tool(name, arguments := {"for": name, "text": text}).structured_content
        except MCPError as error:
            return error
        if answer != arguments:
            raise self._world.failure(
                f"A call got another's answer, or a damaged one: {answer!r:.200}, not {arguments!r:.200}"
            )
        return None
