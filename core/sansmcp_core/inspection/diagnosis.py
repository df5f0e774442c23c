"""How connecting went, what the server gets wrong, and what to change."""

import json
from collections.abc import Callable
from typing import Any

from sansmcp_core import models, requests
from sansmcp_core.client.negotiation.findings import USE_LEGACY_MODE, EraFinding, Milestone, on_last_transport
from sansmcp_core.inspection.judge import Judge
from sansmcp_core.machine.events import Ready, Traced, Warned
from sansmcp_core.protocol.call import Request
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import HttpError, MCPError, ProcessError
from sansmcp_core.protocol.retry import what_is_missing
from sansmcp_core.protocol.revisions import MODERN, REVISIONS

# What is listed, and the capability that promises it.
LISTS = {"tools": "tools", "resources": "resources", "resource templates": "resources", "prompts": "prompts"}
# Why a handshake settled the revision. The last row that fits decides.
REASONS = {
    EraFinding.HANDSHAKE_ACCEPTED: 'the server chose it in the handshake, which mode="legacy" asked for',
    EraFinding.SILENCE: "server/discover had no answer in time, and the server chose this in the handshake",
    EraFinding.PROBE_NOT_UNDERSTOOD: "the server does not know server/discover, and chose this in the handshake",
    EraFinding.PROBE_OFFERS_LEGACY: "the server offers nothing newer, and chose this in the handshake",
    EraFinding.PROBE_FORBIDDEN: "server/discover was forbidden, and the server chose this in the handshake",
    EraFinding.PROBE_HUNG_UP_ON: "server/discover was hung up on, and the server chose this in the handshake",
    EraFinding.CONNECTION_ENDED: "server/discover broke the connection, and the server chose this on a new one",
    EraFinding.STARTUP_TIMED_OUT: "the first start never answered, and the server chose this on a second one",
    EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: "the server refused a newer revision, and named this one",
}
FAILS_ON_PROBE = 'The server fails on a method that it does not know. Upgrade its SDK, or use mode="legacy"'
ADVICE = {
    EraFinding.PROBE_FORBIDDEN: 'Let server/discover through the gateway, or use mode="legacy"',
    EraFinding.PROBE_HUNG_UP_ON: FAILS_ON_PROBE,
    EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: 'Answer with a revision that is served, or use mode="{revision}"',
    EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: "Upgrade the server's SDK, so that it ignores unknown members",
    EraFinding.FELL_BACK_TO_SSE: 'HTTP+SSE is deprecated. Serve Streamable HTTP, or set "type": "sse"'
    " to connect sooner",
}
MUTE_AT_FIRST = 'If it is slow to start, raise Timeouts.startup. If server/discover stalls it, use mode="legacy"'
IGNORED_PROBE = (
    'Answer an unknown method with error -32601, or use mode="legacy": waiting for it costs each start {:g} s'
)
NOT_ASKED = "The server was never asked whether it speaks this revision. Examine it without `mode`"
STRAY_OUTPUT = "Standard output may carry only messages, one on each line. Write logs and banners to standard error"
STRAY_KINDS = ("output", "blank")  # of warning
# Rules of the judge that the report has already, as the client's warnings or as the errors of listing.
TOLD_OTHERWISE = ("noise", "envelope", "stray-answer", "not-in-revision", "unfetchable")
NO_SUCH_NAME = "sansmcp-doctor-asks-for-nothing"
PROBE_OUTCOMES = {
    EraFinding.PROBE_OFFERS_MODERN,
    EraFinding.PROBE_OFFERS_LEGACY,
    EraFinding.PROBE_REFUSED_NAMING_MODERN,
    EraFinding.PROBE_NOT_UNDERSTOOD,
    EraFinding.PROBE_FORBIDDEN,
    EraFinding.PROBE_HUNG_UP_ON,
}


class Diagnosis:
    """What `sansmcp doctor` makes of one connection, for any driver.

    Connect with tracing on, and give each event to `observe`. Walk each list that `lists` names, and tell `listed` how
    that went. Send the `trials`. Close, tell `closed` or `failed`, and read the `report`. `config` is the connection's,
    `is_process` says that the server is a child process, and `describe` puts an error into words.
    """

    def __init__(
        self, config: Config | None = None, *, is_process: bool = False, describe: Callable[[MCPError], str] = str
    ) -> None:
        self._config = config or Config()
        self._is_process = is_process
        self._describe = describe
        self._ready: Ready | None = None
        self._failure: MCPError | None = None
        self._warnings: list[Warned] = []
        self._judge = Judge(self._config.limits, in_order=is_process)
        self._violations: list[str] = []
        self._wants_handshake = False
        self._is_in_trials = False  # how a server refuses an unknown name is for `check` to judge
        self._is_latest_malformed = False  # the judge has said so of the latest message
        self._cursor_loops: list[str] = []  # of the list being walked
        self._declared: dict[str, Any] = {}
        self._later_steps: list[tuple[float, str]] = []  # those after negotiation, and how long each took
        self._departures: list[str] = []
        self._errors: list[str] = []

    def observe(self, event: object) -> None:
        """Take any event of the session."""
        if isinstance(event, Ready):
            self._ready = self._ready or event
        elif isinstance(event, Warned):
            if not (event.kind == "notification" and self._is_latest_malformed):
                self._warnings.append(event)
        elif isinstance(event, Traced):
            violations = self._judge.observe(event)
            self._is_latest_malformed = any(each.rule == "malformed" for each in violations)
            for each in violations:
                if each.rule == "wants-handshake":
                    self._wants_handshake = True
                    self._violations.append(each.text)
                elif each.rule not in TOLD_OTHERWISE and not self._is_in_trials:
                    (self._cursor_loops if each.rule == "endless-list" else self._violations).append(each.text)
            if event.direction == "received" and _has_nan(event.message):
                self._violations.append("The server sent NaN or Infinity, which JSON lacks")

    def lists(self, capabilities: models.ServerCapabilities) -> list[str]:
        """Those to walk, of "tools", "resources", "resource templates" and "prompts": all, if none is declared."""
        self._declared = capabilities.to_wire()
        return [what for what, capability in LISTS.items() if not self._declared or capability in self._declared]

    def listed(self, what: str, outcome: int | MCPError, seconds: float) -> None:
        """`outcome` is the number of items, or the error. A refusal of the credentials is raised: no list will do."""
        loops, self._cursor_loops = self._cursor_loops, []
        if not isinstance(outcome, MCPError):
            self._departures += loops  # the walk got past them, so no error tells of them
            was_asked = self._config.mode not in MODERN  # or else the server had no chance to declare anything
            if outcome and was_asked and not self._declared and LISTS[what] == what:
                self._departures.append(f"The server lists {what}, and does not declare that capability")
            self._later_steps.append((seconds, f"listed {what}: {outcome}"))
        elif (missing := what_is_missing(outcome)[0]) == "credentials":
            raise outcome
        elif missing != "method":
            self._errors.append(f"Listing the {what} failed: {self._describe(outcome)}")
        elif what in self._declared:
            self._departures.append(f"The server declares {what}, and cannot list them")

    def trials(self) -> list[Request[Any]]:
        """Requests for what no server has, which show whether a modern one wants a handshake. Expect errors."""
        self._is_in_trials = True
        if self._ready is None or self._ready.protocol_version not in MODERN:
            return []
        return [
            requests.send_request(method, {"name": NO_SUCH_NAME}, read_timeout_seconds=self._config.timeouts.probe)
            for method in ("tools/call", "prompts/get")
        ]

    def closed(self, seconds: float) -> None:
        """Closing took so long."""
        lingered = self._is_process and seconds >= self._config.timeouts.shutdown
        self._later_steps.append(
            (seconds, "closed" + ": it did not exit when its input ended, and was stopped" * lingered)
        )

    def failed(self, error: BaseException | None, words: str | None = None) -> None:
        """The examination ended with this error, which the report gives in `words` if there are any."""
        self._failure = error if isinstance(error, MCPError) else None
        self._errors.append(words or (self._describe(self._failure) if self._failure else str(error)))

    def report(self) -> dict[str, Any]:
        """Plain data, as `doctor --json` gives it for one server, but for the name."""
        ready, failure = self._ready, self._failure
        source = ready or failure
        steps = [step for step in source.steps if isinstance(step, Milestone)] if source else []
        warnings = [each.text for each in self._warnings if not each.departure]
        departures = [*self._departures, *dict.fromkeys(each.text for each in self._warnings if each.departure)]
        reason = None
        advice: list[str] = []
        if ready is not None:
            departures += dict.fromkeys(self._violations)
            reason = self._reason({step.finding for step in steps}, ready.protocol_version)
            more, advice = self._judge_negotiation(steps, ready.protocol_version)
            departures += more
            if self._wants_handshake:
                advice.append(USE_LEGACY_MODE)
            if self._config.mode in MODERN and (departures or self._errors):
                advice.append(NOT_ASKED)
        if self._is_process and any(each.kind in STRAY_KINDS for each in self._warnings):
            advice.append(STRAY_OUTPUT)
        about = ready.server_info if ready else None
        return {
            "state": "failed" if self._errors else "flawed" if warnings or departures else "ok",
            "server": f"{about.name} {about.version}" if about else None,
            "revision": ready.protocol_version if ready else None,
            "reason": reason,
            "steps": [{"seconds": round(took, 3), "text": text} for took, text in self._timeline(steps)],
            "warnings": warnings,
            "departures": departures,
            "errors": list(self._errors),
            "stderr": failure.stderr if isinstance(failure, ProcessError) else "",
            "advice": advice,
        }

    def _reason(self, found: set[EraFinding], revision: str) -> str:
        if self._config.mode in REVISIONS:
            return "`mode` asked for it"
        if revision in MODERN:
            return "the newest that both sides speak"
        return [reason for finding, reason in REASONS.items() if finding in found][-1]

    def _judge_negotiation(self, steps: list[Milestone], revision: str) -> tuple[list[str], list[str]]:
        """The departures that negotiation gave no warning of, and advice."""
        found, last = {step.finding for step in steps}, on_last_transport(steps)
        departures, advice = [], []
        if EraFinding.STARTUP_TIMED_OUT in found:
            advice.append(MUTE_AT_FIRST)
        elif EraFinding.RESTARTED in found:
            departures.append("server/discover broke the connection, where an error should answer it")
            advice.append(FAILS_ON_PROBE)
        elif EraFinding.HANDSHAKE_ACCEPTED in found and EraFinding.SILENCE in found and not found & PROBE_OUTCOMES:
            departures.append("server/discover had no answer, where an error should answer it")
            advice.append(IGNORED_PROBE.format(self._config.timeouts.probe))
        if EraFinding.HANDSHAKE_ACCEPTED in found:
            advice += [text.format(revision=revision) for finding, text in ADVICE.items() if finding in last]
        elif EraFinding.FELL_BACK_TO_SSE in found:
            advice.append(ADVICE[EraFinding.FELL_BACK_TO_SSE])
        return departures, list(dict.fromkeys(advice))

    def _timeline(self, steps: list[Milestone]) -> list[tuple[float, str]]:
        """Each step, with the seconds that it took."""
        timeline, start = [], 0.0
        for step in steps:
            # Over HTTP, "connected" comes before any socket is tried.
            if step.finding is not EraFinding.CONNECTED or self._is_process:
                timeline.append((step[0] - start, self._tell(step)))
                start = step[0]
        return timeline + self._later_steps

    def _tell(self, step: Milestone) -> str:
        finding, error = step.finding, step.error
        if error is None:
            return "started the process" if finding is EraFinding.CONNECTED else step[1]
        text = "failed" if finding is EraFinding.OTHER_FAILURE else finding.value
        is_told_later = self._ready is None and self._failure and self._failure.message.startswith(error.message)
        if is_told_later or finding is EraFinding.STARTUP_TIMED_OUT:
            return text
        words = MCPError.__str__(error)  # without "may have run", which is about calls
        if isinstance(error, HttpError):  # its first clause: the rest is advice, on a failure that was overcome
            words = words.partition(": ")[0].partition("; ")[0]
        return f"{text}: {words}"


def _has_nan(message: object) -> bool:
    try:
        json.dumps(message, allow_nan=False)
    except ValueError:
        return True
    return False
