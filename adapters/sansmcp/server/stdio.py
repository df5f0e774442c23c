"""Serving on this process's standard streams. A thread does the reading, since Windows cannot select a pipe."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any

from sansmcp.runtime.loops.on_thread import ThreadReactor
from sansmcp.runtime.reactor import Reactor, Report
from sansmcp_core import Ended, How, Peer, Received, Stdio, Writable
from sansmcp_core.server import Offer, Responder

from .serving import Serving


def serve(offer: Offer, servings: set[Serving]) -> None:
    with _private(0, os.devnull) as source, _private(1, 2) as sink, redirect_stdout(sys.stderr):
        runtime, closed = ThreadReactor(), threading.Event()
        opener = partial(_StandardStreams, source, sink, lambda: serving.post(Responder.finish))
        serving: Serving = Serving(offer, servings, Stdio(Peer()), runtime, opener, closed.set)
        serving.post(Responder.connect)
        with suppress(KeyboardInterrupt):
            while not closed.wait(0.5):  # on Windows, Ctrl-C cannot interrupt a wait that has no timeout
                pass
        serving.post(Responder.close)
        runtime.stop()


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
            with suppress(OSError), open(source, "rb", buffering=0, closefd=False) as stream:
                while data := stream.read(1 << 16):
                    reactor.call_soon(partial(report, Received(channel, data)))
            reactor.call_soon(partial(report, Received(channel, b"\n")))  # the last line may lack its own
            reactor.call_soon(at_end)

        report(Writable(channel))
        threading.Thread(target=read, name="sansmcp-stdin", daemon=True).start()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._sink, rest) :]
        except OSError:
            self._report(Ended(self._channel))

    def close(self, how: How) -> None:
        self._report(Ended(self._channel))
