"""When a call has taken too long."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Literal

from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Arrival, Timer


class SharedAlarm:
    """One timer for a session's new deadlines. Only a call that is still running when it rings gets one of its own."""

    def __init__(self, port: FullPort) -> None:
        self.due: dict[Deadline, tuple[float, int]] = {}  # the time, and its order among timers with the same time
        self.timer = port.timer(self._ring)

    def _ring(self) -> None:
        due, self.due = self.due, {}
        for deadline, (when, turn) in due.items():
            deadline._set_own_timer(when, turn)


class Deadline:
    """A call's two limits: so many seconds of silence, and a hard cap however much the server says.

    `on_alarm` is called when one of them may have passed, and should then ask `check`.
    """

    def __init__(self, port: FullPort, shared: SharedAlarm, seconds: float, on_alarm: Callable[[], None]) -> None:
        self._port = port
        self._shared = shared
        self._on_alarm = on_alarm
        self._timer: Timer | None = None
        self.seconds = seconds  # the longest silence allowed
        self.heard = port.now  # when the silence began
        # A caller who allows more silence than the cap means to raise the cap too.
        cap = port.config.timeouts.call
        self._cap_seconds = seconds if cap < seconds < inf else cap
        self._cap = port.now + self._cap_seconds

    def start(self) -> None:
        """Count the silence from now."""
        self.heard = self._port.now
        when = min(self.heard + self.seconds, self._cap)
        if self._timer is not None:
            self._timer.set(when)
            return
        shared = self._shared
        if when < shared.timer.when:
            shared.timer.set(when)
        shared.due[self] = when, next(self._port.timers.turns)

    def _set_own_timer(self, when: float, turn: int = 0) -> None:
        self._timer = (self._timer or self._port.timer(self._on_alarm)).set(when, turn)

    def stop(self) -> None:
        """For a call that has ended, is meant to last, or has its wait bounded elsewhere. The cap goes for good."""
        self._cap = inf
        if self._timer is not None:
            self._timer.cancel()
            return
        shared = self._shared
        shared.due.pop(self, None)
        if not shared.due:
            shared.timer.cancel()

    def renew(self) -> None:
        """The server has shown that it is at work."""
        if self.heard < self._port.now:
            self.heard = self._port.now

    def pause(self) -> None:
        """The client waits by its own choice, which is not the server's silence. The cap still holds."""
        self.heard = inf

    def unpause(self) -> None:
        self.heard = self._port.now

    @property
    def seconds_left(self) -> float:
        """Until the nearer limit, if the server says nothing more."""
        return min(self.heard + self.seconds, self._cap) - self._port.now

    @property
    def seconds_left_if_renewed(self) -> float:
        """Until the nearer limit, if the server has just spoken."""
        return min(self.seconds, self._cap - self._port.now)

    def check(self, *, awaits_answer: bool, arriving: Sequence[Arrival]) -> Literal["cap", "silence"] | None:
        """The limit that has passed, or else None with the alarm set again. Waiting for a person is not silence."""
        now = self._port.now
        since = now if awaits_answer else max(min(self.heard, now), self._port.question_of_no_call.ended)
        # Only a message that began in time counts, or a flood of other messages would put the deadline off for ever.
        since = max([since, *(each.latest for each in arriving if each.began <= since + self.seconds)])
        if now >= self._cap:
            return "cap"
        if now >= since + self.seconds:
            return "silence"
        self._set_own_timer(min(since + self.seconds, self._cap))
        return None

    def describe(self, limit: Literal["cap", "silence"]) -> str:
        if limit == "cap":
            return f"timed out at its hard cap of {self._cap_seconds:g} s (Timeouts.call)"
        return f"timed out after {self.seconds:g} s of silence (read_timeout_seconds)"
