"""An exchange on the user's `httpx2.Client`, in a thread of its own."""

import socket
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from . import httpcore
from .borrowed import ExchangeLink

CHUNKS_AHEAD = 4  # that the thread may read before the loop has taken them
VERY_LONG = 2_000_000.0  # seconds, which is about the longest timeout that a socket takes


class _Killed(Exception):
    """Unwinds httpx2, which then gives up the connection."""


class BlockingExchange(ExchangeLink):
    """Runs one exchange on a blocking `Client`, in a thread."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._credit = threading.Semaphore(CHUNKS_AHEAD)
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None  # while the connection is this exchange's alone
        self._http2: tuple[Any, Any, int] | None = None  # a connection, a request and its stream
        self._turn = ExitStack()  # holds the owner's `opening` until the request's head has left
        self._may_share_socket = httpcore.may_use_http2(self.client)
        if self._may_share_socket:
            # A read that has no timeout fails at once if another thread gives the socket one, as each write does.
            self._timeouts = {stage: seconds or VERY_LONG for stage, seconds in self._timeouts.items()}

    def start(self) -> None:
        self.runtime.spawn(self._run, lambda _, error: self.end(error), self.context)

    def interrupt(self) -> None:
        self._credit.release()
        with self._lock:
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)  # unlike closing, this wakes a blocked read
            stream, self._http2 = self._http2, None
        if stream is not None:  # an error means that it has ended already
            self.runtime.spawn(partial(httpcore.interrupt_stream, *stream), lambda _, error: None)

    def _run(self) -> None:
        try:
            # httpcore2 numbers an HTTP/2 stream and sends its head with no lock, so two threads could take one number.
            if self._may_share_socket:
                self._turn.enter_context(self._owner.opening)
            if self.closed:
                return
            with closing(self.send(self._trace)) as response:
                self.runtime.call_soon(partial(self.receive, self.head_of(response)))
                for chunk in response.iter_bytes():
                    self._credit.acquire()
                    if self.closed:
                        break
                    self.runtime.call_soon(partial(self._take, chunk))
        finally:
            self._turn.close()
            self._hold(None)

    def _take(self, chunk: bytes) -> None:
        self._credit.release()
        self.receive(chunk)

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        self.note(event, info)
        if event in ("http2.send_request_headers.complete", "http11.send_request_headers.started"):
            self._turn.close()
        if event.endswith("connect_tcp.complete"):
            self._hold(info["return_value"])
            if self.closed:  # the next step fails, and cleans up
                self.interrupt()
        elif event in ("http11.response_closed.started", "http2.send_connection_init.started"):
            self._hold(None)
        elif event.endswith("send_request_headers.started"):
            if event.startswith("http11"):
                self._hold(httpcore.network_stream(httpcore.connection_of(self.client, info["request"])))
            else:
                httpcore.make_thread_safe(httpcore.connection_of(self.client, info["request"]))
            if self.closed:
                raise _Killed
        elif event == "http2.send_request_body.started":
            with self._lock:
                self._http2 = httpcore.connection_of(self.client, info["request"]), info["request"], info["stream_id"]
            if self.closed:
                self.interrupt()

    def _hold(self, stream: Any) -> None:
        """Keep a descriptor of our own, since httpx2 may close its one and the number be given to another socket."""
        theirs = stream and stream.get_extra_info("socket")
        with self._lock:
            if self._socket is not None:
                self._socket.close()
            self._socket = None
            if theirs:
                with suppress(OSError):
                    self._socket = socket.fromfd(theirs.fileno(), theirs.family, theirs.type)
