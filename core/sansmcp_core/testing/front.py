"""A scripted server's side of HTTP, for whoever brings real sockets."""

from collections import deque
from math import inf

from sansmcp_core.machine.io import EOF, KILL, ChannelInput, Close, Ended, Received, Tcp, Write
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.urls import parse_url

from .http import SimulatedTcp
from .network import Network
from .server import ScriptedServer
from .site import Site

STYLES = {"http": "json", "http-stream": "stream", "sse": "sse"}


class HttpFront:
    """Serves `server` at `url` with no I/O. `transport` is "http", "http-stream" or "sse", as for a `World`.

    A channel is the caller's own number for a connection that it has accepted.
    """

    def __init__(self, server: ScriptedServer, url: str, transport: str = "http") -> None:
        check_choice("transport", transport, tuple(STYLES))
        address = parse_url(url)
        self._target = Tcp(address.host, address.port)
        self._network = Network(server, 0, self._tell_client)
        self._site = Site(self._network, address, STYLES[transport], {})
        self._actions: deque[Write | Close] = deque()
        self._connections: dict[int, SimulatedTcp] = {}

    @property
    def deadline(self) -> float | None:
        """When to `poll` again, if nothing comes before."""
        return None if (when := self._network.deadline) == inf else when

    def receive(self, channel: int, data: bytes, now: float) -> None:
        """Take bytes from a client. `b""` says that it has left, and must be the last."""
        self._network.now = now
        if channel not in self._connections:
            self._connections[channel] = SimulatedTcp(self._network, channel, self._site.handle, self._target)
        connection = self._connections[channel] if data else self._connections.pop(channel)
        if channel in self._network.links:
            connection.write(data) if data else connection.close(KILL)

    def poll(self, now: float) -> Write | Close | None:
        """The next thing to do to a connection, or None."""
        network = self._network
        network.now = now
        network.pump()
        while not self._actions and network.deadline <= now:
            network.step()
            network.pump()
        return self._actions.popleft() if self._actions else None

    def _tell_client(self, news: ChannelInput) -> None:
        if isinstance(news, Received) and news.data:
            self._actions.append(Write(news.channel, news.data))
        elif isinstance(news, Ended):
            self._actions.append(Close(news.channel, EOF))
