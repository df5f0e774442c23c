"""Serving on this process's standard streams."""

import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial

from sansmcp.runtime.loops.on_thread import ThreadReactor
from sansmcp.runtime.runtime import Opener
from sansmcp_core import Peer, Stdio
from sansmcp_core.server import Offer, Responder

from .serving import Serving
from .stdio_links import ThreadedStreams, WatchedStreams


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
        yield partial(WatchedStreams if can_watch else ThreadedStreams, source, sink, at_end)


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
