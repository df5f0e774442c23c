"""Turns each broken rule into one finding: small, confirmed on a new connection, and free of secrets."""

from collections.abc import Callable, Sequence
from functools import partial

from sansmcp_core import Redactor, Violation
from sansmcp_core.inspection.claims import weigh_hint
from sansmcp_core.inspection.verdicts import weigh_hang

from .hiding import without_credentials
from .options import Options
from .plans import Plan
from .player import FATAL, Played, Player
from .report import CheckReport, Finding
from .shrinking import shrink
from .steps import Step, write_case
from .writes import Writes

MOST_HISTORY = 200  # earlier steps that are searched for the cause of a finding
SHRINKING_SHARE = 0.25  # of the run's time, for one finding


class Findings:
    """Adds to a report's findings and warnings. `elapsed` tells how much of the run's time has gone."""

    def __init__(
        self,
        report: CheckReport,
        options: Options,
        plan: Plan,
        player: Player,
        secrets: Redactor,
        elapsed: Callable[[], float],
    ) -> None:
        self._report, self._options, self._plan, self._player = report, options, plan, player
        self._secrets, self._elapsed = secrets, elapsed
        self._writes = Writes(plan.known)
        self._told: set[tuple[str, str, bool]] = set()

    def redactor(self) -> Redactor:
        """For the connections' secrets and the user's `values`, wherever the server repeats them."""
        redactor = Redactor()
        redactor.include(self._secrets)
        redactor.note_message({tool: dict(values) for tool, values in self._plan.supplied.items()})
        return redactor

    def has_crashed(self, subject: str) -> bool:
        return ("crash", subject, False) in self._told

    async def take(self, check: str, case: list[Step], played: Played, is_reported: bool) -> None:
        """Look into what a case has newly broken, and remember what it wrote, which a later finding may need."""
        history = self._player.history[-MOST_HISTORY:]
        for violation in played.violations:
            if _key(violation) not in self._told and is_reported:
                await self._investigate(violation, check, case, played, history)
        self._writes.note(self._written(played), [] if played.violations else case)

    def _written(self, played: Played) -> list[Step]:
        return [step for step, _ in played.results if self._plan.may_write(step)]

    async def _investigate(
        self, violation: Violation, check: str, case: list[Step], played: Played, history: list[Step]
    ) -> None:
        """Shrink on the running server, which is quick, and confirm on a new one.

        If that fails, the cause lies in earlier steps. Then those are shrunk, with a new server for each try.
        """
        max_time = self._options.max_time
        until = min(max_time, self._elapsed() + SHRINKING_SHARE * max_time)
        first_key = _key(violation)
        best, is_confirmed = case, False
        earlier, written = [] if case[0].do == "probe" else self._writes.before(case), self._written(played)

        async def fails(steps: list[Step], afresh: bool = False) -> bool:
            nonlocal violation, played, best, is_confirmed
            if self._elapsed() + self._options.timeout * (violation.rule == "hang") >= max_time:
                return False
            again = await self._player.play(steps, afresh=afresh, has_time=lambda: self._elapsed() < max_time)
            for each in again.violations:
                if _key(each) == _key(violation) or (each.rule == violation.rule and each.rule in FATAL):
                    violation, played, best, is_confirmed = each, again, steps, self._player.history == steps
                    return True
            return False

        def has_time() -> bool:
            return self._elapsed() < until

        try:
            if violation.rule != "slow":
                await shrink(case, fails, self._plan.values_of, has_time)
            if not (violation.is_warning or (is_confirmed and violation.rule in FATAL)):
                is_confirmed = False
                if not await fails(best, afresh=True):
                    alike = [step for step in history if any(step.label == each.label for each in case)]
                    for longer in case, self._writes.with_new_ids([*earlier, *case]), alike, history:
                        if await fails(longer, afresh=True):
                            earlier, written = [], []  # a new connection has fresh data, so the case has all it needs
                            await shrink(best, partial(fails, afresh=True), self._plan.values_of, has_time)
                            break
        finally:  # even if the server cannot be started again
            earlier += [step for step in written if step.label not in [each.label for each in best]]
            self.tell(violation, check, best, played, is_confirmed, earlier)
            self._told.add(first_key)

    def tell(
        self,
        violation: Violation,
        check: str,
        case: list[Step],
        played: Played,
        is_confirmed: bool,
        earlier: Sequence[Step] = (),
    ) -> None:
        if (key := _key(violation)) in self._told:
            return
        self._told.add(key)
        if violation.rule == "hang":
            tallies = self._player.tallies
            violation = weigh_hang(violation, [(each.arguments, tallies[each.name]) for each in case])
        violation = weigh_hint(violation, is_confirmed)
        text = self._options.reword(violation.text)
        stderr = self.redactor().hide(played.stderr, cut=True)  # only its end was kept
        full_case = self._writes.with_new_ids([*earlier, *case]) if earlier else case
        case, earlier, full_case = (
            [without_credentials(step, self._plan.supplied) for step in steps] for steps in (case, earlier, full_case)
        )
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
            needs=tuple(map(str, earlier)),
            full_case=write_case(full_case),
        )
        (self._report.warnings if finding.is_warning else self._report.findings).append(finding)


def _key(violation: Violation) -> tuple[str, str, bool]:
    """Each is told once. A warning does not stand in for a finding."""
    return violation.rule, violation.subject, violation.is_warning
