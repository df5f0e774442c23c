"""One attempt after another at keeping a list current: their pace, and who waits for them.

The next attempt is due when there is news, or after a back-off if the last one failed.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, Literal, TypeAlias, TypeVar

from sansmcp_core.client import calls
from sansmcp_core.client.features.pages import Pages
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.machine.timers import STEADY_SECONDS, back_off
from sansmcp_core.protocol.call import Call, Request, Steps
from sansmcp_core.protocol.errors import CallCancelledError, LimitError, MCPError
from sansmcp_core.protocol.revisions import MODERN

from .watch import LONGEST_RETRY, ListWatch

R = TypeVar("R")
AttemptState: TypeAlias = Literal["idle", "ready", "reconnecting", "failed"]
FIRST_RETRY = 0.5  # seconds
LISTING_PAUSE = 0.1  # seconds between listings, or a server that announces a change after each would keep us spinning


class Attempts:
    """`capability` is "tools", "prompts" or "resources". A subclass says what an attempt does, and what is news."""

    def __init__(self, run: Runner[None], shared: Shared, capability: str) -> None:
        self.port = run.port
        self._run = run
        self._shared = shared
        self._capability = capability
        self._watch = ListWatch(run, shared, capability, self._outdated)
        self._next_attempt = run.port.timer(lambda: run.resume(None))
        self._state: AttemptState | None = None  # until the first attempt has ended
        self._attempting = False
        self._stale = False  # there is news that the attempt under way may have missed
        self._asked = False  # someone waits for the next attempt, even if the server has failed
        self._attempts = self._failures = 0  # how many attempts have ended, and how many have failed in a row
        self._listed_at = self._ready_at = -inf
        self._waiters: dict[Runner[None], int] = {}  # each waits until so many attempts have ended

    def steps(self) -> Steps[None]:
        self._run.deadline.stop()  # each request of an attempt has its own
        try:
            with self.port.observed_by(self._observe):
                while True:
                    yield from self._attempt()
                    for waiter, goal in list(self._waiters.items()):
                        if self._has_reached(goal):
                            waiter.resume(None)
                    yield
        finally:
            self._next_attempt.cancel()
            self._watch.stop()
            if not self.port.closing:  # or else they are about to get the error that says so
                for waiter in list(self._waiters):
                    waiter.fail(CallCancelledError("The supervision was cancelled"))

    def _attempt(self) -> Steps[None]:
        raise NotImplementedError

    def _observe(self, event: object) -> None:
        raise NotImplementedError

    @property
    def is_listing(self) -> bool:
        """Whether an attempt is under way, or someone has asked for one."""
        return self._attempting or self._asked

    def stop_listening(self) -> None:
        """Stop listening for changes, until the next attempt that finds the server running."""
        self._watch.stop()

    # Those who wait for it

    def wait(self, waiter: Runner[None], *, refresh: bool) -> Steps[None]:
        waiter.deadline.stop()  # an attempt ends in bounded time
        if refresh:
            self._asked = True
            self._schedule(0.0)
        goal = self._attempts + 1 + (self._attempting and self._stale)
        if not self._has_reached(goal):
            self._waiters[waiter] = goal
            try:
                yield
            finally:
                del self._waiters[waiter]

    def _has_reached(self, goal: int) -> bool:
        """Nobody waits for the retries of a failed server."""
        idle = not self._attempting and self._next_attempt.when == inf
        return idle or self._attempts >= goal or (self._state == "failed" and not self._asked)

    # When to make an attempt

    def _outdated(self) -> None:
        if self._attempting or self._state == "ready":
            self._schedule(self._listed_at + LISTING_PAUSE - self.port.now)

    def _next_delay(self) -> float:
        """Coming up does not end a run of failures; staying up does."""
        if self._state == "ready" and self.port.now - self._ready_at >= STEADY_SECONDS:
            self._failures = 0
        self._failures += 1
        return back_off(self._failures - 1, FIRST_RETRY, LONGEST_RETRY)

    def _schedule(self, delay: float) -> None:
        if self._attempting:
            self._stale = True
        else:
            self._next_attempt.set(self.port.now + max(delay, 0.0))

    # The parts of an attempt

    def _end_attempt(self) -> None:
        self._attempting = self._asked = False
        self._attempts += 1

    def _may_offer(self, capability: str) -> bool:
        """With a modern revision pinned, the server was never asked what it declares."""
        connection = self._run.connection
        return connection.offers(capability) or connection.config.mode in MODERN

    def _listen(self) -> Steps[None]:
        """See that changes will be announced, so that a listing that follows misses none."""
        if self._may_offer(f"{self._capability}.listChanged"):
            yield from self._watch.stand()
        self._stale = False

    def _list(self, walk: Callable[..., Pages[Any]]) -> Steps[tuple[Any, ...]]:
        limits, items = self.port.limits, list[Any]()
        # The usual timeout is for calls of tools, and may be far too short for a server that has just started.
        pages = walk(allow_partial=True, cache_mode="refresh", read_timeout_seconds=self.port.config.timeouts.startup)
        while (request := pages.next_request(limits)) is not None:
            call = yield from self._perform(request)
            items += pages.take(call.error if isinstance(call.error, MCPError) else call.result())
            if call.error is None:
                self._run.connection.note_success()
            if len(items) > (most := limits.max_known_tools):
                raise LimitError(f"The server has over {most} {self._capability} (Limits.max_known_tools)")
        return tuple(items)

    def _perform(self, request: Request[R]) -> Steps[Call[R]]:
        """Make a call that the application never sees, and wait for its end."""
        child = Runner(self._shared.runners, request, internal=True, parent=self._run)
        child.start(calls.steps_of(request.procedure, child, self._shared))
        try:
            yield from self._run.join(child)
        finally:
            child.abort(CallCancelledError("The supervision was cancelled"), "no longer wanted")
        return child.call
