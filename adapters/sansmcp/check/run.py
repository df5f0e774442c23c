"""One run: shares the time among the checks, and turns each broken rule into one small finding."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import inf
from typing import Any

import anyio
from attrs import Factory, evolve, frozen

from sansmcp import MCPError, UsageError
from sansmcp_core import Redactor, Violation

from .faces import MAX_EXAMPLES, MAX_TIME, TIMEOUT
from .plans import Cases, Plan
from .player import FATAL, Played, Player, Property
from .report import CheckReport, Finding
from .shrinking import shrink
from .steps import Step, read_case, write_case
from .values import CannotDrawError, Supplied

CONNECTING = "connecting"  # the check that every start of the server is
NOT_READ_ONLY = "not marked read-only; all_tools=True calls them"
MOST_CRASHES = 3  # in one check, before it gives way to the others
MOST_HISTORY = 200  # earlier steps that are searched for the cause of a finding
SHRINKING_SHARE = 0.25  # of the run's time, for one finding
SMALL = 10  # no tool may take long over a number as small as this


@frozen(kw_only=True)
class Options:
    """Those of `check_server`, and some that only the command line and the pytest face have."""

    all_tools: bool = False
    tools: Collection[str] | None = None
    seed: int | None = None
    max_time: float = MAX_TIME
    max_examples: int = MAX_EXAMPLES
    timeout: float = TIMEOUT
    values: Mapping[str, Supplied] = Factory(dict)
    properties: Mapping[str, Property] = Factory(dict)
    replay: str | None = None
    client_options: Mapping[str, Any] = Factory(dict)
    allows: Callable[[str], bool] = lambda tool: True  # a server file's filter
    only_tool: str | None = None  # check this one by itself, and nothing else
    on_progress: Callable[[float, float | None, str | None], None] | None = None
    reword: Callable[[str], str] = str  # a finding's text, as for the command line

    def __attrs_post_init__(self) -> None:
        if isinstance(self.tools, str):
            raise UsageError("`tools` must be a list of names, not one string")
        if not (self.max_time > 0 and self.timeout > 0 and self.max_examples > 0):
            raise UsageError("The time, the timeout and the number of examples must each be more than 0")

    def why_not(self, step: Step, offer: Any) -> str | None:
        """None if it is to be checked. The reason is empty if it is not worth telling."""
        if self.only_tool is not None and step != Step("tool", self.only_tool):
            return ""
        if step.do != "tool":
            return None
        if not self.allows(step.name):
            return "left out by the file's tool filter"
        if self.tools is not None:
            return None if step.name in self.tools else "not among the tools named"
        return None if self.all_tools or (offer.annotations and offer.annotations.read_only_hint) else NOT_READ_ONLY


class Run:
    """Use it once."""

    def __init__(self, server: Any, options: Options) -> None:
        self._options = options
        self._replayed = None if options.replay is None else read_case(options.replay)
        self._report = CheckReport(random.randrange(1_000_000) if options.seed is None else options.seed)
        self._plan = Plan(self._report.seed, options.max_examples, options.values)
        self._secrets: Redactor = options.client_options.get("secrets") or Redactor()  # every connection adds to it
        client_options = {**options.client_options, "secrets": self._secrets}
        self._player = Player(server, client_options, options.timeout, options.properties, self._plan.values_of)
        self._told: set[tuple[str, str]] = set()
        self._began = time.monotonic()
        self._starting = 0.0  # seconds that the first start took, which `max_time` leaves out

    @property
    def report(self) -> CheckReport:
        """So far, which is of use after Ctrl-C."""
        self._report.seconds = round(self._starting + self._elapsed(), 3)
        return self._report._changed(self._redactor().hide)

    def _redactor(self) -> Redactor:
        """For the connections' secrets and the user's `values`. A `password` that was drawn stays, to be replayed."""
        redactor = Redactor()
        redactor.include(self._secrets)
        redactor.note_message({tool: dict(values) for tool, values in self._options.values.items()})
        return redactor

    def complete(self) -> CheckReport:
        anyio.run(self._complete)
        return self.report

    def _elapsed(self) -> float:
        return time.monotonic() - self._began - self._starting

    async def _complete(self) -> None:
        try:
            await self._prepare()
            if self._replayed is None:
                await self._share_time()
            else:
                await self._replay(self._replayed)
        finally:
            await self._player.close()

    async def _prepare(self) -> None:
        player, plan, options, report = self._player, self._plan, self._options, self._report
        played = await player.start()
        self._starting = self._elapsed()
        about, report.revision = player.client.server_info, player.client.protocol_version
        report.server = f"{about.name} {about.version}".strip() if about else "a server with no name"
        report.covered[CONNECTING] = 1
        for violation in played.violations:
            self._tell(violation, CONNECTING, [], played, is_confirmed=True)
        known = [tool.name for tool in player.listed.get("tools", ())]
        for name in *(options.tools or ()), *options.properties:
            if name not in known:
                raise UsageError(f"The server has no tool {name!r}; it has {', '.join(known) or 'none'}")
        plan.add_offers(player.listed, options.why_not)
        if options.only_tool is None:
            plan.add_server(player.listed, player.client.server_capabilities.to_wire())
            plan.add_combinations()

    async def _replay(self, case: list[Step]) -> None:
        if refused := [step.name for step in case if step.do == "tool" and not self._options.allows(step.name)]:
            raise UsageError(f"The file's tool filter leaves out {refused[0]}")
        played = await self._player.play(case, afresh=True)
        self._report.covered["replay"] = 1
        for violation in played.violations:
            self._tell(violation, "replay", case, played, is_confirmed=True)

    async def _share_time(self) -> None:
        """The check that has had the least time goes next. With no limit, each runs to its end in turn."""
        plan, report, max_time = self._plan, self._report, self._options.max_time
        report.skipped |= plan.skipped
        checks = plan.singles | plan.combined
        head_start = max_time / (3 * len(checks) or 1)  # in which the singles find steps that are worth combining
        spent = dict.fromkeys(plan.singles, 0.0) | dict.fromkeys(plan.combined, head_start)
        latest: dict[str, Played] = {}
        crashes: Counter[str] = Counter()
        reason = "the time ran out"
        while spent and (began := self._elapsed()) < max_time:
            name = min(spent, key=spent.__getitem__)
            if self._options.on_progress is not None:
                self._options.on_progress(began, max_time, f"{len(report.findings)} found; {name}")
            try:
                played = await self._take_turn(name, checks[name], latest.get(name))
            except MCPError as error:
                reason = self._options.reword(f"the server could not be reached again: {error}")
                break
            spent[name] += self._elapsed() - began if max_time < inf else 0
            if played is not None:
                latest[name] = played
                rules = {each.rule for each in played.violations}
                crashes[name] += "crash" in rules
                if crashes[name] == MOST_CRASHES or rules & {"hang", "slow"}:
                    report.cut_short[name] = "the server kept crashing" if "crash" in rules else "a call did not end"
                elif played.denial is not None:
                    report.cut_short[name] = "the server wants better credentials"
            if played is None or name in report.cut_short:
                del spent[name]
        for name in spent:
            (report.cut_short if name in report.covered else report.skipped)[name] = reason

    async def _take_turn(self, name: str, cases: Cases, latest: Any) -> Played | None:
        """Play the check's next case, if it has one."""
        try:
            case = cases.send(latest)
        except StopIteration:
            return None
        except CannotDrawError as error:
            reasons = self._report.cut_short if name in self._report.covered else self._report.skipped
            reasons[name] = f"no arguments can be drawn: {error}"
            return None
        played = await self._player.play(case)
        self._report.covered[name] = self._report.covered.get(name, 0) + 1
        self._plan.remember(name, case, played)
        history = self._player.history[-MOST_HISTORY:]
        for violation in played.violations:
            if (violation.rule, violation.subject) not in self._told:
                await self._investigate(violation, name, case, played, history)
        return played

    async def _investigate(
        self, violation: Violation, check: str, case: list[Step], played: Played, history: list[Step]
    ) -> None:
        """Shrink on the running server, which is quick, and confirm on a new one.

        If that fails, the cause lies in earlier steps. Then those are shrunk, with a new server for each try.
        """
        until = min(self._options.max_time, self._elapsed() + SHRINKING_SHARE * self._options.max_time)
        first_subject = violation.subject
        best, is_confirmed = case, False

        async def fails(steps: list[Step], afresh: bool = False) -> bool:
            nonlocal violation, played, best, is_confirmed
            again = await self._player.play(steps, afresh=afresh)
            for each in again.violations:
                if each.rule == violation.rule and (each.rule in FATAL or each.subject == violation.subject):
                    violation, played, best, is_confirmed = each, again, steps, self._player.history == steps
                    return True
            return False

        def has_time() -> bool:
            return self._elapsed() < until

        try:
            if violation.rule != "slow":
                await shrink(case, fails, self._plan.values_of, has_time)
            is_too_late = violation.rule == "hang" and self._elapsed() + self._options.timeout > self._options.max_time
            if not (violation.is_warning or is_too_late or (is_confirmed and violation.rule in FATAL)):
                is_confirmed = False
                if not await fails(best, afresh=True):
                    alike = [step for step in history if any(step.label == each.label for each in case)]
                    for longer in case, alike, history:
                        if await fails(longer, afresh=True):
                            await shrink(best, partial(fails, afresh=True), self._plan.values_of, has_time)
                            break
        finally:  # even if the server cannot be started again
            self._tell(violation, check, best, played, is_confirmed)
            self._told.add((violation.rule, first_subject))

    def _tell(self, violation: Violation, check: str, case: list[Step], played: Played, is_confirmed: bool) -> None:
        if (key := (violation.rule, violation.subject)) in self._told:
            return
        self._told.add(key)
        if violation.rule == "hang" and any(map(_may_ask_for_long_work, case)):
            violation = evolve(violation, rule="slow", is_warning=True)
        text = self._options.reword(violation.text)
        stderr = self._redactor().hide(played.stderr, cut=True)  # only its end was kept
        finding = Finding(
            violation.rule,
            violation.subject,
            text,
            violation.is_warning,
            check,
            tuple(map(str, case)),
            write_case(case),
            stderr,
            is_confirmed,
        )
        (self._report.warnings if finding.is_warning else self._report.findings).append(finding)


def _may_ask_for_long_work(step: Step) -> bool:
    numbers: list[str] = []
    json.loads(json.dumps(step.arguments), parse_int=numbers.append, parse_float=numbers.append)
    return any(abs(float(each)) > SMALL for each in numbers)
