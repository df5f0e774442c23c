"""Joins a machine that faces clients to the bridge behind it."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.running import RunningMachine
from sansmcp_core import UsageError
from sansmcp_core.server.http.callers import AnyCaller, Delivered, HungUp
from sansmcp_core.server.http.responder import HttpResponder
from sansmcp_core.server.http.settings import ServingOptions

if TYPE_CHECKING:
    from sansmcp_core.testing.live import LiveFaults

    from .bridge import Bridge


def check_lending(bridge: Bridge, options: ServingOptions) -> None:
    if bridge.lends and options.token is None:
        raise UsageError("A token is required, since whoever connects would use your sign-in or headers")


def new_responder(bridge: Bridge, options: ServingOptions) -> HttpResponder:
    check_lending(bridge, options)
    return HttpResponder(options, secrets.token_urlsafe, bridge.input_schema)


class RunningFront(RunningMachine):
    """For each client that the front's machine reports, opens a `BridgeCaller` and passes messages both ways."""

    def __init__(self, machine: HttpResponder | LiveFaults, bridge: Bridge, on_event: Callable[[Any], object]) -> None:
        super().__init__(machine, current_reactor(), _no_channels, self._route)
        self._front, self._bridge, self._on_front_event = machine, bridge, on_event
        self._callers: dict[AnyCaller, Any] = {}

    def _route(self, event: Any) -> None:
        if type(event) is Delivered:
            if (caller := event.caller) not in self._callers:
                send = partial(self.command, self._front.send, caller)
                on_closed = partial(self.command, self._front.dismiss, caller)
                self._callers[caller] = self._bridge.open(send, on_closed, shared=caller.shared)
            self._callers[caller].receive(event.message)
        elif type(event) is HungUp and event.caller in self._callers:
            self._callers.pop(event.caller).close()
        self._on_front_event(event)


def _no_channels(*_: object) -> NoReturn:
    raise AssertionError("A front opens no channels")
