"""Runs the core's `Prober`, on a connection of its own."""

from collections.abc import Callable
from typing import Any

import anyio
from attrs import evolve

from sansmcp import MCPError, UsageError
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.reactor import Callback
from sansmcp.runtime.route import Route
from sansmcp.runtime.running import RunningMachine
from sansmcp_core import Config, Fallback, Violation
from sansmcp_core.inspection.prober import Conduct, Probed, Prober, carrier_of
from sansmcp_core.inspection.probes import NO_SUCH_NAME, PROBES, Probe, probes_for

from .steps import Step
from .tapping import Tap


class Probing:
    """Plays probes on the server that `tap`'s client has reached, and connects again after a crash or a hang."""

    def __init__(self, tap: Tap, config: Config, conduct: Conduct) -> None:
        self._tap, self._config, self._conduct = tap, config, conduct
        self._carrier = carrier_of(tap.route.binding)
        self._connection: _Connection | None = None
        self._last_fatal: tuple[list[Step], Violation] | None = None
        self.checks = {check: probes_for(check, conduct.revision, self._carrier) for check in PROBES}
        self.history: list[Step] = []  # the steps played on this connection
        self.obstacle: str | None = None  # what kept the latest `play` from testing its rules

    async def play(self, steps: list[Step], *, afresh: bool) -> list[Violation]:
        """Raises `MCPError` if the server cannot be reached, unless these very steps have stopped it."""
        probes, violations = [self._named(step.name) for step in steps], []
        self.obstacle = None
        if afresh:
            await self.close()
        if self._connection is None:
            route = self._tap.inner._route(False)
            if isinstance(route.binding, Fallback) and self._carrier == "sse":
                route.binding.fall_back()
            self._connection, self.history = _Connection(route, self._config, self._conduct), []
            began = await self._connection.do(self._connection.prober.begin)
            if began.error is not None:
                await self.close()
                return self._for_good(steps, began.error)
            violations += began.violations
        self.history += steps
        for step, probe in zip(steps, probes, strict=True):
            tool = step.arguments.get("tool", NO_SUCH_NAME)
            probed = await self._connection.do(self._connection.prober.probe, probe, tool)
            violations += probed.violations
            self.obstacle = self.obstacle or probed.obstacle
            if violations and violations[-1].rule in ("crash", "hang"):
                self._last_fatal = steps, violations[-1]
                await self.close()
                break
        return violations

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    def are_legal(self, steps: list[Step]) -> bool:
        """Whether a sound client might send each probe among them."""
        return all(self._named(step.name).is_legal for step in steps if step.do == "probe")

    def _named(self, name: str) -> Probe:
        for probes in self.checks.values():
            for probe in probes:
                if probe.name == name:
                    return probe
        raise UsageError(f"There is no probe {name!r} for this server's revision and transport")

    def _for_good(self, steps: list[Step], error: MCPError) -> list[Violation]:
        if self._last_fatal is None or self._last_fatal[0] != steps:
            raise error
        self.history, fatal = [*steps], self._last_fatal[1]
        return [evolve(fatal, text=f"{fatal.text}. It now serves no new connection either, and needs a restart")]


def probe_step(probe: Probe, tools: list[str]) -> Step:
    """The step for a probe. If the probe needs a tool's name, it gets the first of `tools`."""
    takes_one = tools and probe.message.get("method") == "tools/call" and "name" not in probe.message["params"]
    return Step("probe", probe.name, {"tool": tools[0]} if takes_one else {})


class _Connection:
    def __init__(self, route: Route, config: Config, conduct: Conduct) -> None:
        self._route, self._runtime, self._shutdown = route, current_reactor(), config.timeouts.shutdown
        if config.secrets is not None:
            config.secrets.add(route.secrets)
        self.prober = Prober(route.binding, config, conduct)
        self._running = RunningMachine(self.prober, self._runtime, route.opener, self._take, answerer=route.answerer)

    async def do(self, method: Callable[..., None], *arguments: Any) -> Probed:
        self._done = anyio.Event()
        self._running.command(method, *arguments)
        await self._done.wait()
        return self._probed

    async def close(self) -> None:
        def close(then: Callback) -> None:
            self._running.when_closed(
                lambda: self._route.close_opener(self._shutdown, lambda: self._runtime.stop(then))
            )
            self._running.close()

        await self._runtime.shielded(close)

    def _take(self, event: object) -> None:
        if isinstance(event, Probed):
            self._probed = event
            self._done.set()
