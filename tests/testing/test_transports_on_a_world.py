"""Anyone's framing, binding or streams in a `World` under a real client, and the property that they are held to."""

import json
import logging
import math
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from hypothesis import Phase, settings

from sansmcp import Client, ConnectError, ConnectionClosedError, SyncClient, UsageError
from sansmcp.server import MCPServer
from sansmcp.testing import ScriptedServer, World, check_under_faults, faults, steps
from sansmcp_core import KILL, Ended, Framing, NotSentError, Received, Streamable, Tcp, Writable, requests

FIXED_CASES = settings(phases=[Phase.explicit])
BROKEN = (anyio.BrokenResourceError, anyio.EndOfStream)


class ZeroEnded(Framing):
    def encode(self, message):
        return message + b"\0"

    def decode(self, data):
        *whole, rest = data.split(b"\0")
        yield from ((piece, True) for piece in whole)
        yield rest, False


class Unsplit(ZeroEnded):
    def decode(self, data):
        yield from ((piece, True) for piece in data.split(b"\0") if piece)


class Lines:
    """A binding that greets the server in words of its own. `bug` names its mistake."""

    reopens = True

    def __init__(self, bug=None):
        self.bug, self.unread, self.unsent = bug, b"", []

    def open(self, port, owner):
        self.port, self.owner, self.pending = port, owner, {}
        if self.bug != "keeps its queue":
            self.unsent = []
        if self.bug != "keeps half a line":
            self.unread = b""
        self.connect()

    def connect(self):
        self.channel, self.has_room = self.port.open(Tcp("shop.test", 7000), self.handle), None
        self.port.write(self.channel, b'HELLO\n\n[1]\n{"type": "hello"}\n\xff\n')

    def send(self, envelope):
        if envelope.id is not None:
            self.pending[envelope.id] = envelope
        self.unsent.append(json.dumps(envelope.message).encode() + b"\n")
        self.flush()

    def flush(self):
        while self.unsent and (self.has_room or self.bug == "never holds back"):
            self.port.write(self.channel, self.unsent.pop(0))

    def close(self):
        self.port.close(self.channel, KILL)

    def handle(self, input):
        if isinstance(input, Writable):
            self.has_room = input.ready
            self.owner.connected()
            self.flush()
        elif isinstance(input, Ended) and self.has_room is None and self.bug == "hides a refusal":
            pass
        elif isinstance(input, Received):
            *lines, self.unread = (self.unread + input.data).split(b"\n")
            for line in lines:
                with suppress(ValueError):
                    self.pending.pop(json.loads(line).get("id"), None)
                self.owner.deliver(line)
        elif isinstance(input, Ended) and self.bug == "resends" and self.pending:
            self.bug, self.unread = None, b""
            self.connect()
            for envelope in list(self.pending.values()):
                self.send(envelope)
        elif isinstance(input, Ended) and self.bug != "misses the end":
            for id in list(self.pending) if self.bug == "says not sent" else ():
                self.owner.failed(id, NotSentError("The shop hung up"))
            self.owner.lost(ConnectionClosedError("The shop hung up"))


@asynccontextmanager
async def lines(connect, bug=None):
    stream, last = await connect(), b""

    class Writer:
        async def send(self, message):
            nonlocal last
            await stream.send(last := json.dumps(message).encode() + b"\n")

    async def read():
        nonlocal stream, bug
        unread = b""
        while True:
            try:
                data = await stream.receive()
            except BROKEN:
                if bug != "resends":
                    return
                await anyio.sleep(5)
                stream, unread, bug = await connect(), b"", None
                await stream.send(last)
                continue
            *whole, unread = (unread + (data.decode(errors="replace").encode() if bug == "decodes" else data)).split(
                b"\n"
            )
            for line in whole:
                try:
                    yield json.loads(line)
                except ValueError as error:
                    yield error

    try:
        yield read(), Writer()
    finally:
        if bug != "leaks":
            await stream.aclose()


@asynccontextmanager
async def beating(connect, bug=None):
    """Lines again, with a task that reads, a heartbeat and a goodbye."""
    lock, (incoming, read) = anyio.Lock(), anyio.create_memory_object_stream()

    async def write(data):
        async with anyio.Lock() if bug == "has no lock" else lock:
            await stream.send(data)

    class Writer:
        async def send(self, message):
            with anyio.move_on_after(10 if bug == "gives a write up" else None) as scope:
                await write(json.dumps(message).encode() + b"\n")
            if scope.cancelled_caught:
                raise NotSentError("The write timed out")

    async def pump():
        buffered = BufferedByteReceiveStream(stream)
        try:
            with anyio.CancelScope() as scope:
                while True:
                    scope.deadline = anyio.current_time() + (120 if bug == "has a read timeout" else math.inf)
                    line = await buffered.receive_until(b"\n", 1 << 20)
                    with suppress(ValueError):
                        await incoming.send(json.loads(line))
        except (anyio.IncompleteRead, anyio.BrokenResourceError) as error:
            if bug == "misses a reset" and isinstance(error, anyio.BrokenResourceError):
                return
        incoming.close()

    async def beat():
        with suppress(*BROKEN):
            while True:
                await anyio.sleep(100)
                await write(b"PING\n")

    with incoming, read:
        async with await connect() as stream, anyio.create_task_group() as group:
            group.start_soon(pump)
            group.start_soon(beat)
            try:
                yield read, Writer()
            finally:
                group.cancel_scope.cancel()
                with anyio.move_on_after(None if bug == "waits to say goodbye" else 0.5, True), suppress(*BROKEN):
                    await write(b"BYE\n")


@asynccontextmanager
async def dicts(connect):
    async with await connect() as stream:
        yield stream, stream


SOUND = {
    "binding": {"binding": Lines},
    "streams": {"streams": lines},
    "beating": {"streams": beating},
    "dicts": {"streams": dicts, "transport": "messages"},
    "http": {"binding": partial(Streamable, World.URL), "transport": "http"},
}


def shop():
    server = MCPServer("shop")
    server.add_tool(lambda text: text, "echo")
    return server


@pytest.mark.parametrize("name", SOUND)
def test_under_a_blocking_client(name):
    world = World(shop(), **SOUND[name], faults=faults.When("half-sent", faults.Cut()))
    with SyncClient(world) as client, SyncClient(world) as other:
        with pytest.raises(ConnectionClosedError):
            client.call_tool("echo", {"text": "lost"})
        assert client.call_tool("echo", {"text": "é"}).text == other.call_tool("echo", {"text": "é"}).text == "é"
    world.check()


@pytest.mark.anyio
@pytest.mark.parametrize("name", SOUND)
async def test_under_an_async_client(name):
    world = World(ScriptedServer(script=[steps.Delay(200)]), **SOUND[name])
    async with Client(world) as client:
        await client.call_tool("echo")
    assert world.now == pytest.approx(200, abs=0.1)
    world.check()


def test_one_binding_serves_one_client_after_another():
    world = World(binding=Lines())
    for _ in range(2):
        with SyncClient(world) as client, pytest.raises(UsageError, match="has not closed"):
            client.call_tool("echo")
            SyncClient(world).__enter__()
    assert "Skipped(channel=-1, data=b'HELLO')" in world.transcript()


def test_bytes_that_are_not_http_end_their_connection():
    with pytest.raises(ConnectionClosedError):
        World(transport="http", binding=Lines()).call(requests.list_tools())


def test_a_transports_own_sleeps_and_timeouts_are_in_virtual_time():
    @asynccontextmanager
    async def patient(connect):
        with anyio.fail_after(40):
            while True:
                with suppress(ConnectionRefusedError):
                    stream = await connect()
                    break
                await anyio.sleep(10)
        async with stream:
            yield stream, stream

    with SyncClient(world := World(None, "messages", streams=patient, faults=faults.Refuse(25))):
        assert world.now == pytest.approx(30, abs=0.1)
    with pytest.raises(ConnectError, match="TimeoutError"):
        SyncClient(World(None, "messages", streams=patient, faults=faults.Refuse(50))).__enter__()


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="given `connect`"):
        World(streams="tcp://shop.test")
    with pytest.raises(UsageError, match="goes with the transport"):
        World(None, "http", streams=lines)
    with pytest.raises(UsageError, match="give it to a client"):
        World(streams=lines).call(requests.list_tools())
    with pytest.raises(UsageError, match="needs a framing"):
        check_under_faults()


@pytest.mark.parametrize("options", [{"framing": ZeroEnded}, *SOUND.values()], ids=["framing", *SOUND])
def test_a_sound_transport_passes_under_faults(options, caplog):
    check_under_faults(**options, settings=settings(max_examples=10))
    assert caplog.records == []
    assert logging.getLogger("sansmcp").isEnabledFor(logging.WARNING)


def test_a_transport_may_say_how_long_it_waits():
    check_under_faults(streams=partial(beating, bug="has a read timeout"), idle=100, settings=FIXED_CASES)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"framing": Unsplit, "server_framing": ZeroEnded}, "With no fault left"),
        ({"binding": partial(Lines, "resends")}, "twice|not initialized"),
        ({"binding": partial(Lines, "says not sent")}, "ran, though|twice"),
        ({"binding": partial(Lines, "keeps half a line")}, "had to skip"),
        ({"binding": partial(Lines, "misses the end")}, "With no fault left"),
        ({"binding": partial(Lines, "never holds back")}, r"after Writable\(ready=False\)"),
        ({"binding": partial(Lines, "hides a refusal")}, "refused, and the client was not told"),
        ({"streams": partial(lines, bug="resends")}, "twice|not initialized"),
        ({"streams": partial(lines, bug="decodes")}, "a damaged one"),
        ({"streams": partial(lines, bug="leaks")}, "left a channel open"),
        ({"binding": partial(Lines, "keeps its queue")}, "was sent on the next connection"),
        ({"streams": partial(beating, bug="has no lock")}, "lost or damaged"),
        ({"streams": partial(beating, bug="gives a write up")}, "lost or damaged"),
        ({"streams": partial(beating, bug="has a read timeout")}, "silent for 290 s"),
        ({"streams": partial(beating, bug="misses a reset")}, "lost, and the client was not told"),
        ({"streams": partial(beating, bug="waits to say goodbye")}, "without end to close"),
    ],
)
def test_a_broken_transport_fails_under_faults(options, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_under_faults(**options, settings=FIXED_CASES)  # so on any seed
