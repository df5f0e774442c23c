"""What an answer to the probe or the handshake shows, and the record of it that `Ready.steps` keeps."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import Any, TypeAlias

from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    UNSUPPORTED_PROTOCOL_VERSION,
    ConnectionClosedError,
    HttpError,
    MCPError,
    ProtocolError,
    ServerError,
)
from sansmcp_core.protocol.revisions import LEGACY, MODERN

Outcome: TypeAlias = dict[str, Any] | MCPError

NO_VERDICT = frozenset({401, 403, 407, 408, 429})  # HTTP statuses that a server of either era may give
NO_ENDPOINT_STATUSES = frozenset({400, 404, 405})
UNREADABLE_STATUSES = frozenset({400, 422, 500})  # what servers say of a body that their parser rejects
MODERN_CODES = (HEADER_MISMATCH, MISSING_REQUIRED_CLIENT_CAPABILITY, UNSUPPORTED_PROTOCOL_VERSION)
ASKS_FOR_HANDSHAKE = (
    r"(?i)\binitialize\W+(request )?(is required|first)|\b(expected|send|must be|requires|before)\W+(an )?initialize\b"
    r"|\b(server|session) (is )?not (yet )?initialized\b|\bbefore initialization\b"
)
USE_LEGACY_MODE = 'The server offers a revision that has no handshake, and then asks for one: use mode="legacy"'


class EraFinding(Enum):
    """One thing that happens in negotiation. The value is how `Ready.steps` tells of it."""

    PROBE_OFFERS_MODERN = "server/discover offered a shared modern revision"
    PROBE_OFFERS_LEGACY = "server/discover offered only handshake-era revisions"
    PROBE_REFUSED_NAMING_MODERN = "server/discover was refused, naming a shared modern revision"
    PROBE_NOT_UNDERSTOOD = "server/discover was not understood"
    PROBE_FORBIDDEN = "server/discover was forbidden"
    PROBE_HUNG_UP_ON = "server/discover was hung up on"
    HANDSHAKE_ACCEPTED = "initialize was accepted"
    HANDSHAKE_ACCEPTED_UNPROBED = "initialize was accepted, by a server that may only have been too slow for the probe"
    HANDSHAKE_REFUSED = "initialize was refused"
    HANDSHAKE_REFUSED_NAMING_MODERN = "initialize was refused, naming a shared modern revision"
    HANDSHAKE_REFUSED_NAMING_LEGACY = "initialize was refused, naming an older revision"
    HANDSHAKE_REFUSED_WITH_DETAILS = "initialize was refused, perhaps for the details of our capabilities"
    NO_ENDPOINT = "initialize found no Streamable HTTP endpoint"
    SILENCE = "no answer yet"
    STARTUP_TIMED_OUT = "no answer at all"
    CONNECTION_ENDED = "the connection ended"
    OTHER_FAILURE = "a failure that tells nothing of the era"
    # These are only recorded: the table does not act on them.
    CONNECTED = "connected"
    RESTARTED = "started again, without the probe"
    RESTARTED_WITH_PROBE = "started again, without the handshake"
    BEGAN_AGAIN = "started again, with the probe"
    FELL_BACK_TO_SSE = "trying HTTP+SSE"
    PINNED = "adopted {revision}, as `mode` says"


class Milestone(tuple[float, str]):
    """An item of `Ready.steps`. To a program it is a pair, (seconds, text); diagnosis reads what lies behind that."""

    finding: EraFinding
    error: MCPError | None

    @classmethod
    def of(cls, seconds: float, finding: EraFinding, error: MCPError | None = None, revision: str = "") -> "Milestone":
        text = finding.value.format(revision=revision)
        milestone = cls((seconds, text if error is None else f"{text}: {error}"))
        milestone.finding, milestone.error = finding, error
        return milestone


def on_last_transport(steps: Iterable[Milestone]) -> list[EraFinding]:
    """What was found on the transport that negotiation ended on. How another was refused is no fault of the server."""
    found = [step.finding for step in steps]
    return found[found.index(EraFinding.FELL_BACK_TO_SSE) :] if EraFinding.FELL_BACK_TO_SSE in found else found


def offered(outcome: Outcome) -> list[Any] | None:
    """The revisions that a discovery result or a -32022 names; None if the outcome is neither."""
    if not isinstance(outcome, MCPError):
        versions = outcome.get("supportedVersions")
        return versions if isinstance(versions, list) else None
    if outcome.code != UNSUPPORTED_PROTOCOL_VERSION:
        return None
    versions = outcome.data.get("supported") if isinstance(outcome.data, dict) else None
    return versions if isinstance(versions, list) else []


def shared_revision(versions: list[Any] | None, ours: tuple[str, ...]) -> str | None:
    return next((version for version in reversed(ours) if version in (versions or ())), None)


def named_instead(refusal: MCPError, asked: str) -> str | None:
    """The newest handshake-era revision, other than `asked`, that a refusal names.

    No revision of that era fixes where the list goes: servers put it in `data`, in the message or in a plain body.
    """
    if isinstance(refusal, ServerError):
        said = f"{refusal.message} {refusal.data}"
    else:
        said = refusal.body if isinstance(refusal, HttpError) and refusal.status not in NO_VERDICT else ""
    return next((each for each in reversed(LEGACY) if each != asked and each in said), None)


def judge_probe(outcome: Outcome) -> EraFinding:
    versions = offered(outcome)
    if versions is not None:
        if shared_revision(versions, MODERN):
            return (
                EraFinding.PROBE_REFUSED_NAMING_MODERN
                if isinstance(outcome, MCPError)
                else EraFinding.PROBE_OFFERS_MODERN
            )
        return EraFinding.PROBE_OFFERS_LEGACY if shared_revision(versions, LEGACY) else EraFinding.OTHER_FAILURE
    if not isinstance(outcome, MCPError):
        return EraFinding.PROBE_NOT_UNDERSTOOD
    if outcome.code in MODERN_CODES:
        return EraFinding.OTHER_FAILURE
    if _is_an_answer(outcome):
        return EraFinding.PROBE_NOT_UNDERSTOOD
    # A gateway may let through only the methods that it knows. Whether credentials went cannot be told here, as they
    # may be a certificate, a key in the URL or a borrowed client's, and asking once more does no harm without them.
    if isinstance(outcome, HttpError) and outcome.status == 403:
        return EraFinding.PROBE_FORBIDDEN
    return EraFinding.PROBE_HUNG_UP_ON if isinstance(outcome, ConnectionClosedError) else EraFinding.OTHER_FAILURE


def judge_refused_handshake(
    outcome: MCPError, *, can_probe: bool, can_go_older: bool, can_go_plainer: bool
) -> EraFinding:
    """The flags say what the client has left to try after this outcome."""
    if shared_revision(offered(outcome), MODERN) and (can_probe or not can_go_older):
        return EraFinding.HANDSHAKE_REFUSED_NAMING_MODERN
    if not _is_an_answer(outcome):
        return EraFinding.OTHER_FAILURE
    if can_go_older:
        return EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY
    if outcome.code in MODERN_CODES:
        return EraFinding.HANDSHAKE_REFUSED
    # Older Java servers reject any member that they do not know, and their words do not always say which.
    is_server_error = isinstance(outcome, ServerError) and outcome.status is None
    if (
        can_go_plainer
        and outcome.code != METHOD_NOT_FOUND
        and (is_server_error or outcome.status in UNREADABLE_STATUSES)
    ):
        return EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS
    return EraFinding.NO_ENDPOINT if outcome.status in NO_ENDPOINT_STATUSES else EraFinding.HANDSHAKE_REFUSED


def wants_handshake(error: MCPError) -> bool:
    """Whether an answer to a modern request asks for `initialize`. Only words tell, so this serves only to advise."""
    is_refusal = isinstance(error, ServerError) and error.code not in (INTERNAL_ERROR, *MODERN_CODES)
    return is_refusal and re.search(ASKS_FOR_HANDSHAKE, error.message) is not None


def _is_an_answer(error: MCPError) -> bool:
    """Whether the server itself responded, as against the way to it failing."""
    if isinstance(error, ConnectionClosedError):
        return error.status is not None  # a stream that ended cleanly with nothing in it
    if isinstance(error, ProtocolError) and error.strict:
        return False  # the user wants to hear of it, not to have it worked around
    return isinstance(error, ServerError | ProtocolError | HttpError) and error.status not in NO_VERDICT
