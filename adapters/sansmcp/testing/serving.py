"""A `ScriptedServer` on real pipes or a real port. The core decides what is said; this moves the bytes."""

import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import Any

from sansmcp.runtime.loops.on_thread import ThreadReactor
from sansmcp.runtime.reactor import Cancel, Link, Reactor, Report
from sansmcp_core import Ended, Input, Received, Write
from sansmcp_core.testing import HttpFront, ScriptedServer

CHUNK = 64 * 1024


def on_stdio(open_link: Callable[[Reactor, Report], Link]) -> Ended:
    """Serve a message a line, until the input or the conversation ends. Returns how it ended."""
    reactor, ends = ThreadReactor(), SimpleQueue[Ended]()
    links: list[Link] = []

    def say(news: Input) -> None:
        if isinstance(news, Ended):
            ends.put(news)
        elif isinstance(news, Received):
            line = news.data if isinstance(news.data, bytes) else json.dumps(news.data).encode()
            with suppress(OSError):  # the client has left; Windows does not call that a broken pipe
                sys.stdout.buffer.write(line + b"\n")
                sys.stdout.buffer.flush()

    def take(line: bytes) -> None:
        links[0].write(json.loads(line))

    def read() -> None:
        # Not through `sys.stdin`: a thread that is stuck in that object holds its lock, and Python could not end.
        with open(os.dup(0), "rb") as lines:
            for line in filter(bytes.strip, lines):
                reactor.call_soon(partial(take, line))
        reactor.call_soon(lambda: ends.put(Ended(0)))

    reactor.call_soon(lambda: links.append(open_link(reactor, say)))
    Thread(target=read, name="sansmcp-stdin", daemon=True).start()
    try:
        return ends.get()
    finally:
        reactor.stop()
        reactor.join()


class LoopbackServer:
    """Serves HTTP on a free port of the loopback address, from a thread, until `close`. `lock` guards the server."""

    def __init__(self, server: ScriptedServer, transport: str, lock: Any) -> None:
        self._lock = lock
        self._channels = count(1)
        self._sockets: dict[int, socket.socket] = {}
        self._unsent: dict[int, bytearray] = {}
        self._ending: set[int] = set()
        self._disarm: Cancel = lambda: None
        self._listener = socket.create_server(("127.0.0.1", 0))
        try:
            self._listener.setblocking(False)
            self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"
            self._front = HttpFront(server, self.url, transport)
            self.reactor = ThreadReactor()
        except BaseException:
            self._listener.close()
            raise
        self.reactor.call_soon(lambda: self.reactor.watch(self._listener.fileno(), self._accept, None))

    def close(self) -> None:
        self.reactor.stop()
        self.reactor.join()
        for each in self._listener, *self._sockets.values():
            each.close()

    def step(self) -> None:
        """Carry out what the server has to say by now."""
        with self._lock:
            while (action := self._front.poll(self.reactor.now())) is not None:
                if action.channel in self._sockets:
                    if isinstance(action, Write):
                        self._unsent[action.channel] += action.data
                    else:
                        self._ending.add(action.channel)
                    self._watch(action.channel)
            due = self._front.deadline
        self._disarm()
        if due is not None:
            self._disarm = self.reactor.call_at(due, self.step)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = self._listener.accept()
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel = next(self._channels)
            self._sockets[channel], self._unsent[channel] = connection, bytearray()
            self._watch(channel)

    def _watch(self, channel: int) -> None:
        on_writable = partial(self._flush, channel) if self._unsent[channel] or channel in self._ending else None
        self.reactor.watch(self._sockets[channel].fileno(), partial(self._read, channel), on_writable)

    def _read(self, channel: int) -> None:
        try:
            data = self._sockets[channel].recv(CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._take(channel, data)

    def _flush(self, channel: int) -> None:
        unsent = self._unsent[channel]
        try:
            del unsent[: self._sockets[channel].send(unsent)]
        except BlockingIOError:
            return
        except OSError:  # reading will say that the client has left
            unsent.clear()
        if channel in self._ending and not unsent:
            self._take(channel, b"")
        else:
            self._watch(channel)

    def _take(self, channel: int, data: bytes) -> None:
        if not data:
            connection = self._sockets.pop(channel)
            del self._unsent[channel]
            self._ending.discard(channel)
            self.reactor.watch(connection.fileno(), None, None)
            connection.close()
        with self._lock:
            self._front.receive(channel, data, self.reactor.now())
        self.step()
