"""What a run found and covered: as data, as text and as JUnit's XML."""

from collections.abc import Callable, Iterator
from textwrap import dedent
from typing import Any
from xml.etree import ElementTree

from attrs import Factory, asdict, define, evolve, frozen

from sansmcp_core import printable

STDERR_LINES = 15
LONGEST_STEP = 300  # characters that are shown; the command has them all
MOST_NAMED = 8  # of those skipped for one reason


@frozen
class Finding:
    """A broken rule, with the smallest case that was found to break it.

    `steps` describe the case, and `case` is its JSON, for `--replay`. `is_confirmed` says that it broke the rule again
    on a new connection. `command` is empty unless the run was the command line's.
    """

    rule: str
    subject: str
    text: str
    is_warning: bool
    check: str
    steps: tuple[str, ...]
    case: str
    stderr: str
    is_confirmed: bool
    command: str = ""

    def __str__(self) -> str:
        heading = f"{'warning' if self.is_warning else 'FINDING'} {self.rule}{': ' * bool(self.subject)}{self.subject}"
        details = [("step", step if len(step) <= LONGEST_STEP else step[:LONGEST_STEP] + "...") for step in self.steps]
        if not self.is_warning:
            last_lines = dedent("\n".join(self.stderr.splitlines()[-STDERR_LINES:])).splitlines()
            details += [("stderr", line.rstrip()) for line in last_lines if line]
            details += [("note", "It was not seen again on a new connection")] * (not self.is_confirmed)
            details.append(("again", self.command or f"replay={self.case!r}"))
        return "\n".join(map(printable, [heading, f"  {self.text}", *(f"  {key:6}  {text}" for key, text in details)]))


@define
class CheckReport:
    """`covered` has the number of cases that each check played, and `skipped` the reason for each that was left out."""

    seed: int
    server: str = ""
    revision: str = ""
    seconds: float = 0
    findings: list[Finding] = Factory(list)
    warnings: list[Finding] = Factory(list)
    covered: dict[str, int] = Factory(dict)
    skipped: dict[str, str] = Factory(dict)
    cut_short: dict[str, str] = Factory(dict)  # the reason for each check that began and did not finish

    def _changed(self, change: Callable[[str], str]) -> "CheckReport":
        """A copy in which `change` has been applied to each text that a server or a user may have had a hand in."""

        def finding(old: Finding) -> Finding:
            names = "subject", "text", "check", "case", "stderr"
            texts: dict[str, Any] = {name: change(getattr(old, name)) for name in names}
            return evolve(old, steps=tuple(map(change, old.steps)), **texts)

        return evolve(
            self,
            server=change(self.server),
            findings=[*map(finding, self.findings)],
            warnings=[*map(finding, self.warnings)],
            covered={change(check): cases for check, cases in self.covered.items()},
            skipped={change(check): change(reason) for check, reason in self.skipped.items()},
            cut_short={change(check): change(reason) for check, reason in self.cut_short.items()},
        )

    def to_json(self) -> dict[str, Any]:
        """As `sansmcp check --json` writes it."""
        return asdict(self)

    def to_junit(self) -> str:
        """A test case for each check."""
        suite = ElementTree.Element("testsuite", name="sansmcp check", time=f"{self.seconds:.3f}")
        for check in dict.fromkeys([*self.covered, *self.skipped]):
            case = ElementTree.SubElement(suite, "testcase", classname=printable(self.server), name=printable(check))
            if found := [each for each in self.findings if each.check == check]:
                ElementTree.SubElement(case, "failure", message=printable(found[0].text)).text = "\n\n".join(
                    map(str, found)
                )
            elif check in self.skipped:
                ElementTree.SubElement(case, "skipped", message=printable(self.skipped[check]))
            if warned := [each for each in self.warnings if each.check == check]:
                ElementTree.SubElement(case, "system-out").text = "\n\n".join(map(str, warned))
        for attribute, path in {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}.items():
            suite.set(attribute, str(len(suite.findall(path))))
        return ElementTree.tostring(suite, "unicode", xml_declaration=True) + "\n"

    def __str__(self) -> str:
        return "\n\n".join(
            [*map(str, self.warnings), *map(str, self.findings), "\n".join(map(printable, self._summary()))]
        )

    def _summary(self) -> Iterator[str]:
        kinds = {
            kind: [each for each in self.covered if each.startswith(f"{kind} ")]
            for kind in ("tool", "prompt", "template")
        }
        counted = [_count(len(checks), kind) for kind, checks in kinds.items() if checks]
        others = [each for each in self.covered if not any(each in checks for checks in kinds.values())]
        yield f"covered    {', '.join([*counted, *others])}"
        for heading, reasons in ("skipped", self.skipped), ("cut short", self.cut_short):
            for reason in dict.fromkeys(reasons.values()):
                names = [name for name in reasons if reasons[name] == reason]
                named = ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)
                yield f"{heading:9}  {len(names)} ({reason}): {named}"
        yield (
            f"{_count(len(self.findings), 'finding')} and {_count(len(self.warnings), 'warning')} in"
            f" {_count(sum(self.covered.values()), 'case')}, {self.seconds:.1f} s"
            f" ({self.server}, revision {self.revision}, seed {self.seed})"
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
