"""Finding out whether the server has forgotten the session, by asking it something harmless.

The specification has a forgotten session refused with 404, and servers use 400 and 410 too, in any words or none. But a
tool that ran and failed may answer with the same statuses. What the session does with a harmless request tells which:

| The harmless request                                   | The session | The refused request       |
|--------------------------------------------------------|-------------|---------------------------|
| Is accepted, or its method is unknown                  | Is kept     | May have run              |
| Is refused alike                                       | Is replaced | Did not run, so is resent |
| Is refused with one of those statuses, but differently | Is replaced | May have run              |
| Fails in any other way, or takes too long              | See below   | May have run              |

In the last case, and where no call is at stake, the status decides alone: 404 and 410 replace the session.
"""

import re
from collections.abc import Callable
from enum import Enum, auto

from attrs import evolve

from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.io import HttpHead
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import METHOD_NOT_FOUND, MCPError, ServerError, SessionNotFoundError

from .endpoint import MAX_ERROR_BODY, SESSION_REFUSALS, ResponseReader

CHECK_WAIT = 5.0  # seconds
CHECK_ID_PREFIX = "session-check-"


class RefusalMeaning(Enum):
    """The rows of the table above."""

    LIVES = auto()
    REFUSES_ALIKE = auto()
    REFUSES_DIFFERENTLY = auto()
    UNKNOWN = auto()


class SessionCheck(ResponseReader):
    """Sends the harmless request with the headers of one that was `refused`, and gives `then` the verdict."""

    def __init__(
        self, refused: ResponseReader, error: MCPError, body: bytearray, then: Callable[[RefusalMeaning], None]
    ) -> None:
        super().__init__(refused.port)
        self._refused = refused.exchange
        self._wording = _wording(error, body)
        self._then = then
        self._timer = self.port.after(CHECK_WAIT, lambda: self._conclude(RefusalMeaning.UNKNOWN))

    def begin(self, http: Http, about: Envelope) -> None:
        # Many small servers lack `ping`, and may refuse it just as their tools fail. One with tools can list them.
        method = "ping" if about.method == "tools/list" else "tools/list"
        body = dump({"jsonrpc": "2.0", "id": f"{CHECK_ID_PREFIX}{about.id}", "method": method, "params": {}})
        self.start(http, evolve(self._refused, body=body, urgent=True, patient=False))

    def cancel(self) -> None:
        self._timer.cancel()
        self.stop(drain=True)

    def on_head(self, head: HttpHead) -> None:
        super().on_head(head)
        if head.status < 300:
            self._conclude(RefusalMeaning.LIVES)

    @property
    def in_session(self) -> bool:
        return False  # or a refusal of this check would be taken for yet another forgotten session

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        if isinstance(error, ServerError) and error.code == METHOD_NOT_FOUND:
            self._conclude(RefusalMeaning.LIVES)
        elif error is None or error.status not in SESSION_REFUSALS:
            self._conclude(RefusalMeaning.UNKNOWN)
        elif _wording(error, body) == self._wording:
            self._conclude(RefusalMeaning.REFUSES_ALIKE)
        else:
            self._conclude(RefusalMeaning.REFUSES_DIFFERENTLY)

    def _conclude(self, verdict: RefusalMeaning) -> None:
        self.cancel()
        self._then(verdict)


def as_expiry(error: MCPError) -> SessionNotFoundError:
    """Why the session was lost. The refusal itself may look final, and so end the subscriptions that should go on."""
    if isinstance(error, SessionNotFoundError):
        return error
    return SessionNotFoundError(f"The session has expired: {error.message}", error.status or 404)


def is_check_id(id: object) -> bool:
    return isinstance(id, str) and id.startswith(CHECK_ID_PREFIX)


def _wording(error: MCPError, body: bytearray) -> object:
    """A refusal without what differs each time: ids, times and other words that have digits."""
    text = error.message if isinstance(error, ServerError) else body[:MAX_ERROR_BODY].decode(errors="replace")
    words = re.findall(r'[\w-]+|[^\s"]', text, re.ASCII)
    return error.status, error.code, [word for word in words if not re.search("[0-9]", word)]
