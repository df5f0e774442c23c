"""One run: shares the time among the checks, and says which of them it left undone."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf
from typing import Any

import anyio

from sansmcp import MCPError, UsageError
from sansmcp_core import Redactor
from sansmcp_core.inspection.probes import PROBES, Probe

from . import reasons
from .claims import Claims
from .findings import Findings
from .hiding import with_credentials
from .options import Options
from .plans import MISSING, Cases, Plan, each_to_its_end
from .player import Played, Player
from .probing import probe_step
from .report import CheckReport, ToolReport
from .steps import Step, read_case
from .values import CannotDrawError, warm_up

CONNECTING = "connecting"  # the check that every start of the server is
MOST_CRASHES = 3  # in one check, before it gives way to the others
MOST_ROUNDS = 7  # of searches for a first success
LAST_SHARE = 0.15  # of the run's time, for the checks that come last
LAST_STARTS = 2  # the last checks also get the time for this many starts of the server, up to a third of the run's time


class Run:
    """Use it once."""

    def __init__(self, server: Any, options: Options) -> None:
        self._options = options
        self._replayed = None if options.replay is None else read_case(options.replay)
        self._report = CheckReport(random.randrange(1_000_000) if options.seed is None else options.seed)
        self._plan = Plan(self._report.seed, options.max_examples, options.supply)
        self._claims = Claims(self._plan.values_of, self._plan.may_write)
        secrets: Redactor = options.client_options.get("secrets") or Redactor()  # every connection adds to it
        client_options = {**options.client_options, "secrets": secrets}
        self._player = Player(server, client_options, options.timeout, options.properties, self._plan.values_of)
        self._findings = Findings(self._report, options, self._plan, self._player, secrets, self._elapsed)
        self._chosen: list[str] = []  # the tools to be called
        self._crashes: Counter[str] = Counter()  # by check
        self._untested: dict[str, str] = {}  # why, for each check that did not get to test what it is for
        self._latest: dict[Cases, Played] = {}  # what came of each one's last case
        self._began = time.monotonic()
        self._starting = 0.0  # seconds that the server and Hypothesis first took to start, which `max_time` leaves out
        self._last_time = 0.0  # seconds that are kept for the checks that come last
        self._has_ended = False

    @property
    def report(self) -> CheckReport:
        """So far, which is of use after Ctrl-C."""
        self._report.seconds = round(self._starting + self._elapsed(), 3)
        for name in self._chosen:
            tally = self._player.tallies[name]
            self._report.tools[name] = ToolReport(tally.calls, tally.succeeded, tally.commonest_refusal)
        self._report.incomplete = dict(self._gaps())
        return self._report._changed(self._findings.redactor().hide)

    def _gaps(self) -> Iterator[tuple[str, str]]:
        """Each check that keeps the run from being a pass, and why."""
        report, named = self._report, self._options.tools
        if not self._has_ended:
            checks = [Step("tool", name).label for name in report.tools]
            yield from ((check, reasons.INTERRUPTED) for check in checks or ["tools"])
            return
        yield from self._untested.items()
        if self._replayed is not None:
            return
        has_success = any(each.succeeded for each in report.tools.values())
        # A server may have only prompts or resources.
        if not self._chosen and named is None and (self._player.has_tools or not self._claims.successes):
            yield "tools", reasons.NONE_CALLED if self._player.listed.get("tools") else reasons.NONE_OFFERED
        for name, tool in report.tools.items():
            check = Step("tool", name).label
            if reason := report.cut_short.get(check) or report.skipped.get(check):
                yield check, reason
            elif not tool.succeeded and (named is not None or not has_success):
                yield check, "no call succeeded; pass `values` that the server accepts"

    def complete(self) -> CheckReport:
        anyio.run(self._complete)
        return self.report

    def _elapsed(self) -> float:
        return time.monotonic() - self._began - self._starting

    async def _complete(self) -> None:
        try:
            await self._prepare()
            if self._replayed is None:
                await self._explore()
            else:
                await self._replay(self._replayed)
            self._has_ended = True
        finally:
            await self._player.close()

    async def _prepare(self) -> None:
        player, plan, options, report = self._player, self._plan, self._options, self._report
        played = await player.start()
        self._last_time = min(options.max_time / 3, LAST_SHARE * options.max_time + LAST_STARTS * self._elapsed())
        warm_up()
        self._starting = self._elapsed()
        about, report.revision = player.client.server_info, player.client.protocol_version
        report.server = f"{about.name} {about.version}".strip() if about else "a server with no name"
        report.covered[CONNECTING] = 1
        for violation in played.violations:
            self._findings.tell(violation, CONNECTING, [], played, is_confirmed=True)
        known = [tool.name for tool in player.listed.get("tools", ())]
        left_out = {name: reasons.LEFT_OUT if options.allows(name) else reasons.FILTERED for name in player.tool_names}
        for name in known:
            left_out.pop(name, None)
        plan.skipped |= {Step("tool", name).label: reason for name, reason in left_out.items()}
        for name in *(options.tools or ()), *options.properties:
            if name in left_out:
                raise UsageError(f"The tool {name!r} is {left_out[name]}")
            if name not in known:
                raise UsageError(f"The server has no tool {name!r}; it has {', '.join(known) or 'none'}")
        plan.add_offers(player.listed, options.why_not)
        if self._replayed is None:
            allowed = [name for name in dict.fromkeys(known) if Step("tool", name).label in plan.singles]
            self._chosen = [name for name in allowed if options.only_tool in (None, name)]
        if options.only_tool is None:
            plan.add_server(player.listed, player.client.server_capabilities.to_wire())
            plan.add_combinations()

    async def _replay(self, case: list[Step]) -> None:
        if refused := [name for step in case for name in step.tools() if not self._options.allows(name)]:
            raise UsageError(f"The server's file forbids {refused[0]}, or wants it approved by name with `tools`")
        if (probing := self._player.probing) and not (probing.are_legal(case) or self._may_send_malformed()):
            raise UsageError(reasons.NOT_REPLAYED)
        case = [with_credentials(step, self._plan.supplied) for step in case]
        # The report shows what became of each, since a case that is refused finds nothing.
        self._chosen = [*dict.fromkeys(step.name for step in case if step.do == "tool" and step.name != MISSING)]
        played = await self._player.play(case, afresh=True)
        self._count("replay", played)
        if played.denial is not None:
            self._untested["replay"] = reasons.DENIED
        for violation in played.violations:
            self._findings.tell(violation, "replay", case, played, is_confirmed=True)

    def _may_send_malformed(self) -> bool:
        return self._options.malformed or (self._player.tap is not None and self._player.tap.is_local)

    def _count(self, check: str, played: Played) -> None:
        if played.obstacle is None:
            self._report.covered[check] = self._report.covered.get(check, 0) + 1
        else:
            self._untested[check] = reasons.OBSTRUCTED.format(self._options.reword(played.obstacle))

    async def _explore(self) -> None:
        """First a success of each tool, while the server's data is whole. Then all the checks, which build on those."""
        plan, report, is_whole = self._plan, self._report, self._options.only_tool is None
        max_time = self._options.max_time
        if is_whole and max_time < inf:
            max_time -= self._last_time
        report.skipped |= plan.skipped
        checks = {name: cases for name, cases in (plan.singles | plan.combined).items() if self._is_reported(name)}
        head_start = max_time / (3 * len(checks) or 1)  # in which the singles find steps that are worth combining
        spent = {name: head_start if name in plan.combined else 0.0 for name in checks}
        reason = reasons.OUT_OF_TIME
        try:
            if self._options.only_tool is not None:
                await self._reach(max_time / 2, among=[*checks])
            await self._reach(max_time / 2)
            await self._share_time(checks, spent, max_time * 0.8)
            unreached = plan.unreached()  # the checks may have made the data that these lacked
            await self._reach(max_time * 0.9)
            for name in unreached:
                if name in checks and name not in spent and name not in plan.unreached():
                    checks[name], spent[name] = plan.once_more(name), 0.0
            await self._share_time(checks, spent, max_time)
            if is_whole:
                await self._play_last_checks(spent)
        except MCPError as error:
            reason = self._options.reword(f"the server could not be reached again: {error}")
            self._untested[CONNECTING] = reason
        for name in spent:
            if reason != reasons.OUT_OF_TIME or name not in plan.drawing:  # random cases take what time there is
                (report.cut_short if name in report.covered else report.skipped).setdefault(name, reason)
                self._untested.setdefault(name, reason)

    async def _play_last_checks(self, unfinished: dict[str, float]) -> None:
        """Play the last checks in turn, each with half of the time that is left.

        Half of their whole time is kept for the probes. What the probes leave goes to the checks that are not done,
        and one that runs out of time even so stays in `unfinished`.
        """
        checks, max_time = self._last_checks(), self._options.max_time
        unfinished |= dict.fromkeys(checks, 0.0)
        for name, cases in checks.items():
            end = max_time if name in PROBES or max_time == inf else max_time - self._last_time / 2
            if self._elapsed() >= end:
                continue
            spent = {name: 0.0} if await self._take_turn(name, cases, end) else {}  # it may have to start the server
            await self._share_time({name: cases}, spent, (self._elapsed() + end) / 2, end)
            if not spent:
                del unfinished[name]
        if any(each.check in PROBES for each in self._report.findings):
            return  # the server may be gone for good
        for name in [name for name in checks if name in unfinished]:
            spent = {name: 0.0}
            await self._share_time(checks, spent, max_time)
            if not spent:
                del unfinished[name]

    def _last_checks(self) -> dict[str, Cases]:
        """The checks that need each tool's success, or that end the connection. The probes may even end the server."""
        player, claims = self._player, self._claims
        tools = {tool.name: tool for tool in player.listed.get("tools", ())}
        is_process = player.tap is not None and player.tap.is_process
        checks = {
            "optional arguments": claims.of_optional_arguments(),
            "annotations": claims.of_hints(tools),
            "list changes": claims.of_lists(),
        }
        # A side effect of a tool's first call has happened by now, and shows again only in a new process.
        if is_process:
            checks["output at exit"] = iter([[*claims.quick_successes, Step("exit")]])
            checks["a new process"] = chain(claims.of_hints(tools), claims.of_lists())
        if player.tap is not None and player.probing is not None:
            for check, probes in player.probing.checks.items():
                chosen = [each for each in probes if each.is_legal or self._may_send_malformed()]
                if chosen:
                    checks[check] = self._probe_cases(chosen)
                if chosen != probes:
                    self._report.skipped[f"the rest of {check}" if chosen else check] = reasons.NOT_LOCAL
        return {name: each_to_its_end(cases) for name, cases in checks.items()}

    def _probe_cases(self, probes: list[Probe]) -> Iterator[list[Step]]:
        """A case for each probe. Once a probe has stopped the server, the others with its subject are skipped."""
        # A lax server may run the tool with its defaults, and so without the user's values, such as a `dry_run`.
        harmless = [name for name in self._chosen if not self._plan.may_write(Step("tool", name))]
        tools = [name for name in harmless if self._player.tallies[name].succeeded and name not in self._plan.supplied]
        for probe in probes:
            if not self._findings.has_crashed(probe.subject):
                yield [probe_step(probe, tools)]

    def _is_reported(self, check: str) -> bool:
        return self._options.only_tool is None or check == Step("tool", self._options.only_tool).label

    async def _reach(self, until: float, among: Sequence[str] | None = None) -> None:
        """Search in rounds, since one tool's success may give what another lacks. Tools that remove join late."""
        may_remove = False
        for rounds_left in reversed(range(MOST_ROUNDS)):
            unreached = self._plan.unreached()
            if not any(self._is_reported(name) and name not in self._report.cut_short for name in unreached):
                return
            labels = [name for name in unreached if among is None or name in among]
            for searches in self._plan.searches(labels, may_remove=may_remove):
                await self._share_time(searches, dict.fromkeys(searches, 0.0), until)
            has_stalled = self._plan.unreached() == unreached
            if has_stalled and may_remove:
                return
            may_remove |= has_stalled or rounds_left <= 2

    async def _share_time(
        self, checks: dict[str, Cases], spent: dict[str, float], until: float, end: float = inf
    ) -> None:
        """The check that has `spent` the least goes next, and leaves when it ends. With no limit, they go in turn.

        No case begins after `until`, and one that is under way stops at `end`.
        """
        report, max_time = self._report, self._options.max_time
        while spent and (began := self._elapsed()) < until:
            name = min(spent, key=spent.__getitem__)
            if self._options.on_progress is not None:
                self._options.on_progress(began, max_time, f"{len(report.findings)} found; {name}")
            if name in report.cut_short or not await self._take_turn(name, checks[name], min(end, max_time)):
                del spent[name]
            elif max_time < inf:
                spent[name] += self._elapsed() - began

    async def _take_turn(self, name: str, cases: Cases, end: float) -> bool:
        """Play the check's next case, if it has one."""
        report = self._report
        try:
            case = cases.send(self._latest.pop(cases)) if cases in self._latest else next(cases)
        except StopIteration:
            return False
        except CannotDrawError as error:
            unfinished = report.cut_short if name in report.covered else report.skipped
            unfinished[name] = f"no arguments can be drawn: {error}; pass `values`"
            return False
        began = self._elapsed()
        played = self._latest[cases] = await self._player.play(case, has_time=lambda: self._elapsed() < end)
        self._claims.note(played.results, self._elapsed() - began)
        self._count(name, played)
        rules = {each.rule for each in played.violations}
        self._crashes[name] += "crash" in rules
        if self._crashes[name] == MOST_CRASHES or rules & {"hang", "slow"}:
            report.cut_short[name] = reasons.CRASHING if "crash" in rules else reasons.UNENDING
        elif played.denial is not None:
            report.cut_short[name] = reasons.DENIED
        self._plan.remember(name, case, played)
        await self._findings.take(name, case, played, self._is_reported(name))
        return True
