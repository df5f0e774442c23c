"""The subscription by which a supervisor hears that one of the server's lists has changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core import requests
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.machine.timers import STEADY_SECONDS, back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import CallCancelledError, ProcessError, RequestTimeoutError, TransportError

ACKNOWLEDGEMENT_WAIT = 1.0  # seconds
LONGEST_RETRY = 60.0  # seconds
MAX_CRASHES = 3  # then it is the request that kills the server, and asking again would only cost it its state


class ListWatch:
    """The session restores a subscription that breaks. This starts another when one has ended for good."""

    def __init__(self, run: Runner[None], shared: Shared, capability: str, on_news: Callable[[], None]) -> None:
        self._run = run
        self._port = port = run.port
        self._shared = shared
        self._wanted: dict[str, Any] = {f"{capability}_list_changed": True}
        self._on_news = on_news
        self._listen: Runner[None] | None = None
        self._began = port.now
        self._acknowledged = False
        self._waiting = False  # for the acknowledgement
        self._wait_timer = port.timer(lambda: run.resume(None))
        self._resting = False  # the last one has ended, and it is too soon for another
        self._rest_timer = port.timer(self._rested)
        self._ends = 0  # in a row, each soon after its start
        self._crashes = 0  # of the server, in a row, before it had acknowledged

    def stand(self) -> Steps[None]:
        """Until no change can slip by unheard, or the server has had its time to promise that."""
        if self._listen is not None or self._resting:
            return
        self._rest_timer.cancel()
        self._waiting, self._acknowledged, self._began = True, False, self._port.now
        self._wait_timer.set(self._port.now + ACKNOWLEDGEMENT_WAIT)
        request = requests.listen(**self._wanted)
        listen = self._listen = Runner(self._shared.runners, request, internal=True, parent=self._run)
        listen.start(self._shared.subscriptions.listen(listen, self._hear))
        listen.when_done(self._ended)
        try:
            yield
        finally:
            self._waiting = False
            self._wait_timer.cancel()

    def reset(self) -> None:
        """After a new start: what the last server refused, the next may grant."""
        self._resting = False

    def stop(self) -> None:
        if self._listen is not None:
            self._listen.abort(CallCancelledError("The supervision was cancelled"), "no longer wanted")
        self._rest_timer.cancel()

    def _hear(self, change: object) -> None:
        self._acknowledged = True
        if self._waiting:
            self._wait_timer.set(self._port.now)
        else:  # a late acknowledgement is news too: the listing that did not wait for it may have missed a change
            self._on_news()

    def _ended(self) -> None:
        assert self._listen is not None
        error, now = self._listen.call.error, self._port.now
        self._listen, self._resting = None, True
        if self._waiting:
            self._wait_timer.set(now)
        self._crashes = self._crashes + 1 if isinstance(error, ProcessError) and not self._acknowledged else 0
        may_pass = isinstance(error, TransportError | RequestTimeoutError) and self._crashes < MAX_CRASHES
        if self._acknowledged or may_pass:
            self._ends = 1 if now - self._began >= STEADY_SECONDS else self._ends + 1
            self._rest_timer.set(now + back_off(self._ends, longest=LONGEST_RETRY))

    def _rested(self) -> None:
        self._resting = False
        self._on_news()
