"""The handshake era's standing GET stream, for what a server sends unasked."""

import re
from collections.abc import Callable

from sansmcp_core.machine.binding import FullOwner
from sansmcp_core.machine.io import Headers, HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import STEADY_SECONDS, back_off
from sansmcp_core.protocol.errors import LimitError, MCPError

from .endpoint import EVENT_STREAM, Endpoint, ResponseReader
from .eventstream import EventStream

QUIET_TRIES = 3  # before a stream that has never opened is worth a warning
MAX_RETRY = 24 * 3600.0  # seconds; a driver cannot sleep for any number that a server may name
_FITS_A_HEADER = re.compile(rb"[\t\x20-\x7e\x80-\xff]+")


def resume_point(events: EventStream | None) -> str | None:
    """The value for Last-Event-ID, if there is an id and a header can carry it."""
    id = events.last_id.strip(b" \t") if events else b""
    return id.decode("latin-1") if _FITS_A_HEADER.fullmatch(id) else None


def resume_exchange(endpoint: Endpoint, session: Headers, events: EventStream | None) -> HttpExchange:
    headers = [("accept", EVENT_STREAM), *session]
    if id := resume_point(events):
        headers.append(("last-event-id", id))
    exchange = endpoint.exchange("GET", headers)
    exchange.urgent = True
    return exchange


def wait_to_resume(events: EventStream | None, at_least: float) -> float:
    return max(at_least, min((events.retry or 0) / 1000, MAX_RETRY) if events else 0)


class StandingStream(ResponseReader):
    """Keeps the GET open for one session, and opens it again, with back-off, whenever it ends."""

    def __init__(
        self,
        port: FullPort,
        owner: FullOwner,
        endpoint: Endpoint,
        session: Headers,
        on_answered: Callable[[], None],
        on_expired: Callable[[MCPError], None],
    ) -> None:
        super().__init__(port)
        self._owner = owner
        self._endpoint = endpoint
        self._session = session
        self._on_answered = on_answered
        self._on_expired = on_expired
        self._timer = port.timer(self._open)
        self._failures = 0
        self._opened_at: float | None = None
        self.answered = False
        self._open()

    def close(self) -> None:
        self._timer.cancel()
        self.stop()

    def _open(self) -> None:
        exchange = resume_exchange(self._endpoint, self._session, self.events)
        exchange.patient = True
        self._resumes = resume_point(self.events) is not None
        self.start(self._endpoint.http, exchange)

    @property
    def _session_is_gone(self) -> bool:
        """For a stream that has been open. A 400 may be about the event id, so it counts only without one."""
        is_bad_request = self.head is not None and self.head.status == 400
        return self.ends_session or (is_bad_request and self.in_session and not self._resumes)

    def _answer(self) -> None:
        if not self.answered:
            self.answered = True
            self._on_answered()

    def on_head(self, head: HttpHead) -> None:
        super().on_head(head)
        if self.streaming:
            self._opened_at = self.port.now
            if self.answered and not self._resumes:
                self._owner.missed("the server's event stream was interrupted")
            self._answer()

    def on_event(self, kind: bytes, data: bytearray) -> None:
        self.read_event(kind, data, self._owner)

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        self._answer()
        if self._opened_at is None:
            # Servers with no such stream say 405, or else 404 or 400 because they have no route for it.
            if self.refused(error):
                return
            if self._failures + 1 == QUIET_TRIES:
                self.port.warn("stream", f"The server's event stream does not open, and will be tried again: {error}")
        elif error is not None and self._session_is_gone:
            self._on_expired(error)
            return
        elif self.streaming and self.port.now - self._opened_at >= STEADY_SECONDS:
            self._failures = 0
        if error is not None and self._opened_at is not None:
            self.port.warn("stream", f"The server's event stream broke and will be opened again: {error}")
        if self.events and (self.refused(error) or isinstance(error, LimitError)):
            self.events.last_id = b""  # resuming there would fail the same way for ever
        self._failures += 1
        self._timer.set(self.port.now + wait_to_resume(self.events, back_off(self._failures)))
