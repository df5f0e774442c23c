"""Serving on this process's standard streams. A thread does the reading, since Windows cannot select a pipe."""

import os
import sys
import threading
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
        yield partial(_StandardStreams, source, sink, at_end)


def interrupt_write(frame: FrameType | None) -> None:
    """For a signal handler. Python would resume a write that it has interrupted, and wait for the reader again."""
    if frame is not None and frame.f_code is _write_all.__code__:
        raise InterruptedError


def _write_all(sink: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(sink, rest) :]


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
    """Writing blocks: a server whose only client has stopped reading has nothing better to do."""

    def __init__(
        self, source: int, sink: int, at_end: Callable[[], None], reactor: Reactor, channel: int, _: Any, report: Report
    ) -> None:
        self._sink, self._channel, self._report = sink, channel, report

        def read() -> None:
            last = b"\n"
            with suppress(OSError), open(source, "rb", buffering=0, closefd=False) as stream:
                while data := stream.read(1 << 16):
                    reactor.call_soon(partial(report, Received(channel, data)))
                    last = data[-1:]
            if last != b"\n":
                reactor.call_soon(partial(report, Received(channel, b"\n")))
            reactor.call_soon(at_end)

        report(Writable(channel))
        threading.Thread(target=read, name="sansmcp-stdin", daemon=True).start()

    def write(self, data: bytes) -> None:
        try:
            _write_all(self._sink, data)
        except OSError:
            self._report(Ended(self._channel))

    def close(self, how: How) -> None:
        self._report(Ended(self._channel))
