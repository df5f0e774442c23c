"""Serving on this process's standard streams."""

import os
import select
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from types import FrameType
from typing import Any

from sansmcp.runtime.loops.on_thread import ThreadReactor
from sansmcp.runtime.reactor import Reactor, Report
from sansmcp.runtime.runtime import Opener
from sansmcp_core import Ended, How, Peer, Received, Stdio, Writable
from sansmcp_core.server import Offer, Responder

from .serving import Serving

CHUNK = 64 * 1024
PIPE_BUF = 4096  # bytes that a writable pipe takes without blocking, on Linux


def serve(offer: Offer, servings: set[Serving]) -> None:
    with standard_streams(lambda: serving.post(Responder.finish)) as opener:
        runtime, closed = ThreadReactor(), threading.Event()
        serving: Serving = Serving(offer, servings, Stdio(Peer()), runtime, opener, closed.set)
        serving.post(Responder.connect)
        with suppress(KeyboardInterrupt):
            while not closed.wait(0.5):  # on Windows, Ctrl-C cannot interrupt a wait that has no timeout
                pass
        serving.post(Responder.close)
        runtime.stop()


@contextmanager
def standard_streams(at_end: Callable[[], None]) -> Iterator[Opener]:
    """Opens a channel on standard input and output. `at_end` is called on the reactor when the input ends."""
    with _private(0, os.devnull) as source, _private(1, 2) as sink, redirect_stdout(sys.stderr):
        mode = os.fstat(source).st_mode
        can_watch = sys.platform == "linux" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        yield partial(_WatchedStreams if can_watch else _StandardStreams, source, sink, at_end)


def interrupt_write(frame: FrameType | None) -> None:
    """For a signal handler. Python would resume a write that it has interrupted, and wait for the reader again."""
    if frame is not None and frame.f_code in (_StandardStreams.write.__code__, _WatchedStreams.write.__code__):
        raise InterruptedError


@contextmanager
def _private(descriptor: int, stand_in: str | int) -> Iterator[int]:
    """A standard stream that handlers, their libraries and their children cannot reach: they get `stand_in`."""
    private = os.dup(descriptor)
    with open(stand_in, "rb", buffering=0, closefd=isinstance(stand_in, str)) as other:
        os.dup2(other.fileno(), descriptor)
    try:
        yield private
    finally:
        sys.stdout.flush()  # what was printed before serving began, and is still in the buffer
        os.dup2(private, descriptor)


class _StandardStreams:
    """A thread reads, since a loop cannot watch a file, nor any pipe on Windows.

    Writing blocks: a server whose only client has stopped reading has nothing better to do.
    """

    def __init__(
        self, source: int, sink: int, at_end: Callable[[], None], reactor: Reactor, channel: int, _: Any, report: Report
    ) -> None:
        self._source, self._sink, self._at_end = source, sink, at_end
        self._reactor, self._channel, self._report = reactor, channel, report
        self._last_byte = b"\n"
        self._start_reading()
        report(Writable(channel))

    def _start_reading(self) -> None:
        def read_all() -> None:
            while data := self._read():
                self._reactor.call_soon(partial(self._take, data))
            self._reactor.call_soon(partial(self._take, b""))

        threading.Thread(target=read_all, name="sansmcp-stdin", daemon=True).start()

    def _read(self) -> bytes:
        try:
            return os.read(self._source, CHUNK)
        except OSError:
            return b""

    def _take(self, data: bytes) -> None:
        if data:
            self._last_byte = data[-1:]
            self._report(Received(self._channel, data))
            return
        if self._last_byte != b"\n":
            self._report(Received(self._channel, b"\n"))
        self._at_end()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._sink, rest) :]
        except OSError:
            self._report(Ended(self._channel))

    def close(self, how: How) -> None:
        self._report(Ended(self._channel))


class _WatchedStreams(_StandardStreams):
    """The loop itself reads. Handing each message over from a thread would add a third to a bridge's CPU.

    The descriptors stay blocking, since other processes may share them.
    """

    def _start_reading(self) -> None:
        self._chunks: deque[bytes] = deque()  # read, and not yet reported
        self._is_reading = True
        self._poller: Any = None
        if sys.platform == "linux":  # always so, but type checkers need to be told
            self._poller = select.poll()
            self._poller.register(self._source, select.POLLIN)
            self._poller.register(self._sink, select.POLLOUT)
        self._reactor.watch(self._source, self._on_readable, None)

    def _on_readable(self) -> None:
        if self._source in dict(self._poller.poll(0)):  # `write` may have read it since
            self._read_chunk()
        self._report_chunks()

    def _read_chunk(self) -> None:
        self._chunks.append(data := self._read())
        if not data:
            self._stop_reading()

    def _report_chunks(self) -> None:
        while self._chunks:
            self._take(self._chunks.popleft())

    def _stop_reading(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._poller.unregister(self._source)
            self._reactor.watch(self._source, None, None)

    def write(self, data: bytes) -> None:
        """It reads while it waits, since a client may not read its answers until it has sent all of its requests."""
        rest = memoryview(data)
        try:
            while rest:
                if self._sink in dict(self._poller.poll()):
                    rest = rest[os.write(self._sink, rest[:PIPE_BUF]) :]
                else:
                    self._read_chunk()
                    self._reactor.call_soon(self._report_chunks)
        except OSError:
            self._report(Ended(self._channel))

    def close(self, how: How) -> None:
        self._stop_reading()
        super().close(how)
