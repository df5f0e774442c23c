"""Carries out the table in table.py: sends the probe and the handshake, keeps the time, and reports once.

After a restart or an expired session, a handshake-era server is not probed again, unless that handshake fails or the
probe had met a 5xx status or a hang-up. A 403 or a hang-up leads to the handshake because a gateway may pass only the
methods that it knows. Plain capabilities are for older Java servers, which refuse details; URL elicitation and sampling
with tools are then not declared. Each of these workarounds gives a warning, or under `strict` an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core import models
from sansmcp_core.client.router import Router
from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner
from sansmcp_core.machine.events import Ready
from sansmcp_core.machine.port import FullPort
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import (
    UNSUPPORTED_PROTOCOL_VERSION,
    AuthError,
    ConnectionClosedError,
    MCPError,
    ProtocolError,
    RequestTimeoutError,
    TransportError,
    UnsupportedError,
    excerpt,
    refused_by_strict,
)
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.revisions import LATEST, LATEST_LEGACY, LEGACY, MODERN, REVISIONS, SERVER_INFO_KEY

from . import identity
from .findings import (
    EraFinding,
    Milestone,
    Outcome,
    judge_probe,
    judge_refused_handshake,
    named_instead,
    offered,
    on_last_transport,
    shared_revision,
)
from .table import Move, Phase, decide

MOMENT = 0.25  # seconds by which a server that has read two requests may answer the first after the second
PROBE_BLOCKED = (EraFinding.PROBE_FORBIDDEN, EraFinding.PROBE_HUNG_UP_ON)
# Once a later handshake is accepted, each of these has proved to be the server's departure from the specification.
WORKED_AROUND = {
    EraFinding.PROBE_FORBIDDEN: "server/discover was forbidden, though initialize is allowed",
    EraFinding.PROBE_HUNG_UP_ON: "The server hung up on server/discover, where an error should answer it",
    EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: "initialize was refused, where the server should offer a revision",
    EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: "The server accepted initialize only without the details of our"
    " capabilities, so URL elicitation and sampling with tools are not declared",
}


class _ReplyWaiter:
    def __init__(self, then: Callable[[Any], None]) -> None:
        self.resume = self.fail = then


class Negotiator:
    """One attempt to agree on a revision. `on_done` hears how it ended."""

    def __init__(
        self,
        port: FullPort,
        binding: FullBinding,
        router: Router,
        owner: FullOwner,
        extensions: tuple[Extension, ...],
        on_done: Callable[[Ready | MCPError], None],
    ) -> None:
        self._port, self._binding, self._router, self._owner = port, binding, router, owner
        self._config = port.config
        self._extensions = extensions
        self._on_done = on_done
        self._began = self._started = port.now
        self._silence = port.timer(lambda: self._act_on(EraFinding.SILENCE, self._timeout()))
        self._startup = port.timer(self._time_up)
        self._modern_revision = LATEST  # what the probe offers
        self._legacy_revision = self._config.mode if self._config.mode in LEGACY else LATEST_LEGACY  # for the handshake
        self._sent: list[Envelope] = []
        self._made: set[Move] = set()
        self._steps: list[Milestone] = []
        self._discovery: dict[str, Any] = {}
        self._greeting: dict[str, Any] | None = None  # the answer to an accepted handshake
        self._known: dict[str, Any] | None = None
        self._refusal: MCPError | None = None  # how the handshake was refused, which explains more than later errors
        self._blocked: MCPError | None = None  # what kept the probe from the server
        self._connected = self._probed = self._fell_back = self._first_start_was_mute = False
        self.answer: dict[str, Any] = {}  # the result that was adopted
        self.unsure = False  # the probe met a failure that may pass

    def start(self, *, is_open: bool, was_legacy: bool, known: dict[str, Any] | None = None) -> None:
        """`known` is a fresh, public answer to another user's probe, which then stands for ours."""
        self._known = known
        if self._config.mode != "auto":
            self._phase = Phase.HANDSHAKE_ONLY
        else:
            self._phase = Phase.AWAITING_HANDSHAKE if was_legacy else Phase.AWAITING_PROBE
        self._startup.set(self._port.now + self._config.timeouts.startup)
        if is_open:
            self.connected()
        else:
            self._binding.open(self._port, self._owner)

    def stop(self) -> None:
        self._silence.cancel()
        self._startup.cancel()
        self._forget_requests()

    def connected(self) -> None:
        self._connected = True
        self._note(EraFinding.CONNECTED)
        if self._config.mode in MODERN:
            self._note(EraFinding.PINNED)
            if (prior := self._config.prior_discover) is None:
                self._finish(Ready(self._config.mode, models.ServerCapabilities(), steps=tuple(self._steps)))
            else:
                self._adopt_modern(prior.to_wire(), self._config.mode)
        elif self._phase is Phase.AWAITING_PROBE and self._known is not None:
            self._act_on(judge_probe(self._known), self._known)
        elif self._phase in (Phase.AWAITING_PROBE, Phase.AWAITING_SECOND_PROBE):
            self._probe()
        else:
            self._shake_hands()

    def lost(self, error: MCPError) -> None:
        ended = isinstance(error, ConnectionClosedError)
        self._act_on(EraFinding.CONNECTION_ENDED if ended else EraFinding.OTHER_FAILURE, error)

    def _probe(self) -> None:
        self._probed = True
        params = {"_meta": identity.request_meta(self._config, self._extensions, self._modern_revision)}
        self._send("server/discover", params, judge_probe)
        if self._phase in (Phase.AWAITING_PROBE, Phase.AWAITING_CONFIRMATION) and not self._binding.answers_all:
            self._silence.set(self._port.now + self._config.timeouts.probe)

    def _shake_hands(self) -> None:
        self._send("initialize", self._offer(plain=Move.OFFER_PLAIN_CAPABILITIES in self._made), self._judge_handshake)

    def _offer(self, *, plain: bool) -> dict[str, Any]:
        return identity.handshake_params(self._config, self._extensions, self._legacy_revision, plain=plain)

    def _judge_handshake(self, outcome: Outcome) -> EraFinding:
        if not isinstance(outcome, MCPError):
            may_be_modern = self._first_start_was_mute and outcome.get("protocolVersion") == LATEST_LEGACY
            return EraFinding.HANDSHAKE_ACCEPTED_UNPROBED if may_be_modern else EraFinding.HANDSHAKE_ACCEPTED
        mode, made = self._config.mode, self._made
        may_choose = mode not in LEGACY and Move.OFFER_NAMED_REVISION not in made
        has_details = self._offer(plain=True) != self._offer(plain=False)
        return judge_refused_handshake(
            outcome,
            can_probe=mode == "auto" and self._blocked is None,
            can_go_older=may_choose and named_instead(outcome, self._legacy_revision) is not None,
            can_go_plainer=has_details and Move.OFFER_PLAIN_CAPABILITIES not in made,
        )

    def _send(self, method: str, params: dict[str, Any], judge: Callable[[Outcome], EraFinding]) -> None:
        envelope = self._router.request(
            method, params, _ReplyWaiter(lambda outcome: self._act_on(judge(outcome), outcome))
        )
        self._sent.append(envelope)
        self._router.send(envelope)

    def _forget_requests(self) -> None:
        while self._sent:
            self._router.abandon(self._sent.pop(), None)  # without a notice: `initialize` must not be cancelled

    def _timeout(self) -> MCPError:
        seconds = self._config.timeouts.startup
        return RequestTimeoutError(
            f"Timed out after {seconds:g} s waiting for the server's first answer (Timeouts.startup)"
            + self._router.skipped_since(self._began)
        )

    def _time_up(self) -> None:
        port = self._port
        due = port.any_question.since(self._started, port.now) + self._config.timeouts.startup  # signing in takes time
        if due > port.now:
            self._startup.set(due)
        else:
            # On a transport that answers every request, silence does not mean that the server ignored the probe.
            finding = EraFinding.OTHER_FAILURE if self._binding.answers_all else EraFinding.STARTUP_TIMED_OUT
            self._act_on(finding, self._timeout())

    def _note(self, finding: EraFinding, error: MCPError | None = None) -> None:
        error = error and self._port.secrets.hide_error(error)
        self._steps.append(Milestone.of(self._port.now - self._began, finding, error, self._config.mode))

    def _act_on(self, finding: EraFinding, outcome: Outcome) -> None:
        self._silence.cancel()
        self._remember(finding, outcome)
        if finding is EraFinding.STARTUP_TIMED_OUT and self._phase in (Phase.AWAITING_PROBE, Phase.AWAITING_BOTH):
            self._first_start_was_mute = Move.BEGIN_AGAIN not in self._made
        self._phase, move = decide(self._phase, finding, self._made)
        self._made.add(move)
        if move in (Move.PROBE_WITH_NAMED_REVISION, Move.RETURN_TO_PROBE):
            self._forget_requests()
            self._probe()
        elif move in (Move.SEND_HANDSHAKE, Move.OFFER_NAMED_REVISION, Move.OFFER_PLAIN_CAPABILITIES):
            if (
                finding is EraFinding.PROBE_HUNG_UP_ON
            ):  # it may have died of the probe, and need its time to start again
                self._started = self._port.now
            self._shake_hands()
        elif move is Move.WAIT_BRIEFLY:
            self._silence.set(self._port.now + self._config.timeouts.probe)
        elif move is Move.WAIT_A_MOMENT:
            self._silence.set(self._port.now + min(MOMENT, self._config.timeouts.probe))
        elif move is Move.RESTART_WITH_PROBE and self._binding.reopens:
            self._reopen(EraFinding.RESTARTED_WITH_PROBE)
        elif move is Move.RESTART_WITH_PROBE and self._greeting and finding is not EraFinding.CONNECTION_ENDED:
            self._adopt_legacy(self._greeting)
        elif move is Move.RESTART and self._probed and self._binding.reopens:  # the probe may have killed it
            self._reopen(EraFinding.RESTARTED)
        elif move is Move.BEGIN_AGAIN:
            self._made, self._first_start_was_mute = {move}, False
            self._reopen(EraFinding.BEGAN_AGAIN)
        elif move is Move.FALL_BACK_TO_SSE and self._reopen(EraFinding.FELL_BACK_TO_SSE):
            self._fell_back = True
        elif move is Move.ADOPT_MODERN:
            self._adopt_modern(self._discovery, self._modern_revision)
        elif move is Move.ADOPT_LEGACY:
            assert self._greeting is not None
            self._adopt_legacy(self._greeting)
        elif move is not Move.WAIT:
            self._finish(self._explain(finding, outcome))

    def _remember(self, finding: EraFinding, outcome: Outcome) -> None:
        self._modern_revision = shared_revision(offered(outcome), MODERN) or self._modern_revision
        if not isinstance(outcome, MCPError):
            self._note(finding)
            if finding is EraFinding.PROBE_OFFERS_MODERN:
                self._discovery = outcome
            elif finding is EraFinding.HANDSHAKE_ACCEPTED:
                self._greeting = outcome
            return
        self._note(finding, None if finding is EraFinding.SILENCE else outcome)
        self.unsure |= (outcome.status or 0) >= 500 or finding is EraFinding.PROBE_HUNG_UP_ON
        if finding in PROBE_BLOCKED:
            self._blocked = outcome
        elif finding is EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY:
            self._legacy_revision = named_instead(outcome, self._legacy_revision) or self._legacy_revision
        elif finding in (
            EraFinding.NO_ENDPOINT,
            EraFinding.HANDSHAKE_REFUSED,
            EraFinding.HANDSHAKE_REFUSED_NAMING_MODERN,
        ):
            self._refusal = outcome

    def _reopen(self, how: EraFinding) -> bool:
        self._forget_requests()
        self._binding.close()
        if how is EraFinding.FELL_BACK_TO_SSE:
            if not self._binding.fall_back():
                return False
            self._made.discard(Move.OFFER_PLAIN_CAPABILITIES)  # it was the transport that the server refused
        self._note(how)
        self._connected = self._probed = False
        self._started = self._port.now
        self._startup.set(self._started + self._config.timeouts.startup)
        self._binding.open(self._port, self._owner)
        return True

    def _adopt_modern(self, raw: dict[str, Any], version: str) -> None:
        meta = raw.get("_meta")
        self._adopt(raw, version, meta.get(SERVER_INFO_KEY) if isinstance(meta, dict) else None)

    def _adopt_legacy(self, raw: dict[str, Any]) -> None:
        version, mode = raw.get("protocolVersion"), self._config.mode
        if version not in LEGACY:
            self._finish(_no_revision([version], f"a handshake can agree on {', '.join(LEGACY)}"))
            return
        if mode in LEGACY and version != mode:
            self._finish(_mismatch([version], mode))
            return
        for finding in on_last_transport(self._steps):
            if (departure := WORKED_AROUND.get(finding)) is not None:
                if self._config.strict:
                    self._finish(refused_by_strict(departure))
                    return
                self._port.warn("negotiation", departure, departure=True)
        self._adopt(raw, version, raw.get("serverInfo"))

    def _adopt(self, raw: dict[str, Any], version: str, info: Any) -> None:
        modern = version in MODERN
        if self._config.strict:
            for flaw in codec.departures(raw, models.DiscoverResult if modern else models.InitializeResult, version):
                self._finish(refused_by_strict(f"The server's description of itself is malformed: {flaw}", raw))
                return
        capabilities = self._read_capabilities(raw.get("capabilities"))
        info = None if info is None else self._read(info, models.Implementation, "name and version")
        if not modern:
            self._router.notify("notifications/initialized")
        text, self.answer = raw.get("instructions"), raw
        self._finish(Ready(version, capabilities, info, text if isinstance(text, str) else None, tuple(self._steps)))

    def _read_capabilities(self, raw: Any) -> models.ServerCapabilities:
        """Each by itself, so that a bad one does not cost the connection."""
        good: dict[str, Any] = {}
        for name, value in raw.items() if isinstance(raw, dict) else ():
            # Servers write `true` for an empty object, and PHP writes `[]`.
            entry = {name: {} if name in codec.fields_of(models.ServerCapabilities) and value in (True, []) else value}
            if self._read(entry, models.ServerCapabilities, f"capability {excerpt(name)}"):
                good |= entry
        return codec.structure(good, models.ServerCapabilities)

    def _read(self, raw: Any, model: Any, what: str) -> Any:
        try:
            return codec.structure(raw, model)
        except codec.ShapeError as flaw:
            self._port.warn("result", f"The server's {what} cannot be read, and is left out: {flaw}")
            return None

    def _explain(self, finding: EraFinding, outcome: Outcome) -> MCPError:
        mode = self._config.mode
        if (versions := offered(outcome)) is not None:
            return _mismatch(versions, mode)
        if isinstance(outcome, MCPError):
            if mode in LEGACY and (other := named_instead(outcome, mode)) is not None:
                return _mismatch([other], mode)
            if finding in PROBE_BLOCKED and Move.RETURN_TO_PROBE in self._made:
                error = outcome.copy()
                error.message += f'; if only server/discover is blocked, use mode="{self._modern_revision}"'
                return error
        if self._blocked is not None and self._blocked.status == 403 and Move.FALL_BACK_TO_SSE in self._made:
            if not self._connected or finding is EraFinding.NO_ENDPOINT:  # the 403 was the real answer after all
                return self._blocked
        if self._refusal is not None:
            no_stream = not self._connected and not isinstance(outcome, ProtocolError | AuthError)
            if no_stream or not (self._fell_back or isinstance(outcome, TransportError)):
                return self._refusal
        if isinstance(outcome, MCPError):
            return outcome
        return ProtocolError(f"Negotiation failed: {finding.value}, with {quote(outcome)}")

    def _finish(self, outcome: Ready | MCPError) -> None:
        self.stop()
        if isinstance(outcome, MCPError):
            self._binding.close()
            if self._fell_back:
                self._binding.fall_back()
            outcome = outcome.copy()
            outcome.steps = tuple(self._steps)
        self._on_done(outcome)


def describe(ready: Ready, answer: dict[str, Any]) -> models.InitializeResult | models.DiscoverResult:
    """The adopted `answer` as a model, with what `ready` has made of its parts. What cannot be read is left out."""
    read: dict[str, Any] = {"capabilities": ready.server_capabilities.to_wire()}
    if ready.instructions is not None:
        read["instructions"] = ready.instructions
    model: type[models.InitializeResult | models.DiscoverResult]
    if ready.protocol_version in MODERN:
        model, read["supportedVersions"] = models.DiscoverResult, [ready.protocol_version]
        whole = answer | read | {"supportedVersions": offered(answer) or [ready.protocol_version]}
    else:
        model, read["protocolVersion"] = models.InitializeResult, ready.protocol_version
        read["serverInfo"] = ready.server_info.to_wire() if ready.server_info else {"name": "", "version": ""}
        whole = answer | read
    try:
        return model.from_wire(whole)
    except ValueError:
        return model.from_wire(read)


def _mismatch(versions: list[Any], mode: str) -> MCPError:
    ours = REVISIONS if mode == "auto" else LEGACY if mode == "legacy" else (mode,)
    if shared_revision(versions, ours):
        advice = "yet it refuses them"
    elif shared_revision(versions, REVISIONS):
        advice = 'use mode="auto"'
    else:
        advice = f"this client speaks {', '.join(LEGACY if mode == 'legacy' else REVISIONS)}"
    return _no_revision(versions, advice)


def _no_revision(versions: list[Any], advice: str) -> MCPError:
    error = UnsupportedError(f"No protocol revision was agreed: the server offers {quote(versions)}; {advice}")
    error.code, error.data = UNSUPPORTED_PROTOCOL_VERSION, {"supported": versions}
    return error
