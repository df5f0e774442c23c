"""A machine that runs one procedure of OAuth with no MCP session around it."""

from typing import Any

from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.events import Closed, Question, Withdrawn
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import AuthError, UsageError

from .flow import Flow
from .settings import OAuthSettings, Supplies


class Errand(Machine[Question | Withdrawn | Closed]):
    """It closes by itself when the procedure has ended. `what` names the procedure in an error."""

    def __init__(self, http: Http, settings: OAuthSettings, supplies: Supplies, what: str) -> None:
        super().__init__(Config())
        self._http = http
        self._what = what
        self._flow = Flow(self._port, http, settings, supplies, lambda: not self._closing)
        self._started = False
        self._outcome: Any = None

    def _run(self, steps: Steps[Any], now: float) -> None:
        if self._started:
            raise UsageError(f"A {type(self).__name__} is used once: make another")
        self._started = True
        self._settle(now)
        self._flow.start(steps, self._finished)
        self._settle(now)

    def _result(self) -> Any:
        if isinstance(self._outcome, AuthError):
            raise self._outcome
        if self._outcome is None:
            raise AuthError(f"{self._what} was stopped before its end")
        return self._outcome

    def _finished(self, outcome: object) -> None:
        self._outcome = outcome
        # If the machine was closed meanwhile, a step that had to finish may have opened a connection since.
        self._port.soon(self._http.release if self._closing else lambda: self.close(self._port.now))

    def _shut_down(self) -> None:
        self._flow.stop_if_unwanted()
        self._http.release()
