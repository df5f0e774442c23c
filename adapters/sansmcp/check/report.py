"""What a run found and covered: as data, as text and as JUnit's XML."""

from collections.abc import Callable, Iterator
from textwrap import dedent
from typing import Any
from xml.etree import ElementTree

from attrs import Factory, asdict, define, evolve, frozen

from sansmcp_core.protocol.errors import printable

STDERR_LINES = 15
LONGEST_STEP = 300  # characters that are shown; the command has them all
MOST_NAMED = 8  # of those skipped for one reason


@frozen
class Finding:
    """A broken rule, with the smallest case that was found to break it.

    `steps` describe the case, and `case` is its JSON, for `--replay`. `is_confirmed` says that it broke the rule again
    on a new connection. A server may keep data between connections, so `needs` describes the earlier steps that
    may have stored what the case depends on, and `full_case` plays them first. The two commands replay the two cases,
    and are empty unless the run was the command line's.

    These are the rules whose breach is a finding:

    - `crash`: the process died, or the connection broke. `hang`: a request met only silence.
    - `internal-error`: error -32603 or HTTP 500, for a request that is valid by what the server lists.
    - `exception`: a tool's error for a valid call shows a traceback, or the name or message of an exception such as
      `AttributeError`. Any other `is_error` is no finding.
    - `malformed`: a message breaks the revision's schema. `output-schema`: a result breaks its tool's, or the SDK says
      that it did. `base64`: bytes are badly encoded.
    - `unfetchable`: something declared or listed cannot be had. `endless-list`: a cursor repeats. `ping`: a ping is
      refused.
    - `read-only`, `idempotent`: a tool has that hint, and a call, or a second call, changed what another tool or a
      resource gives.
    - `noise`: output that is no message, even at exit. `envelope`: a message that is not quite JSON-RPC.
    - `answered-twice`, `stray-answer`, `reused-id`, `wrong-id`: an id is misused.
    - `http-status`: a status or error code is not the one that the transport demands. `session`: an ended session still
      works, or a session's id is illegal. `origin`: a foreign `Origin` is not refused.
    - `progress-order`, `progress-late`, `progress-token`: progress does not rise, follows the result, or belongs to no
      request.
    - `wants-handshake`: the server offers 2026-07-28, and then asks for `initialize`.
    - `undeclared`, `not-in-revision`: it uses a capability that was not declared, or a method that the revision lacks.
    - `property`: one of your own `properties` failed.

    What the specification only advises is a warning:

    - `error-code`: a refusal has another code than the one advised. `accepts-invalid`: a request that is certainly
      invalid succeeded.
    - `names`: tools' names repeat, or have characters that are advised against. `schema`: a tool's schema departs from
      JSON Schema, or cannot be used.
    - `tolerated`: a message has a later revision's field. `workaround`: the client had to work around the server to
      connect.
    - `not-optional`: a tool demands an optional argument.
    - `paging`: pages overlap or vary. `unannounced`: a list changed without its notice.

    So is what leaves room for doubt: `origin` on another machine, a broken hint that was seen only once, late progress
    over HTTP (where streams may overtake each other), an `exception` that may be meant as a refusal, and `slow`. That
    is a call that kept reporting progress, or that timed out with a number over 10 in a tool that has succeeded.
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
    needs: tuple[str, ...] = ()
    full_case: str = ""
    full_command: str = ""

    def __str__(self) -> str:
        heading = f"{'warning' if self.is_warning else 'FINDING'} {self.rule}{': ' * bool(self.subject)}{self.subject}"
        details = [("step", _short(step)) for step in self.steps]
        if not self.is_warning:
            last_lines = dedent("\n".join(self.stderr.splitlines()[-STDERR_LINES:])).splitlines()
            details += [("stderr", line.rstrip()) for line in last_lines if line]
            details += [("note", "It was not confirmed on a new connection")] * (not self.is_confirmed)
            details.append(("again", self.command or f"replay={self.case!r}"))
            if self.needs:
                details.append(("note", f"On fresh data it may first need {_count(len(self.needs), 'earlier step')}"))
                details += [("needs", _short(step)) for step in self.needs[-MOST_NAMED:]]
                details.append(("afresh", self.full_command or f"replay={self.full_case!r}"))
        return "\n".join(map(printable, [heading, f"  {self.text}", *(f"  {key:6}  {text}" for key, text in details)]))


@frozen
class ToolReport:
    """How the calls of one tool went.

    `succeeded` counts the valid calls that were not refused, and `refusal` is the commonest answer to the rest.
    """

    calls: int
    succeeded: int
    refusal: str


@define
class CheckReport:
    """What `check_server` found, and what it did and did not test. Its `str` is the report that the command prints.

    `covered` has the number of cases that each check played, and `skipped` the reason for each that was left out.
    `tools` has each tool that was to be called. `incomplete` has the checks that keep the run from being a pass even
    with no finding, and says of each what to do.

    A run is incomplete if no tool succeeded (unless the server has none, and a prompt or resource worked), if a tool
    that you named never succeeded, or if one was never reached or was cut short before its random cases. It is
    also incomplete if the time ran out while any check had more than random cases left, if a malformed request met
    only a status like 401 or 429, or if the server could not be reached again.
    """

    seed: int
    server: str = ""
    revision: str = ""
    seconds: float = 0
    findings: list[Finding] = Factory(list)
    warnings: list[Finding] = Factory(list)
    covered: dict[str, int] = Factory(dict)
    skipped: dict[str, str] = Factory(dict)
    cut_short: dict[str, str] = Factory(dict)  # the reason for each check that began and did not finish
    tools: dict[str, ToolReport] = Factory(dict)
    incomplete: dict[str, str] = Factory(dict)

    @property
    def passed(self) -> bool:
        """There is no finding, and the run is complete."""
        return not (self.findings or self.incomplete)

    @property
    def not_tested(self) -> list[str]:
        """The tools that were to be called, and never succeeded."""
        return [name for name, tool in self.tools.items() if not tool.succeeded]

    def _changed(self, change: Callable[[str], str]) -> "CheckReport":
        """A copy in which `change` has been applied to each text that a server or a user may have had a hand in."""

        def finding(old: Finding) -> Finding:
            names = "subject", "text", "check", "case", "stderr", "full_case"
            texts: dict[str, Any] = {name: change(getattr(old, name)) for name in names}
            return evolve(old, steps=tuple(map(change, old.steps)), needs=tuple(map(change, old.needs)), **texts)

        return evolve(
            self,
            server=change(self.server),
            findings=[*map(finding, self.findings)],
            warnings=[*map(finding, self.warnings)],
            covered={change(check): cases for check, cases in self.covered.items()},
            skipped={change(check): change(reason) for check, reason in self.skipped.items()},
            cut_short={change(check): change(reason) for check, reason in self.cut_short.items()},
            tools={change(name): evolve(tool, refusal=change(tool.refusal)) for name, tool in self.tools.items()},
            incomplete={change(check): change(reason) for check, reason in self.incomplete.items()},
        )

    def to_json(self) -> dict[str, Any]:
        """As `sansmcp check --json` writes it."""
        return {**asdict(self), "not_tested": self.not_tested, "passed": self.passed}

    def to_junit(self) -> str:
        """A test case for each check. Only one that tested its subject to the end is a plain pass."""
        suite = ElementTree.Element("testsuite", name="sansmcp check", time=f"{self.seconds:.3f}")
        tools = {f"tool {name}": tool for name, tool in self.tools.items()}
        for check in dict.fromkeys([*self.covered, *self.skipped, *self.incomplete]):
            tool = tools.get(check)
            gaps = [_outcome(tool)] if tool is not None and not tool.succeeded else []
            gaps += [reasons[check] for reasons in (self.incomplete, self.skipped, self.cut_short) if check in reasons]
            case = ElementTree.SubElement(suite, "testcase", classname=printable(self.server), name=printable(check))
            if found := [each for each in self.findings if each.check == check]:
                ElementTree.SubElement(case, "failure", message=printable(found[0].text)).text = "\n\n".join(
                    map(str, found)
                )
            elif gaps:
                kind = "error" if check in self.incomplete else "skipped"
                ElementTree.SubElement(case, kind, message=printable("; ".join(dict.fromkeys(gaps))))
            notes = [] if tool is None else [printable(_outcome(tool))]
            if notes := notes + [str(each) for each in self.warnings if each.check == check]:
                ElementTree.SubElement(case, "system-out").text = "\n\n".join(notes)
        counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
        for attribute, path in counted.items():
            suite.set(attribute, str(len(suite.findall(path))))
        return ElementTree.tostring(suite, "unicode", xml_declaration=True) + "\n"

    def __str__(self) -> str:
        return "\n\n".join(
            [*map(str, self.warnings), *map(str, self.findings), "\n".join(map(printable, self._summary()))]
        )

    def _summary(self) -> Iterator[str]:
        width = max(map(len, self.tools), default=0)
        yield from (f"tool        {name:{width}}  {_outcome(tool)}" for name, tool in self.tools.items())
        kinds = {
            kind: [each for each in self.covered if each.startswith(f"{kind} ")]
            for kind in ("tool", "prompt", "template")
        }
        sizes = {kind: len(checks) for kind, checks in kinds.items()} | {"tool": len(self.tools) - len(self.not_tested)}
        counted = [_count(size, kind) for kind, size in sizes.items() if size]
        others = [each for each in self.covered if not any(each in checks for checks in kinds.values())]
        yield f"covered     {', '.join([*counted, *others])}"
        for heading, reasons in (
            ("skipped", self.skipped),
            ("cut short", self.cut_short),
            ("INCOMPLETE", self.incomplete),
        ):
            if heading != "INCOMPLETE":
                reasons = {check: reason for check, reason in reasons.items() if check not in self.incomplete}
            for reason in dict.fromkeys(reasons.values()):
                names = [name for name in reasons if reasons[name] == reason]
                named = ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)
                yield f"{heading:10}  {len(names)} ({reason}): {named}"
        untested = f"; {_count(len(self.not_tested), 'tool')} not tested" * bool(self.not_tested)
        yield (
            f"{_count(len(self.findings), 'finding')} and {_count(len(self.warnings), 'warning')} in"
            f" {_count(sum(self.covered.values()), 'case')}, {self.seconds:.1f} s{untested}"
            f" ({self.server}, revision {self.revision}, seed {self.seed})"
        )


def _outcome(tool: ToolReport) -> str:
    counts = f"{tool.succeeded:,} of {_count(tool.calls, 'call')} succeeded"
    return "not tested: " * (not tool.succeeded) + counts + f"; commonest refusal: {tool.refusal}" * bool(tool.refusal)


def _short(step: str) -> str:
    return step if len(step) <= LONGEST_STEP else step[:LONGEST_STEP] + "..."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
