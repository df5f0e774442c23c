"""The links that read this process's standard input, in a thread or on the loop, and write its standard output."""

import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from sansmcp.runtime.reactor import Reactor, Report
from sansmcp_core import Ended, How, Received, Writable

CHUNK = 64 * 1024
PIPE_BUF = 4096  # bytes that a writable pipe takes without blocking, on Linux


class ThreadedStreams:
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


class WatchedStreams(ThreadedStreams):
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


def interrupt_write(frame: FrameType | None) -> None:
    """For a signal handler. Python would resume a write that it has interrupted, and wait for the reader again."""
    if frame is not None and frame.f_code in (ThreadedStreams.write.__code__, WatchedStreams.write.__code__):
        raise InterruptedError
