"""Keeps a server's prompts or resources current, beside its tools.

A follower makes attempts of its own, so a list that is slow or broken neither delays the tools nor fails the server.
It leaves reconnecting to the supervision of the tools.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core import models, requests
from sansmcp_core.client.features.pages import Pages
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.machine.events import Notified, Ready
from sansmcp_core.protocol.call import Request, Steps
from sansmcp_core.protocol.errors import METHOD_NOT_FOUND, CallCancelledError, MCPError, ProcessError
from sansmcp_core.protocol.retry import is_final

from .attempts import FIRST_RETRY, Attempts
from .watch import MAX_CRASHES

# capability: its lists, each by its name in `Supervised`
FOLLOWED: dict[str, dict[str, Any]] = {
    "prompts": {"prompts": requests.iter_prompts},
    "resources": {"resources": requests.iter_resources, "resource_templates": requests.iter_resource_templates},
}


class Follower(Attempts):
    """`lists` holds what was last listed; a listing that fails leaves it as it was."""

    def __init__(
        self,
        parent: Runner[None],
        shared: Shared,
        capability: str,
        is_server_ready: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(Runner(shared.runners, Request(""), internal=True, parent=parent), shared, capability)
        self.lists: dict[str, tuple[Any, ...]] = dict.fromkeys(FOLLOWED[capability], ())
        self._is_server_ready = is_server_ready
        self._on_change = on_change
        self._crashes = 0  # of the server during a listing, in a row

    def start(self) -> None:
        self._run.start(self.steps())

    def stop(self) -> None:
        self._run.abort(CallCancelledError("The supervision was cancelled"), "no longer wanted")

    def hand_over(self) -> None:
        """Stop, and let those who wait go on: another account's follower takes its place."""
        for waiter in list(self._waiters):
            waiter.resume(None)
        self.stop()

    def list_soon(self, *, even_after_crashes: bool = False) -> None:
        if even_after_crashes:
            self._crashes = 0
        self._asked = True
        self._schedule(0.0)

    def _observe(self, event: object) -> None:
        match event:
            case Ready():
                self._watch.reset()
                self._schedule(0.0)
            case Notified(models.PromptListChangedNotification()) if self._capability == "prompts":
                self._outdated()
            case Notified(models.ResourceListChangedNotification()) if self._capability == "resources":
                self._outdated()

    def _can_list(self) -> bool:
        return self._is_server_ready() and self._run.connection.ready and self._crashes < MAX_CRASHES

    def _attempt(self) -> Steps[None]:
        self._attempting, self._stale = True, False
        before, errors = dict(self.lists), list[MCPError]()
        if self._can_list():
            yield from self._listen()
        for name, walk in FOLLOWED[self._capability].items():
            if self._can_list():
                try:
                    self.lists[name] = yield from self._list_if_offered(walk)
                except MCPError as error:
                    errors.append(error)
                    self._crashes += isinstance(error, ProcessError)
                    self.port.warn("list", f"The server's {name.replace('_', ' ')} could not be listed: {error}")
        self._end_attempt()
        self._listed_at = self.port.now
        if errors:
            self._state = "failed"
            if not any(map(is_final, errors)):
                self._schedule(max(self._next_delay(), FIRST_RETRY))
        else:
            self._state = "ready"
            if self._can_list():
                self._failures = self._crashes = 0
            if self._stale:
                self._outdated()
        if self.lists != before:
            self._on_change()

    def _list_if_offered(self, walk: Callable[..., Pages[Any]]) -> Steps[tuple[Any, ...]]:
        """Some servers die of a request that they do not know, which would cost the application their tools."""
        try:
            return (yield from self._list(walk)) if self._may_offer(self._capability) else ()
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND:  # many have resources and no method for templates
                return ()
            raise
