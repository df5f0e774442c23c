"""For every kind of server and any delay, both sides agree on the era, or connecting fails in bounded time."""

import pytest
from hypothesis import example, given, strategies as st

from sansmcp_core import REVISIONS, MCPError, Timeouts, requests
from sansmcp_core.client.negotiation.findings import EraFinding
from sansmcp_core.protocol.revisions import LEGACY, MODERN
from sansmcp_core.testing import faults
from sansmcp_core.testing.server import PROBES
from sansmcp_core.testing.strategies.mishaps import mixed_faults
from tests.properties.support import examples
from tests.properties.trial import BINDINGS, Trial

PATIENCE = Timeouts()
KINDS = st.one_of(
    st.fixed_dictionaries(
        {"revisions": st.sampled_from(LEGACY).map(lambda one: [one]), "probe": st.sampled_from(PROBES)}
    ),
    st.fixed_dictionaries({"revisions": st.lists(st.sampled_from(REVISIONS), min_size=1, max_size=3, unique=True)}),
)
# In milliseconds, and most of them close to a moment at which the client stops waiting.
DELAYS = st.integers(0, 50_000) | st.builds(sum, st.tuples(st.sampled_from([3000, 6000]), st.integers(-8, 8)))


def connect(trial):
    """One attempt, checked. Returns its error, if it has one."""
    call = trial.session.connect(trial.now)
    trial.calls.append(call)
    trial.run(call)
    # After a mute first start, a server that may be modern is negotiated with once more.
    steps = (call.error or call.result()).steps
    rounds = 1 + sum(text == EraFinding.BEGAN_AGAIN.value for _, text in steps)
    assert rounds == 1 or (rounds == 2 and trial.now >= PATIENCE.startup)
    # Streamable HTTP, then HTTP+SSE, then that again without the probe.
    starts = 3 if trial.name == "fallback" else 2
    assert trial.awake_since(0) <= rounds * (starts * PATIENCE.startup + PATIENCE.probe + 1)
    if trial.name in ("messages", "stdio", "sse", "fallback", "websocket"):
        assert len(trial.server.conversations) <= 2 * rounds, "the server was started too often"
    assert call.error is None or isinstance(call.error, MCPError)
    return call.error


@pytest.mark.parametrize("name", BINDINGS)
@examples(60, 2000)
@example(kind={"revisions": ["2024-11-05"], "probe": "die"}, mode="auto", startup=30_000, lag=0)
@given(kind=KINDS, mode=st.sampled_from(["auto", "legacy"]), startup=DELAYS, lag=st.just(0) | DELAYS)
def test_a_server_that_can_be_reached_is_reached(name, kind, mode, startup, lag):
    trial = Trial(name, **kind, mode=mode, startup=startup / 1000)
    trial.inject(faults.Lag(lag / 5000))
    error = connect(trial)
    shared = [each for each in trial.server.revisions if mode == "auto" or each not in MODERN]
    # Over Streamable HTTP, silence is no verdict.
    is_silent = mode == "auto" and trial.server.probe not in ("error", "die")
    hopeless = is_silent and name not in ("messages", "stdio", "sse", "fallback", "websocket")
    if not shared or hopeless:
        assert error is not None
        return
    assert error is None
    agreed = trial.session.server.protocol_version
    assert agreed in shared
    assert agreed == shared[-1], "the server was not met in its latest revision"
    if trial.server.probe in ("error", "ignore") and name in ("messages", "stdio", "websocket"):
        assert len(trial.server.conversations) == 1, "a slow server was started twice"
    assert trial.call(requests.call_tool("tool0")).content
    assert trial.server.conversations[-1].revision == agreed


@pytest.mark.parametrize("name", BINDINGS)
@examples(40, 2000)
@given(kind=KINDS, startup=st.sampled_from([0, 4, 59, 61, 1000]), schedule=mixed_faults(None, 3))
def test_under_faults_connecting_agrees_or_fails_in_bounded_time(name, kind, startup, schedule):
    trial = Trial(name, **kind, startup=startup)
    trial.inject(*schedule)
    connect(trial)
    trial.finish(patiently=False)
