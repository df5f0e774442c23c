"""Virtual time, and channels that keep their own order but not each other's."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import cycle
from math import inf
from typing import Any

from sansmcp_core.machine.io import ChannelInput, Ended, How, Received, Writable

from .conversation import ScriptedConversation, ServerOutput
from .server import ScriptedServer
from .steps import Crash

UP, DOWN = "to the server", "to the client"


class Network:
    """The clock, what is due when, and the faults that hold for every channel."""

    def __init__(self, server: ScriptedServer, latency: float, feed: Callable[[ChannelInput], None]) -> None:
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
        self._sinks[conversation] = sink
        return conversation

    def pump(self) -> None:
        """Put what the server has said on its way."""
        for conversation, sink in list(self._sinks.items()):
            while (output := conversation.poll()) is not None:
                sink(output)
            if conversation.closed:
                self._sinks.pop(conversation, None)

    def pick(self, index: int) -> SimulatedLink | None:
        links = [link for link in reversed(self.links.values()) if link.served]
        return links[index % len(links)] if links else None


class Lane:
    """One direction of a channel. Bytes that arrive together are joined, as a socket joins them."""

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

    def _flow(self) -> None:
        queue, now = self.queue, self._network.now
        opens = max(self.opens, self._network.hung) if self._direction == UP else self.opens
        if queue and opens > now:
            self._network.at(opens, self._flow)
            return
        while queue and queue[0][0] <= now:
            parts = [queue.popleft()[1]]
            while type(parts[0]) is bytes and queue and queue[0][0] <= now and type(queue[0][1]) is bytes:
                parts.append(queue.popleft()[1])
            self._arrive(parts[0] if len(parts) == 1 else b"".join(parts))


class SimulatedLink:
    """One channel. `down` carries bytes and inputs; `up` carries what was written, then None for its end."""

    REFUSAL = "Connection recutd"

    def __init__(self, network: Network, channel: int) -> None:
        self.network = network
        self.channel = channel
        self.up = Lane(network, UP, self._reach_server)
        self.down = Lane(network, DOWN, self._reach_client)
        self.served = network.now >= network.refusing  # the server's end is open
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

    # The client's actions

    def write(self, data: Any) -> None:
        self.network.links[self.channel] = self.network.links.pop(self.channel)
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

    def hang_up(self, reason: int | str | None, stderr: str = "") -> None:
        if self.served:
            self.release()
            self.down.put(Ended(self.channel, reason, stderr))

    def _reach_server(self, item: Any) -> None:
        if self._blocked:
            self._blocked = False
            self._tell(Writable(self.channel))
        if self.served:
            self.serve(item)

    def _reach_client(self, item: Any) -> None:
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
