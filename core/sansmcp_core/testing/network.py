"""Virtual time, and channels that keep their own order but not each other's."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import cycle
from math import inf
from typing import Any, NamedTuple

from sansmcp_core.machine.io import ChannelInput, Ended, How, Message, Received, Writable

from . import faults
from .conversation import ScriptedConversation, ServerOutput
from .faults import Fault
from .schedule import SchedulePlayer
from .server import ScriptedServer
from .steps import Crash

UP, DOWN = "to the server", "to the client"


class Skipped(NamedTuple):
    """In a world's log: the client wrote this, which is no message, and the server passed over it."""

    channel: int
    data: Any


class Network:
    """The clock, what is due when, the faults that hold for every channel, and the events that a `When` waits for."""

    def __init__(
        self,
        server: ScriptedServer,
        latency: float,
        feed: Callable[[ChannelInput], None],
        apply: Callable[[Fault], None] = lambda fault: None,
        skip: Callable[[Skipped], None] = lambda skipped: None,
    ) -> None:
        self.player = SchedulePlayer(apply, lambda seconds, action: self.at(self.later(seconds), action))
        self.skip = skip
        self.server = server
        self.latency = latency
        self.feed = feed
        self.now = 0.0
        self.links: dict[int, SimulatedLink] = {}  # those that are open to the client, the last used last
        self.held = {UP: 0.0, DOWN: 0.0}  # until when
        self.refusing = 0.0
        self.hung = 0.0  # until when
        self.lingering = False
        self.sizes: Sequence[int] = ()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._entries = 0
        self._sinks: dict[ScriptedConversation, Callable[[ServerOutput], None]] = {}
        self._requests: dict[
            tuple[ScriptedConversation, Any], tuple[str, SimulatedLink | None]
        ] = {}  # unanswered, by id
        self._carriers: dict[Any, SimulatedLink] = {}  # the channel of each request that has yet to start, by id
        self._started: deque[tuple[str, SimulatedLink | None]] = deque()  # to be announced

    @property
    def deadline(self) -> float:
        soonest = self._agenda[0][0] if self._agenda else inf
        for conversation in self._sinks:
            if (when := conversation.deadline) is not None:
                soonest = min(soonest, max(when, self.hung))
        return soonest

    def later(self, seconds: float) -> float:
        return max(self.now, round(self.now + seconds, 9))  # so that ten hops of 0.001 meet one wait of 0.01

    def at(self, when: float, action: Callable[[], object]) -> None:
        self._entries += 1
        heappush(self._agenda, (when, self._entries, action))

    def step(self) -> None:
        """Do one thing that is due."""
        if self._agenda and self._agenda[0][0] <= self.now:
            heappop(self._agenda)[2]()
        else:
            for conversation in self._sinks:
                conversation.tick(self.now)

    def converse(self, started: float, sink: Callable[[ServerOutput], None]) -> ScriptedConversation:
        conversation = self.server.connect(started)
        conversation.on_start = partial(self._note_start, conversation)
        self._sinks[conversation] = sink
        return conversation

    def pump(self) -> None:
        """Put what the server has said on its way."""
        while self._started:
            self.announce("started", *self._started.popleft())
        for conversation, sink in list(self._sinks.items()):
            while (self.now >= self.hung or conversation.closed) and (output := conversation.poll()) is not None:
                request = self._requests.pop((conversation, output.about), None) if output.last else None
                if self.player.armed:
                    self._send_with_events(sink, output, request)
                else:
                    sink(output)
            if conversation.closed:
                self._sinks.pop(conversation, None)

    def apply(self, fault: Fault) -> None:
        """Do what a fault does to the channels. What it does to a client or to an HTTP server is for others to do."""
        match fault:
            case faults.Split(sizes):
                self.sizes = sizes
            case faults.Lag(seconds, None) | faults.Stall(seconds, None):
                direction = DOWN if isinstance(fault, faults.Lag) else UP
                self.held[direction] = max(self.held[direction], self.later(seconds))
            case faults.Lag(seconds, int(index)) | faults.Stall(seconds, int(index)):
                if link := self.pick(index):
                    lane = link.down if isinstance(fault, faults.Lag) else link.up
                    lane.held = max(lane.held, self.later(seconds))
            case faults.Cut(index, after, clean):
                if link := self.pick(index):
                    link.cut(after, clean)
            case faults.Kill(code, stderr, orphan):
                self.hung = self.now
                for link in list(self.links.values()):
                    link.kill_server(Crash(code, stderr), orphan)
            case faults.Linger():
                self.lingering = True
            case faults.Refuse(seconds):
                self.refusing = max(self.refusing, self.later(seconds))
            case faults.Hang(seconds):
                self.hung = max(self.hung, self.later(seconds))
                self.at(self.hung, self.pump)

    def pick(self, index: int) -> SimulatedLink | None:
        links = [link for link in reversed(self.links.values()) if link.served or link.is_half_sent]
        return links[index % len(links)] if links else None

    def bring_forward(self, link: SimulatedLink | None) -> None:
        """Make it the one that a fault calls 0."""
        if link is not None and link.channel in self.links:
            self.links[link.channel] = self.links.pop(link.channel)

    # Events

    def announce(self, event: str, method: str | None, link: SimulatedLink | None) -> None:
        if self.player.armed:
            self.player.happened(event, method, partial(self.bring_forward, link))

    def note_written(self, message: Message, link: SimulatedLink) -> None:
        if "method" in message and isinstance(id := message.get("id"), int | str):
            self._carriers[id] = link
            self.announce("written", message["method"], link)

    def _note_start(self, conversation: ScriptedConversation, message: Message) -> None:
        request = message["method"], self._carriers.pop(message["id"], None)
        self._requests[conversation, message["id"]] = request
        self._started.append(request)

    def _send_with_events(
        self,
        sink: Callable[[ServerOutput], None],
        output: ServerOutput,
        request: tuple[str, SimulatedLink | None] | None,
    ) -> None:
        """`request` is the one that `output` answers, if any."""
        if request is not None:
            self.announce("finished", *request)
        lengths = {link: len(link.down.queue) for link in self.links.values()}
        sink(output)
        for link, length in lengths.items():
            if len(link.down.queue) <= length:
                continue
            if request is not None and self.player.awaits("half-sent"):
                link.down.halve(length, partial(link.announce_half_sent, request[0]))
            if _is_question(output.what):
                link.down.put(partial(self.announce, "asked", None, link))
            return


def _is_question(said: Any) -> bool:
    if not isinstance(said, dict):
        return False
    result = said.get("result")
    return bool(result.get("inputRequests")) if isinstance(result, dict) else "method" in said and "id" in said


class Lane:
    """One direction of a channel. Bytes that arrive together are joined, as a socket joins them.

    A function among them is called in its turn, and a fault that it applies holds for all that is behind it.
    """

    def __init__(self, network: Network, direction: str, arrive: Callable[[Any], None]) -> None:
        self._network = network
        self._direction = direction
        self._arrive = arrive
        self.queue: deque[tuple[float, Any]] = deque()
        self.held = 0.0

    @property
    def opens(self) -> float:
        return max(self.held, self._network.held[self._direction])

    def put(self, item: Any) -> None:
        due = self._network.later(self._network.latency)
        if not self.queue or self.queue[-1][0] != due:
            self._network.at(due, self._flow)
        self.queue.append((due, item))

    def put_first(self, *actions: Callable[[], object]) -> None:
        """While something arrives: do these next."""
        self.queue.extendleft((self._network.now, action) for action in reversed(actions))

    def halve(self, start: int, between: Callable[[], object]) -> None:
        """Put a function in the middle of the longest bytes from `start` on, or before that place if there are none."""
        sizes = [len(item) if type(item) is bytes else 0 for _, item in self.queue]
        index = max(range(start, len(sizes)), key=sizes.__getitem__)
        due, item = self.queue[index]
        if half := sizes[index] // 2:
            self.queue[index] = due, item[half:]
        self.queue.insert(index, (due, between))
        if half:
            self.queue.insert(index, (due, item[:half]))

    def _flow(self) -> None:
        queue, now = self.queue, self._network.now
        while queue:
            opens = max(self.opens, self._network.hung) if self._direction == UP else self.opens
            if opens > now:
                self._network.at(opens, self._flow)
            if max(opens, queue[0][0]) > now:
                return
            parts = [queue.popleft()[1]]
            while type(parts[0]) is bytes and queue and queue[0][0] <= now and type(queue[0][1]) is bytes:
                parts.append(queue.popleft()[1])
            self._arrive(parts[0] if len(parts) == 1 else b"".join(parts))


class SimulatedLink:
    """One channel. `down` carries bytes and inputs; `up` carries what was written, then None for its end."""

    REFUSAL = "Connection refused"

    def __init__(self, network: Network, channel: int) -> None:
        self.network = network
        self.channel = channel
        self.up = Lane(network, UP, self._reach_server)
        self.down = Lane(network, DOWN, self._reach_client)
        self.served = network.now >= network.refusing  # the server's end is open
        self.is_killed = False  # the client is done with it, though the news of its end may be on the way
        self.is_half_sent = False  # while that event is announced
        self._blocked = False
        self._pending_cut: tuple[int, bool] | None = None  # a cut that waits for so many more bytes
        network.links[channel] = self
        self.down.put(Writable(channel) if self.served else Ended(channel, self.REFUSAL))

    # Each kind of channel has its own.

    def serve(self, item: Any) -> None:
        raise NotImplementedError

    def crash(self, crash: Crash, orphan: bool = False) -> None:
        """The server is gone. What it had sent still arrives."""
        self.hang_up("Connection reset by peer")

    def sever(self, clean: bool) -> None:
        self.hang_up(None if clean else "Connection reset by peer")

    def connected(self) -> None:
        pass

    def release(self) -> None:
        """The server's end closes."""
        self.served = False

    def reading(self, message: Any, read: Callable[[], object]) -> list[Callable[[], object]]:
        """The steps, for `up.put_first`, by which the server takes what has arrived. A fault may come between them."""
        if isinstance(message, dict) and "jsonrpc" in message:
            return [partial(self.network.note_written, message, self), read]
        self.network.skip(Skipped(self.channel, message))
        return []

    def announce_half_sent(self, method: str) -> None:
        self.is_half_sent = True
        self.network.announce("half-sent", method, self)
        self.is_half_sent = False

    # The client's actions

    def write(self, data: Any) -> None:
        self.network.bring_forward(self)
        self.up.put(data)
        if self.up.opens > self.network.now and not self._blocked:
            self._blocked = True
            self.network.at(self.network.now, lambda: self._tell(Writable(self.channel, ready=False)))

    def close(self, how: How) -> None:
        self.up.put(None)
        if how is How.KILL:
            del self.network.links[self.channel]

    # Faults

    def cut(self, after: int, clean: bool) -> None:
        self._pending_cut = (after, clean) if after > 0 else None
        if after <= 0:
            self.up.queue.clear()
            self.down.queue.clear()
            self.served = True  # an end that was on its way is lost with the rest, and this one takes its place
            self.sever(clean)

    def spare(self) -> None:
        """Drop a cut that waits for more bytes."""
        self._pending_cut = None

    def kill_server(self, crash: Crash, orphan: bool) -> None:
        if self.is_half_sent:  # the other half had not left
            self.down.queue.clear()
            self.served = True
        self.crash(crash, orphan)

    def hang_up(self, reason: int | str | None, stderr: str = "") -> None:
        if self.served:
            self.release()
            self.down.put(Ended(self.channel, reason, stderr))

    def _reach_server(self, item: Any) -> None:
        if self._blocked:
            self._blocked = False
            self._tell(Writable(self.channel))
        if self.served:
            item() if callable(item) else self.serve(item)

    def _reach_client(self, item: Any) -> None:
        if callable(item):
            item()
            return
        if type(item) is not bytes:
            self._tell(item)
            if type(item) is Writable and self.channel in self.network.links:
                self.connected()
            return
        cut = self._pending_cut
        for chunk in _chunks(item[: cut[0]] if cut else item, self.network.sizes):
            self._tell(Received(self.channel, chunk))
        if cut:
            self.cut(cut[0] - len(item), cut[1])

    def _tell(self, input: ChannelInput) -> None:
        if self.channel in self.network.links:
            if type(input) is Ended:
                del self.network.links[self.channel]
            self.network.feed(input)


def _chunks(data: bytes, sizes: Sequence[int]) -> Iterator[bytes]:
    start, turn = 0, cycle(sizes or (len(data),))
    while start < len(data):
        yield data[start : (start := start + next(turn))]
