"""Finds out that the peer of a quiet connection has gone without a word, as behind a router that has forgotten it."""

from collections.abc import Callable

from sansmcp_core.machine.binding import Envelope, FullOwner
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import ConnectionClosedError, MCPError


class Heartbeat:
    """Calls `ping` after `interval` seconds of silence, and `lose` if as long again passes with no sign of life.

    A server whose tool blocks it answers no ping, yet is well. So it is not given up while a request from before the
    ping is awaited, which has a deadline of its own.
    """

    def __init__(
        self,
        port: FullPort,
        owner: FullOwner,
        interval: float,
        ping: Callable[[], None],
        lose: Callable[[MCPError], None],
    ) -> None:
        self._port, self._owner, self._interval, self._ping, self._lose = port, owner, interval, ping, lose
        self._heard_at = port.now
        self._pinged_at: float | None = None  # while that ping is unanswered
        self._awaited_at_ping: set[Envelope] = set()
        self._timer = port.after(interval, self._check)

    def heard(self) -> None:
        """Note a sign of life. This runs for every read, so it does not move the timer: `_check` does."""
        self._heard_at = self._port.now
        if self._pinged_at is not None:
            self._pinged_at, self._awaited_at_ping = None, set()

    def abandoned(self, envelope: Envelope) -> None:
        """Check at once if this request was a reason to keep waiting, so that the next call gets a live connection."""
        if envelope in self._awaited_at_ping:
            self._timer.set(self._port.now)

    def stop(self) -> None:
        self._awaited_at_ping = set()
        self._timer.cancel()

    def _check(self) -> None:
        now = self._port.now
        due = (self._heard_at if self._pinged_at is None else self._pinged_at) + self._interval
        if now < due:
            self._timer.set(due)
        elif self._pinged_at is None:
            self._pinged_at, self._awaited_at_ping = now, {each for each in self._owner.awaited() if not each.lasting}
            self._timer.set(now + self._interval)
            self._ping()
        elif self._awaited_at_ping.isdisjoint(self._owner.awaited()):
            self._lose(ConnectionClosedError(f"The server did not answer a ping in {self._interval:g} s"))
        else:
            self._timer.set(now + self._interval)
