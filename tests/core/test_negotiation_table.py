"""What must hold of the negotiation table as a whole, whichever rows it has."""

from itertools import product

from sansmcp_core.client.negotiation.findings import EraFinding
from sansmcp_core.client.negotiation.table import Move, Phase, decide

ENDINGS = {Move.ADOPT_MODERN, Move.ADOPT_LEGACY, Move.FAIL}


def test_nothing_more_is_awaited_after_an_ending_and_something_is_after_any_other_move():
    for phase, finding, made in product(Phase, EraFinding, (set(), set(Move))):
        after, move = decide(phase, finding, made)
        assert (after is Phase.DONE) == (move in ENDINGS), (phase, finding)


def test_no_server_can_keep_negotiation_going_for_ever():
    def follow(*states):
        phase, made = states[-1]
        for after, move in {decide(phase, finding, made) for finding in EraFinding}:
            if move not in ENDINGS:
                assert (after, made | {move}) not in states
                follow(*states, (after, made | {move}))

    for first in (Phase.AWAITING_PROBE, Phase.AWAITING_HANDSHAKE, Phase.HANDSHAKE_ONLY):
        follow((first, frozenset()))
