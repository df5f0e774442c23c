"""Framings and servers for the tests of the transport seam."""

import importlib.util
import sys
from contextlib import contextmanager
from pathlib import Path

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState

from sansmcp_core import ConnectionClosedError, Framing
from tests.referees.installed import HERE, installed
from tests.referees.listening import listener, running

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class WebSocketServerEnd(Framing):
    """It pings before each message, and sends that in two fragments."""

    ready = False

    def __init__(self):
        self.socket = WSConnection(ConnectionType.SERVER)
        self.own = b""
        self.heard = []

    def answer(self, request):
        self.ready = True
        return self.socket.send(events.AcceptConnection(subprotocol="mcp"))

    def encode(self, message):
        half = len(message) // 2
        parts = events.BytesMessage(message[:half], message_finished=False), events.BytesMessage(message[half:])
        return b"".join(map(self.socket.send, (events.Ping(b"there?"), *parts)))

    def decode(self, data):
        self.socket.receive_data(data)
        for event in self.socket.events():
            self.heard.append(event)
            if isinstance(event, events.Request):
                self.own += self.answer(event)
            elif isinstance(event, events.TextMessage):
                yield event.data.encode(), event.message_finished
            elif isinstance(event, events.Ping):
                self.own += self.socket.send(event.response())
            elif isinstance(event, events.CloseConnection):
                raise ConnectionClosedError("The client left")

    def outgoing(self):
        data, self.own = self.own, b""
        return data

    def close(self):
        if self.socket.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self.own += self.socket.send(events.CloseConnection(1000))


@contextmanager
def websocket_server(part=None):
    """The URL of the official SDK's server: the one that `part` installs, or else the one beside the tests."""
    python = sys.executable if part is None else installed(part) / "bin" / "python"
    with listener() as socket:
        url = f"ws://127.0.0.1:{socket.getsockname()[1]}/ws"
        with running([python, HERE / "websocket_server.py"], {"LISTEN_FD": str(socket.fileno())}, [socket]):
            yield url
