"""Finding the server's era, as a table: (phase, finding) -> (next phase, move).

The probe is `server/discover` and the handshake is `initialize`. Some old servers ignore the probe and some die of
it, while a modern one may merely be slow to start. So after a short silence both are outstanding.

A server of both eras that was only slow then accepts both, and must end up where a prompt one would. The handshake may
have tied its connection to the older era, so it is probed again, and started again if it no longer answers as before.

A first start that is mute to the end may have hung on the probe, or been downloading the server. The second has no
probe. If it knows the newest handshake, it may know the probe too, so negotiation begins once more.

A pair that the table lacks fails the connection with the error that was found.
"""

from enum import Enum, auto

from .findings import EraFinding


class Phase(Enum):
    """What the client is waiting for."""

    AWAITING_PROBE = auto()
    AWAITING_HANDSHAKE = auto()
    AWAITING_BOTH = auto()  # the probe met silence, so the handshake went too
    AWAITING_HANDSHAKE_AFTER_MODERN = auto()  # both went, and the probe has had a modern answer
    AWAITING_PROBE_AFTER_REFUSAL = auto()  # both went, and the handshake was refused
    AWAITING_PROBE_AFTER_ACCEPTANCE = auto()  # both went, and the handshake was accepted
    AWAITING_CONFIRMATION = auto()  # both were accepted, so the probe went again
    AWAITING_SECOND_PROBE = auto()  # the server has shown that it is modern, so no handshake follows
    HANDSHAKE_ONLY = auto()  # `mode` rules out the probe
    DONE = auto()


class Move(Enum):
    """What the client does next."""

    ADOPT_MODERN = auto()
    ADOPT_LEGACY = auto()
    PROBE_WITH_NAMED_REVISION = auto()
    RETURN_TO_PROBE = auto()
    SEND_HANDSHAKE = auto()
    OFFER_NAMED_REVISION = auto()  # in another handshake
    OFFER_PLAIN_CAPABILITIES = auto()  # in another handshake
    RESTART = auto()  # a new process or stream, which begins with the handshake
    RESTART_WITH_PROBE = auto()  # where the transport cannot be opened again, an accepted handshake stands
    BEGIN_AGAIN = auto()  # a new process or stream, as if it were the first
    FALL_BACK_TO_SSE = auto()  # change the transport, and negotiate again
    WAIT = auto()
    WAIT_BRIEFLY = auto()  # if nothing comes, the finding is SILENCE
    WAIT_A_MOMENT = auto()  # likewise, for an answer that may only have been overtaken by another
    FAIL = auto()


NO_MODERN_OFFER = (
    EraFinding.PROBE_REFUSED_NAMING_MODERN,
    EraFinding.PROBE_OFFERS_LEGACY,
    EraFinding.PROBE_NOT_UNDERSTOOD,
    EraFinding.PROBE_FORBIDDEN,
    EraFinding.PROBE_HUNG_UP_ON,
    EraFinding.SILENCE,
    EraFinding.STARTUP_TIMED_OUT,
)
TABLE: dict[Phase, dict[EraFinding, tuple[Phase, Move]]] = {
    Phase.AWAITING_PROBE: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.PROBE_REFUSED_NAMING_MODERN: (Phase.AWAITING_PROBE, Move.PROBE_WITH_NAMED_REVISION),
        EraFinding.PROBE_OFFERS_LEGACY: (Phase.AWAITING_HANDSHAKE, Move.SEND_HANDSHAKE),
        EraFinding.PROBE_NOT_UNDERSTOOD: (Phase.AWAITING_HANDSHAKE, Move.SEND_HANDSHAKE),
        EraFinding.PROBE_FORBIDDEN: (Phase.AWAITING_HANDSHAKE, Move.SEND_HANDSHAKE),
        EraFinding.PROBE_HUNG_UP_ON: (Phase.AWAITING_HANDSHAKE, Move.SEND_HANDSHAKE),
        EraFinding.SILENCE: (Phase.AWAITING_BOTH, Move.SEND_HANDSHAKE),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
        EraFinding.STARTUP_TIMED_OUT: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
    },
    Phase.AWAITING_HANDSHAKE: {
        EraFinding.HANDSHAKE_ACCEPTED_UNPROBED: (Phase.AWAITING_PROBE, Move.BEGIN_AGAIN),
        EraFinding.HANDSHAKE_ACCEPTED: (Phase.DONE, Move.ADOPT_LEGACY),
        EraFinding.HANDSHAKE_REFUSED_NAMING_MODERN: (Phase.AWAITING_SECOND_PROBE, Move.RETURN_TO_PROBE),
        EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: (Phase.AWAITING_HANDSHAKE, Move.OFFER_NAMED_REVISION),
        EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: (Phase.AWAITING_HANDSHAKE, Move.OFFER_PLAIN_CAPABILITIES),
        EraFinding.NO_ENDPOINT: (Phase.AWAITING_PROBE, Move.FALL_BACK_TO_SSE),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
        EraFinding.STARTUP_TIMED_OUT: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
    },
    Phase.AWAITING_BOTH: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.AWAITING_HANDSHAKE_AFTER_MODERN, Move.WAIT_BRIEFLY),
        EraFinding.PROBE_REFUSED_NAMING_MODERN: (Phase.AWAITING_HANDSHAKE, Move.WAIT),
        EraFinding.PROBE_OFFERS_LEGACY: (Phase.AWAITING_HANDSHAKE, Move.WAIT),
        EraFinding.PROBE_NOT_UNDERSTOOD: (Phase.AWAITING_HANDSHAKE, Move.WAIT),
        EraFinding.PROBE_FORBIDDEN: (Phase.AWAITING_HANDSHAKE, Move.WAIT),
        EraFinding.PROBE_HUNG_UP_ON: (Phase.AWAITING_HANDSHAKE, Move.WAIT),
        EraFinding.HANDSHAKE_ACCEPTED: (Phase.AWAITING_PROBE_AFTER_ACCEPTANCE, Move.WAIT_A_MOMENT),
        EraFinding.HANDSHAKE_REFUSED_NAMING_MODERN: (Phase.AWAITING_SECOND_PROBE, Move.RETURN_TO_PROBE),
        EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: (Phase.AWAITING_BOTH, Move.OFFER_NAMED_REVISION),
        EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: (Phase.AWAITING_BOTH, Move.OFFER_PLAIN_CAPABILITIES),
        EraFinding.HANDSHAKE_REFUSED: (Phase.AWAITING_PROBE_AFTER_REFUSAL, Move.WAIT_BRIEFLY),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
        EraFinding.STARTUP_TIMED_OUT: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
    },
    Phase.AWAITING_HANDSHAKE_AFTER_MODERN: {
        EraFinding.HANDSHAKE_ACCEPTED: (Phase.AWAITING_CONFIRMATION, Move.RETURN_TO_PROBE),
        EraFinding.HANDSHAKE_REFUSED_NAMING_MODERN: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.HANDSHAKE_REFUSED: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.SILENCE: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.STARTUP_TIMED_OUT: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_SECOND_PROBE, Move.RESTART_WITH_PROBE),
    },
    Phase.AWAITING_PROBE_AFTER_ACCEPTANCE: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.AWAITING_CONFIRMATION, Move.RETURN_TO_PROBE),
        **dict.fromkeys(NO_MODERN_OFFER, (Phase.DONE, Move.ADOPT_LEGACY)),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_HANDSHAKE, Move.RESTART),
    },
    Phase.AWAITING_CONFIRMATION: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.DONE, Move.ADOPT_MODERN),
        **dict.fromkeys(NO_MODERN_OFFER, (Phase.AWAITING_SECOND_PROBE, Move.RESTART_WITH_PROBE)),
        EraFinding.CONNECTION_ENDED: (Phase.AWAITING_SECOND_PROBE, Move.RESTART_WITH_PROBE),
    },
    Phase.AWAITING_PROBE_AFTER_REFUSAL: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.PROBE_REFUSED_NAMING_MODERN: (Phase.AWAITING_SECOND_PROBE, Move.PROBE_WITH_NAMED_REVISION),
    },
    Phase.AWAITING_SECOND_PROBE: {
        EraFinding.PROBE_OFFERS_MODERN: (Phase.DONE, Move.ADOPT_MODERN),
        EraFinding.PROBE_REFUSED_NAMING_MODERN: (Phase.AWAITING_SECOND_PROBE, Move.PROBE_WITH_NAMED_REVISION),
    },
    Phase.HANDSHAKE_ONLY: {
        EraFinding.HANDSHAKE_ACCEPTED: (Phase.DONE, Move.ADOPT_LEGACY),
        EraFinding.HANDSHAKE_REFUSED_NAMING_LEGACY: (Phase.HANDSHAKE_ONLY, Move.OFFER_NAMED_REVISION),
        EraFinding.HANDSHAKE_REFUSED_WITH_DETAILS: (Phase.HANDSHAKE_ONLY, Move.OFFER_PLAIN_CAPABILITIES),
        EraFinding.NO_ENDPOINT: (Phase.HANDSHAKE_ONLY, Move.FALL_BACK_TO_SSE),
    },
}
# Every other move is made at most once, so negotiation ends.
REPEATABLE = frozenset({Move.SEND_HANDSHAKE, Move.WAIT})


def decide(phase: Phase, finding: EraFinding, made: set[Move]) -> tuple[Phase, Move]:
    after, move = TABLE.get(phase, {}).get(finding, (Phase.DONE, Move.FAIL))
    return (Phase.DONE, Move.FAIL) if move in made and move not in REPEATABLE else (after, move)
